"""Lays a table out as lines of text within a width, without cutting a cell or leaving one out.

A table that is too wide is narrowed in steps, until it fits. A column that says the same in every
row is stated once, above. Headings wrap. A long name in the first column gets a line of its own,
so that it can be copied whole. Last, columns move to a line below each row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

_USUAL_GAP, _TIGHT_GAP = 3, 2
_SHORT_NAME = 20
_LONG_TEXT = 30
_INDENT = 4
_console = Console()


@dataclass(eq=False)
class Column:
    heading: str
    cells: list[str]
    is_text: bool
    """Text is aligned on the left, and numbers on the right."""

    def __post_init__(self) -> None:
        self.width = max(map(cell_len, [self.heading, *self.cells]))

    def wrap_heading(self) -> None:
        self.width = max(map(cell_len, ["-", *self.heading.split(), *self.cells]))

    def aligned(self, text: str) -> str:
        padding = " " * (self.width - cell_len(text))
        return text + padding if self.is_text else padding + text

    def labelled(self, row: int) -> str:
        return f"{self.heading}: {self.cells[row]}" if self.heading else self.cells[row]


def wrap(text: str, width: int, indent: int = 0) -> list[str]:
    """Break text at its spaces. A long word takes up the indent before it is broken itself."""
    if indent + cell_len(text) <= width and "\n" not in text:
        return [" " * indent + text]
    longest = max(map(cell_len, text.split()), default=0)
    indent = max(0, min(indent, width - longest))
    lines = Text(text).wrap(_console, width - indent, overflow="fold")
    return [" " * indent + line.plain.rstrip() for line in lines]


def table_lines(columns: list[Column], width: int) -> Iterator[str]:
    if _total(columns, _USUAL_GAP) <= width or not columns:
        yield from _lines(columns, [], _USUAL_GAP, width)
        return
    first, shown = columns[0], list(columns)
    for column in columns[1:]:
        is_constant = column.is_text and len(column.cells) > 1 and len(set(column.cells)) == 1
        if is_constant and _total(shown) > width:
            shown.remove(column)
            yield from wrap(column.labelled(0), width) if column.cells[0] else []
    for column in sorted(shown, key=lambda column: -cell_len(column.heading)):
        if _total(shown) > width:
            column.wrap_heading()
    whole = first.width
    if whole > _SHORT_NAME:
        first.width = min(_SHORT_NAME, max(_INDENT, cell_len(first.heading)))
    moved = _columns_to_move(shown, width)
    shown = [column for column in shown if column not in moved]
    # The first column gets the room that is left, as far as its cells can use it.
    room = min(whole, first.width + width - _total(shown))
    first.width = max([first.width, *(n for n in map(cell_len, first.cells) if n <= room)])
    yield from _lines(shown, moved, _TIGHT_GAP, width)


def _total(columns: list[Column], gap: int = _TIGHT_GAP) -> int:
    return sum(column.width for column in columns) + gap * (len(columns) - 1)


def _columns_to_move(columns: list[Column], width: int) -> list[Column]:
    """Choose long text first, and then columns from the right, until the others fit."""
    kept = list(columns)
    while _total(kept) > width:
        widest = max(kept[1:], key=lambda column: column.width)
        kept.remove(widest if widest.width > _LONG_TEXT else kept[-1])
    return [column for column in columns if column not in kept]


def _lines(columns: list[Column], moved: list[Column], gap: int, width: int) -> Iterator[str]:
    def line(cells: Sequence[str]) -> str:
        return (" " * gap).join(map(Column.aligned, columns, cells)).rstrip()

    headings = [wrap(column.heading, max(column.width, 1)) for column in columns]
    yield from map(line, reversed(list(zip_longest(*map(reversed, headings), fillvalue=""))))
    yield "─" * _total(columns, gap)
    for row, (name, *others) in enumerate(zip(*(column.cells for column in columns), strict=True)):
        if cell_len(name) > columns[0].width:
            yield from wrap(name, width)
            name = ""
        if name or any(others):
            yield line([name, *others])
        yield from _below([column.labelled(row) for column in moved if column.cells[row]], width)


def _below(items: list[str], width: int) -> Iterator[str]:
    """Put as many items on a line as fit whole."""
    groups: list[str] = []
    for item in items:
        if groups and _INDENT + cell_len(f"{groups[-1]}   {item}") <= width:
            groups[-1] += f"   {item}"
        else:
            groups.append(item)
    for group in groups:
        yield from wrap(group, width, _INDENT)
