"""Finds the members of a suite. Each is a benchmark of its own."""

import atexit
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.declared import declared_benchmarks, split_selection
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.messages import count, first_few, suggest
from nightbench.history.patterns import names_member, names_series
from nightbench.model import OWN_PREFIX, Benchmark
from nightbench.settings.loading import Settings
from nightbench.workloads.checks import NotFatalError

_MOST_LISTED = 10
_WITHOUT_ADDOPTS = 'If addopts are in the way, set env = { PYTEST_ADDOPTS = "-o addopts=" }.'
_HOW_TO_WRITE = {
    "asv": "Name its functions time_*, peakmem_*, mem_* or track_*, or mend the path.",
    "pytest": f"Let a test use the benchmark fixture, or mend the path. {_WITHOUT_ADDOPTS}",
}


def find_benchmarks(settings: Settings, names: Sequence[str] = ()) -> list[Benchmark]:
    """The benchmarks and members of suites that ``names`` choose, or all."""
    declared = split_selection(settings, names) if names else declared_benchmarks(settings)
    return [member for each in declared for member in benchmarks_in(each)]


def benchmarks_in(benchmark: Benchmark) -> list[Benchmark]:
    """A suite's members, or the benchmark itself. What they cache lasts as long as the process."""
    if not _is_suite(benchmark):
        return [benchmark]
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(discovered(benchmark))


@contextmanager
def discovered(benchmark: Benchmark, *, set_up: bool = True) -> Iterator[list[Benchmark]]:
    """What cannot be imported is a member that fails. Only an unknown choice is an error."""
    if not _is_suite(benchmark):
        yield [benchmark]
        return
    with TemporaryDirectory(prefix="nightbench-", ignore_cleanup_errors=True) as caches:
        members = _members(benchmark, Path(caches), set_up)
        chosen = {each.name: each for name in benchmark.only for each in _chosen(members, name)}
        yield list(chosen.values()) or members


def check_suite(suite: Benchmark) -> str:
    with discovered(suite, set_up=False) as members:
        if broken := next((each for each in members if each.problem), None):
            problem = f"{broken.name}: {broken.problem}"
            if suite.settings.setup:
                raise NotFatalError(problem, remedy="That is fine if the set-up mends it.")
            raise InputError(problem)
        sets = sum(len(each.parameter_sets) for each in members)
        return f"{count(len(members), 'benchmark')}; parameter sets: {sets:,}"


def _is_suite(benchmark: Benchmark) -> bool:
    return bool(benchmark.settings.suite_path) and not (benchmark.adapter or benchmark.problem)


def _members(suite: Benchmark, caches: Path, set_up: bool) -> list[Benchmark]:
    from nightbench.benchmarks import suites as members

    settings = suite.settings
    case = Case(suite, suite.parameter_sets[0], suite.folder)
    try:
        if set_up and settings.setup:
            case.run("the set-up", settings.setup)
    except NightbenchError as error:
        return [members.unusable(suite, "", str(error))]
    try:
        found = list(
            members.asv_members(case, caches) if settings.asv else members.pytest_members(case)
        )
    except (InputError, OSError) as error:
        return [members.unusable(suite, "", describe(error))]
    except NightbenchError as error:
        problem = f"the suite cannot be imported ({error}). {members.IMPORT_REMEDY}"
        return [members.unusable(suite, "", problem + f" {_WITHOUT_ADDOPTS}" * (not settings.asv))]
    remedy = _HOW_TO_WRITE["asv" if settings.asv else "pytest"]
    empty = f"{settings.suite_path} holds no benchmark. {remedy}"
    return found or [members.unusable(suite, "", empty)]


def _chosen(members: list[Benchmark], name: str) -> list[Benchmark]:
    broken = [each for each in members if each.problem]
    found = (
        [each for each in members if each.name == name]
        or [each for each in members if names_series(name, each.series_name)]
        or [each for each in members if names_member(name, each.series_name)]
        # A module that cannot be imported is the answer to any name in it.
        or [each for each in broken if names_series(each.series_name, OWN_PREFIX + name)]
    )
    if found:
        return found
    known = [each.name for each in members]
    remedy = suggest(name, known, f"There are {first_few(known, _MOST_LISTED)}.")
    if broken:
        remedy = f"It may be in {broken[0].name}, but {broken[0].problem}"
    raise InputError(f"there is no benchmark {name!r}", remedy=remedy)
