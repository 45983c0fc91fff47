"""The finished steps of investigations, so that none is taken twice, even after ``kill -9``."""

import json
import time
from pathlib import Path
from typing import Any

from nightbench.history.store.database import Database

FILE = "investigations.sqlite"
FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"NBin")
_DOUBTS = """CREATE TABLE doubts
    (series TEXT PRIMARY KEY, commit_id TEXT NOT NULL, reason TEXT NOT NULL)"""
_SCHEMA = [
    "CREATE TABLE steps (key TEXT PRIMARY KEY, time REAL NOT NULL, content TEXT NOT NULL)",
    "CREATE TABLE answered (key TEXT PRIMARY KEY) WITHOUT ROWID",
    _DOUBTS,
]
_STEPS_KEPT_S = 30 * 24 * 3600


class Notebook(Database):
    def __init__(self, home: Path) -> None:
        super().__init__(home / FILE, _APPLICATION_ID, FORMAT_VERSION, _SCHEMA)

    def step(self, key: str) -> Any:
        """What it gave, or None if it is still to be taken."""
        rows = self._rows("SELECT content FROM steps WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def note_step(self, key: str, content: object) -> None:
        row = (key, time.time(), json.dumps(content))
        self._rows("INSERT OR REPLACE INTO steps VALUES (?, ?, ?)", *row)

    def forget_old_steps(self) -> None:
        self._rows("DELETE FROM steps WHERE time < ?", time.time() - _STEPS_KEPT_S)

    def is_answered(self, key: str) -> bool:
        return bool(self._rows("SELECT 1 FROM answered WHERE key = ?", key))

    def note_answered(self, keys: list[str]) -> None:
        with self.transaction():
            for key in keys:
                self._rows("INSERT OR IGNORE INTO answered VALUES (?)", key)

    def doubts(self) -> dict[str, tuple[str, str]]:
        """For each series, the commit that was not cleared, and why."""
        rows = self._rows("SELECT series, commit_id, reason FROM doubts")
        return {series: (commit, reason) for series, commit, reason in rows}

    def note_doubt(self, series_ids: list[str], commit: str, reason: str | None) -> None:
        """None ends it."""
        with self.transaction():
            for series in series_ids:
                self._rows("DELETE FROM doubts WHERE series = ?", series)
                if reason:
                    self._rows("INSERT INTO doubts VALUES (?, ?, ?)", series, commit, reason)

    def _upgrade(self) -> None:
        self._rows(_DOUBTS)
