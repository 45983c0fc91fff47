"""Chooses the method of a contest, from a run of each revision by itself."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from nightbench.benchmarks.activity import can_watch
from nightbench.benchmarks.case import Case
from nightbench.benchmarks.counting import CALM_POOLS
from nightbench.benchmarks.watching import Watched, watch
from nightbench.comparison.contestant import Contestant
from nightbench.comparison.contests import Contest
from nightbench.comparison.methods import Counting, Method, Together, Turns, WatchedTurns
from nightbench.cores import usable_cores

_TIMES = ("wall_time", "cpu_time")
_SHORTEST_SAMPLE_S, _LONGEST_SAMPLE_S = 0.15, 2.0
_MOST_OVERLAP = 0.04
_MOST_RUNNABLE = 1.6
_LOST_OVERLAP = 0.2
_STARVED = 1.5
_MOSTLY = 0.5
_MEMORY_SHARE = 0.8
_ALIKE = 2
_CGROUP_MEMORY_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Choice:
    method: Method
    note: str | None = None
    is_blind: bool = False
    """Whether a slowdown may be there that this machine cannot show."""


def choose_method(contest: Contest, sides: Sequence[Contestant]) -> Choice:
    settings = contest.benchmark.settings
    is_timed = contest.metric in _TIMES and not settings.writes_results
    turns = Turns(is_timed=is_timed)
    if any(side.is_broken for side in sides) or settings.writes_results:
        return Choice(turns)
    if contest.method == "instructions":
        _fix_counted_calls(sides)
        return Choice(Counting())
    if contest.method == "turns" or not is_timed:
        return Choice(turns)
    if not can_watch():
        return by_turns(turns, "this system does not tell what a thread waits for")
    began = time.monotonic()
    alone = [found for side in sides if (found := side.attempt(_run_alone))]
    if len(alone) < len(sides):
        return Choice(turns)
    if any(each.reading.prepares_each_call for each in alone):
        return by_turns(turns, "it is set up again before each call")
    needs_clock, collides = _needs_the_clock(contest, alone), _would_collide(contest, alone)
    if contest.method == "auto" and needs_clock and _hides_lost_parallelism(alone):
        why = "B works less in parallel, and the machine had no free core to show the cost."
        return Choice(turns, why, is_blind=True)
    if contest.method == "auto" and needs_clock:
        return by_turns(turns, needs_clock)
    if contest.method == "auto" and collides:
        _fix_timed_calls(sides, alone, 0.0)
        return by_turns(WatchedTurns(), collides)
    # A process that is slow to start should then measure for longer.
    start_up_s = (time.monotonic() - began) / 8
    _fix_timed_calls(sides, alone, min(max(_SHORTEST_SAMPLE_S, start_up_s), _LONGEST_SAMPLE_S))
    note = needs_clock and f"The method together may hide a slowdown, since {needs_clock}."
    return Choice(Together(alone, is_careful=contest.method == "auto"), note)


def by_turns(method: Method, reason: str) -> Choice:
    return Choice(method, f"Measured by turns, since {reason}.")


def _run_alone(case: Case) -> Watched:
    """Idle thread pools are told not to spin, which would look like work on several cores."""
    (found,) = watch([(case, None)], reads_files=True, environment=CALM_POOLS)
    if found.reading.calls > 1 and not case.benchmark.settings.calls:
        # That run also searched for its number of calls.
        (found,) = watch([(case, found.reading.calls)], reads_files=True, environment=CALM_POOLS)
    return found


def _needs_the_clock(contest: Contest, alone: Sequence[Watched]) -> str | None:
    """Why time on one core would not be the time that the work takes."""
    if contest.benchmark.settings.gpu or any(each.activity.uses_gpu for each in alone):
        return "it uses a GPU"
    for activity in (each.activity for each in alone):
        overlaps = activity.overlap_s > _MOST_OVERLAP * activity.cpu_s
        if usable_cores() > 1 and (overlaps or activity.mean_runnable > _MOST_RUNNABLE):
            return "it works on several cores"
    if all(each.blocked_s > _MOSTLY * each.own_s for each in alone):
        return "it mostly waits"
    return None


def _hides_lost_parallelism(alone: Sequence[Watched]) -> bool:
    first, second = (each.activity for each in alone)
    before, after = (each.overlap_s / max(each.cpu_s, 1e-9) for each in (first, second))
    was_starved = first.ready_s > _STARVED * (first.cpu_s - first.overlap_s)
    return was_starved and before - after > _LOST_OVERLAP


def _would_collide(contest: Contest, alone: Sequence[Watched]) -> str | None:
    first, second = (each.activity for each in alone)
    if first.uses_network or second.uses_network:
        return "it uses a port or a server"
    if shared := first.written & second.written:
        return f"both revisions write to {min(shared)}"
    if contest.benchmark.settings.prepare:
        return "its prepare command may reset something that both revisions use"
    if any(each.blocked_s > _MOSTLY * each.own_s for each in alone):
        return "one revision mostly waits"
    needed_bytes = sum(each.reading.sample.peak_memory_bytes for each in alone)
    if needed_bytes > _MEMORY_SHARE * _available_bytes():
        return "it would not fit in memory twice"
    return None


def _available_bytes() -> int:
    available = psutil.virtual_memory().available
    for name in _CGROUP_MEMORY_LIMITS:
        with suppress(OSError, ValueError):  # No such file, or a limit of "max".
            limit = int(Path("/sys/fs/cgroup", name).read_text())
            available = min(available, limit - psutil.Process().memory_info().rss)
    return available


def _fix_timed_calls(
    sides: Sequence[Contestant], alone: Sequence[Watched], sample_s: float
) -> None:
    if not sides[0].case.is_function:
        return
    is_free = not sides[0].case.benchmark.settings.calls
    counts = [
        max(each.reading.calls, math.ceil(sample_s / max(each.own_s, 1e-9)))
        if is_free and not each.reading.has_fixed_calls
        else each.reading.calls
        for each in alone
    ]
    _share_calls(sides, counts)


def _fix_counted_calls(sides: Sequence[Contestant]) -> None:
    if sides[0].case.is_function:
        _share_calls(sides, [side.attempt(Case.steady_calls) or 1 for side in sides])


def _share_calls(sides: Sequence[Contestant], counts: Sequence[int]) -> None:
    """Equal numbers, since a later call may cost more or less, unless one would take far longer."""
    are_alike = max(counts) <= _ALIKE * min(counts)
    for side, count in zip(sides, counts, strict=True):
        side.calls = min(counts) if are_alike else count
