"""``nightbench ui``."""

import socket
import time
from pathlib import Path
from typing import Annotated

import typer

import nightbench
from nightbench.errors import InputError
from nightbench.formats.atomic import write_json
from nightbench.options import ConfigOption
from nightbench.render.terminal import show
from nightbench.runs import CODE_LOCATION
from nightbench.settings.loading import Settings

app = typer.Typer()

_LOOPBACK = "127.0.0.1"
_SHUTDOWN_S = 20.0


@app.command()
def ui(
    config: ConfigOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on loopback.")] = 3000,
) -> None:
    """Serve the Dagster UI, and run the nightly schedule, until Ctrl-C."""
    from nightbench.cli.launcher import DAGSTER, dagster_environment
    from nightbench.runtime.processes import supervised
    from nightbench.settings.loading import home_folder, load_settings

    settings = load_settings(config)
    if _is_listening(port):
        raise InputError(f"port {port} is in use", remedy="Choose another with --port.")
    home = home_folder()
    environment = dagster_environment(settings, home)
    workspace = _write_workspace(home)
    command = [*DAGSTER, "dev", "--host", _LOOPBACK, "--port", str(port), "--workspace", workspace]
    command += ["--log-level", "warning"]
    with supervised(command, grace_s=_SHUTDOWN_S, env=environment) as server:
        while server.poll() is None and not _is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            _link_the_report_to(port, settings, home)
            show(f"The Dagster UI is at http://{_LOOPBACK}:{port}. Ctrl-C stops it.")
        raise typer.Exit(1 if server.wait() else 0)


def _link_the_report_to(port: int, settings: Settings, home: Path) -> None:
    from nightbench.history.rules import rules_of
    from nightbench.render.report.links import remember_ui
    from nightbench.render.report.page import refresh_report

    remember_ui(home, port)
    refresh_report(home, rules_of(settings), settings.report)


def _write_workspace(home: Path) -> str:
    # With this working folder, the team's own assets/ or resources/ cannot shadow ours.
    location = {
        "module_name": "dagster_project.definitions",
        "working_directory": str(Path(nightbench.__path__[0]).parent),
        "location_name": CODE_LOCATION,
    }
    write_json(file := home / "workspace.yaml", {"load_from": [{"python_module": location}]})
    return str(file)


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((_LOOPBACK, port)) == 0
