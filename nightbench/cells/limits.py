"""The sizes past which a matrix is refused. All lie far above real use."""

from nightbench.errors import InputError
from nightbench.formats.messages import count

MAX_CELLS = 200_000_000
MAX_GENES = 5_000_000
MAX_CHUNK_BYTES = 2**30
"""One chunk of a Zarr array, decompressed."""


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
