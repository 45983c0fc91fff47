"""The whole history in memory, as arrays."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightbench.formats.units import convert
from nightbench.history.records import Decision, in_series_order, misdated_runs
from nightbench.history.store.history import History
from nightbench.history.store.series_index import (
    KEY_TYPE,
    RATIO_TYPE,
    SERIES_TYPE,
    VALUE_TYPE,
    StoredSeries,
)
from nightbench.model import Series


@dataclass(frozen=True)
class RunAxis:
    """Every run, at the position that it has in a series."""

    ids: NDArray[np.object_]
    times: NDArray[np.float64]
    """The runs' times as POSIX seconds, sorted. ``own_times`` has them in the order of ``ids``."""
    own_times: NDArray[np.float64]
    commits: NDArray[np.intp]
    """A number for each run, which is the same for the runs of one commit."""


@dataclass(frozen=True)
class Points:
    """The values of one series, one for each run, in the order of commits and of time."""

    axis: RunAxis
    positions: NDArray[np.int32]
    values: NDArray[np.float64]
    in_baseline: NDArray[np.bool_]
    """False for a run of another branch, and for an excluded one."""
    excluded: NDArray[np.bool_]
    set_aside: int = 0
    """How many more there are, with dates far in the future."""

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def times(self) -> NDArray[np.float64]:
        return self.axis.times[self.positions]

    @cached_property
    def run_ids(self) -> NDArray[np.object_]:
        return self.axis.ids[self.positions]

    @property
    def baseline_values(self) -> NDArray[np.float64]:
        """The values, with NaN for the points that feed no baseline."""
        return np.where(self.in_baseline, self.values, np.nan)

    def index_of(self, run_id: str) -> int | None:
        found = np.flatnonzero(self.run_ids == run_id)
        return int(found[0]) if found.size else None

    def index_after(self, time: datetime) -> int:
        """Return the index after the last point that was measured by this time."""
        seen = np.flatnonzero(self.axis.own_times[self.positions] <= time.timestamp())
        return int(seen[-1]) + 1 if seen.size else 0


@dataclass(frozen=True)
class SeriesRatios:
    """The side-by-side ratios of one series, in the order in which they were stored."""

    heads: NDArray[np.int32]
    bases: NDArray[np.int32]
    """The positions of the two runs of each ratio."""
    logs: NDArray[np.float32]
    """NaN where the two could not be compared."""
    margins: NDArray[np.float32]


class RatioReader:
    """Holds every stored ratio, and sorts them by series once one is asked for."""

    def __init__(self, history: History, positions: dict[str, int]) -> None:
        self._rows = [row for row in history.ratio_rows() if positions.keys() >= set(row[:2])]
        self._positions = positions

    def of(self, series: Series) -> SeriesRatios | None:
        if not self._rows:
            return None
        keys, order, runs, changes = self._arrays
        key = np.uint64(int(series.key, 16))
        own = order[keys.searchsorted(key) : keys.searchsorted(key, "right")]
        return SeriesRatios(*runs[own].T, *changes[own].T) if own.size else None

    @cached_property
    def _arrays(self) -> tuple[NDArray[Any], ...]:
        keys = np.frombuffer(b"".join(row[2] for row in self._rows), KEY_TYPE)
        changes = np.frombuffer(b"".join(row[3] for row in self._rows), RATIO_TYPE).reshape(-1, 2)
        runs = np.array([[self._positions[run] for run in row[:2]] for row in self._rows], np.int32)
        runs = runs.repeat([len(row[2]) // keys.itemsize for row in self._rows], axis=0)
        order = np.argsort(keys, kind="stable")
        return keys[order], order, runs, changes


class PointReader:
    """Reads every run, series and point. Create it within one transaction."""

    def __init__(self, history: History) -> None:
        runs = history.runs()
        self.misdated = misdated_runs(runs)
        dated = runs[: len(runs) - len(self.misdated)]
        self.runs = {run.id: run for run in [*self.misdated, *dated]}
        """In the order of time, except that a misdated run never comes last."""
        ordered = [*in_series_order(dated), *self.misdated]
        self.positions = {run.id: position for position, run in enumerate(ordered)}
        self.axis = RunAxis(
            ids=np.array([run.id for run in ordered], object),
            times=np.array([run.time.timestamp() for run in runs]),
            own_times=np.array([run.time.timestamp() for run in ordered]),
            commits=np.unique([run.commit or run.id for run in ordered], return_inverse=True)[1],
        )
        self.ratios = RatioReader(history, self.positions)
        self.stored = history.stored_series()
        self.decisions = [
            self._respelled(decision) for decision in history.decisions() if not decision.undone
        ]
        self._by_series: dict[str | None, list[Decision]] = defaultdict(list)
        for decision in self.decisions:
            self._by_series[decision.series_id].append(decision)
        self.excluded_runs = {decision.run_id for decision in self._by_series[None]}
        self._feeds = np.array([run.feeds_baseline for run in ordered], bool)
        self._excluded = np.array([run.id in self.excluded_runs for run in ordered], bool)
        self._read_points(history)

    def decisions_about(self, series: Series) -> list[Decision]:
        return self._by_series.get(series.id, []) if self.decisions else []

    def local_id(self, series_id: str) -> str:
        """Return this home's id for a series that another home first saw in another unit."""
        if series_id in self._ids or series_id not in self._spellings:
            return series_id
        return self._spellings[series_id][0].series.id

    def points(self, stored: StoredSeries) -> Points:
        span = slice(*self._starts[stored.number : stored.number + 2])
        positions, values = self._point_positions[span], self._values[span]
        dated = int(positions.searchsorted(len(self.runs) - len(self.misdated))) or len(values)
        excluded = self._excluded[positions[:dated]]
        for decision in self.decisions_about(stored.series):
            if decision.kind == "exclude":
                excluded |= positions[:dated] == self.positions.get(decision.run_id or "", -1)
        in_baseline = self._feeds[positions[:dated]] & ~excluded
        return Points(
            self.axis, positions[:dated], values[:dated], in_baseline, excluded, len(values) - dated
        )

    def _read_points(self, history: History) -> None:
        """Read the points into arrays that are sorted by series, and within one by position."""
        position_of = {number: self.positions[run] for run, number in history.run_numbers().items()}
        rows = sorted(history.point_rows(), key=lambda row: position_of[row.run])
        self.partial_runs = {self.axis.ids[position_of[row.run]] for row in rows if row.partial}
        series = np.frombuffer(b"".join(row.series for row in rows), SERIES_TYPE)
        values = np.frombuffer(b"".join(row.values for row in rows), VALUE_TYPE)
        positions = np.array([position_of[row.run] for row in rows], np.int32)
        positions = positions.repeat([len(row.series) // series.itemsize for row in rows])
        last_number = max((stored.number for stored in self.stored), default=0)
        # numpy sorts small integers in linear time.
        order = np.argsort(series.astype(np.min_scalar_type(last_number)), kind="stable")
        if len({row.run for row in rows}) < len(rows):  # A run may have two values of a series.
            is_replaced = (np.diff(series[order]) == 0) & (np.diff(positions[order]) == 0)
            order = np.delete(order, np.flatnonzero(is_replaced))
            series = series[order]
        self._point_positions, self._values = positions[order], values[order]
        self._starts = [0, *np.bincount(series, minlength=last_number + 1).cumsum().tolist()]

    @cached_property
    def _ids(self) -> set[str]:
        return {stored.series.id for stored in self.stored}

    @cached_property
    def _spellings(self) -> dict[str, tuple[StoredSeries, str]]:
        return {
            series_id: (stored, unit)
            for stored in self.stored
            for series_id, unit in stored.spellings.items()
        }

    def _respelled(self, decision: Decision) -> Decision:
        if decision.series_id is None or self.local_id(decision.series_id) == decision.series_id:
            return decision
        stored, unit = self._spellings[decision.series_id]
        value = decision.value and convert(decision.value, unit, stored.series.unit)
        return decision.model_copy(update={"series_id": stored.series.id, "value": value})
