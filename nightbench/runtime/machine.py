"""Describes the hardware and software that a measurement was taken on, including NVIDIA GPUs."""

import platform
import shutil
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
from pydantic import BaseModel

from nightbench.cores import usable_cores
from nightbench.formats.hashing import hash_value
from nightbench.runtime.packages import installed_versions

_QUERY_TIMEOUT_S = 20
_POLL_INTERVAL_S = 0.2


def gpu_versions() -> dict[str, str]:
    """Return the GPUs, such as ``2 x NVIDIA H100``, and the driver's version, if any."""
    rows = [line.rpartition(", ") for line in _query("name,driver_version")]
    if not rows:
        return {}
    models = sorted(Counter(name for name, _, _ in rows).items())
    listed = ", ".join(f"{number} x {name}" if number > 1 else name for name, number in models)
    return {"gpu": listed, "gpu driver": rows[0][2]}


@contextmanager
def watching_memory() -> Iterator[list[int]]:
    """Yield a list of the bytes in use on all GPUs, which grows five times a second."""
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
    """Ask ``nvidia-smi`` for these fields, and return one line for each GPU."""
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


class Machine(BaseModel, frozen=True):
    processor: str
    architecture: str
    cores: int
    memory_gib: int
    system: str
    versions: dict[str, str]
    """Python, the kernel, the GPU, its driver and every library. They never split a series."""

    @property
    def fingerprint(self) -> str:
        """A name that is equal for equal hardware, whatever the host is called."""
        hardware = [self.processor, self.architecture, self.cores, self.memory_gib, self.system]
        return f"{self.architecture}-{self.cores}c-{self.memory_gib}g-{hash_value(hardware)[:6]}"


@cache
def this_machine() -> Machine:
    bare = bare_machine()
    return bare.model_copy(update={"versions": bare.versions | installed_versions()})


@cache
def bare_machine() -> Machine:
    """Describe this machine without the versions of Python and its libraries."""
    return Machine(
        processor=_processor(),
        architecture=platform.machine(),
        cores=usable_cores(),
        memory_gib=round(psutil.virtual_memory().total / 2**30),
        system=platform.system(),
        versions={"kernel": platform.release(), **gpu_versions()},
    )


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor()
