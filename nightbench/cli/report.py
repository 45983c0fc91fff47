"""``nightbench report``."""

import webbrowser
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from nightbench.errors import InputError, NightbenchError
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import show, show_json

app = typer.Typer()


@app.command()
def report(
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="Also write it here: a .html file, a .md summary, or a folder for index.html.",
        ),
    ] = None,
    open_page: Annotated[bool, typer.Option("--open", help="Show it in your browser.")] = False,
    alerts: Annotated[
        bool,
        typer.Option("--send-alerts", help="Post new alerts, as the sensor does under a daemon."),
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the report from the history, and say what got worse or broke."""
    from nightbench.history.rules import rules_of
    from nightbench.render.alerts.sending import send_alerts
    from nightbench.render.alerts.webhook import URL_VARIABLE, webhook_url
    from nightbench.render.report.page import copy_report, report_page, write_report
    from nightbench.settings.loading import home_folder, load_settings

    settings, home = load_settings(config), home_folder()
    url = webhook_url() if alerts and settings.alerts.enabled else None
    if alerts and url is None:
        raise InputError(
            "alerts are switched off",
            remedy=f"Set {URL_VARIABLE}, and leave `enabled = false` out of [alerts].",
        )
    rules = rules_of(settings)
    written = write_report(home, rules, settings.report)
    page = copy_report(written, output) if output else report_page(home)
    delivery = send_alerts(url, home, rules, settings.alerts, settings.report) if url else None
    overview = written.overview
    if as_json:
        findings, improvements = (
            [
                {
                    "kind": card.kind,
                    "subject": card.subject,
                    "change": card.size,
                    "detail": card.explanation,
                    "series": [member.series_id for member in card.members],
                    "next": card.advice,
                    "commands": list(card.commands.values()),
                }
                for card in cards
            ]
            for cards in (overview.cards, overview.improvements)
        )
        result = {"path": str(page), "headline": overview.headline, "findings": findings}
        result["improvements"] = improvements
        show_json({**result, "alerts": asdict(delivery) if delivery else None})
    else:
        show(f"{overview.headline}.")
        for card in [*overview.cards, *overview.improvements]:
            show(f"  {card.badge}: {card.title}: {card.size or card.detail}")
            if card.cause:
                show(f"    {card.detail}")
            elif card.kind == "better":
                show(f"    {card.explanation}")
        if delivery:
            show(delivery.describe())
        show(f"Report: {page}")
    if open_page:
        webbrowser.open(page.as_uri())
    if delivery and delivery.problem:
        raise NightbenchError(
            delivery.problem, remedy=f"Check {URL_VARIABLE}. The alerts are kept for the next try."
        )
