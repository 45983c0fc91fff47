"""Describes one level of a series, and finds the run at which the series left it.

A quick screen picks the few runs at which the level may have ended. A likelihood ratio then tests
each of them. It uses the distribution of noise that the series itself has shown, so spikes, heavy
tails and machines with several speeds need no rules of their own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from statistics import median
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nightbench.history.detection.noise import Floats, Noise, typical

Indexes = NDArray[np.intp]

_RECENT_RUNS = 60
_BLOCK = 10
_DEVIATIONS_PER_QUARTILE_RANGE = 0.74
_LENGTHS = {3: 1.3, 5: 1.2, 8: 1.0, 14: 1.0, 28: 1.15}
"""The numbers of runs that the screen sums, each with a factor on the required size."""
_MOST_FOR_ONE_RUN = 3.3
"""The evidence from one run is capped, so that two spikes prove nothing, however high."""
_BANDWIDTH = 0.95
_LEAST_BANDWIDTH = 0.1
"""The least bandwidth, as a share of the least shift that counts."""
_BINS_PER_BANDWIDTH = 2
_REACH = 160
_BINS = np.arange(-_REACH, _REACH + 1.0)
_KERNEL = (1 + (np.arange(-12, 13) / _BINS_PER_BANDWIDTH) ** 2 / 7) ** -4.0
_UNSEEN_WEIGHT = 0.6
"""The weight, in runs, that is given to values unlike any so far."""
_MULTIPLES = np.array([0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5])
_SHARES = np.linspace(0.1, 1.2, 12)
_SHAPELESS_COST = 2.0
"""The penalty on each run's evidence where no shift is fitted, since that explains anything."""
_GAP_ALLOWANCE = 0.2
_SHORT_HISTORY_PENALTY = 30.0
"""This is divided by the number of runs that the noise is known from, and taken off."""
_ANCHOR_RUNS = 60
"""The first runs of a level fix it, so that it cannot follow a drift."""
_NOISE_RUNS = 100
_LEAST_NOISE_RUNS = 25
_LONGEST_STRETCH = 30
_FORGOTTEN_RUNS = _NOISE_RUNS + _LONGEST_STRETCH
"""A short regression that ended this long ago has no effect on the level or its noise."""
_SHORT_STRETCH_PENALTY = 11.5
"""A real machine has bad nights in bursts, so a short stretch must prove more."""
_DRIFT_ERRORS = 4.5
_DRIFT_MARGIN_ERRORS = 1.2
_GATE_DEVIATIONS = 3.0
_COVERED_RUNS = 20


class _Screen:
    """Picks the runs at which a level may have ended, by comparing each with earlier runs."""

    def __init__(self, scores: Floats, first_runs: int) -> None:
        self._scores = scores
        self._ends, places, ranks, self._block_of = _blocks(len(scores), first_runs)
        windows = np.append(scores, np.inf)[places]
        windows.sort(axis=1)
        low, self._middles, high = windows.ravel()[ranks]
        self._residuals = scores - self._middles[self._block_of]
        self._deviations = (_DEVIATIONS_PER_QUARTILE_RANGE * (high - low))[self._block_of]

    def steps(self, sign: int, least: float, runs: int, errors: float, anchor: float) -> Indexes:
        """Find where at least ``runs`` of the latest runs lie about ``least`` to one side."""
        shifts = sign * self._residuals
        used_up = np.minimum(np.maximum(sign * self._drifted(anchor), 0), least / 2)
        needed = (0.8 * (least - used_up))[self._block_of]
        high = shifts >= needed
        ends: Indexes = (high[2:] & (high[1:-1] | high[:-2])).nonzero()[0] + 2
        if not len(ends):
            return ends
        reach = np.maximum(2.4 * self._deviations, 1.1 * least)
        sums = np.minimum(np.maximum(shifts, -reach), reach).cumsum()
        lengths, more = _lengths(runs)
        bars = np.maximum(needed[ends] * lengths, self._deviations[ends] * (errors * more))
        starts = ends - lengths
        passes = (sums[ends] - sums[np.maximum(starts, 0)] >= bars) & (starts >= 0)
        return ends.compress(passes.any(axis=0))

    def drifts(self, sign: int, least: float, anchor: float) -> Indexes:
        """Find where the recent runs as a whole lie more than ``least`` from the anchor."""
        return self._ends[sign * self._drifted(anchor) > least] - 1

    def passing(self, ends: Indexes, least: float, anchor: float) -> NDArray[np.bool_]:
        """Tell which steps were over long ago: the series then kept to its anchor for months."""
        away = np.append(self._ends[np.abs(self._middles - anchor) >= least / 2], len(self._scores))
        calm_runs: Indexes = away[away.searchsorted(ends)] - ends
        return (ends > _ANCHOR_RUNS) & (calm_runs > _FORGOTTEN_RUNS)

    def breaks(self) -> Indexes:
        """Find where a value follows two equal ones, and differs from them."""
        same = self._scores[1:] == self._scores[:-1]
        return np.flatnonzero(same[:-1] & ~same[1:]) + 2

    def _drifted(self, anchor: float) -> Floats:
        # Until it is fixed, the anchor would tell of runs that are yet to come.
        return np.where(self._ends > _RECENT_RUNS, self._middles - anchor, 0.0)


@cache
def _lengths(least: int) -> tuple[Indexes, Floats]:
    """Return two columns: the lengths from ``least`` on, and the factor for each one's sum."""
    chosen = [(length, more * length**0.5) for length, more in _LENGTHS.items() if length >= least]
    return np.array([[length] for length, _ in chosen]), np.array([[more] for _, more in chosen])


@cache
def _every_block(size: int, first_runs: int) -> tuple[Indexes, Indexes, Indexes, Indexes]:
    ends = np.array([first_runs, *range((first_runs // _BLOCK + 1) * _BLOCK, size + 1, _BLOCK)])
    places = np.maximum(ends[:, None] - np.arange(1, _RECENT_RUNS + 1), -1)
    counts = np.minimum(ends, _RECENT_RUNS)
    quartiles = np.stack([counts // 4, counts // 2, counts - 1 - counts // 4])
    ranks = quartiles + _RECENT_RUNS * np.arange(len(ends))
    # A step must not be part of what it is compared with.
    block_of = np.maximum(ends.searchsorted(np.arange(size) - _BLOCK // 2, "right") - 1, 0)
    return ends, places, ranks, block_of


def _blocks(size: int, first_runs: int) -> tuple[Indexes, Indexes, Indexes, Indexes]:
    """Return each block's end, window and quartile ranks, and the block of each run."""
    ends, places, ranks, block_of = _every_block(1 << size.bit_length(), first_runs)
    count = ends.searchsorted(size, "right")
    return ends[:count], places[:count], ranks[:, :count], block_of[:size]


_KERNEL /= _KERNEL.sum()


@dataclass(frozen=True)
class _Evidence:
    """The evidence for a shift in the last ``runs`` runs, as natural logs of likelihood ratios."""

    runs: int
    for_a_shift: float
    for_its_size: float
    """The evidence that the shift is large enough to count, against a smaller one."""


class _Distribution:
    """The distribution of a series' residuals, smoothed."""

    def __init__(self, residuals: Floats, deviation: float, least_shift: float) -> None:
        ordered, third = np.sort(residuals), max(len(residuals) // 3, 3)
        # The densest third is as narrow as one speed of a machine that has several.
        densest = (ordered[third:] - ordered[:-third]).min() if len(ordered) > 15 else deviation
        bandwidth = max(_BANDWIDTH * densest * len(ordered) ** -0.2, _LEAST_BANDWIDTH * least_shift)
        width = max(bandwidth, deviation / 5) / _BINS_PER_BANDWIDTH
        bins = np.minimum(np.maximum(residuals / width + _REACH + 0.5, 0), 2 * _REACH).astype(int)
        seen = np.convolve(np.bincount(bins, minlength=len(_BINS)), _KERNEL, "same")
        unseen = 1 / (1 + (_BINS * (width / max(2 * deviation, least_shift / 2))) ** 2)
        shares = (seen + unseen * (_UNSEEN_WEIGHT / unseen.sum())) / (
            len(residuals) + _UNSEEN_WEIGHT
        )
        self._width, self._shares = width, shares

    def log_density(self, residuals: Floats) -> Floats:
        return self._log_at(residuals, self._shares)

    def log_share_above(self, residuals: Floats) -> Floats:
        return self._log_at(residuals, self._shares[::-1].cumsum()[::-1])

    def _log_at(self, residuals: Floats, of_bins: Floats) -> Floats:
        found: Floats = np.interp(residuals / self._width, _BINS, of_bins)
        return np.log(found)


def _weigh(
    stretch: Floats,
    distribution: _Distribution,
    noise: Noise,
    level_runs: int,
    needed: float,
    least_runs: int,
) -> _Evidence:
    """Return the strongest evidence that the stretch ends ``needed`` or more above zero."""
    latest_first = stretch[::-1]
    size = max(float(np.sort(latest_first[:5])[min(len(stretch), 5) // 2]), needed)
    shifts = np.concatenate([_MULTIPLES * needed, _SHARES * size])
    fits = distribution.log_density(latest_first - shifts[:, None])
    gains = fits - fits[0]
    rarity = -distribution.log_share_above(latest_first)
    # A value in a gap between two speeds says no more than one at the slower of them.
    most = np.minimum(rarity + _GAP_ALLOWANCE, _MOST_FOR_ONE_RUN)
    totals = np.minimum(np.maximum(gains, -2 * _MOST_FOR_ONE_RUN), most).cumsum(axis=1)
    # A regression may bring noise of its own, which no shift of the old distribution fits.
    shapeless = np.minimum(rarity - _SHAPELESS_COST, _MOST_FOR_ONE_RUN)
    shapeless = np.where(latest_first > needed, shapeless, -_MOST_FOR_ONE_RUN).cumsum()
    large = shifts > needed
    shifted = totals[large].max(axis=0)
    best = np.maximum(shifted, shapeless - _SHAPELESS_COST / 4)
    runs = least_runs + int(best[least_runs - 1 :].argmax())
    # Even with no change, a level is known only roughly, and the machine wanders.
    wander = max(noise.wander(runs, level_runs), 1e-12)
    exact = gains[:, :runs].sum(axis=1)
    by_chance = float((exact - (shifts / wander) ** 2 / 2).max())
    by_chance += _SHORT_HISTORY_PENALTY / noise.runs
    for_a_shift = min(best[runs - 1], max(exact[large].max(), shapeless[runs - 1]) - by_chance)
    for_its_size = exact[large].max() - exact[~large].max()
    if latest_first[:runs].min() > needed + 2 * noise.deviation:
        for_its_size = math.inf
    return _Evidence(runs, float(for_a_shift), float(for_its_size))


@dataclass(frozen=True)
class Criteria:
    """How many runs and how much evidence it takes to conclude that a series has moved."""

    runs: int
    threshold_share: float
    errors: float
    """The screen drops a shift of fewer standard errors than this."""
    for_a_shift: float
    for_its_size: float


WORSE = Criteria(runs=3, threshold_share=1.0, errors=2.6, for_a_shift=3.7, for_its_size=0.7)
# A lucky spell taken for the new baseline would make every ordinary run after it an alarm.
BETTER = Criteria(runs=10, threshold_share=0.5, errors=4.2, for_a_shift=14.0, for_its_size=2.0)


@dataclass(frozen=True)
class Summary:
    """The value and the noise of a level, estimated from its runs up to some point."""

    anchor: float
    recent: float
    runs: int
    residuals: Floats
    noise: Noise

    def origin(self, sign: int) -> float:
        """Return the score that a move counts from: the anchor, unless the series fell back."""
        error = self.noise.mean_variance(self.runs) ** 0.5
        return sign * min(sign * self.anchor, sign * self.recent + error)

    def reach(self, sign: int) -> float:
        """Return how far to one side a single run may lie by chance."""
        widening = (1 + 1 / self.noise.runs) * (1 + 1 / self.runs) ** 0.5
        usual = np.sort(sign * self.residuals)
        slow_mode = usual[max((len(usual) - 1) * 9 // 10 - 1, 0)] + self.noise.deviation
        return max(_GATE_DEVIATIONS * self.noise.deviation * widening, float(slow_mode))

    def worst(self, sign: int) -> float:
        """Return the furthest recent score to one side, ignoring one spike among ten or more."""
        latest = np.sort(sign * self.residuals[-min(self.runs, _COVERED_RUNS) :])
        return self.recent + sign * float(latest[-2 if len(latest) >= 10 else -1])


@dataclass(frozen=True)
class Move:
    """A change of level. A ``break`` is a change in a metric that had never varied."""

    sign: int
    start: int
    end: int
    """One more than the index of the run that confirmed it."""
    summary: Summary
    kind: Literal["step", "drift", "break"]


@dataclass(frozen=True)
class Level:
    """A stretch of a series with a constant expected value."""

    scores: Floats
    """Its runs so far, and then all the rest of the series."""
    offset: int
    """What to add to a place in ``scores`` to get its index in the series."""
    first_runs: int
    """This many runs at its start are known to belong to it."""
    threshold: float
    earlier_residuals: Floats = field(default_factory=lambda: np.empty(0))
    """Residuals of earlier levels, which stand in while it has few of its own."""

    def summary(self, end: int) -> Summary:
        own = self.scores[max(end - _NOISE_RUNS, 0) : end]
        recent = typical(own[-_RECENT_RUNS:])
        residuals = own - recent
        if (lacking := _LEAST_NOISE_RUNS - len(own)) > 0:
            residuals = np.concatenate([self.earlier_residuals[-lacking:], residuals])
        noise = Noise.of(residuals, max(self.threshold / 50, 1e-9))
        anchor = recent if end <= _ANCHOR_RUNS else self._anchor
        return Summary(anchor, recent, min(end, _RECENT_RUNS), residuals, noise)

    def moves(self, by_sign: dict[int, Criteria], after: int, until: int) -> Iterator[Move]:
        """Yield, in order, the moves that a run in this range confirms."""
        if max(after, self.first_runs) >= until:
            return
        candidates = [(run, "break", 0) for run in self._screen.breaks().tolist()]
        for sign, criteria in by_sign.items():
            least = criteria.threshold_share * self.threshold
            steps = self._screen.steps(sign, least, criteria.runs, criteria.errors, self._anchor)
            if criteria is WORSE:  # Testing these would take most of a long history's time.
                steps = steps[~self._screen.passing(steps, least, self._anchor)]
            candidates += [(run, "step", sign) for run in steps.tolist()]
            drifts = self._screen.drifts(sign, least, self._anchor)
            candidates += [(run, "drift", sign) for run in drifts.tolist()]
        for run, kind, sign in sorted(candidates, key=lambda candidate: candidate[0]):
            if max(after, self.first_runs) <= run < until:
                if kind == "break":
                    move = self._break(run + 1, by_sign)
                else:
                    test = self._step if kind == "step" else self._drift
                    move = test(run + 1, sign, by_sign[sign])
                if move:
                    yield move

    @cached_property
    def _screen(self) -> _Screen:
        return _Screen(self.scores, min(self.first_runs, _RECENT_RUNS))

    @cached_property
    def _anchor(self) -> float:
        return typical(self.scores[:_ANCHOR_RUNS])

    def _step(self, end: int, sign: int, criteria: Criteria) -> Move | None:
        least = max(criteria.threshold_share * self.threshold, 1e-9)
        start = self._likeliest_start(end, sign, criteria.runs, least)
        if start is None:
            return None
        summary = self.summary(start)
        needed = max(least + sign * (summary.origin(sign) - summary.recent), least / 3)
        distribution = _Distribution(sign * summary.residuals, summary.noise.deviation, least)
        stretch = sign * (self.scores[start:end] - summary.recent)
        evidence = _weigh(stretch, distribution, summary.noise, summary.runs, needed, criteria.runs)
        bar = criteria.for_a_shift + _SHORT_STRETCH_PENALTY / evidence.runs
        if evidence.for_a_shift < bar or evidence.for_its_size < criteria.for_its_size:
            return None
        start = end - evidence.runs
        return Move(sign, start, end, self.summary(start), "step")

    def _likeliest_start(self, end: int, sign: int, runs: int, least: float) -> int | None:
        """Find the start by least squares, with spikes cut to the height of the latest runs."""
        first = max(end - _LONGEST_STRETCH, self.first_runs)
        if end - first < runs:
            return None
        before = max(first, min(end // 2, _RECENT_RUNS // 3))
        centre = median(self.scores[max(before - _RECENT_RUNS, 0) : before].tolist())
        shifts = (sign * (self.scores[first:end] - centre)).tolist()
        ceiling = max(median(shifts[-runs:]), least) * 1.5
        best, best_fit, total = None, 0.0, 0.0
        for length, shift in enumerate(reversed(shifts), 1):
            total += min(max(shift, -ceiling), ceiling)
            if length >= runs and total > 0.3 * least * length and total**2 / length > best_fit:
                best, best_fit = end - length, total**2 / length
        return best

    def _drift(self, end: int, sign: int, criteria: Criteria) -> Move | None:
        summary, least = self.summary(end), criteria.threshold_share * self.threshold
        shift = sign * (summary.recent - summary.anchor)
        error = summary.noise.standard_error(summary.runs, _ANCHOR_RUNS)
        if shift < max(_DRIFT_ERRORS * error, least + _DRIFT_MARGIN_ERRORS * error):
            return None
        excess = sign * (self.scores[self.first_runs : end] - summary.anchor) - 0.75 * least
        start = end - 1 - int(np.clip(excess, -2 * shift, 2 * shift)[::-1].cumsum().argmax())
        return Move(sign, start, end, self.summary(start), "drift")

    def _break(self, end: int, by_sign: dict[int, Criteria]) -> Move | None:
        """Confirm a change from one run, if the metric has held each of its values exactly."""
        earlier = self.scores[max(end - 1 - _NOISE_RUNS, 0) : end - 1]
        shift = float(self.scores[end - 1] - earlier[-1])
        sign = 1 if shift > 0 else -1
        changes = np.count_nonzero(earlier[1:] != earlier[:-1])
        if by_sign[sign] is not WORSE or 5 * changes >= len(earlier):
            return None
        if len(set(earlier.tolist())) <= changes:
            return None
        summary = self.summary(end - 1)
        beyond = sign * (self.scores[end - 1] - summary.origin(sign)) > max(self.threshold, 1e-12)
        if beyond and abs(shift) > summary.reach(sign):
            return Move(sign, end - 1, end, summary, "break")
        return None
