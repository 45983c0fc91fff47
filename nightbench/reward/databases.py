"""Finds database files, and tells when one has changed.

Nothing here opens one: closing it again would drop the locks of the caller's own connections.
"""

import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from nightbench.errors import InputError

SUFFIXES = (".sqlite", ".db", ".sqlite3")

_CLOCK_TICK_NS = 20_000_000
_COARSE_CLOCK_TICK_NS = 2_000_000_000

DatabaseVersion = tuple[str, str]
"""A file's real path, and a stamp that changes whenever its content may have changed."""


class DatabaseFolder:
    """Turns the ids in rollouts into paths."""

    def __init__(self, folder: str | os.PathLike[str] | None, test_suite: bool = False) -> None:
        self._folder = None if folder is None else require_folder(Path(folder))
        self._test_suite = test_suite
        self._found: dict[str, str] = {}

    def locate(self, name: str) -> str:
        """The path for an id, or for a path that is absolute or starts in the folder."""
        if name not in self._found:
            self._found[name] = str(self._search(name))
        return self._found[name]

    def _search(self, name: str) -> Path:
        folder = self._folder or Path.cwd()
        own_folder = folder / name
        if name and self._test_suite and _is(stat.S_IFDIR, own_folder) and _files_in(own_folder):
            return own_folder
        candidates = [
            *(own_folder / f"{name}{suffix}" for suffix in SUFFIXES),
            *(folder / f"{name}{suffix}" for suffix in SUFFIXES),
            own_folder,
        ]
        for path in candidates:
            if _is(stat.S_IFREG, path):
                in_suite = self._test_suite and path.parent.name == path.stem
                return path.parent if in_suite else path
        shown = name[:100]
        remedy = f"Put it at {shown}/{shown}.sqlite or {shown}.sqlite, or name another folder"
        remedy += "." if self._folder else " with the option `databases`."
        raise InputError(f"there is no database {shown!r}", path=folder, remedy=remedy)


def require_folder(folder: Path) -> Path:
    if not folder.expanduser().is_dir():
        raise InputError(
            "there is no such folder", path=folder, remedy="Name the databases' folder."
        )
    return folder.expanduser().absolute()


def find_databases(folder: Path) -> list[Path]:
    """Every database at any depth."""
    found: list[Path] = []
    visited = set()
    for parent, folders, _ in os.walk(require_folder(folder), followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders.sort()
        found += _files_in(Path(parent))
    if not found:
        raise InputError(
            "there is no database in this folder or below it",
            path=folder,
            remedy=f"Name a folder with files that end in {', '.join(SUFFIXES)}.",
        )
    return sorted(found)


def current_versions(database: str | os.PathLike[str]) -> list[DatabaseVersion]:
    """The version of a database, or of each one in a folder."""
    path = Path(database)
    files = [path] if _is(stat.S_IFREG, path) else []
    if _is(stat.S_IFDIR, path):
        files = sorted(_files_in(path), key=lambda file: file.stem != path.name)
    if not files:
        raise InputError("there is no such database", path=path, remedy="Check the path.")
    return [_version(os.path.realpath(file)) for file in files]


def _version(path: str) -> DatabaseVersion:
    file = Path(path).stat()
    facts = [file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns]
    changed_ns = file.st_ctime_ns
    with suppress(OSError):
        log = Path(f"{path}-wal").stat()
        facts += [log.st_ino, log.st_size, log.st_mtime_ns]
        changed_ns = max(changed_ns, log.st_mtime_ns)
    # A second write within one tick of the file system's clock would leave all of these alike.
    tick_ns = _CLOCK_TICK_NS if changed_ns % 10**9 else _COARSE_CLOCK_TICK_NS
    if abs((now_ns := time.time_ns()) - changed_ns) < tick_ns:
        facts.append(now_ns)
    return path, str(facts)


def _files_in(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        # Archives made on macOS hold a hidden ._ file beside each file.
        if path.suffix.lower() in SUFFIXES and not path.name.startswith("._") and path.is_file()
    )


def _is(kind: int, path: Path) -> bool:
    try:
        return stat.S_IFMT(path.stat().st_mode) == kind
    except (OSError, ValueError):  # Also a name that is too long, or holds a NUL.
        return False
