"""Sums up what the history's review says about the series of one asset, for its check."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from nightbench.figures import Cell, Table
from nightbench.formats.messages import count, failure_in_brief, first_few
from nightbench.history.records import UNCOMMITTED_TAG, Event, Run
from nightbench.history.review.assessment import Assessment, Review
from nightbench.model import OWN_PREFIX, OWN_WORKLOAD, Regression, Series
from nightbench.render.changes import describe_change, describe_commits, describe_regression

_MOST_NAMED = 3
_MOST_LISTED = 100


@dataclass(frozen=True)
class Standing:
    level: Literal["ok", "warning", "error"]
    summary: str
    tables: list[Table] = field(default_factory=list)


def standing_of(
    review: Review, assessments: Sequence[Assessment], unmatched: Sequence[Event] = ()
) -> Standing:
    """Sum up some series. ``unmatched`` are their asset's failures that belong to no series."""
    current = [found for found in assessments if not found.retired]
    watched = [found for found in assessments if not found.muted]
    runs = (review.runs[found.points.run_ids[-1]] for found in current)
    latest = max(runs, key=lambda run: run.time, default=None)
    regressions = [regression for found in watched for regression in found.open]
    regressions.sort(key=lambda regression: -regression.severity)
    if errors := _errors(review, [*_failures(watched, latest), *unmatched], regressions):
        tables = [_table(review, regressions)] if len(regressions) > _MOST_NAMED else []
        return Standing("error", _listed(errors), tables)
    if latest is None:
        return Standing("ok", "It has recorded no value to compare.")
    if doubts := _doubts(review, [found for found in watched if not found.retired], latest):
        return Standing("warning", _listed(doubts))
    muted = [found for found in assessments if found.muted]
    hidden = [regression for found in muted for regression in found.open]
    if errors := _errors(review, _failures(muted, latest), hidden):
        return Standing("ok", f"{_listed(_mutes(muted))} {_listed(errors)}")
    return Standing("ok", _describe_passing(current))


def _errors(
    review: Review, failures: Sequence[Event], regressions: Sequence[Regression]
) -> list[str]:
    return [*map(_describe_failure, failures), *(_describe(review, one) for one in regressions)]


def _mutes(assessments: Sequence[Assessment]) -> list[str]:
    mutes = (found.muted for found in assessments if found.muted)
    return [f"Muted until {mute.until:%Y-%m-%d}: {mute.reason}" for mute in mutes]


def _failures(assessments: Sequence[Assessment], latest: Run | None) -> list[Event]:
    return [
        found.failures[-1]
        for found in assessments
        if found.failures and not found.retired
        if found.failing or (latest and found.failures[-1].time > latest.time)
    ]


def _doubts(review: Review, assessments: Sequence[Assessment], latest: Run) -> list[str]:
    """Return the reasons for which a slowdown of the latest run is not ruled out."""
    doubts = []
    for found in assessments:
        if suspected := found.in_state("suspected"):
            note = suspected[-1].cause and suspected[-1].cause.note
            doubts.append(f"A slowdown of {_name(found.series)} is not ruled out: {note}")
        elif found.looks_worse and found.baseline is not None:
            change = describe_change(found.series, found.baseline, found.latest)
            doubts.append(f"{_name(found.series)} is {change}, which is not confirmed yet")
        elif review.require_baseline and found.status == "no baseline yet":
            doubts.append(f"{_name(found.series)} has no baseline yet")
    if assessments and not latest.feeds_baseline:
        doubts.append(
            f"The latest run was on {latest.branch or 'a commit'}, and only runs on the baseline "
            "branch (history.baseline_branch) are compared. `nightbench gate` compares a change"
        )
    elif UNCOMMITTED_TAG in latest.tags and any(a.workload == OWN_WORKLOAD for a in assessments):
        doubts.append(
            "The latest run measured uncommitted changes, and only commits are compared. "
            "`nightbench gate` compares the working tree"
        )
    return doubts


def _describe_passing(assessments: Sequence[Assessment]) -> str:
    new = sum(found.status == "no baseline yet" for found in assessments)
    if new == len(assessments):
        return "There is no reference or baseline to compare it with yet."
    notes = _mutes(assessments)
    notes += [f"Accepted: {found.accepted[-1].reason}" for found in assessments if found.accepted]
    opening = f"No open regression in {count(len(assessments), 'series')}"
    return _listed([opening + (f", of which {new:,} had no baseline" if new else ""), *notes])


def _describe(review: Review, regression: Regression) -> str:
    size = f"{_name(regression.series)}: {describe_regression(regression)}"
    return f"{size}. {_cause(review, regression)}"


def _cause(review: Review, regression: Regression) -> str:
    if regression.cause:
        return regression.cause.summary
    return f"No cause is known yet ({describe_commits(*review.span(regression))})"


def _describe_failure(event: Event) -> str:
    return f"{event.name.removeprefix(OWN_PREFIX)} failed: {failure_in_brief(event.message)}"


def _table(review: Review, regressions: Sequence[Regression]) -> Table:
    rows: list[list[Cell]] = [
        [_name(found.series), describe_regression(found), _cause(review, found)]
        for found in regressions[:_MOST_LISTED]
    ]
    return Table(title="Regressions", columns=["benchmark", "change", "cause"], rows=rows)


def _name(series: Series) -> str:
    return series.label.removeprefix(OWN_PREFIX)


def _listed(sentences: Sequence[str]) -> str:
    distinct = dict.fromkeys(f"{sentence.rstrip('.')}." for sentence in sentences)
    return first_few(list(distinct), _MOST_NAMED, " ")
