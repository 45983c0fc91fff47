"""Polls the queue, tolerates outages, and detects jobs that will never start.

SLURM has some 200 reasons for waiting, adds more with each release, and queues jobs that its limits
forbid (``sbatch --test-only`` accepts them too). So the lists here name the reasons that are known
to pass. With any other reason, a job has two rounds of the scheduler to show that it can start.
"""

import logging
import re
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from nightbench.clusters.slurm.client import OutageError, QueuedJob, SlurmClient
from nightbench.errors import NightbenchError
from nightbench.formats.units import format_quantity

_ORDINARY_REASONS = {
    *("", "None", "Priority", "Resources", "JobArrayTaskLimit", "BeginTime", "Dependency"),
    *("Cleaning", "Prolog", "SchedDefer"),
}
_TEMPORARY_REASONS = re.compile(
    r"JobHeld(User|Admin)|Partition(Down|Inactive)|NodeDown|ReqNodeNotAvail.*|Nodes required .*"
    r"|Reservation|Licenses|BurstBuffer.*|FedJobLock|\w*Power\w*|\w*Busy|QOSUsageThreshold"
)
_LIMIT_ON_OUR_JOBS = re.compile(r"PerUser|AssocMaxJobs")
_LIMIT_ON_A_GROUP = re.compile(r"Grp|PerAccount|(Association|QOS)(Job|Resource|Time)Limit|Policy")
# While the nodes are busy, the scheduler plans a start even for jobs that these forbid.
_LIMIT_ON_ONE_JOB = re.compile(r"Max\w+Per(Job|Node)|QOSMin")
_DEFAULT_INTERVALS_S = {"sched_interval": 60, "bf_interval": 30}
_SHORTEST_ROUND_S = 5.0
_SHORTEST_PAUSE_S = 1.0
# A job's end is noticed within this share of the time that it has been watched.
_PAUSE_SHARE = 0.1
_log = logging.getLogger(__name__)


@dataclass
class _Block:
    since: float
    could_start_at: float
    stuck_since: float | None = None


class WaitingJobs:
    def __init__(self, client: SlurmClient) -> None:
        self._client = client
        self._blocks: dict[str, _Block] = {}
        self._given_up: dict[str, str] = {}
        self._reasons_shown: set[str] = set()

    def review(self, jobs: list[QueuedJob]) -> list[QueuedJob]:
        """Raise if the work cannot start. A task that SLURM has put on hold is cancelled alone."""
        now = time.monotonic()
        blocked = _blocked(jobs)
        self._blocks = {key: self._blocks.get(key) or _Block(now, now) for key in blocked}
        for key, job in blocked.items():
            if job.reason not in self._reasons_shown:
                self._reasons_shown.add(job.reason)
                _log.warning("SLURM job %s is waiting: %s", job.job_id, job.reason)
            self._judge(job, self._blocks[key], now)
        return [self._with_cause(job) for job in jobs]

    def _judge(self, job: QueuedJob, block: _Block, now: float) -> None:
        if now - block.since > self._client.settings.blocked_limit_s:
            waited = format_quantity(now - block.since, "s")
            raise NightbenchError(
                f"SLURM job {job.array_id} has been kept from starting for {waited}: {job.reason}",
                remedy="Ask the cluster's staff, or raise slurm.blocked_limit_s.",
            )
        if now - block.could_start_at < self._round_s:
            return
        if self._may_start(job):
            block.could_start_at, block.stuck_since = now, None
        elif block.stuck_since is None:
            block.stuck_since = now
        elif now - block.stuck_since >= self._round_s:
            self._give_up(job)

    def _may_start(self, job: QueuedJob) -> bool:
        if _TEMPORARY_REASONS.fullmatch(job.reason):
            return True
        if job.held:
            return False
        if len(job.partitions) > 1:
            # The reason is that of one partition, and the job may be in line for another.
            if job.start_is_planned or not self._client.all_have_idle_nodes(job.partitions):
                return True
        elif job.start_is_planned and not _LIMIT_ON_ONE_JOB.search(job.reason):
            return True
        if _LIMIT_ON_OUR_JOBS.search(job.reason):
            return self._client.has_running_jobs("--me")
        if _LIMIT_ON_A_GROUP.search(job.reason):
            others_are_hidden = re.search(r"^PrivateData\s*=.*jobs", self._config, re.MULTILINE)
            return bool(others_are_hidden) or self._client.has_running_jobs()
        return False

    def _give_up(self, job: QueuedJob) -> None:
        if not job.held:
            raise NightbenchError(
                f"SLURM job {job.array_id} would wait for ever: {job.reason}",
                remedy="Check the partition, account, time, memory and extra_flags in [slurm].",
            )
        # Nobody would release this held task. Once cancelled, it counts as a failed attempt.
        self._client.query("scancel", job.job_id)
        self._given_up[job.job_id] = job.reason

    def _with_cause(self, job: QueuedJob) -> QueuedJob:
        if job.ended and (reason := self._given_up.get(job.job_id)):
            return replace(job, state=f"{job.state} ({reason})")
        return job

    @cached_property
    def _config(self) -> str:
        return self._client.config()

    @cached_property
    def _round_s(self) -> float:
        """The time in which both of the cluster's schedulers look at the queue."""
        given = re.findall(r"\b(sched_interval|bf_interval)=(\d+)", self._config)
        intervals = _DEFAULT_INTERVALS_S | {name: int(seconds) for name, seconds in given}
        return max(_SHORTEST_ROUND_S, *intervals.values())


def _blocked(jobs: list[QueuedJob]) -> dict[str, QueuedJob]:
    """The jobs that wait for an unusual reason: each held task and, while none of our tasks runs,
    one task of each array.
    """
    under_way = any(job.node and not job.ended for job in jobs)
    return {
        job.job_id if job.held else job.array_id: job
        for job in jobs
        if job.waiting and job.reason not in _ORDINARY_REASONS and (job.held or not under_way)
    }


class QueueWatcher:
    def __init__(self, client: SlurmClient) -> None:
        self._client = client
        self._started = self._next_poll = time.monotonic()
        self._outage_since: float | None = None
        self._waiting = WaitingJobs(client)

    def poll_if_due(self, names: Collection[str]) -> list[QueuedJob] | None:
        """The jobs of these names, or None if it is too soon to ask or SLURM does not answer."""
        if time.monotonic() < self._next_poll:
            return None
        try:
            jobs = self._waiting.review(self._client.queue(names))
        except OutageError as error:
            self._note_outage(error)
            return None
        finally:
            self._schedule_next_poll()
        self._outage_since = None
        return jobs

    def _schedule_next_poll(self) -> None:
        now = time.monotonic()
        pause_s = max(_SHORTEST_PAUSE_S, _PAUSE_SHARE * (now - self._started))
        self._next_poll = now + min(pause_s, self._client.settings.poll_s)

    def _note_outage(self, error: OutageError) -> None:
        if self._outage_since is None:
            self._outage_since = time.monotonic()
            _log.warning("%s. The jobs go on meanwhile.", error)
        if time.monotonic() - self._outage_since >= self._client.settings.patience_s:
            raise NightbenchError(
                str(error), remedy="Run again once it does, or raise slurm.patience_s."
            )
