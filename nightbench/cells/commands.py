"""The commands ``nightbench cells recipe``, ``sweep`` and ``fit``."""

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cells.engines import EngineName
from nightbench.cells.settings import MAX_ROWS, CellsSettings
from nightbench.clusters.dataproc import DataprocClusters
from nightbench.errors import InputError, NightbenchError
from nightbench.formats.messages import count
from nightbench.formats.units import format_quantity
from nightbench.options import ConfigOption, JsonOption, flag_for
from nightbench.render.charts.images import check_chart_name, save_chart
from nightbench.render.terminal import progress, show, show_json, show_table
from nightbench.settings.loading import home_folder, load_settings

if TYPE_CHECKING:
    from nightbench.cells.scaling.plan import Plan
    from nightbench.cells.scaling.sweep import Sweep

app = typer.Typer(help="Preprocess single-cell counts, and measure how that scales.")

_log = logging.getLogger(__name__)


@app.command()
def recipe(
    counts: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="AnnData Zarr, .h5ad, .loom, 10x .h5 or a matrix folder; here or at gs://.",
        ),
    ],
    output: Annotated[
        str,
        typer.Argument(metavar="OUTPUT", help="The AnnData Zarr store, or .h5ad file, to write."),
    ],
    n_top_genes: int = flag_for(CellsSettings, "n_top_genes"),
    pca: int | None = flag_for(CellsSettings, "pca", metavar="N"),
    engine: EngineName = flag_for(CellsSettings, "engine"),
    cores: int | None = flag_for(CellsSettings, "cores"),
    genome: str | None = flag_for(CellsSettings, "genome"),
    layer: str | None = flag_for(CellsSettings, "layer", metavar="NAME"),
    raw: bool = flag_for(CellsSettings, "raw"),
    assume_counts: bool = flag_for(CellsSettings, "assume_counts"),
    log_normalized: Annotated[
        bool,
        typer.Option("--log-normalized", help="Also write all genes, log-normalized, as raw."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run the Zheng17 recipe: filter, normalize, keep the most variable genes, log and scale."""
    from nightbench.cells import run_recipe

    with progress("Passes over the cells") as on_progress:
        result = run_recipe(
            counts,
            output,
            n_top_genes=n_top_genes,
            pca=pca,
            engine=engine,
            cores=cores,
            genome=genome,
            layer=layer,
            raw=raw,
            assume_counts=assume_counts,
            log_normalized=log_normalized,
            on_progress=on_progress,
        )
    if as_json:
        show_json(asdict(result))
        return
    show(
        f"Kept {result.genes:,} of {count(result.input_genes, 'gene')} ({result.expressed_genes:,} "
        f"expressed) for {count(result.cells, 'cell')}, in {format_quantity(result.seconds, 's')} "
        f"(engine: {result.engine}, cores: {result.cores})."
    )
    if pca:
        show(
            f"The first {count(pca, 'principal component')}, in obsm['X_pca'], "
            f"cover {sum(result.variance_ratio):.1%} of the variance."
        )
    show(result.output)


@app.command()
def sweep(
    config: ConfigOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the clusters and their cost; start nothing.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start over instead of resuming an interrupted sweep.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Time the recipe on each size of cluster and of input, here or on Dataproc."""
    from nightbench.cells.scaling.plan import plan_sweep
    from nightbench.cells.scaling.steps import SWEEPS_FOLDER, check_sweep

    settings = load_settings(config)
    if dry_run:
        _show_plan(plan_sweep(settings.cells, settings.dataproc), as_json)
        return
    from nightbench.cells.scaling.sweep import run_sweep

    done = run_sweep(
        settings.cells,
        DataprocClusters.if_enabled(settings.dataproc),
        home_folder() / SWEEPS_FOLDER,
        fresh=fresh,
    )
    _show_sweep(done, as_json)
    if failed := [job for job in done.rows if job.failed]:
        raise NightbenchError(
            f"{len(failed)} of {len(done.rows)} jobs failed; {failed[0].name}: {failed[0].error}"
        )
    for check in check_sweep(done.rows):
        if not check.passed:
            raise NightbenchError(check.detail)


@app.command()
def fit(
    results: Annotated[Path, typer.Argument(help="The results file of a sweep.")],
    rows: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_ROWS, help="The input to predict for. Default: the largest."),
    ] = None,
    deadline: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Name the fewest cores that finish in this time."),
    ] = None,
    chart: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .png or .svg file. Default: in the home folder."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Fit time = a + b * rows + c * rows / cores to a sweep, and predict from it."""
    from nightbench.cells.scaling.figures import forecast_table, model_chart, model_table
    from nightbench.cells.scaling.model import fit_results, forecast, model_warnings
    from nightbench.cells.scaling.steps import SWEEPS_FOLDER

    if deadline is not None and not 0 < deadline < math.inf:
        raise InputError("it must be a number of seconds above 0", place="--deadline")
    if chart:
        check_chart_name(chart)
    model = fit_results(results)
    predicted = forecast(model, rows, deadline)
    chart = chart or home_folder() / SWEEPS_FOLDER / f"{results.stem}-model.png"
    save_chart(model_chart(model), chart)
    warnings = model_warnings(model) + predicted.extrapolations
    if as_json:
        show_json(
            {
                "jobs": len(model.jobs),
                "plain": model.plain.numbers(),
                "with_grain": model.with_grain and model.with_grain.numbers(),
                "forecast": asdict(predicted),
                "warnings": warnings,
                "chart": str(chart),
            }
        )
        return
    show_table(model_table(model))
    show_table(forecast_table(predicted))
    if answer := predicted.deadline_answer():
        show(answer)
    show(f"Chart: {chart}")
    _warn(warnings)


def _show_plan(plan: "Plan", as_json: bool) -> None:
    _warn(plan.warnings)
    if as_json:
        clusters = [
            {
                "worker_cores": cluster.cores,
                "machines": cluster.machines,
                "lifetime_s": cluster.lifetime_s,
                "core_hours": cluster.core_hours,
            }
            for cluster in plan.clusters
        ]
        limits = {"core_hours": plan.core_hours, "max_core_hours": plan.max_core_hours}
        show_json({"clusters": clusters, "rows": plan.rows, **limits})
    else:
        show_table(plan.table())
        limit = plan.max_core_hours
        cost = "on this machine" if limit is None else f"on Dataproc; max_core_hours is {limit:g}"
        show(f"At most {plan.core_hours:,.1f} core-hours {cost}.")
    plan.refuse_if_too_costly()


def _show_sweep(done: "Sweep", as_json: bool) -> None:
    from nightbench.cells.scaling.figures import scaling_chart, scaling_figures, scaling_table

    _warn(done.warnings)
    chart = done.results_file.with_suffix(".png")
    save_chart(scaling_chart(done.rows), chart)
    if as_json:
        jobs = [asdict(job) | scaling_figures(job, done.rows) for job in done.rows]
        files = {"results": str(done.results_file), "chart": str(chart)}
        show_json({"run": done.run, "resumed_rows": done.resumed_rows, "jobs": jobs, **files})
    else:
        show_table(scaling_table(done.rows))
        show(f"Results: {done.results_file}\nChart: {chart}")


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        _log.warning("%s", warning)
