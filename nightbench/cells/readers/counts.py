"""``Counts``, which every reader returns, and the checks and conversions that the readers share."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from nightbench.cells.annotations import Extras, copy_annotations, write_annotations
from nightbench.cells.locations import StoragePath
from nightbench.cells.matrices import Array, Entries, Matrix, RowBlock, gather_rows
from nightbench.cells.values import kind_of
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.messages import count

MAX_CELLS = 200_000_000
MAX_GENES = 5_000_000
MAX_CHUNK_BYTES = 2**30
"""The largest chunk of a Zarr array that is read, after decompression."""

_RAW, _LAYER = "--raw", "--layer"
_MAX_NAMED = 12
_SAMPLE_SHAPE = (256, 512)

BATCH_ENTRIES = 2**21


@dataclass(frozen=True)
class Counts:
    """An open count matrix of any format, with its tables of cells and genes."""

    source: str
    shape: tuple[int, int]
    var: pd.DataFrame
    obs: pd.DataFrame | StoragePath
    """The table of cells, or the Zarr folder of one that can be copied without decoding."""
    blocks: Callable[[], Iterator[RowBlock]]
    """A function that streams all the cells in order."""
    matrix: Matrix | None = None
    """The matrix, if executors can read the input in place."""
    other_matrices: str = ""
    """A sentence that names the input's other matrices that hold counts, if this one does not."""
    extras: Extras = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_names(len(self.var), self.shape[1], "genes", self.source)
        if isinstance(self.obs, pd.DataFrame):
            check_names(len(self.obs), self.shape[0], "cells", self.source)

    def write_obs(self, folder: StoragePath) -> None:
        if isinstance(self.obs, StoragePath):
            copy_annotations(self.obs, folder)
        else:
            write_annotations(folder, self.obs)


def damaged(problem: str, source: str, place: str | None = None) -> InputError:
    return InputError(problem, path=source, place=place, remedy="Copy or export it again.")


@contextmanager
def damage_errors(source: str, expected: str) -> Iterator[None]:
    """Turn any error that a library raises for a damaged file into an ``InputError``."""
    try:
        yield
    except NightbenchError:
        raise
    except Exception as error:
        raise damaged(f"this cannot be read as {expected} ({describe(error)})", source) from error


def check_names(names: int, size: int, what: str, source: str) -> None:
    if names != size:
        raise damaged(f"the matrix has {size:,} {what}, but {names:,} are named", source)


def check_numeric(dtype: np.dtype[Any], source: str) -> None:
    if dtype.kind not in "biuf":
        raise damaged(f"the matrix holds values of type {dtype}, which are no counts", source)


def check_indices(indices: Array, size: int, source: str) -> Array:
    if len(indices) and not 0 <= indices.min() <= indices.max() < size:
        raise damaged("an index lies outside the matrix", source)
    return indices


def check_layout(indptr: Any, indices: Any, data: Any, lines: int, source: str) -> None:
    """Check the shapes and types of a sparse matrix with ``lines`` compressed rows or columns."""
    check_numeric(data.dtype, source)
    if indptr.dtype.kind not in "iu" or indices.dtype.kind not in "iu":
        raise damaged("the sparse matrix's indices are not whole numbers", source)
    if indptr.shape != (lines + 1,) or indices.shape != data.shape or len(data.shape) != 1:
        raise damaged("the sparse matrix's arrays do not fit its shape, or each other", source)


def check_offsets(offsets: Array, entries: int, source: str) -> Array:
    if offsets[0] != 0 or offsets[-1] != entries or np.any(offsets[1:] < offsets[:-1]):
        raise damaged(
            f"indptr does not rise from 0 to the {entries:,} stored values: "
            "a chunk of it is missing or damaged",
            source,
        )
    return offsets


def check_genome(counts: Counts, genome: str) -> None:
    if "genome" not in counts.var:
        raise InputError(
            "this input names no genomes",
            path=counts.source,
            remedy="Leave out --genome, or genome in [cells].",
        )
    choose_genome(sorted(set(counts.var["genome"].astype(str)) - {""}), genome, counts.source)


def choose_genome(available: Sequence[str], wanted: str | None, source: str) -> str:
    if wanted in available:
        return str(wanted)
    if wanted is None and len(available) == 1:
        return available[0]
    problem = "there are several genomes" if wanted is None else f"there is no genome {wanted!r}"
    raise InputError(
        f"{problem} in this input, which has {', '.join(available)}",
        path=source,
        remedy="Choose one with --genome, or with genome in [cells].",
    )


def check_shape(cells: int, genes: int, source: str) -> None:
    if cells < 1 or genes < 1:
        raise InputError(
            f"the matrix is empty: it has {count(cells, 'cell')} and {count(genes, 'gene')}",
            path=source,
            remedy="Check that this is the right file.",
        )
    if cells > MAX_CELLS or genes > MAX_GENES:
        raise InputError(
            f"the matrix has {count(cells, 'cell')} and {count(genes, 'gene')}, "
            f"and the limits are {MAX_CELLS:,} and {MAX_GENES:,}",
            path=source,
            remedy="Check that cells are rows, or split the matrix.",
        )


@dataclass(frozen=True)
class MatrixChoice:
    """The matrix that holds the counts: a layer, ``raw``, or by default the main one."""

    layer: str | None = None
    raw: bool = False

    def __post_init__(self) -> None:
        if self.raw and self.layer is not None:
            raise InputError("both a layer and raw were chosen", remedy="Choose one of them.")

    def __str__(self) -> str:
        """Return the command-line flags that make this choice."""
        return _RAW if self.raw else "" if self.layer is None else f"{_LAYER} {self.layer}"


MAIN_MATRIX = MatrixChoice()


def find_matrix(
    root: Any, source: str, choice: MatrixChoice, main: str = "X"
) -> tuple[Any, str, str]:
    """Return the matrix, the key of its ``var``, and a sentence on where else counts are."""
    keys = {"": (main, "var")} if main in root else {}
    for raw in ("raw.", "raw/"):  # Before AnnData 0.7, raw was not a group.
        if _has(root, f"{raw}X"):
            keys[_RAW] = f"{raw}X", f"{raw}var"
    for name in sorted(root.get("layers", [])):
        keys[f"{_LAYER} {name}"] = f"layers/{name}", "var"
    others = [flag for flag in keys if flag not in ("", str(choice))][:_MAX_NAMED]
    hint = f"To use another of its matrices, give {' or '.join(others)}." if others else ""
    if str(choice) in keys:
        matrix, var = keys[str(choice)]
        counted = " or ".join(flag for flag in others if _holds_counts(root, keys[flag][0]))
        return root[matrix], var, counted and f"Counts are in another matrix: give {counted}."
    if str(choice):
        raise missing_matrix_error(choice, source, hint)
    layers = ", ".join(root.get("layers", []))
    raise InputError(
        "there is no matrix X in this input" + (f", only the layers {layers}" if layers else ""),
        path=source,
        remedy=hint or "Give an AnnData object with the raw counts in X, or a 10x matrix.",
    )


def _holds_counts(root: Any, key: str) -> bool:
    """Return whether the first values of a matrix are counts. ``raw`` often holds logarithms."""
    with suppress(Exception):  # Damage to a matrix that nobody asked for must not stop the run.
        matrix, (rows, columns) = root[key], _SAMPLE_SHAPE
        is_dense = hasattr(matrix, "dtype")
        values = matrix[:rows, :columns] if is_dense else matrix["data"][: rows * columns]
        return bool(values.min() >= 0 and kind_of(values.astype(np.float64)) == "counts")
    return False


def missing_matrix_error(choice: MatrixChoice, source: str, hint: str = "") -> InputError:
    return InputError(
        f"there is no {'raw.X' if choice.raw else f'layer {choice.layer!r}'} in this input",
        path=source,
        remedy=hint or f"Leave out {_RAW if choice.raw else _LAYER}, or its key in [cells].",
    )


def sparse_layout(group: Any, source: str) -> tuple[tuple[int, int], bool]:
    """Return the shape in cells and genes, and whether the matrix is stored by rows."""
    attributes = dict(group.attrs)
    layout = attributes.get("encoding-type", attributes.get("h5sparse_format", ""))
    layout = layout.decode() if isinstance(layout, bytes) else layout
    if layout not in ("csr_matrix", "csc_matrix", "csr", "csc"):
        raise damaged(f"X is neither dense, CSR nor CSC, but {layout!r}", source)
    cells, genes = map(int, attributes.get("shape", attributes.get("h5sparse_shape", ())))
    check_shape(cells, genes, source)
    return (cells, genes), layout.startswith("csr")


def dense_shape(dataset: Any, source: str, *, by_genes: bool = False) -> tuple[int, int]:
    if dataset.ndim != 2:
        raise damaged("X is not a matrix", source)
    cells, genes = dataset.shape[::-1] if by_genes else dataset.shape
    check_shape(cells, genes, source)
    check_numeric(dataset.dtype, source)
    return cells, genes


def _has(root: Any, key: str) -> bool:
    """Return whether the key exists. AnnData writes a raw of None as an array, not a group."""
    group, _, name = key.rpartition("/")
    parent = root.get(group, ()) if group else root
    return not hasattr(parent, "dtype") and name in parent


def entries_of_columns(columns: Iterable[RowBlock], cells: int, source: str) -> Iterator[Entries]:
    """Yield the entries of a CSC matrix, whose blocks have genes where CSR has cells."""
    first = 0
    for offsets, rows, values in columns:
        genes = np.repeat(np.arange(first, first + len(offsets) - 1), np.diff(offsets))
        yield Entries(check_indices(rows, cells, source), genes, values)
        first += len(offsets) - 1


def sort_into_rows(
    batches: Iterable[Entries], cells: int, expected_entries: int, dtype: np.dtype[Any]
) -> Iterator[RowBlock]:
    """Turn entries in any order into blocks of rows, by way of a temporary file.

    Each batch is saved sorted by cell. Each band of cells is then collected from all batches.
    """
    record = np.dtype([("cell", np.int32), ("gene", np.int32), ("value", dtype)])
    height = max(1, min(cells, math.ceil(cells * BATCH_ENTRIES / max(1, expected_entries))))
    tops = np.arange(0, cells + height, height)
    with tempfile.TemporaryFile() as file:
        band_positions = []
        for batch in batches:
            order = np.argsort(batch.cells, kind="stable")
            records = np.empty(len(order), record)
            records["cell"], records["gene"], records["value"] = (column[order] for column in batch)
            starts = np.searchsorted(records["cell"], tops)
            band_positions.append(file.tell() + starts * record.itemsize)
            file.write(records.tobytes())
        for band, top in enumerate(tops[:-1]):
            content = bytearray()
            for positions in band_positions:
                file.seek(positions[band])
                content += file.read(positions[band + 1] - positions[band])
            records = np.frombuffer(content, record)
            entries = Entries(records["cell"], records["gene"], records["value"])
            yield gather_rows([entries], top, min(top + height, cells))
