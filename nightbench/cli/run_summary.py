"""What ``nightbench run`` prints when its run has ended."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nightbench.cli.launcher import Launched
from nightbench.errors import InputError, NightbenchError
from nightbench.figures import Cell, Table
from nightbench.formats.messages import first_few
from nightbench.formats.units import format_quantity
from nightbench.history.records import Entry, series_of
from nightbench.history.review.assessment import Assessment, Review, assess
from nightbench.history.review.changes import LevelChange
from nightbench.history.rules import rules_of
from nightbench.history.store.history import History
from nightbench.model import Measurement, Regression, Series
from nightbench.render.changes import (
    Names,
    describe_commits,
    describe_direction,
    describe_regression,
    describe_speedup,
)
from nightbench.render.regressions import review_warnings
from nightbench.render.terminal import show, show_beside, show_error, show_json, show_table
from nightbench.settings.loading import Settings

_FULL_DISK_BYTES = 16 * 2**20
_LEAST_SHOWN_SPREAD = 0.001
_MOST_WARNINGS, _MOST_CHANGES, _MOST_NAMED = 5, 10, 3
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Result:
    series: Series
    measurement: Measurement
    status: str
    changes: Sequence[str] = ()
    """A line for each open regression, and for a change for the better that came with this run."""

    @property
    def spread(self) -> float | None:
        return self.measurement.spread if len(self.measurement.samples) > 1 else None

    def as_json(self) -> dict[str, Any]:
        return {
            **self.series.model_dump(),
            "value": self.measurement.value,
            "spread": self.spread,
            "status": self.status,
            "warning": self.measurement.warning,
        }

    def table_row(self, names: Names, with_data: bool = False) -> dict[str, Cell]:
        value = self.measurement.value
        shown = format_quantity(value, self.series.unit)
        if self.spread and value and (share := self.spread / abs(value)) >= _LEAST_SHOWN_SPREAD:
            shown += f" ± {share:.0%}" if share >= 0.01 else f" ± {share:.1%}"
        row: dict[str, Cell] = {
            "benchmark": self.series.name,
            "metric": names.qualifiers(self.series),
            "value": shown + (" *" if self.measurement.warning else ""),
            "status": self.status,
        }
        return row | {"data": "sample" if self.series.sample else "real"} if with_data else row


def show_results(launched: Launched, settings: Settings, home: Path, as_json: bool) -> int:
    """Return the exit code."""
    with History(home) as history:
        entries = history.entries(launched.run_id) if launched.run_id else []
        results = list(_results(history, entries, settings))
    problems = [problem for entry in entries for problem in _problems(entry)]
    report = home / "report" / "index.html"
    has_report = report.exists() and report.stat().st_mtime >= launched.started_s
    if as_json:
        show_json(
            {
                "status": "passed" if launched.succeeded else "failed",
                "run_id": launched.run_id,
                "assets": {entry.name: entry.outcome.numbers for entry in entries},
                "results": [result.as_json() for result in results],
                "problems": problems,
                "report": str(report) if has_report else None,
                "log": str(launched.log),
            }
        )
    elif results:
        show()
        names = Names(result.series for result in results)
        has_samples = any(result.series.sample for result in results)
        rows = (result.table_row(names, has_samples) for result in results)
        show_table(Table.from_records("Results", rows))
        _show_warnings(results)
        _show_changes(results, names)
    for problem in problems:
        show_error(problem)
    if not launched.succeeded:
        show_error(_describe_failure(launched, home, is_explained=bool(problems)))
    if has_report and not as_json:
        show(f"Report: {report}")
    if launched.succeeded:
        return 0
    bad_input = any(entry.bad_input for entry in entries)
    return InputError.exit_code if bad_input else NightbenchError.exit_code


def _show_warnings(results: list[_Result]) -> None:
    """Say why each marked value is unreliable. A busy machine may leave the spread small."""
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results:
        if result.measurement.warning:
            labels[result.measurement.warning][result.measurement.label] = None
    for warning, named in list(labels.items())[:_MOST_WARNINGS]:
        show_beside("* ", f"{first_few(list(named), _MOST_NAMED)}: {warning}")
    if len(labels) > _MOST_WARNINGS:
        show("* The other marked values are unreliable too. --json gives each one's reason.")


def _show_changes(results: list[_Result], names: Names) -> None:
    """Give the size and the cause of each regression, and then of each speed-up."""
    ordered = sorted(results, key=lambda result: result.status != "regression")
    lines = [f"{names.title(found.series)} {line}" for found in ordered for line in found.changes]
    for line in lines[:_MOST_CHANGES]:
        show_beside("- ", line)
    if left_out := len(lines[_MOST_CHANGES:]):
        show(f"The report lists {left_out:,} more.")


def _changes(assessment: Assessment, review: Review, run_id: str) -> Iterator[str]:
    def describe(found: Regression | LevelChange, cause: str) -> str:
        word = describe_direction(found.series, found.baseline, found.value)
        cause = cause or f"No cause is known ({describe_commits(*review.span(found))})"
        return f"got {word}: {describe_regression(found)}. {cause}"

    for regression in [] if assessment.muted else assessment.open:
        if regression.bound:
            yield f"is {describe_regression(regression)}"
        else:
            cause = regression.cause.summary if regression.cause else ""
            yield describe(assessment.as_change(regression), cause)
    for change in assessment.changes:
        if change.run_id == run_id and change.is_worse is False:
            yield describe(change, describe_speedup(change))


def _describe_failure(launched: Launched, home: Path, is_explained: bool) -> str:
    # On a full disk the log is cut short before it can say so.
    if shutil.disk_usage(home).free < _FULL_DISK_BYTES:
        return f"{home}: the run failed, and the disk is full. Make room, and run it again."
    cause = "" if is_explained else f" ({launched.last_words()})"
    return f"the run failed{cause}. Dagster's log is {launched.log}"


def _results(history: History, entries: list[Entry], settings: Settings) -> Iterator[_Result]:
    review = assess(history, rules_of(settings))
    for warning in review_warnings(review):
        _log.warning("%s", warning)
    for entry in entries:
        for measurement in entry.outcome.measurements:
            assessed = review.of(series_of(measurement, entry, review.runs[entry.run_id]))
            changes = list(_changes(assessed, review, entry.run_id))
            yield _Result(assessed.series, measurement, assessed.status, changes)


def _problems(entry: Entry) -> Iterator[str]:
    if entry.error:
        yield f"{entry.label}: {entry.error}"
    for failure in entry.outcome.failures:
        yield f"{failure.benchmark}: {failure.message}"
    for check in entry.failed_checks:
        yield f"{entry.label}, check {check.name}: {check.detail}"
