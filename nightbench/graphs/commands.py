"""The commands ``nightbench graphs build``, ``verify`` and ``smoke``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from pydantic import BaseModel, ValidationError

from nightbench.errors import InputError
from nightbench.formats.messages import count
from nightbench.formats.units import format_quantity
from nightbench.graphs.settings import Pocket, SmokeOptions, default_torch_threads
from nightbench.options import JsonOption
from nightbench.render.terminal import progress, show, show_error, show_json

if TYPE_CHECKING:
    from nightbench.graphs.store.manifest import Manifest

Options = TypeVar("Options", bound=BaseModel)

app = typer.Typer(help="Build and test compact protein-ligand datasets.")


@app.command()
def build(
    source: Annotated[
        Path, typer.Argument(help="A folder of systems, a .pt file, or a folder of .pt files.")
    ],
    dest: Annotated[Path, typer.Argument(help="The dataset's folder.")],
    workers: Annotated[
        int | None, typer.Option(min=1, help="Processes. Default: up to the number of cores.")
    ] = None,
    method: Annotated[str, typer.Option(help="Your label for the docking method.")] = "unspecified",
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="List unreadable systems in the manifest and go on.")
    ] = False,
    graphs_per_shard: Annotated[
        int, typer.Option(min=1, help="A shard ends with the system that reaches this count.")
    ] = 4096,
    edge_cutoff: Annotated[float, typer.Option(help="The longest edge, in angstroms.")] = 5.0,
    pocket_radius: Annotated[
        float, typer.Option(help="How far from any pose the pocket reaches, in angstroms.")
    ] = 8.0,
    max_pocket_atoms: Annotated[int, typer.Option(help="The nearest ones are kept.")] = 950,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help="A row for each system_id, or each pose, with labels."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Build a compact dataset. A build that was stopped resumes."""
    from nightbench.graphs.build import BuildOptions, build_dataset

    pocket = _validated(
        Pocket,
        edge_cutoff=edge_cutoff,
        pocket_radius=pocket_radius,
        max_pocket_atoms=max_pocket_atoms,
    )
    options = BuildOptions(workers, method, skip_bad, graphs_per_shard, pocket, labels)
    with progress("Converting") as on_progress:
        result = build_dataset(source, dest, options, on_progress)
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
    num_random: Annotated[int, typer.Option(help="Graphs to read at random.")] = 16,
    max_shards: Annotated[int, typer.Option(help="Shards to visit, evenly spaced; 0 is all.")] = 0,
    batch_size: Annotated[int, typer.Option(help="Graphs in a batch.")] = 4,
    num_workers: Annotated[int, typer.Option(help="Processes of the loader.")] = 2,
    worker_timeout_s: Annotated[
        float, typer.Option(help="The longest wait for a batch; 0 is no limit.")
    ] = 180,
    max_batches: Annotated[int, typer.Option(help="Batches to read through the workers.")] = 8,
    max_cached_shards: Annotated[int, typer.Option(help="Shards mapped in each process.")] = 2,
    repeat_count: Annotated[int, typer.Option(help="Reads of one and the same graph.")] = 3,
    seed: Annotated[int, typer.Option(help="Chooses the random graphs.")] = 0,
    torch_threads: Annotated[
        int | None, typer.Option(help="Default: $SLURM_CPUS_PER_TASK or the cores, at most 4.")
    ] = None,
    no_strict: Annotated[
        bool, typer.Option("--no-strict", help="Open the dataset with strict=False.")
    ] = False,
    _as_json: Annotated[bool, typer.Option("--json", help="The output is always JSON.")] = False,
) -> None:
    """Read a sample of a dataset as training would, and report latency and memory."""
    from nightbench.graphs.smoke import default_report, run_smoke_test, summary

    options = _validated(
        SmokeOptions,
        num_random=num_random,
        max_shards=max_shards,
        batch_size=batch_size,
        num_workers=num_workers,
        worker_timeout_s=worker_timeout_s,
        max_batches=max_batches,
        max_cached_shards=max_cached_shards,
        repeat_count=repeat_count,
        seed=seed,
        torch_threads=default_torch_threads() if torch_threads is None else torch_threads,
        strict=not no_strict,
    )
    result = run_smoke_test(compact, report or default_report(compact), options)
    show_json(summary(result))
    if result["status"] != "passed":
        show_error(result["error"])
        raise typer.Exit(1)


def _validated(model: type[Options], **flags: Any) -> Options:
    try:
        return model(**flags)
    except ValidationError as error:
        first = error.errors()[0]
        flag = str(first["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag} is {first['input']}", remedy=f"{first['msg']}.") from None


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
