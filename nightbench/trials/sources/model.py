"""``Source``, which is one thing that trials depend on, and the ways to compare sources."""

import hashlib
import json
import os
import stat
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from nightbench.formats.hashing import file_sha256, hash_value
from nightbench.trials.sources import libraries
from nightbench.trials.sources.code import hash_bytes, without_grids, words_in
from nightbench.trials.sources.libraries import ABSENT

MAX_HASHED_BYTES = 2**28
"""A larger file is identified by its size and times, since a trial may read just a part of it."""
_SLOW_HASH_ROUNDS = 50_000


class Kind(StrEnum):
    CODE = ""
    """One of the team's Python files. Files of version 1 have no other kind."""
    DATA = "data"
    LIBRARY = "library"
    FOLDER = "folder"
    """A folder that was listed."""
    LOOKUP = "lookup"
    """A path of which the team's code asked whether it exists, or how large it is."""
    TIME = "time"
    """A path of which the team's code asked when it was changed, as to find the newest file."""
    LINK = "link"
    """A path through a symbolic link, which was resolved before the files behind it were opened."""
    VARIABLE = "variable"
    SYSTEM = "system"
    """A program or shared library of the machine. It may differ between the nodes of one run."""
    IMPORT_FOLDER = "import folder"
    """A folder that a child's Python listed, most likely to find a module."""
    OUTPUT = "output"
    """A path that the trials also wrote. If they read it back, its final content is recorded."""
    UNKNOWN = "unknown"
    """Something that cannot be recorded, such as a server's answer. The path describes it."""


class Source(NamedTuple):
    path: str
    """A name, or a path. One inside the folder that the trials run in is relative to it."""
    file_hash: str = ""
    code_hash: str = ""
    """For code, the hash without the grids and repetitions of its experiments."""
    kind: str = Kind.CODE


def is_recorded(sources: Iterable[Source]) -> bool:
    """Whether data and libraries are among the sources. Files of version 1 list only code."""
    return any(source.kind == Kind.LIBRARY for source in sources)


def source_of(kind: str, name: str, folders: Sequence[str]) -> Source:
    """Return a source as it is now. Paths are relative to the first of ``folders``."""
    path = Path(*folders[:1], name)
    try:
        match kind:
            case Kind.CODE:
                content = path.read_bytes()
                return Source(name, hash_bytes(content), without_grids(content)[0])
            case Kind.LIBRARY:
                value = libraries.identify(name, folders)
            case Kind.VARIABLE:
                value = _hash_variable(os.environ[name]) if name in os.environ else ABSENT
            case Kind.LOOKUP:
                value = describe_lookup(path.stat())
            case Kind.TIME:
                value = str(path.stat().st_mtime_ns)
            case Kind.LINK:
                home = os.path.realpath(Path(*folders[:1]))
                value = hash_bytes(os.fsencode(os.path.realpath(path).removeprefix(f"{home}/")))
            case _:
                value = _hash_path(path)
    except OSError:
        value = ABSENT
    return Source(name, value, kind=kind)


def describe_lookup(status: os.stat_result) -> str:
    return f"{status.st_size} bytes" if stat.S_ISREG(status.st_mode) else "present"


def _hash_variable(value: str) -> str:
    """Hash slowly, so that a password cannot be guessed from a result file."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), b"trials", _SLOW_HASH_ROUNDS, 6).hex()


def _hash_path(path: Path) -> str:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        names = (child.name for child in path.iterdir())
        return hash_value(sorted(name for name in names if not name.startswith((".", "__pyc"))))
    if not stat.S_ISREG(status.st_mode):
        return "present"
    if not status.st_size and path.name.endswith(("-wal", "-journal")):
        return ABSENT  # SQLite's readers leave these behind.
    # A hidden file, such as .netrc, may hold a password.
    if status.st_size > MAX_HASHED_BYTES or path.name.startswith("."):
        return hash_value([status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    return file_sha256(path)[:16]


def conflicts(sources: Collection[Source]) -> list[str]:
    """Return the code, data and libraries that are among the sources in several versions."""
    written = {source.path for source in sources if source.kind == Kind.OUTPUT}
    versions = defaultdict(set)
    for path, file_hash, code_hash, kind in sources:
        if kind not in (Kind.SYSTEM, Kind.IMPORT_FOLDER) and path not in written:
            versions[path, kind].add(code_hash or file_hash)
    return sorted({path for (path, _), found in versions.items() if len(found) > 1})


class ChangeFinder:
    """Compares recorded sources with the present. It looks at each only once."""

    def __init__(self, folders: Sequence[str], python: str) -> None:
        self._folders, self._python = folders, python
        self._now = cache(lambda kind, name: source_of(kind, name, folders))
        self._libraries: dict[str, str] = {}

    def changed(self, sources: Collection[Source]) -> list[str]:
        """The names of the sources that changed, in more than a grid or its repetitions."""
        self._identify({source.path for source in sources if source.kind == Kind.LIBRARY})
        # Each shard records how it left a file that all of them write, and the last one is right.
        outputs: defaultdict[str, set[str]] = defaultdict(set)
        for source in sources:
            if source.kind == Kind.OUTPUT:
                outputs[source.path] |= {source.file_hash} - {""}
        changed = {
            path
            for path, hashes in outputs.items()
            if hashes and self._now(Kind.OUTPUT, path).file_hash not in hashes
        }
        for source in sources:
            was_read = source.kind in (Kind.CODE, Kind.DATA) and source.file_hash != ABSENT
            if (was_read or source.path not in outputs) and self._has_changed(source, sources):
                changed.add(source.path)
        return sorted(changed)

    def _has_changed(self, source: Source, sources: Collection[Source]) -> bool:
        if source.kind == Kind.UNKNOWN:
            return False
        if source.kind == Kind.LIBRARY:
            return self._libraries.get(source.path) != source.file_hash
        now = self._now(source.kind, source.path)
        if now.file_hash == source.file_hash:
            return False
        if not now.code_hash or now.code_hash != source.code_hash:
            return True
        # Another module may read a list that seems to serve the grid alone.
        grid_names = without_grids(self._content(source))[1]
        module = Path(source.path.removesuffix("/__init__.py")).stem
        others = (other for other in sources if other.code_hash and other.path != source.path)
        return any(
            module in words and words & grid_names
            for words in map(words_in, map(self._content, others))
        )

    def _content(self, source: Source) -> bytes:
        with suppress(OSError):
            return Path(*self._folders[:1], source.path).read_bytes()
        return b""

    def _identify(self, names: set[str]) -> None:
        """Ask the workers' interpreter. If it cannot run here, the libraries count as changed."""
        if new := sorted(names - self._libraries.keys()):
            with suppress(OSError, ValueError):
                answer = subprocess.run(
                    [self._python, "-P", "-m", libraries.__name__, *self._folders],
                    input=json.dumps(new).encode(),
                    cwd=next(iter(self._folders), None),
                    capture_output=True,
                    check=False,
                )
                self._libraries |= json.loads(answer.stdout)
