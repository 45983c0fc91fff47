"""A summary as a table, a CSV file and charts."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from nightbench.figures import Cell, Chart, Table, Trace
from nightbench.formats.tables import write_csv
from nightbench.formats.units import format_quantity
from nightbench.trials.design import describe_cell
from nightbench.trials.summary import CellSummary, Estimate, Summary

MAX_CHARTS = 6
MAX_TRACES = 14
_MAX_BARS = 12
# Values that span more than this ratio get a logarithmic axis.
_LOG_SPAN = 50
_COUNTS = ("trials", "failed")
_ESTIMATE_SUFFIXES = ("", "_low", "_high", "_count")


def summary_table(summary: Summary, max_cells: int | None = None) -> Table:
    axes, metrics = _axes(summary), list(summary.overall.estimates)
    counts = _COUNTS if summary.overall.failed else _COUNTS[:1]

    def row(cell: CellSummary) -> list[Cell]:
        return [
            *(cell.cell.get(axis, "" if cell.cell else "all") for axis in axes),
            *(getattr(cell, count) for count in counts),
            *(_format_estimate(cell, metric) for metric in metrics),
        ]

    shown = summary.cells[:max_cells] if axes else []
    return Table(
        title="Results by cell, with 95% intervals",
        columns=_column_names(axes, counts, metrics, [""]),
        rows=[row(cell) for cell in [*shown, summary.overall]],
    )


def write_summary_csv(path: Path, summary: Summary) -> None:
    axes, metrics = _axes(summary), list(summary.overall.estimates)

    def row(cell: CellSummary) -> list[object]:
        values: list[object] = [cell.cell.get(axis) for axis in axes]
        values += [cell.trials, cell.failed]
        for metric in metrics:
            each = cell.estimates.get(metric)
            values += [each.value, each.low, each.high, each.count] if each else [None] * 3 + [0]
        return values

    columns = _column_names(axes, _COUNTS, metrics, _ESTIMATE_SUFFIXES)
    write_csv(path, columns, map(row, summary.cells))


def _column_names(
    axes: Sequence[str], counts: Sequence[str], metrics: Sequence[str], suffixes: Sequence[str]
) -> list[str]:
    """A name that is taken gets a note, since readers keep only one column of each name."""
    names = [f"{axis} (parameter)" if axis in counts else axis for axis in axes] + list(counts)
    for metric in metrics:
        is_taken = any(metric + suffix in names for suffix in suffixes)
        label = f"{metric} (metric)" if is_taken else metric
        names += [label + suffix for suffix in suffixes]
    return names


def summary_charts(summary: Summary) -> dict[str, Chart]:
    """By metric. It is drawn along the first axis of numbers, else as a bar for each cell."""
    values = {axis: {cell.cell.get(axis) for cell in summary.cells} for axis in _axes(summary)}
    numeric = [axis for axis, texts in values.items() if all(map(_is_number, texts))]
    across = next((axis for axis in numeric if len(values[axis]) > 1), None)
    charts = {}
    for metric in list(summary.overall.estimates)[:MAX_CHARTS]:
        cells = [cell for cell in summary.cells if metric in cell.estimates]
        title = f"{summary.experiment}: {metric}"
        charts[metric] = (
            _lines(title, metric, cells, across) if across else _bars(title, metric, cells)
        )
    for name in sorted({name for cell in summary.cells for name in cell.curves})[:MAX_CHARTS]:
        if (chart := _curves(f"{summary.experiment}: {name}", name, summary.cells)).traces:
            charts[f"{name} (curve)"] = chart
    return charts


def _curves(title: str, name: str, cells: Sequence[CellSummary]) -> Chart:
    lines = {
        describe_cell(cell.cell) or name: points
        for cell in cells
        if (points := {float(x): y for x, y in enumerate(cell.curves.get(name, [])) if y})
    }
    return _line_chart(title, lines, "position in the list", name)


def _lines(title: str, metric: str, cells: Sequence[CellSummary], across: str) -> Chart:
    lines: defaultdict[str, dict[float, Estimate]] = defaultdict(dict)
    for each in cells:
        others = {axis: value for axis, value in each.cell.items() if axis != across}
        lines[describe_cell(others) or metric][float(each.cell[across])] = each.estimates[metric]
    xs = [x for points in lines.values() for x in points]
    log_x = min(xs) > 0 and max(xs) > _LOG_SPAN * min(xs)
    return _line_chart(title, lines, across, metric, log_x)


def _line_chart(
    title: str,
    lines: dict[str, dict[float, Estimate]],
    across: str,
    metric: str,
    log_x: bool = False,
) -> Chart:
    if len(lines) > MAX_TRACES:
        title += f" (the first {MAX_TRACES} of {len(lines):,} lines)"
    traces = [_trace(label, points) for label, points in list(lines.items())[:MAX_TRACES]]
    return Chart(title=title, x_label=across, y_label=metric, traces=traces, log_x=log_x)


def _trace(label: str, points: dict[float, Estimate]) -> Trace:
    xs = sorted(points)
    estimates = [points[x] for x in xs]
    return Trace(
        label=label,
        x=xs,
        y=[each.value for each in estimates],
        low=[each.value if each.low is None else each.low for each in estimates],
        high=[each.value if each.high is None else each.high for each in estimates],
    )


def _bars(title: str, metric: str, cells: Sequence[CellSummary]) -> Chart:
    if len(cells) > _MAX_BARS:
        title += f" (the first {_MAX_BARS} of {len(cells):,} cells)"
    cells = cells[:_MAX_BARS]
    trace = Trace(
        label=metric,
        x=["\n".join(each.cell.values()) or "all" for each in cells],
        y=[each.estimates[metric].value for each in cells],
        style="bars",
    )
    return Chart(title=title, x_label=", ".join(cells[0].cell), y_label=metric, traces=[trace])


def _axes(summary: Summary) -> list[str]:
    return list(dict.fromkeys(axis for cell in summary.cells for axis in cell.cell))


def _is_number(text: str | None) -> bool:
    try:
        return math.isfinite(float(text or ""))
    except ValueError:
        return False


def _format_estimate(cell: CellSummary, metric: str) -> str:
    estimate = cell.estimates.get(metric)
    if estimate is None:
        return ""
    text = format_quantity(estimate.value)
    if estimate.low is not None and estimate.high is not None:
        text += f" ({format_quantity(estimate.low)} to {format_quantity(estimate.high)})"
    # A mean that leaves out the trials that diverged looks better than it is.
    if estimate.count < cell.trials - cell.failed:
        text += f" from {estimate.count:,} of {cell.trials:,}"
    return text
