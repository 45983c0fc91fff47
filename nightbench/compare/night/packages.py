"""The packages that changed between two runs, to show and to install."""

from nightbench.history.review.run_differences import Versions
from nightbench.model import VersionChange

PYTHON = "python"
MACHINE_VERSIONS = ("kernel", "gpu", "gpu driver")
_FROM_A_FOLDER = " (local)"


def changed_packages(versions: Versions) -> Versions:
    """Without the machine's versions, and the team's own project, which changes by commits."""
    return {
        name: pair
        for name, pair in versions.items()
        if name not in MACHINE_VERSIONS
        and not all(each.endswith(_FROM_A_FOLDER) for each in pair if each)
    }


def shown(packages: Versions) -> list[VersionChange]:
    """Where a package came from is said only if the numbers do not tell the two apart."""
    changes = []
    for name, pair in packages.items():
        numbers = [each and _split(each)[0] for each in pair]
        before, after = pair if numbers[0] == numbers[1] else numbers
        changes.append(VersionChange(name=name, before=before, after=after))
    return changes


def requirement(name: str, version: str) -> str:
    number, origin = _split(version)
    return f"{name} @ {origin}" if origin else f"{name}=={number}"


def _split(version: str) -> tuple[str, str]:
    number, _, origin = version.removesuffix(_FROM_A_FOLDER).partition(" @ ")
    return number, origin
