"""The checks of ``nightbench doctor``. Each returns one line, or raises an error with a remedy."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from nightbench.clusters.slurm import check_slurm
from nightbench.errors import NightbenchError
from nightbench.formats.units import format_quantity
from nightbench.history.mongo.endpoint import configured_endpoint, why_off
from nightbench.history.store.history import History
from nightbench.render.alerts.webhook import URL_VARIABLE, webhook_url
from nightbench.settings.loading import Settings
from nightbench.settings.tables import URI_VARIABLE, MongoSettings
from nightbench.workloads.declaration import Diagnosis, NotFatalError, examine
from nightbench.workloads.registry import known_workloads

_NOT_CONFIGURED = "not configured"


def examine_all(settings: Settings, home: Path) -> Iterator[Diagnosis]:
    yield examine("settings", partial(_check_settings, settings))
    yield examine("home", partial(check_home, home))
    yield examine("history", partial(check_history, home))
    yield examine("Dagster", partial(check_dagster, settings))
    for name, workload in known_workloads().items():
        if workload.missing_modules:
            yield Diagnosis(name, "ok", "not installed, so it is left out")
        elif workload.doctor:
            for topic, check in resolve_name(workload.doctor)(settings).items():
                yield examine(topic, check)
    yield examine("SLURM", partial(_check_slurm, settings))
    yield examine("Dataproc", partial(_check_dataproc, settings))
    yield examine("MongoDB", partial(check_mongo, settings.mongo, home))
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


LOW_DISK_BYTES = 2**30
_TIMEOUT_S = 120
# In a process of its own: this one has no use for Dagster, and the user's folder may shadow ours.
_LOAD_DEFINITIONS = """
import sys
from nightbench.errors import describe
try:
    from dagster_project.definitions import defs
    defs().get_repository_def().load_all_definitions()
except Exception as error:
    sys.exit(" ".join(describe(error).split()))
"""


def check_home(home: Path) -> str:
    existing = next(folder for folder in (home, *home.parents) if os.path.lexists(folder))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise NightbenchError(
            "this is not a folder that you can write to",
            path=existing,
            remedy="Point NIGHTBENCH_HOME at one that is.",
        )
    free_bytes = shutil.disk_usage(existing).free
    summary = f"{home} has {format_quantity(free_bytes, 'B')} free"
    if free_bytes < LOW_DISK_BYTES:
        raise NotFatalError(summary, remedy="Make room, or lower keep_days in [artifacts].")
    return summary


def check_history(home: Path) -> str:
    if not (home / "history.sqlite").exists():
        return "none yet; the first run starts it"
    with History(home) as history:
        return f"runs: {len(history.run_numbers()):,}; series: {len(history.series()):,}"


def check_dagster(settings: Settings) -> str:
    named = {"NIGHTBENCH_CONFIG": str(settings.file)} if settings.file else {}
    done = subprocess.run(
        [sys.executable, "-P", "-c", _LOAD_DEFINITIONS],
        env={**os.environ, **named},
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_S,
    )
    if done.returncode:
        raise NightbenchError(
            "".join(done.stderr.splitlines()[-1:]),
            remedy="Fix the setting that this names, or else install Nightbench again.",
        )
    return "the assets, jobs and schedule load"


def check_mongo(settings: MongoSettings, home: Path) -> str:
    """Return one line about the server and the outbox, or raise an error with a remedy."""
    endpoint = configured_endpoint(settings)
    if endpoint is None:
        if settings.enabled:
            raise NightbenchError(
                "the settings have a [mongo] table, but there is no connection string",
                remedy=f"Set {URI_VARIABLE}.",
            )
        return why_off(settings)

    from nightbench.history.mongo.connection import connected
    from nightbench.history.mongo.outbox import SHARED, Outbox

    with connected(endpoint, settings.timeout_s) as database:
        database[endpoint.collection].find_one({}, {"_id": True})
        version = database.client.server_info()["version"]
    with Outbox(home) as outbox:
        waiting, rejections = outbox.count(SHARED), outbox.rejections(SHARED)
    if rejections:
        raise NightbenchError(
            f"MongoDB at {endpoint} rejected {len(rejections)} documents: {rejections[0]}",
            remedy="Fix the cause, and run `nightbench history push`.",
        )
    return f"MongoDB {version} at {endpoint}; documents in the outbox: {waiting}"
