"""Divides a whole series into levels, in hindsight."""

import math
from itertools import pairwise
from statistics import median

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from nightbench.history.detection.noise import Floats, Noise, Scale, finite_values, rarity

_SHORTEST_LEVEL = 4
_LEAST_CHANGE = 0.025
"""This is half the default threshold, which is also the least improvement that moves a baseline."""
_NEIGHBOURS = 100
"""A change is judged by this many values on each side."""
_CANDIDATE_ERRORS = 4.0
_STANDARD_ERRORS = 4.5
_RARITY = 8.0


def change_points(values: ArrayLike) -> list[int]:
    """Return the indexes at which a new level starts, in either direction.

    A level lasts at least 4 values and differs by at least 2.5%. Values that are not finite are
    skipped.
    """
    finite, indexes = finite_values(values)
    if finite.size < 2 * _SHORTEST_LEVEL:
        return []
    scores = Scale.for_values(finite).scores(finite)
    steps = np.abs(np.diff(scores))
    deviation = max(1.05 * float(np.median(steps)), _LEAST_CHANGE / 20)
    smooth = _without_spikes(scores, deviation)
    starts = _prune(_candidates(smooth, deviation), scores.tolist(), smooth)
    return [int(indexes[start]) for start in starts]


def _without_spikes(scores: Floats, deviation: float) -> Floats:
    windows = sliding_window_view(np.pad(scores, 3, mode="reflect"), 7)
    local = np.sort(windows, axis=1)[:, 3]
    return np.where(np.abs(scores - local) > 3.5 * deviation, local, scores)


def _candidates(scores: Floats, deviation: float) -> list[int]:
    """Find peaks of the difference between adjacent windows, at each doubling of their width."""
    sums = np.concatenate([[0.0], np.cumsum(scores - scores[0])])
    found: set[int] = set()
    width = _SHORTEST_LEVEL
    while width <= min(scores.size, 2 * _NEIGHBOURS):
        at = np.arange(_SHORTEST_LEVEL, scores.size - _SHORTEST_LEVEL + 1)
        left, right = np.minimum(at, width), np.minimum(scores.size - at, width)
        shift = np.abs((sums[at + right] - sums[at]) / right - (sums[at] - sums[at - left]) / left)
        errors = shift / deviation / np.sqrt(1 / left + 1 / right) * (shift >= _LEAST_CHANGE)
        strong = np.flatnonzero(errors >= _CANDIDATE_ERRORS)
        for peak in strong[np.argsort(-errors[strong], kind="stable")].tolist():
            if errors[peak]:
                errors[max(peak - width + 1, 0) : peak + width] = 0
                start = peak + _SHORTEST_LEVEL
                if found.isdisjoint(range(start - _SHORTEST_LEVEL + 1, start + _SHORTEST_LEVEL)):
                    found.add(start)
        width *= 2
    return sorted(found)


def _prune(starts: list[int], scores: list[float], smooth: Floats) -> list[int]:
    """Drop the weakest candidates until each of the rest stands out from its neighbours."""
    known: dict[tuple[int, int, int], float] = {}
    for _ in range(2):
        while starts:
            edges = [0, *starts, len(scores)]
            spans = list(zip(edges, edges[1:], edges[2:], strict=False))
            known |= {span: _strength(scores, *span) for span in spans if span not in known}
            strengths = [math.inf, *(known[span] for span in spans), math.inf]
            kept = [
                start
                for start, before, own, after in zip(
                    starts, strengths, strengths[1:], strengths[2:], strict=False
                )
                if own >= 1 or own > before or own >= after
            ]
            if kept == starts:
                break
            starts = kept
        edges = [0, *starts, len(scores)]
        for place in range(1, len(edges) - 1):
            edges[place] = _best_split(smooth, *edges[place - 1 : place + 2])
        starts = edges[1:-1]
    return starts


def _strength(scores: list[float], first: int, start: int, end: int) -> float:
    """Return at least 1 if the levels before and after ``start`` clearly differ."""
    first, end = max(first, start - _NEIGHBOURS), min(end, start + _NEIGHBOURS)
    longer, shorter = sorted([scores[first:start], scores[start:end]], key=len, reverse=True)
    shift = median(shorter) - median(longer)
    # The surroundings show how far this series wanders by itself.
    edges = [max(first - _NEIGHBOURS // 4, 0), first, start, end, end + _NEIGHBOURS // 4]
    parts = [part for left, right in pairwise(edges) if (part := scores[left:right])]
    levels = map(median, parts)
    residuals = [x - level for part, level in zip(parts, levels, strict=True) for x in part]
    noise = Noise.of(residuals, _LEAST_CHANGE / 20)
    side, level = math.copysign(1, shift), median(longer)
    stretch = [side * (score - level) for score in shorter]
    return min(
        abs(shift) / _LEAST_CHANGE,
        abs(shift) / noise.standard_error(len(shorter), len(longer)) / _STANDARD_ERRORS,
        rarity(stretch, [side * residual for residual in residuals]) / _RARITY,
    )


def _best_split(scores: Floats, first: int, start: int, end: int) -> int:
    """Return the least-squares position of a change that is near ``start``."""
    first, end = max(first, start - _NEIGHBOURS), min(end, start + _NEIGHBOURS)
    part = scores[first:end]
    sizes = np.arange(_SHORTEST_LEVEL, part.size - _SHORTEST_LEVEL + 1)
    sums = np.cumsum(part - part.mean())[sizes - 1]
    return first + int(sizes[np.argmax(sums**2 / (sizes * (part.size - sizes)))])
