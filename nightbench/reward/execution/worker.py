"""The worker process, which runs pairs of statements within limits and compares their results."""

import gc
import marshal
import mmap
import os
import resource
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

import apsw

from nightbench.reward.comparison import (
    Row,
    describe_mismatch,
    result_hash,
    results_are_close,
    results_match,
    soft_f1,
)
from nightbench.reward.databases import DatabaseVersion
from nightbench.reward.execution import protocol
from nightbench.reward.execution.cache import BoundedCache
from nightbench.reward.execution.connection import ReadOnlyConnection, StatementError, open_file
from nightbench.reward.execution.extra_databases import Difference, ExtraDatabases
from nightbench.reward.execution.protocol import (
    GOLD_IS_EMPTY,
    MAX_CHARACTERS,
    ON_GENERATED_DATABASE,
    PAIR_NUMBER,
    PHASE,
    Details,
    Method,
    Options,
    Pair,
    StageTimes,
    Verdict,
)
from nightbench.reward.rollouts import GOLD_ERROR, MATCH, MISMATCH, NO_SQL, REFUSED, TOO_LARGE
from nightbench.reward.statements import forbidden_keyword, has_order_by, spelling_key

MAX_CONNECTIONS = 64

_MAX_CACHED_ROWS = 100_000
_QUICK_S = 0.0005
"""Predictions that run faster than this are not cached, since few are needed again."""
_MARSHAL_WITHOUT_REFERENCES = 2
_FETCHED_SHARE = 8
_SLICE_S = 0.05
"""After this much CPU time, a worker returns its remaining pairs so that others can take them."""
_LONGEST_SLICE_S = 1.0
"""The wall-clock limit of a slice. It is longer, since returned pairs must be sent again."""
_MAX_SPELLINGS, _MAX_SPELLED_CHARACTERS = 1000, 10_000
_PARENT_POLL_S = 0.2
_LOOKASIDE_SLOT_BYTES_AND_COUNT = (1200, 400)
"""SQLite's lookaside memory, large enough to prepare a statement with joins without malloc."""

Result = tuple[list[Row], bool]
"""A statement's rows, and whether running it again must give the same rows."""


class Runner:
    """Runs single statements, and keeps open connections and a cache of results."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._results: BoundedCache[bytes] = BoundedCache(options.cache_bytes)
        self._connections: dict[str, tuple[DatabaseVersion, ReadOnlyConnection]] = {}
        self._current: tuple[DatabaseVersion, ReadOnlyConnection] | None = None
        self.start(Method())

    def start(self, method: Method) -> None:
        self._method = method
        self._prepare_s = self._plan_s = self._execute_s = 0.0

    def finish(self) -> StageTimes:
        """Unlock the database, and say where the time since ``start`` went."""
        self.release()
        return self._prepare_s, self._plan_s, self._execute_s

    def clear_cache(self) -> None:
        self._results.clear()

    def run(self, database: DatabaseVersion, sql: str, is_gold: bool) -> Result:
        _check(sql)
        if not self._method.cache:
            return self._execute(database, sql)
        key = (database, sql)
        if packed := self._results.get(key):
            return marshal.loads(packed), True
        started = time.monotonic()
        rows, repeatable = self._execute(database, sql)
        is_worth_keeping = is_gold or time.monotonic() - started > _QUICK_S
        if is_worth_keeping and repeatable and len(rows) <= _MAX_CACHED_ROWS:
            self._keep(key, rows)
        return rows, repeatable

    def fetch(self, database: DatabaseVersion, sql: str) -> bytes:
        """The column names and then the rows, packed for the scorer's process."""
        _check(sql)
        connection = self._switch(database)
        rows = connection.run(sql, prepare_only=True) + connection.run(sql)
        packed = marshal.dumps(rows, _MARSHAL_WITHOUT_REFERENCES)
        # Sending takes copies, and the scorer's process has no cap of its own.
        if len(packed) > (limit := self._options.memory_bytes // _FETCHED_SHARE):
            raise StatementError(TOO_LARGE, f"the result has more than {limit // 2**20:,} MiB")
        return packed

    def _keep(self, key: tuple[DatabaseVersion, str], rows: list[Row]) -> None:
        try:
            # Packed rows are small, and their size is known exactly.
            packed = marshal.dumps(rows, _MARSHAL_WITHOUT_REFERENCES)
        except MemoryError:
            return
        self._results.put(key, packed, len(packed) + sys.getsizeof(key[1]))

    def _execute(self, database: DatabaseVersion, sql: str) -> Result:
        current = self._current
        connection = current[1] if current and current[0] == database else self._switch(database)
        if not self._method.prepare_first:
            return connection.run(sql), connection.repeatable
        started = time.perf_counter()
        try:
            connection.run(sql, prepare_only=True)
        finally:
            self._prepare_s += time.perf_counter() - started
        if self._method.plan_first and not sql.lower().startswith("explain"):
            started = time.perf_counter()
            connection.run(f"EXPLAIN QUERY PLAN {sql}")
            self._plan_s += time.perf_counter() - started
        started = time.perf_counter()
        try:
            return connection.run(sql), connection.repeatable
        finally:
            self._execute_s += time.perf_counter() - started

    def _switch(self, database: DatabaseVersion) -> ReadOnlyConnection:
        self.release()
        path = database[0]
        kept = self._connections.pop(path, None)
        if kept and kept[0] != database:
            kept[1].close()
            kept = None
        if len(self._connections) >= MAX_CONNECTIONS:
            least_recent = next(iter(self._connections))
            self._connections.pop(least_recent)[1].close()
        connection = kept[1] if kept else open_file(path, self._options)
        self._current = self._connections[path] = (database, connection)
        connection.begin()
        return connection

    def release(self) -> None:
        """End the read transaction, which unlocks the database."""
        if self._current:
            self._current[1].end()
            self._current = None


def _check(sql: str) -> None:
    if len(sql) > MAX_CHARACTERS:
        raise StatementError(TOO_LARGE, f"it has more than {MAX_CHARACTERS:,} characters")
    if not sql:
        raise StatementError(NO_SQL, "there is no statement")
    if keyword := forbidden_keyword(sql):
        raise StatementError(REFUSED, f"only reading is allowed, not {keyword}")


class Judge:
    """Runs a gold and a prediction, compares their rows, and gives the verdict."""

    def __init__(self, runner: Runner, options: Options, place: memoryview, home: str) -> None:
        self._runner = runner
        self._extra = ExtraDatabases(options, home, runner.release)
        self._options = options
        self._place = place
        self._method = Method()
        self.forget_gold()

    def forget_gold(self) -> None:
        self._gold_key: tuple[DatabaseVersion, str] | None = None
        self._gold: Result = ([], False)
        self._gold_hash: str | None = None
        self._gold_is_empty = self._uses_extra = False
        self._spelled: dict[tuple[str, ...], Verdict] = {}
        """The verdicts for the current gold, by the ``spelling_key`` of the prediction."""

    def judge_time_slice(self, pairs: list[Pair], method: Method) -> list[Verdict]:
        self._method = method
        judge = self._fetch if method.fetch else self._judge
        verdicts = []
        started, started_cpu = time.monotonic(), time.process_time()
        deadline = started + _SLICE_S
        for number, pair in enumerate(pairs):
            self._place[PAIR_NUMBER] = number
            verdicts.append(judge(*pair))
            if (now := time.monotonic()) > deadline:
                left_s = _SLICE_S - (time.process_time() - started_cpu)
                if left_s <= 0 or now > started + _LONGEST_SLICE_S:
                    break
                deadline = now + left_s
        self._place[PHASE] = protocol.WAITING
        return verdicts

    def _fetch(self, database: DatabaseVersion, _gold: str, sql: str) -> Verdict:
        self._place[PHASE] = protocol.RUNNING_PREDICTION
        try:
            return MATCH, "", False, False, self._runner.fetch(database, sql)
        except StatementError as failure:
            return failure.status, failure.message, False, False, None
        except MemoryError:
            return TOO_LARGE, self._options.over_memory, False, False, None

    def _judge(self, database: DatabaseVersion, gold: str, prediction: str) -> Verdict:
        reuse = self._method.cache
        if not reuse or (database, gold) != self._gold_key:
            try:
                self._run_gold(database, gold)
            except StatementError as failure:
                return GOLD_ERROR, failure.message, False, failure.repeatable, None
        if self._method.export:
            self._place[PHASE] = protocol.GENERATING
            return MATCH, "", self._gold_is_empty, False, self._extra.contents(prediction)
        if not reuse or len(prediction) > _MAX_SPELLED_CHARACTERS:
            return self._run_prediction(database, gold, prediction)
        key = spelling_key(prediction)
        if (verdict := self._spelled.get(key)) is None:
            verdict = self._run_prediction(database, gold, prediction)
            # An error's message quotes the statement as it was spelled.
            gave_rows = verdict[0] in (MATCH, MISMATCH)
            if gave_rows and verdict[3] and len(self._spelled) < _MAX_SPELLINGS:
                self._spelled[key] = verdict
        return verdict

    def _run_gold(self, database: DatabaseVersion, gold: str) -> None:
        self._place[PHASE] = protocol.RUNNING_GOLD
        self.forget_gold()
        rows, repeatable = self._gold = self._runner.run(database, gold, is_gold=True)
        try:
            self._gold_hash = self._hash(gold, rows)
            self._gold_is_empty = not rows
            self._load_extra_databases(database, gold)
        except MemoryError:
            raise StatementError(TOO_LARGE, self._options.over_memory, repeatable=False) from None
        self._gold_key = (database, gold)
        self._place[GOLD_IS_EMPTY] = self._gold_is_empty
        if repeatable:
            details = self._details(1.0, self._gold_hash)
            self._spelled[spelling_key(gold)] = MATCH, "", self._gold_is_empty, True, details

    def _load_extra_databases(self, database: DatabaseVersion, gold: str) -> None:
        (rows, repeatable), options = self._gold, self._options
        is_wanted = options.extra_databases or (options.empty_gold_databases and not rows)
        if is_wanted and self._method.generate:
            self._place[PHASE] = protocol.GENERATING
            self._extra.load(database, gold, len(rows), repeatable)
            self._uses_extra = True
            self._gold_is_empty = not rows and not self._extra.gives_rows

    def _run_prediction(self, database: DatabaseVersion, gold: str, prediction: str) -> Verdict:
        gold_rows, repeatable = self._gold
        empty = self._gold_is_empty
        self._place[PHASE] = protocol.RUNNING_PREDICTION
        try:
            rows, prediction_is_repeatable = self._runner.run(database, prediction, is_gold=False)
            repeatable = repeatable and prediction_is_repeatable
            if rows == gold_rows:
                matches, details = True, self._details(1.0, self._gold_hash)
            else:
                matches, details = self._compare(gold, gold_rows, rows)
            place = ""
            if matches and self._uses_extra and (difference := self._first_difference(prediction)):
                number, gold_rows, rows = difference
                place = f"{ON_GENERATED_DATABASE} {number}: "
                matches, details = False, self._measure(gold, gold_rows, rows, False)
        except StatementError as failure:
            return failure.status, failure.message, empty, repeatable and failure.repeatable, None
        except (MemoryError, RecursionError):
            return TOO_LARGE, self._options.over_memory, empty, False, None
        if matches:
            return MATCH, "", empty, repeatable, details
        return MISMATCH, place + describe_mismatch(gold_rows, rows), empty, repeatable, details

    def _first_difference(self, prediction: str) -> Difference | None:
        """Run a prediction on the gold's databases, and then on those for its own constants."""
        extra, databases = self._extra, self._extra.generated.databases
        # The phase stays the same while generating, so that no prediction can get itself masked.
        self._place[PHASE] = protocol.RUNNING_PREDICTION
        difference = extra.first_difference(prediction, databases)
        if not difference and (further := extra.for_prediction(prediction)):
            return extra.first_difference(prediction, further, len(databases) + 1)
        return difference

    def _compare(self, gold: str, gold_rows: list[Row], rows: list[Row]) -> tuple[bool, Details]:
        mode, tolerance = self._options.mode, self._options.float_tolerance
        may_match = bool(rows and gold_rows) and len(rows[0]) == len(gold_rows[0])
        may_match = may_match and (mode == "bird" or len(rows) == len(gold_rows))
        if not (may_match or self._method.soft_f1 or self._method.hash_results):
            return False, None
        self._place[PHASE] = protocol.COMPARING
        signal.setitimer(signal.ITIMER_PROF, protocol.COMPARISON_CPU_S)
        try:
            ordered = mode == "spider" and len(rows) > 1 and has_order_by(gold)
            matches = may_match and (
                results_match(gold_rows, rows, mode, ordered)
                or (tolerance > 0 and results_are_close(gold_rows, rows, mode, ordered, tolerance))
            )
            return matches, self._measure(gold, gold_rows, rows, matches)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def _measure(self, gold: str, gold_rows: list[Row], rows: list[Row], matches: bool) -> Details:
        f1 = soft_f1(gold_rows, rows) if self._method.soft_f1 else 0.0
        return self._details(f1, self._gold_hash if matches else self._hash(gold, rows))

    def _hash(self, gold: str, rows: list[Row]) -> str | None:
        if not self._method.hash_results:
            return None
        return result_hash(rows, self._options.mode, has_order_by(gold))

    def _details(self, f1: float, hashed: str | None) -> Details:
        return (f1, hashed) if self._method.soft_f1 or hashed else None


def main(parent: int, channel_descriptor: int, place_descriptor: int) -> None:
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    # Reset SIGPROF, since the parent may have ignored or blocked it.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    _tune_sqlite()
    # Rows hold no cycles, and looking through a million of them would eat into the budget.
    gc.set_threshold(100_000)
    channel = socket.socket(fileno=channel_descriptor)
    channel.setblocking(True)
    place = memoryview(mmap.mmap(place_descriptor, protocol.PLACE_BYTES)).cast("i")
    with suppress(ConnectionError):
        fields, home = protocol.receive(channel)
        options = Options(**fields)
        _cap_memory(options.memory_bytes)
        _serve(channel, place, options, home)


def _serve(channel: socket.socket, place: memoryview, options: Options, home: str) -> None:
    runner = Runner(options)
    judge = Judge(runner, options, place, home)
    last_batch = last_generation = None
    while True:
        batch, cache_generation, method_fields, pairs = protocol.receive(channel)
        if cache_generation != last_generation:
            runner.clear_cache()
        if batch != last_batch:
            judge.forget_gold()
        last_batch, last_generation = batch, cache_generation
        method = Method(*method_fields)
        runner.start(method)
        verdicts = judge.judge_time_slice(pairs, method)
        protocol.send(channel, (verdicts, runner.finish()))


def _tune_sqlite() -> None:
    """Turn off SQLite's mutexes and memory statistics, since only one thread uses it here."""
    apsw.shutdown()
    apsw.config(apsw.SQLITE_CONFIG_SINGLETHREAD)
    apsw.config(apsw.SQLITE_CONFIG_MEMSTATUS, 0)
    with suppress(TypeError):  # Older releases of apsw cannot set this.
        apsw.config(apsw.SQLITE_CONFIG_LOOKASIDE, *_LOOKASIDE_SLOT_BYTES_AND_COUNT)
    apsw.initialize()


def _cap_memory(memory_bytes: int) -> None:
    # This fails under a lower hard limit, which then holds, and on macOS, which has no such cap.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))


def _exit_with(parent: int) -> None:
    # The system's own parent-death signal would fire when the starting thread ends.
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_S)
    os._exit(1)
