"""Builds Dagster's definitions from the settings and the installed workloads."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import dagster as dg

from dagster_nightbench.assets.gate import build_gate_asset
from dagster_nightbench.assets.history import build_history_assets
from dagster_nightbench.assets.investigations import build_investigations_asset
from dagster_nightbench.assets.report import build_report_asset
from dagster_nightbench.assets.steps import build_declared_assets
from dagster_nightbench.jobs.benchmarks import (
    build_nightly_job,
    build_nightly_schedule,
    build_workload_jobs,
    expect_nightly,
)
from dagster_nightbench.jobs.gate import build_gate_job
from dagster_nightbench.jobs.sensors import build_alerts_sensors, mongo_outbox
from dagster_nightbench.resources.dataproc import DataprocResource
from dagster_nightbench.resources.history import HistoryResource
from dagster_nightbench.resources.mongo import MongoResource
from dagster_nightbench.resources.section import table_resource
from dagster_nightbench.resources.slurm import SlurmResource
from dagster_nightbench.resources.steps import ArtifactsResource, StepsResource
from nightbench.settings.loading import Settings
from nightbench.workloads import Workload
from nightbench.workloads.registry import BUILT_IN, installed_workloads


def build_definitions(
    settings: Settings, home: Path, resources: Mapping[str, object] | None = None
) -> dg.Definitions:
    """Build all assets, jobs and resources. ``resources`` replaces those of the same name."""
    workloads = [
        asset
        for workload in installed_workloads().values()
        for asset in _build_assets(workload, settings)
    ]
    investigations = build_investigations_asset(settings)
    assets = [
        *workloads,
        *build_history_assets(workloads),
        investigations,
        build_report_asset(),
        build_gate_asset(settings),
    ]
    return dg.Definitions(
        assets=expect_nightly(assets, settings),
        jobs=[
            build_nightly_job(settings.schedule),
            *build_workload_jobs(),
            build_gate_job(settings, assets),
        ],
        schedules=[build_nightly_schedule(settings)],
        sensors=[mongo_outbox, *build_alerts_sensors(settings)],
        resources=build_resources(settings, home, resources),
        # Steps must run one at a time, and each starts its own process for the heavy work.
        executor=dg.in_process_executor,
    )


def build_resources(
    settings: Settings, home: Path, replaced: Mapping[str, object] | None = None
) -> dict[str, object]:
    """Build the resources, each named after its table in the settings file."""
    resources: dict[str, Any] = {
        **{
            name: _build_resource(workload, settings)
            for name, workload in installed_workloads().items()
            if workload.has_section
        },
        "slurm": SlurmResource(**settings.slurm.model_dump()),
        "dataproc": DataprocResource(**settings.dataproc.model_dump()),
        "mongo": MongoResource(home=str(home), **settings.mongo.model_dump()),
        "report": table_resource(settings.report),
        "investigate": table_resource(settings.investigate),
        "alerts": table_resource(settings.alerts),
        "artifacts": ArtifactsResource(home=str(home), **settings.artifacts.model_dump()),
        "history": HistoryResource.of(settings, home, remeasure=settings.investigate.enabled),
        **(replaced or {}),
    }
    steps = StepsResource(**{name: resources[name] for name in StepsResource.model_fields})
    return {"steps": steps, **resources}


def _build_assets(workload: Workload, settings: Settings) -> list[dg.AssetsDefinition]:
    if workload.name not in BUILT_IN:
        return build_declared_assets(workload)
    return list(import_module(f"dagster_nightbench.assets.{workload.name}").build_assets(settings))


def _build_resource(workload: Workload, settings: Settings) -> object:
    table = getattr(settings, workload.table or workload.name)
    if workload.name in BUILT_IN:
        module = import_module(f"dagster_nightbench.assets.{workload.name}")
        if service := getattr(module, "RESOURCE", None):
            return service(**table.model_dump())
    return table_resource(table)
