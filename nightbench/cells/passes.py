"""The recipe's four passes, as a worker runs them over its share of the cells.

The first two read the whole matrix. The second leaves the chosen genes' counts in the scratch
folder, a file for each chunk of the output, and the last two read only those.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from nightbench.cells.engines import Engine
from nightbench.cells.locations import Place
from nightbench.cells.matrices import (
    Array,
    Column,
    Matrix,
    RowBlock,
    chunk_length,
    describe_sparse,
    joined_offsets,
    write_numbers,
)
from nightbench.errors import InputError

_KERNEL_VALUE_TYPES: list[np.dtype[Any]] = [np.dtype(name) for name in ("f4", "f8", "i4")]
_KERNEL_INDEX_TYPES: list[np.dtype[Any]] = [np.dtype(name) for name in ("i4", "i8")]


class Share(NamedTuple):
    """A worker's cells. ``start`` is the first row of a chunk of the output."""

    start: int
    stop: int


@dataclass(frozen=True)
class Plan:
    matrix: Matrix
    source: str
    """The input as the user named it, for messages."""
    scratch: Place
    chunk_rows: int
    other_matrices: str = ""
    """A sentence that names the input's other matrices, for messages."""

    def chunks(self, share: Share) -> range:
        return range(share.start // self.chunk_rows, -(-share.stop // self.chunk_rows))


@dataclass
class Survey:
    cell_totals: Array
    share_sums: Array
    """For each gene, the sum of its shares of the cells' totals, and the sum of their squares."""
    gene_totals: Array
    """Exact below 1, which is all that the recipe asks."""
    has_fractions: bool = False
    has_large_values: bool = False
    """Too large to be logarithms."""
    has_huge_values: bool = False
    """Too large for 16 bits."""
    has_unordered_rows: bool = False

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        return cls(
            np.concatenate([part.cell_totals for part in parts]),
            reduce(np.add, (part.share_sums for part in parts)),
            reduce(np.add, (part.gene_totals for part in parts)),
            any(part.has_fractions for part in parts),
            any(part.has_large_values for part in parts),
            any(part.has_huge_values for part in parts),
            any(part.has_unordered_rows for part in parts),
        )


@dataclass(frozen=True)
class Selection:
    """The chosen genes, and how their counts are kept in the scratch folder."""

    genes: Array
    column_type: type[np.generic]
    value_type: type[np.generic]
    may_repeat: bool

    @classmethod
    def of(cls, genes: Array, found: Survey) -> Self:
        # Merging repeats could overflow 16 bits.
        needs_floats = found.has_fractions or found.has_huge_values or found.has_unordered_rows
        return cls(
            genes,
            np.uint16 if len(genes) <= 2**16 else np.uint32,
            np.float64 if needs_floats else np.uint16,
            found.has_unordered_rows,
        )


def survey(plan: Plan, allowed: Array | None, share: Share) -> Survey:
    """Check the counts, and sum them by cell and gene. Genes not ``allowed`` count as zero."""
    from nightbench.cells import kernels

    gene_count = plan.matrix.shape[1]
    found = Survey(
        np.empty(share.stop - share.start), np.zeros((gene_count, 2)), np.zeros(gene_count)
    )
    # A gene seen in a block of whole numbers has a total of at least 1, so it needs no count.
    whole_sums = np.zeros((gene_count, 2))
    row = 0
    for block in map(_for_kernels, plan.matrix.blocks(*share)):
        in_range, ordered = kernels.inspect_rows(block.offsets, block.genes, gene_count)
        invalid, fractional, large, huge = kernels.inspect_values(block.values)
        if invalid or not in_range:
            raise _bad_entry(plan, block, share.start + row)
        if not ordered:
            kernels.merge_repeats(*block, gene_count)
        if allowed is not None:
            block.values[~allowed[block.genes]] = 0
        if fractional:
            found.gene_totals += np.bincount(block.genes.astype(np.intp), block.values, gene_count)
        sums = found.share_sums if fractional else whole_sums
        kernels.add_shares(*block, found.cell_totals[row:], sums)
        found.has_fractions |= fractional
        found.has_large_values |= large
        found.has_huge_values |= huge
        found.has_unordered_rows |= not ordered
        row += block.rows
    found.share_sums += whole_sums
    found.gene_totals += whole_sums[:, 0] > 0
    return found


def extract(plan: Plan, chosen: Selection, share: Share) -> Array:
    """Save the counts of the chosen genes, and return each cell's total of them."""
    from nightbench.cells import kernels

    is_kept = np.zeros(plan.matrix.shape[1] + 1, np.uint8)
    is_kept[chosen.genes] = 1
    column_of_gene = np.zeros(len(is_kept), chosen.column_type)
    column_of_gene[chosen.genes] = np.arange(len(chosen.genes))
    totals = np.empty(share.stop - share.start)
    row = 0
    pieces: list[RowBlock] = []
    for block in _cut_at_chunks(plan, share):
        kept = RowBlock(
            np.empty_like(block.offsets),
            np.empty(len(block.genes), chosen.column_type),
            np.empty(len(block.genes), chosen.value_type),
        )
        kernels.keep_columns(*block, is_kept, column_of_gene, *kept, totals[row:])
        size = kept.offsets[-1]
        pieces.append(RowBlock(kept.offsets, kept.genes[:size].copy(), kept.values[:size].copy()))
        if chosen.may_repeat:
            kernels.merge_repeats(*pieces[-1], len(chosen.genes))
        row += block.rows
        if row % plan.chunk_rows == 0 or row == len(totals):
            _save(plan, (share.start + row - 1) // plan.chunk_rows, pieces)
            pieces = []
    return totals


def sum_logarithms(plan: Plan, chosen: Selection, target: float, share: Share) -> Array:
    """For each chosen gene, the sum of its logarithms, and the sum of their squares."""
    from nightbench.cells import kernels

    sums = np.zeros((len(chosen.genes), 2))
    for chunk in plan.chunks(share):
        block = _load_logarithms(plan, chunk, chosen, target)
        # Summing each chunk apart keeps the rounding error small.
        chunk_sums = np.zeros_like(sums)
        kernels.add_moments(block.genes, block.values, chunk_sums)
        sums += chunk_sums
    return sums


def write(
    plan: Plan,
    chosen: Selection,
    target: float,
    mean: Array,
    std: Array,
    folder: Place,
    share: Share,
) -> None:
    """Write the chunks of the output's matrix into ``folder``."""
    from nightbench.cells import kernels

    scratch = bytearray()
    for chunk in plan.chunks(share):
        block = _load_logarithms(plan, chunk, chosen, target)
        content = kernels.compress_rows(block, mean, std, plan.chunk_rows, scratch)
        (folder / f"{chunk}.0").write_bytes(content)


def _for_kernels(block: RowBlock) -> RowBlock:
    """Narrow the types to those that are compiled. Unsigned, a negative gene is out of range."""
    offsets, genes, values = block
    if genes.dtype not in _KERNEL_INDEX_TYPES:
        genes = genes.astype(np.int64)
    if values.dtype not in _KERNEL_VALUE_TYPES:
        values = values.astype(np.float64)
    return RowBlock(offsets, genes.view(f"u{genes.itemsize}"), values)


def _cut_at_chunks(plan: Plan, share: Share) -> Iterator[RowBlock]:
    row = 0
    for block in map(_for_kernels, plan.matrix.blocks(*share)):
        start = 0
        while start < block.rows:
            rows = min(block.rows - start, plan.chunk_rows - row % plan.chunk_rows)
            yield block.cut(start, start + rows)
            start += rows
            row += rows


def _save(plan: Plan, chunk: int, pieces: list[RowBlock]) -> None:
    offsets = joined_offsets(pieces)
    header = np.array([len(offsets)], np.int64)
    arrays = [header, offsets, *(each.values for each in pieces), *(each.genes for each in pieces)]
    (plan.scratch / str(chunk)).write_bytes(b"".join(array.data for array in arrays))


def _load_logarithms(plan: Plan, chunk: int, chosen: Selection, target: float) -> RowBlock:
    from nightbench.cells import kernels

    content = (plan.scratch / str(chunk)).read_bytes()
    header = np.frombuffer(content, np.int64, 1)
    offsets = np.frombuffer(content, np.int64, header[0], header.nbytes)
    start = header.nbytes + offsets.nbytes
    values = np.frombuffer(content, chosen.value_type, offsets[-1], start)
    columns = np.frombuffer(content, chosen.column_type, len(values), start + values.nbytes)
    logarithms = np.empty(len(values))
    kernels.scale_rows(offsets, values, target, logarithms)
    kernels.take_log1p(logarithms)
    return RowBlock(offsets, columns, logarithms)


def _bad_entry(plan: Plan, block: RowBlock, first_row: int) -> InputError:
    outside = block.genes >= plan.matrix.shape[1]
    entry = int(np.argmax(outside | (block.values < 0) | ~np.isfinite(block.values)))
    row = first_row + int(np.searchsorted(block.offsets, entry, side="right")) - 1
    if outside[entry]:
        return InputError(
            f"a gene's index lies outside the {plan.matrix.shape[1]:,} genes",
            path=plan.source,
            place=f"row {row} (counted from 0)",
            remedy="The matrix is damaged: export it again.",
        )
    value = block.values[entry]
    return InputError(
        f"the value {value:g} is {'negative' if value < 0 else 'not finite'}, so it is no count",
        path=plan.source,
        place=f"row {row}, column {block.genes[entry]} (counted from 0)",
        remedy=f"Give the raw counts, before any scaling. {plan.other_matrices}".strip(),
    )


@dataclass(frozen=True)
class _Stretch:
    """Some entries of the output, and the cells that hold them."""

    entries: range
    cells: Share
    first_entry: int
    """Of the first cell, which may begin before the stretch does."""
    scales: Array
    is_last: bool


def write_log_normalized(
    matrix: Matrix, genes: Array, scales: Array, folder: Place, engine: Engine, shares: list[Share]
) -> None:
    """Write log(1 + count * its cell's scale) of the columns ``genes`` as a CSR matrix."""
    lengths = engine.map(partial(_count_entries, matrix, genes), shares)
    offsets = np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)
    total = int(offsets[-1])
    # AnnData keeps the types that it reads, and SciPy fails on indices and offsets that differ.
    index_type = np.dtype(np.int32 if total < 2**31 else np.int64)
    starts = offsets[[share.start for share in shares]]
    edges = np.unique([*(starts - starts % chunk_length(folder)), total]).tolist()
    stretches = []
    for start, stop in pairwise(edges):
        top = int(offsets.searchsorted(start, side="right")) - 1
        cells = Share(top, int(offsets.searchsorted(stop)))
        own_scales = scales[slice(*cells)]
        stretches.append(
            _Stretch(range(start, stop), cells, int(offsets[top]), own_scales, stop == total)
        )
    for name in ("indices", "data"):
        (folder / name).make_folder()
    engine.map(partial(_write_stretch, matrix, genes, folder, index_type), stretches)
    write_numbers(folder / "indptr", offsets.astype(index_type))
    describe_sparse(folder, (len(scales), len(genes)))


def _count_entries(matrix: Matrix, genes: Array, share: Share) -> Array:
    return np.concatenate([np.diff(rows.indptr) for rows in _tidy_rows(matrix, genes, share)])


def _write_stretch(
    matrix: Matrix, genes: Array, folder: Place, index_type: DTypeLike, stretch: _Stretch
) -> None:
    start, stop = stretch.entries.start, stretch.entries.stop
    indices, data = (Column(folder / name, start) for name in ("indices", "data"))
    cell, entry = 0, stretch.first_entry
    for rows in _tidy_rows(matrix, genes, stretch.cells):
        scales = stretch.scales[cell : cell + rows.shape[0]].repeat(np.diff(rows.indptr))
        own = slice(max(0, start - entry), max(0, stop - entry))
        indices.append(rows.indices[own].astype(index_type))
        data.append(np.log1p(rows.data * scales)[own].astype(np.float32))
        cell, entry = cell + rows.shape[0], entry + rows.nnz
    if stretch.is_last:
        indices.finish()
        data.finish()


def _tidy_rows(matrix: Matrix, genes: Array, share: Share) -> Iterator[Any]:
    """With rising columns, and no repeats or zeros."""
    from scipy import sparse  # It is slow to import, and the other passes do not need it.

    for block in matrix.blocks(*share):
        arrays = block.values.astype(np.float64), block.genes.astype(np.int32), block.offsets
        rows = sparse.csr_array(arrays, shape=(block.rows, matrix.shape[1]))
        rows = rows[:, genes] if len(genes) < matrix.shape[1] else rows
        rows.sum_duplicates()
        rows.eliminate_zeros()
        yield rows
