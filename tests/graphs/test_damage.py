"""Damage is named, never read."""

import json
import os
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbench.errors import NightbenchError
from nightbench.graphs import CompactGraphDataset, CompactLoader
from nightbench.graphs.docking.files import find_files
from nightbench.graphs.docking.poses import pose_graphs
from nightbench.graphs.settings import Pocket
from nightbench.graphs.store.encoding import Encoder
from nightbench.graphs.store.manifest import read_manifest, write_manifest
from nightbench.graphs.store.reader import verify_dataset
from nightbench.graphs.store.writer import write_shards
from tests.support.graphs import smoke
from tests.support.running import nightbench

SHARD, MANIFEST = "shard-00001.bin", "manifest.json"


def flip(path, place, bit=0):
    content = bytearray(path.read_bytes())
    content[place % len(content)] ^= 1 << bit
    path.write_bytes(content)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


DAMAGES = {
    "truncated": (SHARD, lambda path: os.truncate(path, path.stat().st_size - 1), "bytes, not"),
    "emptied": (SHARD, lambda path: os.truncate(path, 0), "not a shard"),
    "flipped": (SHARD, lambda path: flip(path, 5000), "checksum"),
    "missing": (SHARD, os.remove, "No such file"),
    "foreign": (
        SHARD,
        lambda path: path.write_bytes(path.with_name("shard-00000.bin").read_bytes()),
        "not the shard that the manifest lists",
    ),
    "edited": (MANIFEST, lambda path: edit(path, n_systems=4), "edited"),
    "cut": (MANIFEST, lambda path: os.truncate(path, 100), "not valid JSON"),
    "newer": (MANIFEST, lambda path: edit(path, format_version=2), "version is 2.*Upgrade"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_named_by_verify_reads_and_the_smoke_test(compact, tmp_path, damage):
    name, corrupt, problem = DAMAGES[damage]
    corrupt(compact / name)
    message = f"{re.escape(str(compact / name))}.*{problem}"
    with pytest.raises(NightbenchError, match=message):
        verify_dataset(compact)
    with pytest.raises(NightbenchError, match=message):
        list(CompactLoader(CompactGraphDataset(compact, strict=False)))
    report, printed = smoke(compact, tmp_path / "report.json", expect=1)
    assert report["status"] == printed["status"] == "failed"
    assert re.search(message, report["error"])
    assert "Traceback" in report["traceback"]


@pytest.mark.slow
def test_the_verify_command(compact):
    assert json.loads(nightbench("graphs", "verify", compact, "--json").stdout)["n_graphs"] == 15
    flip(compact / SHARD, -1)
    assert SHARD in nightbench("graphs", "verify", compact, expect=1).stderr


@pytest.mark.slow
@settings(max_examples=80)
@given(
    name=st.sampled_from([MANIFEST, "shard-00000.bin"]),
    place=st.integers(-400, 100) | st.integers(0, 10**6),
    bit=st.integers(0, 7),
)
def test_no_flipped_bit_goes_unnoticed(compact, name, place, bit):
    flip(compact / name, place, bit)
    try:
        with pytest.raises(NightbenchError, match=name):
            verify_dataset(compact)
        with pytest.raises(NightbenchError, match=name):  # noqa: PT012
            dataset = CompactGraphDataset(compact)
            list(dataset[:5]), dataset.system_ids()
    finally:
        flip(compact / name, place, bit)


def test_a_shard_cut_short_while_it_is_mapped(compact):
    dataset = CompactGraphDataset(compact)
    dataset[5]
    os.truncate(compact / SHARD, 10)
    with pytest.raises(NightbenchError, match=f"{SHARD}: the shard has 10 bytes"):
        dataset[9]


def test_strict_holds_graphs_to_the_recorded_fields(compact):
    manifest = read_manifest(compact)
    narrower = manifest.fields["x"].model_copy(update={"shapes": [[None, 81]]})
    write_manifest(
        compact, manifest.model_copy(update={"fields": manifest.fields | {"x": narrower}})
    )
    with pytest.raises(NightbenchError, match="graph 0: the field x is not as the manifest"):
        CompactGraphDataset(compact)[0]
    assert CompactGraphDataset(compact, strict=False)[0].x.shape[1] == 82


@pytest.mark.parametrize(
    ("field", "place", "problem", "on_read"),
    [
        ("y_true", (-1, 0), "y_true is not the distance", True),
        ("y_true", (0, 0), "y_true is not 0 for a protein atom", True),
        ("y_pred", (0, 0), "pos differs from y_pred", True),
        ("edge_attr", (0, 0), "does not start with the length", False),
        ("edge_attr", (0, 2), "flags of an edge", False),
    ],
)
def test_a_wrong_graph_with_a_right_checksum(
    sample_systems, tmp_path, field, place, problem, on_read
):
    graphs = list(pose_graphs(find_files(sample_systems / "sample1"), Pocket()))[:2]
    tensor = graphs[1].fields[field]
    graphs[1].fields[field] = type(tensor)(np.copy(tensor.values), tensor.dtype)
    graphs[1].fields[field].values[place] += 1
    encoded = map(Encoder().encode, graphs)
    write_shards(tmp_path, encoded, method="", graphs_per_shard=9, docking=Pocket())
    message = f"shard-00000.bin, graph 1: .*{problem}"
    with pytest.raises(NightbenchError, match=message):
        verify_dataset(tmp_path)
    if on_read:
        with pytest.raises(NightbenchError, match=message):
            list(CompactLoader(CompactGraphDataset(tmp_path)))
    report, _ = smoke(tmp_path, tmp_path / "report.json", "--no-strict", expect=1)
    assert re.search(message, report["error"])
