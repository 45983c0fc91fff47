"""The lines and bars of a chart. Every trace has a shape or a pattern as well as a colour."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from nightbench.formats.units import short_number
from nightbench.render.charts.layout import MOST_MARKERS, Marks

INK = "#1f2933"
_MARKERS = ["o", "s", "^", "D", "v", "P", "X", "*"]
_HATCHES = ["", "////", "....", "\\\\\\\\", "xxxx", "----"]


def draw_line(axes: Axes, marks: Marks, places: Sequence[float]) -> Artist:
    """Draw a line or points, and return what stands for them in the legend."""
    style, crowded = marks.trace.style, len(places) > MOST_MARKERS
    (line,) = axes.plot(
        places,
        marks.y,
        color=marks.colour,
        linestyle={"line": "-", "points": "", "dashed": "--"}[style],
        linewidth=1.6,
        marker="" if style == "dashed" else _MARKERS[marks.look % len(_MARKERS)],
        markersize=4 if crowded else 6,
        markevery=math.ceil(len(places) / 10) if crowded and style == "line" else None,
        zorder=2 if style == "dashed" else 3,
    )
    if marks.errors and (style == "dashed" or (crowded and style == "line")):
        axes.fill_between(places, marks.low, marks.high, color=marks.colour, alpha=0.14, lw=0)
    elif marks.errors:
        axes.errorbar(
            places, marks.y, marks.errors, fmt="none", color=marks.colour, lw=1, capsize=3
        )
    return line


def draw_bars(
    axes: Axes, marks: Marks, places: Sequence[float], width: float, *, sideways: bool
) -> Artist:
    """Draw bars, and return what stands for them in the legend."""
    hatch = _HATCHES[marks.look % len(_HATCHES)]
    look: dict[str, Any] = {
        # Not transparency, which in an SVG would fade the pattern too.
        "facecolor": [1 - (1 - part) * (0.25 if hatch else 0.85) for part in to_rgb(marks.colour)],
        "edgecolor": marks.colour,
        "hatch": hatch,
        "linewidth": 0.8,
    }
    whiskers = {"ecolor": INK, "elinewidth": 1, "capsize": 2.5}
    if sideways:
        axes.barh(places, marks.y, width, xerr=marks.errors, error_kw=whiskers, **look)
    else:
        axes.bar(places, marks.y, width, yerr=marks.errors, error_kw=whiskers, **look)
    return Patch(**look)


def write_values(axes: Axes, marks: Marks, places: Sequence[float], *, sideways: bool) -> None:
    """Write each bar's value beyond its end and its error bar."""
    for place, value, low, high in zip(places, marks.y, marks.low, marks.high, strict=True):
        end, gap = (high, 3) if value >= 0 else (low, -3)
        axes.annotate(
            short_number(value),
            (end, place) if sideways else (place, end),
            (gap, 0) if sideways else (0, gap),
            textcoords="offset points",
            ha=("left" if value >= 0 else "right") if sideways else "center",
            va="center" if sideways else ("bottom" if value >= 0 else "top"),
            fontsize=9,
        )
