"""Finds the regressions of a series, and decides the state of each.

They come from three places: the detector's steps, a broken floor or ceiling, and what the nightly
investigation stored.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nightbench.history.detection.alarms import Alarm, Step
from nightbench.history.findings import Finding, StoredRegression, StoredSpeedup
from nightbench.history.rules import Bound
from nightbench.history.store.points import PointReader, Points
from nightbench.model import Cause, Regression, Series

SAME_CHANGE_RUNS = 2
"""The detector may place a step this many runs away from where it happened."""
_COST_OF_MOVING = 0.5
"""The detector's place stands, unless a run lies three quarters of the way to the other level."""

Speedup = tuple[Cause, StoredSpeedup]


class RegressionFinder:
    def __init__(self, findings: Sequence[Finding], reader: PointReader) -> None:
        self._reader = reader
        self._stored: dict[str, list[tuple[Cause, StoredRegression]]] = defaultdict(list)
        self.speedups: dict[str, list[Speedup]] = defaultdict(list)
        """The speed-ups that have a cause, by the id of their series."""
        for finding in findings:
            cause = finding.without_regressions()
            for stored in finding.effects:
                self._stored[reader.local_id(stored.series_id)].append((cause, stored))
            for speedup in finding.speedups:
                self.speedups[reader.local_id(speedup.series_id)].append((cause, speedup))

    def find(
        self,
        series: Series,
        points: Points,
        alarm: Alarm | None,
        bound: Bound | None,
        threshold: float,
        is_retired: bool,
    ) -> list[Regression]:
        """Return the regressions of a series in every state, oldest first."""
        stored = list(self._from_investigations(series, points)) if self._stored else []
        if is_retired:
            stored = [found for found in stored if found.state in ("accepted", "fixed")]
        if not (stored or alarm or bound):
            return []
        opened = [found for found in stored if found.state == "confirmed"]
        compared = _chained([found for found in opened if found.compared])
        regressions = [found for found in stored if found.state in ("accepted", "fixed")] + compared
        if alarm:
            # A cause that no comparison confirmed lasts as long as the steps that it explains.
            cause = next((found.cause for found in opened if not found.compared), None)
            regressions += [
                replace(_from_values(series, points, step), cause=cause)
                for step in standing_steps(alarm, threshold)
                if not _is_part_of(compared, step, alarm, series, points)
            ]
        else:
            regressions += [replace(found, state="fixed") for found in opened if not found.compared]
            if bound and not compared:
                regressions.append(_from_bound(series, points, bound))
        if all(found.state != "confirmed" for found in regressions):
            regressions += [found for found in stored if found.state == "suspected"][-1:]
        return sorted(regressions, key=lambda found: points.index_of(found.run_id) or 0)

    def _from_investigations(self, series: Series, points: Points) -> Iterator[Regression]:
        records = self._stored.get(series.id, [])
        decisions = self._reader.decisions_about(series)
        for cause, stored in records:
            index = points.index_of(stored.run_id)
            if index is None or points.excluded[index] or _was_replaced(cause, stored, records):
                continue
            state, reason = stored.state(cause), stored.accepted
            later = [
                decision
                for decision in decisions
                if decision.accepts_until and index < points.index_after(decision.accepts_until)
            ]
            if state == "suspected" and (later or not self._is_latest_commit(stored, points)):
                continue
            if state == "confirmed" and later:
                state, reason = "accepted", later[0].reason
            good = points.index_of(stored.good_run_id)
            factor = 1 + stored.change
            baseline = points.values[index] / (factor or 1) if good is None else points.values[good]
            yield Regression(
                series,
                state,
                stored.good_run_id if stored.good_run_id in self._reader.runs else None,
                stored.run_id,
                baseline=float(baseline),
                value=float(baseline * factor),
                change=stored.change,
                low=stored.low,
                high=stored.high,
                compared=stored.opens,
                cause=cause,
                reason=reason,
                fixed=stored.ended,
            )

    def _is_latest_commit(self, stored: StoredRegression, points: Points) -> bool:
        runs, counted = self._reader.runs, points.run_ids[points.in_baseline]
        return bool(len(counted)) and runs[counted[-1]].commit == runs[stored.run_id].commit


def standing_steps(alarm: Alarm, threshold: float) -> list[Step]:
    """Return the steps that were not undone since, and that each reach the threshold."""

    def is_large(step: Step) -> bool:
        ends = sorted([abs(step.baseline), abs(step.value)])
        size = ends[1] / ends[0] - 1 if step.baseline * step.value > 0 else math.inf
        return size >= threshold and not goes_back(step)

    def goes_back(step: Step) -> bool:
        return (step.value > step.baseline) != (alarm.value > alarm.baseline)

    steps: list[Step] = []
    for step in alarm.steps:
        steps.append(step)
        while len(steps) > 1 and goes_back(steps[-1]):
            steps[-2:] = [replace(steps[-2], value=steps[-1].value)]
    return [step for step in steps if is_large(step)] or [alarm]


def placed(points: Points, step: Step) -> tuple[int | None, int]:
    """Return the last point before a step and the first after it.

    A run beside the step belongs to the level that it clearly lies at. In doubt, the step lies
    between two commits, and not between two runs of one.
    """
    counted = np.flatnonzero(points.in_baseline)
    found = int(counted.searchsorted(step.index))
    first = max(found - SAME_CHANGE_RUNS - 1, 0)
    near = counted[first : found + SAME_CHANGE_RUNS + 1]
    if found and len(near) > 1 and math.isfinite(size := step.value - step.baseline) and size:
        shares = [
            min(max((value - step.baseline) / size, 0), 1) for value in points.values[near].tolist()
        ]
        commits = points.axis.commits[points.positions[near]].tolist()

        def misfit(split: int) -> tuple[float, int]:
            wrong = sum(shares[:split]) + sum(1 - share for share in shares[split:])
            is_one_commit = commits[split - 1] == commits[split]
            moved = abs(first + split - found)
            return wrong + is_one_commit + _COST_OF_MOVING * moved, moved

        found = first + min(range(1, len(near)), key=misfit)
    return int(counted[found - 1]) if found else None, int(counted[found])


def _was_replaced(
    cause: Cause, stored: StoredRegression, records: list[tuple[Cause, StoredRegression]]
) -> bool:
    """True for an unfinished search's record that release 346c534 closed once it knew the cause."""
    is_closed_unknown = stored.ended is not None and cause.kind == "unknown"
    return is_closed_unknown and any(
        other.run_id == stored.run_id and known.kind != "unknown" for known, other in records
    )


def _chained(regressions: list[Regression]) -> list[Regression]:
    """Return the regressions so that each starts at the level where the one before it ends."""
    chained = regressions[:1]
    for regression in regressions[1:]:
        level = chained[-1].value
        chained.append(replace(regression, baseline=level, value=level * (1 + regression.change)))
    return chained


def _is_part_of(
    compared: list[Regression], step: Step, alarm: Alarm, series: Series, points: Points
) -> bool:
    """True if the step shows regressions that a comparison has confirmed already."""
    if not compared:
        return False
    last = max(points.index_of(regression.run_id) or 0 for regression in compared)
    # A step may come nights later, as when the checkout's extension was only then rebuilt.
    explained = math.prod(regression.severity for regression in compared)
    unexplained = series.severity(alarm.baseline, alarm.value) / (explained or 1)
    is_explained = unexplained**2 <= series.severity(step.baseline, step.value)
    return step.index <= last + SAME_CHANGE_RUNS or is_explained


def _from_bound(series: Series, points: Points, bound: Bound) -> Regression:
    counted = np.flatnonzero(points.in_baseline)
    within = np.flatnonzero(~bound.is_broken_by(points.values[counted]))
    index = int(counted[within[-1] + 1 if within.size else 0])
    step = Step(index, bound.value, float(points.values[counted[-1]]))
    good = points.run_ids[counted[within[-1]]] if within.size else None
    size = (step.baseline, step.value, step.change)
    text = bound.describe(series.unit)
    return Regression(series, "confirmed", good, points.run_ids[index], *size, bound=text)


def _from_values(series: Series, points: Points, step: Step) -> Regression:
    before, after = placed(points, step)
    good, bad = None if before is None else points.run_ids[before], points.run_ids[after]
    return Regression(series, "confirmed", good, bad, step.baseline, step.value, step.change)
