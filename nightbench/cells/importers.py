"""Reads the table of ``cells sweep`` into the history."""

import re
from datetime import UTC, datetime

from nightbench.formats.messages import count
from nightbench.formats.tables import read_table
from nightbench.history.importers.results import Importer, ResultFile, Results

_REQUIRED = ["worker_cores", "input_row_count", "success", "duration"]
_COLUMNS = dict.fromkeys([*_REQUIRED, "output_path", "engine", "error"], ())
_LONGEST_S = 1e300
_SWEEP_START = re.compile(r"(?:run=|results-)(\d{8}-\d{6})")


def _read(file: ResultFile) -> list[Results]:
    runs: dict[datetime | None, Results] = {}
    for row in read_table(file.path, _COLUMNS, _REQUIRED):
        started = _sweep_start(row.text("output_path")) or _sweep_start(file.path.name)
        results = runs.setdefault(started, Results("cells sweep", started))
        cores, rows = row.integer("worker_cores"), row.integer("input_row_count")
        if not row.boolean("success"):
            cause = row.text("error") or "the job failed"
            results.fail("cells.sweep", f"{rows:,} rows on {count(cores, 'core')}: {cause}")
        elif 0 <= (duration := row.number("duration")) < _LONGEST_S:
            engine = {"engine": row.text("engine")} if row.has("engine") else {}
            parameters = {"cores": cores, "rows": rows}
            results.add(
                "cells.sweep", "wall_time", "s", [duration], parameters={**parameters, **engine}
            )
        else:
            raise row.error(f"a job that succeeded took {duration} s", "Fix the row, or delete it.")
    return list(runs.values())


def _sweep_start(text: str) -> datetime | None:
    found = _SWEEP_START.search(text)
    try:
        return found and datetime.strptime(found[1], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    except ValueError:
        return None


IMPORTERS = [Importer("cells sweep", lambda file: file.has_columns(*_REQUIRED), _read)]
