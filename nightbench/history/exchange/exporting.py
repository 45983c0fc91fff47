"""Writes the history as CSV, JSON Lines or Parquet."""

import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path
from nightbench.formats.tables import write_csv
from nightbench.history.exchange.table import COLUMNS, Cells, archive_rows
from nightbench.history.store.history import History

_PARQUET_GROUP_ROWS = 50_000


def export_history(history: History, path: Path) -> int:
    """The file's ending chooses the format. Return the number of measurements."""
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
