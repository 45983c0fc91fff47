"""A result file as a table with one row a trial, and parameters in their own types."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nightbench.formats.atomic import atomic_path
from nightbench.formats.tables import write_csv
from nightbench.trials.files.schema import (
    Message,
    Trial,
    is_team_experiment,
    parameter_value,
    protocol_cell,
)

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, list[Any]]
_Cell = tuple[int, str, Any]
"""The group of columns that a value belongs to, its name, and the value."""

_IDENTITY, _PARAMETER, _METRIC, _ENDING = range(4)
_NOTES = {_PARAMETER: "parameter", _METRIC: "metric"}
_PROTOCOL_FIELDS = [field for field in Trial.DESCRIPTOR.fields if field.number < 100]


def trial_columns(
    experiment_name: str, parameters: Mapping[str, Any], trials: Iterable[Message]
) -> Columns:
    """The trials as a list of values for each column, with None where a trial has no value."""
    found: defaultdict[tuple[int, str], list[Any]] = defaultdict(list)
    rows = 0
    for trial in trials:
        if is_team_experiment(experiment_name):
            cells = _team_cells(trial, parameters)
        else:
            cells = _protocol_cells(trial, experiment_name)
        for group, name, value in [*cells, (_ENDING, "error", trial.error or None)]:
            column = found[group, name]
            column += [None] * (rows - len(column))
            column.append(value)
        rows += 1
    taken = {name for group, name in found if group not in _NOTES}
    columns: Columns = {}
    for (group, name), column in sorted(found.items(), key=lambda item: item[0][0]):
        while group in _NOTES and (name in taken or name in columns):
            name += f" ({_NOTES[group]})"
        columns[name] = column + [None] * (rows - len(column))
    return columns


def _team_cells(trial: Message, parameters: Mapping[str, Any]) -> Iterator[_Cell]:
    yield _IDENTITY, "place", trial.place
    yield _IDENTITY, "repetition", trial.place % (parameters["num_trials"] or 1)
    yield _IDENTITY, "seed", trial.seed
    for name in dict.fromkeys(axis["name"] for axis in parameters["grid"]):
        text = trial.cell.get(name, "")
        yield _PARAMETER, name, text if name in trial.text_parameters else parameter_value(text)
    curves = {name: list(curve.values) for name, curve in trial.curves.items()}
    metrics = {**trial.metrics, **trial.flags, **trial.labels, **curves}
    for name in sorted(metrics):
        yield _METRIC, name, metrics[name]
    yield _ENDING, "total_time_s", None if trial.error else trial.total_time_s


def _protocol_cells(trial: Message, experiment_name: str) -> Iterator[_Cell]:
    if trial.HasField("place"):
        yield _IDENTITY, "place", trial.place
    yield _IDENTITY, "seed", trial.seed
    cell = protocol_cell(experiment_name, trial)
    for name, text in cell.items():
        yield _PARAMETER, name, parameter_value(text)
    for field in _PROTOCOL_FIELDS:
        if field.name == "seed" or field.name in cell:
            continue
        value = getattr(trial, field.name)
        if trial.error or (field.has_presence and not trial.HasField(field.name)):
            value = None
        elif field.is_repeated:
            value = dict(sorted(value.items()))
        yield _METRIC, field.name, value


def as_data_frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd

    def dtype(column: list[Any]) -> Any:
        """A nullable type where one is needed, or pandas would turn integers with a gap into
        floats.
        """
        kinds = set(map(type, column))
        if kinds == {int, type(None)} and all(abs(value or 0) < 2**63 for value in column):
            return "Int64"
        return "boolean" if kinds == {bool, type(None)} else None

    series = {name: pd.Series(column, dtype=dtype(column)) for name, column in columns.items()}
    return pd.DataFrame(series)


def write_trials_csv(path: Path, columns: Columns) -> None:
    rows = zip(*columns.values(), strict=True)
    write_csv(path, list(columns), ([_flat(value) for value in row] for row in rows))


def write_trials_parquet(path: Path, columns: Columns) -> None:
    """Write a Parquet file. A column of dicts, or of values of several types, becomes JSON text."""
    import pyarrow
    import pyarrow.parquet

    def as_array(column: list[Any]) -> Any:
        kinds = set(map(type, column)) - {type(None)}
        try:
            array = pyarrow.array(column)
            if "struct" not in str(array.type) and (len(kinds) < 2 or kinds == {int, float}):
                return array
        except (pyarrow.ArrowException, OverflowError, TypeError):
            pass
        return pyarrow.array([None if value is None else json.dumps(value) for value in column])

    table = pyarrow.table({name: as_array(column) for name, column in columns.items()})
    with atomic_path(path) as temporary:
        pyarrow.parquet.write_table(table, temporary)


def _flat(value: object) -> object:
    return json.dumps(value) if isinstance(value, list | dict) else value
