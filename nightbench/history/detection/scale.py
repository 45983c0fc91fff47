"""Puts a series on a scale where equal distances are equal ratios, and higher is worse."""

import math
from dataclasses import dataclass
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
