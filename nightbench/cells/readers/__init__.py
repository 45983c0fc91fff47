"""Opens a count matrix of any format, and converts one that cannot be read by rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nightbench.cells.annotations import write_annotations, write_extras
from nightbench.cells.locations import Location, StoragePath
from nightbench.cells.matrices import Matrix, RowBlock, write_group, write_sparse
from nightbench.cells.readers.counts import (
    MAIN_MATRIX,
    Counts,
    MatrixChoice,
    check_genome,
    check_indices,
    missing_matrix_error,
)
from nightbench.cells.readers.hdf5 import open_hdf5
from nightbench.cells.readers.matrix_folder import MATRIX_NAME, open_matrix_folder
from nightbench.cells.readers.zarr_store import open_rows, read_zarr
from nightbench.cells.stores import new_store
from nightbench.errors import InputError


@contextmanager
def open_counts(
    place: StoragePath, genome: str | None = None, choice: MatrixChoice = MAIN_MATRIX
) -> Iterator[Counts]:
    """Open a count matrix. A wrong genome is refused here, before any cluster starts."""
    with _open_any_format(place, genome, choice) as counts:
        if genome is not None:
            check_genome(counts, genome)
        yield counts


@contextmanager
def _open_any_format(
    place: StoragePath, genome: str | None, choice: MatrixChoice
) -> Iterator[Counts]:
    """Open a matrix with the reader that its content calls for, whatever its suffix."""
    if not place.exists():
        raise InputError(
            "there is no such file or folder", path=place.url, remedy="Check the path."
        )
    folder, _, name = place.url.rpartition("/")
    is_file = place.is_file()
    if is_file and not MATRIX_NAME.fullmatch(name):
        with place.local_file() as path, open_hdf5(path, place.url, genome, choice) as counts:
            yield counts
    elif not is_file and {".zgroup", "zarr.json"} & set(place.names()):
        yield read_zarr(place, choice)
    else:
        parent = replace(place, url=folder) if is_file else place
        with open_matrix_folder(parent, genome, name if is_file else None) as counts:
            if str(choice):
                raise missing_matrix_error(choice, place.url)
            yield counts


def count_rows(counts: Location, *, genome: str | None = None) -> int:
    with open_counts(StoragePath.of(counts), genome) as opened:
        return opened.shape[0]


def prepare_counts(
    counts: Location,
    output: Location,
    *,
    genome: str | None = None,
    choice: MatrixChoice = MAIN_MATRIX,
) -> list[str]:
    """Stream a matrix of any format into an AnnData Zarr store in CSR form. Return any warnings."""
    source, target = StoragePath.of(counts), StoragePath.of(output)
    with (
        open_counts(source, genome, choice) as opened,
        new_store(target, "counts", source) as draft,
    ):
        store = draft.begin()
        write_sparse(store / "X", opened.shape[1], checked_blocks(opened))
        opened.write_obs(store / "obs")
        write_annotations(store / "var", opened.var)
        return write_extras(store, opened.extras, opened.shape[0])


def readable_by_rows(counts: Counts, scratch: StoragePath) -> Matrix:
    """Return the matrix if workers can read it by rows, or else a CSR copy under ``scratch``."""
    if counts.matrix is not None:
        return counts.matrix
    store = write_group(scratch / "counts", {})
    write_sparse(store / "X", counts.shape[1], checked_blocks(counts))
    return open_rows(store, counts.shape)


def checked_blocks(counts: Counts) -> Iterator[RowBlock]:
    for block in counts.blocks():
        check_indices(block.genes, counts.shape[1], counts.source)
        yield block
