"""Runs SLURM's commands, on this machine or through ssh, and parses their output."""

import logging
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeVar

import tenacity

from nightbench.errors import NightbenchError
from nightbench.settings.slurm import SlurmSettings

Result = TypeVar("Result")
Process = subprocess.CompletedProcess[str]

_COMMAND_TIMEOUT_S = 120
_SSH_FAILED = 255
_NOT_FOUND = 127
_SSH_DEFAULTS = ["-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=15"]
_OUTAGE = re.compile(
    r"timed out|unable to contact slurm controller|temporarily un(available|able)|standby mode"
    r"|zero bytes were transmitted|connection (refused|reset)|transport endpoint|communication"
    r"|unexpected message|message (send|receive) failure|insane message|missing socket"
    r"|protocol authentication",
    re.IGNORECASE,
)
# Inherited variables would change what is submitted, or hide jobs. They are dropped by a shell,
# since a login node has its own. That must be Bash: Debian's sh would drop exported functions, such
# as `module`, on their way to the job.
_CLEAN_START = (
    'for name in $(env | cut -d= -f1 | grep -E "^S(BATCH|QUEUE|CANCEL|ACCT|INFO)_[A-Z0-9_]+$"); '
    'do unset "$name"; done; export SLURM_BITSTR_LEN=0; exec "$@"'
)
ENDED_STATES = frozenset(
    {
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    }
)
_QUEUE_FIELDS = ("%i", "%j", "%T", "%N", "%P", "%Q", "%S", "%r")
_JOB_ID = re.compile(r"^(\d+)(?:;\S+)?$", re.MULTILINE)
_CLUSTERS_FLAG = re.compile(r"(?:^| )(?:--clusters?[= ]|-M ?)(\S+)")
_MODULE_COMMAND = re.compile(r"\b(module|ml) ")
# A login shell defines `module`. A daemon, cron and a command through ssh have had none.
_DEFINE_MODULE = (
    "type module &> /dev/null || "
    'for profile in /etc/profile.d/*mod*.sh; do [ -r "$profile" ] && . "$profile"; done'
)
_RECHECK_AFTER_S = 1.0
_CANCEL_PATIENCE_S = 10.0
_LAG_PAUSES_S = (0, 0.25, 0.5, 1, 2, 4)
_FOLDED_TASKS = re.compile(r"(\d+)_\[([\d,-]+)(?:%\d+)?\]")
_MEMORY = re.compile(r"([\d.]+)([KMGTP]?)")
_log = logging.getLogger(__name__)


class OutageError(NightbenchError):
    """SLURM did not answer. What was asked of it may have happened all the same."""


class RefusalError(NightbenchError):
    """SLURM rejected the request, or cannot be used with these settings."""


def _stderr_tail(done: Process) -> str:
    return "; ".join(done.stderr.strip().splitlines()[-5:])


def retry_outages(attempt: Callable[[], Result], patience_s: float) -> Result:
    """Call ``attempt`` again after each outage, for up to ``patience_s`` seconds."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(OutageError),
        stop=tenacity.stop_after_delay(patience_s),
        wait=tenacity.wait_exponential(min=2, max=30),
        before_sleep=_warn_of_outage,
        reraise=True,
    )
    return retrying(attempt)


def _warn_of_outage(state: tenacity.RetryCallState) -> None:
    _log.warning("%s. Trying again.", state.outcome and state.outcome.exception())


@dataclass(frozen=True)
class QueuedJob:
    job_id: str
    """``ID``, or ``ID_INDEX`` for a task of an array."""
    name: str
    state: str
    node: str
    partition: str
    priority: str
    start: str
    """Seconds since 1970. For a job that waits it is the scheduler's plan, or ``N/A``."""
    reason: str

    @property
    def array_id(self) -> str:
        return self.job_id.partition("_")[0]

    @property
    def ended(self) -> bool:
        return _plain(self.state) in ENDED_STATES

    @property
    def waiting(self) -> bool:
        """Whether the job has yet to start. PENDING is only one of the states that mean this."""
        return not self.ended and not self.node

    @property
    def held(self) -> bool:
        return self.priority == "0"

    @property
    def partitions(self) -> list[str]:
        return self.partition.split(",")

    @property
    def start_is_planned(self) -> bool:
        return self.start.isdigit() and int(self.start) > time.time()


class SlurmClient:
    def __init__(self, settings: SlurmSettings) -> None:
        self.settings = settings
        self._place = settings.host or "this machine"
        self._has_worked = False
        # A job that was sent to another cluster must be looked for there.
        elsewhere = _CLUSTERS_FLAG.search(" ".join(settings.extra_flags))
        self._cluster = [f"--clusters={elsewhere[1]}"] if elsewhere else []

    def submit(self, name: str, script: Path, flags: Sequence[str]) -> str:
        """Submit exactly once, even if sbatch times out, and return its id. ``name`` must be
        unique.
        """
        sent = False

        def attempt() -> str:
            nonlocal sent
            if sent and (job_id := self._find_lost_job(name)):
                return job_id
            sent = True
            arguments = [*self._resource_flags(), *flags, f"--job-name={name}", str(script)]
            answer = self._sbatch("--parsable", *arguments)
            if found := _JOB_ID.search(answer):
                return found[1]
            raise RefusalError(
                f"sbatch printed no job id ({answer.strip()})", remedy="Check slurm.extra_flags."
            )

        return retry_outages(attempt, self.settings.patience_s)

    def queue(self, names: Collection[str]) -> list[QueuedJob]:
        """The jobs of these names that the controller still remembers, one for each task."""
        listing = self.query(
            "squeue",
            "--me",
            "--all",
            "--noheader",
            "--array",
            "--states=all",
            f"--name={','.join(names)}",
            f"--format={'|'.join(_QUEUE_FIELDS)}",
        )
        rows = (line.strip().split("|", len(_QUEUE_FIELDS) - 1) for line in listing.splitlines())
        return [QueuedJob(*row) for row in rows if len(row) == len(_QUEUE_FIELDS)]

    def has_running_jobs(self, *selection: str) -> bool:
        listing = self.query("squeue", "--all", "--noheader", "--format=%N", *selection)
        return any(
            line.strip() and not line.startswith("CLUSTER:") for line in listing.splitlines()
        )

    def all_have_idle_nodes(self, partitions: Collection[str]) -> bool:
        listing = self.query("sinfo", "--all", "--noheader", "--format=%R %T")
        return {f"{partition} idle" for partition in partitions} <= set(listing.splitlines())

    def cancel(self, names: Collection[str]) -> bool:
        """Cancel by name, which also reaches a job whose id never came back."""
        try:
            for name in names:
                retry_outages(partial(self.query, "scancel", f"--name={name}"), _CANCEL_PATIENCE_S)
        except NightbenchError as error:
            _log.warning("Jobs named %s could not be cancelled: %s", ", ".join(names), error)
            return False
        return True

    def config(self) -> str:
        return self.query("scontrol", "show", "config")

    def largest_array(self) -> int:
        config = retry_outages(self.config, self.settings.patience_s)
        limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
        return min(map(int, limits), default=0)

    def describe(self) -> str:
        """Have the controller judge a job with these settings, without running it."""
        version = self._sbatch("--version").strip()
        self._sbatch("--test-only", *self._resource_flags(), "--wrap=true")
        if self.settings.setup:
            self._try_setup("\n".join(setup_script(self.settings.setup)))
        partition = self.settings.partition
        place = f"partition {partition}" if partition else "the default partition"
        return f"{version} on {self._place} accepts jobs for {place}"

    def _sbatch(self, *arguments: str) -> str:
        """Run sbatch and return its output. Unlike other commands, its failure may be a refusal."""
        done = self._run_slurm("sbatch", arguments)
        if done.returncode == 0:
            return done.stdout
        if _OUTAGE.search(_stderr_tail(done)):
            raise OutageError(f"SLURM does not answer ({_stderr_tail(done)})")
        raise RefusalError(
            f"sbatch failed ({_stderr_tail(done)})", remedy="Check the [slurm] settings."
        )

    def query(self, program: str, *arguments: str) -> str:
        """Run a command and return its output. Any failure counts as an outage."""
        done = self._run_slurm(program, [*self._cluster, *arguments], "env", "SLURM_TIME_FORMAT=%s")
        if done.returncode:
            raise OutageError(
                f"SLURM does not answer ({_stderr_tail(done) or f'{program} failed'})"
            )
        return done.stdout

    def _try_setup(self, script: str) -> None:
        done = self._run("slurm.setup", ["bash", "-s"], f"{{\n{script}\n}} < /dev/null\n")
        if done.returncode:
            raise RefusalError(
                f"the set-up lines fail on {self._place} "
                f"({_stderr_tail(done) or f'exit code {done.returncode}'})",
                remedy="Fix slurm.setup. Before a line that works only on a node, put [ -z "
                '"$SLURM_JOB_ID" ] ||',
            )

    def _run_slurm(self, program: str, arguments: Sequence[str], *prefix: str) -> Process:
        path = str(PurePosixPath(self.settings.bin_dir or "", program))
        done = self._run(program, ["bash", "-c", _CLEAN_START, "bash", *prefix, path, *arguments])
        if done.returncode == _NOT_FOUND and not self._has_worked:
            raise RefusalError(
                f"{program} is not installed on {self._place}",
                remedy="Set slurm.host to a login node, or slurm.bin_dir to SLURM's folder.",
            )
        self._has_worked = True
        return done

    def _run(self, name: str, line: list[str], script: str = "") -> Process:
        host = self.settings.host
        if host:
            # Of two values for one option, ssh keeps the first.
            options = [*self.settings.ssh_options, *_SSH_DEFAULTS]
            line = ["ssh", *options, "--", host, shlex.join(line)]
        try:
            done = subprocess.run(
                line,
                input=script,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_COMMAND_TIMEOUT_S,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise OutageError(f"{name} did not end within {_COMMAND_TIMEOUT_S} s") from None
        except BlockingIOError as error:  # A login node limits each user's processes.
            raise OutageError(f"{name} could not be started ({error})") from None
        if host and done.returncode == _SSH_FAILED:
            problem = f"ssh cannot reach {host} ({_stderr_tail(done)})"
            if self._has_worked:
                raise OutageError(problem)
            remedy = "Check slurm.host: ssh must log in there without asking anything."
            raise RefusalError(problem, remedy=remedy)
        return done

    def _resource_flags(self) -> list[str]:
        settings = self.settings
        values = {
            "partition": settings.partition,
            "account": settings.account,
            "time": settings.time,
            "cpus-per-task": settings.cpus,
            "mem": settings.memory,
        }
        chosen = [f"--{flag}={value}" for flag, value in values.items() if value]
        return ["--nodes=1", "--ntasks=1", *chosen, *settings.extra_flags]

    def _find_lost_job(self, name: str) -> str | None:
        jobs = self.queue([name])
        if not jobs:
            # A controller that has just woken may answer before it reads the earlier request.
            time.sleep(_RECHECK_AFTER_S)
            jobs = self.queue([name])
        return jobs[0].array_id if jobs else None


def setup_script(setup: Sequence[str]) -> list[str]:
    """Bash lines that end at the first of the ``setup`` lines to fail."""
    needs_modules = any(_MODULE_COMMAND.search(line) for line in setup)
    return [*([_DEFINE_MODULE] if needs_modules else []), "set -e", *setup]


def check_slurm(settings: SlurmSettings) -> str:
    """Return one line that describes the cluster, or raise an error with a remedy."""
    try:
        return SlurmClient(settings).describe()
    except OutageError as error:
        raise NightbenchError(
            str(error), remedy="Try sinfo, and ask the cluster's staff."
        ) from None


def recorded_states(client: SlurmClient, job_ids: Collection[str]) -> dict[str, str]:
    """The final states that sacct has for these jobs or arrays. Many clusters have no sacct."""
    rows = _records(client, job_ids, ["JobID", "State"], "--allocations") or []
    return {
        task: _plain(state)
        for job_id, state in rows
        if _plain(state) in ENDED_STATES
        for task in _unfolded(job_id)
    }


def recorded_usage(client: SlurmClient, job_id: str) -> dict[str, str]:
    """The job's time and memory from sacct, or nothing if its record takes too long to arrive."""
    for pause_s in _LAG_PAUSES_S:
        time.sleep(pause_s)
        rows = _records(client, [job_id], ["State", "Elapsed", "TotalCPU", "MaxRSS"])
        if rows is None:
            break
        if rows and all(_plain(state) in ENDED_STATES for state, *_ in rows):
            # The job's own row comes first, and only its steps' rows have the memory.
            _, elapsed, cpu, _ = rows[0]
            memory = max((row[-1] for row in rows), key=_bytes)
            return {"Elapsed": elapsed, "TotalCPU": cpu} | ({"MaxRSS": memory} if memory else {})
    return {}


def _records(
    client: SlurmClient, job_ids: Collection[str], fields: Sequence[str], *flags: str
) -> list[list[str]] | None:
    selection = [f"--jobs={','.join(job_ids)}", f"--format={','.join(fields)}"]
    try:
        listing = client.query("sacct", "--noheader", "--parsable2", *flags, *selection)
    except NightbenchError:
        return None
    rows = (line.split("|") for line in listing.splitlines())
    return [row for row in rows if len(row) == len(fields)]


def _plain(state: str) -> str:
    """The state's first word, such as CANCELLED for ``CANCELLED by 1000``."""
    return state.partition(" ")[0]


def _unfolded(job_id: str) -> Iterator[str]:
    """The task ids in a record. Tasks that never started share one, such as ``12_[2-4,7%1]``."""
    if not (folded := _FOLDED_TASKS.fullmatch(job_id)):
        yield job_id
        return
    for span in folded[2].split(","):
        first, _, last = span.partition("-")
        for index in range(int(first), int(last or first) + 1):
            yield f"{folded[1]}_{index}"


def _bytes(memory: str) -> float:
    found = _MEMORY.fullmatch(memory)
    return float(found[1]) * 2.0 ** (10 * " KMGTP".index(found[2] or " ")) if found else -1
