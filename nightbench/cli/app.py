"""Assembles the commands, and turns an error into one message and an exit code."""

import signal
import sys
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import typer
from typer.core import TyperGroup

from nightbench.cli import backfill, compare, doctor, init, investigate, profile, report, run, ui
from nightbench.cli.history import commands as history
from nightbench.errors import NightbenchError, describe
from nightbench.render.terminal import show_error, show_logs
from nightbench.settings.loading import home_folder, keep_out_of_git
from nightbench.workloads.registry import installed_workloads, known_workloads

_PLAIN: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}


class _WithWorkloads(TyperGroup):
    """A group that imports a workload's commands only when they are asked for."""

    def list_commands(self, ctx: Any) -> list[str]:
        workloads = [name for name, item in installed_workloads().items() if item.commands]
        return [*super().list_commands(ctx), *workloads]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if command := super().get_command(ctx, cmd_name):
            return command
        workload = known_workloads().get(cmd_name)
        if not (workload and workload.commands):
            return None
        workload.require_installed()
        parent = typer.Typer(**_PLAIN)
        parent.add_typer(resolve_name(workload.commands), name=cmd_name, no_args_is_help=True)
        return typer.main.get_group(parent).commands[cmd_name]


app = typer.Typer(
    cls=_WithWorkloads,
    help="Runs your benchmarks every night, keeps the numbers, and says what got slower.",
    no_args_is_help=True,
    **_PLAIN,
)
for commands in (run, ui, init, doctor, report, compare, profile, investigate, backfill):
    app.add_typer(commands.app)
app.add_typer(history.app, name="history", no_args_is_help=True)


def run_command() -> None:
    # Being told to stop runs the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    show_logs()
    try:
        app(prog_name="nightbench")
    except (NightbenchError, OSError) as error:
        show_error(describe(error))
        sys.exit(error.exit_code if isinstance(error, NightbenchError) else 1)
    finally:
        with suppress(OSError):  # The home may be read-only.
            if home_folder().is_dir():
                keep_out_of_git(home_folder())
