"""Which checks the settings call for."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from nightbench.cli.checkup import machine
from nightbench.clusters.slurm import check_slurm
from nightbench.render.alerts.webhook import URL_VARIABLE, webhook_url
from nightbench.settings.loading import Settings
from nightbench.workloads.checks import Diagnosis, NotFatalError, examine
from nightbench.workloads.registry import known_workloads

_NOT_CONFIGURED = "not configured"


def examine_all(settings: Settings, home: Path) -> Iterator[Diagnosis]:
    yield examine("settings", partial(_check_settings, settings))
    yield examine("home", partial(machine.check_home, home))
    yield examine("history", partial(machine.check_history, home))
    yield examine("Dagster", partial(machine.check_dagster, settings))
    for name, workload in known_workloads().items():
        if workload.missing_modules:
            yield Diagnosis(name, "ok", "not installed, so it is left out")
        elif workload.doctor:
            for topic, check in resolve_name(workload.doctor)(settings).items():
                yield examine(topic, check)
    yield examine("SLURM", partial(_check_slurm, settings))
    yield examine("Dataproc", partial(_check_dataproc, settings))
    yield examine("MongoDB", partial(machine.check_mongo, settings.mongo, home))
    yield examine("alerts", partial(_check_alerts, settings))


def _check_settings(settings: Settings) -> str:
    history = settings.history
    own = (benchmark.threshold or 0 for benchmark in settings.benchmarks.values())
    if (largest := max([history.threshold, *history.thresholds.values(), *own])) > 1:
        raise NotFatalError(
            f"a threshold of {largest:g} allows a slowdown of {largest:,.0%}",
            path=settings.file,
            remedy=f"For {largest:g}%, write {largest / 100:g}.",
        )
    return str(settings.file or "the defaults; see `nightbench init`")


def _check_slurm(settings: Settings) -> str:
    return check_slurm(settings.slurm) if settings.slurm.enabled else _NOT_CONFIGURED


def _check_dataproc(settings: Settings) -> str:
    if not settings.dataproc.enabled:
        return _NOT_CONFIGURED
    from nightbench.clusters.dataproc.service import check_dataproc  # Slow to import.

    return check_dataproc(settings.dataproc)


def _check_alerts(settings: Settings) -> str:
    if not settings.alerts.enabled:
        return "switched off"
    if webhook_url() is None:
        return f"off until {URL_VARIABLE} is set"
    return f"{URL_VARIABLE} holds a web address; nothing was sent to it"
