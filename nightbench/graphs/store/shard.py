"""A shard file: a header, blocks of bytes, an index with one entry for each graph, and names."""

import json
import mmap
import os
import struct
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import xxhash

from nightbench.errors import NightbenchError
from nightbench.graphs.store.encoding import EncodedGraph
from nightbench.graphs.store.layout import Array, Layout, StoredGraph, SystemId, unpack_layout

FORMAT_VERSION = 1
_MAGIC = b"NBGRAPHS"
_HEADER = struct.Struct("<8s6Q")
_CHECKSUM = struct.Struct("<Q")
# An index entry has the starts and lengths of the layout, the template and the own block, the
# system's number and the graph's position in its source. A checksum of it and its blocks follows.
_ENTRY = struct.Struct("<3Q4IQ")
_CHECKED_ENTRY = struct.Struct(f"{_ENTRY.format}Q")
_ENTRY_BYTES = _CHECKED_ENTRY.size
_SYSTEM_OFFSET = struct.calcsize("<3Q3I")


class DamagedDatasetError(NightbenchError):
    """A dataset's files are not as they were written."""


def damaged(problem: str, path: Path, place: str | None = None) -> DamagedDatasetError:
    remedy = "Copy the dataset again, or rebuild it."
    return DamagedDatasetError(problem, path=path, place=place, remedy=remedy)


class _Header(NamedTuple):
    magic: bytes
    version: int
    size: int
    graphs: int
    index_start: int
    index_checksum: int
    names_checksum: int


class ShardWriter:
    """Streams graphs into an open file. A block that several graphs use is written once."""

    def __init__(self, file: IO[bytes]) -> None:
        self.count = 0
        self.size = _HEADER.size
        self._file = file
        self._index = bytearray()
        self._systems: dict[SystemId, int] = {}
        self._starts: dict[bytes, int] = {}
        file.write(bytes(_HEADER.size))

    def add(self, graph: EncodedGraph) -> None:
        blocks = (graph.layout, graph.template, graph.own)
        starts = (self._once(graph.layout), self._once(graph.template), self._append(graph.own))
        system = self._systems.setdefault(graph.system_id, len(self._systems))
        entry = _ENTRY.pack(*starts, *map(len, blocks), system, graph.source_index)
        checksum = _checksum(entry, graph.layout, graph.template + graph.own)
        self._index += entry + _CHECKSUM.pack(checksum)
        self.count += 1

    def finish(self) -> str:
        """Complete the file, and return the tag that identifies it in the manifest."""
        names = json.dumps(list(self._systems)).encode()
        index_start = self._append(bytes(self._index))
        self._append(names)
        checksums = map(xxhash.xxh3_64_intdigest, (bytes(self._index), names))
        header = _HEADER.pack(
            _MAGIC, FORMAT_VERSION, self.size, self.count, index_start, *checksums
        )
        self._file.seek(0)
        self._file.write(header)
        return xxhash.xxh3_64_hexdigest(header)

    def _once(self, block: bytes) -> int:
        key = xxhash.xxh3_128_digest(block)
        if key not in self._starts:
            self._starts[key] = self._append(block)
        return self._starts[key]

    def _append(self, block: bytes) -> int:
        self._file.write(block)
        self.size += len(block)
        return self.size - len(block)


class Shard:
    """A memory-mapped shard. It returns only copies, so dropping it ends the mapping."""

    def __init__(self, path: Path, tag: str | None = None) -> None:
        self.path = path
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                self._header = self._read_header(os.pread(descriptor, _HEADER.size, 0), tag)
                self._map = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise damaged(f"cannot read this shard ({error.strerror})", path) from None
        self._view = memoryview(self._map)
        self._check_size()

    def __len__(self) -> int:
        return self._header.graphs

    def graphs(self, numbers: Sequence[int]) -> list[StoredGraph]:
        """Copy these graphs' bytes into one buffer, check them, and return the graphs."""
        self._check_size()
        entries = [self._entry(number) for number in numbers]
        blocks, view = [], self._view
        for _, (_, template_at, own_at, _, template_size, own_size, _, _, _) in entries:
            blocks.append(view[template_at : template_at + template_size])
            blocks.append(view[own_at : own_at + own_size])
        buffer, graphs, start = b"".join(blocks), [], 0
        copied, known, layout = memoryview(buffer), None, Layout(())
        for number, (packed, entry) in zip(numbers, entries, strict=True):
            layout_at, _, _, layout_size, template_size, own_size, _, _, expected = entry
            stop = start + template_size + own_size
            text = self._map[layout_at : layout_at + layout_size]
            if _checksum(packed[: _ENTRY.size], text, copied[start:stop]) != expected:
                raise damaged("the bytes do not match their checksum", self.path, f"graph {number}")
            if text != known:  # Comparing is faster than the hashing of unpack_layout's cache.
                known, layout = text, unpack_layout(text)
            graphs.append(StoredGraph(layout, buffer, start, stop))
            start = stop
        return graphs

    def encoded(self, number: int) -> EncodedGraph:
        (graph,) = self.graphs([number])
        layout_at, _, _, layout_size, template_size, _, system, index, _ = self._entry(number)[1]
        layout = self._map[layout_at : layout_at + layout_size]
        template, own = graph.buffer[:template_size], graph.buffer[template_size:]
        return EncodedGraph(layout, template, own, self.system_ids[system], index)

    def origin(self, number: int) -> tuple[SystemId, int]:
        """Return a graph's system, and its position in its source."""
        graph = self.encoded(number)
        return graph.system_id, graph.source_index

    @cached_property
    def system_ids(self) -> list[SystemId]:
        self._check_size()
        names = self._map[self._entry_start(len(self)) :]
        if xxhash.xxh3_64_intdigest(names) != self._header.names_checksum:
            raise damaged("the list of systems does not match its checksum", self.path)
        return list(json.loads(names))

    def system_numbers(self) -> Array:
        """Return the index in ``system_ids`` of each graph's system."""
        self._check_size()
        index = self._map[self._entry_start(0) : self._entry_start(len(self))]
        if xxhash.xxh3_64_intdigest(index) != self._header.index_checksum:
            raise damaged("the index does not match its checksum", self.path)
        return np.ndarray((len(self),), "<u4", index, _SYSTEM_OFFSET, (_ENTRY_BYTES,))

    def _read_header(self, packed: bytes, tag: str | None) -> _Header:
        if len(packed) < _HEADER.size or not packed.startswith(_MAGIC):
            raise damaged("this is not a shard, or its start is lost", self.path)
        if tag is not None and xxhash.xxh3_64_hexdigest(packed) != tag:
            raise damaged("this is not the shard that the manifest lists", self.path)
        header = _Header(*_HEADER.unpack(packed))
        if header.version != FORMAT_VERSION:
            raise damaged(f"the shard has the format version {header.version}", self.path)
        return header

    def _check_size(self) -> None:
        # Touching a page that was cut off after mapping would kill the process with SIGBUS.
        if (size := self._map.size()) != self._header.size:
            raise damaged(f"the shard has {size:,} bytes, not {self._header.size:,}", self.path)

    def _entry_start(self, number: int) -> int:
        return self._header.index_start + number * _ENTRY_BYTES

    def _entry(self, number: int) -> tuple[bytes, tuple[int, ...]]:
        """Return a graph's index entry with its checksum, as bytes and as numbers."""
        start = self._header.index_start + number * _ENTRY_BYTES
        packed = self._map[start : start + _ENTRY_BYTES]
        return packed, _CHECKED_ENTRY.unpack(packed)


def _checksum(entry: bytes, layout: bytes, source: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(source, seed=xxhash.xxh3_64_intdigest(entry + layout))
