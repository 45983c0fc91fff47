"""The work of a declared benchmark's asset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import ValidationError

from nightbench.benchmarks.results import Measured
from nightbench.clusters.slurm.service import Slurm
from nightbench.errors import InputError, NightbenchError
from nightbench.figures import Chart, Table, Trace
from nightbench.formats.atomic import write_json
from nightbench.formats.hashing import hash_paths
from nightbench.formats.messages import first_few
from nightbench.formats.units import format_quantity, unit_scale
from nightbench.model import Benchmark, Measurement, label
from nightbench.settings.benchmarks import BenchmarkSettings
from nightbench.steps import Check, Failure, Outcome, Source, Step

COMPLETE_CHECK = "every_parameter_set_ran"
FORMAT_VERSION = 1
_MOST_SHOWN = 30
_MOST_TRACES = 8
_MOST_FAILURES_QUOTED = 3


def run_benchmark(step: Step, benchmark: Benchmark, slurm: Slurm | None) -> Outcome:
    source = _source(benchmark)
    try:
        measured = _measure(step, benchmark, slurm)
    except InputError as error:
        return _without_results(benchmark, error, [])
    outcome = outcome_of(benchmark, measured, source)
    # The history has the machine, once for all of them.
    samples = [found.model_dump() | {"machine": None} for found in measured.measurements]
    write_json(
        step.output / "samples.json", {"format_version": FORMAT_VERSION, "measurements": samples}
    )
    return outcome


def record_comparison(
    benchmark: Benchmark, measurements: list[Measurement], failures: list[Failure], step: Step
) -> Outcome:
    """Return what the gate has measured at the head. The gate's own check judges it."""
    passed = Check(name=COMPLETE_CHECK, passed=True, detail="The gate compared it with its base.")
    return Outcome(
        source=_source(benchmark),
        # The gate leaves out what the change cannot affect, and those series must not retire.
        facts={"benchmark": benchmark.name, "only": "what the gate measured"},
        tables=[_table(measurements)] if measurements else [],
        checks=[passed],
        measurements=measurements,
        failures=failures,
    )


def outcome_of(benchmark: Benchmark, measured: Measured, source: Source | None = None) -> Outcome:
    if not measured.measurements:
        why = _describe_failures(measured) or f"everything was skipped: {_listed(measured.skipped)}"
        return _without_results(benchmark, NightbenchError(why), measured.failures)
    every = measured.measurements
    sets = len(benchmark.parameter_sets)
    if benchmark.settings.suite_path:
        sets = len({found.label for found in every}) + len(measured.failures)
    detail = _describe_failures(measured) or f"{sets} of {sets} gave a result."
    facts = {
        "benchmark": benchmark.name,
        "only": ", ".join(benchmark.only),
        "skipped": _listed(measured.skipped),
    }
    return Outcome(
        source=source or _source(benchmark),
        numbers={
            "parameter sets": sets,
            "failures": len(measured.failures),
            **{_number_name(benchmark, found): found.value for found in every[:_MOST_SHOWN]},
        },
        facts={name: text for name, text in facts.items() if text},
        tables=[_table(every)],
        charts=_charts(benchmark, every),
        checks=[Check(name=COMPLETE_CHECK, passed=not measured.failures, detail=detail)],
        measurements=[found for found in every if benchmark.keeps(found)],
        failures=measured.failures,
        warnings=[
            f"{found.label}: {found.warning}"
            for found in every
            if found.warning and found.metric != "cpu_time"
        ],
    )


def _without_results(
    benchmark: Benchmark, error: NightbenchError, failures: list[Failure]
) -> Outcome:
    """An error fails every series of the asset, which is wrong if only some were asked for."""
    if not benchmark.only:
        raise error
    return Outcome(
        facts={"benchmark": benchmark.name, "only": ", ".join(benchmark.only)},
        checks=[Check(name=COMPLETE_CHECK, passed=False, detail=str(error))],
        failures=failures,
    )


def overridden(
    benchmark: Benchmark, overrides: Mapping[str, object], only: Sequence[str]
) -> Benchmark:
    """Return a benchmark with what one run's config changes."""
    remedy = "Fix it in the Launchpad or the run's config."
    for name in only:
        if not benchmark.settings.suite_path:
            problem = f"only has {name!r}, but {benchmark.name} is no suite and has no members"
            raise InputError(problem, remedy=remedy)
        if not name.startswith(f"{benchmark.name}."):
            problem = f"only has {name!r}, but a member is written as {benchmark.name}.MEMBER"
            raise InputError(problem, remedy=remedy)
    table = benchmark.settings.model_dump(exclude_unset=True) | dict(overrides)
    try:
        settings = BenchmarkSettings.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))} cannot be {first['input']} ({first['msg']})"
        raise InputError(problem, remedy=remedy) from None
    return replace(benchmark, settings=settings, only=tuple(only))


def _source(benchmark: Benchmark) -> Source:
    # Imported results have no hash either, so they can be the baseline of one without inputs.
    inputs = benchmark.input_paths()
    if revision := benchmark.revision:
        at_revision = {path: revision.path(path.parent.resolve() / path.name) for path in inputs}
        inputs = [other if other.exists() else path for path, other in at_revision.items()]
    return Source(input_hash=hash_paths(inputs) if inputs else "")


def _measure(step: Step, benchmark: Benchmark, slurm: Slurm | None) -> Measured:
    if benchmark.settings.slurm:
        from nightbench.benchmarks.node import measure_on_node

        return measure_on_node(benchmark, slurm, step.state)
    from nightbench.benchmarks.measuring import measure_parameter_sets

    return Measured.join(measure_parameter_sets(benchmark))


def _describe_failures(measured: Measured) -> str:
    return _listed([failure.message for failure in measured.failures])


def _listed(messages: list[str]) -> str:
    return first_few(messages, _MOST_FAILURES_QUOTED, "; ")


def _number_name(benchmark: Benchmark, measurement: Measurement) -> str:
    result = measurement.benchmark.removeprefix(benchmark.series_name).removeprefix(".")
    name = label(f"{result} {measurement.metric}".lstrip(), measurement.parameters)
    return f"{name} [{measurement.unit}]" if measurement.unit else name


def _table(measurements: Sequence[Measurement]) -> Table:
    shown = measurements[:_MOST_SHOWN]
    is_cut = len(shown) < len(measurements)
    part = f" (the first {len(shown)} of {len(measurements)})" if is_cut else ""
    return Table(
        title=f"Results{part}",
        columns=["benchmark", "metric", "median", "spread", "samples"],
        rows=[
            [
                found.label,
                found.metric,
                format_quantity(found.value, found.unit),
                format_quantity(found.spread, found.unit),
                len(found.samples),
            ]
            for found in shown
        ],
    )


def _charts(benchmark: Benchmark, measurements: Sequence[Measurement]) -> list[Chart]:
    """Every sample of the first metric, which shows both the differences and the noise."""
    first = measurements[0]
    alike = [
        found for found in measurements if (found.metric, found.unit) == (first.metric, first.unit)
    ]
    shown = alike[:_MOST_TRACES]
    if len(first.samples) == 1:
        return []
    values = [sample for found in shown for sample in found.samples]
    factor, unit = unit_scale(max(values), first.unit)
    chart = Chart(
        title=f"Samples of {benchmark.name}",
        x_label="sample",
        y_label=f"{first.metric} ({unit})" if unit else first.metric,
        log_y=0 < 20 * min(values) < max(values),
        traces=[
            Trace(
                label=found.label,
                x=[float(number) for number in range(1, len(found.samples) + 1)],
                y=[sample / factor for sample in found.samples],
            )
            for found in shown
        ],
    )
    return [chart]
