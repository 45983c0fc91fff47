"""A step's chart as SVG, for the report and for Dagster. It follows dark mode, and loads fast."""

import base64
import math
from collections.abc import Iterator
from dataclasses import replace

from nightbench.figures import Chart
from nightbench.render.charts import svg_marks
from nightbench.render.charts.axis import Axis
from nightbench.render.charts.layout import (
    CHARACTERS_ACROSS,
    MOST_LEGEND_ENTRIES,
    MOST_TICKS,
    Layout,
    fit,
    name_of,
)
from nightbench.render.charts.svg_marks import LINE_HEIGHT, Point, path, text

_WIDTH = 464
_PLOT_HEIGHT = 180
_MARGIN = 12
_CHARACTER_WIDTH = 7.3


def svg_address(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(draw_svg(chart).encode()).decode()}"


def draw_svg(chart: Chart) -> str:
    layout, page = Layout(chart), _Page()
    page.write(fit(chart.title, CHARACTERS_ACROSS, lines=2), look="title")
    if layout.traces:
        _Plot(chart, layout).draw(page)
        if len(layout.labels) > 1:
            _legend(layout, page)
        page.write(layout.note, look="small")
    else:
        page.write("No values to show")
    size = f'width="{_WIDTH}" height="{page.y + _MARGIN:.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} '
        f'viewBox="0 0 {_WIDTH} {page.y + _MARGIN:.0f}"><style>{svg_marks.STYLE}</style>'
        f'<rect class="paper" {size} rx="6"/>{"".join(svg_marks.patterns(layout))}'
        f"{''.join(page.parts)}</svg>"
    )


class _Page:
    """Filled from the top down."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.y: float = _MARGIN

    def write(self, words: str, x: float = _MARGIN, anchor: str = "start", look: str = "") -> None:
        if words:
            height = _height(words) + 4
            self.parts.append(text(words, x, self.y + height / 2, anchor, look))
            self.y += height


class _Plot:
    def __init__(self, chart: Chart, layout: Layout) -> None:
        self._layout, self._values, self._places = layout, _value_axis(layout), _place_axis(layout)
        labels = [_label(chart.y_label, layout.log_y), _label(chart.x_label, layout.log_x)]
        self._upper_label, self._lower_label = labels[:: -1 if layout.sideways else 1]
        ticks = self._values.ticks(4 if layout.sideways else 5)
        self._value_ticks = [(tick, name_of(float(f"{tick:.12g}"))) for tick in ticks]
        self._place_ticks = list(_place_ticks(layout, self._places))
        beside = self._place_ticks if layout.sideways else self._value_ticks
        self._left = _MARGIN + 6 + max((_width(name) for _, name in beside), default=0)
        self._right = _WIDTH - 2 * _MARGIN
        self._top, self._height = 0.0, float(_PLOT_HEIGHT)
        if layout.sideways:
            row = max(16 * layout.abreast, *(_height(name) for _, name in beside)) + 8
            self._height = max(row * len(beside), _PLOT_HEIGHT / 2)

    def draw(self, page: _Page) -> None:
        page.write(self._upper_label)
        self._top = page.y + 8
        bottom, layout = self._top + self._height, self._layout
        corner = [(self._left, self._top), (self._left, bottom), (self._right, bottom)]
        page.parts += [*self._ticks(bottom), path("edge", corner)]
        page.parts += [svg_marks.draw(layout, marks, self._locate) for marks in layout.traces]
        below = self._value_ticks if layout.sideways else self._place_ticks
        page.y = bottom + 6 + max((_height(name) for _, name in below), default=0)
        page.write(self._lower_label, (self._left + self._right) / 2, "middle")

    def _locate(self, place: float, value: float) -> Point:
        along, up = self._places.share(place), self._values.share(value)
        x, y = (up, along) if self._layout.sideways else (along, 1 - up)
        return self._left + x * (self._right - self._left), self._top + y * self._height

    def _ticks(self, bottom: float) -> Iterator[str]:
        sideways = self._layout.sideways
        for value, name in self._value_ticks:
            x, y = self._locate(1, value)
            ends = (
                [(x, self._top), (x, bottom)] if sideways else [(self._left, y), (self._right, y)]
            )
            yield path("grid", ends)
            yield text(name, x, bottom + 12) if sideways else text(name, self._left - 6, y, "end")
        for place, name in self._place_ticks:
            x, y = self._locate(place, 1)
            if sideways:
                yield text(name, self._left - 6, y, "end")
            else:
                yield path("edge", [(x, bottom), (x, bottom + 3)])
                yield text(name, x, bottom + 5 + _height(name) / 2)


def _value_axis(layout: Layout) -> Axis:
    lowest = min(min(marks.low) for marks in layout.traces)
    highest = max(max(marks.high) for marks in layout.traces)
    margin = 0.07 if not layout.has_bars else 0.25 if layout.sideways else 0.14
    if layout.log_y:
        if not layout.has_bars:
            return Axis.around(lowest, highest, True, margin)
        floor = math.floor(math.log10(lowest / 2))  # Else the shortest bar would have no length.
        return replace(Axis.around(10.0**floor, highest, True, margin), low=floor)
    if layout.has_bars or 0 <= lowest < highest * 0.6:
        axis = Axis.around(min(lowest, 0), max(highest, 0), False, margin)
        return replace(axis, low=0) if lowest >= 0 else axis
    return Axis.around(lowest, highest, False, margin)


def _place_axis(layout: Layout) -> Axis:
    if count := len(layout.categories):
        # A lone bar should not fill the chart.
        slack = 0.6 if layout.sideways else max(0.6, (4 - count) / 2)
        return Axis(-slack, count - 1 + slack)
    places = [place for marks in layout.traces for place in layout.places(marks)]
    half_bar = layout.bar_width / 2 if layout.has_bars else 0
    return Axis.around(min(places) - half_bar, max(places) + half_bar, layout.log_x, 0.04)


def _place_ticks(layout: Layout, axis: Axis) -> Iterator[tuple[float, str]]:
    categories = layout.categories
    if not categories:
        ticks = layout.measured_ticks() or axis.ticks(6)
        yield from ((tick, name_of(float(f"{tick:.12g}"))) for tick in ticks)
        return
    every = 1 if layout.sideways else math.ceil(len(categories) / MOST_TICKS)
    shown = range(0, len(categories), every)
    width, lines = (22, 2) if layout.sideways else (int(50 * every / (axis.high - axis.low)), 3)
    yield from ((number, fit(name_of(categories[number]), width, lines)) for number in shown)


def _legend(layout: Layout, page: _Page) -> None:
    labels = list(dict.fromkeys(marks.trace.label for marks in layout.traces))
    x, page.y = float(_MARGIN), page.y + LINE_HEIGHT
    for label in labels[:MOST_LEGEND_ENTRIES]:
        name = fit(label, CHARACTERS_ACROSS, lines=1)
        if x > _MARGIN and x + 26 + _width(name) > _WIDTH - _MARGIN:
            x, page.y = _MARGIN, page.y + LINE_HEIGHT + 3
        own = (marks for marks in layout.traces if marks.trace.label == label)
        page.parts += [svg_marks.sample(marks, x, page.y) for marks in own]
        page.parts.append(text(name, x + 26, page.y, "start"))
        x += 40 + _width(name)
    page.y += LINE_HEIGHT / 2
    if len(labels) > MOST_LEGEND_ENTRIES:
        page.write(f"The first {MOST_LEGEND_ENTRIES} of {len(labels)}", look="small")


def _label(label: str, logarithmic: bool) -> str:
    return fit(label, CHARACTERS_ACROSS - 12, lines=2) + " (log scale)" * logarithmic


def _width(words: str) -> float:
    return _CHARACTER_WIDTH * max(map(len, words.split("\n")))


def _height(words: str) -> float:
    return LINE_HEIGHT * (words.count("\n") + 1)
