"""Turns a step's outcome into the metadata that Dagster shows on the asset's page."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import dagster as dg

from nightbench.errors import NightbenchError
from nightbench.figures import Chart, Table
from nightbench.formats import markdown
from nightbench.formats.units import convert, format_cell, unit_scale
from nightbench.history.records import UNCOMMITTED_TAG, Entry, Run, series_of
from nightbench.history.store.history import History
from nightbench.model import Measurement, label
from nightbench.redaction import redact
from nightbench.render.charts.images import svg_address
from nightbench.runtime.git import git
from nightbench.steps import Outcome

Metadata = dict[str, Any]

_COMMIT_DIGITS = 10
_MOST_PLOTS = 20
_COLUMN_WIDTH, _PADDING = 44, 3  # In characters.
_DIALOG_FROM = 1000
"""Dagster shows Markdown of this length in a wide dialog."""


def outcome_metadata(outcome: Outcome) -> Metadata:
    metadata: Metadata = {name: _rounded(number) for name, number in outcome.numbers.items()}
    metadata |= outcome.facts
    if outcome.source:
        metadata["data"] = "generated sample data" if outcome.source.sample else "real data"
    if outcome.warnings:
        metadata["warnings"] = " ".join(outcome.warnings)
    for table in outcome.tables:
        metadata[table.title] = dg.MetadataValue.md(_table(table))
    for chart in outcome.charts:
        metadata[f"{chart.title} (chart)"] = dg.MetadataValue.md(_image(chart))
    return metadata


def commit_metadata(run: Run, checkout: Path) -> Metadata:
    """Name the commit that a run measured."""
    if not run.commit:
        return {"commit": "unknown, since git names none here"}
    metadata: Metadata = {"commit": run.commit[:_COMMIT_DIGITS]}
    with suppress(NightbenchError, OSError):  # CI may name a commit where there is no checkout.
        subject = git(checkout, "log", "-1", "--no-show-signature", "--format=%s", run.commit, "--")
        metadata["commit"] += f" {redact(os.fsencode(subject).decode(errors='replace'))}"
    metadata["working tree"] = "uncommitted changes" if UNCOMMITTED_TAG in run.tags else "clean"
    return metadata | ({"branch": run.branch} if run.branch else {})


def plotted_values(history: History, run: Run, entry: Entry, main_metric: str | None) -> Metadata:
    """Return an entry's values, each with a unit that reads well and stays from run to run.

    Dagster sorts its plots by name, with capitals first, so only the main metric gets a capital.
    """
    measurements = entry.outcome.measurements
    metrics = [found.metric for found in measurements]
    main = main_metric if main_metric in metrics else next(iter(metrics), None)
    values = {}
    for found in sorted(measurements, key=lambda found: found.metric != main)[:_MOST_PLOTS]:
        stored = history.find_series(series_of(found, entry, run))
        assert stored
        unit, points = stored.series.unit, history.numbered_points(stored.number)
        factor, shown = unit_scale(points[min(points)], unit)
        name = _plot_name(found, entry) + (f" [{shown}]" if shown else "")
        name = name[:1].upper() + name[1:] if found.metric == main else name[:1].lower() + name[1:]
        values[name] = _rounded(convert(found.value, found.unit, unit) / factor)
    return values


def _plot_name(measurement: Measurement, entry: Entry) -> str:
    """Return the metric, with what tells the measurement from the entry's others."""
    alike = [
        {**found.parameters, "testbed": found.testbed}
        for found in entry.outcome.measurements
        if (found.benchmark, found.metric) == (measurement.benchmark, measurement.metric)
    ]
    own = {**measurement.parameters, "testbed": measurement.testbed or ""}
    varying = {key: own[key] for key in own if len({other.get(key) for other in alike}) > 1}
    member = measurement.benchmark.removeprefix(entry.title or entry.workload).removeprefix(".")
    return label(
        measurement.metric.replace("_", " ") + (f" of {member}" if member else ""), varying
    )


def _rounded(number: float) -> float:
    """Round to six digits, since Dagster shows them all. The history keeps the exact value."""
    return float(f"{number:.6g}") if isinstance(number, float) and abs(number) < 1e6 else number


def _table(table: Table) -> str:
    """Return a table as Markdown, or as a list if it would run out of the page's narrow column."""
    text = markdown.table(table.columns, table.rows)
    rows = [list(map(format_cell, row)) for row in table.rows]
    columns = zip(table.columns, *rows, strict=False)
    width = sum(max(map(len, column)) + _PADDING for column in columns)
    if width <= _COLUMN_WIDTH or len(text) >= _DIALOG_FROM:
        return text
    items = []
    for first, *others in rows:
        pairs = zip(table.columns[1:], others, strict=False)
        details = "; ".join(f"{name}: {cell}" for name, cell in pairs if cell)
        items.append(f"- {markdown.escape(first)}  \n  {markdown.escape(details)}")
    return "\n".join(items)


def _image(chart: Chart) -> str:
    return f"![{markdown.escape(chart.title)}]({svg_address(chart)})"
