"""Submits SLURM jobs and job arrays, and keeps a record from which a later run can reattach."""

import logging
import re
import secrets
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nightbench.clusters.slurm.client import (
    OutageError,
    QueuedJob,
    RefusalError,
    SlurmClient,
    recorded_states,
    retry_outages,
    setup_script,
)
from nightbench.clusters.slurm.watcher import QueueWatcher
from nightbench.clusters.tasks import COMPLETED, FAILED, VANISHED, WAITING, Command, TaskStatus
from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path, write_json
from nightbench.formats.json_files import read_versioned_json
from nightbench.settings.slurm import SlurmSettings

RECORD_VERSION = 1
_ARRAY_TOO_LARGE = "Invalid job array specification"
_EXIT_PAUSES_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.5, 3.0, 4.0)
_log = logging.getLogger(__name__)


def unique_name(label: str) -> str:
    return f"nightbench-{re.sub(r'[^A-Za-z0-9_]+', '-', label)[:40]}-{secrets.token_hex(5)}"


@dataclass
class Submission:
    folder: Path
    name: str
    numbers: list[int] = field(default_factory=list)
    """The task behind each index of the array. Empty for a single job."""
    job_id: str = ""

    def log(self, index: int = 0) -> Path:
        return self.folder / f"{self.name}-{index}.log"

    def exit_file(self, index: int = 0) -> Path:
        return self.log(index).with_suffix(".exit")

    def exit_code(self, index: int = 0) -> int | None:
        """The exit code that the script wrote, which outlasts SLURM's record of the job."""
        with suppress(OSError, ValueError):
            return int(self.exit_file(index).read_text().partition(" ")[0])
        return None

    def state_from_exit_file(self, index: int = 0) -> str:
        exit_code = self.exit_code(index)
        return VANISHED if exit_code is None else FAILED if exit_code else COMPLETED

    def submit(self, client: SlurmClient, command: Command) -> None:
        if "\\" in str(self.folder):
            raise InputError(
                "SLURM cannot write a log below a name with a backslash",
                path=self.folder,
                remedy="Use another folder.",
            )
        script = self.folder / f"{self.name}.sh"
        with atomic_path(script) as temporary:
            temporary.touch(mode=0o600)  # Set-up lines and variables may hold secrets.
            text = self._script(command, client.settings.setup)
            temporary.write_text(text, encoding="utf-8", errors="surrogateescape")
        index = "%a" if self.numbers else "0"
        output = f"{str(self.folder).replace('%', '%%')}/{self.name}-{index}.log"
        flags = [f"--output={output}", "--open-mode=append", f"--chdir={self.folder}"]
        if self.numbers:
            throttle = f"%{client.settings.throttle}" if client.settings.throttle else ""
            flags.append(f"--array=0-{len(self.numbers) - 1}{throttle}")
        self.job_id = client.submit(self.name, script, flags)

    def _script(self, command: Command, setup: Sequence[str]) -> str:
        index, call = "0", shlex.join(command.arguments)
        if self.numbers:
            index = "$SLURM_ARRAY_TASK_ID"
            call += f' "${{nightbench_tasks[{index}]}}"'
        lines = [
            "#!/bin/bash",
            f"nightbench_tasks=({' '.join(map(str, self.numbers))})",
            f"nightbench_exit={shlex.quote(str(self.folder / self.name))}-{index}.exit",
            'rm -f "$nightbench_exit"',
            "(",
            # SLURM would run the job elsewhere if its folder were missing.
            f"cd {shlex.quote(str(command.cwd))} || exit",
            *setup_script(setup),
            *(
                f"export {shlex.quote(f'{name}={value}')}"
                for name, value in command.environment.items()
            ),
            f"exec {call}",
            ")",
            "status=$?",
            'echo "$status" > "$nightbench_exit.new"',
            'mv "$nightbench_exit.new" "$nightbench_exit"',
            'exit "$status"',
        ]
        return "\n".join(lines) + "\n"


class SlurmArray:
    """A ``TaskRunner``. The caller makes sure that one run at a time uses ``folder``."""

    def __init__(self, command: Command, folder: Path, settings: SlurmSettings, label: str) -> None:
        self._command = command
        self._folder = folder
        self._record = folder / "arrays.json"
        self._label = label
        self._client = SlurmClient(settings)
        self._watcher = QueueWatcher(self._client)
        # A throttle holds within one array, so a throttled array must end before the next starts.
        self._one_array_at_a_time = bool(settings.throttle)
        self._largest_array: int | None = None
        self._waiting: list[int] = []
        self._submissions: list[Submission] = []
        self._attempts: dict[int, tuple[Submission, int]] = {}
        self._statuses: dict[int, TaskStatus] = {}

    @property
    def job_ids(self) -> list[str]:
        return [submission.job_id for submission in self._submissions if submission.job_id]

    def adopt(self) -> set[int]:
        earlier = self._read_record()
        if not earlier:
            return set()
        names = [submission.name for submission in earlier]
        jobs = retry_outages(lambda: self._client.queue(names), self._client.settings.patience_s)
        live = {job.job_id: job for job in jobs if not job.ended}
        array_ids = {job.name: job.array_id for job in live.values()}
        for submission in earlier:
            if submission.name in array_ids:
                submission.job_id = array_ids[submission.name]
                _log.info("Reattached to SLURM job %s", submission.job_id)
                self._submissions.append(submission)
                for index in range(len(submission.numbers)):
                    if f"{submission.job_id}_{index}" in live:
                        self._track(submission, index)
        return set(self._attempts)

    def start(self, numbers: Sequence[int]) -> None:
        self._waiting += numbers
        for number in numbers:
            self._attempts.pop(number, None)
            self._statuses[number] = TaskStatus(WAITING)

    def poll(self) -> dict[int, TaskStatus]:
        if self._live() and (jobs := self._watcher.poll_if_due(self._names())) is not None:
            self._update(jobs)
        while self._waiting and not (self._one_array_at_a_time and self._live()):
            try:
                self._submit_next_array()
            except RefusalError as error:
                # Failing now would cancel good work, and a limit on queued jobs passes with it.
                if not self._live():
                    raise
                _log.warning("The next array waits for the others to end: %s", error)
                self._one_array_at_a_time = True
        return self._statuses

    def finish(self) -> dict[int, TaskStatus]:
        with suppress(OutageError):
            for pause_s in _EXIT_PAUSES_S:
                if self._live():
                    time.sleep(pause_s)
                    self._update(self._client.queue(self._names()))
        return self._statuses

    def cancel(self) -> None:
        self._waiting.clear()
        # If that fails, the record stays and the next run takes the jobs over.
        if self._submissions and self._client.cancel(self._names()):
            self._record.unlink(missing_ok=True)

    def _names(self) -> list[str]:
        return [submission.name for submission in self._submissions]

    def _live(self) -> list[int]:
        return [number for number in self._attempts if not self._statuses[number].ended]

    def _submit_next_array(self) -> None:
        numbers = self._waiting[: self._largest_array]
        submission = Submission(self._folder, unique_name(self._label), numbers)
        # Recorded first, so that no crash leaves an array that nobody knows of.
        self._submissions.append(submission)
        self._write_record()
        try:
            submission.submit(self._client, self._command)
        except RefusalError as error:
            if _ARRAY_TOO_LARGE not in str(error):
                raise
            self._largest_array = self._client.largest_array()
            if not 0 < self._largest_array < len(numbers):
                raise
            self._submissions.pop()
            return
        _log.info("Submitted SLURM job %s, an array of %d", submission.job_id, len(numbers))
        del self._waiting[: len(numbers)]
        for index in range(len(numbers)):
            self._track(submission, index)

    def _track(self, submission: Submission, index: int) -> None:
        number = submission.numbers[index]
        self._attempts[number] = submission, index
        self._statuses[number] = TaskStatus(
            "PENDING", job_id=f"{submission.job_id}_{index}", log=submission.log(index)
        )

    def _update(self, jobs: list[QueuedJob]) -> None:
        queued = {job.job_id: job for job in jobs}
        forgotten = []
        for number in self._live():
            status = self._statuses[number]
            if job := queued.get(status.job_id):
                self._statuses[number] = replace(
                    status, state=job.state, ended=job.ended, node=job.node or status.node
                )
            else:
                forgotten.append(number)
        if forgotten:
            self._find_final_states(forgotten)

    def _find_final_states(self, forgotten: list[int]) -> None:
        """Find out how tasks ended that the controller no longer lists."""
        arrays = {self._attempts[number][0].job_id for number in forgotten}
        recorded = recorded_states(self._client, arrays)
        for number in forgotten:
            submission, index = self._attempts[number]
            status = self._statuses[number]
            state = recorded.get(status.job_id) or submission.state_from_exit_file(index)
            self._statuses[number] = replace(status, state=state, ended=True)

    def _write_record(self) -> None:
        arrays = {submission.name: submission.numbers for submission in self._submissions}
        write_json(self._record, {"format_version": RECORD_VERSION, "arrays": arrays})

    def _read_record(self) -> list[Submission]:
        if not self._record.exists():
            return []
        record = read_versioned_json(self._record, RECORD_VERSION)
        return [Submission(self._folder, *array) for array in record["arrays"].items()]
