"""Reads results that no known tool wrote: a table of names and values, or a flat JSON object."""

import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from nightbench.formats.rows import DECIMAL_POINT, Row
from nightbench.formats.tables import Wanted, read_table
from nightbench.history.importers.results import ResultFile, Results
from nightbench.history.store.packing import PlainRow
from nightbench.metrics import known_direction
from nightbench.progress import OnProgress, ignore_progress

PLAIN_COLUMNS = {
    "name": ["benchmark", "benchmark name", "test"],
    "value": ["result", "measurement"],
    "time": ["date", "timestamp", "datetime", "date time"],
    "unit": ["units"],
    "commit": ["sha", "revision", "commit id", "git commit"],
    "commit_time": ["commit date", "committed", "committed at"],
    "metric": [],
    "branch": [],
    "testbed": [],
    "lower_is_better": [],
}

MAX_ROWS = 10_000_000
MAX_SERIES = 100_000
MAX_RUNS = 200_000
_LARGEST_VALUE = 1e300
_NO_VALUE = {"", "-", "na", "n/a", "#n/a", "null", "none"}
_PROGRESS_ROWS = 10_000
_RUN_COLUMNS = ("time", "commit", "branch", "testbed")
_SERIES_COLUMNS = ("name", "metric", "unit", "lower_is_better")
_FLAT_JSON = "flat JSON"
_DATE_AND_AFTER = re.compile(r"[-_. ]?(19|20)\d\d-?\d\d-?\d\d.*")


def read_plain_table(
    path: Path, *, timed: bool, on_progress: OnProgress = ignore_progress
) -> Sequence[Results]:
    """Read a table. Rows that share a time, a commit, a branch and a testbed are one run."""
    required = ["name", "value", "time"] if timed else ["name", "value"]
    columns = {
        name: spellings for name, spellings in PLAIN_COLUMNS.items() if timed or name != "time"
    }
    try:
        return PlainTable(read_table(path, columns, required), _plain_number, on_progress)
    except _NotPlainError:
        # One number with a comma may change what every 1.234 before it means.
        return PlainTable(read_table(path, columns, required), _any_number, on_progress)


class _NotPlainError(Exception):
    """A number is not written as a program would write it."""


class _Label(NamedTuple):
    name: str
    metric: str
    unit: str
    lower_is_better: bool | None


class _RunRows(NamedTuple):
    results: Results
    """The run, whose measurements are not filled in yet."""
    labels: "array[int]"
    values: "array[float]"


class PlainTable(Sequence[Results]):
    """The runs of a table. It keeps twelve bytes a row, and builds measurements on demand."""

    def __init__(
        self, rows: Iterator[Row], read_value: Callable[[Row], float], on_progress: OnProgress
    ) -> None:
        self._numbers: dict[_Label, int] = {}
        self._by_identity: dict[tuple[object, ...], _RunRows] = {}
        # The same cells come again and again, so each spelling is read once.
        runs: dict[tuple[object, ...], _RunRows] = {}
        labels: dict[tuple[object, ...], int] = {}
        for number, row in enumerate(rows, 1):
            run_cells = tuple(map(row.cells.get, _RUN_COLUMNS))
            label_cells = tuple(map(row.cells.get, _SERIES_COLUMNS))
            try:
                run, label = runs.get(run_cells), labels.get(label_cells)
            except TypeError:  # A list in a cell, which reading it will name.
                run = label = None
            if run is None:
                run = runs[run_cells] = self._run_of(row)
            if label is None:
                label = labels[label_cells] = self._label_of(row)
            run.labels.append(label)
            run.values.append(read_value(row))
            if number > MAX_ROWS:
                raise row.error(f"the table has more than {MAX_ROWS:,} rows", "Split it.")
            if number % _PROGRESS_ROWS == 0:
                on_progress(number, None)
        self._runs, self._labels = list(self._by_identity.values()), list(self._numbers)

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, index: Any) -> Any:
        results, rows = self.rows(index)
        results.measurements = [row.measurement() for row in rows]
        return results

    def rows(self, index: int) -> tuple[Results, list[PlainRow]]:
        """Return a run with its failures, and its measurements in the form quickest to store."""
        run = self._runs[index]
        results = replace(run.results, measurements=[], failures=[])
        rows: dict[int, PlainRow] = {}
        for label, value in zip(run.labels, run.values, strict=True):
            name, metric, unit, lower_is_better = self._labels[label]
            if not abs(value) < _LARGEST_VALUE:
                results.fail(name, "it has no value")
            elif label in rows:
                rows[label].samples.append(value)
            else:
                rows[label] = PlainRow(name, metric, unit, [value], lower_is_better)
        return results, list(rows.values())

    def _run_of(self, row: Row) -> _RunRows:
        time = row.time("time") if "time" in row.cells else None
        commit, branch, testbed = (row.text(name) or None for name in _RUN_COLUMNS[1:])
        identity = (time, commit, branch, testbed)
        if identity not in self._by_identity:
            if len(self._by_identity) == MAX_RUNS:
                raise row.error(f"the table has more than {MAX_RUNS:,} runs", "Split it.")
            commit_time = row.time("commit_time") if row.has("commit_time") else None
            results = Results("table", *identity, commit_time=commit_time)
            self._by_identity[identity] = _RunRows(results, array("i"), array("d"))
        return self._by_identity[identity]

    def _label_of(self, row: Row) -> int:
        name, metric, unit = row.text("name"), row.text("metric") or "value", row.text("unit")
        if not name:
            raise row.error("name is empty", "Name the benchmark.")
        if len(self._numbers) == MAX_SERIES:
            raise row.error(f"the table has more than {MAX_SERIES:,} series", "Split it.")
        stated = row.has("lower_is_better")
        lower = row.boolean("lower_is_better") if stated else known_direction(name, metric, unit)
        return self._numbers.setdefault(_Label(name, metric, unit, lower), len(self._numbers))


def _plain_number(row: Row) -> float:
    cell = row.cells["value"]
    if not isinstance(cell, str) or row.file.usual_decimal_mark != DECIMAL_POINT or "_" in cell:
        return _any_number(row)
    try:
        return float(cell)
    except ValueError:
        if cell.strip().lower() in _NO_VALUE:
            return math.nan
        raise _NotPlainError from None


def _any_number(row: Row) -> float:
    return math.nan if row.text("value").lower() in _NO_VALUE else row.number("value")


def is_flat_json(file: ResultFile) -> bool:
    """True for an object of plain values, unless a name and a value make it a table's row."""
    values = file.document.values()
    columns = Wanted(PLAIN_COLUMNS, ()).candidates(list(file.document))
    return (
        not {"name", "value"} <= columns.keys()
        and not any(isinstance(value, list | dict) for value in values)
        and any(type(value) in (int, float) for value in values)
    )


def read_flat_json(file: ResultFile) -> Results:
    """Read an object whose numbers are the metrics of one benchmark."""
    texts = {key: value for key, value in file.document.items() if isinstance(value, str)}
    numbers = {key: value for key, value in file.document.items() if type(value) in (int, float)}
    if "timestamp" in numbers:
        texts["timestamp"] = str(numbers.pop("timestamp"))
    dated = next((key for key in ("timestamp", "date", "time") if key in texts), "time")
    time = file.time(texts.get(dated, ""), dated)
    results = Results(_FLAT_JSON, time, texts.get("commit"), texts.get("branch"))
    # Behind {results}, the benchmark that wrote the file is the name.
    name = "" if file.latest_only else texts.get("name") or _name_of_file(file)
    for metric, value in numbers.items():
        results.add_value(name, metric, value, "")
    return results


def _name_of_file(file: ResultFile) -> str:
    stem = file.path.name.removesuffix(".gz").removesuffix(".json")
    return _DATE_AND_AFTER.sub("", stem) or "results"
