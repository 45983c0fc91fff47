"""``nightbench reward``."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from nightbench.errors import InputError, NightbenchError
from nightbench.formats.atomic import write_json
from nightbench.formats.messages import count
from nightbench.options import ConfigOption, JsonOption, flag_for
from nightbench.render.charts.images import save_chart
from nightbench.render.terminal import progress, show, show_json, show_table
from nightbench.reward.databases import SUFFIXES, DatabaseFolder, find_databases
from nightbench.reward.execution.engine import worker_count
from nightbench.reward.execution.protocol import Mode, Options
from nightbench.reward.rollouts import ColumnNames
from nightbench.reward.scorer import Scorer
from nightbench.reward.workload import MAX_TIMED_ROLLOUTS, RewardSettings
from nightbench.runtime.worker import run_in_child
from nightbench.settings.loading import Settings, load_settings
from nightbench.workloads.declaration import SAMPLE_DATA, Checks

app = typer.Typer(help="Score text-to-SQL rollouts by executing them.")
_log = logging.getLogger(__name__)

_HEAVY_ROLLOUTS = 1000


@app.command()
def score(
    databases: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder with ID/ID.sqlite or ID.sqlite.")
    ],
    gold: Path | None = flag_for(RewardSettings, "gold", metavar="FILE"),
    pred: Path | None = flag_for(RewardSettings, "predictions", metavar="FILE"),
    rollouts: Path | None = flag_for(RewardSettings, "rollouts", metavar="FILE"),
    pred_column: str | None = flag_for(RewardSettings, "pred_column", metavar="COLUMN"),
    gold_column: str | None = flag_for(RewardSettings, "gold_column", metavar="COLUMN"),
    database_column: str | None = flag_for(RewardSettings, "database_column", metavar="COLUMN"),
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write one JSON line a rollout."),
    ] = None,
    mode: Mode = flag_for(RewardSettings, "mode"),
    timeout: float = flag_for(RewardSettings, "timeout_s", metavar="SECONDS"),
    test_suite: bool = flag_for(RewardSettings, "test_suite"),
    extra_databases: int = flag_for(RewardSettings, "extra_databases", metavar="N"),
    workers: int | None = flag_for(RewardSettings, "workers"),
    cache: Annotated[bool, typer.Option(help="Run equal statements once.")] = True,
    float_tolerance: float = flag_for(RewardSettings, "float_tolerance"),
    max_rows: int = flag_for(RewardSettings, "max_rows"),
    memory_mib: int = flag_for(RewardSettings, "memory_mib"),
    reward: Annotated[
        list[str] | None,
        typer.Option(metavar="STATUS=NUMBER", help="Another reward for a status. Repeatable."),
    ] = None,
    soft_f1: Annotated[bool, typer.Option("--soft-f1", help="Also give BIRD's soft F1.")] = False,
    group_by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Totals for each value of a column. Repeatable."),
    ] = None,
    pass_at: Annotated[
        list[int] | None,
        typer.Option(metavar="K", min=1, help="Give pass@K and the majority vote. Repeatable."),
    ] = None,
    question: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column that tells questions apart, for pass@K and the majority vote. "
            "Default: question_id, question or prompt, else the gold.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run each prediction and its gold query, and compare the results.

    The accuracy leaves out rollouts whose gold fails. Each line of -o has index, db_id, status,
    reward, message, empty_gold and the input's other columns.

    pass@K is the unbiased estimate over questions with at least K rollouts. In the majority vote,
    predictions vote by their result, failed ones abstain, and a tie counts as a draw by lot.
    """
    from nightbench.reward.figures import rates, summary_tables
    from nightbench.reward.inputs import read_wide_records
    from nightbench.reward.scores import Breakdown, score_records

    if output:
        _check_output(output, [gold, pred, rollouts])
    breakdown = Breakdown(list(dict.fromkeys(group_by or [])), pass_at or [], question)
    scorer = Scorer(
        mode,
        workers,
        timeout,
        cache,
        rewards=dict(map(_parse_reward, reward or [])),
        float_tolerance=float_tolerance,
        max_rows=max_rows,
        memory_bytes=memory_mib * 2**20,
        soft_f1=soft_f1,
        hash_results=breakdown.by_question,
        extra_databases=extra_databases,
    )
    folder = DatabaseFolder(databases, test_suite)
    with scorer, progress("Scoring") as on_progress:
        needs_others = bool(output or breakdown.columns or breakdown.by_question)
        names = ColumnNames(pred_column, gold_column, database_column)
        records = read_wide_records(gold, pred, rollouts, names, needs_others)
        summary = score_records(records, folder, scorer, output, on_progress, breakdown)
    totals = summary.as_json()
    for warning in summary.warnings:
        _log.warning(warning)
    if as_json:
        show_json(totals)
        return
    for table in summary_tables(totals):
        show_table(table)
    if totals["accuracy"] is not None:
        judged = totals["rollouts"] - totals["gold_errors"]
        show(f"Accuracy: {totals['accuracy']:.2%} ({totals['matches']:,} of {judged:,} match)")
    for name, rate in rates(totals).items():
        show(f"{name}: {'no question has that many rollouts' if rate is None else f'{rate:.2%}'}")
    if output:
        show(f"Scores: {output}")


@app.command()
def explain(
    database: Annotated[Path, typer.Option(metavar="FILE", help="The SQLite database.")],
    gold_sql: Annotated[str, typer.Option("--gold", metavar="SQL", help="The gold query.")],
    pred_sql: Annotated[
        str | None,
        typer.Option("--pred", metavar="SQL", help="A prediction, or a whole completion."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="For the generated databases.")
    ] = Path("generated-databases"),
    number: Annotated[
        int,
        typer.Option(
            "--extra-databases", metavar="N", min=1, help="How many databases to generate."
        ),
    ] = 16,
    mode: Mode = flag_for(RewardSettings, "mode"),
    timeout: float = flag_for(RewardSettings, "timeout_s", metavar="SECONDS"),
    float_tolerance: float = flag_for(RewardSettings, "float_tolerance"),
    as_json: JsonOption = False,
) -> None:
    """Write out a gold's generated databases, and show the rows on which a prediction differs."""
    from nightbench.reward import explanation
    from nightbench.reward.figures import difference_tables

    if not database.is_file():
        raise InputError("there is no such database", path=database, remedy="Name its file.")
    if output.resolve() == database.resolve().parent:
        raise InputError("the real database is in this folder", path=output, remedy="Change -o.")
    options = Options(mode, timeout, float_tolerance, extra_databases=number)
    found = explanation.explain(database, gold_sql, pred_sql, options, output)
    if as_json:
        show_json(found.as_json())
        return
    for table in difference_tables(found.difference) if found.difference else []:
        show_table(table)
    if found.status == "match":
        show("match: on the real database, and on every generated one")
    elif found.status:
        show(f"{found.status}: {found.message}" if found.message else found.status)
    show(f"Wrote {count(len(found.files), 'database')} to {output}")


@app.command()
def bench(
    databases: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: that of the settings, else sample databases."),
    ] = None,
    n: int | None = flag_for(RewardSettings, "n"),
    max_workers: Annotated[int, typer.Option(min=1, help="Never more than one a core.")] = 20,
    heavy_n: int = flag_for(RewardSettings, "heavy_n", default=200_000),
    skip_profile: Annotated[bool, typer.Option("--skip-profile", help="Only time.")] = False,
    profile_n: int = flag_for(RewardSettings, "profile_n"),
    output_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="For task1_results.json and task1_plot.png.")
    ] = Path("results"),
    gold: Path | None = flag_for(RewardSettings, "gold", metavar="FILE"),
    pred: Path | None = flag_for(RewardSettings, "predictions", metavar="FILE"),
    rollouts: Path | None = flag_for(RewardSettings, "rollouts", metavar="FILE"),
    mode: Mode = flag_for(RewardSettings, "mode"),
    timeout: float = flag_for(RewardSettings, "timeout_s", metavar="SECONDS"),
    test_suite: bool = flag_for(RewardSettings, "test_suite"),
    repeats: int = flag_for(RewardSettings, "repeats", default=1),
    function: str | None = flag_for(RewardSettings, "function", metavar="MODULE:NAME"),
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time sequential against parallel scoring, with and without the cache."""
    from nightbench.reward import bench, figures
    from nightbench.reward.inputs import read_records

    settings = load_settings(config).reward
    options = Options(mode, timeout)
    name = function or settings.function
    function_folder = Path("." if function else settings.function_folder or ".").absolute()
    own = bench.load_function(name, function_folder, worker_count(max_workers)) if name else None
    with _folder_or_sample(databases or settings.databases) as folder:
        if gold or pred or rollouts:
            records = read_records(gold, pred, rollouts)
            located = DatabaseFolder(folder, test_suite)
            timed = bench.first_rollouts(records, located, n or MAX_TIMED_ROLLOUTS)
        else:
            timed = bench.heavy_rollouts(find_databases(folder), n or _HEAVY_ROLLOUTS, heavy_n)
            options = bench.with_heavy_budget(options, heavy_n)
        output_dir.mkdir(parents=True, exist_ok=True)
        tables = []
        details: dict[str, Any] = {}
        if profiled := timed[: 0 if skip_profile else profile_n]:
            details["profile_mean_s"] = stages = bench.profile_stages(profiled, options)
            tables.append(figures.profile_table(stages, len(profiled)))
        with progress("Timed runs") as on_progress:
            timings = bench.time_scoring(timed, options, max_workers, repeats, on_progress)
        if timings.disagreement:
            raise NightbenchError(timings.disagreement)
        tables.append(figures.timings_table(timings))
        write_json(output_dir / "task1_results.json", timings.results())
        save_chart(figures.timings_chart(timings), output_dir / "task1_plot.png")
        if name and own:
            timing, differences = bench.time_function(own, timed, timings.statuses, repeats)
            tables.append(figures.function_table(name, timing.median_s, differences, timings))
            details["function"] = {"seconds": timing.median_s, "other_verdicts": differences}
    for warning in timings.warnings:
        _log.warning(warning)
    if as_json:
        show_json(
            {"rollouts": len(timed), "workers": timings.workers} | timings.results() | details
        )
        return
    for table in tables:
        show_table(table)
    show(f"Results: {output_dir / 'task1_results.json'}\nChart: {output_dir / 'task1_plot.png'}")


@contextmanager
def _folder_or_sample(databases: Path | str | None) -> Iterator[Path]:
    from nightbench.reward.sample import write_sample_databases

    if databases:
        yield Path(databases)
        return
    _log.info("No databases were named, so this runs on sample data.")
    with tempfile.TemporaryDirectory(prefix="nightbench-") as folder:
        write_sample_databases(Path(folder))
        yield Path(folder)


def _parse_reward(text: str) -> tuple[str, float | str]:
    status, _, number = text.partition("=")
    try:
        return status.strip(), number if number == "soft_f1" else float(number)
    except ValueError:
        raise InputError(f"--reward is {text!r}", remedy="Write it as error=-0.5.") from None


def _check_output(output: Path, inputs: list[Path | None]) -> None:
    """Refuse an output path that would replace an input, a database or a device."""

    if not output.exists():
        return
    if not output.is_file():
        raise InputError("this is not an ordinary file", path=output, remedy="Name a file for -o.")
    is_input = any(path and path.exists() and output.samefile(path) for path in inputs)
    if is_input or output.suffix.lower() in SUFFIXES:
        raise InputError("the scores would replace an input", path=output, remedy="Change -o.")


def checks(settings: Settings) -> Checks:
    """The checks of ``nightbench doctor`` for this workload."""
    return {"reward": partial(_check_input, settings.reward)}


def _check_input(settings: RewardSettings) -> str:
    if settings.function:
        run_in_child(partial(_load_reward_function, settings.function, settings.function_folder))
    if settings.databases is None:
        return SAMPLE_DATA
    from nightbench.reward.inputs import read_records

    detail = f"databases: {len(find_databases(Path(settings.databases))):,}"
    gold, predictions, table = settings.rollout_files()
    if not (gold or table):
        return detail
    databases, total = DatabaseFolder(settings.databases, settings.test_suite), 0
    for record in read_records(gold, predictions, table, settings.column_names()):
        databases.locate(record.db_id)
        total += 1
    return f"{detail}; rollouts: {total:,}"


def _load_reward_function(name: str, folder: str | None) -> None:
    """Import the team's function. This runs in a child process, and prints to stderr."""
    from nightbench.reward.bench import load_function

    with redirect_stdout(sys.stderr):
        load_function(name, Path(folder or "."), workers=1)
