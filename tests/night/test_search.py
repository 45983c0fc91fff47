"""The search on made-up points, where noise and the number of steps cost nothing."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.compare.bisect import Search, UpgradeGraph
from nightbench.model import Interval

THRESHOLD = 0.05


class NoisyRoute:
    def __init__(self, costs, seed=0, noise=0.03):
        self.costs, self.noise, self.chance = costs, noise, random.Random(seed)
        self.measurements = 0

    def measure(self, before, after, is_enough, label):
        self.measurements += 1
        truth = sum(cost for at, cost in self.costs.items() if int(before) < at <= int(after))
        values = []
        while True:
            values += [self.chance.gauss(truth, self.noise) for _ in range(5)]
            mean, margin = sum(values) / len(values), 3 * self.noise / math.sqrt(len(values))
            slowdown = Interval(mean, mean - margin, mean + margin)
            if is_enough(slowdown) or len(values) >= 200:
                return slowdown

    def search(self, last, whole=None):
        whole = whole or self.measure("0", str(last), lambda _: False, "")
        return Search(UpgradeGraph(), self.measure, "0", str(last), whole, THRESHOLD)


def named(route, last, likely=()):
    return sorted(int(step.after) for step in route.search(last).steps(likely) if step.is_confirmed)


@given(
    st.dictionaries(st.integers(1, 60), st.floats(0.1, 1), min_size=1, max_size=4), st.integers()
)
def test_every_step_is_named_and_nothing_else(costs, seed):
    assert named(NoisyRoute(costs, seed), 60) == sorted(costs)


def test_one_step_takes_a_logarithmic_number_of_measurements():
    route = NoisyRoute({700: 0.15})
    assert named(route, 1024) == [700]
    assert route.measurements == 1 + 10 + 1


def test_a_likely_point_is_confirmed_without_a_search():
    route = NoisyRoute({700: 0.15})
    assert named(route, 1024, ["12", "700"]) == [700]
    assert route.measurements == 1 + 2


def test_a_slowdown_that_is_not_there_names_nothing():
    route = NoisyRoute({})
    steps = route.search(30, Interval(0.1, 0.05, 0.15)).steps()
    assert {step.is_confirmed for step in steps} == {False}


@pytest.mark.parametrize("at", [5, 30, 55])
def test_a_step_is_named_amid_a_creep_and_the_rest_is_not_forgotten(at):
    route = NoisyRoute(dict.fromkeys(range(1, 61), 0.003) | {at: 0.2})
    search = route.search(60)
    assert [int(step.after) for step in search.steps() if step.is_confirmed] == [at]
    assert search.remainder().estimate == pytest.approx(0.18, abs=0.06)
