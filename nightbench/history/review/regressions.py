"""The open regressions of one series: the detector's steps, confirmed findings, broken bounds."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from nightbench.formats.hashing import hash_value
from nightbench.formats.units import format_quantity
from nightbench.history.detection.alarms import Alarm, Step
from nightbench.history.detection.scale import relative_change
from nightbench.history.findings import Effect, Finding
from nightbench.history.records import Run
from nightbench.history.review.run_differences import RunVersions, Versions, commit_range
from nightbench.history.review.wording import describe_change
from nightbench.history.rules import Bound
from nightbench.history.store.history import History
from nightbench.history.store.points import PointReader, Points
from nightbench.model import Series


@dataclass(frozen=True)
class Regression:
    id: str
    """The same for as long as the regression stays open."""
    index: int
    baseline: float
    value: float
    runs: int
    last_good: Run
    first_bad: Run
    versions: Versions
    bound: str | None = None
    """Such as ``at least 0.9``, if a floor or a ceiling is broken. ``baseline`` is its value."""

    @property
    def change(self) -> float:
        return relative_change(self.baseline, self.value)

    @property
    def commits(self) -> str | None:
        return commit_range(self.last_good, self.first_bad)

    def size(self, series: Series) -> str:
        if self.bound:
            return f"{format_quantity(self.value, series.unit)}, and must be {self.bound}"
        return describe_change(series, self.baseline, self.value)


def standing_steps(alarm: Alarm, threshold: float) -> list[Step]:
    """Without those that were since undone, or that left less than half the threshold."""

    def goes_back(step: Step) -> bool:
        return (step.value > step.baseline) != (alarm.value > alarm.baseline)

    steps: list[Step] = []
    for step in alarm.steps:
        steps.append(step)
        while len(steps) > 1 and goes_back(steps[-1]):
            steps[-2:] = [replace(steps[-2], value=steps[-1].value)]
    standing = [each for each in steps if not goes_back(each) and abs(each.change) >= threshold / 2]
    return standing or [alarm]


class Describer:
    """Says where each regression began. Make it within the reader's transaction."""

    def __init__(self, history: History, reader: PointReader) -> None:
        self._reader, self._versions = reader, RunVersions(history)
        self._effects: dict[str, list[tuple[Finding, Effect]]] = defaultdict(list)
        for finding in history.findings():
            for effect in finding.open_effects:
                self._effects[reader.local_id(effect.series_id)].append((finding, effect))

    def live_effects(self, series_id: str, points: Points) -> list[tuple[Finding, Effect]]:
        """What investigations found in a series, unless it was since excluded or accepted."""
        if series_id not in self._effects:
            return []
        accepted_until = [
            points.index_after(each.until)
            for each in self._reader.decisions_about(series_id)
            if each.kind == "accept" and each.until and not each.ahead
        ]
        return [
            (finding, effect)
            for finding, effect in self._effects[series_id]
            if (index := points.index_of(effect.run_id)) is not None
            and not points.excluded[index]
            and index >= max(accepted_until, default=0)
        ]

    def of_alarm(
        self, series: Series, points: Points, alarm: Alarm, threshold: float
    ) -> list[Regression]:
        return [
            self._describe(series, points, step.index, step.baseline, step.value)
            for step in standing_steps(alarm, threshold)
        ]

    def of_effects(self, series: Series, points: Points, effects: list[Effect]) -> list[Regression]:
        """One for each run that first showed some. Its size was measured side by side."""
        by_index = defaultdict(list)
        for effect in effects:
            by_index[points.index_of(effect.run_id) or 0].append(effect)
        regressions: list[Regression] = []
        for index, found in sorted(by_index.items()):
            good = points.index_of(found[0].good_run_id)
            factor = math.prod(1 + effect.change for effect in found)
            if regressions:
                before = regressions[-1].value
            elif good is None:
                before = float(points.values[index]) / (factor or 1)
            else:
                before = float(points.values[good])
            regressions.append(self._describe(series, points, index, before, before * factor, good))
        return regressions

    def of_bound(self, series: Series, points: Points, bound: Bound) -> Regression:
        """For a series whose latest value on the baseline branch breaks it."""
        counted = np.flatnonzero(points.in_baseline)
        within = np.flatnonzero(~bound.is_broken_by(points.values[counted]))
        index = int(counted[within[-1] + 1 if within.size else 0])
        value = float(points.values[counted[-1]])
        described = self._describe(series, points, index, bound.value, value)
        return replace(described, bound=bound.describe(series.unit))

    def _describe(
        self,
        series: Series,
        points: Points,
        index: int,
        baseline: float,
        value: float,
        good: int | None = None,
    ) -> Regression:
        runs = self._reader.runs
        first_bad = runs[points.run_ids[index]]
        earlier = np.flatnonzero(points.in_baseline[:index]) if good is None else [good]
        if len(earlier):
            last_good = runs[points.run_ids[earlier[-1]]]
        else:  # It was beyond its bound from the start.
            last_good = first_bad.model_copy(update={"commit": None})
        return Regression(
            id=hash_value([series.id, first_bad.id]),
            index=index,
            baseline=baseline,
            value=value,
            runs=int(points.in_baseline[index:].sum()),
            last_good=last_good,
            first_bad=first_bad,
            versions=self._versions.changed(series, last_good, first_bad),
        )
