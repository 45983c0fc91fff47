"""Builds a dataset from docking systems or ``.pt`` files: in parallel, and resumably."""

import logging
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from nightbench.cores import usable_cores
from nightbench.errors import InputError
from nightbench.graphs.labels import SCORES, LabelTable, ScoreColumns
from nightbench.graphs.parts import Converted, Unit, convert, find_units, read_notes, read_part
from nightbench.graphs.store.encoding import EncodedGraph, with_values
from nightbench.graphs.store.layout import unpack_layout
from nightbench.graphs.store.manifest import Manifest, Pocket, SkippedSystem
from nightbench.graphs.store.staging import staging_for
from nightbench.graphs.store.writer import GRAPHS_PER_SHARD, write_shards
from nightbench.progress import OnProgress, ignore_progress
from nightbench.runtime.worker import WorkerPool

_PT_FILES_PER_TASK = 256
# Fewer are done sooner than a worker starts.
_TASKS_PER_WORKER = 16
_PROBLEMS_SHOWN = 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildOptions:
    workers: int | None = None
    method: str = "unspecified"
    skip_bad: bool = False
    graphs_per_shard: int = GRAPHS_PER_SHARD
    pocket: Pocket = Pocket()  # noqa: RUF009 (it is frozen)
    labels: Path | None = None


@dataclass(frozen=True)
class Build:
    manifest: Manifest
    resumed: int
    """How many systems or files an earlier build had converted already."""


def build_dataset(
    source: Path,
    destination: Path,
    options: BuildOptions,
    on_progress: OnProgress = ignore_progress,
) -> Build:
    if source.resolve().is_relative_to(destination.resolve()):
        raise InputError(
            "the dataset would replace its source", path=destination, remedy="Name a new folder."
        )
    units = find_units(source, options.pocket)
    units = [unit for unit in units if unit.path.resolve() != destination.resolve()]
    labels = LabelTable(options.labels) if options.labels else None
    with staging_for(destination) as staging:
        results: list[Converted] = []
        with closing(_convert_all(units, staging.parts, options.workers)) as conversions:
            for converted in conversions:
                results.append(converted)
                on_progress(len(results), len(units))
        parts = [each.part for each in results if each.part]
        skipped = [each.skipped for each in results if each.skipped]
        _judge(skipped, len(units), source, options.skip_bad)
        if units and not units[0].needs_crystal:
            _log.warning("No system has a crystal ligand, so there is no y_grt, y_true or rmsd.")
        columns = _survey_notes(parts)
        if labels:
            graphs = chain.from_iterable(map(read_part, parts))
            labels.check_covers((graph.system_id, graph.source_index) for graph in graphs)
        manifest = write_shards(
            staging.dataset,
            chain.from_iterable(_finished(part, columns, labels) for part in parts),
            method=options.method,
            graphs_per_shard=options.graphs_per_shard,
            docking=units[0].pocket if units else None,
            skipped=skipped,
            score_names=columns.names,
        )
        if not manifest.n_graphs:
            raise InputError("there are no graphs here", path=source, remedy="Check the path.")
    return Build(manifest, resumed=sum(each.resumed for each in results))


def _survey_notes(parts: list[Path]) -> ScoreColumns:
    """Show the readers' warnings, and find which scores there are."""
    poses, poses_by_score, warnings = 0, Counter[str](), []
    for notes in map(read_notes, parts):
        poses += len(notes.scores)
        poses_by_score.update(chain.from_iterable(notes.scores))
        warnings += notes.warnings
    for warning in warnings:
        _log.warning("%s", warning)
    return ScoreColumns.of(poses_by_score, poses)


def _finished(
    part: Path, columns: ScoreColumns, labels: LabelTable | None
) -> Iterator[EncodedGraph]:
    with_gaps = {*(labels.with_gaps if labels else ()), *([SCORES] if columns.have_gaps else ())}
    for graph, scores in zip(read_part(part), read_notes(part).scores, strict=True):
        values = labels.values(graph.system_id, graph.source_index) if labels else {}
        for field in unpack_layout(graph.layout).fields:
            if labels and field.name in values:
                raise InputError(
                    f"the graphs have a field named {field.name} already",
                    path=labels.path,
                    remedy="Rename the column.",
                )
        if columns.names:
            values = {SCORES: columns.row(scores), **values}
        yield with_values(graph, values, with_gaps) if values else graph


def _judge(skipped: list[SkippedSystem], total: int, source: Path, skip_bad: bool) -> None:
    if skipped and not (skip_bad and len(skipped) < total):
        lines = [f"{len(skipped):,} of {total:,} cannot be read:"]
        lines += [f"  {each.system_id}: {each.reason}" for each in skipped[:_PROBLEMS_SHOWN]]
        if len(skipped) > _PROBLEMS_SHOWN:
            lines.append(f"  and {len(skipped) - _PROBLEMS_SHOWN:,} more")
        if len(skipped) < total:
            lines.append("Mend them, or leave them out with --skip-bad (skip_bad in the settings).")
        raise InputError("\n".join(lines), path=source)
    for each in skipped:
        _log.warning("Skipped %s: %s", each.system_id, each.reason)


def _convert_all(
    units: list[Unit], parts: Path, workers: int | None
) -> Generator[Converted, None, None]:
    size = 1 if units and units[0].pocket else _PT_FILES_PER_TASK
    tasks = [units[start : start + size] for start in range(0, len(units), size)]
    workers = min(workers or min(usable_cores(), len(tasks) // _TASKS_PER_WORKER), len(tasks))
    work = partial(convert, parts=parts)
    if workers <= 1:
        yield from chain.from_iterable(map(work, tasks))
        return
    with closing(WorkerPool(workers)) as pool:
        yield from chain.from_iterable(pool.map(work, tasks))
