"""Runs one shell command, and measures it and nothing else.

Two things would otherwise blur a short command. Starting a shell takes about as long as the
command, so the shell starts first and waits for a signal to go. And Linux counts the memory of
whoever started a process towards its peak, so a tiny outer shell starts it, and we then adopt it.

On macOS, a small command's peak memory may still include some of Nightbench's own.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from nightbench.errors import NightbenchError
from nightbench.measure import Sample, machine_cpu_s, others_cpu_s
from nightbench.redaction import redact
from nightbench.runtime.processes import Mark, describe_exit, supervised
from nightbench.runtime.shell import strict_shell

MAX_OUTPUT_BYTES = 16 * 2**20
"""Past this, what a command has printed so far is dropped. Only the end is ever shown."""

_OUTER_SHELL = ["/bin/sh", "-c", '"$@"; exit', "sh"]
_WAIT_THEN_RUN = 'echo $$; read -r _ || exit; exec </dev/null >&2; eval "set --; $1"'
_CAN_ADOPT = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 36, 37
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_WATCH_INTERVAL_S = 0.1
_TAIL_BYTES = 2**16
_TAIL_LINES = 5
_TAIL_CHARACTERS = 600


class TimeLimitError(NightbenchError):
    def __init__(self, what: str, timeout_s: float, last_words: str) -> None:
        super().__init__(
            f"{what} was ended at its time limit of {timeout_s:g} s{last_words}",
            remedy="Raise timeout_s if it needs longer.",
        )


class Launch:
    """A command whose shell has started, and waits."""

    def __init__(self, what: str, watcher: "_Watcher", go: IO[bytes], mark: Mark) -> None:
        self.pid = watcher.shell.pid
        self.mark = mark
        self._what, self._watcher, self._go = what, watcher, go

    def go(self) -> None:
        self._machine_before, self._shell_start_s = machine_cpu_s(), _cpu_so_far_s(self.pid)
        self._watcher.start()
        self._started = time.perf_counter()
        self._go.write(b"\n")

    def has_ended(self) -> bool:
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def finish(self) -> Sample:
        """Wait for its end, and raise an error unless it succeeded."""
        _, status, usage = os.wait4(self.pid, 0)
        wall_s = time.perf_counter() - self._started
        watcher = self._watcher
        watcher.stop()
        if watcher.timed_out:
            raise TimeLimitError(self._what, watcher.timeout_s, self.last_words())
        if returncode := os.waitstatus_to_exitcode(status):
            raise NightbenchError(f"{self._what} {describe_exit(returncode)}{self.last_words()}")
        cpu_s = max(0.0, usage.ru_utime + usage.ru_stime - self._shell_start_s)
        peak_bytes = max(usage.ru_maxrss * _MAXRSS_UNIT_BYTES, watcher.peak_bytes)
        return Sample(wall_s, cpu_s, peak_bytes, others_cpu_s(self._machine_before, cpu_s))

    def last_words(self) -> str:
        return last_words(self._watcher.output)


@contextmanager
def launched(
    command: str,
    *,
    what: str,
    folder: Path,
    environment: Mapping[str, str],
    timeout_s: float,
) -> Iterator[Launch]:
    """Start a command, and leave nothing of it running. ``what`` names it in an error."""
    *shell, script = strict_shell(command)
    arguments = [*(_OUTER_SHELL if _CAN_ADOPT else []), *shell, _WAIT_THEN_RUN, "sh", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    options: dict[str, Any] = {"cwd": folder, "env": environment, **pipes}
    mark = Mark()
    with (
        tempfile.TemporaryFile("a+b") as output,
        _adopting_orphans(),
        supervised(arguments, mark=mark, stderr=output, **options) as started,
    ):
        assert started.stdin
        assert started.stdout
        announced = started.stdout.readline()
        if not announced:
            raise NightbenchError(f"{what} could not start{last_words(output)}")
        mark.put_on(int(announced))
        if _CAN_ADOPT:
            started.kill()
            started.wait()
        watcher = _Watcher(psutil.Process(int(announced)), output, timeout_s)
        try:
            yield Launch(what, watcher, started.stdin, mark)
        finally:
            watcher.stop()


class _Watcher(threading.Thread):
    """Holds the time limit, and adds up the memory of processes that run side by side."""

    def __init__(self, shell: psutil.Process, output: IO[bytes], timeout_s: float) -> None:
        super().__init__(daemon=True)
        self.shell = shell
        self.output = output
        self.timeout_s = timeout_s
        self.timed_out = False
        self.peak_bytes = 0
        self._finished = threading.Event()

    def stop(self) -> None:
        self._finished.set()
        if self.is_alive():
            self.join()

    def run(self) -> None:
        deadline = time.monotonic() + self.timeout_s
        while not self._finished.wait(min(_WATCH_INTERVAL_S, self.timeout_s)):
            if time.monotonic() >= deadline:
                self.timed_out = True
                with suppress(psutil.Error):
                    self.shell.kill()
                return
            limit_output(self.output)
            with suppress(psutil.Error):
                self.peak_bytes = max(self.peak_bytes, self._resident_bytes())

    def _resident_bytes(self) -> int:
        tree = self.shell.children(recursive=True)
        if _WAIT_THEN_RUN not in self.shell.cmdline():  # The command has replaced our shell.
            tree.append(self.shell)
        return sum(process.memory_info().rss for process in tree)


def _cpu_so_far_s(pid: int) -> float:
    """Return a process's CPU time to the nanosecond. psutil counts in ticks of 10 ms."""
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
    return 0.0


@contextmanager
def _adopting_orphans() -> Iterator[None]:
    """Become the parent of descendants that lose theirs, daemons too, and end them afterwards."""
    if not _CAN_ADOPT:
        yield
        return
    prctl = ctypes.CDLL(None).prctl
    earlier, was_adopting = _children(), ctypes.c_int()
    prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(was_adopting), 0, 0, 0)
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        while orphans := _children() - earlier:
            for orphan in orphans:
                try:
                    orphan.kill()
                    orphan.wait()
                except psutil.Error:  # Another user's, as under sudo: beyond our reach.
                    earlier.add(orphan)
        prctl(_PR_SET_CHILD_SUBREAPER, was_adopting.value, 0, 0, 0)


def _children() -> set[psutil.Process]:
    try:  # psutil reads every process of the machine, and mostly there is none to find.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    return set(psutil.Process().children())


def limit_output(output: IO[bytes]) -> None:
    if os.fstat(output.fileno()).st_size > MAX_OUTPUT_BYTES:
        os.ftruncate(output.fileno(), 0)


def last_words(output: IO[bytes]) -> str:
    """Return the last lines of a process's output after a colon, or nothing."""
    output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
    # Masked before it is cut, or the cut could leave half a secret.
    text = redact(output.read(_TAIL_BYTES).decode(errors="replace"))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    tail = " | ".join(lines[-_TAIL_LINES:])[-_TAIL_CHARACTERS:]
    return f": {tail}" if tail else ""
