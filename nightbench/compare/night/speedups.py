"""Finds the commits or the packages that made series faster.

A speed-up is a slowdown of a series whose direction is turned around, so the same search serves.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

from nightbench.compare.night.causes import Bisector, Range
from nightbench.compare.night.queue import Task
from nightbench.compare.series import Comparer
from nightbench.history.findings import Finding, StoredSpeedup, new_cause
from nightbench.history.records import LARGEST_LOG
from nightbench.history.review.assessment import Assessment
from nightbench.history.store.history import History
from nightbench.model import Cause, CauseKind, Result


class SpeedupFinder(Bisector):
    """Bisects the series of one task that a comparison found faster over one range."""

    def __init__(
        self, history: History, comparer: Comparer, task: Task, span: Range, results: list[Result]
    ) -> None:
        faster = [
            (assessment, _turned_around(result))
            for assessment, result in zip(task.assessments, results, strict=True)
            if result.verdict == "faster"
        ]
        super().__init__(history, replace(comparer, judges_parts=False), task, span, faster)
        self._causes: dict[str, Cause] = {}
        self._found: dict[str, list[StoredSpeedup]] = defaultdict(list)

    def bisect(self) -> dict[str, list[StoredSpeedup]]:
        """Store the causes with their profiles. Return the speed-ups of each cause, by its id."""
        self._bisect_all()
        return self._found

    def _bisect(self, assessment: Assessment, whole: Result) -> bool:
        runs = {"good_run_id": self._task.good.id, "run_id": self._task.bad.id}
        _, steps = self._search(assessment, whole)
        is_confirmed = False
        for cause, step in steps:
            log = min(step.size.estimate, LARGEST_LOG)
            change = math.expm1(-log if assessment.series.lower_is_better else log)
            speedup = StoredSpeedup(series_id=assessment.series.id, change=change, **runs)
            self._causes[cause.id] = cause
            self._found[cause.id].append(speedup)
            is_confirmed = True
        return is_confirmed

    def _new_cause(self, kind: CauseKind, testbed: str, identity: object, **fields: Any) -> Cause:
        # The same commit may have slowed other series, and that has another profile.
        return new_cause(kind, testbed, ["faster", identity], **fields)

    def _write(self) -> None:
        for cause in self._causes.values():
            if not self._history.has("finding", cause.id):
                self._history.merge(Finding(**cause.model_dump()))


def _turned_around(result: Result) -> Result:
    series = result.series.model_copy(update={"lower_is_better": not result.series.lower_is_better})
    return result.model_copy(update={"series": series})
