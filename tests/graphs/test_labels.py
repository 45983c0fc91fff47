"""Docking scores, and labels from a table."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader
from typer.testing import CliRunner

from nightbench.errors import InputError
from nightbench.graphs import CompactGraphDataset, CompactLoader
from nightbench.graphs.build import build_dataset
from nightbench.graphs.commands import app
from nightbench.graphs.docking.molecules import read_molecules, read_scores
from nightbench.graphs.labels import LabelTable
from nightbench.graphs.settings import BuildOptions
from nightbench.graphs.store.reader import verify_dataset
from tests.graphs.test_protonation import as_mol2, embedded
from tests.support.graphs import assert_same_batches


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("REMARK VINA RESULT:  -7.5  0.0  1.2\nREMARK INTER + INTRA:  -9.25", [-7.5, -9.25]),
        (">  <MODEL>\n1\n\n>  <REMARK>\n VINA RESULT:   -7.5   0.000   0.000", [-7.5]),
        ("> <minimizedAffinity> (1)\n-11.5\n\n> <minimizedRMSD>\n0.3\n\n> <note>\n2 H", [-11.5]),
        ("REMARK minimizedAffinity -8\nREMARK CNNscore 0.5\nREMARK  4 active torsions:", [-8, 0.5]),
        ('> <meeko>\n{"is_sidechain": [false], "free_energy": -6.5}', [-6.5]),
        ("USER    Estimated Free Energy of Binding    =   -5.25 kcal/mol", [-5.25]),
        ("> <huge>\n1e300\n\n> <meeko>\n[", []),
    ],
)
def test_the_scores_of_each_program(text, expected):
    assert list(read_scores(text.split("\n")).values()) == expected


def test_docks_scores_stand_above_their_pose(tmp_path):
    pose = as_mol2(embedded("CO"), ["C.3", "O.3"])
    text = "".join(f"\n##########   Grid_Score:   {score}\n\n{pose}" for score in (-30, -20))
    (tmp_path / "a.mol2").write_text(text)
    scores = [molecule.scores for molecule in read_molecules(tmp_path / "a.mol2")]
    assert scores == [{"Grid_Score": -30}, {"Grid_Score": -20}]


def test_scores_and_labels_reach_the_batches_on_the_fast_path(systems, monkeypatch, caplog):
    for system, tag in (("sample1", "affinity"), ("sample3", "fitness")):
        records = (systems / system / "poses.sdf").read_text().split("$$$$\n")[:-1]
        tagged = (f"{record}> <{tag}>\n-{rank}.5\n\n$$$$\n" for rank, record in enumerate(records))
        (systems / system / "poses.sdf").write_text("".join(tagged))
    Path("labels.csv").write_text(
        "PDB code;pKd;family\nSAMPLE1;6,25;kinase\nsample2;1;GPCR\nx;2;\n"
    )
    done = CliRunner().invoke(app, ["build", str(systems), "out", "--labels", "labels.csv"])
    assert done.exit_code == 0, done.output
    assert "no row for 5 graphs, such as those of sample3" in caplog.text
    assert "affinity is missing from 10 poses" in caplog.text
    verify_dataset("out")
    dataset = CompactGraphDataset("out")[[1, 7, 14]]
    expected = list(DataLoader(dataset, 3))
    monkeypatch.setattr(CompactGraphDataset, "get", lambda *_: pytest.fail("read one by one"))
    (batch,) = CompactLoader(dataset, 3)
    assert_same_batches([batch], expected)
    assert dataset.score_names == ["affinity", "fitness"]
    nan = math.nan
    np.testing.assert_array_equal(batch.scores, [[-1.5, nan], [nan, nan], [nan, -4.5]])
    np.testing.assert_array_equal(batch.pKd, [6.25, 1, nan])
    assert batch.family == ["kinase", "GPCR", ""]


@pytest.mark.parametrize(
    ("cells", "expected", "dtype"),
    [
        (["135398744", "135398745"], [135398744, 135398745], "int64"),
        (["9007199254740993", "NA"], [9007199254740993, -100], "int64"),
        (["135398745.0", ""], [135398745, -100], "int64"),
        (['"1,234,567"', "-2"], [1234567, -2], "int64"),
        (["6.0", "7"], [6, 7], "float32"),
        (["1.000", "1e9"], [1, 1e9], "float32"),
        (["1" * 20, "2"], ["1" * 20, "2"], "<U20"),
        (["1" * 20, "NA"], ["1" * 20, ""], "<U20"),
        (["kinase", "#N/A"], ["kinase", ""], "<U6"),
        (["kinase", "NA"], ["kinase", "NA"], "<U6"),
    ],
)
def test_a_label_keeps_the_type_that_it_is_written_in(tmp_path, cells, expected, dtype):
    (tmp_path / "a.csv").write_text("system_id,y\na,{}\nb,{}\n".format(*cells))
    table = LabelTable(tmp_path / "a.csv")
    found = np.hstack([table.values(system, 0)["y"] for system in "ab"])
    assert (found.tolist(), found.dtype) == (expected, dtype)


def test_integer_labels_are_classes_and_groups(systems):
    Path("a.csv").write_text(
        "id,kind,cid\nsample1,1,135398744\nsample2,-100,135398745\nsample3,0,1\nunused,1,\n"
    )
    build_dataset(systems, Path("out"), BuildOptions(), labels_file=Path("a.csv"))
    verify_dataset("out")
    dataset = CompactGraphDataset("out")
    (batch,) = CompactLoader(dataset[::5], 3)
    assert_same_batches([batch], DataLoader(dataset[::5], 3))
    assert batch.cid.tolist() == [135398744, 135398745, 1]
    assert batch.kind.tolist() == [1, -100, 0]
    assert "cid_missing" not in batch
    loss = torch.nn.functional.cross_entropy(torch.zeros(3, 2), batch.kind)
    assert loss.item() == pytest.approx(math.log(2))
    assert [len(test) for _, test in dataset.k_fold(3, groups="cid")] == [5, 5, 5]


def test_a_gap_in_an_integer_label_is_never_a_plain_number(systems):
    Path("a.csv").write_text("id,active,cid\nsample1,1,135398745\nsample2,,\nsample3,0,1\n")
    build_dataset(systems, Path("out"), BuildOptions(), labels_file=Path("a.csv"))
    dataset = CompactGraphDataset("out")
    (batch,) = CompactLoader(dataset[::5], 3)
    np.testing.assert_array_equal(batch.active, [1, math.nan, 0])
    assert batch.cid.tolist() == [135398745, -100, 1]
    assert batch.cid_missing.tolist() == [False, True, False]
    for label in ("active", "cid"):
        with pytest.raises(InputError, match="sample2 has no group"):
            dataset.k_fold(2, groups=label)


def test_a_row_for_each_pose(tmp_path):
    (tmp_path / "a.csv").write_text("system_id,pose,good,energy\na,2,TRUE,NA\na,1,false,-3.0\n")
    first, second = (LabelTable(tmp_path / "a.csv").values("a", pose) for pose in (0, 1))
    assert (first["good"], first["energy"], second["good"]) == (0, -3, 1)
    assert np.isnan(second["energy"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,y\nsample1,1", "no column system_id"),
        ("id,y\nsample1,1\nsample1,2", "line 3: this repeats the system of line 2"),
        ("id,y\nsample1,1\nsample2,>9\nsample3,2", "line 3: y '>9' is not a number"),
        ("id,y\nsample1,1e-50", "line 2: y is 1e-50, which float32 cannot hold"),
        ("id,pose,y\nsample1,0,1", "Count the poses from 1"),
        ("id,rmsd\nsample1,1", "a field named rmsd already"),
        ("id,cluster_index\nsample1,1", "a meaning of its own"),
        ("id,y\nother,1", "no row names a system of the source, such as sample1"),
        ("id,y\n", "0 rows"),
    ],
)
def test_a_table_that_cannot_be_used(systems, table, message):
    for name in ("sample2", "sample3"):
        shutil.rmtree(systems / name)
    Path("a.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        build_dataset(systems, Path("out"), BuildOptions(), labels_file=Path("a.csv"))
    assert not Path("out").exists()
