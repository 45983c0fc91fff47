"""The output formats that ``--format`` offers, and how a command prints its answer in one."""

from typing import Annotated, Literal, assert_never

import typer

from nightbench.render.document import Document
from nightbench.render.markdown import to_markdown
from nightbench.render.terminal import show, show_document, show_json

Format = Literal["text", "markdown", "json"]
FormatOption = Annotated[Format, typer.Option("--format", help="What to print.")]


def print_result(output: Format, document: Document, json_value: object) -> None:
    """Print a command's answer, which it gives both as a document and as JSON."""
    match output:
        case "text":
            show_document(document)
        case "markdown":
            show(to_markdown(document).rstrip())
        case "json":
            show_json(json_value)
        case _:
            assert_never(output)
