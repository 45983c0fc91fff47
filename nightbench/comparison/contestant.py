"""One revision's part in a contest: its case, its values and its failures."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.results import Measured, SeriesKey, series_key
from nightbench.comparison.contests import Contest, Problem
from nightbench.comparison.revisions import Revision
from nightbench.errors import NightbenchError
from nightbench.model import Measurement, label
from nightbench.revisions.untracked import shared_build
from nightbench.runtime.plugin import Skipped
from nightbench.steps import Failure

_MOST_PROBLEMS = 5

Result = TypeVar("Result")


class Contestant:
    def __init__(self, contest: Contest, revision: Revision, *, is_second: bool) -> None:
        self._contest, self._revision, self._is_second = contest, revision, is_second
        self.case = revision.case(contest.benchmark, contest.parameters)
        self.calls: int | None = None
        """Of a function in one sample, where the method fixes that."""
        self.series: dict[SeriesKey, Measurement] = {}
        self.is_broken = False
        self.skipped: str | None = None
        self._failures: list[Failure] = []
        self._values: dict[SeriesKey, list[float]] = defaultdict(list)
        self._rounds = 0
        self._has_run = False

    def use_seed(self, seed: int) -> None:
        """Unless the user has chosen one."""
        environment = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED") or str(seed)}
        self.case = replace(self.case, environment={**self.case.environment, **environment})

    def attempt(self, work: Callable[[Case], Result]) -> Result | None:
        """None if it fails, or an earlier attempt did."""
        if self.is_broken:
            return None
        try:
            return work(self.case)
        except Skipped as reason:
            self.skipped = self.case.failure(reason).message
            self._break(reason)
        except (NightbenchError, OSError) as error:
            self._break(error)
        return None

    def record(self, measured: Measured | None) -> None:
        if measured is None:
            return
        measured = Measured.join([measured])
        self._rounds += 1
        self._failures += measured.failures
        self.is_broken = not measured.measurements
        self._has_run |= not self.is_broken
        for measurement in filter(self._contest.wanted, measured.measurements):
            self.series[series_key(measurement)] = measurement
            self._values[series_key(measurement)].append(measurement.value)

    def forget_rounds(self) -> None:
        self._values.clear()
        self._rounds = 0

    def refuse_shared_build(self) -> bool:
        reason = self.attempt(
            lambda case: shared_build(case, self._revision.tree, self._revision.created)
        )
        if reason:
            self._is_second = True  # Whichever side noticed, the second was not measured.
            self._break(NightbenchError(reason))
        return bool(reason)

    def values(self) -> dict[SeriesKey, list[float]]:
        """Of the series that every round reported."""
        return {key: each for key, each in self._values.items() if len(each) == self._rounds}

    def problems(self, other: "Contestant") -> list[Problem]:
        messages = [failure.message for failure in self._failures]
        ran_before = self._has_run and self.is_broken
        if not messages and not other.is_broken:
            reported = self.values()
            lacking = {
                key: each
                for key, each in (other.series | self.series).items()
                if key not in reported
            }
            ran_before = any(key in self.series for key in lacking)
            messages = [
                f"{label(each.benchmark, each.parameters)}: {each.metric} was not reported"
                for each in lacking.values()
            ]
        # A command's last words differ from round to round, so the first few must do.
        distinct = list(dict.fromkeys(messages))[:_MOST_PROBLEMS]
        commit, name = self._revision.commit, self._contest.name
        return [Problem(commit, each, name, self._is_second, ran_before) for each in distinct]

    def _break(self, error: BaseException) -> None:
        self._failures.append(self.case.failure(error))
        self.is_broken = True
