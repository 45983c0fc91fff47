"""Size, batches per second and memory, beside InMemoryDataset, .pt files and LMDB."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import torch
from torch_geometric.loader import DataLoader

from benchmarks.graphs.memory import BATCH_SIZE, read_batches
from benchmarks.graphs.peers import FilePerGraph, InMemory, Lmdb
from benchmarks.graphs.replicas import build_replicas
from benchmarks.targets import Target, paired_ratio
from nightbench.figures import Table
from nightbench.formats.units import format_quantity
from nightbench.graphs import CompactGraphDataset, CompactLoader
from nightbench.measure import time_interleaved
from nightbench.render.terminal import show, show_table
from nightbench.runtime.worker import run_in_child

_OURS, _FIRST, _CACHED = "CompactLoader", "InMemoryDataset, first epoch", "InMemoryDataset, cached"
_FILES, _LMDB, _COPY = "one .pt file per graph", "LMDB", "copying the output tensors"


def compare_loading(
    systems: Path, scratch: Path, repeats: int, threads: int, replicas: int, every_peer: bool
) -> list[Target]:
    compact = build_replicas(systems, scratch, replicas)
    dataset = CompactGraphDataset(compact)
    in_memory = scratch / "in_memory.pt"
    InMemory.save(list(dataset), str(in_memory))
    sizes = [in_memory.stat().st_size, sum(path.stat().st_size for path in compact.iterdir())]
    next(iter(CompactLoader(dataset)))  # The first use after installation compiles the kernels.
    added = [run_in_child(partial(read_batches, path)).added_bytes for path in (in_memory, compact)]
    torch.set_num_threads(threads)
    speed_ups = _speed_ups(compact, in_memory, scratch, repeats, every_peer)
    rows = [
        [name, format_quantity(size, "B"), format_quantity(memory, "B")]
        for name, size, memory in zip(("InMemoryDataset", "compact"), sizes, added, strict=True)
    ]
    title = f"{len(dataset):,} graphs"
    show_table(Table(title=title, columns=["store", "on disk", "added memory"], rows=rows))
    return [
        Target("times smaller than InMemoryDataset", sizes[0] / sizes[1], at_least=80),
        *(
            Target(f"speed against {peer}", speed_ups[peer], at_least=target)
            for peer, target in {_FIRST: 3.5, _FILES: 10, _LMDB: 2.5, _COPY: 0.7}.items()
            if peer in speed_ups
        ),
        Target("added memory against InMemoryDataset", added[1] / added[0], at_most=0.2),
    ]


def _speed_ups(
    compact: Path, in_memory: Path, scratch: Path, repeats: int, every_peer: bool
) -> dict[str, float]:
    """How many times as fast as each loader ours is."""
    dataset = CompactGraphDataset(compact)
    graphs, cold = list(dataset), InMemory(in_memory)
    stock = partial(DataLoader, batch_size=BATCH_SIZE, shuffle=True)
    ours = partial(CompactLoader, batch_size=BATCH_SIZE, shuffle=True)
    loaders = {
        _OURS: ours(dataset),
        _FIRST: stock(cold),
        _FILES: stock(FilePerGraph(graphs, scratch / "files")),
    }
    if every_peer:
        loaders |= {
            f"{_OURS}, strict=False": ours(CompactGraphDataset(compact, strict=False)),
            "compact, PyG's DataLoader": stock(dataset),
            _CACHED: stock(cold[:]),
            _LMDB: stock(Lmdb(graphs, scratch / "lmdb")),
        }
    del graphs
    os.sync()  # Or the peers' files are written out while we measure.
    batches = [batch.to_dict() for batch in ours(dataset)]
    works = {name: partial(_run_epoch, loader) for name, loader in loaders.items()}
    works[_COPY] = lambda: _run_epoch(
        [tensor.clone() for tensor in batch.values()] for batch in batches
    )
    timings = time_interleaved(works, repeats=repeats, set_ups={_FIRST: cold.forget_graphs})
    speed_ups = {name: paired_ratio(timing, timings[_OURS]) for name, timing in timings.items()}
    rows = [
        [name, len(batches) / timing.median_s, 1000 * timing.cpu_s / len(batches), speed_ups[name]]
        for name, timing in timings.items()
    ]
    show_table(
        Table(
            title=f"Shuffled batches of {BATCH_SIZE}; threads of torch: {torch.get_num_threads()}",
            columns=["loader", "batches/s", "CPU ms/batch", "ours is times as fast"],
            rows=rows,
        )
    )
    for name, timing in timings.items():
        if timing.warning:
            show(f"{name}: {timing.warning}")
    return speed_ups


def _run_epoch(batches: Iterable[object]) -> None:
    for _ in batches:
        pass
