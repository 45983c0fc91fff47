"""What every profiler's output becomes: costs by function, and by call."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, Self, TypeVar

from nightbench.compare.profiles.catalogue import Function

Key = TypeVar("Key", bound=Hashable)


def _sums() -> defaultdict[Key, float]:
    return defaultdict(float)


@dataclass
class Profile:
    own: dict[Function, float] = field(default_factory=_sums)
    total: dict[Function, float] = field(default_factory=_sums)
    """In the function and below it."""
    edges: dict[tuple[Function, Function], float] = field(default_factory=_sums)
    """In the second and below it, when the first called it."""
    lines: dict[tuple[Function, int], float] = field(default_factory=_sums)
    calls: dict[Function, float] = field(default_factory=_sums)
    starts: dict[Function, int] = field(default_factory=dict)

    @property
    def whole(self) -> float:
        return sum(self.own.values())

    def inclusive(self, function: Function) -> float:
        return max(self.total.get(function, 0.0), self.own.get(function, 0.0))

    def add_stack(self, stack: Sequence[Function], line: int, cost: float) -> None:
        """The outermost function first. ``line`` is in the innermost."""
        self.own[stack[-1]] += cost
        self.lines[stack[-1], line] += cost
        for function in set(stack):
            self.total[function] += cost
        for caller, callee in set(pairwise(stack)):
            if caller != callee:
                self.edges[caller, callee] += cost

    def mapped(self, factor: float = 1.0, renamed: dict[Function, Function] | None = None) -> Self:
        """With every cost multiplied, and some functions under other names."""

        def name(function: Function) -> Function:
            return (renamed or {}).get(function, function)

        return type(self)(
            own={name(each): cost * factor for each, cost in self.own.items()},
            total={name(each): cost * factor for each, cost in self.total.items()},
            edges={(name(a), name(b)): cost * factor for (a, b), cost in self.edges.items()},
            lines={(name(each), at): cost * factor for (each, at), cost in self.lines.items()},
            calls={name(each): calls for each, calls in self.calls.items()},
            starts={name(each): line for each, line in self.starts.items()},
        )


@dataclass(frozen=True)
class Profiles:
    profiler: str
    of: Literal["time", "instructions", "memory"]
    first: Profile
    second: Profile


def typical(passes: Sequence[Profile]) -> Profile:
    """Each function's median share of a pass, times the quickest pass.

    A machine's speed changes from one pass to the next, but little within one.
    """
    quickest = min(each.whole for each in passes)
    level = [each.mapped(quickest / each.whole if each.whole else 0.0) for each in passes]

    def median(part: Callable[[Profile], dict[Key, float]]) -> dict[Key, float]:
        keys: Iterable[Key] = dict.fromkeys(key for each in level for key in part(each))
        return {key: statistics.median(part(each).get(key, 0.0) for each in level) for key in keys}

    return Profile(
        own=median(lambda each: each.own),
        total=median(lambda each: each.total),
        edges=median(lambda each: each.edges),
        calls=median(lambda each: each.calls),
        starts={function: line for each in passes for function, line in each.starts.items()},
    )
