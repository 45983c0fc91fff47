"""Finds the header and the rows of a CSV file, whatever separates its cells."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from nightbench.errors import InputError
from nightbench.formats.csv_writing import unguard
from nightbench.formats.headers import Wanted
from nightbench.formats.messages import count
from nightbench.formats.text import MAX_LINE_CHARACTERS, EmptyLines, read_lines

MAX_LINES_ABOVE_HEADER = 100
_DELIMITERS = ",;\t|"
_LONGEST_HEADER = 2**16


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    headings: list[str]


def find_header(path: Path, wanted: Wanted) -> Header:
    """The first of the lines that name the most wanted columns."""
    best, best_score = None, (-1, -1, False)
    for number, line in enumerate(islice(_lines(path), MAX_LINES_ABOVE_HEADER + 1), 1):
        for delimiter in _DELIMITERS if line.strip() else "":
            with suppress(csv.Error):
                headings = next(
                    csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)
                )
                found = wanted.candidates(headings)
                required = sum(name in found for name in wanted.required)
                score = (required, len(found), len(headings) > 1)
                if score > best_score:
                    best, best_score = Header(number, delimiter, headings), score
        if best_score[0] == len(wanted.required) and best_score[1] > 1:
            break
    if best is None:
        raise InputError("the file is empty", path=path, remedy="Check the path.")
    return best


def read_records(path: Path, header: Header, least_cells: int) -> Iterator[tuple[str, list[str]]]:
    """The place and the cells of each row that holds data, as wide as the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    lines = islice(_lines(path, keep_line_ends=True), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width, empty_lines = len(header.headings), EmptyLines(path)
    while True:
        place = f"line {header.line + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            remedy = 'Close every quote, and write a quote inside a cell as "".'
            raise InputError(
                f"this is not valid CSV ({error})", path=path, place=place, remedy=remedy
            ) from None
        if cells is None:
            return
        is_comment = len(cells) == 1 < least_cells and cells[0].startswith("#")
        if is_comment or cells == header.headings or not any(map(str.strip, cells)):
            empty_lines.add(header.line + reader.line_num)
            continue
        if len(cells) < least_cells or any(map(str.strip, cells[width:])):
            raise InputError(
                f"the row has {count(len(cells), 'cell')}, and the header has {width}",
                path=path,
                place=place,
                remedy=f"Complete the row, and quote any cell that holds {header.delimiter!r}.",
            )
        yield place, [unguard(cell) for cell in cells[:width]] + [""] * (width - len(cells))


def _lines(path: Path, *, keep_line_ends: bool = False) -> Iterator[str]:
    for number, line in enumerate(read_lines(path, keep_line_ends=keep_line_ends), 1):
        if "\0" in line:
            raise InputError(
                "the line holds a zero byte (NUL), so the file is damaged or is no table",
                path=path,
                place=f"line {number}",
                remedy="Export it again as CSV.",
            )
        yield line
