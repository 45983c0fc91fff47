"""Measures more than time: what a function returns, allocates, and holds on a GPU."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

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
    if request["gpu"] and (peak := _gpu_peak()) is not None:
        found.append(("gpu_memory", "B", peak))
    if request["allocations"]:
        # Tracing is exact, but sees only Python and numpy. Other libraries show in resident memory.
        resident = _resident_growth(caller.call) - _RESIDENT_SLACK_BYTES
        found.append(("allocated_memory", "B", max(_traced_peak(caller.call), resident)))
    return found


def synchronize() -> None:
    """Wait for the GPU work of every library, and start none that is only imported."""
    for device in _jax_devices():
        # JAX queues work in threads of its own, and a device does that work in order.
        (sys.modules["jax"].device_put(0.0, device) + 0).block_until_ready()
    for device in _torch_devices():  # It may run on another maker's driver.
        sys.modules["torch"].cuda.synchronize(device)
    if driver := _driver():
        driver.cuCtxSynchronize()  # Returns an error, harmlessly, until there is a context.


def _gpu_peak() -> int | None:
    """Return the sum over the libraries in use, since each has a pool of its own."""
    peaks = [sys.modules["torch"].cuda.max_memory_allocated(device) for device in _torch_devices()]
    peaks += [(found.memory_stats() or {}).get("peak_bytes_in_use", 0) for found in _jax_devices()]
    if "cupy" in sys.modules:
        peaks.append(sys.modules["cupy"].get_default_memory_pool().total_bytes())
    return int(sum(peaks)) if peaks else None


def _jax_devices() -> list[Any]:
    """Return none until JAX has started, since asking would make it take most of the memory."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    if "jax" not in sys.modules or not getattr(bridge, "backends_are_initialized", lambda: True)():
        return []
    return list(sys.modules["jax"].local_devices())


def _torch_devices() -> list[int]:
    """Return the devices in use: waiting for another would start a context on it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return []
    return [device for device in range(cuda.device_count()) if cuda.max_memory_reserved(device)]


@lru_cache(None)
def _driver() -> Any:
    import ctypes

    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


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
