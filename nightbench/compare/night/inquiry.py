"""Answers one question: compares its two states, and follows each slowdown to its cause."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from nightbench.compare.night.accepting import reason_for_accepting
from nightbench.compare.night.environments import Pins
from nightbench.compare.night.laboratory import Compared, Laboratory, State, Trial
from nightbench.compare.night.own_files import OwnFiles, own_files
from nightbench.compare.night.question import Question
from nightbench.compare.night.recording import Recorder, new_finding
from nightbench.compare.night.routes import CommitRoute, PackageRoute
from nightbench.compare.night.search import Search, Step, is_sized
from nightbench.comparison.contests import Contest, Difference
from nightbench.comparison.ratios import Slowdown
from nightbench.formats.hashing import hash_value
from nightbench.history.findings import Effect, Finding, NamedCommit
from nightbench.history.review.assessment import Assessment
from nightbench.model import Measurement, Series, VersionChange

_MOST_SUSPECTS = 50
_LARGEST_LOG = 50.0
_log = logging.getLogger(__name__)

Route = CommitRoute | PackageRoute


@dataclass(frozen=True)
class Inquiry:
    question: Question
    contest: Contest
    laboratory: Laboratory
    recorder: Recorder
    restorable: dict[str, str | None]
    """What to install for each changed package to be as it was. Empty if libraries are off."""

    def old_state(self, commit: str | None = None) -> State:
        return self._state_without(commit or str(self.question.good.commit), self.question.changes)

    def trial(self, subjects: Sequence[Assessment], *, of_packages: bool = False) -> Trial:
        series = [each.series for each in subjects]
        settings = self.contest.benchmark.settings.model_dump()
        packages = self.question.packages if of_packages else None
        ids = sorted(each.id for each in series)
        identity = hash_value([settings, ids, packages, *self._own_files.hashes])
        contest = replace(self.contest, wanted=lambda each: any(map(partial(_is_of, each), series)))
        return Trial(contest, self._own_files.suite, identity)

    @cached_property
    def _own_files(self) -> OwnFiles:
        return own_files(self.question, self.contest.benchmark, self.laboratory.repository)

    def compare_commits(self) -> Compared:
        good, bad = (State(str(run.commit)) for run in (self.question.good, self.question.bad))
        if good == bad:
            return Compared([], [])
        return self.laboratory.compare(self.trial(self.question.subjects), good, bad, is_sized, "")

    def compare_packages(self) -> tuple[Compared, str]:
        """At the later commit or, if that needs the later packages, at the earlier one."""
        trial = self.trial(self.question.subjects, of_packages=True)
        compared, commit = Compared([], []), str(self.question.bad.commit)
        commits = dict.fromkeys([commit, str(self.question.good.commit)])
        for commit in commits if self.restorable else []:
            states = self.old_state(commit), State(commit)
            compared = self.laboratory.compare(trial, *states, is_sized, "")
            if compared.differences:
                break
        return compared, commit

    def slower(self, compared: Compared) -> list[tuple[Assessment, Difference]]:
        """The largest first, since the first gets the profile."""
        found = [each for each in self.paired(compared) if each[1].verdict == "slower"]
        return sorted(found, key=lambda each: -each[1].slowdown.estimate)

    def paired(self, compared: Compared) -> list[tuple[Assessment, Difference]]:
        return [
            (subject, difference)
            for subject in self.question.subjects
            for difference in compared.differences
            if _is_of(difference.measurement, subject.series)
        ]

    def doubt(self, subject: Assessment, *comparisons: Compared) -> str | None:
        """Why a slowdown of it was neither shown nor ruled out, if so."""
        for compared in comparisons:
            own = [difference for each, difference in self.paired(compared) if each is subject]
            if not own and compared.problems:
                return f"not compared {compared.problems[-1]}"
            if not all(each.conclusive for each in own):
                return "it is too noisy; raise its budget_s"
        return None

    def open(self, subject: Assessment, difference: Difference, among: str) -> None:
        """The regression stands from now on, however far the search for its cause gets."""
        pending = self._pending(subject, among)
        stored = self.recorder.history.find("finding", pending.id)
        if not stored or all(each.series_id != subject.series.id for each in stored.effects):
            self.recorder.add(pending, self._effect(subject, difference, difference.slowdown))

    def trace_commits(self, subject: Assessment, whole: Difference) -> None:
        route = CommitRoute(self.laboratory, self.trial([subject]).following(whole))
        ends = str(self.question.good.commit), str(self.question.bad.commit)
        known = [
            each.commit.id
            for each in self.recorder.history.findings()
            if each.commit and any(e.run_id == self.question.bad.id for e in each.effects)
            if all(e.series_id != subject.series.id for e in each.effects)
        ]
        self._trace(subject, whole, route, ends, "commits", known)

    def trace_packages(self, subject: Assessment, whole: Difference, commit: str) -> None:
        changes = [each for each in self.question.changes if each.name in self.restorable]
        trial = self.trial([subject], of_packages=True).following(whole)
        route = PackageRoute(self.laboratory, trial, changes, partial(self._state_without, commit))
        self._trace(subject, whole, route, ("0", str(len(changes))), "packages", [])

    def _trace(
        self,
        subject: Assessment,
        whole: Difference,
        route: Route,
        ends: tuple[str, str],
        among: str,
        likely: list[str],
    ) -> None:
        pending = self._pending(subject, among)
        is_a_step_back = route.contains(*ends)
        found: list[tuple[Finding, Step]] = []
        search = Search(route, *ends, whole)
        for step in [] if is_a_step_back else search.steps(likely):
            if step.counts(whole.threshold):
                found.append((self._finding(subject, route, step), step))
                self._record(subject, whole, route, found)
                self.recorder.end(pending.id, subject.series.id)
                self._explain(found[-1][0], route, step.difference, str(step.before), step.after)
        if found:
            if left := search.remainder():
                note = f"More is slower than the named {among} explain: it may have added up"
                rest = new_finding("unknown", pending.testbed, [pending.id], note=note)
                self.recorder.add(rest, self._effect(subject, whole, left))
            return
        again = route.measure(*ends, is_sized, "again")
        if again and again.verdict != "slower":
            _log.info("%s was not slower when it was measured again", whole.name)
            self.recorder.end(pending.id, subject.series.id)
            return
        note = f"It is slower, but none of the {among} alone was shown to be: it may have added up"
        if is_a_step_back:
            note = "An older commit was measured than before, and it is slower"
        self.recorder.change(pending.id, note=note)
        self._explain(pending, route, whole, *ends)

    def _record(
        self,
        subject: Assessment,
        whole: Difference,
        route: Route,
        found: list[tuple[Finding, Step]],
    ) -> None:
        """All again with each new one, since a trailer accepts the culprit nearest to it."""
        culprits = [step.after for _, step in found]
        for finding, step in found:
            effect = self._effect(subject, whole, step.size)
            if isinstance(route, CommitRoute):
                reason = reason_for_accepting(route, self.question, subject, step.after, culprits)
                effect = effect.model_copy(update={"accepted": reason})
            self.recorder.add(finding, effect)

    def _explain(
        self, finding: Finding, route: Route, difference: Difference | None, before: str, after: str
    ) -> None:
        known = self.recorder.history.find("finding", finding.id).explanation
        if difference and not (known and known.spent):
            states = route.state(before), route.state(after)
            explanation = self.laboratory.explain(route.trial, difference, *states)
            self.recorder.change(finding.id, explanation=explanation)

    def _finding(self, subject: Assessment, route: Route, step: Step) -> Finding:
        new = partial(new_finding, testbed=subject.series.testbed, unfinished=True)
        note = "The benchmark does not run where it would tell the suspects apart"
        if isinstance(route, PackageRoute):
            changes = [route.change(each) for each in sorted(step.suspects, key=int)]
            identity = [each.model_dump() for each in changes]
            if len(changes) == 1:
                return new("library", identity=identity, library=changes[0])
            return new("unknown", identity=identity, changes=changes, note=note)
        named = [self._named(each) for each in step.suspects[:_MOST_SUSPECTS]]
        if len(named) == 1:
            untried = [each for each in self.question.changes if each.name not in self.restorable]
            return new("commit", identity=step.after, commit=named[0], changes=untried)
        return new("unknown", identity=sorted(step.suspects), suspect_commits=named, note=note)

    def _pending(self, subject: Assessment, among: str) -> Finding:
        good, bad = self.question.good, self.question.bad
        span = f" from {good.commit:.10} to {bad.commit:.10}" * (among == "commits")
        return new_finding(
            "unknown",
            subject.series.testbed,
            [among, good.id, bad.id],
            note=f"The search among the {among}{span} is not finished; the next run goes on",
            changes=self.question.changes,
            unfinished=True,
        )

    def _named(self, commit_id: str) -> NamedCommit:
        return NamedCommit(
            id=commit_id, subject=self.laboratory.repository.commit(commit_id).subject
        )

    def _effect(self, subject: Assessment, whole: Difference, size: Slowdown) -> Effect:
        series = subject.series
        sign = 1 if whole.growth.estimate >= 0 else -1
        low, change, high = sorted(
            math.expm1(max(-_LARGEST_LOG, min(sign * each, _LARGEST_LOG)))
            for each in (size.low, size.estimate, size.high)
        )
        return Effect(
            series_id=series.id,
            label=series.label,
            good_run_id=self.question.good.id,
            run_id=self.question.bad.id,
            change=change,
            low=low,
            high=high,
        )

    def _state_without(self, commit: str, changes: Sequence[VersionChange]) -> State:
        names = [each.name for each in changes if each.name in self.restorable]
        pins: Pins = tuple((name, self.restorable[name]) for name in names)
        return State(commit, pins)


def _is_of(measurement: Measurement, series: Series) -> bool:
    own = (measurement.benchmark, measurement.metric, measurement.parameters)
    return own == (series.name, series.metric, series.parameters)
