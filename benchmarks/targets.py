"""What every benchmark shares: where the real data is, and how a ratio is held to its target."""

import os
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from nightbench.figures import Table
from nightbench.measure import Timing
from nightbench.render.terminal import show, show_table
from nightbench.runtime.machine import this_machine


@dataclass(frozen=True)
class Target:
    comparison: str
    measured: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        high_enough = self.at_least is None or self.measured >= self.at_least
        return bool(high_enough and (self.at_most is None or self.measured <= self.at_most))

    @property
    def wanted(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return ", ".join(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None)


def paired_ratio(first: Timing, second: Timing) -> float:
    """The median ratio of times from the same turn, which a machine's slow spells leave alone."""
    pairs = zip(first.samples, second.samples, strict=True)
    return statistics.median(one.wall_s / other.wall_s for one, other in pairs)


def real_data() -> Path:
    folder = Path(os.environ.get("NIGHTBENCH_TEST_DATA", "../shared/data")).resolve()
    if not folder.is_dir():
        sys.exit("This benchmark needs the real data: point NIGHTBENCH_TEST_DATA at its folder.")
    return folder


def show_targets(targets: list[Target]) -> None:
    rows = [[target.comparison, target.measured, target.wanted, target.met] for target in targets]
    show_table(
        Table(title="Targets", columns=["comparison", "measured", "target", "met"], rows=rows)
    )
    machine = this_machine()
    show(f"{machine.processor}, {machine.cores} cores, {machine.memory_gib} GiB")
