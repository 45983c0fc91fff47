"""Builds the resources, and defines the one through which assets and sensors reach the others."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import dagster as dg

from dagster_nightbench.resources.artifacts import IO_MANAGER, ArtifactsResource, tables_io_manager
from dagster_nightbench.resources.dataproc import DataprocResource
from dagster_nightbench.resources.history import HistoryResource
from dagster_nightbench.resources.mongo import MongoResource
from dagster_nightbench.resources.section import table_resource, without_defaults
from dagster_nightbench.resources.slurm import SlurmResource
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.messages import suggest
from nightbench.redaction import redact
from nightbench.render.addresses import report_url
from nightbench.runtime.worker import KeptWorker
from nightbench.settings.loading import Settings
from nightbench.workloads import Workload
from nightbench.workloads.registry import installed_workloads

KEY = "nightbench"
_TABLES = ("history", "mongo", "artifacts", "report", "investigate", "alerts")
# Named as text, since a workload's libraries may not be installed.
_SERVICES = {
    "reward": "dagster_nightbench.resources.sqlite:SQLiteResource",
    "cells": "dagster_nightbench.resources.spark:SparkResource",
}


@dataclass(frozen=True)
class NightbenchResource:
    """What every asset needs. Its key is the same in a team's project, where the others differ."""

    settings: Settings
    """The settings, with this run's changes to the tables that are not a workload's."""
    history: HistoryResource
    mongo: MongoResource
    artifacts: ArtifactsResource
    worker: KeptWorker = field(default_factory=KeptWorker)
    """A process that is shared by the steps which only start other processes."""

    @property
    def home(self) -> Path:
        return Path(self.history.home)

    def report_link(self) -> dict[str, dg.UrlMetadataValue]:
        """Return the metadata that links to the report, if that is served or published."""
        url = report_url(self.home, self.settings.report)
        return {"report": dg.MetadataValue.url(url)} if url else {}

    def refresh_report(self, log: logging.Logger) -> None:
        """Write the report, if there is one or a link leads to it. A failure is only logged."""
        from nightbench.render.report.page import refresh_report, write_report  # It loads numpy.

        try:
            write = write_report if self.report_link() else refresh_report
            write(self.home, self.history.rules(), self.settings.report)
        except (NightbenchError, OSError) as error:
            log.warning(f"The report was not brought up to date: {redact(describe(error))}")


Nightbench = dg.ResourceParam[NightbenchResource]
"""The annotation of the parameter ``nightbench`` of an asset, an op or a sensor."""


def build_resources(
    settings: Settings, home: Path, replaced: Mapping[str, object] | None = None, prefix: str = ""
) -> dict[str, object]:
    """Build the resources. Each is named after its table in the settings, with ``prefix``."""
    platform = {
        "slurm": SlurmResource(**settings.slurm.model_dump()),
        "dataproc": DataprocResource(**settings.dataproc.model_dump()),
        "mongo": MongoResource(home=str(home), **settings.mongo.model_dump()),
        "report": table_resource(settings.report),
        "investigate": table_resource(settings.investigate),
        "alerts": table_resource(settings.alerts),
        "artifacts": ArtifactsResource(home=str(home), **settings.artifacts.model_dump()),
        "history": HistoryResource.of(settings, home, remeasure=settings.investigate.enabled),
    }
    tables: dict[str, object] = {name: without_defaults(one) for name, one in platform.items()}
    for name, workload in installed_workloads().items():
        if workload.has_section:
            tables[name] = _workload_resource(workload, settings)
    for name in replaced or {}:
        if prefix and name not in tables:
            raise InputError(f"there is no resource {name}", remedy=suggest(name, tables))
    return {
        KEY: _nightbench_resource(settings, prefix),
        IO_MANAGER: tables_io_manager,
        **{prefix + name: given for name, given in {**tables, **(replaced or {})}.items()},
    }


def _workload_resource(workload: Workload, settings: Settings) -> object:
    table = getattr(settings, workload.table or workload.name)
    if workload.name in _SERVICES:
        return resolve_name(_SERVICES[workload.name])(**table.model_dump())
    return table_resource(table)


def _nightbench_resource(settings: Settings, prefix: str) -> dg.ResourceDefinition:
    @dg.resource(required_resource_keys={prefix + name for name in _TABLES})
    def nightbench(context: dg.InitResourceContext) -> Iterator[NightbenchResource]:
        """Gives Nightbench's assets the history, their folders and the settings."""
        given: dict[str, Any] = {
            name: getattr(context.resources, prefix + name) for name in _TABLES
        }
        tables = {name: given[name].plain(type(getattr(settings, name))) for name in _TABLES}
        current = settings.model_copy(update=tables)
        resource = NightbenchResource(current, given["history"], given["mongo"], given["artifacts"])
        with closing(resource.worker):
            yield resource

    return nightbench
