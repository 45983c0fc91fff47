"""Looks for news and posts it: what the sensor and the command both call.

A message waits in ``alerts.json`` until the webhook answers with a 2xx status, and one that is
refused holds up no other. It arrives twice only if the webhook's answer was lost.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from nightbench.history.review.assessment import assess
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.render.addresses import report_url
from nightbench.render.alerts.ledger import Ledger, open_ledger
from nightbench.render.alerts.messages import (
    EndedRun,
    ended_nightly_runs,
    note_failures,
    note_regressions,
    note_silence,
)
from nightbench.render.alerts.webhook import MessageRefusedError, WebhookError, post
from nightbench.render.report.links import Links
from nightbench.settings.tables import AlertsSettings, ReportSettings

# Dagster gives a sensor a minute. What is left waits for the next time.
_POSTING_BUDGET_S = 20.0


@dataclass(frozen=True)
class Delivery:
    sent: int
    waiting: int
    problem: str | None

    def describe(self) -> str:
        if not (self.sent or self.waiting):
            return "No alerts to send."
        kept = f", {self.waiting} kept for the next try" if self.waiting else ""
        return f"Alerts: {self.sent} sent{kept}{f': {self.problem}' if self.problem else ''}."


def send_alerts(
    url: str,
    home: Path,
    rules: Rules,
    settings: AlertsSettings,
    report: ReportSettings,
    *,
    from_dagster: Sequence[EndedRun] = (),
    running: Collection[str] = (),
    now: datetime | None = None,
) -> Delivery:
    """``running`` has the ids of the runs that Dagster is still executing."""
    report = report.model_copy(update={"url": report_url(home, report) or ""})
    now, links = now or datetime.now(UTC), Links.find(home, report)
    with open_ledger(home, now) as ledger:
        with History(home) as history:
            review = assess(history, rules)
            runs = ended_nightly_runs(review, from_dagster)
            note_failures(ledger, history, runs, links)
        note_regressions(ledger, review, links, now, running)
        note_silence(ledger, runs, settings.silence_hours, now)
        ledger.save(home)
        return _deliver(ledger, home, url, settings.timeout_s)


def _deliver(ledger: Ledger, home: Path, url: str, timeout_s: float) -> Delivery:
    deadline = time.monotonic() + _POSTING_BUDGET_S
    sent, problem = 0, None
    for message in list(ledger.waiting):
        if time.monotonic() > deadline:
            break
        try:
            post(url, message, timeout_s)
        except MessageRefusedError as error:
            problem = str(error)
        except WebhookError as error:
            problem = str(error)
            break
        else:
            ledger.waiting.remove(message)
            ledger.save(home)
            sent += 1
    return Delivery(sent, len(ledger.waiting), problem)
