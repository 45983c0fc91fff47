"""Queues a message when a regression opens or closes, a nightly run fails, or none has run."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from nightbench.formats.messages import and_more, count, failure_in_brief, shortened
from nightbench.history.review.assessment import Assessment, Review
from nightbench.history.store.history import History
from nightbench.render.alerts.ledger import Announced, Ledger
from nightbench.render.changes import Names, describe_change, moment, revision
from nightbench.render.report.cards import Card, Member, cause_card, step_card
from nightbench.render.report.links import Links
from nightbench.render.report.workloads import problems_of
from nightbench.runs import NIGHTLY_JOB

_SERIES_LISTED = 8
_TITLE_CHARACTERS = 150
LOOK_BACK = timedelta(days=1)
"""Runs that failed longer than this before alerts were switched on are old news."""
_HOUR = timedelta(hours=1)
_PROBLEMS_LISTED = 8
_PROBLEM_CHARACTERS = 180


def note_regressions(
    ledger: Ledger, review: Review, links: Links, now: datetime, running: Collection[str] = ()
) -> None:
    """``running`` has the ids of the runs that may yet find the cause of what they measured."""
    by_id = {found.series.id: found for found in review.assessments}
    _note_closed(ledger, by_id)
    told = {cause for causes in ledger.causes.values() for cause in causes}
    # A release that kept no causes announced these.
    told_as_series = ledger.open_regressions.keys() - ledger.causes.keys()
    for cause, card, dagster_run_id in _causes(review):
        ids = [member.series_id for member in card.members]
        if any(by_id[key].points.run_ids[-1] in running for key in ids):
            continue
        if cause not in told and (card.cause or not told_as_series.issuperset(ids)):
            ledger.waiting.append(_opened(card, links, dagster_run_id))
        for member in card.members:
            ledger.open_regressions.setdefault(member.series_id, Announced(_title(member), now))
            if cause not in ledger.causes.setdefault(member.series_id, []):
                ledger.causes[member.series_id].append(cause)


def _causes(review: Review) -> Iterator[tuple[str, Card, str | None]]:
    """Yield a lasting name for each card, the card, and the Dagster run that first showed it."""
    names = Names(found.series for found in review.assessments)
    for cause, regressions in review.causes:
        run, card = (
            review.runs[regressions[0].run_id],
            cause_card(cause, regressions, review, names),
        )
        yield f"{cause.kind} {cause.id}", card, run.dagster_run_id
    for group in review.steps:
        run, card = review.runs[group[0].run_id], step_card(group, review, names)
        yield f"step {group[0].series.testbed} {run.id}", card, run.dagster_run_id


def _opened(card: Card, links: Links, dagster_run_id: str | None) -> str:
    first, *others = card.members
    listed = [f"• {_title(member)}: {_size(member)}" for member in others[:_SERIES_LISTED]]
    address = card.commits and links.commits(
        card.commits.before, card.commits.after, card.commits.run
    )
    return _lines(
        f"Regression opened: {_title(first)}{and_more(len(others))}",
        _size(first),
        card.explanation,
        *listed,
        and_more(len(others) - len(listed)).lstrip(),
        f"Commits: {address}" if address else "",
        *_link_lines(links, dagster_run_id),
    )


def _note_closed(ledger: Ledger, by_id: dict[str, Assessment]) -> None:
    """Series that were announced together close together, with the last of them."""
    together: dict[str, list[str]] = defaultdict(list)
    for series_id in ledger.open_regressions:
        together[ledger.causes.get(series_id, [series_id])[-1]].append(series_id)
    for ids in together.values():
        # A muted series says nothing, either way, until the mute ends.
        if any(key in by_id and by_id[key].status in ("regression", "muted") for key in ids):
            continue
        title, announced = ledger.open_regressions[ids[0]]
        why = _why_closed(by_id.get(ids[0]), announced)
        ledger.waiting.append(_lines(f"Regression closed: {title}{and_more(len(ids) - 1)}", why))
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


@dataclass(frozen=True)
class EndedRun:
    """A run of the nightly job. Only Dagster knows of one that died before its first step."""

    id: str
    time: datetime
    failed: bool


def ended_nightly_runs(review: Review, from_dagster: Sequence[EndedRun]) -> list[EndedRun]:
    """Return them oldest first. A run failed if either the history or Dagster says so."""
    ended = {
        run.id: EndedRun(run.id, run.time, run.status == "failed")
        for run in review.runs.values()
        if run.job == NIGHTLY_JOB and run.status != "unfinished"
    }
    ended |= {run.id: run for run in from_dagster if run.failed or run.id not in ended}
    return sorted(ended.values(), key=lambda run: run.time)


def note_failures(ledger: Ledger, history: History, runs: Sequence[EndedRun], links: Links) -> None:
    for run in runs:
        is_recent = run.time >= ledger.watching_since - LOOK_BACK
        if run.failed and is_recent and run.id not in ledger.failed_runs:
            ledger.failed_runs.append(run.id)
            ledger.waiting.append(_describe_failure(history, run, links))


def note_silence(ledger: Ledger, runs: Sequence[EndedRun], hours: float, now: datetime) -> None:
    since = runs[-1].time if runs else ledger.watching_since
    already_told = ledger.silence_announced is not None and since <= ledger.silence_announced
    if hours and now - since > timedelta(hours=hours) and not already_told:
        ledger.silence_announced = now
        ledger.waiting.append(
            _lines(
                f"No nightly run has finished for {count(int((now - since) / _HOUR), 'hour')}",
                f"The last one began {moment(since)}." if runs else "None has finished yet.",
                "Check that the nightly schedule is on, and that no run is stuck.",
            )
        )


def _describe_failure(history: History, ended: EndedRun, links: Links) -> str:
    problems = [problem for entry in history.entries(ended.id) for problem in problems_of(entry)]
    listed = [
        f"• {problem.subject}: {failure_in_brief(problem.message, _PROBLEM_CHARACTERS)}"
        for problem in problems[:_PROBLEMS_LISTED]
    ]
    if len(problems) > len(listed):
        listed.append(f"and {len(problems) - len(listed)} more")
    run = history.run(ended.id)
    where = f" ({revision(run)})" if run and revision(run) else ""
    return _lines(
        f"Nightly run failed: {moment(ended.time)}{where}",
        *(listed or ["No benchmark recorded a failure. The run's log in Dagster says why."]),
        *_link_lines(links, run.dagster_run_id if run else ended.id),
    )


def _lines(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def _link_lines(links: Links, dagster_run_id: str | None) -> list[str]:
    named = {"Run": links.run(dagster_run_id), "Report": links.settings.url}
    return [f"{name}: {address}" for name, address in named.items() if address]
