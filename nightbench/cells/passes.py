"""The passes over the cells that workers run, each on one partition of the rows.

The recipe has four. The first two read the whole matrix. The second leaves the chosen genes' counts
in the scratch folder, a file for each chunk of the output, and the last two read only those. The
log-normalized matrix takes two more: one counts each cell's entries, and one writes them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from nightbench.cells.engines import Engine
from nightbench.cells.locations import StoragePath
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
from nightbench.cells.values import Tally, kind_of
from nightbench.errors import InputError

_KERNEL_VALUE_TYPES: list[np.dtype[Any]] = [np.dtype(name) for name in ("f4", "f8", "i4")]
_KERNEL_INDEX_TYPES: list[np.dtype[Any]] = [np.dtype(name) for name in ("i4", "i8")]


class Partition(NamedTuple):
    """The rows of one task. ``start`` is the first row of a chunk of the output."""

    start: int
    stop: int


@dataclass(frozen=True)
class Plan:
    """The input and the layout of the output, which every pass needs."""

    matrix: Matrix
    source: str
    """The input as the user named it, for messages."""
    scratch: StoragePath
    chunk_rows: int
    other_matrices: str = ""
    """A sentence that names the input's other matrices that hold counts, for messages."""


@dataclass
class CountSummary:
    """The sums and the kinds of value that the first pass found."""

    cell_totals: Array
    share_sums: Array
    """For each gene, the sum of its shares of the cells' totals, and the sum of their squares."""
    gene_totals: Array
    """Each gene's total count. It is exact only below 1, the recipe's threshold for a gene."""
    fractions: Tally = field(default_factory=Tally)
    """What the values seem to be where they are not whole. It is empty if all are whole."""
    has_huge_values: bool = False
    """True if a value does not fit 16 bits."""
    has_unordered_rows: bool = False

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        return cls(
            np.concatenate([part.cell_totals for part in parts]),
            reduce(np.add, (part.share_sums for part in parts)),
            reduce(np.add, (part.gene_totals for part in parts)),
            sum((part.fractions for part in parts), Tally()),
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
    def of(cls, genes: Array, found: CountSummary) -> Self:
        # Merging repeats could overflow 16 bits.
        needs_floats = found.fractions or found.has_huge_values or found.has_unordered_rows
        return cls(
            genes,
            np.uint16 if len(genes) <= 2**16 else np.uint32,
            np.float64 if needs_floats else np.uint16,
            found.has_unordered_rows,
        )


@dataclass(frozen=True)
class Logarithms:
    """The chosen genes' values after step 7, which workers compute from the scratch folder."""

    plan: Plan
    chosen: Selection
    target: float
    """The total that each cell is scaled to."""

    def chunks(self, partition: Partition) -> Iterator[tuple[int, RowBlock]]:
        """Yield the number and the rows of each chunk of the output in this partition."""
        height = self.plan.chunk_rows
        for chunk in range(partition.start // height, -(-partition.stop // height)):
            yield chunk, self._load(chunk)

    def _load(self, chunk: int) -> RowBlock:
        from nightbench.cells import kernels

        content, chosen = (self.plan.scratch / str(chunk)).read_bytes(), self.chosen
        header = np.frombuffer(content, np.int64, 1)
        offsets = np.frombuffer(content, np.int64, header[0], header.nbytes)
        start = header.nbytes + offsets.nbytes
        values = np.frombuffer(content, chosen.value_type, offsets[-1], start)
        columns = np.frombuffer(content, chosen.column_type, len(values), start + values.nbytes)
        logarithms = np.empty(len(values))
        kernels.scale_rows(offsets, values, self.target, logarithms)
        kernels.take_log1p(logarithms)
        return RowBlock(offsets, columns, logarithms)


def summarize(plan: Plan, allowed: Array | None, partition: Partition) -> CountSummary:
    """Check the counts, and sum them by cell and gene. Genes not ``allowed`` count as zero."""
    from nightbench.cells import kernels

    gene_count = plan.matrix.shape[1]
    found = CountSummary(
        np.empty(partition.stop - partition.start), np.zeros((gene_count, 2)), np.zeros(gene_count)
    )
    # A gene seen in a block of whole numbers has a total of at least 1, so it needs no count.
    whole_sums = np.zeros((gene_count, 2))
    row = 0
    for block in map(_for_kernels, plan.matrix.blocks(*partition)):
        in_range, ordered = kernels.inspect_rows(block.offsets, block.genes, gene_count)
        invalid, fractional, huge = kernels.inspect_values(block.values)
        if invalid or not in_range:
            raise _bad_entry(plan, block, partition.start + row)
        if not ordered:
            kernels.merge_repeats(*block, gene_count)
        if allowed is not None:
            block.values[~allowed[block.genes]] = 0
        if fractional:
            found.fractions[kind_of(block.values, block.offsets)] += len(block.values)
            found.gene_totals += np.bincount(block.genes.astype(np.intp), block.values, gene_count)
        sums = found.share_sums if fractional else whole_sums
        kernels.add_shares(*block, found.cell_totals[row:], sums)
        found.has_huge_values |= huge
        found.has_unordered_rows |= not ordered
        row += block.rows
    found.share_sums += whole_sums
    found.gene_totals += whole_sums[:, 0] > 0
    return found


def extract(plan: Plan, chosen: Selection, partition: Partition) -> Array:
    """Save the counts of the chosen genes, and return each cell's total of them."""
    from nightbench.cells import kernels

    is_kept = np.zeros(plan.matrix.shape[1] + 1, np.uint8)
    is_kept[chosen.genes] = 1
    column_of_gene = np.zeros(len(is_kept), chosen.column_type)
    column_of_gene[chosen.genes] = np.arange(len(chosen.genes))
    totals = np.empty(partition.stop - partition.start)
    row = 0
    pieces: list[RowBlock] = []
    for block in _cut_at_chunks(plan, partition):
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
            _save(plan, (partition.start + row - 1) // plan.chunk_rows, pieces)
            pieces = []
    return totals


def sum_logarithms(logarithms: Logarithms, partition: Partition) -> Array:
    """For each chosen gene, the sum of its logarithms, and the sum of their squares."""
    from nightbench.cells import kernels

    sums = np.zeros((len(logarithms.chosen.genes), 2))
    for _, block in logarithms.chunks(partition):
        # Summing each chunk apart keeps the rounding error small.
        chunk_sums = np.zeros_like(sums)
        kernels.add_moments(block.genes, block.values, chunk_sums)
        sums += chunk_sums
    return sums


def write(
    logarithms: Logarithms, mean: Array, std: Array, folder: StoragePath, partition: Partition
) -> None:
    """Write the chunks of the output's matrix into ``folder``."""
    from nightbench.cells import kernels

    scratch = bytearray()
    for chunk, block in logarithms.chunks(partition):
        content = kernels.compress_rows(block, mean, std, logarithms.plan.chunk_rows, scratch)
        (folder / f"{chunk}.0").write_bytes(content)


def _for_kernels(block: RowBlock) -> RowBlock:
    """Convert a block to the kernels' types. Unsigned indices put a negative gene out of range."""
    offsets, genes, values = block
    if genes.dtype not in _KERNEL_INDEX_TYPES:
        genes = genes.astype(np.int64)
    if values.dtype not in _KERNEL_VALUE_TYPES:
        values = values.astype(np.float64)
    return RowBlock(offsets, genes.view(f"u{genes.itemsize}"), values)


def _cut_at_chunks(plan: Plan, partition: Partition) -> Iterator[RowBlock]:
    row = 0
    for block in map(_for_kernels, plan.matrix.blocks(*partition)):
        start = 0
        while start < block.rows:
            rows = min(block.rows - start, plan.chunk_rows - row % plan.chunk_rows)
            yield block.cut(start, start + rows)
            start += rows
            row += rows


def _save(plan: Plan, chunk: int, pieces: list[RowBlock]) -> None:
    offsets = joined_offsets(pieces)
    header = np.array([len(offsets)], np.int64)
    arrays = [
        header,
        offsets,
        *(piece.values for piece in pieces),
        *(piece.genes for piece in pieces),
    ]
    (plan.scratch / str(chunk)).write_bytes(b"".join(array.data for array in arrays))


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
class _EntryRange:
    """The entries of the log-normalized matrix that one task writes, and the cells they are in."""

    entries: range
    cells: Partition
    first_entry: int
    """The first entry of the first cell, which may lie before this range."""
    scales: Array
    is_last: bool


def write_log_normalized(
    matrix: Matrix,
    genes: Array,
    scales: Array,
    folder: StoragePath,
    engine: Engine,
    partitions: list[Partition],
) -> None:
    """Write log(1 + count * its cell's scale) of the columns ``genes`` as a CSR matrix."""
    lengths = engine.map(partial(_count_entries, matrix, genes), partitions)
    offsets = np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)
    total = int(offsets[-1])
    # AnnData keeps the types that it reads, and SciPy fails on indices and offsets that differ.
    index_type = np.dtype(np.int32 if total < 2**31 else np.int64)
    starts = offsets[[partition.start for partition in partitions]]
    edges = np.unique([*(starts - starts % chunk_length(folder)), total]).tolist()
    parts = []
    for start, stop in pairwise(edges):
        top = int(offsets.searchsorted(start, side="right")) - 1
        cells = Partition(top, int(offsets.searchsorted(stop)))
        own_scales = scales[slice(*cells)]
        parts.append(
            _EntryRange(range(start, stop), cells, int(offsets[top]), own_scales, stop == total)
        )
    for name in ("indices", "data"):
        (folder / name).make_folder()
    engine.map(partial(_write_entries, matrix, genes, folder, index_type), parts)
    write_numbers(folder / "indptr", offsets.astype(index_type))
    describe_sparse(folder, (len(scales), len(genes)))


def _count_entries(matrix: Matrix, genes: Array, partition: Partition) -> Array:
    return np.concatenate(
        [np.diff(rows.indptr) for rows in _canonical_rows(matrix, genes, partition)]
    )


def _write_entries(
    matrix: Matrix, genes: Array, folder: StoragePath, index_type: DTypeLike, part: _EntryRange
) -> None:
    start, stop = part.entries.start, part.entries.stop
    indices, data = (Column(folder / name, start) for name in ("indices", "data"))
    cell, entry = 0, part.first_entry
    for rows in _canonical_rows(matrix, genes, part.cells):
        scales = part.scales[cell : cell + rows.shape[0]].repeat(np.diff(rows.indptr))
        own = slice(max(0, start - entry), max(0, stop - entry))
        indices.append(rows.indices[own].astype(index_type))
        data.append(np.log1p(rows.data * scales)[own].astype(np.float32))
        cell, entry = cell + rows.shape[0], entry + rows.nnz
    if part.is_last:
        indices.finish()
        data.finish()


def _canonical_rows(matrix: Matrix, genes: Array, partition: Partition) -> Iterator[Any]:
    """Yield the rows of ``genes`` with sorted columns, and without duplicates or zeros."""
    from scipy import sparse  # It is slow to import, and the other passes do not need it.

    for block in matrix.blocks(*partition):
        arrays = block.values.astype(np.float64), block.genes.astype(np.int32), block.offsets
        rows = sparse.csr_array(arrays, shape=(block.rows, matrix.shape[1]))
        rows = rows[:, genes] if len(genes) < matrix.shape[1] else rows
        rows.sum_duplicates()
        rows.eliminate_zeros()
        yield rows
