"""What a command has to say, in blocks that the terminal and Markdown each know how to show."""

from dataclasses import dataclass, field, replace
from typing import Any

from nightbench.figures import Table
from nightbench.redaction import Secrets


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
    """Text for people, with its numbers already formatted. Programs get the JSON."""

    title: str
    headline: str
    """The answer in one sentence. It opens a page, and ends a terminal's output."""
    blocks: list[Block] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Mask secrets here, so that no output format can forget to."""
        secrets = Secrets.current()
        for name, value in vars(self).items():
            object.__setattr__(self, name, _masked(value, secrets))


def _masked(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, str):
        return secrets.mask(value)
    if isinstance(value, list | tuple):
        return [_masked(item, secrets) for item in value]
    if isinstance(value, Table):
        return value.model_copy(update={key: _masked(part, secrets) for key, part in value})
    if isinstance(value, Link):  # An address comes from a variable, and may look random.
        return Link(secrets.mask(value.text), secrets.mask_name(value.target))
    if isinstance(value, Bullets | Code | Details):
        return replace(value, **{key: _masked(part, secrets) for key, part in vars(value).items()})
    return value
