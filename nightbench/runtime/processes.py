"""Starts child processes that never outlive their work or their parent."""

import os
import resource
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import psutil

# Its input closes when the parent dies, even of SIGKILL. A thread in the child could not do this
# job: native code that holds the interpreter's lock would starve it.
# It starts first. If we die before we can tell it the child's id, it finds the child by a variable.
_GUARD_SCRIPT = """
kill_owners() { for file; do file=${file%/*}; kill -s KILL -- "-${file##*/}" "${file##*/}"; done; }
if read -r child; then
  read -r line; kill -s KILL -- "-$child"
else
  sleep 1; kill_owners $(grep -l "NIGHTBENCH_GUARD=$1" /proc/[0-9]*/environ)
fi
for attempt in ${2:+1 2 3 4 5}; do
  kill_owners $(grep -l "^Max file locks  *$2 " /proc/[0-9]*/limits)
done
"""
_RLIMIT_LOCKS = 10


class Mark:
    """Identifies a process's descendants, even a daemon that drops its session and environment.

    It is a random value of the limit on file locks, which Linux hands down and does not enforce.
    """

    def __init__(self) -> None:
        self.value = 2**48 + secrets.randbits(48)

    @staticmethod
    def is_supported() -> bool:
        if sys.platform != "linux":
            return False
        return resource.getrlimit(_RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY

    def put_on(self, pid: int) -> None:
        if self.is_supported():
            with suppress(OSError):
                resource.prlimit(pid, _RLIMIT_LOCKS, (self.value, resource.RLIM_INFINITY))

    def is_on(self, pid: int) -> bool:
        try:
            return resource.prlimit(pid, _RLIMIT_LOCKS)[0] == self.value
        except OSError:
            return False


@contextmanager
def supervised(
    command: Sequence[str | os.PathLike[str]],
    *,
    grace_s: float = 0.0,
    mark: Mark | None = None,
    **options: Any,
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command, and end it with all its children when the block ends or we die.

    If it still runs when the block ends, it gets SIGINT and ``grace_s`` seconds to clean up.
    If we die, so does every process that has ``mark``. ``options`` are ``Popen``'s.
    """
    options.setdefault("stdin", subprocess.DEVNULL)
    token, inherited = secrets.token_hex(16), options.get("env")
    options["env"] = {**(os.environ if inherited is None else inherited), "NIGHTBENCH_GUARD": token}
    with (
        _guarding(token, mark) as guard,
        subprocess.Popen(command, start_new_session=True, **options) as process,
    ):
        try:
            guard.write(b"%d\n" % process.pid)
            yield process
        finally:
            try:
                _interrupt(process, grace_s)
            finally:
                _kill_tree(process)


@contextmanager
def _guarding(token: str, mark: Mark | None) -> Iterator[IO[bytes]]:
    with subprocess.Popen(
        [
            "/bin/sh",
            "-c",
            _GUARD_SCRIPT,
            "nightbench-guard",
            token,
            str(mark.value if mark else ""),
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    ) as guard:
        assert guard.stdin
        try:
            yield guard.stdin
        finally:
            guard.kill()


def describe_exit(returncode: int) -> str:
    """Return a phrase such as ``exited with code 3`` or ``was killed by SIGKILL``."""
    if returncode >= 0:
        return f"exited with code {returncode}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-returncode).name}"
    return f"was killed by signal {-returncode}"


def _interrupt(process: subprocess.Popen[bytes], grace_s: float) -> None:
    if grace_s and process.poll() is None:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(grace_s)


def _kill_tree(process: subprocess.Popen[bytes]) -> None:
    # The group holds the orphans; the tree holds those that made a group of their own.
    descendants = []
    if process.poll() is None:
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    process.wait()
