"""What investigations leave in the history: findings, and the state that each series is held to."""

from typing import Literal

from pydantic import BaseModel, FiniteFloat

from nightbench.explanations import Explanation
from nightbench.formats.messages import first_few
from nightbench.history.records import UtcTime
from nightbench.model import VersionChange

Cause = Literal["commit", "library", "machine", "unknown"]
_MOST_NAMED = 5


class Effect(BaseModel, frozen=True):
    """What a cause did to one series."""

    series_id: str
    label: str
    good_run_id: str
    """The last run without it."""
    run_id: str
    """The first run that showed it."""
    change: FiniteFloat
    """Of the value, as a fraction: 0.15 is 15% more."""
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None
    """The interval of ``change``, if both states were measured side by side."""
    opens: bool = True
    """It is a regression by itself. Otherwise it only explains the history's own alarm."""
    ended: UtcTime | None = None
    """When it was found to be fixed, or was handed to a finding that knows more."""
    accepted: str | None = None
    """The reason in a commit's ``Nightbench-Accept`` trailer."""

    @property
    def size(self) -> str:
        """Such as ``+15% (+13% to +17%)``."""
        if self.low is None or self.high is None:
            return _percent(self.change)
        return f"{_percent(self.change)} ({_percent(self.low)} to {_percent(self.high)})"


class NamedCommit(BaseModel, frozen=True):
    id: str
    subject: str

    def __str__(self) -> str:
        return f"{self.id[:10]} ({self.subject})"


class Finding(BaseModel, frozen=True):
    """One cause, with every series that it made worse."""

    id: str
    revision: int = 0
    """Of two copies, the one with the higher revision is the newer."""
    time: UtcTime
    testbed: str
    cause: Cause
    effects: list[Effect]
    """The largest first."""
    commit: NamedCommit | None = None
    library: VersionChange | None = None
    suspect_commits: list[NamedCommit] = []
    """Where the search stopped short of one commit."""
    changes: list[VersionChange] = []
    """Packages, kernel and hardware that differ."""
    note: str | None = None
    """What was tried, and why it stopped."""
    unfinished: bool = False
    """The next investigation goes on with it."""
    explanation: Explanation | None = None

    @property
    def open_effects(self) -> list[Effect]:
        return [each for each in self.effects if not each.ended and each.accepted is None]

    def as_json(self) -> dict[str, object]:
        fields = self.model_dump(mode="json", exclude={"explanation": {"flame", "edits"}})
        return fields | {"summary": self.summary}

    @property
    def summary(self) -> str:
        """The cause in one line, with the function if that is known."""
        where = f", {self.explanation.where}" if self.explanation and self.explanation.where else ""
        if self.commit:
            return f"Commit {self.commit}{where}"
        if self.library:
            return f"Library {self.library}{where}"
        opening = "The machine got slower" if self.cause == "machine" else f"Cause unknown{where}"
        lists = {
            "Suspects": first_few(self.suspect_commits, _MOST_NAMED),
            "Changed": first_few(self.changes, _MOST_NAMED),
        }
        parts = [opening, self.note, *(f"{name}: {text}" for name, text in lists.items() if text)]
        return ". ".join(part.rstrip(".") for part in parts if part)


class Reference(BaseModel, frozen=True):
    """The run that a series is held to, once an investigation has moved it on from the first."""

    id: str
    """The series' id."""
    revision: int = 0
    time: UtcTime
    run_id: str
    reason: str


def _percent(fraction: float) -> str:
    return f"{fraction:+.0%}" if abs(fraction) >= 0.0995 else f"{fraction:+.1%}"
