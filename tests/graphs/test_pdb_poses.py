"""Poses in PDB and PDBQT, and systems that have no crystal ligand."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from nightbench.errors import InputError
from nightbench.graphs import CompactGraphDataset, CompactLoader
from nightbench.graphs.build import build_dataset
from nightbench.graphs.docking.molecules import count_molecules, read_molecules
from nightbench.graphs.docking.protein import read_protein
from nightbench.graphs.settings import BuildOptions
from nightbench.graphs.store.reader import verify_dataset
from tests.graphs.test_protonation import embedded, feature_counts, without_hydrogens_on
from tests.graphs.test_sources import atom, to_untouched_entry
from tests.support.graphs import poses_of, rmsd, smoke

NO_CONECT = 2


def autodock_type(rdkit_atom):
    if rdkit_atom.GetSymbol() == "C":
        return "A" if rdkit_atom.GetIsAromatic() else "C"
    return {"H": "HD", "O": "OA", "S": "SA", "N": "NA"}.get(
        rdkit_atom.GetSymbol(), rdkit_atom.GetSymbol()
    )


def as_pdbqt(molecule, *remarks):
    """As Vina writes a model: with polar hydrogens, and types where PDB has elements."""
    molecule = without_hydrogens_on(molecule, "C")
    lines = ["MODEL 1\n", *(f"REMARK {remark}\n" for remark in remarks), "ROOT\n"]
    positions = molecule.GetConformer().GetPositions()
    for number, (rdkit_atom, (x, y, z)) in enumerate(
        zip(molecule.GetAtoms(), positions, strict=True), 1
    ):
        line = atom(f" {rdkit_atom.GetSymbol()}", "UNL", x, y=y, z=z)
        lines.append(f"ATOM  {number:5}{line[11:66]}    +0.000 {autodock_type(rdkit_atom):2}\n")
    return "".join([*lines, "ENDROOT\nTORSDOF 3\nENDMDL\n"])


def poses_in(system):
    poses = list(Chem.SDMolSupplier(str(system / "poses.sdf"), removeHs=False))
    (system / "poses.sdf").unlink()
    return poses


def to_vina(system):
    models = [as_pdbqt(pose, "VINA RESULT:   -7.5  0.000  0.000") for pose in poses_in(system)]
    (system / "ligand_out.pdbqt").write_text("".join(models))


def to_pdb_models(system):
    """As RDKit writes conformers, with CONECT once, at the end."""
    first, *others = poses_in(system)
    for pose in others:
        first.AddConformer(pose.GetConformer(), assignId=True)
    Chem.MolToPDBFile(first, str(system / "poses.pdb"))


def to_pdb_files(system):
    (system / "poses").mkdir()
    for number, pose in enumerate(poses_in(system)):
        Chem.MolToPDBFile(pose, str(system / f"poses/{number}.pdb"), flavor=NO_CONECT)


@pytest.mark.parametrize(
    ("rewrite", "is_guess"), [(to_vina, True), (to_pdb_models, False), (to_pdb_files, True)]
)
def test_poses_give_the_graphs_of_sdf(systems, caplog, rewrite, is_guess):
    expected = poses_of(systems / "sample2")
    rewrite(systems / "sample2")
    for ours, theirs in zip(poses_of(systems / "sample2"), expected, strict=True):
        assert rmsd(ours) == pytest.approx(rmsd(theirs), abs=1e-3)
        assert np.array_equal(
            *(pose["x"][pose["is_protein"][:, 0] == 0] for pose in (ours, theirs))
        )
    assert any("guessed from the shape" in message for message in caplog.messages) == is_guess


@pytest.mark.parametrize(
    "smiles",
    [
        "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
        "N#Cc1ccc(cc1)[N+](=O)[O-]",
        "NC(=[NH2+])c1ccc(Cl)cc1",
        "Nc1ncnc2c1ncn2C1OC(COP(=O)([O-])[O-])C(O)C1O",
        "C[n+]1ccccc1",
        "CC#CCN=[N+]=[N-]",
        "CS(=O)c1ccsc1",
        "CC(=O)[O-]",
    ],
)
def test_bond_orders_and_charges_are_inferred_from_the_shape(tmp_path, smiles):
    molecule = embedded(smiles)
    Chem.MolToMolFile(molecule, str(tmp_path / "a.sdf"))
    (tmp_path / "a.pdbqt").write_text(as_pdbqt(molecule))
    assert np.array_equal(feature_counts(tmp_path / "a.pdbqt"), feature_counts(tmp_path / "a.sdf"))


def test_meekos_smiles_decides_and_what_is_no_ligand_is_left_out(tmp_path, caplog):
    ethanol = Chem.MolFromSmiles("CCO")
    rdDistGeom.EmbedMolecule(ethanol, randomSeed=1)
    text = as_pdbqt(ethanol, "SMILES [O-]C=C", "SMILES IDX 1 3 2 2", "SMILES IDX 3 1")
    glue = f"{atom(' G', 'UNL', 9)[:66]}    +0.000 G0\n"
    side_chain = f"BEGIN_RES SER A 1\nROOT\n{atom(' CA', 'SER', 5)}ENDROOT\nEND_RES SER A 1\n"
    text = text.replace("ENDROOT", glue + "ENDROOT").replace("ENDMDL", side_chain + "ENDMDL")
    (tmp_path / "a.pdbqt").write_text(text * 2)
    pose, _ = read_molecules(tmp_path / "a.pdbqt")
    assert Chem.MolToSmiles(pose.rdkit) == "C=C[O-]"
    assert np.allclose(pose.positions, ethanol.GetConformer().GetPositions(), atol=1e-3)
    assert (len(pose.features()), count_molecules(tmp_path / "a.pdbqt")) == (3, 2)
    assert not caplog.messages


def test_a_pose_is_one_whole_ligand(tmp_path):
    model, path = as_pdbqt(embedded("CCO")), tmp_path / "a.pdbqt"
    ligand = model.removeprefix("MODEL 1\n").removesuffix("ENDMDL\n")
    for two_poses in (ligand * 2, f"MODEL 1\n{ligand}" * 2, model + ligand):
        path.write_text(two_poses)
        assert count_molecules(path) == 2
    path.write_text(f"MODEL 1\n{ligand}{ligand}ENDMDL\n")
    with pytest.raises(InputError, match="line 15: a second ligand ends in this MODEL"):
        count_molecules(path)
    path.write_text(model + model.rpartition("ATOM")[0])
    with pytest.raises(InputError, match="line 11: the file ends in the middle"):
        count_molecules(path)


def test_a_receptor_in_pdbqt(tmp_path):
    types = {" CG": "A", " ND1": "NA", " HE2": "HD", " O": "OA"}
    lines = [f"{atom(name, 'HIS', 1)[:66]}    -0.100 {kind}\n" for name, kind in types.items()]
    (tmp_path / "a.pdbqt").write_text("".join(lines))
    (residue,) = read_protein(tmp_path / "a.pdbqt").residues
    assert [member.element.name for member in residue] == ["C", "N", "O"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("REMARK nothing\n", "there is no molecule"),
        (atom(" C", "UNL", 1) * 2, r"molecule 1 \(line 1\): two atoms lie in one place"),
        (atom(" C", "UNL", 1) + atom(" Q", "UNL", 2), "line 2: the atom's element is unknown"),
        (atom(" C", "UNL", 1)[:12], "line 1: columns 31 to 54"),
        ("".join(atom(" CA", "GLY", x) for x in range(500)), "more than a ligand"),
    ],
    ids=["empty", "no models", "element", "cut", "complex"],
)
def test_a_bad_pdb_pose_is_named(tmp_path, text, message):
    (tmp_path / "a.pdb").write_text(text)
    with pytest.raises(InputError, match=message):
        list(read_molecules(tmp_path / "a.pdb"))


@pytest.mark.slow
@settings(max_examples=100)
@given(
    name=st.sampled_from(["a.pdb", "a.pdbqt"]),
    place=st.floats(0, 1),
    removed=st.sampled_from([0, 1, 3, 80, 10**6]),
    added=st.sampled_from(["", "9", "-", "\n", " 1", "H", "2+", "\nEND\n"]) | st.text(max_size=2),
)
def test_damage_gives_a_clear_error_or_features(tmp_path, name, place, removed, added):
    molecule = embedded("CC(=O)N")
    text = Chem.MolToPDBBlock(molecule) if name == "a.pdb" else as_pdbqt(molecule)
    start = int(place * len(text))
    (tmp_path / name).write_text(text[:start] + added + text[start + removed :])
    try:
        sizes = [len(molecule.features()) for molecule in read_molecules(tmp_path / name)]
    except InputError as error:
        sizes, message = [], str(error)
    assert sum(sizes) or name in message


@pytest.mark.slow
def test_without_crystal_ligands_a_model_gets_the_same_inputs(
    systems, sample_dataset, tmp_path, caplog
):
    to_untouched_entry(systems / "sample1")
    for crystal in systems.glob("*/ligand.sdf"):
        crystal.unlink()
    build_dataset(systems, tmp_path / "out", BuildOptions())
    assert "No system has a crystal ligand" in caplog.text
    assert verify_dataset(tmp_path / "out").n_graphs == 15
    ours, theirs = (
        next(iter(CompactLoader(CompactGraphDataset(path), 15))).to_dict()
        for path in (tmp_path / "out", sample_dataset)
    )
    assert theirs.keys() - ours.keys() == {"y_grt", "y_true", "rmsd"}
    assert all(np.array_equal(tensor, theirs[name]) for name, tensor in ours.items())
    smoke(tmp_path / "out", tmp_path / "report.json", "--num-workers", 0)


def test_the_other_folders_of_pdbbind_are_no_systems(systems, tmp_path):
    for name in ("index", "readme"):
        (systems / name).mkdir()
        (systems / name / "INDEX_general_PL.2020").write_text("# notes")
    shutil.rmtree(systems / "sample3")
    manifest = build_dataset(systems, tmp_path / "out", BuildOptions()).manifest
    assert (manifest.n_systems, manifest.skipped) == (2, [])
