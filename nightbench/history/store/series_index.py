"""The series of the history's file, their points and their ratios: indexes into its records."""

import json
import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from statistics import median
from typing import NamedTuple

from nightbench.formats.units import convert
from nightbench.history.records import (
    IMPORTED_WORKLOAD,
    Entry,
    Ratios,
    Run,
    corrected_direction,
    series_of,
)
from nightbench.history.store.database import Database
from nightbench.history.store.packing import UNPACKING_ERRORS, PlainRow, to_json
from nightbench.model import Series

SCHEMA = [
    """CREATE TABLE series (number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, id TEXT NOT NULL,
       asset TEXT NOT NULL, workload TEXT NOT NULL, units TEXT NOT NULL, content TEXT NOT NULL)""",
    # One row holds all the points of an entry, so that years of them are read in a moment.
    """CREATE TABLE points (run INTEGER NOT NULL, measured REAL NOT NULL, partial INTEGER NOT NULL,
       series BLOB NOT NULL, quantities BLOB NOT NULL)""",
]
SERIES_TYPE, VALUE_TYPE = "<i4", "<f8"
"""The numpy types of the two arrays in a row of points."""


# It names series by their keys, since a shared copy may deliver ratios before their runs' entries.
RATIOS_SCHEMA = """CREATE TABLE ratios (run_id TEXT NOT NULL, reference_run_id TEXT NOT NULL,
    keys BLOB NOT NULL, changes BLOB NOT NULL)"""
KEY_TYPE, RATIO_TYPE = "<u8", "<f4"
"""The numpy types of a row of ratios. It has a logarithm and a margin for each key."""


class StoredSeries(NamedTuple):
    number: int
    series: Series
    """With the id and the unit of its first point, and the direction that was last known."""
    asset: str
    workload: str
    units: list[str]
    """Every spelling of its unit so far."""

    @property
    def spellings(self) -> dict[str, str]:
        """Each id that it may have in another home or had in version 1, with the unit there."""
        variants = (
            Series(**self.series.model_dump() | {"unit": unit, "lower_is_better": direction})
            for unit in self.units
            for direction in (True, False, None)
        )
        return {variant.id: variant.unit for variant in variants}


class PointRow(NamedTuple):
    run: int
    measured: float
    partial: bool
    series: bytes
    values: bytes


class SeriesIndex(Database):
    _of_rows: dict[object, dict[object, tuple[int, str]]]
    """The number and the unit of each series that this transaction has added plain rows to."""
    _entered: dict[str, tuple[int, str]]
    """The same for any series, by all that was said of it."""

    @contextmanager
    def transaction(self, *, writing: bool = True) -> Iterator[None]:
        if not self._db.in_transaction:
            self._of_rows, self._entered = {}, {}
        with super().transaction(writing=writing):
            yield

    def series(self) -> list[Series]:
        return [stored.series for stored in self.stored_series()]

    def stored_series(self) -> list[StoredSeries]:
        return self._select_series("ORDER BY content")

    def find_series(self, series: Series) -> StoredSeries | None:
        """Return the stored series, whatever its direction and its unit's prefix."""
        return next(iter(self._select_series("WHERE key = ?", series.key)), None)

    def point_rows(self) -> list[PointRow]:
        """Return all rows. Of two values of a series in one run, the later row's counts."""
        rows = self._rows("SELECT run, measured, partial, series, quantities FROM points")
        if any(2 * len(series) != len(values) or len(series) % 4 for *_, series, values in rows):
            raise self.damaged("its points cannot be read")
        return sorted(map(PointRow._make, rows), key=itemgetter(0, 1))

    def ratio_rows(self) -> list[tuple[str, str, bytes, bytes]]:
        rows = self._rows("SELECT * FROM ratios")
        if any(len(keys) != len(changes) or len(keys) % 8 for *_, keys, changes in rows):
            raise self.damaged("its ratios cannot be read")
        return rows

    def _add_ratios(self, ratios: Ratios) -> None:
        numbers = [x for change in ratios.changes.values() for x in change or (math.nan, math.nan)]
        keys = struct.pack(f"<{len(ratios.changes)}Q", *(int(key, 16) for key in ratios.changes))
        changes = struct.pack(f"<{len(numbers)}f", *numbers)
        row = (ratios.run_id, ratios.reference_run_id, keys, changes)
        self._rows("INSERT INTO ratios VALUES (?, ?, ?, ?)", *row)

    def numbered_points(self, series_number: int) -> dict[int, float]:
        """Return the value in each run, by the run's number."""
        found = {}
        for row in self.point_rows():
            count = len(row.series) // 4
            numbers = struct.unpack(f"<{count}i", row.series)
            values = dict(zip(numbers, struct.unpack(f"<{count}d", row.values), strict=True))
            if series_number in values:
                found[row.run] = values[series_number]
        return found

    def _add_points(
        self, run_number: int, entry: Entry, run: Run, rows: Sequence[PlainRow]
    ) -> None:
        points = []
        for measurement in entry.outcome.measurements:
            series = series_of(measurement, entry, run)
            if (spelling := f"{entry.workload} {vars(series)}") not in self._entered:
                self._entered[spelling] = self._enter(series, entry.name, entry.workload)
            number, unit = self._entered[spelling]
            points.append((number, convert(measurement.value, measurement.unit, unit)))
        known = self._of_rows.setdefault((entry.workload, entry.outcome.source, run.testbed), {})
        for row in rows:
            name, metric, spelled, samples, lower_is_better = row
            if (label := (name, metric, spelled, lower_is_better)) not in known:
                series = series_of(row.measurement(), entry, run)
                known[label] = self._enter(series, entry.name, entry.workload)
            number, unit = known[label]
            value = samples[0] if len(samples) == 1 else median(samples)
            points.append((number, value if spelled == unit else convert(value, spelled, unit)))
        self._put_points(run_number, entry.time.timestamp(), points, entry.is_partial)

    def _put_points(
        self, run: int, measured: float, points: Iterable[tuple[int, float]], partial: bool = False
    ) -> None:
        if values := dict(points):
            series = struct.pack(f"<{len(values)}i", *values)
            quantities = struct.pack(f"<{len(values)}d", *values.values())
            row = PointRow(run, measured, partial, series, quantities)
            self._rows("INSERT INTO points VALUES (?, ?, ?, ?, ?)", *row)

    def _enter(self, series: Series, asset: str, workload: str) -> tuple[int, str]:
        """Return the number of the series that takes this one's points, and its unit."""
        known = self.find_series(series)
        if known is None:
            return self._put_series(None, series, asset, workload, [series.unit]), series.unit
        entered = known
        if known.workload == IMPORTED_WORKLOAD != workload:
            # An asset continues what was imported, so its failures are the series' now.
            entered = entered._replace(asset=asset, workload=workload)
        if series.lower_is_better is not None:
            entered = entered._replace(series=known.series.directed(series.lower_is_better))
        if series.unit not in known.units:
            entered = entered._replace(units=[*known.units, series.unit])
        if entered != known:
            self._put_series(*entered)
        return known.number, known.series.unit

    def _put_series(
        self, number: int | None, series: Series, asset: str, workload: str, units: list[str]
    ) -> int:
        content = to_json(series.model_dump())
        row = (number, series.key, series.id, asset, workload, to_json(units), content)
        query = "INSERT OR REPLACE INTO series VALUES (?, ?, ?, ?, ?, ?, ?)"
        return self._db.execute(query, row).lastrowid or 0

    def _select_series(self, condition: str, *values: object) -> list[StoredSeries]:
        query = f"SELECT number, id, content, asset, workload, units FROM series {condition}"
        try:
            return [
                StoredSeries(number, _series(content, known_id), asset, workload, json.loads(units))
                for number, known_id, content, asset, workload, units in self._rows(query, *values)
            ]
        except UNPACKING_ERRORS:
            raise self.damaged("a series cannot be read") from None

    def _upgrade_series(self) -> None:
        """Upgrade from version 1, where another direction or unit prefix split a series."""
        for table in ("series", "points"):
            self._rows(f"ALTER TABLE {table} RENAME TO old_{table}")
        for statement in SCHEMA:
            self._rows(statement)
        moved = {}
        query = "SELECT number, id, content, asset, workload FROM old_series ORDER BY number"
        for old_number, known_id, content, asset, workload in self._rows(query):
            series = _series(content, known_id)
            series = series.directed(corrected_direction(series.name, series.model_dump()))
            moved[old_number] = (*self._enter(series, asset, workload), series.unit)
        query = "SELECT run, measured, series, value FROM old_points ORDER BY run, measured"
        for (run, measured), rows in groupby(self._db.execute(query), itemgetter(0, 1)):
            points = []
            for *_, old_number, value in rows:
                number, unit, old_unit = moved[old_number]
                points.append((number, convert(value, old_unit, unit)))
            self._put_points(run, measured, points)
        for table in ("series", "points"):
            self._rows(f"DROP TABLE old_{table}")


def _series(content: str, known_id: str) -> Series:
    series = Series.model_validate(json.loads(content))
    return series if series.id == known_id else series.model_copy(update={"first_id": known_id})
