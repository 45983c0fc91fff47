"""Reads from the history what there is to investigate. It needs no git, and measures nothing."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from nightbench.compare.series import table_of
from nightbench.formats.hashing import hash_value
from nightbench.history.records import BACKFILL_JOB, IMPORT_JOB, IMPORTED_WORKLOAD, REF_TAG, Run
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.review.versions import RunVersions, Versions, changed_packages
from nightbench.history.store.cache import InvestigationCache
from nightbench.history.store.history import History
from nightbench.model import OWN_WORKLOAD, Benchmark, Regression, Series

_NEIGHBOURS = 3

Spans = Callable[[Assessment], Iterable[tuple[Run, Run]]]


@dataclass(frozen=True)
class Scope:
    """Which series to investigate."""

    testbed: str
    run_id: str | None = None
    """Only those that this run measured. Without one, finished work is looked at again."""
    series_ids: frozenset[str] | None = None


@dataclass(frozen=True)
class Task:
    """Series to compare between the same two runs, which takes one comparison for all of them."""

    good: Run
    bad: Run
    packages: Versions
    """The installed packages that differ between the two runs."""
    assessments: list[Assessment]
    purpose: str = ""

    @property
    def series(self) -> list[Series]:
        return [assessment.series for assessment in self.assessments]

    @property
    def is_backfilled(self) -> bool:
        return BACKFILL_JOB in (self.good.job, self.bad.job)

    def key(self, series: Series) -> str:
        span = [series.id, self.good.commit, self.bad.commit, self.packages]
        return hash_value([*span, self.purpose] if self.purpose else span)

    def worsening(self, assessment: Assessment) -> float:
        """Return by what fraction the two runs' own values got worse."""
        values = (assessment.value_in(run) for run in (self.good, self.bad))
        return assessment.series.severity(*values) - 1

    @property
    def urgency(self) -> float:
        """The largest worsening of its series, in thresholds."""
        return max(self.worsening(found) / (found.threshold or 1e-9) for found in self.assessments)


class Queue:
    def __init__(
        self,
        history: History,
        review: Review,
        cache: InvestigationCache,
        scope: Scope,
        benchmarks: Sequence[Benchmark],
        follows_ref: bool,
    ) -> None:
        self.review = review
        self._cache, self._scope = cache, scope
        self.benchmarks, self._follows_ref = benchmarks, follows_ref
        self._versions = RunVersions(history)
        self._moved = {reference.id: reference.run_id for reference in history.references()}
        self._runs: dict[bytes, list[Run]] = {}

    @property
    def is_empty(self) -> bool:
        kinds = (self.unfinished, self.backfilled, self.tonight, self.fixes, self.unexplained)
        return not (self.closed_steps() or any(tasks() for tasks in (*kinds, self.speedups)))

    @property
    def has_backfill(self) -> bool:
        return any(run.job == BACKFILL_JOB for run in self._counted.values())

    def unfinished(self) -> list[Task]:
        """Return the bisections that an earlier night did not finish."""

        def spans(assessment: Assessment) -> Iterator[tuple[Run, Run]]:
            for regression in assessment.open:
                if regression.compared and regression.cause and regression.cause.unfinished:
                    yield self.review.span(regression)

        return self.tasks(spans)

    def backfilled(self) -> list[Task]:
        """Return the steps beside backfilled points, oldest first."""
        if not self.has_backfill:
            return []
        return sorted(self.tasks(self._backfilled_steps), key=lambda task: task.bad.time)

    def tonight(self) -> list[Task]:
        """Return each series' latest run with its reference. Those that look worst come first."""
        tasks = self.tasks(
            lambda assessment: [(self.reference(assessment), self.latest_state(assessment))],
            again=lambda found: not self._scope.run_id or bool(found.in_state("suspected")),
        )
        return sorted(tasks, key=lambda task: -task.urgency)

    def fixes(self) -> list[Task]:
        """Return the latest run with the one before a series' oldest open regression."""

        def spans(assessment: Assessment) -> Iterator[tuple[Run, Run]]:
            latest = self.latest(assessment)
            found = [self.review.span(open_) for open_ in assessment.open if open_.compared]
            if any(self._differ(assessment, bad, latest) for _, bad in found):
                yield min((good for good, _ in found), key=lambda run: run.time), latest

        return self.tasks(spans, "fixed", again=lambda _: not self._scope.run_id)

    def speedups(self) -> list[Task]:
        """Return the trends' changes for the better that have no cause yet, the latest first."""

        def spans(assessment: Assessment) -> Iterator[tuple[Run, Run]]:
            for change in assessment.changes if assessment.trend else []:
                is_gain = change.is_worse is False and change.size > 1 + assessment.threshold
                if is_gain and change.compared and not change.speedups:
                    yield self.review.span(change)

        return sorted(self.tasks(spans, "faster"), key=lambda task: task.bad.time, reverse=True)

    def unexplained(self) -> list[Assessment]:
        """Return the series in which the detector sees a step that has no cause yet."""
        return [assessment for assessment in self._current if self._lacks_cause(assessment)]

    def closed_steps(self) -> list[Regression]:
        """Return the steps that the detector no longer sees, and that are not stored as fixed."""
        return [
            regression
            for assessment in self._current
            for regression in assessment.in_state("fixed")
            if regression.fixed is None
        ]

    def reference(self, assessment: Assessment) -> Run:
        """Return the first run, unless an acceptance or an investigation has moved on from it."""
        runs, moved = self.runs_of(assessment), self._moved.get(assessment.series.id)
        accepted = (decision.accepts_until for decision in assessment.accepted)
        until = max(filter(None, accepted), default=None)
        passed = (run for run in runs[::-1] if run.id == moved or (until and run.time <= until))
        return next(passed, runs[0]) if moved or until else runs[0]

    def latest(self, assessment: Assessment) -> Run:
        return self.runs_of(assessment)[-1]

    def latest_state(self, assessment: Assessment) -> Run:
        """Return the first run with the latest commit and packages, which is where they came in."""
        runs, reference = self.runs_of(assessment), self.reference(assessment)
        first = latest = runs[-1]
        for run in reversed(runs):
            if run.commit != latest.commit or run.job == BACKFILL_JOB or run.id == reference.id:
                break
            first = run
        return latest if first is latest or self.packages(assessment, first, latest) else first

    def runs_of(self, assessment: Assessment) -> list[Run]:
        """Return the runs that feed the series' baseline and name a commit, oldest first."""
        positions = assessment.points.positions[assessment.points.in_baseline]
        # Most series were measured in the same runs.
        if (key := positions.tobytes()) not in self._runs:
            ids = assessment.points.axis.ids[positions]
            self._runs[key] = [self._counted[run_id] for run_id in ids if run_id in self._counted]
        return self._runs[key]

    def group(
        self, assessments: Iterable[Assessment], spans: Spans, purpose: str = ""
    ) -> list[Task]:
        """Return tasks for the spans of those series that can be compared on this machine."""
        tasks: dict[object, Task] = {}
        for assessment in filter(self._can_compare, assessments):
            distinct = {(good.id, bad.id): (good, bad) for good, bad in spans(assessment)}
            for good, bad in distinct.values():
                if good.commit and bad.testbed == self._scope.testbed:
                    packages = self.packages(assessment, good, bad)
                    task = Task(good, bad, packages, [], purpose)
                    key = (good.id, bad.id, tuple(packages.items()))
                    tasks.setdefault(key, task).assessments.append(assessment)
        return list(tasks.values())

    def packages(self, assessment: Assessment, before: Run, after: Run) -> Versions:
        return changed_packages(self._versions.changed(assessment.series, before, after))

    def tasks(
        self, spans: Spans, purpose: str = "", again: Callable[[Assessment], bool] = lambda _: False
    ) -> list[Task]:
        """Return tasks for the spans that are not done yet, or whose series are due again."""
        tasks = self.group(self._current, spans, purpose)
        for task in tasks:
            task.assessments[:] = [
                assessment
                for assessment in task.assessments
                if purpose or task.packages or task.good.commit != task.bad.commit
                if again(assessment) or not self._cache.is_done(task.key(assessment.series))
            ]
        return [task for task in tasks if task.assessments]

    def _differ(self, assessment: Assessment, before: Run, after: Run) -> bool:
        return before.commit != after.commit or bool(self.packages(assessment, before, after))

    def _can_compare(self, assessment: Assessment) -> bool:
        series = assessment.series
        if assessment.workload != OWN_WORKLOAD or series.metric == "gpu_memory":
            return False
        table = table_of(series, self.benchmarks)
        if table is None or table.settings.slurm:
            return False
        return any(chosen.items() <= series.parameters.items() for chosen in table.parameter_sets)

    @cached_property
    def _counted(self) -> dict[str, Run]:
        runs = [run for run in self.review.runs.values() if run.commit and run.job != IMPORT_JOB]
        # Once the night follows a ref, a run by hand measures a checkout that nothing updates.
        followed = [run.time for run in runs if self._follows_ref and REF_TAG in run.tags]
        return {
            run.id: run
            for run in runs
            if not followed
            or run.time < followed[0]
            or REF_TAG in run.tags
            or run.job == BACKFILL_JOB
        }

    @cached_property
    def _current(self) -> list[Assessment]:
        scope = self._scope
        return [
            found
            for found in self.review.assessments
            if not (found.retired or found.muted or found.workload == IMPORTED_WORKLOAD)
            and (scope.series_ids is None or found.series.id in scope.series_ids)
            and (scope.run_id is None or scope.run_id in found.points.run_ids)
            and self.runs_of(found)
        ]

    def _backfilled_steps(self, assessment: Assessment) -> Iterator[tuple[Run, Run]]:
        runs, points = self.runs_of(assessment), assessment.points
        by_run = dict(zip(points.run_ids, points.values.tolist(), strict=True))
        values = [by_run[run.id] for run in runs]
        # The trend shows steps that a busy machine has hidden in the values.
        paired = {
            change.run_id
            for change in assessment.changes
            if change.compared and not change.regression
            if assessment.series.severity(change.baseline, change.value) > 1 + assessment.threshold
        }
        for at in range(1, len(runs)):
            if BACKFILL_JOB not in (runs[at - 1].job, runs[at].job):
                continue
            before, after = values[max(0, at - _NEIGHBOURS) : at], values[at : at + _NEIGHBOURS]
            pairs = [(before[-1], after[0]), (statistics.median(before), statistics.median(after))]
            severity = min(assessment.series.severity(*pair) for pair in pairs)
            if severity > 1 + assessment.threshold or runs[at].id in paired:
                yield runs[at - 1], runs[at]

    def _lacks_cause(self, assessment: Assessment) -> bool:
        if not (assessment.level and assessment.level.alarm and assessment.open):
            return False
        runs = self.review.runs
        since = runs[assessment.open[-1].run_id].time
        # A closed regression counts too, since the detector takes some runs to follow a fix.
        return not any(
            found.state == "confirmed"
            or (found.cause.kind in ("commit", "library") and runs[found.run_id].time >= since)
            for found in assessment.regressions
            if found.cause
        )
