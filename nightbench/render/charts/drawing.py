"""Draws a workload's chart with matplotlib, for the files that commands write."""

import io
import math
import warnings
from typing import Any, Literal

import matplotlib
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from nightbench.figures import Chart
from nightbench.render.charts.layout import (
    CHARACTERS_ACROSS,
    MOST_LEGEND_ENTRIES,
    MOST_TICKS,
    Layout,
    Marks,
    fit,
    name_of,
)
from nightbench.render.charts.marks import INK, draw_bars, draw_line, write_values

_WIDTH_INCHES = 5.4
_HEIGHT_INCHES = 3.4
_LINE_INCHES = 0.22
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A label with dollar signs is text, not mathematics.
    "text.usetex": False,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "font.size": 10.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#9aa5b1",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e7eb",
    "hatch.linewidth": 0.7,
    "xtick.color": "#9aa5b1",
    "ytick.color": "#9aa5b1",
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "svg.hashsalt": "nightbench",  # The same chart gives the same bytes.
}


def draw_chart(chart: Chart, image_format: Literal["png", "svg"] = "png") -> bytes:
    """Points that an axis cannot show, such as NaN, are left out, and a note counts them."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box, which says as much as the warning.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        image = io.BytesIO()
        undated = {"Date": None} if image_format == "svg" else None
        build_figure(chart).savefig(image, format=image_format, dpi=120, metadata=undated)
    return image.getvalue()


def build_figure(chart: Chart) -> Figure:
    figure = Figure(figsize=(_WIDTH_INCHES, _HEIGHT_INCHES), layout="constrained")
    axes = figure.subplots()
    title = fit(chart.title, CHARACTERS_ACROSS - 8, lines=2)
    figure.suptitle(title, x=0.012, ha="left", fontsize=11.5, fontweight="bold")
    layout = Layout(chart)
    if not layout.traces:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No values to show", ha="center")
        return figure
    handles = _draw_traces(axes, layout)
    _set_value_axis(axes, layout.traces, chart.y_label, layout.log_y, layout.sideways)
    if layout.sideways:
        _list_categories(figure, axes, layout, chart.x_label)
    else:
        _set_x_axis(axes, layout, chart.x_label)
    if len(layout.labels) > 1:
        _add_legend(figure, handles)
    if layout.note:
        axes.set_title(layout.note, loc="right", fontsize=9)
    return figure


def _draw_traces(axes: Axes, layout: Layout) -> dict[str, list[Artist]]:
    handles: dict[str, list[Artist]] = {}
    for marks in layout.traces:
        places, sideways = layout.places(marks), layout.sideways
        if marks.trace.style == "bars":
            handle = draw_bars(axes, marks, places, layout.bar_width * 0.92, sideways=sideways)
            if layout.writes_values:
                write_values(axes, marks, places, sideways=sideways)
        else:
            handle = draw_line(axes, marks, places)
        handles.setdefault(marks.trace.label, []).append(handle)
    return handles


def _set_value_axis(
    axes: Axes, traces: list[Marks], label: str, logarithmic: bool, sideways: bool
) -> None:
    axis = axes.xaxis if sideways else axes.yaxis
    set_limits = axes.set_xlim if sideways else axes.set_ylim
    lowest = min(min(marks.low) for marks in traces)
    highest = max(max(marks.high) for marks in traces)
    has_bars = any(marks.trace.style == "bars" for marks in traces)
    (axes.set_xmargin if sideways else axes.set_ymargin)(0.16 if has_bars else 0.07)
    if logarithmic:
        (axes.set_xscale if sideways else axes.set_yscale)("log")
        if has_bars:  # Else the shortest bar would have next to no length.
            set_limits(10 ** math.floor(math.log10(lowest / 2)), None)
    elif 0 <= lowest < highest * 0.6:
        set_limits(0, None)
    _set_ticks(axis, logarithmic, lowest, highest, most=5 if sideways else 6)
    axis.set_label_text(_axis_label(label, logarithmic, 36 if sideways else 30))
    axis.grid(True)


def _set_x_axis(axes: Axes, layout: Layout, label: str) -> None:
    logarithmic, categories = layout.log_x, layout.categories
    axes.set_xlabel(_axis_label(label, logarithmic, CHARACTERS_ACROSS))
    if categories:
        shown = range(0, len(categories), math.ceil(len(categories) / MOST_TICKS))
        width = CHARACTERS_ACROSS // len(shown)
        axes.set_xticks(shown, [fit(name_of(categories[each]), width, lines=3) for each in shown])
        slack = max(0.6, (4 - len(categories)) / 2)  # A lone bar should not fill the chart.
        axes.set_xlim(-slack, len(categories) - 1 + slack)
        return
    if logarithmic:
        axes.set_xscale("log")
    places = [x for marks in layout.traces for x in marks.x]
    _set_ticks(axes.xaxis, logarithmic, min(places), max(places), most=7)
    if ticks := layout.measured_ticks():
        axes.set_xticks(ticks)


def _list_categories(figure: Figure, axes: Axes, layout: Layout, label: str) -> None:
    names = [fit(name_of(category), 22, lines=2) for category in layout.categories]
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.set_ylabel(fit(label, 30, lines=2))
    lines = max(layout.abreast + 0.4, *(name.count("\n") + 1.2 for name in names))
    figure.set_figheight(max(2.8, 1.2 + len(names) * lines * _LINE_INCHES))


def _set_ticks(axis: Axis, logarithmic: bool, lowest: float, highest: float, most: int) -> None:
    if logarithmic and highest / lowest > 5:
        steps = [1.0, 2.0, 5.0] if highest / lowest < 100 else [1.0]
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=most + 2))
    else:
        axis.set_major_locator(ticker.MaxNLocator(most, steps=[1, 2, 5, 10]))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: name_of(value))


def _add_legend(figure: Figure, handles: dict[str, list[Artist]]) -> None:
    shown = list(handles)[:MOST_LEGEND_ENTRIES]
    labels = [fit(label, CHARACTERS_ACROSS, lines=1) for label in shown]
    columns = max(1, min(len(labels), (CHARACTERS_ACROSS + 15) // (max(map(len, labels)) + 8)))
    overlaid: list[Any] = [tuple(handles[label]) for label in shown]
    figure.legend(
        overlaid,
        labels,
        title=f"The first {len(shown)} of {len(handles)}" if len(shown) < len(handles) else None,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=10,
        columnspacing=1.4,
    )
    rows = math.ceil(len(labels) / columns)
    figure.set_figheight(figure.get_figheight() + rows * _LINE_INCHES)


def _axis_label(label: str, logarithmic: bool, width: int) -> str:
    label, note = fit(label, width, lines=2), "(log scale)"
    if not logarithmic:
        return label
    return f"{label} {note}" if len(label) + len(note) < width else f"{label}\n{note}"
