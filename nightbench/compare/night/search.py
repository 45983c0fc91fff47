"""Finds every step that makes up a slowdown, among commits or among packages.

Each point is measured beside the fast end. Once a step is found, its size is taken off every point
that contains it, and the search starts again on what is left. So merges need no special case.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from nightbench.comparison.contests import Difference
from nightbench.comparison.ratios import Slowdown

Rule = Callable[[Difference], bool]
"""Whether measuring may stop."""

_MOST_STEPS = 8
_log = logging.getLogger(__name__)


class Route(Protocol):
    """The points between a fast one and a slow one."""

    def suspects(self, slow: str, fast: Sequence[str]) -> list[str]:
        """Those in ``slow`` and in none of ``fast``. The first halves them best."""

    def parent(self, point: str) -> str | None: ...

    def contains(self, point: str, other: str) -> bool:
        """True also if they are the same."""

    def measure(self, first: str, second: str, rule: Rule, purpose: str) -> Difference | None:
        """None if the benchmark does not run. Another purpose gets another measurement."""


@dataclass(frozen=True)
class Step:
    suspects: list[str]
    """One point, or several if the benchmark fails at those that would tell them apart."""
    before: str | None
    after: str
    difference: Difference | None
    """From ``before`` to ``after``, measured afresh."""
    size: Slowdown
    """Without the steps that were found earlier and lie within this one."""

    def counts(self, threshold: float) -> bool:
        """Steps below the threshold add up, so half of it is enough for a part of a slowdown."""
        return self.size.low > 0 and self.size.estimate > math.log1p(threshold) / 2


def is_sized(difference: Difference) -> bool:
    """The verdict is clear and, for a slowdown, so is the size."""
    if difference.verdict == "slower":
        return _margin(difference.slowdown) <= difference.slowdown.estimate / 3
    may_be_faster = difference.slowdown.estimate < -math.log1p(difference.threshold)
    return difference.verdict == "faster" if may_be_faster else difference.conclusive


class Search:
    def __init__(self, route: Route, fast: str, slow: str, whole: Difference) -> None:
        self.probes: dict[str, Difference | None] = {}
        """From the fast end. None where the benchmark fails."""
        self._route = route
        self._fast, self._slow = fast, slow
        self._whole = whole
        self._least = math.log1p(whole.threshold)
        self._steps: list[Step] = []
        self._named: list[Step] = []
        self._attempt = 0

    def steps(self, likely: Sequence[str] = ()) -> Iterator[Step]:
        """``likely`` points are tried first: one cause often slows several series."""
        for point in likely:
            if self._is_unexplained() and self._is_on_the_way(point):
                step = self._confirm([point], self._route.parent(point), point)
                if step.counts(self._whole.threshold):
                    self._steps.append(step)
                    self._named.append(step)
                    yield step
        while self._is_unexplained() and len(self._steps) < _MOST_STEPS:
            step, floor, height = self._narrow()
            if any(step.after == each.after for each in self._steps):
                return
            is_missing = step.difference and step.size.high < (height - floor) / 2
            if step.counts(self._whole.threshold):
                self._steps.append(step)
                self._named.append(step)
            elif is_missing and height - floor > self._least and not self._attempt:
                _log.info("Noise misled the search, so it starts again")
                self._attempt += 1
                self.probes = {point: None for point, each in self.probes.items() if not each}
                continue
            else:
                # It crept up to here. With that set aside, a real step further on can be seen.
                self._steps.append(replace(step, size=Slowdown(height, height, height)))
            yield step

    def remainder(self) -> Slowdown | None:
        """What the steps that count leave unexplained, if that is a slowdown by itself."""
        sizes = [step.size for step in self._named]
        left = self._whole.slowdown.estimate - sum(each.estimate for each in sizes)
        margin = math.hypot(*map(_margin, [self._whole.slowdown, *sizes]))
        remainder = Slowdown(left, left - margin, left + margin)
        return remainder if remainder.verdict(self._whole.threshold) == "slower" else None

    def _is_on_the_way(self, point: str) -> bool:
        contains = self._route.contains
        return contains(self._slow, point) and not contains(self._fast, point)

    def _is_unexplained(self) -> bool:
        if not self._steps:
            return True
        left = self._left(self._slow, self._whole.slowdown)
        sizes = [self._whole.slowdown, *(step.size for step in self._steps)]
        is_certain = left.estimate > math.hypot(*map(_margin, sizes))
        return left.estimate > self._least / (2 if is_certain else 1)

    def _left(self, point: str, slowdown: Slowdown, since: str | None = None) -> Slowdown:
        """Without the known steps that ``point`` has and ``since`` lacks."""
        contains = self._route.contains
        known = sum(
            step.size.estimate
            for step in self._steps
            if contains(point, step.after) and not (since and contains(since, step.after))
        )
        return Slowdown(slowdown.estimate - known, slowdown.low - known, slowdown.high - known)

    def _narrow(self) -> tuple[Step, float, float]:
        """Follows the half that holds more. Gives the step, and the levels before and after it."""
        slow, height = self._slow, self._left(self._slow, self._whole.slowdown).estimate
        fast = {self._fast: 0.0}
        while True:
            floor = max(fast.values())
            suspects = self._route.suspects(slow, list(fast))
            others = [each for each in suspects if each != slow]
            known = [each for each in others if self.probes.get(each)]
            point = next(iter(known or [each for each in others if each not in self.probes]), None)
            if point is None:
                return self._confirm(suspects, self._last_fast(slow, suspects), slow), floor, height
            # On another branch, a point lacks what the fast ones there have added.
            below = max(
                at for each, at in fast.items() if not at or self._route.contains(point, each)
            )
            span = height - floor
            if not known:
                _log.info("%d suspects are left", len(suspects))
                rule = partial(self._is_placed, point, below, span)
                purpose = f"probe {self._attempt}"
                self.probes[point] = self._route.measure(self._fast, point, rule, purpose)
            if (probe := self.probes[point]) is None:
                continue
            level = self._left(point, probe.slowdown)
            # An end's level changes only for a point that surely lies between two steps.
            if level.estimate - below > span / 2:
                slow = point
                if level.high - below < span:
                    height = floor + level.estimate - below
            else:
                fast[point] = level.estimate if level.low > below else below

    def _is_placed(self, point: str, below: float, span: float, difference: Difference) -> bool:
        """The bounds overlap, so a point between two steps is settled as quickly as any other."""
        level = self._left(point, difference.slowdown)
        is_too_small = _margin(level) < self._least / 4
        return level.low - below > span / 3 or level.high - below < 2 * span / 3 or is_too_small

    def _last_fast(self, slow: str, suspects: Sequence[str]) -> str | None:
        point: str | None = slow
        while point and point in suspects:
            point = self._route.parent(point)
        return point

    def _confirm(self, suspects: list[str], before: str | None, after: str) -> Step:
        def is_clear(difference: Difference) -> bool:
            size = self._left(after, difference.slowdown, before)
            is_large = size.estimate > self._least / 2 and _margin(size) <= size.estimate / 3
            return is_large or size.high < self._least / 2

        purpose = f"confirmation {self._attempt}"
        found = self._route.measure(before, after, is_clear, purpose) if before else None
        size = self._left(after, found.slowdown, before) if found else Slowdown(0.0, 0.0, 0.0)
        return Step(suspects, before, after, found, size)


def _margin(slowdown: Slowdown) -> float:
    return (slowdown.high - slowdown.low) / 2
