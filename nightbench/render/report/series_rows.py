"""Each series as the page shows it: one line that opens to a chart and what happened."""

import math
from collections import defaultdict
from dataclasses import dataclass

from nightbench.formats.messages import count
from nightbench.formats.units import format_quantity
from nightbench.history.records import Run
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.review.run_differences import RunVersions
from nightbench.history.review.wording import direction_hint, severity
from nightbench.history.store.history import History
from nightbench.model import Series
from nightbench.render.report.gate_cards import GateView
from nightbench.render.report.naming import Names
from nightbench.render.report.phrases import series_anchor
from nightbench.render.report.plot import Plot, Plotter
from nightbench.render.report.series_status import STATUS_ORDER, shown_status
from nightbench.render.report.timeline import Timeline, TimelineItem

BADGES = {"ok": "steady", "new": "no baseline"}
_OPEN_AT_FIRST = 3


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
    """Those that need attention come first, the worst at the top."""
    plotter, versions = Plotter(runs_in_series_order(review), runs_shown), RunVersions(history)
    namesakes: dict[str, list[Assessment]] = defaultdict(list)
    for assessment in review.assessments:
        namesakes[assessment.series.label].append(assessment)
    of_gate, from_gate = gate.statuses if gate else {}, _gate_items(gate) if gate else {}
    ranked = [
        (shown_status(each, of_gate.get(each.series.id) if gate else None), each)
        for each in review.assessments
    ]
    ranked.sort(key=lambda pair: (STATUS_ORDER.index(pair[0]), -_severity(pair[1])))
    rows = []
    for place, (status, assessment) in enumerate(ranked):
        series, timeline = assessment.series, Timeline(assessment, review.runs, versions, names)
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
                tags=_tags(series, [each.series for each in alike]),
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
    """By the series' id."""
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
    if not (steps := assessment.regressions):
        return 0.0
    return severity(assessment.series, steps[0].baseline, steps[-1].value)


def _tags(series: Series, namesakes: list[Series]) -> list[str]:
    """Whatever tells this series from others of its name."""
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
