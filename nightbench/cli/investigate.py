"""``nightbench investigate``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cli.history.options import read_review
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import show, show_json, show_table

if TYPE_CHECKING:
    from nightbench.compare.night.agenda import Night
    from nightbench.history.findings import Finding
    from nightbench.settings.loading import Settings

app = typer.Typer()


@app.command()
def investigate(
    series: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SERIES]...", help="Names, patterns or ids. Default: all."),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the commit, library or machine that made your benchmarks slower.

    Does now what each nightly run does, and goes on where that stopped. Exits with 1 if a finding
    is open.
    """
    from nightbench.errors import InputError
    from nightbench.history.review.deciding import choose_series
    from nightbench.settings.loading import home_folder, load_settings

    settings, home = load_settings(config), home_folder()
    review = read_review(config)
    if not review.assessments:
        raise InputError(
            "the history is empty", remedy="Measure first, with nightbench run or backfill."
        )
    chosen = frozenset(each.series.id for each in choose_series(review, series)) if series else None
    night, findings = investigate_now(settings, home, chosen)
    if as_json:
        show_json(investigation_json(night, findings))
    else:
        show_investigation(night, findings, home)
    raise typer.Exit(1 if findings else 0)


def investigate_now(
    settings: "Settings", home: Path, series_ids: frozenset[str] | None = None
) -> tuple["Night", list["Finding"]]:
    """Returns the open findings of these series too, and writes the report again."""
    from nightbench.compare.night import investigating, nights
    from nightbench.history.rules import rules_of
    from nightbench.render.report.writing import write_report

    scope = nights.scope_of(settings, nights.this_testbed(settings), series_ids=series_ids)
    night = investigating.investigate(settings, home, scope)
    write_report(home, rules_of(settings), settings.report)
    return night, nights.open_findings(settings, home, series_ids)


def investigation_json(night: "Night", findings: list["Finding"]) -> dict[str, object]:
    return {
        "format_version": 1,
        "finished": night.is_finished,
        "steps": night.steps,
        "warnings": night.warnings,
        "findings": [each.as_json() for each in findings],
    }


def show_investigation(night: "Night", findings: list["Finding"], home: Path) -> None:
    from nightbench.compare.night.wording import night_summary
    from nightbench.render.report.writing import report_page

    for finding in findings:
        show(finding.summary)
        for effect in finding.open_effects:
            show(f"  {effect.label}: {effect.size}")
        show()
        if explanation := finding.explanation:
            for table in explanation.tables():
                show_table(table)
            if explanation.note:
                show(explanation.note)
    show(night_summary(night, findings))
    show(f"Report: {report_page(home)}")
