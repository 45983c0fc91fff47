"""Reads AnnData in Zarr: format 2 or 3; CSR, CSC or dense; in today's layout or that of 2018."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import zarr

from nightbench.cells.annotations import find_extras, read_annotations
from nightbench.cells.locations import StoragePath
from nightbench.cells.matrices import (
    Codec,
    DenseMatrix,
    Matrix,
    RowBlock,
    SparseMatrix,
    StoredArray,
)
from nightbench.cells.readers.counts import (
    MAIN_MATRIX,
    MAX_CHUNK_BYTES,
    Counts,
    MatrixChoice,
    check_layout,
    check_names,
    check_offsets,
    damage_errors,
    dense_shape,
    entries_of_columns,
    find_matrix,
    sort_into_rows,
    sparse_layout,
)
from nightbench.cells.stores import read_label
from nightbench.errors import InputError

# Past this many values in one row of chunks, a dense matrix is not read by rows.
_MAX_BAND_VALUES = 2**28
_USUAL_DENSITY = 0.1


def read_zarr(store: StoragePath, choice: MatrixChoice = MAIN_MATRIX) -> Counts:
    is_ours = bool(read_label(store))
    with damage_errors(store.url, "an AnnData Zarr store"):
        root = open_root(store)
        element, var, others = find_matrix(root, store.url, choice)
        matrix: Matrix | None
        if isinstance(element, zarr.Array):
            dense = open_dense(store, element, is_ours=is_ours)
            shape = dense.shape
            fits = min(dense.array.chunks[0], shape[0]) * shape[1] <= _MAX_BAND_VALUES
            matrix, reorder = dense if fits else None, partial(_rows_of_tiles, dense)
        else:
            shape, by_rows = sparse_layout(element, store.url)
            sparse = _open_sparse(store, element, shape if by_rows else (shape[1], shape[0]))
            matrix, reorder = sparse if by_rows else None, partial(_rows_of_columns, sparse, store)
        _check_names_are_complete(store, root, var, shape[1], "genes")
        _check_names_are_complete(store, root, "obs", shape[0], "cells")
        return Counts(
            source=store.url,
            shape=shape,
            var=read_annotations(root, var, shape[1]),
            obs=_obs(store, root, shape[0]),
            blocks=partial(matrix.blocks, 0, shape[0]) if matrix else reorder,
            matrix=matrix,
            other_matrices=others,
            extras=find_extras(root),
        )


def open_root(store: StoragePath) -> Any:
    # Consolidated metadata is a copy, which goes stale when a store is changed.
    return zarr.open_group(store.zarr_store(), mode="r", use_consolidated=False)


def open_rows(store: StoragePath, shape: tuple[int, int]) -> SparseMatrix:
    """Open the CSR matrix of a store that holds nothing else."""
    return _open_sparse(store, open_root(store)["X"], shape)


def open_dense(store: StoragePath, element: Any, *, is_ours: bool) -> DenseMatrix:
    shape = dense_shape(element, store.url)
    # Zarr leaves out a chunk of zeros. Nightbench never does.
    fill_value = None if is_ours else float(element.fill_value or 0)
    return DenseMatrix(shape, replace(_describe(store, element), fill_value=fill_value))


def _open_sparse(store: StoragePath, group: Any, shape: tuple[int, int]) -> SparseMatrix:
    """Open and check a sparse matrix. ``shape`` has the compressed axis first."""
    indptr, indices, data = (group[name] for name in ("indptr", "indices", "data"))
    check_layout(indptr, indices, data, shape[0], store.url)
    matrix = SparseMatrix(
        shape,
        # Where the first rows are empty, the first chunks of indptr are rightly left out.
        replace(_describe(store, indptr), fill_value=0),
        _describe(store, indices),
        _describe(store, data),
    )
    offsets = matrix.offsets(0, shape[0])
    missing = next(matrix.indptr.missing_files(), None)
    lengths = np.diff(offsets)
    is_plausible = 0 <= lengths.min() <= lengths.max() <= shape[1] and offsets[-1] == data.shape[0]
    if missing and not is_plausible:
        raise matrix.indptr.missing_error(missing)
    check_offsets(offsets, data.shape[0], store.url)
    return matrix


def _describe(store: StoragePath, array: Any) -> StoredArray:
    place, metadata = store / array.path, array.metadata
    if math.prod(array.chunks) * array.dtype.itemsize > MAX_CHUNK_BYTES or 0 in array.chunks:
        raise InputError(
            f"its chunks of shape {array.chunks} are empty, or exceed {MAX_CHUNK_BYTES:,} bytes",
            path=place.url,
            remedy="Write the store with chunks of a few megabytes.",
        )
    return StoredArray(
        place=place,
        shape=array.shape,
        chunks=array.chunks,
        dtype=array.dtype,
        codec=_codec(metadata.to_dict()),
        key_template=metadata.encode_chunk_key((0,) * array.ndim).replace("0", "{}"),
        file_shape=array.shards or array.chunks,
        fill_value=None,
    )


def _codec(metadata: dict[str, Any]) -> Codec:
    if metadata["zarr_format"] == 2:
        is_plain = not metadata["filters"] and metadata["order"] == "C"
        names = [metadata["compressor"]["id"]] if metadata["compressor"] else []
    else:
        first, *rest = metadata["codecs"]
        endian = first.get("configuration", {}).get("endian", "little")
        is_plain = first["name"] == "bytes" and endian == "little"
        names = [codec["name"] for codec in rest]
    known: dict[tuple[str, ...], Codec] = {(): "none", ("blosc",): "blosc", ("zstd",): "zstd"}
    return known.get(tuple(names), "other") if is_plain else "other"


def _check_names_are_complete(
    store: StoragePath, root: Any, name: str, size: int, what: str
) -> None:
    names = root.get(name)
    if isinstance(names, zarr.Group):
        names = names[str(names.attrs["_index"])]
    if isinstance(names, zarr.Array):
        check_names(names.shape[0], size, what, store.url)
        array = _describe(store, names)
        if missing := next(array.missing_files(), None):
            raise array.missing_error(missing)


def _obs(store: StoragePath, root: Any, cells: int) -> pd.DataFrame | StoragePath:
    obs = root.get("obs")
    if isinstance(obs, zarr.Group) and obs.metadata.zarr_format == 2:
        return store / "obs"
    return read_annotations(root, "obs", cells)


def _rows_of_columns(columns: SparseMatrix, store: StoragePath) -> Iterator[RowBlock]:
    genes, cells = columns.shape
    entries = entries_of_columns(columns.blocks(0, genes), cells, store.url)
    return sort_into_rows(entries, cells, columns.data.shape[0], columns.data.dtype)


def _rows_of_tiles(dense: DenseMatrix) -> Iterator[RowBlock]:
    cells, genes = dense.shape
    bands = range(math.ceil(cells / dense.array.chunks[0]))
    entries = (entries for band in bands for entries in dense.band_entries(band))
    return sort_into_rows(entries, cells, int(cells * genes * _USUAL_DENSITY), dense.array.dtype)
