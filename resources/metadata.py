"""Turns a step's outcome into the metadata that Dagster shows on the asset's page."""

from typing import Any

import dagster as dg

from nightbench.figures import Chart
from nightbench.formats import markdown
from nightbench.render.charts.images import svg_address
from nightbench.steps import Outcome

Metadata = dict[str, Any]


def outcome_metadata(outcome: Outcome) -> Metadata:
    metadata: Metadata = {name: _rounded(number) for name, number in outcome.numbers.items()}
    metadata |= outcome.facts
    if outcome.source:
        metadata["data"] = "generated sample data" if outcome.source.sample else "real data"
    if outcome.warnings:
        metadata["warnings"] = " ".join(outcome.warnings)
    for table in outcome.tables:
        metadata[table.title] = dg.MetadataValue.md(markdown.table(table.columns, table.rows))
    for chart in outcome.charts:
        metadata[f"{chart.title} (chart)"] = dg.MetadataValue.md(_image(chart))
    return metadata


def _rounded(number: float) -> float:
    """Round to six digits, since Dagster shows them all. The history keeps the exact value."""
    return float(f"{number:.6g}") if isinstance(number, float) and abs(number) < 1e6 else number


def _image(chart: Chart) -> str:
    return f"![{markdown.escape(chart.title)}]({svg_address(chart)})"
