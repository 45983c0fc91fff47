"""Estimates how a series varies when nothing changes, on a scale on which higher is worse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nightbench.errors import InputError

Floats = NDArray[np.float64]

_STRAY_SHARE = 0.1
_LARGEST_EXPONENT = 700.0


def finite_values(values: ArrayLike) -> tuple[Floats, NDArray[np.intp]]:
    """Return the finite values, and their indexes."""
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        array = None
    if array is None or array.ndim != 1:
        raise InputError("the values are no flat list of numbers", remedy="Give one for each run.")
    indexes = np.flatnonzero(np.isfinite(array))
    return array[indexes], indexes


@dataclass(frozen=True)
class Scale:
    """An inverse hyperbolic sine: a logarithm far from zero, and a straight line through it."""

    knee: float
    direction: float

    @classmethod
    def for_values(cls, values: Floats, lower_is_better: bool = True) -> Self:
        direction = 1.0 if lower_is_better else -1.0
        if values.size and (least := float(values.min())) > 1e-100 and values.max() < 1e100:
            return cls(least * 1e-3, direction)
        magnitudes = np.abs(values[values != 0])
        one_sided = max(np.count_nonzero(values > 0), np.count_nonzero(values < 0))
        if not magnitudes.size:
            knee = 1e-9
        elif one_sided >= (1 - _STRAY_SHARE) * values.size:
            knee = float(magnitudes.min()) * 1e-3
        else:
            # Ratios mean nothing about zero, so distances there count in the usual magnitude.
            knee = float(np.median(magnitudes[: magnitudes.size // 2 + 1]))
        least_knee = max(float(magnitudes.max(initial=0)) * 1e-300, 1e-307)
        return cls(max(knee, least_knee), direction)

    def scores(self, values: Floats) -> Floats:
        return self.direction * np.arcsinh(values / self.knee)

    def score(self, value: float) -> float:
        return self.direction * math.asinh(value / self.knee)

    def value(self, score: float) -> float:
        bounded = min(max(self.direction * score, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
        # Twelve digits undo the rounding of the two conversions.
        return float(f"{self.knee * math.sinh(bounded):.12g}") + 0.0


def relative_change(baseline: float, value: float) -> float:
    """Return 0.1 for a value 10% above the baseline, and infinity if the baseline is zero."""
    if baseline == 0:
        return math.copysign(math.inf, value) if value else 0.0
    return (value - baseline) / abs(baseline)


_DEVIATIONS_PER_MAD = 1.4826
_OUTLIER_DEVIATIONS = 3.5
_MAX_CORRELATION = 0.9
_PRIOR_RUNS = 4
_MARK_SHARE = 0.85
_LONGEST_WAIT = 25


def without_outliers(values: ArrayLike) -> Floats:
    array = np.asarray(values, dtype=np.float64)
    distances = np.abs(array - array_median(array))
    spread = _DEVIATIONS_PER_MAD * array_median(distances)
    # The median deviation of a few values is often far too small.
    return array[distances <= _OUTLIER_DEVIATIONS * spread * (1 + 5 / len(array))]


def typical(values: ArrayLike) -> float:
    """Return the mean without outliers."""
    kept = without_outliers(values)
    return float(kept[0] + (kept - kept[0]).sum() / len(kept))


def array_median(values: Floats) -> float:
    """Return the median, several times faster than ``np.median`` for a hundred values."""
    ordered = values.copy()
    ordered.sort()
    return (ordered.item(len(ordered) // 2) + ordered.item(~(len(ordered) // 2))) / 2


@dataclass(frozen=True)
class Noise:
    """The standard deviation and the autocorrelation of a series' residuals."""

    deviation: float
    correlation: float
    """The correlation between one run and the next."""
    runs: int

    @classmethod
    def of(cls, residuals: Sequence[float] | Floats, least_deviation: float) -> Self:
        kept = without_outliers(residuals)
        centred = kept - kept.sum() / len(kept)
        squares = float(centred @ centred)
        deviation = math.sqrt(squares / max(len(kept) - 1, 1))
        if deviation <= least_deviation:
            return cls(least_deviation, 0.0, len(residuals))
        correlation = float(centred[:-1] @ centred[1:]) / squares
        # The estimate from a short series is biased towards zero.
        correlation += (1 + 3 * correlation) / len(kept)
        return cls(deviation, min(max(correlation, 0.0), _MAX_CORRELATION), len(residuals))

    def wander(self, runs: int, runs_before: int) -> float:
        """Return the part of the standard error that independent runs would not have."""
        variance = self.mean_variance(runs) - self.deviation**2 / runs
        variance = max(variance, 0.0) + self.mean_variance(runs_before)
        return math.sqrt(variance) * (1 + 4 / self.runs)

    def mean_variance(self, runs: int) -> float:
        """Return the variance of the mean of consecutive runs, for AR(1) noise."""
        rho = self.correlation
        inflation = (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**runs) / (runs * (1 - rho) ** 2)
        return self.deviation**2 * inflation / runs

    def standard_error(self, runs: int, runs_before: int) -> float:
        """Return the standard error of a difference of two means, widened for short series."""
        error = math.sqrt(self.mean_variance(runs) + self.mean_variance(runs_before))
        independent_runs = self.runs * (1 - self.correlation) / (1 + self.correlation)
        return error * (1 + 4 / independent_runs)


def rarity(stretch: Sequence[float], past: Sequence[float]) -> float:
    """Return minus the log of the chance that the past would give a stretch this high.

    It assumes no distribution, which keeps heavy tails and machines with two speeds quiet.
    """
    ordered = sorted(stretch)
    marks = {ordered[0], ordered[len(ordered) // 4], ordered[len(ordered) // 2]}
    # A little below the stretch, so that all past visits to the same level count.
    return max(_rarity_above(_MARK_SHARE * mark, stretch, past) for mark in marks)


def runs_to_outlast(past: Sequence[float], height: float) -> int:
    """Return how long a spell at this height must last to differ from earlier passing ones.

    One earlier spell may have been a regression that was fixed. Several are the machine's noise.
    """
    lengths: list[int] = []
    spell: list[float] = []
    for value in past:
        if value >= height * (0.4 if spell else _MARK_SHARE):
            spell.append(value)
        elif spell:
            if 2 <= len(spell) <= _LONGEST_WAIT and min(spell) <= 2 * height:
                lengths.append(len(spell))
            spell = []
    return min(2 * max(lengths) + 1, _LONGEST_WAIT) if len(lengths) > 1 else 0


def _rarity_above(mark: float, stretch: Sequence[float], past: Sequence[float]) -> float:
    were_high = [value >= mark for value in past]
    high_runs, stays = sum(were_high), sum(map(mul, were_high, were_high[1:]))
    chance = (high_runs + 0.5) / (len(past) + 1)
    chance_to_stay = max(chance, (stays + _PRIOR_RUNS * chance) / (high_runs + _PRIOR_RUNS))
    chance_to_start = min(chance, chance * (1 - chance_to_stay) / (1 - chance))
    high = sum(value >= mark for value in stretch)
    share = high / len(stretch)
    if share <= chance_to_stay:
        return 0.0
    surprise = math.log(share / chance_to_start) + (high - 1) * math.log(share / chance_to_stay)
    if share < 1:
        surprise += (len(stretch) - high) * math.log((1 - share) / (1 - chance))
    return surprise
