"""Generates sample docking systems: real drugs with decoy poses, in pockets of short peptides."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdDistGeom
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from nightbench.formats.atomic import write_text
from nightbench.graphs.docking.features import AMINO_ACIDS
from nightbench.graphs.store.layout import Array

_DRUGS = (
    "CC(C)Cc1ccc(cc1)[C@H](C)C(=O)[O-]",  # ibuprofen
    "Cc1ccc(cc1)-c1cc(nn1-c1ccc(cc1)S(N)(=O)=O)C(F)(F)F",  # celecoxib
    "CC(C)[NH2+]C[C@H](O)COc1cccc2ccccc12",  # propranolol
    "COc1cc(Cc2cnc(N)nc2N)cc(OC)c1OC",  # trimethoprim
    "CN1C(=O)CN=C(c2ccccc2)c2cc(Cl)ccc21",  # diazepam
    "CC(=O)C[C@@H](c1ccccc1)c1c(O)c2ccccc2oc1=O",  # warfarin
    "Cc1cc(NS(=O)(=O)c2ccc(N)cc2)no1",  # sulfamethoxazole
    "COc1ccc2c(c1)c(CC(=O)[O-])c(C)n2C(=O)c1ccc(Cl)cc1",  # indomethacin
)
_CONFORMERS = 3
_PEPTIDE_LENGTH = 2
_PLACEMENT_TRIES = 1500
_CLOSEST_CONTACT = 2.9
_POCKET_DEPTH = 11.0


def write_sample_systems(folder: Path, systems: int = 8, poses: int = 20, seed: int = 0) -> None:
    """Write generated systems into a folder. The same seed gives the same files."""
    for number in range(systems):
        random = np.random.default_rng([seed, number])
        ligand = _embedded(Chem.MolFromSmiles(_DRUGS[number % len(_DRUGS)]), _CONFORMERS, random)
        centre = random.uniform(-40, 40, 3)
        shapes = [conformer.GetPositions() + centre for conformer in ligand.GetConformers()]
        crystal = Chem.RemoveHs(_placed(ligand, shapes[0]))
        system = folder / f"sample{number + 1}"
        write_text(system / "ligand.sdf", _sdf_record(crystal, "crystal"))
        write_text(system / "protein.pdb", _pocket(crystal.GetConformer().GetPositions(), random))
        write_text(system / "poses.sdf", _poses(ligand, shapes, poses, random))


def _embedded(molecule: Any, conformers: int, random: np.random.Generator) -> Any:
    molecule = Chem.AddHs(molecule)
    rdDistGeom.EmbedMultipleConfs(molecule, conformers, randomSeed=int(random.integers(1, 2**20)))
    return molecule


def _placed(molecule: Any, positions: Array) -> Any:
    placed = Chem.Mol(molecule, confId=0)
    placed.GetConformer().SetPositions(positions)
    return placed


def _sdf_record(molecule: Any, title: str) -> str:
    molecule.SetProp("_Name", title)
    return f"{Chem.MolToMolBlock(molecule)}$$$$\n"


def _poses(ligand: Any, shapes: list[Array], count: int, random: np.random.Generator) -> str:
    """Return an SDF of ever worse poses, with hydrogens and in a shuffled atom order."""
    order = random.permutation(ligand.GetNumAtoms()).tolist()
    records = []
    for number, error in enumerate(np.linspace(0.05, 1, count)):
        shape = shapes[number % len(shapes)]
        centre = shape.mean(axis=0)
        turn = Rotation.from_rotvec(random.normal(0, 1.2 * error, 3))
        positions = turn.apply(shape - centre) + centre + random.normal(0, 1.2 * error, 3)
        pose = Chem.RenumberAtoms(_placed(ligand, positions), order)
        records.append(_sdf_record(pose, f"pose {number + 1}"))
    return "".join(records)


@cache
def _peptides() -> list[Any]:
    letters = "".join(AMINO_ACIDS.values())
    random = np.random.default_rng(0)
    return [
        Chem.RemoveHs(_embedded(Chem.MolFromSequence(letters[start:][:_PEPTIDE_LENGTH]), 1, random))
        for start in range(0, len(letters), _PEPTIDE_LENGTH)
    ]


def _pocket(ligand: Array, random: np.random.Generator) -> str:
    """Return a PDB of peptides packed around the ligand, wherever they do not clash."""
    occupied = KDTree(ligand)
    lines: list[str] = []
    placed = 0
    for depth in np.linspace(4, _POCKET_DEPTH, _PLACEMENT_TRIES):
        peptide = _peptides()[random.integers(len(_peptides()))]
        shape = peptide.GetConformer().GetPositions()
        direction = random.normal(size=3)
        centre = random.choice(ligand) + depth * direction / np.linalg.norm(direction)
        turn = Rotation.from_quat(random.normal(size=4))
        positions = turn.apply(shape - shape.mean(axis=0)) + centre
        if occupied.query(positions)[0].min() >= _CLOSEST_CONTACT:
            occupied = KDTree(np.concatenate([occupied.data, positions]))
            for atom, position in zip(peptide.GetAtoms(), positions, strict=True):
                lines.append(_atom_record(len(lines) + 1, atom, placed, position))
            placed += 1
    return "".join(lines) + "END\n"


def _atom_record(serial: int, atom: Any, peptide: int, position: Array) -> str:
    place = atom.GetPDBResidueInfo()
    # A gap in the numbers marks the break between two peptides.
    number = peptide * (_PEPTIDE_LENGTH + 1) + place.GetResidueNumber()
    coordinates = "".join(f"{value:8.3f}" for value in position)
    return (
        f"ATOM  {serial:5d} {place.GetName()} {place.GetResidueName()} A{number:4d}    "
        f"{coordinates}  1.00 20.00{atom.GetSymbol():>12}\n"
    )
