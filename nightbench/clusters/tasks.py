"""The interface for running numbered tasks, which SLURM arrays and local processes implement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from nightbench.redaction import redact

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
