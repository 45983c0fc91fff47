"""A script that profiles from inside the user's interpreter, with its standard library alone.

For a function it is a plugin. For a whole process it is copied to ``sitecustomize.py``.
"""

from __future__ import annotations

import atexit
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

OPTIONS_VARIABLE = "NIGHTBENCH_PROFILE"
_MOST_PASSES = 7
_PASS_S = 0.02
_PASSES_S = 0.4
_SAMPLING_S = 0.6
_SAMPLE_INTERVAL_S = 0.0002
_ENTRY_BYTES = 6
_CALLS_FOR_A_MEAN = 100
_MEAN_S = 3.0
_STACK_DEPTH = 16
_NEAR_THE_PEAK = (0.8, 0.9, 0.95, 0.99)

_before_timing: list[_Calls] = []


def start(options: dict[str, Any]) -> None:
    """When sampling, also record what runs at import and in the set-up."""
    if options["profiler"] == "sampling":
        _before_timing.append(_Calls(time_calls=False))


def profile(run: Any, calls: int | None, options: dict[str, Any]) -> dict[str, Any]:
    """Profile the first call, the mean call or a typical one, as ``options["call"]`` says."""
    earlier = [entry["code"] for trace in _before_timing for entry in trace.finish()["functions"]]
    is_sampled = options["profiler"] == "sampling"
    left = calls or sys.maxsize
    caller = run.__self__
    set_up = caller.before_each

    def take_pass(is_over: Callable[[int, float], bool]) -> dict[str, Any]:
        nonlocal left
        recorder = _Samples() if is_sampled else _Calls()
        caller.before_each = set_up and partial(recorder.leave_out, set_up)
        made, started = 0, time.monotonic()
        while not made or not (made == left or is_over(made, time.monotonic() - started)):
            batch = min(made // 4 + 1, left - made)
            run(batch)
            made += batch
        left -= made
        caller.before_each = set_up
        return {**recorder.finish(), "calls": made}

    if options["call"] == "first" or left == 1:
        return {"passes": [take_pass(lambda *_: True)], "earlier": earlier}
    run(1)
    left -= 1
    least_s = _SAMPLING_S if is_sampled else _PASS_S
    if options["call"] == "mean":
        passes = [take_pass(lambda n, s: s > (least_s if n > _CALLS_FOR_A_MEAN else _MEAN_S))]
    else:
        deadline = time.monotonic() + _PASSES_S
        passes = [take_pass(lambda _, spent_s: spent_s > least_s)]
        while left and len(passes) < _MOST_PASSES and time.monotonic() < deadline:
            passes.append(take_pass(lambda _, spent_s: spent_s > least_s))
    return {"passes": passes, "earlier": earlier}


class _Calls:
    """cProfile on CPU time, in every thread that starts. Time in C counts for its caller."""

    def __init__(self, time_calls: bool = True) -> None:
        one_for_all = sys.version_info >= (3, 12)
        clock = time.process_time_ns if one_for_all else time.thread_time_ns
        self._timer: dict[str, Any] = {"timer": clock, "timeunit": 1e-9} if time_calls else {}
        self._profilers: list[Any] = []
        if not one_for_all:
            threading.setprofile(self._start)
        self._start()

    def _start(self, *event: object) -> None:
        import _lsprof  # cProfile itself imports "profile", a name that the user may have taken.

        profiler = _lsprof.Profiler(**self._timer, builtins=False)
        self._profilers.append(profiler)
        profiler.enable(builtins=False)

    def leave_out(self, set_up: Callable[[], object]) -> object:
        self._profilers[0].disable()
        prepared = set_up()
        self._profilers[0].enable(builtins=False)
        return prepared

    def finish(self) -> dict[str, Any]:
        self._profilers[0].disable()
        threading.setprofile(None)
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
        return {"functions": functions}


class _Samples:
    """Samples the stacks on a timer. Waiting counts, unless it is for a core."""

    def __init__(self) -> None:
        self._codes: dict[int, Any] = {}
        self._names: dict[int, set[str]] = {}
        self._stacks: dict[tuple[int, ...], float] = {}
        self._threads_s: dict[int, float] = {}
        self._count = 0
        self._is_on = True
        self._sample_other_threads()
        self._stacks.clear()
        self._handler = signal.signal(signal.SIGALRM, self._sample)
        self._wait()

    def _wait(self) -> None:
        self._since = time.perf_counter() - _waited_for_core_s()
        if self._is_on:
            # An uneven interval cannot fall into step with a loop.
            interval_s = _SAMPLE_INTERVAL_S * (0.5 + self._count * 0.618 % 1)
            signal.setitimer(signal.ITIMER_REAL, interval_s)

    def _sample(self, number: int, frame: FrameType | None) -> None:
        elapsed_s = time.perf_counter() - _waited_for_core_s() - self._since
        self._count += 1
        own_s = elapsed_s - self._sample_other_threads()
        if frame and frame.f_lasti < _ENTRY_BYTES:
            # Python holds a signal back until a call or a loop. One that is handled on entry came
            # in the caller, or at the end of the previous call.
            own_s /= 2
            self._add(frame.f_back, own_s)
        self._add(frame, own_s)
        self._wait()

    def _sample_other_threads(self) -> float:
        """Give each of them the CPU time that it took since the last sample, and return the sum."""
        total_s = 0.0
        for thread, frame in sys._current_frames().items():
            if thread != threading.get_ident() and hasattr(time, "pthread_getcpuclockid"):
                now_s = time.clock_gettime(time.pthread_getcpuclockid(thread))
                before_s = self._threads_s.get(thread, 0.0)
                # A new thread may have the id of one that has ended.
                taken_s = now_s - before_s if now_s >= before_s else now_s
                self._threads_s[thread] = now_s
                self._add(frame, taken_s)
                total_s += taken_s
        return total_s

    def _add(self, frame: FrameType | None, seconds: float) -> None:
        stack = []
        while frame and seconds > 0:
            code = frame.f_code
            if id(code) not in self._codes:
                self._codes[id(code)] = code
                self._names[id(code)] = {*code.co_names, *_classes_of_self(frame)}
            stack.append(id(code))
            frame = frame.f_back
        key = tuple(stack[::-1])
        self._stacks[key] = self._stacks.get(key, 0.0) + max(0.0, seconds)

    def leave_out(self, set_up: Callable[[], object]) -> object:
        """Run a set-up. Its samples go to a table that is thrown away."""
        stacks, count, self._stacks = self._stacks, self._count, {}
        prepared = set_up()
        self._stacks, self._count = stacks, count
        return prepared

    def finish(self) -> dict[str, Any]:
        self._is_on = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self._handler or signal.SIG_DFL)
        return {
            "codes": [[key, _name(code), [*self._names[key]]] for key, code in self._codes.items()],
            "stacks": list(self._stacks.items()),
            "samples": self._count,
        }


def _classes_of_self(frame: FrameType) -> list[str]:
    """Return the classes of a method's object, whose attributes may decide what it costs."""
    if frame.f_code.co_varnames[:1] != ("self",):
        return []
    return [kind.__name__ for kind in type(frame.f_locals.get("self")).__mro__]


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
    """Takes a tracemalloc snapshot near the peak, whose height an earlier run has found."""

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
            # Memory that the previous line allocated and freed again is in no snapshot.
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
        with open(path, "w") as file:  # noqa: PTH123 - pathlib would count as the user's import
            json.dump(answer, file)
        os.rename(path, f"{path}.json")  # noqa: PTH104

    _run_the_hidden_sitecustomize()
    # pytest-benchmark would switch off the profiler that it sees, and fail to switch it on again.
    sys.getprofile = lambda: None
    forks: list[bool] = []
    os.register_at_fork(after_in_parent=lambda: forks.append(True))
    atexit.register(write)
    recorder: _Peak | _Samples | _Calls
    if "peak" in options:
        recorder = _Peak(options)
    else:
        recorder = _Samples() if options["profiler"] == "sampling" else _Calls()


def _run_the_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    others = [entry for entry in sys.path if not __file__.startswith(f"{entry}/sitecustomize")]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _profile_this_process(json.loads(os.environ[OPTIONS_VARIABLE]))
