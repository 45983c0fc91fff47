"""Profiles benchmarks at a single revision, for ``nightbench profile``."""

from collections.abc import Sequence

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.process_runner import ProcessRunner
from nightbench.compare.profiles.explain import Subject, take_profiles
from nightbench.compare.profiles.profile import Function, Profile, Sources
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.explanations import Cost, RevisionProfile
from nightbench.formats.messages import first_few
from nightbench.model import Benchmark, Commit
from nightbench.revisions.checkouts import Checkouts
from nightbench.runtime.locks import measurement_lock

_MOST_BENCHMARKS = 20
_MOST_LISTED = 15
_LEAST_SHARE = 0.005


def profile_revision(
    checkouts: Checkouts,
    commit: Commit,
    tables: Sequence[Benchmark],
    *,
    memory: bool,
    sample: bool,
) -> list[RevisionProfile]:
    """Return a profile for each member and parameter set of the declared benchmarks."""
    metric, unit = ("peak_memory", "B") if memory else ("wall_time", "s")
    with measurement_lock(commit.short), ProcessRunner() as runner:
        benchmarks = [
            member
            for table in tables
            for revision in checkouts.prepare(table, checkouts.get(commit))
            for member in runner.discover(table.at(revision))
        ]
        names = list(dict.fromkeys(benchmark.name for benchmark in benchmarks))
        if len(names) > _MOST_BENCHMARKS:
            raise InputError(
                f"that names {len(names)} benchmarks",
                remedy=f"Choose one of {first_few(names, 3)}.",
            )
        for benchmark in benchmarks:
            if memory or benchmark.settings.command:  # The runner sets up the others.
                Case(benchmark).set_up()
        subjects = [Subject(found, Sources(found), metric, unit) for found in benchmarks]
        profiles = take_profiles(subjects, runner, "sampling" if sample else "cProfile")
        return [_summary(*both) for both in zip(subjects, profiles, strict=True)]


def _summary(subject: Subject, profile: Profile | Exception) -> RevisionProfile:
    if isinstance(profile, Exception):
        raise NightbenchError(f"{subject.benchmark.label} has no profile: {describe(profile)}")
    whole = profile.whole or 1

    def largest(costs: dict[Function, float]) -> list[Cost]:
        ranked = sorted(costs, key=lambda function: -costs[function])[:_MOST_LISTED]
        return [
            Cost(
                function=function.name,
                file=function.file,
                line=_line(function, profile, subject.sources),
                share=round(min(1.0, costs[function] / whole), 3),
                calls_b=round(profile.calls[function]) if function in profile.calls else None,
            )
            for function in ranked
            if costs[function] >= _LEAST_SHARE * whole
        ]

    return RevisionProfile(
        benchmark=subject.benchmark.label,
        profiler=profile.profiler,
        of=profile.of,
        total=largest(profile.total),
        own=largest(profile.own),
    )


def _line(function: Function, profile: Profile, sources: Sources) -> int | None:
    """Return the function's costliest line, if lines have costs, or else its first."""
    lines = {line: cost for (holder, line), cost in profile.lines.items() if holder == function}
    if lines:
        return max(lines, key=lines.__getitem__)
    definitions = sources.outline(function.file).named(function.name)
    return definitions[0].line if definitions else profile.starts.get(function)
