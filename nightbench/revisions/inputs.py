"""Copies the files that git does not track into a revision, so that the user's are never written.

Every revision has folders of its own. Large inputs are copied once, and their files are hard links
to that copy, which all revisions of a run share.
"""

import fcntl
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from nightbench.errors import NightbenchError, describe
from nightbench.formats.hashing import hash_value
from nightbench.model import Benchmark, Revision

_LARGEST_OWN_COPY_BYTES = 2**25
_BUILD_FOLDER = re.compile(r"_?build([-_.].*)?|builddir|target|dist|out|cmake-build-.*")
_BUILD_FILES = ("CMakeCache.txt", "build.ninja", ".rustc_info.json")
_FICLONE = 0x40049409


def named_paths(benchmark: Benchmark, names: list[str]) -> list[Path]:
    """Return the absolute paths that a setting of the benchmark names."""
    folder = benchmark.folder.resolve()
    return [Path(os.path.normpath(folder / Path(name).expanduser())) for name in names]


def is_build(path: Path) -> bool:
    """True for a folder that looks like the output of a build."""
    has_build_files = any((path / name).exists() for name in _BUILD_FILES)
    return path.is_dir() and (bool(_BUILD_FOLDER.fullmatch(path.name)) or has_build_files)


def is_environment(path: Path) -> bool:
    """True for a virtual environment or a conda environment."""
    is_marked = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
    return is_marked and (path / "bin/python").exists()


def files_in(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield a file, or each file below a folder, with its status."""
    below = (f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)
    for file in below if path.is_dir() else [str(path)]:
        with suppress(OSError):
            yield file, Path(file).stat()


class Inputs:
    """The untracked files of one revision."""

    def __init__(self, revision: Revision, shared: Path) -> None:
        self._revision = revision
        self._shared = shared
        """The folder that holds the run's one copy of each large input."""
        self._copied: set[Path] = set()

    def copy(self, benchmark: Benchmark, on_environment: Callable[[Path], None]) -> None:
        """Copy the benchmark's ``inputs`` and ``untracked`` files, where the revision lacks them.

        A Python environment among them is not copied, but handed to ``on_environment``.
        """
        settings = benchmark.settings
        builds = bool(settings.prepare or (settings.setup and not settings.setup_function))
        for names, is_rebuilt in ((settings.inputs, False), (settings.untracked, builds)):
            for path in named_paths(benchmark, names):
                if is_environment(path):
                    on_environment(path)
                else:
                    self._copy_once(path, is_rebuilt, on_environment)

    def redirect_links(self, tracked: list[str]) -> None:
        """Point the tracked symbolic links that lead into the user's checkout at the revision."""
        for name in tracked:
            link = self._revision.tree / name
            if link.is_symlink() and link.resolve().is_relative_to(self._revision.checkout):
                destination = link.resolve()
                link.unlink()
                self._link(link, destination)

    def _copy_once(
        self, path: Path, is_rebuilt: bool, on_environment: Callable[[Path], None]
    ) -> None:
        target = self._revision.path(path)
        # A second copy could undo what a set-up has done.
        if path in self._copied or target == path or not path.exists():
            return
        self._copied.add(path)
        tree = self._revision.tree
        if target != tree and not target.parent.resolve().is_relative_to(tree):
            return  # It lies behind a link that the revision tracks, and that leads outside.
        is_small = _is_small(path)
        # A small input that the checkout only links to is protected as well.
        is_outside = not path.resolve().is_relative_to(self._revision.checkout)
        source = path.resolve() if is_small and is_outside else path
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            self._copy(source, target, is_rebuilt or is_small or is_build(path), on_environment)
        except OSError as error:
            raise NightbenchError(
                f"this could not be copied for {self._revision.commit.short}: {describe(error)}",
                path=path,
                remedy="If the disk is full, set TMPDIR to a folder with room for it.",
            ) from None

    def _copy(
        self, source: Path, target: Path, is_own: bool, on_environment: Callable[[Path], None]
    ) -> None:
        if target.is_symlink() or target.is_file():
            return
        if source.is_symlink():
            if not target.exists():
                self._link(target, source.resolve())
        elif source.is_dir() and is_environment(source):
            on_environment(source)
        elif source.is_dir():
            target.mkdir(exist_ok=True)  # Git may track some of the folder.
            for child in source.iterdir():
                is_ours = child.name == ".git" and (target / ".git").exists()
                if not is_ours and child.name not in ("__pycache__", ".nightbench"):
                    self._copy(child, target / child.name, is_own, on_environment)
        elif source.is_file() and not target.exists():
            if is_own:
                _copy_file(source, target)
            else:
                target.hardlink_to(self._shared_copy(source))

    def _link(self, link: Path, destination: Path) -> None:
        """Make a symbolic link to the revision's counterpart of ``destination``."""
        counterpart = self._revision.path(destination)
        if counterpart == destination:
            link.symlink_to(destination)
            return
        link.symlink_to(os.path.relpath(counterpart, link.parent.resolve()))
        is_covered = any(map(destination.is_relative_to, self._copied))
        if not is_covered and not os.path.lexists(counterpart):
            self._copy_once(destination, False, lambda _: None)

    def _shared_copy(self, source: Path) -> Path:
        copy = self._shared / hash_value(str(source))
        if not copy.exists() or _stamp(copy) != _stamp(source):  # A benchmark has written to it.
            copy.unlink(missing_ok=True)
            _copy_file(source, copy)
        return copy


def _copy_file(source: Path, target: Path) -> None:
    """Copy a file with its dates, which make needs. A reflink does so at no cost in space."""
    try:
        with source.open("rb") as original, target.open("wb") as copy:
            fcntl.ioctl(copy, _FICLONE, original.fileno())
    except OSError:
        shutil.copyfile(source, target)
    shutil.copystat(source, target)


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _is_small(path: Path) -> bool:
    total = 0
    for _, status in files_in(path):
        total += status.st_size if stat.S_ISREG(status.st_mode) else 0
        if total > _LARGEST_OWN_COPY_BYTES:
            return False
    return True
