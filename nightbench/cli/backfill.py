"""``nightbench backfill``."""

import logging
from typing import Annotated

import typer

from nightbench.cli.investigate import investigate_now
from nightbench.errors import NightbenchError
from nightbench.formats.messages import count
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import show, show_document, show_json

_NOT_INVESTIGATED = {
    "format_version": 1,
    "finished": True,
    "steps": 0,
    "warnings": [],
    "findings": [],
}
_log = logging.getLogger(__name__)

app = typer.Typer()


@app.command()
def backfill(
    span: Annotated[str, typer.Argument(metavar="A..B", help="Such as v1.0..main.")],
    steps: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="How many commits, with A and B. Default: all."),
    ] = None,
    benchmark: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this benchmark. May be repeated."),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure past commits with today's benchmarks, and investigate each step.

    The ends come first, and then ever finer points between them. Stop it at any time: the same
    command goes on from there.
    """
    from nightbench.compare.night.backfill import backfill_commits, commits_in
    from nightbench.compare.night.backfill_choices import choose_benchmarks
    from nightbench.history.provenance import testbed_here
    from nightbench.revisions.repository import Repository
    from nightbench.settings.loading import home_folder, keep_out_of_git, load_settings

    settings, home = load_settings(config), home_folder()
    chosen = choose_benchmarks(settings, benchmark or [])
    repository = Repository.around(settings.folder)
    commits = commits_in(repository, span, steps)

    keep_out_of_git(home)
    results = []
    testbed = testbed_here(settings.history)
    for result in backfill_commits(repository, commits, chosen, home, testbed):
        results.append(result)
        if result.problem:
            _log.warning("Stepping over %s: %s", result.commit, result.problem)
    failed = [found for found in results if found.problem]
    if len(failed) == len(results):
        raise NightbenchError(
            f"no benchmark ran at any of {count(len(commits), 'commit')}",
            remedy="If they lack the benchmark's files, name these in its `suite`.",
        )
    known = sum(not found.is_new for found in results)
    measured = len(results) - known - len(failed)
    document, answer = None, _NOT_INVESTIGATED
    if settings.investigate.enabled:
        within = repository.git("rev-list", commits[-1], f"^{commits[0]}", "--").split()
        document, answer = investigate_now(settings, home, commits=set(within))
    if as_json:
        failures = [
            {"commit": found.commit.id, "benchmark": found.benchmark, "message": found.problem}
            for found in failed
        ]
        show_json(
            answer
            | {"commits": commits, "measured": measured, "known": known, "failures": failures}
        )
        return
    show(
        f"{count(len(commits), 'commit')}: {count(measured, 'result')} measured, "
        f"{known:,} known already, {len(failed):,} did not run."
    )
    if document:
        show_document(document)
