"""The assets of the trials workload."""

from functools import partial

import dagster as dg

from dagster_nightbench.assets.steps import TIMED
from dagster_nightbench.resources.section import Resource
from dagster_nightbench.resources.slurm import SlurmResource
from dagster_nightbench.resources.steps import AssetEvents, StepsResource
from nightbench.settings.loading import Settings
from nightbench.trials.steps import merge_trials, plan_trials, run_trial_shards, summarize_trials
from nightbench.trials.workload import TrialsSettings


@dg.asset(group_name="trials", kinds={"python", "csv"})
def trial_specs(
    context: dg.AssetExecutionContext, steps: StepsResource, trials: Resource
) -> AssetEvents:
    """One row for each trial to run: its cell of the grid, its seed and its shard."""
    yield from steps.run(context, partial(plan_trials, settings=trials.plain(TrialsSettings)))


@dg.asset(group_name="trials", kinds={"slurm", "protobuf"}, deps=[trial_specs], tags=TIMED)
def trial_shards(
    context: dg.AssetExecutionContext,
    steps: StepsResource,
    trials: Resource,
    slurm: SlurmResource,
) -> AssetEvents:
    """One file for each shard, from a SLURM array or local processes. A row is one shard."""
    this_run = {
        "run_id": context.run.run_id,
        "job_name": context.job_name,
        "asset_keys": [context.asset_key.to_user_string()],
    }
    work = partial(
        run_trial_shards,
        settings=trials.plain(TrialsSettings),
        cluster=slurm.cluster(),
        dagster_run=this_run,
    )
    yield from steps.run(context, work)


@dg.asset(
    group_name="trials",
    kinds={"protobuf"},
    deps=[trial_shards],
    check_specs=[
        dg.AssetCheckSpec(
            "every_trial_once",
            asset="merged_trials",
            blocking=True,
            description="The file holds each planned trial once, in the order of the specs.",
        )
    ],
)
def merged_trials(context: dg.AssetExecutionContext, steps: StepsResource) -> AssetEvents:
    """One record for each trial of the experiment, in one protobuf file."""
    yield from steps.run(context, merge_trials)


@dg.asset(
    group_name="trials",
    kinds={"csv"},
    deps=[merged_trials],
    tags=TIMED,
    check_specs=[
        dg.AssetCheckSpec(
            "trials_gave_results",
            asset="trial_summary",
            blocking=True,
            description="Not every trial raised. Those that did are counted in a warning.",
        )
    ],
)
def trial_summary(context: dg.AssetExecutionContext, steps: StepsResource) -> AssetEvents:
    """One row for each cell of the grid: its rates and means, with confidence intervals."""
    yield from steps.run(context, summarize_trials)


def build_assets(settings: Settings) -> list[dg.AssetsDefinition]:
    return [trial_specs, trial_shards, merged_trials, trial_summary]
