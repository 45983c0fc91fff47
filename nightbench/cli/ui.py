"""``nightbench ui``."""

import errno
import os
import socket
import sys
from enum import StrEnum
from typing import Annotated

import typer
from pydantic import BaseModel

from nightbench.errors import InputError
from nightbench.options import ConfigOption
from nightbench.render.terminal import show

app = typer.Typer()


class Part(StrEnum):
    CODE = "code"
    DAEMON = "daemon"
    WEB = "web"


class ServerRequest(BaseModel):
    """What this command hands to ``dagster_project.server``."""

    only: list[Part]
    listener: int | None
    """The file descriptor of the web server's socket, if that part runs."""


@app.command()
def ui(
    config: ConfigOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port.")] = 3000,
    host: Annotated[
        str,
        typer.Option(help="The IPv4 address to listen on. Nothing is encrypted: keep to loopback."),
    ] = "127.0.0.1",
    only: Annotated[
        list[Part] | None,
        typer.Option(
            help="Run this part as a service, and print no token. May be repeated. "
            "The parts find each other in NIGHTBENCH_HOME."
        ),
    ] = None,
    address: Annotated[
        bool, typer.Option("--address", help="Print the address to log in, and exit.")
    ] = False,
) -> None:
    """Serve the Dagster UI and the report behind a login, and run the schedule, until Ctrl-C."""
    from nightbench.cli.launcher import dagster_environment
    from nightbench.render.addresses import login_url
    from nightbench.settings.loading import home_folder, keep_out_of_git, load_settings

    settings, home = load_settings(config), home_folder()
    if address:
        show(login_url(home, settings.report))
        return
    listener = _listen(host, port) if not only or Part.WEB in only else None
    keep_out_of_git(home)
    environment = dagster_environment(settings, home)
    request = ServerRequest(only=only or [], listener=listener)
    command = [sys.executable, "-P", "-m", "dagster_project.server", request.model_dump_json()]
    os.execve(sys.executable, command, environment)


def _listen(host: str, port: int) -> int:
    """Take the port now, so that the token is never printed with the port of another program."""
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(
                f"port {port} is in use", remedy="Choose another with --port."
            ) from None
        problem = f"cannot listen on {host}:{port}: {error.strerror}"
        raise InputError(problem, remedy="Choose another --host or --port.") from None
    listener.set_inheritable(True)
    return listener.detach()
