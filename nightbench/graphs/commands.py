"""The commands ``nightbench graphs build``, ``verify`` and ``smoke``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nightbench.formats.messages import count
from nightbench.formats.units import format_quantity
from nightbench.graphs.settings import (
    BuildOptions,
    GraphsSettings,
    SmokeOptions,
    default_torch_threads,
)
from nightbench.options import JsonOption, flag_for
from nightbench.render.terminal import progress, show, show_error, show_json

if TYPE_CHECKING:
    from nightbench.graphs.store.manifest import Manifest

app = typer.Typer(help="Build and test compact protein-ligand datasets.")


@app.command()
def build(
    source: Annotated[
        Path, typer.Argument(help="A folder of systems, a .pt file, or a folder of .pt files.")
    ],
    dest: Annotated[Path, typer.Argument(help="The dataset's folder.")],
    workers: int | None = flag_for(BuildOptions, "workers"),
    method: str = flag_for(BuildOptions, "method"),
    skip_bad: bool = flag_for(BuildOptions, "skip_bad"),
    graphs_per_shard: int | None = flag_for(BuildOptions, "graphs_per_shard"),
    edge_cutoff: float = flag_for(BuildOptions, "edge_cutoff"),
    pocket_radius: float = flag_for(BuildOptions, "pocket_radius"),
    max_pocket_atoms: int = flag_for(BuildOptions, "max_pocket_atoms"),
    labels: Path | None = flag_for(GraphsSettings, "labels", metavar="TABLE"),
    as_json: JsonOption = False,
) -> None:
    """Build a compact dataset. A build that was stopped resumes."""
    from nightbench.graphs.build import build_dataset

    options = BuildOptions(
        workers=workers,
        method=method,
        skip_bad=skip_bad,
        graphs_per_shard=graphs_per_shard,
        edge_cutoff=edge_cutoff,
        pocket_radius=pocket_radius,
        max_pocket_atoms=max_pocket_atoms,
    )
    with progress("Converting") as on_progress:
        result = build_dataset(source, dest, options, on_progress, labels)
    if as_json:
        show_json({**_summary(dest, result.manifest), "resumed": result.resumed})
        return
    if result.resumed:
        show(f"Resumed: {result.resumed:,} were converted already.")
    show(f"Built {dest}: {_contents(result.manifest)}.")


@app.command()
def verify(
    dest: Annotated[Path, typer.Argument(help="The dataset's folder.")],
    as_json: JsonOption = False,
) -> None:
    """Check the checksum of every file, and the invariants of every graph."""
    from nightbench.graphs.store.reader import verify_dataset

    with progress("Verifying") as on_progress:
        manifest = verify_dataset(dest, on_progress)
    if as_json:
        show_json({"status": "passed", **_summary(dest, manifest)})
    else:
        show(f"{dest} is intact: {_contents(manifest)}.")


@app.command()
def smoke(
    compact: Annotated[Path, typer.Option(metavar="DEST", help="The dataset's folder.")],
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: smoke_report_<job id or pid>.json in DEST."),
    ] = None,
    num_random: int = flag_for(SmokeOptions, "num_random"),
    max_shards: int = flag_for(SmokeOptions, "max_shards"),
    batch_size: int = flag_for(SmokeOptions, "batch_size"),
    num_workers: int = flag_for(SmokeOptions, "num_workers"),
    worker_timeout_s: float = flag_for(SmokeOptions, "worker_timeout_s"),
    max_batches: int = flag_for(SmokeOptions, "max_batches"),
    max_cached_shards: int = flag_for(SmokeOptions, "max_cached_shards"),
    repeat_count: int = flag_for(SmokeOptions, "repeat_count"),
    seed: int = flag_for(SmokeOptions, "seed"),
    torch_threads: int | None = flag_for(SmokeOptions, "torch_threads", default=None),
    no_strict: Annotated[
        bool, typer.Option("--no-strict", help="Open the dataset with strict=False.")
    ] = False,
    _as_json: Annotated[bool, typer.Option("--json", help="The output is always JSON.")] = False,
) -> None:
    """Read a sample of a dataset as training would, and report latency and memory."""
    from nightbench.graphs.smoke import default_report, run_smoke_test, summary

    options = SmokeOptions(
        num_random=num_random,
        max_shards=max_shards,
        batch_size=batch_size,
        num_workers=num_workers,
        worker_timeout_s=worker_timeout_s,
        max_batches=max_batches,
        max_cached_shards=max_cached_shards,
        repeat_count=repeat_count,
        seed=seed,
        torch_threads=torch_threads or default_torch_threads(),
        strict=not no_strict,
    )
    result = run_smoke_test(compact, report or default_report(compact), options)
    show_json(summary(result))
    if result["status"] != "passed":
        show_error(result["error"])
        raise typer.Exit(1)


def _summary(dest: Path, manifest: "Manifest") -> dict[str, Any]:
    return {
        "path": str(dest),
        "n_shards": len(manifest.shards),
        **manifest.model_dump(include={"n_graphs", "n_systems", "size", "method", "skipped"}),
    }


def _contents(manifest: "Manifest") -> str:
    counts = {
        "graph": manifest.n_graphs,
        "system": manifest.n_systems,
        "shard": len(manifest.shards),
    }
    words = [count(number, noun) for noun, number in counts.items()]
    words.append(format_quantity(manifest.size, "B"))
    if manifest.skipped:
        words.append(f"{len(manifest.skipped):,} skipped")
    return ", ".join(words)
