"""A pose that a system's files hold twice becomes one graph, under the number that users know."""

import gzip
import shutil
from pathlib import Path

import pytest

from nightbench.graphs import CompactGraphDataset
from nightbench.graphs.build import build_dataset
from nightbench.graphs.settings import BuildOptions


def build(systems, files):
    """Build one system, with the sample's poses dealt to files as ``files`` says."""
    for name in ("sample2", "sample3"):
        shutil.rmtree(systems / name)
    records = (systems / "sample1/poses.sdf").read_text().split("$$$$\n")
    (systems / "sample1/poses.sdf").unlink()
    (systems / "sample1/poses").mkdir()
    for name, poses in files.items():
        content = "".join(f"{records[pose]}$$$$\n" for pose in poses).encode()
        (systems / "sample1/poses" / name).write_bytes(
            gzip.compress(content) if name.endswith(".gz") else content
        )
    repeats = build_dataset(systems, Path("out"), BuildOptions()).repeats
    return CompactGraphDataset("out"), repeats


def test_diffdocks_best_pose_counts_once_and_keeps_its_confidence(systems, caplog):
    names = ["rank1", "rank1_confidence0.50", "rank2_confidence-0.25", "rank3_confidence-1.75"]
    dataset, repeats = build(systems, {f"{n}.sdf": [int(n[4])] for n in names})
    assert (dataset.score_names, repeats) == (["confidence"], 1)
    assert [graph.scores.item() for graph in dataset] == [0.5, -0.25, -1.75]
    assert [dataset.metadata(index)["source_graph_index"] for index in range(3)] == [0, 1, 2]
    assert "rank1_confidence0.50.sdf, molecule 1 (line 1) is the same pose as rank1" in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        {"all.sdf": [0, 1, 2], "pose1.sdf": [0], "pose2.sdf": [1], "pose3.sdf": [2]},
        {"best.sdf": [2], "pose1.sdf": [0], "pose2.sdf": [1], "pose3.sdf": [2]},
        {"1.sdf": [0], "1.mol": [0], "2.sdf": [1], "2.sdf.gz": [1], "3.sdf": [2], "3 (1).sdf": [2]},
        {"all.sdf": [0, 1, 0, 3]},
        {"1abc_1.sdf": [0], "1abc_2.sdf": [1], "1abc_3.sdf": [0], "1abc_4.sdf": [3]},
    ],
)
def test_each_pose_keeps_its_number(systems, sample_dataset, files):
    dataset, _ = build(systems, files)
    numbers = [dataset.metadata(index)["source_graph_index"] for index in range(len(dataset))]
    assert numbers == sorted({pose for poses in files.values() for pose in poses})
    whole = CompactGraphDataset(sample_dataset)
    assert [graph.rmsd for graph in dataset] == [whole[number].rmsd for number in numbers]
