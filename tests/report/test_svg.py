"""Charts that are written straight as SVG."""

import math
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbench.figures import Trace
from nightbench.render.charts.svg import draw_svg
from tests.report.nights import HOSTILE
from tests.report.test_charts import bars, chart_of, traces


def parts(chart, look):
    return [
        each for each in ElementTree.fromstring(draw_svg(chart)).iter() if each.get("class") == look
    ]


def texts(chart):
    return {
        each.text: each for each in ElementTree.fromstring(draw_svg(chart)).findall(".//{*}text")
    }


def test_bars_are_as_tall_as_their_values_and_stand_at_their_names():
    chart = chart_of(bars(["a", "b"], [1234.5, 2469]))
    short, tall = parts(chart, "bar")
    assert float(tall.get("height")) == pytest.approx(2 * float(short.get("height")), abs=0.2)
    middle = float(short.get("x")) + float(short.get("width")) / 2
    assert float(texts(chart)["a"].get("x")) == pytest.approx(middle, abs=0.2)
    assert {"1,234", "2,469"} <= set(texts(chart))


def test_logarithmic_axes_space_ratios_evenly_and_count_what_they_cannot_show():
    trace = Trace(label="a", x=[1, 2, 4, 8, 16], y=[1, 10, 100, 0, math.nan])
    chart = chart_of(trace, log_x=True, log_y=True)
    x0, y0, x1, y1, x2, y2 = map(float, parts(chart, "line")[0].get("d")[1:].split())
    assert (x1 - x0, y1 - y0) == pytest.approx((x2 - x1, y2 - y1), abs=0.2)
    assert float(texts(chart)["10"].get("y")) == pytest.approx(y1, abs=5)
    assert {"seconds (log scale)", "2 of 5 values cannot be shown on these axes"} <= set(
        texts(chart)
    )


def test_a_hostile_name_stays_text():
    assert HOSTILE in texts(chart_of(bars([HOSTILE], [1], label="\x00]]>"), title=HOSTILE))


@settings(max_examples=150)
@given(st.lists(traces, max_size=3), st.booleans(), st.booleans())
def test_any_chart_is_well_formed(traces, log_x, log_y):
    drawing = ElementTree.fromstring(draw_svg(chart_of(*traces, log_x=log_x, log_y=log_y)))
    assert not any("nan" in each.get("d", "") for each in drawing.iter())


def test_the_report_does_without_matplotlib():
    program = "import sys, nightbench.render.report.writing; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
