"""Encodes graphs as the blocks that a shard holds.

The first graph of a system becomes a template. Each plane of a graph is then stored as pieces:
copies from the template, runs of one byte, and literal bytes. Matching bytes rather than atoms
finds what poses share, whatever the order of their nodes and edges.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nightbench.errors import InputError
from nightbench.graphs.store.layout import (
    Array,
    Field,
    PlainGraph,
    PlainTensor,
    StoredGraph,
    SystemId,
    holds_node_numbers,
    pack_layout,
    pack_value,
    unpack_layout,
)

MAX_GRAPH_BYTES = 2**30
"""The limit on a packed graph, since offsets into it and its template must fit 31 bits."""

_MAX_INDEX_LINES = 8
_REMEMBERED_TEMPLATES = 64
_REMEMBERED_BYTES = 2**25
_MIN_SHARE_OF_TEMPLATE = 0.1
_MAX_UNNAMED_DIFFERENCE = 0.4
# Runs inside wider rows would cut a plane into a piece for each row.
_MAX_ROW_BYTES_FOR_RUNS = 8

Piece = tuple[int, int]
"""A start and a length. A negative start means a run of the byte ``~start``."""

_WORD = 8
_WINDOW = 3 * _WORD
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# A piece costs 8 bytes and some time at every read, so a short one is not worth having.
_MIN_MATCH = 48
_MIN_RUN = 48
_FIRST_SEARCH_BYTES = 512
_MAX_SEARCH_BYTES = 2**20


@dataclass(frozen=True)
class EncodedGraph:
    layout: bytes
    template: bytes
    own: bytes
    """The bytes that the template lacks, then the directory of pieces."""
    system_id: SystemId
    source_index: int


@dataclass(frozen=True)
class _Plane:
    parts: list[bytes]
    find_runs: bool = False


class Template:
    """The bytes that a system's graphs can copy from, with an index of their unique windows."""

    def __init__(self, content: bytes, known_pieces: dict[bytes, list[Piece]]) -> None:
        self.content = content
        self.known_pieces = known_pieces
        self._bytes = np.frombuffer(content, np.uint8)
        keys, first, counts = np.unique(
            _window_keys(self._bytes, _WORD), return_index=True, return_counts=True
        )
        self._keys, self._places = keys[counts == 1], first[counts == 1] * _WORD

    def matches(self, data: Array) -> Iterator[tuple[int, int, int]]:
        """Yield each match in order, as its start in ``data``, its start here and its length."""
        matched_to = searched_to = 0
        search_bytes = _FIRST_SEARCH_BYTES
        while len(self._keys) and searched_to + _WINDOW <= len(data):
            keys = _window_keys(data[searched_to : searched_to + search_bytes + _WINDOW - 1], 1)
            slots = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
            hits = np.flatnonzero(self._keys[slots] == keys)
            places = self._places[slots[hits]].tolist()
            tried_to = matched_to
            for theirs, ours in zip((hits + searched_to).tolist(), places, strict=True):
                if theirs < tried_to:
                    continue
                after = _common_length(data[theirs:], self._bytes[ours:])
                before = _common_length(data[matched_to:theirs][::-1], self._bytes[:ours][::-1])
                tried_to = theirs + after
                if before + after >= _MIN_MATCH:
                    yield theirs - before, ours - before, before + after
                    matched_to = tried_to
            searched_to += search_bytes
            search_bytes = (
                _FIRST_SEARCH_BYTES
                if matched_to > searched_to
                else min(2 * search_bytes, _MAX_SEARCH_BYTES)
            )
            searched_to = max(searched_to, matched_to)


class PieceEncoder:
    """Encodes the planes of one graph as pieces, which point into the template and then ``own``."""

    def __init__(self, template: Template, start: int | None = None) -> None:
        """``start`` is the offset that ``own`` will have, if it does not follow the template."""
        self._start = len(template.content) if start is None else start
        self.own = bytearray()
        self.known_pieces: dict[bytes, list[Piece]] = {}
        self._template = template

    def encode(self, content: bytes, *, find_runs: bool) -> list[Piece]:
        pieces = self.known_pieces.get(content) or self._template.known_pieces.get(content)
        if pieces is None:
            pieces = list(self._pieces(np.frombuffer(content, np.uint8), find_runs))
        self.known_pieces[content] = pieces
        return pieces

    def merged(self) -> Template:
        """Return the template, extended by everything that this has encoded."""
        return Template(
            self._template.content + self.own, self._template.known_pieces | self.known_pieces
        )

    def _pieces(self, data: Array, find_runs: bool) -> Iterator[Piece]:
        done = 0
        for start, place, length in self._template.matches(data):
            yield from self._unmatched(data[done:start], find_runs)
            yield place, length
            done = start + length
        yield from self._unmatched(data[done:], find_runs)

    def _unmatched(self, data: Array, find_runs: bool) -> Iterator[Piece]:
        done = 0
        if find_runs and len(data) >= _MIN_RUN:
            starts = np.flatnonzero(np.concatenate([[True], data[1:] != data[:-1], [True]]))
            for run in np.flatnonzero(np.diff(starts) >= _MIN_RUN):
                start, stop = starts[run : run + 2].tolist()
                yield from self._literal(data[done:start])
                yield ~int(data[start]), stop - start
                done = stop
        yield from self._literal(data[done:])

    def _literal(self, data: Array) -> Iterator[Piece]:
        if len(data):
            start = self._start + len(self.own)
            self.own += data.data
            yield start, len(data)


class Encoder:
    """Encodes graphs in turn. The first of a system becomes the template of the others."""

    def __init__(self) -> None:
        self._templates: OrderedDict[SystemId, Template] = OrderedDict()
        # A column that was ever not binary is never stored as bits again, to keep layouts few.
        self._binary_columns: dict[tuple[str, int], Array] = {}

    def encode(self, graph: PlainGraph) -> EncodedGraph:
        fields, rows, planes = [], [], []
        for name, value in graph.fields.items():
            try:
                field, field_rows, field_planes = self._split(name, value, graph.num_nodes)
            except InputError as error:
                raise InputError(
                    f"graph {graph.source_index}, attribute {name}: {error}",
                    remedy="Fix or delete the attribute.",
                ) from None
            fields.append(field)
            rows.append(field_rows)
            planes += field_planes
        if sum(len(part) for plane in planes for part in plane.parts) > MAX_GRAPH_BYTES:
            raise InputError(
                f"graph {graph.source_index} takes more than {MAX_GRAPH_BYTES:,} bytes",
                remedy="Split it into smaller graphs.",
            )
        template, own, pieces = self._encode_with_template(graph.system_id, planes)
        directory = [
            -1 if graph.num_nodes is None else graph.num_nodes,
            *rows,
            *map(len, pieces),
            *(number for plane in pieces for piece in plane for number in piece),
        ]
        own += _packed(directory)
        layout = pack_layout(tuple(fields))
        return EncodedGraph(layout, template.content, own, graph.system_id, graph.source_index)

    def _encode_with_template(
        self, system_id: SystemId, planes: list[_Plane]
    ) -> tuple[Template, bytes, list[list[Piece]]]:
        template = self._templates.pop(system_id, None)
        own, pieces = _encode_planes(template, planes) if template else (b"", [])
        if template is None or not _uses_enough_of(template, own, pieces, system_id):
            template = _make_template(planes)
            own, pieces = _encode_planes(template, planes)
        while len(self._templates) >= _REMEMBERED_TEMPLATES or (
            sum(len(known.content) for known in self._templates.values()) > _REMEMBERED_BYTES
        ):
            self._templates.popitem(last=False)
        self._templates[system_id] = template
        return template, own, pieces

    def _split(
        self, name: str, value: Any, num_nodes: int | None
    ) -> tuple[Field, int, list[_Plane]]:
        if isinstance(value, PlainTensor) and value.values.ndim:
            if holds_node_numbers(name):
                if _is_index(value):
                    return _split_index(name, value, num_nodes)
            elif all(value.values.shape[1:]):
                return self._split_table(name, value)
        dtype = "tensor" if isinstance(value, PlainTensor) else type(value).__name__
        return Field(name, "value", dtype), 1, [_Plane([pack_value(value)])]

    def _split_table(self, name: str, tensor: PlainTensor) -> tuple[Field, int, list[_Plane]]:
        rows, *shape = tensor.values.shape
        table = np.ascontiguousarray(tensor.values).reshape(rows, int(np.prod(shape)))
        key = (name, table.shape[1])
        binary = _binary_columns(table) & self._binary_columns.get(key, True)
        self._binary_columns[key] = binary
        rest = _narrowed(table.compress(~binary, axis=1))
        planes = [np.packbits(table.astype(bool)[:, binary], axis=1)] if binary.any() else []
        planes += [] if binary.all() else [rest]
        flags = "".join("1" if flag else "0" for flag in binary.tolist())
        finite = bool(np.isfinite(rest).all())
        field = Field(name, "table", tensor.dtype, tuple(shape), flags, rest.dtype.name, finite)
        return field, rows, [_table_plane(plane) for plane in planes]


def with_values(
    graph: EncodedGraph, values: Mapping[str, Array | str], with_gaps: Collection[str]
) -> EncodedGraph:
    """Return the graph with extra strings and one-row arrays. Those ``with_gaps`` may be NaN."""
    layout = unpack_layout(graph.layout)
    directory = StoredGraph(layout, graph.own, 0, len(graph.own)).directory
    counts_start = 1 + len(layout.fields)
    pieces_start = counts_start + layout.first_planes[-1]
    own = graph.own[: -len(_packed(directory))]
    encoder = PieceEncoder(Template(b"", {}), start=len(graph.template) + len(own))
    fields, planes = [], []
    for name, value in values.items():
        if isinstance(value, str):
            fields.append(Field(name, "value", "str"))
        else:
            dtype, is_finite = value.dtype.name, name not in with_gaps
            flags = "0" * value.size
            fields.append(Field(name, "table", dtype, value.shape[1:], flags, dtype, is_finite))
        content = pack_value(value) if isinstance(value, str) else value.tobytes()
        planes.append(encoder.encode(content, find_runs=True))
    extended = [
        *directory[:counts_start],
        *[1] * len(fields),
        *directory[counts_start:pieces_start],
        *map(len, planes),
        *directory[pieces_start:],
        *(number for plane in planes for piece in plane for number in piece),
    ]
    own += encoder.own + _packed(extended)
    return replace(graph, layout=pack_layout((*layout.fields, *fields)), own=own)


def _packed(directory: Sequence[int]) -> bytes:
    return np.array([*directory, len(directory)], "<i4").tobytes()


def _binary_columns(table: Array) -> Array:
    if table.dtype.kind == "c":
        return np.zeros(table.shape[1], bool)
    # Bit patterns are compared, since -0.0 equals 0.0 but must come back as it was.
    patterns = table.view(f"u{table.itemsize}")
    one = np.ones(1, table.dtype).view(patterns.dtype)
    # Reducing along the long axis is far faster once that axis is contiguous.
    by_column = np.ascontiguousarray(((patterns == 0) | (patterns == one)).T)
    return np.asarray(by_column.all(axis=1))


def _narrowed(values: Array) -> Array:
    if values.dtype.kind in "iu" and values.min(initial=0) >= 0:
        for dtype in map(np.dtype, ("uint16", "uint32")):
            if dtype.itemsize < values.itemsize and values.max(initial=0) <= np.iinfo(dtype).max:
                return values.astype(dtype)
    return values


def _table_plane(table: Array) -> _Plane:
    content = table.tobytes()
    first, second = content[: len(content) // 2], content[len(content) // 2 :]
    # The attributes of edges in both directions repeat, and equal parts are stored once.
    parts = [first, second] if first == second else [content]
    return _Plane(parts, find_runs=table.shape[1] * table.itemsize <= _MAX_ROW_BYTES_FOR_RUNS)


def _is_index(tensor: PlainTensor) -> bool:
    lines = tensor.values.shape[:-1]
    has_few_lines = not lines or (len(lines) == 1 and 0 < lines[0] <= _MAX_INDEX_LINES)
    return tensor.dtype in ("int32", "int64") and has_few_lines


def _split_index(
    name: str, tensor: PlainTensor, num_nodes: int | None
) -> tuple[Field, int, list[_Plane]]:
    lines = np.atleast_2d(tensor.values)
    has_edges = name == "edge_index" and lines.size > 0 and num_nodes is not None
    if has_edges and (lines.min() < 0 or lines.max() >= num_nodes):
        raise InputError(
            f"it names nodes {lines.min()} to {lines.max()}, but the graph has {num_nodes}"
        )
    lines = _narrowed(lines)
    half = lines.shape[1] // 2
    is_mirrored = np.array_equal(lines[:, :half], lines[::-1, half:])
    parts = [np.split(line, [half] if is_mirrored else []) for line in lines]
    field = Field(name, "index", tensor.dtype, tensor.values.shape[:-1], stored=lines.dtype.name)
    return field, lines.shape[1], [_Plane([part.tobytes() for part in line]) for line in parts]


def _encode_planes(template: Template, planes: list[_Plane]) -> tuple[bytes, list[list[Piece]]]:
    encoder = PieceEncoder(template)
    pieces = [
        [piece for part in plane.parts for piece in encoder.encode(part, find_runs=plane.find_runs)]
        for plane in planes
    ]
    return bytes(encoder.own), pieces


def _make_template(planes: list[_Plane]) -> Template:
    """Build a template plane by plane, so that similar fields, like coordinates, share bytes."""
    template = Template(b"", {})
    for plane in planes:
        encoder = PieceEncoder(template)
        for part in plane.parts:
            encoder.encode(part, find_runs=plane.find_runs)
        template = encoder.merged()
    return template


def _uses_enough_of(
    template: Template, own: bytes, pieces: list[list[Piece]], system_id: SystemId
) -> bool:
    """Return whether a graph uses enough of a template to be worth reading it every time."""
    size = len(template.content)
    # Without a system_id, only a large difference shows that the next system has begun.
    if system_id is None and len(own) > _MAX_UNNAMED_DIFFERENCE * size:
        return False
    used = {piece for plane in pieces for piece in plane if 0 <= piece[0] < size}
    return sum(length for _, length in used) >= _MIN_SHARE_OF_TEMPLATE * size


def _window_keys(data: Array, step: int) -> Array:
    """Return a hash of the window of bytes at every ``step``-th offset."""
    count = max(0, (len(data) - _WINDOW) // step + 1)
    keys = np.zeros(count, np.uint64)
    for offset in range(0, _WINDOW if count else 0, _WORD):
        keys ^= keys >> np.uint64(29)
        keys += np.ndarray((count,), np.uint64, data, offset, (step,))
        keys *= _MULTIPLIER
    return keys


def _common_length(first: Array, second: Array) -> int:
    limit = min(len(first), len(second))
    done, search_bytes = 0, _FIRST_SEARCH_BYTES
    while done < limit:
        stop = min(limit, done + search_bytes)
        differs = first[done:stop] != second[done:stop]
        if differs[place := int(differs.argmax())]:
            return done + place
        done, search_bytes = stop, 8 * search_bytes
    return limit
