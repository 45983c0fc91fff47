"""Runs predictions on a gold's generated databases. Used inside workers only.

Preparing a statement costs five times as much as running it on a few rows. So all databases with
one schema are read through one connection, whose file lives in memory and is swapped between runs.
SQLite takes that for a write by another process: it reads the rows anew, and keeps the statement.
"""

import math
import signal
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import apsw

from nightbench.reward.comparison import Row
from nightbench.reward.databases import DatabaseVersion
from nightbench.reward.execution.connection import ReadOnlyConnection, StatementError, open_file
from nightbench.reward.execution.protocol import GENERATION_CPU_S, Options
from nightbench.reward.generation.conditions import Condition, added_conditions
from nightbench.reward.generation.store import (
    PAGE_BYTES,
    Generated,
    GeneratedDatabase,
    Store,
    is_blank,
)

if TYPE_CHECKING:
    from nightbench.reward.generation.schema import Schema

_VFS_NAME = "nightbench-generated"
_KEPT_CONNECTIONS, _KEPT_SCHEMAS = 32, 4
_READING_SCHEMA = Options(timeout_s=30)
_ADDED_SHARE = 0.25
"""The most databases for a prediction's own constants, as a share of those for the gold."""

Difference = tuple[int, list[Row], list[Row]]
"""A generated database's number, and the gold's and the prediction's rows on it."""


class _MemoryFiles(apsw.VFS):
    """A file system for SQLite in which every database is the read-only file ``pages``.

    The methods' names are those of apsw. The object also serves as the open file.
    """

    def __init__(self) -> None:
        super().__init__(_VFS_NAME, base="")
        self.pages: list[bytes] = []

    def xOpen(self, name: Any, flags: list[int]) -> Any:  # noqa: N802
        flags[1] = flags[0]
        return self

    def xAccess(self, pathname: str, flags: int) -> bool:  # noqa: N802
        return False

    def xRead(self, amount: int, offset: int) -> bytes:  # noqa: N802
        start = offset % PAGE_BYTES
        return self.pages[offset // PAGE_BYTES][start : start + amount]

    def xFileSize(self) -> int:  # noqa: N802
        return len(self.pages) * PAGE_BYTES

    def xFileControl(self, operation: int, pointer: int) -> bool:  # noqa: N802
        return False

    def xSectorSize(self) -> int:  # noqa: N802
        return PAGE_BYTES

    def xDeviceCharacteristics(self) -> int:  # noqa: N802
        return 0

    def xClose(self) -> None:  # noqa: N802
        pass


class ExtraDatabases:
    """The generated databases of one gold at a time.

    Args:
        unlock: Ends the worker's own transaction on the real database, before it is opened again.
    """

    def __init__(self, options: Options, home: str, unlock: Callable[[], None]) -> None:
        self._unlock = unlock
        self._options = options
        self._count = options.extra_databases or options.empty_gold_databases
        self._store = Store(home, self._count)
        self._files = _MemoryFiles()
        self._connect = lru_cache(_KEPT_CONNECTIONS)(self._new_connection)
        self.generated = Generated("", [])

    @property
    def gives_rows(self) -> bool:
        return not all(is_blank(expected.rows) for _, expected in self.generated.databases)

    def contents(self, prediction: str) -> list[bytes]:
        databases = self.generated.databases + self.for_prediction(prediction)
        return [b"".join(pages) for pages, _ in databases]

    def load(self, database: DatabaseVersion, gold: str, real_rows: int, repeatable: bool) -> None:
        """Load a gold's databases from the cache, or generate them."""
        self._database, self._gold = database, gold
        self._real_rows, self._repeatable = real_rows, repeatable
        self.generated = self._load([], self._count)

    def for_prediction(self, sql: str) -> list[GeneratedDatabase]:
        """Return further databases that test the constants which the prediction adds, if any."""
        added = added_conditions(sql, self._gold)
        return self._load(added, math.ceil(self._count * _ADDED_SHARE)).databases if added else []

    def _load(self, added: list[Condition], count: int) -> Generated:
        database, gold = self._database, self._gold
        generated = self._store.load(database, gold, added)
        if generated is None:
            self._unlock()
            generated = _generate(database, gold, count, self._real_rows, added)
            self._store.save(database, gold, added, generated)
        if not added:
            self._files.pages = generated.databases[0].pages
            self._connection = self._connect(generated.schema_hash)
        if not self._repeatable:  # The gold may read the clock, so its stored rows may be old.
            for number, (pages, expected) in enumerate(generated.databases):
                self._files.pages = pages
                now = expected._replace(rows=self._connection.run(gold))
                generated.databases[number] = generated.databases[number]._replace(expected=now)
        return generated

    def first_difference(
        self, sql: str, databases: list[GeneratedDatabase], first_number: int = 1
    ) -> Difference | None:
        """Run a prediction on each database until its rows are not the gold's.

        All of these runs together have the time budget of one statement.
        """
        files, fetch = self._files, self._connection.fetch_again
        mode, tolerance = self._options.mode, self._options.float_tolerance

        def run_on_each(sql: str) -> Difference | None:
            for number, (files.pages, expected) in enumerate(databases, first_number):
                rows = fetch(sql)
                if rows != expected.rows and not expected.accepts(rows, mode, tolerance):
                    return number, expected.rows, rows
            return None

        try:
            return self._connection.within_limits(run_on_each, sql)
        except StatementError as failure:
            message = f"on a generated database: {failure.message}"
            raise StatementError(failure.status, message, failure.repeatable) from None

    def _new_connection(self, schema_hash: str) -> ReadOnlyConnection:
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        connection = apsw.Connection(f"file:/{schema_hash}?nolock=1", flags, _VFS_NAME)
        return ReadOnlyConnection(connection, self._options)


def _generate(
    database: DatabaseVersion, gold: str, count: int, real_rows: int, added: list[Condition]
) -> Generated:
    # Importing sqlglot takes longer than scoring a batch, and cached databases do not need it.
    from nightbench.reward.generation.selection import generate

    connection = open_file(database[0], _READING_SCHEMA)

    def query(sql: str) -> list[Row]:
        try:
            return connection.run(sql)
        finally:  # Each statement stops the timer.
            signal.setitimer(signal.ITIMER_PROF, GENERATION_CPU_S)

    try:
        return generate(_schema(database), query, gold, count, real_rows, added)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        connection.close()


@lru_cache(_KEPT_SCHEMAS)
def _schema(database: DatabaseVersion) -> "Schema":
    from nightbench.reward.generation.schema import read_schema

    connection = open_file(database[0], _READING_SCHEMA)
    try:
        return read_schema(connection.run)
    finally:
        connection.close()
