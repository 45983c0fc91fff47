"""What a chart shows and how it is arranged, whichever way it is then drawn."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from nightbench.figures import Chart, Trace
from nightbench.formats.units import short_number

# Okabe and Ito's colours, which stay apart for colour-blind readers. Shapes and patterns come in
# numbers that share no factor with seven, so that combinations repeat late.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#4d4d4d"]
CHARACTERS_ACROSS = 52
MOST_TICKS = 10
MOST_MARKERS = 30
MOST_LEGEND_ENTRIES = 24
_MOST_UPRIGHT_BARS = 9
_MOST_SIDEWAYS_BARS = 60
_LARGEST_DRAWN = 1e100


@dataclass(frozen=True)
class Marks:
    """A trace, reduced to the points that its axes can show."""

    trace: Trace
    look: int
    x: list[Any]
    y: list[float]
    low: list[float]
    high: list[float]

    @property
    def colour(self) -> str:
        return COLOURS[self.look % len(COLOURS)]

    @property
    def errors(self) -> list[list[float]] | None:
        if self.low == self.high:
            return None
        below = [value - low for value, low in zip(self.y, self.low, strict=True)]
        return [below, [high - value for value, high in zip(self.y, self.high, strict=True)]]


def is_drawable(value: float | str, logarithmic: bool) -> bool:
    if isinstance(value, str):
        return True
    return abs(value) < _LARGEST_DRAWN and (value > 1 / _LARGEST_DRAWN or not logarithmic)


def select_marks(trace: Trace, look: int, log_x: bool, log_y: bool) -> Marks:
    marks = Marks(trace, look, [], [], [], [])
    places: Sequence[float | str] = trace.x
    for x, y, low, high in zip(
        places, trace.y, trace.low or trace.y, trace.high or trace.y, strict=False
    ):
        if is_drawable(x, log_x) and is_drawable(y, log_y):
            marks.x.append(x)
            marks.y.append(y)
            marks.low.append(min(low, y) if is_drawable(low, log_y) else y)
            marks.high.append(max(high, y) if is_drawable(high, log_y) else y)
    return marks


class Layout:
    """Points that an axis cannot show, such as NaN, are left out, and ``note`` counts them."""

    def __init__(self, chart: Chart) -> None:
        values = [y for trace in chart.traces for y in trace.y]
        named = _has_categories(chart)
        self.log_x = chart.log_x and not named
        self.log_y = chart.log_y and any(is_drawable(y, True) for y in values)
        self.labels = list(dict.fromkeys(trace.label for trace in chart.traces))
        selected = (
            select_marks(trace, self.labels.index(trace.label), self.log_x, self.log_y)
            for trace in chart.traces
        )
        self.traces = [marks for marks in selected if marks.y]
        self.categories = _categories(self.traces) if named else []
        self.sideways = _reads_better_sideways(self.traces, self.categories)
        self.abreast = _bars_abreast(self.traces)
        missing = len(values) - sum(len(marks.y) for marks in self.traces)
        self.note = f"{missing} of {len(values)} values cannot be shown on these axes" * (
            missing > 0
        )
        self._numbers = {category: number for number, category in enumerate(self.categories)}
        self._bars = [marks for marks in self.traces if marks.trace.style == "bars"]
        centres = sorted({self._numbers.get(x, x) for marks in self._bars for x in marks.x})
        room = 0.8 * min((right - left for left, right in pairwise(centres)), default=1)
        self.bar_width = room / self.abreast
        most_values = _MOST_SIDEWAYS_BARS if self.sideways else _MOST_UPRIGHT_BARS
        self.writes_values = len(centres) * self.abreast <= most_values

    @property
    def has_bars(self) -> bool:
        return bool(self._bars)

    def places(self, marks: Marks) -> list[float]:
        """Where each point lies along the axis. Categories are numbered from 0."""
        places = [self._numbers.get(x, x) for x in marks.x]
        if marks.trace.style != "bars":
            return places
        number = next(number for number, each in enumerate(self._bars) if each is marks)
        shift = self.bar_width * (number % self.abreast + 0.5 - self.abreast / 2)
        return [place + shift for place in places]

    def measured_ticks(self) -> list[float]:
        """The very sizes or core counts that were measured, if they fit along the axis."""
        places = [x for marks in self.traces for x in marks.x]
        measured = {x for marks in self.traces if marks.trace.style != "dashed" for x in marks.x}
        ticks = sorted(measured | {min(places), max(places)})
        scaled = [math.log(x) for x in ticks] if self.log_x else ticks
        longest = max(len(name_of(x)) for x in ticks)
        room = (scaled[-1] - scaled[0]) * (longest + 2) / CHARACTERS_ACROSS
        fits = all(right - left >= room for left, right in pairwise(scaled))
        return ticks if measured and fits else []


def _has_categories(chart: Chart) -> bool:
    """Bars at numbers are categories too, unless they are a histogram or lie under a line."""
    places = {x for trace in chart.traces for x in trace.x}
    if any(isinstance(x, str) for x in places):
        return True
    is_bars = [trace.style == "bars" for trace in chart.traces]
    return any(is_bars) and (chart.log_x or (all(is_bars) and len(places) <= MOST_TICKS))


def _categories(traces: list[Marks]) -> list[Any]:
    categories = list(dict.fromkeys(x for marks in traces for x in marks.x))
    return categories if any(isinstance(x, str) for x in categories) else sorted(categories)


def _bars_abreast(traces: list[Marks]) -> int:
    """How many bars a category needs room for: one, if no two traces share a category."""
    bars = [marks for marks in traces if marks.trace.style == "bars"]
    places = [x for marks in bars for x in set(marks.x)]
    return 1 if len(places) == len(set(places)) else len(bars)


def _reads_better_sideways(traces: list[Marks], categories: list[Any]) -> bool:
    bars = len(categories) * _bars_abreast(traces)
    if not 0 < bars <= _MOST_SIDEWAYS_BARS or any(each.trace.style != "bars" for each in traces):
        return False
    longest = max(len(name_of(category)) for category in categories)
    return bars > _MOST_UPRIGHT_BARS or longest + 2 > CHARACTERS_ACROSS / len(categories)


def name_of(place: float | str) -> str:
    if isinstance(place, str):
        return place
    is_round_and_large = abs(place) >= 1e6 and float(f"{place:.3g}") == place
    return short_number(place) if is_round_and_large else f"{place:,.{7 if place % 1 == 0 else 5}g}"


def fit(text: str, width: int, lines: int) -> str:
    """Wrap a label, and cut what is left over."""
    printable = "".join(each if each.isprintable() else " " for each in text[: width * lines * 2])
    wrapped = textwrap.wrap(printable, width)
    if len(wrapped) > lines:
        wrapped[lines - 1 :] = [" ".join(wrapped[lines - 1 :])[: width - 1] + "…"]
    return "\n".join(wrapped)
