"""Compares the team's benchmarks between two commits, with no history."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from nightbench.comparison.blind_spots import edited_suites, removed_members, unseen_changes
from nightbench.comparison.contests import Contest, Difference, Findings, Problem
from nightbench.comparison.revisions import Revision, checked_out
from nightbench.comparison.rounds import run_rounds
from nightbench.errors import InputError
from nightbench.explanations import Explanation
from nightbench.model import Benchmark, Commit, Measurement
from nightbench.revisions.repository import Repository

Explain = Callable[[Difference, Revision, Revision], Explanation]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    first: Commit
    second: Commit
    differences: list[Difference]
    problems: list[Problem]
    skipped: list[str] = field(default_factory=list)
    newly_skipped: list[str] = field(default_factory=list)
    without_base: list[Measurement] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    """The functions that a suite had only at the first commit."""
    cautions: list[str] = field(default_factory=list)
    """What else was not looked at."""

    @property
    def slower(self) -> list[Difference]:
        return [each for each in self.differences if each.verdict == "slower"]

    @property
    def open(self) -> list[Difference]:
        return [each for each in self.differences if not each.conclusive]

    @property
    def second_failed(self) -> bool:
        """A benchmark that only the first commit fails is new or mended, which is no fault."""
        return any(problem.at_second for problem in self.problems)

    @property
    def passed(self) -> bool:
        return bool(self.differences) and not self.slower and not self.second_failed


def compare_commits(
    repository: Repository,
    first: Commit,
    second: Commit,
    contests: Sequence[Contest],
    explain: Explain | None = None,
) -> Comparison:
    """``explain`` is asked about each series that is slower."""
    _warn_of_surprises(repository, second, contests)
    benchmarks = list({each.benchmark.name: each.benchmark for each in contests}.values())
    with _both(repository, first, second, benchmarks) as (before, after):
        edits = edited_suites(benchmarks, before, after)
        cautions = unseen_changes(benchmarks, set().union(*edits.values()), before, after)
        removed = removed_members(benchmarks, before, after)
        for benchmark in benchmarks:  # Before any set-up builds from the files that this replaces.
            before.take_suite(benchmark, after)
        findings = [_find(contest, before, after, after, explain) for contest in contests]
    # The second's suite may need what only the second has, also for a benchmark that is not new.
    again = [
        number
        for number, contest in enumerate(contests)
        if edits[contest.benchmark.name] and _seems_new(findings[number])
    ]
    if rewritten := [contests[number].benchmark for number in again]:
        with _both(repository, first, second, rewritten) as (before, after):
            for benchmark in rewritten:
                after.take_suite(benchmark, before)
            for number in again:
                found = _find(contests[number], before, after, before, explain)
                findings[number] = _with_the_older_suite(findings[number], found)
    comparison = Comparison(
        first,
        second,
        differences=[each for found in findings for each in found.differences],
        problems=list(dict.fromkeys(each for found in findings for each in found.problems)),
        skipped=[each for found in findings for each in found.skipped],
        newly_skipped=[each for found in findings for each in found.newly_skipped],
        without_base=[each for found in findings for each in found.without_base],
        removed=removed,
        cautions=cautions,
    )
    if not (comparison.differences or comparison.problems or comparison.skipped):
        raise InputError(
            "the benchmarks reported no such series or metric",
            remedy="See `nightbench history list` for their names. A timed benchmark has the "
            "metrics wall_time, cpu_time, peak_memory and instructions, and a function also "
            "allocated_memory.",
        )
    return comparison


@contextmanager
def _both(
    repository: Repository, first: Commit, second: Commit, benchmarks: Sequence[Benchmark]
) -> Iterator[tuple[Revision, Revision]]:
    with (
        checked_out(repository, first, benchmarks) as before,
        checked_out(repository, second, benchmarks) as after,
    ):
        yield before, after


def _seems_new(found: Findings) -> bool:
    is_only_at_first = not any(each.at_second or each.ran_before for each in found.problems)
    return bool(found.problems) and is_only_at_first and not found.differences


def _with_the_older_suite(newer: Findings, older: Findings) -> Findings:
    """``newer`` failed at the first revision, with the suite of the second."""
    if older.differences:
        note = "Measured with A's version of its files, since B's fails at A."
        noted = [replace(each, notes=(*each.notes, note)) for each in older.differences]
        return replace(newer, differences=noted, problems=_not_new(older.problems))
    fails_at_second_only = older.problems and all(each.at_second for each in older.problems)
    if fails_at_second_only or older.newly_skipped:
        return replace(newer, problems=_not_new(newer.problems))
    return newer


def _not_new(problems: list[Problem]) -> list[Problem]:
    """The second revision runs its own suite, so these leave a doubt and are no failure."""
    return [replace(each, at_second=False, ran_before=True) for each in problems]


def _find(
    contest: Contest, before: Revision, after: Revision, suite: Revision, explain: Explain | None
) -> Findings:
    found = run_rounds(contest, before, after, suite_from=suite)
    differences = [
        replace(each, explanation=explain(each, before, after))
        if explain and each.verdict == "slower"
        else each
        for each in found.differences
    ]
    return replace(found, differences=differences)


def _warn_of_surprises(repository: Repository, second: Commit, contests: Sequence[Contest]) -> None:
    if not second.uncommitted and repository.has_uncommitted_changes():
        _log.warning("The checkout has uncommitted changes. Only commits are measured.")
    commands = {each.benchmark.name: each.benchmark.settings.command for each in contests}
    for name, command in commands.items():
        if f"{repository.root}/" in (command or ""):
            _log.warning(
                "The command of %s names your checkout, so it may run the same code for both "
                "commits. Write paths relative to the settings file.",
                name,
            )
