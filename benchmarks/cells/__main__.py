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

ROUNDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--quick", action="store_true", help="only scanpy, processes and Spark")
    arguments = parser.parse_args()
    cells = arguments.cells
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

        turns = {
            "scanpy": (contenders.scanpy_in_memory, cells, 2),
            "processes": (contenders.processes, cells, 7),
            "Spark": (contenders.spark, cells, 7),
        }
        if not arguments.quick:
            turns |= {
                "read and write only": (contenders.read_and_write_only, cells, 7),
                "read twice and write": (
                    partial(contenders.read_and_write_only, reads=2),
                    cells,
                    7,
                ),
                "processes, 10 times the cells": (contenders.processes, 10 * cells, 1),
            }
        rounds = [{name: run(*turn) for name, turn in turns.items()} for _ in range(ROUNDS)]
    results = {name: Measured.pooled([timing[name] for timing in rounds]) for name in turns}
    show_results(results, cells)


def show_results(results: dict[str, Measured], cells: int) -> None:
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
    show_table(Table(title=f"Zheng17 on {cells:,} PBMC cells", columns=columns, rows=rows))
    for name, result in results.items():
        if result.warm.warning:
            show(f"{name}: {result.warm.warning}")
    scanpy, pool, spark, *others = (result.warm for result in results.values())

    def memory(first, second) -> float:
        return first.peak_memory_bytes / second.peak_memory_bytes

    targets = [
        Target("time, scanpy / processes", scanpy.median_s / pool.median_s, at_least=9),
        Target("time, scanpy / Spark", scanpy.median_s / spark.median_s, at_least=4.5),
        Target("memory, Spark / scanpy", memory(spark, scanpy), at_most=0.2),
        Target("memory, processes / scanpy", memory(pool, scanpy), at_most=0.2),
        Target("time, Spark / processes", spark.median_s / pool.median_s, at_most=1.3),
    ]
    if others:
        limit, two_reads, large = others
        targets += [
            Target("time, processes / read and write", pool.median_s / limit.median_s, at_most=2),
            Target("the same, with two reads", pool.median_s / two_reads.median_s, at_most=2),
            Target("time, 10 times the cells", large.median_s / pool.median_s, at_most=10),
            Target("memory, 10 times the cells", memory(large, pool), at_most=1.5),
        ]
    show_targets(targets)


if __name__ == "__main__":
    main()
