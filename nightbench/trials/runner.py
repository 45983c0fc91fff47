"""Runs an experiment's shards, locally or on SLURM, and merges them into a result file."""

import logging
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nightbench.clusters.slurm.service import Slurm
from nightbench.clusters.tasks import Command, LocalTasks, TaskRunner
from nightbench.cores import usable_cores
from nightbench.errors import InputError, NightbenchError
from nightbench.formats.messages import first_few
from nightbench.progress import OnProgress, ignore_progress
from nightbench.runtime.locks import waited_lock
from nightbench.trials.checkpoints import Shard
from nightbench.trials.design import Choice
from nightbench.trials.experiment import check_shard, shard_output_path
from nightbench.trials.files.schema import is_team_experiment
from nightbench.trials.merge import merge_shard_files
from nightbench.trials.merge_inputs import MixedSourcesError
from nightbench.trials.plan import Plan, load_design, messages_path, write_plan
from nightbench.trials.reuse import EarlierResults, Reuse
from nightbench.trials.summary import describe_failures
from nightbench.trials.supervisor import WITHOUT_DAGSTER, MessageReader, ShardRun, Supervisor
from nightbench.trials.workload import DEFAULT_RETRIES, DEFAULT_TIMEOUT_S

# A fixed hash seed makes a set's order the same in every shard. Unbuffered output survives a crash.
_TASK_ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}
_SHOWN_SOURCES = 5
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Execution:
    """Where and how shards run. None of it changes the result of a trial that finishes."""

    slurm: Slurm | None = None
    workers: int | None = None
    retries: int = DEFAULT_RETRIES
    dagster_run: Mapping[str, Any] = field(default_factory=dict)
    """What ``dagster_pipes.PipesContext.get()`` tells a trial of the run that it is part of."""
    on_progress: OnProgress = ignore_progress
    timeout_s: float = DEFAULT_TIMEOUT_S
    trace_files: bool = True

    @property
    def python(self) -> str | None:
        """The workers' interpreter, if it is not this one."""
        return self.slurm.python if self.slurm else None

    def shards_at_once(self, shards: int) -> int:
        """The number of shards that run at the same time on this machine."""
        return min(shards, self.workers or usable_cores())

    def workers_per_shard(self, shards: int) -> int:
        if self.slurm:
            return self.workers or self.slurm.cpus
        return (self.workers or usable_cores()) // self.shards_at_once(shards)


@dataclass(frozen=True)
class FinishedShards:
    runs: Sequence[ShardRun]
    job_ids: Sequence[str]

    @property
    def paths(self) -> list[Path]:
        return [run.shard.path for run in self.runs]

    @property
    def trials(self) -> int:
        return sum(run.result.trials for run in self.runs if run.result)

    @property
    def failed(self) -> int:
        return sum(run.result.failed for run in self.runs if run.result)


@contextmanager
def work_folder(parent: Path, name: str, plan: Plan, logs: Path) -> Iterator[Path]:
    """A folder for one run at a time. It stays after a failure, so that the next run resumes.

    After a success, the logs that say anything are moved to ``logs``.
    """
    folder = parent.absolute() / f".{name}.{plan.key}.work"
    parent.mkdir(parents=True, exist_ok=True)
    with waited_lock(parent / f".{name}.lock", f"another run of {name} in {parent}"):
        folder.mkdir(exist_ok=True)
        yield folder
        for log in folder.glob("*.log"):
            if log.stat().st_size:
                logs.mkdir(parents=True, exist_ok=True)
                shutil.move(log, logs / f"{name}.{log.name}")
        shutil.rmtree(folder, ignore_errors=True)


def run_shards(
    plan: Plan,
    indices: Sequence[int],
    shards_folder: Path,
    work: Path,
    execution: Execution,
    reuse: Reuse | None = None,
) -> FinishedShards:
    """Make the shards' files, or raise an error that names a shard and shows its log."""
    shards_folder, plan_file = shards_folder.absolute(), work / "plan.json"
    write_plan(
        plan_file,
        plan,
        shards_folder=str(shards_folder),
        workers=execution.workers_per_shard(len(indices)),
        timeout_s=execution.timeout_s,
        trace_files=execution.trace_files,
        pipes_context={**WITHOUT_DAGSTER, **execution.dagster_run},
    )
    shards = [Shard(plan, shards_folder, index) for index in indices]
    runs = [
        ShardRun(shard, MessageReader(messages_path(plan_file, shard.index), str(shard)))
        for shard in shards
    ]
    runner = _runner(plan, plan_file, len(indices), execution)
    file_wait_s = execution.slurm.file_wait_s if execution.slurm else 0.0
    reuse = reuse or Reuse(plan, execution.python)
    Supervisor(runs, runner, reuse, execution.retries, file_wait_s, execution.on_progress).run()
    return FinishedShards(runs, runner.job_ids)


def _runner(plan: Plan, plan_file: Path, shards: int, execution: Execution) -> TaskRunner:
    work, slurm = plan_file.parent, execution.slurm
    module = ["nightbench.trials.worker", str(plan_file)]
    command = Command(
        slurm.module_command(*module) if slurm else [sys.executable, "-P", "-m", *module],
        cwd=Path(plan.choice.folders[0]) if is_team_experiment(plan.name) else work,
        environment=_TASK_ENVIRONMENT,
    )
    if slurm:
        return slurm.array(command, work, plan.name)
    return LocalTasks(command, work, execution.shards_at_once(shards))


@dataclass(frozen=True)
class RunResult:
    path: Path
    experiment: str
    trials: int
    failed: int
    shards: int
    job_ids: Sequence[str]
    reused: int
    """The trials that an earlier run had finished."""


def run_experiment(
    choice: Choice,
    output_dir: Path,
    execution: Execution,
    *,
    shards: int = 1,
    shard_index: int | None = None,
    keep_shards: bool = True,
    fresh: bool = False,
    assume_unchanged: bool = False,
) -> RunResult:
    """Run all shards and merge them, or run just the one at ``shard_index``."""
    check_shard(shard_index or 0, shards)
    design = load_design(choice)
    plan = Plan.of(choice, design, shards)
    indices = range(shards) if shard_index is None else range(shard_index, shard_index + 1)
    earlier = EarlierResults(output_dir, plan, design, indices)
    reuse = Reuse(plan, execution.python, earlier, fresh=fresh, assume_unchanged=assume_unchanged)

    def shard_names(name: str) -> list[str]:
        return [shard_output_path(name, index, shards) for index in indices]

    usual = plan.file_name if shard_index is None else shard_names(plan.file_name)[0]
    with work_folder(output_dir, Path(usual).stem, plan, logs=output_dir / "logs") as work:
        merged_name = (
            _free_name(plan, earlier, lambda name: [name]) if shard_index is None else None
        )
        if keep_shards:
            plan = replace(plan, file_name=_free_name(plan, earlier, shard_names))
        path = output_dir / (merged_name or shard_names(plan.file_name)[0])
        folder = output_dir if keep_shards else work
        finished = run_shards(plan, indices, folder, work, execution, reuse)
        if merged_name:
            if finished.trials and finished.failed == finished.trials:
                path = path.with_suffix(".failed.pb")  # It must not replace an earlier result.
            try:
                merge_shard_files(finished.paths, path)
            except MixedSourcesError as error:
                raise NightbenchError(
                    f"{first_few(error.names, _SHOWN_SOURCES)} changed while the trials ran",
                    remedy="Run again, which repeats the outdated trials. To keep them, give the "
                    f"shards in {folder} to `nightbench trials merge --allow-mixed`.",
                ) from None
    if finished.failed:
        problem = describe_failures(path, finished.failed, finished.trials)
        if finished.failed == finished.trials:
            raise NightbenchError(problem, path=path)
        _log.warning("%s", problem)
    return RunResult(
        path,
        plan.name,
        finished.trials,
        finished.failed,
        len(indices),
        finished.job_ids,
        reuse.trials,
    )


def _free_name(plan: Plan, earlier: EarlierResults, files_of: Callable[[str], list[str]]) -> str:
    """A file name under which this run replaces nothing but its own trials."""
    seeded = f"{Path(plan.file_name).stem}_seed{plan.choice.seed}"
    names = [plan.file_name, f"{seeded}.pb", f"{seeded}_{plan.specs_hash[:8]}.pb"]
    existing = {
        name: [path for file in files_of(name) if (path := earlier.folder / file).exists()]
        for name in names
    }
    held = {name: next(filter(earlier.would_lose, existing[name]), None) for name in names}
    free = [name for name in names if not held[name]]
    if not free:
        raise InputError(
            "this file holds another experiment's trials",
            path=held[names[-1]],
            remedy="Move it, or choose another --output-dir.",
        )
    chosen = next((name for name in free if existing[name]), free[0])
    if held[plan.file_name]:
        _log.warning(
            "%s holds another experiment's trials, so this run writes %s",
            held[plan.file_name],
            files_of(chosen)[0],
        )
    return chosen
