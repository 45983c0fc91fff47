"""A profile in one form for every profiler: costs by function and by call, and a flame graph.

The flame graph is drawn from the costs of calls, so it is an estimate for a function with several
callers.
"""

import os
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Literal, Self, TypeVar

from nightbench.compare.sources import MODULE, NATIVE_SUFFIXES, Outline
from nightbench.explanations import Frame
from nightbench.model import Benchmark

_LIBRARY_FOLDER = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python3[\d.]*t?|rustc/\w+)/")
_NARROWEST_FRAME = 0.005
_DEEPEST_FRAME = 40
_MOST_FRAMES = 400
_LONGEST_NAME = 200

Key = TypeVar("Key", bound=Hashable)
Widths = tuple[float, float]


@dataclass(frozen=True, order=True)
class Function:
    file: str
    name: str


class Sources:
    """The source files of a benchmark's revision, under labels that hold for any revision."""

    def __init__(self, benchmark: Benchmark) -> None:
        revision = benchmark.revision
        assert revision
        self.tree = revision.tree
        self.paths: dict[str, Path] = {}
        """The files that a profile has named, by their labels."""
        self._folder = revision.path(benchmark.folder.resolve())
        search_path = revision.variables.get("PYTHONPATH", "").split(os.pathsep)
        self._roots = [self.tree, *map(Path, filter(None, search_path))]
        self._labels: dict[str, str] = {}
        self._outlines: dict[str, Outline] = {}

    def label(self, file: str) -> str:
        """Return the path within the repository, or within the folder that holds a library."""
        if file not in self._labels:
            path = Path(os.path.normpath(self._folder / file))
            if file.startswith("<"):
                label = file
            elif library := _LIBRARY_FOLDER.match(str(path)):
                label = str(path)[library.end() :]
            else:
                root = next(filter(path.is_relative_to, self._roots), path.parent)
                label = str(path.relative_to(root))
            self._labels[file] = label
            self.paths.setdefault(label, path)
        return self._labels[file]

    def is_own(self, label: str) -> bool:
        return self.path(label) == self.tree / label and not label.startswith("<")

    def path(self, label: str) -> Path:
        return self.paths.get(label, self.tree / label)

    def outline(self, label: str) -> Outline:
        if label not in self._outlines:
            self._outlines[label] = Outline.of(self.path(label))
        return self._outlines[label]

    def at(self, file: str, line: int) -> Function | None:
        label = self.label(file)
        definition = self.outline(label).at(line)
        return Function(label, definition.name) if definition else None

    def native(self, name: str, likely: str) -> Function | None:
        """Find a function by its name alone, for a program without debugging information."""
        labels = [label for label, words in self._native_words.items() if name in words]
        holders = [label for label in labels if self.outline(label).named(name)]
        if likely in holders:
            return Function(likely, name)
        return Function(holders[0], name) if len(holders) == 1 and name != MODULE else None

    @cached_property
    def _native_words(self) -> dict[str, set[str]]:
        return {
            self.label(str(file)): set(re.findall(r"\w+", file.read_text(errors="replace")))
            for file in self.tree.rglob("*")
            if file.suffix in NATIVE_SUFFIXES and file.is_file()
        }


def _sums() -> defaultdict[Key, float]:
    return defaultdict(float)


@dataclass
class Profile:
    profiler: str
    of: Literal["time", "instructions", "memory"] = "time"
    own: dict[Function, float] = field(default_factory=_sums)
    total: dict[Function, float] = field(default_factory=_sums)
    """The cost in each function and below it."""
    edges: dict[tuple[Function, Function], float] = field(default_factory=_sums)
    """The total cost of each callee, by caller and callee."""
    lines: dict[tuple[Function, int], float] = field(default_factory=_sums)
    calls: dict[Function, float] = field(default_factory=_sums)
    starts: dict[Function, int] = field(default_factory=dict)
    samples: int = 0
    """How many stacks it rests on. Zero unless it was sampled."""
    names: dict[Function, set[str]] = field(default_factory=dict)
    """The names that a function uses, and the classes of the object that it was called on."""
    earlier: set[tuple[str, int]] = field(default_factory=set)
    """The file and first line of what ran at import or in the set-up, where that was recorded."""

    @property
    def whole(self) -> float:
        return sum(self.own.values())

    def inclusive(self, function: Function) -> float:
        return max(self.total.get(function, 0.0), self.own.get(function, 0.0))

    def add_stack(self, stack: Sequence[Function], cost: float, line: int | None = None) -> None:
        """Add the cost of a stack, outermost function first. ``line`` is in the innermost."""
        self.own[stack[-1]] += cost
        if line is not None:
            self.lines[stack[-1], line] += cost
        for function in set(stack):
            self.total[function] += cost
        for caller, callee in set(pairwise(stack)):
            if caller != callee:
                self.edges[caller, callee] += cost

    def mapped(self, factor: float = 1.0, renamed: dict[Function, Function] | None = None) -> Self:
        """Return a copy with every cost multiplied, and some functions under other names."""

        def name(function: Function) -> Function:
            return renamed.get(function, function) if renamed else function

        return replace(
            self,
            own={name(function): cost * factor for function, cost in self.own.items()},
            total={name(function): cost * factor for function, cost in self.total.items()},
            edges={(name(a), name(b)): cost * factor for (a, b), cost in self.edges.items()},
            lines={(name(holder), at): cost * factor for (holder, at), cost in self.lines.items()},
            calls={name(function): calls for function, calls in self.calls.items()},
            starts={name(function): line for function, line in self.starts.items()},
        )


def typical(passes: Sequence[Profile]) -> Profile:
    """Return each function's median share of a pass, times the quickest pass.

    A machine's speed changes from one pass to the next, but little within one.
    """
    quickest = min(one.whole for one in passes)
    level = [one.mapped(quickest / one.whole if one.whole else 0.0) for one in passes]

    def median(part: Callable[[Profile], dict[Key, float]]) -> dict[Key, float]:
        keys: Iterable[Key] = dict.fromkeys(key for one in level for key in part(one))
        return {key: statistics.median(part(one).get(key, 0.0) for one in level) for key in keys}

    return replace(
        passes[0],
        own=median(lambda one: one.own),
        total=median(lambda one: one.total),
        edges=median(lambda one: one.edges),
        calls=median(lambda one: one.calls),
        starts={function: line for one in passes for function, line in one.starts.items()},
    )


def flame_graph(before: Profile, after: Profile) -> list[Frame]:
    """Unfold two call graphs into one tree.

    A profile knows what each call cost, but not the whole stack above it. So a function that has
    several callers is taken to divide its time alike under each.
    """
    sides = (before, after)
    whole = max(before.whole, after.whole)
    callees = defaultdict(set)
    for caller, callee in before.edges.keys() | after.edges.keys():
        callees[caller].add(callee)

    def below(caller: Function, widths: Widths) -> dict[Function, Widths]:
        parts = []
        for side, width in zip(sides, widths, strict=True):
            costs = {callee: side.edges.get((caller, callee), 0.0) for callee in callees[caller]}
            # A recursion counts some calls twice.
            room = max(side.inclusive(caller), side.own.get(caller, 0.0) + sum(costs.values()))
            parts.append({callee: width * cost / (room or 1) for callee, cost in costs.items()})
        return {callee: (parts[0][callee], parts[1][callee]) for callee in callees[caller]}

    def unfold(level: dict[Function, Widths], stack: tuple[Function, ...]) -> Iterator[Frame]:
        for function, (a, b) in sorted(level.items(), key=lambda item: (-item[1][1], item[0])):
            is_wide = b > _NARROWEST_FRAME * whole
            if is_wide and function not in stack and len(stack) < _DEEPEST_FRAME:
                yield Frame(
                    depth=len(stack),
                    function=function.name[:_LONGEST_NAME],
                    file=function.file,
                    a=round(a / whole, 4),
                    b=round(b / whole, 4),
                )
                yield from unfold(below(function, (a, b)), (*stack, function))

    base, head = _roots(before), _roots(after)
    roots = {function: (base.get(function, 0.0), cost) for function, cost in head.items()}
    return list(islice(unfold(roots, ()), _MOST_FRAMES))


def _roots(profile: Profile) -> dict[Function, float]:
    """Return the cost of each function that no profiled caller accounts for."""
    uncalled = {function: profile.inclusive(function) for function in profile.total | profile.own}
    for (_, callee), cost in profile.edges.items():
        uncalled[callee] = uncalled.get(callee, 0.0) - cost
    return {function: cost for function, cost in uncalled.items() if cost > 0}
