"""What a fitted model says about a size that a user asks for, and how far to trust it."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from nightbench.cells.scaling.model import ScalingModel, UnsupportedError
from nightbench.cells.scaling.results import durations_by_size, slot_warnings
from nightbench.cells.scaling.settings import MAX_WORKER_CORES
from nightbench.cells.scaling.uncertainty import CONFIDENCE, Floats
from nightbench.formats.messages import count
from nightbench.formats.units import format_quantity

LARGE_ERROR = 0.3
WIDEST_INTERVAL = 10.0
"""Its upper end over its lower."""
# Larger runs meet costs that smaller ones do not show. In the published sweep, ten times the rows
# took up to 1.9 times what the smaller runs foretold.
_ALLOWANCE_PER_TENFOLD = 2.0
_CLEARLY_FASTER = 0.8


@dataclass(frozen=True)
class Forecast:
    rows: int
    seconds_by_cores: dict[int, float]
    """For each cluster size that was measured, and for those that the deadline names."""
    interval_by_cores: dict[int, tuple[float, float]]
    """The seconds within which nine jobs in ten end."""
    deadline_s: float | None
    fewest_cores: int | None
    """None without a deadline, or if no number of cores meets it."""
    safe_cores: int | None
    """The fewest whose whole interval meets the deadline."""
    least_seconds: float
    """The time that no number of cores gets under."""
    extrapolations: list[str]

    def verdict(self) -> str:
        """The answer to the deadline, if there is one."""
        if self.deadline_s is None:
            return ""
        goal = f"{self.rows:,} rows within {self.deadline_s:,g} s"
        if self.fewest_cores is None:
            least = format_quantity(self.least_seconds, "s")
            return f"No number of cores does {goal}: the part that does not divide takes {least}."
        safe = f"{self.safe_cores:,}" if self.safe_cores else "no number that this sweep supports"
        return (
            f"The fewest cores that do {goal}: {self.fewest_cores:,}. "
            f"With the whole {CONFIDENCE:.0%} interval in time: {safe}."
        )


def forecast(model: ScalingModel, rows: int | None, deadline_s: float | None) -> Forecast:
    """``rows`` defaults to the largest input that was measured."""
    curve, rows = model.best.curve, rows or model.measured_rows[-1]
    _refuse_a_guess(model, rows)
    fewest = safe = None
    if deadline_s is not None and (fewest := curve.fewest_cores(rows, deadline_s)):
        candidates = np.arange(1, MAX_WORKER_CORES + 1)
        in_time = candidates[interval(model, rows, candidates)[1] <= deadline_s]
        safe = int(in_time[0]) if len(in_time) else None
    sizes = sorted({*model.measured_cores, *filter(None, [fewest, safe])})
    lows, highs = interval(model, rows, sizes)
    extrapolations = _outside(rows, model.measured_rows, "rows")
    if fewest is not None:
        extrapolations += _outside(fewest, model.measured_cores, "cores")
    return Forecast(
        rows=rows,
        seconds_by_cores={cores: curve.seconds(rows, cores) for cores in sizes},
        interval_by_cores={
            cores: (float(low), float(high))
            for cores, low, high in zip(sizes, lows, highs, strict=True)
        },
        deadline_s=deadline_s,
        fewest_cores=fewest,
        safe_cores=safe,
        least_seconds=curve.seconds(rows, math.inf),
        extrapolations=extrapolations,
    )


def interval(model: ScalingModel, rows: int, cores: ArrayLike) -> tuple[Floats, Floats]:
    """The lower and the upper end for one job, on each of these cluster sizes."""
    cores = np.asarray(cores, dtype=float)
    curve, uncertainty = model.best.curve, model.uncertainty
    seconds = curve.terms(rows, cores) @ curve.coefficients
    margin = uncertainty.margin(curve.shares(rows, cores), uncertainty.job_variance)
    tenfolds = np.maximum(0, np.log10(cores / model.measured_cores[-1]))
    tenfolds += max(0, math.log10(rows / model.measured_rows[-1]))
    # JSON has no infinity, and an interval this wide says nothing either way.
    factor = np.exp(np.minimum(margin, 50))
    return seconds / factor, seconds * factor * _ALLOWANCE_PER_TENFOLD**tenfolds


def model_warnings(model: ScalingModel) -> list[str]:
    warnings = slot_warnings(model.jobs)
    if model.best.leave_one_out_error > LARGE_ERROR:
        warnings.append(
            f"The model misses a point that it has not seen by {model.best.leave_one_out_error:.0%}"
            " on average. Sweep over more or larger sizes, on a quiet machine."
        )
    if len(engines := sorted({job.engine for job in model.jobs if job.engine})) > 1:
        warnings.append(f"These jobs ran on {' and '.join(engines)}. Fit each engine on its own.")
    medians = {size: np.median(each) for size, each in durations_by_size(model.jobs).items()}
    for (cores, fewer), (next_cores, more) in pairwise(medians):
        if cores == next_cores and medians[cores, more] < _CLEARLY_FASTER * medians[cores, fewer]:
            warnings.append(
                f"On {count(cores, 'core')}, {more:,} rows ran faster than {fewer:,}, which the "
                "model cannot explain. Sweep again with more repeats."
            )
            break
    return warnings


def _refuse_a_guess(model: ScalingModel, rows: int) -> None:
    lows, highs = interval(model, rows, model.measured_cores)
    best = int(np.argmin(highs / lows))
    if highs[best] > WIDEST_INTERVAL * lows[best]:
        low, high = (format_quantity(float(end[best]), "s") for end in (lows, highs))
        raise UnsupportedError(
            f"these jobs support no prediction for {rows:,} rows: on "
            f"{count(model.measured_cores[best], 'core')} it could take from {low} to {high}",
            path=model.file,
            remedy="Sweep over sizes nearer to that one, with more repeats, on a quiet machine.",
        )


def _outside(size: int, measured: list[int], unit: str) -> list[str]:
    if measured[0] <= size <= measured[-1]:
        return []
    return [
        f"This extrapolates: the jobs had {measured[0]:,} to {measured[-1]:,} {unit}, not "
        f"{size:,}. The real time may be well above the model's."
    ]
