"""One asset for each benchmark that the team declares."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import dagster as dg

from dagster_nightbench.assets.gate import gate_comparison
from dagster_nightbench.assets.steps import TIMED
from dagster_nightbench.resources.artifacts import IO_MANAGER
from dagster_nightbench.resources.nightbench import KEY
from dagster_nightbench.resources.order import wait_for
from dagster_nightbench.resources.steps import run_step
from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.steps import (
    COMPLETE_CHECK,
    overridden,
    record_comparison,
    run_benchmark,
)
from nightbench.compare.night.ref import at_followed_ref
from nightbench.errors import InputError
from nightbench.formats import markdown
from nightbench.history.records import REF_TAG
from nightbench.model import OWN_WORKLOAD, Benchmark
from nightbench.settings.benchmarks import BenchmarkSettings
from nightbench.settings.loading import Settings


def build_benchmark_assets(settings: Settings, prefix: str) -> list[dg.AssetsDefinition]:
    return [_build_asset(benchmark, prefix) for benchmark in declared_benchmarks(settings)]


def _build_asset(benchmark: Benchmark, prefix: str) -> dg.AssetsDefinition:
    declared, name = benchmark.settings, benchmark.asset_name
    summary = declared.description or f"The benchmark {benchmark.name}."
    check = dg.AssetCheckSpec(
        COMPLETE_CHECK,
        asset=name,
        blocking=True,
        description="No parameter set failed or ran into the time limit.",
    )
    shown = {"repeats": declared.repeats, "timeout_s": declared.timeout_s}
    if not declared.suite_path:  # Each member of a suite may have a number of its own.
        shown["repeats"] = declared.sample_count

    def changes(config: dict[str, Any]) -> dict[str, Any]:
        return {key: config[key] for key in shown if config[key] not in (None, shown[key])}

    @dg.asset(
        name=name,
        description=f"{markdown.escape(summary)} One row is one metric of one parameter set.",
        group_name=OWN_WORKLOAD,
        kinds={"shell" if declared.command else "python", *(["slurm"] if declared.slurm else [])},
        tags=TIMED,
        metadata={"benchmark": benchmark.series_name},
        io_manager_key=IO_MANAGER,
        check_specs=[check],
        required_resource_keys={KEY, f"{prefix}slurm"},
    )
    def measure(context: dg.AssetExecutionContext) -> Iterator[Any]:
        wait_for(context, [gate_comparison.key])
        history = getattr(context.resources, KEY).history
        config = context.op_execution_context.op_config
        chosen = overridden(benchmark, changes(config), config["only"])
        slurm = getattr(context.resources, f"{prefix}slurm").cluster()
        work = partial(run_benchmark, benchmark=chosen, slurm=slurm)
        if saved := history.saved_gate(context):
            work = partial(record_comparison, benchmark, *saved.measured(benchmark))
        elif REF_TAG in (run := history.current_run(context)).tags:
            work = partial(at_followed_ref, work=work, benchmark=chosen, run=run)
        yield from run_step(context, work, fresh_process=False, main_metric=declared.metrics[0])

    def checked(config: dict[str, Any]) -> dict[str, Any]:
        try:
            overridden(benchmark, changes(config), config["only"])
        except InputError as error:  # Dagster would put any other class below its own traceback.
            problem = f"{name}: {error}"
            raise dg.DagsterInvalidConfigError(problem, [], config) from None  # type: ignore[no-untyped-call]
        return config

    # Dagster calls a config function before it launches, so a mistake is no benchmark's failure.
    return dg.AssetsDefinition(
        node_def=measure.op.configured(checked, name, _config_schema(shown)),
        keys_by_input_name={},
        keys_by_output_name=measure.keys_by_output_name,
        check_specs_by_output_name=measure.check_specs_by_output_name,
        specs=list(measure.specs),
    )


def _config_schema(shown: dict[str, Any]) -> dict[str, dg.Field]:
    """Return what one run may change. What a benchmark executes comes from the settings alone."""
    fields = BenchmarkSettings.model_fields
    members = "The members of a suite to measure, as SUITE.MEMBER."
    return {
        **{
            key: dg.Field(dg.Noneable(kind), shown[key], description=fields[key].description)
            for key, kind in [("repeats", int), ("timeout_s", float)]
        },
        "only": dg.Field([str], [], description=members),
    }
