"""Reads ``.h5ad`` and ``.loom`` files, and the ``.h5`` files of Cell Ranger."""

import html
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from nightbench.cells.annotations import as_text, find_extras, read_annotations
from nightbench.cells.matrices import Array, Entries, RowBlock, compressed_blocks, gather_rows
from nightbench.cells.readers.counts import (
    BATCH_ENTRIES,
    Counts,
    MatrixChoice,
    check_layout,
    check_names,
    check_offsets,
    check_shape,
    choose_genome,
    damage_errors,
    dense_shape,
    entries_of_columns,
    find_matrix,
    missing_matrix_error,
    sort_into_rows,
    sparse_layout,
)
from nightbench.cells.stores import open_for_reading
from nightbench.errors import InputError

_EXPECTED = "an .h5ad, .loom or 10x .h5 file"
_CHUNK_CACHE_BYTES = 2**27
_FEATURE_COLUMNS = {"gene_ids": "id", "feature_types": "feature_type", "genome": "genome"}
_LOOM_GENE_NAMES = ("Gene", "var_names", "gene_names", "Accession")
_LOOM_CELL_NAMES = ("CellID", "obs_names", "cell_names")

Blocks = Callable[[], Iterator[RowBlock]]


@contextmanager
def open_hdf5(
    path: Path, source: str, genome: str | None, choice: MatrixChoice
) -> Iterator[Counts]:
    with damage_errors(source, _EXPECTED):
        if not h5py.is_hdf5(path):
            raise InputError(
                "this is not a count matrix in a known format",
                path=source,
                remedy="Give an AnnData Zarr store, an .h5ad, .loom or 10x .h5 file, "
                "or a matrix folder of 10x or kallisto.",
            )
        file = open_for_reading(path, rdcc_nbytes=_CHUNK_CACHE_BYTES)
    with file:
        with damage_errors(source, _EXPECTED):
            counts = _read(file, source, genome, choice)
        yield counts


def _read(file: Any, source: str, genome: str | None, choice: MatrixChoice) -> Counts:
    if isinstance(file.get("matrix"), h5py.Dataset):
        return _read_loom(file, source, choice)
    groups = [name for name in file if isinstance(file[name], h5py.Group)]
    genomes = [name for name in groups if {"barcodes", "indptr"} <= set(file[name])]
    if "X" in file or not genomes:
        return _read_anndata(file, source, choice)
    if str(choice):
        raise missing_matrix_error(choice, source)
    name = "matrix" if "matrix" in genomes else choose_genome(genomes, genome, source)
    return _read_cell_ranger(file[name], name, source)


def _read_anndata(file: Any, source: str, choice: MatrixChoice) -> Counts:
    element, var_key, others = find_matrix(file, source, choice)
    blocks: Blocks
    if isinstance(element, h5py.Dataset):
        cells, genes = dense_shape(element, source)
        blocks = partial(_dense_rows, element, source)
    else:
        (cells, genes), by_rows = sparse_layout(element, source)
        blocks = _sparse_lines(element, cells if by_rows else genes, source)
        if not by_rows:
            blocks = partial(_rows_of_columns, blocks, element["data"], cells, source)
    var, obs = read_annotations(file, var_key, genes), read_annotations(file, "obs", cells)
    extras = find_extras(file)
    return Counts(source, (cells, genes), var, obs, blocks, other_matrices=others, extras=extras)


def _read_loom(file: Any, source: str, choice: MatrixChoice) -> Counts:
    element, _, others = find_matrix(file, source, choice, main="matrix")
    cells, genes = dense_shape(element, source, by_genes=True)
    var = _loom_table(file.get("row_attrs", {}), genes, _LOOM_GENE_NAMES)
    obs = _loom_table(file.get("col_attrs", {}), cells, _LOOM_CELL_NAMES)
    blocks = partial(_dense_rows, element, source, by_genes=True)
    columns = file.get("col_attrs", {}).items()
    extras = {f"obsm/{name}": dataset for name, dataset in columns if dataset.ndim > 1}
    return Counts(source, (cells, genes), var, obs, blocks, other_matrices=others, extras=extras)


def _loom_table(group: Any, rows: int, index_names: tuple[str, ...]) -> pd.DataFrame:
    """Read loom's row or column attributes, except those of several columns, like embeddings."""
    columns: dict[str, Any] = {}
    for name, dataset in group.items():
        if dataset.ndim == 1:
            values = dataset[:]
            # Loom 2 writes non-ASCII characters as XML character references.
            is_text = values.dtype.kind in "SO"
            columns[name] = list(map(html.unescape, as_text(values))) if is_text else values
    index = next((columns.pop(name) for name in index_names if name in columns), range(rows))
    return pd.DataFrame(columns, index=list(map(str, index)))


def _read_cell_ranger(group: Any, name: str, source: str) -> Counts:
    # Genes by cells in CSC is, byte for byte, cells by genes in CSR.
    genes, cells = map(int, group["shape"][:3])
    check_shape(cells, genes, source)

    def texts(key: str, size: int, what: str) -> Array:
        check_names(len(group[key]), size, what, source)
        return as_text(group[key][:])

    if "features" in group:
        keys = {column: f"features/{key}" for column, key in _FEATURE_COLUMNS.items()}
        columns = {
            column: texts(key, genes, "genes") for column, key in keys.items() if key in group
        }
        var = pd.DataFrame(columns, index=texts("features/name", genes, "genes"))
    else:
        columns = {"gene_ids": texts("genes", genes, "genes")}
        var = pd.DataFrame(columns, index=texts("gene_names", genes, "genes")).assign(genome=name)
    obs = pd.DataFrame(index=texts("barcodes", cells, "cells"))
    return Counts(source, (cells, genes), var, obs, _sparse_lines(group, cells, source))


def _sparse_lines(group: Any, lines: int, source: str) -> Blocks:
    indptr, indices, data = group["indptr"], group["indices"], group["data"]
    check_layout(indptr, indices, data, lines, source)
    offsets = check_offsets(indptr[:].astype(np.int64), len(data), source)

    def read(start: int, stop: int) -> tuple[Array, Array]:
        with damage_errors(source, _EXPECTED):
            return indices[start:stop], data[start:stop]

    return partial(compressed_blocks, offsets, read, BATCH_ENTRIES)


def _rows_of_columns(columns: Blocks, data: Any, cells: int, source: str) -> Iterator[RowBlock]:
    entries = entries_of_columns(columns(), cells, source)
    return sort_into_rows(entries, cells, len(data), data.dtype)


def _dense_rows(dataset: Any, source: str, *, by_genes: bool = False) -> Iterator[RowBlock]:
    cells, genes = dense_shape(dataset, source, by_genes=by_genes)
    height = max(1, 4 * BATCH_ENTRIES // genes)
    for top in range(0, cells, height):
        with damage_errors(source, _EXPECTED):
            band = dataset[:, top : top + height].T if by_genes else dataset[top : top + height]
        yield gather_rows([Entries.of_dense(band, top, 0)], top, top + len(band))
