"""Streams a Matrix Market file. SciPy's reader would hold it all in memory."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from nightbench.cells.readers.counts import damaged
from nightbench.cells.stores.arrays import Array
from nightbench.cells.stores.matrices import Entries
from nightbench.errors import InputError
from nightbench.formats.messages import count
from nightbench.formats.text import MAX_EMPTY_LINES, open_text

MAX_LINE_CHARACTERS = 2**20
_BATCH_CHARACTERS = 2**23
_BANNERS = [
    ["%%matrixmarket", "matrix", "coordinate", field, "general"]
    for field in ("integer", "unsigned-integer", "real", "double")
]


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
    """A row of gene, cell and count for each line, or ``None`` if any line is wrong."""
    try:
        # The added line fixes the number of columns, and spares a warning about empty text.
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
