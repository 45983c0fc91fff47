"""Finds every commit, or every package, that is part of a slowdown.

Each probe is compared with the fast end. Once a step is found, its size is subtracted from every
probe that contains it, and the search starts again on the rest. So merges need no special case.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Protocol

from nightbench.compare.series import Comparer, Snapshot, signed
from nightbench.errors import NightbenchError
from nightbench.model import Commit, Comparison, Interval, Result
from nightbench.revisions.repository import Repository

IsEnough = Callable[[Interval], bool]
Measure = Callable[[str, str, IsEnough, str], Interval | None]
"""Returns the slowdown from one point to another, or None if the benchmark fails at either.

It may stop once the slowdown so far is enough. The last argument labels the measurement: another
label gets a fresh one.
"""

LIKELY = "likely"
"""The label of the comparison of a point that slowed another series with its parent."""
_MOST_STEPS = 8
_NO_CHANGE = Interval(0.0, 0.0, 0.0)
_log = logging.getLogger(__name__)


class Graph(Protocol):
    """The points that a bisection chooses from."""

    def suspects(self, slow: str, fast: Sequence[str]) -> list[str]:
        """Return the points in ``slow`` and in none of ``fast``. The first halves them best."""

    def parent(self, point: str) -> str | None: ...

    def contains(self, point: str, other: str) -> bool:
        """True if ``other`` is the point itself or one of its ancestors."""


class CommitGraph:
    """A graph whose points are the ids of commits."""

    def __init__(self, repository: Repository) -> None:
        self._git = cache(repository.git)

    def suspects(self, slow: str, fast: Sequence[str]) -> list[str]:
        listed = self._git("rev-list", "--bisect-all", slow, "--not", *fast, "--")
        return [line.split()[0] for line in listed.splitlines()]

    def parent(self, point: str) -> str | None:
        return next(iter(self._git("rev-parse", f"{point}^@").split()), None)

    def contains(self, point: str, other: str) -> bool:
        return not self._git("rev-list", "-1", other, "--not", point, "--")


class UpgradeGraph:
    """A graph whose points are numbers: how many of a list of packages have been upgraded."""

    def suspects(self, slow: str, fast: Sequence[str]) -> list[str]:
        first, last = max(map(int, fast)), int(slow)
        points = sorted(range(first + 1, last + 1), key=lambda point: abs(2 * point - first - last))
        return list(map(str, points))

    def parent(self, point: str) -> str | None:
        return str(int(point) - 1) if int(point) else None

    def contains(self, point: str, other: str) -> bool:
        return int(point) >= int(other)


@dataclass(frozen=True)
class Step:
    """A place where the search ended, with the slowdown that a fresh comparison found there."""

    suspects: list[str]
    """One point, or several if the benchmark fails at those that would tell them apart."""
    before: str | None
    after: str
    size: Interval
    """Without the steps that were found earlier and lie within this one."""
    is_confirmed: bool
    """True from half the threshold, since steps below the threshold add up."""


def _is_sized(slowdown: Interval, threshold: float) -> bool:
    """True once a step's size is known to a third, or it is shown to be too small to name."""
    least = math.log1p(threshold) / 2
    is_large = slowdown.estimate > least and slowdown.margin <= slowdown.estimate / 3
    return is_large or slowdown.high < least


def is_likely_settled(slowdown: Interval, whole: Interval, threshold: float) -> bool:
    """True also once a likely point is a small part of the whole. The search will find that."""
    return _is_sized(slowdown, threshold) or slowdown.high < whole.estimate / 3


class Search:
    """One bisection of the slowdown ``whole``, from the point ``fast`` to the point ``slow``."""

    def __init__(
        self,
        graph: Graph,
        measure: Measure,
        fast: str,
        slow: str,
        whole: Interval,
        threshold: float,
    ) -> None:
        self.probes: dict[str, Interval | None] = {}
        """Each point's slowdown from the fast end. None where the benchmark fails."""
        self._graph, self._measure = graph, measure
        self._fast, self._slow, self._whole = fast, slow, whole
        self._threshold, self._least = threshold, math.log1p(threshold)
        self._steps: list[Step] = []
        self._attempt = 0

    def steps(self, likely: Sequence[str] = ()) -> Iterator[Step]:
        """Yield the steps. ``likely`` points come first, as one cause often slows many series."""
        contains = self._graph.contains
        for point in likely:
            is_between = contains(self._slow, point) and not contains(self._fast, point)
            if is_between and self._is_unexplained():
                step = self._confirm([point], self._graph.parent(point), point, LIKELY)
                if step.is_confirmed:
                    self._steps.append(step)
                    yield step
        while self._is_unexplained() and len(self._steps) < _MOST_STEPS:
            step, floor, height = self._narrow()
            if any(step.after == known.after for known in self._steps):
                return
            is_missing = height - floor > max(self._least, 2 * step.size.high)
            if step.is_confirmed:
                self._steps.append(step)
            elif is_missing and not self._attempt:
                _log.info("Noise misled the search, so it starts again")
                self._attempt += 1
                self.probes = {point: None for point, found in self.probes.items() if not found}
                continue
            else:
                # It crept up to here. With that set aside, a real step further on can be seen.
                self._steps.append(replace(step, size=Interval(height, height, height)))
            yield step

    def remainder(self) -> Interval | None:
        """Return what the confirmed steps leave unexplained, if that is a slowdown by itself."""
        sizes = [step.size for step in self._steps if step.is_confirmed]
        left = self._whole.estimate - sum(size.estimate for size in sizes)
        margin = math.hypot(*(size.margin for size in [self._whole, *sizes]))
        is_slower = left > max(self._least, margin)
        return Interval(left, left - margin, left + margin) if is_slower else None

    def _is_unexplained(self) -> bool:
        if not self._steps:
            return True
        left = self._left(self._slow, self._whole)
        margins = [self._whole.margin, *(step.size.margin for step in self._steps)]
        is_certain = left.estimate > math.hypot(*margins)
        return left.estimate > self._least / (2 if is_certain else 1)

    def _left(self, point: str, slowdown: Interval, since: str | None = None) -> Interval:
        """Subtract the known steps that ``point`` has and ``since`` lacks."""
        contains = self._graph.contains
        known = sum(
            step.size.estimate
            for step in self._steps
            if contains(point, step.after) and not (since and contains(since, step.after))
        )
        return Interval(slowdown.estimate - known, slowdown.low - known, slowdown.high - known)

    def _narrow(self) -> tuple[Step, float, float]:
        """Follow the half that holds more. Return the step, and the levels before and after it."""
        slow, height = self._slow, self._left(self._slow, self._whole).estimate
        fast = {self._fast: 0.0}
        while True:
            floor = max(fast.values())
            suspects = self._graph.suspects(slow, list(fast))
            others = [point for point in suspects if point != slow]
            known = [point for point in others if self.probes.get(point)]
            untried = [point for point in others if point not in self.probes]
            if not (known or untried):
                return self._confirm(suspects, self._last_fast(slow, suspects), slow), floor, height
            point, span = (known or untried)[0], height - floor
            # On another branch, a point lacks what the fast ones there have added.
            below = max(
                at for other, at in fast.items() if not at or self._graph.contains(point, other)
            )
            if not known:
                _log.info("Bisecting: %d commits are left", len(suspects))
                is_enough = partial(self._is_placed, point, below, span)
                label = f"probe {self._attempt}"
                self.probes[point] = self._measure(self._fast, point, is_enough, label)
            if (probe := self.probes[point]) is None:
                continue
            level = self._left(point, probe)
            # An end's level changes only for a point that surely lies between two steps.
            if level.estimate - below > span / 2:
                slow = point
                if level.high - below < span:
                    height = floor + level.estimate - below
            else:
                fast[point] = level.estimate if level.low > below else below

    def _is_placed(self, point: str, below: float, span: float, slowdown: Interval) -> bool:
        """The bounds overlap, so a point between two steps is settled as quickly as any other."""
        level = self._left(point, slowdown)
        is_too_small = level.margin < self._least / 4
        return level.low - below > span / 3 or level.high - below < 2 * span / 3 or is_too_small

    def _last_fast(self, slow: str, suspects: Sequence[str]) -> str | None:
        point: str | None = slow
        while point and point in suspects:
            point = self._graph.parent(point)
        return point

    def _confirm(
        self, suspects: list[str], before: str | None, after: str, label: str = ""
    ) -> Step:
        def is_enough(slowdown: Interval) -> bool:
            size = self._left(after, slowdown, before)
            if label == LIKELY:
                return is_likely_settled(size, self._whole, self._threshold)
            return _is_sized(size, self._threshold)

        label = label or f"confirmation {self._attempt}"
        found = self._measure(before, after, is_enough, label) if before else None
        size = self._left(after, found, before) if found else _NO_CHANGE
        is_confirmed = size.low > 0 and size.estimate > self._least / 2
        return Step(suspects, before, after, size, is_confirmed)


@dataclass(frozen=True)
class Probe:
    commit: Commit
    result: Result | None
    """Its comparison with the fast end. None if the benchmark fails at this commit."""
    is_slow: bool


@dataclass(frozen=True)
class Bisection:
    """The answer of ``compare --bisect``."""

    followed: Result
    """The series that slowed most."""
    probes: list[Probe]
    suspects: list[Commit]
    """The first slow commit, or several if the benchmark fails where it would tell them apart."""
    from_parent: Result | None
    """The comparison of a single suspect with its parent."""
    slow_commits: list[tuple[Commit, Result]]
    """Each commit that is slower than its parent, oldest first, with that result explained."""

    @property
    def is_confirmed(self) -> bool:
        return any([commit] == self.suspects for commit, _ in self.slow_commits)


def bisect(comparer: Comparer, comparison: Comparison) -> Bisection:
    """Bisect the series that slowed most in a comparison, which must have a slower one."""
    base, head, repository = comparison.base, comparison.head, comparer.repository
    assert base
    assert head
    followed = max(comparison.with_verdict("slower"), key=lambda result: result.slowdown.estimate)
    graph = CommitGraph(repository)
    if graph.contains(base.id, head.id):
        raise NightbenchError(
            f"{base} already contains {head}, so no commit in between made it slower",
            remedy="Name the older commit first.",
        )
    results: dict[tuple[str | None, str], Result] = {}

    def measure(before: str, after: str, is_enough: IsEnough, label: str) -> Interval | None:
        result = comparer.follow(followed, Snapshot(before), Snapshot(after), is_enough, label)
        if result:
            results[before, after] = result
        return signed(result, followed) if result else None

    def explained(step: Step) -> Result:
        assert step.before
        ends = Snapshot(step.before), Snapshot(step.after)
        explanation = comparer.explain(followed, *ends, step.size)
        return results[step.before, step.after].model_copy(update={"explanation": explanation})

    search = Search(graph, measure, base.id, head.id, followed.slowdown, followed.threshold)
    steps = list(search.steps())
    found = [step for step in steps if step.is_confirmed]
    confirmed = sorted(
        found, key=lambda step: sum(graph.contains(step.after, other.after) for other in found)
    )
    first = (confirmed or steps)[0]
    slow_commits = [
        (repository.commit(step.after), explained(step))
        for step in confirmed
        if len(step.suspects) == 1
    ]
    probes = [
        Probe(repository.commit(at), results.get((base.id, at)), graph.contains(at, first.after))
        for at in search.probes
    ]
    from_parent = None
    if len(first.suspects) == 1:
        from_parent = slow_commits[0][1] if confirmed else results.get((first.before, first.after))
    suspects = list(map(repository.commit, first.suspects))
    return Bisection(followed, probes, suspects, from_parent, slow_commits)
