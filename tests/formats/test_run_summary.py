import pytest

from nightbench.cli.run_summary import _Result, _show_warnings
from nightbench.model import Measurement, Series
from nightbench.render.changes import Names


def result(samples, warning=None):
    found = Measurement(benchmark="a", metric="t", unit="s", samples=samples, warning=warning)
    return _Result(Series.of(found), found, "ok")


@pytest.mark.parametrize(
    ("samples", "shown"),
    [([1, 1, 1], "1 s"), ([0.997, 1, 1.003], "1 s ± 0.3%"), ([0.9, 1, 1.1], "1 s ± 10%")],
)
def test_a_spread_is_never_shown_as_zero(samples, shown):
    found = result(samples)
    assert found.table_row(Names([found.series]))["value"] == shown


def test_a_marked_value_comes_with_its_reason(capsys):
    found = result([1, 1], "Other processes used 80% of the CPU meanwhile.")
    assert found.table_row(Names([found.series]))["value"] == "1 s *"
    _show_warnings([found, found, result([1])])
    assert capsys.readouterr().out == "* a: Other processes used 80% of the CPU meanwhile.\n"
