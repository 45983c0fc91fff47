"""The explanation of a difference: the edits that caused it, and where its cost arises."""

from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat

from nightbench.formats.messages import first_few

_SHARE_TO_BLAME = 0.25
_MOST_NAMED = 3


class Cost(BaseModel, frozen=True):
    function: str
    file: str
    """Relative to the repository, or to the folder that a library is installed in."""
    line: int | None = None
    """Where the function starts or, for memory, the line that allocated most."""
    share: FiniteFloat
    """Its part of all that was added, or saved."""
    indirect: bool = False
    """True if the cost arises elsewhere, as that of a constant does. The share is an estimate."""
    calls_a: int | None = None
    calls_b: int | None = None
    """How often it is called at the base, and at the head."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        return f"{self.function} ({self.place})"


class EditedLine(BaseModel, frozen=True):
    mark: Literal["+", "-", " "]
    number: int
    """Counted at the base for a line that was removed, and otherwise at the head."""
    text: str


class Edit(BaseModel, frozen=True):
    function: str
    file: str
    lines: list[EditedLine]


class Frame(BaseModel, frozen=True):
    """One box of a flame graph. The boxes that stand on it follow it, one level deeper."""

    depth: int
    function: str
    file: str
    a: FiniteFloat
    b: FiniteFloat
    """Its cost at the base and at the head, as a fraction of the costlier revision's whole."""


class Explanation(BaseModel, frozen=True):
    profiler: str | None = None
    of: Literal["time", "instructions", "memory"] = "time"
    saved: bool = False
    """True for a speed-up, whose shares are of what was saved."""
    changed: list[Cost] = []
    """Edited functions, by what was added in them and below them."""
    spent: list[Cost] = []
    """Any function, by what was added in itself."""
    edits: list[Edit] = []
    flame: list[Frame] = []
    files: list[str] = []
    """The data files, compiled sources and build files that differ. No profile sees into those."""
    note: str | None = None
    """Why there is no profile, or what the profile cannot see."""

    @property
    def where(self) -> str:
        """The cause in a few words, such as ``in parse (io.py:12)``. Empty if none was found."""
        edit = self.changed[0] if self.changed else None
        is_blamed = edit and edit.share >= _SHARE_TO_BLAME
        if self.files and not is_blamed:
            return f"after the edit of {first_few(self.files, _MOST_NAMED)}"
        if not self.spent or (edit and is_blamed and not edit.indirect):
            return f"in {edit}" if is_blamed else ""
        paid = f"{'saved' if self.saved else 'paid for'} in {self.spent[0]}"
        if is_blamed:
            return f"in {edit}, {paid}"
        return paid if edit else f"in {self.spent[0]}"

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude={"edits", "flame"})


class RevisionProfile(BaseModel, frozen=True):
    """The costliest functions of one benchmark at one revision. Shares are of its whole cost."""

    benchmark: str
    profiler: str
    of: Literal["time", "instructions", "memory"]
    total: list[Cost]
    """By the cost in them and below them."""
    own: list[Cost]
    """By the cost in themselves."""
