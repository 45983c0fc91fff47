"""Runs one benchmark in a worker: warms it up, and then times it as Nightbench orders."""

from __future__ import annotations

import gc
import os
from pathlib import Path

from . import gpu, probes, process
from .calling import Caller, cpu_s, thread_cpu_s

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .server import Server


class Session:
    def __init__(self, server: Server, request: dict[str, Any], memory: dict[str, int]) -> None:
        """``memory`` is that of the server, if this process was forked from it."""
        self.has_measured = False
        self._server, self._request, self._memory = server, request, memory
        self._answer: Any = None
        self._footprint = process.Footprint() if request.get("survey") else None
        self._found: dict[str, Any] = {}
        self._call_plugin("before_setup")

    def measure(
        self,
        function: Any,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
        *,
        before_each: Callable[[], Any] | None = None,
        calls: int | None = None,
        warmup: int | None = None,
        may_repeat: bool = False,
        finishes: bool = True,
    ) -> Any:
        """Call the function as ordered, and return its last result.

        ``before_each`` runs untimed before each call, and may return new ``args`` and ``kwargs``.
        ``calls`` make one sample, and a process makes only one sample unless ``may_repeat``.
        With ``finishes``, a generator or coroutine that the function returns is run to its end.
        """
        if self.has_measured:
            raise RuntimeError("a test can measure only one function")
        request, is_member = self._request, bool(self._request["member"])
        synchronize = gpu.synchronize if request["gpu"] else None
        keeps_result = is_member or bool(request["reports"])
        caller = Caller(function, args, kwargs or {}, before_each, synchronize, keeps_result)
        if not finishes:
            caller.kind = "plain"
        warmup = request["warmup"] if warmup is None else warmup
        is_fixed = bool(calls or request["calls"]) and not (may_repeat and warmup)
        self._calls: int = calls or request["calls"]
        self._caller = caller
        self._has_own_calls = bool(calls)
        if self._server.plugin:
            most_calls = warmup + self._calls if is_fixed else None
            self._answer = self._call_plugin("profile", caller.run, most_calls)
        else:
            if self._footprint:
                self._footprint.starts_processes = False  # Those of the set-up do not count.
            caller.run(warmup)
            manner = {"calls": self._calls, "is_fixed": is_fixed, "is_cold": not warmup}
            self._obey({**manner, "prepares": bool(before_each)})
        if caller.first is None and is_member:
            caller.run(1)  # A test asserts on the result.
        # Only now, since a suite's member may skip itself in a call.
        self.has_measured = True
        return caller.result

    def summary(self) -> dict[str, Any]:
        if hasattr(self._server.plugin, "finish"):
            self._answer = self._call_plugin("finish", self._answer)
        first = self._caller.first
        return {
            "answer": self._answer,
            "first_call_s": first and first.own_s,
            "peak_memory": process.peak_memory(self._memory),
            **self._found,
        }

    def _obey(self, reply: dict[str, Any]) -> None:
        orders = {"sample": self._sample, "slices": self._slices, "count": self._count}
        while True:
            self._server.send(reply)
            order = self._server.receive()
            if order.get("order") not in orders:
                break
            before_s = cpu_s()
            reply = orders[order["order"]](order) | {"used_s": cpu_s() - before_s}
        if self._footprint:
            self._found = self._footprint.summary()

    def _sample(self, order: dict[str, Any]) -> dict[str, Any]:
        caller, calls = self._caller, self._calls_for(order)
        if self._request["member"] and not order.get("is_watched"):
            gc.collect()  # Or the full collection that a suite's start-up is due falls into it.
        calls, stopwatch = (calls, caller.run(calls)) if calls else caller.fill_sample()
        return {
            "calls": calls,
            "wall_s": stopwatch.wall_s / calls,
            "cpu_s": stopwatch.cpu_s / calls,
            "observed": probes.observe(self._request, caller) if order.get("observe") else [],
        }

    def _slices(self, order: dict[str, Any]) -> dict[str, Any]:
        """Time slices of calls. Two workers take turns by passing a byte through named pipes."""
        if order["core"] is not None:
            os.sched_setaffinity(0, {order["core"]})
        inbox, outbox = [os.open(path, os.O_RDWR) for path in order["pipes"]] or (0, 0)
        slices: list[list[float]] = []
        before = cpu_s() - thread_cpu_s()
        for step in order["steps"]:
            if step == "wait":
                os.read(inbox, 1)
            elif step == "pass":
                os.write(outbox, b".")
            else:
                slices.append([time_s / step for time_s in self._caller.run_slice(step)])
        return {"slices": slices, "other_threads_s": cpu_s() - thread_cpu_s() - before}

    def _count(self, order: dict[str, Any]) -> dict[str, Any]:
        """Make the calls that Valgrind counts. See counting.py."""
        caller, calls = self._caller, self._calls_for(order) or 1
        if order["marks"]:
            compile("", "", "exec")  # The first one costs nine million instructions.
            before = _mark()
            caller.run(calls)
            after = _mark()
            if not caller.before_each:  # With untimed work between the calls, marks are of no use.
                Path(order["marks"]).write_text(f"{before} {after} {os.getpid()}")
        else:
            if self._request["member"] and caller.first is None:
                caller.run(1)  # A test needs a result, so both counted runs make this call.
            for _ in range(calls * order["without_calls"]):
                caller.prepare()
            caller.run(0 if order["without_calls"] else calls)
        return {"calls": calls, "wall_s": 0.0, "cpu_s": 0.0, "observed": []}

    def _calls_for(self, order: dict[str, Any]) -> int | None:
        calls: int | None = self._calls if self._has_own_calls else order["calls"] or self._calls
        return calls

    def _call_plugin(self, hook: str, *arguments: Any) -> Any:
        if function := getattr(self._server.plugin, hook, None):
            return function(*arguments, self._server.options["plugin"]["options"])
        return None


def _mark() -> int:
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return child
