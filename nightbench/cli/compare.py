"""``nightbench gate`` and ``nightbench compare``, which share their options and their output."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nightbench.errors import InputError
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.output import FormatOption, print_result
from nightbench.settings.benchmarks import Method

app = typer.Typer()


def _finite(threshold: float | None) -> float | None:
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"--threshold is {threshold}", remedy="Give a fraction, such as 0.05.")
    return threshold


_Benchmark = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Only this benchmark or series. May be repeated."),
]
_Method = Annotated[Method | None, typer.Option(help="How to measure, in place of the settings'.")]
_Threshold = Annotated[
    float | None,
    typer.Option(
        min=0, callback=_finite, help="The least difference that counts, in place of the settings'."
    ),
]
_All = Annotated[bool, typer.Option("--all", help="Also measure what the change cannot affect.")]


@app.command()
def gate(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="The shards for --merge.")
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="REF", help="Default: the pull request's target, or the default branch."
        ),
    ] = None,
    benchmark: _Benchmark = None,
    method: _Method = None,
    threshold: _Threshold = None,
    measure_all: _All = False,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Measure only part I of N, for --merge.")
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Measure nothing, and give one verdict for the FILEs.")
    ] = False,
    output: FormatOption = "text",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fail if your changes made one of your own benchmarks slower.

    The working tree is compared with the commit at which it left the base. Exits with 1 unless
    every benchmark is cleared, unaffected or accepted.
    """
    from nightbench.compare.comparison import Options
    from nightbench.compare.gate import run_gate
    from nightbench.compare.shards import merge_shards, parse_shard
    from nightbench.render.comparison import comparison_document, comparison_json
    from nightbench.render.comparison_files import summary_file, write_gate_files
    from nightbench.settings.loading import home_folder, keep_out_of_git, load_settings

    if merge != bool(files) or (merge and shard):
        raise InputError(
            "--merge takes the shards' files, and no --shard",
            remedy="Write nightbench gate --merge FILE..., or name a base with --base.",
        )
    home = home_folder()
    summary_file(home).unlink(missing_ok=True)  # An earlier run's must not pass for this one's.
    if files:
        comparison = merge_shards(files)
    else:
        options = Options(
            method=method,
            threshold=threshold,
            measure_all=measure_all,
            explain=True,
            shard=parse_shard(shard) if shard else None,
        )
        comparison = run_gate(load_settings(config), home, options, base, benchmark or [])
    _, page = write_gate_files(comparison, home)
    keep_out_of_git(home)
    document = comparison_document(comparison, flame_graph=page)
    print_result("json" if as_json else output, document, comparison_json(comparison))
    raise typer.Exit(0 if comparison.passed else 1)


@app.command()
def compare(
    base: Annotated[str, typer.Argument(help="The revision to compare with, such as main.")],
    head: Annotated[str, typer.Argument(help="The revision under test, such as HEAD.")],
    benchmark: _Benchmark = None,
    bisect: Annotated[
        str | None,
        typer.Option(metavar="BENCHMARK", help="Find the first commit at which this is slow."),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Default: wall_time, or all that a result file holds."),
    ] = None,
    method: _Method = None,
    threshold: _Threshold = None,
    rounds: Annotated[
        int | None, typer.Option(min=3, max=10_000, help="Default: as many as it takes.")
    ] = None,
    measure_all: _All = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Profile what changed, and name the functions.")
    ] = False,
    output: FormatOption = "text",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two git revisions on your own benchmarks.

    Both are checked out into temporary folders and measured on this machine. Exits with 1 if
    HEAD is slower or fails, or if that is not ruled out.
    """
    from nightbench.compare import plan
    from nightbench.compare.bisect import bisect as bisect_commits
    from nightbench.compare.comparison import Options
    from nightbench.compare.comparison import compare as compare_commits
    from nightbench.compare.series import Comparer
    from nightbench.history.rules import rules_of
    from nightbench.render.bisection import bisection_json, with_bisection
    from nightbench.render.comparison import comparison_document, comparison_json
    from nightbench.render.comparison_files import write_profiles
    from nightbench.revisions.checkouts import Checkouts
    from nightbench.revisions.repository import Repository
    from nightbench.settings.loading import home_folder, load_settings

    if bisect is not None and set(benchmark or []) - {bisect}:
        raise InputError(
            "--bisect and --benchmark name different benchmarks", remedy="Leave --benchmark out."
        )
    settings = load_settings(config)
    benchmarks, wanted = plan.choose(settings, (benchmark or []) if bisect is None else [bisect])
    options = Options(
        metric=metric,
        only_time=True,
        method=method,
        threshold=threshold,
        rounds=rounds,
        measure_all=measure_all,
        explain=explain,
        base_benchmarks=[found for found in benchmarks if found.settings.suite_path],
        series_filter=wanted,
    )
    repository, rules = Repository.around(settings.folder), rules_of(settings)
    commits = repository.commit(base), repository.commit(head)
    with Checkouts(repository, benchmarks) as checkouts:
        comparison = compare_commits(checkouts, *commits, benchmarks, rules, options)
        bisection = None
        if bisect is not None and comparison.with_verdict("slower"):
            probing = replace(options, suite_from=commits[1], explain=False)
            bisection = bisect_commits(Comparer(checkouts, benchmarks, rules, probing), comparison)
    cautions = list(comparison.cautions)
    if bisect is not None and bisection is None:
        cautions.append("There is no slowdown to bisect.")
    if repository.has_uncommitted_changes():
        cautions.append("The checkout has uncommitted changes. Only commits were measured.")
    comparison = comparison.model_copy(
        update={
            "base_name": commits[0].short if base == commits[0].id else base,
            "head_name": commits[1].short if head == commits[1].id else head,
            "cautions": cautions,
            "inconclusive_passes": settings.gate.inconclusive == "pass",
        }
    )
    profiled = [result for _, result in bisection.slow_commits] if bisection else []
    shown = comparison.model_copy(update={"results": [*profiled, *comparison.results]})
    page = write_profiles(shown, home_folder() / "compare") if explain or profiled else None
    document = comparison_document(comparison, "The comparison", page)
    answer = comparison_json(comparison)
    if bisection:
        document, answer["bisect"] = with_bisection(document, bisection), bisection_json(bisection)
    print_result("json" if as_json else output, document, answer)
    raise typer.Exit(0 if comparison.passed else 1)
