"""Builds a dataset from docking systems or ``.pt`` files.

Each system or file is converted to a part file, in parallel, and the parts are then joined into
shards. A build that was interrupted reuses the parts that it finds.
"""

import json
import logging
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from functools import cache, partial
from importlib.metadata import version
from itertools import chain
from logging.handlers import BufferingHandler
from pathlib import Path

from nightbench.cores import usable_cores
from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path, write_text
from nightbench.formats.hashing import hash_value
from nightbench.graphs.docking.files import (
    SystemFiles,
    find_files,
    has_crystal_ligand,
    has_structures,
    system_folders,
    visible_entries,
)
from nightbench.graphs.labels import SCORES, LabelTable, ScoreColumns
from nightbench.graphs.settings import GRAPHS_PER_SHARD, BuildOptions, Pocket
from nightbench.graphs.store.encoding import EncodedGraph, Encoder, with_values
from nightbench.graphs.store.layout import PlainGraph, unpack_layout
from nightbench.graphs.store.manifest import Manifest, SkippedSystem
from nightbench.graphs.store.shard import DamagedDatasetError, Shard, ShardWriter
from nightbench.graphs.store.writer import staged_dataset, write_shards
from nightbench.progress import OnProgress, ignore_progress
from nightbench.runtime.worker import WorkerPool

_PT_TYPES = (".pt", ".pth")
_NOT_GRAPHS = ("pre_transform.pt", "pre_filter.pt")
_MAX_FOLDER_DEPTH = 4
_MAX_WARNINGS = 1000
_NOTES = ".json"

_PT_FILES_PER_TASK = 256
# With fewer tasks than this, a worker takes longer to start than it saves.
_TASKS_PER_WORKER = 16
_PROBLEMS_SHOWN = 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unit:
    """One unit of conversion: a system's folder, or a ``.pt`` file, whose ``pocket`` is None."""

    name: str
    path: Path
    pocket: Pocket | None
    needs_crystal: bool = True
    """False if no system of the source has a crystal ligand."""

    def files(self) -> SystemFiles:
        return find_files(self.path, needs_crystal=self.needs_crystal)


@dataclass(frozen=True)
class Notes:
    """The scores and warnings of a part, which are saved in a JSON file beside it."""

    scores: list[dict[str, float]]
    warnings: list[str]
    repeats: int


@dataclass(frozen=True)
class Converted:
    part: Path | None = None
    resumed: bool = False
    skipped: SkippedSystem | None = None


@dataclass(frozen=True)
class Listing:
    """The poses and bytes of a unit, or why it cannot be read. ``.pt`` files are not counted."""

    name: str
    poses: int | None = None
    size: int = 0
    problem: str | None = None


def find_units(source: Path, pocket: Pocket) -> list[Unit]:
    if source.is_file():
        if source.suffix.lower() not in _PT_TYPES:
            raise InputError(
                "this is not a source",
                path=source,
                remedy="Name a folder of systems or a .pt file.",
            )
        return [Unit(source.name, source, None)]
    is_docking = any(map(has_structures, visible_entries(source)))
    if not is_docking and (files := list(_pt_files(source, _MAX_FOLDER_DEPTH))):
        return [Unit(str(path.relative_to(source)), path, None) for path in files]
    folders = system_folders(source)
    needs_crystal = any(map(has_crystal_ligand, folders))
    return [Unit(folder.name, folder, pocket, needs_crystal) for folder in folders]


def list_unit(unit: Unit) -> Listing:
    from nightbench.graphs.docking.molecules import count_molecules  # RDKit is slow to import.

    if not unit.pocket:
        return Listing(unit.name, size=unit.path.stat().st_size)
    try:
        files = unit.files()
        poses = sum(map(count_molecules, files.poses))
    except InputError as error:
        return Listing(unit.name, problem=str(error))
    return Listing(unit.name, poses, sum(path.stat().st_size for path in files.paths))


def convert(units: list[Unit], parts: Path) -> list[Converted]:
    """Convert units to parts. ``.pt`` files share an encoder, since each may be a single pose."""
    encoder = Encoder()
    return [_convert(unit, parts, Encoder() if unit.pocket else encoder) for unit in units]


def read_part(path: Path) -> Iterator[EncodedGraph]:
    part = Shard(path)
    return map(part.encoded, range(len(part)))


def read_notes(part: Path) -> Notes:
    return Notes(**json.loads(part.with_suffix(_NOTES).read_bytes()))


def _pt_files(folder: Path, depth: int) -> Iterator[Path]:
    for path in visible_entries(folder):
        if path.is_dir():
            yield from _pt_files(path, depth - 1) if depth else ()
        elif path.suffix.lower() in _PT_TYPES and path.name not in _NOT_GRAPHS:
            yield path


def _convert(unit: Unit, parts: Path, encoder: Encoder) -> Converted:
    try:
        part = parts / f"{_part_hash(unit)}.part"
        if _is_complete(part):
            return Converted(part, resumed=True)
        with (
            _captured_warnings() as kept,
            atomic_path(part) as temporary,
            temporary.open("wb") as file,
        ):
            writer, scores, repeats = ShardWriter(file), [], 0
            for graph in _graphs(unit):
                writer.add(_encode(encoder, graph, unit))
                scores.append(graph.scores)
                repeats += graph.copies
            writer.finish()
            notes = Notes(
                scores, list(dict.fromkeys(record.getMessage() for record in kept.buffer)), repeats
            )
            write_text(part.with_suffix(_NOTES), json.dumps(asdict(notes)))
            return Converted(part)
    except InputError as error:
        return Converted(skipped=SkippedSystem(system_id=unit.name, reason=str(error)))


def _encode(encoder: Encoder, graph: PlainGraph, unit: Unit) -> EncodedGraph:
    try:
        return encoder.encode(graph)
    except InputError as error:
        raise InputError(str(error), path=unit.path) from None


def _graphs(unit: Unit) -> Iterator[PlainGraph]:
    # Each reader takes seconds to import, and a build needs one of them.
    if unit.pocket:
        from nightbench.graphs.docking.poses import pose_graphs

        return pose_graphs(unit.files(), unit.pocket)
    from nightbench.graphs.pyg import read_pt_graphs

    return read_pt_graphs(unit.path)


def _part_hash(unit: Unit) -> str:
    """Return a hash of everything that decides the content of a unit's part."""
    stamps = []
    for path in unit.files().paths if unit.pocket else [unit.path]:
        try:
            status = path.stat()
        except OSError as error:
            raise InputError(
                f"cannot read this file ({error.strerror})", path=path, remedy="Check the path."
            ) from None
        stamps.append([str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    return hash_value([_version(), unit.name, unit.pocket and unit.pocket.model_dump(), stamps])


@cache
def _version() -> str:
    return version("nightbench")


def _is_complete(part: Path) -> bool:
    try:
        return sum(1 for _ in read_part(part)) == len(read_notes(part).scores)
    except (DamagedDatasetError, OSError, ValueError, TypeError):
        return False


@contextmanager
def _captured_warnings() -> Iterator[BufferingHandler]:
    """Capture the readers' warnings, which would be lost in a worker's own log."""
    logger, handler = (
        logging.getLogger("nightbench.graphs.docking"),
        BufferingHandler(_MAX_WARNINGS),
    )
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield handler
    finally:
        logger.propagate = True
        logger.removeHandler(handler)


@dataclass(frozen=True)
class Build:
    manifest: Manifest
    resumed: int
    """How many systems or files an earlier build had converted already."""
    repeats: int
    """How many poses were left out because their system holds them already."""


def build_dataset(
    source: Path,
    destination: Path,
    options: BuildOptions,
    on_progress: OnProgress = ignore_progress,
    labels_file: Path | None = None,
) -> Build:
    if source.resolve().is_relative_to(destination.resolve()):
        raise InputError(
            "the dataset would replace its source", path=destination, remedy="Name a new folder."
        )
    units = find_units(source, options.pocket)
    units = [unit for unit in units if unit.path.resolve() != destination.resolve()]
    labels = LabelTable(labels_file) if labels_file else None
    with staged_dataset(destination) as staging:
        results: list[Converted] = []
        with closing(_convert_all(units, staging.parts, options.workers)) as conversions:
            for converted in conversions:
                results.append(converted)
                on_progress(len(results), len(units))
        parts = [converted.part for converted in results if converted.part]
        skipped = [converted.skipped for converted in results if converted.skipped]
        _report_skipped(skipped, len(units), source, options.skip_bad)
        if units and not units[0].needs_crystal:
            _log.warning("No system has a crystal ligand, so there is no y_grt, y_true or rmsd.")
        columns = _read_score_columns(parts)
        if labels:
            graphs = chain.from_iterable(map(read_part, parts))
            labels.check_covers((graph.system_id, graph.source_index) for graph in graphs)
        manifest = write_shards(
            staging.dataset,
            chain.from_iterable(_with_scores_and_labels(part, columns, labels) for part in parts),
            method=options.method,
            graphs_per_shard=options.graphs_per_shard or GRAPHS_PER_SHARD,
            docking=units[0].pocket if units else None,
            skipped=skipped,
            score_names=columns.names,
        )
        if not manifest.n_graphs:
            raise InputError("there are no graphs here", path=source, remedy="Check the path.")
        repeats = sum(read_notes(part).repeats for part in parts)
    return Build(manifest, sum(converted.resumed for converted in results), repeats)


def _read_score_columns(parts: list[Path]) -> ScoreColumns:
    """Log the readers' warnings, and return the score columns that the parts need."""
    poses, poses_by_score, warnings = 0, Counter[str](), []
    for notes in map(read_notes, parts):
        poses += len(notes.scores)
        poses_by_score.update(chain.from_iterable(notes.scores))
        warnings += notes.warnings
    for warning in warnings:
        _log.warning("%s", warning)
    return ScoreColumns.of(poses_by_score, poses)


def _with_scores_and_labels(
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


def _report_skipped(skipped: list[SkippedSystem], total: int, source: Path, skip_bad: bool) -> None:
    if skipped and not (skip_bad and len(skipped) < total):
        lines = [f"{len(skipped):,} of {total:,} cannot be read:"]
        lines += [f"  {system.system_id}: {system.reason}" for system in skipped[:_PROBLEMS_SHOWN]]
        if len(skipped) > _PROBLEMS_SHOWN:
            lines.append(f"  and {len(skipped) - _PROBLEMS_SHOWN:,} more")
        if len(skipped) < total:
            lines.append("Fix them, or leave them out with --skip-bad (skip_bad in the settings).")
        raise InputError("\n".join(lines), path=source)
    for system in skipped:
        _log.warning("Skipped %s: %s", system.system_id, system.reason)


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
