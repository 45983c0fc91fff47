"""Queues one message for each nightly run that failed, and for each silence."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from nightbench.formats.messages import count, failure_in_brief
from nightbench.history.review.assessment import Review
from nightbench.history.store.history import History
from nightbench.render.alerts.ledger import Ledger
from nightbench.render.alerts.messages import lines, link_lines
from nightbench.render.report.links import Links
from nightbench.render.report.phrases import moment, revision
from nightbench.render.report.workloads import problems_of
from nightbench.runs import NIGHTLY_JOB

LOOK_BACK = timedelta(days=1)
"""Runs that failed longer than this before alerts were switched on are old news."""
_HOUR = timedelta(hours=1)
_PROBLEMS_LISTED = 8
_PROBLEM_CHARACTERS = 180


@dataclass(frozen=True)
class EndedRun:
    """A run of the nightly job. Only Dagster knows of one that died before its first step."""

    id: str
    time: datetime
    failed: bool


def ended_nightly_runs(review: Review, from_dagster: Sequence[EndedRun]) -> list[EndedRun]:
    """Oldest first. A run failed if either witness says so."""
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
            lines(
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
    return lines(
        f"Nightly run failed: {moment(ended.time)}{where}",
        *(listed or ["No benchmark recorded a failure. The run's log in Dagster says why."]),
        *link_lines(links, run.dagster_run_id if run else ended.id),
    )
