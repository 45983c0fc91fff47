"""Calls a function and times it. Part of ``function_runner.py``, and bound by its rules."""

from __future__ import annotations

import resource
import time
from collections import deque
from collections.abc import Callable
from itertools import repeat
from types import AsyncGeneratorType, GeneratorType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SHORTEST_SAMPLE_S = 0.05
_ROOMY_FRAME_WORDS = 2**15

# A plain call with local variables: a wrapper would cost more than some functions do.
_LOOP = """
{prefix}def loop(count, stopwatch, values):
    {names}, = values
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


def _with_room_for_calls(function: Callable[..., Stopwatch]) -> Callable[..., Stopwatch]:
    """Since 3.11, Python maps and unmaps memory at each call that leaves a 16 KB block of frames.

    So the depth of our own stack would decide a recursive function's time, up to fourfold.
    A frame just too large for one size of block gets the next, and leaves half of it free.
    """
    function.__code__ = function.__code__.replace(co_stacksize=_ROOMY_FRAME_WORDS)
    return function


class Stopwatch:
    def __init__(self, synchronizers: list[Callable[[], object]]) -> None:
        self.wall_s = self.cpu_s = 0.0
        self.result: Any = None
        self._synchronizers = synchronizers

    def start(self) -> None:
        self._synchronize()
        self._cpu_before = _cpu_s()
        self._started = time.perf_counter()

    def stop(self) -> None:
        self._synchronize()
        self.wall_s += time.perf_counter() - self._started
        self.cpu_s += _cpu_s() - self._cpu_before

    def _synchronize(self) -> None:
        for synchronize in self._synchronizers:
            synchronize()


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
        synchronizers: list[Callable[[], object]],
        keeps_result: bool,
    ) -> None:
        self._function, self._arguments, self._keywords = function, arguments, keywords
        self._before_each = before_each
        self._synchronizers = synchronizers
        self._keeps_result = keeps_result
        self._kind: str | None = None
        self._loops: dict[str, Any] = {}

    @_with_room_for_calls
    def run(self, calls: int) -> Stopwatch:
        stopwatch = Stopwatch(self._synchronizers)
        while calls:
            self.prepare()
            batch = 1 if self._before_each or not self._kind else calls
            if self._kind:
                self._run_batch(batch, stopwatch)
            else:
                self._run_first(stopwatch)
            calls -= batch
        return stopwatch

    def fill_sample(self) -> tuple[int, Stopwatch]:
        """The first run that is long enough to be timed well, and its number of calls."""
        calls = 1
        while True:
            started = time.perf_counter()
            stopwatch = self.run(calls)
            spent_s = time.perf_counter() - started if self._before_each else stopwatch.wall_s
            if spent_s >= _SHORTEST_SAMPLE_S:
                return calls, stopwatch
            calls = int(calls * min(100, 1.2 * _SHORTEST_SAMPLE_S / max(spent_s, 1e-9))) + 1

    def call(self, ready: Callable[[], object] = object) -> Any:
        """``ready`` is called between the untimed preparation and the call."""
        self.prepare()
        ready()
        return finish(self._function(*self._arguments, **self._keywords))

    def prepare(self) -> None:
        if self._before_each and (fresh := self._before_each()):
            self._arguments, self._keywords = fresh

    def _run_first(self, stopwatch: Stopwatch) -> None:
        stopwatch.start()
        pending = self._function(*self._arguments, **self._keywords)
        stopwatch.stop()  # Telling its kind and importing asyncio are not the function's work.
        self._kind = kind = _kind_of(pending)
        if kind in _ASYNCHRONOUS:
            _event_loop(pending).run_until_complete(_await_timed(pending, stopwatch))
            return
        stopwatch.start()
        result = _result_of(pending, kind)
        stopwatch.result = result if self._keeps_result else None
        del pending, result
        stopwatch.stop()

    def _run_batch(self, calls: int, stopwatch: Stopwatch) -> None:
        assert self._kind
        values = [self._function, *self._arguments, *self._keywords.values()]
        names = [f"value_{number}" for number in range(len(values))]
        prefixes = [""] * len(self._arguments) + [f"{keyword}=" for keyword in self._keywords]
        listed = ", ".join(prefixes[number] + name for number, name in enumerate(names[1:]))
        if not all(keyword.isidentifier() for keyword in self._keywords):
            values, names = [values[0], self._arguments, self._keywords], ["value_0", "a", "k"]
            listed = "*a, **k"
        statement = _STATEMENTS[self._kind].format(f"value_0({listed})")
        source = _LOOP.format(
            prefix="async " * (self._kind in _ASYNCHRONOUS),
            names=", ".join(names),
            statement=statement,
            last="stopwatch.result = " * self._keeps_result + statement,
        )
        if source not in self._loops:
            scope = {"repeat": repeat, "exhaust": _exhaust, "exhaust_stream": _exhaust_stream}
            exec(compile(source, "<nightbench>", "exec"), scope)
            self._loops[source] = scope["loop"]
        if pending := self._loops[source](calls, stopwatch, values):
            _event_loop().run_until_complete(pending)


def finish(pending: Any) -> Any:
    """Do the work that a call has put off, and return its result."""
    kind = _kind_of(pending)
    if kind in _ASYNCHRONOUS:
        stopwatch = Stopwatch([])
        _event_loop(pending).run_until_complete(_await_timed(pending, stopwatch))
        return stopwatch.result
    return _result_of(pending, kind)


def _result_of(pending: Any, kind: str) -> Any:
    if kind == "future":
        return pending.result()
    return _exhaust(pending) if kind == "lazy" else pending


def prepared_by(setup: Any, keywords: dict[str, Any]) -> Any:
    """What a set-up function hands to the function."""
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
    """One for the whole process, since what a set-up opens belongs to its loop."""
    if not _event_loops:
        import asyncio

        is_bound = isinstance(pending, asyncio.Future)
        _event_loops.append(pending.get_loop() if is_bound else asyncio.new_event_loop())
        asyncio.set_event_loop(_event_loops[0])
    return _event_loops[0]


def _cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
