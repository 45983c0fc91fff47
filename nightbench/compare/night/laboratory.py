"""Measures and profiles states of the team's project, each once, until the time is up."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from nightbench.benchmarks.measuring import measure_parameter_sets
from nightbench.benchmarks.results import Measured
from nightbench.compare.night.environments import Pins, with_packages
from nightbench.compare.night.notebook import Notebook
from nightbench.compare.night.relocating import relocated
from nightbench.compare.night.search import Rule
from nightbench.compare.profiles.explain import explain
from nightbench.comparison.contests import Contest, Difference
from nightbench.comparison.ratios import Slowdown
from nightbench.comparison.revisions import Revision, checked_out
from nightbench.comparison.rounds import run_rounds
from nightbench.errors import NightbenchError, describe
from nightbench.explanations import Explanation
from nightbench.formats.hashing import hash_value
from nightbench.model import Measurement
from nightbench.redaction import redact
from nightbench.revisions.repository import Repository

WORKING_TREE = ""
_CHECKOUTS_KEPT = 4
_log = logging.getLogger(__name__)


class OutOfTime(Exception):  # noqa: N818 - it ends the night's work, and nothing is wrong
    pass


@dataclass(frozen=True)
class State:
    commit: str
    pins: Pins = ()
    """The packages that differ from those installed."""


@dataclass(frozen=True)
class Trial:
    """A contest, and what its answers depend on besides the two states."""

    contest: Contest
    suite: str
    """The commit that the benchmark's own files are taken from, or ``WORKING_TREE``."""
    identity: str

    def following(self, slower: Difference) -> Self:
        """Where nobody has said which way is better, the way that this went counts as worse."""
        grew = slower.growth.estimate >= 0
        return replace(self, contest=replace(self.contest, direction_of=lambda _: grew))


@dataclass(frozen=True)
class Compared:
    differences: list[Difference]
    problems: list[str]


class Laboratory:
    def __init__(
        self, repository: Repository, notebook: Notebook | None = None, budget_s: float = math.inf
    ) -> None:
        self.repository = repository
        self.steps_taken = 0
        self._notebook = notebook
        self._deadline = time.monotonic() + budget_s
        self._open: dict[tuple[State, str], tuple[Revision, ExitStack]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._open:
            self._open.popitem()[1][1].close()

    def compare(
        self, trial: Trial, first: State, second: State, rule: Rule, purpose: str
    ) -> Compared:
        def measure() -> dict[str, Any]:
            try:
                suite = self._revision(trial, State(trial.suite))
                sides = self._revision(trial, first), self._revision(trial, second)
                found = run_rounds(trial.contest, *sides, rule, suite_from=suite)
            except (NightbenchError, OSError) as error:
                return {"differences": [], "problems": [redact(describe(error))]}
            return {
                "differences": list(map(_pack, found.differences)),
                "problems": [
                    redact(f"at {each.commit}: {each.message}") for each in found.problems
                ],
            }

        # Where the ends do not run, someone will mend the cause and ask again.
        is_probe = purpose.startswith("probe")
        stored = self._once(
            trial, [first, second], purpose, measure, lambda each: is_probe or each["differences"]
        )
        differences = [_unpack(trial.contest, each) for each in stored["differences"]]
        return Compared(differences, stored["problems"])

    def explain(
        self, trial: Trial, difference: Difference, first: State, second: State
    ) -> Explanation:
        def profile() -> dict[str, Any]:
            try:
                sides = [self._ready(trial, state) for state in (first, second)]
            except (NightbenchError, OSError) as error:
                return {"note": redact(f"No profile: {describe(error)}")}
            return explain(difference, *sides).model_dump()

        return Explanation(**self._once(trial, [first, second], "profile", profile))

    def measure_alone(self, trial: Trial, state: State, purpose: str) -> list[Measurement]:
        """As a nightly run would, so that the values can be held against the history's."""

        def measure() -> list[dict[str, Any]]:
            benchmark = relocated(trial.contest.benchmark, self._with_suite(trial, state))
            narrowed = replace(
                benchmark.with_settings(parameters={}), variants=(trial.contest.parameters,)
            )
            found = Measured.join(measure_parameter_sets(narrowed))
            if not found.measurements:
                raise NightbenchError("; ".join(each.message for each in found.failures))
            return [
                each.model_dump(exclude={"machine"})
                for each in filter(trial.contest.wanted, found.measurements)
            ]

        return [Measurement(**each) for each in self._once(trial, [state], purpose, measure)]

    def _once(
        self,
        trial: Trial,
        states: list[State],
        purpose: str,
        work: Callable[[], Any],
        is_worth_keeping: Callable[[Any], object] = bool,
    ) -> Any:
        key = hash_value([trial.identity, trial.suite, purpose, *map(asdict, states)])
        if self._notebook and (known := self._notebook.step(key)) is not None:
            return known
        # One step is always taken, so that even the smallest budget comes to an end.
        if self.steps_taken and time.monotonic() > self._deadline:
            raise OutOfTime
        self.steps_taken += 1
        result = work()
        if self._notebook and is_worth_keeping(result):
            self._notebook.note_step(key, result)
        return result

    def _ready(self, trial: Trial, state: State) -> Revision:
        revision = self._with_suite(trial, state)
        revision.case(trial.contest.benchmark, trial.contest.parameters).set_up()
        return revision

    def _with_suite(self, trial: Trial, state: State) -> Revision:
        suite = self._revision(trial, State(trial.suite))
        revision = self._revision(trial, state)
        if revision is not suite:
            revision.take_suite(trial.contest.benchmark, suite)
        return revision

    def _revision(self, trial: Trial, state: State) -> Revision:
        """The last few stay checked out, and so stay built."""
        key = (state, trial.suite)
        if key not in self._open:
            if len(self._open) == _CHECKOUTS_KEPT:
                self._open.pop(next(iter(self._open)))[1].close()
            with ExitStack() as stack:
                repository, lent = self.repository, [trial.contest.benchmark]
                commit = (
                    repository.commit(state.commit) if state.commit else repository.working_tree()
                )
                revision = stack.enter_context(checked_out(repository, commit, lent))
                if state.pins:
                    revision = stack.enter_context(
                        with_packages(revision, trial.contest, state.pins)
                    )
                self._open[key] = revision, stack.pop_all()
        self._open[key] = self._open.pop(key)
        return self._open[key][0]


def _pack(difference: Difference) -> dict[str, Any]:
    return {
        "measurement": difference.measurement.model_dump(exclude={"machine"}),
        "first": list(difference.first),
        "second": list(difference.second),
        "growth": asdict(difference.growth),
        "method": difference.method,
        "is_blind": difference.is_blind,
    }


def _unpack(contest: Contest, stored: dict[str, Any]) -> Difference:
    return Difference(
        contest,
        Measurement(**stored["measurement"]),
        stored["first"],
        stored["second"],
        Slowdown(**stored["growth"]),
        stored["method"],
        is_blind=stored.get("is_blind", False),
    )
