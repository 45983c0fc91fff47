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
from itertools import accumulate
from typing import Any, TypeVar, cast

import numba
import numpy as np

from nightbench.graphs.intrinsics import ROW_BYTES, VECTOR_BYTES, copy_bytes, stream_row, stream_sum
from nightbench.graphs.store.layout import Array, Field, Layout, StoredGraph, rows_by_byte
from nightbench.graphs.store.manifest import TOLERANCE, require

Function = TypeVar("Function", bound=Callable[..., Any])

WINDOW_BYTES = 32
"""The number of bytes that one vector instruction copies."""

_INVALID = "a graph of the batch is invalid"


def _compiled(function: Function) -> Function:
    options: dict[str, Any] = {"error_model": "numpy", "nogil": True}
    with suppress(RuntimeError):  # Numba found no writable folder for its cache.
        return cast(Function, numba.njit(cache=True, **options)(function))
    return cast(Function, numba.njit(**options)(function))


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
def _sum_rows(rows: Array, bounds: Array, most_rows: Array) -> None:
    for field in range(len(rows)):
        for graph in range(rows.shape[1]):
            bounds[field, graph + 1] = bounds[field, graph] + rows[field, graph]
            most_rows[field] = max(most_rows[field], rows[field, graph])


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
            copy_bytes(out, filled, data, plane[2] + start, size)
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
            _widen(stored, shift, line)
            if must_be_nodes and largest >= nodes[graph]:
                return False
    return True


@_compiled
def _widen(stored: Array, shift: int, line: Array) -> None:
    lanes = VECTOR_BYTES // line.itemsize
    head = min(len(line), -int(np.int64(line.ctypes.data)) % VECTOR_BYTES // line.itemsize)
    vectors = (len(line) - head) // lanes
    for place in range(head):
        line[place] = np.int64(stored[place]) + shift
    for vector in range(vectors):
        stream_sum(line, stored, head + vector * lanes, shift)
    for place in range(head + vectors * lanes, len(line)):
        line[place] = np.int64(stored[place]) + shift


@_compiled
def _spread_bits(bits: Array, rows: int, windows: Array, lookup: Array, out: Array) -> None:
    """Expand a plane of bits into rows, by copying windows from a lookup table.

    A window is a byte of the row's bits, its table in ``lookup``, and its offset in the row. Each
    copy runs past its own columns, and the next one overwrites the excess.
    """
    bit_bytes, row_bytes = len(bits) // rows, len(out) // rows
    roomy_rows = max(0, rows - 1 - WINDOW_BYTES // row_bytes)
    # Where each byte fills one window, all but the last from one table, none need be looked up.
    is_regular = len(windows) == bit_bytes
    for window in range(len(windows)):
        is_regular &= windows[window, 0] == window and windows[window, 2] == WINDOW_BYTES * window
        is_regular &= windows[window, 1] == 0 or window == len(windows) - 1
    done = roomy_rows if is_regular else 0
    last, last_table = bit_bytes - 1, windows[-1, 1]
    for row in range(done):
        at, source = row * row_bytes, row * bit_bytes
        for byte in range(last):
            found = WINDOW_BYTES * int(np.int64(bits[np.uint64(source + byte)]))
            copy_bytes(out, at + WINDOW_BYTES * byte, lookup, found, WINDOW_BYTES)
        found = last_table + WINDOW_BYTES * np.int64(bits[np.uint64(source + last)])
        copy_bytes(out, at + WINDOW_BYTES * last, lookup, found, WINDOW_BYTES)
    for row in range(done, rows):
        for window in range(len(windows)):
            value = np.int64(bits[np.uint64(row * bit_bytes + windows[window, 0])])
            found = windows[window, 1] + WINDOW_BYTES * value
            at = row * row_bytes + windows[window, 2]
            if row < roomy_rows:
                copy_bytes(out, at, lookup, found, WINDOW_BYTES)
            else:
                copy_bytes(out, at, lookup, found, min(WINDOW_BYTES, len(out) - at))


@_compiled
def _fill_narrow_rows(bits: Array, lookup: Array, stored: Array, column: int, table: Array) -> None:
    """Write rows of flags and one number, such as an edge's length, in a single pass."""
    values, rows = table.reshape(-1), lookup.view(table.dtype)
    width, window = ROW_BYTES // values.itemsize, WINDOW_BYTES // values.itemsize
    for row in range(len(bits)):
        stream_row(values, row * width, rows, window * np.int64(bits[row]), column, stored[row])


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
    bit_scratch = np.empty(len(scratch) // out.shape[1] * bit_bytes, np.uint8)
    is_narrow = len(windows) == len(other_columns) == 1 and out.strides[0] == ROW_BYTES
    is_narrow &= np.int64(out.ctypes.data) % ROW_BYTES == 0
    for graph in members:
        table = out[bounds[graph] : bounds[graph + 1]]
        if not len(table):
            continue
        table_bytes, bits = table.reshape(-1).view(np.uint8), bit_scratch[: len(table) * bit_bytes]
        stored = scratch[: len(table) * len(other_columns)]
        if is_plain:
            stored = table_bytes.view(scratch.dtype)
        if bit_bytes and not _join(data, planes[graph, first_plane], bits):
            return False
        other_plane = first_plane + min(bit_bytes, 1)
        if len(stored) and not _join(data, planes[graph, other_plane], stored.view(np.uint8)):
            return False
        if _has_all_bits(stored, not_finite):
            return False
        if is_narrow:
            _fill_narrow_rows(bits, lookup, stored, other_columns[0], table)
        elif not is_plain:
            if bit_bytes:
                _spread_bits(bits, len(table), windows, lookup, table_bytes)
            if len(stored):
                _place_columns(stored, other_columns, table)
    return True


@_compiled
def _has_all_bits(values: Array, mask: Array) -> bool:
    """Return whether some value has every bit of ``mask[0]``, unless that is 0."""
    bits, largest = mask[0], values.dtype.type(0)
    for place in range(len(values) if bits else 0):
        largest = max(largest, values.dtype.type(values[place] & bits))
    return bool(bits != 0 and largest == bits)


@_compiled
def number_nodes(nodes: Array) -> tuple[Array, Array]:
    """Return PyG's ``ptr`` and ``batch``: each graph's first node, and each node's graph."""
    pointers, owners = np.zeros(len(nodes) + 1, np.int64), np.empty(nodes.sum(), np.int64)
    for graph in range(len(nodes)):
        pointers[graph + 1] = pointers[graph] + nodes[graph]
        own = owners[pointers[graph] : pointers[graph + 1]]
        for node in range(len(own)):
            own[node] = graph
    return pointers, owners


@_compiled
def _nodes_agree(pos: Array, y_pred: Array, is_protein: Array) -> bool:
    agree = True
    for place in range(len(pos)):
        agree &= pos[place] == y_pred[place]
    for node in range(len(is_protein)):
        agree &= (is_protein[node] == 0) | (is_protein[node] == 1)
    return agree


@_compiled
def _labels_agree(pos: Array, y_grt: Array, y_true: Array, is_protein: Array) -> bool:
    """Return whether ``y_true`` is the distance from ``pos`` to ``y_grt``, and 0 in the protein."""
    agree, tolerance = True, np.float32(TOLERANCE)
    for node in range(len(y_true)):
        at = np.uint64(3 * node)
        x = pos[at] - y_grt[at]
        y = pos[at + np.uint64(1)] - y_grt[at + np.uint64(1)]
        z = pos[at + np.uint64(2)] - y_grt[at + np.uint64(2)]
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
    """Stored graphs that share a signature, ready to be decoded field by field."""

    def __init__(self, graphs: Sequence[StoredGraph]) -> None:
        buffers = {id(graph.buffer): graph.buffer for graph in graphs}  # One for each shard.
        sums = accumulate(map(len, buffers.values()), initial=0)
        offsets = dict(zip(buffers, sums, strict=False))
        self._data = np.frombuffer(b"".join(buffers.values()), np.uint8)
        by_layout: defaultdict[Layout, list[int]] = defaultdict(list)
        for number, graph in enumerate(graphs):
            by_layout[graph.layout].append(number)
        self._members = {layout: np.array(numbers) for layout, numbers in by_layout.items()}
        starts = np.array([offsets[id(graph.buffer)] + graph.start for graph in graphs])
        stops = np.array([offsets[id(graph.buffer)] + graph.stop for graph in graphs])
        plane_counts = [graph.layout.first_planes[-1] for graph in graphs]
        sizes = np.empty((1 + len(graphs[0].layout.fields), len(graphs)), np.int64)
        self._planes = np.empty((len(graphs), max(plane_counts), 4), np.int64)
        self.bounds = np.zeros((len(sizes) - 1, len(graphs) + 1), np.int64)
        """For each field, the first row of each graph, and then the number of rows."""
        most_rows = np.zeros(len(sizes) - 1, np.int64)
        is_valid = read_directories(
            self._data, starts, stops, np.array(plane_counts), sizes, self._planes
        )
        require(is_valid, _INVALID)
        _sum_rows(sizes[1:], self.bounds, most_rows)
        self.nodes: Array = sizes[0]
        self._most_rows = most_rows.tolist()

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
                arguments = _table_arguments(layout, position, strict)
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
    """Make the checks of ``check_pose_nodes`` on a batch, in compiled kernels."""
    pos, y_pred, is_protein = (arrays[name].ravel() for name in ("pos", "y_pred", "is_protein"))
    require(pos.size == y_pred.size == 3 * is_protein.size == 3 * len(arrays["x"]), _INVALID)
    require(_nodes_agree(pos, y_pred, is_protein), _INVALID)
    y_grt, y_true = arrays.get("y_grt"), arrays.get("y_true")
    if y_grt is not None and y_true is not None:
        require(pos.size == y_grt.size == 3 * y_true.size, _INVALID)
        require(_labels_agree(pos, y_grt.ravel(), y_true.ravel(), is_protein), _INVALID)


def _unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"u{dtype.itemsize}")


@lru_cache(maxsize=4096)
def _table_arguments(layout: Layout, position: int, strict: bool) -> _TableArguments:
    field = layout.fields[position]
    stored = np.dtype(field.stored)
    is_checked = strict and field.finite and stored.kind == "f"
    return _TableArguments(
        *_bit_windows(field),
        np.flatnonzero([flag == "0" for flag in field.binary]),
        np.full(1, np.inf if is_checked else 0, stored).view(_unsigned(stored)),
        _unsigned(field.numpy_dtype),
    )


@lru_cache(maxsize=256)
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
