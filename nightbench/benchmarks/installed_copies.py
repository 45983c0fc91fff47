"""Sees that a benchmark imports the revision's edited modules, and not an installed copy."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.environment import interpreter_of
from nightbench.comparison.revisions import Revision
from nightbench.errors import NightbenchError
from nightbench.runtime.git import git_or_none, records
from nightbench.runtime.plugin import Plugin

_QUESTION = Path(__file__).with_name("module_places.py")


@dataclass(frozen=True)
class _Module:
    folder: Path
    """Of the repository, from which the module could be imported."""
    path: Path
    """Below that folder."""

    @property
    def top_name(self) -> str:
        return self.path.parts[0].removesuffix(".py")


def refuse_installed_copy(case: Case, first: Revision, second: Revision) -> None:
    """``case`` is the second revision's, and is set up. Only a suspicion costs a run."""
    searched = case.environment["PYTHONPATH"].split(os.pathsep)
    modules = [
        each
        for each in _edited_modules(first, second)
        if str(second.tree / each.folder) not in searched
    ]
    if not modules:
        return
    places = _places(case, second, sorted({each.top_name for each in modules}))
    copies = {
        place / each.path: each
        for each in modules
        for place in map(Path, places.get(each.top_name, []))
        if not place.resolve().is_relative_to(second.tree.parent)
        if any(
            _resembles(place / each.path, side.tree / each.folder / each.path)
            for side in (first, second)
        )
    }
    if copies and (imported := _imported_among(list(copies), case)):
        module = copies[imported[0]]
        folder = os.path.relpath(second.tree / module.folder, case.folder)
        raise NightbenchError(
            f"both revisions import {imported[0]}, so the edit of {module.folder / module.path} "
            f'is not measured. Set env = {{ PYTHONPATH = "{folder}" }} in the benchmark\'s table'
        )


def _edited_modules(first: Revision, second: Revision) -> Iterator[_Module]:
    """Under each name that it may have. What lies within a package is known by that package's."""
    listed = git_or_none(second.tree, "diff", "--name-only", "--no-renames", "-z", first.commit.id)
    for file in (Path(each) for each in records(listed or "") if each.endswith(".py")):
        for folder in reversed(file.parents):
            if folder.parts and (second.tree / folder / "__init__.py").exists():
                break
            yield _Module(folder, file.relative_to(folder))


def _places(case: Case, revision: Revision, names: list[str]) -> dict[str, list[str]]:
    # A command such as make or uv run does not say which Python it will start.
    python = (
        interpreter_of(case.benchmark, case.parameters)
        or shutil.which(revision.checkout / ".venv/bin/python")
        or "python3"
    )
    asking = replace(
        case,
        benchmark=case.benchmark.with_settings(python=str(python)),
        stands_in=case.stands_in if case.is_function else None,
    )
    with suppress(NightbenchError):  # There is no Python, or one too old for our script.
        return dict(asking.ask(Plugin(_QUESTION, {"names": names})))
    return {}


def _resembles(installed: Path, own: Path) -> bool:
    """A tests/yaml.py has only its name in common with the library."""
    if not (installed.is_file() and own.is_file()):
        return False
    theirs, ours = (set(each.read_bytes().splitlines()) - {b""} for each in (installed, own))
    return 2 * len(theirs & ours) > len(ours)


def _imported_among(files: list[Path], case: Case) -> list[Path]:
    """Run it once with an empty bytecode cache, which then lists what any process imported."""
    with tempfile.TemporaryDirectory(prefix="nightbench-") as cache:
        listing = {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        replace(case, environment={**case.environment, **listing}).measure_once()
        compiled = [Path("/", each.relative_to(cache)) for each in Path(cache).rglob("*.pyc")]
    if not compiled:  # As under python -I or -B.
        return files if interpreter_of(case.benchmark, case.parameters) else []
    sources = {each.with_name(f"{each.name.partition('.')[0]}.py").resolve() for each in compiled}
    return [file for file in files if file.resolve() in sources]
