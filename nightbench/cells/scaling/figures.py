"""The tables and charts of a sweep and of its model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from statistics import median

import numpy as np

from nightbench.cells.scaling.model import CONFIDENCE, Fit, Forecast, ScalingModel
from nightbench.cells.scaling.results import JobRow, durations_by_size
from nightbench.figures import Cell, Chart, Table, Trace
from nightbench.formats.messages import count

_POINTS_ON_A_CURVE = 40
_MOST_CURVES = 12


def scaling_figures(job: JobRow, jobs: Sequence[JobRow]) -> dict[str, float | None]:
    """Return a job's speed-up and efficiency against the smallest cluster that ran its input."""
    if not job.success:
        return dict.fromkeys(["speed_up", "efficiency", "rows_per_core_second"])
    peers = durations_by_size(
        other for other in jobs if other.input_row_count == job.input_row_count
    )
    (fewest_cores, _), seconds = next(iter(peers.items()))
    speed_up = median(seconds) / job.duration
    return {
        "speed_up": speed_up,
        "efficiency": speed_up * fewest_cores / job.worker_cores,
        "rows_per_core_second": job.input_row_count / job.worker_cores / job.duration,
    }


def scaling_table(jobs: Sequence[JobRow]) -> Table:
    """Return the table of a sweep's jobs, with the median of any successful repeats."""
    durations = durations_by_size(jobs)
    is_repeated = any(job.repeat > 1 for job in jobs)

    def record(job: JobRow) -> dict[str, Cell]:
        seconds = durations[job.worker_cores, job.input_row_count] if job.success else []
        job = replace(job, duration=median(seconds)) if seconds else job
        figures = scaling_figures(job, jobs)
        spread: dict[str, Cell] = {
            "fastest": min(seconds, default=None),
            "slowest": max(seconds, default=None),
        }
        return {
            "cores": job.worker_cores,
            "rows": job.input_row_count,
            "input": "resampled" if job.resampled else "given",
            "result": "done" if job.success else "timed out" if job.timed_out else "failed",
            "seconds": job.duration if job.success else None,
            **(spread if is_repeated else {}),
            "speed-up": figures["speed_up"],
            "efficiency": figures["efficiency"],
            "rows per core-second": figures["rows_per_core_second"],
        }

    lines = {(j.worker_cores, j.input_row_count, j.success, j.timed_out): j for j in jobs}
    engines = " and ".join(sorted({job.engine for job in jobs}))
    return Table.from_records(f"Scaling on {engines}", map(record, lines.values()))


def scaling_chart(jobs: Sequence[JobRow]) -> Chart:
    traces = [
        Trace(label=count(cores, "core"), x=rows, y=seconds)
        for cores, rows, seconds in _by_cores(jobs)
    ]
    return _time_against_rows("Time of each job", traces)


def model_table(model: ScalingModel) -> Table:
    def record(name: str, fit: Fit) -> dict[str, Cell]:
        return {
            "model": name,
            "a (s)": fit.curve.a,
            # These are text, because the table would round numbers to three digits.
            "b (s per row)": f"{fit.curve.b:.4g}",
            "c (core-s per row)": f"{fit.curve.c:.4g}",
            "leave-one-out error": f"{fit.leave_one_out_error:.1%}",
        }

    records = [record("plain", model.plain)]
    if model.with_grain:
        name = f"no core gets under {model.with_grain.curve.grain:,.0f} rows (used)"
        records.append(record(name, model.with_grain))
    title = f"time = a + b * rows + c * rows / cores, from {len(model.jobs):,} jobs"
    return Table.from_records(title, records)


def forecast_table(forecast: Forecast) -> Table:
    records: list[dict[str, Cell]] = [
        {
            "cores": cores,
            "seconds": seconds,
            "from": forecast.interval_by_cores[cores][0],
            "to": forecast.interval_by_cores[cores][1],
            "core-hours": cores * seconds / 3600,
        }
        for cores, seconds in forecast.seconds_by_cores.items()
    ]
    title = f"Predicted for {forecast.rows:,} rows, with a {CONFIDENCE:.0%} interval"
    return Table.from_records(title, records)


def model_chart(model: ScalingModel) -> Chart:
    measured = model.measured_rows
    along = np.geomspace(measured[0], measured[-1], _POINTS_ON_A_CURVE).tolist()
    clusters = _by_cores(model.jobs)
    traces = []
    for cores, rows, seconds in clusters[:: -(-len(clusters) // _MOST_CURVES)]:
        predicted = [model.best.curve.seconds(size, cores) for size in along]
        traces += [
            Trace(label=count(cores, "core"), x=rows, y=seconds, style="points"),
            Trace(label=count(cores, "core"), x=along, y=predicted, style="dashed"),
        ]
    return _time_against_rows("Measured jobs (points) and the model (dashed)", traces)


def _by_cores(jobs: Sequence[JobRow]) -> list[tuple[int, list[float], list[float]]]:
    points = [(*size, median(seconds)) for size, seconds in durations_by_size(jobs).items()]
    clusters = []
    for cores, group in groupby(points, key=lambda point: point[0]):
        _, rows, seconds = zip(*group, strict=True)
        clusters.append((cores, list(rows), list(seconds)))
    return clusters


def _time_against_rows(title: str, traces: list[Trace]) -> Chart:
    return Chart(
        title=title, x_label="rows", y_label="seconds", traces=traces, log_x=True, log_y=True
    )
