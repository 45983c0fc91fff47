"""The fork server. It imports what a benchmark needs, and forks a child that runs it.

Orders and replies are lines of JSON on two pipes. One child runs at a time, and uses the server's
pipes. Where forking is unsound, the server runs the benchmark itself and then exits. A process
that fails prints why and exits, so errors and crashes are reported in one way.
"""

from __future__ import annotations

import atexit
import gc
import importlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from . import loading, process
from .calling import prepared_by
from .session import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

_OWN_FOLDER = Path(__file__).resolve().parent


class Server:
    """What an adapter uses to serve benchmarks. See ``nightbench.runtime.plugin``."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.scratch = Path(options["scratch"])
        self.plugin = options["plugin"] and loading.load_script(options["plugin"]["script"])
        self.is_child = False
        self._orders, self._replies = options["pipes"]
        for pipe in options["pipes"]:
            os.set_inheritable(pipe, False)
        self._unread = b""
        self._own_files = process.open_files()
        self._module_count = 0
        self._request: dict[str, Any] = {}
        self._session: Session | None = None
        self._has_forked = False

    def serve(self, handle: Callable[[dict[str, Any]], str | None]) -> None:
        """Call ``handle`` with each request. It returns the reason if the benchmark is skipped."""
        while order := self.receive():
            if order["order"] != "start":
                continue  # It was meant for a child that has died.
            self._request, self._has_forked = order, False
            try:
                reason = handle(order)
                if not self._has_forked:
                    self._conclude(reason)
            except BaseException as error:
                _print_error(error)
                if not self.is_child:
                    raise SystemExit(1) from None
                process.leave(1)
            if self.is_child:
                process.leave(0)
            if self._session:
                return

    def fork(self) -> bool:
        """Return True in the process that is to run the benchmark, and False once that is done."""
        memory = process.memory()
        if self.options["may_fork"] and self._is_safe_to_fork():
            random = sys.modules.get("random")
            state = random.getstate() if random and hasattr(random, "getstate") else None
            process.flush()
            if child := os.fork():
                self._has_forked, self._unread = True, b""
                self.send({"exit": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])})
                return False
            self.is_child = True
            atexit._clear()
            if random and state:  # Python reseeds in a child, which would undo a seed at import.
                random.setstate(state)
        self.send({"pid": os.getpid(), "forked": self.is_child, "resident": memory.get("VmRSS", 0)})
        self.receive()
        self._session = Session(self, self._request, memory if self.is_child else {})
        return True

    def measure(self, function: Any, *arguments: Any, **options: Any) -> Any:
        """Hand the benchmark's function to Nightbench. See ``Session.measure``."""
        assert self._session
        return self._session.measure(function, *arguments, **options)

    def send(self, reply: dict[str, Any]) -> None:
        # The first line break ends whatever a killed child had begun to write.
        data = b"\n%s\n" % json.dumps(reply).encode()
        while data:
            data = data[os.write(self._replies, data) :]

    def receive(self) -> dict[str, Any]:
        """Return the next order, or an empty one if there will be no more."""
        while b"\n" not in self._unread:
            if not (data := os.read(self._orders, 2**16)):
                return {}
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return dict(json.loads(line))

    def _is_safe_to_fork(self) -> bool:
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            gc.collect()  # Or every child would pay for the collection that the imports are due.
        return process.is_safe_to_fork(self._own_files)

    def _conclude(self, reason: str | None) -> None:
        if self._session and self._session.has_measured:
            if self.options["revision"]:
                loading.refuse_strays(*map(Path, self.options["revision"]))
            self.send({"done": self._session.summary()})
        elif reason:
            self.send({"skipped": reason})
        else:
            raise RuntimeError("the benchmark measured nothing")


def main(given: str, search_path: list[str]) -> NoReturn:
    code = 0
    try:
        _run(json.loads(given), search_path)
    except SystemExit as error:
        code = error.code if isinstance(error.code, int) else _print_error(error)
    except BaseException as error:
        code = _print_error(error)
    process.leave(code)


def _run(options: dict[str, Any], search_path: list[str]) -> None:
    if options["bytecode"]:
        loading.cache_bytecode(Path(options["revision"][1]), options["bytecode"])
    server = Server(options)
    plugin, adapter = options["plugin"], options["adapter"]
    if hasattr(server.plugin, "start"):
        server.plugin.start(plugin["options"])
    script = adapter and _load_adapter(Path(adapter["script"]))
    others = [entry for entry in search_path if Path(entry).resolve() != _OWN_FOLDER]
    sys.path[:] = [str(Path.cwd()), str(Path.cwd() / "src"), *others]
    if options["asks"]:
        places = {key: options[key] for key in ("scratch", "revision", "bytecode")}
        server.send({"answer": script.answer(adapter["options"] | places)})
    elif script:
        script.serve(adapter["options"], server)
    else:
        server.serve(lambda request: _run_function(request, server))


def _load_adapter(script: Path) -> Any:
    if script.resolve().parent == _OWN_FOLDER:
        return importlib.import_module(f"{__package__}.{script.stem}")
    return loading.load_script(script)


def _run_function(request: dict[str, Any], server: Server) -> None:
    function = loading.load(request["function"])
    setup = request["setup"] and loading.load(request["setup"])
    parameters = request["parameters"]
    for_setup = loading.accepted(setup, parameters) if setup else {}
    if for_setup:
        # A parameter that only the set-up takes is no error; one that neither takes is.
        unwanted = for_setup.keys() - loading.accepted(function, parameters).keys()
        parameters = {name: value for name, value in parameters.items() if name not in unwanted}
    if request.get("only_check"):
        if setup:
            loading.check_call(setup, [0], for_setup)
        loading.check_call(function, [0, 1] if setup else [0], parameters)
        function, setup, parameters = object, None, {}
    if server.fork():
        prepared = prepared_by(setup, for_setup) if setup else None
        server.measure(function, [] if prepared is None else [prepared], parameters)


def _print_error(error: BaseException) -> int:
    """Print the error with the innermost line of the user's own code. Return the exit code."""
    libraries = (str(Path(os.__file__).parent), str(Path(__file__).parent), "<")
    place, entry = "", error.__traceback__
    while entry:
        file = entry.tb_frame.f_code.co_filename
        if not file.startswith(libraries) and "site-packages" not in file:
            with suppress(OSError):  # The current folder may be gone.
                file = os.path.relpath(file)
            place = f" ({file}, line {entry.tb_lineno})"
        entry = entry.tb_next
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, SystemExit):
        text = f"it called sys.exit({error.code!r}) instead of returning"
    process.flush()
    os.write(2, f"{text}{place}\n".encode(errors="replace"))
    return 1
