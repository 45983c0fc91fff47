"""``nightbench history``."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nightbench.cli.history import decisions, exchange
from nightbench.cli.history.options import read_review
from nightbench.figures import Table
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import show, show_json, show_table

if TYPE_CHECKING:
    from nightbench.history.review.assessment import Review

app = typer.Typer(help="Look at and manage the recorded results.")
app.add_typer(decisions.app)
app.add_typer(exchange.app)

_PatternsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SERIES]...", help="Only these: NAME, NAME:METRIC or an id. * is any text."
    ),
]


@app.command("list")
def list_series(
    patterns: _PatternsArgument = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Show every series, with its latest value and its status."""
    from nightbench.history.review.deciding import choose_series
    from nightbench.history.review.summaries import series_json, series_table

    review = read_review(config)
    chosen = choose_series(review, patterns) if patterns else review.assessments
    if as_json:
        show_json([series_json(each) for each in chosen])
    elif chosen:
        show_table(series_table(chosen))
    else:
        show("There are no results yet. Use `nightbench run` or `nightbench history import`.")


@app.command()
def check(
    output_format: Annotated[
        Literal["text", "markdown", "json"], typer.Option("--format", help="What to print.")
    ] = "text",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what got worse or failed. Exit with 1 on an open regression, not on a failure."""
    from nightbench.compare.night.doubts import with_doubts
    from nightbench.history.review import summaries
    from nightbench.settings.loading import home_folder

    review = with_doubts(read_review(config), home_folder())
    if as_json or output_format == "json":
        show_json(summaries.review_json(review))
    elif output_format == "markdown":
        show("\n\n".join([summaries.review_markdown(review).rstrip(), *_check_notes(review)]))
    else:
        for table in summaries.review_tables(review):
            show_table(table)
        for warning in review.warnings:
            show(f"Warning: {warning}")
        for line in (*_check_notes(review), summaries.review_headline(review)):
            show(line)
    raise typer.Exit(0 if review.passed else 1)


def _check_notes(review: "Review") -> list[str]:
    notes = []
    if any(effect.opens for each in review.findings for effect in each.open_effects):
        notes.append(
            "A finding's size was measured side by side, so it can differ from the change "
            "between two runs' values."
        )
    if review.passed and (review.failing or review.unmatched_failures):
        notes.append(
            "What failed was not checked. This check still exits with 0; "
            "it is `nightbench run` that exits with 1 on a failure."
        )
    return notes


@app.command()
def runs(
    last: Annotated[int, typer.Option(min=1, help="How many of the latest to show.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Show the latest runs."""
    from nightbench.history.store.history import History
    from nightbench.settings.loading import home_folder

    with History(home_folder()) as history:
        latest = history.runs()[-last:]
        decisions = history.decisions()
    excluded = {each.run_id for each in decisions if not each.series_id and not each.undone}
    records = [
        run.model_dump(mode="json", exclude={"machine", "commit_depth", "undeclared"})
        | {"excluded": run.id in excluded}
        for run in latest
    ]
    if as_json:
        show_json(records)
        return
    columns = [
        "id",
        "time",
        "job",
        "status",
        "commit",
        "branch",
        "testbed",
        "feeds_baseline",
        "excluded",
    ]
    rows = [[record[column] for column in columns] for record in records]
    show_table(Table(title="Runs", columns=columns, rows=rows))
