"""Queues one message for each cause of regressions when it is new, and one when it is over."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime

from nightbench.formats.messages import and_more, shortened
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.review.wording import describe_change
from nightbench.render.alerts.ledger import Announced, Ledger
from nightbench.render.alerts.messages import lines, link_lines
from nightbench.render.report.cards import Card, Member
from nightbench.render.report.links import Links
from nightbench.render.report.naming import Names
from nightbench.render.report.regression_cards import finding_card, step_card

_SERIES_LISTED = 8
_TITLE_CHARACTERS = 150


def note_regressions(
    ledger: Ledger, review: Review, links: Links, now: datetime, running: Collection[str] = ()
) -> None:
    """``running`` has the ids of the runs that may yet find the cause of what they measured."""
    by_id = {each.series.id: each for each in review.assessments}
    _note_closed(ledger, by_id)
    told = {cause for causes in ledger.causes.values() for cause in causes}
    # A release that kept no causes announced these.
    told_as_series = ledger.open_regressions.keys() - ledger.causes.keys()
    for cause, card, dagster_run_id in _causes(review):
        ids = [member.series_id for member in card.members]
        if any(by_id[each].points.run_ids[-1] in running for each in ids):
            continue
        if cause not in told and (card.cause or not told_as_series.issuperset(ids)):
            ledger.waiting.append(_opened(card, links, dagster_run_id))
        for member in card.members:
            ledger.open_regressions.setdefault(member.series_id, Announced(_title(member), now))
            if cause not in ledger.causes.setdefault(member.series_id, []):
                ledger.causes[member.series_id].append(cause)


def _causes(review: Review) -> Iterator[tuple[str, Card, str | None]]:
    """A name that lasts, the card, and the Dagster run that first showed it."""
    names = Names(each.series for each in review.assessments)
    for finding in review.findings:
        run = review.runs.get(finding.effects[0].run_id)
        card = finding_card(finding, review, names)
        yield f"{finding.cause} {finding.id}", card, run.dagster_run_id if run else None
    for group in review.steps:
        assessment, regression = group[0]
        name = f"step {assessment.series.testbed} {regression.first_bad.id}"
        yield name, step_card(group, names), regression.first_bad.dagster_run_id


def _opened(card: Card, links: Links, dagster_run_id: str | None) -> str:
    first, *others = card.members
    listed = [f"• {_title(member)}: {_size(member)}" for member in others[:_SERIES_LISTED]]
    address = card.commits and links.commits(card.commits.before, card.commits.after)
    return lines(
        f"Regression opened: {_title(first)}{and_more(len(others))}",
        _size(first),
        card.explanation,
        *listed,
        and_more(len(others) - len(listed)).lstrip(),
        f"Commits: {address}" if address else "",
        *link_lines(links, dagster_run_id),
    )


def _note_closed(ledger: Ledger, by_id: dict[str, Assessment]) -> None:
    """Series that were announced together close together, with the last of them."""
    together: dict[str, list[str]] = defaultdict(list)
    for series_id in ledger.open_regressions:
        together[ledger.causes.get(series_id, [series_id])[-1]].append(series_id)
    for ids in together.values():
        # A muted series says nothing, either way, until the mute ends.
        if any(each in by_id and by_id[each].status in ("regression", "muted") for each in ids):
            continue
        title, announced = ledger.open_regressions[ids[0]]
        why = _why_closed(by_id.get(ids[0]), announced)
        ledger.waiting.append(lines(f"Regression closed: {title}{and_more(len(ids) - 1)}", why))
        for series_id in ids:
            del ledger.open_regressions[series_id]
            ledger.causes.pop(series_id, None)


def _why_closed(assessment: Assessment | None, announced: datetime) -> str:
    if assessment is None or assessment.retired:
        return "The series is no longer measured."
    points = assessment.points
    if assessment.accepted and assessment.accepted[-1].time > announced:
        return f"The new level was accepted: {assessment.accepted[-1].reason}"
    if assessment.baseline is None or not points.in_baseline.any():
        return "It was fixed, or its runs were excluded. The series has no baseline now."
    latest = float(points.values[points.in_baseline][-1])
    change = describe_change(assessment.series, assessment.baseline, latest)
    return f"Against the baseline, the latest value is {change}."


def _title(member: Member) -> str:
    return shortened(member.title, _TITLE_CHARACTERS) + " (sample data)" * member.sample


def _size(member: Member) -> str:
    return ", ".join(filter(None, [member.words, member.change]))
