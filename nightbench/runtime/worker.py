"""Calls functions in a fresh interpreter, so that their crashes and their memory are its own.

A call is a module's function, or a ``functools.partial`` of one. Multiprocessing would not do: its
workers run the user's script again, and outlive a kill -9.
"""

import logging
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar, cast

from nightbench.errors import InputError, NightbenchError, describe
from nightbench.runtime.processes import describe_exit, supervised

Result = TypeVar("Result")
OnLog = Callable[[int, str], None]

# -P keeps the current folder, which may hold packages named like ours, off the module path.
_COMMAND = [sys.executable, "-P", "-c", "from nightbench.runtime.worker import serve; serve()"]
_LIVENESS_INTERVAL_S = 0.5
_EXIT_WAIT_S = 10.0
_log = logging.getLogger(__name__)
Task = TypeVar("Task")


class Worker:
    """A process that answers one call at a time. ``options`` are those of ``supervised``.

    What it logs under ``nightbench`` goes to ``on_log``.
    """

    def __init__(self, **options: Any) -> None:
        self.on_log: OnLog = _log.log
        self._answer: tuple[str, Any] | None = None
        self._running = ExitStack()
        self._connection, theirs = Pipe()
        with theirs:
            command = [*_COMMAND, str(theirs.fileno())]
            process = supervised(command, pass_fds=[theirs.fileno()], **options)
            self._process = self._running.enter_context(process)
        self._running.enter_context(self._connection)

    def fileno(self) -> int:
        return self._connection.fileno()

    def send(self, call: Callable[[], object]) -> None:
        self._answer = None
        with suppress(ConnectionError):  # has_answered() tells how it died.
            self._connection.send(call)

    def has_answered(self, wait_s: float = 0.0) -> bool:
        """True if the call has returned or failed, or the process has crashed."""
        try:
            while self._answer is None:
                # A grandchild may hold the pipe open, so its end alone does not tell of a crash.
                is_alive = self._process.poll() is None
                if self._connection.poll(wait_s if is_alive else 0):
                    self._take(*self._connection.recv())
                    wait_s = 0
                elif is_alive:
                    return False
                else:
                    raise EOFError
        except (EOFError, ConnectionError):
            crash = NightbenchError(
                f"the process that did the work {describe_exit(self._process.wait())}",
                remedy="Look at its output in the log; SIGKILL often means that memory ran out.",
            )
            self._answer = "error", crash
        return True

    def result(self) -> Any:
        """Wait for the answer. Any failure is raised as a ``NightbenchError``."""
        while self._answer is None:
            self.has_answered(_LIVENESS_INTERVAL_S)
        kind, content = self._answer
        if kind == "error":
            raise content
        return content

    def close(self) -> None:
        """End it, and all that it started. One that has answered may first exit by itself."""
        with self._running:
            if self._answer is not None:
                self._connection.close()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_EXIT_WAIT_S)

    def kill(self) -> None:
        self._running.close()

    def _take(self, kind: str, content: Any) -> None:
        if kind == "log":
            self.on_log(*content)
        else:
            self._answer = kind, content


class KeptWorker:
    """A worker that is reused between calls, and replaced after a failure."""

    def __init__(self) -> None:
        self._worker: Worker | None = None

    def call(self, call: Callable[[], Result], *, on_log: OnLog, grace_s: float) -> Result:
        self._worker = self._worker or Worker(grace_s=grace_s)
        self._worker.on_log = on_log
        try:
            self._worker.send(call)
            return cast(Result, self._worker.result())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.close()


def run_in_child(
    call: Callable[[], Result], *, on_log: OnLog = _log.log, grace_s: float = 20.0
) -> Result:
    """Call in a new worker. On an interrupt, it gets SIGINT and ``grace_s`` s to clean up."""
    with closing(KeptWorker()) as worker:
        return worker.call(call, on_log=on_log, grace_s=grace_s)


class _Parent(logging.Handler):
    """The worker's end of the pipe."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        self._sending = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        self.send("log", (record.levelno, self.format(record)))

    def send(self, kind: str, content: Any) -> None:
        # An interrupted parent stops listening, and our clean-up must go on regardless.
        with self._sending, suppress(ConnectionError):
            self._connection.send((kind, content))


def serve() -> None:
    """The worker's main function."""
    # A parent started in the background ignores SIGINT, and children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    connection = Connection(int(sys.argv[1]))
    parent = _Parent(connection)
    logger = logging.getLogger("nightbench")
    logger.addHandler(parent)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with suppress(EOFError, ConnectionError):
            while True:
                _answer(connection.recv_bytes(), parent)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _answer(call: bytes, parent: _Parent) -> None:
    try:
        parent.send("result", pickle.loads(call)())
    except Exception as error:
        if not isinstance(error, NightbenchError | OSError):
            parent.send("log", (logging.DEBUG, traceback.format_exc()))
        # Plain classes only: unpickling the original could import its heavy module in the parent.
        error_class = InputError if isinstance(error, InputError) else NightbenchError
        parent.send("error", error_class(describe(error)))


class WorkerPool:
    """Workers that start when needed, and stay until ``close``. ``options`` go to each."""

    def __init__(self, size: int, **options: Any) -> None:
        self._size = size
        self._options = options
        self._workers: list[Worker] = []

    def close(self) -> None:
        while self._workers:
            self._workers.pop().kill()

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """Yield the results in the order of the tasks. The first failure to arrive is raised."""
        waiting = list(enumerate(tasks))[::-1]
        running: dict[Worker, int] = {}
        results: dict[int, Result] = {}
        try:
            while len(self._workers) < min(self._size, len(tasks)):
                self._workers.append(Worker(**self._options))
            for wanted in range(len(tasks)):
                while wanted not in results:
                    for worker in self._workers:
                        if waiting and worker not in running:
                            running[worker], task = waiting.pop()
                            worker.send(partial(function, task))
                    wait([worker.fileno() for worker in running])
                    for worker in list(filter(Worker.has_answered, running)):
                        results[running.pop(worker)] = worker.result()
                yield results.pop(wanted)
        except BaseException:
            # Tasks may still be running, and must not write once the caller has cleaned up.
            self.close()
            raise
