"""What a change does that a comparison cannot see, since both revisions get the same of it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from nightbench.comparison.revisions import Revision
from nightbench.formats.messages import first_few
from nightbench.model import Benchmark

_MOST_NAMED = 3
_PACKAGE_LISTS = (
    *("*requirements*.txt", "requirements/*.txt", "constraints*.txt", "environment.y*ml"),
    *("uv.lock", "poetry.lock", "pdm.lock", "pixi.lock", "Pipfile.lock", "pylock*.toml"),
)
# Read and not imported: the first revision's own suite may need a build of its own.
_ASV_MEMBER = re.compile(rb"^\s*def ((?:time|timeraw|peakmem|mem|track)_\w+)", re.MULTILINE)
_PYTEST_MEMBER = re.compile(rb"^\s*(?:async )?def (test\w*)\([^)]*\bbenchmark\b", re.MULTILINE)


def edited_suites(
    benchmarks: Sequence[Benchmark], first: Revision, second: Revision
) -> dict[str, list[str]]:
    """The edited files of each benchmark's ``suite``. Ask before a revision takes the other's."""
    sharing = {tuple(each.settings.suite): each for each in benchmarks}
    edits = {suite: second.edited(each, suite, first) for suite, each in sharing.items()}
    return {each.name: edits[tuple(each.settings.suite)] for each in benchmarks}


def unseen_changes(
    benchmarks: Sequence[Benchmark], suites: Collection[str], first: Revision, second: Revision
) -> list[str]:
    """``suites`` are the edited files of the benchmarks themselves."""
    # A set-up command may install the revision's own packages.
    plain = [each for each in benchmarks if not each.settings.setup or each.settings.setup_function]
    lists = _edited_package_lists(plain[0], first, second) if plain else []
    notes = []
    if suites:
        notes.append(
            f"The edit of {first_few(sorted(suites), _MOST_NAMED)} was not measured: both "
            "revisions run one version of a benchmark's own files."
        )
    if lists:
        notes.append(
            f"The edit of {first_few(sorted(lists), _MOST_NAMED)} was not measured: both "
            "revisions run with the packages that are installed now."
        )
    return notes


def removed_members(
    benchmarks: Sequence[Benchmark], first: Revision, second: Revision
) -> list[str]:
    """Functions that a suite measured at the first revision, and that are gone or renamed."""
    suites = {each.settings.suite_path: each for each in benchmarks if each.settings.suite_path}
    return [
        name.decode()
        for suite in suites.values()
        for name in _member_names(suite, first) - _member_names(suite, second)
    ]


def _member_names(benchmark: Benchmark, revision: Revision) -> Counter[bytes]:
    settings = benchmark.settings
    pattern = _ASV_MEMBER if settings.asv else _PYTEST_MEMBER
    files = revision.files(benchmark, settings.suite if settings.asv else [str(settings.pytest)])
    sources = (file.read_bytes() for file in files.values() if file.suffix == ".py")
    return Counter(name for source in sources for name in pattern.findall(source))


def _edited_package_lists(benchmark: Benchmark, first: Revision, second: Revision) -> list[str]:
    """At the repository's root, and beside the settings, which all benchmarks share."""
    folders = {second.checkout, benchmark.folder.resolve()}
    found = {str(path) for each in folders for name in _PACKAGE_LISTS for path in each.glob(name)}
    return second.edited(benchmark, list(found), first)
