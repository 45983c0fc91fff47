"""What the report shows after a run of ``ci_gate``: its cards, and its word on each series."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nightbench.compare.ci_gate import comparison_of_run
from nightbench.compare.limits import METHOD
from nightbench.history.records import Run
from nightbench.history.review.assessment import Review
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.model import Comparison, Result, Series
from nightbench.render.changes import Names, series_anchor, short_commit
from nightbench.render.comparison import cause, change_text, headline, notes_of, trailer_for
from nightbench.render.report.cards import (
    Card,
    Commits,
    Member,
    accept_command,
    member_between,
)


@dataclass(frozen=True)
class GateView:
    run: Run
    verdict: str
    """``passed``, ``failed`` or ``inconclusive``."""
    summary: str
    cards: list[Card]
    statuses: dict[str, str]
    """By the series' id."""


def view_gate(history: History, review: Review, run: Run, rules: Rules, names: Names) -> GateView:
    comparison = comparison_of_run(history, run.id, rules)
    known = {
        _key(found.series): found.series
        for found in review.assessments
        if run.id in found.points.run_ids
    }
    cards = list(_cards(comparison, run, known, names))
    statuses = {
        known[_key(result.series)].id: "ok"
        for result in comparison.results
        if _key(result.series) in known
        and (result.accepted or result.verdict in ("no difference shown", "faster"))
    }
    for card in reversed(cards):
        statuses |= {member.series_id: card.kind for member in card.members}
    return GateView(run, comparison.verdict, headline(comparison), cards, statuses)


def _cards(
    comparison: Comparison, run: Run, known: dict[object, Series], names: Names
) -> Iterator[Card]:
    """Yield one card for the series that share a verdict, a cause and a range of commits."""
    groups = defaultdict(list)
    for result in comparison.unaccepted("slower", "failed", "inconclusive"):
        if result.series.metric:  # A benchmark that gave no value has a card as a failure.
            is_paired = comparison.base and result.method != METHOD
            since = comparison.base.id if comparison.base and is_paired else result.last_good_commit
            groups[result.verdict, since, cause(result)].append(result)
    for (verdict, since, where), results in groups.items():
        results.sort(key=lambda result: -result.slowdown.estimate if result.change else 0)
        worst = results[0]
        members = [_member(result, known.get(_key(result.series)), names) for result in results]
        detail = (
            "Measured beside its base" if worst.method != METHOD else "Past the history's limit"
        )
        todo = {}
        if verdict == "inconclusive":
            detail = " ".join(notes_of(worst)) or "A slowdown is not ruled out"
            advice = "Give the gate more time or a quieter machine, and run it again."
        elif verdict == "failed":
            advice = "Fix it, or change the bound in its [metrics] table."
        elif worst.method == METHOD:
            advice = "Fix it. If it is intended, accept it and run the gate again."
            todo["Accept"] = accept_command(run=run)
        else:
            advice = "Fix it. If it is intended, end a commit's message with this line."
            todo["Accept"] = trailer_for(worst, comparison)
        commits = None
        if since and run.commit:
            words = f"commits {short_commit(since)}..{short_commit(run.commit)}"
            commits = Commits(words, since, run.commit, run)
        series = known.get(_key(worst.series))
        yield Card(
            "inconclusive" if verdict == "inconclusive" else "regression",
            members[0].title,
            where or detail,
            advice,
            todo,
            commits,
            members,
            series_anchor(series) if series else "",
        )


def _member(result: Result, series: Series | None, names: Names) -> Member:
    base, head = result.medians
    if series and base is not None and head is not None and not result.message:
        member = member_between(series, base, head, names)
        if result.method == METHOD or result.ratio is None:
            return member
        # The gate judged the ratio of its rounds, which is not quite that of their medians.
        ratio = result.ratio[1]
        member = member_between(series, base, base * ratio, names)
        return replace(member, change=change_text(result), fraction=ratio - 1, compared=True)
    title = names.title(series) if series else f"{result.label} {result.series.metric}"
    return Member(series.id if series else "", title, result.message or change_text(result))


def _key(series: Series) -> object:
    return series.name, series.metric, repr(sorted(series.parameters.items()))
