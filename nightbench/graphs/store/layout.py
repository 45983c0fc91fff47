"""How a graph is stored, and how one stored graph is decoded into arrays.

Each field is split into planes, which are byte strings with one entry for each row. Attributes that
are not tables of numbers are stored as JSON. The loader decodes whole batches with its own kernels.
"""

import base64
import json
import math
import struct
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate, groupby
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nightbench.errors import InputError, NightbenchError

Array = NDArray[Any]
SystemId = str | int | None

MAX_NESTING = 32

_MAX_LOOKUP_WIDTH = 8
_SINGLE_BYTES = [bytes([value]) for value in range(256)]


@dataclass(frozen=True)
class PlainTensor:
    values: Array
    dtype: str
    """The type's name in torch. A type that NumPy lacks is held as integers of the same size."""


@dataclass(frozen=True)
class PlainGraph:
    fields: dict[str, Any]
    num_nodes: int | None
    system_id: SystemId
    source_index: int
    scores: dict[str, float] = field(default_factory=dict)
    """The docking scores by name. They become a field once all of a dataset's names are known."""
    copies: int = 0
    """How many repeats of this pose were left out."""


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype == "bfloat16":
        return np.dtype(np.uint16)
    return np.dtype(np.uint8 if dtype.startswith("float8") else dtype)


def holds_node_numbers(name: str) -> bool:
    """Return whether PyG joins this field along its last axis and offsets it by node counts."""
    return "index" in name or name == "face"


@dataclass(frozen=True)
class Field:
    name: str
    kind: Literal["table", "index", "value"]
    """A ``table`` grows along its first axis, and has a plane of bits and a plane of the other
    columns. An ``index`` grows along its last, and has a plane for each line. A ``value`` is
    anything else, in one plane."""
    dtype: str
    shape: tuple[int, ...] = ()
    """The shape without the axis that grows."""
    binary: str = ""
    """For each column of a table, ``1`` if it is stored as a bit."""
    stored: str = ""
    """The NumPy type of whatever is not stored as bits."""
    finite: bool = True

    @cached_property
    def width(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def bit_columns(self) -> int:
        return self.binary.count("1")

    @property
    def bit_bytes(self) -> int:
        """The number of bytes in one row of the plane of bits."""
        return (self.bit_columns + 7) // 8

    @cached_property
    def plane_count(self) -> int:
        if self.kind == "table":
            return len(set(self.binary))
        return self.width if self.kind == "index" else 1

    @cached_property
    def numpy_dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.dtype)

    @cached_property
    def column_runs(self) -> list[tuple[bool, slice, slice]]:
        """Each run of columns in one plane: whether it is bits, and its table and plane slices."""
        runs = []
        used = {"0": 0, "1": 0}
        for flag, columns in groupby(self.binary):
            count, start = len(list(columns)), sum(used.values())
            in_plane = slice(used[flag], used[flag] + count)
            runs.append((flag == "1", slice(start, start + count), in_plane))
            used[flag] += count
        return runs

    def full_shape(self, rows: int) -> tuple[int, ...]:
        return (*self.shape, rows) if self.kind == "index" else (rows, *self.shape)


@dataclass(frozen=True, eq=False)
class Layout:
    fields: tuple[Field, ...]

    @cached_property
    def first_planes(self) -> list[int]:
        """The number of each field's first plane, and then the number of planes."""
        return np.cumsum([0, *(field.plane_count for field in self.fields)]).tolist()  # type: ignore[no-any-return]

    @cached_property
    def signature(self) -> list[tuple[str, str, str, tuple[int, ...]]]:
        """A key that is equal for graphs whose tensors can be joined, however they are stored."""
        return [(field.name, field.kind, field.dtype, field.shape) for field in self.fields]


@lru_cache(maxsize=256)
def pack_layout(fields: tuple[Field, ...]) -> bytes:
    return json.dumps([asdict(field) for field in fields], separators=(",", ":")).encode()


@lru_cache(maxsize=256)
def unpack_layout(packed: bytes) -> Layout:
    entries = json.loads(packed)
    return Layout(tuple(Field(**{**entry, "shape": tuple(entry["shape"])}) for entry in entries))


OnTensor = Callable[[PlainTensor], Any]


def pack_value(value: object) -> bytes:
    return json.dumps(_tag(value, 0), separators=(",", ":")).encode()


def unpack_value(packed: bytes, on_tensor: OnTensor) -> Any:
    return _untag(json.loads(packed), on_tensor)


def _tag(value: object, depth: int) -> object:
    if depth > MAX_NESTING:
        raise InputError(f"it is nested more than {MAX_NESTING} deep")
    if isinstance(value, PlainTensor):
        return ["tensor", [value.dtype, _tag_array(value.values)]]
    if isinstance(value, np.ndarray | np.generic):
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return [kind, _tag_array(np.asarray(value))]
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return ["float", struct.pack("<d", value).hex()]
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, [_tag(item, depth + 1) for item in value]]
    if isinstance(value, dict):
        return ["dict", [_tag(item, depth + 1) for item in value.items()]]
    raise InputError(f"a {type(value).__name__} cannot be stored without pickling")


def _tag_array(array: Array) -> list[object]:
    if array.dtype.kind in "OVT":
        raise InputError(f"an array of type {array.dtype} cannot be stored without pickling")
    return [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]


def _untag(tagged: Any, on_tensor: OnTensor) -> Any:
    match tagged:
        case ["tensor", [dtype, array]]:
            return on_tensor(PlainTensor(_untag_array(*array), dtype))
        case ["array", array]:
            return _untag_array(*array)
        case ["scalar", array]:
            return _untag_array(*array)[()]
        case ["float", digits]:
            return struct.unpack("<d", bytes.fromhex(digits))[0]
        case ["bytes", text]:
            return base64.b64decode(text)
        case [kind, items]:
            container = {"list": list, "tuple": tuple, "dict": dict}[kind]
            return container(_untag(item, on_tensor) for item in items)
    return tagged


def _untag_array(dtype: str, shape: list[int], text: str) -> Array:
    return np.frombuffer(bytearray(base64.b64decode(text)), dtype).reshape(shape)


class BrokenInvariantError(NightbenchError):
    """A graph breaks an invariant of its dataset. The reader adds the file and the position."""


class StoredGraph:
    """A graph as it was read from a shard, before its planes are decoded."""

    def __init__(self, layout: Layout, buffer: bytes, start: int, stop: int) -> None:
        """``buffer[start:stop]`` holds the template and then the graph's own block."""
        self.layout = layout
        self.buffer, self.start, self.stop = buffer, start, stop

    @cached_property
    def directory(self) -> tuple[int, ...]:
        """The node count, each field's rows, each plane's piece count, and then the pieces."""
        (length,) = struct.unpack_from("<i", self.buffer, self.stop - 4)
        return struct.unpack_from(f"<{length}i", self.buffer, self.stop - 4 * (length + 1))

    @property
    def num_nodes(self) -> int:
        """The number of nodes, or -1 if PyG could not tell it."""
        return self.directory[0]

    def packed_value(self, position: int) -> bytes:
        return self._plane(position, 0)

    def fields(self, on_tensor: OnTensor, *, strict: bool) -> dict[str, Any]:
        return {
            field.name: self.field(position, on_tensor, strict=strict)
            for position, field in enumerate(self.layout.fields)
        }

    def field(self, position: int, on_tensor: OnTensor, *, strict: bool) -> Any:
        field, rows = self.layout.fields[position], self.directory[1 + position]
        if field.kind == "value":
            return unpack_value(self.packed_value(position), on_tensor)
        out = np.empty(field.full_shape(rows), field.numpy_dtype)
        if field.kind == "index":
            self._expand_index(position, np.atleast_2d(out), strict)
        else:
            self._expand_table(position, out.reshape(rows, field.width), strict)
        return on_tensor(PlainTensor(out, field.dtype))

    @cached_property
    def _first_pieces(self) -> list[int]:
        """The position in the directory of each plane's first piece."""
        counts_start = 1 + len(self.layout.fields)
        pieces_start = counts_start + self.layout.first_planes[-1]
        counts = self.directory[counts_start:pieces_start]
        return list(accumulate((2 * count for count in counts), initial=pieces_start))

    def _plane(self, position: int, number: int) -> bytes:
        plane = self.layout.first_planes[position] + number
        numbers = self.directory[self._first_pieces[plane] : self._first_pieces[plane + 1]]
        source = memoryview(self.buffer)[self.start : self.stop]
        return b"".join(
            source[start : start + size] if start >= 0 else _SINGLE_BYTES[~start] * size
            for start, size in zip(numbers[::2], numbers[1::2], strict=True)
        )

    def _expand_index(self, position: int, out: Array, strict: bool) -> None:
        field = self.layout.fields[position]
        for number, line in enumerate(out if out.size else ()):
            stored = np.frombuffer(self._plane(position, number), field.stored)
            if strict and field.name == "edge_index" and stored.max() >= self.num_nodes:
                raise BrokenInvariantError("edge_index names a node that the graph does not have")
            line[...] = stored

    def _expand_table(self, position: int, out: Array, strict: bool) -> None:
        field = self.layout.fields[position]
        if field.bit_columns:
            bits = np.frombuffer(self._plane(position, 0), np.uint8)
            _expand_bits(field, bits.reshape(len(out), field.bit_bytes), out)
        if field.bit_columns < field.width:
            rest = np.frombuffer(self._plane(position, field.plane_count - 1), field.stored)
            rest = rest.reshape(len(out), field.width - field.bit_columns)
            if strict and field.finite and not np.isfinite(rest).all():
                raise BrokenInvariantError(f"{field.name} holds a value that is not finite")
            for is_bits, columns, in_plane in field.column_runs:
                if not is_bits:
                    out[:, columns] = rest[:, in_plane]


def _expand_bits(field: Field, bits: Array, out: Array) -> None:
    if field.width <= _MAX_LOOKUP_WIDTH:
        # Any mode but the default writes straight into `out`.
        rows_by_byte(field.binary, field.numpy_dtype).take(bits[:, 0], axis=0, out=out, mode="wrap")
        return
    unpacked = np.unpackbits(bits.reshape(-1)).reshape(len(bits), 8 * field.bit_bytes)
    for is_bits, columns, in_plane in field.column_runs:
        if is_bits:
            out[:, columns] = unpacked[:, in_plane]


@lru_cache(maxsize=256)
def rows_by_byte(binary: str, dtype: np.dtype[Any], first_bit: int = 0) -> Array:
    """Return the row that each value of a byte of bits decodes to. Other columns are left 0."""
    unpacked = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    rows = np.zeros((256, len(binary)), dtype)
    rows[:, [flag == "1" for flag in binary]] = unpacked[:, first_bit:][:, : binary.count("1")]
    return rows
