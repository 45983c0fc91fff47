"""Calls a function and times it."""

from __future__ import annotations

import os
import resource
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import repeat
from keyword import iskeyword
from types import AsyncGeneratorType, GeneratorType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    Result = TypeVar("Result")

_SHORTEST_SAMPLE_S = 0.05
_ROOMY_FRAME_WORDS = 2**15
_FEWEST_BRIEF_CALLS = 4
_SHORTEST_WAIT_S = 1e-5

# A plain call with local variables: a wrapper would cost more than some functions do.
_LOOP = """
{prefix}def loop(count, stopwatch, function, arguments, keywords):
    [{names}] = [*arguments, *keywords.values()]
    stopwatch.start()
    for _ in repeat(None, count - 1):
        {statement}
    {last}
    stopwatch.stop()
"""
_STATEMENTS = {
    "plain": "{}",
    "lazy": "exhaust({})",
    "future": "{}.result()",
    "awaitable": "await {}",
    "stream": "await exhaust_stream({})",
}
_ASYNCHRONOUS = ("awaitable", "stream")
_event_loops: list[Any] = []
_wait_files: dict[int, int] = {}

# Tests freeze time.perf_counter, and freezegun also replaces the copies that modules hold.
now = partial(time.clock_gettime, getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC))
_QUICK_CLOCK = (time.perf_counter,)
thread_cpu_s = partial(time.clock_gettime, time.CLOCK_THREAD_CPUTIME_ID)
_process_cpu_s = partial(time.clock_gettime, time.CLOCK_PROCESS_CPUTIME_ID)


def _with_room_for_calls(function: Callable[..., Result]) -> Callable[..., Result]:
    """Since 3.11, Python maps and unmaps memory at each call that leaves a 16 KB block of frames.

    So the depth of our own stack would decide a recursive function's time, up to fourfold.
    A frame just too large for one size of block gets the next, and leaves half of it free.
    """
    function.__code__ = function.__code__.replace(co_stacksize=_ROOMY_FRAME_WORDS)
    return function


class Stopwatch:
    def __init__(self, synchronize: Callable[[], object] | None, tracks_waits: bool) -> None:
        self.wall_s = self.cpu_s = 0.0
        self.own_s = 0.0
        """With ``tracks_waits``, the wall time less the wait for a core. A sleep counts."""
        self.has_blocked = False
        self.result: Any = None
        self._synchronizers = [synchronize] if synchronize else []
        self._tracks_waits = tracks_waits

    def start(self) -> None:
        self._wait_for_devices()
        if self._tracks_waits:
            self._waits_before = _waits()
        self._cpu_before_s = cpu_s()
        self._started = now()

    def stop(self) -> None:
        self._wait_for_devices()
        wall_s = now() - self._started
        used_s = cpu_s() - self._cpu_before_s
        self.wall_s += wall_s
        self.cpu_s += used_s
        if self._tracks_waits:
            (sleeps_before, waited_before_s), (sleeps, waited_s) = self._waits_before, _waits()
            # For work that never blocks, CPU time also leaves out what a virtual machine loses.
            self.has_blocked = sleeps != sleeps_before
            blocked_s = wall_s - (waited_s - waited_before_s) if self.has_blocked else 0.0
            self.own_s += max(min(wall_s, used_s), blocked_s)

    def _wait_for_devices(self) -> None:
        for synchronize in self._synchronizers:
            synchronize()

    def add(self, other: Stopwatch) -> None:
        self.wall_s += other.wall_s
        self.cpu_s += other.cpu_s
        self.own_s += other.own_s
        self.result = other.result


class Caller:
    """What the first call returns decides how calls are run to their end.

    Calling a coroutine function or a generator function does none of its work, and a decorator
    or a partial hides that it is one.
    """

    def __init__(
        self,
        function: Any,
        arguments: Any,
        keywords: dict[str, Any],
        before_each: Callable[[], Any] | None,
        synchronize: Callable[[], object] | None,
        keeps_result: bool,
    ) -> None:
        self.before_each = before_each
        self.kind: str | None = None
        self.first: Stopwatch | None = None
        """The time of the first call."""
        self.result: Any = None
        """With ``keeps_result``, what the last call returned."""
        self._function, self._arguments, self._keywords = function, arguments, keywords
        self._synchronize, self._keeps_result = synchronize, keeps_result
        self._has_blocked = False
        self._loops: dict[object, Any] = {}

    @_with_room_for_calls
    def run(self, calls: int, tracks_waits: bool = False) -> Stopwatch:
        stopwatch = Stopwatch(self._synchronize, tracks_waits)
        while calls:
            self.result = None  # Or the peak of memory would hold two results.
            self.prepare()
            batch = 1 if self.before_each or not self.first else calls
            if self.first:
                self._run_batch(batch, stopwatch)
            else:
                self.first = Stopwatch(self._synchronize, tracks_waits=True)
                self._run_first(self.first)
                stopwatch.add(self.first)
                self.first.result = None
            self.result, stopwatch.result = stopwatch.result, None
            calls -= batch
        return stopwatch

    @_with_room_for_calls
    def run_slice(self, calls: int) -> tuple[float, float, float]:
        """Return the calls' own time and CPU time, and the own time with their preparation."""
        whole = Stopwatch(None, tracks_waits=True)
        is_brief = calls >= _FEWEST_BRIEF_CALLS and not (self._synchronize or self._has_blocked)
        whole.start()
        if not (is_brief and self.before_each and self.first and self.kind == "plain"):
            timed = self.run(calls, tracks_waits=True)
            whole.stop()
            return timed.own_s, timed.cpu_s, whole.own_s
        # Asking the system about waits around each call would take longer than the call.
        times, clock, function = [], _QUICK_CLOCK[0], self._function
        for _ in repeat(None, calls):
            self.result = None
            self.prepare()
            arguments, keywords = self._arguments, self._keywords
            started = clock()
            self.result = function(*arguments, **keywords)
            times.append(clock() - started)
        whole.stop()
        self._has_blocked = whole.has_blocked
        # Time without a core fell into the calls that stand out, or into a preparation.
        usual_s = sorted(times)[calls // 2]
        excess_s = sum(taken - usual_s for taken in times if taken > usual_s + _SHORTEST_WAIT_S)
        own_s = sum(times) - min(excess_s, whole.wall_s - whole.own_s)
        return own_s, min(own_s, whole.cpu_s), whole.own_s

    def fill_sample(self) -> tuple[int, Stopwatch]:
        """Return the first run that is long enough to be timed well, and its number of calls."""
        calls = 1
        while True:
            started = now()
            stopwatch = self.run(calls)
            spent_s = now() - started if self.before_each else stopwatch.wall_s
            if spent_s >= _SHORTEST_SAMPLE_S:
                return calls, stopwatch
            calls = int(calls * min(100, 1.2 * _SHORTEST_SAMPLE_S / max(spent_s, 1e-9))) + 1

    def call(self, ready: Callable[[], object] = object) -> Any:
        """Make one untimed call. ``ready`` is called between its preparation and the call."""
        self.prepare()
        ready()
        pending = self._function(*self._arguments, **self._keywords)
        return pending if self.kind == "plain" else finish(pending)

    def prepare(self) -> None:
        if self.before_each and (fresh := self.before_each()):
            self._arguments, self._keywords = fresh

    def _run_first(self, stopwatch: Stopwatch) -> None:
        stopwatch.start()
        pending = self._function(*self._arguments, **self._keywords)
        stopwatch.stop()  # Telling its kind and importing asyncio are not the function's work.
        self.kind = kind = self.kind or _kind_of(pending)
        if kind in _ASYNCHRONOUS:
            _event_loop(pending).run_until_complete(_await_timed(pending, stopwatch))
            return
        stopwatch.start()
        result = _result_of(pending, kind)
        stopwatch.result = result if self._keeps_result else None
        del pending, result
        stopwatch.stop()

    def _run_batch(self, calls: int, stopwatch: Stopwatch) -> None:
        shape = (len(self._arguments), *self._keywords)
        if shape not in self._loops:
            self._loops[shape] = self._compile_loop()
        if pending := self._loops[shape](
            calls, stopwatch, self._function, self._arguments, self._keywords
        ):
            _event_loop().run_until_complete(pending)

    def _compile_loop(self) -> Any:
        assert self.kind
        names = [f"value_{number}" for number in range(len(self._arguments) + len(self._keywords))]
        prefixes = [""] * len(self._arguments) + [f"{keyword}=" for keyword in self._keywords]
        listed = ", ".join(prefixes[number] + name for number, name in enumerate(names))
        if not all(name.isidentifier() and not iskeyword(name) for name in self._keywords):
            listed = "*arguments, **keywords"
        statement = _STATEMENTS[self.kind].format(f"function({listed})")
        source = _LOOP.format(
            prefix="async " if self.kind in _ASYNCHRONOUS else "",
            names=", ".join(names),
            statement=statement,
            last="stopwatch.result = " * self._keeps_result + statement,
        )
        scope = {"repeat": repeat, "exhaust": _exhaust, "exhaust_stream": _exhaust_stream}
        exec(compile(source, "<nightbench>", "exec"), scope)
        return scope["loop"]


def finish(pending: Any) -> Any:
    """Do the work that a call has put off, and return its result."""
    kind = _kind_of(pending)
    if kind in _ASYNCHRONOUS:
        stopwatch = Stopwatch(None, tracks_waits=False)
        _event_loop(pending).run_until_complete(_await_timed(pending, stopwatch))
        return stopwatch.result
    return _result_of(pending, kind)


def _result_of(pending: Any, kind: str) -> Any:
    if kind == "future":
        return pending.result()
    return _exhaust(pending) if kind == "lazy" else pending


def prepared_by(setup: Any, keywords: dict[str, Any]) -> Any:
    """Call a set-up function, and return what it hands to the function."""
    prepared = setup(**keywords)
    if isinstance(prepared, GeneratorType):
        return list(prepared)  # The first call would use it up.
    return finish(prepared) if _kind_of(prepared) == "awaitable" else prepared


def _kind_of(result: Any) -> str:
    if isinstance(result, (GeneratorType, map, filter)):
        return "lazy"
    if isinstance(result, AsyncGeneratorType):
        return "stream"
    if hasattr(type(result), "__await__"):
        return "awaitable"
    is_future = (type(result).__module__, type(result).__name__) == (
        "concurrent.futures._base",
        "Future",
    )
    return "future" if is_future else "plain"


def _exhaust(items: Any) -> None:
    deque(items, maxlen=0)


async def _exhaust_stream(items: Any) -> None:
    async for _ in items:
        pass


async def _await_timed(pending: Any, stopwatch: Stopwatch) -> None:
    stopwatch.start()
    is_stream = isinstance(pending, AsyncGeneratorType)
    stopwatch.result = await (_exhaust_stream(pending) if is_stream else pending)
    stopwatch.stop()


def _event_loop(pending: Any = None) -> Any:
    """Return the process's one event loop, since what a set-up opens belongs to its loop."""
    if not _event_loops:
        import asyncio

        is_bound = isinstance(pending, asyncio.Future)
        _event_loops.append(pending.get_loop() if is_bound else asyncio.new_event_loop())
        asyncio.set_event_loop(_event_loops[0])
    return _event_loops[0]


def cpu_s() -> float:
    """Return the CPU time of this process, and of the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return _process_cpu_s() + children.ru_utime + children.ru_stime


def _waits() -> tuple[float, float]:
    """Return how often this thread has blocked, and how long it has waited for a core."""
    with suppress(OSError, AttributeError):
        if (pid := os.getpid()) not in _wait_files:
            _wait_files[pid] = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        waited_ns = int(os.pread(_wait_files[pid], 100, 0).split()[1])
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw, waited_ns / 1e9
    return now(), 0.0  # Where the system does not tell, all of the wall time counts.
