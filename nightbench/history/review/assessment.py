"""The state of every series: its baseline, its failures and its regressions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from nightbench.errors import NightbenchError
from nightbench.history.detection.alarms import Baseline
from nightbench.history.detection.noise import relative_change
from nightbench.history.records import SKIPPED_ERROR, Decision, Event, Run
from nightbench.history.review.baselines import kept_baselines, watched
from nightbench.history.review.changes import LevelChange, changes_of
from nightbench.history.review.decisions import find_series
from nightbench.history.review.outages import Outages
from nightbench.history.review.regressions import RegressionFinder, Speedup
from nightbench.history.review.trend import Trend, trend_of
from nightbench.history.review.versions import RunVersions, Versions
from nightbench.history.review.warnings import warnings_about
from nightbench.history.rules import Bound, Rules
from nightbench.history.store import cache
from nightbench.history.store.history import History
from nightbench.history.store.points import PointReader, Points, RatioReader
from nightbench.history.store.series_index import StoredSeries
from nightbench.model import Cause, Regression, RegressionState, Series

Status = Literal["no baseline yet", "ok", "regression", "failed", "muted"]

_WIDEST_BAND = 2
"""A series is noisy if the top of its usual range is more than this many times the bottom."""


@dataclass(frozen=True)
class Assessment:
    """One series with its points, and what the history says about it."""

    series: Series
    workload: str
    points: Points
    threshold: float
    level: Baseline | None
    regressions: list[Regression]
    """In every state, oldest first."""
    broken_bound: Bound | None
    accepted: list[Decision]
    muted: Decision | None
    failures: list[Event]
    failing: bool
    """Its latest run on the baseline branch failed."""
    retired: bool
    """Its asset has since reported without it, or was deleted."""
    ratios: RatioReader
    speedups: Sequence[Speedup]

    def in_state(self, *states: RegressionState) -> list[Regression]:
        return [regression for regression in self.regressions if regression.state in states]

    @property
    def open(self) -> list[Regression]:
        return self.in_state("confirmed")

    @property
    def regression(self) -> Regression | None:
        """The largest open regression."""
        return max(self.open, key=lambda regression: regression.severity, default=None)

    def value_in(self, run: Run) -> float:
        return float(self.points.values[self.points.run_ids == run.id][0])

    def as_change(self, regression: Regression) -> Regression | LevelChange:
        """Return a regression with the two runs between which it came, as ``changes`` has them."""
        changes = self.changes if regression.compared else []
        return next((found for found in changes if found.regression is regression), regression)

    def runs_since(self, regression: Regression | LevelChange) -> int:
        return int(self.points.in_baseline[self.points.index_of(regression.run_id) :].sum())

    @property
    def status(self) -> Status:
        if self.muted:
            return "muted"
        if self.open:
            return "regression"
        if self.failing:
            return "failed"
        return "ok" if self.level or self.is_compared else "no baseline yet"

    @property
    def latest(self) -> float:
        return float(self.points.values[-1])

    @property
    def baseline(self) -> float | None:
        if self._improvement:
            return self._improvement.value
        return self.level.value if self.level else None

    @property
    def band(self) -> tuple[float, float] | None:
        """The range in which single runs usually lie, unless that is not known well enough."""
        return self.level.band if self.level and not (self.is_noisy or self._improvement) else None

    @property
    def is_noisy(self) -> bool:
        """True if the runs vary so much that only a very large step would show in their values."""
        low, high = self.level.band if self.level else (0, 0)
        return 0 < _WIDEST_BAND * low < high and not self._improvement

    @cached_property
    def _improvement(self) -> LevelChange | None:
        """The last change, if it is for the better and too recent for the detector to follow."""
        level, severity = self.level, self.series.severity
        if not level or self.open or self.series.lower_is_better is None:
            return None
        if severity(self.latest, level.value) <= 1 + self.threshold or not self.changes:
            return None
        last = self.changes[-1]
        is_ahead = severity(last.value, level.value) > 1 + self.threshold
        return last if is_ahead and not (last.is_worse or last.compared) else None

    @property
    def is_unjudged(self) -> bool:
        """True if it counts as ok only because its noise would hide a slowdown."""
        return self.is_noisy and self.status == "ok" and not (self.retired or self.is_compared)

    @cached_property
    def trend(self) -> Trend | None:
        """The line of the side-by-side ratios, if any of the series' runs were compared."""
        ratios = self.ratios.of(self.series)
        return trend_of(self.points, ratios, self.series.lower_is_better) if ratios else None

    @cached_property
    def changes(self) -> list[LevelChange]:
        """Every change over the whole history, for the better and for the worse, oldest first."""
        found = self.regressions, self.speedups
        return changes_of(self.series, self.points, self.trend, *found, self.threshold)

    @property
    def change(self) -> float | None:
        """The one figure for where the series stands, as a fraction.

        That is the size of its largest open regression, else the latest run's ratio to its
        reference, else the distance of the latest value from the baseline.
        """
        if self.regression:
            return None if self.regression.bound else self.regression.change
        if self.failing:
            return None
        if self.trend and self.is_compared:
            return self.trend.latest_change
        return None if self.baseline is None else relative_change(self.baseline, self.latest)

    @property
    def looks_worse(self) -> bool:
        """True if the latest value is past the noise and the threshold, and nothing cleared it."""
        if self.level is None or self.points.excluded[-1]:
            return False
        is_cleared = self.is_compared and not self.in_state("suspected")
        return self.level.is_beyond(self.latest) and not is_cleared

    @property
    def is_compared(self) -> bool:
        """True if the trend reaches the latest run, which then needs no baseline to be judged."""
        return self.trend is not None and bool(self.trend.parts[-1] >= 0)


@dataclass(frozen=True)
class Review:
    """The assessment of every series. Checks, reports and alerts only show what it says."""

    assessments: list[Assessment]
    runs: dict[str, Run]
    decisions: list[Decision]
    unmatched_failures: list[Event]
    """The failures of benchmarks that never gave a value, and so have no series."""
    require_baseline: bool
    warnings: list[str]
    """What may make the answers wrong, each with its remedy."""
    versions: dict[str, Versions]
    """The versions that changed with each open regression, by its id."""

    def of(self, series: Series) -> Assessment:
        """Return the assessment of a series, whatever its direction and its unit's prefix."""
        return self._by_identity.get(id(series)) or self._by_key[series.key]

    def with_verdict(self, status: Status) -> list[Assessment]:
        return [assessment for assessment in self.assessments if assessment.status == status]

    def span(self, regression: Regression | LevelChange) -> tuple[Run, Run]:
        """Return the last good run, which may have no commit, and the first bad one."""
        bad = self.runs[regression.run_id]
        if regression.good_run_id is None:
            return bad.model_copy(update={"commit": None}), bad
        return self.runs[regression.good_run_id], bad

    @cached_property
    def regressions(self) -> list[Regression]:
        """The open regressions of the series that are not muted."""
        return self._unmuted("confirmed")

    @cached_property
    def suspected(self) -> list[Regression]:
        return self._unmuted("suspected")

    @cached_property
    def changes(self) -> list[LevelChange]:
        """Every change of every series, the largest first."""
        every = (change for assessment in self.assessments for change in assessment.changes)
        return sorted(every, key=lambda change: -change.size)

    @property
    def causes(self) -> list[tuple[Cause, list[Regression]]]:
        """Each cause, oldest first, with its largest open regression in each series."""
        groups: dict[str, dict[str, Regression]] = defaultdict(dict)
        causes = {}
        for regression in self._largest_first():
            if regression.cause:
                causes[regression.cause.id] = regression.cause
                groups[regression.cause.id].setdefault(regression.series.id, regression)
        ordered = sorted(causes.values(), key=lambda cause: (cause.time, cause.id))
        return [(cause, list(groups[cause.id].values())) for cause in ordered]

    @property
    def steps(self) -> list[list[Regression]]:
        """The open regressions without a cause, grouped by their first run. The largest lead."""
        groups = defaultdict(list)
        for regression in self._largest_first():
            if not regression.cause:
                groups[regression.series.testbed, regression.run_id].append(regression)
        return list(groups.values())

    @property
    def failing(self) -> list[Assessment]:
        """The series whose latest run failed, unless they are muted."""
        return [found for found in self.assessments if found.failing and not found.muted]

    @property
    def failures(self) -> dict[str, Event]:
        """The latest failure of each benchmark that is failing, by its name."""
        latest = {assessment.series.name: assessment.failures[-1] for assessment in self.failing}
        latest |= {event.name: event for event in self.unmatched_failures}
        # One broken input is one failure, however many assets were skipped for it.
        own = {
            name: event
            for name, event in latest.items()
            if not event.message.startswith(SKIPPED_ERROR)
        }
        return own or latest

    @property
    def lacking_baseline(self) -> list[Assessment]:
        return [found for found in self.with_verdict("no baseline yet") if not found.retired]

    @property
    def too_noisy(self) -> list[Assessment]:
        return [found for found in self.assessments if found.is_unjudged]

    @property
    def is_within_baselines(self) -> bool:
        return not self.regressions and not (self.require_baseline and self.lacking_baseline)

    @property
    def passed(self) -> bool:
        return self.is_within_baselines and not self.failures

    def _unmuted(self, state: RegressionState) -> list[Regression]:
        unmuted = (assessment for assessment in self.assessments if not assessment.muted)
        return [regression for assessment in unmuted for regression in assessment.in_state(state)]

    def _largest_first(self) -> list[Regression]:
        return sorted(self.regressions, key=lambda regression: -regression.severity)

    @cached_property
    def _by_identity(self) -> dict[int, Assessment]:
        """Most callers ask with the review's own series, and hashing thousands of keys is slow."""
        return {id(assessment.series): assessment for assessment in self.assessments}

    @cached_property
    def _by_key(self) -> dict[str, Assessment]:
        return {assessment.series.key: assessment for assessment in self.assessments}


_latest: dict[object, Review] = {}


def assess(history: History, rules: Rules, run_id: str | None = None) -> Review:
    """Assess every series. Calls for one ``run_id`` share the answer until the history changes."""
    warnings = _upgrade_cache(history)
    if run_id is None:
        return _assess(history, rules, warnings)
    key = (history.path, run_id, history.last_change(), repr(rules))
    if key not in _latest:
        _latest.clear()
        _latest[key] = _assess(history, rules, warnings)
    return _latest[key]


def assess_named(history: History, rules: Rules, patterns: Sequence[str]) -> Review:
    """Assess only the series that the patterns or ids name, which is quicker."""
    return _assess(history, rules, _upgrade_cache(history), patterns)


def _assess(
    history: History, rules: Rules, warnings: list[str], patterns: Sequence[str] = ()
) -> Review:
    with history.transaction(writing=False):
        reader = PointReader(history)
        loaded = [
            (stored._replace(series=rules.directed(stored.series)), reader.points(stored))
            for stored in reader.stored
        ]
        outages = Outages(history, reader, loaded)
        finder = RegressionFinder(history.findings(), reader)

    def assess_series(stored: StoredSeries, points: Points, level: Baseline | None) -> Assessment:
        series, decisions = stored.series, reader.decisions_about(stored.series)
        failures, failing, retired = outages.of(stored, points)
        alarm, threshold = level.alarm if level else None, rules.threshold(series)
        bound = None if retired else _broken_bound(series, points, rules)
        regressions = finder.find(series, points, alarm, bound, threshold, retired)
        return Assessment(
            series=series,
            workload=stored.workload,
            points=points,
            threshold=threshold,
            level=level,
            regressions=regressions,
            broken_bound=bound,
            accepted=[decision for decision in decisions if decision.kind == "accept"],
            muted=next((decision for decision in decisions[::-1] if decision.mutes_now), None),
            failures=failures,
            failing=failing,
            retired=retired,
            ratios=reader.ratios,
            speedups=finder.speedups.get(series.id, ()) if finder.speedups else (),
        )

    every = [
        watched(stored.series, points, reader.decisions_about(stored.series), rules)
        for stored, points in loaded
    ]
    all_series = [stored.series for stored, _ in loaded]
    wanted = find_series(all_series, patterns) if patterns else range(len(loaded))
    levels = kept_baselines(every, wanted, rules, history.path.parent)
    assessments = [
        assess_series(*loaded[place], level) for place, level in zip(wanted, levels, strict=True)
    ]
    assessments.sort(
        key=lambda found: (found.series.name, found.series.metric, found.points.positions[0])
    )
    versions, runs = RunVersions(history), reader.runs
    changed = {
        found.id: versions.changed(
            found.series, runs[found.good_run_id or found.run_id], runs[found.run_id]
        )
        for assessment in assessments
        for found in assessment.open
    }
    current = [assessment.series for assessment in assessments if not assessment.retired]
    return Review(
        assessments,
        runs,
        reader.decisions,
        outages.unmatched,
        rules.settings.require_baseline,
        warnings if patterns else [*warnings, *warnings_about(reader, current, rules)],
        changed,
    )


def _upgrade_cache(history: History) -> list[str]:
    """Move the suspected regressions out of an older release's cache. Return any warning."""
    try:
        if history.path.with_name(cache.FILE).exists():
            with cache.InvestigationCache(history):
                pass
    except NightbenchError as error:  # The report must still be written.
        return [f"Slowdowns cannot be investigated: {error}"]
    return []


def _broken_bound(series: Series, points: Points, rules: Rules) -> Bound | None:
    if not rules.metrics or not points.in_baseline.any():
        return None
    return rules.broken_bound(series, points.values[np.flatnonzero(points.in_baseline)[-1]])
