"""What a comparison asks of whatever runs benchmarks. Tests of policy use a fake runner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from nightbench.benchmarks.results import Measured
from nightbench.model import Benchmark
from nightbench.runtime.plugin import Plugin

FIRST_CALL_TIME = "first_call_time"
"""The first call in a process, which still finds caches empty and its input untouched."""
MEAN_TIME = "mean_time"
"""A round's total time over its number of calls. Unlike a median, it shows a rare slow call."""


@dataclass(frozen=True, eq=False)
class Pair:
    """One benchmark with one parameter set, at the base and at the head."""

    base: Benchmark
    head: Benchmark


@dataclass(frozen=True)
class Round:
    """One value of each metric at each side of a pair. One side may fail while the other runs."""

    base: Measured
    head: Measured
    method: str
    seconds: float
    """How long it took, which counts against the benchmark's ``budget_s``."""
    notes: list[str] = field(default_factory=list)
    restarted: bool = False
    """True if the method has changed, so that the pair's earlier rounds no longer count."""
    may_hide_slowdown: bool = False
    """True if this machine could not show a slowdown, as of lost parallelism with no free core."""


class Runner(Protocol):
    def discover(self, benchmark: Benchmark) -> list[Benchmark]:
        """Return one benchmark for each parameter set of each member, at the same revision.

        What cannot be imported is returned as a benchmark with a ``problem``.
        """

    def run_round(self, pairs: Sequence[Pair], number: int) -> Iterator[tuple[Pair, Round]]:
        """Measure each pair once, and yield the rounds as they end. ``number`` starts at 1.

        A round has the ``metrics`` of the head's settings, taken by its ``method``. With the wall
        time of a function come ``FIRST_CALL_TIME`` and ``MEAN_TIME``.
        """

    def run_plugin(
        self, benchmarks: Sequence[Benchmark], plugin: Plugin
    ) -> Iterator[tuple[Benchmark, Any]]:
        """Run a plugin around each function or member, and yield its answer, in any order.

        In place of an answer comes the ``NightbenchError`` that says why it failed or ``Skipped``.
        """
