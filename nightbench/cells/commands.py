"""``nightbench cells``."""

from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from nightbench.cells.scaling import commands as scaling_commands
from nightbench.formats.messages import count
from nightbench.formats.units import format_quantity
from nightbench.options import JsonOption
from nightbench.render.terminal import progress, show, show_json

app = typer.Typer(help="Preprocess single-cell counts, and measure how that scales.")
app.add_typer(scaling_commands.app)


class EngineChoice(StrEnum):
    auto = "auto"
    spark = "spark"
    processes = "processes"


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
    n_top_genes: Annotated[int, typer.Option(min=1, help="How many genes to keep.")] = 1000,
    engine: Annotated[
        EngineChoice, typer.Option(help="auto is Spark, or processes where Spark cannot start.")
    ] = EngineChoice.auto,
    cores: Annotated[int | None, typer.Option(min=1, help="Default: all.")] = None,
    genome: Annotated[
        str | None, typer.Option(help="The genome to use, where the input holds several.")
    ] = None,
    layer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take the counts from this layer.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Take the counts from raw.X.")] = False,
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
            engine=engine.value,
            cores=cores,
            genome=genome,
            layer=layer,
            raw=raw,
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
    show(result.output)
