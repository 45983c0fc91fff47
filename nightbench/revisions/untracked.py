"""Gives a revision the files that git does not track, and checks that no build is shared."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nightbench.benchmarks.case import Case
from nightbench.runtime.shell import fill_text

_LARGEST_COPY_BYTES = 2**29
_MOST_FILES = 200_000
_BUILD_FOLDER = re.compile(r"_?build([-_.].*)?|builddir|target|dist|out|cmake-build-.*")
_BUILD_FILES = ("CMakeCache.txt", "build.ninja", ".rustc_info.json")
_OUTPUT_VARIABLE = re.compile(r".*(BUILD|TARGET|OUT|OUTPUT|INSTALL)_?(DIR|PATH)|GOBIN")
_WORD = re.compile(r""""[^"$]*"|'[^']*'|[^\s"'`;&|<>()=]+""")
_LIBRARY_SUFFIXES = (".so", ".dylib")
_CODE_SUFFIXES = (*_LIBRARY_SUFFIXES, ".jar", ".class", ".wasm", ".js", ".py", ".o", ".a")


def lend(path: Path, target: Path, *, may_be_written: bool) -> None:
    """A link, or a copy of what a build may write to."""
    if target.is_dir() and path.is_dir() and not target.samefile(path):
        # Only some of the folder is tracked, perhaps no more than a .gitignore.
        for child in path.iterdir():
            lend(child, target / child.name, may_be_written=may_be_written or is_build(path))
    if os.path.lexists(target) or not path.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    # Python follows a script's link, and would import the checkout's code from beside it.
    is_copied = path.suffix == ".py" or is_build(path) or (may_be_written and _is_small(path))
    if not is_copied or is_environment(path):
        target.symlink_to(path)
    elif path.is_dir():
        shutil.copytree(path, target, symlinks=True)  # With its dates, so that make rebuilds it.
    else:
        shutil.copy2(path, target)


def scripts_in(path: Path) -> list[Path]:
    """Of what is lent, the code that people edit, and not what a build or an installer wrote."""
    if is_build(path) or is_environment(path):
        return []
    return sorted(Path(file) for file, _ in _files_in(path) if file.endswith((".py", ".sh")))


def is_build(path: Path) -> bool:
    if not path.is_dir():
        return False
    return bool(_BUILD_FOLDER.fullmatch(path.name)) or any(
        (path / name).exists() for name in _BUILD_FILES
    )


def is_environment(path: Path) -> bool:
    signs = ("pyvenv.cfg", "conda-meta")
    return path.name == "node_modules" or any((path / name).exists() for name in signs)


def shared_build(case: Case, tree: Path, since: float) -> str | None:
    """Why this revision does not run code of its own making. Ask after its first run."""
    settings = case.benchmark.settings
    lent = [Path(os.path.normpath(case.folder / each)) for each in settings.untracked]
    program = case.folder / next(iter(_words(case, settings.command)), "")
    for path in lent:
        is_run = program.is_relative_to(path) and _is_native(program) and not is_environment(path)
        if is_run or is_build(path):
            dates = [date for _, date in _code_in(path)]
            if dates and max(dates) < since:
                return (
                    f"both revisions would run what your checkout built in {path.name}. Build it "
                    "in setup, or list it under inputs if it is the same for every revision"
                )
    if not settings.setup or settings.setup_function:
        return None
    for place in {each.resolve() for each in (*lent, *_named_places(case))}:
        if place.is_relative_to(tree.parent) or tree.is_relative_to(place):
            continue
        for file, date in _code_in(place):
            # A package's Python files are read from the revision, wherever it was installed.
            if date >= since and (not is_environment(place) or file.endswith(_LIBRARY_SUFFIXES)):
                return (
                    f"the set-up builds {file}, which both revisions share. "
                    "Let it build under the folder in which it runs"
                )
    return None


def _named_places(case: Case) -> Iterator[Path]:
    settings = case.benchmark.settings
    for_setup = _words(case, settings.setup)
    named = [
        *(each for name, each in os.environ.items() if _OUTPUT_VARIABLE.fullmatch(name)),
        *settings.env.values(),
        *(word for word in _words(case, settings.command) if word in for_setup or _is_file(word)),
    ]
    overridden = {os.environ.get(name) for name in case.environment}
    yield from (Path(each) for each in named if each.startswith("/") and each not in overridden)
    if case.is_function and settings.python and "install" in for_setup:
        yield Path(case.interpreter).parent.parent


def _words(case: Case, command: str | None) -> list[str]:
    """Roughly as a shell would split it."""
    text = os.path.expandvars(fill_text(command or "", case.parameters))
    words = (word.strip("'\"") for word in _WORD.findall(text))
    return [re.sub("^~(?=/)", lambda _: str(Path.home()), word) for word in words]


def _is_file(word: str) -> bool:
    return os.path.isfile(word)  # noqa: PTH113 (any word may come, and Path raises for a long one)


def _is_native(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(4) in (b"\x7fELF", b"\xcf\xfa\xed\xfe")
    return False


def _is_small(path: Path) -> bool:
    return sum(status.st_size for _, status in _files_in(path)) <= _LARGEST_COPY_BYTES


def _code_in(path: Path) -> Iterator[tuple[str, float]]:
    """Programs and libraries, each with the time of its last change."""
    for file, status in _files_in(path):
        if status.st_mode & stat.S_IXUSR or file.endswith(_CODE_SUFFIXES):
            yield file, status.st_mtime


def _files_in(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    below = (f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)
    for file in islice(below, _MOST_FILES) if path.is_dir() else [str(path)]:
        with suppress(OSError):
            yield file, Path(file).stat()
