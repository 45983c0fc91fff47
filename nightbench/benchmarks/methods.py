"""The ways of measuring one round of a pair, and the choice among them.

``cases`` are always the base's and the head's, in that order.

``auto`` first watches each revision alone. It takes turns if the work uses several cores, a GPU, a
port, a shared file or a ``prepare`` command, would not fit in memory twice, or is a command that
mostly waits. It starts again by turns if two copies fail or hold each other up, or if the head is
slower alone than beside the base. A loss of parallelism is inconclusive if no core is free.
"""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import psutil

from nightbench.benchmarks.activity import Activity
from nightbench.benchmarks.case import Case
from nightbench.benchmarks.counting import CALM_POOLS
from nightbench.benchmarks.reading import Reading
from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.slices import (
    CALLS_FOR_A_MEAN,
    Survey,
    plan_slices,
    share_calls,
    time_slices,
)
from nightbench.benchmarks.watching import Watched, watch, watch_closely
from nightbench.cores import allowed_cpus, usable_cores
from nightbench.errors import NightbenchError, describe

Item = TypeVar("Item")

_SHORTEST_SAMPLE_S, _LONGEST_SAMPLE_S = 0.15, 2.0
_LONG_CALL_S = 0.02
_MOST_OVERLAP = 0.04
_MOST_RUNNABLE = 1.6
_LOST_OVERLAP = 0.2
_STARVED = 1.5
_MOSTLY = 0.5
_MEMORY_SHARE = 0.8
_CGROUP_MEMORY_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")
_ROUNDS_TO_JUDGE = 3
_USUAL_ROUNDS = 4
_MOST_INFLATION = 1.6
_MOST_ADDED_WAIT = 0.15
_UNCERTAINTY_S = 0.005
_CONTRADICTIONS = 6
_LEAST_HIDDEN = 0.1
_LEAST_MEAN_EXCESS = 0.02
_LEAST_PATIENCE_S, _PATIENCE_FACTOR = 10.0, 5


class UnsoundError(Exception):
    """The two revisions cannot be measured together. The message says why."""


class Turns:
    """Measures one side after the other, each with the machine to itself."""

    name = "turns"

    def __init__(self, reason: str | None = None, calls: Sequence[int | None] = (None, None)):
        self.note = reason and f"Measured by turns, since {reason}."
        self.may_hide_slowdown = False
        self._calls = calls

    def measure(self, case: Case, side: int) -> Measured:
        if case.benchmark.settings.writes_results:
            return case.measure_once()
        return case.measured(case.take_reading(calls=self._calls[side]))


class TurnsOnOneCore(Turns):
    """Takes turns with work on one core, and leaves out its wait for that core.

    The sides would collide, so each gets a fresh process, with no server left running beside it.
    """

    def __init__(self, reason: str, alone: Callable[[Case, int, int], Reading]) -> None:
        super().__init__(reason)
        self._alone = alone

    def measure(self, case: Case, side: int) -> Measured:
        return case.measured(self._alone(replace(case, server=None), side, allowed_cpus()[-1]))


class Counting(Turns):
    name = "instructions"

    def __init__(self, calls: Sequence[int]) -> None:
        super().__init__(calls=share_calls(calls))

    def measure(self, case: Case, side: int) -> Measured:
        return Measured([case.count_instructions(self._calls[side])])


class Together:
    """Measures both sides on one core. If careful, it checks that against runs of each alone."""

    name = "together"
    may_hide_slowdown = False

    def __init__(self, alone: Sequence[Reading], start_up_s: float, is_careful: bool) -> None:
        self.note: str | None = None
        self.shares_machine = False
        """True if other pairs may run on the other cores meanwhile."""
        self._alone, self._is_careful = list(alone), is_careful
        # One copy may wait for ever for a lock that the other's set-up holds.
        self._patience_s = max(_LEAST_PATIENCE_S, _PATIENCE_FACTOR * start_up_s)
        self._were_disturbed: list[bool] = []
        self._log_ratios: list[float] = []

    def take_round(self, cases: Sequence[Case], number: int, core: int) -> list[Measured]:
        try:
            readings = in_turn(self._both(cases, number, core), number)
            if self._is_careful:
                self._check(cases, readings, core)
        except (NightbenchError, OSError) as error:
            raise UnsoundError(f"two copies at once failed ({describe(error)})") from None
        return [case.measured(reading) for case, reading in zip(cases, readings, strict=True)]

    def alone(self, case: Case, side: int, core: int) -> Reading:
        raise NotImplementedError

    def _both(self, cases: Sequence[Case], number: int, core: int) -> Sequence[Reading]:
        """Return the readings in the order in which the sides started."""
        raise NotImplementedError

    def _check(self, cases: Sequence[Case], readings: Sequence[Reading], core: int) -> None:
        for side, reading in enumerate(readings):
            # The whole machine may have slowed down since, so a suspect runs alone again.
            if _is_disturbed(reading, self._alone[side]):
                self._alone[side] = self.alone(cases[side], side, core)
        self._were_disturbed.append(any(map(_is_disturbed, readings, self._alone)))
        rounds = len(self._were_disturbed)
        if rounds >= _ROUNDS_TO_JUDGE and all(self._were_disturbed[-_ROUNDS_TO_JUDGE:]):
            raise UnsoundError("two copies at once hold each other up")
        self._log_ratios.append(_log_ratio(readings))
        if rounds == 2:
            self._confirm(cases, core)

    def _confirm(self, cases: Sequence[Case], core: int) -> None:
        """Sharing a core can hide a slowdown, as of work that has outgrown the cache.

        So runs alone are repeated for as long as each shows much more than the rounds do.
        """
        margin = math.log1p(max(cases[1].benchmark.settings.threshold or 0, _LEAST_HIDDEN))
        seen = statistics.fmean(self._log_ratios)
        if min(self._log_ratios) > 2 * margin:  # It is slower either way.
            return
        alone: Sequence[Reading] = self._alone
        for number in range(1, _CONTRADICTIONS + 1):
            if _log_ratio(alone) <= max(seen, 0) + margin:
                return
            again = [self.alone(cases[side], side, core) for side in in_turn((0, 1), number)]
            alone = in_turn(again, number)
        raise UnsoundError("it is slower alone than beside the other revision")


class Sliced(Together):
    """Alternates short slices of a function that works in one thread."""

    def __init__(self, surveys: Sequence[Survey], is_careful: bool) -> None:
        start_up_s = max(found.start_up_s for found in surveys)
        super().__init__([found.reading for found in surveys], start_up_s, is_careful)
        self._surveys = surveys
        self._is_long = surveys[1].is_uneven
        self._mean_excess = 0.0
        is_fixed = any(found.fixed_calls for found in surveys)
        is_cold = not (is_fixed or any(found.needs_warm_up for found in surveys))
        self._options: dict[str, Any] = {"has_fixed_calls": is_fixed, "is_cold": is_cold}
        self._at_once = all(
            found.reading.sample.cpu_s > _LONG_CALL_S
            and not (found.takes_locks or found.reading.prepares_each_call)
            and _blocked_s(found.reading) < _MOST_ADDED_WAIT * found.reading.sample.cpu_s
            for found in surveys
        )

    def alone(self, case: Case, side: int, core: int) -> Reading:
        plan = self._plans()[side]
        return time_slices([case], [plan], core, **self._options)[0]

    def _both(self, cases: Sequence[Case], number: int, core: int) -> Sequence[Reading]:
        plans = self._plans()
        if self._at_once and not self._options["has_fixed_calls"]:
            plans = [plan[:1] for plan in plans]
        readings = time_slices(
            in_turn(cases, number),
            in_turn(plans, number),
            core,
            at_once=self._at_once,
            patience_s=self._patience_s,
            **self._options,
        )
        if self._is_long:
            # Long rounds go on only while the head's slow calls cost more than the base's.
            base, head = in_turn(readings, number)
            self._mean_excess += _mean_excess(head) - _mean_excess(base) - _LEAST_MEAN_EXCESS
            self._is_long = self._mean_excess > 0
        return readings

    def _plans(self) -> list[list[int]]:
        least_calls = CALLS_FOR_A_MEAN if self._is_long else 0
        return plan_slices(self._surveys, least_calls, len(self._log_ratios) >= _USUAL_ROUNDS)


class Simultaneous(Together):
    """Runs both sides at one moment, while their threads are watched from outside."""

    def __init__(
        self,
        alone: Sequence[Reading],
        calls: Sequence[int | None],
        start_up_s: float,
        is_careful: bool,
    ) -> None:
        super().__init__(alone, start_up_s, is_careful)
        self._calls = calls

    def alone(self, case: Case, side: int, core: int) -> Reading:
        return watch_closely([(case, self._calls[side])], core)[0]

    def _both(self, cases: Sequence[Case], number: int, core: int) -> Sequence[Reading]:
        parts = list(zip(cases, self._calls, strict=True))
        return watch_closely(in_turn(parts, number), core, self._patience_s)


Method = Turns | Together


def in_turn(pair: Sequence[Item], number: int) -> Sequence[Item]:
    """Return the pair, reversed in every other round, so that neither always starts first."""
    return pair if number % 2 else pair[::-1]


def choose_from_surveys(cases: Sequence[Case], surveys: Sequence[Survey]) -> Method | None:
    """Return the method of a function that works in one thread, and None for any other."""
    settings = cases[1].benchmark.settings
    if settings.gpu or any(found.uses_gpu or not found.is_single_threaded for found in surveys):
        return None
    method = Sliced(surveys, is_careful=settings.method == "auto")
    peaks = [found.reading.sample.peak_memory_bytes for found in surveys]
    collision = _collision(cases, surveys, peaks)
    if collision and settings.method == "auto":
        return TurnsOnOneCore(collision, method.alone)
    trees = tuple(f"{case.benchmark.revision.tree}/" for case in cases if case.benchmark.revision)
    # Two benchmarks of one checkout may write the same file in it, or in a suite's cache.
    writes = any(path.startswith(trees) for found in surveys for path in found.written)
    writes |= bool(cases[1].benchmark.preparation) and any(found.written for found in surveys)
    is_large = sum(peaks) * usable_cores() > _MEMORY_SHARE * _available_bytes()
    takes_locks = any(found.takes_locks for found in surveys)
    method.shares_machine = not (collision or writes or is_large or takes_locks)
    return method


def run_alone(case: Case, survey: Survey | None) -> Watched:
    """Watch one side. Idle thread pools must not spin, or they would look like parallel work."""
    calls = None
    if survey:
        calls = survey.fixed_calls or math.ceil(_SHORTEST_SAMPLE_S / 3 / survey.spent_s)
    return watch([(case, calls)], reads_files=True, environment=CALM_POOLS)[0]


def choose_from_watching(
    cases: Sequence[Case],
    alone: Sequence[Watched],
    surveys: Sequence[Survey],
    began: float,
) -> Method:
    """Return the method of a command, or of a function with several threads or processes."""
    is_auto = cases[1].benchmark.settings.method == "auto"
    readings, activities = zip(*alone, strict=True)
    is_uneven = bool(surveys) and surveys[1].is_uneven
    for_a_mean = [CALLS_FOR_A_MEAN if is_uneven else None] * 2
    if any(reading.prepares_each_call for reading in readings):
        return Turns("its threads are set up again before each call", for_a_mean)
    needs_clock = _needs_the_clock(cases[1], readings, activities)
    if is_auto and needs_clock:
        turns = Turns(needs_clock, for_a_mean)
        if _hides_lost_parallelism(activities):
            turns.may_hide_slowdown = True
            turns.note = "The head works less in parallel, and no core was free to show the cost."
        return turns
    # A process that is slow to start should then measure for longer.
    start_up_s = time.monotonic() - began
    sample_s = min(max(_SHORTEST_SAMPLE_S, start_up_s / 8), _LONGEST_SAMPLE_S)
    counts = [
        found.fixed_calls or max(math.ceil(sample_s / found.spent_s), for_a_mean[0] or 1)
        for found in surveys
    ]
    calls = share_calls(counts) if counts else [None, None]
    method = Simultaneous(readings, calls, start_up_s, is_careful=is_auto)
    peaks = [reading.sample.peak_memory_bytes for reading in readings]
    collision = _collision(cases, activities, peaks) or _collision(cases, surveys, peaks)
    if not collision and any(map(_mostly_waits, readings)):
        collision = "one revision mostly waits"
    if is_auto and collision:
        return TurnsOnOneCore(collision, method.alone)
    method.note = needs_clock and f"The method together may hide a slowdown, since {needs_clock}."
    return method


def _needs_the_clock(
    case: Case, readings: Sequence[Reading], activities: Sequence[Activity]
) -> str | None:
    """Return why the time on one core would not be the time that the work takes."""
    if case.benchmark.settings.gpu or any(activity.uses_gpu for activity in activities):
        return "it uses a GPU"
    for activity in activities:
        overlaps = activity.overlap_s > _MOST_OVERLAP * activity.cpu_s
        if usable_cores() > 1 and (overlaps or activity.mean_runnable > _MOST_RUNNABLE):
            return "it works on several cores"
    return "it mostly waits" if all(map(_mostly_waits, readings)) else None


def _hides_lost_parallelism(activities: Sequence[Activity]) -> bool:
    before, after = (seen.overlap_s / max(seen.cpu_s, 1e-9) for seen in activities)
    base = activities[0]
    was_starved = base.ready_s > _STARVED * (base.cpu_s - base.overlap_s)
    return was_starved and before - after > _LOST_OVERLAP


def _collision(
    cases: Sequence[Case], seen: Sequence[Survey | Activity], peaks: Sequence[int]
) -> str | None:
    """Return why the two sides cannot be alive at the same time."""
    if any(side.uses_network for side in seen):
        return "it uses a port or a server"
    if seen and (shared := seen[0].written & seen[1].written):
        return f"both revisions write to {min(shared)}"
    if cases[1].benchmark.settings.prepare:
        return "its prepare command may reset something that both revisions use"
    if sum(peaks) > _MEMORY_SHARE * _available_bytes():
        return "it would not fit in memory twice"
    return None


def _available_bytes() -> int:
    available = psutil.virtual_memory().available
    for name in _CGROUP_MEMORY_LIMITS:
        with suppress(OSError, ValueError):  # No such file, or a limit of "max".
            limit = int(Path("/sys/fs/cgroup", name).read_text())
            available = min(available, limit - psutil.Process().memory_info().rss)
    return available


def _is_disturbed(together: Reading, alone: Reading) -> bool:
    slack_s, alone_s = _UNCERTAINTY_S / together.calls, alone.sample.wall_s
    return (
        together.sample.wall_s > _MOST_INFLATION * alone_s + slack_s
        or _blocked_s(together) - _blocked_s(alone) > _MOST_ADDED_WAIT * alone_s + slack_s
    )


def _blocked_s(reading: Reading) -> float:
    return max(0.0, reading.sample.wall_s - reading.sample.cpu_s)


def _mostly_waits(reading: Reading) -> bool:
    return _blocked_s(reading) > _MOSTLY * reading.sample.wall_s


def _mean_excess(reading: Reading) -> float:
    return math.log((reading.mean_s or reading.sample.wall_s) / reading.sample.wall_s)


def _log_ratio(readings: Sequence[Reading]) -> float:
    base, head = (max(reading.sample.wall_s, 1e-10) for reading in readings)
    return math.log(head / base)
