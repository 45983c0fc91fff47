"""What the gate makes of one series in one run."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from nightbench.formats.units import format_quantity
from nightbench.history.detection.alarms import Baseline
from nightbench.history.records import Run
from nightbench.history.review.wording import describe_change, severity
from nightbench.history.rules import Bound
from nightbench.history.trailers import Acceptance
from nightbench.model import Series

Result = Literal[
    "regression",
    "suspect",
    "not confirmed",
    "ok",
    "inconclusive",
    "accepted",
    "muted",
    "no baseline yet",
]
"""A suspect lies beyond its limit and has not been measured again. An inconclusive series lies
within a limit that is too wide to see a change of its threshold."""

_ROUNDING = 1.001


@dataclass(frozen=True)
class Finding:
    series: Series
    asset: str
    values: list[float]
    """The first measurement, and the repeat if there was one."""
    baseline: Baseline | None
    threshold: float
    broken_bounds: list[Bound | None]
    """For each value."""
    last_good: Run | None
    muted: bool
    acceptance: Acceptance | None
    """The trailer that names it, in the commits under test."""

    @cached_property
    def result(self) -> Result:
        if self.muted:
            return "muted"
        first, *repeats = (
            bound is not None or (self.baseline is not None and self.baseline.is_beyond(value))
            for value, bound in zip(self.values, self.broken_bounds, strict=True)
        )
        if self.acceptance and not any(self.broken_bounds):
            return "accepted"
        if first and all(repeats):
            return "regression" if repeats else "suspect"
        if self.baseline is None:
            return "no baseline yet"
        if not self._rules_out_the_threshold(self.baseline):
            return "inconclusive"
        return "not confirmed" if first else "ok"

    @property
    def broken_bound(self) -> Bound | None:
        return self.broken_bounds[-1]

    @property
    def change(self) -> str:
        """For a regression."""
        value, unit = self.values[-1], self.series.unit
        if bound := self.broken_bound:
            return f"{format_quantity(value, unit)}, and must be {bound.describe(unit)}"
        assert self.baseline
        return describe_change(self.series, self.baseline.allowed, value)

    def _rules_out_the_threshold(self, baseline: Baseline) -> bool:
        """The limit is at the threshold, or the value is better by what it exceeds that."""
        if not baseline.allowed:  # Ratios mean nothing here, so only a steady zero is clear.
            return math.isclose(*baseline.band, abs_tol=1e-6)
        width = severity(self.series, baseline.allowed, baseline.limit)
        lead = min(severity(self.series, baseline.allowed, self.values[-1]), 1.0)
        return width * lead <= (1 + self.threshold) * _ROUNDING
