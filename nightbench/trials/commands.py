"""``nightbench trials``."""

import logging
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.errors import InputError
from nightbench.figures import Chart
from nightbench.formats.messages import count, first_few
from nightbench.options import ConfigOption, JsonOption, flag_for
from nightbench.render.charts.images import check_chart_name, save_chart
from nightbench.render.terminal import progress, show, show_json, show_table
from nightbench.runtime.worker import run_in_child
from nightbench.settings.loading import Settings, load_settings
from nightbench.trials.workload import TrialsSettings
from nightbench.workloads.declaration import Checks

if TYPE_CHECKING:
    from nightbench.trials.files import TrialFile

app = typer.Typer(help="Run experiments in shards, and merge the results.")

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="A result file (.pb).")]
_log = logging.getLogger(__name__)


@app.command()
def run(
    experiment: Annotated[
        str,
        typer.Argument(
            metavar="EXPERIMENT",
            help="Your own as module:object, or scaling, bent, noise, soundness, soundness_multi, "
            "k_sparse, average_case, theta_sensitivity or ab_regime.",
        ),
    ],
    n_min: int | None = flag_for(TrialsSettings, "n_min"),
    n_max: int | None = flag_for(TrialsSettings, "n_max"),
    trials: int | None = flag_for(TrialsSettings, "trials"),
    seed: int = flag_for(TrialsSettings, "seed"),
    workers: int | None = flag_for(TrialsSettings, "workers"),
    timeout_s: float | None = flag_for(
        TrialsSettings, "timeout_s", default=None, show_default="trials.timeout_s, or 3600"
    ),
    num_shards: Annotated[
        int | None, typer.Option(help="Split the trials into this many files, and keep them.")
    ] = None,
    shard_index: Annotated[
        int | None, typer.Option(help="Write just this shard, counted from 0, and do not merge.")
    ] = None,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Run the shards as an array, as [slurm] says.")
    ] = False,
    output_dir: Annotated[
        Path, typer.Option(metavar="FOLDER", help="With --slurm, the nodes must see it.")
    ] = Path("results"),
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Run every trial, also those of an earlier run.")
    ] = False,
    assume_unchanged: Annotated[
        bool,
        typer.Option(
            "--assume-unchanged",
            help="Also reuse trials that used something which cannot be checked, such as a server.",
        ),
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run an experiment, and write its result file. Trials that are known are not repeated."""
    from nightbench.clusters.slurm.service import Slurm
    from nightbench.trials.design import Choice
    from nightbench.trials.runner import Execution, run_experiment

    if shard_index is not None and num_shards is None:
        raise InputError("--shard-index needs --num-shards", remedy="Give both.")
    if output_dir.exists() and not output_dir.is_dir():
        raise InputError("this is not a folder", path=output_dir, remedy="Change --output-dir.")
    settings = load_settings(config)
    folders = dict.fromkeys([str(Path.cwd()), str(settings.folder), settings.trials.folder])
    default_shards = settings.trials.shards if slurm else 1
    with progress("Trials finished") as on_progress:
        result = run_experiment(
            Choice(experiment, list(folders), n_min, n_max, trials, seed),
            output_dir,
            Execution(
                slurm=Slurm(**settings.slurm.model_dump()) if slurm else None,
                workers=workers,
                retries=settings.trials.retries,
                on_progress=on_progress,
                timeout_s=settings.trials.timeout_s if timeout_s is None else timeout_s,
                trace_files=settings.trials.trace_files,
            ),
            shards=default_shards if num_shards is None else num_shards,
            shard_index=shard_index,
            keep_shards=num_shards is not None,
            fresh=fresh,
            assume_unchanged=assume_unchanged,
        )
    if as_json:
        show_json(asdict(result) | {"path": str(result.path)})
    else:
        show(f"Wrote {count(result.trials, 'trial')} of {result.experiment} to {result.path}")
        if result.reused:
            ran = result.trials - result.reused
            show(f"{ran:,} ran now, and {result.reused:,} earlier. --fresh runs them all.")


@app.command()
def merge(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The new file.")],
    shards: Annotated[
        list[Path] | None, typer.Argument(metavar="SHARD...", help="In any order.")
    ] = None,
    allow_partial: Annotated[
        bool,
        typer.Option("--allow-partial", help="Merge what is whole, and mark the file as partial."),
    ] = False,
    allow_mixed: Annotated[
        bool,
        typer.Option(
            "--allow-mixed",
            help="Merge shards of different code, data or libraries, and mark the file as mixed.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Join the shards of one run. If one is missing, damaged or repeated, nothing is written."""
    from nightbench.trials import merge_shard_files

    result = merge_shard_files(
        shards or [], output, allow_partial=allow_partial, allow_mixed=allow_mixed
    )
    _warn_if_mixed(result.path, result.mixed)
    if result.partial:
        _log.warning("Trials are missing, so %s is marked as partial", result.path)
    if as_json:
        show_json(asdict(result) | {"path": str(result.path)})
    else:
        merged = f"{count(result.trials, 'trial')} from {count(result.shards, 'shard')}"
        show(f"Merged {merged} into {result.path}")


@app.command()
def decode(
    file: FileArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="Write one row a trial, as .parquet or .csv."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a result file in protobuf's JSON mapping, or write it as a table."""
    from nightbench.trials.files import read_trial_file, tables
    from nightbench.trials.files.trial_file import json_pieces

    if output is None:
        sys.stdout.writelines(json_pieces(read_trial_file(file)))
        return
    writers = {".parquet": tables.write_trials_parquet, ".csv": tables.write_trials_csv}
    if output.suffix.lower() not in writers or output.is_dir():
        raise InputError(
            "this is no name for a table", path=output, remedy="End it in .parquet or .csv."
        )
    found = _read_for_table(file, output, "-o")
    writers[output.suffix.lower()](output, found.columns())
    if as_json:
        show_json({"path": str(output), "trials": len(found)})
    else:
        show(f"Wrote {count(len(found), 'trial')} to {output}")


@app.command()
def summary(
    file: FileArgument,
    chart: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The first metric's chart, as .png or .svg; the others go beside it. "
            "Default: named after the result file, in the current folder.",
        ),
    ] = None,
    no_chart: Annotated[bool, typer.Option("--no-chart", help="Draw nothing.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a table.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Rates and means, with 95% confidence intervals, for each cell of the grid.

    Booleans, and strings with up to 12 values, get Wilson's interval, and numbers get Student's. A
    list gives the mean of its last value. Failed trials, NaN and infinities are left out.
    """
    from nightbench.trials.summary import (
        summarize,
        summary_charts,
        summary_table,
        write_summary_csv,
    )

    chart = chart or Path(f"{file.stem}.png")
    check_chart_name(chart)
    found = summarize(_read_for_table(file, csv, "--csv"))
    if csv:
        write_summary_csv(csv, found)
    if as_json:
        show_json(asdict(found))
    else:
        show_table(summary_table(found))
    if not no_chart:
        _write_charts(summary_charts(found), chart)


def _read_for_table(file: Path, table: Path | None, flag: str) -> "TrialFile":
    from nightbench.trials.files import read_trial_file

    if table and table.resolve() == file.resolve():
        remedy = f"Change {flag}."
        raise InputError("the table would replace the result file", path=table, remedy=remedy)
    found = read_trial_file(file)
    if found.metadata.partial:
        _log.warning("%s is a partial merge: trials are missing", file)
    _warn_if_mixed(file, found.metadata.mixed)
    return found


def _warn_if_mixed(file: Path, names: Sequence[str]) -> None:
    if names:
        _log.warning("%s mixes trials of different versions of %s", file, first_few(list(names), 5))


def _write_charts(charts: Mapping[str, Chart], first: Path) -> None:
    for number, (metric, chart) in enumerate(charts.items()):
        label = re.sub(r"\W+", "_", metric)[:50]
        path = first.with_stem(f"{first.stem}_{label}") if number else first
        save_chart(chart, path)
        _log.info("Chart of %s: %s", metric, path)


def checks(settings: Settings) -> Checks:
    """The checks of ``nightbench doctor`` for this workload."""
    if settings.trials.experiment is None:
        return {"trials": lambda: "a small sample experiment"}
    return {"trials": partial(run_in_child, partial(_load_experiment, settings.trials))}


def _load_experiment(settings: TrialsSettings) -> str:
    """This imports the team's code, so it runs in a child process and prints to stderr."""
    from nightbench.trials.plan import choice_from, load_design

    with redirect_stdout(sys.stderr):
        design = load_design(choice_from(settings))
    return f"{settings.experiment}; trials: {design.total:,}"
