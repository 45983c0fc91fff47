"""Follows a series from level to level, run by run, to the regression that is in force at its end.

Every number here is a score on a ``Scale``: distances are ratios, and higher is worse.
"""

import math
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from nightbench.history.detection.level import BETTER, WORSE, Level, Move, Summary
from nightbench.history.detection.noise import Floats, Noise, runs_to_outlast, typical

_REMEMBERED_RUNS = 200
_CURRENT_RUNS = 5
_LEVEL_RUNS = 30
_ESTABLISHED_RUNS = 10
_YOUNG_RUNS = 25
_REVIEWED_AFTER = (15, 25, 40)
_REVIEW_ERRORS = 3.0
_DEVIATIONS_PER_STEP = 1.05
_MOST_UNDERESTIMATED = 4
_LONGEST_SPELL = 15
_FAULT_DEVIATIONS = 25
_USUAL_SHARE = 0.07
_TOLERANCE_RUNS = 100
_RECOVERY_EVIDENCE = 7.0
_RECOVERY_EVIDENCE_PER_RUN = 4.0
_PARTLY_FIXED = replace(WORSE, for_a_shift=9.0)


@dataclass(frozen=True)
class StepStart:
    """The index at which one step of a regression began, and the score before it."""

    start: int
    origin: float


@dataclass
class OpenRegression:
    """A regression in force, with the level that the series left."""

    left: Level
    move: Move
    """The move by which the series left that level."""
    steps: list[StepStart]


class Tracker:
    def __init__(
        self, scores: Floats, threshold: float, baseline_runs: int, both_ways: bool = False
    ) -> None:
        self._scores, self._threshold, self._both_ways = scores, threshold, both_ways
        self._level = Level(scores, 0, baseline_runs, threshold)
        self._baseline_runs = baseline_runs
        self._seen = 0
        self._tolerated, self._tolerated_until = 0.0, 0
        self.regression: OpenRegression | None = None

    @property
    def has_baseline(self) -> bool:
        return self._seen >= self._baseline_runs

    def baseline(self) -> Summary:
        if self.regression:
            return self.regression.move.summary
        level, end = self._level, self._seen - self._level.offset
        summary = level.summary(end)
        # Last runs that stand out may be the start of a regression, and must not excuse it.
        reach, settled = max(self._threshold, 3 * summary.noise.deviation), end
        while settled > max(level.first_runs, end - _ESTABLISHED_RUNS) and (
            abs(level.scores[settled - 1] - summary.recent) > reach
        ):
            settled -= 1
        return summary if settled == end else level.summary(settled)

    def allowed(self, origin: float, sign: int) -> float:
        """Return the origin, or a level beyond it that was accepted on another branch."""
        tolerating = self._seen < self._tolerated_until
        return sign * max(sign * origin, sign * self._tolerated) if tolerating else origin

    def current(self, regression: OpenRegression) -> float:
        """Return a regression's current score, leaving out last runs that may be its end."""
        end = self._seen
        evidence = self._recovery_evidence(regression, end)
        while end > regression.steps[-1].start + 1 and evidence[end - self._seen - 1] > 0:
            end -= 1
        start = max(regression.steps[-1].start, min(self._level.offset, end - 1), end - _LEVEL_RUNS)
        level = self._scores[start:end].tolist()
        usual, latest = median(level), level[-_CURRENT_RUNS:]
        # The latest runs alone are a noisy figure, but they follow a series that still gets worse.
        worsening = min(regression.move.sign * (score - usual) for score in latest)
        return float(
            median(latest) if worsening > regression.move.summary.noise.deviation else usual
        )

    def follow(self, until: int) -> None:
        """Process the runs before this index."""
        while self._seen < until:
            recovery = self._recovery(self.regression, until) if self.regression else None
            end = recovery[1] - 1 if recovery else until
            if move := self._next_move(end):
                self._take(move)
            elif recovery and self.regression:
                self._recover(self.regression, *recovery)
            else:
                self._seen = until

    def accept(self, score: float) -> None:
        """Make this score the baseline from now on."""
        if self.has_baseline:
            runs = min(self._seen - self.regression.steps[-1].start, 3) if self.regression else 1
            scores = np.concatenate([np.full(runs, score), self._scores[self._seen :]])
            residuals = self.baseline().residuals
            self._level = Level(scores, self._seen - runs, runs, self._threshold, residuals)
            self.regression, self._tolerated_until = None, 0

    def tolerate(self, score: float) -> None:
        """Let the series move to this level without an alarm."""
        self._tolerated, self._tolerated_until = score, self._seen + _TOLERANCE_RUNS
        if (regression := self.regression) and self._is_tolerated(
            self.current(regression), regression.move
        ):
            self.regression, self._tolerated_until = None, 0

    def _next_move(self, until: int) -> Move | None:
        if self.regression:
            sign = self.regression.move.sign
            by_sign = {sign: WORSE, -sign: _PARTLY_FIXED}
        else:
            by_sign = {1: WORSE, -1: WORSE if self._both_ways else BETTER}
        offset = self._level.offset
        moves = self._level.moves(by_sign, self._seen - offset, until - offset)
        return next((move for move in moves if not self._is_usual_slow_spell(move)), None)

    def _is_usual_slow_spell(self, move: Move) -> bool:
        if move.kind != "step":
            return False
        start = move.start + self._level.offset
        earlier = self._scores[max(start - _REMEMBERED_RUNS, 0) : start] - move.summary.recent
        height = median(self._level.scores[move.start : move.end].tolist()) - move.summary.recent
        outlast = runs_to_outlast((move.sign * earlier).tolist(), move.sign * height)
        return move.end - move.start < outlast

    def _take(self, move: Move) -> None:
        left, regression = self._level, self.regression
        start, self._seen = move.start + left.offset, move.end + left.offset
        # A drift has only now arrived at its level.
        first = max(start, self._seen - _ESTABLISHED_RUNS) if move.kind == "drift" else start
        self._level = Level(
            self._scores[first:], first, self._seen - first, self._threshold, move.summary.residuals
        )
        arrived = typical(self._scores[first : self._seen])
        step = StepStart(start, move.summary.origin(move.sign))
        if regression and move.sign == regression.move.sign:
            regression.steps.append(step)
        elif regression:
            while len(regression.steps) > 1 and (
                move.sign * (regression.steps[-1].origin - arrived) < self._threshold
            ):
                regression.steps.pop()
        elif move.sign > 0 or self._both_ways:
            if self._is_tolerated(arrived, move):
                self._tolerated_until = 0
            else:
                self.regression = OpenRegression(left, move, [step])

    def _is_tolerated(self, score: float, move: Move) -> bool:
        slack = max(self._threshold, move.summary.reach(move.sign))
        within = move.sign * (score - self._tolerated) <= slack
        return within and self._seen < self._tolerated_until

    def _recovery_evidence(self, regression: OpenRegression, until: int) -> Floats:
        """Return, for each run since it opened, the log likelihood ratio for the old level."""
        move, threshold = regression.move, self._threshold
        start, opened = regression.steps[0].start, move.end + regression.left.offset
        shifts = move.sign * (self._scores[start:until] - regression.steps[0].origin)
        first_shifts = shifts[: opened - start]
        deviation = max(move.summary.noise.deviation, Noise.of(first_shifts, 0).deviation)
        size = max(median(first_shifts.tolist()), threshold, 1e-12)
        boundary = np.full(len(shifts), min(size / 2, max(threshold, 1.5 * deviation)))
        boundary[_ESTABLISHED_RUNS:] = max(
            boundary[0], min(0.75 * threshold, threshold - deviation)
        )
        boundary = np.maximum(boundary, min(deviation, size / 2))
        evidence: Floats = (boundary - shifts) * 2 * boundary / deviation**2
        most = _RECOVERY_EVIDENCE if move.kind == "break" else _RECOVERY_EVIDENCE_PER_RUN
        evidence[: opened - start] = -math.inf
        return evidence.clip(-_RECOVERY_EVIDENCE, most)

    def _recovery(self, regression: OpenRegression, until: int) -> tuple[int, int] | None:
        """Return the index at which the series recovered, and one past the run that shows it."""
        totals = self._recovery_evidence(regression, until).cumsum()
        is_proved = totals - np.minimum.accumulate(totals) >= _RECOVERY_EVIDENCE - 1e-6
        is_proved[self._early_returns(regression, until)] = True
        proved = np.flatnonzero(is_proved)
        start = regression.steps[0].start
        end = start + int(proved[0]) + 1 if proved.size else until
        for runs in _REVIEWED_AFTER:
            if self._seen < start + runs <= end and self._was_false_alarm(regression, start + runs):
                return start, start + runs
        return (start + int(totals[: proved[0]].argmin()) + 1, end) if proved.size else None

    def _early_returns(self, regression: OpenRegression, until: int) -> list[int]:
        """Return where two runs are back at the baseline, counted from a young regression's start.

        It rests on so few runs that it takes no more to overturn it.
        """
        move, step = regression.move, regression.steps[0]
        scores = self._scores[step.start : min(until, step.start + _ESTABLISHED_RUNS)]
        shifts = (move.sign * (scores - step.origin)).tolist()
        return [
            at
            for at in range(move.end + regression.left.offset - step.start + 1, len(shifts))
            if max(pair := shifts[at - 1 : at + 1]) < self._threshold
            and sum(pair) < self._threshold / 2
        ]

    def _was_false_alarm(self, regression: OpenRegression, end: int) -> bool:
        """True if later runs show that a short baseline was a lucky spell of the same noise."""
        summary, step = regression.move.summary, regression.steps[0]
        if summary.noise.runs >= _YOUNG_RUNS or regression.move.kind != "step":
            return False
        later = self._scores[step.start : end]
        deviation = _DEVIATIONS_PER_STEP * median(np.abs(np.diff(later)).tolist())
        deviation = min(deviation, _MOST_UNDERESTIMATED * summary.noise.deviation)
        error = deviation * math.sqrt(1 / summary.runs + 1 / len(later))
        return regression.move.sign * (typical(later) - step.origin) < _REVIEW_ERRORS * error

    def _recover(self, regression: OpenRegression, back: int, seen: int) -> None:
        left, kept = regression.left, regression.move.start
        if back == regression.steps[0].start or self._was_noise(regression, back):
            back = regression.steps[0].start
        scores = np.concatenate([left.scores[:kept], self._scores[back:]])
        self._level = replace(left, scores=scores, offset=back - kept, first_runs=kept)
        self.regression, self._seen = None, max(seen, self._seen)

    def _was_noise(self, regression: OpenRegression, back: int) -> bool:
        """True if a spell that has ended was the series' own noise, and not a fault now fixed."""
        move, step = regression.move, regression.steps[0]
        if move.kind == "break" or back - step.start > _LONGEST_SPELL:
            return back - step.start < WORSE.runs
        shifts = move.sign * (self._scores[:back] - step.origin)
        earlier = shifts[max(step.start - _REMEMBERED_RUNS // 2, 0) : step.start]
        height, noise = median(shifts[step.start :].tolist()), move.summary.noise
        visits = int((earlier >= height / 2).sum())
        # A short baseline may have missed some of the noise, but not by this much.
        is_unseen_noise = noise.runs < _YOUNG_RUNS and height < _FAULT_DEVIATIONS * noise.deviation
        return is_unseen_noise or visits >= _USUAL_SHARE * len(earlier)
