"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from nightbench.formats.units import format_cell

_ACTIVE_CHARACTERS = re.compile(r"([\\`*_\[\]<>|&~#!$@])")
_LIST_OR_RULE = re.compile(r"^(?=[-+]( |$)|-[- ]+$|=+$)|^\d+(?=[.)]( |$))")
# GitHub finds mentions, references, addresses and emoji after it has removed backslashes. Only a
# character inside them stops that, so they get a space of no width.
_BREAK = "\\g<0>\u200b"
_AUTOLINK = re.compile(
    r"@(?=[\w\\])|#(?=\d)|\bGH\\?-(?=\d)|:(?=\\?/\\?/)|www(?=\\?\.)|(?<![\w:]):(?=[\w+-]+:)",
    re.IGNORECASE,
)
# Links, images, HTML other than a summary's own, entities that could spell any of these, and the
# slash that starts a command to a bot.
_MARKUP = re.compile(
    r"\](?=[(:])|<(?!/?(?:details|summary|sub|br|b|code)>)(?=\S)"
    r"|&(?!(?:amp|lt|gt|quot|nbsp|#x27);)(?=[#\w]+;)|^[ \t]*(?=/)",
    re.MULTILINE,
)


def escape(text: str) -> str:
    """Return Markdown that shows the text as it is, on one line or in one cell of a table."""
    line = _ACTIVE_CHARACTERS.sub(r"\\\1", _AUTOLINK.sub(_BREAK, " ".join(text.split())))
    return _LIST_OR_RULE.sub(r"\g<0>\\", line, count=1)


def sanitize(markdown: str, allowed_url: str) -> str:
    """Keep the layout of untrusted Markdown, but no mention, image or link to another address."""
    link = f"]({allowed_url})"
    return link.join(
        _AUTOLINK.sub(_BREAK, _MARKUP.sub(_BREAK, part)).replace("![", "!\u200b[")
        for part in markdown.split(link)
    )


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [
        [escape(column) for column in columns],
        ["---"] * len(columns),
        *([escape(format_cell(cell)) for cell in row] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
