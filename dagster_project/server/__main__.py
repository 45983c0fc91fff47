"""Starts and stops the server's parts. ``nightbench ui`` hands over to this, with its options."""

import os
import signal
import socket
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nightbench.cli.ui import Part, ServerRequest
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.atomic import write_json
from nightbench.history.rules import rules_of
from nightbench.render.addresses import login_token, make_server_folder
from nightbench.render.report.links import remember_ui
from nightbench.render.terminal import show, show_error, show_logs
from nightbench.runs import CODE_LOCATION
from nightbench.runtime.processes import describe_exit, supervised
from nightbench.runtime.staging import scratch_folder
from nightbench.settings.loading import home_folder, load_settings

_PYTHON = [sys.executable, "-P", "-m"]
_DAEMON_GRACE_S = 20.0
_POLL_S = 0.2
# A socket's whole path has at most 103 bytes on macOS, and Dagster's own names take 12.
_LONGEST_FOLDER = 90

Children = dict[str, subprocess.Popen[bytes]]


def serve(request: ServerRequest, home: Path) -> None:
    """Run the parts until we are interrupted or one of them ends."""
    parts = request.only or list(Part)
    children: Children = {}
    with ExitStack() as running:
        folder = make_server_folder(home)
        if not request.only:  # Only parts that are started apart must find each other.
            folder = running.enter_context(scratch_folder())
        code_socket, workspace = _write_workspace(folder)
        if Part.CODE in parts:
            children["code server"] = running.enter_context(_code_server(code_socket))
        _wait_until(lambda: _is_listening(code_socket), children)
        if Part.DAEMON in parts:
            daemon = [*_PYTHON, "dagster._daemon", "run", "--workspace", str(workspace)]
            daemon += ["--log-level", "info" if request.only else "warning"]
            children["daemon"] = running.enter_context(supervised(daemon, grace_s=_DAEMON_GRACE_S))
        if request.listener is None:
            _wait_until(lambda: False, children)
            return
        listener = socket.socket(fileno=request.listener)
        listener.set_inheritable(False)
        web = running.enter_context(_web_server(listener, workspace, home))
        _announce(listener.getsockname()[1], home, with_token=not request.only)
        _wait_until(lambda: not web.is_alive(), children)
        raise NightbenchError("the web server stopped", remedy="Its last messages say why.")


def _write_workspace(folder: Path) -> tuple[Path, Path]:
    """Return the code server's socket, and a workspace file that names it."""
    if len(bytes(folder)) > _LONGEST_FOLDER:
        remedy = "Choose a shorter TMPDIR or, with --only, a shorter NIGHTBENCH_HOME."
        raise InputError("this path is too long for a socket", path=folder, remedy=remedy)
    code_socket, workspace = folder / "code", folder / "workspace.yaml"
    location = {"socket": str(code_socket), "location_name": CODE_LOCATION}
    write_json(workspace, {"load_from": [{"grpc_server": location}]})
    return code_socket, workspace


@contextmanager
def _code_server(code_socket: Path) -> Iterator[subprocess.Popen[bytes]]:
    if _is_listening(code_socket):
        raise InputError("a code server runs already", path=code_socket, remedy="Stop it first.")
    for stale in filter(Path.is_socket, code_socket.parent.iterdir()):
        stale.unlink()
    with supervised([*_PYTHON, "dagster_project.server.code", code_socket]) as server:
        from dagster_project.server.code import cancel_runs  # Dagster loads while the child starts.

        try:
            yield server
        finally:
            cancel_runs(code_socket)


@contextmanager
def _web_server(listener: socket.socket, workspace: Path, home: Path) -> Iterator[threading.Thread]:
    import uvicorn

    from dagster_project.server.web import web_app
    from nightbench.render.report.page import refresh_report

    settings = load_settings()
    remember_ui(home, listener.getsockname()[1])
    refresh_report(home, rules_of(settings), settings.report)
    with web_app(workspace, home, settings.report.dagster_url) as app:
        # A log of requests would hold the token. The login needs the peer's true address.
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, proxy_headers=False, lifespan="off"
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield thread
        finally:
            server.should_exit = server.force_exit = True
            thread.join(5)


def _announce(port: int, home: Path, with_token: bool) -> None:
    if not with_token:  # A service's output is a log.
        show(f"The UI is on port {port}. `nightbench ui --address` prints the address to log in.")
        return
    if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
        os.fchmod(sys.stdout.fileno(), 0o600)  # Other users must not read the token there.
    show(f"The Dagster UI is at http://127.0.0.1:{port}/?token={login_token(home)}")
    show("Whoever has that address can run code as you. Ctrl-C stops the UI and cancels its runs.")


def _wait_until(condition: Callable[[], bool], children: Children) -> None:
    while not condition():
        for name, child in children.items():
            if child.poll() is not None:
                problem = f"Dagster's {name} {describe_exit(child.returncode)}"
                raise NightbenchError(problem, remedy="Its last messages say why.")
        time.sleep(_POLL_S)


def _is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


def _stop_on_signals() -> None:
    def stop(number: int, frame: object) -> None:
        # Only a second Ctrl-C cuts the clean-up short. A closing terminal sends SIGHUP twice.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, stop)


if __name__ == "__main__":
    _stop_on_signals()
    show_logs()
    try:
        serve(ServerRequest.model_validate_json(sys.argv[1]), home_folder())
    except KeyboardInterrupt:
        pass
    except (NightbenchError, OSError) as error:
        show_error(describe(error))
        sys.exit(error.exit_code if isinstance(error, NightbenchError) else 1)
