"""Reads users' tables (CSV, TSV, JSON Lines, a JSON array or Parquet), and writes CSV."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path
from nightbench.formats.json_files import read_json_records
from nightbench.formats.messages import count
from nightbench.formats.rows import DECIMAL_COMMA, DECIMAL_POINT, Row, TableFile
from nightbench.formats.text import (
    MAX_LINE_CHARACTERS,
    EmptyLines,
    first_bytes,
    open_text,
    read_lines,
)

# Text that already starts with the guard gets another, so that reading can always take one off.
_NEEDS_GUARD = re.compile(r"'*[=+\-@\s]")
_SHOWN_HEADINGS = 12
Records = Iterator[tuple[str, Sequence[str], Sequence[Any]]]
"""Each row's place, headings and cells."""
_DECIMAL_MARK_BY_DELIMITER = {";": DECIMAL_COMMA}
_PARQUET_MAGIC = b"PAR1"
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_BATCH_ROWS = 4096
_SNIFF_CHARACTERS = 4096
MAX_LINES_ABOVE_HEADER = 100
_DELIMITERS = ",;\t|"
_LONGEST_HEADER = 2**16


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file in which text cannot become a spreadsheet formula."""
    with (
        atomic_path(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_guard, columns))
        writer.writerows(map(_guard, row) for row in rows)


def _unguard(text: str) -> str:
    """Remove the apostrophe that ``write_csv`` puts before text that looks like a formula."""
    return text[1:] if text.startswith("'") and _NEEDS_GUARD.match(text) else text


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _NEEDS_GUARD.match(cell) else cell


@dataclass(frozen=True)
class Wanted:
    """The columns that a reader asks for."""

    columns: Mapping[str, Sequence[str]]
    """Each column's name, and its other spellings."""
    required: Collection[str]

    def candidates(self, headings: Sequence[str]) -> dict[str, list[int]]:
        """Return the positions that could hold each column. Its own name wins over others."""
        plain = [_plain(heading) for heading in headings]
        found = {}
        for name, others in self.columns.items():
            for spellings in ({_plain(name)}, set(map(_plain, others))):
                if positions := [at for at, text in enumerate(plain) if text in spellings]:
                    found[name] = positions
                    break
        return found

    def locate(self, headings: Sequence[str], path: Path, place: str) -> dict[str, int]:
        found = self.candidates(headings)
        for name in self.required:
            if name not in found:
                shown = ", ".join(repr(heading[:40]) for heading in headings[:_SHOWN_HEADINGS])
                spellings = " or ".join([name, *self.columns[name]])
                raise InputError(
                    f"there is no column {name} among {shown or 'no columns'}",
                    path=path,
                    place=place,
                    remedy=f"Name one {spellings}.",
                )
        for name, positions in found.items():
            if len(positions) > 1:
                rivals = " and ".join(repr(headings[position]) for position in positions)
                raise InputError(
                    f"{rivals} could each be the column {name}",
                    path=path,
                    place=place,
                    remedy=f"Name the right one, and no other, {name}.",
                )
        return {name: positions[0] for name, positions in found.items()}


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).casefold()


def read_table(
    path: Path,
    columns: Mapping[str, Sequence[str]],
    required: Collection[str],
    *,
    keep_other_columns: bool = False,
) -> Iterator[Row]:
    """Stream a table's rows. The format is told from the content.

    ``columns`` maps each wanted name to its other spellings. Letter case, spaces and punctuation
    in headings do not matter. Lines above the header, empty rows and repeated headers are skipped.
    """
    wanted = Wanted(columns, required)
    read_records, decimal_mark = _choose_reader(path, wanted, keep_other_columns)

    def all_cells() -> Iterator[Mapping[str, Any]]:
        return (row.cells for row in rows())

    def rows() -> Iterator[Row]:
        known_headings, positions = None, {}
        for place, headings, cells in read_records():
            if headings != known_headings:
                known_headings, positions = headings, wanted.locate(headings, path, place)
            others = _other_cells(headings, cells, positions) if keep_other_columns else {}
            yield Row(file, place, {name: cells[at] for name, at in positions.items()}, others)

    file = TableFile(path, all_cells, decimal_mark)
    return rows()


def _choose_reader(
    path: Path, wanted: Wanted, keep_other_columns: bool
) -> tuple[Callable[[], Records], str]:
    magic = first_bytes(path, len(_PARQUET_MAGIC))
    if magic == _PARQUET_MAGIC:
        return partial(_parquet_records, path, wanted, keep_other_columns), DECIMAL_POINT
    if magic in _WORKBOOK_MAGIC:
        raise InputError("this is a workbook or an archive", path=path, remedy="Save it as CSV.")
    with open_text(path) as file:
        start = "".join(file.read(_SNIFF_CHARACTERS).split())
    if start.startswith(("{", "[{", "[]", "[[", '["')):
        return partial(_json_records, path), DECIMAL_POINT
    header = _find_header(path, wanted)
    positions = wanted.locate(header.headings, path, f"line {header.line}")
    least_cells = max((positions[name] + 1 for name in wanted.required), default=0)
    records = partial(_csv_records, path, header, least_cells)
    return records, _DECIMAL_MARK_BY_DELIMITER.get(header.delimiter, DECIMAL_POINT)


def _json_records(path: Path) -> Records:
    for number, (line, record) in enumerate(read_json_records(path), 1):
        place = f"{line}, record {number}"
        if not isinstance(record, dict):
            remedy = 'Write each row as an object: {"column": value, ...}.'
            raise InputError("the record is no object", path=path, place=place, remedy=remedy)
        yield place, list(record), list(record.values())


def _parquet_records(path: Path, wanted: Wanted, keep_other_columns: bool) -> Records:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError("reading Parquet needs pyarrow", path=path, remedy="Install it.") from None
    try:
        with pyarrow.parquet.ParquetFile(path, pre_buffer=False) as file:
            headings = file.schema_arrow.names
            used = wanted.locate(headings, path, "its schema").values()
            if not keep_other_columns:
                headings = [headings[position] for position in sorted(set(used))]
            batches = file.iter_batches(_PARQUET_BATCH_ROWS, columns=headings)
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield f"row {number}", headings, [record[heading] for heading in headings]
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"the Parquet data is damaged ({error})", path=path, remedy="Export the file again."
        ) from None


def _other_cells(
    headings: Sequence[str], cells: Sequence[Any], positions: Mapping[str, int]
) -> dict[str, Any]:
    used = positions.values()
    return {
        heading.strip(): cells[position]
        for position, heading in enumerate(headings)
        if position not in used and heading.strip()
    }


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    headings: list[str]


def _find_header(path: Path, wanted: Wanted) -> _Header:
    """Return the first of the lines that name the most wanted columns."""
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
                    best, best_score = _Header(number, delimiter, headings), score
        if best_score[0] == len(wanted.required) and best_score[1] > 1:
            break
    if best is None:
        raise InputError("the file is empty", path=path, remedy="Check the path.")
    return best


def _csv_records(path: Path, header: _Header, least_cells: int) -> Records:
    """Yield each row that holds data, padded to the width of the header."""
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
        yield place, header.headings, [*map(_unguard, cells[:width]), *[""] * (width - len(cells))]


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
