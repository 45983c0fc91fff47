"""The worker processes of one shard: it deals out trials, records sources, and ends hung trials."""

import json
import mmap
import multiprocessing
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess

from nightbench.errors import NightbenchError
from nightbench.trials.sources import system_calls
from nightbench.trials.sources.recorder import Recorder

SHOW_STACK = signal.SIGUSR2
"""The signal at which a worker prints where it is."""

_STARTING, _STOPPING, _LEAVING = -1, -2, -3
_TICK_S = 0.1
_EXIT_WAIT_S = 5.0
_REPORT_EVERY_S = (1.0, 30.0)
_REPORT_SHARE = 0.05
_MAX_MESSAGE_BYTES = 2**16
# Forking is safe here: this process has no threads, and has not imported the experiment.
_FORK = multiprocessing.get_context("fork")


class TrialQueue:
    """Hands trials to the workers through shared memory, and records which one each is running."""

    def __init__(self, places: Sequence[int], workers: int) -> None:
        self._places = places
        self.lock = _FORK.Lock()
        self._numbers = memoryview(mmap.mmap(-1, 8 * (workers + 1))).cast("q")

    def take(self, worker: int) -> int | None:
        with self.lock:
            taken = self._numbers[-1]
            if taken == len(self._places):
                self._numbers[worker] = _STOPPING
                return None
            self._numbers[-1] = taken + 1
            self._numbers[worker] = self._places[taken]
        return self._places[taken]

    def reset(self, worker: int) -> None:
        self._numbers[worker] = _STARTING

    def leave(self, worker: int) -> None:
        """Ask for a new process to go on for this worker, which must then exit."""
        self._numbers[worker] = _LEAVING

    def place_of(self, worker: int) -> int:
        return self._numbers[worker]

    def finished(self) -> int:
        *places, taken = self._numbers
        return max(0, taken - sum(place >= 0 for place in places))


@dataclass(frozen=True)
class Assignment:
    """What a new worker process is given."""

    queue: TrialQueue
    number: int
    channel: socket.socket
    """The socket on which the worker tells the ``Recorder`` what its trials use."""
    predecessors: int
    hung_place: int | None
    """The trial at which its predecessor was stopped, which it must record as failed."""


@dataclass
class _Worker:
    process: BaseProcess
    channel: socket.socket
    predecessors: int
    listener: int | None = None
    place: int = _STARTING
    elapsed_s: float = 0.0
    """The time at that place. It is summed in ticks, so that a suspended job does not use it up."""


class Pool:
    def __init__(
        self,
        work: Callable[[Assignment], None],
        places: Sequence[int],
        size: int,
        recorder: Recorder,
        timeout_s: float,
    ) -> None:
        self._work, self._recorder, self._timeout_s = work, recorder, timeout_s
        self._size = min(size, len(places))
        self._queue = TrialQueue(places, self._size)
        self._workers: dict[int, _Worker] = {}
        self._poll = select.poll()
        self._by_descriptor: dict[int, _Worker] = {}

    def run(self, report: Callable[[int], None]) -> None:
        """Run every trial. ``report`` is told now and then how many are done."""
        started = ticked = reported = time.monotonic()
        shortest_s, longest_s = _REPORT_EVERY_S
        try:
            for number in range(self._size):
                self._start(number, 0)
            while self._workers:
                may_have_ended, now = self._serve(_TICK_S), time.monotonic()
                if may_have_ended or now - ticked >= _TICK_S:
                    for number in list(self._workers):
                        self._check(number, min(now - ticked, 10 * _TICK_S))
                    ticked = now
                if now - reported >= min(
                    longest_s, max(shortest_s, _REPORT_SHARE * (now - started))
                ):
                    report(self._queue.finished())
                    reported = now
        finally:
            for number in list(self._workers):
                self._end(number)
            self._recorder.finish()

    def _start(self, number: int, predecessors: int, hung_place: int | None = None) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._queue.reset(number)
        assignment = Assignment(self._queue, number, theirs, predecessors, hung_place)
        process = _FORK.Process(target=self._enter, args=(assignment, ours))
        process.start()
        theirs.close()
        worker = self._workers[number] = _Worker(process, ours, predecessors)
        self._watch(ours.fileno(), worker)
        self._watch(process.sentinel, worker)

    def _enter(self, assignment: Assignment, ours: socket.socket) -> None:
        """Close the parent's ends first, so that no worker waits on them once it has died."""
        ours.close()
        for worker in self._workers.values():
            _close(worker)
        self._work(assignment)

    def _watch(self, descriptor: int, worker: _Worker) -> None:
        self._by_descriptor[descriptor] = worker
        self._poll.register(descriptor, select.POLLIN)

    def _unwatch(self, descriptor: int) -> None:
        del self._by_descriptor[descriptor]
        self._poll.unregister(descriptor)

    def _serve(self, wait_s: float) -> bool:
        """Answer the workers that wait, and return whether one may have ended."""
        may_have_ended = False
        for descriptor, events in self._poll.poll(1000 * wait_s):
            worker = self._by_descriptor[descriptor]
            if descriptor == worker.process.sentinel:
                may_have_ended = True
            elif events & select.POLLHUP:
                self._unwatch(descriptor)
            elif descriptor == worker.listener:
                system_calls.answer(descriptor, self._recorder, worker.process.pid or 0)
            else:
                self._receive(worker)
        return may_have_ended

    def _receive(self, worker: _Worker) -> None:
        message, descriptors, _, _ = socket.recv_fds(worker.channel, _MAX_MESSAGE_BYTES, 1)
        if descriptors:
            (worker.listener,) = descriptors
            self._watch(worker.listener, worker)
        elif message:
            method, *arguments = json.loads(message)
            getattr(self._recorder, method)(*arguments)
            with suppress(ConnectionError):
                worker.channel.send(b".")

    def _check(self, number: int, tick_s: float) -> None:
        worker = self._workers[number]
        exit_code, place = worker.process.exitcode, self._queue.place_of(number)
        worker.elapsed_s = worker.elapsed_s + tick_s if place == worker.place else 0.0
        worker.place = place
        if place in (_STOPPING, _LEAVING):
            # It may not exit by itself, if a trial left a thread running.
            if exit_code is not None or worker.elapsed_s > _EXIT_WAIT_S:
                self._end(number)
                if place == _LEAVING:
                    self._start(number, worker.predecessors + 1)
        elif exit_code is not None:
            raise _crash(exit_code, place)
        elif place >= 0 and 0 < self._timeout_s < worker.elapsed_s:
            os.kill(worker.process.pid or 0, SHOW_STACK)
            time.sleep(_TICK_S)
            # With the lock held, the worker can neither move on nor die holding it.
            with self._queue.lock:
                if is_hung := self._queue.place_of(number) == place:
                    self._end(number)
            if is_hung:
                self._start(number, worker.predecessors + 1, hung_place=place)

    def _end(self, number: int) -> None:
        worker = self._workers.pop(number)
        if worker.process.is_alive():
            _kill_tree(worker.process)
        for descriptor, owner in list(self._by_descriptor.items()):
            if owner is worker:
                self._unwatch(descriptor)
        _close(worker)


def _close(worker: _Worker) -> None:
    worker.channel.close()
    if worker.listener is not None:
        os.close(worker.listener)


def _kill_tree(process: BaseProcess) -> None:
    import psutil  # Most shards never need it.

    children = []
    with suppress(psutil.Error):
        children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    process.join()


def _crash(exit_code: int, place: int) -> NightbenchError:
    how = f"exited with code {exit_code}"
    if exit_code < 0:
        how = f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    where = "before its first trial" if place == _STARTING else f"in the trial at place {place}"
    return NightbenchError(f"a worker {how} {where}")
