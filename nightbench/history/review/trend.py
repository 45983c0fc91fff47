"""Joins a series' side-by-side ratios into one trend, which a busy machine cannot bend.

Each ratio ties one run to a reference. The references' levels are fitted to all ratios between them
by weighted least squares. The night compares each new reference with the first one too, so the
errors of a long chain of references do not add up.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nightbench.history.detection.noise import Floats
from nightbench.history.store.points import Points, SeriesRatios

Indexes = NDArray[np.intp]

_LEAST_MARGIN = 1e-5
"""An exact ratio, as of an unaffected benchmark, gets this margin so that its weight is finite."""


@dataclass(frozen=True)
class Trend:
    """A level for each point of a series. Every array has NaN where no comparison reaches.

    A run that was not compared has the level of another run of its commit. All values are
    estimates: no run measured them, and every text that shows one must say so.
    """

    logs: Floats
    """The logarithm of each point's ratio to the first reference of its part."""
    margins: Floats
    """Half the width of each logarithm's confidence interval."""
    parts: Indexes
    """The index of each point's first reference, or -1. No comparison joins two parts."""
    sources: Indexes
    """The index of the point whose comparison gave each level: its own, or one of its commit."""
    latest_change: float
    """The last point's distance from its latest reference, as a fraction."""
    points: Points
    lower_is_better: bool | None

    @cached_property
    def values(self) -> Floats:
        """The trend in the series' unit, scaled to lie on the runs that were least disturbed."""
        values = np.full(len(self.logs), np.nan)
        quantile = {True: 0.25, False: 0.75, None: 0.5}[self.lower_is_better]
        for part in np.unique(self.parts[self.parts >= 0]):
            ratios = np.exp(self.logs[self.parts == part])
            scales = np.sort(self.points.values[self.parts == part] / ratios)
            values[self.parts == part] = ratios * scales[round(quantile * (len(scales) - 1))]
        return values

    @property
    def low(self) -> Floats:
        return self.values * np.exp(-self.margins)

    @property
    def high(self) -> Floats:
        return self.values * np.exp(self.margins)

    @property
    def ratios(self) -> Floats:
        """Each value as a multiple of the first one."""
        return self.values / float(self.values[self.parts >= 0][0])

    def joins(self, before: int, after: int) -> bool:
        """True if comparisons give the ratio between these two points."""
        return bool(self.parts[before] == self.parts[after] >= 0)


def trend_of(points: Points, ratios: SeriesRatios, lower_is_better: bool | None) -> Trend | None:
    """Return the trend of a series, or None if none of its runs were compared."""
    index_at = np.full(len(points.axis.ids), -1)
    # An excluded run's own value was bad. Its commit is as good a reference as before.
    index_at[points.positions] = np.arange(len(points))
    heads, bases = index_at[ratios.heads], index_at[ratios.bases]
    known = (heads >= 0) & (bases >= 0)
    sources = _sources(points, heads[known], bases[known])
    heads, bases = sources[heads], sources[bases]
    known &= np.isfinite(ratios.logs) & (heads != bases)
    # A night that resumes stores again what it takes from its cache.
    pairs = np.where(known, heads * len(points) + bases + 1j * np.nan_to_num(ratios.logs), -1)
    known &= np.bincount(np.unique(pairs, return_index=True)[1], minlength=len(pairs)) > 0
    if not known.any() or points.values.min() <= 0:
        return None
    weights = np.maximum(ratios.margins[known].astype(float), _LEAST_MARGIN) ** -2
    edges = _Edges(bases[known], heads[known], ratios.logs[known].astype(float), weights)
    logs, variances, parts = _fit(edges, len(points))
    logs, variances, parts = logs[sources], variances[sources], parts[sources]
    unknown = (parts < 0) | ~points.in_baseline
    if unknown.all():
        return None
    logs[unknown], variances[unknown], parts[unknown] = np.nan, np.nan, -1
    references = edges.bases[(edges.heads == sources[-1]) & ~unknown[edges.bases]]
    latest = float(np.expm1(logs[-1] - logs[references.max()])) if references.size else 0.0
    return Trend(logs, np.sqrt(variances), parts, sources, latest, points, lower_is_better)


def _sources(points: Points, heads: Indexes, bases: Indexes) -> Indexes:
    """Return, for each point, the compared point of the same commit that stands for it.

    That is the last head before it, since the packages may change between two runs of a commit.
    """
    commits = points.axis.commits[points.positions]
    order = np.argsort(commits, kind="stable")
    commits, places = commits[order], np.arange(len(points))

    def nearest(indexes: Indexes) -> tuple[Indexes, Indexes]:
        """Return the last of these up to each point and the commit's first, or -1."""
        is_chosen = np.zeros(len(points), bool)
        is_chosen[indexes] = True
        is_chosen = is_chosen[order]
        last = np.maximum.accumulate(np.where(is_chosen, places, -1))
        following = np.minimum.accumulate(np.where(is_chosen, places, len(places))[::-1])[::-1]
        first = following[commits.searchsorted(commits)]
        last, first = (
            np.where((commits[at % len(places)] == commits) & (at == at % len(places)), at, -1)
            for at in (last, first)
        )
        return last, first

    last_head, _ = nearest(heads)
    _, first = nearest(np.concatenate([heads, bases]))
    sources = np.empty(len(points), np.intp)
    sources[order] = order[np.where(last_head >= 0, last_head, np.where(first >= 0, first, places))]
    return sources


@dataclass(frozen=True)
class _Edges:
    """Ratios between the points of one series, by their indexes."""

    bases: Indexes
    heads: Indexes
    logs: Floats
    weights: Floats

    def where(self, chosen: NDArray[np.bool_]) -> "_Edges":
        return _Edges(*(array[chosen] for array in vars(self).values()))


def _fit(edges: _Edges, size: int) -> tuple[Floats, Floats, Indexes]:
    """Return each point's level, its squared margin and its part."""
    logs, variances, parts = np.zeros(size), np.zeros(size), np.full(size, -1)
    # Most runs were compared with one reference, and follow from its level without a fit.
    base_of = np.zeros(size, np.intp)
    base_of[edges.heads] = edges.bases
    is_fitted = np.zeros(size, bool)
    is_fitted[edges.bases] = True
    is_fitted[edges.heads[base_of[edges.heads] != edges.bases]] = True
    fitted = np.flatnonzero(is_fitted)
    logs[fitted], variances[fitted], parts[fitted] = _fit_references(
        fitted, edges.where(is_fitted[edges.heads])
    )
    own = edges.where(~is_fitted[edges.heads])
    weights = np.bincount(own.heads, own.weights, size)[own.heads]
    sums = np.bincount(own.heads, own.weights * own.logs, size)[own.heads]
    logs[own.heads] = logs[own.bases] + sums / weights
    variances[own.heads] = variances[own.bases] + 1 / weights
    parts[own.heads] = parts[own.bases]
    return logs, variances, parts


def _fit_references(points: Indexes, edges: _Edges) -> tuple[Floats, Floats, Indexes]:
    bases, heads = points.searchsorted(edges.bases), points.searchsorted(edges.heads)
    parts = np.arange(len(points))
    for base, head in zip(bases.tolist(), heads.tolist(), strict=True):
        parts[parts == max(parts[base], parts[head])] = min(parts[base], parts[head])
    logs, variances = np.zeros(len(points)), np.zeros(len(points))
    if (is_free := parts != np.arange(len(points))).any():
        identity = np.eye(len(points))[:, is_free]
        design = identity[heads] - identity[bases]
        covariance = np.linalg.inv(design.T * edges.weights @ design)
        logs[is_free] = covariance @ (design.T @ (edges.weights * edges.logs))
        variances[is_free] = covariance.diagonal()
    return logs, variances, points[parts]
