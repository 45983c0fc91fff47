"""The steps that the assets ``spark_scaling_table`` and ``spark_scaling_model`` run."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nightbench.cells.scaling.results import (
    JobRow,
    clusters_falling_short,
    durations_by_size,
    read_results,
)
from nightbench.cells.settings import CellsSettings
from nightbench.clusters.dataproc import DataprocClusters
from nightbench.formats.atomic import write_json
from nightbench.formats.hashing import hash_value
from nightbench.formats.messages import first_few
from nightbench.model import Measurement, Parameters
from nightbench.steps import Check, Failure, Outcome, Source, Step

if TYPE_CHECKING:
    from nightbench.cells.scaling.sweep import Sweep

BENCHMARK = "cells.sweep"
MODEL_FORMAT_VERSION = 1
SWEEPS_FOLDER = "sweeps"
"""The folder under the home where the command and the asset keep, and resume, their sweeps."""


def sweep_counts(
    step: Step, settings: CellsSettings, dataproc: DataprocClusters | None, home: Path
) -> Outcome:
    from nightbench.cells.scaling.figures import scaling_chart, scaling_table
    from nightbench.cells.scaling.sweep import SourceCounts, run_sweep

    counts = SourceCounts.of(step, settings)
    sweep = run_sweep(settings, dataproc, home / SWEEPS_FOLDER, counts)
    shutil.copyfile(sweep.results_file, step.output / sweep.results_file.name)
    jobs = sweep.rows
    succeeded = [job for job in jobs if job.success]
    problems = [f"{job.name}: {job.error}" for job in jobs if job.failed]
    problems += clusters_falling_short(jobs, step.state / f"reach-{sweep.settings_hash}.json")
    none_failed = Check(
        name="no_job_failed",
        passed=not problems,
        detail=first_few(problems, 3, "; ") or f"{len(succeeded)} of {len(jobs)} jobs finished",
    )
    return Outcome(
        # Ready inputs do not come from count_matrices, which may be sample data.
        source=Source(input_hash=sweep.largest_input_hash) if settings.input_template else None,
        numbers={
            "successful_rows": len(succeeded),
            "failed_rows": len(jobs) - len(succeeded),
            "resumed_rows": sweep.resumed_rows,
            "largest_input_rows": max((job.input_row_count for job in succeeded), default=0),
        },
        facts={"run": sweep.run, "engine": jobs[0].engine, "results": sweep.results_file.name},
        tables=[scaling_table(jobs)],
        charts=[scaling_chart(jobs)] if succeeded else [],
        checks=[*check_sweep(jobs), none_failed],
        measurements=_measurements(sweep, settings, dataproc),
        failures=[Failure(benchmark=BENCHMARK, message=problem) for problem in problems],
        warnings=sweep.warnings + [f"{job.name}: {job.error}" for job in jobs if job.timed_out],
    )


def check_sweep(jobs: Sequence[JobRow]) -> list[Check]:
    succeeded = [job for job in jobs if job.success]
    tally = f"{len(succeeded)} of {len(jobs)} jobs succeeded"
    choices: dict[int, list[JobRow]] = {}
    for job in succeeded:
        if job.genes_hash:
            choices.setdefault(job.input_row_count, []).append(job)
    compared = sum(len({job.worker_cores for job in group}) > 1 for group in choices.values())
    differing = [
        f"{rows:,}" for rows, group in choices.items() if len({job.genes_hash for job in group}) > 1
    ]
    agreement = (
        f"inputs on which two or more clusters reported the same genes: {compared}"
        if compared
        else "not checked, since no two clusters reported their genes for one input"
    )
    return [
        Check(
            name="a_job_succeeded",
            passed=bool(succeeded),
            detail=tally if succeeded else f"{tally}: {jobs[0].error}",
        ),
        Check(
            name="clusters_agree",
            passed=not differing,
            detail=f"the clusters chose different genes at {' and '.join(differing)} rows"
            if differing
            else agreement,
        ),
    ]


def model_scaling(step: Step) -> Outcome:
    from nightbench.cells.scaling.figures import (
        forecast_table,
        model_chart,
        model_table,
        scaling_table,
    )
    from nightbench.cells.scaling.model import (
        TooFewPointsError,
        TooNoisyError,
        fit_results,
        forecast,
        model_warnings,
    )

    (results,) = step.inputs["spark_scaling_table"].glob("results-*.csv")
    try:
        model = fit_results(results)
        predicted = forecast(model, None, None)
    except (TooFewPointsError, TooNoisyError) as error:
        # A machine with one core can sweep, and its nightly run should not fail for that.
        jobs = [job for job in read_results(results) if job.success]
        return Outcome(
            numbers={"jobs": 0 if isinstance(error, TooFewPointsError) else len(jobs)},
            tables=[scaling_table(jobs)],
            warnings=[f"There is no model: {error}"],
        )
    numbers = {"jobs": len(model.jobs), **model.best.numbers()}
    write_json(step.output / "model.json", {"format_version": MODEL_FORMAT_VERSION, **numbers})
    return Outcome(
        numbers=numbers,
        tables=[model_table(model), forecast_table(predicted)],
        charts=[model_chart(model)],
        warnings=model_warnings(model),
    )


def _measurements(
    sweep: "Sweep", settings: CellsSettings, dataproc: DataprocClusters | None
) -> list[Measurement]:
    """Return a measurement for each cluster, of the largest input that it finished."""
    largest = {job.worker_cores: job for job in sweep.rows if job.success}
    durations = durations_by_size(sweep.rows)
    shapes = {cluster.cores: cluster.shape for cluster in sweep.plan.clusters}
    work: Parameters = (
        {"script": Path(settings.script).name}
        if settings.script
        else {"n_top_genes": settings.n_top_genes}
    )
    if settings.pca and not settings.script:
        work["pca"] = settings.pca
    if config := dataproc.properties if dataproc else settings.spark_config:
        work["config"] = hash_value(config)
    return [
        Measurement(
            benchmark=BENCHMARK,
            metric="wall_time",
            unit="s",
            samples=durations[cores, job.input_row_count],
            parameters={"cores": cores, "rows": job.input_row_count, "engine": job.engine, **work},
            testbed=f"dataproc {dataproc.image}, {shapes[cores]}" if dataproc else None,
        )
        for cores, job in largest.items()
    ]
