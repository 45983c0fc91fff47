"""The history's SQLite file. Series, points and events are indexes into its entries."""

import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from nightbench.history.findings import Finding, Reference
from nightbench.history.records import (
    BACKFILL_JOB,
    IMPORTED_WORKLOAD,
    Decision,
    Entry,
    Event,
    Point,
    Ratios,
    Run,
    in_series_order,
    series_of,
)
from nightbench.history.store import series_index
from nightbench.history.store.masking import Scrubber
from nightbench.history.store.packing import (
    UNPACKING_ERRORS,
    Kind,
    PlainRow,
    Revised,
    kind_of,
    machine_id,
    pack,
    revision,
    to_json,
    unpack,
)
from nightbench.model import Series
from nightbench.runtime.machine import Machine

FORMAT_VERSION = 3
_APPLICATION_ID = int.from_bytes(b"NBhi")
_SCHEMA = [
    # A changed record gets a new number, so that an export can ask for all after the last it saw.
    """CREATE TABLE records (number INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL,
       id TEXT NOT NULL, run_id TEXT, content TEXT NOT NULL, UNIQUE (kind, id))""",
    "CREATE INDEX records_by_run ON records (run_id)",
    "CREATE TABLE runs (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE)",
    *series_index.SCHEMA,
    series_index.RATIOS_SCHEMA,
    """CREATE TABLE assets (name TEXT PRIMARY KEY, last_run_time REAL NOT NULL, title TEXT)
       WITHOUT ROWID""",
    """CREATE TABLE events (run_id TEXT NOT NULL, time REAL NOT NULL, asset TEXT NOT NULL,
       benchmark TEXT, message TEXT NOT NULL)""",
]
_NOTE_ASSET = """INSERT INTO assets VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE SET
    last_run_time = max(last_run_time, excluded.last_run_time),
    title = coalesce(excluded.title, title)"""


class Change(NamedTuple):
    number: int
    kind: Kind
    id: str


class History(series_index.SeriesIndex):
    """The history of one home, as a context manager. It masks secrets before storing them."""

    def __init__(self, home: Path) -> None:
        super().__init__(home / "history.sqlite", _APPLICATION_ID, FORMAT_VERSION, _SCHEMA)
        self._scrub = Scrubber()
        self._machines: dict[str, Machine] = {}

    def save_run(self, run: Run) -> None:
        """Add a run, or replace the one with its id."""
        with self.transaction():
            self._rows("INSERT OR IGNORE INTO runs (id) VALUES (?)", run.id)
            self._put("run", pack(self._scrub(run), self._refer))

    def merge(self, record: Revised) -> bool:
        """Store a record unless a copy at least as new is here. Return whether it was stored."""
        with self.transaction():
            known = self.find(kind_of(record), record.id)
            if known is not None and revision(known) >= revision(record):
                return False
            if isinstance(record, Run):
                self.save_run(record)
            elif isinstance(record, Ratios):  # It holds nothing but ids and numbers.
                self._put("ratios", pack(record, self._refer))
                self._add_ratios(record)
            else:
                self._put(kind_of(record), pack(self._scrub(record), self._refer))
        return True

    def record(self, run: Run, entry: Entry, rows: Sequence[PlainRow] = ()) -> bool:
        """Add an entry, and its run if that is new. Return False if it was here already.

        ``rows`` are further measurements of it, for an import that has too many to make objects.
        """
        with self.transaction():
            if self.has("entry", entry.id):
                return False
            if not self.has("run", run.id):
                self.save_run(run)
            run, entry = self._scrub(run), self._scrub(entry)
            rows, content = self._scrub.rows(rows), pack(entry, self._refer)
            content["outcome"]["measurements"] += rows
            self._put("entry", content, run.id)
            ((run_number,),) = self._rows("SELECT number FROM runs WHERE id = ?", run.id)
            self._add_points(run_number, entry, run, rows)
            if entry.workload != IMPORTED_WORKLOAD:
                whole_at = -math.inf if entry.is_partial else run.time.timestamp()
                self._rows(_NOTE_ASSET, entry.name, whole_at, entry.title)
            failures = [(failure.benchmark, failure.message) for failure in entry.outcome.failures]
            self._db.executemany(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?)",
                [
                    (run.id, run.time.timestamp(), entry.name, *failure)
                    for failure in (failures if entry.error is None else [(None, entry.error)])
                ],
            )
        return True

    def conclude(self, run: Run) -> None:
        """Set a run's status from its entries so far."""
        with self.transaction():
            failed = any(entry.failed for entry in self.entries(run.id))
            self.merge(run.model_copy(update={"status": "failed" if failed else "passed"}))

    def has(self, kind: Kind, record_id: str) -> bool:
        return bool(self._rows("SELECT 1 FROM records WHERE kind = ? AND id = ?", kind, record_id))

    def find(self, kind: Kind, record_id: str) -> Any:
        """Return the record, or None."""
        found = self._select(kind, "kind = ? AND id = ?", kind, record_id)
        return found[0] if found else None

    def run(self, run_id: str) -> Run | None:
        run: Run | None = self.find("run", run_id)
        return run

    def runs(self) -> list[Run]:
        """Return them oldest first."""
        return self._in_time_order("run")

    def last_baseline_run(self) -> Run | None:
        """Return the latest run with a commit that measured the baseline branch as it then was."""
        now = datetime.now(UTC)
        runs = (run for run in reversed(self.runs()) if run.time <= now and run.job != BACKFILL_JOB)
        return next((run for run in runs if run.feeds_baseline and run.commit), None)

    def has_trailers(self) -> bool:
        query = """SELECT 1 FROM records WHERE kind = 'run' AND instr(content, '"accepts":[{')"""
        return bool(self._rows(f"{query} LIMIT 1"))

    def entries(self, run_id: str) -> list[Entry]:
        """Return them oldest first."""
        entries = self._select("entry", "run_id = ?", run_id)
        return sorted(entries, key=lambda entry: (entry.time, entry.repeat, entry.id))

    def entry_heads(self, run_id: str) -> list[tuple[str, str, bool]]:
        """Return each entry's id, name and whether it is an error, without reading its results."""
        rows = self._rows("SELECT content FROM records WHERE run_id = ?", run_id)
        try:
            heads = [json.loads(content) for (content,) in rows]
            heads.sort(key=lambda head: (head["time"], head["repeat"], head["id"]))
            return [(head["id"], head["name"], head["error"] is not None) for head in heads]
        except UNPACKING_ERRORS:
            raise self.damaged("a record of the kind entry cannot be read") from None

    def has_entries(self, run_id: str) -> bool:
        return bool(self._rows("SELECT 1 FROM records WHERE run_id = ? LIMIT 1", run_id))

    def measuring_machines(self, run: Run) -> dict[str, Machine]:
        """Return where each series was measured, by its key, if its measurement says."""
        entries = self._select("entry", """run_id = ? AND instr(content, '"machine":"')""", run.id)
        return {
            series_of(measurement, entry, run).key: measurement.machine
            for entry in entries
            for measurement in entry.outcome.measurements
            if measurement.machine
        }

    def findings(self) -> list[Finding]:
        """Return the stored causes, oldest first, with their regressions in every state."""
        return self._in_time_order("finding")

    def references(self) -> list[Reference]:
        return self._in_time_order("reference")

    def ratios(self) -> list[Ratios]:
        return self._in_time_order("ratios")

    def decisions(self) -> list[Decision]:
        """Return every decision, oldest first, the undone ones included."""
        return self._in_time_order("decision")

    def events(self) -> list[Event]:
        """Return them oldest first."""
        rows = self._rows(
            """SELECT events.*, title FROM events LEFT JOIN assets ON asset = name
               ORDER BY time, run_id, asset, benchmark"""
        )
        return [Event(run, datetime.fromtimestamp(time, UTC), *rest) for run, time, *rest in rows]

    def ran_again(self, event: Event) -> bool:
        """True if the event's asset reported as a whole in a later run."""
        query = "SELECT 1 FROM assets WHERE name = ? AND last_run_time > ?"
        return bool(self._rows(query, event.asset, event.time.timestamp()))

    def assets(self) -> list[str]:
        """Return the names of the assets that ever reported."""
        return [name for (name,) in self._rows("SELECT name FROM assets")]

    def points(self, series: Series) -> list[Point]:
        """Return a point for each run, in the order of commits, in the stored series' unit."""
        stored, numbers = self.find_series(series), self.run_numbers()
        values = self.numbered_points(stored.number) if stored else {}
        runs = [run for run in in_series_order(self.runs()) if numbers[run.id] in values]
        return [Point(run.id, values[numbers[run.id]]) for run in runs]

    def run_numbers(self) -> dict[str, int]:
        return dict(self._rows("SELECT id, number FROM runs"))

    def changes(self, after: int = 0) -> list[Change]:
        """Return the records that were added or changed after the one with this number."""
        query = "SELECT number, kind, id FROM records WHERE number > ? ORDER BY number"
        return [Change(*row) for row in self._rows(query, after)]

    def last_change(self) -> int:
        """Return a number that grows whenever a record is added or changed."""
        return int(self._rows("SELECT coalesce(max(number), 0) FROM records")[0][0])

    def size_of_changes(self, after: int, at_most: int) -> int:
        """Return the length of the changed records in characters, counting up to ``at_most``."""
        size = 0
        with self._explained():
            query = "SELECT length(content) FROM records WHERE number > ?"
            for (length,) in self._db.execute(query, (after,)):
                if (size := size + length) >= at_most:
                    break
        return size

    def packed(self, change: Change) -> str:
        """Return the record as it is stored."""
        query = "SELECT content FROM records WHERE kind = ? AND id = ?"
        return str(self._rows(query, change.kind, change.id)[0][0])

    def _upgrade(self) -> None:
        if self._version() < 2:
            try:
                self._upgrade_series()
            except UNPACKING_ERRORS:
                raise self.damaged("a series cannot be read") from None
            self._rows("ALTER TABLE assets ADD COLUMN title TEXT")
        self._rows(series_index.RATIOS_SCHEMA)

    def _in_time_order(self, kind: Kind) -> list[Any]:
        return sorted(
            self._select(kind, "kind = ?", kind), key=lambda record: (record.time, record.id)
        )

    def _put(self, kind: Kind, content: dict[str, Any], run_id: str | None = None) -> None:
        self._rows(
            "INSERT OR REPLACE INTO records (kind, id, run_id, content) VALUES (?, ?, ?, ?)",
            *(kind, content["id"], run_id, to_json(content)),
        )

    def _refer(self, machine: Machine) -> str:
        reference = machine_id(machine)
        if not self.has("machine", reference):
            self._rows(
                "INSERT INTO records (kind, id, content) VALUES ('machine', ?, ?)",
                *(reference, to_json(machine.model_dump())),
            )
        return reference

    def machine(self, reference: str) -> Machine:
        if reference not in self._machines:
            self._machines[reference] = self.find("machine", reference)
        return self._machines[reference]

    def _select(self, kind: Kind, condition: str, *values: object) -> list[Any]:
        rows = self._rows(f"SELECT content FROM records WHERE {condition}", *values)
        try:
            return [unpack(kind, json.loads(content), self.machine) for (content,) in rows]
        except UNPACKING_ERRORS:
            raise self.damaged(f"a record of the kind {kind} cannot be read") from None
