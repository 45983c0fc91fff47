"""Scores genes by their dispersion, and chooses the most variable ones: steps 3 to 6."""

import numpy as np

from nightbench.cells.matrices import Array

_BIN_PERCENTILES = np.arange(10, 105, 5)
_MAD_OF_NORMAL = 0.6744897501960817
_TIE_AT_CUT_OFF = 1e-9
# Sums differ by less than this when the same numbers are added in another order.
_ROUNDING = 1e-11


def mean_and_variance(sums: Array, cells: int) -> tuple[Array, Array]:
    """Return each gene's mean and sample variance, from its sum and its sum of squares."""
    mean = sums[:, 0] / cells
    variance = (sums[:, 1] / cells - mean**2) * (cells / (cells - 1))
    return mean, np.where(variance > _ROUNDING * mean**2, variance, 0.0)


def score_genes(mean: Array, variance: Array) -> Array:
    """Return how far each gene's dispersion lies from that of genes with a similar mean."""
    dispersion = _equalize_ties(variance / mean)
    mean = _equalize_ties(mean)
    bins = np.searchsorted(np.unique(np.percentile(mean, _BIN_PERCENTILES)), mean, side="left")
    scores = np.empty_like(mean)
    for number in np.unique(bins):
        members = bins == number
        distance = np.abs(dispersion[members] - np.median(dispersion[members]))
        with np.errstate(divide="ignore", invalid="ignore"):
            scores[members] = distance / (np.median(distance) / _MAD_OF_NORMAL)
    return scores


def choose_genes(scores: Array, count: int) -> Array:
    """Return the sorted positions of the ``count`` highest scores and of their ties."""
    ranked = np.sort(scores[~np.isnan(scores)])
    if len(ranked) <= count:
        return np.flatnonzero(~np.isnan(scores))
    cut_off = ranked[-count]
    if np.isfinite(cut_off):
        cut_off -= _TIE_AT_CUT_OFF * max(1.0, cut_off)
    return np.flatnonzero(scores >= cut_off)


def _equalize_ties(values: Array) -> Array:
    """Make values equal that only rounding tells apart.

    Otherwise the order of the sums could move a gene across a bin's edge, or turn 0/0 into x/0.
    """
    order = np.argsort(values)
    ranked = values[order]
    starts_group = np.concatenate([[True], np.diff(ranked) > _ROUNDING * ranked[1:]])
    levelled = np.empty_like(values)
    levelled[order] = ranked[starts_group][np.cumsum(starts_group) - 1]
    return levelled
