"""Run as ``python -m benchmarks.cells``. It needs about 4 GB in the temporary folder."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.cells import contenders
from benchmarks.cells.contenders import Measured, measure
from benchmarks.targets import Target, real_data, show_targets
from nightbench.cells.sample import resample
from nightbench.figures import Table
from nightbench.formats.units import format_quantity
from nightbench.render.terminal import show, show_table
from nightbench.runtime.worker import run_in_child

LARGE = "processes, 10 times the cells"
FAST_SCANPY = "scanpy, covariance_eigh"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--pca", type=int, default=50, help="components; 0 for the recipe alone")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="only scanpy, processes and Spark")
    arguments = parser.parse_args()
    cells, pca = arguments.cells, arguments.pca or None
    pbmc = real_data() / "cells/pbmc_1k_v2_filtered_feature_bc_matrix.h5"
    # The children import this package.
    paths = [str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run_in_child(partial(contenders.convert_with_scanpy, pbmc, folder / "pbmc.zarr"))

        def run(contender: contenders.Contender, rows: int, repeats: int) -> Measured:
            counts = folder / f"{rows}.zarr"
            if not counts.exists():
                resample(folder / "pbmc.zarr", counts, rows)
                os.sync()  # Or the disk would still be busy with it during the timing.
            return run_in_child(partial(measure, contender, counts, folder / "out.zarr", repeats))

        scanpy = partial(contenders.scanpy_in_memory, pca=pca)
        processes = partial(contenders.processes, pca=pca)
        turns = {
            "scanpy": (scanpy, cells, 2),
            "processes": (processes, cells, 5),
            "Spark": (partial(contenders.spark, pca=pca), cells, 5),
        }
        if not arguments.quick:
            turns[LARGE] = (processes, 10 * cells, 1)
            if pca:
                turns[FAST_SCANPY] = (partial(scanpy, solver="covariance_eigh"), cells, 1)
            else:
                copy = contenders.read_and_write_only
                turns["read and write only"] = (copy, cells, 5)
                turns["read twice and write"] = (partial(copy, reads=2), cells, 5)
        rounds = [
            {name: run(*turn) for name, turn in turns.items()} for _ in range(arguments.rounds)
        ]
        results = {name: Measured.pooled([timing[name] for timing in rounds]) for name in turns}
        targets = find_targets(results, pca)
        if pca:
            files = folder / f"{cells}.zarr", folder / "out.zarr"
            error = run_in_child(partial(contenders.pca_error, *files, pca))
            targets.append(Target("distance from an exact PCA, ppm", 1e6 * error, at_most=10))
    work = f"Zheng17 and {pca} principal components" if pca else "Zheng17"
    show_results(results, f"{work} on {cells:,} PBMC cells")
    show_targets(targets)


def show_results(results: dict[str, Measured], title: str) -> None:
    rows = [
        [
            name,
            format_quantity(result.warm.median_s, "s"),
            format_quantity(result.cold_s, "s") if not name.startswith("read") else None,
            format_quantity(result.warm.peak_memory_bytes, "B"),
        ]
        for name, result in results.items()
    ]
    columns = ["contender", "warm", "cold", "peak memory"]
    show_table(Table(title=title, columns=columns, rows=rows))
    for name, result in results.items():
        if result.warm.warning:
            show(f"{name}: {result.warm.warning}")


def find_targets(results: dict[str, Measured], pca: int | None) -> list[Target]:
    def time(first: str, second: str, **bounds: float) -> Target:
        ratio = results[first].warm.median_s / results[second].warm.median_s
        return Target(f"time, {first} / {second}", ratio, **bounds)

    def memory(first: str, second: str, **bounds: float) -> Target:
        ratio = results[first].warm.peak_memory_bytes / results[second].warm.peak_memory_bytes
        return Target(f"memory, {first} / {second}", ratio, **bounds)

    targets = [
        time("scanpy", "processes", at_least=6 if pca else 9),
        time("scanpy", "Spark", at_least=6 if pca else 4.5),
        time("Spark", "processes", at_most=1.3),
        memory("Spark", "scanpy", at_most=0.2),
        memory("processes", "scanpy", at_most=0.2),
    ]
    if LARGE in results:
        targets += [time(LARGE, "processes", at_most=10), memory(LARGE, "processes", at_most=1.5)]
    if FAST_SCANPY in results:
        targets.append(time(FAST_SCANPY, "processes"))
    return targets + [
        time("processes", name, at_most=2) for name in results if name.startswith("read")
    ]


if __name__ == "__main__":
    main()
