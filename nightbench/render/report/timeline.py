"""What happened to a series: its changes, regressions, decisions and failures."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from nightbench.formats.messages import count, failure_in_brief
from nightbench.formats.units import percent
from nightbench.history.records import Run
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.review.changes import LevelChange
from nightbench.history.review.versions import RunVersions
from nightbench.history.store.history import History
from nightbench.model import Cause, Regression
from nightbench.render.changes import Names, day, describe_speedup, describe_versions, short_commit
from nightbench.render.report.cards import (
    Commits,
    Member,
    accept_command,
    bisect_command,
    commits_of,
    member_of,
)

_FAILURES_LISTED = 3
_MESSAGE_CHARACTERS = 200
_CHANGES_WITH_VERSIONS = 100
"""Only the largest changes and the open regressions name the versions that changed with them,
since that takes reading two whole runs."""


@dataclass(frozen=True)
class ChangeItem:
    """A change as the page lists it. The chart takes its marks from these."""

    run: Run
    rank: int
    """Its place among the changes of all series, the largest first."""
    kind: str
    """``regression`` while it is open, and else ``worse``, ``better`` or ``changed``."""
    state: str
    """Such as ``Regression, accepted``. Empty for a change that never was a regression."""
    label: str
    """The words at its mark on the chart."""
    size: Member
    commits: Commits
    versions: str
    cause: Cause | None
    speedup: str
    """The causes of a change for the better, in words."""
    has_card: bool
    reason: str | None
    commands: dict[str, str]


@dataclass(frozen=True)
class EventItem:
    time: datetime
    title: str
    detail: str
    commits: Commits | None = None
    commands: dict[str, str] = field(default_factory=dict)


class Timelines:
    def __init__(self, history: History, review: Review, names: Names) -> None:
        self._review, self._versions, self._names = review, RunVersions(history), names
        self._ranks = {id(change): rank for rank, change in enumerate(review.changes)}

    def changes(self, assessment: Assessment) -> list[ChangeItem]:
        """Return every change of a series: the open regressions, and then the largest first."""
        items = [self._change(change, assessment) for change in assessment.changes]
        return sorted(items, key=lambda item: (item.kind != "regression", item.rank))

    def events(self, assessment: Assessment, namesakes: list[Assessment]) -> list[EventItem]:
        """Return all else that happened to a series, the newest first."""
        events = [
            *(self._broken_bound(found) for found in assessment.open if found.bound),
            *_decisions(assessment),
            *_failures(assessment),
            *self._fresh_start(assessment, namesakes),
        ]
        return sorted(events, key=lambda item: item.time, reverse=True)

    def _change(self, change: LevelChange, assessment: Assessment) -> ChangeItem:
        series, regression, rank = change.series, change.regression, self._ranks[id(change)]
        good, bad = self._review.span(change)
        size, cause = member_of(change, self._names), regression.cause if regression else None
        kind = {True: "worse", False: "better", None: "changed"}[change.is_worse]
        todo = bisect_command(series, good, bad) if change.is_worse and not cause else {}
        word, state, versions = "", "", {}
        if regression and regression.state == "confirmed":
            word, kind, state = "regression", "regression", "Regression"
            # Such a mark may lie between two runs of one commit, so it says what else changed.
            if cause and cause.kind in ("library", "machine"):
                word = f"regression ({cause.kind})"
            versions = self._review.versions[regression.id]
            if regression is assessment.open[0] and not assessment.broken_bound:
                todo["Accept"] = accept_command([self._names.argument(series)])
        else:
            if regression:
                word, state = regression.state, f"Regression, {regression.state}"
            elif any(found.run_id == change.run_id for found in assessment.accepted):
                word, state = "accepted", "Accepted"
            if rank < _CHANGES_WITH_VERSIONS:
                versions = self._versions.changed(series, good, bad)
        figure = percent(change.change) if math.isfinite(change.change) else size.words
        if len(change.speedups) == 1 and (commit := change.speedups[0][0].commit):
            figure += f" ({short_commit(commit.id)})"
        return ChangeItem(
            run=bad,
            rank=rank,
            kind=kind,
            state=state,
            label=f"{word} {figure}".lstrip(),
            size=size,
            commits=commits_of(change, self._review),
            versions=describe_versions(versions),
            cause=cause,
            speedup=describe_speedup(change),
            has_card=kind == "regression" and not assessment.muted,
            reason=regression.reason if regression else None,
            commands=todo,
        )

    def _broken_bound(self, regression: Regression) -> EventItem:
        commits = commits_of(regression, self._review)
        size = member_of(regression, self._names).change
        return EventItem(commits.run.time, "Regression:", size, commits)

    def _fresh_start(self, found: Assessment, namesakes: list[Assessment]) -> Iterator[EventItem]:
        first = found.points.positions[0]
        if earlier := [other for other in namesakes if other.points.positions[-1] < first]:
            same_testbed = earlier[-1].series.testbed == found.series.testbed
            cause = "other input" if same_testbed else "another testbed"
            detail = f"Earlier results had {cause}, and are not compared with these."
            time = self._review.runs[found.points.run_ids[0]].time
            yield EventItem(time, "New baseline.", detail)


def _decisions(assessment: Assessment) -> Iterator[EventItem]:
    for decision in assessment.accepted:
        yield EventItem(decision.time, "Accepted:", decision.reason)
    if (mute := assessment.muted) and mute.until:
        yield EventItem(mute.time, f"Muted until {day(mute.until)}:", mute.reason)


def _failures(assessment: Assessment) -> Iterator[EventItem]:
    for found in assessment.failures[-_FAILURES_LISTED:]:
        yield EventItem(found.time, "Failed.", failure_in_brief(found.message, _MESSAGE_CHARACTERS))
    if earlier := assessment.failures[:-_FAILURES_LISTED]:
        title = f"{count(len(earlier), 'earlier run')} failed."
        yield EventItem(earlier[-1].time, title, "The chart marks each.")
