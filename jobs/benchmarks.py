"""The nightly job with its schedule, and one job for each workload."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

import dagster as dg

from nightbench.errors import InputError
from nightbench.runs import HISTORY_GROUP, NIGHTLY_JOB, workload_job
from nightbench.settings.loading import Settings
from nightbench.settings.tables import ScheduleSettings
from nightbench.workloads.registry import installed_workloads

_LONGEST_RUN_HOURS = 12

AssetJob = Any
"""What ``dg.define_asset_job`` returns. Dagster does not export that class."""


def in_groups(assets: Sequence[dg.AssetsDefinition], groups: Collection[str]) -> dg.AssetSelection:
    """Select by key, since a team's own assets may be in a group of the same name."""
    keys = [spec.key for asset in assets for spec in asset.specs if spec.group_name in groups]
    return dg.AssetSelection.assets(*keys)


def build_nightly_job(
    settings: ScheduleSettings, assets: Sequence[dg.AssetsDefinition]
) -> AssetJob:
    return dg.define_asset_job(
        NIGHTLY_JOB,
        in_groups(assets, _nightly_groups(settings)),
        description="Measures every workload, records the results and writes the report.",
    )


def expect_nightly(
    assets: Sequence[dg.AssetsDefinition], settings: Settings
) -> Sequence[dg.AssetsDefinition]:
    """Give the nightly assets a policy, so that Dagster shows one stale after a missed night."""
    schedule = settings.schedule
    if not schedule.enabled:
        return assets
    # A schedule of the team's own may skip the weekend.
    warn_after = timedelta(days=7 if schedule.cron else 1, hours=_LONGEST_RUN_HOURS)
    policy = dg.FreshnessPolicy.time_window(warn_after + timedelta(days=1), warn_after)
    groups = _nightly_groups(schedule)
    return dg.map_asset_specs(
        lambda spec: dg.apply_freshness_policy(spec, policy) if spec.group_name in groups else spec,
        assets,
    )


def _nightly_groups(settings: ScheduleSettings) -> list[str]:
    return [*(settings.workloads or installed_workloads()), HISTORY_GROUP]


def build_workload_jobs(assets: Sequence[dg.AssetsDefinition]) -> Sequence[AssetJob]:
    return [
        dg.define_asset_job(
            workload_job(workload),
            in_groups(assets, [workload, HISTORY_GROUP]),
            description=f"Measures the {workload} workload alone, and writes the report.",
        )
        for workload in installed_workloads()
    ]


def build_nightly_schedule(settings: Settings, name: str) -> dg.ScheduleDefinition:
    schedule, statuses = settings.schedule, dg.DefaultScheduleStatus
    try:
        return dg.ScheduleDefinition(
            name=name,
            job_name=NIGHTLY_JOB,
            cron_schedule=schedule.cron_expression,
            execution_timezone=schedule.timezone,
            default_status=statuses.RUNNING if schedule.enabled else statuses.STOPPED,
        )
    except dg.DagsterInvalidDefinitionError as error:
        raise InputError(
            str(error),
            path=settings.file,
            place="schedule",
            remedy='Write cron as "30 2 * * 1-5".',
        ) from None
