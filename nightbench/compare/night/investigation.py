"""The nightly check: compares the latest commit with each series' reference, and finds causes."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.runner import Runner
from nightbench.compare.comparison import Options
from nightbench.compare.night import machine, ratios
from nightbench.compare.night.backfill import with_inputs_as_suite
from nightbench.compare.night.causes import CauseFinder, Range, is_decided
from nightbench.compare.night.fixes import close_fixed
from nightbench.compare.night.queue import Queue, Scope, Task
from nightbench.compare.night.speedups import SpeedupFinder
from nightbench.compare.series import Budget, Comparer, OutOfTime, table_of
from nightbench.errors import NightbenchError, describe
from nightbench.formats.hashing import file_sha256, hash_value
from nightbench.formats.messages import failure_in_brief, first_few
from nightbench.history import findings
from nightbench.history.detection.noise import relative_change
from nightbench.history.records import REF_TAG, Run
from nightbench.history.review.assessment import Assessment, assess
from nightbench.history.review.versions import PYTHON, requirement
from nightbench.history.rules import rules_of
from nightbench.history.store.cache import InvestigationCache
from nightbench.history.store.history import History
from nightbench.model import Benchmark, Regression, Result, Series
from nightbench.redaction import redact
from nightbench.revisions.checkouts import Checkouts
from nightbench.revisions.environments import Pins
from nightbench.revisions.repository import Repository
from nightbench.runtime.locks import waited_lock
from nightbench.settings.loading import Settings

_UNFINISHED = "the investigation ran out of time, or was stopped"
_NOISY = "it is too noisy; raise its budget_s"
_MOST_NAMED = 3
_SERIES_AT_ONCE = 20
_SHARE_FOR_THE_TREND = 0.1
"""The share of a night's budget that may go into making ratios more precise."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Night:
    """What one investigation did. What it found is in the history."""

    steps: int = 0
    """The number of comparisons and profiles."""
    is_finished: bool = True
    warnings: list[str] = field(default_factory=list)


def has_work(settings: Settings, home: Path, scope: Scope) -> bool:
    with History(home) as history, InvestigationCache(history) as cache:
        queue = _read_queue(settings, history, cache, scope)
        return not queue.is_empty or bool(ratios.backfilled(queue) or ratios.imprecise(queue))


def investigate(
    settings: Settings, home: Path, scope: Scope, runner: Runner | None = None
) -> Night:
    repository = Repository.around(settings.folder)
    home.mkdir(parents=True, exist_ok=True)
    with (
        waited_lock(home / ".investigations.lock", "another investigation"),
        History(home) as history,
        InvestigationCache(history) as cache,
    ):
        cache.prune()
        return _Investigation(settings, scope, repository, history, cache, runner).run()


def _read_queue(
    settings: Settings, history: History, cache: InvestigationCache, scope: Scope
) -> Queue:
    review = assess(history, rules_of(settings), scope.run_id)
    follows_ref = settings.schedule.ref is not None
    return Queue(history, review, cache, scope, declared_benchmarks(settings), follows_ref)


class _Investigation:
    def __init__(
        self,
        settings: Settings,
        scope: Scope,
        repository: Repository,
        history: History,
        cache: InvestigationCache,
        runner: Runner | None,
    ) -> None:
        self._settings, self._scope, self._repository = settings, scope, repository
        self._history, self._cache, self._runner = history, cache, runner
        self._budget = Budget(time.monotonic() + settings.investigate.budget_minutes * 60)
        self._warnings: list[str] = []
        self._installable: dict[tuple[str, Pins], bool] = {}
        self._queue = _read_queue(settings, history, cache, scope)

    def run(self) -> Night:
        findings.mark_fixed(self._history, self._queue.closed_steps())
        try:
            # If the night is killed, what it has not reached must not pass for cleared.
            for task in self._queue.tonight():
                self._suspect(task, [_UNFINISHED] * len(task.assessments))
            self._do(self._queue.unfinished(), self._check)
            self._do(self._queue.backfilled(), self._check)
            tonight = self._queue.tonight()
            if len(tonight) > 1:  # Every regression opens before the first long search begins.
                self._do([task for task in tonight if task.urgency > 1], self._compare)
            self._do(tonight, self._check)
            self._do(self._queue.fixes(), self._close_fixed)
            self._explain_steps()
            if backfilled := ratios.backfilled(self._queue):
                self._do(backfilled, self._add_to_trend)
                self._do(self._queue.backfilled(), self._check)
        except OutOfTime:
            return Night(self._budget.steps, False, self._warnings)
        share_s = _SHARE_FOR_THE_TREND * self._settings.investigate.budget_minutes * 60
        deadline = self._budget.deadline
        self._budget.deadline = min(deadline, time.monotonic() + share_s)
        with suppress(OutOfTime):  # Every verdict is in, and a wider interval is still true.
            self._do(ratios.imprecise(self._queue), self._add_to_trend)
        self._budget.deadline = deadline
        try:
            self._do(self._queue.speedups(), self._explain_speedups)
        except OutOfTime:
            return Night(self._budget.steps, False, self._warnings)
        return Night(self._budget.steps, True, self._warnings)

    def _do(self, tasks: list[Task], work: Callable[[Task, Comparer], object]) -> None:
        """Work on each task. Trouble with one costs the others nothing."""
        for task in tasks:
            try:
                with self._comparer(task) as comparer:
                    work(task, comparer)
            except (NightbenchError, OSError) as error:
                self._report(task, [describe(error)] * len(task.assessments))
        if tasks:
            self._queue = _read_queue(self._settings, self._history, self._cache, self._scope)

    def _compare(
        self, task: Task, comparer: Comparer
    ) -> tuple[list[CauseFinder], list[list[Result]]]:
        """Compare the task's two runs, store the ratios, and open the regressions that show."""
        finders, compared = [], []
        for span, results in self._ranges(task, comparer, is_decided):
            finders.append(CauseFinder(self._history, comparer, task, span, results))
            finders[-1].open()
            compared.append(results)
        ratios.save_ratios(self._history, task, comparer.benchmarks, compared)
        return finders, compared

    def _ranges(
        self, task: Task, comparer: Comparer, is_enough: Callable[[Series, Result], bool]
    ) -> Iterator[tuple[Range, list[Result]]]:
        """Compare the task's commits, and then its packages."""
        results: list[Result] = []
        if task.good.commit != task.bad.commit:
            span = Range.of_commits(task, comparer)
            results = comparer.compare(task.series, *span.ends, is_enough, task.purpose)
            yield span, results
        # A package that a commit pins has been compared with the commits, tonight or earlier.
        pinned = {found.name for one in results for found in one.packages}
        pinned |= {
            change.name
            for assessment in task.assessments
            for found in assessment.in_state("confirmed", "accepted")
            if found.cause and found.cause.commit
            for change in found.cause.changes
            if task.packages.get(change.name) == (change.before, change.after)
        }
        if pins := self._old_packages(task, comparer, without=pinned):
            # The later commit may need the later packages.
            for commit in dict.fromkeys([str(task.bad.commit), str(task.good.commit)]):
                span = Range.of_packages(task, commit, pins)
                results = comparer.compare(task.series, *span.ends, is_enough, task.purpose)
                if any(result.change for result in results):
                    break
            yield span, results

    def _add_to_trend(self, task: Task, comparer: Comparer) -> None:
        def is_enough(_: Series, result: Result) -> bool:
            return ratios.is_precise(task.purpose, result) or self._budget.is_spent

        tables = list(map(ratios.with_short_budget, comparer.benchmarks))
        comparer = replace(comparer, benchmarks=tables, judges_parts=False)
        # A few at a time, since the budget is only looked at between comparisons.
        for start in range(0, len(task.assessments), _SERIES_AT_ONCE):
            part = replace(task, assessments=task.assessments[start : start + _SERIES_AT_ONCE])
            compared = [results for _, results in self._ranges(part, comparer, is_enough)]
            ratios.save_ratios(self._history, part, comparer.benchmarks, compared)
            self._cache.mark_done(map(part.key, part.series))

    def _check(self, task: Task, comparer: Comparer, may_retry: bool = True) -> None:
        finders, compared = self._compare(task, comparer)
        by_series = [[results[at] for results in compared] for at in range(len(task.assessments))]
        self._report(task, [_why_not_cleared(results) for results in by_series])
        slower = {series_id for finder in finders for series_id in finder.bisect()}
        not_compared = []
        for assessment, results in zip(task.assessments, by_series, strict=True):
            # A slowdown moves the reference too, since it must not be found again.
            if assessment.series.id in slower:
                self._move_reference(assessment, task.bad, "found slower")
                guesses = [
                    found
                    for found in assessment.open
                    if found.cause and found.cause.kind == "unknown" and not found.compared
                ]
                findings.withdraw(self._history, guesses)
            elif results and not results[0].change:
                not_compared.append(assessment)
            elif any(result.verdict == "faster" for result in results):
                self._move_reference(assessment, task.bad, "found faster")
        if may_retry:
            self._try_later_references(task, not_compared, comparer)
        self._cache.mark_done(map(task.key, task.series))

    def _try_later_references(
        self, task: Task, assessments: list[Assessment], comparer: Comparer
    ) -> None:
        """An old commit may be gone, or may not run with today's settings and packages."""

        def spans(assessment: Assessment) -> list[tuple[Run, Run]]:
            return [
                (run, task.bad)
                for run in self._queue.runs_of(assessment)
                if task.good.time < run.time < task.bad.time
                and run.commit not in (task.good.commit, task.bad.commit)
            ][-1:]

        for later in self._queue.group(assessments, spans):
            ends = Range.of_commits(later, comparer).ends
            results = comparer.compare(later.series, *ends, is_decided, "")
            pairs = zip(later.assessments, results, strict=True)
            compared = [assessment for assessment, result in pairs if result.change]
            for assessment in compared:
                self._move_reference(assessment, later.good, "the one before no longer runs")
            if compared:
                self._check(replace(later, assessments=compared), comparer, may_retry=False)

    def _close_fixed(self, task: Task, comparer: Comparer) -> None:
        opened = (found.cause for one in task.assessments for found in one.open)
        has_library = any(cause and cause.library for cause in opened)
        pins = self._old_packages(task, comparer) if has_library else ()
        close_fixed(self._history, self._queue.review, comparer, task, pins)
        self._cache.mark_done(map(task.key, task.series))

    def _explain_speedups(self, task: Task, comparer: Comparer) -> None:
        # Without a purpose, the night's own comparison of the two runs comes from the cache.
        ranges = self._ranges(replace(task, purpose=""), comparer, is_decided)
        found = [SpeedupFinder(self._history, comparer, task, *pair).bisect() for pair in ranges]
        # A series with a stored speed-up is not searched again, so all are stored at the end.
        with self._history.transaction():
            for by_cause in found:
                for cause_id, speedups in by_cause.items():
                    findings.save_speedups(self._history, cause_id, speedups)
        self._cache.mark_done(map(task.key, task.series))

    def _explain_steps(self) -> None:
        """Find a cause for each step that the detector sees and no comparison has explained."""

        def spans(assessment: Assessment) -> list[tuple[Run, Run]]:
            assert assessment.regression
            good, _ = self._queue.review.span(assessment.regression)
            runs = self._queue.runs_of(assessment)
            return [(run, runs[-1]) for run in runs if run.time <= good.time][-1:]

        def measure_old_state(task: Task, comparer: Comparer) -> None:
            pins = self._old_packages(task, comparer)
            for series in task.series:
                review = self._queue.review
                machine.explain_step_by_measuring(
                    self._history, review, comparer, task, pins, series
                )

        self._do(self._queue.group(self._queue.unexplained(), spans), self._check)
        review, unexplained = self._queue.review, self._queue.unexplained()
        tasks = self._queue.group(unexplained, spans)
        measurable = {series.id for task in tasks for series in task.series}
        self._do(tasks, measure_old_state)
        for assessment in unexplained:
            if assessment.series.id not in measurable and assessment.regression:
                machine.explain_step_by_changes(self._history, review, assessment.regression)

    @contextmanager
    def _comparer(self, task: Task) -> Iterator[Comparer]:
        declared, repository = declared_benchmarks(self._settings), self._repository
        names = {table.name for one in task.series if (table := table_of(one, declared))}
        tables = [_timed(table) for table in declared if table.name in names]
        if task.is_backfilled:
            tables = list(map(with_inputs_as_suite, tables))
        # A run in the checkout measured the benchmark's own files as they lie there.
        suite = [
            (table.folder / name).resolve()
            for table in tables
            for name in table.settings.suite or filter(None, [table.settings.suite_path])
        ]
        is_todays = task.is_backfilled or (
            REF_TAG not in task.bad.tags and repository.has_changes_in(suite)
        )
        source = repository.working_tree() if is_todays else repository.commit(str(task.bad.commit))
        # After an edit of a file that no commit fixes, the cached results no longer count.
        loose = repository.files_in(suite) if is_todays else []
        loose += [file for table in tables for file in _untracked_scripts(table)]
        identity = [task.packages, [[str(file), file_sha256(file)] for file in loose]]
        # The history reports a broken floor or ceiling. Here it would hide a slowdown.
        rules, unbounded = rules_of(self._settings), {"at_least": None, "at_most": None}
        metrics = {
            name: table.model_copy(update=unbounded) for name, table in rules.metrics.items()
        }
        with Checkouts(repository, tables) as checkouts:
            yield Comparer(
                checkouts,
                tables,
                replace(rules, metrics=metrics),
                Options(suite_from=source),
                self._runner,
                self._cache,
                hash_value(identity),
                self._budget,
            )

    def _old_packages(self, task: Task, comparer: Comparer, without: Collection[str] = ()) -> Pins:
        """Return the pins that undo the changes of packages, as far as they can be installed."""
        first = task.assessments[0]
        # Only tonight's packages are installed, so only the way to them can be walked back.
        if self._queue.packages(first, task.bad, self._queue.latest(first)):
            return ()
        pins: Pins = tuple(
            (name, before and requirement(name, before))
            for name, (before, _) in task.packages.items()
            if name != PYTHON and name not in without
        )
        table = comparer.benchmarks[0]

        def can_install(wanted: Pins) -> bool:
            if (table.name, wanted) not in self._installable:
                self._installable[table.name, wanted] = True
                commit = self._repository.commit(str(task.bad.commit))
                try:
                    comparer.checkouts.prepare(table, comparer.checkouts.get(commit), pins=[wanted])
                except NightbenchError as error:
                    self._installable[table.name, wanted] = False
                    if len(wanted) == 1:
                        self._warn(f"{table.name}: {describe(error)}")
            return self._installable[table.name, wanted]

        if not pins or can_install(pins):
            return pins
        return tuple(pin for pin in pins if can_install((pin,)))

    def _move_reference(self, assessment: Assessment, run: Run, reason: str) -> None:
        if run.time > self._queue.reference(assessment).time:
            findings.move_reference(self._history, assessment.series.id, run.id, reason)

    def _report(self, task: Task, reasons: Sequence[str | None]) -> None:
        """Warn of the series that were not cleared, and store them as suspected."""
        pairs = list(zip(task.series, reasons, strict=True))
        for reason in filter(None, dict.fromkeys(reasons)):
            labels = [series.label for series, own in pairs if own == reason]
            self._warn(f"{first_few(labels, _MOST_NAMED)}: {reason}")
        if not task.purpose:
            self._suspect(task, reasons)

    def _suspect(self, task: Task, reasons: Sequence[str | None]) -> None:
        """Store why each series is not cleared at its latest commit. None clears it."""
        suspected, reached = [], set()
        for assessment, reason in zip(task.assessments, reasons, strict=True):
            if self._queue.latest(assessment).commit != task.bad.commit:
                continue
            series = assessment.series
            reached.add(series.id)
            if reason:
                values = assessment.value_in(task.good), assessment.value_in(task.bad)
                cause = findings.suspicion(series.testbed, redact(failure_in_brief(reason)))
                size = (*values, relative_change(*values))
                suspected.append(
                    Regression(series, "suspected", task.good.id, task.bad.id, *size, cause=cause)
                )
        with self._history.transaction():
            findings.clear_suspected(self._history, reached)
            findings.save_regressions(self._history, suspected)

    def _warn(self, message: str) -> None:
        if (warning := redact(message)) not in self._warnings:
            _log.warning("%s", warning)
            self._warnings.append(warning)


def _why_not_cleared(results: list[Result]) -> str | None:
    for result in results:
        if not result.change:
            return f"not compared: {result.message}"
        if result.verdict == "inconclusive":
            return _NOISY
    return None


def _untracked_scripts(table: Benchmark) -> Iterator[Path]:
    """Yield the code among the benchmark's ``untracked`` files, but for installed packages."""
    for path in (table.folder / name for name in table.settings.untracked):
        for file in sorted([path, *path.glob("*"), *path.glob("*/*")]):
            if file.suffix in (".py", ".sh") and file.is_file():
                yield file


def _timed(table: Benchmark) -> Benchmark:
    """The history holds times, which a comparison by instructions would not report."""
    return table.with_settings(method="auto") if table.settings.method == "instructions" else table
