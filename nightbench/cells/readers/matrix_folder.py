"""Reads a Matrix Market file and its lists of cells and genes, from 10x, kallisto or alevin.

The matrix is streamed, since SciPy's reader would hold all of it in memory.
"""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

import numpy as np

from nightbench.cells.locations import StoragePath
from nightbench.cells.matrices import Array, Entries, RowBlock
from nightbench.cells.readers.counts import (
    Counts,
    check_shape,
    choose_genome,
    damaged,
    sort_into_rows,
)
from nightbench.cells.readers.name_lists import read_cells, read_genes
from nightbench.errors import InputError
from nightbench.formats.messages import count
from nightbench.formats.text import MAX_EMPTY_LINES, open_text

MATRIX_NAME = re.compile(r"(?!\._)(?P<stem>.*)\.mtx(\.gz)?", re.IGNORECASE)

MAX_LINE_CHARACTERS = 2**20
_BATCH_CHARACTERS = 2**23
_BANNERS = [
    ["%%matrixmarket", "matrix", "coordinate", field, "general"]
    for field in ("integer", "unsigned-integer", "real", "double")
]


class _Layout(NamedTuple):
    cells: str
    genes: str
    symbols: str | None
    """The file of the genes' symbols, if they are not in the file of their ids."""
    by_cells: bool
    """Whether the matrix has a row for each cell."""


@contextmanager
def open_matrix_folder(
    folder: StoragePath, genome: str | None, matrix_name: str | None = None
) -> Iterator[Counts]:
    genome_name = None
    if matrix_name is None and not _matrices_in(folder):
        genome_name = _choose_subfolder(folder, genome)
        folder /= genome_name
    matrix_name = matrix_name or _only_matrix(folder)
    layout = _layout(folder, matrix_name)
    with ExitStack() as stack:
        local = folder.path
        if not folder.is_local:
            local = Path(stack.enter_context(TemporaryDirectory()))
            for name in filter(None, (matrix_name, layout.cells, layout.genes, layout.symbols)):
                (folder / name).download(local / name)
        counts = _read(folder.url, local / matrix_name, layout)
        if genome_name and genome:
            counts.var["genome"] = genome_name
        yield counts


def _matrices_in(folder: StoragePath) -> list[str]:
    """Return the folder's matrix files, or only those with 10x's name if there are any.

    A matrix that is there both gzipped and unpacked counts once.
    """
    matches = filter(None, map(MATRIX_NAME.fullmatch, folder.names()))
    names = {match["stem"]: match.string for match in matches}
    return [names[stem] for stem in names if stem.lower().endswith("matrix")] or [*names.values()]


def _choose_subfolder(folder: StoragePath, genome: str | None) -> str:
    """Return the subfolder to read: Cell Ranger 2 writes one for each genome."""
    genomes = [name for name in folder.names() if _matrices_in(folder / name)]
    if not genomes:
        raise InputError(
            "this folder is neither a whole Zarr store nor a 10x matrix folder, or the like",
            path=folder.url,
            remedy="Give the folder that holds .zgroup, zarr.json or an .mtx file.",
        )
    if genome is None and len(genomes) > 1:
        raise InputError(
            f"there are several genomes or matrices here, in {', '.join(genomes)}",
            path=folder.url,
            remedy="Give the path of one of those folders, or choose a genome with --genome.",
        )
    return choose_genome(genomes, genome, folder.url)


def _only_matrix(folder: StoragePath) -> str:
    first, *others = _matrices_in(folder)
    if others:
        raise InputError(
            f"this folder holds several matrices, such as {first} and {others[0]}",
            path=folder.url,
            remedy="Give the path of one of them.",
        )
    return first


def _layout(folder: StoragePath, matrix_name: str) -> _Layout:
    present = {name.lower().removesuffix(".gz"): name for name in folder.names()}
    stem = matrix_name.lower().rpartition(".mtx")[0]

    def find(*names: str) -> str:
        for name in names:
            if name in present:
                return present[name]
        raise InputError(
            f"{names[0]} is missing beside {matrix_name}",
            path=folder.url,
            remedy="Copy the lists of the cells and of the genes with the matrix.",
        )

    # kallisto's cells_x_genes.mature.mtx shares the lists of cells_x_genes.
    for shared in (stem, stem.rpartition(".")[0]):
        lists = f"{shared}.barcodes.txt", f"{shared}.genes.txt"
        if present.keys() & lists or shared == "cells_x_genes":
            symbols = present.get(f"{shared}.genes.names.txt")
            return _Layout(find(lists[0]), find(lists[1]), symbols, by_cells=True)
    if f"{stem}_rows.txt" in present:
        return _Layout(find(f"{stem}_rows.txt"), find(f"{stem}_cols.txt"), None, by_cells=True)
    # GEO puts the sample's name in front of each file's. STARsolo has matrices of other names.
    prefix = stem.removesuffix("matrix") if stem.endswith("matrix") else ""
    cells = find(f"{prefix}barcodes.tsv")
    return _Layout(cells, find(f"{prefix}features.tsv", f"{prefix}genes.tsv"), None, by_cells=False)


def _read(source: str, matrix: Path, layout: _Layout) -> Counts:
    header = read_header(matrix, by_cells=layout.by_cells)
    cells, genes, folder = header.cells, header.genes, matrix.parent
    check_shape(cells, genes, source)
    of_cells, of_genes = ("row", "column") if layout.by_cells else ("column", "row")
    obs = read_cells(folder / layout.cells, cells, of_cells)
    var = read_genes(folder / layout.genes, genes, of_genes)
    if layout.symbols:
        var.index = read_genes(folder / layout.symbols, genes, of_genes).index
    _refuse_splicing_states(var["gene_ids"].tolist(), folder / layout.genes)

    def blocks() -> Iterator[RowBlock]:
        entries = read_entries(matrix, by_cells=layout.by_cells)
        return sort_into_rows(entries, cells, header.entries, np.dtype(np.float64))

    return Counts(source, (cells, genes), var, obs, blocks)


def _refuse_splicing_states(ids: list[str], path: Path) -> None:
    """Refuse alevin-fry's USA mode, since only the user knows which of its counts to add up."""
    if ids == [gene + state for state in ("", "-U", "-A") for gene in ids[: len(ids) // 3]]:
        raise InputError(
            "each gene has three columns: alevin-fry's spliced, unspliced and ambiguous counts",
            path=path,
            remedy="Add them up, as pyroe's load_fry does, and give the result as .h5ad.",
        )


class Header(NamedTuple):
    rows: int
    columns: int
    entries: int
    lines: int
    by_cells: bool
    """Whether rows are cells. 10x has a row for each gene."""

    @property
    def cells(self) -> int:
        return self.rows if self.by_cells else self.columns

    @property
    def genes(self) -> int:
        return self.columns if self.by_cells else self.rows


def read_header(path: Path, *, by_cells: bool) -> Header:
    with open_text(path) as file:
        return _read_header(file, path, by_cells)


def read_entries(path: Path, *, by_cells: bool) -> Iterator[Entries]:
    with open_text(path) as file:
        header = _read_header(file, path, by_cells)
        line, entries = header.lines + 1, 0
        while text := file.read(_BATCH_CHARACTERS):
            text += _read_line(file, path)
            table = _parse(text, header)
            if table is None:
                row, column = ("cell", "gene") if by_cells else ("gene", "cell")
                raise damaged(
                    f"this is not a {row} from 1 to {header.rows:,}, "
                    f"a {column} from 1 to {header.columns:,} and a count",
                    str(path),
                    f"line {line + _first_bad_line(text.split(chr(10)), header)}",
                )
            line += text.count("\n")
            entries += len(table)
            if entries > header.entries:
                break
            if line - entries > MAX_EMPTY_LINES + 10 * entries:
                raise _without_data(path)
            rows, columns = table[:, :2].astype(np.int32).T - 1
            cells, genes = (rows, columns) if by_cells else (columns, rows)
            yield Entries(cells, genes, table[:, 2])
    if entries != header.entries:
        found = "more" if entries > header.entries else f"only {entries:,}"
        raise damaged(
            f"the header promises {count(header.entries, 'value')}, but {found} follow", str(path)
        )


def _read_header(file: IO[str], path: Path, by_cells: bool) -> Header:
    if _read_line(file, path).lower().split() not in _BANNERS:
        raise damaged(
            "this does not start with '%%MatrixMarket matrix coordinate integer general' "
            "or its like with 'real'",
            str(path),
            "line 1",
        )
    number = 2
    while (line := _read_line(file, path)).startswith("%") or line.isspace():
        number += 1
        if number > MAX_EMPTY_LINES:
            raise _without_data(path)
    try:
        rows, columns, entries = map(int, line.split())
    except ValueError:
        raise damaged(
            "expected the numbers of genes, cells and values", str(path), f"line {number}"
        ) from None
    return Header(rows, columns, entries, number, by_cells)


def _without_data(path: Path) -> InputError:
    return InputError(
        f"more than {MAX_EMPTY_LINES:,} lines are empty or comments",
        path=path,
        remedy="Check that this is the right file, or delete those lines.",
    )


def _read_line(file: IO[str], path: Path) -> str:
    line = file.readline(MAX_LINE_CHARACTERS + 1)
    if len(line) > MAX_LINE_CHARACTERS:
        raise damaged(f"a line has more than {MAX_LINE_CHARACTERS:,} characters", str(path))
    return line


def _parse(text: str, header: Header) -> Array | None:
    """Return a row, a column and a value for each line, or None if any line is invalid."""
    try:
        # The added line sets the number of columns, and avoids a warning about empty text.
        table = np.loadtxt(io.StringIO(f"1 1 0\n{text}"), comments="%", ndmin=2)[1:]
    except ValueError:
        return None
    positions = table[:, :2]
    is_inside = (positions >= 1) & (positions <= (header.rows, header.columns))
    return table if np.all(is_inside & (positions == np.floor(positions))) else None


def _first_bad_line(lines: list[str], header: Header) -> int:
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        if _parse("\n".join(lines[low:middle]), header) is None:
            high = middle
        else:
            low = middle
    return low
