"""Each series as the page shows it: one line that opens to a chart and a timeline."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise

import numpy as np

from nightbench.formats.messages import count, failure_in_brief
from nightbench.formats.units import format_quantity
from nightbench.history.records import Run
from nightbench.history.review.assessment import Assessment, Review, direction_hint
from nightbench.history.review.regressions import SAME_CHANGE_RUNS
from nightbench.history.review.versions import RunVersions
from nightbench.history.store.history import History
from nightbench.model import Series
from nightbench.render.changes import (
    Names,
    cause_anchor,
    day,
    describe_change,
    describe_regression,
    describe_versions,
    series_anchor,
)
from nightbench.render.report.cards import (
    STATUS_ORDER,
    Commits,
    accept_command,
    bisect_command,
    commits_between,
    shown_status,
)
from nightbench.render.report.gate_cards import GateView
from nightbench.render.report.plot import Plot, Plotter

_FAILURES_LISTED = 3
_CHANGES_LISTED = 6
_MESSAGE_CHARACTERS = 200
BADGES = {"ok": "steady", "new": "no baseline"}
_OPEN_AT_FIRST = 3


@dataclass(frozen=True)
class TimelineItem:
    time: datetime
    title: str
    detail: str
    commits: Commits | None = None
    versions: str = ""
    commands: dict[str, str] = field(default_factory=dict)
    anchor: str = ""


class Timeline:
    """What happened to a series: its regressions, changes, decisions and failures."""

    def __init__(
        self, assessment: Assessment, review: Review, versions: RunVersions, names: Names
    ) -> None:
        self._assessment, self._series, self._points = (
            assessment,
            assessment.series,
            assessment.points,
        )
        self._review, self._versions, self._names = review, versions, names
        self._edges = _level_edges(assessment)

    def turns(self) -> dict[str, str]:
        """Return what began at each run: a change, an accepted one, or a regression."""
        turns = {self._run(index).id: "change" for index in self._edges[1:-1]}
        turns |= {found.run_id: "accepted" for found in self._assessment.accepted if found.run_id}
        return turns | {found.run_id: "regression" for found in self._assessment.open}

    def items(self, namesakes: list[Assessment]) -> list[TimelineItem]:
        """Return the open regressions and their causes, and then the newest first."""
        others = [
            *self._changes(),
            *self._closed(),
            *self._decisions(),
            *self._fresh_start(namesakes),
        ]
        for found in self._assessment.failures[-_FAILURES_LISTED:]:
            message = failure_in_brief(found.message, _MESSAGE_CHARACTERS)
            others.append(TimelineItem(found.time, "Failed.", message))
        others.sort(key=lambda item: item.time, reverse=True)
        causes = {found.cause.id: found.cause for found in self._assessment.open if found.cause}
        told = [
            TimelineItem(cause.time, "Cause:", cause.summary, anchor=cause_anchor(cause))
            for cause in causes.values()
            if not self._assessment.muted
        ]
        return [*self._regressions(), *told, *others]

    def _regressions(self) -> Iterator[TimelineItem]:
        series, opened = self._series, self._assessment.open
        for regression in reversed(opened):
            good, bad = self._review.span(regression)
            todo = {} if regression.cause else bisect_command(series, good, bad)
            if regression is opened[0] and not self._assessment.broken_bound:
                todo["Accept"] = accept_command([self._names.argument(series)])
            size, commits = describe_regression(regression), commits_between(good, bad)
            versions = describe_versions(self._review.versions[regression.id])
            yield TimelineItem(bad.time, "Regression:", size, commits, versions, todo)

    def _closed(self) -> Iterator[TimelineItem]:
        for regression in self._assessment.in_state("accepted", "fixed")[-_CHANGES_LISTED:]:
            parts = [
                describe_regression(regression),
                regression.cause.summary if regression.cause else "",
            ]
            yield TimelineItem(
                self._review.runs[regression.run_id].time,
                f"Regression, {regression.state}:",
                " · ".join(filter(None, [*parts, regression.reason])),
            )

    def _changes(self) -> Iterator[TimelineItem]:
        if len(self._edges) <= 2:
            return
        series, points = self._series, self._points
        inside = np.flatnonzero(points.in_baseline)
        edges = inside.searchsorted(self._edges[-_CHANGES_LISTED - 2 :])
        levels = [inside[start:end] for start, end in pairwise(edges) if start < end]
        told = {points.index_of(regression.run_id) for regression in self._assessment.open}
        for old, new in pairwise(levels):
            if new[0] in told:
                continue
            before, after = (float(np.median(points.values[level])) for level in (old, new))
            last, first = self._run(old[-1]), self._run(new[0])
            worse = series.is_worse(after, than=before)
            yield TimelineItem(
                first.time,
                _title_of_change(series, worse),
                describe_change(series, before, after),
                commits_between(last, first),
                describe_versions(self._versions.changed(series, last, first)),
                bisect_command(series, last, first) if worse else {},
            )

    def _decisions(self) -> Iterator[TimelineItem]:
        for decision in self._assessment.accepted:
            yield TimelineItem(decision.time, "Accepted:", decision.reason)
        if (mute := self._assessment.muted) and mute.until:
            yield TimelineItem(mute.time, f"Muted until {day(mute.until)}:", mute.reason)

    def _fresh_start(self, namesakes: list[Assessment]) -> Iterator[TimelineItem]:
        first = self._points.positions[0]
        if earlier := [found for found in namesakes if found.points.positions[-1] < first]:
            same_testbed = earlier[-1].series.testbed == self._series.testbed
            cause = "other input" if same_testbed else "another testbed"
            detail = f"Earlier results had {cause}, and are not compared with these."
            yield TimelineItem(self._run(0).time, "New baseline.", detail)

    def _run(self, index: int) -> Run:
        return self._review.runs[self._points.axis.ids[self._points.positions[index]]]


def _title_of_change(series: Series, worse: bool) -> str:
    if series.lower_is_better is None:
        return "Changed:"
    return "Worse:" if worse else "Better:"


def _level_edges(assessment: Assessment) -> list[int]:
    """Return the index at which each level starts, and then the number of points."""
    points = assessment.points
    accepted = (points.index_of(found.run_id or "") for found in assessment.accepted)
    opened = (points.index_of(regression.run_id) for regression in assessment.open)
    known = {index for index in (*accepted, *opened) if index is not None}
    detected = (
        index
        for index in (assessment.level.changes if assessment.level else ())
        if all(abs(index - other) > SAME_CHANGE_RUNS for other in known)
    )
    return sorted({0, *known, *detected, len(points)})


@dataclass(frozen=True)
class SeriesRow:
    series: Series
    anchor: str
    workload: str
    status: str
    qualifiers: str
    tags: list[str]
    latest: str
    change: str
    plot: Plot
    timeline: list[TimelineItem]
    particulars: list[str]
    starts_open: bool
    also: list[str]
    """Other statuses that it is found by: a regression hides no failure."""

    @property
    def badge(self) -> str:
        return BADGES.get(self.status, self.status)


def runs_in_series_order(review: Review) -> list[Run]:
    if not review.assessments:
        return []
    return [review.runs[run_id] for run_id in review.assessments[0].points.axis.ids]


def build_rows(
    history: History, review: Review, names: Names, gate: GateView | None, runs_shown: int
) -> list[SeriesRow]:
    """Return a row for each series. Those that need attention come first, the worst at the top."""
    plotter, versions = Plotter(runs_in_series_order(review), runs_shown), RunVersions(history)
    namesakes: dict[str, list[Assessment]] = defaultdict(list)
    for assessment in review.assessments:
        namesakes[assessment.series.label].append(assessment)
    of_gate, from_gate = gate.statuses if gate else {}, _gate_items(gate) if gate else {}
    ranked = [
        (shown_status(found, of_gate.get(found.series.id) if gate else None), found)
        for found in review.assessments
    ]
    ranked.sort(key=lambda pair: (STATUS_ORDER.index(pair[0]), -_severity(pair[1])))
    rows = []
    for place, (status, assessment) in enumerate(ranked):
        series, timeline = assessment.series, Timeline(assessment, review, versions, names)
        alike = namesakes[series.label]
        also = {
            "failed": assessment.failing and status != "failed",
            "accepted": assessment.accepted,
        }
        rows.append(
            SeriesRow(
                series=series,
                anchor=series_anchor(series),
                workload=assessment.workload,
                status=status,
                qualifiers=names.qualifiers(series),
                tags=_tags(series, [found.series for found in alike]),
                latest=""
                if assessment.failing
                else format_quantity(assessment.latest, series.unit),
                change=_change(assessment),
                plot=plotter.plot(assessment, timeline.turns()),
                timeline=[*(from_gate[series.id] if gate else []), *timeline.items(alike)],
                particulars=_particulars(assessment),
                starts_open=status == "regression" and place < _OPEN_AT_FIRST,
                also=[word for word, holds in also.items() if holds],
            )
        )
    return rows


def _gate_items(gate: GateView) -> dict[str, list[TimelineItem]]:
    """Return the gate's verdicts by the id of their series."""
    items = defaultdict(list)
    for card in gate.cards:
        title = "Failed the gate:" if card.kind == "regression" else "Inconclusive in the gate:"
        for member in card.members:
            told = TimelineItem(
                gate.run.time, title, member.change, card.commits, "", card.commands
            )
            items[member.series_id].append(told)
    return items


def _severity(assessment: Assessment) -> float:
    if not (steps := assessment.open):
        return 0.0
    return assessment.series.severity(steps[0].baseline, steps[-1].value)


def _tags(series: Series, namesakes: list[Series]) -> list[str]:
    """Return what tells this series from others of its name."""
    tags = ["sample data"] if series.sample else []
    if any(other.testbed != series.testbed for other in namesakes):
        tags.append(series.testbed)
    alike = (other for other in namesakes if other.sample == series.sample)
    if series.input_hash and any(other.input_hash != series.input_hash for other in alike):
        tags.append(f"input {series.input_hash[:6]}")
    return tags


def _change(assessment: Assessment) -> str:
    if assessment.failing or not assessment.baseline:
        return ""
    percent = 100 * (assessment.latest - assessment.baseline) / abs(assessment.baseline)
    if not math.isfinite(percent):
        return ""
    return f"{round(percent):+,}%" if round(percent) else "0%"


def _particulars(assessment: Assessment) -> list[str]:
    series = assessment.series
    hint = direction_hint(series)
    better = f"{'Lower' if series.lower_is_better else 'Higher'} is better"
    particulars = [hint[0].upper() + hint[1:] if hint else better]
    if assessment.baseline is not None and assessment.band:
        baseline, low, high = (
            format_quantity(value, series.unit) for value in (assessment.baseline, *assessment.band)
        )
        particulars.append(f"baseline {baseline}, usually {low} to {high}")
    return [
        *particulars,
        f"threshold {100 * assessment.threshold:g}%",
        count(len(assessment.points), "run"),
        f"testbed {series.testbed}",
        *(f"{key}={value}" for key, value in series.parameters.items()),
    ]
