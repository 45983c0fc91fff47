"""Machine instructions for the loader's kernels, which numba does not generate by itself.

A batch's edges are larger than the processor's caches. Streaming stores write them past the caches,
so that nothing is read first and the other fields stay cached. Taking the interpreter's lock again,
as every kernel does, makes such stores visible to other cores.

Numba's cache misses an edit to this file, so touch ``kernels.py`` after one.
"""

# mypy: disable-error-code="untyped-decorator"

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

VECTOR_BYTES = 32
ROW_BYTES = 16


@intrinsic
def copy_bytes(_: Any, target: Any, start: Any, source: Any, source_start: Any, size: Any) -> Any:
    """Copy between byte arrays with memcpy. Numba's slice assignment goes byte by byte."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        to = _address(context, builder, target, values[0], values[1])
        of = _address(context, builder, source, values[2], values[3])
        cgutils.raw_memcpy(builder, to, of, values[4], 1)

    return numba.void(target, numba.int64, source, numba.int64, numba.int64), generate


@intrinsic
def stream_sum(_: Any, target: Any, source: Any, place: Any, shift: Any) -> Any:
    """Write ``source + shift`` to the ``VECTOR_BYTES`` at ``place``, which must be aligned."""
    lanes = 8 * VECTOR_BYTES // target.dtype.bitwidth

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        to = _address(context, builder, target, values[0], values[2])
        vector = _load(builder, _address(context, builder, source, values[1], values[2]), lanes)
        shifts = _repeat(
            builder, context.cast(builder, values[3], numba.int64, target.dtype), lanes
        )
        widen = builder.sext if source.dtype.signed else builder.zext
        _stream(builder, builder.add(widen(vector, shifts.type), shifts), to, VECTOR_BYTES)

    return numba.void(target, source, numba.int64, numba.int64), generate


@intrinsic
def stream_row(
    _: Any, target: Any, place: Any, source: Any, source_place: Any, column: Any, value: Any
) -> Any:
    """Copy ``ROW_BYTES`` to ``place``, which must be aligned, with ``value`` in one column."""
    lanes = 8 * ROW_BYTES // target.dtype.bitwidth

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        to = _address(context, builder, target, values[0], values[1])
        row = _load(builder, _address(context, builder, source, values[2], values[3]), lanes)
        is_column = builder.icmp_unsigned(
            "==", _repeat(builder, values[4], lanes), row.type(list(range(lanes)))
        )
        row = builder.select(is_column, _repeat(builder, values[5], lanes), row)
        _stream(builder, row, to, ROW_BYTES)

    kind = target.dtype
    return numba.void(target, numba.int64, source, numba.int64, kind, kind), generate


def _address(context: Any, builder: Any, kind: Any, array: Any, place: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [place])


def _load(builder: Any, address: Any, lanes: int) -> Any:
    kind = ir.VectorType(address.type.pointee, lanes)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    zeros = ir.VectorType(value.type, lanes)(None)
    first = builder.insert_element(zeros, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lanes)(None))


def _stream(builder: Any, vector: Any, address: Any, alignment: int) -> None:
    target = builder.bitcast(address, vector.type.as_pointer())
    store = builder.store(vector, target, align=alignment)
    store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))
