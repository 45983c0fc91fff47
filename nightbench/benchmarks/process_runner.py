"""Runs benchmarks on this machine: several pairs at once where that is sound, the rest alone."""

import math
import os
import queue
import random
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from nightbench.benchmarks import methods
from nightbench.benchmarks.activity import can_watch
from nightbench.benchmarks.case import Case
from nightbench.benchmarks.discovery import members_of
from nightbench.benchmarks.launch import TimeLimitError
from nightbench.benchmarks.methods import Together, Turns, TurnsOnOneCore, UnsoundError, in_turn
from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.runner import Pair, Round
from nightbench.benchmarks.servers import CancelledError, ForkServer
from nightbench.benchmarks.setups import SetUps
from nightbench.benchmarks.slices import Survey, survey
from nightbench.cores import allowed_cpus, usable_cores
from nightbench.errors import NightbenchError
from nightbench.model import Benchmark
from nightbench.revisions.shared_builds import refuse_shared_build
from nightbench.runtime.plugin import Plugin, Skipped
from nightbench.runtime.staging import scratch_folder

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_ITEMS_FOR_A_LANE = 3
"""Each lane imports the suite again, which pays only if it has a few benchmarks to run."""
_MOST_LANES = 16
_MEMORY_METRICS = {"peak_memory", "allocated_memory"}


class ProcessRunner:
    """The real ``Runner``. What suites cache lasts until its ``with`` block ends."""

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._scratch = self._stack.enter_context(scratch_folder())
        self._set_ups = SetUps()
        self._pairs: dict[Pair, _PairRunner] = {}
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def discover(self, benchmark: Benchmark) -> list[Benchmark]:
        members = members_of(self._case(benchmark), self._scratch, self._set_ups)
        return [case for member in members for case in member.expand()]

    def run_round(self, pairs: Sequence[Pair], number: int) -> Iterator[tuple[Pair, Round]]:
        seed = os.environ.get("PYTHONHASHSEED") or str(random.randrange(10**8, 10**9))
        for pair in pairs:
            if pair not in self._pairs:
                cases = [self._case(pair.base), self._case(pair.head)]
                self._pairs[pair] = _PairRunner(pair, cases, self._set_ups)
        runners = [self._pairs[pair] for pair in pairs]
        for group in SetUps.group(runners, lambda runner: runner.cases[1]):
            files = _collected_files([runner.pair.head for runner in group])
            for runner in group:
                runner.begin_round(number, seed, files.get(_suite_of(runner.pair.head), ()))
            alone = [runner for runner in group if not runner.may_share_machine]
            shared = [runner for runner in group if runner.may_share_machine]
            for runner, round_ in _in_lanes(shared, _PairRunner.take_round_in_lane, number):
                if round_:
                    yield runner.pair, round_
                else:
                    alone.append(runner)
            with ForkServer() as first, ForkServer() as second:
                for runner in alone:
                    yield runner.pair, runner.take_round_alone([first, second])

    def run_plugin(
        self, benchmarks: Sequence[Benchmark], plugin: Plugin
    ) -> Iterator[tuple[Benchmark, Any]]:
        def run(case: Case, servers: Sequence[ForkServer], core: int = 0) -> Any:
            try:
                return replace(case, server=servers[0]).profile(plugin)
            except (NightbenchError, OSError) as error:
                return error if isinstance(error, NightbenchError) else NightbenchError(str(error))

        for group in SetUps.group(list(map(self._case, benchmarks)), lambda case: case):
            files = _collected_files([case.benchmark for case in group])
            shared, alone = list[Case](), list[Case]()
            for case in group:
                try:
                    self._set_ups.run_command(case)
                except NightbenchError as error:
                    yield case.benchmark, error
                    continue
                case = replace(case, files=files.get(_suite_of(case.benchmark), ()))
                (alone if case.benchmark.settings.prepare else shared).append(case)
            for case, answer in _in_lanes(shared, run, 1):
                if isinstance(answer, Exception) and not isinstance(answer, _FINAL):
                    alone.append(case)  # It may have collided with another.
                else:
                    yield case.benchmark, answer
            for case in alone:
                with ForkServer() as server:
                    yield case.benchmark, run(replace(case, files=()), [server])

    def _case(self, benchmark: Benchmark) -> Case:
        return Case(benchmark, bytecode=self._scratch / "bytecode")


_FINAL = (Skipped, TimeLimitError)
"""The errors that another attempt would only repeat."""


class _PairRunner:
    """Takes the rounds of one pair. It chooses the method first, and changes it if it must."""

    def __init__(self, pair: Pair, cases: list[Case], set_ups: SetUps) -> None:
        self.pair, self.cases, self._set_ups = pair, cases, set_ups
        self._method: methods.Method | None = None
        self._surveys: dict[int, Survey] = {}
        self._errors: dict[int, BaseException] = {}
        """By side. A side that has failed is not run again."""
        self._is_set_up = self._has_run = self._restarted = False
        settings = pair.head.settings
        self._is_timed = not settings.writes_results and settings.method in ("auto", "together")
        self._is_timed &= bool({"wall_time", "cpu_time"} & set(settings.metrics))
        is_listed = "metrics" in settings.model_fields_set
        # A child's memory includes what its server imported for other benchmarks.
        self._may_fork = not (settings.gpu or (is_listed and _MEMORY_METRICS & {*settings.metrics}))

    @property
    def may_share_machine(self) -> bool:
        if self._errors:
            return False
        if self._method:
            return isinstance(self._method, Together) and self._method.shares_machine
        settings = self.pair.head.settings
        is_plain = not (settings.command or settings.prepare or settings.gpu)
        return self._is_timed and is_plain and can_watch()

    def begin_round(self, number: int, seed: str, files: Sequence[str]) -> None:
        self._number = number
        if not all(found.reading.was_forked for found in self._surveys.values()):
            files = ()  # A server that is used only once collects only what it runs.
        self.cases = [replace(case, hash_seed=seed, files=files) for case in self.cases]
        self._set_up()

    def take_round_in_lane(self, servers: Sequence[ForkServer], core: int) -> Round | None:
        """Return None if the round has to be taken with the machine to itself."""
        cases = self._served(servers)
        if not self._method:
            for side in (0, 1):
                with suppress(NightbenchError, OSError):  # It may have met another benchmark.
                    self._attempt(side, partial(self._survey, cases[side], side), _FINAL)
            if len(self._surveys) < len(cases):
                return None
            self._method = methods.choose_from_surveys(cases, [self._surveys[0], self._surveys[1]])
        if not (self._method and self.may_share_machine):
            return None
        return self._take_round(servers, core)

    def take_round_alone(self, servers: Sequence[ForkServer]) -> Round:
        cores = allowed_cpus()
        while True:
            self._set_up()
            self._method = self._method or self._choose()
            if round_ := self._take_round(servers, cores[(self._number - 1) // 2 % len(cores)]):
                return round_

    def _set_up(self) -> None:
        for side, case in enumerate(self.cases):
            if self._restarted and not self._is_set_up:
                self._set_ups.forget(case)  # The collision may have spoilt what it made.
            self._attempt(side, partial(self._set_ups.run_command, case))
            if not self._is_set_up:
                self._attempt(side, partial(self._set_ups.prepare, case))
                if case.is_function:
                    self._attempt(side, partial(refuse_shared_build, case.benchmark))
        self._is_set_up = True

    def _choose(self) -> methods.Method:
        """Choose with fresh processes, so that nothing of the other side is alive meanwhile."""
        cases, began = self.cases, time.monotonic()
        if cases[1].benchmark.settings.method == "instructions":
            calls = [self._attempt(side, case.steady_calls) for side, case in enumerate(cases)]
            return methods.Counting([count or 1 for count in calls])
        if self._errors or not self._is_timed:
            return Turns()
        if not can_watch():
            return Turns("this system does not tell what a thread waits for")
        for side, case in enumerate(cases):
            if case.is_function and side not in self._surveys:
                self._attempt(side, partial(self._survey, case, side))
        # A table may have become a function, or the reverse.
        surveys = [self._surveys[0], self._surveys[1]] if len(self._surveys) == len(cases) else []
        if surveys and (method := methods.choose_from_surveys(cases, surveys)):
            return method
        alone = [
            self._attempt(side, partial(methods.run_alone, case, self._surveys.get(side)))
            for side, case in enumerate(cases)
            if not self._errors
        ]
        if self._errors:
            return Turns()
        return methods.choose_from_watching(cases, list(filter(None, alone)), surveys, began)

    def _survey(self, case: Case, side: int) -> None:
        self._surveys[side] = survey(case, seeks_slow_calls=bool(side))

    def _take_round(self, servers: Sequence[ForkServer], core: int) -> Round | None:
        """Return None if the method had to change."""
        method, cases = self._method, self._served(servers)
        assert method
        began = time.monotonic() - sum(server.loading_s for server in servers)
        if isinstance(method, Turns) or self._errors:
            sides = self._take_turns(method if isinstance(method, Turns) else Turns(), servers)
        else:
            try:
                sides = method.take_round(cases, self._number, core)
            except UnsoundError as reason:
                self._method = TurnsOnOneCore(str(reason), method.alone)
                self._restarted, self._is_set_up = True, False
                return None
        for side, case in enumerate(cases):
            if not (self._has_run or case.is_function):
                self._attempt(side, partial(refuse_shared_build, case.benchmark))
            if error := self._errors.get(side):
                sides[side] = _unmeasured(case, error)
        restarted, self._restarted, self._has_run = self._restarted, False, True
        return Round(
            base=sides[0],
            head=sides[1],
            method=method.name,
            seconds=time.monotonic() - sum(server.loading_s for server in servers) - began,
            notes=[method.note] if method.note else [],
            restarted=restarted,
            may_hide_slowdown=method.may_hide_slowdown,
        )

    def _take_turns(self, method: Turns, servers: Sequence[ForkServer]) -> list[Measured]:
        if isinstance(method, TurnsOnOneCore):
            for server in servers:
                server.stop()
        sides = [Measured(), Measured()]
        for side in in_turn((0, 1), self._number):
            case = self._served(servers)[side]
            is_forked = case.server and case.is_function and type(method) is Turns
            try:
                work = partial(method.measure, case, side)
                measured = self._attempt(side, work, _FINAL if is_forked else None)
            except (NightbenchError, OSError):  # The fork or the other side's server may be why.
                self._may_fork = False
                for server in servers:
                    server.stop()
                return self._take_turns(method, servers)
            sides[side] = Measured.join([measured] if measured else [])
        return sides

    def _served(self, servers: Sequence[ForkServer]) -> list[Case]:
        if not self._may_fork:
            return self.cases
        return [replace(case, server=servers[side]) for side, case in enumerate(self.cases)]

    def _attempt(
        self,
        side: int,
        work: Callable[[], Answer],
        errors: tuple[type[Exception], ...] | None = None,
    ) -> Answer | None:
        """Do a side's work, unless the side has failed. One of ``errors`` becomes its failure."""
        if side not in self._errors:
            caught = errors or (NightbenchError, OSError)
            try:
                return work()
            except caught as error:
                self._errors[side] = error
        return None


def _in_lanes(
    items: Sequence[Item], work: Callable[[Item, Sequence[ForkServer], int], Answer], number: int
) -> Iterator[tuple[Item, Answer]]:
    """Yield each item's answer as it comes. A lane is a thread with a core and two servers."""
    waiting, cancelled, cores = deque(items), threading.Event(), allowed_cpus()
    answers: queue.SimpleQueue[tuple[Item, Answer] | BaseException] = queue.SimpleQueue()

    def lane(core: int) -> None:
        try:
            with ForkServer(cancelled) as first, ForkServer(cancelled) as second:
                while (item := _pop(waiting)) is not None:
                    answers.put((item, work(item, [first, second], core)))
        except CancelledError:
            pass
        except BaseException as error:
            answers.put(error)

    count = min(usable_cores(), _MOST_LANES, math.ceil(len(items) / _ITEMS_FOR_A_LANE))
    lanes = [
        threading.Thread(target=lane, args=[cores[(at + (number - 1) // 2) % len(cores)]])
        for at in range(count)
    ]
    for thread in lanes:
        thread.start()
    try:
        for _ in items:
            if isinstance(answer := answers.get(), BaseException):
                raise answer
            yield answer
    finally:
        waiting.clear()
        cancelled.set()
        for thread in lanes:
            thread.join()


def _pop(waiting: deque[Item]) -> Item | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None


def _suite_of(benchmark: Benchmark) -> object:
    return benchmark.settings.pytest, benchmark.settings.python


def _collected_files(benchmarks: Sequence[Benchmark]) -> dict[object, list[str]]:
    """Return the files that each pytest suite's server must collect for these benchmarks."""
    files: dict[object, dict[str, None]] = defaultdict(dict)
    for benchmark in benchmarks:
        if benchmark.adapter and benchmark.settings.pytest:
            files[_suite_of(benchmark)][benchmark.adapter.options["member"]["file"]] = None
    return {suite: list(names) for suite, names in files.items()}


def _unmeasured(case: Case, error: BaseException) -> Measured:
    if isinstance(error, Skipped):
        return Measured(skipped=[f"{case.benchmark.label}: {error}"])
    return Measured(failures=[case.failure(error)])
