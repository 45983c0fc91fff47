"""The cache of builds and installed packages, which several processes may share.

An entry is a folder named for the hash of what it depends on. It appears whole, by a rename, and a
process that uses it holds a shared lock on it, which keeps it from being evicted.
"""

import fcntl
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from nightbench.errors import NightbenchError
from nightbench.formats.atomic import write_json
from nightbench.formats.hashing import hash_value
from nightbench.formats.json_files import read_own_json
from nightbench.revisions.inputs import files_in
from nightbench.runtime.staging import remove_abandoned, staged_folder
from nightbench.settings.loading import home_folder, keep_out_of_git

FORMAT_VERSION = 1
LIMIT_BYTES = 4 * 2**30
_LISTING = "files.json"


class Cache:
    """The entries that it returns stay in place until ``cleanup`` is closed."""

    def __init__(self, cleanup: ExitStack, limit_bytes: int = LIMIT_BYTES) -> None:
        self.folder = home_folder() / "cache" / f"v{FORMAT_VERSION}"
        self._cleanup, self._limit_bytes = cleanup, limit_bytes
        self._held: set[Path] = set()

    def get(self, kind: str, key: object, make: Callable[[Path], None]) -> Path:
        """Return the entry for a key. If there is none, ``make`` fills an empty folder."""
        entry = self.folder / kind / hash_value(key)
        if entry in self._held or self._hold(entry):
            return entry
        with staged_folder(entry.parent, "entry") as staging:
            if not (home_folder() / ".gitignore").exists():
                keep_out_of_git(home_folder())
            make(staging)
            write_json(staging / _LISTING, _sizes(staging))
            _delete_unless_held(entry)  # It is damaged, or another process was faster.
            with suppress(OSError):
                staging.rename(entry)
        if not self._hold(entry):
            raise NightbenchError(
                "this entry of the cache is damaged, and in use", path=entry, remedy="Delete it."
            )
        self._evict()
        return entry

    def _hold(self, entry: Path) -> bool:
        """Lock an entry, if it exists and every file in it still has its size."""
        with ExitStack() as opened, suppress(OSError, NightbenchError):
            descriptor = os.open(entry, os.O_RDONLY)
            opened.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            is_in_place = os.path.samestat(os.fstat(descriptor), entry.stat())
            listed = read_own_json(entry / _LISTING)
            if is_in_place and isinstance(listed, dict) and listed.items() <= _sizes(entry).items():
                os.utime(entry)
                self._cleanup.push(opened.pop_all())
                self._held.add(entry)
        return entry in self._held

    def _evict(self) -> None:
        """Delete the entries that were used longest ago, until the rest fit the limit."""
        remove_abandoned(self.folder.glob("*/.*.partial"))
        entries = []
        for entry in self.folder.glob("*/[!.]*"):
            with suppress(FileNotFoundError):
                entries.append((entry.stat().st_mtime, sum(_sizes(entry).values()), entry))
        total = sum(size for _, size, _ in entries)
        for _, size, entry in sorted(entries):
            if total > self._limit_bytes and _delete_unless_held(entry):
                total -= size


def _sizes(entry: Path) -> dict[str, int]:
    return {file.removeprefix(f"{entry}/"): status.st_size for file, status in files_in(entry)}


def _delete_unless_held(entry: Path) -> bool:
    with ExitStack() as opened, suppress(OSError):
        descriptor = os.open(entry, os.O_RDONLY)
        opened.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (entry / _LISTING).unlink(missing_ok=True)  # From here on it counts as damaged.
        shutil.rmtree(entry)
        return True
    return False
