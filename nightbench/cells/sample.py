"""Generates count matrices: synthetic sample data, and a real matrix resampled to any size."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from scipy import sparse

from nightbench.cells.annotations import write_annotations
from nightbench.cells.locations import Location, StoragePath
from nightbench.cells.matrices import Array, RowBlock, write_sparse, write_table_group, write_texts
from nightbench.cells.readers import checked_blocks, open_counts
from nightbench.cells.readers.counts import MAX_CELLS, Counts
from nightbench.cells.stores import new_store
from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path

_CELL_TYPES = 8
_MARKER_SHARE = 0.04
_MEDIAN_TOTAL = 1500
_GAMMA_SHAPE = 2.0
_BLOCK_CELLS = 250

_POOL_ENTRIES = 2**24
_DRAWN_ROWS = 1024


def sample_counts(cells: int, genes: int, seed: int = 0) -> sparse.csr_matrix:
    """Return negative binomial counts for cells of several types, each with its marker genes."""
    generator = np.random.default_rng(seed)
    is_marker = generator.random((_CELL_TYPES, genes)) < _MARKER_SHARE
    fold_change = np.where(is_marker, generator.lognormal(2.0, 0.6, is_marker.shape), 1.0)
    profiles = generator.lognormal(0.0, 2.2, genes) * fold_change
    profiles /= profiles.sum(axis=1, keepdims=True)
    blocks = []
    for start in range(0, cells, _BLOCK_CELLS):
        size = min(_BLOCK_CELLS, cells - start)
        totals = generator.lognormal(np.log(_MEDIAN_TOTAL), 0.45, (size, 1))
        means = profiles[generator.integers(_CELL_TYPES, size=size)] * totals
        counts = generator.negative_binomial(_GAMMA_SHAPE, _GAMMA_SHAPE / (_GAMMA_SHAPE + means))
        blocks.append(sparse.csr_matrix(counts, dtype=np.int32))
    return sparse.vstack(blocks, format="csr")


def write_sample(path: Path, cells: int = 3000, genes: int = 8000, seed: int = 0) -> None:
    counts = sample_counts(cells, genes, seed)
    datasets = {
        "data": counts.data,
        "indices": counts.indices.astype(np.int64),
        "indptr": counts.indptr.astype(np.int64),
        "shape": np.array([genes, cells], np.int32),
        "barcodes": _barcodes(cells, seed),
        "features/id": np.array([f"SAMPLEG{gene:08d}" for gene in range(genes)], "S"),
        "features/name": np.array([f"GENE{gene}" for gene in range(genes)], "S"),
        "features/feature_type": np.full(genes, b"Gene Expression"),
        "features/genome": np.full(genes, b"sample"),
    }
    with atomic_path(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        for name, values in datasets.items():
            file.create_dataset(f"matrix/{name}", data=values, track_times=False)


def _barcodes(cells: int, seed: int) -> Array:
    numbers = np.sort(np.random.default_rng(seed).choice(4**16, cells, replace=False))
    bases = np.array(list("ACGT"))[numbers[:, None] // 4 ** np.arange(15, -1, -1) % 4]
    return np.array(["".join(barcode) + "-1" for barcode in bases], "S")


def resample(counts: Location, output: Location, rows: int, *, seed: int = 0) -> None:
    """Stream ``rows`` cells, drawn with replacement, into an AnnData Zarr store in CSR form."""
    if not 1 <= rows <= MAX_CELLS:
        raise InputError(f"cannot draw {rows:,} cells", remedy=f"Ask for 1 to {MAX_CELLS:,}.")
    source, target = StoragePath.of(counts), StoragePath.of(output)
    with open_counts(source) as opened, new_store(target, "counts", source) as draft:
        store = draft.begin()
        write_sparse(store / "X", opened.shape[1], _draw(opened, rows, seed))
        write_table_group(store / "obs", "_index", [])
        write_texts(store / "obs/_index", (f"resampled-{row}" for row in range(rows)), rows)
        write_annotations(store / "var", opened.var)


def _draw(counts: Counts, rows: int, seed: int) -> Iterator[RowBlock]:
    """Yield ``rows`` random cells. A large input is sampled one part at a time, in proportion."""
    generator = np.random.default_rng(seed)
    seen = drawn = 0
    for pool in _pools(counts):
        seen += pool.rows
        while due := min(_DRAWN_ROWS, rows * seen // counts.shape[0] - drawn):
            yield _take(pool, generator.integers(pool.rows, size=due))
            drawn += due


def _pools(counts: Counts) -> Iterator[RowBlock]:
    blocks: list[RowBlock] = []
    for offsets, genes, values in checked_blocks(counts):
        blocks.append(RowBlock(offsets, genes.astype(np.int32), values.copy()))
        if sum(len(block.values) for block in blocks) >= _POOL_ENTRIES:
            yield RowBlock.joined(blocks)
            blocks = []
    if blocks:
        yield RowBlock.joined(blocks)


def _take(pool: RowBlock, rows: Array) -> RowBlock:
    starts, stops = pool.offsets[rows], pool.offsets[rows + 1]
    spans = list(map(slice, starts.tolist(), stops.tolist()))
    return RowBlock(
        np.append(0, np.cumsum(stops - starts)),
        np.concatenate([pool.genes[span] for span in spans]),
        np.concatenate([pool.values[span] for span in spans]),
    )
