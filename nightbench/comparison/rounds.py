"""Measures one parameter set in two revisions, until the difference is clear or time is up."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nightbench.benchmarks import counting
from nightbench.benchmarks.case import Case
from nightbench.benchmarks.installed_copies import refuse_installed_copy
from nightbench.comparison.choosing import Choice, by_turns, choose_method
from nightbench.comparison.contestant import Contestant
from nightbench.comparison.contests import Contest, Difference, Findings
from nightbench.comparison.methods import UnsoundError, WatchedTurns
from nightbench.comparison.ratios import Looks, estimate_slowdown
from nightbench.comparison.revisions import Revision
from nightbench.errors import NightbenchError
from nightbench.progress import log_progress
from nightbench.runtime.locks import measurement_lock

IsSettled = Callable[[Difference], bool]

_LEAST_COUNTING_S = 20.0
_log = logging.getLogger(__name__)


def _is_settled(difference: Difference) -> bool:
    return difference.conclusive and difference.slowdown.is_settled(difference.threshold)


def run_rounds(
    contest: Contest,
    first: Revision,
    second: Revision,
    is_settled: IsSettled = _is_settled,
    *,
    suite_from: Revision | None = None,
) -> Findings:
    """The benchmark's ``suite`` comes from ``suite_from``, or else from ``second``."""
    _log.info("Measuring %s at %s and %s", contest.name, first.commit.short, second.commit.short)
    for revision in (first, second):
        revision.take_suite(contest.benchmark, suite_from or second)
    notes = [
        f"{file} differs between the revisions. If it is the benchmark itself, list it under suite."
        for file in second.edited_files(contest.benchmark, first)
    ]
    before, after = (
        Contestant(contest, first, is_second=False),
        Contestant(contest, second, is_second=True),
    )
    with measurement_lock(contest.name):
        for side in (before, after):
            side.attempt(Case.set_up)
        after.attempt(partial(refuse_installed_copy, first=first, second=second))
        differences = _Rounds(contest, (before, after), is_settled).run()
        is_open = not all(each.conclusive for each in differences)
        if is_open and is_settled is _is_settled and _may_count(contest, differences[0]):
            ratio = _instruction_ratio(contest, before, after)
            differences = [replace(each, instruction_ratio=ratio) for each in differences]
    if after.skipped:
        return Findings(skipped=[after.skipped], newly_skipped=[contest.name] * bool(before.series))
    differences = [replace(each, notes=(*each.notes, *notes)) for each in differences]
    return Findings(
        differences,
        [*before.problems(after), *after.problems(before)],
        without_base=[each for key, each in after.series.items() if key not in before.series],
    )


class _Rounds:
    def __init__(
        self, contest: Contest, sides: Sequence[Contestant], is_settled: IsSettled
    ) -> None:
        self._contest, self._sides, self._is_settled = contest, sides, is_settled
        self._looks = Looks()
        self._deadline = time.monotonic() + contest.budget_s

    def run(self) -> list[Difference]:
        self._reseed()
        try:
            return self._run(choose_method(self._contest, self._sides))
        except UnsoundError as reason:
            choice = by_turns(WatchedTurns(), str(reason))
        _log.info("%s: %s", self._contest.name, choice.note)
        for side in self._sides:
            side.forget_rounds()
            side.attempt(Case.set_up)  # A collision may have spoilt what the first one made.
        return self._run(choice)

    def _run(self, choice: Choice) -> list[Difference]:
        method, sides = choice.method, self._sides
        on_progress = log_progress(f"Rounds of {self._contest.name}")
        began, done = time.monotonic(), 0
        while True:
            done += 1
            self._reseed()
            method.take_round(sides, done)
            on_progress(done, self._contest.rounds)
            if done == 1 and not sides[1].refuse_shared_build():
                sides[0].refuse_shared_build()
            if any(side.is_broken for side in sides):
                return []
            is_last = self._is_last(choice, done, (time.monotonic() - began) / done)
            if is_last or (not self._contest.rounds and Looks.is_due(done, method.first_look)):
                differences = self._look(choice, self._looks.share(is_last=is_last))
                if is_last or all(map(self._is_settled, differences)):
                    method.confirm(sides, differences)
                    return differences

    def _is_last(self, choice: Choice, done: int, round_s: float) -> bool:
        if self._contest.rounds:
            return done == self._contest.rounds
        # The default budget is for short benchmarks. A long one still gets one proper look.
        is_chosen = "budget_s" in self._contest.benchmark.settings.model_fields_set
        is_chosen |= self._contest.budget_s != self._contest.benchmark.settings.budget_s
        least = choice.method.least_rounds if is_chosen else choice.method.first_look
        return done >= least and time.monotonic() + round_s > self._deadline

    def _reseed(self) -> None:
        seed = random.randrange(10**8, 10**9)
        for side in self._sides:
            side.use_seed(seed)

    def _look(self, choice: Choice, share: float) -> list[Difference]:
        first, second = self._sides
        before, after = first.values(), second.values()
        shared = [key for key in before if key in after]
        return [
            Difference(
                self._contest,
                first.series[key],
                list(before[key]),
                list(after[key]),
                estimate_slowdown(
                    before[key],
                    after[key],
                    lower_is_better=True,
                    error_rate=self._contest.error_rate * share / len(shared),
                ),
                choice.method.name,
                notes=(choice.note,) if choice.note else (),
                is_blind=choice.is_blind,
            )
            for key in shared
        ]


def _may_count(contest: Contest, difference: Difference) -> bool:
    is_timed = contest.metric == "wall_time" and not contest.benchmark.settings.writes_results
    if contest.method != "auto" or contest.rounds or not is_timed:
        return False
    expected_s = counting.SLOWDOWN * sum(difference.medians)
    return counting.has_valgrind() and expected_s <= max(contest.budget_s, _LEAST_COUNTING_S)


def _instruction_ratio(contest: Contest, *sides: Contestant) -> float | None:
    """None if the work cannot be counted, which is no failure of the benchmark."""
    settings = contest.benchmark.settings
    timeout_s = min(settings.timeout_s, max(contest.budget_s, _LEAST_COUNTING_S))
    hurried = contest.benchmark.with_settings(timeout_s=timeout_s)
    _log.info("Time leaves %s open: counting its instructions", contest.name)
    try:
        before, after = (
            replace(side.case, benchmark=hurried).count_instructions(side.calls).value
            for side in sides
        )
    except (NightbenchError, OSError):
        return None
    return after / before
