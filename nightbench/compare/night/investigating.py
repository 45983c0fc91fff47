"""One night's investigation: what the asset and ``nightbench investigate`` both call."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from nightbench.compare.night import alarms
from nightbench.compare.night.agenda import Agenda, Night, Scope
from nightbench.compare.night.environments import Installer
from nightbench.compare.night.fixes import end_fixed
from nightbench.compare.night.inquiry import Inquiry
from nightbench.compare.night.laboratory import Compared, Laboratory, OutOfTime
from nightbench.compare.night.notebook import Notebook
from nightbench.compare.night.packages import changed_packages
from nightbench.compare.night.question import Question
from nightbench.compare.night.recording import Recorder
from nightbench.compare.night.relocating import with_inputs_as_suite
from nightbench.comparison.contests import Contest
from nightbench.comparison.planning import plan_contests
from nightbench.errors import NightbenchError, describe
from nightbench.formats.messages import failure_in_brief
from nightbench.history.review.assessment import Assessment, assess
from nightbench.history.rules import rules_of
from nightbench.history.store.history import History
from nightbench.model import OWN_WORKLOAD, label
from nightbench.redaction import redact
from nightbench.revisions.repository import Repository
from nightbench.runtime.locks import waited_lock
from nightbench.settings.loading import Settings

_UNFINISHED = "the investigation ran out of time, or was stopped"
_log = logging.getLogger(__name__)


def investigate(settings: Settings, home: Path, scope: Scope) -> Night:
    repository = Repository.around(settings.folder)
    home.mkdir(parents=True, exist_ok=True)
    with (
        waited_lock(home / ".investigations.lock", "another investigation"),
        History(home) as history,
        Notebook(home) as notebook,
        Laboratory(repository, notebook, settings.investigate.budget_minutes * 60) as laboratory,
    ):
        notebook.forget_old_steps()
        return _Investigator(settings, scope, history, notebook, laboratory).work()


class _Investigator:
    def __init__(
        self,
        settings: Settings,
        scope: Scope,
        history: History,
        notebook: Notebook,
        laboratory: Laboratory,
    ) -> None:
        self._settings, self._scope = settings, scope
        self._history, self._notebook, self._laboratory = history, notebook, laboratory
        self._recorder = Recorder(history)
        self._plan = cache(partial(plan_contests, settings))
        self._installer = Installer()
        self._warnings: list[str] = []
        self._agenda = self._read_agenda()

    def work(self) -> Night:
        is_finished = True
        for finding, effect in self._agenda.stale():
            self._recorder.end(finding.id, effect.series_id)
        try:
            self._expect_tonight()
            self._answer_all(self._agenda.unfinished())
            self._answer_all(self._agenda.backfilled())
            tonight = self._expect_tonight()
            suspects = [each for each in tonight if each.suspicion > 1]
            # Every regression opens before the first long search begins.
            for question in suspects:
                self._guarded(question, self._open)
            self._answer_all(tonight)
            for subject in self._agenda.unexplained():
                self._explain_alarm(subject)
        except OutOfTime:
            is_finished = False
        self._mark_finished()
        return Night(self._laboratory.steps_taken, is_finished, self._warnings)

    def _expect_tonight(self) -> list[Question]:
        questions = self._agenda.tonight()
        for question in questions:
            self._doubt(question, question.subjects, _UNFINISHED)
        return questions

    def _doubt(self, question: Question, subjects: list[Assessment], reason: str | None) -> None:
        commit = str(question.bad.commit)
        ids = [each.series.id for each in subjects if self._agenda.latest(each).commit == commit]
        self._notebook.note_doubt(ids, commit, reason and redact(failure_in_brief(reason)))

    def _read_agenda(self) -> Agenda:
        review = assess(self._history, rules_of(self._settings))
        return Agenda(self._history, review, self._notebook, self._scope)

    def _answer_all(self, questions: list[Question]) -> None:
        for question in questions:
            self._guarded(question, self._answer)
        if questions:
            self._agenda = self._read_agenda()

    def _guarded(self, question: Question, work: Callable[[Inquiry], object]) -> None:
        """Trouble with one benchmark costs the others nothing, and is tried again next time."""
        try:
            work(self._inquiry(question))
        except (NightbenchError, OSError) as error:
            self._warn(question, describe(error))
            self._doubt(question, question.subjects, describe(error))

    def _inquiry(self, question: Question) -> Inquiry:
        contest = self._contest(question)
        restorable: dict[str, str | None] = {}
        # Only tonight's packages are installed, so only the way to them can be walked back.
        subject = question.subjects[0]
        latest = self._agenda.latest(subject)
        since = changed_packages(
            self._agenda.versions.changed(subject.series, question.bad, latest)
        )
        if self._settings.investigate.libraries and question.packages and not since:
            restorable, problems = self._installer.restorable(contest, question.packages)
            for problem in problems:
                self._warn(question, problem)
        return Inquiry(question, contest, self._laboratory, self._recorder, restorable)

    def _contest(self, question: Question) -> Contest:
        for contest in self._plan((question.name,), metric=question.metric):
            if contest.parameters == question.parameters:
                if question.is_backfilled:
                    return replace(contest, benchmark=with_inputs_as_suite(contest.benchmark))
                return contest
        raise NightbenchError("the checkout's suite has no such parameters")

    def _open(self, inquiry: Inquiry) -> tuple[Compared, Compared, str]:
        of_commits = inquiry.compare_commits()
        for subject, difference in inquiry.slower(of_commits):
            inquiry.open(subject, difference, "commits")
        of_packages, commit = inquiry.compare_packages()
        for subject, difference in inquiry.slower(of_packages):
            inquiry.open(subject, difference, "packages")
        return of_commits, of_packages, commit

    def _answer(self, inquiry: Inquiry) -> None:
        question = inquiry.question
        of_commits, of_packages, commit = self._open(inquiry)
        for problem in (*of_commits.problems, *of_packages.problems):
            self._warn(question, f"not compared {problem}")
        for subject in question.subjects:
            self._doubt(question, [subject], inquiry.doubt(subject, of_commits, of_packages))
        for subject, difference in inquiry.slower(of_commits):
            inquiry.trace_commits(subject, difference)
        for subject, difference in inquiry.slower(of_packages):
            inquiry.trace_packages(subject, difference, commit)
        if of_commits.problems and not of_commits.differences:
            self._try_a_later_reference(question)
        for subject, difference in (*inquiry.paired(of_commits), *inquiry.paired(of_packages)):
            if not difference.conclusive:
                self._warn(question, f"{subject.series.metric} is too noisy to rule out a slowdown")
            elif difference.verdict == "faster" or (
                difference.verdict == "slower" and self._stands(subject, question)
            ):
                self._move_on(subject, question, f"found {difference.verdict}")
        for subject in question.subjects:
            if self._stands(subject, question):
                self._end_guesses(subject)
            self._end_fixed(subject)
        self._notebook.note_answered([question.key(each) for each in question.subjects])

    def _stands(self, subject: Assessment, question: Question) -> bool:
        return any(
            (effect.series_id, effect.run_id) == (subject.series.id, question.bad.id)
            and effect.opens
            and not effect.ended
            for finding in self._history.findings()
            for effect in finding.effects
        )

    def _end_guesses(self, subject: Assessment) -> None:
        for finding, effect in self._agenda.effects_on(subject):
            if finding.cause == "unknown" and not effect.opens:
                self._recorder.end(finding.id, effect.series_id)

    def _move_on(self, subject: Assessment, question: Question, reason: str) -> None:
        """A slowdown moves the reference too, since it must not be found again."""
        if question.bad.time > self._agenda.reference(subject).time:
            self._recorder.move_reference(subject.series.id, question.bad, reason)

    def _try_a_later_reference(self, question: Question) -> None:
        """An old commit may be gone, or may not run with today's settings and packages."""
        runs = self._agenda.runs_of(question.subjects[0])
        between = [run for run in runs if question.good.time < run.time < question.bad.time]
        ends = (question.good.commit, question.bad.commit)
        later = next((run for run in reversed(between) if run.commit not in ends), None)
        asked = later and self._agenda.question(question.subjects[0], later, question.bad)
        if later and asked:
            inquiry = self._inquiry(replace(asked, subjects=question.subjects))
            if inquiry.compare_commits().differences:
                for subject in question.subjects:
                    reason = "the one before no longer runs"
                    self._recorder.move_reference(subject.series.id, later, reason)
                self._answer(inquiry)

    def _end_fixed(self, subject: Assessment) -> None:
        runs, latest = self._agenda.review.runs, self._agenda.latest(subject)
        settled = [each.until for each in subject.accepted if each.until and not each.ahead]
        unfixed = [
            (finding, effect)
            for finding in self._history.findings()
            for effect in finding.effects
            if effect.series_id == subject.series.id and effect.opens and not effect.ended
            if effect.run_id in runs and effect.good_run_id in runs
            if all(runs[effect.run_id].time > until for until in settled)
        ]
        unaccepted = [effect for _, effect in unfixed if not effect.accepted]
        if all(effect.run_id == latest.id for effect in unaccepted):
            return
        good = min((runs[each.good_run_id] for each in unaccepted), key=lambda run: run.time)
        unfixed = [each for each in unfixed if runs[each[1].run_id].time > good.time]
        if question := self._agenda.question(subject, good, latest):
            end_fixed(self._inquiry(question), subject, unfixed)

    def _explain_alarm(self, subject: Assessment) -> None:
        assert subject.regression
        runs = self._agenda.runs_of(subject)
        before = [run for run in runs if run.time <= subject.regression.last_good.time]
        question = self._agenda.question(subject, before[-1], runs[-1]) if before else None
        if question is None:
            alarms.list_what_changed(self._recorder, subject)
            return

        def explain(inquiry: Inquiry) -> None:
            self._answer(inquiry)
            if not self._stands(subject, question):
                alarms.blame_the_machine_or_not(inquiry, subject)

        self._guarded(question, explain)

    def _mark_finished(self) -> None:
        if not any(each.unfinished for each in self._history.findings()):
            return
        self._scope = replace(self._scope, run_id=None, series_ids=None)
        waiting = {
            (subject.series.id, question.bad.id)
            for question in self._read_agenda().unfinished()
            for subject in question.subjects
        }
        for finding in self._history.findings():
            is_waiting = any((each.series_id, each.run_id) in waiting for each in finding.effects)
            if finding.unfinished and not is_waiting:
                self._recorder.change(finding.id, unfinished=False)

    def _warn(self, question: Question, message: str) -> None:
        name = question.name.removeprefix(f"{OWN_WORKLOAD}.")
        warning = redact(f"{label(name, question.parameters)}: {message}")
        if warning not in self._warnings:
            _log.warning("%s", warning)
            self._warnings.append(warning)
