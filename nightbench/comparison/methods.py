"""The ways of measuring one round: by turns, together on one core, or by counting."""

import math
import statistics
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.watching import Watched, watch, watch_closely
from nightbench.comparison.contestant import Contestant
from nightbench.comparison.contests import Difference
from nightbench.cores import allowed_cpus
from nightbench.errors import NightbenchError, describe

_ROUNDS_TO_JUDGE = 3
_MOST_INFLATION = 1.6
_MOST_ADDED_WAIT = 0.15
_UNCERTAINTY_S = 0.005
_CONTRADICTIONS = 6

Item = TypeVar("Item")


class UnsoundError(Exception):
    """The two revisions cannot be measured together. The message says why."""


class Method:
    name: str
    first_look = 6
    least_rounds = 3

    def take_round(self, sides: Sequence[Contestant], number: int) -> None:
        for side in in_turn(sides, number):
            side.record(side.attempt(partial(self._measure, side.calls)))

    def confirm(self, sides: Sequence[Contestant], differences: Sequence[Difference]) -> None:
        """Called before its answer is given."""

    def _measure(self, calls: int | None, case: Case) -> Measured:
        raise NotImplementedError


class Turns(Method):
    name = "turns"

    def __init__(self, *, is_timed: bool) -> None:
        self._is_timed = is_timed

    def _measure(self, calls: int | None, case: Case) -> Measured:
        if self._is_timed:
            return case.measured(case.take_reading(observe=False))
        return case.measure_once()


class WatchedTurns(Method):
    """For work on one core, whose wait for that core can be left out."""

    name = "turns"

    def _measure(self, calls: int | None, case: Case) -> Measured:
        (watched,) = watch_closely([(case, calls)], core=allowed_cpus()[-1])
        return case.measured(watched.reading)


class Counting(Method):
    name = "instructions"
    first_look = least_rounds = 2

    def _measure(self, calls: int | None, case: Case) -> Measured:
        return Measured([case.count_instructions(calls)])


class Together(Method):
    name = "together"

    def __init__(self, alone: Sequence[Watched], *, is_careful: bool) -> None:
        """``alone`` is a run of each side by itself. Care means checking against such runs."""
        self._alone, self._is_careful = alone, is_careful
        self._were_disturbed: list[bool] = []

    def take_round(self, sides: Sequence[Contestant], number: int) -> None:
        cores, order = allowed_cpus(), in_turn(sides, number)
        try:
            found = watch_closely(
                [(side.case, side.calls) for side in order],
                core=cores[(number - 1) // 2 % len(cores)],
            )
        except (NightbenchError, OSError) as error:
            raise UnsoundError(f"two copies at once failed ({describe(error)})") from None
        for side, watched in zip(order, found, strict=True):
            side.record(side.case.measured(watched.reading))
        self._were_disturbed.append(any(map(_is_disturbed, in_turn(found, number), self._alone)))
        is_judged = self._is_careful and number >= _ROUNDS_TO_JUDGE
        if is_judged and statistics.fmean(self._were_disturbed) > 0.5:
            raise UnsoundError("two copies at once hold each other up")

    def confirm(self, sides: Sequence[Contestant], differences: Sequence[Difference]) -> None:
        """Sharing a core can hide a slowdown, as of work that has outgrown the cache.

        So runs alone are repeated for as long as each shows more than the answer allows.
        """
        timed = [each for each in differences if each.measurement.metric == "wall_time"]
        if not self._is_careful or not timed or timed[0].verdict == "slower":
            return
        allowed = max(timed[0].slowdown.high, math.log1p(timed[0].threshold))
        first, second = self._alone
        for number in range(1, _CONTRADICTIONS + 1):
            if second.own_s <= first.own_s * math.exp(allowed):
                return
            try:
                order = in_turn(sides, number)
                again = [watch([(side.case, side.calls)])[0] for side in order]
            except (NightbenchError, OSError) as error:
                raise UnsoundError(f"it failed once ({describe(error)})") from None
            first, second = in_turn(again, number)
        raise UnsoundError("it is slower alone than beside the other revision")


def in_turn(pair: Sequence[Item], number: int) -> Sequence[Item]:
    """Reversing every other round keeps either from always running first."""
    return pair if number % 2 else pair[::-1]


def _is_disturbed(together: Watched, alone: Watched) -> bool:
    slack_s = _UNCERTAINTY_S / together.reading.calls
    added_wait_s = together.blocked_s - alone.blocked_s
    return (
        together.own_s > _MOST_INFLATION * alone.own_s + slack_s
        or added_wait_s > _MOST_ADDED_WAIT * alone.own_s + slack_s
    )
