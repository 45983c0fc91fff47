"""Rebuilds the records of a history from an export."""

import json
import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from nightbench.errors import InputError
from nightbench.formats.json_files import refuse_newer
from nightbench.formats.rows import Row
from nightbench.formats.tables import read_table
from nightbench.history.exchange.archive import Archive, WaitingEntry
from nightbench.history.exchange.table import FORMAT_VERSION, RECORD, Cells
from nightbench.history.findings import Finding, Reference
from nightbench.history.records import Decision, Entry
from nightbench.history.store.packing import (
    UNPACKING_ERRORS,
    Kind,
    measurement_fields,
    to_json,
    unpack,
)
from nightbench.model import Measurement
from nightbench.progress import OnProgress, ignore_progress
from nightbench.runtime.machine import Machine

_WHOLE_REMEDY = f"Export again, or delete the column {RECORD} to import the rows as they are."
_SPREADSHEET_ROUNDING = 0.01
_PROGRESS_ROWS = 10_000
_NOTES: tuple[Kind, ...] = ("decision", "finding", "reference")


def read_archive(path: Path, on_progress: OnProgress = ignore_progress) -> Archive:
    """The rows may be in any order."""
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
        self._notes: list[Decision | Finding | Reference] = []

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
    """An edit to the plain column must not pass unnoticed."""
    if row.has("value") and not math.isclose(
        row.number("value"), measurement.value, rel_tol=_SPREADSHEET_ROUNDING, abs_tol=1e-9
    ):
        raise row.error(f"the value was changed from {measurement.value}", _WHOLE_REMEDY)
