import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.detection.replay import false_alarms, found, nights_to_alarm
from benchmarks.detection.series import NOISES, USUAL, drifting, steady, stepped
from nightbench.errors import InputError
from nightbench.history import alarm
from nightbench.history.detection.alarms import Watched, find_baseline, find_baselines
from tests.support.docs import code_blocks


def raises_alarm(values):
    return alarm(values) is not None


def noisy(*levels, deviation=0.01, seed=0):
    """Each level is a value and its number of nights."""
    values = np.concatenate([np.full(nights, float(value)) for value, nights in levels])
    return values * np.exp(np.random.default_rng(seed).normal(0, deviation, len(values)))


def test_a_step_is_reported_on_its_third_night_with_its_start_and_size():
    values = noisy((10, 30), (12, 3))
    assert alarm(values[:-1]) is None
    regression = alarm(values)
    assert regression.index == 30
    assert regression.baseline == pytest.approx(10, rel=0.01)
    assert regression.change == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("tail", [[(50, 1)], [(50, 2)], [(50, 1), (10, 1), (50, 1)], [(5, 20)]])
def test_spikes_and_improvements_are_no_regression(tail):
    assert alarm(noisy((10, 30), *tail)) is None


def test_a_regression_never_becomes_the_baseline_and_keeps_its_start():
    values = noisy((10, 20), (11, 3000), deviation=0.02)
    assert {alarm(values[:nights]).index for nights in range(30, 3020, 97)} == {20}


def test_a_regression_closes_when_fixed_but_not_when_half_fixed_or_lucky_once():
    assert alarm(noisy((10, 30), (20, 30), (10, 2))) is None
    assert alarm(noisy((10, 30), (20, 30), (10.2, 12))) is None
    assert alarm(noisy((10, 30), (20, 30), (10, 1))).value == pytest.approx(20, rel=0.03)
    half_fixed = alarm(noisy((10, 30), (20, 30), (12, 30)))
    assert (half_fixed.index, round(half_fixed.value)) == (30, 12)


def test_a_regression_that_returns_is_reported_as_quickly():
    assert alarm(noisy((10, 30), (12, 5), (10, 10), (12, 3))).index == 45


def test_an_improvement_becomes_the_baseline_and_losing_it_is_a_regression():
    regression = alarm(noisy((10, 40), (7, 15), (10, 4)))
    assert (regression.index, round(regression.baseline)) == (55, 7)


def test_each_of_two_steps_has_its_own_start_and_size():
    regression = alarm(noisy((1, 30), (1.1, 25), (2, 5)))
    assert [(step.index, round(step.value, 1)) for step in regression.steps] == [(30, 1.1), (55, 2)]
    assert [step.change for step in regression.steps] == pytest.approx([0.1, 0.82], abs=0.03)
    second_undone = alarm(noisy((1, 30), (1.1, 25), (2, 5), (1.1, 6)))
    assert [step.index for step in second_undone.steps] == [30]


def test_a_noisy_start_does_not_freeze_the_baseline():
    values = np.concatenate([noisy((17, 10), deviation=0.15), noisy((10, 50), (12, 4))])
    regression = alarm(values)
    assert (regression.index, round(regression.baseline)) == (60, 10)


def test_a_lucky_start_does_not_leave_an_alarm_open_for_good():
    assert sum(raises_alarm(noisy((1, 64), deviation=0.12, seed=seed)) for seed in range(200)) <= 3
    assert alarm(noisy((10, 5), (12, 60), deviation=0.02)).index == 5


def test_a_metric_that_never_varied_alarms_on_its_first_changed_night():
    assert alarm([0.925] * 5 + [0.729], lower_is_better=False).index == 5
    assert alarm([0.925] * 5 + [0.729, 0.925], lower_is_better=False) is None
    assert alarm([0.9] * 9 + [0.925] * 9 + [0.729], lower_is_better=False).index == 18
    assert alarm([5] * 9 + [6] * 4 + [5] * 9 + [6]).index == 22
    assert alarm([5] * 9 + [6] + [5] * 9 + [6]) is None, "it is known to flicker"


@pytest.mark.parametrize("level", [7, 13])
def test_an_unknown_direction_is_watched_both_ways(level):
    found = find_baseline(noisy((10, 30), (level, 3)), None, 0.05)
    assert (found.alarm.index, round(found.alarm.value)) == (30, level)
    fixed = find_baseline(noisy((10, 30), (level, 20), (10, 20)), None, 0.05)
    assert fixed.alarm is None
    assert [fixed.is_beyond(value) for value in (9, 10, 11)] == [True, False, True]


def test_a_limit_covers_its_own_baseline_but_not_a_slowdown_under_way():
    assert not find_baseline([3.48, 3.51, 5.79, 6.03, 3.45], True, 0.05).is_beyond(6.03)
    assert find_baseline(noisy((10, 5), (20, 2)), True, 0.05).is_beyond(12)
    assert find_baseline(noisy((10, 9), (20, 1), (10, 5)), True, 0.05).is_beyond(12)


def on_one_machine(factors, seed):
    """Series that share 12% of noise, each multiplied by its factor for the last 4 nights."""
    machine = noisy((1, 64), deviation=0.12, seed=seed)
    series = (
        machine * noisy((1, 60), (factor, 4), seed=100 * seed + number + 1)
        for number, factor in enumerate(factors)
    )
    found = find_baselines([Watched(values, range(64), True, 0.05) for values in series])
    return [baseline.alarm is not None for baseline in found]


def test_shared_noise_uncovers_a_step_and_hides_none():
    one_slower = [on_one_machine([1.2, *[1] * 7], seed) for seed in range(20)]
    assert sum(alarms == [True, *[False] * 7] for alarms in one_slower) >= 15
    assert sum(on_one_machine([1.2], seed)[0] for seed in range(20)) <= 8
    assert all(on_one_machine([3] * 8, 0))
    for seed in range(20):
        others_faster = on_one_machine([1, *[0.7] * 7], seed)
        assert others_faster[0] == on_one_machine([1], seed)[0]


@given(st.integers(0, 10_000), st.sampled_from(list(NOISES)))
@settings(max_examples=15)
def test_an_open_regression_keeps_its_start_as_nights_are_added(seed, name):
    values = stepped(NOISES[name], seed, 90, factor=3)
    assert len({alarm(values[:nights]).index for nights in (55, 70, 130)}) == 1


def test_small_steps_add_up():
    assert alarm(noisy((10, 70), (10.3, 200), deviation=0.005)) is None
    assert alarm(noisy((10, 70), (10.3, 200), (10.65, 20), deviation=0.005)) is not None


def test_the_direction_and_the_threshold_are_heeded():
    rising, falling = noisy((10, 30), (12, 5)), noisy((10, 30), (8, 5))
    assert alarm(rising, lower_is_better=False) is None
    assert alarm(falling, lower_is_better=False).change == pytest.approx(-0.2, abs=0.02)
    assert alarm(rising, threshold=0.3) is None
    assert alarm(noisy((10, 30), (10.3, 9), deviation=0.002), threshold=0.01).index == 30


@pytest.mark.parametrize(
    ("values", "index"),
    [
        ([], None),
        ([1, 1, 1, 9, 9], None),
        ([math.nan] * 30, None),
        ([0] * 30, None),
        ([5] * 30, None),
        ([5] * 30 + [5.001] * 30, None),
        ([5] * 5 + [6] * 3, 5),
        ([0] * 30 + [3] * 3, 30),
        ([5] * 15 + [0] + [5] * 14 + [6] * 3, 30),
        ([0, 1, 0, 2, 1] * 6 + [30] * 5, 30),
        ([-100] * 30 + [-80] * 3, 30),
        ([None, 5, math.inf] * 10 + [math.nan, 6, 6, math.nan, 6, math.nan], 31),
    ],
)
def test_zeros_constants_and_gaps(values, index):
    regression = alarm(values)
    assert (regression and regression.index) == index


@pytest.mark.parametrize(
    "arguments", [(["a"],), ([[1, 2]],), ([1], True, -1), ([1], True, math.nan)]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        alarm(*arguments)


@given(
    st.lists(st.tuples(st.floats(), st.integers(1, 15)), max_size=8),
    st.booleans(),
    st.sampled_from([0, 0.05, 3]),
)
def test_any_numbers_give_an_answer(levels, lower_is_better, threshold):
    values = [value for value, nights in levels for _ in range(nights)]
    if regression := alarm(values, lower_is_better, threshold):
        assert math.isfinite(values[regression.index])
        assert not math.isnan(regression.change)


@pytest.mark.slow
def test_the_usual_noise_gives_few_false_alarms_and_quick_true_ones():
    noise = NOISES[USUAL]
    assert false_alarms(raises_alarm, (steady(noise, seed, 80) for seed in range(25)))[0] <= 1
    share, nights = found(raises_alarm, (stepped(noise, seed, 14) for seed in range(150)))
    assert share >= 0.98
    assert nights <= 3


@pytest.mark.slow
@pytest.mark.parametrize("name", NOISES)
def test_other_noise_is_rarely_in_alarm(name):
    alarms = [raises_alarm(steady(NOISES[name], seed, 150 + seed)) for seed in range(150)]
    assert sum(alarms) <= 4


def test_a_drift_is_caught_before_it_reaches_15_percent():
    series = (drifting(NOISES[USUAL], seed, 40) for seed in range(25))
    assert 1.005 ** max(nights_to_alarm(raises_alarm, values) for values in series) < 1.15


def test_the_manuals_example_prints_what_it_says(capsys):
    (example,) = code_blocks("detection.md", "python")
    exec(example, {})
    said = [line.partition("  # ")[2] for line in example.splitlines() if line.startswith("print")]
    assert capsys.readouterr().out.splitlines() == said
