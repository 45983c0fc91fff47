"""Accepts regressions: by ``history accept``, and by a commit's ``Nightbench-Accept`` trailer.

Every recorded result passes through here, so numpy is imported only where it is needed.
"""

import logging
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

from nightbench.formats.hashing import hash_value
from nightbench.history.records import Decision, Entry, Run, series_of
from nightbench.history.review.decisions import choose_run, choose_series, new_decision
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.history.trailers import TRAILER_LOG, acceptances_in, covers, stated_size
from nightbench.model import Acceptance, Interval, Series
from nightbench.runs import GATE_JOB

if TYPE_CHECKING:
    from nightbench.history.detection.alarms import Baseline
    from nightbench.history.review.assessment import Assessment, Review

_RUNS_BEFORE = 5
_log = logging.getLogger(__name__)


def acceptances(
    review: "Review", patterns: Sequence[str], run_name: str | None, reason: str
) -> list[Decision]:
    """Return decisions that accept the chosen series that are worse, in one run or their latest.

    Without patterns, that is every benchmark with an open regression or a failed gate.
    """
    run = choose_run(review, run_name) if run_name else None
    candidates = []
    for assessment in choose_series(review, patterns) if patterns else review.assessments:
        wanted = assessment.points.run_ids == run.id if run else ~assessment.points.excluded
        if wanted.any():
            candidates.append((assessment, int(wanted.nonzero()[0][-1])))
    if not patterns:
        names = {found.series.name for found, at in candidates if _fails(found, at, review)}
        candidates = [(found, at) for found, at in candidates if found.series.name in names]
    decisions = (_acceptance(found, at, review, reason) for found, at in candidates)
    return [decision for decision in decisions if decision]


def accept_trailers(history: History, run: Run, entry: Entry, rules: Rules) -> None:
    """Accept the entry's values where a trailer has named their series since its last point.

    The level is accepted ahead, as from a branch: one night's value is too noisy for a baseline.
    """
    if not run.feeds_baseline or not entry.outcome.measurements or not history.has_trailers():
        return
    from nightbench.history.store.points import PointReader

    with history.transaction(writing=False):
        reader = PointReader(history)
        entry = history.find("entry", entry.id)  # With its names as they were stored.
    by_key = {stored.series.key: stored for stored in reader.stored}
    for measurement in entry.outcome.measurements:
        stored = by_key[series_of(measurement, entry, run).key]
        series, points = rules.directed(stored.series), reader.points(stored)
        index = points.index_of(run.id)
        earlier = points.in_baseline[:index].nonzero()[0][-_RUNS_BEFORE:]
        if index is None or not earlier.size:
            continue
        before = statistics.median(points.values[earlier].tolist())
        value = float(points.values[index])
        since = reader.axis.ids[points.positions[earlier[-1]] + 1 : points.positions[index] + 1]
        trailers = [
            trailer
            for later in map(reader.runs.__getitem__, since)
            for trailer in later.accepts
            if later.feeds_baseline and covers(trailer, series)
        ]
        if trailers and series.is_worse(value, than=before):
            history.merge(
                Decision(
                    id=hash_value([trailers[-1].commit, series.key]),
                    kind="accept",
                    time=datetime.now(UTC),
                    reason=trailers[-1].reason,
                    series_id=series.id,
                    run_id=run.id,
                    value=_up_to_stated_size(trailers, series, before, value),
                    until=reader.runs[points.run_ids[earlier[-1]]].time,
                    ahead=True,
                    commit=trailers[-1].commit,
                )
            )


def accepted_commits(
    git: Callable[..., str],
    assessment: "Assessment",
    good: Run,
    bad: Run,
    slowdowns: Mapping[str, Interval],
) -> dict[str, str]:
    """Return the reason for each slow commit between two runs that was accepted before its merge.

    ``slowdowns`` has every slow commit of the series, with its size.
    """
    series, span = assessment.series, f"{good.commit}..{bad.commit}"
    # `history accept` on a branch's run names a level, and squashing leaves nothing else of it.
    for decision in assessment.accepted:
        is_by_hand = decision.ahead and not decision.commit
        if is_by_hand and decision.value is not None and decision.time > good.time:
            worse_by = series.severity(decision.value, assessment.value_in(bad))
            if worse_by <= 1 + assessment.threshold:
                return dict.fromkeys(slowdowns, decision.reason)
    reasons: dict[str, str] = {}
    limit = math.log1p(assessment.threshold)
    for trailer in acceptances_in(git(*TRAILER_LOG, span, "--")):
        if not covers(trailer, series):
            continue
        commits = _commits_of(git, span, trailer.commit, list(slowdowns))
        size = sum(slowdowns[commit].estimate for commit in commits)
        noise = min(limit, math.hypot(*(slowdowns[commit].margin for commit in commits)))
        if (stated := stated_size(trailer)) and size > math.log(stated) + limit + noise:
            message = "%s: commit %.10s accepts %+.0f%%, and the slowdown is more"
            _log.warning(message, series.label, trailer.commit, 100 * (stated - 1))
        else:
            reasons = dict.fromkeys(commits, trailer.reason) | reasons
    return reasons


def _commits_of(git: Callable[..., str], span: str, trailer: str, slow: list[str]) -> list[str]:
    """Return the slow commits of a trailer's merged branch or, without a merge, the nearest one."""

    @cache
    def contains(commit: str, other: str) -> bool:
        return not git("rev-list", "-1", other, "--not", commit, "--")

    mainline = git("rev-list", "--first-parent", "--reverse", span, "--").split()
    landed = next(commit for commit in mainline if contains(commit, trailer))
    if len(git("rev-parse", f"{landed}^@").split()) > 1:
        return [own for own in slow if contains(landed, own) and not contains(f"{landed}^", own)]
    earlier = [commit for commit in slow if contains(trailer, commit)]
    return [
        commit
        for commit in earlier
        if not any(later != commit and contains(later, commit) for later in earlier)
    ]


def _up_to_stated_size(
    trailers: list[Acceptance], series: Series, before: float, value: float
) -> float:
    stated = math.prod(stated_size(trailer) or math.inf for trailer in trailers)
    if series.severity(before, value) <= stated:
        return value
    return before * stated if abs(value) > abs(before) else before / stated


def _fails(assessment: "Assessment", index: int, review: "Review") -> bool:
    if assessment.muted or not assessment.level:
        return assessment.status == "regression"
    points = assessment.points
    in_gate = review.runs[points.run_ids[index]].job == GATE_JOB and not assessment.retired
    return bool(assessment.open) or (in_gate and assessment.level.is_beyond(points.values[index]))


def _acceptance(
    assessment: "Assessment", last: int, review: "Review", reason: str
) -> Decision | None:
    series, points, level = assessment.series, assessment.points, assessment.level
    first, value, ahead = last, float(points.values[last]), not points.in_baseline[last]
    if steps := [regression for regression in assessment.open if not regression.bound]:
        # A branch that is slower still than the open regression is what its author accepts.
        now = level.alarm.value if level and level.alarm else steps[-1].value
        further = now + (level.limit - level.allowed if level else 0)
        if not (ahead and series.is_worse(value, than=further)):
            first, value, ahead = points.index_of(steps[0].run_id) or 0, now, False
            last = len(points) - 1
    elif level is None or not _is_half_way(series, level, value):
        # Half way is enough, or a metric that only just passed would fail the next gate.
        return None
    return new_decision(
        "accept",
        reason,
        series_id=series.id,
        run_id=points.run_ids[first],
        value=value,
        until=review.runs[points.run_ids[last]].time,
        ahead=ahead,
    )


def _is_half_way(series: Series, level: "Baseline", value: float) -> bool:
    if series.lower_is_better is None:
        return level.is_beyond(level.allowed + 2 * (value - level.allowed))
    return series.is_worse(value, than=(level.allowed + level.limit) / 2)
