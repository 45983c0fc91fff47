"""Decides what each revision must have installed, from where their dependencies differ."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PathDistribution

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from nightbench.errors import NightbenchError
from nightbench.revisions.installer import Request
from nightbench.revisions.interpreters import Package
from nightbench.revisions.requirements import Declared

Files = Mapping[str, Declared]
"""The dependency files of one revision, by path."""


def requests_for(sides: Sequence[Files], installed: Mapping[str, Package]) -> list[Request]:
    """Return what to install for each revision. It is nothing if they declare the same.

    A package about which they differ is installed as each declares it, if the user has it or the
    project needs it. Any other keeps its installed version, unless those require another.
    """
    _refuse_unreadable(sides)
    if not (changed := _changed(sides)):
        return [Request()] * len(sides)
    wanted = [
        {
            name: _entries(side, path, name) or _declared(side, name)
            for name, path in changed.items()
        }
        for side in sides
    ]
    requests = []
    for side, entries in zip(sides, wanted, strict=True):
        needed = {name for file in side.values() for name in file.needed}
        names = {name for name in changed if entries[name] and name in {*installed, *needed}}
        # Raising a cap changes what a fresh install gets, though the installed version still fits.
        upgraded = {
            name
            for name in names
            if len({_caps(other[name]) for other in wanted if other[name]}) > 1
            and not _is_exact(entries[name])
        }
        constraints = {
            text
            for name in {name for file in side.values() for name in file.requirements}
            for text in _constraints(side, name, entries.get(name), installed.get(name))
        }
        request = Request(
            requirements=tuple(sorted(text for name in names for text in entries[name])),
            constraints=tuple(sorted(constraints)),
            options=_options(side),
            upgraded=tuple(sorted(upgraded)),
        )
        requests.append(request if names else Request())
    return requests


def undeclared(side: Files, sides: Sequence[Files], packages: Mapping[str, Package]) -> set[str]:
    """Return the packages that another revision depends on, and that this one would not have."""
    known = {name for file in side.values() for name in file.requirements}
    names = {
        name
        for other in sides
        for path, file in other.items()
        if path in side
        for name in (file.requirements if file.rank == 0 else file.needed)
        if name in packages and name not in known
    }
    required = _required_by({n: p for n, p in packages.items() if n not in names}) if names else ()
    kept = names.intersection(required)
    while more := (names - kept).intersection(_required_by({n: packages[n] for n in kept})):
        kept |= more
    return names - kept


def _options(side: Files) -> tuple[str, ...]:
    """Return where to look for packages. uv takes one default index, so the first file's counts."""
    files = sorted(side.values(), key=lambda file: file.rank)
    lines = dict.fromkeys(line for file in files for line in file.options)
    defaults = [line for line in lines if line.startswith(("-i", "--index-url"))]
    return tuple(line for line in lines if line not in defaults[1:])


def _refuse_unreadable(sides: Sequence[Files]) -> None:
    """Raise for a file that cannot be read, unless it is the same in all revisions."""
    for path, file in (entry for side in sides for entry in side.items()):
        digests = {side[path].digest if path in side else None for side in sides}
        if file.problem and len(digests) > 1:
            raise NightbenchError(
                f"it has changed, and the dependencies in it cannot be read: {file.problem}",
                path=path,
                remedy="Correct the file, or write it anew with its tool.",
            )


def _changed(sides: Sequence[Files]) -> dict[str, str]:
    """Return each name about which the revisions differ, with the file that decides it."""
    files = {(file.rank, path) for side in sides for path, file in side.items()}
    changed: dict[str, str] = {}
    for _, path in sorted(files):
        for name in {name for side in sides if path in side for name in side[path].requirements}:
            # An entry that only moved to another file has not changed.
            versions = {_entries(side, path, name) or _declared(side, name) for side in sides}
            if len(versions) > 1:
                changed.setdefault(name, path)
    return changed


def _entries(side: Files, path: str, name: str) -> frozenset[str]:
    return frozenset(side[path].requirements.get(name, ()) if path in side else ())


def _declared(side: Files, name: str) -> frozenset[str]:
    """Return a package's requirements in the file with the most authority that has any."""
    paths = sorted(side, key=lambda path: (side[path].rank, path))
    return next(filter(None, (_entries(side, path, name) for path in paths)), frozenset())


def _constraints(
    side: Files, name: str, changed: frozenset[str] | None, package: Package | None
) -> Iterator[str]:
    """Yield the revision's limits on a package, but none that the user has chosen to ignore."""
    is_pinned = changed and _is_exact(changed)
    texts = changed if is_pinned else _declared(side, name)
    for requirement in _parsed(texts or frozenset()):
        version = package.version.partition(" ")[0] if package else None
        fits = not version or requirement.specifier.contains(version, prereleases=True)
        if requirement.specifier and (fits or str(requirement) in (changed or ())):
            requirement.extras = set()
            yield str(requirement)


def _parsed(texts: frozenset[str]) -> Iterator[Requirement]:
    for text in texts:
        with suppress(InvalidRequirement):
            yield Requirement(text)


def _caps(texts: frozenset[str]) -> frozenset[str]:
    clauses = (clause for found in _parsed(texts) for clause in found.specifier)
    return frozenset(str(clause) for clause in clauses if clause.operator not in (">", ">="))


def _is_exact(texts: frozenset[str]) -> bool:
    return any(re.search(r"^[^;]*(==[^*,;]+($|[,;])|@|://)", text) for text in texts)


def _required_by(packages: Mapping[str, Package]) -> set[str]:
    texts = (PathDistribution(found.metadata).requires or [] for found in packages.values())
    needs = _parsed(frozenset(text for listed in texts for text in listed))
    return {canonicalize_name(need.name) for need in needs if "extra" not in str(need.marker)}
