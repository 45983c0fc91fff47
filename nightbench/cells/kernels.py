"""The recipe's inner loops, compiled by numba.

Numba checks no bounds, so a block goes through ``inspect_rows`` before its genes index anything.
Each loop runs over a row's own slice, from 0: only then does LLVM drop the test for a negative
index, and vectorize.
"""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic

from nightbench.cells.matrices import ROWS_CODEC, Array, RowBlock

Function = TypeVar("Function", bound=Callable[..., Any])

# This is a float32, so that comparing a float32 count does not widen it and halve the speed.
_LARGEST_16_BIT = np.float32(2**16 - 1)
_MANTISSA_BITS = 52
_ROOT_OF_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH_SERIES = tuple(2 / power for power in range(17, 0, -2))

# The header holds the versions of Blosc and LZ4, the flags and a value's size; the sizes of the
# chunk, a block and the file; and the start and compressed size of the only block.
_BLOSC_HEADER = struct.Struct("<4B5I")
_LZ4_UNSPLIT = 0b0011_0000
_FARTHEST_COPY = 2**16 - 1
# An LZ4 block must end with at least 12 literal bytes.
_LAST_VALUES = 3
_MOST_BYTES_A_VALUE = 9
_MAX_BLOCK_BYTES = 2**28


def compiled(function: Function, *, reorder: bool = True) -> Function:
    """Compile with numba. ``reorder`` allows sums in any order, so that loops can be vectorized."""
    options = {"fastmath": {"reassoc"} if reorder else False, "error_model": "numpy"}
    # Shipped in a zip, this file has a new path for each job, and nowhere to keep a cache.
    if Path(__file__).is_file():
        with suppress(RuntimeError):  # Numba found no writable folder for its cache.
            return cast(Function, numba.njit(cache=True, **options)(function))
    return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    return cast(Function, numba.njit(inline="always")(function))


@compiled
def inspect_values(values: Array) -> tuple[bool, bool, bool]:
    """Return whether any value is invalid, is fractional, and needs more than 16 bits."""
    invalid = fractional = huge = False
    for entry in range(len(values)):
        value = values[entry]
        invalid |= (value < np.float32(0)) | (value - value != np.float32(0))
        fractional |= value != np.floor(value)
        huge |= value > _LARGEST_16_BIT
    return invalid, fractional, huge


@compiled
def inspect_rows(offsets: Array, genes: Array, gene_count: int) -> tuple[bool, bool]:
    """Return whether all genes are in range, and whether every row's genes are strictly sorted."""
    in_range = ordered = True
    for row in range(len(offsets) - 1):
        own = genes[offsets[row] : offsets[row + 1]]
        if len(own) == 0:
            continue
        rises = falls = True
        for entry in range(len(own) - 1):
            rises &= own[entry] < own[entry + 1]
            falls &= own[entry] > own[entry + 1]
        if rises or falls:
            in_range &= own[0] < gene_count and own[-1] < gene_count
        else:
            ordered = False
            for gene in own:
                in_range &= gene < gene_count
    return in_range, ordered


@compiled
def merge_repeats(offsets: Array, genes: Array, values: Array, gene_count: int) -> None:
    """Where a row lists a gene twice, add the later value to the first and leave a zero."""
    first_entry = np.full(gene_count, -1)
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            first = first_entry[genes[entry]]
            if first >= offsets[row]:
                values[first] += values[entry]
                values[entry] = 0
            else:
                first_entry[genes[entry]] = entry


@compiled
def add_shares(offsets: Array, genes: Array, values: Array, totals: Array, sums: Array) -> None:
    """Fill in each cell's total, and add each count's share of it, and its square, to ``sums``."""
    for row in range(len(offsets) - 1):
        own_genes = genes[offsets[row] : offsets[row + 1]]
        own_values = values[offsets[row] : offsets[row + 1]]
        total = 0.0
        for entry in range(len(own_values)):
            total += own_values[entry]
        totals[row] = total
        if total > 0:
            scale = 1.0 / total
            for entry in range(len(own_values)):
                gene, share = own_genes[entry], own_values[entry] * scale
                sums[gene, 0] += share
                sums[gene, 1] += share * share


@compiled
def keep_columns(
    offsets: Array,
    genes: Array,
    values: Array,
    is_kept: Array,
    column_of_gene: Array,
    kept_offsets: Array,
    kept_columns: Array,
    kept_values: Array,
    totals: Array,
) -> None:
    """Copy the entries of the kept genes, and fill in each cell's total of them.

    ``is_kept`` has a byte for each gene, so that it fits the fastest cache, and a spare 0 for genes
    out of range.
    """
    spare = np.uint64(len(is_kept) - 1)
    found = np.empty(len(genes), np.uint32)
    kept_offsets[0] = 0
    for row in range(len(offsets) - 1):
        own_genes = genes[offsets[row] : offsets[row + 1]]
        own_values = values[offsets[row] : offsets[row + 1]]
        kept = np.uint64(0)
        for entry in range(len(own_genes)):
            # Write always, and advance only if needed: a branch would be mispredicted.
            found[kept] = entry
            kept += is_kept[min(np.uint64(own_genes[entry]), spare)]
        columns, counts = kept_columns[kept_offsets[row] :], kept_values[kept_offsets[row] :]
        total = 0.0
        for place in range(np.int64(kept)):
            columns[place] = column_of_gene[own_genes[found[place]]]
            counts[place] = own_values[found[place]]
            total += counts[place]
        totals[row] = total
        kept_offsets[row + 1] = kept_offsets[row] + np.int64(kept)


@compiled
def scale_rows(offsets: Array, values: Array, target: float, scaled: Array) -> None:
    """Scale each cell to the total ``target``."""
    for row in range(len(offsets) - 1):
        own_values = values[offsets[row] : offsets[row + 1]]
        own_scaled = scaled[offsets[row] : offsets[row + 1]]
        total = 0.0
        for entry in range(len(own_values)):
            total += own_values[entry]
        scale = target / total if total > 0 else 0.0
        for entry in range(len(own_values)):
            own_scaled[entry] = own_values[entry] * scale


@partial(compiled, reorder=False)
def take_log1p(values: Array) -> None:
    """Replace each x >= 0 by log(1 + x). Unlike the C library's, this one vectorizes.

    With 1 + x = m * 2**e and m near 1, the logarithm is e * log(2) + 2 * atanh((m - 1) / (m + 1)).
    """
    for entry in range(len(values)):
        whole = np.float64(1.0 + values[entry])
        bits = whole.view(np.int64)
        exponent = (bits - _ROOT_OF_HALF_BITS) >> _MANTISSA_BITS
        mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
        ratio = (mantissa - 1.0) / (mantissa + 1.0)
        series = 0.0
        for coefficient in _ATANH_SERIES:
            series = series * (ratio * ratio) + coefficient
        lost_in_sum = (values[entry] - (whole - 1.0)) / whole
        values[entry] = np.int32(exponent) * math.log(2.0) + ratio * series + lost_in_sum


@compiled
def add_moments(columns: Array, values: Array, sums: Array) -> None:
    for entry in range(len(values)):
        column, value = columns[entry], values[entry]
        sums[column, 0] += value
        sums[column, 1] += value * value


@compiled
def add_products(
    offsets: Array,
    columns: Array,
    values: Array,
    slots: Array,
    dense: Array,
    mixed: Array,
    halves: Array,
) -> None:
    """Copy the common genes into ``dense``, and sum the products that involve a rare gene.

    ``slots`` has each common gene's column in ``dense``, and -1 for a rare gene. Products of a rare
    and a common gene go to ``mixed``. Those of two rare genes sum to ``halves + halves.T``.
    """
    rare_columns, rare_values = np.empty_like(columns), np.empty_like(values)
    for row in range(len(offsets) - 1):
        own_columns = columns[offsets[row] : offsets[row + 1]]
        own_values = values[offsets[row] : offsets[row + 1]]
        common, rare = dense[row], 0
        for entry in range(len(own_values)):
            slot = slots[own_columns[entry]]
            if slot >= 0:
                common[slot] += own_values[entry]
            else:
                rare_columns[rare], rare_values[rare] = own_columns[entry], own_values[entry]
                rare += 1
        for entry in range(rare):
            column, value = rare_columns[entry], rare_values[entry]
            with_common, with_rare = mixed[column], halves[column]
            for slot in range(len(common)):
                with_common[slot] += value * common[slot]
            with_rare[column] += value * value / 2
            for earlier in range(entry):
                with_rare[rare_columns[earlier]] += value * rare_values[earlier]


@compiled
def project_rows(
    offsets: Array, columns: Array, values: Array, weights: Array, origin: Array, out: Array
) -> None:
    """Write origin + row @ weights into ``out``, for each row."""
    sums = np.empty(len(origin))
    for row in range(len(offsets) - 1):
        own_columns = columns[offsets[row] : offsets[row + 1]]
        own_values = values[offsets[row] : offsets[row + 1]]
        for axis in range(len(sums)):
            sums[axis] = origin[axis]
        for entry in range(len(own_values)):
            own_weights, value = weights[own_columns[entry]], own_values[entry]
            for axis in range(len(sums)):
                sums[axis] += value * own_weights[axis]
        for axis in range(len(sums)):
            out[row, axis] = sums[axis]


@compiled
def fill_standardized(
    offsets: Array, columns: Array, values: Array, mean: Array, std: Array, dense: Array
) -> None:
    """Write each row's (x - mean) / std into ``dense``, the zeros included."""
    zeros = np.empty(len(mean), np.float32)
    for column in range(len(mean)):
        zeros[column] = -mean[column] / std[column]
    for row in range(len(offsets) - 1):
        target = dense[row]
        for column in range(len(zeros)):
            target[column] = zeros[column]
        own_columns = columns[offsets[row] : offsets[row + 1]]
        own_values = values[offsets[row] : offsets[row + 1]]
        for entry in range(len(own_values)):
            # Repeated genes were merged into their first entry, and left a zero.
            if own_values[entry] != 0:
                at = own_columns[entry]
                target[at] = (own_values[entry] - mean[at]) / std[at]


def compress_rows(block: RowBlock, mean: Array, std: Array, rows: int, scratch: bytearray) -> bytes:
    """Return a Blosc chunk of ``rows`` rows that starts with the block's (x - mean) / std.

    Wherever a count is zero, a row of the output repeats the row above it. A compressor would spend
    a quarter of the recipe's time finding that out, so this writes the LZ4 block directly: the
    values that differ, and between them copies from one row back.

    ``scratch`` is grown as needed. Pass the same one again, since fresh pages are slow to fault in.
    """
    row_bytes = 4 * len(mean)
    size = rows * row_bytes
    most_changes = 2 * len(block.values) + len(mean) + _LAST_VALUES
    most_bytes = _BLOSC_HEADER.size + _MOST_BYTES_A_VALUE * most_changes + size // 255
    fits_lz4 = len(mean) >= _LAST_VALUES and row_bytes <= _FARTHEST_COPY
    if not (fits_lz4 and most_bytes < size <= _MAX_BLOCK_BYTES):
        dense = np.zeros((rows, len(mean)), np.float32)
        fill_standardized(*block, mean, std, dense)
        return bytes(ROWS_CODEC.encode(dense))
    scratch += bytes(max(0, 8 * most_changes + most_bytes - len(scratch)))
    places = np.frombuffer(scratch, np.int32, most_changes)
    values = np.frombuffer(scratch, np.float32, most_changes, places.nbytes)
    out = np.frombuffer(scratch, np.uint8, most_bytes, places.nbytes + values.nbytes)
    offsets = np.pad(block.offsets, (0, rows - block.rows), mode="edge")
    changes = _list_changes(offsets, block.genes, block.values, mean, std, places, values)
    start = _BLOSC_HEADER.size
    used = _encode_lz4(places[:changes], values.view(np.uint32), row_bytes, out[start:])
    sizes = size, size, start + used, start - 4, used
    _BLOSC_HEADER.pack_into(out.data, 0, 2, 1, _LZ4_UNSPLIT, 4, *sizes)
    return out[: start + used].tobytes()


@intrinsic  # type: ignore[untyped-decorator]
def _lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(values[0], context.get_constant(numba.boolean, True))

    return bits(bits), generate


@compiled
def _list_changes(
    offsets: Array,
    columns: Array,
    counts: Array,
    mean: Array,
    std: Array,
    places: Array,
    values: Array,
) -> int:
    """List the positions and values that may differ from the row above, and return their count."""
    width, rows, one = len(mean), len(offsets) - 1, np.uint64(1)
    zeros = np.empty(width, np.float32)
    # A bit for each column that the row above has set. All of the first row is new.
    above, marked = np.zeros(width // 64 + 1, np.uint64), np.zeros(width // 64 + 1, np.uint64)
    for column in range(width):
        zeros[column] = -mean[column] / std[column]
        above[column // 64] |= one << np.uint64(column % 64)
    current = zeros.copy()
    changes = np.uint64(0)
    for row in range(rows):
        own_columns = columns[offsets[row] : offsets[row + 1]]
        own_counts = counts[offsets[row] : offsets[row + 1]]
        for entry in range(len(own_columns)):
            # Repeated genes were merged into their first entry, and left a zero.
            if own_counts[entry] != 0:
                at = own_columns[entry]
                current[at] = (own_counts[entry] - mean[at]) / std[at]
                marked[at >> 6] |= one << np.uint64(at & 63)
        for column in range(width - _LAST_VALUES if row == rows - 1 else width, width):
            marked[column // 64] |= one << np.uint64(column % 64)
        for word in range(len(marked)):
            bits = marked[word] | above[word]
            above[word], marked[word] = marked[word], 0
            while bits:
                changed = np.uint64(64 * word) + _lowest_bit(bits)
                places[changes] = row * width + np.int64(changed)
                values[changes], current[changed] = current[changed], zeros[changed]
                changes += one
                bits &= bits - one
    return int(np.int64(changes))


@compiled
def _encode_lz4(places: Array, values: Array, row_bytes: int, out: Array) -> int:
    """Write the changed values as an LZ4 block, and return its size in bytes.

    Each LZ4 sequence is a token with two lengths, literal bytes, and the distance to copy from.
    """
    at = first = 0
    while True:
        stop = first + 1
        while stop < len(places) and places[stop] == places[stop - 1] + 1:
            stop += 1
        is_last = stop == len(places)
        # LZ4 stores the length of a copy minus 4, the shortest that it allows.
        copied = 0 if is_last else 4 * (places[stop] - places[stop - 1] - 2)
        literal = 4 * (stop - first)
        out[np.uint64(at)] = min(literal, 15) << 4 | min(copied, 15)
        at = _encode_length(out, at + 1, literal)
        for change in range(first, stop):
            value = values[np.uint64(change)]
            for byte in range(4):
                out[np.uint64(at + byte)] = value >> 8 * byte
            at += 4
        if is_last:
            return at
        out[np.uint64(at)], out[np.uint64(at + 1)] = row_bytes & 255, row_bytes >> 8
        at, first = _encode_length(out, at + 2, copied), stop


@inlined
def _encode_length(out: Array, at: int, length: int) -> int:
    """Write the bytes that extend a length of 15 or more, and return the next position."""
    rest = length - 15
    while rest >= 255:
        out[np.uint64(at)] = 255
        at, rest = at + 1, rest - 255
    # Write always, and advance only if needed: a branch would be mispredicted.
    out[np.uint64(at)] = rest
    return at + (rest >= 0)
