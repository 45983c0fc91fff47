"""When measuring stops, and with which verdict."""

import logging
from collections import Counter
from pathlib import Path

import pytest

from nightbench.benchmarks.runner import Pair
from nightbench.compare.rounds import Criteria, measure_pairs
from nightbench.history.rules import Rules
from nightbench.model import Benchmark
from nightbench.settings.benchmarks import BenchmarkSettings
from tests.support.fake_runner import FakeRunner


def measure(base, head, count=1, table=None, **options):
    """``base`` and ``head`` are a round's values, or functions of the benchmark and the round."""
    settings = BenchmarkSettings(function="lib:work", **table or {})
    pairs = [
        Pair(*(Benchmark(f"b{number}", settings, Path(side)) for side in ("base", "head")))
        for number in range(count)
    ]

    def value_of(benchmark, number):
        found = head if benchmark.folder.name == "head" else base
        return found(benchmark, number) if callable(found) else found

    runner = FakeRunner(value_of, **options)
    finished = measure_pairs(pairs, runner, Criteria(Rules(), count))
    return [result for rounds in finished for result in rounds.results], runner


def verdicts(*arguments, **options):
    return Counter(result.verdict for result in measure(*arguments, **options)[0])


@pytest.mark.parametrize(
    ("metric", "before", "after", "verdict"),
    [
        ("wall_time", 1, 2, "slower"),
        ("wall_time", 2, 1, "faster"),
        ("accuracy", 2, 1, "slower"),
        ("wall_time", 1, 1.01, "no difference shown"),
        ("loss", 0, 0, "no difference shown"),
        ("loss", 0, 3, "slower"),
        ("loss", -2, -1, "slower"),
        ("wall_time", 1e-300, 1e300, "slower"),
    ],
)
def test_constant_values_are_decided_within_six_rounds(metric, before, after, verdict):
    (result,), _ = measure({metric: before}, {metric: after}, table={"metrics": [metric]})
    assert (result.verdict, len(result.head) <= 6) == (verdict, True)


def test_of_a_thousand_the_slow_ones_are_found_and_no_other_is_accused():
    slow = {f"b{number}" for number in range(0, 1000, 200)}
    results, runner = measure(
        1, lambda found, _: 1.1 if found.name in slow else 1, 1000, noise=0.03, round_s=0.1
    )
    assert {result.benchmark for result in results if result.verdict == "slower"} == slow
    assert sum(result.verdict == "no difference shown" for result in results) == 995
    assert runner.rounds.total() < 7000


@pytest.mark.parametrize(("level", "least", "most"), [(1, 0, 0), (1.025, 0, 6), (1.1, 300, 300)])
def test_stopping_early_does_not_exaggerate(level, least, most):
    found = [verdicts(1, level, noise=0.03, seed=seed)["slower"] for seed in range(300)]
    assert least <= sum(found) <= most


def test_noisy_unchanged_suites_are_rarely_failed():
    found = [verdicts(1, 1, 10, noise=0.2, seed=seed, round_s=3)["slower"] for seed in range(100)]
    assert sum(map(bool, found)) <= 5


def test_a_slowdown_that_fresh_rounds_do_not_show_is_no_slowdown():
    assert verdicts(1, lambda _, number: 1.5 if number <= 4 else 1) == {"no difference shown": 1}


def test_only_the_undecided_get_more_rounds_until_their_budget_ends():
    def head(benchmark, number):
        return (0.5, 2)[number % 2] if benchmark.name == "b0" else 1

    results, runner = measure(1, head, 2, {"budget_s": 20.5})
    assert [result.verdict for result in results] == ["inconclusive", "no difference shown"]
    assert runner.rounds == {"b0": 20, "b1": 4}


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ((0.99, 1.05), "no difference shown"),
        ((0.94, 1.12), "inconclusive"),
        ((1.02, 1.09), "slower"),
        ((0.96, 1.16), "inconclusive"),
    ],
)
def test_when_time_is_up_twice_the_threshold_must_be_ruled_out(values, verdict):
    found = verdicts(1, lambda _, number: values[number % 2], table={"budget_s": 7.5})
    assert found == {verdict: 1}


def test_a_machine_that_could_hide_a_slowdown_clears_nothing():
    assert verdicts(1, 1, may_hide_slowdown=True) == {"inconclusive": 1}
    assert verdicts(1, 2, may_hide_slowdown=True) == {"slower": 1}


USUAL = {"wall_time": 0.001, "mean_time": 0.001, "first_call_time": 0.01, "peak_memory": 2e7}


@pytest.mark.parametrize(
    ("changes", "slower"),
    [
        ({}, []),
        ({"first_call_time": 0.014}, []),
        ({"first_call_time": 0.016}, ["first_call_time"]),
        ({"mean_time": 0.003}, ["mean_time"]),
        ({"peak_memory": 2.15e7}, []),
        ({"peak_memory": 8e7}, ["peak_memory"]),
        ({"wall_time": 0.002, "mean_time": 0.002, "first_call_time": 0.02}, ["wall_time"]),
    ],
)
def test_first_calls_means_and_memory_are_reported_only_if_they_add_something(changes, slower):
    results, _ = measure(USUAL, USUAL | changes)
    assert [found.series.metric for found in results if found.verdict == "slower"] == slower
    assert {found.series.metric for found in results} == {"wall_time", *slower}


def test_a_first_call_under_a_millisecond_is_not_judged():
    quick = {"wall_time": 1e-6, "first_call_time": 1e-4}
    assert verdicts(quick, quick | {"first_call_time": 9e-4}) == {"no difference shown": 1}


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        (1, "crashed", "failed"),
        ("crashed", "crashed", "failed"),
        ("crashed", 1, "new"),
        ("skips", 1, "new"),
        (1, "skips", "removed"),
        ("skips", "skips", "skipped"),
        (lambda _, number: 1 if number < 3 else "crashed", 1, "inconclusive"),
        (1, lambda _, number: 1 if number < 3 else "crashed", "failed"),
    ],
)
def test_a_side_that_gives_no_value(base, head, verdict):
    assert verdicts(base, head) == {verdict: 1}


def test_a_metric_that_the_head_stops_reporting_is_removed():
    table = {"metrics": ["loss", "accuracy"]}
    results, _ = measure({"loss": 1, "accuracy": 1}, {"loss": 1}, table=table)
    assert [result.verdict for result in results] == ["no difference shown", "removed"]


def test_progress_says_how_many_are_decided_and_how_long_is_left(monkeypatch, caplog):
    clock = iter(range(10_000))
    monkeypatch.setattr("time.monotonic", lambda: next(clock))
    with caplog.at_level(logging.INFO, "nightbench"):
        measure(1, 1, 10)
    assert caplog.messages[0].startswith("0 of 10 decided, about ")
    assert caplog.messages[0].endswith(" s left")
    assert not caplog.messages[-1].startswith("0 of")
