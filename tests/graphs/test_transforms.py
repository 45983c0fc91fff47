"""A transform keeps a pose's labels right, or is refused."""

import pytest
import torch
from torch_geometric import transforms
from torch_geometric.loader import DataLoader

from nightbench.errors import InputError
from nightbench.graphs import CompactGraphDataset, CompactLoader, MoveTogether, write_dataset
from tests.support.graphs import assert_same_batches

MOVES = transforms.Compose(
    [transforms.Center(), transforms.RandomRotate(180), transforms.RandomFlip(1, p=1)]
)


def shift_in_place(graph):
    graph.pos += 50
    return graph


def shift_the_target_too(graph):
    graph.pos, graph.y_grt = graph.pos + 50, graph.y_grt + 50
    return graph


def shift_the_target_alone(graph):
    graph.y_grt += 50
    return graph


def crop_and_move(graph):
    return MOVES(graph.subgraph(torch.arange(10, graph.num_nodes)))


def shift_the_ligand(graph):
    graph.pos += 1 - graph.is_protein
    return graph


def shift_the_ligand_and_y_true(graph):
    graph = shift_the_ligand(graph)
    graph.y_true = (graph.pos - graph.y_grt).norm(dim=1, keepdim=True)
    return graph


def reorder_pos_alone(graph):
    graph.pos = graph.pos.flip(0)
    return graph


def assert_right(graph):
    assert torch.equal(graph.pos, graph.y_pred)
    assert ((graph.pos - graph.y_grt).norm(dim=1) - graph.y_true[:, 0]).abs().max() < 1e-3


@pytest.mark.parametrize(
    "transform",
    [
        transforms.Center(),
        transforms.NormalizeRotation(),
        MOVES,
        MoveTogether(MOVES),
        MOVES.__call__,
        shift_in_place,
        shift_the_target_too,
    ],
)
def test_the_crystal_ligand_moves_with_the_pose(sample_dataset, transform):
    before = CompactGraphDataset(sample_dataset)[4]
    after = CompactGraphDataset(sample_dataset, transform=transform)[2:][2]
    assert_right(after)
    assert not torch.allclose(before.pos, after.pos)
    expected, found = (torch.cdist(g.pos.double(), g.y_grt.double()) for g in (before, after))
    assert (found - expected).abs().max() < 1e-3


@pytest.mark.parametrize(
    "transform",
    [
        crop_and_move,
        transforms.Compose([transforms.FixedPoints(40, replace=False), MOVES]),
        transforms.Compose([MOVES, transforms.VirtualNode()]),
        transforms.AddSelfLoops(),
    ],
)
def test_atoms_and_edges_may_be_dropped_or_added(sample_dataset, transform):
    assert_right(CompactGraphDataset(sample_dataset, transform=transform)[4])


@pytest.mark.parametrize(
    ("transform", "problem"),
    [
        (transforms.RandomJitter(0.5), "changes the distances between atoms"),
        (transforms.NormalizeScale(), "changes the distances between atoms"),
        (MoveTogether(transforms.RandomScale((2, 3))), "changes the distances between atoms"),
        (shift_the_ligand, "changes the distances between atoms"),
        (reorder_pos_alone, "changes the distances between atoms"),
        (shift_the_target_alone, "moves y_grt in another way than pos"),
        (shift_the_ligand_and_y_true, "leaves rmsd as it was"),
    ],
)
def test_a_transform_that_falsifies_labels_is_refused(sample_dataset, transform, problem):
    dataset = CompactGraphDataset(sample_dataset)
    dataset.transform = transform
    with pytest.raises(InputError, match=problem):
        next(iter(CompactLoader(dataset, 2)))


def test_a_transform_may_mend_or_delete_the_labels_itself(sample_dataset):
    def decoy(graph):
        graph = shift_the_ligand_and_y_true(graph)
        graph.rmsd = graph.y_true[graph.is_protein == 0].square().mean().sqrt()[None]
        return graph

    def unlabelled(graph):
        del graph.y_grt, graph.y_true, graph.rmsd
        return graph

    assert_right(CompactGraphDataset(sample_dataset, transform=decoy)[0])
    jitter = transforms.Compose([unlabelled, transforms.RandomJitter(0.5)])
    graph = CompactGraphDataset(sample_dataset, transform=jitter)[0]
    assert torch.equal(graph.pos, graph.y_pred)


def test_later_steps_pairs_batches_and_converted_graphs_are_right(sample_dataset):
    to_tensors = transforms.Compose([MOVES, lambda graph: (graph.pos - graph.y_grt, graph.y_true)])
    offsets, y_true = CompactGraphDataset(sample_dataset, transform=to_tensors)[4]
    assert torch.allclose(offsets.norm(dim=1), y_true[:, 0], atol=1e-3)
    for view in CompactGraphDataset(sample_dataset, transform=lambda g: (MOVES(g), MOVES(g)))[4]:
        assert_right(view)
    converted = write_dataset(CompactGraphDataset(sample_dataset)[:4], "converted")
    assert_right(MoveTogether(MOVES)(next(iter(CompactLoader(converted, 4)))))
    converted.transform = transforms.Center()
    assert_right(next(iter(CompactLoader(converted, 4))))
    assert_same_batches(CompactLoader(converted, 2), DataLoader(converted, 2))
