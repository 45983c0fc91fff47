"""Finds the versions of packages and of the machine that differ between two runs."""

import re

from nightbench.history.records import IMPORT_JOB, Run
from nightbench.history.store.history import History
from nightbench.model import Series, VersionChange
from nightbench.runtime.machine import Machine

Versions = dict[str, tuple[str | None, str | None]]
"""Each library's version before and after. None where it was not installed."""

PYTHON = "python"
MACHINE_VERSIONS = ("kernel", "gpu", "gpu driver")
_HARDWARE = {"processor": "processor", "cores": "cores", "memory_gib": "memory (GiB)"}
_FROM_A_FOLDER = " (local)"


class RunVersions:
    """Reads the versions where the work ran. It caches each run, so use one for many series."""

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


def changed_packages(versions: Versions) -> Versions:
    """Leave out the machine's versions and the team's own project, which changes by commits."""
    return {
        name: pair
        for name, pair in versions.items()
        if name not in MACHINE_VERSIONS
        and not all(version.endswith(_FROM_A_FOLDER) for version in pair if version)
    }


def version_changes(packages: Versions) -> list[VersionChange]:
    """Return the changes to show. They name a package's origin only if its number is the same."""
    changes = []
    for name, pair in packages.items():
        numbers = [version and _split(version)[0] for version in pair]
        before, after = pair if numbers[0] == numbers[1] else numbers
        changes.append(VersionChange(name=name, before=before, after=after))
    return changes


def machine_changes(good: Run, bad: Run) -> list[VersionChange]:
    if not good.machine or not bad.machine:
        return []
    old, new = (
        {name: machine.versions.get(name) for name in MACHINE_VERSIONS}
        | {name: str(getattr(machine, field)) for field, name in _HARDWARE.items()}
        for machine in (good.machine, bad.machine)
    )
    return [
        VersionChange(name=name, before=old[name], after=new[name])
        for name in old
        if old[name] != new[name]
    ]


def requirement(name: str, version: str) -> str:
    """Return the requirement that installs a recorded version again."""
    number, origin = _split(version)
    return f"{name} @ {origin}" if origin else f"{name}=={number}"


def _split(version: str) -> tuple[str, str]:
    number, _, origin = version.removesuffix(_FROM_A_FOLDER).partition(" @ ")
    return number, origin


def _spelled(machine: Machine | None) -> dict[str, str]:
    versions = machine.versions if machine else {}
    return {re.sub(r"[-_.]+", "-", name): version for name, version in versions.items()}


def _is_same_version(old: str | None, new: str | None) -> bool:
    """Version 1 did not say after the number where a package came from."""
    return old == new or (old is not None and (new or "").startswith(f"{old} "))
