"""``investigations.sqlite``: a cache of finished comparisons, so that a night can resume."""

import json
import time
from collections.abc import Iterable, Mapping
from typing import Any

from nightbench.history.findings import StoredRegression, save_finding, suspicion
from nightbench.history.store.database import Database
from nightbench.history.store.history import History

FILE = "investigations.sqlite"
FORMAT_VERSION = 3
_APPLICATION_ID = int.from_bytes(b"NBin")
_SCHEMA = [
    "CREATE TABLE steps (key TEXT PRIMARY KEY, time REAL NOT NULL, content TEXT NOT NULL)",
    "CREATE TABLE answered (key TEXT PRIMARY KEY) WITHOUT ROWID",
]
_KEPT_S = 30 * 24 * 3600


class InvestigationCache(Database):
    """Deleting it loses nothing but time: what it held is measured again."""

    def __init__(self, history: History) -> None:
        self._history = history
        super().__init__(history.path.with_name(FILE), _APPLICATION_ID, FORMAT_VERSION, _SCHEMA)

    def get(self, key: str) -> Any:
        """Return what was stored under the key, or None."""
        rows = self._rows("SELECT content FROM steps WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def put(self, contents: Mapping[str, object]) -> None:
        with self.transaction():
            for key, content in contents.items():
                row = (key, time.time(), json.dumps(content))
                self._rows("INSERT OR REPLACE INTO steps VALUES (?, ?, ?)", *row)

    def prune(self) -> None:
        self._rows("DELETE FROM steps WHERE time < ?", time.time() - _KEPT_S)

    def is_done(self, key: str) -> bool:
        """True if the investigation with this key has run to its end."""
        return bool(self._rows("SELECT 1 FROM answered WHERE key = ?", key))

    def mark_done(self, keys: Iterable[str]) -> None:
        with self.transaction():
            for key in keys:
                self._rows("INSERT OR IGNORE INTO answered VALUES (?)", key)

    def _upgrade(self) -> None:
        """Version 2 kept the commits that were not cleared. They move into the history."""
        if self._version() != 2:
            return
        history = self._history
        with history.transaction():
            by_id = {series.id: series for series in history.series()}
            runs = {run.commit: run.id for run in history.runs()}
            for series_id, commit, reason in self._rows("SELECT * FROM doubts"):
                if (series := by_id.get(series_id)) and commit in runs:
                    suspected = StoredRegression(
                        series_id=series.id,
                        label=series.label,
                        good_run_id=runs[commit],
                        run_id=runs[commit],
                        change=0,
                        opens=False,
                    )
                    save_finding(history, suspicion(series.testbed, reason), [suspected])
        self._rows("DROP TABLE doubts")
