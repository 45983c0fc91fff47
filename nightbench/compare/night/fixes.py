"""Closes the regressions whose slowdown is gone."""

import logging
import math
import statistics
from collections.abc import Callable

from nightbench.compare.night.causes import is_decided
from nightbench.compare.night.queue import Task
from nightbench.compare.series import Comparer, Snapshot
from nightbench.errors import NightbenchError
from nightbench.history.findings import clear_suspected, mark_fixed, move_reference
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.store.history import History
from nightbench.model import Interval, Regression, Result
from nightbench.revisions.environments import Pins

_MOSTLY = 0.6
_RUNS_BEFORE = 3
_log = logging.getLogger(__name__)


def close_fixed(
    history: History, review: Review, comparer: Comparer, task: Task, pins: Pins
) -> None:
    """Compare the latest run with the one before the open regressions, and close what is fixed.

    ``pins`` installs the earlier packages again, as far as they can be had.
    """
    before, after = Snapshot(str(task.good.commit), pins), Snapshot(str(task.bad.commit))
    results: list[Result | None] = [None] * len(task.assessments)
    if before != after:
        results = [*comparer.compare(task.series, before, after, is_decided, "")]
    untried = task.packages.keys() - dict(pins).keys()
    for assessment, result in zip(task.assessments, results, strict=True):
        standing = [
            found
            for found in assessment.in_state("confirmed", "accepted")
            if found.compared and review.runs[found.run_id].time > task.good.time
            # Where the old package was not measured, only its return shows that it is fixed.
            if not (found.cause and found.cause.library and found.cause.library.name in untried)
        ]
        opened = [found for found in standing if found.state == "confirmed"]
        whole = sum(map(_size, opened))
        accepted = sum(map(_size, standing)) - whole
        left = _slowdown(assessment, task, result)
        limit = min(math.log1p(assessment.threshold), whole / 2)
        is_compared = result is None or result.change is not None
        if opened and left.estimate - accepted < limit and left.high - accepted < whole:
            fixed = opened
            if not (accepted and is_compared):
                keeps_good = is_compared and not (result and result.verdict == "faster")
                run = task.good if keeps_good else task.bad
                move_reference(history, assessment.series.id, run.id, "a slowdown was fixed")
            if not is_compared:
                clear_suspected(history, [assessment.series.id])
        else:
            gain = whole + accepted - left.estimate if is_compared else 0
            fixed = _partly_fixed(opened, gain, comparer.repository.git, after.commit)
        for regression in fixed:
            _log.info("%s is no longer slower", regression.series.label)
        mark_fixed(history, fixed)


def _slowdown(assessment: Assessment, task: Task, result: Result | None) -> Interval:
    """Return what is left of the slowdown. Without a result, nothing differs between the runs."""
    if result is None or result.change:
        return result.slowdown if result else Interval(0.0, 0.0, 0.0)
    # The old commit is gone, as after main was rewritten, or no longer runs. Its values remain.
    series, points = assessment.series, assessment.points
    end = (points.index_of(task.good.id) or 0) + 1
    before = points.values[:end][points.in_baseline[:end]][-_RUNS_BEFORE:].tolist()
    since = points.values[end:][points.in_baseline[end:]].tolist()
    # Values that never showed the slowdown, as with a stale build, cannot show that it is gone.
    left = math.inf
    if before and since:
        level = statistics.median(before)
        if max(series.severity(level, value) for value in since) > 1 + assessment.threshold:
            left = math.log(series.severity(level, assessment.value_in(task.bad)) or 1)
    return Interval(left, left, left)


def _partly_fixed(
    regressions: list[Regression], gain: float, git: Callable[..., str], latest: str
) -> list[Regression]:
    """Return the regressions that the gain pays for, first those whose lines were edited again.

    The series is still slower, so one always stays open.
    """

    def rank(regression: Regression) -> tuple[bool, float]:
        return not _was_edited(regression, git, latest), abs(_size(regression) - gain)

    fixed: list[Regression] = []
    for regression in sorted(regressions, key=rank) if len(regressions) > 1 else []:
        if gain >= _MOSTLY * _size(regression) and len(fixed) + 1 < len(regressions):
            fixed.append(regression)
            gain -= _size(regression)
    return fixed


def _was_edited(regression: Regression, git: Callable[..., str], latest: str) -> bool:
    """True if some of the lines that the slow commit added are no longer there."""
    if not (regression.cause and regression.cause.commit):
        return False

    def lines(mark: str, base: str, head: str) -> set[str]:
        patch = git("diff", "--no-ext-diff", "--no-color", "-U0", base, head, "--").splitlines()
        return {line[1:].strip() for line in patch if line[:1] == mark != line[1:2]} - {""}

    slow = regression.cause.commit.id
    try:
        return bool(lines("+", f"{slow}^", slow) & lines("-", slow, latest))
    except NightbenchError:  # Main was rewritten, and the commit is gone.
        return True


def _size(regression: Regression) -> float:
    return abs(math.log1p(max(regression.change, -0.999999)))
