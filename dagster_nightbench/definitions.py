"""Builds Dagster's definitions from the settings and the installed workloads."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import dagster as dg

from dagster_nightbench.assets.checks import build_regression_checks, checked_keys
from dagster_nightbench.assets.commits import build_commits_asset
from dagster_nightbench.assets.custom import build_benchmark_assets
from dagster_nightbench.assets.gate import gate_comparison
from dagster_nightbench.assets.history import build_history_assets
from dagster_nightbench.assets.investigations import investigations
from dagster_nightbench.assets.report import benchmark_report
from dagster_nightbench.assets.steps import Feeds, build_step_assets
from dagster_nightbench.jobs.benchmarks import (
    build_nightly_job,
    build_nightly_schedule,
    build_workload_jobs,
    expect_nightly,
)
from dagster_nightbench.jobs.commits import benchmark_commits
from dagster_nightbench.jobs.decisions import build_decision_jobs, build_decisions_sensor
from dagster_nightbench.jobs.gate import build_gate_job
from dagster_nightbench.jobs.sensors import build_alerts_sensors, mongo_outbox
from dagster_nightbench.resources.nightbench import build_resources
from nightbench.compare.night.backfill_choices import local_benchmarks
from nightbench.settings.loading import Settings, home_folder, load_settings

TEAM_PREFIX = "nightbench_"
_TAGS = {"nightbench": ""}
"""Every asset has this tag, by which a team's job can leave them out."""


def nightbench_definitions(
    config: str | PathLike[str] | None = None,
    *,
    home: str | PathLike[str] | None = None,
    inputs: Feeds | None = None,
    resources: Mapping[str, object] | None = None,
    backfills: bool = False,
) -> dg.Definitions:
    """Return Nightbench's definitions, to be merged with those of a team's own project.

    ``config`` and ``home`` have the defaults of the command line. ``inputs`` maps a setting that
    takes a path, such as ``reward.rollouts``, to the team's asset that gives it. ``resources``
    replaces services, by the names of their tables. In a run's config, those names start with
    ``nightbench_``. ``backfills`` adds the asset ``benchmarks_by_commit``. It is partitioned, so a
    job that selects all assets would need a commit, or clash with the team's own partitions.
    """
    settings = load_settings(Path(config) if config else None)
    folder = Path(home).expanduser().resolve() if home else home_folder()
    return build(settings, folder, resources or {}, inputs or {}, TEAM_PREFIX, backfills)


def build(
    settings: Settings,
    home: Path,
    replaced: Mapping[str, object],
    feeds: Feeds,
    prefix: str,
    backfills: bool,
) -> dg.Definitions:
    """Build everything. ``prefix`` starts the names that a team's project may already use."""
    workloads = [*build_step_assets(feeds, prefix), *build_benchmark_assets(settings, prefix)]
    measurements, history_assets = build_history_assets(workloads)
    assets = [*workloads, *history_assets, investigations, benchmark_report, gate_comparison]
    checked, can_backfill = checked_keys(workloads), backfills and bool(local_benchmarks(settings))
    everything: list[dg.AssetsDefinition | dg.AssetSpec] = [
        *expect_nightly(assets, settings),
        measurements,
        *([build_commits_asset(checked)] if can_backfill else []),
    ]
    return dg.Definitions(
        assets=dg.map_asset_specs(lambda spec: spec.merge_attributes(tags=_TAGS), everything),
        asset_checks=build_regression_checks(workloads),
        jobs=[
            build_nightly_job(settings.schedule, assets),
            *build_workload_jobs(assets),
            build_gate_job(settings, assets),
            *build_decision_jobs(checked),
        ],
        schedules=[build_nightly_schedule(settings, f"{prefix}nightly")],
        sensors=[
            mongo_outbox,
            *build_alerts_sensors(settings),
            build_decisions_sensor(checked),
            *([benchmark_commits] if can_backfill else []),
        ],
        resources=build_resources(settings, home, replaced, prefix),
    )
