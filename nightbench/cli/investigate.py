"""``nightbench investigate``."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nightbench.cli.history.options import read_review
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import show_document, show_json

if TYPE_CHECKING:
    from nightbench.render.document import Document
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

    Does now what each nightly run does, and goes on where that stopped. Exits with 1 if a
    regression with a cause is open.
    """
    from nightbench.errors import InputError
    from nightbench.history.review.decisions import choose_series
    from nightbench.settings.loading import home_folder, load_settings

    settings, home = load_settings(config), home_folder()
    review = read_review(config)
    if not review.assessments:
        raise InputError(
            "the history is empty", remedy="Measure first, with nightbench run or backfill."
        )
    chosen = frozenset(found.series.id for found in choose_series(review, series or []))
    document, answer = investigate_now(settings, home, chosen or None)
    if as_json:
        show_json(answer)
    else:
        show_document(document)
    raise typer.Exit(1 if answer["findings"] else 0)


def investigate_now(
    settings: "Settings",
    home: Path,
    series_ids: frozenset[str] | None = None,
    commits: Collection[str] | None = None,
) -> tuple["Document", dict[str, Any]]:
    """Investigate, write the report again, and return the answer as a document and as JSON.

    With ``commits``, the document only counts the causes that came with none of them.
    """
    from nightbench.compare.night import investigation
    from nightbench.compare.night.queue import Scope
    from nightbench.history.provenance import testbed_here
    from nightbench.history.review.assessment import assess
    from nightbench.history.rules import rules_of
    from nightbench.history.store.history import History
    from nightbench.render.regressions import night_document, night_json
    from nightbench.render.report.page import report_page, write_report

    scope = Scope(testbed_here(settings.history), series_ids=series_ids)
    night = investigation.investigate(settings, home, scope)
    write_report(home, rules_of(settings), settings.report)
    with History(home) as history:
        review = assess(history, rules_of(settings))
    causes = [
        (cause, regressions)
        for cause, regressions in review.causes
        if series_ids is None or any(found.series.id in series_ids for found in regressions)
    ]
    elsewhere = {
        cause.id
        for cause, regressions in causes
        if commits is not None
        and (cause.commit.id if cause.commit else review.runs[regressions[0].run_id].commit)
        not in commits
    }
    document = night_document(night, causes, report_page(home), elsewhere)
    return document, night_json(night, causes, review)
