"""What ten times the graphs cost: in opening, in reading and in building."""

import statistics
import time
from functools import partial
from pathlib import Path

from benchmarks.graphs.memory import read_batches, status_bytes
from benchmarks.graphs.replicas import replicate_files, replicate_graphs
from benchmarks.targets import Target
from nightbench.figures import Table
from nightbench.formats.units import format_quantity
from nightbench.graphs.build import build_dataset
from nightbench.graphs.settings import BuildOptions
from nightbench.render.terminal import show_table
from nightbench.runtime.locks import measurement_lock
from nightbench.runtime.worker import run_in_child

_BUILT_REPLICAS = (2, 20)
_BUILD_ROUNDS = 3
_READ_REPLICAS = (13, 130)
_BATCHES = 64


def compare_sizes(systems: Path, scratch: Path, repeats: int) -> list[Target]:
    from nightbench.graphs import write_dataset

    original = scratch / "original"
    build_dataset(systems, original, BuildOptions())
    reads = []
    with measurement_lock("the scaling of compact datasets"):
        sources = [
            replicate_files(systems, scratch / f"systems-{replicas}", replicas)
            for replicas in _BUILT_REPLICAS
        ]
        rounds = [
            [
                run_in_child(partial(_build, systems, source, scratch / "built"))
                for source in sources
            ]
            for _ in range(_BUILD_ROUNDS)
        ]
        builds = [statistics.median_low(of_size) for of_size in zip(*rounds, strict=True)]
        for replicas in _READ_REPLICAS:
            path = scratch / f"read-{replicas}"
            count = len(write_dataset(replicate_graphs(original, replicas), path))
            reads.append((count, run_in_child(partial(read_batches, path, _BATCHES, 20 * repeats))))
    figures = [
        ("time to open", "s", 2, [(count, read.open_s) for count, read in reads]),
        (
            "reader's private memory",
            "B",
            1.25,
            [(count, read.private_bytes) for count, read in reads],
        ),
        ("time to build", "s", 11, [(count, seconds) for count, seconds, _ in builds]),
        ("build's peak memory", "B", 1.25, [(count, peak) for count, _, peak in builds]),
    ]
    rows = [
        [name, count, format_quantity(value, unit)]
        for name, unit, _, points in figures
        for count, value in points
    ]
    show_table(Table(title="Ten times the graphs", columns=["", "graphs", "measured"], rows=rows))
    return [
        Target(f"{name}, at ten times the graphs", large / small, at_most=bound)
        for name, _, bound, ((_, small), (_, large)) in figures
    ]


def _build(warm_up: Path, source: Path, destination: Path) -> tuple[int, float, int]:
    """The number of graphs, the seconds and the peak memory of a build in one process."""
    options = BuildOptions(workers=1)
    build_dataset(warm_up, destination, options)
    started = time.perf_counter()
    build = build_dataset(source, destination, options)
    return build.manifest.n_graphs, time.perf_counter() - started, status_bytes("VmHWM")
