"""The ``[slurm]`` table, with the methods that run single jobs and arrays on that cluster."""

import logging
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nightbench.clusters.slurm.client import SlurmClient, recorded_states, recorded_usage
from nightbench.clusters.slurm.jobs import SlurmArray, Submission, unique_name
from nightbench.clusters.slurm.watcher import QueueWatcher
from nightbench.clusters.tasks import COMPLETED, VANISHED, Command, TaskRunner, log_tail
from nightbench.errors import NightbenchError
from nightbench.settings.slurm import SlurmSettings

_PAUSE_S = 0.1
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NodeRun:
    """A single job that has ended."""

    job_id: str
    state: str
    exit_code: int | None
    """The command's exit code. None if it was killed together with the job, or never ran."""
    node: str
    log: Path
    accounting: dict[str, str]
    """Elapsed, TotalCPU and MaxRSS as sacct prints them, where the cluster keeps them."""

    def raise_for_failure(self, what: str) -> None:
        if self.state != COMPLETED:
            code = f" with exit code {self.exit_code}" if self.exit_code else ""
            raise NightbenchError(
                f"{what} ended as {self.state}{code} in SLURM job {self.job_id}. "
                f"The end of {self.log}:\n{log_tail(self.log)}"
            )


class Slurm(SlurmSettings):
    def module_command(self, module: str, *arguments: str) -> list[str]:
        """The command line that runs a Python module on a node."""
        return [self.python or sys.executable, "-P", "-m", module, *arguments]

    @contextmanager
    def job_folder(self, default: Path) -> Iterator[Path]:
        """A new folder that the nodes see. After a failure it stays, with the log in it."""
        parent = Path(self.work_dir or default).absolute()
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="job-", dir=parent))
        yield folder
        shutil.rmtree(folder, ignore_errors=True)

    def run(self, command: Sequence[str], folder: Path, name: str) -> NodeRun:
        """Run a command in ``folder`` as one job, and wait for it. The log goes there too.

        An interrupt cancels the job. A job that failed is returned, not raised.
        """
        client = SlurmClient(self)
        submission = Submission(folder.absolute(), unique_name(name))
        try:
            submission.submit(client, Command(command, folder.absolute()))
            _log.info("Submitted SLURM job %s", submission.job_id)
            state, node = _wait_for_end(client, submission)
        except BaseException:
            client.cancel([submission.name])
            raise
        if state in (COMPLETED, VANISHED):
            # This is the job's last file, so the command's own have most likely arrived before it.
            _file_appears(submission.exit_file(), self.file_wait_s)
        if state == VANISHED:
            state = submission.state_from_exit_file()
        usage = recorded_usage(client, submission.job_id)
        return NodeRun(
            submission.job_id, state, submission.exit_code(), node, submission.log(), usage
        )

    def wait_for_file(self, path: Path) -> None:
        """Wait for a file that a job wrote, since a network file system may show it late."""
        if not _file_appears(path, self.file_wait_s):
            raise NightbenchError(
                "the job ended, but this file has not appeared",
                path=path,
                remedy="Set slurm.work_dir to a shared folder, or raise slurm.file_wait_s.",
            )

    def array(self, command: Command, folder: Path, label: str) -> TaskRunner:
        """A runner that submits numbered tasks as job arrays."""
        return SlurmArray(command, folder, self, label=label)


def _wait_for_end(client: SlurmClient, submission: Submission) -> tuple[str, str]:
    """Return the job's final state and its node."""
    watcher, node = QueueWatcher(client), ""
    while True:
        time.sleep(_PAUSE_S)
        jobs = watcher.poll_if_due([submission.name])
        if jobs is None:
            continue
        job = next((job for job in jobs if job.job_id == submission.job_id), None)
        if job is None:
            recorded = recorded_states(client, [submission.job_id])
            return recorded.get(submission.job_id, VANISHED), node
        node = job.node or node
        if job.ended:
            return job.state, node


def _file_appears(path: Path, wait_s: float) -> bool:
    deadline = time.monotonic() + wait_s
    # Listing a folder makes a network file system forget that a name was missing.
    while path not in path.parent.iterdir():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_PAUSE_S)
    return True
