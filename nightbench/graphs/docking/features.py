"""The 82 binary features of a heavy atom, in a ligand or in a protein.

Amino acids follow templates for the middle of a chain at pH 7, with neutral histidine and no
disulfides. In other residues, bonds come from distances and columns 66 to 81 are 0.
"""

import signal
from collections.abc import Iterable
from functools import cache
from typing import Any

import gemmi
import numpy as np
from rdkit import Chem

from nightbench.graphs.store.layout import Array

Matches = tuple[tuple[int, ...], ...]

AMINO_ACIDS = dict(
    zip(
        "ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL".split(),  # noqa: SIM905
        "ARNDCQEGHILKMFPSTWYV",
        strict=True,
    )
)
_NON_METALS = ("C", "N", "O", "S", "P", "F", "Cl", "Br", "I", "B", "Si", "Se")
_METALS = ("Na", "Mg", "K", "Ca", "Mn", "Fe", "Cu", "Zn")
_OTHER_NON_METALS = {"*", "He", "Ne", "Ar", "Ge", "As", "Kr", "Sb", "Te", "Xe", "At", "Rn"}
_HALOGENS = {"F", "Cl", "Br", "I"}
_GROUPS: dict[str, Iterable[object]] = {
    "element": (*_NON_METALS, *_METALS, "other_metal", "other"),
    "residue": (*AMINO_ACIDS, "nucleotide", "ion", "other", "ligand"),
    "part": ("backbone", "side_chain"),
    "degree": range(6),
    "bonded_to": ("C", "N", "O", "S", "P", "halogen"),
    "ring": ("any", 3, 4, 5, 6, "larger"),
    "hydrogens": range(4),
    "charge": ("negative", "neutral", "positive"),
    "hybridization": ("sp", "sp2", "sp3", "other"),
    "is": ("aromatic", "donor", "acceptor", "hydrophobic", "amide"),
}
FEATURE_NAMES = tuple(f"{group}_{value}" for group, values in _GROUPS.items() for value in values)
"""The name of each column of ``x``."""
ELEMENT_COLUMNS = [name.startswith("element_") for name in FEATURE_NAMES]

_COLUMNS = {name: column for column, name in enumerate(FEATURE_NAMES)}
_PATTERNS = {
    "is_donor": Chem.MolFromSmarts("[#7,#8,#16;!H0]"),
    # Oxygen, and nitrogen whose lone pair is not part of a conjugated system.
    "is_acceptor": Chem.MolFromSmarts(
        "[$([#8;!+]),$([#7;X1,X2;!+]),$([NX3;+0;!$(N-*=[#6,#7,#8,#16]);!$(N-a)])]"
    ),
    "is_hydrophobic": Chem.MolFromSmarts("[$([#6;!$(*~[#7,#8])]),$([#16X2;H0]),$([F,Cl,Br,I;X1])]"),
    "is_amide": Chem.MolFromSmarts("[$(C(=O)[NX3]),$(O=C[NX3]),$([NX3]C=O)]"),
}
_MAX_MATCHES = 100_000

BACKBONE = ("N", "CA", "C", "O", "OXT")
# Force fields have their own residue names for protonation states.
_STANDARD_NAMES = {
    **dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "HIS"),
    **{"CYX": "CYS", "CYM": "CYS", "ASH": "ASP", "GLH": "GLU", "LYN": "LYS"},
}
_CHARGES_AT_PH_7 = {("ASP", "OD2"): -1, ("GLU", "OE2"): -1, ("LYS", "NZ"): 1}
_BOND_TOLERANCE = 0.45
_MAX_RESIDUE_ATOMS = 2000


def feature_matrix(atoms: list[set[str]]) -> Array:
    matrix = np.zeros((len(atoms), len(FEATURE_NAMES)), np.float32)
    for row, names in zip(matrix, atoms, strict=True):
        row[[_COLUMNS[name] for name in names]] = 1
    return matrix


def skeleton_features(molecule: Any) -> list[set[str]]:
    """Return each heavy atom's features that follow from elements and connectivity alone."""
    Chem.GetSymmSSSR(molecule)
    rings = molecule.GetRingInfo()
    atoms = []
    for atom in heavy_atoms(molecule):
        neighbours = [
            neighbour.GetSymbol()
            for neighbour in atom.GetNeighbors()
            if neighbour.GetAtomicNum() != 1
        ]
        names = {element_feature(atom.GetSymbol()), f"degree_{min(len(neighbours), 5)}"}
        kinds = {"halogen" if symbol in _HALOGENS else symbol for symbol in neighbours}
        names |= {f"bonded_to_{kind}" for kind in kinds} & _COLUMNS.keys()
        for size in rings.AtomRingSizes(atom.GetIdx()):
            names |= {"ring_any", f"ring_{size if size <= 6 else 'larger'}"}
        atoms.append(names)
    return atoms


def chemical_features(molecule: Any) -> list[set[str]]:
    """Return each heavy atom's features, except its residue and part. This needs bond orders."""
    atoms = dict(zip(heavy_indices(molecule), skeleton_features(molecule), strict=True))
    for index, names in atoms.items():
        atom = molecule.GetAtomWithIdx(index)
        charge = ("neutral", "positive", "negative")[np.sign(atom.GetFormalCharge())]
        hybridization = f"hybridization_{atom.GetHybridization().name.lower()}"
        names.add(f"hydrogens_{min(atom.GetTotalNumHs(includeNeighbors=True), 3)}")
        names.add(f"charge_{charge}")
        names.add(hybridization if hybridization in _COLUMNS else "hybridization_other")
        if atom.GetIsAromatic():
            names.add("is_aromatic")
    for name, pattern in _PATTERNS.items():
        for (index,) in all_matches(molecule, pattern):
            atoms[index].add(name)
    return list(atoms.values())


def all_matches(molecule: Any, pattern: Any, at_most: int = _MAX_MATCHES) -> Matches:
    """Return every substructure match, or raise KeyboardInterrupt if the search was interrupted.

    RDKit swallows a Ctrl-C and returns what it has found so far. Searching twice detects that.
    """
    first, second = (
        molecule.GetSubstructMatches(pattern, uniquify=False, maxMatches=at_most) for _ in range(2)
    )
    # RDKit restores our handler in a way that stops Ctrl-C from interrupting a blocked read.
    signal.siginterrupt(signal.SIGINT, True)
    if first != second:
        raise KeyboardInterrupt
    return tuple(first)


def element_feature(symbol: str) -> str:
    if symbol in _NON_METALS or symbol in _METALS:
        return f"element_{symbol}"
    return "element_other" if symbol in _OTHER_NON_METALS else "element_other_metal"


def heavy_indices(molecule: Any) -> list[int]:
    return [atom.GetIdx() for atom in heavy_atoms(molecule)]


def heavy_atoms(molecule: Any) -> list[Any]:
    atoms = map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
    return [atom for atom in atoms if atom.GetAtomicNum() != 1]


def amino_acid(residue_name: str) -> str | None:
    name = residue_name.upper()
    name = _STANDARD_NAMES.get(name, name)
    return name if name in AMINO_ACIDS else None


def residue_features(residue: gemmi.Residue) -> list[set[str]]:
    """Return the features of each atom of a residue that has no hydrogens.

    A standard amino acid follows its template. For any other atom, bonds are inferred from
    distances, and the features that need bond orders stay 0.
    """
    standard = amino_acid(residue.name)
    template = _template(standard) if standard else {}
    if all(atom.name in template for atom in residue):
        atoms = [template[atom.name] for atom in residue]
    else:
        inferred = zip(residue, skeleton_features(_connected(residue)), strict=True)
        atoms = [template.get(atom.name, names) for atom, names in inferred]
    known = gemmi.find_tabulated_residue(residue.name)
    kind = standard or ("ion" if len(residue) == 1 else "other")
    if known and known.is_nucleic_acid():
        kind = "nucleotide"
    atoms = [{*names, f"residue_{kind}"} for names in atoms]
    if standard or (known and known.is_amino_acid()):
        for atom, names in zip(residue, atoms, strict=True):
            names.add("part_backbone" if atom.name in BACKBONE else "part_side_chain")
    return atoms


@cache
def _template(name: str) -> dict[str, set[str]]:
    """Return the features of an amino acid's atoms by name, as in the middle of a chain."""
    peptide = Chem.MolFromSequence(f"G{AMINO_ACIDS[name]}G")
    names = {}
    for atom in peptide.GetAtoms():
        place = atom.GetPDBResidueInfo()
        atom_name = place.GetName().strip()
        if place.GetResidueNumber() == 2 or atom_name == "OXT":
            names[atom.GetIdx()] = atom_name
            is_guanidinium = (
                name == "ARG" and atom_name.startswith("NH") and atom.GetTotalNumHs() == 1
            )
            charge = -1 if atom_name == "OXT" else _CHARGES_AT_PH_7.get((name, atom_name), 0)
            atom.SetFormalCharge(1 if is_guanidinium else charge)
    Chem.SanitizeMol(peptide)
    features = chemical_features(peptide)
    template = {atom_name: features[index] for index, atom_name in names.items()}
    if name == "ILE":  # CHARMM and GROMACS call CD1 CD.
        template["CD"] = template["CD1"]
    return template


def _connected(residue: gemmi.Residue) -> Chem.Mol:
    molecule = Chem.RWMol()
    for atom in residue:
        molecule.AddAtom(Chem.Atom(atom.element.atomic_number))
    if len(residue) <= _MAX_RESIDUE_ATOMS:
        positions = np.array([atom.pos.tolist() for atom in residue])
        radii = np.array([atom.element.covalent_r for atom in residue])
        distances = np.linalg.norm(positions[:, None] - positions, axis=2)
        is_bond = (distances < radii[:, None] + radii + _BOND_TOLERANCE) & (distances > 0.8)
        for first, second in np.argwhere(np.triu(is_bond, 1)).tolist():
            molecule.AddBond(first, second, Chem.BondType.SINGLE)
    return molecule
