"""Measures a benchmark with each of its parameter sets, on the machine where this is called."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.discovery import discovered
from nightbench.benchmarks.environment import gpu_testbed, machine_of
from nightbench.benchmarks.results import Measured, observed
from nightbench.errors import NightbenchError, describe
from nightbench.measure import Timing, retake_if_disturbed
from nightbench.model import Benchmark, Measurement, label
from nightbench.runtime.locks import measurement_lock
from nightbench.runtime.machine import Machine, watching_memory
from nightbench.runtime.plugin import Skipped

_log = logging.getLogger(__name__)
_TRACED = "allocated_memory"


def measure_parameter_sets(benchmark: Benchmark) -> Iterator[Measured]:
    """Those of each member, for a suite. One that fails costs the others nothing."""
    machines: dict[object, Machine] = {}
    with discovered(benchmark) as members:
        if members != [benchmark] and not benchmark.settings.parameters:
            # The suite's set-up command has run, before the members were looked for.
            members = [member.with_settings(setup=None) for member in members]
        for member in members:
            for parameters in member.parameter_sets:
                yield _attempt(Case(member, parameters, member.folder), machines)


def _attempt(case: Case, machines: dict[object, Machine]) -> Measured:
    benchmark = case.benchmark
    name = label(benchmark.name, case.parameters)
    with measurement_lock(name):
        _log.info("Measuring %s", name)
        try:
            testbed = gpu_testbed(benchmark)
            case.set_up()
            measured = _measure(case)
            place = {"machine": machine_of(case, machines), "testbed": testbed}
        except Skipped as reason:
            return Measured(skipped=[f"{name}: {reason}"])
        except (NightbenchError, OSError) as error:
            if benchmark.adapter:
                remedy = f"Mend it, and try it alone: nightbench run --benchmark {benchmark.name}"
                error = NightbenchError(describe(error), remedy=remedy)
            return Measured(failures=[case.failure(error)])
    # Of a suite, only what was asked for is shown: how long a track_ takes is of no interest.
    wanted = [
        each for each in measured.measurements if not benchmark.adapter or benchmark.keeps(each)
    ]
    return replace(measured, measurements=[each.model_copy(update=place) for each in wanted])


def _measure(case: Case) -> Measured:
    settings = case.benchmark.settings
    take = _collect if settings.writes_results else _time
    if not (settings.gpu and settings.command):
        return take(case)
    with watching_memory() as used:
        measured = take(case)
    peak = {"metric": "gpu_memory", "unit": "B", "value": max(used) - used[0]}
    found = observed(case.benchmark.series_name, case.parameters, peak)
    return Measured.join([measured, Measured([found] if measured.measurements else [])])


def _collect(case: Case) -> Measured:
    runs = []
    for _ in range(case.benchmark.settings.sample_count):
        runs.append(case.measure_once())
        if not runs[-1].measurements:
            break
    measured = Measured.join(runs)
    given = {each.metric for each in measured.measurements}
    if given and (missing := set(case.benchmark.settings.reported_metrics) - given):
        problem = (
            f"its results have no {', '.join(sorted(missing))}, only {', '.join(sorted(given))}"
        )
        error = NightbenchError(problem, remedy="Mend metrics.")
        return replace(measured, failures=[*measured.failures, case.failure(error)])
    return measured


def _time(case: Case) -> Measured:
    benchmark, metrics = case.benchmark, case.benchmark.settings.metrics
    # Tracing allocations takes memory itself, so that gets a process of its own.
    untraced = [name for name in metrics if name != _TRACED]
    timed = replace(case, benchmark=benchmark.with_settings(metrics=untraced))
    readings = [timed.take_reading() for _ in range(benchmark.settings.sample_count)]
    samples = [reading.sample for reading in readings]
    if not benchmark.reports:
        retake_if_disturbed(samples, lambda: timed.take_reading(observe=False).sample)
    found: list[Measurement] = Timing(samples).measurements(benchmark.series_name, case.parameters)
    found += [each for reading in readings for each in reading.observed]
    if untraced != metrics:
        found += [each for each in case.take_reading().observed if each.metric == _TRACED]
    if "instructions" in metrics:
        found.append(timed.count_instructions())
    return Measured.join([Measured(found)])
