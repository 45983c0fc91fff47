"""Shows a document as Markdown, for a pull request's comment, a job's summary or release notes."""

import html
import re
from urllib.parse import quote

from nightbench.figures import Table
from nightbench.formats.markdown import escape, table
from nightbench.redaction import redact
from nightbench.render.document import Block, Bullets, Code, Details, Document, Link

_MOST_ROWS = 200


def to_markdown(document: Document) -> str:
    opening = [f"## {_text(document.title)}", f"**{_text(document.headline)}**"]
    return "\n\n".join([*opening, *map(_block, document.blocks)]) + "\n"


def _block(block: Block) -> str:
    match block:
        case Table():
            rows = [
                [redact(cell) if isinstance(cell, str) else cell for cell in row]
                for row in block.rows[:_MOST_ROWS]
            ]
            parts = [_text(block.title), table(block.columns, rows), _left_out(len(block.rows))]
            return "\n\n".join(filter(None, parts))
        case Bullets():
            items = "\n".join(f"- {_text(item)}" for item in block.items[:_MOST_ROWS])
            return "\n\n".join(filter(None, [items, _left_out(len(block.items))]))
        case Link() if block.target.startswith(("https://", "http://")):
            return f"[{_text(block.text)}]({quote(block.target, safe=':/?&=#%')})"
        case Link():
            return f"{_text(block.text)}: {_text(block.target)}"
        case Code():
            line = " ".join(redact(block.line).split())
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", line))])
            return f"{_text(block.introduction)}\n\n{fence}text\n{line}\n{fence}"
        case Details():
            inner = "\n\n".join(map(_block, block.blocks))
            summary = html.escape(redact(block.summary))
            return f"<details><summary>{summary}</summary>\n\n{inner}\n\n</details>"
    return _text(block)


def _text(text: str) -> str:
    return escape(redact(text))


def _left_out(count: int) -> str:
    return f"The other {count - _MOST_ROWS:,} are in the JSON." if count > _MOST_ROWS else ""
