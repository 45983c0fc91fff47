"""A versioned SQLite file that several processes may write at once."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from nightbench.errors import InputError, NightbenchError
from nightbench.formats.json_files import refuse_newer

_BUSY_TIMEOUT_S = 300
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_RESTORE = "Move it away, then restore a backup, or use `history pull` or `history import`."


class Database:
    """Keeps SQLite's rollback journal: a write-ahead log is unsafe on network file systems."""

    def __init__(self, path: Path, application_id: int, version: int, schema: Sequence[str]):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        with self._explained():
            self._db = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
        try:
            self._prepare(application_id, version, schema)
        except BaseException:
            self._db.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._db.close()

    @contextmanager
    def transaction(self, *, writing: bool = True) -> Iterator[None]:
        """All of the block's changes are stored, or none. Readers see one state throughout."""
        if self._db.in_transaction:
            yield
            return
        with self._explained():
            self._db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            with self._db:
                yield

    def damaged(self, detail: object) -> InputError:
        return InputError(f"the file is damaged ({detail})", path=self.path, remedy=_RESTORE)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._explained():
            return self._db.execute(query, values).fetchall()

    def _prepare(self, application_id: int, version: int, schema: Sequence[str]) -> None:
        if self._is_empty():
            with self.transaction():
                if self._is_empty():  # Another process may have been quicker.
                    for statement in schema:
                        self._rows(statement)
                    self._rows(f"PRAGMA application_id = {application_id}")
                    self._rows(f"PRAGMA user_version = {version}")
        refuse_newer(self._version(), version, self.path)
        if self._rows("PRAGMA application_id")[0][0] != application_id:
            raise InputError(
                "this database is not Nightbench's",
                path=self.path,
                remedy="Move it away, or point NIGHTBENCH_HOME at another folder.",
            )
        if self._version() < version:
            with self.transaction():
                if self._version() < version:  # Another process may have been quicker.
                    self._upgrade()
                    self._rows(f"PRAGMA user_version = {version}")

    def _upgrade(self) -> None:
        """Bring a file of an earlier version up to date, within one transaction."""
        raise self.damaged("it has no version")

    def _version(self) -> int:
        return int(self._rows("PRAGMA user_version")[0][0])

    def _is_empty(self) -> bool:
        return not self._rows("SELECT 1 FROM sqlite_master") and self._version() == 0

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _DAMAGE:
                raise self.damaged(error) from None
            remedy = (
                "Wait for the process that holds it, or end it."
                if code == sqlite3.SQLITE_BUSY
                else "Check that the disk has room and that you may write there."
            )
            raise NightbenchError(str(error), path=self.path, remedy=remedy) from None
