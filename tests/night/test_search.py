"""The search on a made-up route, where noise and the number of steps cost nothing."""

import math
import random
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.compare.night.routes import PackageRoute
from nightbench.compare.night.search import Search
from nightbench.comparison.ratios import Slowdown

THRESHOLD = 0.05


@dataclass
class Measured:
    slowdown: Slowdown
    threshold: float = THRESHOLD


class NoisyRoute:
    suspects, parent, contains = PackageRoute.suspects, PackageRoute.parent, PackageRoute.contains

    def __init__(self, costs, seed=0, noise=0.03):
        self.costs, self.noise, self.chance = costs, noise, random.Random(seed)
        self.measurements = 0

    def measure(self, first, second, rule, purpose):
        self.measurements += 1
        truth = sum(cost for at, cost in self.costs.items() if int(first) < at <= int(second))
        values = []
        while True:
            values += [self.chance.gauss(truth, self.noise) for _ in range(5)]
            mean, margin = sum(values) / len(values), 3 * self.noise / math.sqrt(len(values))
            measured = Measured(Slowdown(mean, mean - margin, mean + margin))
            if rule(measured) or len(values) >= 200:
                return measured


def named(route, last, likely=()):
    whole = route.measure("0", str(last), lambda each: False, "")
    steps = Search(route, "0", str(last), whole).steps(likely)
    return sorted(int(step.after) for step in steps if step.counts(THRESHOLD))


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
    steps = Search(route, "0", "30", Measured(Slowdown(0.1, 0.05, 0.15))).steps()
    assert {step.counts(THRESHOLD) for step in steps} == {False}


@pytest.mark.parametrize("at", [5, 30, 55])
def test_a_step_is_named_amid_a_creep_and_the_rest_is_not_forgotten(at):
    route = NoisyRoute(dict.fromkeys(range(1, 61), 0.003) | {at: 0.2})
    search = Search(route, "0", "60", route.measure("0", "60", lambda each: False, ""))
    assert [int(step.after) for step in search.steps() if step.counts(THRESHOLD)] == [at]
    assert search.remainder().estimate == pytest.approx(0.18, abs=0.06)
