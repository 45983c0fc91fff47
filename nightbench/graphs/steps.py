"""The steps that the graphs assets run."""

import os
import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from nightbench.clusters.slurm.service import Slurm
from nightbench.errors import InputError
from nightbench.figures import Table
from nightbench.formats.atomic import write_json, write_text
from nightbench.formats.hashing import hash_paths
from nightbench.formats.json_files import read_own_json, read_versioned_json
from nightbench.formats.messages import count
from nightbench.graphs import smoke
from nightbench.graphs.settings import GRAPHS_PER_SHARD, GraphsSettings, SmokeOptions
from nightbench.graphs.smoke import SmokeRun, run_smoke_test
from nightbench.measure import take_sample
from nightbench.progress import log_progress
from nightbench.runtime.locks import measurement_lock, waited_lock
from nightbench.runtime.machine import Machine
from nightbench.runtime.worker import run_in_child
from nightbench.steps import Check, Outcome, Source, Step

if TYPE_CHECKING:
    from nightbench.graphs.build import Build

_INVENTORY = "systems.json"
_VERSION = 1
_SAMPLE = "systems"
_DATASET = "dataset"
_PREVIEW_ROWS = 20
_FEWEST_SHARDS = 4


class _Inventory(BaseModel):
    """The list of systems that ``docking_systems`` saves. The user's files are not copied."""

    format_version: int = _VERSION
    path: str | None
    """The source folder, or None for the generated sample, which is saved beside this file."""
    poses: dict[str, int | None]


def list_systems(step: Step, settings: GraphsSettings) -> Outcome:
    from nightbench.graphs.build import find_units, list_unit

    source = Path(settings.systems or step.output / _SAMPLE)
    if not settings.systems:
        from nightbench.graphs.docking.sample import write_sample_systems

        write_sample_systems(source)
    listings = [list_unit(unit) for unit in find_units(source, settings.pocket)]
    inventory = _Inventory(
        path=settings.systems, poses={listing.name: listing.poses for listing in listings}
    )
    write_text(step.output / _INVENTORY, inventory.model_dump_json(indent=2))
    problems = [listing.problem for listing in listings if listing.problem]
    check = Check(
        name="systems_are_complete",
        passed=not problems or (settings.skip_bad and len(problems) < len(listings)),
        detail=f"{len(problems):,} of {len(listings):,} lack a file. {' '.join(problems[:3])}",
    )
    rows = [[listing.name, listing.poses, listing.size] for listing in listings[:_PREVIEW_ROWS]]
    return Outcome(
        source=Source(input_hash=hash_paths([source]), sample=not settings.systems),
        numbers={
            "systems": len(listings),
            "poses": sum(listing.poses or 0 for listing in listings),
            "source_bytes": sum(listing.size for listing in listings),
        },
        tables=[Table(title="Systems", columns=["system", "poses", "bytes"], rows=rows)],
        checks=[check],
        warnings=problems[:_PREVIEW_ROWS],
    )


def build_compact_dataset(step: Step, settings: GraphsSettings) -> Outcome:
    from nightbench.graphs.figures import rmsd_chart, sample_graphs

    folder = step.inputs["docking_systems"]
    inventory = _Inventory.model_validate(read_versioned_json(folder / _INVENTORY, _VERSION))
    source = Path(inventory.path or folder / _SAMPLE)
    if step.source and hash_paths([source]) != step.source.input_hash:
        raise InputError(
            "the systems have changed since they were listed",
            path=source,
            remedy="Materialize docking_systems again.",
        )
    build = _build(source, step, settings, inventory)
    manifest = build.manifest
    sample = sample_graphs(step.output / _DATASET)
    bytes_per_graph = manifest.size / manifest.n_graphs
    preview = sample.rows[:: -(-len(sample.rows) // _PREVIEW_ROWS)]
    return Outcome(
        numbers={
            "graphs": manifest.n_graphs,
            "systems": manifest.n_systems,
            "skipped_systems": len(manifest.skipped),
            "shards": len(manifest.shards),
            "size_bytes": manifest.size,
            "bytes_per_graph": bytes_per_graph,
            "times_smaller": sample.expanded_bytes_per_graph / bytes_per_graph,
        },
        facts={"method": manifest.method},
        tables=[Table.from_records("Graphs", preview)],
        charts=[rmsd_chart(sample.rmsds)] if sample.rmsds else [],
        checks=[_check_intact(step.output / _DATASET, build, inventory)],
    )


def report_on_dataset(step: Step, settings: GraphsSettings, slurm: Slurm | None) -> Outcome:
    from nightbench.graphs.figures import smoke_outcome
    from nightbench.graphs.store.manifest import read_manifest

    compact = step.inputs["compact_dataset"] / _DATASET
    options = settings.model_dump(include=set(SmokeOptions.model_fields))
    request = smoke.Request(compact=compact.absolute(), options=options)
    run = _run_on_cluster(request, slurm, step.state) if slurm else _run_here(request, step.output)
    # The report is kept under another path than the one that it was written to.
    places = {"compact": str(request.compact), "report": smoke.REPORT}
    report: dict[str, Any] = run.report | places | {"config": run.report["config"] | places}
    write_json(step.output / smoke.REPORT, report | ({"slurm": run.slurm} if run.slurm else {}))
    if report["status"] != "passed":
        return smoke_outcome(run, {})
    manifest = read_manifest(compact)
    pocket = manifest.docking.model_dump(exclude_defaults=True) if manifest.docking else {}
    return smoke_outcome(run, {"shards": len(manifest.shards), **pocket})


def _build(source: Path, step: Step, settings: GraphsSettings, inventory: _Inventory) -> "Build":
    from nightbench.graphs.build import build_dataset

    # A small dataset is split, so that the smoke test crosses shards.
    quarter = sum(filter(None, inventory.poses.values())) // _FEWEST_SHARDS or GRAPHS_PER_SHARD
    per_shard = settings.graphs_per_shard or min(quarter, GRAPHS_PER_SHARD)
    options = settings.model_copy(update={"graphs_per_shard": per_shard})
    labels = Path(settings.labels) if settings.labels else None
    on_progress = log_progress("Converting")
    # Build in the step's state folder, so that the next run can resume a killed build.
    with waited_lock(step.state / "lock", "another build of this dataset"):
        build = build_dataset(source, step.state / _DATASET, options, on_progress, labels)
        shutil.move(step.state / _DATASET, step.output / _DATASET)
    return build


def _check_intact(folder: Path, build: "Build", inventory: _Inventory) -> Check:
    from nightbench.graphs.store.reader import verify_dataset
    from nightbench.graphs.store.shard import DamagedDatasetError

    name, manifest = "dataset_is_intact", build.manifest
    try:
        verify_dataset(folder, log_progress("Verifying"))
    except DamagedDatasetError as error:
        return Check(name=name, passed=False, detail=str(error))
    detail = f"{count(manifest.n_graphs, 'graph')} match their checksums and invariants."
    if not manifest.docking:
        return Check(name=name, passed=True, detail=detail)
    skipped = {system.system_id for system in manifest.skipped}
    poses = sum(number or 0 for system, number in inventory.poses.items() if system not in skipped)
    detail += f" Their sources hold {count(poses, 'pose')}, {build.repeats:,} of them repeats."
    return Check(name=name, passed=poses - build.repeats == manifest.n_graphs, detail=detail)


def _run_here(request: smoke.Request, folder: Path) -> SmokeRun:
    options = SmokeOptions.model_validate(request.options)
    test = partial(run_smoke_test, request.compact, folder / smoke.REPORT, options)
    with measurement_lock(smoke.PURPOSE):
        report, sample = take_sample(partial(run_in_child, test))
    return SmokeRun(report, other_cpu_share=sample.other_cpu_share)


def _run_on_cluster(request: smoke.Request, slurm: Slurm, state: Path) -> SmokeRun:
    """Run the smoke test as a SLURM job. The node takes its own measurement lock, not ours."""
    with slurm.job_folder(state) as folder:
        if slurm.work_dir:  # The nodes may be unable to see the home folder.
            shutil.copytree(request.compact, folder / "dataset", copy_function=_link_or_copy)
            request = request.model_copy(update={"compact": folder / "dataset"})
        write_text(folder / smoke.REQUEST, request.model_dump_json())
        command = slurm.module_command(smoke.__name__, str(folder))
        run = slurm.run(command, folder, name="graphs-smoke")
        run.raise_for_failure("the smoke test")
        for name in (smoke.REPORT, smoke.MACHINE):
            slurm.wait_for_file(folder / name)
        return SmokeRun(
            report=read_own_json(folder / smoke.REPORT),
            machine=Machine.model_validate(read_own_json(folder / smoke.MACHINE)),
            slurm={"job_id": run.job_id, "node": run.node, **run.accounting},
        )


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)
