"""What NVIDIA's driver says about this machine's GPUs."""

import shutil
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_QUERY_TIMEOUT_S = 20
_POLL_INTERVAL_S = 0.2


def gpu_versions() -> dict[str, str]:
    """Such as ``2 x NVIDIA H100`` and the driver's version. Nothing without a GPU."""
    rows = [line.rpartition(", ") for line in _query("name,driver_version")]
    if not rows:
        return {}
    models = sorted(Counter(name for name, _, _ in rows).items())
    listed = ", ".join(f"{number} x {name}" if number > 1 else name for name, number in models)
    return {"gpu": listed, "gpu driver": rows[0][2]}


@contextmanager
def watching_memory() -> Iterator[list[int]]:
    """The bytes in use on all GPUs, before the block and then five times a second."""
    readings, finished = [_used_bytes()], threading.Event()

    def watch() -> None:
        while not finished.wait(_POLL_INTERVAL_S):
            readings.append(_used_bytes())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield readings
    finally:
        finished.set()
        watcher.join()


def _used_bytes() -> int:
    return sum(int(line) for line in _query("memory.used") if line.isdecimal()) * 2**20


def _query(fields: str) -> list[str]:
    """A line for each GPU."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    command = [program, f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        output = subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL, timeout=_QUERY_TIMEOUT_S
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.strip() for line in output.splitlines() if line.strip()]
