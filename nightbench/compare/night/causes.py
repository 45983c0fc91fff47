"""Finds what made a series worse: a commit, a package or the machine. Stores what it learns."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from nightbench.compare.bisect import (
    FIRST_CONFIRMATION,
    CommitGraph,
    Graph,
    IsEnough,
    Search,
    Step,
    UpgradeGraph,
    is_sized,
)
from nightbench.compare.comparer import Comparer, Snapshot, signed, table_of
from nightbench.compare.night.backfill import measure_commit
from nightbench.compare.night.queue import Task
from nightbench.errors import NightbenchError, describe
from nightbench.formats.units import convert
from nightbench.history.findings import new_cause, save_regressions, update_cause, withdraw
from nightbench.history.review.acceptance import accepted_commits
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.review.versions import changed_packages, machine_changes, version_changes
from nightbench.history.store.history import History
from nightbench.model import (
    Cause,
    CauseKind,
    Interval,
    Measurement,
    Regression,
    Result,
    Series,
    VersionChange,
)
from nightbench.revisions.revisions import Pins

_MOST_SUSPECTS = 50
_MOST_ROUNDS_FOR_A_GAIN = 12
_LARGEST_LOG = 50.0
_log = logging.getLogger(__name__)


def is_decided(_: Series, result: Result) -> bool:
    """True once the verdict is clear and, for a slowdown, its size is too."""
    slowdown = result.slowdown
    if result.verdict == "slower":
        return slowdown.margin <= slowdown.estimate / 3
    may_be_faster = slowdown.estimate < -math.log1p(result.threshold)
    if may_be_faster and len(result.base) < _MOST_ROUNDS_FOR_A_GAIN:
        return result.verdict == "faster"
    return result.verdict != "inconclusive"


@dataclass(frozen=True)
class Range:
    """The commits, or the upgrades of packages, that lie between a task's two runs."""

    noun: str
    graph: Graph
    fast: str
    slow: str
    snapshot: Callable[[str], Snapshot]
    upgrades: Sequence[VersionChange] = ()

    @classmethod
    def of_commits(cls, task: Task, comparer: Comparer) -> "Range":
        graph = CommitGraph(comparer.repository)
        return cls("commits", graph, str(task.good.commit), str(task.bad.commit), Snapshot)

    @classmethod
    def of_packages(cls, task: Task, commit: str, pins: Pins) -> "Range":
        upgrades = version_changes({name: task.packages[name] for name, _ in pins})

        def snapshot(point: str) -> Snapshot:
            return Snapshot(commit, pins[int(point) :])

        return cls("packages", UpgradeGraph(), "0", str(len(pins)), snapshot, upgrades)

    @property
    def ends(self) -> tuple[Snapshot, Snapshot]:
        return self.snapshot(self.fast), self.snapshot(self.slow)


class CauseFinder:
    """Bisects the series of one task that a comparison found slower over one range."""

    def __init__(
        self, history: History, comparer: Comparer, task: Task, span: Range, results: list[Result]
    ) -> None:
        self._history, self._comparer, self._task, self._range = history, comparer, task, span
        slower = [
            (assessment, result)
            for assessment, result in zip(task.assessments, results, strict=True)
            if result.verdict == "slower"
        ]
        # The largest comes first, since the first gets the profile.
        self._slower = sorted(slower, key=lambda pair: -pair[1].slowdown.estimate)
        self._likely: list[str] = []
        self._unfinished: set[str] = set()
        self._profiled: set[tuple[str, str]] = set()

    def open(self) -> None:
        """Store each slower series as a regression, however far the search for its cause gets."""
        regressions = [
            self._regression(assessment, whole, whole.slowdown, self._pending(assessment))
            for assessment, whole in self._slower
            if not any(
                found.compared and found.run_id == self._task.bad.id
                for found in assessment.regressions
            )
        ]
        save_regressions(self._history, regressions)

    def bisect(self) -> set[str]:
        """Store the causes. Return the ids of the series that are confirmed to be slower."""
        confirmed = set()
        for index, (assessment, whole) in enumerate(self._slower):
            known = len(self._likely)
            if self._bisect(assessment, whole):
                confirmed.add(assessment.series.id)
            for point in self._likely[known:]:
                self._confirm_together([result for _, result in self._slower[index + 1 :]], point)
        for cause_id in self._unfinished:
            update_cause(self._history, cause_id, unfinished=False)
        return confirmed

    def _confirm_together(self, slower: list[Result], point: str) -> None:
        """Compare a slow point with its parent for many series at once, which fills the cache."""
        by_series = {result.series.id: result for result in slower}

        def is_enough(series: Series, result: Result) -> bool:
            whole = by_series[series.id]
            return is_sized(signed(result, whole), whole.threshold)

        if slower and (parent := self._range.graph.parent(point)):
            ends = self._range.snapshot(parent), self._range.snapshot(point)
            series = [result.series for result in slower]
            self._comparer.compare(series, *ends, is_enough, FIRST_CONFIRMATION)

    def _bisect(self, assessment: Assessment, whole: Result) -> bool:
        span, history = self._range, self._history
        results: dict[tuple[str | None, str], Result] = {}

        def measure(before: str, after: str, is_enough: IsEnough, label: str) -> Interval | None:
            ends = span.snapshot(before), span.snapshot(after)
            if result := self._comparer.follow(whole, *ends, is_enough, label):
                results[before, after] = result
            return signed(result, whole) if result else None

        pending = self._regression(assessment, whole, whole.slowdown, self._pending(assessment))
        assert pending.cause
        self._unfinished.add(pending.cause.id)
        is_a_step_back = span.graph.contains(span.fast, span.slow)
        search = Search(span.graph, measure, span.fast, span.slow, whole.slowdown, whole.threshold)
        found: list[tuple[Cause, Step]] = []
        for step in [] if is_a_step_back else search.steps(list(self._likely)):
            if step.is_confirmed and step.before:
                cause = self._cause(assessment, step, results[step.before, step.after])
                found.append((cause, step))
                self._save(assessment, whole, found)
                withdraw(history, [pending])
                self._explain(cause, whole, step.before, step.after, step.size)
                if len(step.suspects) == 1 and step.after not in self._likely:
                    self._likely.append(step.after)
        if found:
            if left := search.remainder():
                note = f"More is slower than the named {span.noun} explain: it may have added up"
                rest = new_cause("unknown", pending.cause.testbed, [pending.cause.id], note=note)
                save_regressions(history, [self._regression(assessment, whole, left, rest)])
            return True
        (again,) = self._comparer.compare([whole.series], *span.ends, is_decided, "again")
        if again.change and again.verdict not in ("slower", "inconclusive"):
            _log.info("%s was not slower when it was measured again", whole.label)
            withdraw(history, [pending])
            return False
        note = f"None of the {span.noun} alone was shown to be slower: it may have added up"
        if is_a_step_back:
            note = "An older commit was measured than before, and it is slower"
        save_regressions(history, [pending])
        update_cause(history, pending.cause.id, note=note)
        self._explain(pending.cause, whole, span.fast, span.slow, whole.slowdown)
        return True

    def _save(self, assessment: Assessment, whole: Result, found: list[tuple[Cause, Step]]) -> None:
        """Store every step again, since a trailer accepts the slow commit that is nearest to it."""
        reasons, task = {}, self._task
        if not self._range.upgrades:
            sizes = {step.after: step.size for _, step in found}
            git = self._comparer.repository.git
            reasons = accepted_commits(git, assessment, task.good, task.bad, sizes)
        regressions = [
            self._regression(assessment, whole, step.size, cause, reasons.get(step.after))
            for cause, step in found
        ]
        save_regressions(self._history, regressions)
        self._unfinished |= {cause.id for cause, _ in found}

    def _explain(
        self, cause: Cause, whole: Result, before: str, after: str, size: Interval
    ) -> None:
        known = self._history.find("finding", cause.id).explanation
        # Where one series gives no profile, another of the same metric will not either.
        attempt = (cause.id, whole.series.metric)
        if not (known and known.spent) and attempt not in self._profiled:
            self._profiled.add(attempt)
            ends = self._range.snapshot(before), self._range.snapshot(after)
            explanation = self._comparer.explain(whole, *ends, size)
            update_cause(self._history, cause.id, explanation=explanation or known)

    def _cause(self, assessment: Assessment, step: Step, result: Result) -> Cause:
        new = partial(new_cause, testbed=assessment.series.testbed, unfinished=True)
        note = "The benchmark does not run where it would tell the suspects apart"
        if upgrades := self._range.upgrades:
            changes = [upgrades[number - 1] for number in sorted(map(int, step.suspects))]
            identity = [change.model_dump() for change in changes]
            if len(changes) == 1:
                return new("library", identity=identity, library=changes[0])
            return new("unknown", identity=identity, changes=changes, note=note)
        commits = list(map(self._comparer.repository.commit, step.suspects[:_MOST_SUSPECTS]))
        if len(commits) == 1:
            return new("commit", identity=step.after, commit=commits[0], changes=result.packages)
        return new("unknown", identity=sorted(step.suspects), suspect_commits=commits, note=note)

    def _pending(self, assessment: Assessment) -> Cause:
        good, bad, noun = self._task.good, self._task.bad, self._range.noun
        ends = "" if self._range.upgrades else f" from {good.commit:.10} to {bad.commit:.10}"
        return new_cause(
            "unknown",
            assessment.series.testbed,
            [noun, good.id, bad.id],
            note=f"The search among the {noun}{ends} is not finished; the next run goes on",
            changes=version_changes(self._task.packages),
            unfinished=True,
        )

    def _regression(
        self,
        assessment: Assessment,
        whole: Result,
        size: Interval,
        cause: Cause,
        reason: str | None = None,
    ) -> Regression:
        size = size if whole.slowdown == whole.change else size.reversed()
        logs = (size.estimate, size.low, size.high)
        change, low, high = (math.expm1(min(log, _LARGEST_LOG)) for log in logs)
        baseline = assessment.value_in(self._task.good)
        return Regression(
            assessment.series,
            "accepted" if reason else "confirmed",
            self._task.good.id,
            self._task.bad.id,
            baseline=baseline,
            value=baseline * (1 + change),
            change=change,
            low=low,
            high=high,
            compared=True,
            cause=cause,
            reason=reason,
        )


def explain_step_by_measuring(
    history: History, review: Review, comparer: Comparer, task: Task, pins: Pins, series: Series
) -> None:
    """Measure the old commit and packages again. If they are as slow now, it is the machine."""
    regression = review.of(series).regression
    assert regression
    untried = [found for found in version_changes(task.packages) if found.name not in dict(pins)]
    save = partial(_save_step, history, review, regression)
    try:
        values = _measure_again(
            comparer, series, Snapshot(str(task.good.commit), pins), task.bad.id
        )
    except (NightbenchError, OSError) as error:
        save("unknown", untried, f"The old state does not run: {describe(error)}")
        return
    halfway = (regression.baseline + regression.value) / 2
    if not any((value - halfway) * (regression.value - halfway) > 0 for value in values):
        note = (
            "The old commit is still fast, and the new one was not shown to be slower: look for "
            "uncommitted changes, a stale build, or a load on the machine during the runs"
        )
        save("unknown", untried, note)
    elif untried:
        note = "The old commit is as slow now, so it is the packages or the machine"
        save("unknown", untried, note)
    else:
        save("machine", [], "The old state is as slow now")


def explain_step_by_changes(history: History, review: Review, regression: Regression) -> None:
    """List what changed, for a series whose old state cannot be measured on this machine."""
    changes = version_changes(changed_packages(review.versions[regression.id]))
    good, bad = review.span(regression)
    if not changes and (good.commit == bad.commit or _slow_machine(history, regression.series)):
        _save_step(history, review, regression, "machine", [], "No package changed")
    else:
        note = "Only the team's own benchmarks on this machine are bisected"
        _save_step(history, review, regression, "unknown", changes, note)


def _measure_again(comparer: Comparer, series: Series, old: Snapshot, label: str) -> list[float]:
    """Measure as a night does, so that the values can be compared with the history's."""
    table, checkouts = table_of(series, comparer.benchmarks), comparer.checkouts
    suite, cache = comparer.options.suite_from, comparer.cache
    assert table
    assert suite
    assert cache
    # A slow machine affects every series of a table, so they share one measurement.
    key = comparer.key(Series.named(table.series_name), [old], label)
    if (stored := cache.get(key)) is None:
        comparer.budget.take_step()
        commit = comparer.repository.commit(old.commit)
        measured = measure_commit(checkouts, table, commit, suite, old.pins)
        stored = [found.model_dump(exclude={"machine"}) for found in measured.measurements]
        if not stored:
            raise NightbenchError("; ".join(failure.message for failure in measured.failures))
        cache.put({key: stored})
    own = (series.name, series.metric, series.parameters)
    measurements = (Measurement(**fields) for fields in stored)
    return [
        convert(found.value, found.unit, series.unit)
        for found in measurements
        if (found.benchmark, found.metric, found.parameters) == own
    ]


def _save_step(
    history: History,
    review: Review,
    regression: Regression,
    kind: CauseKind,
    changes: list[VersionChange],
    note: str,
) -> None:
    series, (good, bad) = regression.series, review.span(regression)
    if series.testbed.startswith(good.testbed):
        changes = [*changes, *machine_changes(good, bad)]
    identity = [bad.id, [change.model_dump() for change in changes], note]
    known = _slow_machine(history, series) if kind == "machine" else None
    cause = known or new_cause(kind, series.testbed, identity, changes=changes, note=note)
    save_regressions(history, [replace(regression, cause=cause)])


def _slow_machine(history: History, series: Series) -> Cause | None:
    """A slow machine shows in its series on different nights, and is still one cause."""
    for finding in history.findings():
        is_open = any(not stored.ended for stored in finding.effects)
        if (finding.kind, finding.testbed) == ("machine", series.testbed) and is_open:
            return finding
    return None
