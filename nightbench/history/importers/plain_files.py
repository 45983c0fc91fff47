"""Reads results that no known tool wrote: a table of names and values, or a flat JSON object."""

import logging
import math
import re
import statistics
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from nightbench.formats.rows import DECIMAL_POINT, Row, time_readings
from nightbench.formats.tables import Wanted, read_table
from nightbench.history.importers.metadata import (
    COMMIT_SPELLINGS,
    COMMIT_TIME_SPELLINGS,
    names_the_run,
    read_commit,
)
from nightbench.history.importers.results import NO_VALUE, Missing, ResultFile, Results
from nightbench.history.store.packing import PlainRow
from nightbench.metrics import known_direction
from nightbench.progress import OnProgress, ignore_progress

PLAIN_COLUMNS = {
    "name": ["benchmark", "benchmark name", "test"],
    "value": ["result", "measurement"],
    "time": ["date", "timestamp", "datetime", "date time"],
    "unit": ["units"],
    "commit": ["sha", "revision", "commit id", "git commit"],
    "commit_hash": COMMIT_SPELLINGS,
    "commit_time": COMMIT_TIME_SPELLINGS,
    "metric": [],
    "branch": [],
    "testbed": [],
    "lower_is_better": [],
}

MAX_ROWS = 10_000_000
MAX_SERIES = 100_000
MAX_RUNS = 200_000
_LARGEST_VALUE = 1e300
_PROGRESS_ROWS = 10_000
_RUN_COLUMNS = ("time", "commit", "commit_hash", "branch", "testbed")
_SERIES_COLUMNS = ("name", "metric", "unit", "lower_is_better")
# In lower case, sum and mean are more likely the functions that were measured.
_SUMMARY = re.compile(r"((?i:(grand |sub-?)?totals?|gesamt\w*)|Sum|SUM|Summe|Average|Mean) ?:?")
_ROUNDING = 0.005
_FLAT_LABELS = re.compile(r"name|time|branch|seed|python|cuda|host(name)?|(.*[_-])?id", re.I)
_logger = logging.getLogger(__name__)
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
        summaries: dict[int, tuple[Row, _RunRows]] = {}
        for number, row in enumerate(rows, 1):
            run_cells = tuple(map(row.cells.get, _RUN_COLUMNS))
            label_cells = tuple(map(row.cells.get, _SERIES_COLUMNS))
            try:
                run, label = runs.get(run_cells), labels.get(label_cells)
            except TypeError:  # A list in a cell, which reading it will name.
                run = label = None
            is_summary = (run is None or label is None) and _names_a_summary(row)
            if is_summary and _lacks_name_or_time(row):
                _leave_out(row)
                continue
            if run is None:
                run = runs[run_cells] = self._run_of(row)
            if label is None:
                label = labels[label_cells] = self._label_of(row)
            if is_summary:
                summaries[label] = row, run
            run.labels.append(label)
            run.values.append(read_value(row))
            if number > MAX_ROWS:
                raise row.error(f"the table has more than {MAX_ROWS:,} rows", "Split it.")
            if number % _PROGRESS_ROWS == 0:
                on_progress(number, None)
        if summaries:
            self._remove_summaries(summaries)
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

    def _remove_summaries(self, candidates: dict[int, tuple[Row, _RunRows]]) -> None:
        """Remove a row such as Total if it comes once, and is empty or sums up all the others."""
        runs = self._by_identity.values()
        others = [
            value
            for run in runs
            for label, value in zip(run.labels, run.values, strict=True)
            if label not in candidates and abs(value) < _LARGEST_VALUE
        ]
        figures = [math.fsum(others), statistics.fmean(others)] if len(others) > 1 else []
        for label, (row, own_run) in candidates.items():
            value = own_run.values[place := own_run.labels.index(label)]
            sums_up = any(math.isclose(value, figure, rel_tol=_ROUNDING) for figure in figures)
            is_alone = sum(run.labels.count(label) for run in runs) == 1
            if is_alone and (sums_up or not row.has("value")):
                del own_run.labels[place], own_run.values[place]
                _leave_out(row)

    def _run_of(self, row: Row) -> _RunRows:
        time = row.time("time") if "time" in row.cells else None
        commit, commit_hash, branch, testbed = (row.text(name) or None for name in _RUN_COLUMNS[1:])
        identity = (time, commit or commit_hash, branch, testbed)
        if identity not in self._by_identity:
            if len(self._by_identity) == MAX_RUNS:
                raise row.error(f"the table has more than {MAX_RUNS:,} runs", "Split it.")
            commit_time = row.time("commit_time") if row.has("commit_time") else None
            results = Results("table", *identity, commit_time=commit_time)
            results.as_released = (
                None if results.commit == commit else replace(results, commit=None)
            )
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


def _names_a_summary(row: Row) -> bool:
    """True if the row's name is a word like Total. A row without one may have it in front."""
    return bool(_SUMMARY.fullmatch(row.text("name") or row.text("time") or row.text("commit")))


def _lacks_name_or_time(row: Row) -> bool:
    time = row.text("time")
    is_undated = "time" in row.cells and not (time and time_readings(time))
    return is_undated or not row.has("name")


def _leave_out(row: Row) -> None:
    _logger.warning(
        "%s, %s: this row sums up the others, so it is left out. Rename it if it is a benchmark.",
        *(row.file.path, row.place),
    )


def _plain_number(row: Row) -> float:
    cell = row.cells["value"]
    if not isinstance(cell, str) or row.file.usual_decimal_mark != DECIMAL_POINT or "_" in cell:
        return _any_number(row)
    try:
        return float(cell)
    except ValueError:
        if cell.strip().lower() in NO_VALUE:
            return math.nan
        raise _NotPlainError from None


def _any_number(row: Row) -> float:
    return math.nan if row.text("value").lower() in NO_VALUE else row.number("value")


def is_flat_json(file: ResultFile) -> bool:
    """True for an object of plain values, unless a name and a value make it a table's row."""
    values = file.document.values()
    columns = Wanted(PLAIN_COLUMNS, ()).candidates(list(file.document))
    return (
        not {"name", "value"} <= columns.keys()
        and not any(isinstance(value, list | dict) for value in values)
        and any(_is_number_or_null(file, key) for key in file.document)
    )


def _is_number_or_null(file: ResultFile, key: str) -> bool:
    value = file.document[key]
    return not _is_label(key, value) and (value is None or file.number(value, key) is not None)


def _is_label(key: str, value: object) -> bool:
    """True for text that describes the run, such as a version, even if it looks like a number."""
    return type(value) not in (int, float) and bool(
        _FLAT_LABELS.fullmatch(key) or names_the_run(key, str(value))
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
    results.as_released = replace(results, measurements=[], failures=[])
    for metric, value in numbers.items():
        results.as_released.add_value(name, metric, value, "")
    labels = ["timestamp", *read_commit(file, file.document, results)]
    for key, value in file.document.items():
        if key in labels or _is_label(key, value):
            continue
        if (number := file.number(value, key)) is None:
            results.missing += Missing.of(name, key, value)
        else:
            results.add_value(name, key, number, "")
    return results


def _name_of_file(file: ResultFile) -> str:
    stem = file.path.name.removesuffix(".gz").removesuffix(".json")
    return _DATE_AND_AFTER.sub("", stem) or "results"
