"""Any graphs come back bit for bit, alone and in batches."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.utils import sort_edge_index

from nightbench.errors import InputError
from nightbench.graphs import CompactGraphDataset, CompactLoader, write_dataset
from nightbench.graphs.store import encoding
from nightbench.graphs.store.reader import verify_dataset
from tests.support.graphs import assert_same_batches, assert_same_graphs

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

DTYPES = [
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64),
    *(torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool),
]
COLUMNS = {
    "binary": lambda random, rows: random.integers(0, 2, rows),
    "zero": lambda random, rows: np.zeros(rows),
    "signed zeros": lambda random, rows: random.choice([0.0, -0.0, 1.0], rows),
    "rarely not binary": lambda random, rows: random.choice([0, 1, 2], rows, p=[0.5, 0.49, 0.01]),
    "counts": lambda random, rows: random.integers(0, 2**17, rows),
    "real": lambda random, rows: random.normal(0, 50, rows),
    "not finite": lambda random, rows: random.choice([np.nan, np.inf, 0.5], rows),
}
EXTRAS = {
    "y": lambda random, nodes: torch.tensor(random.normal()),
    "score": lambda random, nodes: float(random.choice([random.normal(), np.nan, -0.0])),
    "rank": lambda random, nodes: int(random.integers(100)),
    "active": lambda random, nodes: bool(random.integers(2)),
    "name": lambda random, nodes: f"pose \N{GREEK SMALL LETTER ALPHA}{random.integers(9)}",
    "atoms": lambda random, nodes: ["C", "N", None, b"\xff", (1, 2.5)][: 1 + nodes],
    "array": lambda random, nodes: random.normal(size=(2, 2)).astype(np.float32),
    "nested": lambda random, nodes: {"charges": torch.tensor(random.normal(size=nodes)), "n": 1},
    "num_nodes": lambda random, nodes: nodes,
    "root_index": lambda random, nodes: torch.tensor([nodes - 1, 65_535]),
    "pose_index": lambda random, nodes: int(random.integers(9)),
    "signed_index": lambda random, nodes: torch.tensor([[-1], [0]], dtype=torch.int32),
    "face": lambda random, nodes: torch.tensor(random.integers(0, nodes, (3, 4))),
    "frames": lambda random, nodes: torch.tensor(random.normal(size=(nodes, 3, 2))).mT,
    "hollow": lambda random, nodes: torch.empty(nodes, 0),
    "residue_batch": lambda random, nodes: torch.tensor(random.integers(0, 3, nodes)),
}


def make_graphs(seed, sizes, columns, dtype, extras, mirrored=False):
    """``sizes`` has the nodes, edges and poses of each system. Poses differ in a few rows."""
    random = np.random.default_rng(seed)

    def table(rows):
        values = np.stack([COLUMNS[name](random, rows) for name in columns], axis=1)
        return torch.tensor(values).to(dtype)

    graphs = []
    for system, (nodes, edges, poses) in enumerate(sizes):
        x, pairs = table(nodes), torch.tensor(random.integers(0, nodes, (2, edges)))
        attributes = table(edges)
        for _ in range(poses):
            x, kept = x.clone(), torch.tensor(random.random(edges) < 0.98)
            x[random.integers(nodes)] = table(1)[0]
            graph = Data(x=x, edge_index=pairs[:, kept], edge_attr=attributes[kept])
            if mirrored:
                graph.edge_index = torch.cat([graph.edge_index, graph.edge_index.flip(0)], dim=1)
                graph.edge_attr = torch.cat([graph.edge_attr, graph.edge_attr])
            for name in extras:
                graph[name] = f"s{system}" if name == "system_id" else EXTRAS[name](random, nodes)
            graphs.append(graph)
    return graphs


any_graphs = st.builds(
    make_graphs,
    seed=st.integers(0, 2**32),
    sizes=st.lists(
        st.tuples(st.sampled_from([1, 2, 9, 300]), st.sampled_from([0, 1, 700]), st.integers(1, 3)),
        min_size=1,
        max_size=3,
    ),
    columns=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=12),
    dtype=st.sampled_from(DTYPES),
    extras=st.lists(st.sampled_from([*EXTRAS, "system_id"]), unique=True, max_size=6),
    mirrored=st.booleans(),
)


@pytest.mark.slow
@settings(max_examples=120)
@given(graphs=any_graphs, graphs_per_shard=st.integers(1, 5), batch_size=st.integers(1, 5))
def test_any_graphs_come_back_and_batch_as_stock(tmp_path, graphs, graphs_per_shard, batch_size):
    dataset = write_dataset(iter(graphs), tmp_path / "out", graphs_per_shard=graphs_per_shard)
    assert_same_graphs(dataset, graphs)
    assert_same_batches(CompactLoader(dataset, batch_size), DataLoader(graphs, batch_size))
    assert verify_dataset(tmp_path / "out").n_graphs == len(graphs)


@pytest.mark.slow
@settings(max_examples=8)
@given(graphs=any_graphs)
def test_forked_workers_batch_any_graphs_as_stock(tmp_path, graphs):
    dataset = write_dataset(graphs, tmp_path / "out", graphs_per_shard=2)
    loader = CompactLoader(dataset, 2, num_workers=2, multiprocessing_context="fork")
    assert_same_batches(loader, DataLoader(graphs, 2))


@pytest.fixture(scope="module")
def extremes(tmp_path_factory):
    """Graphs that are empty or need 32-bit node numbers, with every kind of field."""
    sizes = [(1, 0, 2), (70_000, 9000, 2), (40_000, 500, 2), (40_000, 500, 1), (9, 0, 1)]
    extras = ["system_id", *(name for name in EXTRAS if name != "residue_batch")]
    graphs = make_graphs(0, sizes, list(COLUMNS), torch.float32, extras, mirrored=True)
    return graphs, write_dataset(graphs, tmp_path_factory.mktemp("extremes"), graphs_per_shard=2)


@pytest.mark.slow
@pytest.mark.parametrize(("start", "workers"), [(None, 0), ("fork", 2), ("spawn", 1)])
def test_every_extreme_at_once(extremes, start, workers):
    graphs, dataset = extremes
    assert_same_graphs(dataset, graphs)
    batches = list(CompactLoader(dataset, 4, num_workers=workers, multiprocessing_context=start))
    assert_same_batches(batches, DataLoader(graphs, 4))
    assert_same_graphs(batches[0].to_data_list(), next(iter(DataLoader(graphs, 4))).to_data_list())


@pytest.mark.slow
def test_rows_and_lines_that_are_written_as_vectors(tmp_path):
    def graph(edges):
        numbers = torch.arange(edges)
        flags = (numbers[:, None] >> torch.arange(4)) % 2
        return Data(
            num_nodes=40,
            edge_index=torch.stack([numbers, 39 - numbers]),
            short_index=(numbers - 5).int(),
            edge_attr=flags.float().index_copy(1, torch.tensor([2]), numbers[:, None] - 0.5),
            pair=torch.stack([flags[:, 0], numbers + 2], dim=1),
        )

    graphs = [graph(edges) for edges in (37, 1, 22, 3, 9)]
    dataset = write_dataset(graphs, tmp_path / "dataset", graphs_per_shard=2)
    assert_same_batches(CompactLoader(dataset, 5), DataLoader(graphs, 5))


def test_graphs_may_differ_in_their_fields(tmp_path):
    graphs = [Data(x=torch.ones(2, 3), y=1), Data(x=torch.ones(2, 4).double()), Data()]
    dataset = write_dataset(graphs, tmp_path / "out")
    assert_same_graphs(dataset, graphs)
    assert dataset.manifest["fields"]["x"] == {
        "dtypes": ["float32", "float64"],
        "shapes": [[None, None]],
        "finite": True,
        "optional": True,
    }


@pytest.mark.slow
@pytest.mark.parametrize("named", [True, False])
def test_poses_share_their_protein_whatever_the_order_of_edges(sample_dataset, tmp_path, named):
    source = CompactGraphDataset(sample_dataset)
    graphs = list(source)
    for graph, system_id in zip(graphs, source.system_ids(), strict=True):
        graph.edge_index, graph.edge_attr = sort_edge_index(graph.edge_index, graph.edge_attr)
        graph.system_id = system_id if named else None
    together = write_dataset(graphs, tmp_path / "together")
    assert_same_graphs(together, graphs)
    assert together.manifest["n_systems"] == (3 if named else 15)
    alone = write_dataset(graphs[::5], tmp_path / "alone")
    assert together.manifest["size"] < 0.5 * 5 * alone.manifest["size"]


def test_mixed_systems_keep_their_order_and_still_share(sample_dataset, tmp_path):
    source = CompactGraphDataset(sample_dataset)
    mixed = source[[5 * system + pose for pose in range(5) for system in range(3)]]
    copy = write_dataset(mixed, tmp_path / "out")
    assert_same_graphs(copy, mixed)
    assert copy.system_ids() == ["sample1", "sample2", "sample3"] * 5
    assert copy.manifest["size"] <= source.manifest["size"]


class Paired(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return 7


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (HeteroData(), "it is a HeteroData"),
        (Paired(), "Paired has its own rules"),
        (Data(mol=object()), "attribute mol: .* without pickling"),
        (Data(names=np.array([None])), "attribute names: .* without pickling"),
        (Data(adj=torch.eye(2).to_sparse()), "adj is not a dense tensor"),
        (Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [2]])), "nodes 0 to 2"),
        (Data(system_id=1.5), "system_id is 1.5"),
        (Data(deep=nested(40)), "nested more than 32 deep"),
        (Data(x=torch.rand(300, 1)), "more than 1,000 bytes"),
    ],
)
def test_what_cannot_be_kept_is_refused(compact, monkeypatch, graph, message):
    monkeypatch.setattr(encoding, "MAX_GRAPH_BYTES", 1000)
    with pytest.raises(InputError, match=f"graph 1.*{message}"):
        write_dataset([Data(x=torch.ones(1, 1)), graph], compact)
    assert verify_dataset(compact).n_graphs == 15
    assert [path.name for path in compact.parent.iterdir()] == ["compact"]
