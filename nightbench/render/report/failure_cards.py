"""A card for each failure that still stands."""

from collections.abc import Iterator
from dataclasses import replace

from nightbench.formats.messages import failure_in_brief
from nightbench.history.records import IMPORT_JOB, Event, Run
from nightbench.history.review.assessment import Review
from nightbench.render.report import commands
from nightbench.render.report.cards import Card
from nightbench.render.report.workloads import Asset, Problem, Workload


def failure_cards(review: Review, workloads: list[Workload]) -> Iterator[Card]:
    standing = [*(each.failures[-1] for each in review.failing), *review.unmatched_failures]
    for workload in workloads:
        assets = [_with_members_not_run(asset, standing) for asset in workload.assets]
        troubled = [asset for asset in assets if asset.problems]
        again = {"Run": commands.run_again(workload.name)}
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
        {"Exclude": commands.exclude(run)},
    )


def gate_card(verdict: str, summary: str) -> Card:
    """For a gate that did not pass, though no series or benchmark is to blame."""
    if verdict == "failed":
        return Card("failed", "The gate", summary, "Fix that, and run the gate again.")
    advice = "Give it a base to compare with, or more runs of the baseline branch."
    return Card("inconclusive", "The gate", summary, advice)


def unexplained_card() -> Card:
    detail = "No benchmark recorded a failure."
    return Card("failed", "The last run failed", detail, "Its log in Dagster says why.")
