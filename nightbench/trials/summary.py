"""Rates and means with 95% intervals for each cell of a grid, and their tables and charts."""

import math
import statistics
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from itertools import zip_longest
from pathlib import Path

from nightbench.figures import Cell, Chart, Table, Trace
from nightbench.formats import messages
from nightbench.formats.tables import write_csv
from nightbench.formats.units import format_quantity
from nightbench.trials.design import describe_cell
from nightbench.trials.files import TrialFile, read_trial_file
from nightbench.trials.files.schema import AXIS_NAMES, Message, is_team_experiment, protocol_cell

MAX_LABEL_VALUES = 12
"""A text metric with more values than this is not treated as categorical, and gets no rates."""
_Z = statistics.NormalDist().inv_cdf(0.975)

MAX_CHARTS = 6
MAX_TRACES = 14
_MAX_BARS = 12
# Values that span more than this ratio get a logarithmic axis.
_LOG_SPAN = 50
_COUNTS = ("trials", "failed")
_ESTIMATE_SUFFIXES = ("", "_low", "_high", "_count")


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None
    high: float | None
    count: int
    """The number of trials behind the estimate."""


@dataclass(frozen=True)
class CellSummary:
    cell: dict[str, str]
    trials: int
    failed: int
    """Trials that raised. They count towards no estimate."""
    estimates: dict[str, Estimate]
    curves: dict[str, list[Estimate | None]]
    """For a metric that is a list, the mean at each position. The overall summary has none."""


@dataclass(frozen=True)
class Summary:
    experiment: str
    partial: bool
    overall: CellSummary
    cells: list[CellSummary]


def _doubles_by_name() -> defaultdict[str, "array[float]"]:
    return defaultdict(lambda: array("d"))


@dataclass
class _Tally:
    trials: int = 0
    failed: int = 0
    outcomes: defaultdict[str, "array[float]"] = field(default_factory=_doubles_by_name)
    values: defaultdict[str, "array[float]"] = field(default_factory=_doubles_by_name)
    labels: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    curves: defaultdict[str, list["array[float]"]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def add(self, trial: Message, own_metrics: bool) -> None:
        self.trials += 1
        if trial.error:
            self.failed += 1
        elif own_metrics:
            for name, outcome in trial.flags.items():
                self.outcomes[name].append(outcome)
            for name, value in trial.metrics.items():
                if math.isfinite(value):
                    self.values[name].append(value)
            for name, label in trial.labels.items():
                self.labels[name].append(label)
            for name, curve in trial.curves.items():
                if curve.values and math.isfinite(curve.values[-1]):
                    self.values[f"{name} (last)"].append(curve.values[-1])
        else:
            self.outcomes["accepted"].append(trial.accepted)
            self.outcomes["correct"].append(trial.hypothesis_correct)

    def add_curves(self, trial: Message) -> None:
        for name, curve in trial.curves.items():
            self.curves[name].append(array("d", curve.values))

    def summary(self, cell: dict[str, str], categories: dict[str, list[str]]) -> CellSummary:
        estimates = {
            name: estimate_rate(outcomes) for name, outcomes in sorted(self.outcomes.items())
        }
        for name, values in sorted(self.values.items()):
            estimates[f"{name} (mean)" if name in self.outcomes else name] = estimate_mean(values)
        for name, labels in sorted(self.labels.items()):
            for category in categories.get(name, []):
                matches = [label == category for label in labels]
                estimates[f"{name}={category}"] = estimate_rate(matches)
        curves = {name: _mean_curve(curves) for name, curves in sorted(self.curves.items())}
        return CellSummary(cell, self.trials, self.failed, estimates, curves)


def _mean_curve(curves: Sequence[Sequence[float]]) -> list[Estimate | None]:
    """The mean at each position, over the curves that have a finite value there."""
    positions = zip_longest(*curves, fillvalue=math.nan)
    finite = (list(filter(math.isfinite, values)) for values in positions)
    return [estimate_mean(values) if values else None for values in finite]


def summarize(file: TrialFile) -> Summary:
    name = file.metadata.experiment_name
    own_metrics = is_team_experiment(name)
    axes = _axes(file)
    overall = _Tally()
    tallies: defaultdict[tuple[tuple[str, str], ...], _Tally] = defaultdict(_Tally)
    for trial in file.trials():
        if own_metrics:
            cell = {axis: trial.cell.get(axis, "") for axis in axes}
        else:
            cell = protocol_cell(name, trial)
        tally = tallies[tuple(cell.items())]
        tally.add(trial, own_metrics)
        tally.add_curves(trial)
        overall.add(trial, own_metrics)
    distinct = {label: sorted(set(values)) for label, values in overall.labels.items()}
    categories = {
        label: values for label, values in distinct.items() if len(values) <= MAX_LABEL_VALUES
    }

    def grid_order(cell: tuple[tuple[str, str], ...]) -> list[float]:
        """A cell's sort key, since files that other tools merged may hold trials in any order."""
        return [axes.get(axis, {}).get(value, math.inf) for axis, value in cell]

    cells = [
        tallies[cell].summary(dict(cell), categories) for cell in sorted(tallies, key=grid_order)
    ]
    return Summary(name, file.metadata.partial, overall.summary({}, categories), cells)


def estimate_rate(outcomes: Sequence[float]) -> Estimate:
    """The rate with Wilson's interval, which is also valid when all or none succeed."""
    count = len(outcomes)
    rate = sum(outcomes) / count
    shrink = 1 + _Z**2 / count
    centre = (rate + _Z**2 / (2 * count)) / shrink
    reach = _Z * math.sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2)) / shrink
    low = 0.0 if rate == 0 else centre - reach
    high = 1.0 if rate == 1 else centre + reach
    return Estimate(rate, low, high, count)


def estimate_mean(values: Sequence[float]) -> Estimate:
    """The mean with Student's interval. A single value has no interval."""
    from scipy.special import stdtrit  # Slow to import, and rates do without.

    count = len(values)
    mean = math.fsum(value / count for value in values)
    if count > 1:
        deviation = math.hypot(*(value - mean for value in values)) / math.sqrt(count - 1)
        reach = float(stdtrit(count - 1, 0.975)) * deviation / math.sqrt(count)
        if math.isfinite(abs(mean) + reach):
            return Estimate(mean, mean - reach, mean + reach, count)
    return Estimate(mean, None, None, count)


def describe_failures(path: Path, failed: int, trials: int) -> str:
    first = next(trial.error for trial in read_trial_file(path).trials() if trial.error)
    return f"{failed:,} of {messages.count(trials, 'trial')} failed, the first with {first}"


def _axes(file: TrialFile) -> dict[str, dict[str, int]]:
    """The position of each value on each axis of the grid."""
    parameters = file.parameters()
    axes = {axis["name"]: axis["values"] for axis in parameters.get("grid", [])}
    axes |= {AXIS_NAMES[name]: values for name, values in parameters.items() if name in AXIS_NAMES}
    return {
        axis: {str(value): position for position, value in enumerate(values)}
        for axis, values in axes.items()
    }


def summary_table(summary: Summary, max_cells: int | None = None) -> Table:
    axes, metrics = _axis_names(summary), list(summary.overall.estimates)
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
    axes, metrics = _axis_names(summary), list(summary.overall.estimates)

    def row(cell: CellSummary) -> list[object]:
        values: list[object] = [cell.cell.get(axis) for axis in axes]
        values += [cell.trials, cell.failed]
        for metric in metrics:
            estimate = cell.estimates.get(metric)
            values += astuple(estimate) if estimate else [None, None, None, 0]
        return values

    columns = _column_names(axes, _COUNTS, metrics, _ESTIMATE_SUFFIXES)
    write_csv(path, columns, map(row, summary.cells))


def _column_names(
    axes: Sequence[str], counts: Sequence[str], metrics: Sequence[str], suffixes: Sequence[str]
) -> list[str]:
    """Unique column names. One that is taken gets the suffix (parameter) or (metric)."""
    names = [f"{axis} (parameter)" if axis in counts else axis for axis in axes] + list(counts)
    for metric in metrics:
        is_taken = any(metric + suffix in names for suffix in suffixes)
        label = f"{metric} (metric)" if is_taken else metric
        names += [label + suffix for suffix in suffixes]
    return names


def summary_charts(summary: Summary) -> dict[str, Chart]:
    """A chart for each metric: lines along the first numeric axis, else a bar for each cell."""
    values = {
        axis: {cell.cell.get(axis) for cell in summary.cells} for axis in _axis_names(summary)
    }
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
    for summary in cells:
        others = {axis: value for axis, value in summary.cell.items() if axis != across}
        lines[describe_cell(others) or metric][float(summary.cell[across])] = summary.estimates[
            metric
        ]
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
        y=[estimate.value for estimate in estimates],
        low=[estimate.value if estimate.low is None else estimate.low for estimate in estimates],
        high=[estimate.value if estimate.high is None else estimate.high for estimate in estimates],
    )


def _bars(title: str, metric: str, cells: Sequence[CellSummary]) -> Chart:
    if len(cells) > _MAX_BARS:
        title += f" (the first {_MAX_BARS} of {len(cells):,} cells)"
    cells = cells[:_MAX_BARS]
    trace = Trace(
        label=metric,
        x=["\n".join(summary.cell.values()) or "all" for summary in cells],
        y=[summary.estimates[metric].value for summary in cells],
        style="bars",
    )
    return Chart(title=title, x_label=", ".join(cells[0].cell), y_label=metric, traces=[trace])


def _axis_names(summary: Summary) -> list[str]:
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
