import io
import math
import subprocess
import sys
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbench.figures import Chart, Trace
from nightbench.render.charts.drawing import WIDTH, Bar, Drawing, Lines, Text
from nightbench.render.charts.images import draw_png, draw_svg

HOSTILE = '<script>alert("x")</script> & $\\frac{$'


def chart_of(*traces, title="Timings", **options):
    return Chart(title=title, x_label="cores", y_label="seconds", traces=list(traces), **options)


def bars(x, y, label="median", **options):
    return Trace(label=label, x=x, y=y, style="bars", **options)


def shapes(chart, kind):
    return [shape for shape in Drawing(chart).shapes if isinstance(shape, kind)]


def texts(chart):
    return {shape.text: shape for shape in shapes(chart, Text)}


def lines(chart, style):
    return [shape.lines[0] for shape in shapes(chart, Lines) if shape.style == style]


def svg_elements(chart, style):
    elements = ElementTree.fromstring(draw_svg(chart)).iter()
    return [element for element in elements if style in element.get("class", "").split()]


def test_bars_are_as_tall_as_their_values_which_stand_beyond_their_error_bars():
    chart = chart_of(bars(["a", "b"], [1234.5, 2469], low=[1000, 2469], high=[2469, 2469]))
    short, tall = shapes(chart, Bar)
    assert tall.height == pytest.approx(2 * short.height)
    [[(_, low), (_, high)]] = lines(chart, "whisker")
    assert (low, high) == pytest.approx((tall.top + tall.height * 1469 / 2469, tall.top))
    assert texts(chart)["1,234"].y == texts(chart)["2,469"].y < high


def test_bars_stand_at_their_own_category_when_traces_differ():
    chart = chart_of(bars(["a", "b"], [1, 2]), bars(["c", "b"], [3, 4], label="other"))
    nearest = [
        min("abc", key=lambda name: abs(texts(chart)[name].x - bar.left - bar.width / 2))
        for bar in shapes(chart, Bar)[:4]
    ]
    assert nearest == ["a", "b", "c", "b"]


def test_long_names_get_rows_of_their_own():
    names = [f"a dataset that has a rather long name, number {number}" for number in range(12)]
    chart = chart_of(bars(names, list(range(12))))
    labels = [text for text in shapes(chart, Text) if text.anchor == "end"]
    assert len(labels) == 24
    assert all(lower.y - upper.y >= 15 for upper, lower in pairwise(labels))
    assert all(label.x > 7 * len(label.text) for label in labels)


def test_traces_differ_in_more_than_colour():
    chart = chart_of(*(Trace(label=str(n), x=[1], y=[n]) for n in range(8)))
    assert len({marker.get("d").split("m")[1] for marker in svg_elements(chart, "marker")}) == 8
    chart = chart_of(*(bars(["a"], [1], label=str(n)) for n in range(6)))
    assert len({hatch.get("d") for hatch in svg_elements(chart, "error")}) == 6


def test_a_model_shares_the_colour_and_legend_entry_of_its_points():
    chart = chart_of(
        Trace(label="small", x=[1, 2, 4], y=[40, 20, 10], style="points"),
        Trace(label="small", x=[1, 1.5, 3, 4], y=[40, 30, 15, 10], style="dashed"),
        Trace(label="large", x=[1, 2, 4], y=[80, 40, 20]),
        log_x=True,
    )
    first = (svg_elements(chart, style)[0] for style in ("marker", "dashed", "line"))
    assert [element.get("class") for element in first] == ["marker c0", "dashed c0", "line c1"]
    written = [text.text for text in shapes(chart, Text)]
    assert written[-6:] == ["1", "2", "4", "cores (log scale)", "small", "large"]


def test_logarithmic_axes_space_ratios_evenly_and_count_what_they_cannot_show():
    trace = Trace(label="a", x=[1, 2, 4, 8, 16], y=[1, 10, 100, 0, math.nan])
    chart = chart_of(trace, log_x=True, log_y=True)
    [[(x0, y0), (x1, y1), (x2, y2)]] = lines(chart, "line")
    assert (x1 - x0, y1 - y0) == pytest.approx((x2 - x1, y2 - y1))
    assert texts(chart)["10"].y == pytest.approx(y1, abs=5)
    assert {"seconds (log scale)", "2 of 5 values cannot be shown on these axes"} <= {*texts(chart)}


def test_the_png_and_the_svg_have_a_bar_in_the_same_place():
    from matplotlib.image import imread

    chart = chart_of(bars(["a", "b"], [1, 2]))
    pixels = imread(io.BytesIO(draw_png(chart)))
    scale = pixels.shape[1] / WIDTH
    for bar in svg_elements(chart, "bar"):
        x, top = (int(scale * (float(bar.get(name)) + 2)) for name in "xy")
        red, _, blue, _ = pixels[top, x]
        assert blue > 2 * red
        assert min(pixels[top - int(4 * scale), x]) > 0.85


def test_a_hostile_name_stays_text():
    chart = chart_of(bars([HOSTILE], [1], label="\x00]]>"), bars(["漢"], [2]), title=HOSTILE)
    assert [title.text for title in svg_elements(chart, "title")] == [HOSTILE]
    assert draw_png(chart).startswith(b"\x89PNG")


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


charts = st.builds(Chart, traces=st.lists(traces, max_size=3), log_x=..., log_y=...)


@settings(max_examples=80)
@given(charts)
def test_any_chart_is_a_well_formed_svg(chart):
    drawing = ElementTree.fromstring(draw_svg(chart))
    assert not any("nan" in element.get("d", "") for element in drawing.iter())


def test_every_kind_of_shape_is_painted_into_a_png():
    spread = {"x": [1, 2], "y": [2, 3], "low": [1, 2], "high": [3, 4]}
    styles = ("line", "points", "dashed", "bars")
    images = {draw_png(chart_of(Trace(label="a", style=style, **spread))) for style in styles}
    assert len(images | {draw_png(chart_of())}) == 5


def test_an_svg_needs_no_matplotlib():
    program = """
import sys
from nightbench.figures import Chart
from nightbench.render.charts.images import draw_svg
draw_svg(Chart(title="", x_label="", y_label="", traces=[]))
sys.exit("matplotlib" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
