"""Checks of this machine: the home folder, the history, Dagster and MongoDB."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from nightbench.errors import NightbenchError
from nightbench.formats.units import format_quantity
from nightbench.history.mongo.endpoint import configured_endpoint, why_off
from nightbench.history.store.history import History
from nightbench.settings.loading import Settings
from nightbench.settings.tables import URI_VARIABLE, MongoSettings
from nightbench.workloads.checks import NotFatalError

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
