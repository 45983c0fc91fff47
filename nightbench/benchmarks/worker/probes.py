"""Measures more than time: what a function returns, allocates, and holds on a GPU."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from . import gpu
from .process import memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .calling import Caller

# Pages and allocators' pools blur the resident size by about this much.
_RESIDENT_SLACK_BYTES = 2**20


def observe(request: dict[str, Any], caller: Caller) -> list[tuple[str, str, float]]:
    """Return the metric, the unit and the value of all that the request asks for."""
    found = _returned(caller.result, request["reports"]) if request["reports"] else []
    if request["gpu"] and (peak := gpu.peak_memory()) is not None:
        found.append(("gpu_memory", "B", peak))
    if request["allocations"]:
        # Tracing is exact, but sees only Python and numpy. Other libraries show in resident memory.
        resident = _resident_growth(caller.call) - _RESIDENT_SLACK_BYTES
        found.append(("allocated_memory", "B", max(_traced_peak(caller.call), resident)))
    return found


def _returned(result: object, options: dict[str, Any]) -> list[tuple[str, str, float]]:
    if "keys" not in options:
        return [(options["metric"], options["unit"], _number(result, "the result"))]
    if not isinstance(result, Mapping):
        raise TypeError(
            f"metrics names {', '.join(options['keys'])}, and the function returned no dict but "
            f"{type(result).__name__}. Return a dict with these keys, or fix metrics."
        )
    for key in options["keys"]:
        if key not in result:
            raise LookupError(
                f"the returned dict has no {key!r}, only {', '.join(map(repr, result))}. "
                "Return it, or fix metrics."
            )
    return [(key, "", _number(result[key], key)) for key in options["keys"]]


def _number(value: object, what: str) -> float:
    """Return the value as a float, even if it is a scalar of numpy or torch."""
    import math

    if not hasattr(value, "__float__") or not math.isfinite(value):
        raise ValueError(f"{what} is {value!r:.80}. Return a finite number.")
    return float(value)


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
            before.append(memory()["VmHWM"])

    call(start)
    return memory()["VmHWM"] - before[0] if before else 0
