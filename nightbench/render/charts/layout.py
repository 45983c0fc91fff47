"""Decides what a chart shows: its visible points, its axes and their ticks."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

from nightbench.figures import Chart, Trace
from nightbench.formats.units import short_number

CHARACTERS_ACROSS = 52
_MOST_TICKS = 10
_MOST_VERTICAL_BARS = 9
_MOST_HORIZONTAL_BARS = 60
_LARGEST_DRAWN = 1e100


@dataclass(frozen=True)
class VisibleTrace:
    """A trace, reduced to the points that its axes can show."""

    label: str
    style: str
    key: int
    """The label's position in the legend."""
    x: list[Any]
    y: list[float]
    low: list[float]
    high: list[float]


def _is_drawable(value: float | str, logarithmic: bool) -> bool:
    if isinstance(value, str):
        return True
    return abs(value) < _LARGEST_DRAWN and (value > 1 / _LARGEST_DRAWN or not logarithmic)


def _visible_part(trace: Trace, key: int, log_x: bool, log_y: bool) -> VisibleTrace:
    visible = VisibleTrace(trace.label, trace.style, key, [], [], [], [])
    positions: Sequence[float | str] = trace.x
    for x, y, low, high in zip(
        positions, trace.y, trace.low or trace.y, trace.high or trace.y, strict=False
    ):
        if _is_drawable(x, log_x) and _is_drawable(y, log_y):
            visible.x.append(x)
            visible.y.append(y)
            visible.low.append(min(low, y) if _is_drawable(low, log_y) else y)
            visible.high.append(max(high, y) if _is_drawable(high, log_y) else y)
    return visible


class Layout:
    """The arrangement of a chart. ``note`` counts the points that its axes cannot show."""

    def __init__(self, chart: Chart) -> None:
        values = [y for trace in chart.traces for y in trace.y]
        named = _has_categories(chart)
        self.log_x = chart.log_x and not named
        self.log_y = chart.log_y and any(_is_drawable(y, True) for y in values)
        self.labels = list(dict.fromkeys(trace.label for trace in chart.traces))
        selected = (
            _visible_part(trace, self.labels.index(trace.label), self.log_x, self.log_y)
            for trace in chart.traces
        )
        self.traces = [trace for trace in selected if trace.y]
        self.categories = _categories(self.traces) if named else []
        self.horizontal = _reads_better_horizontally(self.traces, self.categories)
        self.bars_per_group = _bars_per_group(self.traces)
        missing = len(values) - sum(len(trace.y) for trace in self.traces)
        note = f"{missing} of {len(values)} values cannot be shown on these axes"
        self.note = note if missing else ""
        self._numbers = {category: number for number, category in enumerate(self.categories)}
        self._bars = [trace for trace in self.traces if trace.style == "bars"]
        centres = sorted({self._numbers.get(x, x) for trace in self._bars for x in trace.x})
        room = 0.8 * min((right - left for left, right in pairwise(centres)), default=1)
        self.bar_width = room / self.bars_per_group
        most_values = _MOST_HORIZONTAL_BARS if self.horizontal else _MOST_VERTICAL_BARS
        self.labels_bars = len(centres) * self.bars_per_group <= most_values

    @property
    def has_bars(self) -> bool:
        return bool(self._bars)

    def positions(self, trace: VisibleTrace) -> list[float]:
        """Return where each point lies along the x axis. Categories are numbered from 0."""
        positions = [self._numbers.get(x, x) for x in trace.x]
        if trace.style != "bars":
            return positions
        number = next(number for number, bars in enumerate(self._bars) if bars is trace)
        shift = self.bar_width * (number % self.bars_per_group + 0.5 - self.bars_per_group / 2)
        return [position + shift for position in positions]

    def measured_ticks(self) -> list[float]:
        """Return the x values that were measured, if their labels fit along the axis."""
        positions = [x for trace in self.traces for x in trace.x]
        measured = {x for trace in self.traces if trace.style != "dashed" for x in trace.x}
        ticks = sorted(measured | {min(positions), max(positions)})
        scaled = [math.log(x) for x in ticks] if self.log_x else ticks
        longest = max(len(tick_label(x)) for x in ticks)
        room = (scaled[-1] - scaled[0]) * (longest + 2) / CHARACTERS_ACROSS
        fits = all(right - left >= room for left, right in pairwise(scaled))
        return ticks if measured and fits else []


def _has_categories(chart: Chart) -> bool:
    """True if x holds names, or the numbers of bars that are no histogram and under no line."""
    positions = {x for trace in chart.traces for x in trace.x}
    if any(isinstance(x, str) for x in positions):
        return True
    is_bars = [trace.style == "bars" for trace in chart.traces]
    return any(is_bars) and (chart.log_x or (all(is_bars) and len(positions) <= _MOST_TICKS))


def _categories(traces: list[VisibleTrace]) -> list[Any]:
    categories = list(dict.fromkeys(x for trace in traces for x in trace.x))
    return categories if any(isinstance(x, str) for x in categories) else sorted(categories)


def _bars_per_group(traces: list[VisibleTrace]) -> int:
    """Return how many bars a category needs room for: one, if no two traces share one."""
    bars = [trace for trace in traces if trace.style == "bars"]
    positions = [x for trace in bars for x in set(trace.x)]
    return 1 if len(positions) == len(set(positions)) else len(bars)


def _reads_better_horizontally(traces: list[VisibleTrace], categories: list[Any]) -> bool:
    bars = len(categories) * _bars_per_group(traces)
    if not 0 < bars <= _MOST_HORIZONTAL_BARS or any(trace.style != "bars" for trace in traces):
        return False
    longest = max(len(tick_label(category)) for category in categories)
    return bars > _MOST_VERTICAL_BARS or longest + 2 > CHARACTERS_ACROSS / len(categories)


def tick_label(position: float | str) -> str:
    if isinstance(position, str):
        return position
    position = float(f"{position:.12g}")
    is_round_and_large = abs(position) >= 1e6 and float(f"{position:.3g}") == position
    return (
        short_number(position)
        if is_round_and_large
        else f"{position:,.{7 if position % 1 == 0 else 5}g}"
    )


def wrap(text: str, width: int, lines: int) -> str:
    """Wrap a label, and cut what is left over."""
    printable = "".join(char if char.isprintable() else " " for char in text[: width * lines * 2])
    wrapped = textwrap.wrap(printable, width)
    if len(wrapped) > lines:
        wrapped[lines - 1 :] = [" ".join(wrapped[lines - 1 :])[: width - 1] + "…"]
    return "\n".join(wrapped)


@dataclass(frozen=True)
class Axis:
    """The range of an axis. If it is logarithmic, ``low`` and ``high`` are exponents of ten."""

    low: float
    high: float
    logarithmic: bool = False

    @classmethod
    def around(cls, lowest: float, highest: float, logarithmic: bool, margin: float) -> Self:
        low, high = (math.log10(end) if logarithmic else end for end in (lowest, highest))
        least = max(abs(low), abs(high)) * 1e-9 + 1e-200
        room = (high - low) * margin if high - low > least else max(abs(high) / 10, 0.1)
        return cls(low - room, high + room, logarithmic)

    def share(self, value: float) -> float:
        """Return a value's position, from 0 at the low end to 1 at the high end."""
        if self.logarithmic:
            value = math.log10(value) if value > 0 else self.low
        return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)

    def ticks(self, most: int) -> list[float]:
        if not self.logarithmic:
            return round_values(self.low, self.high, most)
        decades = self.high - self.low
        if decades < 0.9:
            return [tick for tick in round_values(10**self.low, 10**self.high, most) if tick > 0]
        powers = range(math.floor(self.low), math.ceil(self.high), math.ceil(decades / most))
        multiples = (1, 2, 5) if decades < 2.3 else (1,)
        values = (multiple * 10.0**power for power in powers for multiple in multiples)
        return [value for value in values if self.low <= math.log10(value) <= self.high]


def round_values(low: float, high: float, most: int) -> list[float]:
    """Return at most about ``most`` multiples of 1, 2 or 5 times a power of ten in this range."""
    rough = (high - low) / most
    power = 10.0 ** math.floor(math.log10(rough))
    step = power * next((times for times in (1, 2, 5) if power * times >= rough), 10)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def value_axis(layout: Layout) -> Axis:
    lowest = min(min(trace.low) for trace in layout.traces)
    highest = max(max(trace.high) for trace in layout.traces)
    margin = 0.07 if not layout.has_bars else 0.25 if layout.horizontal else 0.14
    if layout.log_y:
        if not layout.has_bars:
            return Axis.around(lowest, highest, True, margin)
        floor = math.floor(math.log10(lowest / 2))  # Else the shortest bar would have no length.
        return replace(Axis.around(10.0**floor, highest, True, margin), low=floor)
    if layout.has_bars or 0 <= lowest < highest * 0.6:
        axis = Axis.around(min(lowest, 0), max(highest, 0), False, margin)
        return replace(axis, low=0) if lowest >= 0 else axis
    return Axis.around(lowest, highest, False, margin)


def x_axis(layout: Layout) -> Axis:
    if count := len(layout.categories):
        # A lone bar should not fill the chart.
        slack = 0.6 if layout.horizontal else max(0.6, (4 - count) / 2)
        return Axis(-slack, count - 1 + slack)
    positions = [position for trace in layout.traces for position in layout.positions(trace)]
    half_bar = layout.bar_width / 2 if layout.has_bars else 0
    return Axis.around(min(positions) - half_bar, max(positions) + half_bar, layout.log_x, 0.04)


def x_ticks(layout: Layout, axis: Axis) -> list[tuple[float, str]]:
    categories = layout.categories
    if not categories:
        ticks = layout.measured_ticks() or axis.ticks(6)
        return [(tick, tick_label(tick)) for tick in ticks]
    every = 1 if layout.horizontal else math.ceil(len(categories) / _MOST_TICKS)
    shown = range(0, len(categories), every)
    width, lines = (22, 2) if layout.horizontal else (int(50 * every / (axis.high - axis.low)), 3)
    return [(number, wrap(tick_label(categories[number]), width, lines)) for number in shown]
