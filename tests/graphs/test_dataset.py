"""The dataset and its loader, as a training script uses them."""

import pickle
from pathlib import Path

import psutil
import pytest
import torch
from torch.utils.data import Subset
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from nightbench.errors import InputError
from nightbench.graphs import CompactGraphDataset, CompactLoader, write_dataset
from nightbench.graphs.store.reader import verify_dataset
from tests.support.graphs import assert_same_batches, assert_same_graphs, rmsd

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def dataset(sample_dataset):
    return CompactGraphDataset(sample_dataset)


@pytest.mark.slow
def test_a_graph_has_the_documented_fields(dataset):
    graph = dataset[7]
    nodes, edges = graph.num_nodes, graph.num_edges
    widths = {"x": 82, "pos": 3, "y_pred": 3, "y_grt": 3, "y_true": 1, "is_protein": 1}
    assert {name: (value.shape, value.dtype) for name, value in graph} == {
        "edge_index": ((2, edges), torch.int64),
        "edge_attr": ((edges, 4), torch.float32),
        "rmsd": ((1,), torch.float32),
        **{name: ((nodes, width), torch.float32) for name, width in widths.items()},
    }
    assert graph.rmsd.item() == pytest.approx(rmsd(graph))
    distances = torch.cdist(graph.pos.double(), graph.pos.double()).fill_diagonal_(99)
    assert sorted(graph.edge_index.T.tolist()) == (distances <= 5).nonzero().tolist()


def test_graphs_are_numbered_shard_by_shard(dataset, sample_dataset):
    assert dataset.shard_counts == [5, 5, 5]
    assert dataset.shards == sorted(sample_dataset.glob("*.bin"))
    assert dataset.manifest["size"] == sum(path.stat().st_size for path in dataset.shards)
    assert (dataset.manifest["n_systems"], dataset.manifest["method"]) == (3, "decoys")
    seventh = {"shard_index": 1, "source_graph_index": 2, "system_id": "sample2"}
    assert dataset.metadata(7) == dataset[5:].metadata(2) == dataset.metadata(-8) == seventh
    with pytest.raises(IndexError):
        dataset[15]


def test_editing_a_graph_changes_nothing_else(dataset):
    before, edited = dataset[0], dataset[0]
    edited.pos += 1
    assert torch.equal(edited.y_pred, before.y_pred)
    for _, tensor in edited:
        tensor.zero_()
    assert_same_graphs([dataset[0]], [before])


def test_a_kept_view_of_a_batch_is_never_overwritten(dataset):
    loader = CompactLoader(dataset, batch_size=8)
    view, array = next(iter(loader)).x[1:], next(iter(loader)).edge_attr.numpy()[1:]
    expected = view.clone(), array.copy()
    for batch in [*loader, *loader]:
        batch.x.fill_(7)
        batch.edge_attr.fill_(7)
    assert torch.equal(view, expected[0])
    assert (array == expected[1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("limit", [1, 2])
def test_few_shards_are_mapped_and_none_is_pickled(compact, limit):
    def mapped():
        return sum(str(compact) in mapping.path for mapping in psutil.Process().memory_maps())

    dataset = CompactGraphDataset(compact, max_cached_shards=limit)
    assert mapped() == 0
    for subset in (dataset, dataset[3:], dataset.shuffle()):
        assert {mapped() for _ in CompactLoader(subset, 6)} == {limit}
    copy = pickle.loads(pickle.dumps(dataset))
    assert mapped() == limit
    assert_same_graphs(copy, dataset)


def test_stock_workers_subsets_and_slices(dataset):
    expected = list(DataLoader([dataset[index] for index in (13, 1, 7)], 2))
    subset = Subset(Subset(dataset[1::2], torch.tensor([0, 3, 6])), [2, 0, 1])
    assert_same_batches(DataLoader(subset, 2, num_workers=2), expected)
    assert_same_batches(CompactLoader(subset, 2), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "drop_last": True},
        {"exclude_keys": ["y_grt", "x"]},
        {"follow_batch": ["edge_attr"]},
        {"sampler": [4, 4, 14]},
    ],
)
def test_the_options_of_the_stock_loader(dataset, options):
    def epoch(loader):
        return loader(dataset, 4, generator=torch.Generator().manual_seed(1), **options)

    assert len(epoch(CompactLoader)) == len(epoch(DataLoader))
    assert_same_batches(epoch(CompactLoader), epoch(DataLoader))


def test_a_batch_from_a_worker_holds_one_descriptor(dataset):
    loader = CompactLoader(dataset[list(range(15)) * 8], 15, num_workers=1)
    before = psutil.Process().num_fds()
    batches = list(loader)
    assert psutil.Process().num_fds() - before <= len(batches) + 2
    labels = [batch.y_true for batch in batches]
    del batches
    assert psutil.Process().num_fds() - before <= 2
    assert torch.equal(labels[0], labels[-1])


def test_a_collate_function_is_refused_not_dropped(dataset):
    with pytest.raises(InputError, match="takes no collate_fn"):
        CompactLoader(dataset, collate_fn=list)


def test_splits_share_no_system(tmp_path):
    graphs = [Data(x=torch.ones(1, 1), system_id=index // 3) for index in range(60)]
    dataset = write_dataset(graphs, tmp_path / "out", graphs_per_shard=7)
    splits = dataset.split_by_system((0.8, 0.19, 0.01), seed=1)
    assert [len(split) for split in splits] == [48, 9, 3]
    assert sorted(system for split in splits for system in set(split.system_ids())) == [*range(20)]
    assert [graph.system_id for graph in splits[1]] == splits[1].system_ids()
    again, other = (dataset.split_by_system((0.8, 0.19, 0.01), seed)[1] for seed in (1, 2))
    assert again.system_ids() == splits[1].system_ids() != other.system_ids()
    with pytest.raises(InputError, match="2 systems cannot fill 3"):
        dataset[:6].split_by_system()
    with pytest.raises(InputError, match="sum to 1"):
        dataset.split_by_system((0.5, 0.4))


@pytest.fixture
def uneven(tmp_path):
    """Forty systems of 1 to 40 graphs, in families of two."""
    graphs = [
        Data(x=torch.ones(1, 1), system_id=size, family=f"f{size % 20}")
        for size in range(1, 41)
        for _ in range(size)
    ]
    return write_dataset(graphs, tmp_path / "out")


def test_splits_are_balanced_by_graphs(uneven):
    tests = set()
    for seed in range(4):
        splits = uneven.split((0.8, 0.1, 0.1), seed)
        assert [len(split) for split in splits] == pytest.approx([656, 82, 82], abs=1)
        assert sum(len(set(split.system_ids())) for split in splits) == 40
        tests.add(tuple(splits[2].indices()))
    assert len(tests) == 4


@pytest.mark.parametrize("groups", ["family", {size: size % 20 for size in range(41)}])
def test_folds_keep_groups_whole_and_test_each_graph_once(uneven, groups):
    subset = uneven[1:]
    folds = subset.k_fold(4, groups=groups)
    assert sorted(index for _, test in folds for index in test.indices()) == [*range(1, 820)]
    for train, test in folds:
        assert len(test) == pytest.approx(819 / 4, abs=3)
        assert len(train) + len(test) == 819
        families = ({system % 20 for system in part.system_ids()} for part in (train, test))
        assert set.isdisjoint(*families)


def test_groups_that_cannot_be_used(uneven):
    with pytest.raises(InputError, match="the system 2 has no group"):
        uneven.split(groups={1: "a"})
    with pytest.raises(InputError, match="Did you mean family"):
        uneven.split(groups="famliy")
    with pytest.raises(InputError, match="at least 2 folds"):
        uneven.k_fold(1)


def test_version_1_keeps_opening():
    stored = Path(__file__).parent / "version_1"
    assert verify_dataset(stored / "docking").n_graphs == 3
    poses = CompactGraphDataset(stored / "docking")
    assert [round(rmsd(pose), 3) for pose in poses] == [0.305, 2.221, 5.667]
    (graph,) = CompactGraphDataset(stored / "converted")
    labelled = CompactGraphDataset(stored / "labelled")
    assert verify_dataset(stored / "labelled").n_graphs == 2
    (batch,) = CompactLoader(labelled)
    assert (batch.kind.dtype, batch.kind.tolist()) == (torch.float32, [3, 3])
    assert batch.family == ["kinase", "kinase"]
    expected = Data(
        x=torch.tensor([[1, 0.5], [0, -2]]),
        edge_index=torch.tensor([[0, 1], [1, 0]]),
        notes={"score": -7.25, "tags": ("a", b"b", None), "label": torch.tensor(3)},
        system_id="1abc",
    )
    assert_same_graphs([graph], [expected])
