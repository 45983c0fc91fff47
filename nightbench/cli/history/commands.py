"""``nightbench history``."""

from typing import Annotated

import typer

from nightbench.cli.history import decisions, exchange
from nightbench.cli.history.options import read_review
from nightbench.figures import Table
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.output import FormatOption, print_result
from nightbench.render.terminal import show, show_json, show_table

app = typer.Typer(help="Look at and manage the recorded results.")
app.add_typer(decisions.app)
app.add_typer(exchange.app)

_PatternsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SERIES]...", help="Only these: NAME, NAME:METRIC or an id. * is any text."
    ),
]
_EMPTY = "There are no results yet. Use `nightbench run` or `nightbench history import`."


@app.command("list")
def list_series(
    patterns: _PatternsArgument = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Show every series, with its latest value and its status."""
    from nightbench.render.regressions import series_json, series_table

    review = read_review(config, patterns or ())
    chosen = review.assessments
    if as_json:
        show_json([series_json(review, assessment) for assessment in chosen])
    elif chosen:
        show_table(series_table(chosen))
    else:
        show(_EMPTY)


@app.command()
def check(
    output: FormatOption = "text",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what got worse or failed. Exit with 1 on an open regression or a failing benchmark."""
    from nightbench.render.regressions import review_document, review_json

    review = read_review(config)
    print_result("json" if as_json else output, review_document(review), review_json(review))
    raise typer.Exit(0 if review.passed else 1)


@app.command()
def runs(
    last: Annotated[int, typer.Option(min=1, help="How many of the latest to show.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Show the latest runs."""
    from nightbench.history.store.history import History
    from nightbench.render.changes import short_commit
    from nightbench.settings.loading import home_folder

    with History(home_folder()) as history:
        latest = history.runs()[-last:]
        decisions = history.decisions()
    excluded = {found.run_id for found in decisions if not found.series_id and not found.undone}
    records = [
        run.model_dump(mode="json", exclude={"machine", "commit_depth", "undeclared"})
        | {"excluded": run.id in excluded}
        for run in latest
    ]
    if as_json:
        show_json(records)
        return
    if not records:
        show(_EMPTY)
        return
    for record, run in zip(records, latest, strict=True):
        record |= {"time": f"{run.time:%Y-%m-%d %H:%M}", "commit": short_commit(run.commit or "")}
        record["in baseline"] = run.feeds_baseline and not record["excluded"]
    columns = ["id", "time", "job", "status", "commit", "branch", "testbed"]
    columns += ["in baseline", "excluded"]
    rows = [[record[column] for column in columns] for record in records]
    show_table(Table(title="Runs", columns=columns, rows=rows))
