"""Reads this process's memory, page faults, CPU time and I/O, and summarizes latencies."""

import math
import resource
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path

Counters = dict[str, float | None]

_MIB = 2**20
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
_MEMORY = ("rss_mib", "hwm_mib", "ru_maxrss_mib", "children_ru_maxrss_mib")
_GROWING = (
    "rss_mib",
    "minor_faults",
    "major_faults",
    "self_user_cpu_s",
    "self_system_cpu_s",
    "children_minor_faults",
    "children_major_faults",
    "children_user_cpu_s",
    "children_system_cpu_s",
)


def snapshot() -> Counters:
    """Return the counters of this process. Any that the system does not have is None."""
    own = resource.getrusage(resource.RUSAGE_SELF)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    status, io = _proc_numbers("status"), _proc_numbers("io")
    return {
        "monotonic_s": time.monotonic(),
        "rss_mib": _divided(status.get("VmRSS"), 1024),
        "hwm_mib": _divided(status.get("VmHWM"), 1024),
        "ru_maxrss_mib": own.ru_maxrss * _MAXRSS_BYTES / _MIB,
        "minor_faults": own.ru_minflt,
        "major_faults": own.ru_majflt,
        "self_user_cpu_s": own.ru_utime,
        "self_system_cpu_s": own.ru_stime,
        "children_ru_maxrss_mib": children.ru_maxrss * _MAXRSS_BYTES / _MIB,
        "children_minor_faults": children.ru_minflt,
        "children_major_faults": children.ru_majflt,
        "children_user_cpu_s": children.ru_utime,
        "children_system_cpu_s": children.ru_stime,
        "read_bytes": io.get("read_bytes"),
        "write_bytes": io.get("write_bytes"),
    }


def delta_since(before: Counters) -> Counters:
    after = snapshot()

    def change(name: str) -> float | None:
        start, end = before[name], after[name]
        return None if start is None or end is None else end - start

    return {
        "elapsed_s": change("monotonic_s"),
        **{f"{name}_after": after[name] for name in _MEMORY},
        **{f"{name}_delta": change(name) for name in _GROWING},
        "read_mib_delta": _divided(change("read_bytes"), _MIB),
        "write_mib_delta": _divided(change("write_bytes"), _MIB),
    }


def latency(seconds: Sequence[float]) -> dict[str, float]:
    ordered = sorted(1000 * value for value in seconds)
    return {
        "count": len(ordered),
        "total_s": sum(seconds),
        "mean_ms": statistics.fmean(ordered),
        "median_ms": statistics.median(ordered),
        "p95_ms": ordered[math.ceil(95 * len(ordered) / 100) - 1],
        "min_ms": ordered[0],
        "max_ms": ordered[-1],
    }


def _divided(value: float | None, divisor: int) -> float | None:
    return None if value is None else value / divisor


def _proc_numbers(name: str) -> dict[str, int]:
    try:
        lines = Path("/proc/self", name).read_text(errors="replace").splitlines()
    except OSError:
        return {}
    words = [line.split() for line in lines]
    return {
        fields[0].rstrip(":"): int(fields[1])
        for fields in words
        if fields[1:] and fields[1].isdecimal()
    }
