"""Reads and writes what AnnData keeps beside its matrix: ``obs``, ``var``, ``obsm`` and ``uns``."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import anndata
import numpy as np
import pandas as pd
import zarr

from nightbench.cells.locations import StoragePath
from nightbench.cells.matrices import (
    Array,
    describe_dense,
    encoding,
    write_chunk,
    write_group,
    write_numbers,
    write_table_group,
    write_texts,
)
from nightbench.errors import NightbenchError, describe

Extras = dict[str, Any]
"""The entries of ``obsm`` and ``uns`` by path, such as ``obsm/X_umap``. They are not yet read."""

_INDEX = "_index"
_CHUNK_VALUES = 2**20
_RESERVED_NAMES = {".", "..", ".zarray", ".zattrs", ".zgroup"}


def read_element(element: Any) -> Any:
    """Read an array or a group of a Zarr store or of an HDF5 file, as AnnData would."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        return anndata.io.read_elem(element)


def read_annotations(root: Any, name: str, rows: int) -> pd.DataFrame:
    """Read ``obs`` or ``var`` from the root group of a Zarr store or of an HDF5 file."""
    if name not in root:
        return pd.DataFrame(index=np.arange(rows).astype(str))
    element = root[name]
    if hasattr(element, "dtype"):
        return _from_records(element[...], root.get("uns", {}))
    frame = read_element(element)
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"{name} is not a table")
    return frame


def write_annotations(folder: StoragePath, frame: pd.DataFrame) -> None:
    # A slash in a column's name would make a folder of it, and the store unreadable.
    names = [str(name).replace("/", "_") for name in frame.columns]
    index_name = str(frame.index.name or _INDEX).replace("/", "_")
    if index_name in names:
        index_name = _INDEX
    write_table_group(folder, index_name, names)
    write_texts(folder / index_name, map(str, frame.index), len(frame))
    for name, (_, column) in zip(names, frame.items(), strict=True):
        write_element(folder / name, column.values)


def copy_annotations(source: StoragePath, folder: StoragePath) -> None:
    """Copy a table without decoding it, which takes no memory however many cells there are."""
    for key in source.files():
        _write_below(folder, key, (source / key).read_bytes())


def find_extras(root: Any) -> Extras:
    """Return the extras in the root group of a Zarr store or of an HDF5 file."""
    extras: Extras = {}
    for group in ("obsm", "uns"):
        entries = root.get(group, {})
        if hasattr(entries, "dtype"):  # Before AnnData 0.7, obsm was one array of records.
            entries = {name: entries[...][name] for name in entries.dtype.names or ()}
        extras |= {f"{group}/{name}": entries[name] for name in entries}
    return extras


def write_extras(store: StoragePath, extras: Extras, cells: int) -> list[str]:
    """Copy the extras into a store, and return a warning for each one that had to be left out."""
    left_out = []
    for path, element in extras.items():
        group, _, name = path.partition("/")
        if name in _RESERVED_NAMES:
            left_out.append(f"The input's {path} was left out, since Zarr reserves its name.")
            continue
        folder = write_mapping(store / group, {}) / name
        try:
            is_read = isinstance(element, np.ndarray) or _is_dense_matrix(element)
            value = element if is_read else read_element(element)
            if group == "obsm" and value.shape[0] != cells:
                raise ValueError(f"it has {value.shape[0]:,} rows for {cells:,} cells")
            write_element(folder, value)
        except (NightbenchError, MemoryError, OSError):
            raise
        except Exception as error:  # Other tools store things there that AnnData cannot read.
            folder.remove()
            left_out.append(f"The input's {path} was left out ({describe(error)}).")
    return left_out


def write_mapping(folder: StoragePath, entries: Mapping[str, Any]) -> StoragePath:
    """Add these entries to a group such as ``uns``, which is created if need be."""
    if reserved := _RESERVED_NAMES.intersection(entries):
        raise ValueError(f"Zarr reserves the name {min(reserved)!r}")
    write_group(folder, encoding("dict", "0.1.0"))
    for name, value in entries.items():
        write_element(folder / name, value)
    return folder


def write_element(folder: StoragePath, value: Any) -> None:
    """Write anything that AnnData can. AnnData is slow at that, so it gets only the rare types."""
    is_column = isinstance(value, np.ndarray) and value.ndim == 1
    if isinstance(value, dict):
        write_mapping(folder, value)
    elif isinstance(value, pd.Categorical):
        write_group(folder, {**encoding("categorical", "0.2.0"), "ordered": bool(value.ordered)})
        write_element(folder / "codes", value.codes)
        write_element(folder / "categories", value.categories.values)
    elif is_column and value.dtype.kind in "biuf":
        write_numbers(folder, value)
    elif is_column and value.dtype.kind == "O":
        write_texts(folder, map(str, value), len(value))
    elif _is_dense_matrix(value):
        _write_dense(folder.make_folder(), value)
    else:
        files: dict[str, Any] = {}
        with anndata.settings.override(allow_write_nullable_strings=True, zarr_write_format=2):
            anndata.io.write_elem(zarr.open_group(files, mode="w", zarr_format=2), "it", value)
        for key, content in files.items():
            if key.startswith("it/"):
                _write_below(folder, key.removeprefix("it/"), content.to_bytes())


def as_text(values: Array) -> Array:
    texts = [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in values.tolist()
    ]
    return np.array(texts, dtype=object)


def _is_dense_matrix(value: Any) -> bool:
    """Return whether this is a matrix of numbers, in memory or in a file."""
    is_array = hasattr(value, "dtype") and hasattr(value, "__array__")
    return is_array and value.ndim == 2 and value.dtype.kind in "biuf" and 0 not in value.shape


def _write_dense(folder: StoragePath, matrix: Any) -> None:
    """Copy a matrix a chunk at a time, so that one in a file need not fit in memory."""
    rows, columns = matrix.shape
    height = min(rows, math.ceil(_CHUNK_VALUES / columns))
    for number, top in enumerate(range(0, rows, height)):
        chunk = np.zeros((height, columns), matrix.dtype)
        chunk[: rows - top] = matrix[top : top + height]
        write_chunk(folder, number, chunk)
    describe_dense(folder, (rows, columns), height, matrix.dtype)


def _write_below(folder: StoragePath, key: str, content: bytes) -> None:
    (folder / key.rpartition("/")[0]).make_folder()
    (folder / key).write_bytes(content)


def _from_records(records: Array, unstructured: Any) -> pd.DataFrame:
    """Read a table from before AnnData 0.7: one array of records, with categories in ``uns``."""
    if not records.dtype.names:
        raise ValueError("obs or var is not a table")
    index, *names = records.dtype.names
    columns: dict[str, Any] = {}
    for name in names:
        values = records[name]
        if f"{name}_categories" in unstructured:
            categories = as_text(np.atleast_1d(unstructured[f"{name}_categories"][...]))
            columns[name] = pd.Categorical.from_codes(values.tolist(), pd.Index(categories))
        else:
            columns[name] = as_text(values) if values.dtype.kind in "SUO" else values
    return pd.DataFrame(columns, index=as_text(records[index]))
