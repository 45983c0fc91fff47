"""What there is to investigate, read from the history alone: no git, and no measuring."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nightbench.compare.night.following import REF_TAG
from nightbench.compare.night.notebook import Notebook
from nightbench.compare.night.packages import changed_packages
from nightbench.compare.night.question import Question, worsening
from nightbench.history.findings import Effect, Finding
from nightbench.history.records import BACKFILL_JOB, IMPORT_JOB, IMPORTED_WORKLOAD, Run
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.review.run_differences import RunVersions
from nightbench.history.store.history import History
from nightbench.model import OWN_WORKLOAD, Benchmark
from nightbench.settings.benchmarks import PROCESS_METRICS

_NEIGHBOURS = 3


@dataclass(frozen=True)
class Scope:
    benchmarks: Sequence[Benchmark]
    testbed: str
    libraries: bool
    follows_ref: bool = False
    run_id: str | None = None
    """Only what this run measured."""
    series_ids: frozenset[str] | None = None
    by_hand: bool = False
    """Questions that had their answer are asked again, which repeats only what failed."""


@dataclass(frozen=True)
class Night:
    steps: int = 0
    """Comparisons and profiles."""
    is_finished: bool = True
    warnings: list[str] = field(default_factory=list)


class Agenda:
    def __init__(self, history: History, review: Review, notebook: Notebook, scope: Scope) -> None:
        self.review = review
        self.findings = history.findings()
        self.versions = RunVersions(history)
        self._moved = {each.id: each.run_id for each in history.references()}
        self._notebook = notebook
        self._scope = scope
        self._runs: dict[bytes, list[Run]] = {}
        self._by_asset = {each.series_name: each for each in scope.benchmarks}

    @property
    def is_empty(self) -> bool:
        work = (self.stale, self.unfinished, self.backfilled, self.tonight, self.unexplained)
        return not any(each() for each in work)

    def unfinished(self) -> list[Question]:
        def spans(subject: Assessment) -> Iterator[tuple[Run, Run]]:
            for finding, effect in self.effects_on(subject):
                runs = [self.review.runs.get(each) for each in (effect.good_run_id, effect.run_id)]
                if finding.unfinished and finding in subject.findings and runs[0] and runs[1]:
                    yield runs[0], runs[1]

        return self._questions(spans)

    def backfilled(self) -> list[Question]:
        """The oldest first, as the nights would have found them."""
        if all(run.job != BACKFILL_JOB for run in self._counted.values()):
            return []
        return sorted(self._questions(self._backfilled_steps), key=lambda each: each.bad.time)

    def tonight(self) -> list[Question]:
        questions = self._questions(
            lambda each: [(self.reference(each), self.latest(each))], again=self._scope.by_hand
        )
        return sorted(questions, key=lambda each: -each.suspicion)

    def unexplained(self) -> list[Assessment]:
        """The history's own alarms that no finding speaks of."""
        return [each for each in self._current if _has_alarm(each) and not self._is_covered(each)]

    def stale(self) -> list[tuple[Finding, Effect]]:
        """Effects that explained an alarm which has closed since."""
        return [
            (finding, effect)
            for subject in self._current
            for finding, effect in self.effects_on(subject)
            if not effect.opens and not effect.ended and not _has_alarm(subject)
        ]

    def effects_on(self, subject: Assessment) -> list[tuple[Finding, Effect]]:
        return self._effects.get(subject.series.id, [])

    def reference(self, subject: Assessment) -> Run:
        """The first run, unless an acceptance or an investigation has moved on from it."""
        runs, moved = self.runs_of(subject), self._moved.get(subject.series.id)
        accepted = [each.until for each in subject.accepted if each.until and not each.ahead]
        until = max(accepted, default=None)
        passed = (run for run in runs[::-1] if run.id == moved or (until and run.time <= until))
        return next(passed, runs[0]) if moved or until else runs[0]

    def latest(self, subject: Assessment) -> Run:
        return self.runs_of(subject)[-1]

    def runs_of(self, subject: Assessment) -> list[Run]:
        """Those that feed its baseline and name a commit, oldest first."""
        positions = subject.points.positions[subject.points.in_baseline]
        # Most series were measured in the same runs.
        if (key := positions.tobytes()) not in self._runs:
            ids = subject.points.axis.ids[positions]
            self._runs[key] = [self._counted[each] for each in ids if each in self._counted]
        return self._runs[key]

    def question(self, subject: Assessment, good: Run, bad: Run) -> Question | None:
        """None unless the series is one of the team's, and can be measured here."""
        series = subject.series
        names = [name for name in self._by_asset if f"{series.name}.".startswith(f"{name}.")]
        if subject.workload != OWN_WORKLOAD or not names or bad.testbed != self._scope.testbed:
            return None
        benchmark = self._by_asset[max(names, key=len)]
        sets = [
            each for each in benchmark.parameter_sets if each.items() <= series.parameters.items()
        ]
        if benchmark.settings.slurm or not sets:
            return None
        packages = changed_packages(self.versions.changed(series, good, bad))
        span = ([subject], good, bad, packages)
        if benchmark.settings.writes_results:
            return Question(benchmark.series_name, sets[0], None, *span)
        # Each round gives all the metrics of the process.
        metric = "wall_time" if series.metric in PROCESS_METRICS else series.metric
        return Question(series.name, series.parameters, metric, *span)

    @cached_property
    def _counted(self) -> dict[str, Run]:
        runs = [run for run in self.review.runs.values() if run.commit and run.job != IMPORT_JOB]
        # Once the night follows a ref, a run by hand measures a checkout that nothing updates.
        followed = [run.time for run in runs if self._scope.follows_ref and REF_TAG in run.tags]
        return {
            run.id: run
            for run in runs
            if not followed
            or run.time < followed[0]
            or REF_TAG in run.tags
            or run.job == BACKFILL_JOB
        }

    @cached_property
    def _effects(self) -> dict[str, list[tuple[Finding, Effect]]]:
        by_series = defaultdict(list)
        for finding in self.findings:
            for effect in finding.effects:
                by_series[effect.series_id].append((finding, effect))
        return by_series

    @cached_property
    def _current(self) -> list[Assessment]:
        scope = self._scope
        return [
            each
            for each in self.review.assessments
            if not (each.retired or each.muted or each.workload == IMPORTED_WORKLOAD)
            and (scope.series_ids is None or each.series.id in scope.series_ids)
            and (scope.run_id is None or scope.run_id in each.points.run_ids)
            and self.runs_of(each)
        ]

    def _questions(
        self, spans: Callable[[Assessment], Iterable[tuple[Run, Run]]], *, again: bool = False
    ) -> list[Question]:
        grouped: dict[object, Question] = {}
        for subject in (each for each in self._current if each.workload == OWN_WORKLOAD):
            for good, bad in spans(subject):
                if good.commit == bad.commit and not self._scope.libraries:
                    continue
                question = self.question(subject, good, bad)
                if not question or (good.commit == bad.commit and not question.changes):
                    continue
                if again or not self._notebook.is_answered(question.key(subject)):
                    group = (
                        question.name,
                        repr(question.parameters),
                        question.metric,
                        good.id,
                        bad.id,
                    )
                    subjects = grouped.setdefault(group, question).subjects
                    if all(each is not subject for each in subjects):
                        subjects.append(subject)
        return list(grouped.values())

    def _backfilled_steps(self, subject: Assessment) -> Iterator[tuple[Run, Run]]:
        runs = self.runs_of(subject)
        by_run = dict(zip(subject.points.run_ids, subject.points.values.tolist(), strict=True))
        values = [by_run[run.id] for run in runs]
        for at in range(1, len(runs)):
            if BACKFILL_JOB not in (runs[at - 1].job, runs[at].job):
                continue
            before, after = values[max(0, at - _NEIGHBOURS) : at], values[at : at + _NEIGHBOURS]
            pairs = [(before[-1], after[0]), (statistics.median(before), statistics.median(after))]
            if all(worsening(subject, *pair) > subject.threshold for pair in pairs):
                yield runs[at - 1], runs[at]

    def _is_covered(self, subject: Assessment) -> bool:
        """Also by a finding that is fixed or accepted: the alarm takes some runs to follow."""
        assert subject.regression
        since, runs = subject.regressions[-1].first_bad.time, self.review.runs
        return bool(subject.findings) or any(
            finding.cause in ("commit", "library")
            and effect.run_id in runs
            and runs[effect.run_id].time >= since
            for finding, effect in self.effects_on(subject)
        )


def _has_alarm(subject: Assessment) -> bool:
    return bool(subject.level and subject.level.alarm)
