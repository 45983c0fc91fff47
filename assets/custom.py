"""One asset for each benchmark that the team declares."""

from dataclasses import replace
from functools import partial

import dagster as dg
from pydantic import Field

from dagster_nightbench.assets.steps import TIMED
from dagster_nightbench.resources.slurm import SlurmResource
from dagster_nightbench.resources.steps import AssetEvents, StepsResource
from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.steps import COMPLETE_CHECK, record_comparison, run_benchmark
from nightbench.compare.night.ref import at_followed_ref
from nightbench.formats import markdown
from nightbench.history.records import REF_TAG
from nightbench.model import OWN_WORKLOAD, Benchmark
from nightbench.settings.loading import Settings


class Overrides(dg.Config):
    """For one run. What a benchmark executes comes from the settings file alone."""

    repeats: int | None = Field(None, description="The number of samples.")
    timeout_s: float | None = Field(None, description="The time limit of one sample.")
    only: list[str] = Field([], description="The members of a suite to measure, as SUITE.MEMBER.")


def build_assets(settings: Settings) -> list[dg.AssetsDefinition]:
    return [_build_asset(benchmark) for benchmark in declared_benchmarks(settings)]


def _build_asset(benchmark: Benchmark) -> dg.AssetsDefinition:
    declared = benchmark.settings
    summary = declared.description or f"The benchmark {benchmark.name}."
    check = dg.AssetCheckSpec(
        COMPLETE_CHECK,
        asset=benchmark.asset_name,
        blocking=True,
        description="No parameter set failed or ran into the time limit.",
    )

    @dg.asset(
        name=benchmark.asset_name,
        description=f"{markdown.escape(summary)} One row is one metric of one parameter set.",
        group_name=OWN_WORKLOAD,
        kinds={"shell" if declared.command else "python", *(["slurm"] if declared.slurm else [])},
        tags=TIMED,
        metadata={"benchmark": benchmark.series_name},
        check_specs=[check],
    )
    def measure(
        context: dg.AssetExecutionContext,
        config: Overrides,
        steps: StepsResource,
        slurm: SlurmResource,
    ) -> AssetEvents:
        chosen = replace(benchmark, only=tuple(config.only))
        work = partial(
            run_benchmark,
            benchmark=chosen,
            slurm=slurm.cluster(),
            overrides=config.model_dump(exclude_none=True, exclude={"only"}),
        )
        if saved := steps.history.saved_gate(context):
            work = partial(record_comparison, benchmark, *saved.measured(benchmark))
        elif REF_TAG in (run := steps.history.current_run(context)).tags:
            work = partial(at_followed_ref, work=work, benchmark=chosen, run=run)
        yield from steps.run(context, work, fresh_process=False)

    return measure
