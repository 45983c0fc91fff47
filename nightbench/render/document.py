"""What a command has to say, in blocks that the terminal and Markdown each know how to show."""

from dataclasses import dataclass, field

from nightbench.figures import Table


@dataclass(frozen=True)
class Bullets:
    items: list[str]


@dataclass(frozen=True)
class Link:
    text: str
    target: str
    """A URL, or a path on this machine."""


@dataclass(frozen=True)
class Code:
    """A line to copy as it is, after a sentence that introduces it."""

    introduction: str
    line: str


@dataclass(frozen=True)
class Details:
    """What most readers can skip. Markdown folds it away under its summary."""

    summary: str
    blocks: list["Block"]


Block = str | Table | Bullets | Link | Code | Details


@dataclass(frozen=True)
class Document:
    title: str
    headline: str
    """The answer in one sentence. It opens a page, and ends a terminal's output."""
    blocks: list[Block] = field(default_factory=list)
