"""Times a function that works in one thread, in slices of about a millisecond.

The base's and the head's workers share a core and take turns in the order ABBA, so that whatever
slows the machine slows both. Each worker takes its own wait for the core off a slice's time.
"""

import math
import os
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.reading import Reading
from nightbench.benchmarks.servers import Message, Worker, receive_all
from nightbench.measure import Sample

CALLS_FOR_A_MEAN = 100
"""So many calls show one that is slow every 50th time."""

_SLICE_S = 0.001
_SURVEY_S, _SURVEY_SLICES = 0.01, 10
_SIDE_S = 0.04
"""A round has fewer slices if those of one side would take longer than this."""
_FEWEST_SLICES, _MOST_SLICES = 2, 16
_MORE_SLICES = 3
_LEAST_TIMED_SHARE = 0.25
_VERY_LONG_CALL_S = 1.0
_SAME_TIME = 0.05
_MEAN_S = 1.0
_LONGEST_FOR_A_MEAN_S = 0.015
_OUTLIER = 2.0
_UNEVEN_SHARE = 0.03
_OTHER_THREADS_SHARE = 0.02
_ALIKE = 2
_SHORTEST_S = 1e-10


@dataclass(frozen=True)
class Survey:
    """What a run of one side by itself shows about how a function can be measured."""

    reading: Reading
    spent_s: float
    """The time that a call costs, with the set-up before it."""
    start_up_s: float
    fixed_calls: int | None
    """The calls that a process must make, if it may not make more."""
    is_single_threaded: bool
    is_uneven: bool
    """True if a few slow calls took a share of the time, which a median would hide."""
    uses_network: bool
    uses_gpu: bool
    takes_locks: bool
    written: frozenset[str]

    @property
    def needs_warm_up(self) -> bool:
        """False for a very long call that takes as long the first time as later."""
        first_s, later_s = self.reading.first_call_s or 0.0, self.reading.sample.wall_s
        return later_s < _VERY_LONG_CALL_S or abs(first_s / later_s - 1) > _SAME_TIME


def survey(case: Case, *, seeks_slow_calls: bool) -> Survey:
    """Run the function alone. Only the head needs the long search for rare slow calls."""
    case.prepare()
    began = time.monotonic()
    with case.worker(survey=True) as worker:
        start_up_s = time.monotonic() - began
        fixed = worker.ready["calls"] if worker.ready["is_fixed"] else None
        steps = _split(fixed) if fixed else [1]
        reply = _run(worker, steps)
        spent_s = _spent_s(reply)
        if not fixed and spent_s >= _SIDE_S:
            fixed = 1 if worker.ready["is_cold"] else None
        elif not fixed:
            steps, reply = _fill_survey(worker, spent_s, seeks_slow_calls)
        summary = worker.finish()
    reading = _reading(worker, steps, reply, summary)
    times = [own_s for own_s, _, _ in reply["slices"]]
    usual_s = reading.sample.wall_s
    excess_s = sum(own_s - usual_s for own_s in times if own_s > _OUTLIER * usual_s)
    others_share = reply["other_threads_s"] / (_spent_s(reply) * reading.calls)
    is_cheap = not fixed and _spent_s(reply) <= _LONGEST_FOR_A_MEAN_S
    return Survey(
        reading,
        _spent_s(reply),
        start_up_s,
        fixed,
        is_single_threaded=others_share < _OTHER_THREADS_SHARE and not summary["has_processes"],
        is_uneven=is_cheap and excess_s > _UNEVEN_SHARE * usual_s * len(times),
        written=frozenset(summary["written"]),
        **{key: summary[key] for key in ("uses_network", "uses_gpu", "takes_locks")},
    )


def plan_slices(surveys: Sequence[Survey], least_calls: int, is_late: bool) -> list[list[int]]:
    """Return the calls in each slice of each side. Both get the same number of slices.

    A pair gets more slices in a late round, whose cost is mostly that of starting the servers,
    and if most of a slice goes to the set-up before each call.
    """
    if any(found.fixed_calls for found in surveys):
        totals = [found.fixed_calls or 1 for found in surveys]
        return [_split(total, min(totals)) for total in totals]
    sizes = share_calls([_calls_in_a_slice(found.spent_s) for found in surveys])
    slice_s = max(size * found.spent_s for size, found in zip(sizes, surveys, strict=True))
    count = min(max(_FEWEST_SLICES, 2 * round(_SIDE_S / slice_s / 2)), _MOST_SLICES)
    if is_late or surveys[1].reading.sample.wall_s < _LEAST_TIMED_SHARE * surveys[1].spent_s:
        count *= _MORE_SLICES if slice_s < _SIDE_S else 1
    count = 1 if slice_s > _VERY_LONG_CALL_S else count
    count = max(count, min(math.ceil(least_calls / min(sizes)), math.ceil(2 * _MEAN_S / slice_s)))
    return [[size] * count for size in sizes]


def share_calls(counts: Sequence[int]) -> list[int]:
    """Return equal counts, as later calls may cost more or less, unless one would take too long."""
    return [min(counts)] * len(counts) if max(counts) <= _ALIKE * min(counts) else list(counts)


def time_slices(
    cases: Sequence[Case],
    plans: Sequence[list[int]],
    core: int,
    *,
    at_once: bool = False,
    has_fixed_calls: bool = False,
    is_cold: bool = False,
    patience_s: float | None = None,
) -> list[Reading]:
    """Return each case's reading. The second's times are the first's times the median ratio.

    ``at_once`` leaves the taking of turns to the system, which can interrupt a long call.
    ``is_cold`` leaves the warm-up out.
    """
    for case in cases:
        case.prepare()
    # The first slice also copies the pages that a child shares with its server.
    extra = int(not has_fixed_calls and len(plans[0]) >= _MOST_SLICES // 2)
    with ExitStack() as stack:
        request: dict[str, Any] = {"patience_s": patience_s, **({"warmup": 0} if is_cold else {})}
        workers = [stack.enter_context(case.worker(**request)) for case in cases]
        pipes = []
        if len(workers) > 1 and not at_once:
            pipes = [str(worker.server.scratch / "turns") for worker in workers]
        for pipe in pipes:
            os.mkfifo(pipe)
            stack.callback(os.unlink, pipe)
            # Held open, or a byte would be lost if its writer ended before the reader began.
            stack.callback(os.close, os.open(pipe, os.O_RDWR))
        for side, (worker, plan) in enumerate(zip(workers, plans, strict=True)):
            slices = plan[:extra] + plan
            steps = _with_turns(slices, side) if pipes else slices
            worker.timeout_s *= len(workers) * len(plan)
            worker.send("slices", steps=steps, core=core, pipes=pipes[:: -1 if side else 1])
        replies = [{"slices": reply["slices"][extra:]} for reply in receive_all(workers)]
        readings = [
            _reading(worker, plan, reply, worker.finish())
            for worker, plan, reply in zip(workers, plans, replies, strict=True)
        ]
    if len(readings) > 1:
        first, pairs = readings[0].sample, list(zip(*(r["slices"] for r in replies), strict=True))
        wall_s, cpu_s = (
            value * math.exp(statistics.median(_log_ratio(a[at], b[at]) for a, b in pairs))
            for at, value in enumerate((first.wall_s, first.cpu_s))
        )
        sample = replace(readings[1].sample, wall_s=wall_s, cpu_s=cpu_s)
        readings[1] = replace(readings[1], sample=sample)
    return readings


def _with_turns(slices: list[int], side: int) -> list[int | str]:
    """Return one side's steps: its slices, and when to wait for the other and to pass the turn."""
    order = [owner for number in range(len(slices)) for owner in (number % 2, 1 - number % 2)]
    steps: list[int | str] = []
    for at, owner in enumerate(order):
        if at and owner != order[at - 1]:
            steps.append("wait" if owner == side else "pass")
        if owner == side:
            steps.append(slices[at // 2])
    return steps


def _fill_survey(worker: Worker, spent_s: float, is_long: bool) -> tuple[list[int], Message]:
    size = 1
    # One slow call must not decide the size, or the clock's own cost would count as the work's.
    while True:
        steps = [size] * min(max(_FEWEST_SLICES, round(_SURVEY_S / spent_s / size)), _SURVEY_SLICES)
        reply = _run(worker, steps)
        spent_s = min(max(spent, _SHORTEST_S) for _, _, spent in reply["slices"])
        if size * spent_s >= _SLICE_S / 2:
            break
        size = min(max(2 * size, _calls_in_a_slice(spent_s)), 1000 * size)
    spent_s = _spent_s(reply)
    if is_long and spent_s <= _LONGEST_FOR_A_MEAN_S:
        calls = min(CALLS_FOR_A_MEAN, _MEAN_S / spent_s)
        more = [size] * math.ceil(calls / size - len(steps))
        later = _run(worker, more)
        steps, reply = steps + more, {key: reply[key] + later[key] for key in reply}
    return steps, reply


def _run(worker: Worker, steps: list[int]) -> Message:
    worker.send("slices", steps=steps, core=None, pipes=[])
    return worker.receive()


def _reading(worker: Worker, steps: list[int], reply: Message, summary: Message) -> Reading:
    own, used, _ = zip(*reply["slices"], strict=True)
    own_s, cpu_s = (max(statistics.median(times), _SHORTEST_S) for times in (own, used))
    return Reading(
        Sample(own_s, cpu_s, summary["peak_memory"], 0.0),
        calls=sum(steps),
        first_call_s=max(summary["first_call_s"], _SHORTEST_S),
        mean_s=statistics.fmean(own, steps),
        prepares_each_call=worker.ready["prepares"],
        was_forked=worker.is_forked,
    )


def _spent_s(reply: Message) -> float:
    return max(float(statistics.median(spent for _, _, spent in reply["slices"])), _SHORTEST_S)


def _calls_in_a_slice(spent_s: float) -> int:
    return max(1, round(_SLICE_S / spent_s))


def _split(calls: int, most: int = _MOST_SLICES) -> list[int]:
    count = min(calls, most, _MOST_SLICES)
    return [calls // count + (number < calls % count) for number in range(count)]


def _log_ratio(first_s: float, second_s: float) -> float:
    return math.log(max(second_s, _SHORTEST_S) / max(first_s, _SHORTEST_S))
