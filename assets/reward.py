"""The assets of the reward workload."""

from functools import partial

import dagster as dg

from dagster_nightbench.assets.steps import TIMED
from dagster_nightbench.resources.sqlite import SQLiteResource
from dagster_nightbench.resources.steps import AssetEvents, StepsResource
from nightbench.reward.steps import (
    SQLite,
    collect_rollouts,
    list_databases,
    score_rollouts,
    time_rewards,
)
from nightbench.settings.loading import Settings


@dg.asset(
    group_name="reward",
    kinds={"sqlite"},
    check_specs=[
        dg.AssetCheckSpec(
            "databases_open",
            asset="sql_databases",
            blocking=True,
            description="SQLite can read every database.",
        )
    ],
)
def sql_databases(
    context: dg.AssetExecutionContext, steps: StepsResource, reward: SQLiteResource
) -> AssetEvents:
    """One row is a SQLite database that rollouts run on: the team's, or a generated sample."""
    yield from steps.run(context, partial(list_databases, sqlite=reward.backend(SQLite)))


@dg.asset(group_name="reward", kinds={"json"}, deps=[sql_databases])
def rollouts(
    context: dg.AssetExecutionContext, steps: StepsResource, reward: SQLiteResource
) -> AssetEvents:
    """One row is a model's prediction, with its database and the gold SQL."""
    yield from steps.run(context, partial(collect_rollouts, sqlite=reward.backend(SQLite)))


@dg.asset(
    group_name="reward",
    kinds={"sqlite", "json"},
    deps=[rollouts],
    tags=TIMED,
    check_specs=[
        dg.AssetCheckSpec(
            "gold_runs",
            asset="reward_scores",
            blocking=True,
            description="The gold fails for no more rollouts than max_gold_error_share allows.",
        )
    ],
)
def reward_scores(
    context: dg.AssetExecutionContext, steps: StepsResource, reward: SQLiteResource
) -> AssetEvents:
    """One row is a rollout's status and reward, from running its prediction and its gold."""
    yield from steps.run(context, partial(score_rollouts, sqlite=reward.backend(SQLite)))


@dg.asset(
    group_name="reward",
    kinds={"sqlite"},
    deps=[rollouts],
    tags=TIMED,
    check_specs=[
        dg.AssetCheckSpec(
            "scores_agree",
            asset="reward_timings",
            blocking=True,
            description="Sequential and parallel scoring agree, with and without the cache.",
        )
    ],
)
def reward_timings(
    context: dg.AssetExecutionContext, steps: StepsResource, reward: SQLiteResource
) -> AssetEvents:
    """One row is the time of sequential and of parallel scoring, with or without the cache."""
    yield from steps.run(context, partial(time_rewards, sqlite=reward.backend(SQLite)))


def build_assets(settings: Settings) -> list[dg.AssetsDefinition]:
    return [sql_databases, rollouts, reward_scores, reward_timings]


RESOURCE = SQLiteResource
