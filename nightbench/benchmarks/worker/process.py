"""What a worker finds out about its own process, and how that process ends."""

from __future__ import annotations

import atexit
import os
import resource
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_HARMLESS_FILES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty", "/proc/")
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel")
_WRITING_EVENTS = {"os.mkdir": 0, "os.rename": 1, "os.link": 1, "os.symlink": 1, "os.remove": 0}
_NETWORK_EVENTS = ("socket.bind", "socket.connect", "socket.sendto")
_PROCESS_EVENTS = ("subprocess.Popen", "os.fork", "os.system", "os.posix_spawn")


def open_files() -> dict[str, str]:
    """Return what each file descriptor leads to. Without /proc, nothing is known."""
    files = {}
    with suppress(OSError):
        for descriptor in os.listdir("/proc/self/fd"):  # noqa: PTH208
            with suppress(OSError):
                files[descriptor] = os.readlink(f"/proc/self/fd/{descriptor}")  # noqa: PTH115
    return files


def is_safe_to_fork(own_files: dict[str, str]) -> bool:
    """True unless a child would lack a thread, or share a connection, a file, a GPU or a pool."""
    opened = set(open_files().values()) - set(own_files.values())
    if not own_files or has_children() or any(not f.startswith(_HARMLESS_FILES) for f in opened):
        return False
    threading = sys.modules.get("threading")
    if threading and threading.active_count() > 1:
        return False
    if _thread_count() > 1:  # OpenBLAS, for one, ends its threads before a fork.
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
    return _thread_count() == 1


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def memory() -> dict[str, int]:
    """Return the sizes that Linux lists for this process, in bytes."""
    with suppress(OSError), open("/proc/self/status", "rb") as file:  # noqa: PTH123
        lines = [line.split() for line in file if line.endswith(b" kB\n")]
        return {words[0][:-1].decode(): int(words[1]) * 1024 for words in lines}
    return {}


def peak_memory(server: dict[str, int]) -> int:
    """Return the peak that this process would have had without the fork from ``server``."""
    own = memory()
    # The system's own figure includes the memory of whoever started the process.
    peak = own.get("VmHWM") or _peak_of(resource.RUSAGE_SELF)
    # A child maps the libraries' pages only as it uses them again.
    peak += max(0, server.get("RssFile", 0) - own.get("RssFile", 0))
    return max(peak, server.get("VmHWM", 0), _peak_of(resource.RUSAGE_CHILDREN))


class Footprint:
    """Records what a benchmark uses that another might use too. It slows the process for good."""

    def __init__(self) -> None:
        self.starts_processes = False
        self._uses_network = self._takes_locks = False
        self._written: set[str] = set()
        sys.addaudithook(self._note)

    def summary(self) -> dict[str, Any]:
        # Native code raises no events, but what it keeps open can be seen.
        files = open_files()
        for descriptor, target in files.items():
            link = f"/proc/self/fd/{descriptor}"
            with suppress(OSError):
                if target.startswith("socket:"):
                    protocol = os.getxattr(link, "system.sockprotoname")
                    self._uses_network |= protocol.startswith((b"TCP", b"UDP"))
                elif target.startswith("/") and os.lstat(link).st_mode & 0o200:
                    self._note_write(target)
        return {
            "uses_network": self._uses_network,
            "uses_gpu": any(target.startswith(_GPU_DEVICES) for target in files.values()),
            "takes_locks": self._takes_locks,
            "has_processes": self.starts_processes or has_children(),
            "written": sorted(self._written),
        }

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self._note_write(arguments[0])
        elif event in _WRITING_EVENTS:
            # With a folder's descriptor, as in rmtree, the name says nothing.
            if arguments[-1] == -1:
                self._note_write(arguments[_WRITING_EVENTS[event]])
        elif event == "sqlite3.connect":
            self._note_write(arguments[0])
        elif event in _NETWORK_EVENTS:
            self._uses_network = True
        elif event in _PROCESS_EVENTS:
            self.starts_processes = True
        elif event in ("fcntl.flock", "fcntl.lockf"):
            self._takes_locks = True

    def _note_write(self, path: Any) -> None:
        with suppress(TypeError, OSError):  # A descriptor, or no current folder.
            name = os.fsdecode(path)
            is_nothing = name in ("", ":memory:") or name.endswith(" (deleted)")
            if not (is_nothing or name.startswith(_HARMLESS_FILES) or "__pycache__" in name):
                self._written.add(os.path.abspath(name))  # noqa: PTH100


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def leave(code: int) -> NoReturn:
    """Clean up as Python does at its exit, but wait for no thread that a benchmark left running."""
    try:
        for end_pools in reversed(getattr(sys.modules.get("threading"), "_threading_atexits", [])):
            end_pools()
        atexit._run_exitfuncs()
        flush()
    finally:
        os._exit(code)


def _thread_count() -> int:
    return len(os.listdir("/proc/self/task"))  # noqa: PTH208


def _peak_of(who: int) -> int:
    return resource.getrusage(who).ru_maxrss * _MAXRSS_UNIT_BYTES
