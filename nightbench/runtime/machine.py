"""The hardware and software that a measurement was taken on."""

import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from pydantic import BaseModel

from nightbench.cores import usable_cores
from nightbench.formats.hashing import hash_value
from nightbench.runtime.gpu import gpu_versions
from nightbench.runtime.packages import installed_versions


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
        """Equal for equal hardware, whatever the host's name."""
        hardware = [self.processor, self.architecture, self.cores, self.memory_gib, self.system]
        return f"{self.architecture}-{self.cores}c-{self.memory_gib}g-{hash_value(hardware)[:6]}"


@cache
def this_machine() -> Machine:
    bare = bare_machine()
    return bare.model_copy(update={"versions": bare.versions | installed_versions()})


@cache
def bare_machine() -> Machine:
    """Without Python and its libraries."""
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
