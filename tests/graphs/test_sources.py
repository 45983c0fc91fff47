"""Structure files as they come: other formats, other names, untidy and damaged."""

import gzip
import shutil
import subprocess
import sys

import gemmi
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem

from nightbench.errors import InputError
from nightbench.graphs.docking.protein import read_protein
from tests.support.graphs import exact, poses_of

FILES = ("protein.pdb", "ligand.sdf", "poses.sdf")


@pytest.fixture(scope="module")
def expected(sample_systems):
    return exact(poses_of(sample_systems / "sample1"))


@pytest.fixture
def system(systems):
    return systems / "sample1"


def atom(name, residue, x, number=1, altloc=" ", element="", record="ATOM", y=0.0, z=0.0):
    return (
        f"{record:6}    1 {name:4}{altloc}{residue:>3} A{number:4}    "
        f"{x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00{element:>12}\n"
    )


def as_mol2(molecule):
    positions = molecule.GetConformer().GetPositions()
    lines = ["# a comment", "@<TRIPOS>MOLECULE", "", f"{len(positions)} {molecule.GetNumBonds()}"]
    lines += ["SMALL", "NO_CHARGES", "", "@<TRIPOS>ATOM"]
    for number, (rdkit_atom, (x, y, z)) in enumerate(
        zip(molecule.GetAtoms(), positions, strict=True), 1
    ):
        kind = "ar" if rdkit_atom.GetIsAromatic() else rdkit_atom.GetHybridization().name[-1]
        symbol = rdkit_atom.GetSymbol()
        lines.append(f"{number} {symbol} {x:.4f} {y:.4f} {z:.4f} {symbol}.{kind} 1 LIG 0.0")
    lines.append("@<TRIPOS>BOND")
    for number, bond in enumerate(molecule.GetBonds(), 1):
        order = "ar" if bond.GetIsAromatic() else int(bond.GetBondTypeAsDouble())
        lines.append(f"{number} {bond.GetBeginAtomIdx() + 1} {bond.GetEndAtomIdx() + 1} {order}")
    return "\n".join(lines) + "\n"


def to_mmcif(system):
    structure = gemmi.read_structure(str(system / "protein.pdb"))
    structure.setup_entities()
    structure.make_mmcif_document().write_file(str(system / "protein.cif"))
    (system / "protein.pdb").unlink()


def to_pdbbind(system):
    (system / "protein.pdb").rename(system / "sample1_protein.pdb")
    crystal = Chem.MolFromMolFile(str(system / "ligand.sdf"))
    (system / "sample1_ligand.mol2").write_text(as_mol2(crystal))
    (system / "ligand.sdf").unlink()
    (system / "sample1_ligand.sdf").write_text("a broken SDF beside a sound MOL2")


def to_gzip(system):
    for name in FILES:
        (system / f"{name.upper()}.gz").write_bytes(gzip.compress((system / name).read_bytes()))
        (system / name).unlink()


def to_one_pose_files(system):
    (system / "poses").mkdir()
    for number, record in enumerate((system / "poses.sdf").read_text().split("$$$$\n")[:-1]):
        (system / f"poses/rank{number + 8}.sdf").write_text(record)
    (system / "poses.sdf").unlink()


def to_windows(system):
    for name in FILES:
        text = "\n" + (system / name).read_text().replace("pose", "Pose Å") + "\n\n"
        (system / name).write_bytes(text.replace("\n", "\r\n").encode("utf-16"))


def to_no_elements_and_two_models(system):
    lines = [line[:66] + "\n" for line in (system / "protein.pdb").open() if line != "END\n"]
    text = f"MODEL 1\n{''.join(lines)}ENDMDL\nMODEL 2\n{''.join(lines[:50])}ENDMDL\n"
    (system / "protein.pdb").write_text(text)


def to_untouched_entry(system):
    """With waters, and with the crystal ligand, which would give the label away."""
    crystal = Chem.MolFromMolFile(str(system / "ligand.sdf"))
    lines = []
    for rdkit_atom, (x, y, z) in zip(
        crystal.GetAtoms(), crystal.GetConformer().GetPositions(), strict=True
    ):
        name = f" {rdkit_atom.GetSymbol()}{rdkit_atom.GetIdx()}"
        lines.append(atom(name, "LIG", x, 900, record="HETATM", y=y, z=z))
    lines.append(atom(" O", "HOH", x + 3, 901, record="HETATM", y=y, z=z))
    path = system / "protein.pdb"
    path.write_text(path.read_text().replace("END\n", "".join(lines)))


@pytest.mark.parametrize(
    "rewrite",
    [
        *(to_mmcif, to_pdbbind, to_gzip, to_one_pose_files, to_windows),
        *(to_no_elements_and_two_models, to_untouched_entry),
    ],
)
def test_other_forms_give_the_same_graphs(system, expected, rewrite):
    rewrite(system)
    is_same = exact(poses_of(system)) == expected
    assert is_same


def test_poses_in_mol2(system):
    before = poses_of(system)
    poses = Chem.SDMolSupplier(str(system / "poses.sdf"))
    (system / "poses.mol2").write_text("".join(map(as_mol2, poses)))
    (system / "poses.sdf").unlink()
    for ours, theirs in zip(poses_of(system), before, strict=True):
        assert np.array_equal(ours["y_true"], theirs["y_true"])


@pytest.mark.parametrize(
    ("text", "expected_x"),
    [
        (f"MODEL 1\n{atom(' N', 'GLY', 1)}MODEL 2\n{atom(' N', 'GLY', 2)}", [1]),
        (f"{atom(' N', 'GLY', 1)}END\n{atom(' N', 'GLY', 2)}END\n", [1]),
        (f"{atom(' N', 'GLY', 1)}END\n{atom('ZN', 'ZN', 2, 2, record='HETATM')}END\n", [1, 2]),
    ],
    ids=["no ENDMDL", "frames", "joined files"],
)
def test_only_the_first_model_is_read(tmp_path, text, expected_x):
    (tmp_path / "a.pdb").write_text(text)
    assert read_protein(tmp_path / "a.pdb").positions[:, 0].tolist() == expected_x


def test_the_names_that_charmm_uses(tmp_path):
    ions = "".join(atom(f" {name}", name, 9, 2) for name in ("SOD", "POT", "CAL", "CLA"))
    (tmp_path / "a.pdb").write_text(atom(" CD1", "ILE", 1, 0) + atom(" CD", "ILE", 5) + ions)
    protein = read_protein(tmp_path / "a.pdb")
    assert [residue[0].element.name for residue in protein.residues[2:]] == ["Na", "K", "Ca", "Cl"]
    assert np.array_equal(*protein.features(np.arange(2)))


def test_elements_and_alternate_locations(tmp_path):
    (tmp_path / "a.pdb").write_text(
        atom(" CA", "PRO", 1, altloc="A")
        + atom(" CA", "PRO", 2, altloc="B")
        + atom(" CD", "PRO", 3)
        + atom("HG21", "PRO", 4)
        + atom("1HB", "PRO", 5)
        + atom(" CA", "SER", 6, altloc="C")
        + atom("CD", "CD", 7, 2, record="HETATM")
        + atom(" CA", "CA", 8, 3, record="HETATM")
        + atom("FE", "HEM", 9, 4, record="HETATM")
        + atom(" NA", "HEM", 10, 4, record="HETATM")
        + atom("HO2A", "HEM", 11, 4, record="HETATM")
        + atom("ZN", "ZN", 12, 4, record="HETATM", element="17")
    )
    protein = read_protein(tmp_path / "a.pdb")
    elements = [member.element.name for residue in protein.residues for member in residue]
    assert dict(zip(protein.positions[:, 0], elements, strict=True)) == (
        {1: "C", 3: "C", 7: "Cd", 8: "Ca", 9: "Fe", 10: "N", 12: "Zn"}
    )


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("protein.pdb", lambda text: "", "protein.pdb: there are no atoms"),
        ("protein.pdb", lambda text: text[:198], "protein.pdb, line 3: columns 31 to 54"),
        ("protein.pdb", lambda text: text.replace(".", ",", 1), "line 1: columns 31 to 54"),
        ("protein.pdb", lambda text: atom(" CA", "ALA", 900), "no atom lies within 8"),
        ("protein.pdb", lambda text: atom(" Q", "UNL", 1), "residue UNL 1: the element"),
        ("ligand.sdf", lambda text: text * 2, "molecule 2.*more than one crystal ligand"),
        ("poses.sdf", lambda text: "\n", "poses.sdf: there is no molecule"),
        ("poses.sdf", lambda text: text[:-300], r"molecule 5 \(line \d+\): this is not a whole"),
        ("poses.sdf", lambda text: text.replace("$$$$\n", ""), "molecule 1.*not a whole"),
        ("poses.sdf", lambda text: Chem.MolToMolBlock(Chem.MolFromSmiles("CCO")), "no 3D"),
    ],
)
def test_a_bad_file_is_named(system, name, corrupt, message):
    (system / name).write_text(corrupt((system / name).read_text()))
    with pytest.raises(InputError, match=message):
        poses_of(system)


@pytest.fixture(scope="module")
def all_formats(sample_systems, tmp_path_factory):
    folders = []
    for rewrite in (None, to_mmcif, to_pdbbind):
        folder = tmp_path_factory.mktemp("formats") / "sample1"
        shutil.copytree(sample_systems / "sample1", folder)
        if rewrite:
            rewrite(folder)
        folders.append(folder)
    plain, mmcif, pdbbind = folders
    return [
        *(plain / name for name in FILES),
        mmcif / "protein.cif",
        pdbbind / "sample1_ligand.mol2",
    ]


@pytest.mark.slow
@settings(max_examples=120)
@given(
    which=st.integers(0, 4),
    place=st.floats(0, 1),
    removed=st.sampled_from([0, 1, 3, 80, 10**6]),
    added=st.binary(max_size=4) | st.sampled_from([b"999", b"nan", b"-", b"\n", b"1e99", b" 0"]),
)
def test_damage_gives_a_clear_error_or_finite_graphs(all_formats, which, place, removed, added):
    path = all_formats[which]
    original = path.read_bytes()
    start = int(place * len(original))
    path.write_bytes(original[:start] + added + original[start + removed :])
    try:
        poses = poses_of(path.parent, max_pocket_atoms=20)
    except InputError as error:
        poses, message = [], str(error)
    finally:
        path.write_bytes(original)
    assert poses or str(path.parent) in message
    assert all(np.isfinite(array).all() for pose in poses for array in pose.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["protein.pdb", "poses.sdf"])
def test_a_gzip_bomb_is_refused_under_a_cap_on_memory(system, tmp_path, name):
    for other in system.parent.glob("sample[23]"):
        shutil.rmtree(other)
    (system / name).write_bytes(gzip.compress((b"x" * 1023 + b"\n") * 1024) * 8000)
    command = 'ulimit -d 1500000; exec "$0" -m nightbench graphs build "$1" "$2"'
    done = subprocess.run(
        ["sh", "-c", command, sys.executable, system.parent, tmp_path / "out"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2, done.stderr
    assert name in done.stderr
    assert "more than" in done.stderr
