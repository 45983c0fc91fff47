"""A connection that can only read, and a budget for each statement. Used inside workers only."""

import signal
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import apsw

from nightbench.reward.comparison import Row
from nightbench.reward.execution.protocol import Options
from nightbench.reward.rollouts import ERROR, REFUSED, TIMEOUT, TOO_LARGE
from nightbench.reward.statements import quoted_name, without_comments

MAX_VALUE_BYTES = 64 * 2**20
MAX_MESSAGE_CHARACTERS = 300
LOCK_WAIT_MS = 5_000

_GRACE = 0.25
"""The share of the budget, past its end, after which the system kills the worker."""
_OPCODES_BETWEEN_CHECKS = 20_000
_WRITE_AHEAD_FORMAT = b"\x02"
_READ_FORMAT_OFFSET = 19

_ALLOW, _DENY, _FUNCTION = apsw.SQLITE_OK, apsw.SQLITE_DENY, apsw.SQLITE_FUNCTION
_READING = frozenset({apsw.SQLITE_SELECT, apsw.SQLITE_READ, apsw.SQLITE_RECURSIVE})
# Full-text search and functions such as pragma_table_info() issue these.
_READING_PRAGMAS = frozenset(
    {"data_version", "foreign_key_list", "index_info", "index_list", "index_xinfo"}
    | {"table_info", "table_list", "table_xinfo"}
)
_FORBIDDEN_FUNCTIONS = frozenset({"load_extension", "fts3_tokenizer", "optimize"})
# Any date function reads the clock when it meets the text 'now', which may come from a table.
_UNREPEATABLE_FUNCTIONS = frozenset(
    {"random", "randomblob", "current_date", "current_time", "current_timestamp"}
    | {"date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"}
)
_TOO_COMPLEX = "LIKE or GLOB pattern too complex"

Result = TypeVar("Result")


class StatementError(Exception):
    """A statement gave no rows to compare."""

    def __init__(self, status: str, message: str, repeatable: bool = True) -> None:
        self.status = status
        self.message = message[:MAX_MESSAGE_CHARACTERS]
        self.repeatable = repeatable


class ReadOnlyConnection:
    def __init__(self, connection: apsw.Connection, options: Options) -> None:
        self._options = options
        self._grace_s = options.timeout_s * _GRACE
        self._refused = False
        self._trusted = False
        self.repeatable = True
        """Whether the last statement would give the same rows again."""
        self._connection = connection
        prepare_to_read(connection)
        self._encoding = connection.pragma("encoding")
        _load_virtual_tables(connection)
        self._connection.authorizer = self._authorize
        self._connection.set_progress_handler(self._is_over_budget, _OPCODES_BETWEEN_CHECKS)
        self._cursor = self._connection.cursor()

    def close(self) -> None:
        self._connection.close(force=True)

    def begin(self) -> None:
        """Share one snapshot among statements, which saves each of them locking the file."""
        self._run_trusted("BEGIN")

    def end(self) -> None:
        if self._connection.in_transaction:  # Running out of memory ends it early.
            self._run_trusted("ROLLBACK")

    def run(self, sql: str, *, prepare_only: bool = False) -> list[Row]:
        """Return a statement's rows, or raise a StatementError. ``prepare_only`` returns one row
        with the column names.
        """
        return self.within_limits(self._prepare if prepare_only else self._fetch, sql)

    def within_limits(self, work: Callable[[str], Result], sql: str) -> Result:
        """Call ``work(sql)`` with one statement's budget. It may call ``fetch_again``."""
        self.repeatable, self._refused = True, False
        # The progress handler cannot stop one long opcode. This timer's signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, self._options.timeout_s + self._grace_s)
        try:
            result = work(sql)
        except (apsw.Error, ValueError, MemoryError) as error:
            self._cursor.close(force=True)
            self._cursor = self._connection.cursor()
            raise self._explain(error) from None
        finally:
            left_s, _ = signal.setitimer(signal.ITIMER_PROF, 0)
        if left_s < self._grace_s:
            raise self._explain(apsw.InterruptError())
        return result

    def fetch_again(self, sql: str) -> list[Row]:
        """Return a statement's rows, and keep it prepared. This leaves ``repeatable`` unknown."""
        return self._fetch(sql, keep_prepared=True)

    def _fetch(self, sql: str, keep_prepared: bool = False) -> list[Row]:
        try:
            return self._rows(sql, keep_prepared)
        except UnicodeDecodeError:
            return self._rows_with_broken_text(sql)

    def _rows(self, sql: str, keep_prepared: bool = False) -> list[Row]:
        # The authorizer sees a statement's functions only when it is prepared.
        cursor = self._cursor.execute(sql, can_cache=keep_prepared)
        rows = list(islice(cursor, self._options.max_rows + 1))
        if len(rows) > self._options.max_rows:
            raise apsw.TooBigError(f"the result has more than {self._options.max_rows:,} rows")
        return rows

    def _rows_with_broken_text(self, sql: str) -> list[Row]:
        """apsw decodes text strictly, so fetch it as hexadecimal and keep every byte."""
        names = [f"c{number}" for number in range(len(self._cursor.get_description()))]
        values = [
            f"CASE typeof({name}) WHEN 'text' THEN hex({name}) ELSE {name} END" for name in names
        ]
        rows = self._rows(
            f"WITH nightbench_result({', '.join(names)}) AS ({without_comments(sql)}) "
            f"SELECT {', '.join(values)} FROM nightbench_result"
        )
        errors = "surrogateescape" if self._encoding == "UTF-8" else "surrogatepass"
        return [
            tuple(
                bytes.fromhex(value).decode(self._encoding, errors) if type(value) is str else value
                for value in row
            )
            for row in rows
        ]

    def _prepare(self, sql: str) -> list[Row]:
        names: list[Row] = []

        def note_names_and_stop(cursor: apsw.Cursor, *_: object) -> bool:
            names.append(tuple(name for name, _ in cursor.get_description()))
            return False

        cursor = self._connection.cursor()
        cursor.exec_trace = note_names_and_stop
        with suppress(apsw.ExecTraceAbort):
            cursor.execute(sql, can_cache=False)
        return names

    def _explain(self, error: Exception) -> StatementError:
        if self._refused or isinstance(error, apsw.ReadOnlyError):
            return StatementError(REFUSED, "only reading is allowed")
        if isinstance(error, apsw.InterruptError):
            return StatementError(TIMEOUT, self._options.over_time, repeatable=False)
        if isinstance(error, MemoryError | apsw.NoMemError):
            return StatementError(TOO_LARGE, self._options.over_memory, repeatable=False)
        if isinstance(error, apsw.TooBigError) or str(error).endswith(_TOO_COMPLEX):
            return StatementError(TOO_LARGE, str(error), self.repeatable)
        if isinstance(error, apsw.BindingsError):
            return StatementError(ERROR, "the statement has a parameter, such as ? or :name")
        if isinstance(error, ValueError | apsw.ExecutionCompleteError):
            return StatementError(ERROR, "a NUL or invalid Unicode in the SQL or a column's name")
        # Other errors, such as a lock or a failing disk, may be temporary and are not cached.
        is_the_statement = isinstance(error, apsw.SQLError | apsw.MismatchError)
        return StatementError(ERROR, str(error), is_the_statement and self.repeatable)

    def _run_trusted(self, sql: str) -> None:
        self._trusted = True
        try:
            self._cursor.execute(sql)
        finally:
            self._trusted = False

    def _authorize(
        self, action: int, first: str | None, second: str | None, _schema: object, _view: object
    ) -> int:
        if action in _READING:
            return _ALLOW
        if action == _FUNCTION and second not in _FORBIDDEN_FUNCTIONS:
            if second in _UNREPEATABLE_FUNCTIONS:
                self.repeatable = False
            return _ALLOW
        if self._trusted or (action == apsw.SQLITE_PRAGMA and first in _READING_PRAGMAS):
            return _ALLOW
        self._refused = True
        return _DENY

    def _is_over_budget(self) -> bool:
        left_s, _ = signal.getitimer(signal.ITIMER_PROF)
        return 0 < left_s < self._grace_s


def open_file(path: str, options: Options) -> ReadOnlyConnection:
    try:
        return ReadOnlyConnection(_connect(Path(path)), options)
    except (apsw.Error, OSError, ValueError, MemoryError) as error:
        problem = f"cannot read {Path(path).name}: {error}"
        raise StatementError(ERROR, problem, repeatable=False) from None


def _connect(path: Path) -> apsw.Connection:
    """Open a database so that its write-ahead log is read, and no file is made beside it."""
    with path.open("rb") as file:
        uses_log = file.read(_READ_FORMAT_OFFSET + 1)[_READ_FORMAT_OFFSET:] == _WRITE_AHEAD_FORMAT
    has_log = Path(f"{path}-wal").exists()
    # With no shared index nobody has the log open, and a private index in memory does as well.
    log_is_abandoned = has_log and not Path(f"{path}-shm").exists()
    connection = apsw.Connection(
        path.as_uri() + ("?immutable=1" if uses_log and not has_log else ""),
        flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI,
        vfs="unix-none" if log_is_abandoned else None,
    )
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    connection.set_busy_timeout(LOCK_WAIT_MS)
    if log_is_abandoned:
        connection.pragma("locking_mode", "exclusive")
    return connection


def prepare_to_read(connection: apsw.Connection) -> None:
    """Set the dialect and the limits under which golds and predictions run."""
    connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
    connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
    connection.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
    # A huge sort then meets the memory cap, and cannot fill the disk.
    connection.pragma("temp_store", "memory")


def _load_virtual_tables(connection: apsw.Connection) -> None:
    """Load virtual tables now, since R-trees prepare writes that the authorizer would refuse."""
    query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage = 0"
    for (name,) in connection.execute(query).fetchall():
        with suppress(apsw.Error):  # Its module is missing, which matters only if it is queried.
            connection.execute(f"SELECT 1 FROM {quoted_name(str(name))} LIMIT 0").fetchall()
