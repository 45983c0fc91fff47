"""Waits for the work that libraries have queued on a GPU, and reads how much memory they took.

Nothing here starts a library or a device that the benchmark has not started itself.
"""

from __future__ import annotations

import sys
from functools import lru_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The driver answers so until a library has started it, and while this thread has no context.
_NOT_INITIALIZED, _INVALID_CONTEXT = 3, 201

_jax_zeros: dict[Any, Any] = {}


def synchronize() -> None:
    """Wait until every GPU is idle. The clock is running, so this must be quick if they are."""
    for device in _jax_devices():
        _wait_for_jax(device)
    try:
        driver = _driver()
    except OSError:  # PyTorch also runs on the drivers of other makers.
        for index in _torch_devices():
            sys.modules["torch"].cuda.synchronize(index)
    else:
        driver.synchronize()


def peak_memory() -> int | None:
    """Return the sum over the libraries and devices in use, since each has a pool of its own."""
    peaks = [sys.modules["torch"].cuda.max_memory_allocated(index) for index in _torch_devices()]
    peaks += [(found.memory_stats() or {}).get("peak_bytes_in_use", 0) for found in _jax_devices()]
    if cupy := sys.modules.get("cupy"):
        for index in _driver().devices_in_use():
            with cupy.cuda.Device(index):  # The pool answers for the current device only.
                peaks.append(cupy.get_default_memory_pool().total_bytes())
    return int(sum(peaks)) if peaks else None


def _wait_for_jax(device: Any) -> None:
    """Wait for work that JAX still holds in its own threads, where the driver cannot see it.

    A device runs its computations in order, so it is enough to wait for one more.
    """
    jax, zero = sys.modules["jax"], _jax_zeros.get(device)
    if zero is None or zero.is_deleted():
        with jax.transfer_guard("allow"):  # Benchmarks often forbid transfers.
            zero = _jax_zeros[device] = jax.device_put(0.0, device)
    (zero + zero).block_until_ready()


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


class _Driver:
    """NVIDIA's driver, through which PyTorch, JAX, CuPy and Numba all reach a GPU."""

    def __init__(self) -> None:
        import ctypes

        self._ctypes, self._library = ctypes, ctypes.CDLL("libcuda.so.1")

    def devices_in_use(self) -> dict[int, int]:
        """Return the handle of each device whose primary context is started, by its index."""
        count, handle, flags, is_active = (self._ctypes.c_int() for _ in range(4))
        byref, found = self._ctypes.byref, {}
        self._call("cuDeviceGetCount", byref(count))
        for index in range(count.value):
            self._call("cuDeviceGet", byref(handle), index)
            self._call("cuDevicePrimaryCtxGetState", handle, byref(flags), byref(is_active))
            if is_active.value:
                found[index] = handle.value
        return found

    def synchronize(self) -> None:
        """Wait for this thread's context, and for the primary context of each device in use.

        The first is not enough: a benchmark may have used another thread, or chosen a device in
        a ``with`` block of CuPy or Numba, which has ended by now.
        """
        self._call("cuCtxSynchronize")
        context, byref = self._ctypes.c_void_p(), self._ctypes.byref
        for device in self.devices_in_use().values():
            self._call("cuDevicePrimaryCtxRetain", byref(context), device)
            self._call("cuCtxPushCurrent_v2", context)
            self._call("cuCtxSynchronize")
            self._call("cuCtxPopCurrent_v2", byref(context))
            self._call("cuDevicePrimaryCtxRelease", device)

    def _call(self, name: str, *arguments: object) -> None:
        """Call the driver. A kernel that crashed shows only here, and must not pass for fast."""
        status = getattr(self._library, name)(*arguments)
        if status not in (0, _NOT_INITIALIZED, _INVALID_CONTEXT):
            raise RuntimeError(
                f"the work on the GPU failed: {name} returned CUDA error {status}. "
                "Run the benchmark with CUDA_LAUNCH_BLOCKING=1 to see where."
            )


@lru_cache(None)
def _driver() -> _Driver:
    """Return the driver. A failure is not cached, since a library may load it from elsewhere."""
    return _Driver()
