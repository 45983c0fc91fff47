"""The cards of the report's first screen: one for each regression and failure, with advice.

The summary and the alerts tell the same cards.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Literal, NamedTuple, get_args

from nightbench.formats.messages import and_more, count
from nightbench.history.detection.noise import relative_change
from nightbench.history.records import Run
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.review.changes import LevelChange
from nightbench.metrics import comparative
from nightbench.model import OWN_PREFIX, Cause, Regression, Series
from nightbench.render.changes import (
    Names,
    day,
    describe_change,
    describe_commits,
    describe_direction,
    describe_levels,
    describe_regression,
    describe_speedup,
    describe_versions,
    series_anchor,
    short_commit,
)

Kind = Literal["regression", "failed", "inconclusive", "watch", "better"]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""In the order in which they are listed."""
STATUS_ORDER = (*KINDS[:-1], "ok", "noisy", "new", "muted", "retired")
"""In the order in which they are listed."""
RECENT = timedelta(days=14)
"""How long a change for the better stays on the first screen."""
_OF_STATUS = {"no baseline yet": "new"}
_REASON = '--reason "WHY"'
_FEWEST_FOR_THE_MACHINE = 4
_ADVICE_FOR = {
    "commit": "Fix or revert the commit. If it is worth its cost, accept it.",
    "library": "Pin the earlier version. If the upgrade is worth its cost, accept it.",
    "machine": "No commit is to blame. Fix the machine, or accept its new speed.",
    "unknown": "Look at what changed. If the new level is intended, accept it.",
}


class Commits(NamedTuple):
    words: str
    before: str | None
    after: str | None
    run: Run
    """The run that measured them, which tells whose repository they are in."""


@dataclass(frozen=True)
class Member:
    """A series that a card is about."""

    series_id: str
    title: str
    change: str
    """In figures, such as ``+24% (410 ms to 510 ms)``."""
    words: str = ""
    """Its direction, such as ``slower``."""
    sample: bool = False
    fraction: float | None = None
    """The size that ``change`` tells, as a number."""
    compared: bool = False
    """True if it was measured side by side."""
    levels: str = ""
    """The values before and after, if ``change`` does not have them."""


@dataclass(frozen=True)
class Card:
    """One thing that needs attention, or that got better."""

    kind: Kind
    subject: str
    detail: str
    advice: str
    """What to do next."""
    commands: dict[str, str] = field(default_factory=dict)
    commits: Commits | None = None
    members: Sequence[Member] = ()
    """The worst first. ``subject`` is its title."""
    anchor: str = ""
    """Where the page says more."""
    cause: Cause | None = None
    accepted: Sequence[Member] = ()
    """The other series that the cause made worse, where that was accepted."""

    @property
    def badge(self) -> str:
        return self.members[0].words if self.kind == "better" else self.kind

    @property
    def size(self) -> str:
        return self.members[0].change if self.members else ""

    @property
    def sample(self) -> bool:
        return bool(self.members) and all(member.sample for member in self.members)

    @property
    def title(self) -> str:
        return self.subject + and_more(len(self.members) - 1)

    @property
    def explanation(self) -> str:
        return " · ".join(filter(None, [self.detail, self.commits and self.commits.words]))

    @property
    def rank(self) -> int:
        return KINDS.index(self.kind)


def shown_status(assessment: Assessment, of_gate: str | None = None) -> str:
    """Return the word by which the report shows, sorts and filters a series.

    ``of_gate`` is the status that the last run gave it, if that was a CI gate.
    """
    status = assessment.status
    if of_gate and (of_gate == "regression" or status in ("ok", "no baseline yet")):
        return of_gate
    if assessment.retired and status != "regression":
        return "retired"
    if status == "ok" and assessment.looks_worse:
        return "watch"
    if assessment.is_unjudged:
        return "noisy"
    return _OF_STATUS.get(status, status)


def accept_command(names: Iterable[str] = (), run: Run | None = None) -> str:
    chosen = [*names, *(["--run", run.id] if run else [])]
    return f"{shlex.join(['nightbench', 'history', 'accept', *chosen])} {_REASON}"


def exclude_command(run: Run) -> str:
    return f"{shlex.join(['nightbench', 'history', 'exclude', run.id])} {_REASON}"


def run_command(workload: str) -> str:
    return shlex.join(["nightbench", "run", workload])


def bisect_command(series: Series, good: Run, bad: Run) -> dict[str, str]:
    """Return the command by its label, or nothing: only a team's own benchmarks can be bisected."""
    commits = [short_commit(run.commit) for run in (good, bad) if run.commit]
    if not series.name.startswith(OWN_PREFIX) or len(set(commits)) < 2:
        return {}
    metric = [] if series.metric == "wall_time" else ["--metric", series.metric]
    words = ["nightbench", "compare", *commits, "--bisect", series.name, *metric]
    return {"Bisect": shlex.join(words)}


def member_between(series: Series, before: float, after: float, names: Names) -> Member:
    """Return the member for a change between two measured values."""
    return Member(
        series.id,
        names.title(series),
        describe_change(series, before, after),
        describe_direction(series, before, after),
        series.sample,
        relative_change(before, after),
    )


def member_of(found: Regression | LevelChange, names: Names) -> Member:
    member = member_between(found.series, found.baseline, found.value, names)
    if isinstance(found, Regression) and found.bound:
        return replace(member, change=describe_regression(found), words="", fraction=None)
    if not found.compared:
        return member
    return replace(
        member,
        change=describe_regression(found),
        fraction=found.change,
        compared=True,
        levels=describe_levels(found),
    )


def _as_on_chart(regression: Regression, review: Review, names: Names) -> Member:
    return member_of(review.of(regression.series).as_change(regression), names)


def commits_of(found: Regression | LevelChange, review: Review) -> Commits:
    before, after = review.span(found)
    return Commits(describe_commits(before, after), before.commit, after.commit, after)


def cause_card(cause: Cause, regressions: list[Regression], review: Review, names: Names) -> Card:
    """Return the card of the open regressions that share a cause."""
    members = [_as_on_chart(regression, review, names) for regression in regressions]
    accepted = [
        replace(member_of(found, names), words=f"accepted: {found.reason}")
        for assessment in review.assessments
        for found in assessment.in_state("accepted")
        if found.cause and found.cause.id == cause.id
    ]
    run = review.runs[regressions[0].run_id]
    going_on = "The next run goes on with the search. " if cause.unfinished else ""
    return Card(
        "regression",
        members[0].title,
        cause.summary,
        going_on + _ADVICE_FOR[cause.kind],
        {"Accept": accept_command(names.argument(found.series) for found in regressions)},
        Commits("", None, cause.commit.id, run) if cause.commit else None,
        members,
        series_anchor(regressions[0].series),
        cause,
        accepted,
    )


def step_card(group: Sequence[Regression], review: Review, names: Names) -> Card:
    """Return the card of the regressions without a cause that began in one run."""
    worst, series = group[0], group[0].series
    change = review.of(series).as_change(worst)
    good, bad = review.span(change)
    members = [_as_on_chart(regression, review, names) for regression in group]
    todo = bisect_command(series, good, bad)
    if acceptable := [found.series for found in group if not review.of(found.series).broken_bound]:
        advice = "Bisect to find the commit." if todo else "Look at what changed."
        advice += " If the new level is intended, accept it."
        todo["Accept"] = accept_command(map(names.argument, acceptable))
    else:
        advice = "Fix it, or change the bound in its [metrics] table."
    details = [f"Since {day(bad.time)}", describe_versions(review.versions[worst.id])]
    if (bound := review.of(series).broken_bound) and not worst.bound:
        details.append(f"it must be {bound.describe(series.unit)}")
    return Card(
        "regression",
        members[0].title,
        " · ".join(filter(None, details)),
        advice,
        todo,
        commits_of(change, review),
        members,
        series_anchor(series),
    )


def watch_cards(review: Review, names: Names, judged: Collection[str]) -> Iterator[Card]:
    """``judged`` has the ids of the series that the gate has had its say on."""
    measured: Counter[str] = Counter()
    by_run: dict[str, list[tuple[Series, float, float]]] = defaultdict(list)
    for assessment in review.assessments:
        run_id = assessment.points.axis.ids[assessment.points.positions[-1]]
        measured[run_id] += 1
        if (
            assessment.level
            and shown_status(assessment) == "watch"
            and assessment.series.id not in judged
        ):
            by_run[run_id].append((assessment.series, assessment.level.value, assessment.latest))
    for run_id, suspects in by_run.items():
        suspects.sort(key=lambda suspect: -suspect[0].severity(*suspect[1:]))
        members = [member_between(*suspect, names) for suspect in suspects]
        detail = "Beyond the usual noise in the latest run."
        advice = "It is a regression if it lasts. If the machine was busy, exclude the run."
        if len(suspects) >= max(_FEWEST_FOR_THE_MACHINE, measured[run_id] / 2):
            series = suspects[0][0]
            worse = comparative(series.name, series.metric, series.unit, worse=True)
            detail = (
                f"{len(suspects):,} of {count(measured[run_id], 'series')} were {worse} in one "
                "run, which points to the machine or to something that they share."
            )
        exclude = {"Exclude": exclude_command(review.runs[run_id])}
        anchor = series_anchor(suspects[0][0])
        yield Card("watch", members[0].title, detail, advice, exclude, None, members, anchor)


def better_cards(review: Review, last: Run, names: Names) -> Iterator[Card]:
    """Yield a card for each recent run and cause that made series better, the largest first."""
    latest = [found.changes[-1] for found in review.assessments if found.changes]
    by_run = defaultdict(list)
    for change in sorted(latest, key=lambda change: -change.size):
        if change.is_worse is False and last.time - review.runs[change.run_id].time <= RECENT:
            causes = frozenset(cause.id for cause, _ in change.speedups)
            by_run[change.run_id, causes].append(change)
    for group in by_run.values():
        members = [member_of(change, names) for change in group]
        commits, anchor = commits_of(group[0], review), series_anchor(group[0].series)
        details = [describe_speedup(group[0]), f"Since {day(commits.run.time)}"]
        cause = group[0].speedups[0][0] if len(group[0].speedups) == 1 else None
        if cause and cause.commit:
            commits = Commits("", None, cause.commit.id, commits.run)
        detail = " · ".join(filter(None, details))
        yield Card("better", members[0].title, detail, "", {}, commits, members, anchor, cause)
