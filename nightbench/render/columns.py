"""Lays a table out as lines of text within a width, without cutting a cell or leaving one out.

A table that is too wide is narrowed in steps, until it fits. A column that says the same in every
row is stated once, above. Headings wrap. The widest columns of text get narrower, and a cell that
no longer fits its column is printed whole, with the rest of its row on the next line, so that a
name can still be copied. Last, the columns are shared among several tables.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

_USUAL_GAP, _TIGHT_GAP = 3, 2
_NARROWEST_TEXT = 10
_INDENT = 4
_console = Console()


@dataclass
class Column:
    heading: str
    cells: list[str]
    is_text: bool
    """Text is aligned on the left, and numbers on the right."""

    def __post_init__(self) -> None:
        self.width = max(map(cell_len, [self.heading, *self.cells]))

    def narrow(self, width: int) -> None:
        """Become as wide as the widest cell that fits, or as the heading's longest word."""
        fitting = [size for size in map(cell_len, self.cells) if size <= width or not self.is_text]
        self.width = max([1, *fitting, *map(cell_len, self.heading.split())])

    def aligned(self, text: str) -> str:
        return text if self.is_text else " " * (self.width - cell_len(text)) + text


def wrap(text: str, width: int, indent: int = 0) -> list[str]:
    """Break text at its spaces. A long word takes up the indent before it is broken itself."""
    longest = max(map(cell_len, text.split()), default=0)
    indent = max(0, min(indent, width - longest))
    lines = Text(text).wrap(_console, width - indent, overflow="fold")
    return [" " * indent + line.plain.rstrip() for line in lines]


def table_lines(columns: list[Column], width: int) -> Iterator[str]:
    if _total(columns, _USUAL_GAP) <= width:
        yield from _lines(columns, _USUAL_GAP, width)
        return
    first, others = columns[0], []
    for column in columns[1:]:
        is_constant = column.is_text and len(column.cells) > 1 and len(set(column.cells)) == 1
        if not is_constant or _total(columns, _TIGHT_GAP) <= width:
            others.append(column)
        elif column.cells[0]:
            yield from wrap(f"{column.heading}: {column.cells[0]}", width)
    _narrow([first, *others], width)
    part = [first]
    for column in others:
        if len(part) > 1 and _total([*part, column], _TIGHT_GAP) > width:
            yield from (*_lines(part, _TIGHT_GAP, width), "")
            part = [first]
        part.append(column)
    yield from _lines(part, _TIGHT_GAP, width)


def _total(columns: list[Column], gap: int) -> int:
    return sum(column.width for column in columns) + gap * (len(columns) - 1)


def _narrow(columns: list[Column], width: int) -> None:
    for column in sorted(columns, key=lambda column: -cell_len(column.heading)):
        if _total(columns, _TIGHT_GAP) > width:
            column.narrow(column.width)
    for column in sorted(columns, key=lambda column: -column.width):
        if (excess := _total(columns, _TIGHT_GAP) - width) > 0:
            column.narrow(max(_NARROWEST_TEXT, column.width - excess))


def _lines(columns: list[Column], gap: int, width: int) -> Iterator[str]:
    headings = [wrap(column.heading, max(column.width, 1)) for column in columns]
    for words in reversed(list(zip_longest(*map(reversed, headings), fillvalue=""))):
        yield from _row(columns, words, gap, width)
    yield "─" * min(width, _total(columns, gap))
    for cells in zip(*(column.cells for column in columns), strict=True):
        yield from _row(columns, cells, gap, width)


def _row(columns: list[Column], cells: tuple[str, ...], gap: int, width: int) -> Iterator[str]:
    """Yield a row's lines. Each cell starts in its own column, if the line has room for it."""
    line, start = "", 0
    for column, cell in zip(columns, cells, strict=True):
        text = column.aligned(cell)
        if cell and (start + cell_len(text) > width or "\n" in cell):
            yield from [line] if line else []
            indent = _INDENT if start and not width - _INDENT < cell_len(cell) <= width else 0
            yield from wrap(cell, width, indent)
            line = ""
        elif cell:
            if line and cell_len(line) + _TIGHT_GAP > start:
                yield line
                line = ""
            line += " " * (start - cell_len(line)) + text
        start += column.width + gap
    if line or not any(cells):
        yield line
