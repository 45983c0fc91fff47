"""Refuses a benchmark whose two revisions would run one build of a program."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nightbench.errors import NightbenchError
from nightbench.model import Benchmark, Revision
from nightbench.revisions.inputs import files_in, is_build, is_environment, named_paths
from nightbench.runtime.shell import fill_text

_MOST_FILES = 200_000
_OUTPUT_VARIABLE = re.compile(r".*(BUILD|TARGET|OUT|OUTPUT|INSTALL)_?(DIR|PATH)|GOBIN")
_WORD = re.compile(r""""[^"$]*"|'[^']*'|[^\s"'`;&|<>()=]+""")
_CODE_SUFFIXES = (".so", ".dylib", ".jar", ".class", ".wasm", ".js", ".py", ".o", ".a")


def refuse_shared_build(benchmark: Benchmark) -> None:
    """Raise ``NightbenchError`` if the benchmark would run a build that is not its revision's.

    Call it after the set-up and the warm-up, since either may be what builds.
    """
    revision, settings = benchmark.revision, benchmark.settings
    if revision is None:
        return
    # The checkout wrote this file first. The clock that dates files is coarser than ours.
    since = (revision.tree / ".git/objects/info/alternates").stat().st_mtime
    untracked = [revision.path(path) for path in named_paths(benchmark, settings.untracked)]
    folder = revision.path(benchmark.folder.resolve())
    program = folder / next(iter(shell_words(benchmark, settings.command)), "")
    for path in untracked:
        is_run = program.is_relative_to(path) and _is_native(program)
        if is_build(path) or (is_run and not is_environment(path) and path.name != "node_modules"):
            dates = [date for _, date in _code_in(path)]
            if dates and max(dates) < since:
                raise NightbenchError(
                    f"both revisions would run what your checkout built in {path.name}",
                    remedy="Build it in setup, or list it under inputs if it is the same for "
                    "every revision.",
                )
    if not settings.setup or settings.setup_function:
        return
    for place in {path.resolve() for path in (*untracked, *_named_places(benchmark, revision))}:
        if place.is_relative_to(revision.tree.parent) or revision.tree.is_relative_to(place):
            continue
        for file, date in _code_in(place):
            if date >= since:
                raise NightbenchError(
                    f"the set-up builds {file}, which both revisions share",
                    remedy="Let it build under the folder in which it runs.",
                )


def shell_words(benchmark: Benchmark, command: str | None) -> list[str]:
    """Split a command of the benchmark roughly as a shell would."""
    parameters = benchmark.parameter_sets[0] | benchmark.parameters
    text = os.path.expandvars(fill_text(command or "", parameters))
    words = (word.strip("'\"") for word in _WORD.findall(text))
    return [re.sub("^~(?=/)", lambda _: str(Path.home()), word) for word in words]


def _named_places(benchmark: Benchmark, revision: Revision) -> Iterator[Path]:
    """Yield the absolute paths at which the set-up may leave a build."""
    settings = benchmark.settings
    for_setup = shell_words(benchmark, settings.setup)
    named = [
        *(value for name, value in os.environ.items() if _OUTPUT_VARIABLE.fullmatch(name)),
        *settings.env.values(),
        *(
            word
            for word in shell_words(benchmark, settings.command)
            if word in for_setup or os.path.isfile(word)  # noqa: PTH113 (Path raises if it is long)
        ),
    ]
    replaced = {os.environ.get(name) for name in revision.variables}
    yield from (Path(path) for path in named if path.startswith("/") and path not in replaced)


def _is_native(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(4) in (b"\x7fELF", b"\xcf\xfa\xed\xfe")
    return False


def _code_in(path: Path) -> Iterator[tuple[str, float]]:
    """Yield the programs and libraries at a path, each with the time of its last change."""
    for file, status in islice(files_in(path), _MOST_FILES):
        if status.st_mode & stat.S_IXUSR or file.endswith(_CODE_SUFFIXES):
            yield file, status.st_mtime
