"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from nightbench.formats.units import format_cell

_ACTIVE_CHARACTERS = re.compile(r"([\\`*_\[\]<>|&~#!$@])")


def escape(text: str) -> str:
    """Text for one line of a paragraph or one cell of a table."""
    return _ACTIVE_CHARACTERS.sub(r"\\\1", " ".join(text.split()))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [
        [escape(column) for column in columns],
        ["---"] * len(columns),
        *([escape(format_cell(cell)) for cell in row] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
