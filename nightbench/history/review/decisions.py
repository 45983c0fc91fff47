"""Chooses series and runs by name, and makes the decisions to exclude, to mute and to undo."""

import re
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from nightbench.errors import InputError
from nightbench.formats.messages import suggest
from nightbench.history.patterns import names_member
from nightbench.history.records import BACKFILL_JOB, Decision, Run
from nightbench.history.rules import matches
from nightbench.history.trailers import is_reason
from nightbench.model import Series

if TYPE_CHECKING:
    from nightbench.history.review.assessment import Assessment, Review

_SHORTEST_ID = 6
_ID = re.compile("[0-9a-f]+")


def choose_series(review: "Review", patterns: Sequence[str]) -> list["Assessment"]:
    """Return the assessments of the series that any pattern or id names."""
    every = [assessment.series for assessment in review.assessments]
    return [review.assessments[place] for place in find_series(every, patterns)]


def find_series(every: Sequence[Series], patterns: Sequence[str]) -> list[int]:
    """Return the places of the series that any pattern or id names."""
    chosen: list[int] = []
    for pattern in patterns:
        named = [at for at, series in enumerate(every) if matches(pattern, series)]
        named = named or [
            at
            for at, series in enumerate(every)
            if names_member(pattern, series.name, series.metric)
        ]
        # sort stands for custom.sort only where nothing else has that name.
        start = re.split("[:*]", pattern)[0]
        named = [at for at in named if every[at].name.startswith(start)] or named
        if _ID.fullmatch(pattern):
            named += [at for at, series in enumerate(every) if _abbreviates(pattern, series.id)]
        if not named:
            names = {series.name for series in every}
            remedy = suggest(pattern, names, "See `nightbench history list`.")
            raise InputError(f"there is no series {pattern}", remedy=remedy)
        chosen += named
    return list(dict.fromkeys(chosen))


def choose_run(review: "Review", name: str) -> Run:
    """Return the run with this id or commit, or ``latest``."""
    runs = list(review.runs.values())
    if name == "latest" and runs:
        return next((run for run in reversed(runs) if run.job != BACKFILL_JOB), runs[-1])
    found = [run for run in runs if _abbreviates(name, run.id)]
    found = found or [run for run in runs if _abbreviates(name, run.commit or "")]
    if len(found) != 1:
        problem = f"{len(found)} runs match {name}" if found else f"there is no run {name}"
        raise InputError(problem, remedy="Take its id from `nightbench history runs`.")
    return found[0]


def exclusions(
    review: "Review", run_name: str, patterns: Sequence[str], reason: str
) -> list[Decision]:
    run = choose_run(review, run_name)
    if not patterns:
        return [new_decision("exclude", reason, run_id=run.id)]
    chosen = [
        assessment
        for assessment in choose_series(review, patterns)
        if run.id in assessment.points.run_ids
    ]
    if not chosen:
        raise InputError(f"the run {run.id} did not measure that", remedy="Choose another run.")
    return [
        new_decision("exclude", reason, run_id=run.id, series_id=assessment.series.id)
        for assessment in chosen
    ]


def mutes(
    review: "Review", patterns: Sequence[str], until: datetime, reason: str
) -> list[Decision]:
    if until <= datetime.now(UTC):
        raise InputError(f"{until:%Y-%m-%d %H:%M} UTC has passed", remedy="Give a later date.")
    chosen = choose_series(review, patterns)
    return [
        new_decision("mute", reason, series_id=assessment.series.id, until=until)
        for assessment in chosen
    ]


def undoings(review: "Review", kind: str, names: Sequence[str]) -> list[Decision]:
    """Undo decisions by their id, series or run. Of a series' acceptances, the latest."""
    of_kind = [decision for decision in review.decisions if decision.kind == kind]
    undone: dict[str, Decision] = {}
    for name in names:
        found = [decision for decision in of_kind if _abbreviates(name, decision.id)]
        if not found and kind == "exclude":
            found = [
                decision for decision in of_kind if decision.run_id == choose_run(review, name).id
            ]
        elif not found:
            chosen = {assessment.series.id for assessment in choose_series(review, [name])}
            found = [decision for decision in of_kind if decision.series_id in chosen]
            if kind == "accept":
                found = list({decision.series_id: decision for decision in found}.values())
        if not found:
            raise InputError(
                f"there is nothing to undo for {name}", remedy="See `nightbench history decisions`."
            )
        undone |= {decision.id: decision for decision in found}
    return [
        decision.model_copy(update={"undone": datetime.now(UTC)}) for decision in undone.values()
    ]


def new_decision(kind: Any, reason: str, **fields: Any) -> Decision:
    if not is_reason(reason):
        raise InputError("a decision needs a reason", remedy="Say why in words, after --reason.")
    return Decision(id=uuid.uuid4().hex, kind=kind, time=datetime.now(UTC), reason=reason, **fields)


def _abbreviates(text: str, name: str) -> bool:
    return text == name != "" or (len(text) >= _SHORTEST_ID and name.startswith(text))
