"""Turns the settings and a command's flags into contests."""

from collections.abc import Sequence
from functools import partial

from nightbench.benchmarks import counting
from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.discovery import find_benchmarks
from nightbench.comparison.contests import Contest
from nightbench.errors import InputError
from nightbench.history.rules import Rules, rules_of
from nightbench.model import OWN_WORKLOAD, Benchmark, Measurement, Series
from nightbench.settings.benchmarks import Method
from nightbench.settings.loading import Settings

CONFIDENCE = 0.95
"""That all intervals of one comparison hold at once."""


def plan_contests(
    settings: Settings,
    names: Sequence[str] = (),
    *,
    metric: str | None = None,
    threshold: float | None = None,
    rounds: int | None = None,
    method: Method | None = None,
) -> list[Contest]:
    """One for each parameter set. ``names`` are benchmarks or their series; none means all."""
    if not settings.benchmarks:
        raise InputError(
            "no benchmark is declared",
            path=settings.file,
            remedy='Add a [benchmarks.NAME] table with command = "..." to nightbench.toml.',
        )
    chosen = _choose(settings, names)
    count = sum(len(benchmark.parameter_sets) for benchmark, _ in chosen)
    rules, contests = rules_of(settings), []
    for benchmark, series in chosen:
        benchmark.input_paths()
        own_method, own_metric = _method_and_metric(benchmark, method, metric)
        measuring = _able_to_measure(benchmark, own_metric)
        contests += [
            Contest(
                measuring,
                parameters,
                wanted=partial(_is_wanted, benchmark, series, own_metric),
                threshold_of=partial(_threshold, threshold, rules),
                direction_of=partial(_direction, rules),
                error_rate=(1 - CONFIDENCE) / count,
                metric=own_metric,
                method=own_method,
                budget_s=benchmark.settings.budget_s,
                rounds=rounds,
            )
            for parameters in benchmark.parameter_sets
        ]
    return contests


def _choose(settings: Settings, names: Sequence[str]) -> list[tuple[Benchmark, str | None]]:
    """Each benchmark, and the one series of its result file if its name is that exact."""
    parts = {name: _part_of_a_file(settings, name) for name in names}
    whole = [name for name, part in parts.items() if part is None]
    found = find_benchmarks(settings, whole) if whole or not names else []
    return [*((each, None) for each in found), *filter(None, parts.values())]


def _part_of_a_file(settings: Settings, name: str) -> tuple[Benchmark, str | None] | None:
    longest_first = sorted(declared_benchmarks(settings), key=lambda each: -len(each.name))
    for series in (f"{OWN_WORKLOAD}.{name}", name):
        for benchmark in longest_first:
            if series == benchmark.series_name:
                return None
            if benchmark.settings.writes_results and series.startswith(f"{benchmark.series_name}."):
                return benchmark, series
    return None


def _method_and_metric(
    benchmark: Benchmark, method: Method | None, metric: str | None
) -> tuple[Method, str | None]:
    """A flag overrules the settings. What is not a time is measured by turns."""
    if method == "instructions" and metric not in (None, counting.METRIC):
        raise InputError(
            f"the method instructions does not measure {metric}", remedy="Leave one flag out."
        )
    is_timed = benchmark.compared_metric in ("wall_time", None)
    if benchmark.settings.writes_results or not (metric or is_timed):
        return "turns", metric or benchmark.compared_metric
    chosen = method or benchmark.settings.method
    if metric == counting.METRIC or (chosen == "instructions" and not metric):
        counting.require_valgrind()
        return "instructions", counting.METRIC
    return "auto" if chosen == "instructions" else chosen, metric or benchmark.compared_metric


def _able_to_measure(benchmark: Benchmark, metric: str | None) -> Benchmark:
    """Allocations are traced only for a function that lists them, and a flag may ask for them."""
    settings = benchmark.settings
    is_timed_call = not settings.command and benchmark.compared_metric in ("wall_time", None)
    if metric == "allocated_memory" and is_timed_call and metric not in settings.metrics:
        return benchmark.with_settings(metrics=[*settings.metrics, metric])
    return benchmark


def _is_wanted(
    benchmark: Benchmark, series: str | None, metric: str | None, measurement: Measurement
) -> bool:
    is_judged = measurement.metric == metric if metric else benchmark.keeps(measurement)
    return series in (None, measurement.benchmark) and is_judged


def _threshold(chosen: float | None, rules: Rules, measurement: Measurement) -> float:
    """Unless one was chosen, the one that the nightly check would apply."""
    return rules.threshold(series_named_by(measurement)) if chosen is None else chosen


def _direction(rules: Rules, measurement: Measurement) -> bool | None:
    return rules.directed(series_named_by(measurement)).lower_is_better


def series_named_by(measurement: Measurement) -> Series:
    identity = measurement.model_dump(include={"metric", "unit", "lower_is_better", "parameters"})
    return Series(name=measurement.benchmark, input_hash="", sample=False, testbed="", **identity)
