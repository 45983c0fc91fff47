"""Numbered tasks as SLURM job arrays, with a record that lets a later run take them over."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nightbench.clusters.slurm.accounting import recorded_states
from nightbench.clusters.slurm.client import QueuedJob, SlurmClient
from nightbench.clusters.slurm.connection import OutageError, RefusalError, patiently
from nightbench.clusters.slurm.submission import Submission, unique_name
from nightbench.clusters.slurm.watching import QueueWatcher
from nightbench.clusters.tasks import COMPLETED, FAILED, VANISHED, WAITING, Command, TaskStatus
from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import read_versioned_json
from nightbench.settings.slurm import SlurmSettings

RECORD_VERSION = 1
_ARRAY_TOO_LARGE = "Invalid job array specification"
_EXIT_PAUSES_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.5, 3.0, 4.0)
_log = logging.getLogger(__name__)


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
        jobs = patiently(lambda: self._client.queue(names), self._client.settings.patience_s)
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
        if self._live() and (jobs := self._watcher.look_if_due(self._names())) is not None:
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
            self._settle(forgotten)

    def _settle(self, forgotten: list[int]) -> None:
        """Find out how tasks ended that the controller no longer lists."""
        arrays = {self._attempts[number][0].job_id for number in forgotten}
        recorded = recorded_states(self._client, arrays)
        for number in forgotten:
            submission, index = self._attempts[number]
            exit_code = submission.exit_code(index)
            noted = VANISHED if exit_code is None else FAILED if exit_code else COMPLETED
            status = self._statuses[number]
            state = recorded.get(status.job_id, noted)
            self._statuses[number] = replace(status, state=state, ended=True)

    def _write_record(self) -> None:
        arrays = {submission.name: submission.numbers for submission in self._submissions}
        write_json(self._record, {"format_version": RECORD_VERSION, "arrays": arrays})

    def _read_record(self) -> list[Submission]:
        if not self._record.exists():
            return []
        record = read_versioned_json(self._record, RECORD_VERSION)
        return [Submission(self._folder, *array) for array in record["arrays"].items()]
