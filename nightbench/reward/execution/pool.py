"""Keeps a pool of worker processes, runs batches on them, and replaces those that die or hang."""

import dataclasses
import importlib.util
import math
import mmap
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from nightbench.errors import NightbenchError
from nightbench.home import home_folder
from nightbench.reward.databases import DatabaseVersion
from nightbench.reward.execution import protocol
from nightbench.reward.execution.protocol import (
    GOLD_IS_EMPTY,
    PAIR_NUMBER,
    PHASE,
    Method,
    Options,
    Pair,
    Verdict,
)
from nightbench.reward.rollouts import ERROR, GOLD_ERROR, TIMEOUT

# Not multiprocessing, which would run a script without a __main__ guard again.
_START_WORKER = (
    "import sys; sys.path += sys.argv[4:]; "
    "from nightbench.reward.execution.worker import main; main(*map(int, sys.argv[1:4]))"
)

MAX_ATTEMPTS = 3
"""The number of workers that may die or hang on one rollout before it is marked as failed."""
WALL_CLOCK_FLOOR_S = 60.0
WALL_CLOCK_BUDGETS = 30
_MAX_TASK_PAIRS = 256
_MAX_TASK_CHARACTERS = 2**20
_MAX_POLL_S = 60.0


class Worker:
    def __init__(self, options: Options, home: str) -> None:
        self.has_answered = False
        self.channel, far_end = socket.socketpair()
        with far_end, _anonymous_file() as shared:
            shared.truncate(protocol.PLACE_BYTES)
            self.place = memoryview(mmap.mmap(shared.fileno(), protocol.PLACE_BYTES)).cast("i")
            descriptors = [far_end.fileno(), shared.fileno()]
            protocol.send(self.channel, (dataclasses.asdict(options), home))
            arguments = [*map(str, [os.getpid(), *descriptors]), *_import_folders()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-S", "-c", _START_WORKER, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                process_group=0,  # Ctrl-C is for the scorer, which then ends its workers.
            )

    def kill(self) -> int:
        """End the process, if it still runs, and return its exit code."""
        self._process.kill()
        return self._process.wait()


class Pool:
    """A set of workers that start on demand, shared by the threads that score at the same time."""

    def __init__(self, size: int, options: Options) -> None:
        self.size = size
        self._options = options
        self._start_empty()

    def _start_empty(self) -> None:
        self._owner = os.getpid()
        self._workers: set[Worker] = set()
        self._idle: list[Worker] = []
        self._changed = threading.Condition()
        weakref.finalize(self, _end_all, self._workers, self._owner)

    def acquire(self, wait: bool) -> Worker | None:
        self._leave_inherited_workers()
        with self._changed:
            while not self._idle and len(self._workers) >= self.size:
                if not wait:
                    return None
                self._changed.wait()
            if self._idle:
                return self._idle.pop()
            worker = Worker(self._options, str(home_folder()))
            self._workers.add(worker)
            return worker

    def release(self, worker: Worker) -> None:
        with self._changed:
            self._idle.append(worker)
            self._changed.notify_all()

    def discard(self, worker: Worker) -> int:
        """End a worker that was acquired, and return its exit code."""
        exit_code = worker.kill()
        worker.channel.close()
        with self._changed:
            self._workers.discard(worker)
            self._changed.notify_all()
        return exit_code

    def close(self) -> None:
        self._leave_inherited_workers()
        with self._changed:
            while self._idle:
                self.discard(self._idle.pop())

    def _leave_inherited_workers(self) -> None:
        """Start with an empty pool after a fork, since the workers still belong to the parent."""
        if self._owner != os.getpid():
            self._start_empty()


def _end_all(workers: set[Worker], owner: int) -> None:
    if owner == os.getpid():
        for worker in list(workers):
            worker.kill()
            worker.channel.close()


def _anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("nightbench-worker"), "r+b")
    return tempfile.TemporaryFile()


def _import_folders() -> list[str]:
    """Where this process finds the packages that a worker needs, however they got there."""
    folders = [Path(__file__).parents[3]]
    for name in ("apsw", "sqlglot"):
        package = importlib.util.find_spec(name)
        if package is None or package.origin is None:
            raise NightbenchError(f"the scorer needs {name}", remedy=f"Run: pip install {name}")
        folders.append(Path(package.origin).parents[1])
    return list(map(str, folders))


@dataclass(frozen=True)
class _Task:
    worker: Worker
    numbers: list[int]
    deadline: float


class Supervisor:
    """Runs one batch on the pool. Pairs with the same gold should be adjacent, so it runs once."""

    def __init__(
        self, pool: Pool, options: Options, method: Method, cache_generation: int, workers: int
    ) -> None:
        self.stage_times = [0.0, 0.0, 0.0]
        self._pool = pool
        self._options = options
        self._workers = workers
        self._heading = (time.monotonic_ns(), cache_generation, tuple(method))
        self._wall_clock_s = WALL_CLOCK_FLOOR_S + WALL_CLOCK_BUDGETS * options.timeout_s
        self._running: dict[int, _Task] = {}
        self._answers = select.poll()
        self._verdicts: dict[int, Verdict] = {}
        self._failed_golds: dict[tuple[DatabaseVersion, str], Verdict] = {}
        self._losses: Counter[int] = Counter()
        self._failed_starts = 0

    def judge(self, pairs: list[Pair]) -> list[Verdict]:
        self._pairs = pairs
        self._waiting = deque(range(len(pairs)))
        try:
            while self._waiting or self._running:
                self._dispatch()
                self._collect()
        finally:
            # After Ctrl-C, their late answers must not be taken for those of the next batch.
            for task in self._running.values():
                self._pool.discard(task.worker)
        return [self._verdicts[number] for number in range(len(pairs))]

    def _dispatch(self) -> None:
        while self._waiting and len(self._running) < self._workers:
            worker = self._pool.acquire(wait=not self._running)
            if worker is None:
                return
            task = _Task(worker, [], time.monotonic() + self._wall_clock_s)
            self._running[worker.channel.fileno()] = task
            self._answers.register(worker.channel, select.POLLIN)
            task.numbers.extend(self._take_share())
            worker.channel.settimeout(self._wall_clock_s)
            try:
                pairs = [self._pairs[number] for number in task.numbers]
                protocol.send(worker.channel, (*self._heading, pairs))
            except (ConnectionError, TimeoutError):
                self._replace(task)

    def _take_share(self) -> list[int]:
        """Take the next pairs for a worker. Shares shrink, so that all workers finish together."""
        share = min(_MAX_TASK_PAIRS, math.ceil(len(self._waiting) / (2 * self._workers - 1)))
        numbers: list[int] = []
        characters = 0
        while self._waiting and len(numbers) < share and characters < _MAX_TASK_CHARACTERS:
            number = self._waiting.popleft()
            database, gold, prediction = self._pairs[number]
            if self._failed_golds and (verdict := self._failed_golds.get((database, gold))):
                self._verdicts[number] = verdict
            else:
                numbers.append(number)
                characters += len(gold) + len(prediction)
        return numbers

    def _collect(self) -> None:
        if not self._running:
            return
        wait_s = min(task.deadline for task in self._running.values()) - time.monotonic()
        ready = dict(self._answers.poll(1000 * min(max(wait_s, 0), _MAX_POLL_S)))
        for descriptor, task in list(self._running.items()):
            if descriptor in ready:
                self._read_answer(task)
            elif time.monotonic() > task.deadline:
                self._replace(task)

    def _read_answer(self, task: _Task) -> None:
        try:
            verdicts, stage_times = protocol.receive(task.worker.channel)
        except (ConnectionError, TimeoutError):
            self._replace(task)
            return
        task.worker.has_answered = True
        self._failed_starts = 0
        self._stop_watching(task)
        self._pool.release(task.worker)
        for number, verdict in zip(task.numbers, verdicts, strict=False):
            self._record(number, verdict)
        self._waiting.extendleft(reversed(task.numbers[len(verdicts) :]))
        self.stage_times = [sum(both) for both in zip(self.stage_times, stage_times, strict=True)]

    def _record(self, number: int, verdict: Verdict) -> None:
        self._verdicts[number] = verdict
        if verdict[0] == GOLD_ERROR:  # A slow gold must not cost its budget for each rollout.
            self._failed_golds[self._pairs[number][:2]] = verdict

    def _stop_watching(self, task: _Task) -> None:
        self._answers.unregister(task.worker.channel)
        del self._running[task.worker.channel.fileno()]

    def _replace(self, task: _Task) -> None:
        """End a lost worker and queue its pairs again, except one that caused the loss."""
        self._stop_watching(task)
        exit_code = self._pool.discard(task.worker)
        place = task.worker.place
        if place[PHASE] == protocol.WAITING:
            self._failed_starts += not task.worker.has_answered
            if self._failed_starts >= MAX_ATTEMPTS * self._workers:
                raise NightbenchError(
                    f"the scorer's workers keep ending before any work (exit code {exit_code})",
                    remedy="See what they printed above, and check the limits on memory.",
                )
        else:
            number = task.numbers[place[PAIR_NUMBER]]
            self._losses[number] += 1
            if exit_code == -signal.SIGPROF or self._losses[number] >= MAX_ATTEMPTS:
                self._record(number, self._lost_verdict(task, exit_code))
                task.numbers.remove(number)
        self._waiting.extendleft(reversed(task.numbers))

    def _lost_verdict(self, task: _Task, exit_code: int) -> Verdict:
        place = task.worker.place
        if exit_code == -signal.SIGPROF and place[PHASE] == protocol.COMPARING:
            status, message = TIMEOUT, f"comparing took {protocol.COMPARISON_CPU_S:g} s of CPU time"
        elif exit_code == -signal.SIGPROF and place[PHASE] == protocol.GENERATING:
            status, message = TIMEOUT, "generating its databases took too much CPU time"
        elif exit_code == -signal.SIGPROF:
            status, message = TIMEOUT, self._options.over_time
        elif time.monotonic() > task.deadline:
            status, message = TIMEOUT, f"no answer within {self._wall_clock_s:g} s"
        else:
            status, message = ERROR, f"its worker died each time (exit code {exit_code})"
        if place[PHASE] in (protocol.RUNNING_GOLD, protocol.GENERATING):
            return GOLD_ERROR, message, False, False, None
        return status, message, bool(place[GOLD_IS_EMPTY]), False, None
