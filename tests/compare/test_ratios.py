import math
import random

import pytest

from nightbench.comparison.ratios import Looks, Slowdown, estimate_slowdown


def slowdown(first, second, lower_is_better=True):
    return estimate_slowdown(first, second, lower_is_better=lower_is_better, error_rate=0.05)


def noisy(generator, level, count=20):
    """5% noise, and one round in ten disturbed."""
    spikes = [generator.uniform(1.2, 3) if generator.random() < 0.1 else 1 for _ in range(count)]
    return [level * generator.lognormvariate(0, 0.05) * spike for spike in spikes]


@pytest.mark.parametrize("count", [10, 40])
def test_the_interval_holds_the_true_ratio_as_often_as_it_claims(count):
    generator = random.Random(1)
    tries = [
        slowdown(noisy(generator, 1, count), noisy(generator, 1.3, count)) for _ in range(1000)
    ]
    assert 930 <= sum(each.low <= math.log(1.3) <= each.high for each in tries) <= 985


def test_equal_revisions_are_rarely_called_slower_and_slow_ones_nearly_always():
    generator = random.Random(2)

    def called_slower(level):
        tries = (slowdown(noisy(generator, 1), noisy(generator, level)) for _ in range(500))
        return sum(each.verdict(0.05) == "slower" for each in tries) / 500

    assert called_slower(1.0) < 0.025  # The interval's lower tail.
    assert called_slower(1.3) > 0.95


def test_pairing_cancels_drift():
    drifting = [1.0 + step for step in range(10)]
    found = slowdown(drifting, [1.1 * value for value in drifting])
    assert (found.low, found.high) == pytest.approx((math.log(1.1), math.log(1.1)))


@pytest.mark.parametrize(
    ("before", "after", "lower_is_better", "verdict"),
    [
        (1, 2, True, "slower"),
        (2, 1, True, "faster"),
        (2, 1, False, "slower"),
        (1, 1.01, True, "no difference shown"),
        (0, 0, True, "no difference shown"),
        (0, 3, True, "slower"),
        (-2, -1, True, "slower"),
        (1e-300, 1e300, True, "slower"),
    ],
)
def test_constant_values(before, after, lower_is_better, verdict):
    found = slowdown([before] * 10, [after] * 10, lower_is_better)
    assert found.verdict(0.05) == verdict
    assert found.is_settled(0.05)


def looked_at(generator, level, noise, budget=60):
    """Every look of a comparison that would run for ``budget`` rounds."""
    looks, second = Looks(), []
    for done in range(1, budget + 1):
        second.append(level * generator.lognormvariate(0, noise))
        if done == budget or Looks.is_due(done, 6):
            rate = 0.05 * looks.share(is_last=done == budget)
            yield estimate_slowdown([1] * done, second, lower_is_better=True, error_rate=rate)


@pytest.mark.slow
def test_all_looks_together_keep_their_confidence():
    generator = random.Random(3)
    tries = (looked_at(generator, 1, 0.1) for _ in range(600))
    missed = sum(any(not each.low <= 0 <= each.high for each in looks) for looks in tries)
    assert 6 <= missed <= 30


@pytest.mark.parametrize(("level", "least", "most"), [(1, 0, 0), (1.025, 0, 6), (1.1, 300, 300)])
def test_stopping_early_does_not_exaggerate(level, least, most):
    generator = random.Random(4)
    tries = (list(looked_at(generator, level, 0.03)) for _ in range(300))
    ends = (next((one for one in each if one.is_settled(0.05)), each[-1]) for each in tries)
    assert least <= sum(each.verdict(0.05) == "slower" for each in ends) <= most


@pytest.mark.parametrize(
    ("low", "high", "is_conclusive"),
    [(-0.3, 0.04, True), (-0.01, 0.06, False), (0.01, 0.07, False), (0.01, 0.2, True)],
)
def test_an_answer_is_conclusive_if_it_shows_or_rules_out_a_slowdown(low, high, is_conclusive):
    assert Slowdown((low + high) / 2, low, high).is_conclusive(0.05) == is_conclusive
