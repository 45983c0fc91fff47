"""Counts the instructions of a timed part under Valgrind, child processes included."""

import re
import shutil
from collections.abc import Callable
from typing import NamedTuple

from nightbench.errors import InputError, NightbenchError
from nightbench.runtime.staging import scratch_folder

Run = Callable[..., object]
"""Takes a wrapper, and ``marks`` and ``without_calls`` for a function's runner."""

METRIC = "instructions"
SLOWDOWN = 50
"""About how many times longer work takes under Valgrind."""

_COMMAND = re.compile(rb"^cmd: *(.*)", re.MULTILINE)
_SUMMARY = re.compile(rb"^summary: *(\d+)", re.MULTILINE)
_LOG = "--log-file={}/%p.log"  # Made when a process starts, whereas its count comes at its end.
_CACHEGRIND = ["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file={}/%p"]
# Slower, but it can start afresh at a fork, where Cachegrind hands the parent's count down.
_CALLGRIND = [
    "--tool=callgrind",
    "--callgrind-out-file={}/%p",
    *(f"--dump-before={name}" for name in ("fork", "__fork", "__libc_fork", "_Fork")),
]
# A spinning thread's count depends on the clock.
CALM_POOLS = {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "passive", "KMP_BLOCKTIME": "0"}


class _Report(NamedTuple):
    """What Valgrind counted in one process."""

    command: bytes
    total: int
    started_ns: int
    ended_ns: int


def has_valgrind() -> bool:
    return shutil.which("valgrind") is not None


def require_valgrind() -> None:
    if not has_valgrind():
        raise InputError(
            "counting instructions needs Valgrind, which is not installed",
            remedy="Install it, as with apt install valgrind, or choose another method or metric.",
        )


def count(run: Run, *, is_function: bool) -> int:
    """Return the instructions of a command, or of a function's calls without its start-up."""
    require_valgrind()
    counted = _between_marks(run) if is_function else None
    for tool in (_CACHEGRIND, _CALLGRIND):
        if counted is None:
            counted = _difference(run, tool, is_function)
    if not counted or counted < 0:
        raise NightbenchError(
            "its instructions could not be told from those of its start-up",
            remedy="Raise calls, or give it more work.",
        )
    return counted


def _between_marks(run: Run) -> int | None:
    """Count in one run, which is possible if no other process lives during the calls.

    The runner forks before and after the calls. Each child ends at once, with the count so far.
    """
    with scratch_folder() as scratch:
        marks = scratch / "marks"
        reports = _reports(run, _CACHEGRIND, marks=str(marks))
        marked = marks.read_text().split() if marks.exists() else []
    if not marked:
        return None
    before, after, _runner = map(reports.pop, marked)
    # Such as git, which pytest-benchmark asks for the commit when it starts.
    if all(
        report.ended_ns < before.started_ns or report.started_ns > after.ended_ns
        for report in reports.values()
    ):
        return after.total - before.total
    return None


def _difference(run: Run, tool: list[str], is_function: bool) -> int | None:
    """Return the count with the calls less that without. None if Cachegrind counted twice."""
    totals = []
    for without_calls in (False, True)[: 1 + is_function]:
        reports = _reports(run, tool, without_calls=without_calls).values()
        if tool is _CACHEGRIND and len({report.command for report in reports}) < len(reports):
            return None
        totals.append(sum(report.total for report in reports))
    return totals[0] - sum(totals[1:])


def _reports(run: Run, tool: list[str], **request: object) -> dict[str, _Report]:
    """Run it under Valgrind, and return the report of each process by its id."""
    with scratch_folder() as scratch:
        options = [flag.format(str(scratch).replace("%", "%%")) for flag in (*tool, _LOG)]
        run(["valgrind", "--quiet", "--vgdb=no", "--trace-children=yes", *options], **request)
        files = list(scratch.iterdir())
        texts = {file: file.read_bytes() for file in files if file.suffix != ".log"}
        started = [file.with_suffix("") for file in files if file.suffix == ".log"]
        if not started or not all(_SUMMARY.search(texts.get(file, b"")) for file in started):
            raise NightbenchError(
                "one of its processes was killed, or still ran at the end, "
                "so Valgrind has no count",
                remedy="Let each process exit, or choose another method.",
            )
        return {
            file.name: _Report(
                command=b"".join(_COMMAND.findall(text)),
                total=sum(map(int, _SUMMARY.findall(text))),
                started_ns=file.with_suffix(".log").stat().st_mtime_ns,
                ended_ns=file.stat().st_mtime_ns,
            )
            for file, text in texts.items()
        }
