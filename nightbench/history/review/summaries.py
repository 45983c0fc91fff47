"""A review of the history as tables, Markdown and JSON."""

import math
from typing import Any

from nightbench.figures import Cell, Table
from nightbench.formats import markdown
from nightbench.formats.messages import count, failure_in_brief
from nightbench.formats.units import format_quantity
from nightbench.history.findings import Finding
from nightbench.history.records import Event
from nightbench.history.review.assessment import Assessment, Regression, Review
from nightbench.history.review.wording import (
    describe_commits,
    describe_size,
    describe_versions,
)

SHORT_ID = 8


def review_headline(review: Review) -> str:
    if not review.assessments and not review.unmatched_failures:
        return "The history is empty."
    regressions = sum(len(each.regressions) for each in review.regressions)
    opening = count(regressions, "open regression") if regressions else "No open regression"
    others = {
        "failed": len(review.failing) + len(review.unmatched_failures),
        "muted": len(review.having("muted")),
        "with no baseline yet": len(review.lacking_baseline),
    }
    parts = [f"{opening} in {count(len(review.assessments), 'series')}"]
    parts += [f"{number:,} {state}" for state, number in others.items() if number]
    if review.is_in_doubt:
        parts.append("a slowdown is not ruled out")
    return "; ".join(parts) + "."


def review_tables(review: Review) -> list[Table]:
    """Only what needs attention."""
    tables = [
        Table(
            title="Findings",
            columns=["cause", "benchmark", "change"],
            rows=[row for finding in review.findings for row in _finding_rows(finding)],
        ),
        Table(
            title="Regressions",
            columns=["benchmark", "change", "since", "commits", "versions", "testbed", "id"],
            rows=[_regression_row(each, regression) for each, regression in _by_first_run(review)],
        ),
        Table(
            title="Series that stepped together",
            columns=["since", "commits", "series", "largest"],
            rows=[_step_row(group) for group in review.steps if len(group) > 1],
        ),
        Table(
            title="Failures",
            columns=["benchmark", "time", "message"],
            rows=[
                [name, f"{event.time:%Y-%m-%d %H:%M}", failure_in_brief(event.message)]
                for name, event in _failures(review).items()
            ],
        ),
        Table(
            title="No baseline yet",
            columns=["benchmark", "baseline runs", "testbed"],
            rows=[
                [each.series.label, int(each.points.in_baseline.sum()), each.series.testbed]
                for each in (review.lacking_baseline if review.require_baseline else [])
            ],
        ),
    ]
    return [table for table in tables if table.rows]


def review_markdown(review: Review) -> str:
    text = as_markdown("Benchmarks", review_headline(review), review_tables(review))
    return text + "".join(f"\nWarning: {markdown.escape(each)}\n" for each in review.warnings)


def as_markdown(title: str, headline: str, tables: list[Table]) -> str:
    blocks = [f"## {title}", markdown.escape(headline)]
    for table in tables:
        blocks += [f"### {table.title}", markdown.table(table.columns, table.rows)]
    return "\n\n".join(blocks) + "\n"


def review_json(review: Review) -> dict[str, Any]:
    return {
        "passed": review.passed,
        "series": len(review.assessments),
        "regressions": [
            series_json(each) | {"regression": _regression_json(regression)}
            for each in review.regressions
            for regression in each.regressions
        ],
        "findings": [each.as_json() for each in review.findings],
        "failures": [
            {
                "name": name,
                "run": each.run_id,
                "time": each.time.isoformat(),
                "message": each.message,
            }
            for name, each in _failures(review).items()
        ],
        "muted": [each.series.id for each in review.having("muted")],
        "no_baseline": [each.series.id for each in review.lacking_baseline],
        "warnings": review.warnings,
    }


def series_json(assessment: Assessment) -> dict[str, Any]:
    regression = assessment.regression
    return {
        "id": assessment.series.id,
        **assessment.series.model_dump(),
        "count": len(assessment.points) + assessment.points.set_aside,
        "latest": assessment.latest,
        "latest_run": assessment.points.run_ids[-1],
        "status": assessment.status,
        "failing": assessment.failing,
        "retired": assessment.retired,
        "accepted": [each.reason for each in assessment.accepted],
        "baseline": assessment.baseline,
        "threshold": assessment.threshold,
        "regression": regression and _regression_json(regression),
    }


def series_table(assessments: list[Assessment]) -> Table:
    rows: list[list[Cell]] = [
        [
            each.series.name,
            each.series.metric,
            each.series.unit,
            len(each.points) + each.points.set_aside,
            format_quantity(each.latest, each.series.unit),
            _status(each),
            ", ".join(f"{key}={value}" for key, value in each.series.parameters.items()),
            "sample" if each.series.sample else each.series.input_hash[:SHORT_ID],
            each.series.testbed,
            each.series.id[:SHORT_ID],
        ]
        for each in assessments
    ]
    columns = ["name", "metric", "unit", "count", "latest", "status"]
    return Table(
        title="Series", columns=[*columns, "parameters", "input", "testbed", "id"], rows=rows
    )


def _status(assessment: Assessment) -> str:
    notes = {
        "failing": assessment.failing and assessment.status != "failed",
        "accepted": assessment.accepted,
        "retired": assessment.retired,
        "watched both ways": assessment.series.lower_is_better is None,
    }
    noted = ", ".join(note for note, holds in notes.items() if holds)
    return f"{assessment.status} ({noted})" if noted else assessment.status


def _by_first_run(review: Review) -> list[tuple[Assessment, Regression]]:
    explained = [
        (each, step) for each in review.regressions if each.findings for step in each.regressions
    ]
    return explained + [pair for group in review.steps for pair in group]


def _finding_rows(finding: Finding) -> list[list[Cell]]:
    return [
        ["" if number else finding.summary, effect.label, effect.size]
        for number, effect in enumerate(finding.open_effects)
    ]


def _step_row(group: list[tuple[Assessment, Regression]]) -> list[Cell]:
    largest, regression = group[0]
    size = describe_size(largest.series, regression.baseline, regression.value)
    return [
        f"{regression.first_bad.time:%Y-%m-%d}",
        describe_commits(regression.last_good, regression.first_bad),
        len(group),
        f"{largest.series.label}, {size}",
    ]


def _failures(review: Review) -> dict[str, Event]:
    return {
        **{each.series.name: each.failures[-1] for each in review.failing},
        **{event.name: event for event in review.unmatched_failures},
    }


def _regression_row(assessment: Assessment, regression: Regression) -> list[Cell]:
    series = assessment.series
    return [
        series.label,
        regression.size(series),
        f"{regression.first_bad.time:%Y-%m-%d} ({count(regression.runs, 'run')})",
        describe_commits(regression.last_good, regression.first_bad),
        describe_versions(regression.versions),
        series.testbed,
        series.id[:SHORT_ID],
    ]


def _regression_json(regression: Regression) -> dict[str, Any]:
    return {
        "id": regression.id,
        "baseline": regression.baseline,
        "bound": regression.bound,
        "value": regression.value,
        "change": regression.change if math.isfinite(regression.change) else None,
        "since": regression.first_bad.time.isoformat(),
        "runs": regression.runs,
        "first_bad_run": regression.first_bad.id,
        "last_good_commit": regression.last_good.commit,
        "first_bad_commit": regression.first_bad.commit,
        "versions": {name: list(change) for name, change in regression.versions.items()},
    }
