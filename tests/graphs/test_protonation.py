"""A ligand's features, whichever hydrogens and charges its file lists."""

import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from nightbench.graphs.docking.molecules import read_molecules

AROMATIC_RING = "C.ar " * 4
# With the types that Open Babel and SYBYL give the heavy atoms.
LIGANDS = {
    "CC(=O)NCCO": "C.3 C.2 O.2 N.am C.3 C.3 O.3",
    "[NH3+]CC(=O)[O-]": "N.4 C.3 C.2 O.co2 O.co2",
    "C[N+](=O)[O-]": "C.3 N.pl3 O.2 O.2",
    "COP(=O)([O-])[O-]": "C.3 O.3 P.3 O.2 O.co2 O.co2",
    "CP(=O)([O-])OC": "C.3 P.3 O.co2 O.co2 O.3 C.3",
    "[nH]1cccc1": f"N.ar {AROMATIC_RING}",
    "Cn1cccc1": f"C.3 N.ar {AROMATIC_RING}",
    "O=c1cccc[nH]1": f"O.2 C.ar {AROMATIC_RING} N.ar",
    "c1cccc[n+]1Cn1cccc1": f"C.ar {AROMATIC_RING} N.ar C.3 N.ar {AROMATIC_RING}",
}


def embedded(smiles):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(molecule, randomSeed=1)
    return molecule


def without_hydrogens_on(molecule, elements):
    editable = Chem.RWMol(molecule)
    for atom in reversed(list(molecule.GetAtoms())):
        if atom.GetSymbol() == "H" and atom.GetNeighbors()[0].GetSymbol() in elements:
            editable.RemoveAtom(atom.GetIdx())
    return editable


def as_mol2(molecule, types):
    types = types + ["H"] * (molecule.GetNumAtoms() - len(types))
    lines = ["@<TRIPOS>MOLECULE", "ligand", f"{len(types)} {molecule.GetNumBonds()}"]
    lines += ["SMALL", "NO_CHARGES", "@<TRIPOS>ATOM"]
    for number, (x, y, z) in enumerate(molecule.GetConformer().GetPositions()):
        lines.append(f"{number + 1} A{number} {x:.4f} {y:.4f} {z:.4f} {types[number]} 1 LIG 0.0")
    lines.append("@<TRIPOS>BOND")
    for number, bond in enumerate(molecule.GetBonds(), 1):
        first, second = bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()
        is_shared = bond.GetIsAromatic() or types[second] == "O.co2"
        order = "ar" if is_shared else int(bond.GetBondTypeAsDouble())
        lines.append(f"{number} {first + 1} {second + 1} {order}")
    return "\n".join(lines) + "\n"


def feature_counts(path):
    """Summed over the atoms, since either oxygen of an acid may take the charge."""
    return next(read_molecules(path)).features().sum(axis=0)


@pytest.mark.parametrize("stripped", ["", "C", "CNO"], ids=["all", "polar", "none"])
@pytest.mark.parametrize("smiles", LIGANDS)
def test_mol2_gives_the_features_of_sdf(tmp_path, smiles, stripped):
    molecule = embedded(smiles)
    Chem.MolToMolFile(molecule, str(tmp_path / "a.sdf"))
    text = as_mol2(without_hydrogens_on(molecule, stripped), LIGANDS[smiles].split())
    (tmp_path / "a.mol2").write_text(text)
    assert np.array_equal(feature_counts(tmp_path / "a.mol2"), feature_counts(tmp_path / "a.sdf"))


def as_careless_sdf(molecule):
    """With aromatic bonds and no charges."""
    lines = Chem.MolToMolBlock(molecule, kekulize=False).splitlines()
    atoms = range(4, 4 + molecule.GetNumAtoms())
    kept = [line[:34] if number in atoms else line for number, line in enumerate(lines)]
    return "\n".join(line for line in kept if not line.startswith("M  CHG"))


@pytest.mark.parametrize(
    ("smiles", "stripped", "is_guess"),
    [
        ("Cc1c[nH]cn1", "CN", True),
        ("c1ccc2[nH]ccc2c1", "CN", False),
        ("O=c1cc[nH]c(=O)[nH]1", "CN", False),
        ("C[n+]1ccccc1", "C", False),
        ("[O-][n+]1ccccc1", "C", False),
        ("C[N+](C)(C)CCO", "CO", False),
        ("C[N+](=O)[O-]", "C", False),
        ("CN=[N+]=[N-]", "C", False),
        ("C[S+](C)C", "C", False),
        ("[NH3+]CC(=O)[O-]", "", False),
    ],
)
def test_sdf_without_charges_or_hydrogens(tmp_path, caplog, smiles, stripped, is_guess):
    molecule = embedded(smiles)
    Chem.MolToMolFile(molecule, str(tmp_path / "whole.sdf"))
    (tmp_path / "a.sdf").write_text(as_careless_sdf(without_hydrogens_on(molecule, stripped)))
    assert np.array_equal(
        feature_counts(tmp_path / "a.sdf"), feature_counts(tmp_path / "whole.sdf")
    )
    assert ["is a guess" in message for message in caplog.messages] == [True] * is_guess


def test_sdf_as_pdbbind_writes_it(tmp_path):
    """With counts of hydrogens in the atoms' lines, and aromatic bonds in a carboxylate."""
    molecule = embedded("c1ccccc1C(=O)[O-]")
    Chem.MolToMolFile(molecule, str(tmp_path / "whole.sdf"))
    for oxygen in (7, 8):
        molecule.GetBondBetweenAtoms(6, oxygen).SetBondType(Chem.BondType.AROMATIC)
    lines = as_careless_sdf(molecule).splitlines()
    lines[4:9] = [f"{line} 0  0  0  2  0  3" for line in lines[4:9]]
    (tmp_path / "a.sdf").write_text("\n".join(lines))
    assert np.array_equal(
        feature_counts(tmp_path / "a.sdf"), feature_counts(tmp_path / "whole.sdf")
    )


def test_a_carbon_whose_hydrogens_were_deleted_is_no_radical(tmp_path):
    molecule = embedded("CCO")
    Chem.MolToMolFile(molecule, str(tmp_path / "whole.sdf"))
    lines = Chem.MolToMolBlock(without_hydrogens_on(molecule, "C")).splitlines()
    # Open Babel records the valence that is left.
    for number, valence in ((4, 1), (5, 2)):
        lines[number] = f"{lines[number][:48]}{valence:3}{lines[number][51:]}"
    (tmp_path / "polar.sdf").write_text("\n".join(lines))
    assert np.array_equal(
        feature_counts(tmp_path / "polar.sdf"), feature_counts(tmp_path / "whole.sdf")
    )
