"""Lays a flame graph out: where each box stands, and how warm its colour is."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from nightbench.explanations import Frame

_SHADES = 4
_LEAST_CHANGE = 0.01


@dataclass(frozen=True)
class Box:
    frame: Frame
    left: float
    width: float
    """Both in percent."""
    shade: str

    @property
    def change(self) -> str:
        frame = self.frame
        return f"{frame.b / frame.a - 1:+.0%}" if frame.a else "new"


def lay_out(frames: Sequence[Frame]) -> list[Box]:
    """As wide as its cost in the slower revision, and coloured by its part of what was added."""
    whole = sum(frame.b for frame in frames if frame.depth == 0) or 1.0
    largest = max([_LEAST_CHANGE, *(abs(frame.b - frame.a) for frame in frames)])
    free: dict[int, float] = defaultdict(float)
    boxes = []
    for frame in frames:
        left, width = free[frame.depth], 100 * frame.b / whole
        free[frame.depth], free[frame.depth + 1] = left + width, left
        level = round(_SHADES * (frame.b - frame.a) / largest)
        shade = f"more-{level}" if level > 0 else "less" if level else "same"
        boxes.append(Box(frame, round(left, 3), round(width, 3), shade))
    return boxes
