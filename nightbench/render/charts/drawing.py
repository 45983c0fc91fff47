"""Turns a chart into lines, markers, bars and text at pixel positions, for any image format.

Every trace has a marker or a hatch of its own as well as a colour.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from nightbench.figures import Chart
from nightbench.formats.units import short_number
from nightbench.render.charts.layout import (
    CHARACTERS_ACROSS,
    Layout,
    VisibleTrace,
    tick_label,
    value_axis,
    wrap,
    x_axis,
    x_ticks,
)

Point = tuple[float, float]

WIDTH = 464
_PLOT_HEIGHT = 180
_MARGIN = 12
_LINE_HEIGHT = 15
_CHARACTER_WIDTH = 7.3
_MOST_MARKERS = 30
_MOST_LEGEND_ENTRIES = 24


class Text(NamedTuple):
    """One line of text. ``y`` is its baseline."""

    text: str
    x: float
    y: float
    anchor: str
    style: str


class Lines(NamedTuple):
    """Polylines in one style. The style ``range`` is filled."""

    style: str
    lines: list[list[Point]]
    key: int | None = None
    """The trace's position in the legend, which chooses its colour, marker and hatch."""


class Markers(NamedTuple):
    points: list[Point]
    key: int


class Bar(NamedTuple):
    left: float
    top: float
    width: float
    height: float
    key: int


Shape = Text | Lines | Markers | Bar


class Drawing:
    """The shapes of a chart, added from the top down, and the height that they take."""

    def __init__(self, chart: Chart) -> None:
        self.shapes: list[Shape] = []
        self.height: float = _MARGIN
        layout = Layout(chart)
        self._write(wrap(chart.title, CHARACTERS_ACROSS, lines=2), style="title")
        if layout.traces:
            self._add_plot(chart, layout)
            if len(layout.labels) > 1:
                self._add_legend(layout)
            self._write(layout.note, style="small")
        else:
            self._write("No values to show")
        self.height = round(self.height + _MARGIN)

    def _write(self, text: str, x: float = _MARGIN, anchor: str = "start", style: str = "") -> None:
        if text:
            height = _height(text) + 4
            self.shapes += _text(text, x, self.height + height / 2, anchor, style)
            self.height += height

    def _add_plot(self, chart: Chart, layout: Layout) -> None:
        upper = _axis_title(chart.y_label, layout.log_y)
        lower = _axis_title(chart.x_label, layout.log_x)
        if layout.horizontal:
            upper, lower = lower, upper
        self._write(upper)
        plot = _PlotArea(layout, top=self.height + 8)
        self.shapes += plot.shapes()
        self.height = plot.bottom + 6 + plot.tick_label_height
        self._write(lower, (plot.left + plot.right) / 2, "middle")

    def _add_legend(self, layout: Layout) -> None:
        labels = list(dict.fromkeys(trace.label for trace in layout.traces))
        x, y = float(_MARGIN), self.height + _LINE_HEIGHT
        for label in labels[:_MOST_LEGEND_ENTRIES]:
            name = wrap(label, CHARACTERS_ACROSS, lines=1)
            if x > _MARGIN and x + 26 + _width(name) > WIDTH - _MARGIN:
                x, y = _MARGIN, y + _LINE_HEIGHT + 3
            for trace in layout.traces:
                if trace.label == label:
                    self.shapes += _legend_symbol(trace, x, y)
            self.shapes += _text(name, x + 26, y, "start")
            x += 40 + _width(name)
        self.height = y + _LINE_HEIGHT / 2
        if len(labels) > _MOST_LEGEND_ENTRIES:
            self._write(f"The first {_MOST_LEGEND_ENTRIES} of {len(labels)}", style="small")


class _PlotArea:
    """The rectangle between the axes, with its ticks and its traces."""

    def __init__(self, layout: Layout, top: float) -> None:
        self._layout, self._value_axis, self._x_axis = layout, value_axis(layout), x_axis(layout)
        ticks = self._value_axis.ticks(4 if layout.horizontal else 5)
        self._value_ticks = [(tick, tick_label(tick)) for tick in ticks]
        self._x_ticks = x_ticks(layout, self._x_axis)
        beside, below, height = self._value_ticks, self._x_ticks, float(_PLOT_HEIGHT)
        if layout.horizontal:
            beside, below = below, beside
            row = max(16 * layout.bars_per_group, *(_height(name) for _, name in beside)) + 8
            height = max(row * len(beside), _PLOT_HEIGHT / 2)
        self.left = _MARGIN + 6 + max((_width(name) for _, name in beside), default=0)
        self.right, self.top, self.bottom = WIDTH - 2 * _MARGIN, top, top + height
        self.tick_label_height = max((_height(name) for _, name in below), default=0)

    def shapes(self) -> Iterator[Shape]:
        yield from self._axes()
        for trace in self._layout.traces:
            yield from self._bars(trace) if trace.style == "bars" else self._line(trace)

    def _locate(self, position: float, value: float) -> Point:
        along, up = self._x_axis.share(position), self._value_axis.share(value)
        x, y = (up, along) if self._layout.horizontal else (along, 1 - up)
        return self.left + x * (self.right - self.left), self.top + y * (self.bottom - self.top)

    def _axes(self) -> Iterator[Shape]:
        left, right, top, bottom = self.left, self.right, self.top, self.bottom
        for value, name in self._value_ticks:
            x, y = self._locate(1, value)
            if self._layout.horizontal:
                yield Lines("grid", [[(x, top), (x, bottom)]])
                yield from _text(name, x, bottom + 12)
            else:
                yield Lines("grid", [[(left, y), (right, y)]])
                yield from _text(name, left - 6, y, "end")
        for position, name in self._x_ticks:
            x, y = self._locate(position, 1)
            if self._layout.horizontal:
                yield from _text(name, left - 6, y, "end")
            else:
                yield Lines("edge", [[(x, bottom), (x, bottom + 3)]])
                yield from _text(name, x, bottom + 5 + _height(name) / 2)
        yield Lines("edge", [[(left, top), (left, bottom), (right, bottom)]])

    def _line(self, trace: VisibleTrace) -> Iterator[Shape]:
        positions, style = self._layout.positions(trace), trace.style
        points, lows, highs = (
            list(map(self._locate, positions, y)) for y in (trace.y, trace.low, trace.high)
        )
        is_curve = style == "dashed" or (style == "line" and len(points) > _MOST_MARKERS)
        if trace.low != trace.high and is_curve:
            yield Lines("range", [[*lows, *reversed(highs)]], trace.key)
        elif trace.low != trace.high:
            for low, high in zip(lows, highs, strict=True):
                yield Lines("error", _error_bar(low, high), trace.key)
        if style != "points":
            yield Lines(style, [points], trace.key)
        if style != "dashed":
            yield Markers(points[:: math.ceil(len(points) / 10) if is_curve else 1], trace.key)

    def _bars(self, trace: VisibleTrace) -> Iterator[Shape]:
        layout, locate = self._layout, self._locate
        half = layout.bar_width * 0.46
        for position, value, low, high in zip(
            layout.positions(trace), trace.y, trace.low, trace.high, strict=True
        ):
            corners = locate(position - half, 0), locate(position + half, value)
            (left, right), (top, bottom) = map(sorted, zip(*corners, strict=True))
            yield Bar(left, top, right - left, bottom - top, trace.key)
            if low < high:
                yield Lines("whisker", _error_bar(locate(position, low), locate(position, high)))
            if layout.labels_bars:
                side = 1 if value >= 0 else -1
                x, y = locate(position, high if value >= 0 else low)
                if layout.horizontal:
                    anchor = "start" if value >= 0 else "end"
                    yield from _text(short_number(value), x + 5 * side, y, anchor, "small")
                else:
                    yield from _text(short_number(value), x, y - 9 * side, style="small")


def _legend_symbol(trace: VisibleTrace, x: float, y: float) -> Iterator[Shape]:
    if trace.style == "bars":
        yield Bar(x + 2, y - 5, 16, 10, trace.key)
    if trace.style in ("line", "dashed"):
        yield Lines(trace.style, [[(x, y), (x + 20, y)]], trace.key)
    if trace.style in ("line", "points"):
        yield Markers([(x + 10, y)], trace.key)


def _error_bar(low: Point, high: Point) -> list[list[Point]]:
    across, up = (3, 0) if low[0] == high[0] else (0, 3)
    caps = ([(x - across, y - up), (x + across, y + up)] for x, y in (low, high))
    return [[low, high], *caps]


def _text(text: str, x: float, y: float, anchor: str = "middle", style: str = "") -> list[Text]:
    """Return the lines of a text, centred vertically on ``y``."""
    lines = text.split("\n")
    top = y + 4 - _LINE_HEIGHT * (len(lines) - 1) / 2
    return [Text(line, x, top + _LINE_HEIGHT * n, anchor, style) for n, line in enumerate(lines)]


def _axis_title(label: str, logarithmic: bool) -> str:
    title = wrap(label, CHARACTERS_ACROSS - 12, lines=2)
    return f"{title} (log scale)" if logarithmic else title


def _width(text: str) -> float:
    return _CHARACTER_WIDTH * max(map(len, text.split("\n")))


def _height(text: str) -> float:
    return _LINE_HEIGHT * (text.count("\n") + 1)
