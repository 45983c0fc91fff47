"""Fits a job's time to its rows and cores, and predicts other sizes with an interval."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import nnls
from scipy.special import stdtrit

from nightbench.cells.scaling.results import JobRow, durations_by_size, read_results, slot_warnings
from nightbench.cells.settings import MAX_WORKER_CORES
from nightbench.errors import InputError
from nightbench.formats.messages import count
from nightbench.formats.units import format_quantity

Floats = NDArray[np.float64]

CONFIDENCE = 0.9
# Three terms can fit four points closely by luck, so the variances are pooled with a prior that
# weighs as much as two points: jobs scatter by 10%, and the formula is off by 5%.
_ASSUMED_POINTS = 2
_ASSUMED_NOISE = 0.1
_ASSUMED_MISFIT = 0.05

FEWEST_POINTS = 3
MAX_POINTS = 1000
# The grain is a fourth parameter, so it needs more points and must clearly lower the error.
FEWEST_POINTS_FOR_GRAIN = 8
_GRAIN_ERROR_RATIO = 0.8
_GRAIN_CANDIDATES = 40

LARGE_ERROR = 0.3
WIDEST_INTERVAL = 10.0
"""The largest ratio of an interval's upper end to its lower end that is still reported."""
# Larger runs meet costs that smaller ones do not show. In the published sweep, ten times the rows
# took up to 1.9 times what the smaller runs predicted.
_ALLOWANCE_PER_TENFOLD = 2.0
_CLEARLY_FASTER = 0.8


@dataclass(frozen=True)
class Uncertainty:
    """How far a job's time may lie from the model's. All errors are logarithms of ratios."""

    covariance: Floats
    """The covariance of the coefficients."""
    job_variance: float
    """The variance of one job's time about the true curve."""
    quantile: float
    """The Student's t quantile: the interval's half-width in standard errors."""

    @classmethod
    def of(cls, shares: Floats, errors: Sequence[Floats], parameters: int) -> "Uncertainty":
        """Estimate the uncertainty from each point's ``Curve.shares`` and its jobs' errors.

        The repeats of a point have the same cluster and the same misfit of the formula, so they
        count as one point with less noise.
        """
        repeats = np.array([len(point) for point in errors])
        scatter = sum(float(np.sum((point - point.mean()) ** 2)) for point in errors)
        noise = _pooled(scatter, int(np.sum(repeats - 1)), _ASSUMED_NOISE**2)
        noise_of_a_mean = noise * float(np.mean(1 / repeats))
        misses = sum(float(point.mean()) ** 2 for point in errors)
        freedom = len(errors) - parameters
        variance = _pooled(misses, freedom, _ASSUMED_MISFIT**2 + noise_of_a_mean)
        scale = np.linalg.norm(shares, axis=0)
        inverse = np.linalg.pinv(shares / scale) / scale[:, None]
        return cls(
            covariance=variance * inverse @ inverse.T,
            job_variance=variance + noise - noise_of_a_mean,
            quantile=float(stdtrit(freedom + _ASSUMED_POINTS, (1 + CONFIDENCE) / 2)),
        )

    def margin(self, shares: Floats, other_variance: Floats | float = 0.0) -> Floats:
        """Return the interval's half-width for the weighted sum in each row of ``shares``."""
        variance = np.einsum("...i,ij,...j", shares, self.covariance, shares)
        return np.asarray(self.quantile * np.sqrt(np.abs(variance) + other_variance))


def _pooled(squares: float, freedom: int, assumed_variance: float) -> float:
    return (squares + _ASSUMED_POINTS * assumed_variance) / (freedom + _ASSUMED_POINTS)


@dataclass(frozen=True)
class Curve:
    """The model: time = a + b * rows + c * (the rows of the busiest core)."""

    a: float
    b: float
    c: float
    grain: float = 0.0
    """Work is not split finer than this many rows, so further cores stay idle."""

    def seconds(self, rows: float, cores: float) -> float:
        return self.a + self.b * rows + self.c * max(rows / cores, min(rows, self.grain))

    @property
    def coefficients(self) -> Floats:
        return np.array([self.a, self.b, self.c])

    def terms(self, rows: ArrayLike, cores: ArrayLike) -> Floats:
        """Return the three terms that the coefficients multiply, along the last axis."""
        busiest = np.maximum(np.divide(rows, cores), np.minimum(rows, self.grain))
        return np.stack(np.broadcast_arrays(1.0, rows, busiest), axis=-1)

    def shares(self, rows: ArrayLike, cores: ArrayLike) -> Floats:
        """Return the relative change of the time with each coefficient."""
        terms = self.terms(rows, cores)
        return np.asarray(terms / (terms @ self.coefficients)[..., None])

    def fewest_cores(self, rows: int, deadline_s: float) -> int | None:
        """Return the fewest cores that meet the deadline, or None if no number of them does."""
        if self.seconds(rows, 1) <= deadline_s:
            return 1
        if self.seconds(rows, math.inf) >= deadline_s:
            return None
        return math.ceil(self.c * rows / (deadline_s - self.a - self.b * rows))


@dataclass(frozen=True)
class Fit:
    curve: Curve
    leave_one_out_error: float
    """The mean relative error on each point, when the model is fitted to the other points."""

    def numbers(self) -> dict[str, float]:
        return {**asdict(self.curve), "leave_one_out_error": self.leave_one_out_error}


@dataclass(frozen=True)
class ScalingModel:
    file: Path
    jobs: list[JobRow]
    plain: Fit
    with_grain: Fit | None
    """The fit with a grain, if it predicts clearly better than the plain one."""

    @property
    def best(self) -> Fit:
        return self.with_grain or self.plain

    @cached_property
    def uncertainty(self) -> Uncertainty:
        curve, durations = self.best.curve, durations_by_size(self.jobs)
        errors = [
            np.log(np.divide(seconds, curve.seconds(rows, cores)))
            for (cores, rows), seconds in durations.items()
        ]
        cores, rows = np.array(list(durations)).T
        return Uncertainty.of(curve.shares(rows, cores), errors, 4 if self.with_grain else 3)

    @property
    def measured_cores(self) -> list[int]:
        return sorted({job.worker_cores for job in self.jobs})

    @property
    def measured_rows(self) -> list[int]:
        return sorted({job.input_row_count for job in self.jobs})


class TooFewPointsError(InputError):
    """The jobs that succeeded cannot tell the model's three terms apart."""


class TooNoisyError(InputError):
    """The jobs are too noisy for what was asked of them."""


def fit_results(path: Path) -> ScalingModel:
    """Fit the jobs that succeeded. Repeats of a cluster size and an input size are one point."""
    succeeded = [job for job in read_results(path) if job.success]
    points = _Points.of(succeeded)
    if len(points) > MAX_POINTS:
        raise InputError(
            f"there are more than {MAX_POINTS:,} pairs of cores and rows",
            path=path,
            remedy="Use fewer.",
        )
    if len(points) < FEWEST_POINTS or len(set(points.cores)) < 2 or len(set(points.rows)) < 2:
        raise TooFewPointsError(
            f"a fit needs successful jobs at {FEWEST_POINTS} or more pairs of cores and rows, over "
            f"two sizes of cluster and two of input, and these have {len(points)}, over "
            f"{len(set(points.cores))} and {len(set(points.rows))}",
            path=path,
            remedy="Sweep over more worker_cores or rows.",
        )
    if np.linalg.matrix_rank(_scaled_terms(points, 0.0)[0]) < 3:
        raise TooFewPointsError(
            "rows and cores rise together in these jobs, so their effects cannot be told apart",
            path=path,
            remedy="Run one size of input on two sizes of cluster.",
        )
    plain = _validated(_fit_plain, points, succeeded)
    with_grain = None
    if len(points) >= FEWEST_POINTS_FOR_GRAIN and plain.leave_one_out_error > 0.01:
        candidate = _validated(_fit_with_grain, points, succeeded)
        if candidate.leave_one_out_error < _GRAIN_ERROR_RATIO * plain.leave_one_out_error:
            with_grain = candidate
    model = ScalingModel(path, succeeded, plain, with_grain)
    _refuse_without_growth(model)
    return model


def _refuse_without_growth(model: ScalingModel) -> None:
    """Refuse a model whose time does not rise with the rows by more than its noise."""
    curve, cores = model.best.curve, model.measured_cores[0]
    fewest, *_, most = model.measured_rows
    growth = math.log(curve.seconds(most, cores) / curve.seconds(fewest, cores))
    if growth <= model.uncertainty.margin(curve.shares(most, cores) - curve.shares(fewest, cores)):
        raise TooNoisyError(
            f"from {fewest:,} to {most:,} rows, the time of these jobs does not rise by more than "
            "its noise, so they support no model",
            path=model.file,
            remedy="Sweep over larger rows, with more repeats, on a quiet machine.",
        )


@dataclass(frozen=True)
class _Points:
    """The jobs, reduced to one weighted point for each pair of cores and rows.

    The squared relative error of a point's jobs is (weight * (time - seconds))² plus a constant.
    """

    cores: Floats
    rows: Floats
    seconds: Floats
    weight: Floats

    @classmethod
    def of(cls, jobs: Sequence[JobRow]) -> "_Points":
        sizes = np.array([(job.worker_cores, job.input_row_count) for job in jobs], dtype=float)
        pairs, point_of_job = np.unique(sizes.reshape(-1, 2), axis=0, return_inverse=True)
        rates = np.array([1 / job.duration for job in jobs])
        squares = np.bincount(point_of_job.ravel(), rates**2)
        seconds = np.bincount(point_of_job.ravel(), rates) / squares
        return cls(pairs[:, 0], pairs[:, 1], seconds, np.sqrt(squares))

    def __len__(self) -> int:
        return len(self.rows)

    def without(self, index: int) -> "_Points":
        columns = (self.cores, self.rows, self.seconds, self.weight)
        return _Points(*(np.delete(column, index) for column in columns))


def _validated(fit: Callable[[_Points], Curve], points: _Points, jobs: Sequence[JobRow]) -> Fit:
    predicted = {
        (cores, rows): fit(points.without(index)).seconds(rows, cores)
        for index, (cores, rows) in enumerate(zip(points.cores, points.rows, strict=True))
    }
    errors = [predicted[job.worker_cores, job.input_row_count] / job.duration - 1 for job in jobs]
    return Fit(fit(points), float(np.mean(np.abs(errors))))


def _fit_plain(points: _Points) -> Curve:
    return _solve(points, 0.0)[1]


def _fit_with_grain(points: _Points) -> Curve:
    shares = points.rows / points.cores
    grains = np.geomspace(shares.min(), shares.max(), _GRAIN_CANDIDATES)
    return min((_solve(points, float(grain)) for grain in grains), key=lambda fit: fit[0])[1]


def _solve(points: _Points, grain: float) -> tuple[float, Curve]:
    """Return the least residual, and the curve of non-negative coefficients that has it."""
    terms, scale = _scaled_terms(points, grain)
    coefficients, residual = nnls(terms, points.seconds * points.weight, maxiter=100)
    a, b, c = map(float, coefficients / scale)
    return residual, Curve(a, b, c, grain)


def _scaled_terms(points: _Points, grain: float) -> tuple[Floats, Floats]:
    """Return the terms scaled to unit length, as the solver's tolerance needs, and the scales."""
    terms = Curve(0, 0, 0, grain).terms(points.rows, points.cores) * points.weight[:, None]
    scale = np.linalg.norm(terms, axis=0)
    return terms / scale, scale


@dataclass(frozen=True)
class Forecast:
    rows: int
    seconds_by_cores: dict[int, float]
    """The predicted time on each measured cluster size, and on those that meet the deadline."""
    interval_by_cores: dict[int, tuple[float, float]]
    """The range of seconds within which nine jobs in ten end."""
    deadline_s: float | None
    fewest_cores: int | None
    """The fewest cores that meet the deadline. None if there is none, or it cannot be met."""
    safe_cores: int | None
    """The fewest cores whose whole interval meets the deadline."""
    least_seconds: float
    """The predicted time with unlimited cores."""
    extrapolations: list[str]

    def deadline_answer(self) -> str:
        """Return a sentence on the cores that meet the deadline, or "" without a deadline."""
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
    """Predict the time for ``rows``, which defaults to the largest input that was measured."""
    curve, rows = model.best.curve, rows or model.measured_rows[-1]
    _refuse_wide_interval(model, rows)
    fewest = safe = None
    if deadline_s is not None and (fewest := curve.fewest_cores(rows, deadline_s)):
        candidates = np.arange(1, MAX_WORKER_CORES + 1)
        in_time = candidates[interval(model, rows, candidates)[1] <= deadline_s]
        safe = int(in_time[0]) if len(in_time) else None
    sizes = sorted({*model.measured_cores, *filter(None, [fewest, safe])})
    lows, highs = interval(model, rows, sizes)
    extrapolations = _extrapolation_warnings(rows, model.measured_rows, "rows")
    if fewest is not None:
        extrapolations += _extrapolation_warnings(fewest, model.measured_cores, "cores")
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
    """Return the lower and upper ends of one job's time, on each of these cluster sizes."""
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
    medians = {size: np.median(seconds) for size, seconds in durations_by_size(model.jobs).items()}
    for (cores, fewer), (next_cores, more) in pairwise(medians):
        if cores == next_cores and medians[cores, more] < _CLEARLY_FASTER * medians[cores, fewer]:
            warnings.append(
                f"On {count(cores, 'core')}, {more:,} rows ran faster than {fewer:,}, which the "
                "model cannot explain. Sweep again with more repeats."
            )
            break
    return warnings


def _refuse_wide_interval(model: ScalingModel, rows: int) -> None:
    lows, highs = interval(model, rows, model.measured_cores)
    best = int(np.argmin(highs / lows))
    if highs[best] > WIDEST_INTERVAL * lows[best]:
        low, high = (format_quantity(float(end[best]), "s") for end in (lows, highs))
        raise TooNoisyError(
            f"these jobs support no prediction for {rows:,} rows: on "
            f"{count(model.measured_cores[best], 'core')} it could take from {low} to {high}",
            path=model.file,
            remedy="Sweep over sizes nearer to that one, with more repeats, on a quiet machine.",
        )


def _extrapolation_warnings(size: int, measured: list[int], unit: str) -> list[str]:
    if measured[0] <= size <= measured[-1]:
        return []
    return [
        f"This extrapolates: the jobs had {measured[0]:,} to {measured[-1]:,} {unit}, not "
        f"{size:,}. The real time may be well above the model's."
    ]
