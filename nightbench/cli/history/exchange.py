"""``nightbench history import``, ``export``, ``push`` and ``pull``."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cli.history.options import parse_time, read_review
from nightbench.errors import InputError
from nightbench.formats.messages import count
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import progress, show, show_error, show_json

if TYPE_CHECKING:
    from nightbench.history.exchange import Added

app = typer.Typer()
_logger = logging.getLogger(__name__)


@app.command("import")
def import_files(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Result files or exports.")
    ],
    testbed: Annotated[str | None, typer.Option(help="The hardware that gave the results.")] = None,
    commit: Annotated[str | None, typer.Option(help="The commit that was measured.")] = None,
    branch: Annotated[str | None, typer.Option(help="The branch that was measured.")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="DATE", help="For a file that states none.")
    ] = None,
    repository: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where the commits are, if they are another project's."),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add result files. The format is recognised, and nothing is added twice.

    --testbed, --commit, --branch and --repository override what a file says. Times are stored in
    seconds, and sizes in bytes. A second result of one name in a file becomes `NAME #2`, unless
    the format marks it as a repetition. A table that has grown adds only its new rows.
    """
    from nightbench.history.importers.commits import CommitFinder
    from nightbench.history.importers.imported_runs import Labels, load_file
    from nightbench.history.store.history import History
    from nightbench.runtime.git import web_address
    from nightbench.settings.loading import home_folder, load_settings

    if repository and not web_address(repository):
        remedy = "Write it as https://github.com/OWNER/NAME."
        raise InputError("--repository is not the address of a repository", remedy=remedy)
    settings = load_settings(config)
    commits = CommitFinder(settings.folder)
    labels = Labels(
        testbed, commit, branch, parse_time(time, "--time") if time else None, repository
    )
    # All are read first, so that a bad file leaves the history as it was.
    with progress("Rows read") as on_progress:
        loaded = [load_file(path, settings.history, labels, commits, on_progress) for path in files]
    with (
        History(home_folder()) as history,
        progress("Runs stored") as on_progress,
        history.transaction(),
    ):
        added = [
            (path, content.add_to(history, on_progress))
            for path, content in zip(files, loaded, strict=True)
        ]
    if any(counts.measurements for _, counts in added):
        # The detector's answers are kept, so the next command is quick too.
        for warning in read_review(config).warnings:
            _logger.warning("%s", warning)
    if as_json:
        show_json([{"file": str(path), **counts.as_json()} for path, counts in added])
    else:
        show("\n".join(f"{path}: {_describe(counts)}" for path, counts in added))


@app.command()
def export(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="Ends in .csv, .jsonl or .parquet."),
    ],
    as_json: JsonOption = False,
) -> None:
    """Write the whole history as a table that `history import` reads back."""
    from nightbench.history.exchange import export_history
    from nightbench.history.store.history import History
    from nightbench.settings.loading import home_folder

    with History(home_folder()) as history:
        measurements = export_history(history, output)
    if as_json:
        show_json({"file": str(output), "measurements": measurements})
    else:
        show(f"{output}: measurements written: {measurements:,}")


@app.command()
def push(
    everything: Annotated[
        bool, typer.Option("--all", help="Send the whole history again, as to a restored server.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send new results and decisions to MongoDB. Exit with 1 if any stay in the outbox."""
    from nightbench.history.mongo.endpoint import configured_endpoint, why_off
    from nightbench.history.mongo.shared_copy import push_all
    from nightbench.settings.loading import home_folder, load_settings

    settings = load_settings(config).mongo
    endpoint = configured_endpoint(settings)
    delivery = push_all(home_folder(), endpoint, settings, everything=everything)
    if endpoint is None and delivery.complete and not delivery.sent:
        raise InputError(why_off(settings))
    if as_json:
        show_json(asdict(delivery))
    else:
        (show if delivery.complete else show_error)(str(delivery))
    raise typer.Exit(0 if delivery.complete else 1)


@app.command()
def pull(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Bring in the results and decisions that other machines pushed."""
    from nightbench.history.mongo.endpoint import configured_endpoint, why_off
    from nightbench.history.mongo.shared_copy import SharedCopy
    from nightbench.settings.loading import home_folder, load_settings

    settings = load_settings(config)
    endpoint = configured_endpoint(settings.mongo)
    if endpoint is None:
        raise InputError(why_off(settings.mongo))
    added = SharedCopy(home_folder(), endpoint, settings.mongo).pull(
        settings.history, settings.folder
    )
    if as_json:
        show_json(added.as_json())
    else:
        show(f"{endpoint}: {_describe(added)}")


def _describe(added: "Added") -> str:
    counts = asdict(added)
    updated = counts.pop("updated_runs")
    new = ", ".join(count(number, name[:-1]) for name, number in counts.items() if number)
    parts = [f"added {new}" if new else "nothing new"]
    return "; ".join([*parts, f"updated {count(updated, 'known run')}"] if updated else parts)
