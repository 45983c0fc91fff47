"""What happened to a series: its changes, the decisions about it, and its failures."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise

import numpy as np

from nightbench.formats.messages import failure_in_brief
from nightbench.history.records import Run
from nightbench.history.review.assessment import Assessment
from nightbench.history.review.run_differences import RunVersions
from nightbench.history.review.wording import describe_change, describe_versions
from nightbench.model import Series
from nightbench.render.report import commands
from nightbench.render.report.cards import Commits
from nightbench.render.report.naming import Names
from nightbench.render.report.phrases import day, finding_anchor
from nightbench.render.report.regression_cards import commits_between

_FAILURES_LISTED = 3
_CHANGES_LISTED = 6
_MESSAGE_CHARACTERS = 200
# Detection may put one change a run or two apart from where an acceptance puts it.
_SAME_CHANGE_RUNS = 2


@dataclass(frozen=True)
class TimelineItem:
    time: datetime
    title: str
    detail: str
    commits: Commits | None = None
    versions: str = ""
    commands: dict[str, str] = field(default_factory=dict)
    anchor: str = ""


class Timeline:
    def __init__(
        self, assessment: Assessment, runs: dict[str, Run], versions: RunVersions, names: Names
    ) -> None:
        self._assessment, self._series, self._points = (
            assessment,
            assessment.series,
            assessment.points,
        )
        self._runs, self._versions, self._names = runs, versions, names
        self._edges = _level_edges(assessment)

    def turns(self) -> dict[str, str]:
        """What began at a run, by the run's id: a change, an accepted one, or a regression."""
        turns = {self._run(index).id: "change" for index in self._edges[1:-1]}
        turns |= {each.run_id: "accepted" for each in self._assessment.accepted if each.run_id}
        return turns | {each.first_bad.id: "regression" for each in self._assessment.regressions}

    def items(self, namesakes: list[Assessment]) -> list[TimelineItem]:
        """The open regressions and their causes, and then the newest first."""
        others = [*self._changes(), *self._decisions(), *self._fresh_start(namesakes)]
        for each in self._assessment.failures[-_FAILURES_LISTED:]:
            message = failure_in_brief(each.message, _MESSAGE_CHARACTERS)
            others.append(TimelineItem(each.time, "Failed.", message))
        others.sort(key=lambda item: item.time, reverse=True)
        causes = [
            TimelineItem(each.time, "Cause:", each.summary, anchor=finding_anchor(each))
            for each in self._assessment.findings
            if not self._assessment.muted
        ]
        return [*self._regressions(), *causes, *others]

    def _regressions(self) -> Iterator[TimelineItem]:
        series, assessment = self._series, self._assessment
        for each in reversed(assessment.regressions):
            good, bad = each.last_good, each.first_bad
            todo = {} if assessment.findings else commands.bisect(series, good, bad)
            if each is assessment.regressions[0] and not assessment.broken_bound:
                todo["Accept"] = commands.accept([self._names.argument(series)])
            size, versions = each.size(series), describe_versions(each.versions)
            yield TimelineItem(
                bad.time, "Regression:", size, commits_between(good, bad), versions, todo
            )

    def _changes(self) -> Iterator[TimelineItem]:
        if len(self._edges) <= 2:
            return
        series, points = self._series, self._points
        inside = np.flatnonzero(points.in_baseline)
        edges = inside.searchsorted(self._edges[-_CHANGES_LISTED - 2 :])
        levels = [inside[start:end] for start, end in pairwise(edges) if start < end]
        told = {each.index for each in self._assessment.regressions}
        for old, new in pairwise(levels):
            if new[0] in told:
                continue
            before, after = (float(np.median(points.values[level])) for level in (old, new))
            last, first = self._run(old[-1]), self._run(new[0])
            worse = series.is_worse(after, than=before)
            yield TimelineItem(
                first.time,
                _title_of_change(series, worse),
                describe_change(series, before, after),
                commits_between(last, first),
                describe_versions(self._versions.changed(series, last, first)),
                commands.bisect(series, last, first) if worse else {},
            )

    def _decisions(self) -> Iterator[TimelineItem]:
        for decision in self._assessment.accepted:
            yield TimelineItem(decision.time, "Accepted:", decision.reason)
        if (mute := self._assessment.muted) and mute.until:
            yield TimelineItem(mute.time, f"Muted until {day(mute.until)}:", mute.reason)

    def _fresh_start(self, namesakes: list[Assessment]) -> Iterator[TimelineItem]:
        first = self._points.positions[0]
        if earlier := [each for each in namesakes if each.points.positions[-1] < first]:
            same_testbed = earlier[-1].series.testbed == self._series.testbed
            cause = "other input" if same_testbed else "another testbed"
            detail = f"Earlier results had {cause}, and are not compared with these."
            yield TimelineItem(self._run(0).time, "New baseline.", detail)

    def _run(self, index: int) -> Run:
        return self._runs[self._points.axis.ids[self._points.positions[index]]]


def _title_of_change(series: Series, worse: bool) -> str:
    if series.lower_is_better is None:
        return "Changed:"
    return "Worse:" if worse else "Better:"


def _level_edges(assessment: Assessment) -> list[int]:
    """The index at which each level starts, and then the number of points."""
    points = assessment.points
    accepted = (points.index_of(each.run_id or "") for each in assessment.accepted)
    known = {index for index in accepted if index is not None}
    known |= {each.index for each in assessment.regressions}
    detected = (
        index
        for index in (assessment.level.changes if assessment.level else ())
        if all(abs(index - other) > _SAME_CHANGE_RUNS for other in known)
    )
    return sorted({0, *known, *detected, len(points)})
