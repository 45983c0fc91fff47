"""A probe for the most memory that one call holds beyond what the process had before it."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

# Pages and allocators' pools blur the resident size by about this much.
_RESIDENT_SLACK_BYTES = 2**20


def observe(call: Callable[..., object], options: object) -> list[dict[str, object]]:
    """Tracing is exact, but sees only Python and numpy. Other libraries show in resident memory."""
    resident = _resident_growth(call) - _RESIDENT_SLACK_BYTES
    return [{"metric": "allocated_memory", "unit": "B", "value": max(_traced_peak(call), resident)}]


def _traced_peak(call: Callable[..., object]) -> int:
    import tracemalloc

    gc.collect()
    tracemalloc.stop()
    try:
        call(tracemalloc.start)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _resident_growth(call: Callable[..., object]) -> int:
    import ctypes

    before: list[int] = []

    def start() -> None:
        gc.collect()
        with suppress(AttributeError):  # Or the call would reuse what earlier calls freed, unseen.
            ctypes.CDLL(None).malloc_trim(0)
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Lowers the peak to the present size.
            before.append(_peak_resident_bytes())

    call(start)
    return _peak_resident_bytes() - before[0] if before else 0


def _peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
