"""The loader's inner loops, compiled by numba, and the class that passes a batch to them.

``data`` holds the stored bytes of a batch's graphs. A row of ``planes`` has where one plane's
pieces are listed in ``data``, their number, and where the graph starts and stops. ``members`` are
the graphs of one layout, in which the field being decoded starts at ``first_plane``.

Numba checks no bounds, so the kernels do: each returns False for an invalid graph.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from nightbench.graphs.store.layout import Array, Field, Layout, StoredGraph, rows_by_byte
from nightbench.graphs.store.manifest import POSE_FIELDS, TOLERANCE, check_pose_nodes, require

Function = TypeVar("Function", bound=Callable[..., Any])

WINDOW_BYTES = 32
"""The number of bytes that one vector instruction copies."""
_NARROW_BYTES = 16

_INVALID = "a graph of the batch is invalid"


def _compiled(function: Function) -> Function:
    options: dict[str, Any] = {"error_model": "numpy", "nogil": True}
    with suppress(RuntimeError):  # Numba found no writable folder for its cache.
        return cast(Function, numba.njit(cache=True, **options)(function))
    return cast(Function, numba.njit(**options)(function))


def _memcpy(*types: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        to, of = (
            builder.gep(context.make_array(types[at])(context, builder, values[at]).data, [start])
            for at, start in ((0, values[1]), (2, values[3]))
        )
        cgutils.raw_memcpy(builder, to, of, values[4], 1)

    return numba.void(types[0], numba.int64, types[2], numba.int64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _copy(_: Any, target: Any, start: Any, source: Any, source_start: Any, size: Any) -> Any:
    """Copy between byte arrays with memcpy. Numba's slice assignment goes byte by byte."""
    return _memcpy(target, start, source, source_start, size)


@_compiled
def _number(data: Array, at: int) -> int:
    """Return the little-endian int32 at this offset, which need not be aligned."""
    return int(np.int32(data[at] | data[at + 1] << 8 | data[at + 2] << 16 | data[at + 3] << 24))


@_compiled
def read_directories(
    data: Array, starts: Array, stops: Array, plane_counts: Array, sizes: Array, planes: Array
) -> bool:
    """Fill in ``planes``, and ``sizes`` with each graph's nodes and then its fields' rows."""
    for graph in range(len(starts)):
        start, stop = starts[graph], stops[graph]
        if stop - start < 4:
            return False
        at = stop - 4 * (1 + _number(data, stop - 4))
        counts_at = at + 4 * len(sizes)
        pieces_at = counts_at + 4 * plane_counts[graph]
        if at < start or pieces_at > stop:
            return False
        for line in range(len(sizes)):
            sizes[line, graph] = _number(data, at + 4 * line)
            if sizes[line, graph] < 0:
                return False
        for plane in range(plane_counts[graph]):
            count = _number(data, counts_at + 4 * plane)
            if count < 0 or pieces_at + 8 * count > stop:
                return False
            entry = planes[graph, plane]
            entry[0], entry[1], entry[2], entry[3] = pieces_at, count, start, stop
            pieces_at += 8 * count
    return True


@_compiled
def _join(data: Array, plane: Array, out: Array) -> bool:
    """Put a plane's pieces together. They must fill ``out``."""
    filled = 0
    for at in range(plane[0], plane[0] + 8 * plane[1], 8):
        start, size = _number(data, at), _number(data, at + 4)
        is_past_the_graph = start >= 0 and plane[2] + start + size > plane[3]
        if is_past_the_graph or not 0 <= size <= len(out) - filled:
            return False
        if start >= 0:
            _copy(out, filled, data, plane[2] + start, size)
        else:
            run = out[filled : filled + size]
            for place in range(len(run)):
                run[place] = ~start
        filled += size
    return filled == len(out)


@_compiled
def expand_index(
    data: Array,
    planes: Array,
    members: Array,
    first_plane: int,
    bounds: Array,
    nodes: Array,
    must_be_nodes: bool,
    scratch: Array,
    out: Array,
) -> bool:
    """Widen each line of node numbers, and shift it by the nodes of the graphs before."""
    first_nodes = np.cumsum(nodes) - nodes
    for graph in members:
        stored = scratch[: bounds[graph + 1] - bounds[graph]]
        shift = first_nodes[graph]
        for number in range(len(out) if len(stored) else 0):
            if not _join(data, planes[graph, first_plane + number], stored.view(np.uint8)):
                return False
            line = out[number][bounds[graph] : bounds[graph + 1]]
            largest = stored[0]
            for place in range(len(stored)):
                largest = max(largest, stored[place])
            for place in range(len(stored)):
                line[place] = np.int64(stored[place]) + shift
            if must_be_nodes and largest >= nodes[graph]:
                return False
    return True


@_compiled
def _spread_bits(bits: Array, rows: int, windows: Array, lookup: Array, out: Array) -> None:
    """Expand a plane of bits into rows, by copying windows from a lookup table.

    A window is a byte of the row's bits, its table in ``lookup``, and its offset in the row. Each
    copy runs past its own columns, and the next one overwrites the excess.
    """
    bit_bytes, row_bytes = len(bits) // rows, len(out) // rows
    roomy_rows = max(0, rows - 1 - WINDOW_BYTES // row_bytes)
    done = roomy_rows if row_bytes <= _NARROW_BYTES and bit_bytes == 1 else 0
    for row in range(done):
        _copy(out, row * row_bytes, lookup, WINDOW_BYTES * np.int64(bits[row]), _NARROW_BYTES)
    for row in range(done, rows):
        own = bits[row * bit_bytes :]
        for window in range(len(windows)):
            found = windows[window, 1] + WINDOW_BYTES * np.int64(own[np.uint64(windows[window, 0])])
            at = row * row_bytes + windows[window, 2]
            if row < roomy_rows:
                _copy(out, at, lookup, found, WINDOW_BYTES)
            else:
                _copy(out, at, lookup, found, min(WINDOW_BYTES, len(out) - at))


@_compiled
def _place_columns(stored: Array, columns: Array, table: Array) -> None:
    if len(columns) == 1:
        column = np.uint64(columns[0])
        for row in range(len(table)):
            table[row, column] = stored[row]
        return
    for row in range(len(table)):
        own = stored[row * len(columns) :]
        for number in range(len(columns)):
            table[row, np.uint64(columns[number])] = own[number]


@_compiled
def expand_table(
    data: Array,
    planes: Array,
    members: Array,
    first_plane: int,
    bounds: Array,
    windows: Array,
    lookup: Array,
    other_columns: Array,
    not_finite: Array,
    scratch: Array,
    out: Array,
) -> bool:
    """Decode a table as unsigned integers, refusing a value with all the bits of ``not_finite``."""
    bit_bytes = (out.shape[1] - len(other_columns) + 7) // 8
    is_plain = not bit_bytes and scratch.itemsize == out.itemsize
    for graph in members:
        plane = first_plane
        table = out[bounds[graph] : bounds[graph + 1]]
        if not len(table):
            continue
        table_bytes = table.reshape(-1).view(np.uint8)
        if bit_bytes:
            bits = scratch.view(np.uint8)[: len(table) * bit_bytes]
            if not _join(data, planes[graph, plane], bits):
                return False
            _spread_bits(bits, len(table), windows, lookup, table_bytes)
            plane += 1
        if len(other_columns):
            stored = scratch[: len(table) * len(other_columns)]
            if not _join(data, planes[graph, plane], stored.view(np.uint8)):
                return False
            mask, found = not_finite[0], False
            for place in range(len(stored) if mask else 0):
                found |= stored[place] & mask == mask
            if found:
                return False
            if is_plain:
                _copy(table_bytes, 0, stored.view(np.uint8), 0, len(table_bytes))
            else:
                _place_columns(stored, other_columns, table)
    return True


@_compiled
def number_nodes(pointers: Array, out: Array) -> None:
    for graph in range(len(pointers) - 1):
        own = out[pointers[graph] : pointers[graph + 1]]
        for node in range(len(own)):
            own[node] = graph


@_compiled
def labels_agree(
    pos: Array, y_grt: Array, y_true: Array, is_protein: Array, tolerance: np.float32
) -> bool:
    """Return whether ``y_true`` is the distance from ``pos`` to ``y_grt``, and 0 in the protein."""
    agree = True
    for node in range(len(y_true)):
        x = pos[3 * node] - y_grt[3 * node]
        y = pos[3 * node + 1] - y_grt[3 * node + 1]
        z = pos[3 * node + 2] - y_grt[3 * node + 2]
        error = abs(np.sqrt(x * x + y * y + z * z) - y_true[node])
        agree &= error <= tolerance * (np.float32(1) + y_true[node])
        agree &= y_true[node] * is_protein[node] == 0
    return agree


@dataclass(frozen=True)
class _TableArguments:
    """The arguments of ``expand_table`` that follow from a field."""

    windows: Array
    lookup: Array
    other_columns: Array
    not_finite: Array
    held_as: np.dtype[Any]


class PackedBatch:
    """Stored graphs that share a buffer and a signature, ready to be decoded field by field."""

    def __init__(self, graphs: Sequence[StoredGraph]) -> None:
        self._data = np.frombuffer(graphs[0].buffer, np.uint8)
        by_layout: defaultdict[Layout, list[int]] = defaultdict(list)
        for number, graph in enumerate(graphs):
            by_layout[graph.layout].append(number)
        self._members = {layout: np.array(numbers) for layout, numbers in by_layout.items()}
        starts = np.array([graph.start for graph in graphs])
        stops = np.array([graph.stop for graph in graphs])
        plane_counts = [graph.layout.first_planes[-1] for graph in graphs]
        sizes = np.empty((1 + len(graphs[0].layout.fields), len(graphs)), np.int64)
        self._planes = np.empty((len(graphs), max(plane_counts), 4), np.int64)
        is_valid = read_directories(
            self._data, starts, stops, np.array(plane_counts), sizes, self._planes
        )
        require(is_valid, _INVALID)
        self.nodes: Array = sizes[0]
        self.bounds = np.zeros((len(sizes) - 1, len(graphs) + 1), np.int64)
        """For each field, the first row of each graph, and then the number of rows."""
        np.cumsum(sizes[1:], axis=1, out=self.bounds[:, 1:])
        self._most_rows = sizes[1:].max(axis=1).tolist()

    def expand(self, position: int, out: Array, *, strict: bool) -> None:
        """Fill ``out`` with one field of all graphs, joined and shifted as PyG does it."""
        for layout, members in self._members.items():
            field = layout.fields[position]
            plane = layout.first_planes[position]
            shared = self._data, self._planes, members, plane, self.bounds[position]
            rows = self._most_rows[position]
            if field.kind == "index":
                is_valid = expand_index(
                    *shared,
                    self.nodes,
                    strict and field.name == "edge_index",
                    np.empty(rows, field.stored),
                    out.reshape(field.width, out.shape[-1]),
                )
            else:
                arguments = _table_arguments(field, strict)
                is_valid = expand_table(
                    *shared,
                    arguments.windows,
                    arguments.lookup,
                    arguments.other_columns,
                    arguments.not_finite,
                    np.empty(rows * field.width, arguments.not_finite.dtype),
                    out.reshape(len(out), field.width).view(arguments.held_as),
                )
            require(is_valid, _INVALID)


def check_poses(arrays: Mapping[str, Array]) -> None:
    """Run ``check_pose_nodes`` on a batch, with the costly part in a compiled kernel."""
    check_pose_nodes({name: arrays[name] for name in POSE_FIELDS})
    y_grt, y_true = arrays.get("y_grt"), arrays.get("y_true")
    if y_grt is None or y_true is None:
        return
    pos, is_protein = arrays["pos"].ravel(), arrays["is_protein"].ravel()
    require(pos.size == y_grt.size == 3 * y_true.size == 3 * is_protein.size, _INVALID)
    tolerance = np.float32(TOLERANCE)
    agree = labels_agree(pos, y_grt.ravel(), y_true.ravel(), is_protein, tolerance)
    require(agree, _INVALID)


def _unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"u{dtype.itemsize}")


@lru_cache(maxsize=256)
def _table_arguments(field: Field, strict: bool) -> _TableArguments:
    stored = np.dtype(field.stored)
    is_checked = strict and field.finite and stored.kind == "f"
    return _TableArguments(
        *_bit_windows(field),
        np.flatnonzero([flag == "0" for flag in field.binary]),
        np.full(1, np.inf if is_checked else 0, stored).view(_unsigned(stored)),
        _unsigned(field.numpy_dtype),
    )


def _bit_windows(field: Field) -> tuple[Array, Array]:
    """Split a row into windows that each depend on one byte of bits, and build their tables."""
    dtype = field.numpy_dtype
    windows, tables = [], dict[tuple[str, int], int]()
    start = bits_before = 0
    while bits_before < field.bit_columns:
        byte, first_bit = divmod(bits_before, 8)
        flags = field.binary[start : start + WINDOW_BYTES // dtype.itemsize]
        while flags.count("1") > 8 - first_bit:
            flags = flags[:-1]
        table = tables.setdefault((flags, first_bit), len(tables))
        windows.append((byte, table * 256 * WINDOW_BYTES, start * dtype.itemsize))
        start, bits_before = start + len(flags), bits_before + flags.count("1")
    lookup = np.zeros((len(tables), 256, WINDOW_BYTES // dtype.itemsize), dtype)
    for (flags, first_bit), table in tables.items():
        lookup[table, :, : len(flags)] = rows_by_byte(flags, dtype, first_bit)
    return np.array(windows, np.int64).reshape(-1, 3), lookup.reshape(-1).view(np.uint8)
