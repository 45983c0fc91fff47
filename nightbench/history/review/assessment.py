"""The state of every series: its baseline, its failures and its open regressions."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

import numpy as np

from nightbench.history.detection.alarms import Baseline
from nightbench.history.detection.segments import change_points
from nightbench.history.findings import Finding
from nightbench.history.records import Decision, Event, Run
from nightbench.history.review.baselines import kept_baselines, watched
from nightbench.history.review.outages import Outages
from nightbench.history.review.regressions import Describer
from nightbench.history.review.regressions import Regression as Regression
from nightbench.history.review.warnings import review_warnings
from nightbench.history.review.wording import severity
from nightbench.history.rules import Bound, Rules
from nightbench.history.store.history import History
from nightbench.history.store.points import PointReader, Points
from nightbench.history.store.series_index import StoredSeries
from nightbench.model import Series

Status = Literal["no baseline yet", "ok", "regression", "failed", "muted"]


@dataclass(frozen=True)
class Assessment:
    series: Series
    workload: str
    points: Points
    threshold: float
    level: Baseline | None
    regressions: list[Regression]
    """Each step with its own size and commits, oldest first."""
    findings: list[Finding]
    """The open findings that explain them."""
    broken_bound: Bound | None
    accepted: list[Decision]
    muted: Decision | None
    failures: list[Event]
    failing: bool
    """Its latest run on the baseline branch failed."""
    retired: bool
    """Its asset has since reported without it, or was deleted."""

    @property
    def regression(self) -> Regression | None:
        """The largest."""
        return max(
            self.regressions,
            key=lambda each: severity(self.series, each.baseline, each.value),
            default=None,
        )

    @property
    def status(self) -> Status:
        if self.muted:
            return "muted"
        if self.regressions:
            return "regression"
        if self.failing:
            return "failed"
        return "ok" if self.level else "no baseline yet"

    @property
    def latest(self) -> float:
        return float(self.points.values[-1])

    @property
    def baseline(self) -> float | None:
        return self.level.value if self.level else None

    @property
    def band(self) -> tuple[float, float] | None:
        return self.level.band if self.level else None

    @cached_property
    def change_points(self) -> list[int]:
        return change_points(self.points.baseline_values)


@dataclass(frozen=True)
class Review:
    assessments: list[Assessment]
    runs: dict[str, Run]
    decisions: list[Decision]
    unmatched_failures: list[Event]
    """What is failing and has no series to show it, having never given a value."""
    require_baseline: bool
    warnings: list[str]
    """What may make the answers wrong, each with its remedy."""
    is_in_doubt: bool = False
    """Whether an investigation could not clear the latest commit. A warning says why."""

    def of(self, series: Series) -> Assessment:
        """Whatever its direction, and however its unit is spelled."""
        return self._by_key[series.key]

    def having(self, status: Status) -> list[Assessment]:
        return [each for each in self.assessments if each.status == status]

    @property
    def regressions(self) -> list[Assessment]:
        return self.having("regression")

    @property
    def failing(self) -> list[Assessment]:
        """Those that also have a regression included."""
        return [each for each in self.assessments if each.failing and not each.muted]

    @property
    def findings(self) -> list[Finding]:
        """The open ones, oldest first."""
        found = {finding.id: finding for each in self.regressions for finding in each.findings}
        return sorted(found.values(), key=lambda finding: (finding.time, finding.id))

    @property
    def steps(self) -> list[list[tuple[Assessment, Regression]]]:
        """The regressions that no finding explains, together if they began in the same run.

        The largest comes first, of the groups and within each.
        """
        pairs = [
            (each, regression)
            for each in self.regressions
            for regression in each.regressions
            if not each.findings
        ]
        pairs.sort(key=lambda pair: -severity(pair[0].series, pair[1].baseline, pair[1].value))
        groups = defaultdict(list)
        for each, regression in pairs:
            groups[each.series.testbed, regression.first_bad.id].append((each, regression))
        return list(groups.values())

    @property
    def lacking_baseline(self) -> list[Assessment]:
        return [each for each in self.having("no baseline yet") if not each.retired]

    @property
    def passed(self) -> bool:
        return not self.regressions and not (self.require_baseline and self.lacking_baseline)

    @cached_property
    def _by_key(self) -> dict[str, Assessment]:
        return {each.series.key: each for each in self.assessments}


def assess(history: History, rules: Rules) -> Review:
    with history.transaction(writing=False):
        reader = PointReader(history)
        loaded = [
            (stored._replace(series=rules.directed(stored.series)), reader.points(stored))
            for stored in reader.stored
        ]
        assessor = _Assessor(
            reader, Outages(history, reader, loaded), Describer(history, reader), rules
        )
    every = [
        watched(stored.series, points, reader.decisions_about(stored.series.id), rules)
        for stored, points in loaded
    ]
    levels = kept_baselines(every, rules, history.path.parent)
    assessments = [
        assessor.assess(stored, points, level)
        for (stored, points), level in zip(loaded, levels, strict=True)
    ]
    assessments.sort(
        key=lambda each: (each.series.name, each.series.metric, each.points.positions[0])
    )
    return Review(
        assessments,
        reader.runs,
        reader.decisions,
        assessor.outages.unmatched,
        rules.settings.require_baseline,
        review_warnings(reader, [each.series for each in assessments if not each.retired], rules),
    )


def mute_in_force(decisions: Iterable[Decision]) -> Decision | None:
    now = datetime.now(UTC)
    mutes = [each for each in decisions if each.kind == "mute" and each.until and each.until > now]
    return mutes[-1] if mutes else None


@dataclass(frozen=True)
class _Assessor:
    reader: PointReader
    outages: Outages
    describer: Describer
    rules: Rules

    def assess(self, stored: StoredSeries, points: Points, level: Baseline | None) -> Assessment:
        series, describer = stored.series, self.describer
        decisions = self.reader.decisions_about(series.id)
        failures, failing, retired = self.outages.of(stored, points)
        alarm, threshold = level.alarm if level else None, self.rules.threshold(series)
        live = [] if retired else describer.live_effects(series.id, points)
        live = [(finding, effect) for finding, effect in live if effect.opens or alarm]
        bound = None if retired else self._broken_bound(series, points)
        if alarm:
            regressions = describer.of_alarm(series, points, alarm, threshold)
        elif live:
            regressions = describer.of_effects(series, points, [effect for _, effect in live])
        else:
            regressions = [describer.of_bound(series, points, bound)] if bound else []
        return Assessment(
            series=series,
            workload=stored.workload,
            points=points,
            threshold=threshold,
            level=level,
            regressions=regressions,
            findings=list({finding.id: finding for finding, _ in live}.values()),
            broken_bound=bound,
            accepted=[each for each in decisions if each.kind == "accept"],
            muted=mute_in_force(decisions),
            failures=failures,
            failing=failing,
            retired=retired,
        )

    def _broken_bound(self, series: Series, points: Points) -> Bound | None:
        if not self.rules.metrics or not points.in_baseline.any():
            return None
        return self.rules.broken_bound(
            series, points.values[np.flatnonzero(points.in_baseline)[-1]]
        )
