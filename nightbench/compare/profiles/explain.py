"""Chooses the profilers for a benchmark, and explains the largest differences of a comparison."""

import filecmp
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME, Pair, Runner
from nightbench.compare.profiles import native, python
from nightbench.compare.profiles.attribution import Attribution, Edits, explanation_of
from nightbench.compare.profiles.profile import Function, Profile, Sources
from nightbench.compare.selection import Changes, revisions_of
from nightbench.errors import NightbenchError, describe
from nightbench.explanations import Explanation
from nightbench.formats.messages import first_few
from nightbench.model import Benchmark, Result
from nightbench.redaction import redact
from nightbench.revisions.projects import BUILD_SCRIPTS, HEADER, NATIVE_SOURCE

_MOST_PROFILED = 6
_MOST_NAMED = 3
_MOST_FILES = 20
_LARGEST_LOG = 10.0
_ENOUGH_SEEN = 0.25
"""Where cProfile shows less than this part of the measured difference, sampling is tried."""
_CALLS: dict[str, python.Call] = {FIRST_CALL_TIME: "first", MEAN_TIME: "mean"}
_BEYOND_PROFILERS = {
    "raw_time": "asv runs a timeraw_ in a process of its own, which the profiler does not follow",
    "object_size": "a mem_ gives the size of what it returns, and not where that was allocated",
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    """One metric of a benchmark at one revision."""

    benchmark: Benchmark
    sources: Sources
    metric: str
    unit: str
    in_libraries: bool = False
    """True if memory counts for the library that allocates it, and not for the caller."""


@dataclass
class _Difference:
    pair: Pair
    result: Result
    base: Subject
    head: Subject
    changes: Changes
    profiles: list[Profile] = field(default_factory=list)
    """The base's and the head's in turn, for each profiler that ran."""
    explanation: Explanation | None = None
    is_settled: bool = False


def explain(results: dict[Pair, list[Result]], runner: Runner) -> dict[Pair, list[Result]]:
    """Return the results with explanations for the worst slowdowns, then the best speed-ups."""
    differences = _largest(results)
    if differences:
        labels = dict.fromkeys(difference.result.label for difference in differences)
        _log.info("Profiling %s", first_few(list(labels), _MOST_NAMED))
    profilers: list[python.Profiler] = ["cProfile", "sampling"]
    for profiler in profilers:
        unsettled = [difference for difference in differences if not difference.is_settled]
        subjects = [side for found in unsettled for side in (found.base, found.head)]
        profiles = take_profiles(subjects, runner, profiler)
        for difference, base, head in zip(unsettled, profiles[::2], profiles[1::2], strict=True):
            try:
                _explain(difference, base, head)
            except Exception as error:  # Whatever a profiler does, the verdict must stand.
                failed = Explanation(note=redact(f"No profile: {describe(error)}"))
                difference.explanation = difference.explanation or failed
                difference.is_settled = True
    explained = {id(found.result): {"explanation": found.explanation} for found in differences}
    return {
        pair: [result.model_copy(update=explained.get(id(result))) for result in found]
        for pair, found in results.items()
    }


def take_profiles(
    subjects: Sequence[Subject], runner: Runner, profiler: python.Profiler
) -> list[Profile | Exception]:
    """Return a profile of each subject, or why there is none. ``profiler`` is for Python's time."""
    profiles: dict[int, Profile | Exception] = {}
    functions: dict[python.Call, list[int]] = defaultdict(list)
    for number, subject in enumerate(subjects):
        try:
            if _is_memory(subject) or subject.benchmark.settings.command:
                profiles[number] = _profile_process(subject, profiler)
            else:
                functions[_CALLS.get(subject.metric, "typical")].append(number)
        except Exception as error:
            profiles[number] = error
    for call, numbers in functions.items():
        chosen = [(subjects[number].benchmark, subjects[number].sources) for number in numbers]
        profiles |= zip(
            numbers, python.profile_functions(chosen, runner, profiler, call), strict=True
        )
    return [profiles[number] for number in range(len(subjects))]


def _is_memory(subject: Subject) -> bool:
    """Tell memory from time. Raises ``NightbenchError`` for a metric that is neither."""
    metric, unit = subject.metric, subject.unit
    if subject.benchmark.reports and metric in _BEYOND_PROFILERS:
        raise NightbenchError(_BEYOND_PROFILERS[metric])
    is_memory = unit == "B" and "memory" in metric
    if not (is_memory or unit == "s" or unit.endswith("/s") or metric == "instructions"):
        raise NightbenchError(f"{metric} is neither a time nor an amount of memory")
    return is_memory


def _profile_process(subject: Subject, profiler: python.Profiler) -> Profile:
    benchmark, sources = subject.benchmark, subject.sources
    if _is_memory(subject):
        with suppress(python.NotPython):
            return python.profile_memory(benchmark, sources, in_libraries=subject.in_libraries)
        return native.profile_heap(benchmark, sources)
    with suppress(python.NotPython):
        return python.profile_command(benchmark, sources, profiler)
    return native.profile_instructions(benchmark, sources)


def _largest(results: dict[Pair, list[Result]]) -> list[_Difference]:
    changed = [
        (pair, result)
        for pair, found in results.items()
        for result in found
        if result.verdict in ("slower", "faster")
    ]
    changed.sort(key=lambda item: (item[1].verdict == "faster", -abs(item[1].slowdown.estimate)))
    changes_between = cache(Changes.between)
    differences = []
    for pair, result in changed[:_MOST_PROFILED]:
        base, head = revisions_of(pair)
        metric, unit = result.series.metric, result.series.unit
        sides = [
            Subject(side, Sources(side), metric, unit, in_libraries=base.commit == head.commit)
            for side in (pair.base, pair.head)
        ]
        changes = changes_between(base.tree, head.tree)
        differences.append(_Difference(pair, result, sides[0], sides[1], changes))
    return differences


def _explain(difference: _Difference, base: Profile | Exception, head: Profile | Exception) -> None:
    """Explain a difference with one more pair of profiles, and say whether that settles it."""
    for side in (base, head):
        if isinstance(side, Exception):
            raise side
    assert isinstance(base, Profile)
    assert isinstance(head, Profile)
    if base.profiler != head.profiler:
        raise NightbenchError("only one of the two revisions does its work in Python")
    difference.profiles += [base, head]
    profiles, result = difference.profiles, difference.result
    ratio = math.exp(max(-_LARGEST_LOG, min(result.slowdown.estimate, _LARGEST_LOG)))
    edits = Edits(difference.base.sources, difference.head.sources, _files(difference), profiles)
    tried = [Attribution(*both, ratio) for both in zip(profiles[::2], profiles[1::2], strict=True)]
    clear = [attribution for attribution in tried if attribution.seen >= _ENOUGH_SEEN]
    direct = [found for found in clear if found.is_explained_by(edits.functions)]
    names: dict[Function, set[str]] = defaultdict(set)
    for function, used in [*base.names.items(), *head.names.items()]:
        names[function] |= used
    files = [] if result.packages else _other_files(difference)
    best = (direct or clear or tried)[0]
    explanation = explanation_of(best, edits, names, bool(files or result.packages))
    # Callgrind sees into compiled code, so there the function that it names says more.
    update = {"files": files[:_MOST_FILES]} if base.of != "instructions" else {}
    difference.explanation = explanation.model_copy(update=update)
    difference.is_settled = bool(direct) or base.profiler != "cProfile"


def _other_files(difference: _Difference) -> list[str]:
    """Return the files that differ and are no Python, or that build the project. Sources first."""
    changes, (base, head) = difference.changes, revisions_of(difference.pair)
    files = sorted(
        changes.data, key=lambda name: not (NATIVE_SOURCE.fullmatch(name) or HEADER.fullmatch(name))
    )
    if base.build_id != head.build_id:
        files += [name for name in changes.paths if Path(name).name in BUILD_SCRIPTS]
    return files


def _files(difference: _Difference) -> list[str]:
    """Return the files that differ: the repository's, and those of libraries that were profiled."""
    base, head = difference.base.sources.paths, difference.head.sources.paths
    libraries = [
        label
        for label in base.keys() & head.keys()
        if base[label] != head[label] and not difference.head.sources.is_own(label)
        if base[label].is_file() and head[label].is_file()
        if not filecmp.cmp(base[label], head[label], shallow=False)
    ]
    return [*difference.changes.edited, *difference.changes.one_sided, *libraries]
