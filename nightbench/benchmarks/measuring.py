"""Measures a benchmark with each of its parameter sets, on the machine where this is called."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.discovery import discovered
from nightbench.benchmarks.environment import gpu_testbed, machine_of
from nightbench.benchmarks.results import Measured
from nightbench.benchmarks.servers import ForkServer
from nightbench.benchmarks.setups import SetUps
from nightbench.errors import NightbenchError, describe
from nightbench.measure import Timing, retake_if_disturbed
from nightbench.model import Benchmark, Measurement
from nightbench.runtime.locks import measurement_lock
from nightbench.runtime.machine import Machine, watching_memory
from nightbench.runtime.plugin import Skipped

_log = logging.getLogger(__name__)
_TRACED = "allocated_memory"
_MOST_SERVERS = 5
_SHORTEST_FORKED_S = 0.1
"""A shorter sample with no warm-up would show the copying of pages that follows a fork."""


def measure_parameter_sets(benchmark: Benchmark) -> Iterator[Measured]:
    """Measure each parameter set of each member, or only the set that the benchmark has.

    One that fails costs the others nothing.
    """
    machines: dict[object, Machine] = {}
    set_ups, chosen = SetUps(), benchmark.parameters.items()
    with ExitStack() as stack:
        members = stack.enter_context(discovered(benchmark, set_ups))
        # A hash seed and a memory layout last for a server's life, so samples get different ones.
        servers = [stack.enter_context(ForkServer()) for _ in range(_MOST_SERVERS)]
        cases = [
            Case(expanded)
            for member in members
            for expanded in member.expand()
            if member.problem or chosen <= expanded.parameters.items()
        ]
        if not cases:
            error = NightbenchError("it does not have these parameters here")
            yield Measured(failures=[Case(benchmark).failure(error)])
        for group in set_ups.group(cases, lambda case: case):
            for case in group:
                yield _attempt(case, set_ups, servers, machines)


def _attempt(
    case: Case, set_ups: SetUps, servers: Sequence[ForkServer], machines: dict[object, Machine]
) -> Measured:
    benchmark, name = case.benchmark, case.benchmark.label
    with measurement_lock(name):
        _log.info("Measuring %s", name)
        try:
            testbed = gpu_testbed(benchmark)
            if not benchmark.adapter:  # Only the members of a suite share a set-up.
                set_ups.forget(case)
            set_ups.run_command(case)
            set_ups.prepare(case)
            measured = _measure(case, servers)
            place = {"machine": machine_of(case, machines), "testbed": testbed}
        except Skipped as reason:
            return Measured(skipped=[f"{name}: {reason}"])
        except (NightbenchError, OSError) as error:
            if benchmark.adapter:
                remedy = f"Fix it, and try it alone: nightbench run --benchmark {benchmark.name}"
                error = NightbenchError(describe(error), remedy=remedy)
            return Measured(failures=[case.failure(error)])
    # Of a suite, only what was asked for is shown: how long a track_ takes is of no interest.
    wanted = [
        found for found in measured.measurements if not benchmark.adapter or benchmark.keeps(found)
    ]
    return replace(measured, measurements=[found.model_copy(update=place) for found in wanted])


def _measure(case: Case, servers: Sequence[ForkServer]) -> Measured:
    settings = case.benchmark.settings
    take = partial(_collect, case) if settings.writes_results else partial(_time, case, servers)
    if not (settings.gpu and settings.command):
        return take()
    with watching_memory() as used:
        measured = take()
    peak = case.measurement("gpu_memory", "B", max(used) - used[0])
    return Measured.join([measured, Measured([peak] if measured.measurements else [])])


def _collect(case: Case) -> Measured:
    runs = []
    for _ in range(case.benchmark.settings.sample_count):
        runs.append(case.measure_once())
        if not runs[-1].measurements:
            break
    measured = Measured.join(runs)
    given = {found.metric for found in measured.measurements}
    if given and (missing := set(case.benchmark.settings.reported_metrics) - given):
        problem = (
            f"its results have no {', '.join(sorted(missing))}, only {', '.join(sorted(given))}"
        )
        error = NightbenchError(problem, remedy="Fix metrics.")
        return replace(measured, failures=[*measured.failures, case.failure(error)])
    return measured


def _time(case: Case, servers: Sequence[ForkServer]) -> Measured:
    benchmark, metrics = case.benchmark, case.benchmark.settings.metrics
    # Tracing allocations takes memory itself, so that gets a process of its own.
    untraced = [name for name in metrics if name != _TRACED]
    timed = replace(case, benchmark=benchmark.with_settings(metrics=untraced))
    runs = [replace(timed, server=server) for server in servers] if _may_fork(timed) else [timed]
    readings = [runs[0].take_reading()]
    first = readings[0]
    if (
        first.was_forked
        and first.is_cold
        and first.calls * first.sample.wall_s < _SHORTEST_FORKED_S
    ):
        runs, readings = [timed], []
    numbers = range(len(readings), benchmark.settings.sample_count)
    readings += [runs[number % len(runs)].take_reading() for number in numbers]
    samples = [reading.sample for reading in readings]
    if not benchmark.reports:
        retake_if_disturbed(samples, lambda: runs[0].take_reading(observe=False).sample)
    found: list[Measurement] = Timing(samples).measurements(benchmark.series_name, case.parameters)
    found += [case.measurement(*seen) for reading in readings for seen in reading.observed]
    if untraced != metrics:
        found += [
            case.measurement(*seen) for seen in case.take_reading().observed if seen[0] == _TRACED
        ]
    if "instructions" in metrics:
        found.append(timed.count_instructions())
    return Measured.join([Measured(found)])


def _may_fork(case: Case) -> bool:
    """True for a suite's timed member. Memory is that of a whole process, so it needs a new one."""
    benchmark, settings = case.benchmark, case.benchmark.settings
    is_timed = not (benchmark.reports or settings.gpu or "peak_memory" in settings.metrics)
    return bool(benchmark.adapter) and is_timed and not settings.prepare
