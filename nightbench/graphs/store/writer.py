"""Writes encoded graphs as shards and a manifest, in a hidden folder until they are complete."""

import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from filelock import FileLock, Timeout

from nightbench.errors import InputError, NightbenchError
from nightbench.formats.atomic import atomic_path, replace_directory
from nightbench.formats.hashing import file_sha256
from nightbench.formats.json_files import refuse_newer
from nightbench.graphs.settings import Pocket
from nightbench.graphs.store.encoding import EncodedGraph
from nightbench.graphs.store.layout import SystemId, unpack_layout
from nightbench.graphs.store.manifest import (
    MANIFEST,
    SHARD_PATTERN,
    FieldRecord,
    Manifest,
    ShardRecord,
    SkippedSystem,
    read_manifest_json,
    write_manifest,
)
from nightbench.graphs.store.shard import FORMAT_VERSION, ShardWriter
from nightbench.runtime.staging import staged_folder

_FULL_SHARD_BYTES = 2**28

_OUR_FILES = (MANIFEST, SHARD_PATTERN, "smoke_report_*.json")
_log = logging.getLogger(__name__)


class SystemCounter:
    """Counts systems. A graph without one is a system of its own."""

    def __init__(self) -> None:
        self.returns = 0
        """How often a system appeared again after another one."""
        self._named: set[SystemId] = set()
        self._unnamed = 0
        self._last: SystemId = None

    @property
    def count(self) -> int:
        return len(self._named) + self._unnamed

    def add(self, system_id: SystemId) -> None:
        if system_id is None:
            self._unnamed += 1
        elif system_id != self._last:
            self.returns += system_id in self._named
            self._named.add(system_id)
        self._last = system_id


class _Contents:
    """Collects the systems and fields of the written graphs, for the manifest."""

    def __init__(self) -> None:
        self.systems = SystemCounter()
        self.fields: dict[str, FieldRecord] = {}
        self._last_layout: bytes | None = None

    def add(self, graph: EncodedGraph) -> None:
        self.systems.add(graph.system_id)
        if graph.layout == self._last_layout:
            return
        new = {field.name: FieldRecord.of(field) for field in unpack_layout(graph.layout).fields}
        for name, record in (self.fields | new).items():
            if name in self.fields and name in new:
                self.fields[name] = self.fields[name].widened(record)
            else:
                self.fields[name] = record.model_copy(
                    update={"optional": self._last_layout is not None}
                )
        self._last_layout = graph.layout

    def warn(self) -> None:
        if self.systems.returns > self.systems.count:
            _log.warning("The systems are mixed. Sort the graphs by system_id to save space.")
        for name, record in self.fields.items():
            if not record.finite:
                _log.warning("The field %s holds values that are not finite.", name)
            if record.optional or any(shape.count(None) > 1 for shape in record.shapes):
                _log.warning("Graphs differ in having %s, or in its width: batches may fail.", name)


def write_shards(
    folder: Path,
    graphs: Iterable[EncodedGraph],
    *,
    method: str,
    graphs_per_shard: int,
    docking: Pocket | None = None,
    skipped: Sequence[SkippedSystem] = (),
    score_names: Sequence[str] = (),
) -> Manifest:
    if graphs_per_shard < 1:
        raise InputError(f"graphs_per_shard is {graphs_per_shard}", remedy="Ask for at least 1.")
    contents = _Contents()
    shards = []
    for number, members in groupby(graphs, _ShardNumbers(graphs_per_shard)):
        shards.append(_write_shard(folder / f"shard-{number:05d}.bin", members, contents))
    if not docking:  # A build from structures has already warned of what is missing.
        contents.warn()
    manifest = Manifest(
        method=method,
        n_graphs=sum(shard.count for shard in shards),
        n_systems=contents.systems.count,
        size=sum(shard.size for shard in shards),
        docking=docking,
        fields=contents.fields,
        score_names=list(score_names),
        skipped=list(skipped),
        shards=shards,
    )
    write_manifest(folder, manifest)
    return manifest


class _ShardNumbers:
    """Assigns each graph in turn to a shard. A full shard still takes the rest of its system."""

    def __init__(self, graphs_per_shard: int) -> None:
        self._graphs_per_shard = graphs_per_shard
        self._number = self._count = self._bytes = 0
        self._last: EncodedGraph | None = None

    def __call__(self, graph: EncodedGraph) -> int:
        last, self._last = self._last, graph
        starts_system = last is None or graph.system_id is None or graph.system_id != last.system_id
        is_full = self._count >= self._graphs_per_shard
        if (is_full and starts_system) or self._bytes >= _FULL_SHARD_BYTES:
            self._number += 1
            self._count = self._bytes = 0
        self._count += 1
        self._bytes += len(graph.own)
        if last is None or graph.template != last.template:
            self._bytes += len(graph.template)
        return self._number


def _write_shard(path: Path, graphs: Iterator[EncodedGraph], contents: _Contents) -> ShardRecord:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        writer = ShardWriter(file)
        for graph in graphs:
            writer.add(graph)
            contents.add(graph)
        tag = writer.finish()
    return ShardRecord(
        file=path.name, count=writer.count, size=writer.size, sha256=file_sha256(path), tag=tag
    )


@dataclass(frozen=True)
class BuildFolders:
    dataset: Path
    """An empty folder, which replaces the destination if the build succeeds."""
    parts: Path
    """The folder of parts, which is kept if the build fails so that the next one can resume."""


@contextmanager
def staged_dataset(destination: Path) -> Iterator[BuildFolders]:
    destination = destination.resolve()
    _check_replaceable(destination)
    folder = destination.with_name(f".{destination.name}.building")
    with _locked(folder, destination), staged_folder(folder, "dataset") as dataset:
        staging = BuildFolders(dataset, folder / "parts")
        staging.parts.mkdir(exist_ok=True)
        try:
            yield staging
            _check_replaceable(destination)
            for path in destination.glob("*"):
                if not any(map(path.match, _OUR_FILES)):
                    shutil.copy2(path, staging.dataset, follow_symlinks=False)
            replace_directory(staging.dataset, destination)
            shutil.rmtree(staging.parts)
        finally:
            with suppress(OSError):  # It holds parts to resume from.
                staging.parts.rmdir()


@contextmanager
def _locked(folder: Path, destination: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise NightbenchError(
            "another build is writing this dataset", path=destination, remedy="Wait for it to end."
        ) from None
    try:
        yield
    finally:
        (folder / "lock").unlink(missing_ok=True)
        with suppress(OSError):  # It holds parts, or the next build has just begun.
            folder.rmdir()
        lock.release()


def _check_replaceable(destination: Path) -> None:
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return
    try:
        content = read_manifest_json(destination / MANIFEST)
    except InputError:
        # Rebuilding is the remedy for a damaged manifest, so that must not prevent it.
        is_dataset = (destination / MANIFEST).exists() and any(destination.glob(SHARD_PATTERN))
    else:
        refuse_newer(content.get("format_version"), FORMAT_VERSION, destination / MANIFEST)
        is_dataset = True
    if not is_dataset or any(path.is_dir() for path in destination.iterdir()):
        raise InputError(
            "this holds something other than a compact dataset, and would be replaced",
            path=destination,
            remedy="Name a new folder.",
        )
