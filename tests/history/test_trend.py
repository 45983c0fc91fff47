"""The paired trend and the list of changes, from ratios that are stored by hand."""

import numpy as np
import pytest

from nightbench.history.detection.alarms import Watched, find_baselines
from nightbench.history.review.baselines import kept_baselines
from nightbench.history.rules import Rules
from nightbench.render.changes import describe_levels, describe_regression
from tests.history.nights import STEADY, add_nights, add_ratios, command, only_series, review

BUSY = [1.0, 3.1, 1.2, 7.0, 1.1, 2.4]


def compare(home, runs, *edges, margin=0.01):
    """Each edge is the night of a reference, a later night, and the ratio between them."""
    series = only_series(home).series
    for reference, night, ratio in edges:
        add_ratios(home, runs[reference], runs[night], [(series, ratio)], margin)


def test_the_trend_follows_the_ratios_and_not_the_machine(home):
    runs = add_nights(home, BUSY)
    assert only_series(home).trend is None
    compare(home, runs, (0, 1, 1.0), (0, 2, 1.0), (0, 3, 0.8), (3, 4, 1.0), (3, 5, 1.0))
    found = only_series(home)
    assert found.trend.ratios == pytest.approx([1, 1, 1, 0.8, 0.8, 0.8])
    assert found.trend.values[0] == pytest.approx(1.2)
    assert (found.trend.high / found.trend.values)[[0, 3, 4]] == pytest.approx(
        np.exp([0, 0.01, 0.01 * 2**0.5])
    )
    (change,) = found.changes
    assert (change.good_run_id, change.run_id, change.is_worse) == (runs[2].id, runs[3].id, False)
    assert describe_regression(change) == "-20% ± 1.1%"
    assert describe_levels(change) == "an estimated 1.2 s to 960 ms"
    assert (found.change, found.looks_worse, found.is_unjudged) == (pytest.approx(0), False, False)


def test_errors_do_not_add_up_along_a_chain_of_references(home):
    runs = add_nights(home, [1.0] * 11)
    compare(home, runs, *((night, night + 1, 1.01) for night in range(10)))
    assert only_series(home).trend.ratios[-1] == pytest.approx(1.01**10)
    compare(home, runs, *((0, night, 1.0) for night in range(2, 11)), margin=0.005)
    trend = only_series(home).trend
    assert np.abs(trend.ratios - 1).max() < 0.005
    assert trend.margins[-1] < 0.005


def test_two_measurements_are_weighed_and_one_that_is_stored_twice_counts_once(home):
    runs = add_nights(home, [1.0] * 2)
    compare(home, runs, (0, 1, 1.05), (0, 1, 1.05), margin=0.02)
    compare(home, runs, (0, 1, 1.0), margin=0.01)
    assert only_series(home).trend.logs[1] == pytest.approx(np.log(1.05) / 5)


def test_a_run_takes_the_level_of_its_commit_and_a_failed_comparison_leaves_a_gap(home):
    runs = [run for commit in "aabbbcd" for run in add_nights(home, [1.0], commit=commit * 7)]
    # The packages changed in the fifth night.
    compare(home, runs, (0, 2, 1.2), (2, 4, 1.5), (4, 5, None), (4, 6, 1.0))
    expected = [1, 1, 1.2, 1.2, 1.8, np.nan, 1.8]
    assert only_series(home).trend.ratios == pytest.approx(expected, nan_ok=True)
    assert [change.index for change in only_series(home).changes] == [2, 4]


def test_an_excluded_reference_still_carries_the_trend(home):
    runs = add_nights(home, [9.0, 1.0, 1.1])
    compare(home, runs, (0, 1, 1.0), (0, 2, 1.1))
    command("exclude", runs[0].id, "--reason", "a backup ran")
    assert only_series(home).trend.values == pytest.approx([np.nan, 1, 1.1], nan_ok=True)


def test_references_that_were_never_compared_are_not_joined(home):
    runs = add_nights(home, [1.0, 1.0, 2.0, 2.0])
    compare(home, runs, (0, 1, 1.0), (2, 3, 1.0))
    trend = only_series(home).trend
    assert (trend.parts.tolist(), trend.values.tolist()) == ([0, 0, 2, 2], [1, 1, 2, 2])


def scaled(*levels):
    return [level * value for level in levels for value in STEADY]


def test_every_change_is_listed_once_with_the_figure_of_its_regression(home):
    add_nights(home, scaled(1, 3, 0.5, 0.6))
    found = only_series(home)
    told = [(change.index, round(change.change, 2), change.is_worse) for change in found.changes]
    assert told == [(20, 2, True), (40, -0.83, False), (60, 0.2, True)]
    assert found.changes[-1].change == found.regression.change == found.change
    assert [change.index for change in review(home).changes] == [40, 20, 60]


def test_a_speed_up_begins_at_its_first_fast_run_whatever_came_shortly_before(home):
    add_nights(home, [*scaled(1, 1), 0.8, 0.99, 0.99, 1.02, 0.99, *scaled(0.82)])
    assert [change.index for change in only_series(home).changes] == [45]


def test_in_doubt_a_step_lies_between_two_commits(home):
    add_nights(home, STEADY)
    first, *_ = add_nights(home, [1.2, 1.5, 1.5, 1.5, 1.5], commit="b" * 40)
    assert only_series(home).regression.run_id == first.id


def test_a_short_regression_closes_once_two_runs_are_back(home):
    noise = [1.0, 1.03, 0.97, 1.02, 0.98, 1.04, 0.96, 1.0] * 6
    add_nights(home, [*noise, 1.12, 1.17, 1.1, 1.12])
    assert only_series(home).status == "regression"
    add_nights(home, [1.03, 0.985])
    assert only_series(home).status == "ok"


@pytest.mark.parametrize("later", [[1.031] * 20, [1.06, 1.07] * 15 + [1.031] * 4])
def test_no_open_regression_has_a_size_under_the_threshold(home, later):
    add_nights(home, [*scaled(1, 1), *[1.07] * 6, *later])
    sizes = [regression.change for regression in only_series(home).open]
    assert sizes == ([pytest.approx(0.06, abs=0.011)] if len(later) > 20 else [])


def test_a_long_history_gives_the_same_answers_on_all_cores_and_for_one_series(home):
    noise = np.random.default_rng(0).lognormal(0, 0.02, (12, 400))
    noise[::3, 380:] *= 1.3
    noise[1, 120:130] *= 1.3
    series = [Watched(values, np.arange(400), True, 0.05) for values in noise]
    expected = find_baselines(series)
    assert [bool(found.alarm) for found in expected] == [True, False, False] * 4
    assert find_baselines(series, wanted=[4, 3]) == [expected[4], expected[3]]
    long = [
        Watched(np.resize(one.values[::-1], 45_000)[::-1], np.arange(45_000), True, 0.5)
        for one in series
    ]
    assert kept_baselines(long, range(12), Rules(), home) == find_baselines(long)


def test_five_noisy_runs_have_no_band_and_are_not_called_steady(home):
    add_nights(home, [0.00155, 0.0052, 0.0109, 0.0119, 0.003])
    assert only_series(home).band is None
    assert "1 too noisy to judge" in command("check")
    assert "too noisy" in command("list")


def test_a_fresh_speed_up_is_no_noise(home):
    add_nights(home, [2.0] * 10 + [1.2] * 10)
    found = only_series(home)
    assert (found.is_noisy, found.baseline, found.change) == (False, 1.2, 0)
