"""What commands print: results on standard output, everything else on standard error."""

import json
import logging
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from nightbench.figures import Table
from nightbench.formats.units import format_cell
from nightbench.progress import OnProgress, log_progress
from nightbench.redaction import redact
from nightbench.render.columns import Column, table_lines, wrap
from nightbench.render.document import Block, Bullets, Code, Details, Document, Link

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NARROWEST, _WIDEST = 40, 100
_messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show(text: str = "") -> None:
    print(_printable(text), flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show_document(document: Document) -> None:
    """Print the details first, so that what matters most is what stays on the screen."""
    details = [block for block in document.blocks if isinstance(block, Details)]
    others = [block for block in document.blocks if not isinstance(block, Details)]
    for block in [*reversed(details), *others, document.headline]:
        _show_block(block)


def _show_block(block: Block) -> None:
    match block:
        case Table():
            show_table(block)
        case Bullets():
            show("".join(f"{item}\n" for item in block.items))
        case Link():
            show(f"{block.text}: {block.target}")
        case Code():
            show(f"{block.introduction} {block.line}")
        case Details():
            for inner in block.blocks:
                _show_block(inner)
        case _:
            show(block)


def show_table(table: Table) -> None:
    """Print a table within 100 columns, or within the terminal if that is narrower."""
    columns = [
        Column(
            _printable(heading),
            [
                re.sub(r"\s*[\n\t]\s*", " ", _printable(format_cell(row[number])))
                for row in table.rows
            ],
            is_text=any(isinstance(row[number], str | bool) for row in table.rows),
        )
        for number, heading in enumerate(table.columns)
    ]
    if table.title:
        title = "\n".join(wrap(_printable(table.title), _width()))
        Console(markup=False, highlight=False, emoji=False).print(
            title, style="bold", soft_wrap=True
        )
    lines = "".join(f"{line}\n" for line in table_lines(columns, _width()))
    show(lines if "utf" in (sys.stdout.encoding or "utf").lower() else lines.replace("─", "-"))


def show_beside(label: str, text: str) -> None:
    """Print text after a label, with its further lines indented as far."""
    first, *others = wrap(_printable(text), _width(), len(label))
    fits = first.startswith(" " * len(label))
    show("\n".join([label + first.lstrip(), *others] if fits else [label.rstrip(), first, *others]))


def _width() -> int:
    available = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDEST
    return max(_NARROWEST, min(_WIDEST, available))


def show_error(message: str) -> None:
    _messages.print(_printable(f"error: {redact(message)}"), style="red")


def show_logs() -> None:
    """Print what the library logs, as plain lines."""
    logger = logging.getLogger("nightbench")
    logger.handlers = [_MessageHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


@contextmanager
def progress(description: str) -> Iterator[OnProgress]:
    """A bar on a terminal, and a line every few seconds elsewhere."""
    if not _messages.is_terminal:
        yield log_progress(description)
        return
    with Progress(console=_messages, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = _printable(redact(record.getMessage()))
        if record.levelno >= logging.WARNING:
            _messages.print(f"{record.levelname.lower()}: {message}", style="yellow")
        else:
            _messages.print(message)


def _printable(text: str) -> str:
    """Users' text must neither steer the terminal nor fail to encode."""
    encoding = sys.stdout.encoding or "utf-8"
    text = text.encode(encoding, errors="backslashreplace").decode(encoding)
    return _CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], text)
