"""Starts Dagster for ``nightbench run`` and ``nightbench ui``, and shows a run's progress."""

import logging
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from nightbench.clusters.tasks import log_tail
from nightbench.errors import InputError, NightbenchError
from nightbench.render.terminal import progress
from nightbench.runs import EVENTS_VARIABLE, RunRequest, read_new_events
from nightbench.runtime.processes import supervised
from nightbench.runtime.staging import staged_folder
from nightbench.settings.loading import Settings, keep_out_of_git

# Long enough for a cancelled run to delete its clusters and to cancel its jobs.
CLEAN_UP_S = 300.0

# -P keeps the current folder, which may hold packages named like ours, off the module path.
DAGSTER = [sys.executable, "-P", "-m", "dagster"]
_INSTANCE_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
run_monitoring:
  enabled: true
  cancel_timeout_seconds: 360
# A killed run stays STARTED, and would hold its place under any limit for good.
concurrency:
  runs:
    max_concurrent_runs: -1
"""


def dagster_environment(settings: Settings, home: Path) -> dict[str, str]:
    environment = {**os.environ, "NIGHTBENCH_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "1"}
    if settings.file:
        environment["NIGHTBENCH_CONFIG"] = str(settings.file)
    if not environment.get("DAGSTER_HOME"):
        environment["DAGSTER_HOME"] = str(_prepare_instance(home, environment))
    return environment


def _prepare_instance(home: Path, environment: dict[str, str]) -> Path:
    """Create the instance atomically. Dagster's own set-up breaks on a race or a kill."""
    instance = home / "dagster"
    if not instance.exists():
        with staged_folder(home, instance.name) as staging:
            (staging / "dagster.yaml").write_text(_INSTANCE_SETTINGS)
            with supervised(
                [*DAGSTER, "instance", "info"],
                env={**environment, "DAGSTER_HOME": str(staging)},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            ) as process:
                output, _ = process.communicate()
            if process.returncode:
                last_lines = output.decode(errors="replace").splitlines()[-5:]
                raise NightbenchError(
                    f"Dagster could not set itself up: {' '.join(last_lines)}",
                    path=home,
                    remedy="Check that this folder is writable and that its disk has room.",
                )
            with suppress(OSError):  # Another run was quicker.
                staging.rename(instance)
    return instance


_POLL_S = 0.2
_DAY_S = 86_400
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launched:
    run_id: str | None
    """This is None if Dagster stopped before any asset began."""
    succeeded: bool
    started_s: float
    log: Path

    def last_words(self) -> str:
        return log_tail(self.log).splitlines()[-1]


def launch(request: RunRequest, settings: Settings, home: Path) -> Launched:
    started_s = time.time()
    log = home / "logs" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.getpid()}.log"
    events_file = log.with_suffix(".events")
    log.parent.mkdir(parents=True, exist_ok=True)
    keep_out_of_git(home)
    _delete_older(log.parent, started_s - max(1.0, settings.artifacts.keep_days) * _DAY_S)
    events_file.touch()
    run_id = mistake = None
    with (
        progress("Running"),
        log.open("wb") as output,
        events_file.open("rb") as events,
        supervised(
            [sys.executable, "-P", "-m", "dagster_project.launch", request.model_dump_json()],
            grace_s=CLEAN_UP_S,
            env={**dagster_environment(settings, home), EVENTS_VARIABLE: str(events_file)},
            stdout=output,
            stderr=subprocess.STDOUT,
        ) as dagster,
    ):
        running = True
        while running:
            time.sleep(_POLL_S)
            running = dagster.poll() is None
            for event in read_new_events(events):
                if event.run_id is None:
                    mistake = event.message
                    continue
                run_id = run_id or event.run_id
                _log.log(event.level, "%s: %s", event.asset, event.message)
    events_file.unlink()
    if mistake:
        raise InputError(mistake)
    return Launched(run_id, dagster.returncode == 0, started_s, log)


def _delete_older(folder: Path, oldest_kept_s: float) -> None:
    for file in folder.iterdir():
        with suppress(OSError):  # Another run may be deleting it too.
            if file.stat().st_mtime < oldest_kept_s:
                file.unlink()
