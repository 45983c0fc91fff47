"""Runs the product as a user does."""

import subprocess
import sys

import dagster as dg

from dagster_project.build import build_definitions
from nightbench.settings.loading import Settings, home_folder
from tests.support.services import require_service

NIGHTBENCH = [sys.executable, "-P", "-m", "nightbench"]
DAGSTER = [sys.executable, "-P", "-m", "dagster"]
SMALL_NIGHT = """
[reward]
n = 4
repeats = 1
[graphs]
num_random = 8
[cells]
recipe_repeats = 1
worker_cores = [1]
rows = [1000, 2000]
[trials]
n_max = 8
"""


def nightbench(*arguments, expect=0, **options):
    """Run a command. It must exit with ``expect`` and print no traceback."""
    if arguments[:1] in [("run",), ("ui",), ("doctor",)]:
        require_service("Dagster")
    done = subprocess.run(
        [*NIGHTBENCH, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def materialize(assets, settings=None, resources=None, **options):
    """Materialize the named assets in this process. ``settings`` is shaped like the TOML file."""
    require_service("Dagster")
    definitions = build_definitions(
        Settings.model_validate(settings or {}), home_folder(), resources
    )
    job = definitions.resolve_implicit_global_asset_job_def()
    return job.execute_in_process(asset_selection=[dg.AssetKey(name) for name in assets], **options)


def metadata_of(result, asset):
    """The values of an asset's metadata in the result of ``materialize``."""
    (materialization,) = result.asset_materializations_for_node(asset)
    return {key: entry.value for key, entry in materialization.metadata.items()}


def build_wheel(source, folder):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    subprocess.run([*build, source], check=True)
    (built,) = folder.glob("*.whl")
    return built
