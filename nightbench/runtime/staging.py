"""Temporary folders that the next run deletes if their process was killed."""

import glob
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_SUFFIX = ".partial"


@contextmanager
def staged_folder(parent: Path, name: str) -> Iterator[Path]:
    """Make a hidden folder in ``parent``, which is deleted unless the block moves it.

    What killed runs left under the same ``name`` is deleted first.
    """
    prefix = f".{name[:50]}."
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 8}{_SUFFIX}"))
    folder = parent / f"{prefix}{secrets.token_hex(4)}{_SUFFIX}"
    with _owned(folder):
        folder.mkdir()
        yield folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a private folder in the system's temporary folder. All have paths of one length."""
    with staged_folder(Path(tempfile.gettempdir()).resolve(), "nightbench") as folder:
        folder.chmod(0o700)
        yield folder


def remove_abandoned(folders: Iterable[Path]) -> None:
    """Delete those of these staged folders that no live process owns."""
    for folder in folders:
        with suppress(OSError), _owned(folder):  # The lock's Timeout is an OSError.
            pass


@contextmanager
def _owned(folder: Path) -> Iterator[None]:
    lock_file = folder.with_name(f"{folder.name}.lock")
    with FileLock(lock_file, blocking=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock_file.unlink(missing_ok=True)
