"""Each series as the page shows it: one line that opens to a chart and a timeline."""

import math
from collections import defaultdict
from dataclasses import dataclass

from nightbench.formats.messages import count
from nightbench.formats.units import format_quantity, percent
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.review.warnings import direction_hint
from nightbench.history.store.history import History
from nightbench.model import Series
from nightbench.render.changes import Names, series_anchor
from nightbench.render.report.cards import STATUS_ORDER, shown_status
from nightbench.render.report.gate_cards import GateView
from nightbench.render.report.overview import Overview
from nightbench.render.report.timeline import ChangeItem, EventItem, Timelines

BADGES = {"ok": "steady", "new": "no baseline"}
_OPEN_AT_FIRST = 3
_DAY_MS = 24 * 3600 * 1000
_RANGES = {"year": 365, "90 days": 90, "30 days": 30, "7 days": 7}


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
    is_compared: bool
    """True if ``change`` was measured side by side, and does not follow from ``latest``."""
    of_gate: list[EventItem]
    changes: list[ChangeItem]
    events: list[EventItem]
    particulars: list[str]
    starts_open: bool
    also: list[str]
    """Other statuses that it is found by: a regression hides no failure."""

    @property
    def badge(self) -> str:
        return BADGES.get(self.status, self.status)


@dataclass(frozen=True)
class Range:
    """A choice of how far back the charts go."""

    name: str
    words: str
    since: int | None = None
    """In milliseconds of POSIX time."""


def range_choices(review: Review, runs_shown: int | None) -> list[Range]:
    """Return the ranges that end at the latest run. The page opens on the first."""
    times = [1000 * found.points.times for found in review.assessments]
    first, last = min(own[0] for own in times), max(own[-1] for own in times)
    choices = [Range("all", "Whole history")]
    choices += [
        Range(f"{days}d", f"Last {words}", round(last - days * _DAY_MS) + 1)
        for words, days in _RANGES.items()
        if last - days * _DAY_MS >= first
    ]
    if runs_shown:
        current = [found for found in review.assessments if not found.retired]
        since = min(found.points.times[-runs_shown:][0] for found in current or review.assessments)
        choices.insert(0, Range("recent", f"Last {count(runs_shown, 'run')}", round(1000 * since)))
    return [*choices, Range("dates", "Between dates")]


def build_rows(
    history: History, review: Review, names: Names, gate: GateView | None, overview: Overview
) -> list[SeriesRow]:
    """Return a row for each series. Those that need attention come first, the worst at the top."""
    timelines = Timelines(history, review, names)
    # The gate and a card to watch have figures of their own, which their rows repeat.
    told = [card for card in overview.cards if card.kind == "watch"] + (gate.cards if gate else [])
    members = {member.series_id: member for card in told for member in card.members}
    improved = {member.series_id for card in overview.improvements for member in card.members}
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
        series = assessment.series
        alike, member = namesakes[series.label], members.get(series.id)
        change = member.fraction if member else assessment.change
        also = {
            "failed": assessment.failing and status != "failed",
            "accepted": assessment.accepted,
            "improved": series.id in improved,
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
                change=percent(change) if change is not None and math.isfinite(change) else "",
                is_compared=member.compared if member else _is_compared(assessment),
                of_gate=from_gate.get(series.id, []),
                changes=timelines.changes(assessment),
                events=timelines.events(assessment, alike),
                particulars=_particulars(assessment),
                starts_open=status == "regression" and place < _OPEN_AT_FIRST,
                also=[word for word, holds in also.items() if holds],
            )
        )
    return rows


def _gate_items(gate: GateView) -> dict[str, list[EventItem]]:
    """Return the gate's verdicts by the id of their series."""
    items = defaultdict(list)
    for card in gate.cards:
        title = "Failed the gate:" if card.kind == "regression" else "Inconclusive in the gate:"
        for member in card.members:
            told = EventItem(gate.run.time, title, member.change, card.commits, card.commands)
            items[member.series_id].append(told)
    return items


def _severity(assessment: Assessment) -> float:
    return assessment.regression.severity if assessment.regression else 0.0


def _is_compared(assessment: Assessment) -> bool:
    return assessment.regression.compared if assessment.regression else assessment.is_compared


def _tags(series: Series, namesakes: list[Series]) -> list[str]:
    """Return what tells this series from others of its name."""
    tags = ["sample data"] if series.sample else []
    if any(other.testbed != series.testbed for other in namesakes):
        tags.append(series.testbed)
    alike = (other for other in namesakes if other.sample == series.sample)
    if series.input_hash and any(other.input_hash != series.input_hash for other in alike):
        tags.append(f"input {series.input_hash[:6]}")
    return tags


def _particulars(assessment: Assessment) -> list[str]:
    series = assessment.series
    hint = direction_hint(series)
    better = f"{'Lower' if series.lower_is_better else 'Higher'} is better"
    particulars = [hint[0].upper() + hint[1:] if hint else better]
    if assessment.is_compared:
        particulars.append("judged by side-by-side comparisons with its reference run")
    elif assessment.baseline is not None and assessment.band:
        baseline, low, high = (
            format_quantity(value, series.unit) for value in (assessment.baseline, *assessment.band)
        )
        particulars.append(f"baseline {baseline}, usually {low} to {high}")
    elif assessment.is_noisy:
        particulars.append("single runs vary too much for a usual range")
    if set_aside := assessment.points.set_aside:
        particulars.append(f"not drawn: {count(set_aside, 'run')} dated in the future")
    return [
        *particulars,
        f"threshold {100 * assessment.threshold:g}%",
        f"testbed {series.testbed}",
        *(f"{key}={value}" for key, value in series.parameters.items()),
    ]
