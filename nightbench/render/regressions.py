"""The history's review and a night's work, as documents for people and as JSON for programs."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nightbench.figures import Cell, Table
from nightbench.formats.messages import count, failure_in_brief, first_few
from nightbench.formats.units import format_quantity
from nightbench.history.findings import StoredRegression
from nightbench.history.review.assessment import Assessment, Review
from nightbench.model import Cause, Regression
from nightbench.render.changes import (
    commit_range,
    describe_commits,
    describe_regression,
    describe_versions,
)
from nightbench.render.document import Block, Bullets, Document, Link
from nightbench.render.explanation import explanation_blocks

if TYPE_CHECKING:
    from nightbench.compare.night.investigation import Night

Causes = Sequence[tuple[Cause, list[Regression]]]

_SHORT_ID = 8
_MOST_NAMED = 3


def review_document(review: Review) -> Document:
    blocks: list[Block] = [*review_tables(review)]
    for cause, regressions in review.causes:
        blocks += _cause_blocks(cause, regressions)
    blocks += [f"Warning: {warning}" for warning in review_warnings(review)]
    if any(regression.compared for regression in review.regressions):
        blocks.append(
            "A size with ± was measured side by side, so it can differ from the change between "
            "two runs' values."
        )
    return Document("Benchmarks", review_headline(review), blocks)


def review_headline(review: Review) -> str:
    if not review.assessments and not review.unmatched_failures:
        return "The history is empty."
    regressions = len(review.regressions)
    opening = count(regressions, "open regression") if regressions else "No open regression"
    others = {
        "failed": len(review.failures),
        "muted": len(review.with_verdict("muted")),
        "with no baseline yet": len(review.lacking_baseline),
        "too noisy to judge": len(review.too_noisy),
    }
    parts = [f"{opening} in {count(len(review.assessments), 'series')}"]
    parts += [f"{number:,} {state}" for state, number in others.items() if number]
    if review.suspected:
        parts.append("a slowdown is not ruled out")
    return "; ".join(parts) + "."


def review_warnings(review: Review) -> list[str]:
    """Return a sentence for the suspected regressions of each kind, and the review's warnings."""
    labels = defaultdict(list)
    for regression in review.suspected:
        reason = (regression.cause and regression.cause.note) or ""
        labels[review.runs[regression.run_id].commit, reason].append(regression.series.label)
    suspected = [
        f"A slowdown of {first_few(names, _MOST_NAMED)} up to {commit:.10} is not ruled out: "
        f"{reason.rstrip('.')}. `nightbench investigate` takes it up again."
        for (commit, reason), names in labels.items()
    ]
    return [*suspected, *review.warnings]


def review_tables(review: Review) -> list[Table]:
    """Return tables of what needs attention."""
    steps, testbeds = review.steps, {found.series.testbed for found in review.assessments}
    by_versions = defaultdict(list)
    for regression in review.regressions:
        if changed := describe_versions(review.versions[regression.id]):
            by_versions[changed].append(regression.series.label)
    tables = [
        Table(
            title="Regressions",
            columns=["benchmark", "change", "since", "commits", "testbed", "id"],
            rows=[
                _regression_row(review, regression, len(testbeds) > 1)
                for group in [[found for found in review.regressions if found.cause], *steps]
                for regression in group
            ],
        ),
        Table(
            title="Versions that changed with them",
            columns=["benchmark", "versions"],
            rows=[[first_few(names, _MOST_NAMED), text] for text, names in by_versions.items()],
        ),
        Table(
            title="Series that stepped together",
            columns=["since", "commits", "series", "largest"],
            rows=[_step_row(review, group) for group in steps if len(group) > 1],
        ),
        Table(
            title="Failures",
            columns=["benchmark", "time", "message"],
            rows=[
                [name, f"{event.time:%Y-%m-%d %H:%M}", failure_in_brief(event.message)]
                for name, event in review.failures.items()
            ],
        ),
        Table(
            title="No baseline yet",
            columns=["benchmark", "baseline runs", "testbed"],
            rows=[
                [found.series.label, int(found.points.in_baseline.sum()), found.series.testbed]
                for found in (review.lacking_baseline if review.require_baseline else [])
            ],
        ),
    ]
    return [_without_empty_columns(table) for table in tables if table.rows]


def causes_table(causes: Causes) -> Table:
    rows: list[list[Cell]] = [
        ["" if number else cause.summary, regression.series.label, describe_regression(regression)]
        for cause, regressions in causes
        for number, regression in enumerate(regressions)
    ]
    return Table(title="Causes", columns=["cause", "benchmark", "change"], rows=rows)


def series_table(assessments: list[Assessment]) -> Table:
    rows: list[list[Cell]] = [
        [
            series.name,
            series.metric,
            series.unit,
            len(assessment.points) + assessment.points.set_aside,
            format_quantity(assessment.latest, series.unit),
            _status(assessment),
            series.id[:_SHORT_ID],
            ", ".join(f"{key}={value}" for key, value in series.parameters.items()),
            "sample" if series.sample else series.input_hash[:_SHORT_ID],
            series.testbed,
        ]
        for assessment in assessments
        for series in [assessment.series]
    ]
    columns = ["name", "metric", "unit", "count", "latest", "status", "id"]
    columns += ["parameters", "input", "testbed"]
    return _without_empty_columns(Table(title="Series", columns=columns, rows=rows))


def night_document(
    night: "Night", causes: Causes, report: Path, elsewhere: Collection[str] = ()
) -> Document:
    """``elsewhere`` has the ids of the causes outside the range that was asked for."""
    blocks: list[Block] = []
    for cause, regressions in causes:
        if cause.id in elsewhere:
            continue
        blocks += _cause_blocks(cause, regressions)
        if cause.explanation:
            blocks += explanation_blocks(cause.explanation)
    if elsewhere:
        blocks.append(
            f"`nightbench history check` shows {count(len(elsewhere), 'cause')} outside this range."
        )
    blocks.append(Link("Report", str(report)))
    return Document("Investigation", night_headline(night, causes), blocks)


def night_headline(night: "Night", causes: Causes) -> str:
    work = (
        f"{count(night.steps, 'investigation step')} taken"
        if night.steps
        else "Nothing new to measure"
    )
    headline = f"{work}; {count(len(causes), 'cause')} of open regressions."
    if not night.is_finished:
        headline += " The time ran out, and the next investigation goes on from there."
    return headline


def night_json(night: "Night", causes: Causes, review: Review) -> dict[str, Any]:
    return {
        "format_version": 1,
        "finished": night.is_finished,
        "steps": night.steps,
        "warnings": night.warnings,
        "findings": _findings_json(review, causes),
    }


def review_json(review: Review) -> dict[str, Any]:
    return {
        "passed": review.passed,
        "series": len(review.assessments),
        "regressions": [
            series_json(review, review.of(regression.series))
            | {"regression": _regression_json(review, regression)}
            for regression in review.regressions
        ],
        "findings": _findings_json(review, review.causes),
        "failures": [
            {
                "name": name,
                "run": event.run_id,
                "time": event.time.isoformat(),
                "message": event.message,
            }
            for name, event in review.failures.items()
        ],
        "muted": [assessment.series.id for assessment in review.with_verdict("muted")],
        "no_baseline": [assessment.series.id for assessment in review.lacking_baseline],
        "too_noisy": [assessment.series.id for assessment in review.too_noisy],
        "warnings": review_warnings(review),
    }


def series_json(review: Review, assessment: Assessment) -> dict[str, Any]:
    largest = assessment.regression
    return {
        "id": assessment.series.id,
        **assessment.series.model_dump(),
        "count": len(assessment.points) + assessment.points.set_aside,
        "latest": assessment.latest,
        "latest_run": assessment.points.run_ids[-1],
        "status": assessment.status,
        "failing": assessment.failing,
        "retired": assessment.retired,
        "accepted": [decision.reason for decision in assessment.accepted],
        "noisy": assessment.is_noisy,
        "baseline": assessment.baseline,
        "threshold": assessment.threshold,
        "regression": largest and _regression_json(review, largest),
        "regressions": [_regression_json(review, found) for found in assessment.regressions],
    }


def _regression_json(review: Review, regression: Regression) -> dict[str, Any]:
    assessment = review.of(regression.series)
    change = assessment.as_change(regression)
    good, bad = review.span(change)
    versions = review.versions.get(regression.id, {})
    return {
        "id": regression.id,
        "state": regression.state,
        "baseline": change.baseline,
        "bound": regression.bound,
        "value": change.value,
        "estimated": regression.compared,
        "change": regression.change if math.isfinite(regression.change) else None,
        "low": regression.low,
        "high": regression.high,
        "since": bad.time.isoformat(),
        "runs": assessment.runs_since(change),
        "first_bad_run": bad.id,
        "last_good_commit": good.commit,
        "first_bad_commit": bad.commit,
        "versions": {name: list(change) for name, change in versions.items()},
        "cause": regression.cause and _cause_json(regression.cause),
        "reason": regression.reason,
    }


def _findings_json(review: Review, causes: Causes) -> list[dict[str, Any]]:
    """Return each cause with its regressions, the closed ones included, largest first."""
    effects = defaultdict(list)
    every = [found for assessment in review.assessments for found in assessment.regressions]
    for regression in sorted(every, key=lambda found: -abs(found.change)):
        if regression.cause:
            stored = StoredRegression.of(regression)
            effects[regression.cause.id].append(stored.model_dump(mode="json"))
    return [_cause_json(cause) | {"effects": effects[cause.id]} for cause, _ in causes]


def _cause_json(cause: Cause) -> dict[str, Any]:
    fields = cause.model_dump(mode="json", exclude={"explanation": {"flame", "edits"}})
    return fields | {"summary": cause.summary}


def _cause_blocks(cause: Cause, regressions: list[Regression]) -> list[Block]:
    sizes = [f"{found.series.label}: {describe_regression(found)}" for found in regressions]
    return [cause.summary, Bullets(sizes)]


def _without_empty_columns(table: Table) -> Table:
    kept = [at for at in range(len(table.columns)) if any(row[at] != "" for row in table.rows)]
    rows = [[row[at] for at in kept] for row in table.rows]
    return Table(title=table.title, columns=[table.columns[at] for at in kept], rows=rows)


def _status(assessment: Assessment) -> str:
    notes = {
        "failing": assessment.failing and assessment.status != "failed",
        "too noisy": assessment.is_unjudged,
        "accepted": assessment.accepted,
        "retired": assessment.retired,
        "watched both ways": assessment.series.lower_is_better is None,
    }
    noted = ", ".join(note for note, holds in notes.items() if holds)
    return f"{assessment.status} ({noted})" if noted else assessment.status


def _step_row(review: Review, group: list[Regression]) -> list[Cell]:
    largest, (good, bad) = group[0], review.span(group[0])
    size = describe_regression(largest)
    commits = describe_commits(good, bad)
    return [f"{bad.time:%Y-%m-%d}", commits, len(group), f"{largest.series.label}, {size}"]


def _regression_row(review: Review, regression: Regression, is_mixed: bool) -> list[Cell]:
    series, change = regression.series, review.of(regression.series).as_change(regression)
    good, bad = review.span(change)
    return [
        series.label,
        describe_regression(regression),
        f"{bad.time:%Y-%m-%d} ({count(review.of(series).runs_since(change), 'run')})",
        commit_range(good, bad) or "",
        series.testbed if is_mixed else "",
        series.id[:_SHORT_ID],
    ]
