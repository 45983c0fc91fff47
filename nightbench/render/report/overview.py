"""The report's first screen, which answers "did anything get worse or break?"."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nightbench.figures import Cell, Table
from nightbench.formats.messages import count, failure_in_brief
from nightbench.history.records import IMPORT_JOB, Event, Run
from nightbench.history.review.assessment import Assessment, Review
from nightbench.metrics import comparative
from nightbench.render.changes import Names, moment, revision
from nightbench.render.document import Block, Document
from nightbench.render.regressions import review_warnings
from nightbench.render.report.cards import (
    Card,
    better_cards,
    cause_card,
    exclude_command,
    run_command,
    shown_status,
    step_card,
    watch_cards,
)
from nightbench.render.report.gate_cards import GateView
from nightbench.render.report.workloads import Asset, Problem, Workload

_MOST_CARDS = 100
_LONGEST_COMMAND = 300


@dataclass(frozen=True)
class Overview:
    headline: str
    run: Run | None
    cards: list[Card]
    notes: list[str]
    warnings: Sequence[str] = ()
    improvements: Sequence[Card] = ()


def build_overview(
    review: Review, workloads: list[Workload], run: Run | None, gate: GateView | None, names: Names
) -> Overview:
    """``run`` is the latest, and ``gate`` is given if that run was a CI gate."""
    if run is None:
        advice = "Measure with nightbench run, or bring results with nightbench history import."
        return Overview("No results yet", None, [], [advice])
    statuses = gate.statuses if gate else {}
    cards = [
        *(gate.cards if gate else []),
        *(cause_card(*found, review, names) for found in review.causes),
        *(step_card(group, review, names) for group in review.steps),
        *watch_cards(review, names, statuses),
        *failure_cards(review, workloads),
    ]
    failed_in_dagster = run.status == "failed" and run.job != IMPORT_JOB
    if run.status == "unfinished":
        cards.append(unfinished_card(run))
    elif failed_in_dagster and not gate and all(card.kind != "failed" for card in cards):
        cards.append(unexplained_card())
    if gate and gate.verdict != "passed" and all(card.kind == "watch" for card in cards):
        cards.append(gate_card(gate.verdict, gate.summary))
    cards.sort(key=lambda card: card.rank)
    current = [found for found in review.assessments if not found.retired]
    notes = list(_notes(current, statuses))
    if gate:
        if all(card.detail != gate.summary for card in cards):
            notes.insert(0, gate.summary)
        return Overview(_gate_headline(gate, run), run, cards, notes, review_warnings(review))
    headline = _headline(cards, current, review, run)
    improvements = list(better_cards(review, run, names))
    return Overview(headline, run, cards, notes, review_warnings(review), improvements)


def run_marks(runs: list[Run], review: Review, gate: GateView | None) -> list[tuple[Run, str]]:
    """Return each of the latest runs, with the word for its mark."""
    since: dict[str, float] = {}
    for regression in review.regressions:
        first_bad = review.runs[regression.run_id]
        start = first_bad.time.timestamp()
        since[first_bad.testbed] = min(start, since.get(first_bad.testbed, start))
    marks = []
    for run in runs:
        mark: str = "finished" if run.status == "passed" else run.status
        in_regression = run.time.timestamp() >= since.get(run.testbed, float("inf"))
        if gate and run is runs[-1] and gate.verdict != "passed":
            mark = gate.verdict
        elif mark == "finished" and run.feeds_baseline and in_regression:
            mark = "regression"
        marks.append((run, mark))
    return marks


def _gate_headline(gate: GateView, run: Run) -> str:
    if run.status == "unfinished":
        return "The CI gate did not finish"
    if gate.verdict == "passed":
        return "The CI gate would now pass" if run.status == "failed" else "The CI gate passed"
    return "The CI gate failed" if gate.verdict == "failed" else "The CI gate was inconclusive"


def _headline(cards: list[Card], current: list[Assessment], review: Review, run: Run) -> str:
    # Both are counted as `history check` and Dagster do, though several may share a card.
    counts = {"regression": len(review.regressions), "failure": len(review.failures)}
    troubles = [count(number, noun) for noun, number in counts.items() if number]
    if not review.failures and any(card.kind == "failed" for card in cards):
        troubles.append("an unfinished run" if run.status == "unfinished" else "a failed run")
    if troubles:
        return " and ".join(troubles).capitalize()
    if review.suspected:
        return "Nothing broke; a slowdown is not ruled out"
    if watched := sum(len(card.members) for card in cards if card.kind == "watch"):
        return f"Nothing broke; {count(watched, 'result')} to watch"
    words = {
        comparative(one.name, one.metric, one.unit, worse=True)
        for one in (found.series for found in current)
    }
    worse = "worse" if "worse" in words else "slower"
    if any(found.open for found in current):
        return f"Nothing broke; only muted series got {worse}"
    unjudged = sum(found.level is None and not found.is_compared for found in current)
    if unjudged == len(current):
        return "Nothing broke; no baseline yet"
    if unjudged:
        return f"Nothing broke; no baseline yet for {unjudged:,} of {count(len(current), 'series')}"
    if review.too_noisy:
        return f"Nothing broke; {count(len(review.too_noisy), 'series')} too noisy to judge"
    if any(found.accepted for found in current):
        return "Nothing broke; no regression is open"
    return f"Nothing got {worse} or broke"


def _notes(current: list[Assessment], of_gate: dict[str, str]) -> Iterator[str]:
    counts = Counter(shown_status(found, of_gate.get(found.series.id)) for found in current)
    counts["accepted"] = sum(bool(found.accepted) for found in current)
    parts = [
        f"{counts[status]:,} series {one if counts[status] == 1 else many}"
        for status, one, many in [
            ("ok", "is steady", "are steady"),
            ("noisy", "is too noisy to judge", "are too noisy to judge"),
            ("new", "needs more runs for a baseline", "need more runs for a baseline"),
            ("muted", "is muted", "are muted"),
            ("accepted", "has an accepted change", "have an accepted change"),
        ]
        if counts[status]
    ]
    if parts:
        yield f"{'; '.join(parts)}."
    if samples := sum(found.series.sample for found in current):
        share = "All results" if samples == len(current) else f"{samples:,} of the series"
        yield f"{share} come from generated sample data. Name your own in nightbench.toml."


def failure_cards(review: Review, workloads: list[Workload]) -> Iterator[Card]:
    standing = [*(found.failures[-1] for found in review.failing), *review.unmatched_failures]
    for workload in workloads:
        assets = [_with_members_not_run(asset, standing) for asset in workload.assets]
        troubled = [asset for asset in assets if asset.problems]
        again = {"Run": run_command(workload.name)}
        # One broken input is one failure, however many assets were skipped for it.
        for asset in [asset for asset in troubled if not asset.skipped] or troubled:
            what = "the input or setting" if asset.latest.bad_input else "it"
            for problem in asset.problems:
                advice, detail = f"Fix {what}, and run it again.", failure_in_brief(problem.message)
                yield Card("failed", problem.subject, detail, advice, again, anchor=asset.anchor)
    # Imported results belong to no workload, so only the review knows of their failures.
    imported = {
        event.name: event.message
        for event in standing
        if review.runs[event.run_id].job == IMPORT_JOB
    }
    for subject, message in imported.items():
        advice = "Fix it, and add its next result to the history."
        yield Card("failed", subject, failure_in_brief(message), advice)


def _with_members_not_run(asset: Asset, standing: list[Event]) -> Asset:
    """A run of part of a suite says nothing of the other members' failures."""
    if not asset.latest.is_partial:
        return asset
    earlier = [
        Problem(event.name, event.message)
        for event in standing
        if event.asset == asset.latest.name and event.run_id != asset.latest.run_id
    ]
    return replace(asset, problems=list(dict.fromkeys([*asset.problems, *earlier])))


def unfinished_card(run: Run) -> Card:
    return Card(
        "failed",
        "The last run did not finish",
        "It was stopped, or is still going. Some of the results below may be older.",
        "Wait for it, or run it again. To put it aside, exclude it.",
        {"Exclude": exclude_command(run)},
    )


def gate_card(verdict: str, summary: str) -> Card:
    """Return the card of a gate that did not pass, though no series or benchmark is to blame."""
    if verdict == "failed":
        return Card("failed", "The gate", summary, "Fix that, and run the gate again.")
    advice = "Give it a base to compare with, or more runs of the baseline branch."
    return Card("inconclusive", "The gate", summary, advice)


def unexplained_card() -> Card:
    detail = "No benchmark recorded a failure."
    return Card("failed", "The last run failed", detail, "Its log in Dagster says why.")


def summary_document(overview: Overview) -> Document:
    blocks: list[Block] = []
    run = overview.run
    parts = [f"Last run {moment(run.time)}", revision(run)] if run else ["No run yet"]
    cards = [*overview.cards, *overview.improvements]
    rows: list[list[Cell]] = [
        [
            card.badge,
            card.title + " (sample data)" * card.sample,
            card.size,
            card.explanation,
            _next_step(card),
        ]
        for card in cards[:_MOST_CARDS]
    ]
    if rows:
        columns = ["status", "what", "change", "detail", "next"]
        blocks.append(Table(title="", columns=columns, rows=rows))
    if left_out := len(cards) - len(rows):
        blocks.append(f"The report lists {left_out:,} more.")
    notes = [*overview.notes, *(f"Warning: {warning}" for warning in overview.warnings)]
    return Document(overview.headline, " · ".join(filter(None, parts)), [*blocks, *notes])


def _next_step(card: Card) -> str:
    commands = [line for line in card.commands.values() if len(line) <= _LONGEST_COMMAND]
    return " · ".join([card.advice, *commands])
