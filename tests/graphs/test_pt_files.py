"""Converting the .pt files that a team already has."""

import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data, InMemoryDataset

from nightbench.errors import InputError
from nightbench.graphs import CompactGraphDataset
from nightbench.graphs.build import build_dataset
from nightbench.graphs.pyg import read_pt_graphs
from nightbench.graphs.settings import BuildOptions
from tests.support.graphs import assert_same_graphs


@pytest.fixture(scope="module")
def graphs():
    random = torch.Generator().manual_seed(0)
    protein = torch.rand(500, 5, generator=random)
    return [
        Data(
            x=torch.cat([protein, torch.rand(pose + 1, 5, generator=random)]),
            edge_index=torch.randint(500, (2, pose), generator=random),
            system_id="1abc",
            scores=np.arange(2.0) + pose,
        )
        for pose in range(12)
    ]


def save_each(graphs, path):
    for number, graph in enumerate(graphs):
        torch.save(graph, path.with_name(f"data_{number}.pt"))
    torch.save("None", path.with_name("pre_filter.pt"))


SAVERS = {
    "list": torch.save,
    "dictionaries": lambda graphs, path: torch.save([graph.to_dict() for graph in graphs], path),
    "InMemoryDataset": lambda graphs, path: InMemoryDataset.save(graphs, str(path)),
    "collated": lambda graphs, path: torch.save(InMemoryDataset.collate(graphs), path),
    "old container": lambda graphs, path: torch.save(
        graphs, path, _use_new_zipfile_serialization=False
    ),
    "one file each": save_each,
}


@pytest.mark.parametrize("form", SAVERS)
def test_each_form_converts_bit_for_bit(graphs, tmp_path, form):
    (tmp_path / "source/processed").mkdir(parents=True)
    SAVERS[form](graphs, tmp_path / "source/processed/data.pt")
    build = build_dataset(tmp_path / "source", tmp_path / "out", BuildOptions())
    assert_same_graphs(CompactGraphDataset(tmp_path / "out"), graphs)
    assert build.manifest.n_systems == 1
    assert build.manifest.size < 2 * graphs[0].x.nbytes


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickled_code_is_not_run(tmp_path):
    torch.save(Data(x=MakesAFolder(tmp_path / "made")), tmp_path / "a.pt")
    with pytest.raises(InputError, match=r"a\.pt: loading it would run .*mkdir"):
        build_dataset(tmp_path / "a.pt", tmp_path / "out", BuildOptions())
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("content", [{"weight": torch.ones(2)}, torch.ones(2), []])
def test_a_file_without_graphs(tmp_path, content):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(InputError, match=r"a\.pt: "):
        build_dataset(tmp_path / "a.pt", tmp_path / "out", BuildOptions())


@pytest.mark.slow
@settings(max_examples=60)
@given(place=st.floats(0, 1), change=st.integers(1, 255), cut=st.booleans())
def test_damage_is_refused_or_harmless(graphs, tmp_path, place, change, cut):
    path = tmp_path / "a.pt"
    torch.save(graphs[1:3], path)
    content = bytearray(path.read_bytes())
    start = int(place * (len(content) - 1))
    content[start] ^= change
    path.write_bytes(content[:start] if cut else content)
    try:
        read = list(read_pt_graphs(path))
    except InputError as error:
        read, message = None, str(error)
    if read is None:
        assert str(path) in message
    else:
        assert [graph.fields["x"].values.tolist() for graph in read] == [
            graph.x.tolist() for graph in graphs[1:3]
        ]
