"""Decides which of the paths that a shard's workers touch are sources, and records those."""

import os
import re
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path

from nightbench.trials.sources import libraries
from nightbench.trials.sources.libraries import ABSENT
from nightbench.trials.sources.model import Kind, Source, source_of

MAX_SOURCES = 100_000

# These describe the machine or the moment, or serve only to find or to lock other files.
_IGNORED = re.compile(
    r"/(proc|sys|dev(?!/shm/)|(var/)?run/(nscd|systemd|udev)|var/lib/sss)(/|$)|/dev/shm/sem\."
    r"|/etc/(ld\.so\.|(hosts?|resolv|nsswitch|gai)\b|hostname|passwd|group|machine-id|mtab)"
    r"|.*(/__pycache__(/|$)|-shm$)"
)
_SYSTEM = (
    *(f"{root}/{name}" for root in ("", "/usr") for name in ("lib", "bin/", "sbin/")),
    *(
        f"{root}/{name}"
        for root in (sys.prefix, sys.base_prefix)
        for name in ("lib", "bin/py", "pyvenv.cfg")
    ),
    *("/usr/share/", "/etc/"),
)
_SQLITE_MAGIC = b"SQLite format 3\0"

Stamp = tuple[int, int, int, int]


class Recorder:
    """Passes each new source to ``save``. It must hear of a file before the file is opened."""

    def __init__(self, folders: Sequence[str], save: Callable[[Source], None]) -> None:
        self._folders, self._save = folders, save
        self._roots = [f"{root}/" for own in folders[:1] for root in (own, Path(own).resolve())]
        self._saved: set[Source] = set()
        self._names: set[str] = set()
        self._named: set[tuple[str, str]] = set()
        self._stamps: dict[str, Stamp | None] = {}
        self._created: set[str] = set()
        """The files and folders whose whole content the trials made."""
        self._written: set[str] = set()
        self._writable: set[str] = set()
        """The files that were opened for reading and writing, as SQLite opens any database."""
        self._read_back: set[str] = set()
        self._listed: set[str] = set()
        self.named(Kind.LIBRARY, libraries.PYTHON)

    def named(self, kind: str, name: str) -> None:
        """Record a library, a variable or a file of code, unless it has been already."""
        if (kind, name) not in self._named:
            self._named.add((kind, name))
            self._add(source_of(kind, self._name(name), self._folders))

    def unknown(self, what: str) -> None:
        self._add(Source(what, kind=Kind.UNKNOWN))

    def opened(self, path: str, flags: int) -> None:
        if path.endswith(".pyc"):
            with suppress(ValueError):
                path = source_from_cache(path)
        if _IGNORED.match(path):
            return
        if libraries.is_installed(path):
            if library := libraries.library_of(path):
                self.named(Kind.LIBRARY, library)
            return
        mode, stamp = flags & os.O_ACCMODE, _stamp(path)
        if flags & (os.O_TRUNC | os.O_EXCL) or (flags & os.O_CREAT and stamp is None):
            self.created(path)
        if mode == os.O_WRONLY:
            self._wrote(path)
        elif self._is_own(path):
            self._read_back.add(path)
            if not self._is_own(target := os.path.realpath(path)):  # It is a link to an input.
                self.opened(target, flags)
        elif path not in self._stamps or self._stamps[path] != stamp:
            self._read(path, stamp)
        if mode == os.O_RDWR:
            self._writable.add(path)

    def created(self, path: str) -> None:
        if not _IGNORED.match(path):
            folder, _, name = path.rpartition("/")
            self._created |= {path, f"{os.path.realpath(folder)}/{name}"}
            self._wrote(path)
            self._wrote(folder)

    def made(self, path: str) -> None:
        """Record a new folder or link. The call that makes it fails if the path exists."""
        if not os.path.lexists(path):
            self.created(path)

    def resolved(self, path: str) -> None:
        """Record where a path leads, since the files behind it will be opened by other names."""
        is_skipped = _IGNORED.match(path) or self._is_system(path) or self._is_own(path)
        if not (is_skipped or libraries.is_installed(path)) and os.path.realpath(path) != path:
            self._add(source_of(Kind.LINK, self._name(path), self._folders))

    def may_hold_modules(self, folder: str) -> bool:
        is_searched = folder in (*self._folders, *sys.path) or self._name(folder) == "."
        return is_searched or libraries.is_installed(folder) or any(Path(folder).glob("*.py"))

    def listed(self, path: str, kind: str = Kind.FOLDER) -> None:
        if self._is_own(path):
            path = os.path.realpath(path)  # It may be a link to a folder of inputs.
        if _IGNORED.match(path) or libraries.is_installed(f"{path}/") or self._is_own(path):
            return
        if self._is_system(path):
            kind = Kind.SYSTEM
        if path not in self._listed or path not in self._written:
            self._add(source_of(kind, self._name(path), self._folders))
        self._listed.add(path)
        if path in self._written:
            self._wrote(path)

    def looked_up(self, path: str, answer: str, kind: str = Kind.LOOKUP) -> None:
        if not (_IGNORED.match(path) or libraries.is_installed(path)):
            self._add(Source(self._name(path), answer, kind=kind))
            if path in self._written or self._is_own(path):
                self._wrote(path)

    def connected(self, socket_file: str | None) -> None:
        """Record a connection to a Unix socket, or with None to a network address."""
        if socket_file is None:
            self.unknown("a network connection")
        elif _stamp(socket_file) and not (_IGNORED.match(socket_file) or self._is_own(socket_file)):
            self.unknown(f"the server at {socket_file}")

    def finish(self) -> None:
        """Record how the trials left the files that they both read and wrote."""
        for path in self._writable & self._stamps.keys():
            if self._stamps[path] != _stamp(path):
                self._read(path, _stamp(path))
        for path in self._read_back | (self._listed & self._written):
            source = source_of(Kind.OUTPUT, self._name(path), self._folders)
            if source.file_hash != ABSENT:
                self._add(source)

    def _read(self, path: str, stamp: Stamp | None) -> None:
        is_again = path in self._stamps
        self._stamps[path] = stamp
        if is_again and (path in self._written or self._may_have_written(path)):
            self._wrote(path)
        elif stamp and stat.S_ISFIFO(stamp[0]):
            self.unknown(f"the pipe {path}")
        elif self._is_system(path):
            if stamp and stat.S_ISREG(stamp[0]):
                self._add(source_of(Kind.SYSTEM, path, self._folders))
        elif stamp is None or stat.S_ISREG(stamp[0]):
            kind = Kind.CODE if path.endswith(".py") else Kind.DATA
            self._add(source_of(kind, self._name(path), self._folders))
            if path in self._written:
                self._wrote(path)

    def _may_have_written(self, path: str) -> bool:
        """Whether a change may be the trials' own. SQLite changes nothing without a journal."""
        if path not in self._writable:
            return False
        with suppress(OSError), Path(path).open("rb") as file:
            if file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC:
                return bool({f"{path}-journal", f"{path}-wal"} & (self._written | self._writable))
        return True

    def _wrote(self, path: str) -> None:
        self._written.add(path)
        if (name := self._name(path)) in self._names:
            self._add(Source(name, kind=Kind.OUTPUT))

    def _is_own(self, path: str) -> bool:
        while path and path not in self._created:
            path = path.rpartition("/")[0]
        return bool(path)

    def _is_system(self, path: str) -> bool:
        return self._name(path).startswith(_SYSTEM)

    def _name(self, path: str) -> str:
        for root in self._roots:
            if f"{path}/".startswith(root):
                return path[len(root) :] or "."
        return path

    def _add(self, source: Source) -> None:
        if len(self._saved) >= MAX_SOURCES:
            source = Source(f"more than {MAX_SOURCES:,} files", kind=Kind.UNKNOWN)
        elif not source.path.isprintable():  # Protobuf takes valid Unicode only.
            source = Source(f"the file {source.path!a}", kind=Kind.UNKNOWN)
        if source not in self._saved:
            self._saved.add(source)
            self._names.add(source.path)
            self._save(source)


def absolute_path(path: str, folder: str) -> str:
    """Join a path to a folder. Links are kept where possible, since they may be redirected."""
    joined = str(Path(folder, path))
    above, parent, below = f"{joined}/".rpartition("/../")
    return str(Path(os.path.realpath(above + parent), below)) if parent else joined


def _stamp(path: str) -> Stamp | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_mode, status.st_ino, status.st_size, status.st_ctime_ns
