"""The interface for running numbered tasks, which SLURM arrays and local processes implement."""

import os
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from nightbench.redaction import redact
from nightbench.runtime.processes import describe_exit, supervised

WAITING = "WAITING"
"""The task has not yet been submitted or started."""
COMPLETED = "COMPLETED"
FAILED = "FAILED"
VANISHED = "VANISHED"
"""The task has left the queue, and there is no record of how it ended."""

OUTPUT_TAIL_BYTES = 2**16
_TAIL_LINES = 20
_TAIL_CHARACTERS = 4000


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    cwd: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables to add to the environment that the task inherits."""


@dataclass(frozen=True)
class TaskStatus:
    state: str
    """One of SLURM's job states, or a constant of this module."""
    ended: bool = False
    job_id: str = ""
    node: str = ""
    log: Path | None = None


class TaskRunner(Protocol):
    """Runs a command with a task's number as its last argument."""

    @property
    def job_ids(self) -> list[str]:
        """The arrays that were submitted or adopted."""

    def adopt(self) -> set[int]:
        """Take over the tasks that a killed run left running, and return their numbers."""

    def start(self, numbers: Sequence[int]) -> None:
        """Queue tasks. Later calls of ``poll`` start them."""

    def poll(self) -> dict[int, TaskStatus]:
        """Start queued tasks, and return the status of each task's latest attempt."""

    def finish(self) -> dict[int, TaskStatus]:
        """Give tasks whose results have arrived a moment to exit, and return how they ended."""

    def cancel(self) -> None:
        """End whatever still runs or waits."""


def read_tail(log: Path, start: int = 0) -> str:
    """The end of a log, from no earlier than the byte ``start``."""
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - OUTPUT_TAIL_BYTES))
        return file.read().decode(errors="replace")


def log_tail(log: Path | None) -> str:
    """The last lines of a log, fit for an error message."""
    if log is None or not log.is_file():
        return "(there is no log: the job never started, or its node cannot write to that folder)"
    # Masked before it is cut, or the cut could leave half a secret.
    lines = redact(read_tail(log))[-_TAIL_CHARACTERS:].splitlines()
    return "\n".join(lines[-_TAIL_LINES:]) or "(the log is empty)"


_EXIT_WAIT_S = 10.0
_EXIT_POLL_S = 0.005


class LocalTasks:
    """A ``TaskRunner`` whose processes die with this one."""

    def __init__(self, command: Command, logs: Path, at_once: int) -> None:
        self._command = command
        self._logs = logs
        self._at_once = at_once
        self._waiting: deque[int] = deque()
        self._running: dict[int, tuple[subprocess.Popen[bytes], ExitStack]] = {}
        self._statuses: dict[int, TaskStatus] = {}

    @property
    def job_ids(self) -> list[str]:
        return []

    def adopt(self) -> set[int]:
        return set()

    def start(self, numbers: Sequence[int]) -> None:
        self._waiting.extend(numbers)
        self._statuses |= dict.fromkeys(numbers, TaskStatus(WAITING))

    def poll(self) -> dict[int, TaskStatus]:
        for number, (process, _) in list(self._running.items()):
            if process.poll() is not None:
                self._collect(number)
        while self._waiting and len(self._running) < self._at_once:
            self._launch(self._waiting.popleft())
        return self._statuses

    def finish(self) -> dict[int, TaskStatus]:
        self._waiting.clear()
        deadline = time.monotonic() + _EXIT_WAIT_S
        while self._running and time.monotonic() < deadline:
            time.sleep(_EXIT_POLL_S)
            self.poll()
        return self._statuses

    def cancel(self) -> None:
        self._waiting.clear()
        with ExitStack() as stack:
            while self._running:
                _, (_, supervision) = self._running.popitem()
                stack.push(supervision)

    def _launch(self, number: int) -> None:
        log = self._logs / f"local-{number}.log"
        self._logs.mkdir(parents=True, exist_ok=True)
        supervision = ExitStack()
        with log.open("ab") as output:
            process = supervision.enter_context(
                supervised(
                    [*self._command.arguments, str(number)],
                    cwd=self._command.cwd,
                    env={**os.environ, **self._command.environment},
                    stdout=output,
                    stderr=subprocess.STDOUT,
                )
            )
        self._running[number] = process, supervision
        self._statuses[number] = TaskStatus("RUNNING", log=log)

    def _collect(self, number: int) -> None:
        process, supervision = self._running.pop(number)
        supervision.close()
        state = f"{FAILED} ({describe_exit(process.returncode)})"
        self._statuses[number] = replace(
            self._statuses[number], state=state if process.returncode else COMPLETED, ended=True
        )
