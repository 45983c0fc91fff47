"""The work of the asset that runs the shards, and what it shows of them."""

import shutil
import statistics
import time
from pathlib import Path
from typing import Any

from nightbench.clusters.slurm.service import Slurm
from nightbench.figures import Cell, Chart, Table, Trace
from nightbench.formats.messages import count
from nightbench.measure import Sample, Timing, take_sample
from nightbench.model import Measurement, Parameters
from nightbench.progress import log_progress
from nightbench.runtime.locks import measurement_lock
from nightbench.steps import Outcome, Step
from nightbench.trials.plan import Plan
from nightbench.trials.running.shards import Execution, FinishedShards, run_shards, work_folder
from nightbench.trials.running.supervision import ShardRun
from nightbench.trials.settings import TrialsSettings
from nightbench.trials.steps import plan_of

_TABLE_ROWS = 100
_MAX_BARS = 24


def run_trial_shards(
    step: Step, settings: TrialsSettings, cluster: Slurm | None, dagster_run: dict[str, Any]
) -> Outcome:
    plan = plan_of(step)
    progress = log_progress("Trials finished")
    execution = Execution(cluster, settings.workers, settings.retries, dagster_run, progress)
    parent = Path(cluster.work_dir) if cluster and cluster.work_dir else step.state
    with work_folder(parent, Path(plan.file_name).stem, plan, step.output / "logs") as work:
        started = time.monotonic()
        finished, sample = _run_timed(plan, work, execution)
        elapsed_s = time.monotonic() - started
        for path in finished.paths:
            shutil.copyfile(path, step.output / path.name)
    outcome = _describe_shards(finished, elapsed_s)
    if finished.failed:
        warning = f"{count(finished.failed, 'trial')} raised, so the speed is not recorded."
        return outcome.model_copy(update={"warnings": [warning]})
    measurement = _throughput(plan, finished, execution, sample)
    return outcome.model_copy(update={"measurements": [measurement]})


def _run_timed(
    plan: Plan, work: Path, execution: Execution
) -> tuple[FinishedShards, Sample | None]:
    def run() -> FinishedShards:
        return run_shards(plan, range(plan.shards), work, work, execution)

    if execution.slurm:
        return run(), None
    with measurement_lock("trials"):
        return take_sample(run)


def _speeds(finished: FinishedShards) -> list[float]:
    """Trials per second in each shard, which neither the queue nor the start-up changes."""
    results = (run.result for run in finished.runs if run.result)
    return [each.trials / each.wall_clock_s for each in results if each.trials]


def _throughput(
    plan: Plan, finished: FinishedShards, execution: Execution, sample: Sample | None
) -> Measurement:
    slurm, warning = execution.slurm, None
    parameters: Parameters = {
        "experiment": plan.name,
        "shards": plan.shards,
        "workers_per_shard": execution.workers_per_shard(plan.shards),
    }
    if not slurm:
        parameters["shards_at_once"] = execution.shards_at_once(plan.shards)
    if sample:
        warning = Timing([sample]).warning
    return Measurement(
        benchmark="trials.throughput",
        metric="trials_per_second",
        unit="trials/s",
        samples=_speeds(finished),
        lower_is_better=False,
        parameters=parameters,
        other_cpu_share=sample.other_cpu_share if sample else None,
        warning=warning,
        testbed=f"slurm-{slurm.partition or 'default'}" if slurm else None,
    )


def _describe_shards(finished: FinishedShards, elapsed_s: float) -> Outcome:
    # If not all fit, those that had trouble are shown.
    by_trouble = sorted(finished.runs, key=lambda run: -run.attempts)[:_TABLE_ROWS]
    shown = sorted(by_trouble, key=lambda run: run.shard.index)
    seconds = Trace(
        label="seconds",
        x=[run.shard.index + 1 for run in shown],
        y=[run.result.wall_clock_s if run.result else 0.0 for run in shown],
        style="points",
    )
    if len(shown) <= _MAX_BARS:
        labels = [str(run.shard.index + 1) for run in shown]
        seconds = seconds.model_copy(update={"x": labels, "style": "bars"})
    facts = {"ran_on": "SLURM" if finished.job_ids else "this machine"}
    if finished.job_ids:
        facts["slurm_job_id"] = ", ".join(finished.job_ids)
    return Outcome(
        numbers={
            "trials": finished.trials,
            "shards": len(finished.runs),
            "failed_trials": finished.failed,
            "restarts": sum(max(0, run.attempts - 1) for run in finished.runs),
            "trials_per_second": statistics.median(_speeds(finished)),
            "elapsed_s": elapsed_s,
        },
        facts=facts,
        tables=[Table.from_records("Shards", map(_shard_row, shown))],
        charts=[Chart(title="Time by shard", x_label="shard", y_label="seconds", traces=[seconds])],
    )


def _shard_row(run: ShardRun) -> dict[str, Cell]:
    row: dict[str, Cell] = {"shard": run.shard.index + 1, "state": run.status.state}
    if run.status.job_id:
        row |= {"job": run.status.job_id, "node": run.status.node}
    row["attempts"] = run.attempts
    if result := run.result:
        row |= {"trials": result.trials, "failed": result.failed, "seconds": result.wall_clock_s}
    return row
