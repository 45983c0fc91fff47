"""What differs between two runs, besides their results."""

import re

from nightbench.history.records import IMPORT_JOB, Run
from nightbench.history.store.history import History
from nightbench.model import Series
from nightbench.runtime.machine import Machine

Versions = dict[str, tuple[str | None, str | None]]
"""Each library's version before and after. None where it was not installed."""

_COMMIT_DIGITS = 7


def commit_range(before: Run, after: Run) -> str | None:
    """``OLD..NEW`` as git reads it, or one commit if the other is the same or unknown."""
    commits = [run.commit for run in (before, after) if run.commit]
    return "..".join(map(short_commit, dict.fromkeys(commits))) or None


def short_commit(commit: str) -> str:
    is_hash = all(character in "0123456789abcdef" for character in commit)
    return commit[:_COMMIT_DIGITS] if is_hash else commit


class RunVersions:
    """The versions where the work ran. Keep one for many series: it reads each run once."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._measured_with: dict[str, dict[str, Machine]] = {}

    def changed(self, series: Series, before: Run, after: Run) -> Versions:
        own_before, own_after = (self._machine(series, run) for run in (before, after))
        old, new = _spelled(own_before or before.machine), _spelled(own_after or after.machine)
        if not old or not new:
            return {}
        # One is the benchmark's interpreter and the other Nightbench's, as in version 1.
        are_unlike = (own_before is None) != (own_after is None)
        return {
            name: (old.get(name), new.get(name))
            for name in (["kernel"] if are_unlike else sorted(old | new))
            if not _is_same_version(old.get(name), new.get(name))
        }

    def _machine(self, series: Series, run: Run) -> Machine | None:
        if run.job == IMPORT_JOB:
            return None
        if run.id not in self._measured_with:
            self._measured_with[run.id] = self._history.measuring_machines(run)
        return self._measured_with[run.id].get(series.key)


def _spelled(machine: Machine | None) -> dict[str, str]:
    versions = machine.versions if machine else {}
    return {re.sub(r"[-_.]+", "-", name): version for name, version in versions.items()}


def _is_same_version(old: str | None, new: str | None) -> bool:
    """Version 1 did not say after the number where a package came from."""
    return old == new or (old is not None and (new or "").startswith(f"{old} "))
