import math
import random

import pytest
from scipy.special import stdtrit

from nightbench.compare.statistics import (
    estimate_change,
    false_alarm_share,
    is_time_to_look,
    t_quantile,
)


def noisy(generator, level, count=20):
    """5% noise, and one round in ten disturbed."""
    spikes = [generator.uniform(1.2, 3) if generator.random() < 0.1 else 1 for _ in range(count)]
    return [level * generator.lognormvariate(0, 0.05) * spike for spike in spikes]


@pytest.mark.parametrize("count", [10, 40])
def test_the_interval_holds_the_true_ratio_as_often_as_it_claims(count):
    generator = random.Random(1)
    tries = [
        estimate_change(noisy(generator, 1, count), noisy(generator, 1.3, count), 0.025)
        for _ in range(1000)
    ]
    assert 930 <= sum(found.low <= math.log(1.3) <= found.high for found in tries) <= 985


def test_pairing_cancels_drift():
    drifting = [1.0 + step for step in range(10)]
    found = estimate_change(drifting, [1.1 * value for value in drifting])
    assert (found.low, found.high) == pytest.approx((math.log(1.1), math.log(1.1)))


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 9, 30, 501])
@pytest.mark.parametrize("tail", [0.025, 0.01, 1e-7])
def test_the_quantile_is_scipys(tail, freedom):
    assert t_quantile(tail, freedom) == pytest.approx(-stdtrit(freedom, tail), rel=1e-6)


@pytest.mark.parametrize("looks", [1, 2, 7, 100])
def test_all_looks_together_spend_the_chance_of_a_false_alarm_once(looks):
    shares = [false_alarm_share(look, is_last=look == looks) for look in range(1, looks + 1)]
    assert sum(shares) == pytest.approx(1)


def test_looks_come_after_even_numbers_of_rounds():
    assert [count for count in range(1, 21) if is_time_to_look(count, 4)] == [
        4,
        6,
        8,
        10,
        12,
        16,
        20,
    ]
