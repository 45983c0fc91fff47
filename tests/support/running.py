"""Runs the product as a user does."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

from nightbench.cli.app import run_command
from nightbench.settings.loading import Settings, home_folder
from tests.support.services import REPOSITORY, require_service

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


def nightbench(*arguments, expect=0, cwd=".", env=None, input=""):
    """Run a command in this process. It must exit with ``expect`` and print no traceback."""
    _require_services(arguments)
    command = ["nightbench", *map(str, arguments)]
    with (
        chdir(cwd),
        patch.dict(os.environ, env or {}, clear=env is not None),
        patch.object(sys, "argv", command),
        _restored_process_state(),
        _redirected("stdin", input),
        _redirected("stdout") as stdout,
        _redirected("stderr") as stderr,
    ):
        returncode = 0
        try:
            run_command()
        except SystemExit as stop:
            returncode = stop.code or 0
        done = subprocess.CompletedProcess(command, returncode, stdout(), stderr())
    return _checked(done, expect)


def nightbench_process(*arguments, expect=0, **options):
    """Run a command in a new process, with the options of ``subprocess.run``.

    Use it to test signals, resource limits, imports, encodings, or a package on PYTHONPATH.
    """
    _require_services(arguments)
    command = [*NIGHTBENCH, *map(str, arguments)]
    return _checked(subprocess.run(command, capture_output=True, text=True, **options), expect)


def _require_services(arguments):
    if arguments[:1] in [("run",), ("ui",), ("doctor",)]:
        require_service("Dagster")


def _checked(done, expect):
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


@contextmanager
def _redirected(name, text=""):
    """Point a standard stream, and that of child processes, at a file. Yield a reader of it."""
    descriptor = ["stdin", "stdout", "stderr"].index(name)
    with tempfile.NamedTemporaryFile() as file, ExitStack() as stack:
        path = Path(file.name)
        path.write_text(text)
        stream = stack.enter_context(path.open("a" if descriptor else "r", buffering=1))
        original = os.dup(descriptor)
        stack.callback(os.close, original)
        stack.callback(os.dup2, original, descriptor)
        os.dup2(stream.fileno(), descriptor)
        stack.enter_context(patch.object(sys, name, stream))

        def read():
            stream.flush()
            return path.read_text()

        yield read


@contextmanager
def _restored_process_state():
    """Undo what a command does to its process: signals, logging and imports of the user's code."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    logger, modules = logging.getLogger("nightbench"), set(sys.modules)
    level, installed = logger.level, (str(REPOSITORY), *filter(os.path.isabs, sys.path))
    try:
        with (
            patch.object(sys, "path", list(sys.path)),
            patch.multiple(logger, handlers=[], propagate=True),
        ):
            yield
    finally:
        logger.setLevel(level)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for name in set(sys.modules) - modules:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if file and Path(file).is_absolute() and not file.startswith(installed):
                del sys.modules[name]


def materialize(assets, settings=None, resources=None, **options):
    """Materialize the named assets in this process. ``settings`` is shaped like the TOML file."""
    require_service("Dagster")
    import dagster as dg

    from dagster_project.build import build_definitions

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
