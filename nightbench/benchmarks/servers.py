"""Starts fork servers in the user's interpreter, and talks to the workers that they fork.

The other end is ``worker/server.py``.
"""

import json
import os
import select
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from nightbench.benchmarks.activity import running_processes
from nightbench.benchmarks.launch import TimeLimitError, last_words, limit_output
from nightbench.errors import NightbenchError
from nightbench.runtime.plugin import Skipped
from nightbench.runtime.processes import Mark, describe_exit, supervised
from nightbench.runtime.staging import scratch_folder

Message = dict[str, Any]

WORKER_FOLDER = Path(__file__).with_name("worker")
_WHAT = "the function's process"
_LOOK_INTERVAL_S = 0.1
_EXIT_GRACE_S = 10.0
_MOST_IDLE_SHARE = 0.2
"""Of the available memory, which a server may hold while it waits for the next benchmark."""


@dataclass(frozen=True)
class Program:
    """How a server is started. Benchmarks with equal programs can share one."""

    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str]
    options: Mapping[str, Any]


class CancelledError(Exception):
    """Nobody waits for the benchmark's result any more."""


class ForkServer:
    """Keeps one server running, and replaces it when it has ended or another program is needed."""

    _process: subprocess.Popen[bytes]
    _replies: int
    _unread: bytes

    def __init__(self, cancelled: threading.Event | None = None) -> None:
        self.loading_s = 0.0
        """The time spent on imports that several benchmarks can share."""
        self._cancelled = cancelled or threading.Event()
        self._program: Program | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self, grace_s: float = _EXIT_GRACE_S) -> None:
        """Let the server tear its fixtures down, and then kill all that it has started."""
        if self._program is None:
            return
        self._program = None
        with self._stack:
            self._orders.close()
            deadline = time.monotonic() + grace_s
            # The pipe closes when the server ends, which is sooner than polling would tell.
            while (left_s := deadline - time.monotonic()) > 0 and self._process.poll() is None:
                has_news = _readable([self._replies], min(left_s, _LOOK_INTERVAL_S))
                if has_news and not os.read(self._replies, 2**16):
                    with suppress(subprocess.TimeoutExpired):
                        self._process.wait(left_s)
            self._kill_marked(spared=set())

    def ask(self, program: Program, timeout_s: float) -> Any:
        """Return the answer of a program that runs no benchmark."""
        self._start(program)
        try:
            return Worker(self, timeout_s).receive()["answer"]
        finally:
            self.stop(grace_s=0)

    @contextmanager
    def worker(
        self, program: Program, request: Message, timeout_s: float, patience_s: float | None = None
    ) -> Iterator["Worker"]:
        """Yield a worker that has set up and warmed up, which may take ``patience_s``."""
        began = time.monotonic()
        if program != self._program or self._process.poll() is not None:
            self._start(program)
        os.ftruncate(self.output.fileno(), 0)
        worker = Worker(self, min(timeout_s, patience_s or timeout_s))
        try:
            worker.send("start", **request)
            worker.hello = worker.receive()
            self.mark.put_on(worker.pid)
            if worker.is_forked:
                worker.strangers = running_processes() - {str(worker.pid)}
                self.loading_s += time.monotonic() - began
            worker.send("go")
            worker.ready = worker.receive()
            worker.timeout_s = timeout_s
            yield worker
        finally:
            self._clean_up(worker)

    def send(self, order: Message) -> None:
        with suppress(BrokenPipeError):  # The next reply that is missing tells why.
            self._orders.write(json.dumps(order).encode() + b"\n")

    def fileno(self) -> int:
        return self._replies

    def peek(self) -> Message | None:
        """Return the next reply if it has come, and leave it there. An exit is a reply too."""
        while not self._queue:
            if self._cancelled.is_set():
                raise CancelledError
            code = self._process.poll()
            data = os.read(self._replies, 2**16) if _readable([self._replies], 0) else None
            if data:
                *lines, self._unread = (self._unread + data).split(b"\n")
                for line in filter(None, lines):
                    with suppress(ValueError):  # A killed child may leave half a line.
                        self._queue.append(json.loads(line))
            elif code is not None:
                self._queue.append({"exit": code})
            else:
                time.sleep(0 if data is None else 0.001)  # With its pipe closed, it is ending.
                return None
        return self._queue[0]

    def pop(self) -> Message:
        return self._queue.pop(0)

    def _start(self, program: Program) -> None:
        self.stop()
        self.mark, self._unread = Mark(), b""
        self._queue: list[Message] = []
        with ExitStack() as stack:
            self.scratch = stack.enter_context(scratch_folder())
            self.output = stack.enter_context(tempfile.TemporaryFile("a+b"))
            (their_orders, orders), (self._replies, their_replies) = os.pipe(), os.pipe()
            self._orders = stack.enter_context(os.fdopen(orders, "wb", buffering=0))
            stack.callback(os.close, self._replies)
            pipes = (their_orders, their_replies)
            options = json.dumps({**program.options, "pipes": pipes, "scratch": str(self.scratch)})
            command = [*program.command, str(WORKER_FOLDER / "main.py"), options]
            files = {"stdout": self.output, "stderr": self.output, "pass_fds": pipes}
            environment = {**program.environment, "PWD": str(program.folder)}
            try:
                self._process = stack.enter_context(
                    supervised(
                        command,
                        grace_s=0,
                        mark=self.mark,
                        cwd=program.folder,
                        env=environment,
                        **files,
                    )
                )
            finally:
                os.close(their_orders)
                os.close(their_replies)
            self.mark.put_on(self._process.pid)
            self._program, self._stack = program, stack.pop_all()

    def _clean_up(self, worker: "Worker") -> None:
        """End the worker and all that it started. The server stays if it is fit for another."""
        is_reusable = False
        try:
            if worker.is_idle:  # It may hold a lock or half a file, so it ends in its own way.
                with suppress(NightbenchError):
                    worker.finish()
            if worker.is_forked:
                is_reusable = worker.has_exited or self._await_exit(worker)
                self._kill_marked(spared=worker.strangers)
                idle_share = worker.hello["resident"] / psutil.virtual_memory().available
                is_reusable &= idle_share < _MOST_IDLE_SHARE
            else:
                is_reusable = worker.has_concluded and not worker.hello
        finally:
            if not is_reusable:
                # Valgrind and profilers write their results when the process exits.
                self.stop(worker.timeout_s if worker.has_concluded else 0)

    def _await_exit(self, worker: "Worker") -> bool:
        worker.timeout_s = _EXIT_GRACE_S
        for is_patient in (worker.has_concluded, False):
            if not is_patient:
                with suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGKILL)
            with suppress(NightbenchError):
                while not worker.has_exited:
                    worker.receive()
            if worker.has_exited:
                return True
        return False

    def _kill_marked(self, spared: set[str]) -> None:
        killed = set(spared)
        while found := {pid for pid in running_processes() - killed if self.mark.is_on(int(pid))}:
            killed |= found
            for pid in found:
                with suppress(OSError):
                    os.kill(int(pid), signal.SIGKILL)


class Worker:
    """The process that runs one benchmark: a server's child, or a server that cannot fork."""

    def __init__(self, server: ForkServer, timeout_s: float) -> None:
        self.server = server
        self.timeout_s = timeout_s
        """The time limit of one reply."""
        self.hello: Message = {}
        self.ready: Message = {}
        """Says how the benchmark may be called: see ``worker/session.py``."""
        self.strangers: set[str] = set()
        """The processes that are not its own, although they may have its server's mark."""
        self.is_idle = self.has_concluded = self.has_exited = False
        self.tree_bytes: int | None = None
        """If set to 0, it becomes the most memory that its processes held at one moment."""

    @property
    def pid(self) -> int:
        return int(self.hello["pid"])

    @property
    def is_forked(self) -> bool:
        return bool(self.hello.get("forked"))

    def send(self, order: str, **details: Any) -> None:
        self.is_idle = False
        self.server.send({"order": order, **details})

    def receive(self) -> Message:
        return receive_all([self])[0]

    def finish(self) -> Message:
        """Let it tear down, and return its summary."""
        if "done" in self.ready:  # Under a plugin, it takes no orders.
            return dict(self.ready["done"])
        self.send("end")
        return dict(self.receive()["done"])

    def take_reply(self) -> Message:
        reply = self.server.pop()
        self.has_exited |= "exit" in reply
        self.has_concluded |= "done" in reply or "skipped" in reply
        self.is_idle = bool(self.hello) and not (self.has_exited or self.has_concluded)
        if "skipped" in reply:
            raise Skipped(reply["skipped"])
        if "exit" in reply and not self.has_concluded:
            how = describe_exit(reply["exit"]) if reply["exit"] else "ended instead of returning"
            raise NightbenchError(f"{_WHAT} {how}{last_words(self.server.output)}")
        return reply

    def check(self, waited_s: float) -> None:
        """Hold the limits on time and output, while it works."""
        if waited_s > self.timeout_s:
            raise TimeLimitError(_WHAT, self.timeout_s, last_words(self.server.output))
        limit_output(self.server.output)
        if self.tree_bytes is not None:
            with suppress(psutil.Error):
                process = psutil.Process(self.pid)
                tree = [process, *process.children(recursive=True)]
                resident = sum(member.memory_info().rss for member in tree)
                self.tree_bytes = max(self.tree_bytes, resident)


def receive_all(workers: Sequence[Worker]) -> list[Message]:
    """Return each worker's next reply, or raise the first failure."""
    replies: dict[Worker, Message] = {}
    began = checked = time.monotonic()
    while True:
        for worker in workers:
            if worker not in replies and worker.server.peek() is not None:
                replies[worker] = worker.take_reply()
        waiting = [worker for worker in workers if worker not in replies]
        if not waiting:
            return [replies[worker] for worker in workers]
        if (now := time.monotonic()) - checked >= _LOOK_INTERVAL_S:
            checked = now
            for worker in waiting:
                worker.check(now - began)
        _readable([worker.server.fileno() for worker in waiting], _LOOK_INTERVAL_S)


def _readable(descriptors: Sequence[int], timeout_s: float) -> bool:
    poll = select.poll()  # Unlike select, it takes descriptors above 1023.
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(timeout_s * 1000))
