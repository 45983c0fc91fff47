"""Finds a series' baseline, and whether the series is now worse than it.

Series of one machine share noise. Subtracting it uncovers steps that series alone would hide.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nightbench.errors import InputError
from nightbench.history.detection.level import Summary
from nightbench.history.detection.noise import (
    Floats,
    Scale,
    array_median,
    finite_values,
    relative_change,
    typical,
)
from nightbench.history.detection.tracker import Tracker
from nightbench.settings.tables import BASELINE_RUNS

_SHARED_NOISE_RUNS = 150
"""Shared noise is estimated over this many of the latest runs."""
_LEAST_SERIES = 4
_LEAST_RUNS = 20
_MOST_SAMPLED_SERIES = 200
_GROUPS = 8
_LARGEST_REMAINDER = 0.7
_COMPARED_RUNS = 60
_OWN_SHARE = 0.6
_ROUNDING = 1e-9


def _without_shared_noise(
    scored: Sequence["_Scored"], wanted: Sequence[int]
) -> Iterator[tuple[int, Floats]]:
    """Yield the position and the denoised last scores of the wanted series that get much steadier.

    A series is corrected by what the others did in the same run, never by itself.
    """
    if len(scored) < _LEAST_SERIES or not wanted:
        return
    sampled = range(0, len(scored), 1 + len(scored) // _MOST_SAMPLED_SERIES)
    runs = {number: scored[number].recent_runs for number in {*sampled, *wanted}}
    every_run = np.unique(np.concatenate(list(runs.values())))
    table = np.full((len(sampled), len(every_run)), np.nan)
    for row, number in enumerate(sampled):
        recent = scored[number].scores[-_SHARED_NOISE_RUNS:]
        if len(recent) >= _LEAST_RUNS and np.ptp(recent) > 0:
            table[row, every_run.searchsorted(runs[number])] = recent - array_median(recent)
    groups = np.array(sampled) % _GROUPS
    machine = [
        _median_of_each_run(table[groups != group]) for group in range(min(_GROUPS, len(scored)))
    ]
    for number in wanted:
        if len(recent := scored[number].scores[-_SHARED_NOISE_RUNS:]) >= _LEAST_RUNS:
            shared = machine[number % _GROUPS][every_run.searchsorted(runs[number])]
            if (denoised := _corrected(recent, shared)) is not None:
                yield number, denoised


def _median_of_each_run(table: Floats) -> Floats:
    """Return, for each run, the median distance of the series from their usual values."""
    counts = np.isfinite(table).sum(axis=0)
    if not len(table):
        return np.zeros(len(counts))
    ordered, runs = np.sort(table, axis=0), np.arange(len(counts))
    middle = (ordered[counts // 2 - (counts % 2 == 0), runs] + ordered[counts // 2, runs]) / 2
    return np.where(counts >= _LEAST_SERIES - 1, middle, 0.0)


def _corrected(scores: Floats, machine: Floats) -> Floats | None:
    # From run to run, since a step that the series share says nothing about their noise.
    own, shared = scores[1:] - scores[:-1], machine[1:] - machine[:-1]
    if not (size := np.abs(shared).sum()):
        return None
    weight = float(np.sign(shared) @ own / size)
    if np.abs(own - weight * shared).sum() >= _LARGEST_REMAINDER * np.abs(own).sum():
        return None
    return scores - weight * machine


@dataclass(frozen=True)
class Step:
    """A change of a series from one level to another."""

    index: int
    """The index of the first value at the new level."""
    baseline: float
    value: float

    @property
    def change(self) -> float:
        """The relative change: 0.1 for 10% above the baseline, infinite for a zero baseline."""
        return relative_change(self.baseline, self.value)


@dataclass(frozen=True)
class Alarm(Step):
    """A regression that is in force. Its value is the median of its latest level."""

    steps: tuple[Step, ...] = ()
    """The steps that it is made of, oldest first, each from the level before it."""


@dataclass(frozen=True)
class Acceptance:
    """A level that someone accepted as the series' new baseline."""

    index: int
    """The index of the first value that it applies to."""
    value: float
    ahead: bool
    """True if the level was seen on another branch, and has yet to reach this series."""


@dataclass(frozen=True)
class Baseline:
    """The expected value of a series, its limits, and the regression in force, if any."""

    value: float
    band: tuple[float, float]
    """The range in which single runs lie by chance."""
    allowed: float
    """The same as ``value``, unless a worse level was accepted on another branch."""
    limit: float
    """A value past this differs from ``allowed`` by more than the threshold and the noise."""
    alarm: Alarm | None
    other_limit: float | None = None
    """The lower limit of a series that is watched both ways. ``limit`` is then the upper."""
    lower_is_better: bool | None = True

    def is_beyond(self, value: float) -> bool:
        if self.other_limit is not None and value < self.other_limit:
            return True
        return value < self.limit if self.lower_is_better is False else value > self.limit


@dataclass(frozen=True)
class Watched:
    """A series to check, with its direction, threshold and accepted levels."""

    values: ArrayLike
    runs: ArrayLike
    """A number for each value's run, the same in every series."""
    lower_is_better: bool | None
    """If this is None, a change in either direction counts."""
    threshold: float
    acceptances: Sequence[Acceptance] = ()
    machine: Hashable = None


def alarm(values: ArrayLike, lower_is_better: bool = True, threshold: float = 0.05) -> Alarm | None:
    """Return the regression in force at the last value, if any.

    Values that are not finite are skipped. ``threshold`` is the least change that counts, as a
    fraction.
    """
    baseline = find_baseline(values, lower_is_better, threshold)
    return baseline.alarm if baseline else None


def find_baseline(
    values: ArrayLike,
    lower_is_better: bool | None,
    threshold: float,
    baseline_runs: int = BASELINE_RUNS,
    acceptances: Sequence[Acceptance] = (),
) -> Baseline | None:
    """Return the baseline after the last value, or None while there are too few values."""
    watched = Watched(values, (), lower_is_better, threshold, acceptances)
    return _Scored(watched, baseline_runs).baseline()


def find_baselines(
    watched: Sequence[Watched],
    baseline_runs: int = BASELINE_RUNS,
    wanted: Sequence[int] | None = None,
) -> list[Baseline | None]:
    """Like ``find_baseline``, for the series of one machine, whose shared noise may hide steps.

    The other series can only add an alarm, never remove one, since a slowdown of every series looks
    just like a slow machine. ``wanted`` has the positions of the series to answer for, if not all.
    """
    scored = [_Scored(series, baseline_runs) for series in watched]
    baselines = {
        at: scored[at].baseline() for at in (range(len(scored)) if wanted is None else wanted)
    }
    quiet = {at: found for at, found in baselines.items() if found and not found.alarm}
    for at, denoised in _without_shared_noise(scored, list(quiet)):
        baselines[at] = scored[at].with_hidden_step(quiet[at], denoised)
    return list(baselines.values())


class _Scored:
    def __init__(self, watched: Watched, baseline_runs: int) -> None:
        if not 0 <= watched.threshold < math.inf:
            raise InputError(
                f"the threshold is {watched.threshold}", remedy="Give a fraction, such as 0.05."
            )
        self._watched, self._baseline_runs = watched, baseline_runs
        self._threshold = math.log1p(watched.threshold)

    @cached_property
    def _finite(self) -> tuple[Floats, NDArray[np.intp]]:
        return finite_values(self._watched.values)

    @property
    def indexes(self) -> NDArray[np.intp]:
        return self._finite[1]

    @cached_property
    def _scale(self) -> Scale:
        return Scale.for_values(self._finite[0], self._watched.lower_is_better is not False)

    @cached_property
    def scores(self) -> Floats:
        return self._scale.scores(self._finite[0])

    @property
    def recent_runs(self) -> NDArray[np.integer]:
        return np.asarray(self._watched.runs)[self.indexes[-_SHARED_NOISE_RUNS:]]

    def baseline(self) -> Baseline | None:
        tracker, value = self._track(self.scores), self._scale.value
        if not tracker.has_baseline:
            return None
        summary, both_ways = tracker.baseline(), self._watched.lower_is_better is None
        level = summary.origin(1)
        if tracker.regression or both_ways:
            level = tracker.regression.steps[0].origin if tracker.regression else summary.anchor
        low, high = sorted([value(level - summary.reach(1)), value(level + summary.reach(1))])
        return Baseline(
            value=value(level),
            band=(low, high),
            allowed=value(tracker.allowed(level, 1)),
            limit=self._limit(tracker, summary, level, 1),
            alarm=self._alarm(tracker),
            other_limit=self._limit(tracker, summary, level, -1) if both_ways else None,
            lower_is_better=self._watched.lower_is_better,
        )

    def with_hidden_step(self, baseline: Baseline, denoised: Floats) -> Baseline:
        """Add an alarm that only the denoised scores show, if the measured ones moved too."""
        if baseline.band[1] - baseline.band[0] < 2 * self._threshold * abs(baseline.value):
            return baseline
        tracker = self._track(denoised)
        if not (regression := tracker.regression):
            return baseline
        start = len(self.scores) - len(denoised) + regression.steps[0].start
        before = typical(self.scores[max(start - _COMPARED_RUNS, 0) : start])
        after = typical(self.scores[start:])
        size = tracker.current(regression) - regression.steps[0].origin
        if regression.move.sign * (after - before) < max(self._threshold, _OWN_SHARE * abs(size)):
            return baseline  # It is the other series that have changed.
        if abs(size) < self._threshold:
            return baseline
        step = Step(int(self.indexes[start]), *map(self._scale.value, (before, before + size)))
        return replace(baseline, alarm=Alarm(step.index, step.baseline, step.value, (step,)))

    def _limit(self, tracker: Tracker, summary: Summary, level: float, sign: int) -> float:
        """Return the limit on one side. It covers the baseline's own runs, should they recur."""
        covering = sign * (summary.worst(sign) - level) + _ROUNDING
        distance = max(summary.reach(sign), self._threshold, covering)
        return self._scale.value(tracker.allowed(level, sign) + sign * distance)

    def _track(self, scores: Floats) -> Tracker:
        """Run the tracker over ``scores``, which correspond to the last values of the series."""
        both_ways = self._watched.lower_is_better is None
        tracker = Tracker(scores, self._threshold, self._baseline_runs, both_ways)
        skipped = len(self.scores) - len(scores)
        for acceptance in sorted(self._watched.acceptances, key=lambda item: item.index):
            tracker.follow(int(self.indexes.searchsorted(acceptance.index)) - skipped)
            decide = tracker.tolerate if acceptance.ahead else tracker.accept
            decide(self._scale.score(acceptance.value))
        tracker.follow(len(scores))
        return tracker

    def _alarm(self, tracker: Tracker) -> Alarm | None:
        if not (regression := tracker.regression):
            return None
        scores = [*(step.origin for step in regression.steps), tracker.current(regression)]
        # The tracker lets go only on strong evidence, but a size under the threshold never counts.
        if regression.move.sign * (scores[-1] - scores[0]) < self._threshold:
            return None
        levels = [self._scale.value(score) for score in scores]
        steps = tuple(
            Step(int(self.indexes[step.start]), before, after)
            for step, before, after in zip(regression.steps, levels, levels[1:], strict=False)
        )
        return Alarm(steps[0].index, levels[0], levels[-1], steps)
