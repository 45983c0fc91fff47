"""Reads and verifies a dataset, with only a few of its shards mapped at a time."""

import os
from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from nightbench.errors import InputError
from nightbench.formats.hashing import file_sha256
from nightbench.formats.messages import count
from nightbench.graphs.store.layout import BrokenInvariantError, Layout, StoredGraph
from nightbench.graphs.store.manifest import (
    MANIFEST,
    Manifest,
    check_layout,
    check_pose_edges,
    check_pose_nodes,
    read_manifest,
)
from nightbench.graphs.store.shard import Shard, damaged
from nightbench.graphs.store.writer import SystemCounter
from nightbench.progress import OnProgress, ignore_progress

_REMEMBERED_LAYOUTS = 256


class Reader:
    def __init__(self, folder: Path, max_cached_shards: int, strict: bool) -> None:
        if max_cached_shards < 1:
            raise InputError(
                f"max_cached_shards is {max_cached_shards}", remedy="Ask for at least 1."
            )
        self.folder = folder.absolute()
        self.manifest = read_manifest(self.folder)
        self.strict = strict
        self.starts = [0, *accumulate(shard.count for shard in self.manifest.shards)]
        self._max_cached_shards = max_cached_shards
        self._mapped: OrderedDict[int, Shard] = OrderedDict()
        self._checked_layouts: set[Layout] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapped": OrderedDict(), "_checked_layouts": set()}

    def shard_path(self, number: int) -> Path:
        return self.folder / self.manifest.shards[number].file

    def locate(self, index: int) -> tuple[int, int]:
        """Return the number of a graph's shard, and the graph's number in that shard."""
        if not 0 <= index < self.starts[-1]:
            raise IndexError(f"there is no graph {index} among {self.starts[-1]}")
        shard = bisect_right(self.starts, index) - 1
        return shard, index - self.starts[shard]

    def shard(self, number: int) -> Shard:
        shard = self._mapped.pop(number, None)
        with suppress(KeyError):  # Another thread emptied the cache first.
            while len(self._mapped) >= self._max_cached_shards:
                self._mapped.popitem(last=False)
        if shard is None:
            record = self.manifest.shards[number]
            shard = Shard(self.shard_path(number), record.tag)
            if len(shard) != record.count:
                raise damaged(
                    f"the shard has {count(len(shard), 'graph')}, not {record.count}", shard.path
                )
        self._mapped[number] = shard
        return shard

    def graphs(self, indices: Sequence[int]) -> list[StoredGraph]:
        """Read graphs, starting with mapped shards so that none is mapped twice."""
        places = [self.locate(index) for index in indices]
        wanted: defaultdict[int, list[int]] = defaultdict(list)
        for shard, number in places:
            wanted[shard].append(number)
        found = {
            shard: iter(self.shard(shard).graphs(wanted[shard]))
            for shard in sorted(wanted, key=lambda number: number not in self._mapped)
        }
        graphs = [next(found[shard]) for shard, _ in places]
        if self.strict:
            for index, graph in zip(indices, graphs, strict=True):
                if graph.layout not in self._checked_layouts:
                    self._check_layout(index, graph.layout)
        return graphs

    @contextmanager
    def locating_errors(self, index: int) -> Iterator[None]:
        """Add a graph's file and position to any ``BrokenInvariantError`` in the block."""
        try:
            yield
        except BrokenInvariantError as error:
            shard, number = self.locate(index)
            raise damaged(str(error), self.shard_path(shard), f"graph {number}") from None

    def _check_layout(self, index: int, layout: Layout) -> None:
        with self.locating_errors(index):
            check_layout(layout, self.manifest.fields)
        if len(self._checked_layouts) >= _REMEMBERED_LAYOUTS:
            self._checked_layouts.clear()
        self._checked_layouts.add(layout)


def verify_dataset(
    path: str | os.PathLike[str], on_progress: OnProgress = ignore_progress
) -> Manifest:
    """Raise an error that names the first damaged file, or return the manifest."""
    reader = Reader(Path(path), max_cached_shards=1, strict=True)
    manifest = reader.manifest
    systems = SystemCounter()
    for number, record in enumerate(manifest.shards):
        shard = reader.shard(number)
        if (file_sha256(shard.path), shard.path.stat().st_size) != (record.sha256, record.size):
            raise damaged("the shard does not match its checksum in the manifest", shard.path)
        for system in shard.system_numbers().tolist():
            systems.add(shard.system_ids[system])
        for index in range(*reader.starts[number : number + 2]):
            _check_graph(reader, index)
            on_progress(index + 1, manifest.n_graphs)
    size = sum(record.size for record in manifest.shards)
    if (systems.count, size) != (manifest.n_systems, manifest.size):
        raise damaged("n_systems or size does not match the shards", reader.folder / MANIFEST)
    return manifest


def _check_graph(reader: Reader, index: int) -> None:
    (graph,) = reader.graphs([index])
    with reader.locating_errors(index):
        arrays = graph.fields(lambda tensor: tensor.values, strict=True)
        if reader.manifest.docking:
            check_pose_nodes(arrays)
            check_pose_edges(arrays, reader.manifest.docking)
