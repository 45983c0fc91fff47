"""Where the added time or memory went: two profiles, joined with the edits between them."""

from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat

from nightbench.figures import Table

_MUCH = 0.25
_SHOWN = 5


class Cost(BaseModel, frozen=True):
    function: str
    file: str
    """Relative to the repository, or to the folder that a library is installed in."""
    line: int | None = None
    """Where the function starts or, for memory, the line that allocated most."""
    share: FiniteFloat
    """Of all that was added."""
    calls_a: int | None = None
    calls_b: int | None = None

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def cells(self) -> dict[str, str]:
        cells = {"function": self.function, "place": self.place, "share": f"{self.share:.0%}"}
        if self.calls_a is not None and self.calls_b is not None:
            cells["calls"] = f"{self.calls_a:,} → {self.calls_b:,}"
        return cells

    def __str__(self) -> str:
        return f"{self.function} ({self.place})"


class EditedLine(BaseModel, frozen=True):
    mark: Literal["+", "-", " "]
    number: int
    """In the old file for a line that was removed, else in the new one."""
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
    """Its cost in each revision, as a fraction of the costlier revision's whole."""


class Explanation(BaseModel, frozen=True):
    profiler: str | None = None
    of: Literal["time", "instructions", "memory"] = "time"
    changed: list[Cost] = []
    """Edited functions, by what was added in them and below them."""
    spent: list[Cost] = []
    """Any function, by what was added in itself."""
    edits: list[Edit] = []
    flame: list[Frame] = []
    note: str | None = None
    """Why there is no profile, or what the profile cannot see."""

    @property
    def where(self) -> str:
        """Such as ``in parse (io.py:12)``. An edit that holds little of the cost is not blamed."""
        if self.changed and self.changed[0].share >= _MUCH:
            return f"in {self.changed[0]}"
        if not self.spent:
            return ""
        if len(self.changed) == 1:
            return f"in {self.changed[0]}, paid for in {self.spent[0]}"
        return f"paid for in {self.spent[0]}" if self.changed else f"in {self.spent[0]}"

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude={"edits", "flame"})

    def tables(self) -> list[Table]:
        """The first few of each list."""
        titles = {
            f"Changed: edited functions, by the {self.of} added in and below them": self.changed,
            f"Spent: functions by the {self.of} added in themselves": self.spent,
        }
        return [
            Table.from_records(title, (cost.cells for cost in costs[:_SHOWN]))
            for title, costs in titles.items()
            if costs
        ]
