"""Starts timed parts at one moment, and finds what each would take with a core to itself.

Whatever slows the machine then slows them alike (Bulej et al., "Duet benchmarking", 2020).
This is for commands, and for functions that work in several threads or processes.

Blocked time is sampled every millisecond, so a short sleep is harder to see under heavy load.
"""

import os
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from nightbench.benchmarks.activity import Activity, Tracker
from nightbench.benchmarks.case import Case
from nightbench.benchmarks.reading import Reading, StartedCommand, StartedFunction
from nightbench.cores import allowed_cpus
from nightbench.errors import NightbenchError

Started = StartedCommand | StartedFunction

_LOOK_INTERVAL_S = 0.001
_MISSED_CPU = 1.05
_LEAST_GAPS = 20
_MOST_REPEATS = 6


class Watched(NamedTuple):
    reading: Reading
    activity: Activity


def watch(
    parts: Sequence[tuple[Case, int | None]],
    *,
    core: int | None = None,
    reads_files: bool = False,
    environment: Mapping[str, str] | None = None,
    patience_s: float | None = None,
) -> list[Watched]:
    """Run each case with its number of calls. They start in this order, on ``core``.

    A reading's wall time is the time spent running or blocked, without the wait for a core.
    """
    for case, _ in parts:
        case.prepare()
    with ExitStack() as stack:
        options: dict[str, Any] = {
            "environment": environment,
            "patience_s": patience_s,
            "is_watched": True,
        }
        runs = [stack.enter_context(case.started(calls=n, **options)) for case, n in parts]
        trackers = {run: Tracker(run.mark, run.strangers, reads_files=reads_files) for run in runs}
        if core is not None:
            stack.enter_context(_keeping_off(core))
            for tracker in trackers.values():
                tracker.pin(core)
        activities = _follow(trackers)
        readings = _finish(runs)
    return [Watched(_combine(*both), both[1]) for both in zip(readings, activities, strict=True)]


def watch_closely(
    parts: Sequence[tuple[Case, int | None]], core: int, patience_s: float | None = None
) -> list[Reading]:
    """Return the mean of as many runs as it takes to see a wait of a tenth of the work.

    On an overloaded machine the watcher seldom gets to look. Most single runs would then show no
    wait and a few a long one, which a comparison would drop as outliers.
    """
    runs: list[list[Reading]] = []
    gaps = 0.0
    while gaps < _LEAST_GAPS and len(runs) < _MOST_REPEATS:
        watched = watch(parts, core=core, patience_s=patience_s)
        runs.append([reading for reading, _ in watched])
        gaps += min(found.sample.wall_s * found.calls / seen.gap_s for found, seen in watched)
    return [_mean(of_part) for of_part in zip(*runs, strict=True)]


def _mean(readings: Sequence[Reading]) -> Reading:
    sample = replace(
        readings[0].sample,
        wall_s=statistics.fmean(reading.sample.wall_s for reading in readings),
        cpu_s=statistics.fmean(reading.sample.cpu_s for reading in readings),
    )
    return replace(readings[0], sample=sample)


@contextmanager
def _keeping_off(core: int) -> Iterator[None]:
    """The watching thread leaves the core to the work, if there is another."""
    allowed = set(allowed_cpus())
    os.sched_setaffinity(0, allowed - {core} or allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _follow(trackers: dict[Started, Tracker]) -> list[Activity]:
    activities: dict[Started, Activity] = {}
    last_looks: dict[Started, tuple[float, bool]] = {}
    for run in trackers:
        run.go()
        last_looks[run] = time.perf_counter(), False
    while len(activities) < len(trackers):
        time.sleep(_LOOK_INTERVAL_S)
        for run in trackers.keys() - activities.keys():
            now, is_blocked = time.perf_counter(), trackers[run].look()
            is_done = run.is_done()  # Asked second, since work that is done looks blocked.
            then, was_blocked = last_looks[run]
            trackers[run].add_gap(now - then, (was_blocked + (is_blocked > is_done)) / 2)
            last_looks[run] = now, is_blocked
            if is_done:
                activities[run] = trackers[run].finish()
    return [activities[run] for run in trackers]


def _finish(runs: Sequence[Started]) -> list[Reading]:
    """All run to their end even if one fails, so that none leaves a lock or half a file behind."""
    readings, errors = [], []
    for run in runs:
        try:
            readings.append(run.finish())
        except NightbenchError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return readings


def _combine(reading: Reading, activity: Activity) -> Reading:
    cpu_s, seen_s = reading.sample.cpu_s, activity.cpu_s / reading.calls
    # A process is told of the children that it has waited for, and not of a pool that lives on.
    if activity.cpu_s > _MISSED_CPU * cpu_s * reading.calls + _LOOK_INTERVAL_S:
        cpu_s = seen_s
    own_s = cpu_s + activity.blocked_s / reading.calls
    return replace(
        reading, sample=replace(reading.sample, wall_s=own_s, cpu_s=cpu_s, other_cpu_s=0)
    )
