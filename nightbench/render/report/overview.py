"""The answer to "did anything get worse or break?"."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nightbench.formats.messages import count
from nightbench.history.records import IMPORT_JOB, Run
from nightbench.history.review.assessment import Assessment, Review
from nightbench.metrics import comparative
from nightbench.render.report.cards import Card
from nightbench.render.report.failure_cards import (
    failure_cards,
    gate_card,
    unexplained_card,
    unfinished_card,
)
from nightbench.render.report.gate_cards import GateView
from nightbench.render.report.naming import Names
from nightbench.render.report.regression_cards import finding_card, step_card, watch_cards
from nightbench.render.report.series_status import shown_status
from nightbench.render.report.workloads import Workload


@dataclass(frozen=True)
class Overview:
    headline: str
    run: Run | None
    cards: list[Card]
    notes: list[str]
    warnings: Sequence[str] = ()

    def number_of(self, kind: str) -> int:
        return sum(card.kind == kind for card in self.cards)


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
        *(finding_card(finding, review, names) for finding in review.findings),
        *(step_card(group, names) for group in review.steps),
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
    current = [each for each in review.assessments if not each.retired]
    notes = list(_notes(current, statuses))
    if gate:
        if all(card.detail != gate.summary for card in cards):
            notes.insert(0, gate.summary)
        return Overview(_gate_headline(gate, run), run, cards, notes, review.warnings)
    return Overview(
        _headline(cards, current, review.is_in_doubt), run, cards, notes, review.warnings
    )


def run_marks(runs: list[Run], review: Review, gate: GateView | None) -> list[tuple[Run, str]]:
    """Each of the latest runs, with the word for its mark."""
    since: dict[str, float] = {}
    for each in review.regressions:
        first_bad = each.regressions[0].first_bad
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


def _headline(cards: list[Card], current: list[Assessment], is_in_doubt: bool) -> str:
    counts: Counter[str] = Counter(card.kind for card in cards)
    troubles = [
        count(counts[kind], noun)
        for kind, noun in [("regression", "regression"), ("failed", "failure")]
        if counts[kind]
    ]
    if troubles:
        return " and ".join(troubles)
    if is_in_doubt:
        return "Nothing broke; a slowdown is not ruled out"
    if watched := sum(len(card.members) for card in cards if card.kind == "watch"):
        return f"Nothing broke; {count(watched, 'result')} to watch"
    words = {
        comparative(one.name, one.metric, one.unit, worse=True)
        for one in (each.series for each in current)
    }
    worse = "worse" if "worse" in words else "slower"
    if any(each.regressions for each in current):
        return f"Nothing broke; only muted series got {worse}"
    unjudged = sum(each.level is None for each in current)
    if unjudged == len(current):
        return "Nothing broke; no baseline yet"
    if unjudged:
        return f"Nothing broke; no baseline yet for {unjudged:,} of {count(len(current), 'series')}"
    return f"Nothing got {worse} or broke"


def _notes(current: list[Assessment], of_gate: dict[str, str]) -> Iterator[str]:
    counts = Counter(shown_status(each, of_gate.get(each.series.id)) for each in current)
    counts["accepted"] = sum(bool(each.accepted) for each in current)
    parts = [
        f"{counts[status]:,} series {one if counts[status] == 1 else many}"
        for status, one, many in [
            ("ok", "is steady", "are steady"),
            ("new", "needs more runs for a baseline", "need more runs for a baseline"),
            ("muted", "is muted", "are muted"),
            ("accepted", "has an accepted change", "have an accepted change"),
        ]
        if counts[status]
    ]
    if parts:
        yield f"{'; '.join(parts)}."
    if samples := sum(each.series.sample for each in current):
        share = "All results" if samples == len(current) else f"{samples:,} of the series"
        yield f"{share} come from generated sample data. Name your own in nightbench.toml."
