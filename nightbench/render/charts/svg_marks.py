"""Lines, points and bars as SVG. Every trace has a shape or a pattern as well as a colour."""

import math
from collections.abc import Callable, Iterator
from html import escape

from nightbench.formats.units import short_number
from nightbench.render.charts.layout import COLOURS, MOST_MARKERS, Layout, Marks

Point = tuple[float, float]
Locate = Callable[[float, float], Point]
"""From a place and a value to pixels."""

LINE_HEIGHT = 15
_DARK_COLOURS = ["#56b4e9", "#f0873c", "#35c79e", "#e59cc4", "#e6c229", "#a9a0f5", "#c4c9cf"]
_SHAPES = [
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0",
    "m-3.2 -3.2h6.4v6.4h-6.4z",
    "m0 -4.5l4 7.5h-8z",
    "m0 -4.5l4.5 4.5l-4.5 4.5l-4.5 -4.5z",
    "m0 4.5l4 -7.5h-8z",
    "m-1.3 -4h2.6v2.7h2.7v2.6h-2.7v2.7h-2.6v-2.7h-2.7v-2.6h2.7z",
    "m-4 -4l8 8v-8l-8 8z",
    "m4.5 0l-7.5 4v-8z",
]
_HATCHES = ["", "M0 6L6 0", "M2 3h2", "M0 0L6 6", "M0 6L6 0M0 0L6 6", "M0 3H6"]

STYLE = (
    "svg{font:12.5px system-ui,sans-serif;--paper:#fff;--ink:#1f2933;--grid:#e4e7eb;--edge:#9aa5b1}"
    + "".join(f".c{number}{{color:{colour}}}" for number, colour in enumerate(COLOURS))
    + "@media(prefers-color-scheme:dark){"
    + "svg{--paper:#1d2126;--ink:#e4e7eb;--grid:#31373f;--edge:#66717d}"
    + "".join(f".c{number}{{color:{colour}}}" for number, colour in enumerate(_DARK_COLOURS))
    + "}text{fill:var(--ink)}.title{font-size:14.5px;font-weight:600}.small{font-size:11px}"
    ".paper{fill:var(--paper)}.grid{stroke:var(--grid)}.edge{stroke:var(--edge);fill:none}"
    ".line,.dashed,.error{fill:none;stroke:currentColor}.line,.dashed{stroke-width:1.8}"
    ".dashed{stroke-dasharray:6 4}.shape,.range{fill:currentColor}.range{opacity:.16}"
    ".bar{stroke:currentColor}.whisker{stroke:var(--ink)}"
)


def text(words: str, x: float, y: float, anchor: str = "middle", look: str = "") -> str:
    """Centred on ``y``, however many lines it has."""
    lines = words.split("\n")
    top = y + 4 - LINE_HEIGHT * (len(lines) - 1) / 2
    return "".join(
        f'<text x="{x:.1f}" y="{top + LINE_HEIGHT * number:.1f}" text-anchor="{anchor}" '
        f'class="{look}">{escape(line)}</text>'
        for number, line in enumerate(lines)
    )


def path(look: str, *lines: list[Point]) -> str:
    moves = "".join("M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in line) for line in lines)
    return f'<path class="{look}" d="{moves}"/>'


def patterns(layout: Layout) -> Iterator[str]:
    for look in {marks.look: 0 for marks in layout.traces if marks.trace.style == "bars"}:
        hatch = _HATCHES[look % len(_HATCHES)]
        yield (
            f'<pattern id="p{look}" class="{_colour(look)}" width="6" height="6" '
            'patternUnits="userSpaceOnUse"><rect width="6" height="6" fill="currentColor" '
            f'opacity="{0.25 if hatch else 0.85}"/><path class="error" d="{hatch}"/></pattern>'
        )


def draw(layout: Layout, marks: Marks, locate: Locate) -> str:
    parts = (_bars if marks.trace.style == "bars" else _line)(layout, marks, locate)
    return f'<g class="{_colour(marks.look)}">{"".join(parts)}</g>'


def sample(marks: Marks, x: float, y: float) -> str:
    """What stands for a trace in the legend, 20 wide."""
    style = marks.trace.style
    if style == "bars":
        drawn = _bar(marks.look, (x + 2, y - 5), (x + 18, y + 5))
    else:
        drawn = path(style, [(x, y), (x + 20, y)]) if style != "points" else ""
        drawn += _shapes(marks.look, [(x + 10, y)]) if style != "dashed" else ""
    return f'<g class="{_colour(marks.look)}">{drawn}</g>'


def _line(layout: Layout, marks: Marks, locate: Locate) -> Iterator[str]:
    places, style = layout.places(marks), marks.trace.style
    points, lows, highs = (list(map(locate, places, y)) for y in (marks.y, marks.low, marks.high))
    is_curve = style == "dashed" or (style == "line" and len(points) > MOST_MARKERS)
    if marks.errors and is_curve:
        yield path("range", [*lows, *reversed(highs)])
    elif marks.errors:
        yield from (_whisker("error", *ends) for ends in zip(lows, highs, strict=True))
    if style != "points":
        yield path(style, points)
    if style != "dashed":
        yield _shapes(marks.look, points[:: math.ceil(len(points) / 10) if is_curve else 1])


def _bars(layout: Layout, marks: Marks, locate: Locate) -> Iterator[str]:
    half = layout.bar_width * 0.46
    for place, value, low, high in zip(
        layout.places(marks), marks.y, marks.low, marks.high, strict=True
    ):
        yield _bar(marks.look, locate(place - half, 0), locate(place + half, value))
        if low < high:
            yield _whisker("whisker", locate(place, low), locate(place, high))
        if layout.writes_values:
            (x, y), side = (locate(place, high), 1) if value >= 0 else (locate(place, low), -1)
            if layout.sideways:
                anchor = "start" if side > 0 else "end"
                yield text(short_number(value), x + 5 * side, y, anchor, "small")
            else:
                yield text(short_number(value), x, y - 9 * side, look="small")


def _bar(look: int, corner: Point, opposite: Point) -> str:
    (left, right), (top, bottom) = map(sorted, zip(corner, opposite, strict=True))
    return (
        f'<rect class="bar" fill="url(#p{look})" x="{left:.1f}" y="{top:.1f}" '
        f'width="{right - left:.1f}" height="{bottom - top:.1f}"/>'
    )


def _whisker(look: str, low: Point, high: Point) -> str:
    across, up = (3, 0) if low[0] == high[0] else (0, 3)
    caps = ([(x - across, y - up), (x + across, y + up)] for x, y in (low, high))
    return path(look, [low, high], *caps)


def _shapes(look: int, points: list[Point]) -> str:
    shape = _SHAPES[look % len(_SHAPES)]
    return f'<path class="shape" d="{"".join(f"M{x:.1f} {y:.1f}{shape}" for x, y in points)}"/>'


def _colour(look: int) -> str:
    return f"c{look % len(COLOURS)}"
