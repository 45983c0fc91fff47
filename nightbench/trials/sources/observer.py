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
from collections.abc import Callable, Iterator, Sequence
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
_PATH_MODULES = {"pathlib", "genericpath", "posixpath", "glob"}
_TIMES = {"st_mtime", "st_mtime_ns", "st_ctime", "st_ctime_ns"}
_OPTION_SUPPORT = (
    *(os.supports_fd, os.supports_dir_fd),
    *(os.supports_follow_symlinks, os.supports_effective_ids),
)
_unwatched_stat = os.stat
_MAX_PATH_LENGTH = 4096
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
        elif not self._is_traced:
            self._audit_untraced(event, arguments)

    def _audit_untraced(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Report what the traced system calls would otherwise show."""
        if event == "open":
            self._report_path("opened", arguments[0], arguments[2])
        elif event == "os.link":
            self._report_path("opened", arguments[0], os.O_RDONLY)
        elif event == "os.rename":
            self._report_path("created", arguments[1])
        elif event == "os.mkdir":
            self._report_path("made", arguments[0])
        elif event == "os.symlink":
            self._report_path("made", arguments[1])
        elif event == "os.chdir":
            self._report_path("resolved", arguments[0])
        elif event in _UNSEEN_WORK:
            self._untraced(_UNSEEN_WORK[event])
        elif event == "ctypes.dlopen" and arguments[0]:
            self._untraced("compiled code")

    def _is_team(self, frame: FrameType) -> bool:
        return _package(frame) == self._own_package or not is_installed(frame.f_code.co_filename)

    def _watch_lookups(self) -> None:
        names = ["stat", "lstat", "access"] + ["readlink"] * (not self._is_traced)
        for name in names:
            original = getattr(os, name)
            setattr(os, name, watched := self._watched(original))
            for functions in _OPTION_SUPPORT:
                if original in functions:
                    functions.add(watched)

    def _watched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def watched(path: Any, *arguments: Any, **options: Any) -> Any:
            if options.get("dir_fd") is None:
                if function.__name__ == "readlink":
                    self._report_path("resolved", path)
                else:
                    self._asked_about(path, sys._getframe(1))
            return function(path, *arguments, **options)

        return watched

    def _asked_about(self, path: Any, frame: FrameType) -> None:
        """Record what the team's code or a glob learns of a path, and what a library misses."""
        frames = [frame]
        while frame.f_back and _package(frame) in _PATH_MODULES:
            frames.append(frame := frame.f_back)
        is_team = self._is_team(frame)
        if (_package(frame) == "nightbench" and not is_team) or not (name := _absolute(path)):
            return
        status = _status(name)
        if is_team or "glob" in map(_package, frames):
            self._looked_up(name, describe_lookup(status) if status else ABSENT)
        elif not status:
            # Libraries also try addresses as paths. Only the first missing part is kept.
            while not _status(folder := str(Path(name).parent)):
                name = folder
            self._looked_up(name, ABSENT)
        if is_team and status and any(_TIMES.intersection(f.f_code.co_names) for f in frames):
            self._report_once("looked_up", name, str(status.st_mtime_ns), Kind.TIME)

    def _report_path(self, method: str, path: Any, *details: object) -> None:
        if name := _absolute(path):
            self.report(method, name, *details)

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


def _status(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return _unwatched_stat(path)
    return None


def _absolute(path: Any) -> str:
    """The absolute form of a path, or "" for a file descriptor or text that cannot be a path."""
    with suppress(TypeError, ValueError, OSError):
        if len(text := os.fsdecode(path)) <= _MAX_PATH_LENGTH and "\0" not in text:
            return absolute_path(text, str(Path.cwd()))
    return ""
