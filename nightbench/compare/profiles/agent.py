"""A script that profiles from inside the team's interpreter, with its standard library alone.

Beside a function it is a plugin. For a whole process it is copied to ``sitecustomize.py``.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Callable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

OPTIONS_VARIABLE = "NIGHTBENCH_PROFILE"
_MOST_PASSES = 5
_PASSES_S = 0.4
_STACK_DEPTH = 16
_NEAR_THE_PEAK = (0.8, 0.9, 0.95, 0.99)


def profile(run: Callable[[int], object], calls: int, options: dict[str, Any]) -> dict[str, Any]:
    passes: list[dict[str, Any]] = []
    deadline = time.monotonic() + _PASSES_S
    while not passes or (len(passes) < _MOST_PASSES and time.monotonic() < deadline):
        recorder = _Calls(options)
        run(calls)
        passes.append(recorder.finish())
    return {"calls": calls, "passes": passes}


class _Calls:
    """cProfile, in every thread that starts. Time in C counts for the function that called it."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._one_for_all = sys.version_info >= (3, 12)
        cpu_clock = time.process_time_ns if self._one_for_all else time.thread_time_ns
        self._clock = cpu_clock if options["clock"] == "cpu" else time.perf_counter_ns
        self._profilers: list[Any] = []
        self._began = (time.perf_counter() - _waited_for_core_s(), time.process_time())
        if not self._one_for_all:
            threading.setprofile(self._start)
        self._start()

    def _start(self, *event: object) -> None:
        import _lsprof  # cProfile itself imports "profile", a name that the team may have taken.

        profiler = _lsprof.Profiler(self._clock, 1e-9, builtins=False)
        self._profilers.append(profiler)
        profiler.enable(builtins=False)

    def finish(self) -> dict[str, Any]:
        self._profilers[0].disable()
        threading.setprofile(None)
        cpu_s = time.process_time() - self._began[1]
        elapsed_s = time.perf_counter() - _waited_for_core_s() - self._began[0]
        functions = [
            {
                "code": _name(entry.code),
                "calls": entry.callcount,
                "own": entry.inlinetime,
                "total": entry.totaltime,
                "callees": [[_name(call.code), call.totaltime] for call in entry.calls or ()],
            }
            for profiler in self._profilers
            for entry in profiler.getstats()
        ]
        return {"functions": functions, "blocked_s": max(0, elapsed_s - cpu_s)}


def _name(code: Any) -> list[Any]:
    return [code.co_filename, code.co_firstlineno, getattr(code, "co_qualname", code.co_name)]


def _waited_for_core_s() -> float:
    try:
        descriptor = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:
        return 0.0
    waited_ns = int(os.read(descriptor, 100).split()[1])
    os.close(descriptor)
    return waited_ns / 1e9


class _Peak:
    """tracemalloc at the peak, which a first run has found: by the end, the memory is free."""

    def __init__(self, options: dict[str, Any]) -> None:
        import tracemalloc

        self._tracer = tracemalloc
        self._marks = [share * options["peak"] for share in _NEAR_THE_PEAK if options["peak"]]
        self._place = ("", 0)
        self._snapshot: tracemalloc.Snapshot | None = None
        self._passing: list[Any] = []
        tracemalloc.start(_STACK_DEPTH if self._marks else 1)
        if self._marks:
            threading.settrace(self._watch)
            sys.settrace(self._watch)

    def _watch(self, frame: FrameType, event: str, argument: object) -> Any:
        now, peak = self._tracer.get_traced_memory()
        if self._marks and peak >= self._marks[0]:
            self._marks = [mark for mark in self._marks if mark > peak]
            self._snapshot = self._tracer.take_snapshot()
            # What the line before took and gave back is in no snapshot.
            self._passing = [[[*_callers(frame, event), self._place], peak - now]]
            if not self._marks:
                sys.settrace(None)
        above = frame.f_back if event == "return" and frame.f_back else frame
        self._place = (above.f_code.co_filename, above.f_lineno)
        return self._watch

    def finish(self) -> dict[str, Any]:
        sys.settrace(None)
        peak = self._tracer.get_traced_memory()[1]
        self._tracer.stop()
        groups = self._snapshot.statistics("traceback") if self._snapshot else []
        stacks = [[[(at.filename, at.lineno) for at in g.traceback], g.size] for g in groups]
        return {"peak": peak, "stacks": [*stacks, *self._passing]}


def _callers(frame: FrameType, event: str) -> list[tuple[str, int]]:
    above = frame.f_back.f_back if event == "call" and frame.f_back else frame.f_back
    callers = []
    while above:
        callers.append((above.f_code.co_filename, above.f_lineno))
        above = above.f_back
    return callers[::-1]


def _profile_this_process(options: dict[str, Any]) -> None:
    def write() -> None:
        answer = {**recorder.finish(), "forked": bool(forks), "process_cpu_s": time.process_time()}
        path = f"{options['folder']}/{os.getpid()}-{time.time_ns()}"
        with open(path, "w") as file:  # noqa: PTH123 - pathlib would count as the team's import
            json.dump(answer, file)
        os.rename(path, f"{path}.json")  # noqa: PTH104

    _run_the_hidden_sitecustomize()
    # pytest-benchmark would switch off the profiler that it sees, and fail to switch it on again.
    sys.getprofile = lambda: None
    forks: list[bool] = []
    os.register_at_fork(after_in_parent=lambda: forks.append(True))
    atexit.register(write)
    recorder = _Peak(options) if "peak" in options else _Calls(options)


def _run_the_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    others = [entry for entry in sys.path if not __file__.startswith(f"{entry}/sitecustomize")]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _profile_this_process(json.loads(os.environ[OPTIONS_VARIABLE]))
