"""Reports to the shard's ``Recorder`` what only a worker's Python can see.

That is the names that it imports, and the variables and paths that the team's code asks about.
Where system calls cannot be traced, it also reports the files that Python opens, and anything that
could open others unseen.
"""

import json
import os
import socket
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import FrameType
from typing import Any

from nightbench.trials.sources.libraries import ABSENT, is_installed
from nightbench.trials.sources.model import Kind, describe_lookup
from nightbench.trials.sources.recorder import absolute_path
from nightbench.trials.sources.system_calls import start_tracing

# These say where a trial runs, or Nightbench sets them.
_IGNORED_VARIABLES = (
    *("SLURM", "NIGHTBENCH_GUARD", "HOSTNAME", "TMPDIR", "PWD", "CUDA_VISIBLE_DEVICES"),
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYTHONHASHSEED"),
)
_VARIABLE_FUNCTIONS = {"get", "getenv", "setdefault", "__contains__"}
_PATH_MODULES = {"pathlib", "genericpath", "glob"}
_UNSEEN_WORK = {
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"], "a program"),
    "sqlite3.connect": "SQLite",
    "socket.connect": "a connection",
}
# The compiled code of these opens files only through Python.
_PLAIN_PACKAGES = {"numpy", "scipy"}
_STANDARD_EXTENSIONS = f"{sysconfig.get_path('stdlib')}/lib-dynload"


class Observer:
    """Watches the rest of a worker's life. A report names a method of ``Recorder``."""

    def __init__(self, channel: socket.socket, own_package: str, *, trace: bool) -> None:
        self._channel, self._own_package = channel, own_package
        self._pid = os.getpid()
        self._reported: set[tuple[object, ...]] = set()
        self.lookups: dict[str, str] = {}
        """The answers that the team's code got about paths, since ``report_lookups``."""
        listener = start_tracing() if trace else None
        self._is_traced = listener is not None
        if listener is not None:
            socket.send_fds(channel, [b"listener"], [listener])
            os.close(listener)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)
        self._watch_lookups()
        self._watch_variables()

    def report(self, *message: object) -> None:
        """Wait until the shard's process has recorded the message."""
        self._channel.send(json.dumps(message).encode())
        self._channel.recv(1)

    def report_lookups(self) -> None:
        while self.lookups:
            self._report_once("looked_up", *self.lookups.popitem())

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Note an import, also one that will fail, and leave it to the other finders."""
        if path is None and name not in sys.stdlib_module_names and name.isidentifier():
            self._report_once("named", Kind.LIBRARY, name)

    def imported(self, file: Path) -> None:
        if not self._is_traced and file.suffix != ".py":
            self.report("opened", str(file.absolute()), os.O_RDONLY)
            if not (_PLAIN_PACKAGES & set(file.parts) or file.is_relative_to(_STANDARD_EXTENSIONS)):
                self._untraced("compiled code")

    def _report_once(self, *message: object) -> None:
        if message not in self._reported:
            self._reported.add(message)
            self.report(*message)

    def _untraced(self, what: str) -> None:
        self._report_once("unknown", f"{what}, whose files could not be traced")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.listdir", "os.scandir"):
            is_import = "importlib" in sys._getframe(1).f_code.co_filename
            if not is_import and (path := _absolute(arguments[0] or ".")):
                self.report("listed", path)
        elif event == "os.remove":
            self.lookups.pop(_absolute(arguments[0]), None)
        elif self._is_traced:
            return
        elif event == "open" and (path := _absolute(arguments[0])):
            self.report("opened", path, arguments[2])
        elif event == "os.rename" and (path := _absolute(arguments[1])):
            self.report("created", path)
        elif event == "os.mkdir" and (path := _absolute(arguments[0])):
            self.report("made_folder", path)
        elif event in _UNSEEN_WORK:
            self._untraced(_UNSEEN_WORK[event])
        elif event == "ctypes.dlopen" and arguments[0]:
            self._untraced("compiled code")

    def _is_team(self, frame: FrameType) -> bool:
        return _package(frame) == self._own_package or not is_installed(frame.f_code.co_filename)

    def _watch_lookups(self) -> None:
        original = os.stat

        @wraps(original)
        def stat(path: Any, **options: Any) -> os.stat_result:
            frame, answer = sys._getframe(1), ABSENT
            while frame.f_back and _package(frame) in _PATH_MODULES:
                frame = frame.f_back
            try:
                answer = describe_lookup(status := original(path, **options))
                return status
            finally:
                if self._is_team(frame) and (name := _absolute(path)):
                    self._looked_up(name, answer)

        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            functions.add(stat)
        os.stat = stat

    def _looked_up(self, path: str, answer: str) -> None:
        if ("looked_up", path, answer) not in self._reported:
            self.lookups[path] = answer
            if os.getpid() != self._pid:  # A process that a trial forked has no later chance.
                self.report_lookups()

    def _watch_variables(self) -> None:
        observer, being_copied = self, deque[str]()

        class Environment(os._Environ[str]):
            def __iter__(self) -> Iterator[str]:
                being_copied.clear()
                being_copied.extend(super().__iter__())
                return super().__iter__()

            def __getitem__(self, name: str) -> str:
                # A copy for a child process reads every variable in order, and uses few.
                if being_copied and being_copied[0] == name:
                    being_copied.popleft()
                    return super().__getitem__(name)
                being_copied.clear()
                frame = sys._getframe(1)
                while frame.f_back and frame.f_code.co_name in _VARIABLE_FUNCTIONS:
                    frame = frame.f_back
                if observer._is_team(frame) and not str(name).startswith(_IGNORED_VARIABLES):
                    observer._report_once("named", Kind.VARIABLE, str(name))
                return super().__getitem__(name)

        os.environ.__class__ = Environment


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _absolute(path: Any) -> str:
    """The absolute form of a path, or "" for a file descriptor."""
    with suppress(TypeError, ValueError, OSError):
        return absolute_path(os.fsdecode(path), str(Path.cwd()))
    return ""
