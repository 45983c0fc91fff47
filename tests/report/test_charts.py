import math
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbench.figures import Chart, Trace
from nightbench.render.charts.drawing import build_figure, draw_chart
from tests.report.nights import HOSTILE


def chart_of(*traces, title="Timings", **options):
    return Chart(title=title, x_label="cores", y_label="seconds", traces=list(traces), **options)


def bars(x, y, label="median", **options):
    return Trace(label=label, x=x, y=y, style="bars", **options)


def drawn(chart):
    figure = build_figure(chart)
    figure.draw_without_rendering()
    return figure, figure.axes[0]


def texts(labels):
    return [label.get_text() for label in labels]


def test_a_chart_is_a_png_and_always_the_same_svg():
    chart = chart_of(bars(["a", "b"], [1, 2]))
    assert draw_chart(chart).startswith(b"\x89PNG")
    assert draw_chart(chart, "svg") == draw_chart(chart, "svg")


def test_bars_carry_their_values_beyond_their_error_bars():
    _, axes = drawn(chart_of(bars(["a", "b"], [1234.5, 0.5], low=[1000, 0.4], high=[1500, 0.7])))
    assert [(text.get_text(), text.xy[1]) for text in axes.texts] == [("1,234", 1500), ("0.5", 0.7)]
    (whiskers,) = axes.collections
    assert whiskers.get_segments()[0][:, 1].tolist() == [1000, 1500]


def test_bars_stand_at_their_own_category_when_traces_differ():
    _, axes = drawn(chart_of(bars(["a", "b"], [1, 2]), bars(["c", "b"], [3, 4], label="other")))
    names = texts(axes.get_xticklabels())
    found = {bar.get_height(): names[round(bar.get_center()[0])] for bar in axes.patches}
    assert found == {1: "a", 2: "b", 3: "c", 4: "b"}


def test_long_names_do_not_overlap():
    names = [f"a dataset that has a rather long name, number {number}" for number in range(12)]
    figure, axes = drawn(chart_of(bars(names, list(range(12)))))
    boxes = [label.get_window_extent() for label in axes.get_yticklabels()]
    assert len(boxes) == 12
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(figure.bbox.contains(box.x0, box.y0) for box in boxes)


def test_traces_differ_in_more_than_colour():
    _, axes = drawn(chart_of(*(Trace(label=str(n), x=[1, 2], y=[n, n]) for n in range(8))))
    assert len({line.get_marker() for line in axes.lines}) == 8
    _, axes = drawn(chart_of(*(bars(["a"], [1], label=str(n)) for n in range(6))))
    assert len({bar.get_hatch() for bar in axes.patches}) == 6


def test_a_model_shares_the_colour_and_legend_entry_of_its_points():
    figure, axes = drawn(
        chart_of(
            Trace(label="_small", x=[1, 2, 4], y=[4, 2, 1], style="points"),
            Trace(label="_small", x=[1, 1.5, 3, 4], y=[4, 3, 1.5, 1], style="dashed"),
            Trace(label="large", x=[1, 2, 4], y=[8, 4, 2]),
            log_x=True,
        )
    )
    assert axes.lines[0].get_color() == axes.lines[1].get_color() != axes.lines[2].get_color()
    assert texts(figure.legends[0].texts) == ["_small", "large"]
    assert texts(axes.get_xticklabels()) == ["1", "2", "4"]


def test_values_that_a_log_axis_cannot_show_are_counted():
    _, axes = drawn(chart_of(Trace(label="a", x=[1, 2, 3, 4], y=[1, 0, math.nan, 50]), log_y=True))
    assert axes.lines[0].get_ydata().tolist() == [1, 50]
    assert axes.get_title("right").startswith("2 of 4 values")
    assert axes.get_ylabel() == "seconds (log scale)"


@pytest.mark.parametrize("name", [HOSTILE, r"$\frac{$", "--> ]]> \x00 漢"])
def test_a_hostile_name_stays_text(name):
    chart = chart_of(bars([name], [1], label=name), bars([name], [2]), title=name)
    assert b"<script" not in draw_chart(chart, "svg")


def test_a_hostile_name_is_drawn_as_written():
    assert build_figure(chart_of(bars(["a"], [1]), title=HOSTILE)).get_suptitle() == HOSTILE


numbers = st.lists(st.floats() | st.floats(-10, 10), max_size=5)
traces = st.builds(
    Trace,
    label=st.text(max_size=80),
    x=numbers | st.lists(st.text(max_size=80), max_size=5),
    y=numbers,
    style=st.sampled_from(["line", "points", "dashed", "bars"]),
    low=st.none() | numbers,
    high=st.none() | numbers,
)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(traces, max_size=3), st.booleans(), st.booleans())
def test_any_chart_can_be_drawn(traces, log_x, log_y):
    assert draw_chart(chart_of(*traces, log_x=log_x, log_y=log_y)).startswith(b"\x89PNG")
