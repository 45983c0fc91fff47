"""One thing that needs attention, as the first screen, the summary and the alerts tell it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nightbench.formats.messages import and_more
from nightbench.history.findings import Finding

Kind = Literal["regression", "failed", "inconclusive", "watch"]
KINDS: tuple[Kind, ...] = ("regression", "failed", "inconclusive", "watch")
"""In the order in which they are listed."""


class Commits(NamedTuple):
    words: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Member:
    """A series that a card is about."""

    series_id: str
    title: str
    change: str
    """In figures, such as ``+24% (410 ms to 510 ms)``."""
    words: str = ""
    """Such as ``24% slower``."""
    sample: bool = False


@dataclass(frozen=True)
class Card:
    kind: Kind
    subject: str
    detail: str
    advice: str
    """What to do next."""
    commands: dict[str, str] = field(default_factory=dict)
    commits: Commits | None = None
    members: Sequence[Member] = ()
    """The worst first. ``subject`` is its title."""
    anchor: str = ""
    """Where the page says more."""
    cause: Finding | None = None

    @property
    def size(self) -> str:
        return self.members[0].change if self.members else ""

    @property
    def sample(self) -> bool:
        return bool(self.members) and all(member.sample for member in self.members)

    @property
    def title(self) -> str:
        return self.subject + and_more(len(self.members) - 1)

    @property
    def explanation(self) -> str:
        return " · ".join(filter(None, [self.detail, self.commits and self.commits.words]))

    @property
    def rank(self) -> int:
        return KINDS.index(self.kind)
