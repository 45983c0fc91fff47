"""Writes a chart's drawing as an SVG or a PNG image.

SVG follows dark mode and needs no library. matplotlib only paints the same shapes into a PNG.
"""

import base64
import io
import math
import warnings
from html import escape
from itertools import pairwise
from pathlib import Path
from typing import Any

from nightbench.errors import InputError
from nightbench.figures import Chart
from nightbench.formats.atomic import write_bytes
from nightbench.render.charts.drawing import WIDTH, Bar, Drawing, Lines, Markers, Point, Shape, Text

# Okabe and Ito's colours stay distinct for colour-blind readers. The numbers of markers and of
# hatches share no factor with seven, so that a combination repeats late.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#4d4d4d"]
_DARK_COLOURS = ["#56b4e9", "#f0873c", "#35c79e", "#e59cc4", "#e6c229", "#a9a0f5", "#c4c9cf"]
_INK, _GRID, _EDGE = "#1f2933", "#e4e7eb", "#9aa5b1"
_MARKERS: list[list[Point]] = [
    [(3.6 * math.cos(n * math.tau / 12), 3.6 * math.sin(n * math.tau / 12)) for n in range(12)],
    [(-3.2, -3.2), (3.2, -3.2), (3.2, 3.2), (-3.2, 3.2)],
    [(0, -4.5), (4, 3), (-4, 3)],
    [(0, -4.5), (4.5, 0), (0, 4.5), (-4.5, 0)],
    [(0, 4.5), (4, -3), (-4, -3)],
    [(-4.5, 0), (3, 4), (3, -4)],
    [(-4, -4), (4, 4), (4, -4), (-4, 4)],
    [(4.5, 0), (-3, 4), (-3, -4)],
]
# Each hatch is an SVG path in a tile of 6 pixels, with matplotlib's name for it.
_HATCHES = [
    ("", ""),
    ("M0 6L6 0", "///"),
    ("M2 3h2", "..."),
    ("M0 0L6 6", "\\\\\\"),
    ("M0 6L6 0M0 0L6 6", "xxx"),
    ("M0 3H6", "---"),
]
_FONT_SIZES = {"": 12.5, "title": 14.5, "small": 11}
_STYLE_SHEET = (
    f"svg{{font:{_FONT_SIZES['']}px system-ui,sans-serif;"
    f"--paper:#fff;--ink:{_INK};--grid:{_GRID};--edge:{_EDGE}}}"
    + "".join(f".c{number}{{color:{colour}}}" for number, colour in enumerate(_COLOURS))
    + "@media(prefers-color-scheme:dark){"
    + "svg{--paper:#1d2126;--ink:#e4e7eb;--grid:#31373f;--edge:#66717d}"
    + "".join(f".c{number}{{color:{colour}}}" for number, colour in enumerate(_DARK_COLOURS))
    + f"}}.title{{font-size:{_FONT_SIZES['title']}px;font-weight:600}}"
    f".small{{font-size:{_FONT_SIZES['small']}px}}text{{fill:var(--ink)}}"
    ".paper{fill:var(--paper)}.grid{stroke:var(--grid)}.edge{stroke:var(--edge);fill:none}"
    ".line,.dashed,.error{fill:none;stroke:currentColor}.line,.dashed{stroke-width:1.8}"
    ".dashed{stroke-dasharray:6 4}.marker,.range{fill:currentColor}.range{opacity:.16}"
    ".bar{stroke:currentColor}.whisker{stroke:var(--ink)}"
)
_PNG_PIXELS_PER_UNIT = 2
_PNG_FONT_SCALE = 0.88  # matplotlib's font is wider than those of browsers.
_PNG_LINES: dict[str, dict[str, Any]] = {
    "grid": {"color": _GRID, "linewidth": 1},
    "edge": {"color": _EDGE, "linewidth": 1},
    "whisker": {"color": _INK, "linewidth": 1},
    "error": {"linewidth": 1},
    "line": {"linewidth": 1.8},
    "dashed": {"linewidth": 1.8, "linestyle": "--"},
}


def svg_address(chart: Chart) -> str:
    """Return the chart as a ``data:`` URL, for the report and for Dagster's metadata."""
    return f"data:image/svg+xml;base64,{base64.b64encode(draw_svg(chart).encode()).decode()}"


def draw_svg(chart: Chart) -> str:
    drawing = Drawing(chart)
    bar_keys = sorted({shape.key for shape in drawing.shapes if isinstance(shape, Bar)})
    size = f'width="{WIDTH}" height="{drawing.height}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {drawing.height}">'
        f'<style>{_STYLE_SHEET}</style><rect class="paper" {size} rx="6"/>'
        f"{''.join(map(_svg_pattern, bar_keys))}{''.join(map(_svg_element, drawing.shapes))}</svg>"
    )


def draw_png(chart: Chart) -> bytes:
    from matplotlib import style  # matplotlib is slow to import.
    from matplotlib.figure import Figure

    drawing, image = Drawing(chart), io.BytesIO()
    with style.context("default"), warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box, which says as much as the warning.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(WIDTH / 72, drawing.height / 72))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(drawing.height, 0))
        axes.set_axis_off()
        for order, shape in enumerate(drawing.shapes):
            _paint(axes, shape).set_zorder(order)
        figure.savefig(image, format="png", dpi=72 * _PNG_PIXELS_PER_UNIT)
    return image.getvalue()


def _svg_element(shape: Shape) -> str:
    match shape:
        case Text(text, x, y, anchor, style):
            place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
            return f'<text {place} class="{style}">{escape(text)}</text>'
        case Lines(style, lines, key):
            moves = "".join("M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in line) for line in lines)
            classes = style if key is None else f"{style} {_colour_class(key)}"
            return f'<path class="{classes}" d="{moves}"/>'
        case Markers(points, key):
            corners = [(0, 0), *_MARKERS[key % len(_MARKERS)]]
            outline = " ".join(f"{x - a:.1f} {y - b:.1f}" for (a, b), (x, y) in pairwise(corners))
            moves = "".join(f"M{x:.1f} {y:.1f}m{outline}z" for x, y in points)
            return f'<path class="marker {_colour_class(key)}" d="{moves}"/>'
        case Bar(left, top, width, height, key):
            box = f'x="{left:.1f}" y="{top:.1f}" width="{width:.1f}" height="{height:.1f}"'
            return f'<rect class="bar {_colour_class(key)}" fill="url(#p{key})" {box}/>'


def _svg_pattern(key: int) -> str:
    hatch, _ = _HATCHES[key % len(_HATCHES)]
    return (
        f'<pattern id="p{key}" class="{_colour_class(key)}" width="6" height="6" '
        'patternUnits="userSpaceOnUse"><rect width="6" height="6" fill="currentColor" '
        f'opacity="{0.25 if hatch else 0.85}"/><path class="error" d="{hatch}"/></pattern>'
    )


def _colour_class(key: int) -> str:
    return f"c{key % len(_COLOURS)}"


def _paint(axes: Any, shape: Shape) -> Any:
    """Add a shape to matplotlib's axes, and return the artist that it became."""
    from matplotlib.collections import LineCollection, PolyCollection

    if isinstance(shape, Text):
        font = {
            "size": _FONT_SIZES[shape.style] * _PNG_FONT_SCALE,
            "weight": "bold" if shape.style == "title" else "normal",
            "ha": {"start": "left", "middle": "center", "end": "right"}[shape.anchor],
        }
        return axes.text(shape.x, shape.y, shape.text, font, color=_INK, parse_math=False)
    colour = _COLOURS[(shape.key or 0) % len(_COLOURS)]
    match shape:
        case Lines("range", outlines):
            painted: Any = PolyCollection(outlines, facecolor=colour, alpha=0.16)
        case Lines(style, lines):
            painted = LineCollection(lines, color=colour)
            painted.set(**_PNG_LINES[style])
        case Markers(points, key):
            corners = _MARKERS[key % len(_MARKERS)]
            outlines = [[(x + dx, y + dy) for dx, dy in corners] for x, y in points]
            painted = PolyCollection(outlines, facecolor=colour)
        case Bar(left, top, width, height, key):
            right, bottom, (_, hatch) = left + width, top + height, _HATCHES[key % len(_HATCHES)]
            box = [(left, top), (right, top), (right, bottom), (left, bottom)]
            fill = (colour, 0.25 if hatch else 0.85)
            painted = PolyCollection([box], facecolor=fill, edgecolor=colour, hatch=hatch)
    return axes.add_collection(painted, autolim=False)


def check_chart_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise InputError(
            "a chart cannot be saved in this format", path=path, remedy="End it in .png or .svg."
        )


def save_chart(chart: Chart, path: Path) -> None:
    write_bytes(
        path, draw_svg(chart).encode() if path.suffix.lower() == ".svg" else draw_png(chart)
    )
