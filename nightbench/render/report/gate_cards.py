"""What the page says after a CI gate: its verdict, its cards, and its word on each series."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from nightbench.history.records import Run
from nightbench.history.review.assessment import Review
from nightbench.history.review.gate import Finding, judge
from nightbench.history.review.gate_record import GateRecord, PairedResult
from nightbench.history.review.run_differences import short_commit
from nightbench.history.review.wording import severity
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.model import Series
from nightbench.render.report import commands
from nightbench.render.report.cards import Card, Commits, Member
from nightbench.render.report.naming import Names
from nightbench.render.report.phrases import series_anchor
from nightbench.render.report.regression_cards import commits_between, member_of

_STATUS_OF = {"ok": "ok", "not confirmed": "ok", "accepted": "ok"}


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
    record = GateRecord.of_run(history.path.parent, run.id)
    judged = judge(history, run.id, rules, record.compared if record else ())
    cards = [*_confirmed(judged.findings, run, names), *_unclear(judged.findings, names)]
    statuses = {
        each.series.id: _STATUS_OF[each.result]
        for each in judged.findings
        if each.result in _STATUS_OF
    }
    verdict, summary = judged.verdict, judged.headline
    if record and record.compared:
        # The history's part is judged anew, since a decision may have changed it.
        paired = [_paired(each, record, run, review, names) for each in record.results]
        cards = [*paired, *cards]
        kinds = {card.kind for card in paired}
        if "regression" in kinds or not judged.passed:
            verdict = "failed"
        elif "inconclusive" in kinds or record.verdict == "inconclusive":
            verdict = "inconclusive"
        elif record.verdict == "failed" and all(each.run_id != run.id for each in review.decisions):
            verdict = "failed"
        if verdict == record.verdict:
            summary = record.headline
    for card in reversed(cards):
        statuses |= {member.series_id: card.kind for member in card.members}
    return GateView(run, verdict, summary, cards, statuses)


def _confirmed(findings: list[Finding], run: Run, names: Names) -> Iterator[Card]:
    by_start: dict[str | None, list[Finding]] = defaultdict(list)
    for each in sorted((each for each in findings if each.result == "regression"), key=_rank):
        by_start[each.last_good.id if each.last_good else None].append(each)
    for group in by_start.values():
        series, good = group[0].series, group[0].last_good
        todo = commands.bisect(series, good, run) if good else {}
        advice = "Fix it, or change the bound in its [metrics] table."
        if any(each.broken_bound is None for each in group):
            advice = "Fix it. If it is intended, accept it and run the gate again."
            todo["Accept"] = commands.accept(run=run)
        members = [_member(each, names) for each in group]
        yield Card(
            "regression",
            members[0].title,
            "The gate measured it a second time, and the repeat agreed",
            advice,
            todo,
            commits_between(good, run) if good else None,
            members,
            series_anchor(series),
        )


def _unclear(findings: list[Finding], names: Names) -> Iterator[Card]:
    unclear = [each for each in findings if each.result in ("inconclusive", "suspect")]
    if members := [_member(each, names) for each in sorted(unclear, key=_rank)]:
        yield Card(
            "inconclusive",
            members[0].title,
            "Too noisy to rule out a change as large as its threshold.",
            "Give it more repeats or a quieter machine, or compare the two commits side by side.",
            {"Compare": "nightbench gate"},
            members=members,
            anchor=series_anchor(min(unclear, key=_rank).series),
        )


def _paired(
    result: PairedResult, record: GateRecord, run: Run, review: Review, names: Names
) -> Card:
    series = _series_of(result, run, review)
    title = names.title(series) if series else f"{result.name} {result.metric}"
    commits = None
    if record.base and run.commit:
        words = f"commits {short_commit(record.base)}..{short_commit(run.commit)}"
        commits = Commits(words, record.base, run.commit)
    is_slower = result.verdict == "slower"
    advice = "Fix it. If it is intended, end a commit's message with this line."
    return Card(
        "regression" if is_slower else "inconclusive",
        title,
        result.detail or "Measured beside its base",
        advice if is_slower else "Give the gate more time or a quieter machine, and run it again.",
        {"Accept": result.trailer} if is_slower and result.trailer else {},
        commits,
        [Member(series.id if series else "", title, result.size)],
        series_anchor(series) if series else "",
    )


def _series_of(result: PairedResult, run: Run, review: Review) -> Series | None:
    for each in review.assessments:
        series = each.series
        is_named = (series.name, series.metric) == (result.name, result.metric)
        if is_named and series.parameters == result.parameters and run.id in each.points.run_ids:
            return series
    return None


def _member(finding: Finding, names: Names) -> Member:
    series = finding.series
    if finding.baseline and not finding.broken_bound:
        return member_of(series, finding.baseline.allowed, finding.values[-1], names)
    return Member(series.id, names.title(series), finding.change, sample=series.sample)


def _rank(finding: Finding) -> float:
    if finding.baseline is None:
        return 0.0
    return -severity(finding.series, finding.baseline.allowed, finding.values[-1])
