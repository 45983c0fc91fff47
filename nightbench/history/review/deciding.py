"""Makes the decisions that people ask for: to accept, to exclude, to mute, and to undo."""

import re
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from nightbench.errors import InputError
from nightbench.formats.messages import suggest
from nightbench.history.detection.alarms import Baseline
from nightbench.history.patterns import names_member
from nightbench.history.records import BACKFILL_JOB, Decision, Run
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.rules import matches
from nightbench.history.trailers import is_reason
from nightbench.model import Series
from nightbench.runs import GATE_JOB

_SHORTEST_ID = 6
_ID = re.compile("[0-9a-f]+")


def choose_series(review: Review, patterns: Sequence[str]) -> list[Assessment]:
    """The series that any pattern or id names."""
    chosen: dict[str, Assessment] = {}
    for pattern in patterns:
        named = [each for each in review.assessments if matches(pattern, each.series)]
        named = named or [
            each
            for each in review.assessments
            if names_member(pattern, each.series.name, each.series.metric)
        ]
        # sort stands for custom.sort only where nothing else has that name.
        start = re.split("[:*]", pattern)[0]
        named = [each for each in named if each.series.name.startswith(start)] or named
        if _ID.fullmatch(pattern):
            named += [each for each in review.assessments if _abbreviates(pattern, each.series.id)]
        found = {each.series.id: each for each in named}
        if not found:
            names = {each.series.name for each in review.assessments}
            remedy = suggest(pattern, names, "See `nightbench history list`.")
            raise InputError(f"there is no series {pattern}", remedy=remedy)
        chosen |= found
    return list(chosen.values())


def choose_run(review: Review, name: str) -> Run:
    """The run with this id or commit, or ``latest``."""
    runs = list(review.runs.values())
    if name == "latest" and runs:
        return next((run for run in reversed(runs) if run.job != BACKFILL_JOB), runs[-1])
    found = [run for run in runs if _abbreviates(name, run.id)]
    found = found or [run for run in runs if _abbreviates(name, run.commit or "")]
    if len(found) != 1:
        problem = f"{len(found)} runs match {name}" if found else f"there is no run {name}"
        raise InputError(problem, remedy="Take its id from `nightbench history runs`.")
    return found[0]


def acceptances(
    review: Review, patterns: Sequence[str], run_name: str | None, reason: str
) -> list[Decision]:
    """Accept the chosen series that are worse, in one run or in their latest.

    Without patterns, that is every benchmark that raises an alarm.
    """
    run = choose_run(review, run_name) if run_name else None
    candidates = []
    for each in choose_series(review, patterns) if patterns else review.assessments:
        wanted = each.points.run_ids == run.id if run else ~each.points.excluded
        if wanted.any():
            candidates.append((each, int(np.flatnonzero(wanted)[-1])))
    if not patterns:
        names = {each.series.name for each, at in candidates if _raises_alarm(each, at, review)}
        candidates = [(each, at) for each, at in candidates if each.series.name in names]
    decisions = (_acceptance(each, at, review, reason) for each, at in candidates)
    return [decision for decision in decisions if decision]


def exclusions(
    review: Review, run_name: str, patterns: Sequence[str], reason: str
) -> list[Decision]:
    run = choose_run(review, run_name)
    if not patterns:
        return [_decision("exclude", reason, run_id=run.id)]
    chosen = [each for each in choose_series(review, patterns) if run.id in each.points.run_ids]
    if not chosen:
        raise InputError(f"the run {run.id} did not measure that", remedy="Choose another run.")
    return [
        _decision("exclude", reason, run_id=run.id, series_id=each.series.id) for each in chosen
    ]


def mutes(review: Review, patterns: Sequence[str], until: datetime, reason: str) -> list[Decision]:
    if until <= datetime.now(UTC):
        raise InputError(f"{until:%Y-%m-%d %H:%M} UTC has passed", remedy="Give a later date.")
    chosen = choose_series(review, patterns)
    return [_decision("mute", reason, series_id=each.series.id, until=until) for each in chosen]


def undoings(review: Review, kind: str, names: Sequence[str]) -> list[Decision]:
    """Undo decisions by their id, series or run. Of a series' acceptances, the latest."""
    of_kind = [each for each in review.decisions if each.kind == kind]
    undone: dict[str, Decision] = {}
    for name in names:
        found = [each for each in of_kind if _abbreviates(name, each.id)]
        if not found and kind == "exclude":
            found = [each for each in of_kind if each.run_id == choose_run(review, name).id]
        elif not found:
            chosen = {each.series.id for each in choose_series(review, [name])}
            found = [each for each in of_kind if each.series_id in chosen]
            if kind == "accept":
                found = list({each.series_id: each for each in found}.values())
        if not found:
            raise InputError(
                f"there is nothing to undo for {name}", remedy="See `nightbench history decisions`."
            )
        undone |= {each.id: each for each in found}
    return [each.model_copy(update={"undone": datetime.now(UTC)}) for each in undone.values()]


def _raises_alarm(assessment: Assessment, index: int, review: Review) -> bool:
    if assessment.muted or not assessment.level:
        return assessment.status == "regression"
    points = assessment.points
    in_gate = review.runs[points.run_ids[index]].job == GATE_JOB and not assessment.retired
    is_beyond = assessment.level.is_beyond(points.values[index])
    return assessment.regression is not None or (in_gate and is_beyond)


def _acceptance(assessment: Assessment, last: int, review: Review, reason: str) -> Decision | None:
    series, points, level = assessment.series, assessment.points, assessment.level
    first, value, ahead = last, float(points.values[last]), not points.in_baseline[last]
    if steps := [each for each in assessment.regressions if not each.bound]:
        # A branch that is slower still than the open regression is what its author accepts.
        now = level.alarm.value if level and level.alarm else steps[-1].value
        further = now + (level.limit - level.allowed if level else 0)
        if not (ahead and series.is_worse(value, than=further)):
            first, value, ahead = steps[0].index, now, False
            last = len(points) - 1
    elif level is None or not _is_half_way(series, level, value):
        # Half way is enough, or a metric that only just passed would fail the next gate.
        return None
    return _decision(
        "accept",
        reason,
        series_id=series.id,
        run_id=points.run_ids[first],
        value=value,
        until=review.runs[points.run_ids[last]].time,
        ahead=ahead,
    )


def _is_half_way(series: Series, level: Baseline, value: float) -> bool:
    if series.lower_is_better is None:
        return level.is_beyond(level.allowed + 2 * (value - level.allowed))
    return series.is_worse(value, than=(level.allowed + level.limit) / 2)


def _decision(kind: Any, reason: str, **fields: Any) -> Decision:
    if not is_reason(reason):
        raise InputError("a decision needs a reason", remedy="Say why in words, after --reason.")
    return Decision(id=uuid.uuid4().hex, kind=kind, time=datetime.now(UTC), reason=reason, **fields)


def _abbreviates(text: str, name: str) -> bool:
    return text == name != "" or (len(text) >= _SHORTEST_ID and name.startswith(text))
