"""``nightbench compare``."""

import math
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nightbench.errors import InputError
from nightbench.options import ConfigOption, JsonOption
from nightbench.render.terminal import show, show_json, show_table

if TYPE_CHECKING:
    from nightbench.compare.night.bisecting import Bisection

MIN_ROUNDS = 3
MAX_ROUNDS = 10_000

app = typer.Typer()


def _finite(threshold: float | None) -> float | None:
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"--threshold is {threshold}", remedy="Give a fraction, such as 0.05.")
    return threshold


BenchmarkOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Only this benchmark or series. May be repeated."),
]
MethodOption = Annotated[
    Literal["auto", "together", "turns", "instructions"] | None,
    typer.Option(help="How to measure, in place of the settings'."),
]
ThresholdOption = Annotated[
    float | None,
    typer.Option(
        min=0, callback=_finite, help="The least difference that counts, in place of the settings'."
    ),
]


@app.command()
def compare(
    ref_a: Annotated[str, typer.Argument(help="The revision to compare with, such as main.")],
    ref_b: Annotated[str, typer.Argument(help="The revision under test, such as HEAD.")],
    benchmark: BenchmarkOption = None,
    bisect: Annotated[
        str | None,
        typer.Option(metavar="BENCHMARK", help="Find the first commit at which this is slow."),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Default: wall_time, or all that a result file holds."),
    ] = None,
    method: MethodOption = None,
    threshold: ThresholdOption = None,
    rounds: Annotated[
        int | None,
        typer.Option(min=MIN_ROUNDS, max=MAX_ROUNDS, help="Default: as many as it takes."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Profile what is slower, and name the functions.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two git revisions on your own benchmarks.

    Both are checked out into temporary folders and measured on this machine. Exits with 1 if
    REF_B is slower or fails.
    """
    from nightbench.compare.night import bisecting, bisection_wording
    from nightbench.compare.profiles.explain import explain as explain_result
    from nightbench.comparison import comparing, planning, wording
    from nightbench.render.report.explained import write_explained
    from nightbench.revisions.repository import Repository
    from nightbench.settings.loading import home_folder, load_settings

    if bisect is not None and set(benchmark or []) - {bisect}:
        raise InputError(
            "--bisect and --benchmark name different benchmarks", remedy="Leave --benchmark out."
        )
    settings = load_settings(config)
    names = (benchmark or []) if bisect is None else [bisect]
    contests = planning.plan_contests(
        settings, names, metric=metric, threshold=threshold, rounds=rounds, method=method
    )
    repository = Repository.around(settings.folder)
    first, second = repository.commit(ref_a), repository.commit(ref_b)

    explains = explain or bisect is not None
    comparison = comparing.compare_commits(
        repository, first, second, contests, explain_result if explains else None
    )
    if not as_json:
        if comparison.differences:
            show_table(wording.comparison_table(comparison))
        for line in [*wording.explanation_lines(comparison), *wording.remarks(comparison)]:
            show(line)
        show(wording.comparison_summary(comparison))

    answer, explained = wording.as_json(comparison), comparison.slower
    if bisect is not None and comparison.slower:
        bisection = bisecting.bisect(repository, comparison)
        answer["bisect"] = bisection_wording.bisection_json(bisection)
        explained = [each.from_parent for each in bisection.culprits] or explained
        if not as_json:
            _show_bisection(bisection)
    elif bisect is not None and not as_json:
        show("There is no slowdown to bisect.")
    folder = home_folder() / "compare"
    page = write_explained(wording.explanations(explained), folder) if explains else None
    if as_json:
        show_json(answer)
    elif page:
        show(f"The edited lines and a flame graph are in {page}")
    raise typer.Exit(0 if comparison.passed else 1)


def _show_bisection(bisection: "Bisection") -> None:
    from nightbench.compare.night.bisection_wording import bisection_summary, bisection_table

    show()
    if bisection.probes:
        show_table(bisection_table(bisection))
    show(bisection_summary(bisection))
