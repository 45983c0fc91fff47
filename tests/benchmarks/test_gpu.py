"""The wait for a GPU, against a stand-in for NVIDIA's driver. No test here uses a real GPU."""

import ctypes
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from nightbench.benchmarks.worker import gpu
from tests.support.services import require_program

# As the real driver does, it waits only for the context on top of the calling thread's stack.
DRIVER = """
int started, status, active[3], queued[3], retained[3];
static long stack[8], depth;
static const long BASE = 1L << 40;
int cuDeviceGetCount(int *count) { if (!started) return 3; *count = 3; return 0; }
int cuDeviceGet(int *handle, int index) { *handle = index; return 0; }
int cuDevicePrimaryCtxGetState(int d, int *flags, int *on) { *on = active[d]; return 0; }
int cuDevicePrimaryCtxRetain(long *c, int d) { active[d] = 1; retained[d]++; *c = BASE + d; return 0; }
int cuDevicePrimaryCtxRelease(int d) { retained[d]--; return 0; }
int cuCtxPushCurrent_v2(long context) { stack[depth++] = context; return 0; }
int cuCtxPopCurrent_v2(long *context) { *context = stack[--depth]; return 0; }
int cuCtxSynchronize(void) {
    if (!started) return 3;
    if (!depth) return 201;
    queued[stack[depth - 1] - BASE] = 0;
    return status;
}
"""  # noqa: E501


@pytest.fixture
def driver(tmp_path, monkeypatch):
    require_program("cc")
    path = tmp_path / "driver.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    library = ctypes.CDLL(str(path))
    monkeypatch.setattr(ctypes, "CDLL", {"libcuda.so.1": library}.get)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    gpu._driver.cache_clear()
    numbers = {name: ctypes.c_int.in_dll(library, name) for name in ("started", "status")}
    arrays = {
        name: (ctypes.c_int * 3).in_dll(library, name) for name in ("active", "queued", "retained")
    }
    yield SimpleNamespace(**numbers, **arrays)
    gpu._driver.cache_clear()


def test_every_device_in_use_is_waited_for_and_no_other_is_started(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace())  # It is only imported.
    bridge = SimpleNamespace(backends_are_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", bridge)
    gpu.synchronize()
    driver.started.value = 1
    driver.active[:] = driver.queued[:] = [1, 0, 1]
    gpu.synchronize()
    assert (driver.queued[:], driver.active[:]) == ([0, 0, 0], [1, 0, 1])
    assert driver.retained[:] == [0, 0, 0]


def test_a_kernel_that_crashed_is_a_failure_and_not_a_fast_call(driver):
    driver.started.value, driver.active[0], driver.status.value = 1, 1, 700
    with pytest.raises(RuntimeError, match="CUDA error 700"):
        gpu.synchronize()


def test_the_memory_of_cupy_is_summed_over_its_devices(driver, monkeypatch):
    current = [0]

    @contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    pool = SimpleNamespace(total_bytes=lambda: [100, 20, 3][current[-1]])
    cupy = SimpleNamespace(cuda=SimpleNamespace(Device=device))
    cupy.get_default_memory_pool = lambda: pool
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert gpu.peak_memory() is None
    driver.started.value, driver.active[:] = 1, [1, 0, 1]
    assert gpu.peak_memory() == 103
