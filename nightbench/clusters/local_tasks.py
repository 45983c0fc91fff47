"""Numbered tasks as processes of this machine."""

import os
import subprocess
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from nightbench.clusters.tasks import COMPLETED, FAILED, WAITING, Command, TaskStatus
from nightbench.runtime.processes import describe_exit, supervised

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
