"""Runs benchmarks in processes on this machine."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.discovery import benchmarks_in
from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.runner import Pair, Round
from nightbench.errors import NightbenchError
from nightbench.model import Benchmark
from nightbench.runtime.plugin import Skipped


class ProcessRunner:
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def discover(self, benchmark: Benchmark) -> list[Benchmark]:
        members = benchmarks_in(replace(benchmark, folder=Case.of(benchmark).folder))
        return [
            replace(case, folder=benchmark.folder) for member in members for case in member.expand()
        ]

    def run_round(self, pairs: Sequence[Pair], number: int) -> Iterator[tuple[Pair, Round]]:
        for pair in pairs:
            started, order = time.monotonic(), 1 if number % 2 else -1
            sides = [_measure(side, number) for side in (pair.base, pair.head)[::order]][::order]
            yield pair, Round(sides[0], sides[1], "turns", time.monotonic() - started)


def _measure(benchmark: Benchmark, number: int) -> Measured:
    case = Case.of(benchmark)
    try:
        if number == 1:
            case.set_up()
        if benchmark.settings.method == "instructions":
            return Measured([case.count_instructions()])
        return Measured.join([case.measure_once()])
    except Skipped as reason:
        return Measured(skipped=[f"{benchmark.label}: {reason}"])
    except (NightbenchError, OSError) as error:
        return Measured(failures=[case.failure(error)])
