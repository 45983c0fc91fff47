"""Finds every change of a series over its whole history, for the better and for the worse.

A change comes from a regression if there is one, else from the paired trend where that reaches, and
else from the levels of the measured values. So each change is told once, with one figure.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from nightbench.history.detection.alarms import Step
from nightbench.history.detection.noise import Floats, array_median
from nightbench.history.detection.segments import change_points
from nightbench.history.review.regressions import SAME_CHANGE_RUNS, Speedup, placed
from nightbench.history.review.trend import Trend
from nightbench.history.store.points import Points
from nightbench.model import Regression, Series

_MARGINS_FOR_A_CHANGE = 1.75
"""Each of a thousand nights could be taken for a change, so one interval is not enough."""


@dataclass(frozen=True)
class LevelChange:
    """A step of a series between two runs."""

    series: Series
    index: int
    """The index of the first point at the new level."""
    good_run_id: str | None
    """The last run at the old level. None if the series was past its bound from the start."""
    run_id: str
    """The first run at the new level."""
    baseline: float
    value: float
    change: float
    """The one figure for its size, as a fraction: 0.15 is 15% more."""
    low: float | None = None
    high: float | None = None
    """The confidence interval of ``change``."""
    compared: bool = False
    """True if ``change`` was measured side by side. The two levels are estimates then."""
    regression: Regression | None = None
    """The regression that it is, with its state and its cause."""
    speedups: Sequence[Speedup] = ()
    """The causes of a change for the better, each with its own part, the largest first."""

    @property
    def is_worse(self) -> bool | None:
        """None if it is not known which way is better."""
        if self.series.lower_is_better is None:
            return None
        return self.series.is_worse(self.value, than=self.baseline)

    @property
    def size(self) -> float:
        """How many times the larger level is the smaller, to sort changes of both directions."""
        severity = self.series.severity(self.baseline, self.value)
        return max(severity, 1 / severity if severity else math.inf)


def changes_of(
    series: Series,
    points: Points,
    trend: Trend | None,
    regressions: Sequence[Regression],
    speedups: Sequence[Speedup],
    threshold: float,
) -> list[LevelChange]:
    """Return the changes of a series, oldest first."""
    known = [
        _from_regression(found, points)
        for found in regressions
        if found.state != "suspected" and not found.bound
    ]
    is_all_compared = trend and np.ptp(trend.parts[points.in_baseline]) == 0
    others = [] if is_all_compared else list(_from_values(series, points, known))
    if trend:
        others = [found for found in others if not _is_covered(found, trend)]
        others += _from_trend(series, trend, threshold)
    unknown = [found for found in others if not any(_is_same(found, one, points) for one in known)]
    if speedups:
        unknown = [_with_speedups(found, speedups, points) for found in unknown]
    known = [_narrowed(one, others, points) for one in known]
    if trend:
        known = list(_on_trend(known, trend))
    return sorted([*known, *unknown], key=lambda found: found.index)


def _from_regression(found: Regression, points: Points) -> LevelChange:
    index = points.index_of(found.run_id) or 0
    size = (found.baseline, found.value, found.change)
    return LevelChange(
        found.series,
        index,
        found.good_run_id,
        found.run_id,
        *size,
        found.low,
        found.high,
        found.compared,
        found,
    )


def _with_speedups(change: LevelChange, speedups: Sequence[Speedup], points: Points) -> LevelChange:
    """Add the causes that were found in exactly the change's range of commits."""

    def commit_of(run_id: str | None) -> object:
        index = points.index_of(run_id or "")
        return None if index is None else points.axis.commits[points.positions[index]]

    own = [
        (cause, stored)
        for cause, stored in speedups
        if stored.run_id == change.run_id and change.is_worse is False
        if commit_of(stored.good_run_id) == commit_of(change.good_run_id)
    ]
    return replace(change, speedups=sorted(own, key=lambda pair: -abs(pair[1].change)))


def _narrowed(known: LevelChange, others: list[LevelChange], points: Points) -> LevelChange:
    """Move a regression that was found against an old reference to the night on which it came."""
    if not known.compared:
        return known
    same = [found for found in others if found.compared and _is_same(found, known, points)]
    if len(same) == 1:
        return replace(
            known, index=same[0].index, good_run_id=same[0].good_run_id, run_id=same[0].run_id
        )
    regression = known.regression
    if not (regression and regression.cause and regression.cause.commit):
        return known
    # A commit came in with the first run that measured it, whichever run was compared later.
    commits = points.axis.commits[points.positions[: known.index + 1]]
    is_own = (commits == commits[-1]) & points.in_baseline[: known.index + 1]
    is_own[: (points.index_of(known.good_run_id or "") or 0) + 1] = False
    index = int(is_own.argmax()) if is_own.any() else known.index
    return replace(known, index=index, run_id=points.run_ids[index])


def _on_trend(known: list[LevelChange], trend: Trend) -> Iterator[LevelChange]:
    """Start each side-by-side regression at the trend's level, and not at one run's own value."""
    reached: dict[int, float] = {}
    for change in known:
        before = trend.points.index_of(change.good_run_id or "")
        if not change.compared or before is None or trend.parts[before] < 0:
            yield change
            continue
        # The second slow commit of a night starts where the first ends.
        baseline = reached.get(change.index, float(trend.values[before]))
        reached[change.index] = baseline * (1 + change.change)
        yield replace(change, baseline=baseline, value=reached[change.index])


def _is_same(change: LevelChange, known: LevelChange, points: Points) -> bool:
    """True if a regression tells of this change already."""
    first = known.index - SAME_CHANGE_RUNS
    last = known.index + (0 if change.compared else SAME_CHANGE_RUNS)
    if known.compared and known.good_run_id:
        first = (points.index_of(known.good_run_id) or 0) + 1
    return first <= change.index <= last and (change.change > 0) == (known.change > 0)


def _is_covered(change: LevelChange, trend: Trend) -> bool:
    """True where the trend knows better, so that a step in the values alone is the machine's."""
    before = trend.points.index_of(change.good_run_id or "")
    return before is not None and trend.joins(before, change.index)


def _from_values(series: Series, points: Points, known: list[LevelChange]) -> Iterator[LevelChange]:
    counted = np.flatnonzero(points.in_baseline)
    values = points.values[counted]
    told = {int(counted.searchsorted(change.index)) for change in known}
    starts = {
        start
        for start in change_points(values)
        if all(abs(start - other) > SAME_CHANGE_RUNS for other in told)
    }
    if not starts:
        return
    edges = sorted({0, *told, *starts, len(values)})
    levels = [array_median(values[first:end]) for first, end in pairwise(edges)]
    for start, (before, after) in zip(edges[1:], pairwise(levels), strict=False):
        if start in starts and before != after:
            step = Step(int(counted[start]), before, after)
            last, first = placed(points, step)
            runs = points.run_ids[last or 0], points.run_ids[first]
            yield LevelChange(series, first, *runs, before, after, step.change)


def _from_trend(series: Series, trend: Trend, threshold: float) -> Iterator[LevelChange]:
    for part in np.unique(trend.parts[trend.parts >= 0]):
        indexes = np.flatnonzero(trend.parts == part)
        # The runs that share one comparison count once.
        is_first = np.diff(trend.sources[indexes], prepend=-1) != 0
        firsts = indexes[is_first]
        logs, weights = trend.logs[firsts], np.maximum(trend.margins[firsts], 1e-6) ** -2
        edges = [0, *_level_starts(logs, weights, math.log1p(threshold) / 2), len(firsts)]
        levels = [
            float(np.average(logs[first:end], weights=weights[first:end]))
            for first, end in pairwise(edges)
        ]
        scale = float(trend.values[firsts[0]]) / math.exp(logs[0])
        for start, (before, after) in zip(edges[1:], pairwise(levels), strict=False):
            index = int(firsts[start])
            good = trend.points.run_ids[indexes[indexes.searchsorted(index) - 1]]
            # The nights of a level share the error of their reference, so it does not shrink.
            margin = math.hypot(*trend.margins[firsts[start - 1 : start + 1]])
            yield LevelChange(
                series,
                index,
                good,
                trend.points.run_ids[index],
                baseline=scale * math.exp(before),
                value=scale * math.exp(after),
                change=math.expm1(after - before),
                low=math.expm1(after - before - margin),
                high=math.expm1(after - before + margin),
                compared=True,
            )


def _level_starts(logs: Floats, weights: Floats, least: float) -> Iterator[int]:
    """Yield each place at which a ratio clearly differs from the mean of the level so far."""
    start = 0
    while True:
        totals = weights[start:-1].cumsum()
        means = (weights[start:-1] * logs[start:-1]).cumsum() / totals
        margins = np.sqrt(1 / totals + 1 / weights[start + 1 :])
        needed = np.maximum(least, _MARGINS_FOR_A_CHANGE * margins)
        found = np.flatnonzero(np.abs(logs[start + 1 :] - means) > needed)
        if not found.size:
            return
        yield (start := start + 1 + int(found[0]))
