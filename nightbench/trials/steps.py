"""The work of the trials workload's assets: planning, running, merging and summarizing."""

import shutil
import statistics
import time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from nightbench.clusters.slurm.service import Slurm
from nightbench.figures import Cell, Chart, Table, Trace
from nightbench.formats.messages import count
from nightbench.formats.tables import write_csv
from nightbench.measure import Sample, Timing, take_sample
from nightbench.model import Measurement, Parameters
from nightbench.progress import log_progress
from nightbench.runtime.locks import measurement_lock
from nightbench.steps import Check, Outcome, Source, Step
from nightbench.trials.checkpoints import Shard
from nightbench.trials.files import read_trial_file
from nightbench.trials.files.schema import is_team_experiment
from nightbench.trials.plan import Plan, choice_from, load_design, read_plan, write_plan
from nightbench.trials.runner import Execution, FinishedShards, run_shards, work_folder
from nightbench.trials.summary import (
    CellSummary,
    Estimate,
    describe_failures,
    summarize,
    summary_charts,
    summary_table,
    write_summary_csv,
)
from nightbench.trials.supervisor import ShardRun
from nightbench.trials.workload import TrialsSettings

_PLAN = "plan.json"
_PREVIEW_ROWS = 10
_TABLE_ROWS = 60
_RECORDED_ESTIMATES = 100
_SHARD_ROWS = 100
_MAX_BARS = 24


def plan_trials(step: Step, settings: TrialsSettings) -> Outcome:
    choice = choice_from(settings)
    design = load_design(choice)
    plan = Plan.of(choice, design, settings.shards)
    write_plan(step.output / _PLAN, plan)
    columns = ["place", "shard", "seed", *design.cell(0)]

    def spec(place: int) -> list[Cell]:
        seed = str(design.seed(place))  # A number would be shown with thousands separators.
        return [place, place % plan.shards + 1, seed, *design.cell(place).values()]

    write_csv(step.output / "specs.csv", columns, map(spec, range(plan.total)))
    preview = [spec(place) for place in range(min(plan.total, _PREVIEW_ROWS))]
    return Outcome(
        source=Source(input_hash=plan.specs_hash, sample=settings.experiment is None),
        numbers={"trials": plan.total, "cells": design.cells, "shards": plan.shards},
        facts={"experiment": plan.name},
        tables=[Table(title="First specs", columns=columns, rows=preview)],
    )


def merge_trials(step: Step) -> Outcome:
    from nightbench.trials.merge import merge_shard_files  # numpy is slow to import.

    plan = _plan_of(step)
    paths = [Shard(plan, step.inputs["trial_shards"], index).path for index in range(plan.shards)]
    merged = merge_shard_files(paths, step.output / plan.file_name)
    file = read_trial_file(merged.path)
    places, _ = file.places_and_failures()
    in_order = places.tolist() == list(range(plan.total))
    preview = [
        [trial.place, str(trial.seed), trial.phi_description, trial.error or trial.outcome]
        for trial in islice(file.trials(), _PREVIEW_ROWS)
    ]
    columns = ["place", "seed", "description", "outcome"]
    detail = f"It holds {len(set(places)):,} of {count(plan.total, 'planned trial')}."
    return Outcome(
        numbers={
            "trials": merged.trials,
            "shards": merged.shards,
            "failed_trials": merged.failed,
            "bytes": len(file.content),
        },
        facts={"experiment": plan.name, "file": plan.file_name},
        tables=[Table(title="First trials", columns=columns, rows=preview)],
        checks=[Check(name="every_trial_once", passed=in_order, detail=detail)],
    )


def summarize_trials(step: Step) -> Outcome:
    path = step.inputs["merged_trials"] / _plan_of(step).file_name
    summary = summarize(read_trial_file(path))
    write_summary_csv(step.output / "summary.csv", summary)
    overall, warnings = summary.overall, []
    detail = f"{count(overall.trials, 'trial')} gave a result, and none failed."
    if overall.failed:
        detail = describe_failures(path, overall.failed, overall.trials)
        warnings.append(detail)
    facts = {"experiment": summary.experiment}
    if len(summary.cells) > _TABLE_ROWS:
        facts["table"] = f"The first {_TABLE_ROWS} cells; summary.csv has all."
    return Outcome(
        numbers={
            "trials": overall.trials,
            "cells": len(summary.cells),
            "failed_trials": overall.failed,
            **{f"mean_{name}": estimate.value for name, estimate in overall.estimates.items()},
        },
        facts=facts,
        tables=[summary_table(summary, _TABLE_ROWS)],
        charts=list(summary_charts(summary).values()),
        checks=[
            Check(name="trials_gave_results", passed=overall.failed < overall.trials, detail=detail)
        ],
        measurements=[
            _quality(summary.experiment, name, estimate, overall)
            for name, estimate in islice(overall.estimates.items(), _RECORDED_ESTIMATES)
        ],
        warnings=warnings,
    )


def _quality(experiment: str, name: str, estimate: Estimate, overall: CellSummary) -> Measurement:
    direction: dict[str, Any] = {}
    if not is_team_experiment(experiment):  # In the soundness experiments, the prover cheats.
        direction["lower_is_better"] = experiment.startswith("soundness")
    return Measurement(
        benchmark="trials.estimates",
        metric=name,
        unit="",
        samples=[estimate.value],
        parameters={"experiment": experiment},
        warning=f"{count(overall.failed, 'trial')} failed." if overall.failed else None,
        **direction,
    )


def _plan_of(step: Step) -> Plan:
    return read_plan(step.inputs["trial_specs"] / _PLAN)[0]


def run_trial_shards(
    step: Step, settings: TrialsSettings, cluster: Slurm | None, dagster_run: dict[str, Any]
) -> Outcome:
    plan = _plan_of(step)
    progress = log_progress("Trials finished")
    execution = Execution(
        cluster,
        settings.workers,
        settings.retries,
        dagster_run,
        progress,
        settings.timeout_s,
        settings.trace_files,
    )
    parent = Path(cluster.work_dir) if cluster and cluster.work_dir else step.state
    with work_folder(parent, Path(plan.file_name).stem, plan, step.output / "logs") as work:
        started = time.monotonic()
        finished, sample = _run_timed(plan, work, execution)
        elapsed_s = time.monotonic() - started
        for path in finished.paths:
            shutil.copyfile(path, step.output / path.name)
    outcome = _describe_shards(finished, elapsed_s)
    if finished.failed:
        warning = f"{count(finished.failed, 'trial')} failed, so the speed is not recorded."
        return outcome.model_copy(update={"warnings": [warning]})
    measurement = _throughput(plan, finished, execution, sample)
    return outcome.model_copy(update={"measurements": [measurement]})


def _run_timed(
    plan: Plan, work: Path, execution: Execution
) -> tuple[FinishedShards, Sample | None]:
    run = partial(run_shards, plan, range(plan.shards), work, work, execution)
    if execution.slurm:
        return run(), None
    with measurement_lock("trials"):
        return take_sample(run)


def _speeds(finished: FinishedShards) -> list[float]:
    """Trials per second in each shard, which neither the queue nor the start-up changes."""
    results = (run.result for run in finished.runs if run.result)
    return [result.trials / result.wall_clock_s for result in results if result.trials]


def _throughput(
    plan: Plan, finished: FinishedShards, execution: Execution, sample: Sample | None
) -> Measurement:
    slurm = execution.slurm
    parameters: Parameters = {
        "experiment": plan.name,
        "shards": plan.shards,
        "workers_per_shard": execution.workers_per_shard(plan.shards),
    }
    if not slurm:
        parameters["shards_at_once"] = execution.shards_at_once(plan.shards)
    return Measurement(
        benchmark="trials.throughput",
        metric="trials_per_second",
        unit="trials/s",
        samples=_speeds(finished),
        lower_is_better=False,
        parameters=parameters,
        other_cpu_share=sample.other_cpu_share if sample else None,
        warning=Timing([sample]).warning if sample else None,
        testbed=f"slurm-{slurm.partition or 'default'}" if slurm else None,
    )


def _describe_shards(finished: FinishedShards, elapsed_s: float) -> Outcome:
    # If not all fit, those that had trouble are shown.
    by_attempts = sorted(finished.runs, key=lambda run: -run.attempts)[:_SHARD_ROWS]
    shown = sorted(by_attempts, key=lambda run: run.shard.index)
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
            "trials_per_second": finished.trials / elapsed_s,
            "trials_per_second_per_shard": statistics.median(_speeds(finished)),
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
