"""What is to be compared, and what a comparison finds."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from nightbench.benchmarks.results import series_key
from nightbench.comparison.ratios import Slowdown, Verdict, have_ratio
from nightbench.explanations import Explanation
from nightbench.model import Benchmark, Commit, Measurement, Parameters, label
from nightbench.settings.benchmarks import Method

_LARGEST_LOG = 700.0  # Past this, math.exp overflows.


@dataclass(frozen=True)
class Contest:
    """What to measure, and how surely."""

    benchmark: Benchmark
    parameters: Parameters
    wanted: Callable[[Measurement], bool]
    threshold_of: Callable[[Measurement], float]
    direction_of: Callable[[Measurement], bool | None]
    """Whether lower is better. None if nobody has said."""
    error_rate: float
    """Shared between all looks and all series, so that looking often finds nothing by luck."""
    metric: str | None
    """None for all that the benchmark reports."""
    method: Method
    budget_s: float
    rounds: int | None = None
    """Exactly so many, whatever they show and however long they take."""

    @property
    def name(self) -> str:
        return label(self.benchmark.name, self.parameters)

    def only(self, measurement: Measurement) -> Self:
        key = series_key(measurement)
        return replace(self, wanted=lambda each: series_key(each) == key, metric=measurement.metric)


@dataclass(frozen=True)
class Difference:
    contest: Contest
    measurement: Measurement
    """Names the series."""
    first: Sequence[float]
    second: Sequence[float]
    growth: Slowdown
    """Of the value, whichever way is better."""
    method: str
    notes: tuple[str, ...] = ()
    instruction_ratio: float | None = None
    """Evidence where time left the answer open."""
    explanation: Explanation | None = None
    is_blind: bool = False
    """Whether the machine could hide a slowdown, however narrow the interval."""

    @property
    def name(self) -> str:
        return self.measurement.label

    @property
    def lower_is_better(self) -> bool | None:
        return self.contest.direction_of(self.measurement)

    @property
    def slowdown(self) -> Slowdown:
        """Where nobody has said which way is better, any change may be for the worse."""
        known = self.lower_is_better
        grew_worse = self.growth.estimate >= 0 if known is None else known
        return self.growth if grew_worse else self.growth.reversed()

    @property
    def threshold(self) -> float:
        return self.contest.threshold_of(self.measurement)

    @property
    def verdict(self) -> Verdict:
        return self.slowdown.verdict(self.threshold)

    @property
    def conclusive(self) -> bool:
        if self.is_blind:
            return self.verdict == "slower"
        return self.slowdown.is_conclusive(self.threshold)

    @property
    def medians(self) -> tuple[float, float]:
        return statistics.median(self.first), statistics.median(self.second)

    @property
    def ratio(self) -> tuple[float, float, float] | None:
        """The second's value over the first's: the low end, the estimate and the high end."""
        if not have_ratio(self.first, self.second):
            return None
        logs = (self.growth.low, self.growth.estimate, self.growth.high)
        low, estimate, high = (math.exp(min(each, _LARGEST_LOG)) for each in logs)
        return low, estimate, high


@dataclass(frozen=True)
class Problem:
    commit: Commit
    message: str
    benchmark: str = ""
    at_second: bool = False
    """Both revisions may be one commit."""
    ran_before: bool = False
    """Whether it had worked at this revision, so that it is unsteady and not new."""


@dataclass(frozen=True)
class Findings:
    differences: list[Difference] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Benchmarks that asked not to be measured at the second revision, with their reasons."""
    newly_skipped: list[str] = field(default_factory=list)
    """The names of those among them that the first revision measured."""
    without_base: list[Measurement] = field(default_factory=list)
    """What only the second revision gave."""
