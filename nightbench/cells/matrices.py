"""Reads and writes count matrices in Zarr, chunk by chunk, in any worker.

The common codecs are decoded here, which is faster than the zarr library and spares executors its
import. Arrays are written in Zarr format 2, which every AnnData version reads.
"""

import itertools
import json
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numcodecs import Blosc, VLenUTF8, blosc, zstd
from numpy.typing import DTypeLike, NDArray

from nightbench.cells.locations import StoragePath
from nightbench.errors import InputError, NightbenchError, describe

Array = NDArray[Any]
Position = tuple[int, ...]
"""The index of a chunk along each axis."""
Codec = Literal["none", "blosc", "zstd", "other"]

_BLOSC_SIZES = struct.Struct("<4xI4xI")

# A block stays in the processor's cache between decoding and the kernels.
_BLOCK_ENTRIES = 2**18

_BLOSC = Blosc("lz4", 5, Blosc.SHUFFLE)
# Rows of the output repeat one another wherever a count is zero. Blosc's shuffle would hide that.
ROWS_CODEC = Blosc("lz4", 5, Blosc.NOSHUFFLE)
_LOCAL_CHUNK_LENGTH = 2**18
# Chunks in Cloud Storage are larger, because each one costs a request.
_CLOUD_CHUNK_LENGTH = 2**22
_TEXT_CHUNK_LENGTH = 2**16


@dataclass(frozen=True)
class StoredArray:
    place: StoragePath
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]
    codec: Codec
    key_template: str
    """The pattern of a chunk's file name, such as ``c/{}/{}``."""
    file_shape: tuple[int, ...]
    """The part of the array in one file: a chunk, or a shard of several."""
    fill_value: float | None
    """The value that a missing chunk reads as, or None if a missing chunk is an error."""

    def key(self, position: Position) -> str:
        sizes = zip(position, self.chunks, self.file_shape, strict=True)
        return self.key_template.format(*(at * chunk // file for at, chunk, file in sizes))

    def positions(self) -> Iterator[Position]:
        sizes = zip(self.shape, self.chunks, strict=True)
        return itertools.product(*(range(math.ceil(size / chunk)) for size, chunk in sizes))

    def missing_files(self) -> Iterator[str]:
        present = set(self.place.files())
        return (key for key in map(self.key, self.positions()) if key not in present)

    def missing_error(self, key: str) -> InputError:
        return InputError(
            "this chunk is missing, and would read as zeros",
            path=(self.place / key).url,
            remedy="Copy the store again. If the chunk truly holds only zeros, "
            "write the store with zarr's write_empty_chunks.",
        )

    def read_chunk(self, position: Position, into: Array) -> None:
        """Decode one chunk into a contiguous array that has a whole chunk's shape."""
        file = self.place / self.key(position)
        try:
            if self.codec != "other":
                _decode(file.read_bytes(), self.codec, into.reshape(-1).view(np.uint8))
            elif file.is_file():
                self._read_with_library(position, into)
            else:
                raise FileNotFoundError(file.url)
        except FileNotFoundError:
            if self.fill_value is None:
                raise self.missing_error(self.key(position)) from None
            into[...] = self.fill_value
        except (NightbenchError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"this chunk cannot be read ({describe(error)})",
                path=file.url,
                remedy="Copy the store again.",
            ) from None

    def _read_with_library(self, position: Position, into: Array) -> None:
        import zarr

        sizes = zip(position, self.chunks, strict=True)
        region = tuple(slice(at * chunk, (at + 1) * chunk) for at, chunk in sizes)
        values = np.asarray(zarr.open_array(self.place.zarr_store(), mode="r")[region])
        into[tuple(map(slice, values.shape))] = values


class Window:
    """Reads rising ranges of a one-dimensional array, and decodes each chunk only once."""

    def __init__(self, array: StoredArray) -> None:
        self._array = array
        self._buffer = np.empty(0, array.dtype)
        self._start = self._stop = 0

    def read(self, start: int, stop: int) -> Array:
        """Return a range of the array. The result is valid only until the next call."""
        if start == stop:
            return self._buffer[:0]
        (chunk,) = self._array.chunks
        if not self._start <= start < self._stop:
            self._start = self._stop = start - start % chunk
        if stop > self._stop:
            self._advance(start, stop + -stop % chunk, chunk)
        return self._buffer[start - self._start : stop - self._start]

    def _advance(self, start: int, stop: int, chunk: int) -> None:
        start = min(start, self._stop)
        kept = self._buffer[start - self._start : self._stop - self._start]
        if len(self._buffer) < stop - start:
            self._buffer = np.empty(stop - start + chunk // 8, self._array.dtype)
        self._buffer[: len(kept)] = kept
        for first in range(self._stop, stop, chunk):
            self._array.read_chunk((first // chunk,), self._buffer[first - start :][:chunk])
        self._start, self._stop = start, stop


def _decode(content: bytes, codec: Codec, into: Array) -> None:
    if codec == "blosc":
        # Blosc trusts its header, and would read past the end of a file that was cut short.
        if _BLOSC_SIZES.unpack_from(content.ljust(_BLOSC_SIZES.size)) != (len(into), len(content)):
            raise ValueError("it has the wrong size")
        blosc.decompress(content, into)
        return
    decoded = zstd.decompress(content) if codec == "zstd" else content
    if len(decoded) != len(into):
        raise ValueError("it has the wrong size")
    into[:] = np.frombuffer(decoded, np.uint8)


class RowBlock(NamedTuple):
    """Consecutive cells in CSR form. ``offsets`` starts at 0."""

    offsets: Array
    genes: Array
    values: Array

    @classmethod
    def joined(cls, blocks: list[Self]) -> Self:
        return cls(
            joined_offsets(blocks),
            np.concatenate([block.genes for block in blocks]),
            np.concatenate([block.values for block in blocks]),
        )

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    def cut(self, start: int, stop: int) -> Self:
        offsets = self.offsets[start : stop + 1]
        entries = slice(offsets[0], offsets[-1])
        return type(self)(offsets - offsets[0], self.genes[entries], self.values[entries])


class Entries(NamedTuple):
    """A matrix's stored values in coordinate form, in any order."""

    cells: Array
    genes: Array
    values: Array

    @classmethod
    def of_dense(cls, tile: Array, first_cell: int, first_gene: int) -> Self:
        cells, genes = np.divmod(np.flatnonzero(tile != 0), tile.shape[1])
        return cls(cells + first_cell, genes + first_gene, tile[cells, genes])


def joined_offsets(blocks: Sequence[RowBlock]) -> Array:
    lengths = np.concatenate([[0], *(np.diff(block.offsets) for block in blocks)])
    return np.cumsum(lengths, dtype=np.int64)


def gather_rows(parts: list[Entries], start: int, stop: int) -> RowBlock:
    """Sort entries into rows. They must all be of the cells from ``start`` to ``stop``."""
    cells, genes, values = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(cells, kind="stable")
    offsets = np.searchsorted(cells[order], np.arange(start, stop + 1))
    return RowBlock(offsets, genes[order], values[order])


def compressed_blocks(
    offsets: Array, read: Callable[[int, int], tuple[Array, Array]], entries: int
) -> Iterator[RowBlock]:
    """Stream a sparse matrix along its compressed axis. ``read`` returns indices and values.

    Each block ends just before a multiple of ``entries``, unless one row is longer than that.
    """
    start = 0
    while start < len(offsets) - 1:
        boundary = math.ceil(max(1, int(offsets[start + 1])) / entries) * entries
        stop = int(np.searchsorted(offsets, boundary, side="right")) - 1
        low, high = int(offsets[start]), int(offsets[stop])
        yield RowBlock(offsets[start : stop + 1] - low, *read(low, high))
        start = stop


@dataclass(frozen=True)
class SparseMatrix:
    shape: tuple[int, int]
    indptr: StoredArray
    indices: StoredArray
    data: StoredArray

    def offsets(self, start: int, stop: int) -> Array:
        return Window(self.indptr).read(start, stop + 1).astype(np.int64)

    def blocks(self, start: int, stop: int) -> Iterator[RowBlock]:
        """Stream these rows. Each block is valid only until the next one is read."""
        genes, values = Window(self.indices), Window(self.data)
        (chunk,) = self.data.chunks
        return compressed_blocks(
            self.offsets(start, stop),
            lambda low, high: (genes.read(low, high), values.read(low, high)),
            math.ceil(_BLOCK_ENTRIES / chunk) * chunk,
        )


@dataclass(frozen=True)
class DenseMatrix:
    shape: tuple[int, int]
    array: StoredArray

    def offsets(self, start: int, stop: int) -> Array:
        return np.arange(start, stop + 1) * self.shape[1]

    def blocks(self, start: int, stop: int) -> Iterator[RowBlock]:
        height = self.array.chunks[0]
        for band in range(start // height, math.ceil(stop / height)):
            top, bottom = band * height, min((band + 1) * height, self.shape[0])
            block = gather_rows(list(self.band_entries(band)), top, bottom)
            yield block.cut(max(start, top) - top, min(stop, bottom) - top)

    def band_entries(self, band: int) -> Iterator[Entries]:
        """Yield the entries of one row of chunks, a chunk at a time."""
        height, width = self.array.chunks
        tile = np.empty(self.array.chunks, self.array.dtype)
        for left in range(0, self.shape[1], width):
            self.array.read_chunk((band, left // width), tile)
            used = tile[: self.shape[0] - band * height, : self.shape[1] - left]
            yield Entries.of_dense(used, band * height, left)


Matrix = SparseMatrix | DenseMatrix


def write_json(file: StoragePath, value: object) -> None:
    file.write_bytes(json.dumps(value, indent=2).encode())


def write_group(folder: StoragePath, attributes: Mapping[str, object]) -> StoragePath:
    write_json(folder.make_folder() / ".zattrs", attributes)
    write_json(folder / ".zgroup", {"zarr_format": 2})
    return folder


def encoding(kind: str, version: str) -> dict[str, object]:
    """Return the attributes by which AnnData recognizes an element's type."""
    return {"encoding-type": kind, "encoding-version": version}


def chunk_length(folder: StoragePath) -> int:
    """Return how many values each chunk of a ``Column`` in this folder holds."""
    return _LOCAL_CHUNK_LENGTH if folder.is_local else _CLOUD_CHUNK_LENGTH


def write_chunk(folder: StoragePath, number: int, rows: Array) -> None:
    """Write one whole chunk of a dense matrix."""
    (folder / f"{number}.0").write_bytes(ROWS_CODEC.encode(rows))


def describe_dense(
    folder: StoragePath, shape: tuple[int, int], chunk_rows: int, dtype: DTypeLike = np.float32
) -> None:
    """Write the metadata of a dense matrix whose chunks were compressed with ``ROWS_CODEC``."""
    # A chunk that is lost later reads as NaN, which nobody takes for a result.
    fill_value = "NaN" if np.dtype(dtype).kind == "f" else None
    chunks, codec = (chunk_rows, shape[1]), ROWS_CODEC.get_config()
    header = _array_header(shape, chunks, np.dtype(dtype).str, codec, fill_value)
    write_json(folder / ".zattrs", encoding("array", "0.2.0"))
    write_json(folder / ".zarray", header)


def write_sparse(folder: StoragePath, gene_count: int, blocks: Iterable[RowBlock]) -> None:
    """Stream cells into a CSR matrix. Every block's values have the same type."""
    indptr, indices, data = (Column(folder / name) for name in ("indptr", "indices", "data"))
    indptr.append(np.zeros(1, np.int64))
    for block in blocks:
        indptr.append(block.offsets[1:].astype(np.int64) + data.length)
        indices.append(block.genes.astype(np.int32, copy=False))
        data.append(block.values)
    for column in (indptr, indices, data):
        column.finish()
    describe_sparse(folder, (indptr.length - 1, gene_count))


def describe_sparse(folder: StoragePath, shape: tuple[int, int]) -> None:
    write_group(folder, {**encoding("csr_matrix", "0.1.0"), "shape": shape})


def write_table_group(folder: StoragePath, index: str, columns: list[str]) -> None:
    write_group(
        folder, {**encoding("dataframe", "0.2.0"), "_index": index, "column-order": columns}
    )


def write_numbers(folder: StoragePath, values: Array) -> None:
    column = Column(folder)
    column.append(values)
    column.finish()
    write_json(folder / ".zattrs", encoding("array", "0.2.0"))


def write_texts(folder: StoragePath, texts: Iterable[str], count: int) -> None:
    folder.make_folder()
    remaining, length = iter(texts), max(1, min(count, _TEXT_CHUNK_LENGTH))
    for number in range(math.ceil(count / length)):
        chunk = np.array(list(islice(chain(remaining, repeat("")), length)), dtype=object)
        (folder / str(number)).write_bytes(_BLOSC.encode(VLenUTF8().encode(chunk)))
    header = _array_header((count,), (length,), "|O", _BLOSC.get_config(), "")
    write_json(folder / ".zarray", {**header, "filters": [VLenUTF8().get_config()]})
    write_json(folder / ".zattrs", encoding("string-array", "0.2.0"))


class Column:
    """Writes a one-dimensional Zarr array by appending to it."""

    def __init__(self, folder: StoragePath, start: int | None = None) -> None:
        """Workers that share an existing array each pass ``start``, the first index of a chunk."""
        self.length = start or 0
        self._folder = folder.make_folder() if start is None else folder
        self._chunk_length = chunk_length(folder)
        self._chunk: Array | None = None

    def append(self, values: Array) -> None:
        if self._chunk is None:
            self._chunk = np.empty(self._chunk_length, values.dtype.newbyteorder("="))
        while len(values):
            free = self._chunk[self.length % self._chunk_length :]
            taken, values = values[: len(free)], values[len(free) :]
            free[: len(taken)] = taken
            self.length += len(taken)
            if len(taken) == len(free):
                self._write(self._chunk)

    def finish(self) -> None:
        assert self._chunk is not None
        chunk = self._chunk[: max(1, self.length)]
        if filled := self.length % self._chunk_length:
            chunk[filled:] = 0
            self._write(chunk)
        header = _array_header(
            (self.length,), chunk.shape, chunk.dtype.str, _BLOSC.get_config(), None
        )
        write_json(self._folder / ".zarray", header)

    def _write(self, chunk: Array) -> None:
        number = (self.length - 1) // self._chunk_length
        (self._folder / str(number)).write_bytes(_BLOSC.encode(chunk))


def _array_header(
    shape: tuple[int, ...], chunks: tuple[int, ...], dtype: str, codec: object, fill_value: object
) -> dict[str, object]:
    return {
        "zarr_format": 2,
        "shape": shape,
        "chunks": chunks,
        "dtype": dtype,
        "compressor": codec,
        "fill_value": fill_value,
        "filters": None,
        "order": "C",
    }
