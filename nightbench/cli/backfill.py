"""``nightbench backfill``."""

import logging
from typing import Annotated

import typer

from nightbench.cli.investigate import investigate_now, investigation_json, show_investigation
from nightbench.errors import InputError, NightbenchError
from nightbench.formats.messages import count, suggest
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import show, show_json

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
    from nightbench.benchmarks.declared import declared_benchmarks
    from nightbench.compare.night import backfilling, nights
    from nightbench.compare.night.agenda import Night
    from nightbench.revisions.repository import Repository
    from nightbench.settings.loading import home_folder, keep_out_of_git, load_settings

    settings, home = load_settings(config), home_folder()
    declared = {
        each.name: each for each in declared_benchmarks(settings) if not each.settings.slurm
    }
    if not declared:
        raise InputError(
            "no benchmark is declared that runs on this machine",
            path=settings.file,
            remedy='Add a [benchmarks.NAME] table with command = "..." to nightbench.toml.',
        )
    for name in benchmark or []:
        if name not in declared:
            problem = f"there is no benchmark {name!r} that runs on this machine"
            raise InputError(problem, remedy=suggest(name, declared))
    chosen = [declared[name] for name in dict.fromkeys(benchmark or declared)]
    repository = Repository.around(settings.folder)
    commits = backfilling.commits_in(repository, span, steps)

    keep_out_of_git(home)
    results = []
    testbed = nights.this_testbed(settings)
    for result in backfilling.backfill(repository, commits, chosen, home, testbed):
        results.append(result)
        if result.problem:
            _log.warning("Stepping over %s: %s", result.commit, result.problem)
    failed = [each for each in results if each.problem]
    if len(failed) == len(results):
        raise NightbenchError(
            f"no benchmark ran at any of {count(len(commits), 'commit')}",
            remedy="If they lack the benchmark's files, name these in its `suite`.",
        )
    known = sum(not each.is_new for each in results)
    measured = len(results) - known - len(failed)
    investigated = investigate_now(settings, home) if settings.investigate.enabled else None
    if as_json:
        failures = [
            {"commit": each.commit.id, "benchmark": each.benchmark, "message": each.problem}
            for each in failed
        ]
        show_json(
            investigation_json(*investigated or (Night(), []))
            | {"commits": commits, "measured": measured, "known": known, "failures": failures}
        )
        return
    show(
        f"{count(len(commits), 'commit')}: {count(measured, 'result')} measured, "
        f"{known:,} known already, {len(failed):,} did not run."
    )
    if investigated:
        show_investigation(*investigated, home)
