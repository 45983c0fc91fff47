"""Shows a document as Markdown, for a pull request's comment, a job's summary or release notes."""

import html
import re
from urllib.parse import quote

from nightbench.figures import Table
from nightbench.formats.markdown import escape, table
from nightbench.render.document import Block, Bullets, Code, Details, Document, Link

_MOST_ROWS = 200


def to_markdown(document: Document) -> str:
    opening = [f"## {escape(document.title)}", f"**{escape(document.headline)}**"]
    return "\n\n".join([*opening, *map(_block, document.blocks)]) + "\n"


def _block(block: Block) -> str:
    match block:
        case Table():
            rows = block.rows[:_MOST_ROWS]
            parts = [escape(block.title), table(block.columns, rows), _left_out(len(block.rows))]
            return "\n\n".join(filter(None, parts))
        case Bullets():
            items = "\n".join(f"- {escape(item)}" for item in block.items[:_MOST_ROWS])
            return "\n\n".join(filter(None, [items, _left_out(len(block.items))]))
        case Link() if block.target.startswith(("https://", "http://")):
            return f"[{escape(block.text)}]({quote(block.target, safe=':/?&=#%')})"
        case Link():
            return f"{escape(block.text)}: {escape(block.target)}"
        case Code():
            line = " ".join(block.line.split())
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", line))])
            return f"{escape(block.introduction)}\n\n{fence}text\n{line}\n{fence}"
        case Details():
            inner = "\n\n".join(map(_block, block.blocks))
            summary = html.escape(block.summary)
            return f"<details><summary>{summary}</summary>\n\n{inner}\n\n</details>"
    return escape(block)


def _left_out(count: int) -> str:
    return f"The other {count - _MOST_ROWS:,} are in the JSON." if count > _MOST_ROWS else ""
