"""``nightbench history accept``, ``exclude``, ``mute`` and ``decisions``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cli.history.options import parse_time, read_review, refresh_report
from nightbench.errors import InputError
from nightbench.figures import Table
from nightbench.formats.units import format_quantity
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import show, show_json, show_table

if TYPE_CHECKING:
    from nightbench.history.records import Decision
    from nightbench.history.store.series_index import StoredSeries
    from nightbench.model import Series

app = typer.Typer()

_SERIES_HELP = "NAME, NAME:METRIC or an id from `history list`. * is any text."
_Reason = Annotated[str, typer.Option("--reason", "-m", help="Why. It is kept with the decision.")]
_Undo = Annotated[bool, typer.Option("--undo", help="Take the decision back.")]


@app.command()
def accept(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SERIES]...", help=f"{_SERIES_HELP} Default: all with a regression."
        ),
    ] = None,
    run: Annotated[
        str | None, typer.Option(help="The run whose values to accept. Default: the latest.")
    ] = None,
    reason: _Reason = "",
    undo: _Undo = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a worse level the new baseline."""
    from nightbench.history.review.acceptance import acceptances
    from nightbench.history.review.decisions import undoings

    review = read_review(config)
    if undo and not patterns:
        raise InputError("--undo needs a series or a decision's id", remedy="Name one.")
    if undo:
        _keep(undoings(review, "accept", patterns or []), config, as_json)
    elif (accepted := acceptances(review, patterns or [], run, reason)) or as_json:
        _keep(accepted, config, as_json)
    elif any(found.broken_bound for found in review.with_verdict("regression")):
        show("Nothing to accept. To allow a value past at_least or at_most, change that setting.")
    else:
        show("Nothing to accept: no such series is worse than its baseline.")


@app.command()
def exclude(
    run: Annotated[str, typer.Argument(help="An id from `history runs`, a commit, or latest.")],
    series: Annotated[
        list[str] | None, typer.Option(help=f"Only this part of the run: {_SERIES_HELP}")
    ] = None,
    reason: _Reason = "",
    undo: _Undo = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep a bad run out of baselines and alarms. Its values stay in the history."""
    from nightbench.history.review.decisions import exclusions, undoings

    review = read_review(config)
    if undo and series:
        raise InputError("--undo takes no --series", remedy="Give the decision's id as the run.")
    if undo:
        _keep(undoings(review, "exclude", [run]), config, as_json)
    else:
        _keep(exclusions(review, run, series or [], reason), config, as_json)


@app.command()
def mute(
    patterns: Annotated[list[str], typer.Argument(metavar="SERIES...", help=_SERIES_HELP)],
    until: Annotated[str | None, typer.Option(metavar="DATE", help="When it ends, in UTC.")] = None,
    reason: _Reason = "",
    undo: _Undo = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Silence a series until a date."""
    from nightbench.history.review.decisions import mutes, undoings

    review = read_review(config)
    if undo:
        _keep(undoings(review, "mute", patterns), config, as_json)
    elif until is None:
        raise InputError("a mute needs an end", remedy="Add --until 2027-03-31.")
    else:
        _keep(mutes(review, patterns, parse_time(until, "--until"), reason), config, as_json)


@app.command()
def decisions(as_json: JsonOption = False) -> None:
    """Show what was accepted, excluded and muted, and why."""
    from nightbench.history.store.history import History
    from nightbench.settings.loading import home_folder

    with History(home_folder()) as history:
        _show(history.decisions(), history.stored_series(), as_json)


def _keep(made: list["Decision"], config: Path | None, as_json: bool) -> None:
    from nightbench.history.store.history import History
    from nightbench.settings.loading import home_folder

    with History(home_folder()) as history:
        with history.transaction():
            for decision in made:
                history.merge(decision)
        _show(
            [history.find("decision", found.id) for found in made], history.stored_series(), as_json
        )
    refresh_report(config)


def _show(shown: list["Decision"], series: list["StoredSeries"], as_json: bool) -> None:
    if as_json:
        show_json([decision.model_dump(mode="json") for decision in shown])
        return
    by_id: dict[str | None, Series] = {
        series_id: found.series.model_copy(update={"unit": unit})
        for found in series
        for series_id, unit in found.spellings.items()
    }
    records = (
        {
            "id": decision.id[:8],
            "time": f"{decision.time:%Y-%m-%d %H:%M}",
            "decision": _describe(decision, by_id.get(decision.series_id)),
            "reason": decision.reason,
            "state": "undone" if decision.undone else "made",
        }
        for decision in shown
    )
    if shown:
        show_table(Table.from_records("Decisions", records))
    else:
        show("There are no decisions yet.")


def _describe(decision: "Decision", series: "Series | None") -> str:
    label = series.label if series else decision.series_id
    if decision.kind == "exclude":
        return f"exclude the run {decision.run_id}" + (f" from {label}" if label else "")
    if decision.value is None:
        return f"mute {label} until {decision.until:%Y-%m-%d %H:%M}"
    return f"accept {label} at {format_quantity(decision.value, series.unit if series else '')}"
