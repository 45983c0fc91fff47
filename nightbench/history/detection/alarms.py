"""Says whether a series is worse than its baseline."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from nightbench.errors import InputError
from nightbench.history.detection.level import Past
from nightbench.history.detection.noise import typical
from nightbench.history.detection.scale import Floats, Scale, finite_values, relative_change
from nightbench.history.detection.shared_noise import without_shared_noise
from nightbench.history.detection.tracker import Tracker
from nightbench.settings.tables import BASELINE_RUNS

_COMPARED_RUNS = 60
_OWN_SHARE = 0.6
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Step:
    index: int
    """Where it began."""
    baseline: float
    value: float

    @property
    def change(self) -> float:
        """0.1 for a value 10% above the baseline. Infinite if the baseline is zero."""
        return relative_change(self.baseline, self.value)


@dataclass(frozen=True)
class Alarm(Step):
    """A regression that is in force. Its value is the median of its last five."""

    steps: tuple[Step, ...] = ()
    """The steps that it is made of, oldest first, each from the level before it."""


@dataclass(frozen=True)
class Acceptance:
    index: int
    """The first value that it applies to."""
    value: float
    ahead: bool
    """The level was seen on another branch, and has yet to reach this series."""


@dataclass(frozen=True)
class Baseline:
    value: float
    band: tuple[float, float]
    """Where single runs lie by chance."""
    allowed: float
    """The value, or a worse one that was accepted ahead."""
    limit: float
    """Beyond both the threshold and the band, from the allowed value."""
    alarm: Alarm | None
    other_limit: float | None = None
    """The lower limit of a series that is watched both ways. ``limit`` is then the upper."""
    lower_is_better: bool | None = True
    changes: tuple[int, ...] = ()
    """The indexes at which it saw a new level begin, for better or worse."""

    def is_beyond(self, value: float) -> bool:
        if self.other_limit is not None and value < self.other_limit:
            return True
        return value < self.limit if self.lower_is_better is False else value > self.limit


@dataclass(frozen=True)
class Watched:
    values: ArrayLike
    runs: ArrayLike
    """A number for each value's run, the same in every series."""
    lower_is_better: bool | None
    """None watches both ways."""
    threshold: float
    acceptances: Sequence[Acceptance] = ()
    machine: Hashable = None


def alarm(values: ArrayLike, lower_is_better: bool = True, threshold: float = 0.05) -> Alarm | None:
    """The regression in force at the last value, if any. Values that are not finite are skipped.

    ``threshold`` is the least change that counts, as a fraction.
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
    """The baseline after the last value, or None while there are too few."""
    watched = Watched(values, (), lower_is_better, threshold, acceptances)
    return _Scored(watched, baseline_runs).baseline()


def find_baselines(
    watched: Sequence[Watched], baseline_runs: int = BASELINE_RUNS
) -> list[Baseline | None]:
    """Like ``find_baseline``, but also finds steps that hide in the noise of a shared machine.

    The others can only add an alarm. A slowdown of every series looks just like a slow machine.
    """
    scored = [_Scored(each, baseline_runs) for each in watched]
    baselines = [each.baseline() for each in scored]
    machines: dict[Hashable, list[int]] = defaultdict(list)
    for number, each in enumerate(watched):
        machines[each.machine].append(number)
    for numbers in machines.values():
        scores = [scored[number].scores for number in numbers]
        runs = [np.asarray(watched[number].runs)[scored[number].indexes] for number in numbers]
        for place, steadier in without_shared_noise(scores, runs):
            number = numbers[place]
            if (baseline := baselines[number]) and not baseline.alarm:
                baselines[number] = scored[number].second_look(baseline, steadier)
    return baselines


class _Scored:
    def __init__(self, watched: Watched, baseline_runs: int) -> None:
        if not 0 <= watched.threshold < math.inf:
            raise InputError(
                f"the threshold is {watched.threshold}", remedy="Give a fraction, such as 0.05."
            )
        self._watched, self._baseline_runs = watched, baseline_runs
        self._threshold = math.log1p(watched.threshold)
        finite, self.indexes = finite_values(watched.values)
        self._scale = Scale.for_values(finite, watched.lower_is_better is not False)
        self.scores = self._scale.scores(finite)

    def baseline(self) -> Baseline | None:
        tracker, value = self._track(self.scores), self._scale.value
        if not tracker.has_baseline:
            return None
        past, both_ways = tracker.baseline(), self._watched.lower_is_better is None
        level = past.origin(1)
        if tracker.regression or both_ways:
            level = tracker.regression.rises[0].origin if tracker.regression else past.anchor
        low, high = sorted([value(level - past.reach(1)), value(level + past.reach(1))])
        return Baseline(
            value=value(level),
            band=(low, high),
            allowed=value(tracker.allowed(level, 1)),
            limit=self._limit(tracker, past, level, 1),
            alarm=self._alarm(tracker),
            other_limit=self._limit(tracker, past, level, -1) if both_ways else None,
            lower_is_better=self._watched.lower_is_better,
            changes=tuple(self.indexes[sorted(set(tracker.changes))].tolist()),
        )

    def second_look(self, baseline: Baseline, steadier: Floats) -> Baseline:
        """Adds an alarm that only the steadier scores show, if the measured ones have moved too."""
        if baseline.band[1] - baseline.band[0] < 2 * self._threshold * abs(baseline.value):
            return baseline
        tracker = self._track(steadier)
        if not (episode := tracker.regression):
            return baseline
        start = len(self.scores) - len(steadier) + episode.rises[0].start
        before = typical(self.scores[max(start - _COMPARED_RUNS, 0) : start])
        after = typical(self.scores[start:])
        size = tracker.current(episode) - episode.rises[0].origin
        if episode.move.sign * (after - before) < max(self._threshold, _OWN_SHARE * abs(size)):
            return baseline  # It is the other series that have changed.
        step = Step(int(self.indexes[start]), *map(self._scale.value, (before, before + size)))
        return replace(baseline, alarm=Alarm(step.index, step.baseline, step.value, (step,)))

    def _limit(self, tracker: Tracker, past: Past, level: float, sign: int) -> float:
        """A repeat of one of the baseline's own runs must not count as worse than it."""
        covering = sign * (past.worst(sign) - level) + _ROUNDING
        distance = max(past.reach(sign), self._threshold, covering)
        return self._scale.value(tracker.allowed(level, sign) + sign * distance)

    def _track(self, scores: Floats) -> Tracker:
        """``scores`` stand for the last so many values."""
        both_ways = self._watched.lower_is_better is None
        tracker = Tracker(scores, self._threshold, self._baseline_runs, both_ways)
        skipped = len(self.scores) - len(scores)
        for acceptance in sorted(self._watched.acceptances, key=lambda each: each.index):
            tracker.follow(int(self.indexes.searchsorted(acceptance.index)) - skipped)
            decide = tracker.tolerate if acceptance.ahead else tracker.accept
            decide(self._scale.score(acceptance.value))
        tracker.follow(len(scores))
        return tracker

    def _alarm(self, tracker: Tracker) -> Alarm | None:
        if not (episode := tracker.regression):
            return None
        scores = [*(rise.origin for rise in episode.rises), tracker.current(episode)]
        levels = [self._scale.value(score) for score in scores]
        steps = tuple(
            Step(int(self.indexes[rise.start]), before, after)
            for rise, before, after in zip(episode.rises, levels, levels[1:], strict=False)
        )
        return Alarm(steps[0].index, levels[0], levels[-1], steps)
