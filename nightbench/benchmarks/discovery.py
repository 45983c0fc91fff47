"""Finds the members of a suite. Each is a benchmark of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.setups import SetUps
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.messages import count, first_few, suggest
from nightbench.history.patterns import names_member, names_series
from nightbench.model import OWN_PREFIX, Benchmark
from nightbench.runtime.staging import scratch_folder
from nightbench.workloads.declaration import NotFatalError

_MOST_LISTED = 10
_WITHOUT_ADDOPTS = 'If addopts are in the way, set env = { PYTEST_ADDOPTS = "-o addopts=" }.'
_HOW_TO_WRITE = {
    "asv": "Name its functions time_*, peakmem_*, mem_* or track_*, or fix the path.",
    "pytest": f"Give a test the benchmark fixture or marker, or fix the path. {_WITHOUT_ADDOPTS}",
}


def members_of(case: Case, caches: Path, set_ups: SetUps | None) -> list[Benchmark]:
    """Return a suite's chosen members, or the benchmark itself.

    What cannot be imported is a member that fails. Only an unknown choice is an error.
    """
    benchmark = case.benchmark
    if not benchmark.settings.suite_path or benchmark.adapter or benchmark.problem:
        return [benchmark]
    parameters = benchmark.parameter_sets[0] | benchmark.parameters
    first = replace(case, benchmark=replace(benchmark, parameters=parameters))
    members = _members(first, caches, set_ups)
    chosen: dict[str, Benchmark] = {}
    for member in (member for name in benchmark.only for member in _chosen(members, name)):
        earlier = chosen.get(member.name, member).variants
        added = [variant for variant in member.variants if variant not in earlier]
        chosen[member.name] = replace(member, variants=(*earlier, *added))
    return list(chosen.values()) or members


@contextmanager
def discovered(benchmark: Benchmark, set_ups: SetUps | None = None) -> Iterator[list[Benchmark]]:
    """Yield the members, whose caches last as long as the block."""
    with scratch_folder() as caches:
        yield members_of(Case(benchmark), caches, set_ups or SetUps())


def check_suite(suite: Benchmark) -> str:
    with scratch_folder() as caches:
        members = members_of(Case(suite), caches, set_ups=None)
        if broken := next((member for member in members if member.problem), None):
            problem = f"{broken.name}: {broken.problem}"
            if suite.settings.setup:
                raise NotFatalError(problem, remedy="That is fine if the set-up fixs it.")
            raise InputError(problem)
        sets = sum(len(member.parameter_sets) for member in members)
        return f"{count(len(members), 'benchmark')}; parameter sets: {sets:,}"


def _members(case: Case, caches: Path, set_ups: SetUps | None) -> list[Benchmark]:
    from nightbench.benchmarks import suites  # Slow to import.

    suite, settings = case.benchmark, case.benchmark.settings
    try:
        if set_ups:
            set_ups.run_command(case)
    except NightbenchError as error:
        return [suites.unusable(suite, "", str(error))]
    try:
        found = list(
            suites.asv_members(case, caches) if settings.asv else suites.pytest_members(case)
        )
    except (InputError, OSError) as error:
        return [suites.unusable(suite, "", describe(error))]
    except NightbenchError as error:
        problem = f"the suite cannot be imported ({error}). {suites.IMPORT_REMEDY}"
        if not settings.asv:
            problem += f" {_WITHOUT_ADDOPTS}"
        return [suites.unusable(suite, "", problem)]
    remedy = _HOW_TO_WRITE["asv" if settings.asv else "pytest"]
    empty = f"{settings.suite_path} holds no benchmark. {remedy}"
    return found or [suites.unusable(suite, "", empty)]


def _chosen(members: list[Benchmark], name: str) -> list[Benchmark]:
    test, bracket, test_id = name.partition("[")
    if bracket and test_id.endswith("]") and members[0].settings.pytest:
        return _with_id(_chosen(members, test), test_id[:-1], name)
    broken = [member for member in members if member.problem]
    found = (
        [member for member in members if member.name == name]
        or [member for member in members if names_series(name, member.series_name)]
        or [member for member in members if names_member(name, member.series_name)]
        # A module that cannot be imported is the answer to any name in it.
        or [member for member in broken if names_series(member.series_name, OWN_PREFIX + name)]
    )
    if found:
        return found
    known = [member.name for member in members]
    remedy = suggest(name, known, f"There are {first_few(known, _MOST_LISTED)}.")
    if broken:
        remedy = f"It may be in {broken[0].name}, but {broken[0].problem}"
    raise InputError(f"there is no benchmark {name!r}", remedy=remedy)


def _with_id(tests: list[Benchmark], test_id: str, name: str) -> list[Benchmark]:
    """Return the tests with only the parameter set that has this id in pytest."""
    found = [test for test in tests if test.problem]
    known = []
    for test in tests:
        ids = test.adapter.options["member"]["ids"] if test.adapter else []
        known += [f"{test.name}[{other}]" for other in ids if other]
        if test_id in ids:
            found.append(replace(test, variants=(test.variants[ids.index(test_id)],)))
    if not found:
        listed = f"There are {first_few(known, _MOST_LISTED)}." if known else "It has no ids."
        raise InputError(f"there is no benchmark {name!r}", remedy=listed)
    return found
