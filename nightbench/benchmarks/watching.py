"""Starts the timed parts of cases at one moment, and finds what each would take with a core alone.

Whatever slows the machine then slows them alike (Bulej et al., "Duet benchmarking", 2020).
"""

import os
import select
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from nightbench.benchmarks.activity import Activity, Tracker, running_processes
from nightbench.benchmarks.case import Case
from nightbench.benchmarks.reading import Reading, Started
from nightbench.cores import allowed_cpus
from nightbench.errors import NightbenchError

_LOOK_INTERVAL_S = 0.001
_LEAST_PATIENCE_S = 5.0
_PATIENCE_FACTOR = 3
_MISSED_CPU = 1.05
_LEAST_GAPS = 20
_MOST_REPEATS = 6


@dataclass(frozen=True)
class Watched:
    reading: Reading
    """Its wall time is the time spent running or blocked, without the wait for a core."""
    activity: Activity

    @property
    def own_s(self) -> float:
        return self.reading.sample.wall_s

    @property
    def blocked_s(self) -> float:
        """Of one call."""
        return self.activity.blocked_s / self.reading.calls


def watch(
    parts: Sequence[tuple[Case, int | None]],
    *,
    core: int | None = None,
    reads_files: bool = False,
    environment: Mapping[str, str] | None = None,
) -> list[Watched]:
    """Each part is a case and its number of calls. They start in this order, on ``core``."""
    for case, _ in parts:
        case.prepare()
    strangers = running_processes()
    with ExitStack() as stack:
        runs = [stack.enter_context(_started(*part, environment or {})) for part in parts]
        if core is not None:
            stack.enter_context(_keeping_off(core))
            for run in runs:
                os.sched_setaffinity(run.started.launch.pid, {core})
        were_ready = _get_ready(runs)
        trackers = [
            Tracker(run.started.launch.mark, strangers, reads_files=reads_files) for run in runs
        ]
        activities = _follow(dict(zip(runs, trackers, strict=True)))
        readings = _finish(runs)
    if not were_ready:
        raise NightbenchError("one copy could not start until the other had finished")
    return [_combine(*each) for each in zip(readings, activities, strict=True)]


def watch_closely(parts: Sequence[tuple[Case, int | None]], core: int) -> list[Watched]:
    """The mean of as many runs as it takes to see a wait of a tenth of the work.

    On an overloaded machine the watcher seldom gets to look. Most single runs would then show no
    wait and a few a long one, which a comparison would drop as outliers.
    """
    runs: list[list[Watched]] = []
    gaps = 0.0
    while gaps < _LEAST_GAPS and len(runs) < _MOST_REPEATS:
        runs.append(watch(parts, core=core))
        gaps += min(each.own_s * each.reading.calls / each.activity.gap_s for each in runs[-1])
    return [_mean(of_part) for of_part in zip(*runs, strict=True)]


def _mean(runs: Sequence[Watched]) -> Watched:
    reading, activity = runs[0].reading, runs[0].activity
    sample = replace(
        reading.sample,
        wall_s=statistics.fmean(each.own_s for each in runs),
        cpu_s=statistics.fmean(each.reading.sample.cpu_s for each in runs),
    )
    blocked_s = statistics.fmean(each.activity.blocked_s for each in runs)
    return Watched(replace(reading, sample=sample), replace(activity, blocked_s=blocked_s))


class _Run:
    """A command's timed part is all of it. A function's process says where its timed part is."""

    def __init__(self, started: Started, orders: int, news: int) -> None:
        self.started = started
        self.is_function = started.answer_file is not None
        self._orders, self._news = orders, news
        self._heard = b""

    def go(self) -> None:
        if self.is_function:
            self.let_continue()
        else:
            self.started.launch.go()

    def let_continue(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self._orders, b"\n")

    def has_reached(self, point: bytes) -> bool:
        if self.is_function and select.select([self._news], [], [], 0)[0]:
            self._heard += os.read(self._news, 2)
        return point in self._heard or self.started.launch.has_ended()


@contextmanager
def _started(case: Case, calls: int | None, environment: Mapping[str, str]) -> Iterator[_Run]:
    (their_orders, orders), (news, their_news) = os.pipe(), os.pipe()
    try:
        pipes = (their_orders, their_news)
        with case.started(calls=calls, pipes=pipes, environment=environment) as started:
            yield _Run(started, orders, news)
    finally:
        for descriptor in (their_orders, orders, news, their_news):
            os.close(descriptor)


@contextmanager
def _keeping_off(core: int) -> Iterator[None]:
    """The watching thread leaves the core to the work, if there is another."""
    allowed = set(allowed_cpus())
    os.sched_setaffinity(0, allowed - {core} or allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _get_ready(runs: Sequence[_Run]) -> bool:
    """Import, set up and warm up the functions. False if one seems to wait for the other."""
    waiting = [run for run in runs if run.is_function]
    began, deadline = time.monotonic(), None
    for run in waiting:
        run.started.launch.go()
    while left := [run for run in waiting if not run.has_reached(b"r")]:
        now = time.monotonic()
        if deadline is None and len(left) < len(waiting):
            deadline = now + max(_LEAST_PATIENCE_S, _PATIENCE_FACTOR * (now - began))
        if deadline and now > deadline:
            return False
        time.sleep(2 * _LOOK_INTERVAL_S)
    return True


def _follow(trackers: dict[_Run, Tracker]) -> list[Activity]:
    activities: dict[_Run, Activity] = {}
    last_looks: dict[_Run, tuple[float, bool]] = {}
    for run in trackers:
        run.go()
        last_looks[run] = time.perf_counter(), False
    while len(activities) < len(trackers):
        time.sleep(_LOOK_INTERVAL_S)
        for run in trackers.keys() - activities.keys():
            now, is_blocked = time.perf_counter(), trackers[run].look()
            is_done = run.has_reached(b"d")  # Asked second, since work that is done looks blocked.
            then, was_blocked = last_looks[run]
            trackers[run].add_gap(now - then, (was_blocked + (is_blocked > is_done)) / 2)
            last_looks[run] = now, is_blocked
            if is_done:
                activities[run] = trackers[run].finish()
                run.let_continue()
    return [activities[run] for run in trackers]


def _finish(runs: Sequence[_Run]) -> list[Reading]:
    """All run to their end even if one fails, so that none leaves a lock or half a file behind."""
    readings, errors = [], []
    for run in runs:
        try:
            readings.append(run.started.finish())
        except NightbenchError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return readings


def _combine(reading: Reading, activity: Activity) -> Watched:
    cpu_s, seen_s = reading.sample.cpu_s, activity.cpu_s / reading.calls
    # A process is told of the children that it has waited for, and not of a pool that lives on.
    if activity.cpu_s > _MISSED_CPU * cpu_s * reading.calls + _LOOK_INTERVAL_S:
        cpu_s = seen_s
    own_s = cpu_s + activity.blocked_s / reading.calls
    sample = replace(reading.sample, wall_s=own_s, cpu_s=cpu_s, other_cpu_s=0.0)
    return Watched(replace(reading, sample=sample), activity)
