"""A probe that waits for the GPU, and asks the library in use for its peak memory.

It imports none of these libraries: one that the benchmark did not load has no work on the device.
"""

from __future__ import annotations

import ctypes
import sys
from functools import lru_cache


def synchronize() -> None:
    if devices := _torch_devices():
        for device in devices:
            sys.modules["torch"].cuda.synchronize(device)
    elif "jax" in sys.modules:
        # JAX cannot wait for a device, but a device does its work in order.
        jax = sys.modules["jax"]
        for device in jax.local_devices():
            (jax.device_put(0.0, device) + 0).block_until_ready()
    elif driver := _driver():
        driver.cuCtxSynchronize()  # Returns an error, harmlessly, until there is a context.


def observe_result(result: object, options: object) -> list[dict[str, object]]:
    if devices := _torch_devices():
        peak = sum(map(sys.modules["torch"].cuda.max_memory_allocated, devices))
    elif "jax" in sys.modules:
        statistics = [device.memory_stats() or {} for device in sys.modules["jax"].local_devices()]
        peak = sum(each.get("peak_bytes_in_use", 0) for each in statistics)
    elif "cupy" in sys.modules:
        peak = sys.modules["cupy"].get_default_memory_pool().total_bytes()
    else:
        return []
    return [{"metric": "gpu_memory", "unit": "B", "value": peak}]


def _torch_devices() -> list[int]:
    """Those in use: waiting for another would start a context on it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return []
    return [each for each in range(cuda.device_count()) if cuda.max_memory_reserved(each)]


@lru_cache(None)
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
