"""Rates and means, with 95% confidence intervals, for each cell of an experiment's grid."""

import math
import statistics
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from nightbench.formats import messages
from nightbench.trials.files import TrialFile, read_trial_file
from nightbench.trials.files.grid import AXIS_NAMES, protocol_cell
from nightbench.trials.files.schema import Message, is_team_experiment

MAX_LABEL_VALUES = 12
"""A text metric with more values than this is no category, and gets no rates."""
_Z = statistics.NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None
    high: float | None
    count: int
    """How many trials it rests on."""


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
        estimates = {name: estimate_rate(each) for name, each in sorted(self.outcomes.items())}
        for name, values in sorted(self.values.items()):
            estimates[f"{name} (mean)" if name in self.outcomes else name] = estimate_mean(values)
        for name, labels in sorted(self.labels.items()):
            for category in categories.get(name, []):
                matches = [label == category for label in labels]
                estimates[f"{name}={category}"] = estimate_rate(matches)
        curves = {name: _mean_curve(each) for name, each in sorted(self.curves.items())}
        return CellSummary(cell, self.trials, self.failed, estimates, curves)


def _mean_curve(curves: Sequence[Sequence[float]]) -> list[Estimate | None]:
    """Each position rests on the curves that reach it."""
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
    categories = {label: each for label, each in distinct.items() if len(each) <= MAX_LABEL_VALUES}

    def grid_order(cell: tuple[tuple[str, str], ...]) -> list[float]:
        """Files that other tools merged may hold their trials in any order."""
        return [axes.get(axis, {}).get(value, math.inf) for axis, value in cell]

    cells = [
        tallies[cell].summary(dict(cell), categories) for cell in sorted(tallies, key=grid_order)
    ]
    return Summary(name, file.metadata.partial, overall.summary({}, categories), cells)


def estimate_rate(outcomes: Sequence[float]) -> Estimate:
    """Wilson's interval, which stays honest when all or none succeed."""
    count = len(outcomes)
    rate = sum(outcomes) / count
    shrink = 1 + _Z**2 / count
    centre = (rate + _Z**2 / (2 * count)) / shrink
    reach = _Z * math.sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2)) / shrink
    low = 0.0 if rate == 0 else centre - reach
    high = 1.0 if rate == 1 else centre + reach
    return Estimate(rate, low, high, count)


def estimate_mean(values: Sequence[float]) -> Estimate:
    """Student's interval. One value has none."""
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
