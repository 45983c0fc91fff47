"""Places a series' values, baseline and change points in percent of its chart's size.

The report's template writes these as inline SVG, which fits any screen with its text at full size
and shows the value under the pointer.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from nightbench.formats.units import format_quantities, short_number, unit_scale
from nightbench.history.detection.noise import Floats
from nightbench.history.records import Run
from nightbench.history.review.assessment import Assessment
from nightbench.render.changes import day
from nightbench.render.charts.layout import Axis, round_values

# A steady series must look steady, and not have its noise blown up to the chart's height.
_LEAST_SPAN = 0.25
_ROOM_FOR_A_NAME = 24
_MOST_Y_TICKS = 6
_FEWEST_FOR_AN_OUTLIER = 7
_LONGEST_AXIS_UNIT = 3
_PERCENTS = [f"{tenths / 10:g}" for tenths in range(1001)]


class Tick(NamedTuple):
    at: float
    text: str


class Rule(NamedTuple):
    at: float
    kind: str
    named: bool


class Band(NamedTuple):
    top: float
    height: float
    middle: float


class Outlier(NamedTuple):
    at: float
    is_above: bool
    text: str
    """The label, which is empty where it would collide with another."""


@dataclass(frozen=True)
class Plot:
    runs: list[int]
    """The position of each slot's run. A run has a slot if it gave a value or a failure."""
    values: list[str]
    line: str
    dots: str
    last_dot: str
    outsiders: list[tuple[str, str]]
    outliers: list[Outlier]
    failures: list[float]
    rules: list[Rule]
    band: Band | None
    x_ticks: list[Tick]
    y_ticks: list[Tick]

    @property
    def run_numbers(self) -> str:
        return " ".join(map(str, self.runs))


class Plotter:
    def __init__(self, runs: list[Run], runs_shown: int) -> None:
        """``runs`` are in the order that they have in a series."""
        self._runs, self._recent = runs, slice(-runs_shown, None)
        self._positions = {run.id: position for position, run in enumerate(runs)}

    def plot(self, assessment: Assessment, turns: dict[str, str]) -> Plot:
        """``turns`` names what began at a run, such as a regression, by the run's id."""
        points, unit = assessment.points, assessment.series.unit
        failed = [self._positions[event.run_id] for event in assessment.failures]
        slots = sorted({*points.positions[self._recent].tolist(), *failed})[self._recent]
        x = dict(zip(slots, _places(len(slots)), strict=True))
        shown = slice(int(points.positions.searchsorted(slots[0])), None)
        measured, values = points.positions[shown].tolist(), points.values[shown]
        scale = _Scale.around(values, _reference_values(assessment))
        texts = dict(zip(measured, format_quantities(values.tolist(), unit), strict=True))
        heights, counted = scale.heights(values), points.in_baseline[shown].tolist()
        placed = list(zip(map(x.__getitem__, measured), heights, counted, strict=True))
        joined = [f"{across} {down}" for across, down, inside in placed if inside]
        turned = ((self._positions.get(run), kind) for run, kind in turns.items())
        off_scale = [(measured[index], is_above) for index, is_above in scale.beyond(values)]
        return Plot(
            runs=slots,
            values=[texts.get(at, "failed") for at in slots],
            line="M" + " ".join(joined) if joined else "",
            dots="M" + "h0M".join(joined) + "h0" if joined else "",
            last_dot=f"M{joined[-1]}h0" if joined else "",
            outsiders=[(across, down) for across, down, inside in placed if not inside],
            outliers=_outliers(Outlier(float(x[at]), up, texts[at]) for at, up in off_scale),
            failures=[float(x[at]) for at in failed if at in x],
            rules=_rules([(float(x[at]), kind) for at, kind in turned if at in x], len(slots)),
            band=_band(assessment, scale),
            x_ticks=self._dates(slots, x),
            y_ticks=scale.ticks(unit),
        )

    def _dates(self, slots: list[int], x: dict[int, str]) -> list[Tick]:
        ends = list(dict.fromkeys([slots[0], slots[-1]]))
        times = [self._runs[at].time for at in ends]
        texts = [day(time) for time in times]
        if len(set(texts)) < len(texts):
            texts = [f"{texts[0]}, {times[0]:%H:%M}", f"{times[1]:%H:%M}"]
        return [Tick(float(x[at]), text) for at, text in zip(ends, texts, strict=True)]


class _Scale(NamedTuple):
    """A y axis in multiples of ``size``, so that no finite value makes it overflow."""

    size: float
    axis: Axis

    @classmethod
    def around(cls, values: Floats, references: list[float]) -> "_Scale":
        ends = [
            end for end in [*_range_without_outliers(values), *references] if math.isfinite(end)
        ]
        size = max(map(abs, ends), default=0.0)
        if size < 1e-300:
            return cls(1.0, Axis(-0.2, 1.0))
        low, high = min(ends) / size, max(ends) / size
        padding = max((high - low) * 0.12, (_LEAST_SPAN - (high - low)) / 2)
        bottom = max(low - padding, 0) if low >= 0 else low - padding
        return cls(size, Axis(bottom, high + padding))

    def at(self, value: float) -> float:
        return round(100 - 100 * self.axis.share(value / self.size), 1)

    def heights(self, values: Floats) -> list[str]:
        tenths = (1000 * np.minimum(np.maximum(self._shares(values), 0), 1) + 0.5).astype(int)
        return [_PERCENTS[tenth] for tenth in tenths.tolist()]

    def beyond(self, values: Floats) -> list[tuple[int, bool]]:
        """List the index of each value that is off the chart, and whether it is above."""
        shares = self._shares(values)
        outside = np.flatnonzero((shares < -1e-9) | (shares > 1 + 1e-9)).tolist()
        return [(index, bool(shares[index] < 0)) for index in outside]

    def ticks(self, unit: str) -> list[Tick]:
        """Return ticks at round numbers of the unit that they are shown in."""
        prefix, prefixed_unit = unit_scale(self.size, unit)
        # Round in a power of ten near the size, so that nothing overflows.
        power = 10.0 ** math.floor(math.log10(self.size) - math.log10(prefix))
        size = self.size / power / prefix
        values = round_values(self.axis.low * size, self.axis.high * size, _MOST_Y_TICKS)
        # The line above the chart has the whole unit, but a prefix is never left out.
        short_unit = re.split("[/ ]", prefixed_unit)[0]
        suffix = f" {short_unit}" if len(short_unit) <= _LONGEST_AXIS_UNIT or prefix != 1 else ""
        return [
            Tick(self.at(value / size * self.size), short_number(value * power) + suffix.rstrip())
            for value in values
        ]

    def _shares(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return (self.axis.high - values / self.size) / (self.axis.high - self.axis.low)


def _range_without_outliers(values: Floats) -> list[float]:
    """Return the extreme values, without up to two far outliers at each end."""
    ordered = np.sort(values).tolist()
    if len(ordered) < _FEWEST_FOR_AN_OUTLIER:
        return [*ordered[:1], *ordered[-1:]]
    spare = 1 if len(ordered) < 3 * _FEWEST_FOR_AN_OUTLIER else 2
    low, high = ordered[spare], ordered[~spare]
    reach = 2 * max(high - low, _LEAST_SPAN * max(abs(low), abs(high)))
    ends = [*ordered[: spare + 1], *ordered[~spare:]]
    return [end for end in ends if low - reach <= end <= high + reach or not reach]


def _reference_values(assessment: Assessment) -> list[float]:
    """Return the baseline's band and the regressions' levels, which the axis must include."""
    levels = [level for step in assessment.open for level in (step.baseline, step.value)]
    return [*(assessment.band or []), *levels]


@cache
def _places(slots: int) -> list[str]:
    return [f"{100 * (slot + 0.5) / slots:.3g}" for slot in range(slots)]


def _band(assessment: Assessment, scale: _Scale) -> Band | None:
    if assessment.band is None or assessment.baseline is None:
        return None
    bottom, top = map(scale.at, assessment.band)
    return Band(top, round(bottom - top, 1), scale.at(assessment.baseline))


def _outliers(found: Iterable[Outlier]) -> list[Outlier]:
    outliers: list[Outlier] = []
    for outlier in found:
        has_room = all(
            outlier.at - other.at >= _ROOM_FOR_A_NAME for other in outliers if other.text
        )
        outliers.append(outlier if has_room else outlier._replace(text=""))
    return outliers


def _rules(turns: list[tuple[float, str]], slots: int) -> list[Rule]:
    """Place a vertical line before each run. Where names would collide, the later is written."""
    rules: list[Rule] = []
    for x, kind in sorted(turns, reverse=True):
        at = round(x - 50 / slots, 1)
        has_room = all(rule.at - at >= _ROOM_FOR_A_NAME for rule in rules if rule.named)
        rules.append(Rule(at, kind, has_room and kind != "change"))
    return rules
