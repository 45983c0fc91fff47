"""How the command line starts Dagster: its environment and its instance."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from nightbench.errors import NightbenchError
from nightbench.runtime.processes import supervised
from nightbench.runtime.staging import staged_folder
from nightbench.settings.loading import Settings

# Long enough for a cancelled run to delete its clusters and to cancel its jobs.
CLEAN_UP_S = 300.0

# -P keeps the current folder, which may have its own assets/ or resources/, off the path.
# The warning advises `dg dev`, which needs a checkout and so is of no use to our users.
DAGSTER = [sys.executable, "-P", "-W", "ignore:Function `dev_command`", "-m", "dagster"]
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
