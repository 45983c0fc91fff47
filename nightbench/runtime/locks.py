"""File locks that say why they wait, and the machine-wide lock that keeps timed work apart."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from nightbench.formats.atomic import write_json

_log = logging.getLogger(__name__)
# Not the temporary folder of the environment: that differs between users and between jobs.
_DEFAULT_FOLDER = "/tmp/nightbench-lock"


@contextmanager
def waited_lock(file: Path, holder: str, mode: int = 0o644) -> Iterator[None]:
    """Hold a file lock. If it is taken, log "Waiting for ``holder``" and wait."""
    lock = FileLock(file, mode=mode)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        _log.info("Waiting for %s", holder)
        lock.acquire(poll_interval=0.2)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def measurement_lock(purpose: str) -> Iterator[None]:
    """Hold the machine for timed work. The system frees the lock if its holder dies.

    The holder and its child processes may take it again, so timed work can nest.
    """
    folder = _lock_folder()
    holder_file = folder / "holder.json"
    holder_pid, holder_purpose = _read_holder(holder_file)
    if _is_self_or_ancestor(holder_pid):
        yield
        return
    process = f"process {holder_pid}" if holder_pid else "another process"
    holder = f"{process}, which is measuring {holder_purpose}"
    with waited_lock(folder / "lock", holder, mode=0o666):
        try:
            with suppress(OSError):  # The note only tells others whom they wait for.
                write_json(holder_file, [os.getpid(), psutil.Process().create_time(), purpose])
            yield
        finally:
            with suppress(OSError):
                holder_file.unlink()


def _lock_folder() -> Path:
    folder = Path(os.environ.get("NIGHTBENCH_LOCK_DIR") or _DEFAULT_FOLDER)
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)  # Every user of the machine shares it.
    return folder


def _read_holder(holder_file: Path) -> tuple[int | None, str]:
    try:
        pid, started, purpose = json.loads(holder_file.read_bytes())
        # A killed holder leaves its note, and its number may be given to another process.
        if abs(psutil.Process(pid).create_time() - started) < 1:
            return pid, purpose
    except (OSError, ValueError, TypeError, psutil.Error):
        pass
    return None, "a benchmark"


def _is_self_or_ancestor(pid: int | None) -> bool:
    return pid == os.getpid() or any(parent.pid == pid for parent in psutil.Process().parents())
