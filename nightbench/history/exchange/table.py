"""The history as one table: a row for each measurement, from which it can be rebuilt.

The plain columns are for people. ``nightbench_record`` holds the exact data: the row's own, and
that of its entry, run and machine in the first row that needs them.
"""

from collections.abc import Iterator
from typing import Any

from nightbench.history.records import Entry, Run, testbed_of
from nightbench.history.store.history import History
from nightbench.history.store.packing import (
    machine_id,
    pack,
    to_json,
)
from nightbench.model import Measurement
from nightbench.runtime.machine import Machine

FORMAT_VERSION = 2
RECORD = "nightbench_record"
COLUMNS = (
    *("name", "metric", "value", "unit", "time", "commit", "branch", "testbed", "parameters"),
    *("lower_is_better", "kind", "message", "run", RECORD),
)
Cells = dict[str, Any]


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


def _entry_rows(entry: Entry, packed: Cells, run: Run) -> list[tuple[Cells, Cells]]:
    measurements = packed["outcome"].pop("measurements")
    rows: list[tuple[Cells, Cells]] = [
        (_measurement_cells(each, run), {"of": entry.id, "at": at, "measurement": measurements[at]})
        for at, each in enumerate(entry.outcome.measurements)
    ]
    failures = [(each.benchmark, each.message) for each in entry.outcome.failures]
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
