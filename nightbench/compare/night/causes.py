"""Finds the commits or the packages that made series slower, and stores the regressions."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from nightbench.compare.bisect import (
    LIKELY,
    CommitGraph,
    Graph,
    IsEnough,
    Search,
    Step,
    UpgradeGraph,
    is_likely_settled,
)
from nightbench.compare.night.queue import Task
from nightbench.compare.series import Comparer, Snapshot, signed
from nightbench.history.findings import new_cause, save_regressions, update_cause, withdraw
from nightbench.history.review.acceptance import accepted_commits
from nightbench.history.review.assessment import Assessment
from nightbench.history.review.versions import version_changes
from nightbench.history.store.history import History
from nightbench.model import (
    Cause,
    CauseKind,
    Interval,
    Regression,
    Result,
    Series,
    VersionChange,
)
from nightbench.revisions.environments import Pins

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

    @property
    def is_a_step_back(self) -> bool:
        """True if the later run measured an older commit, so that there is nothing to search."""
        return self.graph.contains(self.fast, self.slow)


class Bisector(ABC):
    """Bisects several series over one range, and profiles each cause once."""

    def __init__(
        self,
        history: History,
        comparer: Comparer,
        task: Task,
        span: Range,
        slower: list[tuple[Assessment, Result]],
    ) -> None:
        self._history, self._comparer, self._task, self._range = history, comparer, task, span
        # The largest comes first, since the first gets the profile.
        self._slower = sorted(slower, key=lambda pair: -pair[1].slowdown.estimate)
        self._likely: list[str] = []
        self._profiled: set[tuple[str, str]] = set()
        # One commit may change thousands of series. They share git's answers, and one write.
        self._git, self._commit = cache(comparer.repository.git), cache(comparer.repository.commit)

    @abstractmethod
    def _bisect(self, assessment: Assessment, whole: Result) -> bool:
        """Search for the causes of one series' change. Return whether it is confirmed."""

    @abstractmethod
    def _new_cause(self, kind: CauseKind, testbed: str, identity: object, **fields: Any) -> Cause:
        """Return a cause as it is first stored."""

    @abstractmethod
    def _write(self) -> None:
        """Store what was found so far, with every cause that ``_search`` has yielded."""

    def _bisect_all(self) -> set[str]:
        """Return the ids of the series whose change is confirmed."""
        confirmed = set()
        try:
            for done, (assessment, whole) in enumerate(self._slower, 1):
                known = len(self._likely)
                if self._bisect(assessment, whole):
                    confirmed.add(assessment.series.id)
                for point in self._likely[known:]:
                    self._confirm_together([result for _, result in self._slower[done:]], point)
        finally:
            self._write()
        return confirmed

    def _search(
        self, assessment: Assessment, whole: Result
    ) -> tuple[Search, Iterator[tuple[Cause, Step]]]:
        """Return the search, and its confirmed steps. Each is profiled after it is yielded."""
        span = self._range
        results: dict[tuple[str | None, str], Result] = {}

        def measure(before: str, after: str, is_enough: IsEnough, label: str) -> Interval | None:
            ends = span.snapshot(before), span.snapshot(after)
            if result := self._comparer.follow(whole, *ends, is_enough, label):
                results[before, after] = result
            return signed(result, whole) if result else None

        def steps() -> Iterator[tuple[Cause, Step]]:
            for step in [] if span.is_a_step_back else search.steps(list(self._likely)):
                if step.is_confirmed and step.before:
                    cause = self._cause(assessment, step, results[step.before, step.after])
                    yield cause, step
                    self._explain(cause, whole, step.before, step.after, step.size)
                    if len(step.suspects) == 1 and step.after not in self._likely:
                        self._likely.append(step.after)

        search = Search(span.graph, measure, span.fast, span.slow, whole.slowdown, whole.threshold)
        return search, steps()

    def _confirm_together(self, slower: list[Result], point: str) -> None:
        """Compare a slow point with its parent for many series at once, which fills the cache."""
        by_series = {result.series.id: result for result in slower}

        def is_enough(series: Series, result: Result) -> bool:
            whole = by_series[series.id]
            return is_likely_settled(signed(result, whole), whole.slowdown, whole.threshold)

        if slower and (parent := self._range.graph.parent(point)):
            ends = self._range.snapshot(parent), self._range.snapshot(point)
            series = [result.series for result in slower]
            self._comparer.compare(series, *ends, is_enough, LIKELY)

    def _explain(
        self, cause: Cause, whole: Result, before: str, after: str, size: Interval
    ) -> None:
        # Where one series gives no profile, another of the same metric will not either.
        if (cause.id, whole.series.metric) in self._profiled:
            return
        self._profiled.add((cause.id, whole.series.metric))
        self._write()
        known = self._history.find("finding", cause.id).explanation
        if not (known and known.spent):
            ends = self._range.snapshot(before), self._range.snapshot(after)
            explanation = self._comparer.explain(whole, *ends, size)
            update_cause(self._history, cause.id, explanation=explanation or known)

    def _cause(self, assessment: Assessment, step: Step, result: Result) -> Cause:
        new = partial(self._new_cause, testbed=assessment.series.testbed)
        note = "The benchmark does not run where it would tell the suspects apart"
        if upgrades := self._range.upgrades:
            changes = [upgrades[number - 1] for number in sorted(map(int, step.suspects))]
            identity = [change.model_dump() for change in changes]
            if len(changes) == 1:
                return new("library", identity=identity, library=changes[0])
            return new("unknown", identity=identity, changes=changes, note=note)
        commits = list(map(self._commit, step.suspects[:_MOST_SUSPECTS]))
        if len(commits) == 1:
            return new("commit", identity=step.after, commit=commits[0], changes=result.packages)
        return new("unknown", identity=sorted(step.suspects), suspect_commits=commits, note=note)


class CauseFinder(Bisector):
    """Bisects the series of one task that a comparison found slower over one range."""

    def __init__(
        self, history: History, comparer: Comparer, task: Task, span: Range, results: list[Result]
    ) -> None:
        slower = [
            (assessment, result)
            for assessment, result in zip(task.assessments, results, strict=True)
            if result.verdict == "slower"
        ]
        super().__init__(history, comparer, task, span, slower)
        self._unfinished: set[str] = set()
        self._to_save: list[Regression] = []
        self._to_withdraw: list[Regression] = []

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
        confirmed = self._bisect_all()
        for cause_id in self._unfinished:
            update_cause(self._history, cause_id, unfinished=False)
        return confirmed

    def _write(self) -> None:
        with self._history.transaction():
            save_regressions(self._history, self._to_save)
            withdraw(self._history, self._to_withdraw)
        self._to_save, self._to_withdraw = [], []

    def _bisect(self, assessment: Assessment, whole: Result) -> bool:
        span = self._range
        pending = self._regression(assessment, whole, whole.slowdown, self._pending(assessment))
        assert pending.cause
        self._unfinished.add(pending.cause.id)
        search, steps = self._search(assessment, whole)
        found: list[tuple[Cause, Step]] = []
        for cause, step in steps:
            found.append((cause, step))
            self._save(assessment, whole, found)
            self._to_withdraw.append(pending)
        if found:
            if left := search.remainder():
                note = f"More is slower than the named {span.noun} explain: it may have added up"
                rest = new_cause("unknown", pending.cause.testbed, [pending.cause.id], note=note)
                self._to_save.append(self._regression(assessment, whole, left, rest))
            return True
        (again,) = self._comparer.compare([whole.series], *span.ends, is_decided, "again")
        if again.change and again.verdict not in ("slower", "inconclusive"):
            _log.info("%s was not slower when it was measured again", whole.label)
            self._to_withdraw.append(pending)
            return False
        note = f"None of the {span.noun} alone was shown to be slower: it may have added up"
        if span.is_a_step_back:
            note = "An older commit was measured than before, and it is slower"
        save_regressions(self._history, [pending])
        update_cause(self._history, pending.cause.id, note=note)
        self._explain(pending.cause, whole, span.fast, span.slow, whole.slowdown)
        return True

    def _save(self, assessment: Assessment, whole: Result, found: list[tuple[Cause, Step]]) -> None:
        """Store every step again, since a trailer accepts the slow commit that is nearest to it."""
        reasons, task = {}, self._task
        if not self._range.upgrades:
            sizes = {step.after: step.size for _, step in found}
            reasons = accepted_commits(self._git, assessment, task.good, task.bad, sizes)
        self._to_save += [
            self._regression(assessment, whole, step.size, cause, reasons.get(step.after))
            for cause, step in found
        ]
        self._unfinished |= {cause.id for cause, _ in found}

    def _new_cause(self, kind: CauseKind, testbed: str, identity: object, **fields: Any) -> Cause:
        return new_cause(kind, testbed, identity, unfinished=True, **fields)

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
