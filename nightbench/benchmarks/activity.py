"""Watches what the processes of one command do: run, wait for a core, or wait for something else.

Linux counts each thread's wait for a core, but forgets it when the thread ends, and a virtual
machine's stolen time is in no count. So the threads' states are sampled instead. Work that never
blocks then reads as exactly that, however busy the machine is.
"""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nightbench.runtime.processes import Mark

_LOOKS_PER_LISTING = 4
_NETWORK_PROTOCOLS = (b"TCP", b"UDP")
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel")
_NOT_FILES = ("/dev/null", "/dev/zero", "/dev/tty", "/dev/pts/", "/proc/")


@dataclass(frozen=True)
class Activity:
    blocked_s: float
    """While no thread ran or was ready to: sleeps, locks, the disk, a server."""
    ready_s: float
    """While some thread ran or waited for a core."""
    gap_s: float
    """The time between the two looks around a typical moment. A shorter wait may go unseen."""
    cpu_s: float
    """What the threads were seen to use. The last moments of one that ended are missing."""
    overlap_s: float
    """CPU time that further cores would take off the clock."""
    mean_runnable: float
    uses_network: bool
    uses_gpu: bool
    written: frozenset[str]


@cache
def can_watch() -> bool:
    return Mark.is_supported() and _read("/proc/self/schedstat") != b""


def running_processes() -> set[str]:
    with suppress(OSError):
        return set(filter(str.isdigit, os.listdir("/proc")))  # noqa: PTH208
    return set()


class Tracker:
    def __init__(self, mark: Mark, strangers: set[str], *, reads_files: bool) -> None:
        """``strangers`` are processes that ran before the command did."""
        self._mark, self._listed, self._reads_files = mark, set(strangers), reads_files
        self._processes: list[str] = []
        self._threads: dict[str, float] = {}
        """The folder of each under /proc, oldest first, and its CPU time when last seen."""
        self._episode: dict[str, float] = {}
        """The CPU time of each thread since several have been runnable at once."""
        self._runnable: list[str] = []
        self._looks = self._runnable_sum = self._busy_looks = 0
        self._changed_at = -_LOOKS_PER_LISTING
        self._blocked_s = self._cpu_s = self._overlap_s = 0.0
        self._watched_s = self._squared_gaps = 0.0
        self._protocols: set[bytes] = set()
        self._written: set[str] = set()
        self._list()
        for thread in self._threads:
            self._cpu_since_last(thread)
        self._cpu_s = 0.0

    def pin(self, core: int) -> None:
        for thread in self._threads:
            with suppress(OSError):
                os.sched_setaffinity(int(thread.rpartition("/")[2]), {core})

    def look(self) -> bool:
        """Return True if it is blocked at this moment."""
        self._looks += 1
        runnable = self._find_runnable()
        if not runnable or self._looks % _LOOKS_PER_LISTING == 0:
            self._list()
            if self._looks - self._changed_at < _LOOKS_PER_LISTING:
                runnable = self._find_runnable()  # One process may just have followed another.
        used = {thread: self._cpu_since_last(thread) for thread in runnable}
        lasting = used.keys() & self._runnable
        if len(lasting) > 1:
            for thread in lasting:
                self._episode[thread] = self._episode.get(thread, 0.0) + used[thread]
        else:
            self._close_episode()
        self._runnable = runnable
        self._runnable_sum += len(runnable)
        self._busy_looks += bool(runnable)
        return not runnable

    def add_gap(self, seconds: float, blocked_share: float) -> None:
        self._blocked_s += seconds * blocked_share
        self._watched_s += seconds
        self._squared_gaps += seconds**2

    def finish(self) -> Activity:
        self._list()
        self._close_episode()
        for thread in self._threads:
            self._cpu_since_last(thread)
        devices = {path for path in self._written if path.startswith(_GPU_DEVICES)}
        return Activity(
            blocked_s=self._blocked_s,
            ready_s=self._watched_s - self._blocked_s,
            gap_s=self._squared_gaps / (self._watched_s or 1.0),
            cpu_s=self._cpu_s,
            overlap_s=self._overlap_s,
            mean_runnable=self._runnable_sum / max(self._busy_looks, 1),
            uses_network=any(name.startswith(_NETWORK_PROTOCOLS) for name in self._protocols),
            uses_gpu=bool(devices),
            written=frozenset(self._written - devices),
        )

    def _find_runnable(self) -> list[str]:
        runnable = []
        # Children first: by the time that one is seen to have ended, its parent is awake.
        for thread in reversed(list(self._threads)):
            status = _read(f"{thread}/stat")
            if not status:
                del self._threads[thread]
                self._changed_at = self._looks
            elif status.rpartition(b") ")[2].startswith(b"R"):
                runnable.append(thread)
        return runnable

    def _list(self) -> None:
        new = running_processes() - self._listed
        self._listed |= new
        self._processes += [pid for pid in sorted(new, key=int) if self._mark.is_on(int(pid))]
        for pid in self._processes[:]:
            try:
                names = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208
            except OSError:
                self._processes.remove(pid)
                continue
            for thread in (f"/proc/{pid}/task/{name}" for name in names):
                if thread not in self._threads:
                    self._threads[thread] = 0.0
                    self._changed_at = self._looks
            if self._reads_files:
                self._note_open_files(pid)

    def _cpu_since_last(self, thread: str) -> float:
        fields = _read(f"{thread}/schedstat").split()
        if not fields:
            return 0.0
        used_s = int(fields[0]) / 1e9 - self._threads[thread]
        self._threads[thread] += used_s
        self._cpu_s += used_s
        return used_s

    def _close_episode(self) -> None:
        self._overlap_s += sum(self._episode.values()) - max(self._episode.values(), default=0.0)
        self._episode.clear()

    def _note_open_files(self, pid: str) -> None:
        with suppress(OSError):
            for link in list(Path(f"/proc/{pid}/fd").iterdir()):
                with suppress(OSError):
                    self._note_open_file(link)

    def _note_open_file(self, link: Path) -> None:
        target = str(link.readlink())
        if target.startswith("socket:"):
            self._protocols.add(os.getxattr(link, "system.sockprotoname"))
        elif target.startswith("/") and not target.startswith(_NOT_FILES):
            is_written = link.lstat().st_mode & stat.S_IWUSR
            if is_written and not target.endswith(" (deleted)"):
                self._written.add(target)


def _read(path: str) -> bytes:
    """Return nothing if the thread is gone. This runs thousands of times a second."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return os.read(descriptor, 256)
    except OSError:
        return b""
    finally:
        os.close(descriptor)
