"""Says which functions a measured difference comes from."""

import filecmp
import logging
import math
from contextlib import suppress

from nightbench.compare.profiles import native, python
from nightbench.compare.profiles.attribution import attribute
from nightbench.compare.profiles.catalogue import Catalogue
from nightbench.compare.profiles.profile import Profiles
from nightbench.compare.profiles.python import NotPython, Subject
from nightbench.comparison.contests import Difference
from nightbench.comparison.revisions import Revision
from nightbench.errors import NightbenchError, describe
from nightbench.explanations import Explanation
from nightbench.redaction import redact
from nightbench.revisions.repository import Repository
from nightbench.runtime.locks import measurement_lock

_LARGEST_LOG = 10.0
_BEYOND_PROFILERS = {
    "raw_time": "asv runs a timeraw_ in a process of its own, which the profiler does not follow",
    "object_size": "a mem_ gives the size of what it returns, and not where that was allocated",
}
_log = logging.getLogger(__name__)


def explain(difference: Difference, first: Revision, second: Revision) -> Explanation:
    """Both revisions must have been set up. Where no profiler can run, the note says why."""
    _log.info("Profiling %s", difference.name)
    contest = difference.contest
    slowdown = math.expm1(min(abs(difference.slowdown.estimate), _LARGEST_LOG))
    try:
        cases = [each.case(contest.benchmark, contest.parameters) for each in (first, second)]
        old, new = (
            Subject(case, Catalogue(revision.tree, case.folder))
            for case, revision in zip(cases, (first, second), strict=True)
        )
        with measurement_lock(difference.name):
            profiles = _profile(difference, old, new, slowdown, first.commit == second.commit)
        files = _differing_files(first, old.catalogue, new.catalogue)
        return attribute(profiles, old.catalogue, new.catalogue, files, slowdown)
    except Exception as error:  # Whatever a profiler does, the verdict must stand.
        return Explanation(note=redact(f"No profile: {describe(error)}"))


def _profile(
    difference: Difference, old: Subject, new: Subject, slowdown: float, of_libraries: bool
) -> Profiles:
    measurement = difference.measurement
    if difference.contest.benchmark.reports and measurement.metric in _BEYOND_PROFILERS:
        raise NightbenchError(_BEYOND_PROFILERS[measurement.metric])
    if measurement.unit == "B" and "memory" in measurement.metric:
        with suppress(NotPython):
            return python.profile_memory(old, new, in_libraries=of_libraries)
        return native.profile_heap(old, new)
    is_time = measurement.unit == "s" or measurement.unit.endswith("/s")
    if not is_time and measurement.metric != "instructions":
        raise NightbenchError(f"{measurement.metric} is neither a time nor an amount of memory")
    with suppress(NotPython):
        return python.profile_time(old, new, slowdown)
    return native.profile_instructions(old, new)


def _differing_files(first: Revision, old: Catalogue, new: Catalogue) -> list[str]:
    """Read from the disk: a revision may be uncommitted, and a library is in no commit."""
    tree = Repository(new.tree)
    listed = [
        tree.git("diff", "--name-only", "--no-renames", "-z", first.commit.id, "--"),
        tree.git("ls-files", "--others", "--exclude-standard", "-z"),
    ]
    candidates = {*"\0".join(listed).split("\0"), *(old.paths.keys() & new.paths.keys())}
    return [file for file in sorted(candidates) if _differs(file, old, new)]


def _differs(file: str, old: Catalogue, new: Catalogue) -> bool:
    before, after = old.path(file), new.path(file)
    if not before.is_file() or not after.is_file():
        return before.is_file() or after.is_file()
    return before != after and not filecmp.cmp(before, after, shallow=False)
