"""Tells which series a failure belongs to, and which series are no longer measured."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from nightbench.history.records import BACKFILL_JOB, IMPORT_JOB, IMPORTED_WORKLOAD, Event
from nightbench.history.store.history import History
from nightbench.history.store.points import PointReader, Points
from nightbench.history.store.series_index import StoredSeries
from nightbench.runs import NIGHTLY_JOB

Reporter = tuple[str, str]
"""The asset that reports a set of series together, and the testbed of its runs."""


class Outages:
    def __init__(
        self, history: History, reader: PointReader, loaded: Sequence[tuple[StoredSeries, Points]]
    ) -> None:
        self._reader, self._runs = reader, reader.runs
        backfills = {run.id for run in self._runs.values() if run.job == BACKFILL_JOB}
        ignored = {*reader.excluded_runs, *backfills, *(run.id for run in reader.misdated)}
        events = [event for event in history.events() if event.run_id not in ignored]
        self._events: dict[tuple[Reporter, str | None], list[Event]] = defaultdict(list)
        for event in events:
            reporter = event.asset, self._runs[event.run_id].testbed
            self._events[reporter, event.benchmark].append(event)
        self._deleted = {
            (asset, run.testbed): reader.positions[run.id]
            for run in self._runs.values()
            if run.feeds_baseline and run.id not in ignored
            for asset in run.undeclared
        }
        self._reports = self._whole_reports(loaded, backfills | reader.partial_runs)
        self.unmatched = self._still_failing(history, events, loaded)

    def of(self, stored: StoredSeries, points: Points) -> tuple[list[Event], bool, bool]:
        """Return the series' failures, whether its latest run failed, and whether it is retired."""
        failures, last = self._failures(stored, points), int(points.positions[-1])
        if stored.workload != IMPORTED_WORKLOAD:  # One imported file says nothing of another.
            reporter = self._reporter(stored, points)
            reports = self._reports[reporter]
            failed = set(map(self._position, failures))
            later = (
                at for at in reports[reports.searchsorted(last, "right") :] if at not in failed
            )
            if (retired_at := next(later, None)) is not None:
                return (
                    [failure for failure in failures if self._position(failure) < retired_at],
                    False,
                    True,
                )
            if self._deleted.get(reporter, -1) > max([last, *failed]):
                return failures, False, True
        failing = any(
            self._position(event) > last and self._runs[event.run_id].feeds_baseline
            for event in failures
        )
        return failures, failing, False

    def _failures(self, stored: StoredSeries, points: Points) -> list[Event]:
        """Return the failures since the series' first point, in runs that gave it no value."""
        reporter = self._reporter(stored, points)
        events = [
            event
            for benchmark in (None, *_prefixes(stored.series.name))
            for event in self._events.get((reporter, benchmark), [])
        ]
        if not events:
            return []
        events.sort(key=self._position)
        positions = np.array([self._position(event) for event in events])
        is_gap = (positions > points.positions[0]) & ~np.isin(positions, points.positions)
        return [events[at] for at in np.flatnonzero(is_gap)]

    def _whole_reports(
        self, loaded: Sequence[tuple[StoredSeries, Points]], partial_runs: set[str]
    ) -> dict[Reporter, NDArray[np.intp]]:
        """Return the positions of the runs in which each reporter gave all of its series."""
        reported: dict[Reporter, NDArray[np.bool_]] = defaultdict(
            lambda: np.zeros(len(self._runs), bool)
        )
        for stored, points in loaded:
            if stored.workload != IMPORTED_WORKLOAD:
                reported[self._reporter(stored, points)][points.positions[points.in_baseline]] = 1
        is_whole = np.array([run not in partial_runs for run in self._reader.axis.ids], bool)
        return {reporter: np.flatnonzero(runs & is_whole) for reporter, runs in reported.items()}

    def _reporter(self, stored: StoredSeries, points: Points) -> Reporter:
        return stored.asset, self._runs[points.axis.ids[points.positions[-1]]].testbed

    def _position(self, event: Event) -> int:
        return self._reader.positions[event.run_id]

    def _still_failing(
        self, history: History, events: list[Event], loaded: Sequence[tuple[StoredSeries, Points]]
    ) -> list[Event]:
        """Return the failures that no series shows, such as that of a new set of parameters."""
        if not events:
            return []
        shown = {event for stored, points in loaded for event in self.of(stored, points)[0]}
        last_values = _last_values(loaded)
        # A nightly run records an event for each asset that is still declared and did not report.
        last_night = max(
            (
                run.time.timestamp()
                for run in self._runs.values()
                if run.job == NIGHTLY_JOB and run.status != "unfinished"
            ),
            default=-math.inf,
        )

        def is_open(event: Event) -> bool:
            run, position = self._runs[event.run_id], self._position(event)
            if run.job == IMPORT_JOB:
                if (None, event.benchmark) in last_values:
                    return False
                last = last_values.get((event.asset, event.benchmark))
                # Another metric or parameter set may have given a value in the same run.
                return last is None or (run.feeds_baseline and last <= position)
            if self._deleted.get((event.asset, run.testbed), -1) > position:
                return False
            # A member of a suite may have been mended, and measured alone.
            if event.benchmark and last_values.get((None, event.benchmark), -1) > position:
                return False
            return event.time.timestamp() >= last_night and not history.ran_again(event)

        latest = {(event.asset, event.benchmark): event for event in events}
        return [event for event in latest.values() if event not in shown and is_open(event)]


def _last_values(
    loaded: Sequence[tuple[StoredSeries, Points]],
) -> dict[tuple[str | None, str | None], int]:
    """Return the position of each benchmark's last point, by its importer (None for an asset)."""
    return {
        (stored.asset if stored.workload == IMPORTED_WORKLOAD else None, benchmark): last
        for last, stored in sorted(
            ((int(points.positions[-1]), stored) for stored, points in loaded), key=itemgetter(0)
        )
        for benchmark in (None, *_prefixes(stored.series.name))
    }


def _prefixes(name: str) -> list[str]:
    """``a.b`` fails with ``a`` or with ``a.b``, and a test ``a.py::b`` with its module."""
    return [*(name[: cut.start()] for cut in re.finditer(r"\.|::", name)), name]
