"""Exports the history as a table, and adds records from an export or from MongoDB to a history.

An export has one row for each measurement. The plain columns are for people. ``nightbench_record``
holds the exact data: the row's own, and that of its entry, run and machine in the first row that
needs them.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path
from nightbench.formats.json_files import refuse_newer
from nightbench.formats.rows import Row
from nightbench.formats.tables import read_table, write_csv
from nightbench.history.findings import Finding, Reference
from nightbench.history.records import Decision, Entry, Ratios, Run, testbed_of
from nightbench.history.store.history import History
from nightbench.history.store.packing import (
    UNPACKING_ERRORS,
    Kind,
    machine_id,
    measurement_fields,
    pack,
    to_json,
    unpack,
)
from nightbench.model import Measurement
from nightbench.progress import OnProgress, ignore_progress
from nightbench.runtime.machine import Machine

FORMAT_VERSION = 3
RECORD = "nightbench_record"
COLUMNS = (
    *("name", "metric", "value", "unit", "time", "commit", "branch", "testbed", "parameters"),
    *("lower_is_better", "kind", "message", "run", RECORD),
)
Cells = dict[str, Any]
_PARQUET_GROUP_ROWS = 50_000
_WHOLE_REMEDY = f"Export again, or delete the column {RECORD} to import the rows as they are."
_SPREADSHEET_ROUNDING = 0.01
_PROGRESS_ROWS = 10_000
_NOTES: tuple[Kind, ...] = ("decision", "finding", "reference", "ratios")


@dataclass
class Added:
    """How many records of each kind were new to the history."""

    runs: int = 0
    measurements: int = 0
    failures: int = 0
    decisions: int = 0
    findings: int = 0
    updated_runs: int = 0
    """Known runs that were given their commit's date, their repository or a failure."""

    def as_json(self) -> dict[str, int]:
        rare = ("findings", "updated_runs")
        return {name: n for name, n in vars(self).items() if n or name not in rare}

    def include(self, other: "Added") -> None:
        for name, number in vars(other).items():
            setattr(self, name, getattr(self, name) + number)

    def count_entry(self, entry: Entry) -> None:
        self.measurements += len(entry.outcome.measurements)
        self.failures += len(entry.outcome.failures) + (entry.error is not None)


class WaitingEntry(NamedTuple):
    """An entry that is parsed only when it is stored, since years of them fit only as text."""

    time: datetime
    load: Callable[[], Entry]


@dataclass
class Archive:
    """Records from an export or from MongoDB, ready to be added to a history."""

    runs: dict[str, Run] = field(default_factory=dict)
    entries: list[WaitingEntry] = field(default_factory=list)
    notes: list[Decision | Finding | Reference | Ratios] = field(default_factory=list)
    """What people and investigations said about the runs."""

    def add_to(self, history: History, on_progress: OnProgress = ignore_progress) -> Added:
        added = Added()
        with history.transaction():
            added.runs = sum(history.merge(run) for run in self.runs.values())
            for done, waiting in enumerate(sorted(self.entries, key=lambda item: item.time), 1):
                entry = waiting.load()
                if history.record(self.runs[entry.run_id], entry):
                    added.count_entry(entry)
                on_progress(done, len(self.entries))
            new = [note for note in self.notes if history.merge(note)]
        added.decisions = sum(isinstance(note, Decision) for note in new)
        added.findings = sum(isinstance(note, Finding) for note in new)
        return added


def archive_rows(history: History) -> Iterator[Cells]:
    written: set[str] = set()
    unwritten: dict[str, object] = {}

    def refer(machine: Machine) -> str:
        if (reference := machine_id(machine)) not in written:
            written.add(reference)
            unwritten[reference] = machine.model_dump()
        return reference

    def finish(cells: Cells, record: Cells) -> Cells:
        record = {"version": FORMAT_VERSION, **record}
        if unwritten:
            record["machines"] = dict(unwritten)
            unwritten.clear()
        return dict.fromkeys(COLUMNS) | cells | {RECORD: to_json(record)}

    for run in history.runs():
        shared = {"time": run.time.isoformat(), "run": run.id}
        shared |= run.model_dump(include={"commit", "branch", "testbed"})
        rows = [
            row
            for entry in history.entries(run.id)
            for row in _entry_rows(entry, pack(entry, refer), run)
        ] or [({"kind": "run"}, {})]
        rows[0][1]["run"] = pack(run, refer)
        yield from (finish(shared | cells, record) for cells, record in rows)
    for decision in history.decisions():
        cells = {
            "kind": decision.kind,
            "time": decision.time.isoformat(),
            "message": decision.reason,
        }
        yield finish(cells, {"decision": decision.model_dump()})
    for finding in history.findings():
        cells = {"kind": "finding", "time": finding.time.isoformat(), "message": finding.summary}
        yield finish(cells, {"finding": finding.model_dump()})
    for held in history.references():
        cells = {"kind": "reference", "time": held.time.isoformat(), "message": held.reason}
        yield finish(cells, {"reference": held.model_dump()})
    for ratios in history.ratios():
        cells = {"kind": "ratios", "time": ratios.time.isoformat(), "run": ratios.run_id}
        yield finish(cells, {"ratios": ratios.model_dump()})


def _entry_rows(entry: Entry, packed: Cells, run: Run) -> list[tuple[Cells, Cells]]:
    measurements = packed["outcome"].pop("measurements")
    rows: list[tuple[Cells, Cells]] = [
        (_measurement_cells(item, run), {"of": entry.id, "at": at, "measurement": measurements[at]})
        for at, item in enumerate(entry.outcome.measurements)
    ]
    failures = [(failure.benchmark, failure.message) for failure in entry.outcome.failures]
    failures += [] if entry.error is None else [(entry.name, entry.error)]
    rows += [({"kind": "failure", "name": name, "message": text}, {}) for name, text in failures]
    rows = rows or [({"kind": "step", "name": entry.name}, {})]
    rows[0][1].update(entry=packed, measurements=len(measurements))
    return rows


def _measurement_cells(measurement: Measurement, run: Run) -> Cells:
    return {
        "kind": "measurement",
        "name": measurement.benchmark,
        "metric": measurement.metric,
        "value": measurement.value,
        "unit": measurement.unit,
        "testbed": testbed_of(measurement, run),
        "parameters": to_json(measurement.parameters),
        "lower_is_better": measurement.lower_is_better,
        "message": measurement.warning,
    }


def export_history(history: History, path: Path) -> int:
    """Write the history in the format that the suffix names. Return the measurement count."""
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise InputError(
            "the name tells no format", path=path, remedy="End it in .csv, .jsonl or .parquet."
        )
    measurements = 0

    def counted() -> Iterator[Cells]:
        nonlocal measurements
        for row in archive_rows(history):
            measurements += row["kind"] == "measurement"
            yield row

    write(path, counted())
    return measurements


def _write_csv(path: Path, rows: Iterator[Cells]) -> None:
    write_csv(path, COLUMNS, (list(row.values()) for row in rows))


def _write_json_lines(path: Path, rows: Iterator[Cells]) -> None:
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def _write_parquet(path: Path, rows: Iterator[Cells]) -> None:
    import pyarrow
    import pyarrow.parquet

    types = {"value": pyarrow.float64(), "lower_is_better": pyarrow.bool_()}
    schema = pyarrow.schema([(name, types.get(name, pyarrow.string())) for name in COLUMNS])
    with (
        atomic_path(path) as temporary,
        pyarrow.parquet.ParquetWriter(temporary, schema, compression="zstd") as writer,
    ):
        while group := list(islice(rows, _PARQUET_GROUP_ROWS)):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))


_WRITERS: dict[str, Callable[[Path, Iterator[Cells]], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": _write_parquet,
}


def read_archive(path: Path, on_progress: OnProgress = ignore_progress) -> Archive:
    """Read an export, whose rows may be in any order."""
    parts = _Parts()
    for done, row in enumerate(read_table(path, {RECORD: [], "value": []}, [RECORD]), 1):
        if done % _PROGRESS_ROWS == 0:
            on_progress(done, None)
        try:
            parts.add(row)
        except InputError:
            raise
        except UNPACKING_ERRORS:
            raise row.error(f"{RECORD} is damaged", _WHOLE_REMEDY) from None
    try:
        return parts.assemble()
    except UNPACKING_ERRORS:
        raise InputError(
            "rows of this export are missing or damaged", path=path, remedy=_WHOLE_REMEDY
        ) from None


class _Parts:
    def __init__(self) -> None:
        self._machines: dict[str, Machine] = {}
        self._runs: list[Cells] = []
        self._entries: dict[str, tuple[Cells, int]] = {}
        self._measurements: dict[str, dict[int, str]] = defaultdict(dict)
        self._notes: list[Decision | Finding | Reference | Ratios] = []

    def add(self, row: Row) -> None:
        record = json.loads(row.text(RECORD))
        refuse_newer(record["version"], FORMAT_VERSION, row.file.path, row.place)
        for reference, machine in record.get("machines", {}).items():
            self._machines[reference] = Machine.model_validate(machine)
        if "run" in record:
            self._runs.append(record["run"])
        if "entry" in record:
            self._entries[record["entry"]["id"]] = record["entry"], record["measurements"]
        for kind in _NOTES:
            if kind in record:
                self._notes.append(unpack(kind, record[kind], self._machines.__getitem__))
        if "measurement" in record:
            self._measurements[record["of"]][record["at"]] = to_json(record["measurement"])
            fields = measurement_fields(record["measurement"]) | {"machine": None}
            _check_value(row, Measurement.model_validate(fields))

    def assemble(self) -> Archive:
        look_up = self._machines.__getitem__
        runs = [unpack("run", content, look_up) for content in self._runs]
        archive = Archive({run.id: run for run in runs}, notes=self._notes)
        for entry_id, (content, count) in self._entries.items():
            found = self._measurements.pop(entry_id, {})
            measurements = f"[{','.join(found[at] for at in range(count))}]"
            load = partial(_load_entry, content, measurements, look_up)
            entry = load()  # A damaged one must show before anything is stored.
            if entry.run_id not in archive.runs:
                raise LookupError("an entry refers to a run that is missing")
            archive.entries.append(WaitingEntry(entry.time, load))
        if self._measurements:
            raise LookupError("a row refers to one that is missing")
        return archive


def _load_entry(content: Cells, measurements: str, look_up: Callable[[str], Machine]) -> Entry:
    outcome = content["outcome"] | {"measurements": json.loads(measurements)}
    entry: Entry = unpack("entry", content | {"outcome": outcome}, look_up)
    return entry


def _check_value(row: Row, measurement: Measurement) -> None:
    """Refuse a row whose plain value was edited, since the edit would otherwise be ignored."""
    if row.has("value") and not math.isclose(
        row.number("value"), measurement.value, rel_tol=_SPREADSHEET_ROUNDING, abs_tol=1e-9
    ):
        raise row.error(f"the value was changed from {measurement.value}", _WHOLE_REMEDY)
