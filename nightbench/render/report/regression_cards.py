"""A card for each cause, for each run at which series got worse, and for results to watch."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from nightbench.formats.messages import count
from nightbench.history.findings import Finding
from nightbench.history.records import Run
from nightbench.history.review.assessment import Assessment, Regression, Review
from nightbench.history.review.wording import (
    describe_change,
    describe_commits,
    describe_size,
    describe_versions,
    severity,
)
from nightbench.metrics import comparative
from nightbench.model import Series
from nightbench.render.report import commands
from nightbench.render.report.cards import Card, Commits, Member
from nightbench.render.report.naming import Names
from nightbench.render.report.phrases import day, series_anchor
from nightbench.render.report.series_status import shown_status

_FEWEST_FOR_THE_MACHINE = 4
_ADVICE_FOR = {
    "commit": "Fix or revert the commit. If it is worth its cost, accept it.",
    "library": "Pin the earlier version. If the upgrade is worth its cost, accept it.",
    "machine": "No commit is to blame. Mend the machine, or accept its new speed.",
    "unknown": "Look at what changed. If the new level is intended, accept it.",
}


def member_of(series: Series, before: float, after: float, names: Names) -> Member:
    change, words = describe_change(series, before, after), describe_size(series, before, after)
    return Member(series.id, names.title(series), change, words, series.sample)


def commits_between(before: Run, after: Run) -> Commits:
    return Commits(describe_commits(before, after), before.commit, after.commit)


def finding_card(finding: Finding, review: Review, names: Names) -> Card:
    by_id = {each.series.id: each for each in review.regressions if finding in each.findings}
    by_label = {each.series.label: each for each in by_id.values()}
    # Another home may know a series by another id.
    found = (
        (by_id.get(each.series_id) or by_label.get(each.label), each) for each in finding.effects
    )
    sized = [(each.series, effect.size, effect.change) for each, effect in found if each]
    sized = sized or [(each.series, "", 0.0) for each in by_id.values()]
    members = [
        Member(
            series.id,
            names.title(series),
            size,
            describe_size(series, 1, 1 + change),
            series.sample,
        )
        for series, size, change in sized
    ]
    commit = finding.commit
    going_on = "The next run goes on with the search. " if finding.unfinished else ""
    return Card(
        "regression",
        members[0].title,
        finding.summary,
        going_on + _ADVICE_FOR[finding.cause],
        {"Accept": commands.accept(names.argument(series) for series, _, _ in sized)},
        Commits("", None, commit.id) if commit else None,
        members,
        series_anchor(sized[0][0]),
        finding,
    )


def step_card(group: Sequence[tuple[Assessment, Regression]], names: Names) -> Card:
    """For series that got worse in the same run, the worst first."""
    series, regression = group[0][0].series, group[0][1]
    members = [_stepped(each.series, step, names) for each, step in group]
    versions = describe_versions(regression.versions)
    todo = commands.bisect(series, regression.last_good, regression.first_bad)
    if acceptable := [each.series for each, _ in group if not each.broken_bound]:
        advice = "Bisect to find the commit." if todo else "Look at what changed."
        advice += " If the new level is intended, accept it."
        todo["Accept"] = commands.accept(map(names.argument, acceptable))
    else:
        advice = "Fix it, or change the bound in its [metrics] table."
    details = [f"Since {day(regression.first_bad.time)}", versions]
    if (bound := group[0][0].broken_bound) and not regression.bound:
        details.append(f"it must be {bound.describe(series.unit)}")
    return Card(
        "regression",
        members[0].title,
        " · ".join(filter(None, details)),
        advice,
        todo,
        commits_between(regression.last_good, regression.first_bad),
        members,
        series_anchor(series),
    )


def watch_cards(review: Review, names: Names, judged: Collection[str]) -> Iterator[Card]:
    """``judged`` has the ids of the series that the gate has had its say on."""
    measured: Counter[str] = Counter()
    by_run: dict[str, list[tuple[Series, float, float]]] = defaultdict(list)
    for each in review.assessments:
        run_id = each.points.axis.ids[each.points.positions[-1]]
        measured[run_id] += 1
        if each.level and shown_status(each) == "watch" and each.series.id not in judged:
            by_run[run_id].append((each.series, each.level.value, each.latest))
    for run_id, suspects in by_run.items():
        suspects.sort(key=lambda suspect: -severity(*suspect))
        members = [member_of(*suspect, names) for suspect in suspects]
        detail = "Beyond the usual noise in the latest run."
        advice = "It is a regression if it lasts. If the machine was busy, exclude the run."
        if len(suspects) >= max(_FEWEST_FOR_THE_MACHINE, measured[run_id] / 2):
            series = suspects[0][0]
            worse = comparative(series.name, series.metric, series.unit, worse=True)
            detail = (
                f"{len(suspects):,} of {count(measured[run_id], 'series')} were {worse} in one "
                "run, which points to the machine or to something that they share."
            )
        exclude = {"Exclude": commands.exclude(review.runs[run_id])}
        anchor = series_anchor(suspects[0][0])
        yield Card("watch", members[0].title, detail, advice, exclude, None, members, anchor)


def _stepped(series: Series, regression: Regression, names: Names) -> Member:
    if not regression.bound:
        return member_of(series, regression.baseline, regression.value, names)
    return Member(series.id, names.title(series), regression.size(series), sample=series.sample)
