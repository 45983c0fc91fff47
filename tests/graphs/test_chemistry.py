"""Labels, features and pockets."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdMolAlign
from scipy.spatial.distance import cdist

from nightbench.errors import InputError
from nightbench.graphs import FEATURE_NAMES, CompactGraphDataset
from nightbench.graphs.build import build_dataset
from nightbench.graphs.docking import poses
from nightbench.graphs.docking.features import all_matches
from nightbench.graphs.docking.molecules import read_molecules
from nightbench.graphs.docking.protein import read_protein
from nightbench.graphs.docking.sample import write_sample_systems
from nightbench.graphs.settings import BuildOptions
from nightbench.graphs.store.reader import verify_dataset
from tests.support.graphs import poses_of, rmsd


def molecule_from(smiles, path, seed=1):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    order = np.random.default_rng(seed).permutation(molecule.GetNumAtoms()).tolist()
    molecule = Chem.RenumberAtoms(molecule, order) if seed > 1 else molecule
    rdDistGeom.EmbedMolecule(molecule, randomSeed=seed)
    Chem.MolToMolFile(molecule, str(path))
    return next(read_molecules(path))


def names_of(row):
    return {name for name, value in zip(FEATURE_NAMES, row, strict=True) if value}


def test_every_real_pose_has_its_published_rmsd(real_data, tmp_path):
    expected = json.loads((real_data / "docking/expected.json").read_text())["systems"]
    build_dataset(real_data / "docking/systems", tmp_path / "out", BuildOptions())
    manifest = verify_dataset(tmp_path / "out")
    dataset = CompactGraphDataset(tmp_path / "out")
    assert len(dataset) == 157
    expanded = 0
    for index, pose in enumerate(dataset):
        origin = dataset.metadata(index)
        published = expected[origin["system_id"]]["rmsd"][origin["source_graph_index"]]
        assert rmsd(pose) == pytest.approx(published, abs=1e-3)
        expanded += sum(tensor.nbytes for _, tensor in pose)
    assert expanded / manifest.size > 80


def test_real_proteins_have_their_published_atoms(real_data):
    expected = json.loads((real_data / "docking/expected.json").read_text())["systems"]
    for name, facts in expected.items():
        protein = read_protein(real_data / "docking/systems" / name / "protein.pdb")
        others = sum(count for kind, count in facts["hetatm_heavy"].items() if kind != "HOH")
        assert len(protein.positions) == facts["protein_heavy_atoms"] + others


@pytest.mark.parametrize(
    "smiles", ["O", "CO", "CCC", "c1ccccc1", "FC(F)(Cl)c1cc(C(C)(C)C)cc(C(F)(F)Cl)c1", "CCO.CCO"]
)
def test_the_best_mapping_is_that_of_rdkit(tmp_path, smiles):
    crystal = molecule_from(smiles, tmp_path / "crystal.sdf")
    for seed in (2, 3, 4):
        pose = molecule_from(smiles, tmp_path / "pose.sdf", seed)
        mapped = poses.Symmetry(pose, crystal).crystal_positions(pose.positions)
        ours = np.sqrt(np.square(mapped - pose.positions).sum(axis=1).mean())
        theirs = rdMolAlign.CalcRMS(
            *(Chem.RemoveHs(molecule.rdkit) for molecule in (pose, crystal))
        )
        assert ours == pytest.approx(theirs, abs=1e-4)


def test_ctrl_c_in_a_search_never_leaves_some_symmetries_out():
    rings = Chem.MolFromSmiles(".".join(["C1CCCCC1"] * 7))
    script = f"while sleep 0.05; do kill -INT {os.getpid()}; done"
    interrupt = signal.signal(signal.SIGINT, lambda *_: None)  # Only RDKit's handler may act.
    with subprocess.Popen(["sh", "-c", script]) as pressing:
        try:
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                for _ in range(50):
                    assert len(all_matches(rings, rings)) == 100_000
        finally:
            pressing.kill()
    signal.signal(signal.SIGINT, interrupt)


def test_tautomers_match_and_isomers_do_not(tmp_path):
    crystal = molecule_from("O=c1cccc[nH]1", tmp_path / "crystal.sdf")
    tautomer = molecule_from("Oc1ccccn1", tmp_path / "pose.sdf")
    mapped = poses.Symmetry(tautomer, crystal).crystal_positions(tautomer.positions)
    assert (mapped == crystal.positions).all()
    with pytest.raises(InputError, match=r"molecule 1.*not bonded as crystal\.sdf"):
        poses.Symmetry(molecule_from("Oc1cccnc1", tmp_path / "pose.sdf"), crystal)
    with pytest.raises(InputError, match=r"C6O1, but those of crystal\.sdf are C5N1O1"):
        poses.Symmetry(molecule_from("Oc1ccccc1", tmp_path / "pose.sdf"), crystal)


def test_only_symmetries_of_the_core_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(poses, "MAX_MAPPINGS", 5)
    fluorinated = molecule_from("FC(F)(F)" + "C(F)(F)" * 6 + "F", tmp_path / "a.sdf")
    positions = fluorinated.positions
    assert (
        poses.Symmetry(fluorinated, fluorinated).crystal_positions(positions) == positions
    ).all()
    benzene = molecule_from("c1ccccc1", tmp_path / "b.sdf")
    with pytest.raises(InputError, match="more than 5 symmetries"):
        poses.Symmetry(benzene, benzene)


def test_features_of_a_ligand(tmp_path):
    rows = molecule_from("[NH3+]CC(=O)Nc1ccncc1Cl", tmp_path / "a.sdf").features()
    assert rows.shape == (12, 82)
    assert names_of(rows[0]) == {
        *("element_N", "residue_ligand", "degree_1", "bonded_to_C", "hydrogens_3"),
        *("charge_positive", "hybridization_sp3", "is_donor"),
    }
    assert names_of(rows[4]) & {"is_amide", "is_donor", "is_acceptor"} == {"is_amide", "is_donor"}
    assert names_of(rows[8]) >= {"is_aromatic", "is_acceptor", "ring_any", "ring_6", "hydrogens_0"}
    assert names_of(rows[10]) >= {"bonded_to_halogen", "is_hydrophobic", "degree_3"}


def test_a_pose_with_an_impossible_valence_still_has_features(tmp_path):
    path = tmp_path / "a.sdf"
    molecule_from("C[N+](C)(C)c1ccccc1", path)
    path.write_text("".join(line for line in path.open() if not line.startswith("M  CHG")))
    rows = next(read_molecules(path)).features()
    assert names_of(rows[1]) >= {"element_N", "degree_4"}
    assert names_of(rows[5]) >= {"is_aromatic", "hydrogens_1"}


def test_features_of_a_protein(tmp_path):
    Chem.MolToPDBFile(Chem.MolFromSequence("KDFGPRA"), str(tmp_path / "a.pdb"))
    protein = read_protein(tmp_path / "a.pdb")
    atoms = [(residue.name, atom.name) for residue in protein.residues for atom in residue]
    rows = dict(zip(atoms, protein.features(np.arange(len(atoms))), strict=True))
    assert names_of(rows["LYS", "NZ"]) >= {"residue_LYS", "charge_positive", "hydrogens_3"}
    assert names_of(rows["ASP", "OD2"]) >= {"charge_negative", "is_acceptor", "part_side_chain"}
    assert names_of(rows["PHE", "CZ"]) >= {"is_aromatic", "ring_6", "is_hydrophobic"}
    assert names_of(rows["GLY", "N"]) >= {"part_backbone", "is_donor", "is_amide", "degree_2"}
    assert "is_donor" not in names_of(rows["PRO", "N"])
    charged = [name for name, row in rows.items() if "charge_positive" in names_of(row)]
    assert sorted(residue for residue, _ in charged) == ["ARG", "LYS"]


def test_the_pocket_is_nearest_to_the_poses_and_ignores_the_crystal(systems):
    system = systems / "sample1"
    protein = read_protein(system / "protein.pdb").positions
    docked = np.concatenate([pose.positions for pose in read_molecules(system / "poses.sdf")])
    distances = cdist(protein, docked).min(axis=1)
    crystal = Chem.MolFromMolFile(str(system / "ligand.sdf"))
    crystal.GetConformer().SetPositions(crystal.GetConformer().GetPositions() + 30)
    Chem.MolToMolFile(crystal, str(system / "ligand.sdf"))
    for limit, radius in ((950, 8), (40, np.sort(distances)[39])):
        for pose in poses_of(system, max_pocket_atoms=limit):
            pocket = pose["pos"][pose["is_protein"][:, 0] == 1]
            assert np.array_equal(pocket, protein[distances <= radius])


@pytest.mark.slow
def test_the_sample_is_valid_chemistry_and_follows_its_seed(sample_systems, tmp_path):
    for system in sample_systems.iterdir():
        crystal = Chem.MolFromMolFile(str(system / "ligand.sdf"))
        poses = list(Chem.SDMolSupplier(str(system / "poses.sdf")))
        assert {Chem.MolToSmiles(pose) for pose in poses} == {Chem.MolToSmiles(crystal)}
        protein = read_protein(system / "protein.pdb").positions
        assert 2.8 < cdist(protein, crystal.GetConformer().GetPositions()).min() < 3.5
        rmsds = [rmsd(pose) for pose in poses_of(system)]
        assert min(rmsds) < 1 < 2 < max(rmsds)
    write_sample_systems(tmp_path, systems=1, poses=5)
    for path in (tmp_path / "sample1").iterdir():
        assert path.read_bytes() == (sample_systems / "sample1" / path.name).read_bytes()
