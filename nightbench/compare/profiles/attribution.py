"""Joins the profiles of a base and a head with the edits between them.

Everything here is worded for a slowdown. For a speed-up, the two sides trade places.

An edit is listed only if it ran and holds a share. Edits are ordered by the added time that no edit
below them accounts for. If they hold less than half of it, the rest is divided among those that
ran, at import and in the set-up too, as an estimate. Test files get none of it.
"""

import builtins
import keyword
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from nightbench.compare.profiles.profile import Function, Profile, Sources, flame_graph
from nightbench.compare.sources import MODULE, edited_lines, edited_names, meanings, words
from nightbench.explanations import Cost, Edit, EditedLine, Explanation
from nightbench.formats.messages import first_few
from nightbench.redaction import redact

_MOST_LISTED = 10
_MOST_EDITS = 5
_MOST_LINES = 60
_LONGEST_LINE = 200
_LEAST_SHARE = 0.02
_TIME_NOISE = 0.03
"""A function's time moves by this much between two profiles of the same code."""
_LEAST_SEEN = 0.1
"""A profile that shows less than this part of the measured slowdown explains nothing."""
_FEWEST_ANCHORS = 3
_WEIGHT_OF_A_MENTION = 0.3
"""An edit that mentions a name says less than one that defines it."""
_TEST_FILE = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)|_test\.\w+$")
_COMMON_WORDS = {*keyword.kwlist, *dir(builtins), *dir(str), *dir(list), *dir(dict), "self", "cls"}


class Attribution:
    """The cost that one profile has over another, by function."""

    def __init__(self, base: Profile, head: Profile, ratio: float) -> None:
        """``ratio`` is the head's cost over the base's, as it was measured without a profiler."""
        self.is_saved = ratio < 1
        base = base.mapped(renamed=_moved(base, head))
        self.cheap, costly = (head, base) if self.is_saved else (base, head)
        slowdown = max(ratio, 1 / ratio) - 1
        is_timed = costly.of == "time"
        self.costly = costly.mapped(1 / _drift(self.cheap, costly, slowdown) if is_timed else 1)
        self._cheap_whole = self.cheap.whole
        own = {
            function: self._beyond_noise(self.cheap.own.get(function, 0.0), cost)
            for function, cost in self.costly.own.items()
        }
        added = sum(own.values())
        self.seen = added / ((slowdown * self._cheap_whole) or added or 1)
        """The part of the measured slowdown that the profiles show."""
        self._added = added if self.seen > _LEAST_SEEN else math.inf
        self.spent = {
            function: share
            for function, cost in own.items()
            if (share := cost / self._added) >= _LEAST_SHARE
        }
        """The share that was added in each function itself."""

    @property
    def sides(self) -> tuple[Profile, Profile]:
        """The base's profile and the head's, at one speed of the machine."""
        return (self.costly, self.cheap) if self.is_saved else (self.cheap, self.costly)

    def share_below(self, function: Function) -> float:
        """Return the share that was added in a function and in what it calls."""
        before = self.cheap.inclusive(function)
        added = self._beyond_noise(before, self.costly.inclusive(function))
        if added and not before:
            # Work that was only moved into a new function makes no older caller more costly.
            callers = self.callers(function, through=lambda one: not self.cheap.inclusive(one))
            older = list(filter(self.cheap.inclusive, callers))
            growth = [
                max(0, self.costly.inclusive(one) - self.cheap.inclusive(one)) for one in older
            ]
            added = min(added, sum(growth)) if older else added
        share = min(1.0, added / self._added)
        return share if share >= _LEAST_SHARE else 0.0

    def is_explained_by(self, edited: Iterable[Function]) -> bool:
        return sum(map(self.share_below, edited)) >= 0.5

    def share_of_more_calls(self, function: Function) -> float:
        """Return the share that a function added only by being called more often."""
        before, after = (side.calls.get(function, 0) for side in (self.cheap, self.costly))
        more = after / before - 1 if after > before > 0 else 0
        return min(self.share_below(function), more * self.cheap.inclusive(function) / self._added)

    def callers(self, function: Function, through: Callable[[Function], bool]) -> set[Function]:
        """Return the callers of a function, and in turn theirs where ``through`` is true."""
        found, queue = {function}, [function]
        while queue:
            callers = self._callers[queue.pop()] - found
            found |= callers
            queue += filter(through, callers)
        return found - {function}

    @cached_property
    def _callers(self) -> dict[Function, set[Function]]:
        callers = defaultdict(set)
        for caller, callee in self.costly.edges:
            callers[callee].add(caller)
        return callers

    def _beyond_noise(self, before: float, after: float) -> float:
        noise = _TIME_NOISE * before if self.cheap.of == "time" else 0.0
        if samples := min(self.cheap.samples, self.costly.samples):
            # Twice the standard error of the difference between two binomial shares.
            share = min(1.0, (before + after) / 2 / (self._cheap_whole or 1))
            noise = max(noise, 2 * self._cheap_whole * math.sqrt(2 * share * (1 - share) / samples))
        return after - before if after - before > noise else 0.0


class Edits:
    """The edited functions that a benchmark may have run."""

    def __init__(
        self, base: Sources, head: Sources, files: Iterable[str], profiles: Sequence[Profile]
    ) -> None:
        """``profiles`` alternate between the base and the head. ``files`` differ between them."""
        self.base, self.head = base, head
        self._executed = {function for profile in profiles for function in profile.own}
        files_run = {function.file for function in self._executed}
        files_run |= {file for profile in profiles for file, _ in profile.earlier}
        # Only a profile of Python's time sees all that runs. A compiler inlines, and has headers.
        self.is_traced = profiles[0].of == "time"
        files = {file for file in files if file in files_run or not self.is_traced}
        for number, profile in enumerate(profiles):
            sources = (base, head)[number % 2]
            for file, line in profile.earlier:
                if file in files and (definition := sources.outline(file).at(line)):
                    self._executed.add(Function(file, definition.name))
        self._executed |= {Function(file, MODULE) for file in files & files_run}
        edited = self._without_moves(sorted(files))
        self.functions = [one for one in edited if self.has_run(one) or not self.is_traced]

    def has_run(self, function: Function) -> bool:
        return function in self._executed

    def lines(self, function: Function) -> list[EditedLine]:
        file = function.file
        return edited_lines(self.base.outline(file), self.head.outline(file), function.name)

    def _without_moves(self, files: list[str]) -> list[Function]:
        """Return the edited functions, without those that only moved to another file."""
        before: dict[Function, tuple[str, ...]] = {}
        after: dict[Function, tuple[str, ...]] = {}
        for file in files:
            outlines = self.base.outline(file), self.head.outline(file)
            names = edited_names(*outlines)
            for side, known in zip((before, after), map(meanings, outlines), strict=True):
                side |= {Function(file, one): (one, *known[one]) for one in names if one in known}
        moved = set(before.values()) & set(after.values())
        return [
            function
            for function in after | before
            if any(function in side and side[function] not in moved for side in (before, after))
        ]


def explanation_of(
    attribution: Attribution, edits: Edits, names: dict[Function, set[str]], has_other_cause: bool
) -> Explanation:
    """Rank the edits. ``has_other_cause`` is true if packages or data files differ too."""
    shares = {one: share for one in edits.functions if (share := attribution.share_below(one))}
    ranked = _by_own_share(shares, attribution)
    changed = [_cost(function, shares[function], attribution, edits) for function in ranked]
    of, verb = attribution.cheap.of, "saved" if attribution.is_saved else "added"
    note = None
    if not attribution.spent:
        note = f"The profiles ({attribution.cheap.profiler}) show no {verb} {of}."
    elif not attribution.is_explained_by(shares):
        suspects = [one for one in edits.functions if not _TEST_FILE.search(one.file)]
        links = _links(suspects, attribution, edits, names)
        suspects = [function for function in suspects if edits.has_run(function)]
        if not links and len(suspects) == 1 and not has_other_cause:
            links = {suspects[0]: (1.0, None)}
        # No edit holds this part. It is divided by how closely each is linked to where it is paid.
        rest, weights = 1 - sum(shares.values()), sum(weight for weight, _ in links.values())
        indirect = [
            _cost(function, share, attribution, edits, line).model_copy(update={"indirect": True})
            for function, (weight, line) in links.items()
            if (share := shares.get(function, 0) + rest * weight / weights) >= _LEAST_SHARE
        ]
        linked = {(cost.file, cost.function) for cost in indirect}
        changed = [cost for cost in changed if (cost.file, cost.function) not in linked]
        changed = sorted([*indirect, *changed], key=lambda cost: -cost.share) if links else changed
        if suspects and not links:
            listed = first_few([f"{one.name} ({one.file})" for one in suspects], _MOST_EDITS)
            note = f"No edit holds most of the {verb} {of}. These ran: {listed}."
    spent = sorted(attribution.spent.items(), key=lambda item: -item[1])[:_MOST_LISTED]
    return Explanation(
        profiler=attribution.cheap.profiler,
        of=of,
        saved=attribution.is_saved,
        changed=changed[:_MOST_LISTED],
        spent=[_cost(function, share, attribution, edits) for function, share in spent],
        edits=[_edit(cost, edits) for cost in changed[:_MOST_EDITS]],
        flame=flame_graph(*attribution.sides),
        note=note,
    )


def _by_own_share(shares: dict[Function, float], attribution: Attribution) -> list[Function]:
    """Order edits by the part of their share that no edit below them accounts for."""
    own, cost = dict(shares), attribution.costly.inclusive
    for function in sorted(shares, key=cost):
        callers = attribution.callers(function, through=lambda _: True)
        if above := [one for one in callers & shares.keys() if cost(one) > cost(function)]:
            own[function] = max(0, own[function] - attribution.share_of_more_calls(function))
            for caller in above:
                own[caller] -= own[function]
    return sorted(shares, key=lambda function: (-own[function], cost(function)))


def _links(
    suspects: list[Function],
    attribution: Attribution,
    edits: Edits,
    names: dict[Function, set[str]],
) -> dict[Function, tuple[float, int | None]]:
    """Weigh edits by the names that they share with the costlier code, and find the best line.

    That links a constant, a class attribute, or a function that prepares data or generates code.
    """
    used: dict[str, float] = defaultdict(float)
    for function in attribution.costly.total | attribution.costly.own:
        # A caller's constants decide what its callees do, but the callee's own say more.
        if share := max(attribution.spent.get(function, 0), attribution.share_below(function) / 2):
            outline = edits.head.outline(function.file)
            text = " ".join([function.name, *map(outline.text, outline.own_lines(function.name))])
            own = words(text) if function.name != MODULE else set()
            own |= _parts(function.name)
            for word in (own | names.get(function, set())) - _COMMON_WORDS:
                used[word] = max(used[word], share)
    by_line = {function: _words_by_line(function, edits) for function in suspects}
    holders = Counter(word for lines in by_line.values() for word in set().union(*lines.values()))
    links = {}
    for function, lines in by_line.items():
        weights = {
            line: sum(used.get(word, 0) * weight / holders[word] for word, weight in found.items())
            for line, found in lines.items()
        }
        if weight := max(weights.values(), default=0):
            line = max(weights, key=weights.__getitem__)
            links[function] = (weight**2, line if function.name == MODULE else None)
    return links


def _words_by_line(function: Function, edits: Edits) -> dict[int, dict[str, float]]:
    """Return the names that each edited line defines or mentions, with their weights."""
    changed = [line for line in edits.lines(function) if line.mark != " "]
    by_line: dict[int, dict[str, float]] = {}
    for line in sorted(changed, key=lambda line: line.mark != "+"):
        outline = (edits.head if line.mark == "+" else edits.base).outline(function.file)
        defined = words(function.name)
        if function.name == MODULE:
            is_python = function.file.endswith(".py")
            defined = outline.bound_names.get(line.number, set()) if is_python else words(line.text)
        mentioned = {word for word in words(line.text) if len(word) > 2 and edits.has_run(function)}
        mentioned |= _parts(function.name) if edits.has_run(function) else set()
        found = dict.fromkeys(mentioned, _WEIGHT_OF_A_MENTION) | dict.fromkeys(defined, 1.0)
        by_line.setdefault(line.number, found)
    return by_line


def _parts(name: str) -> set[str]:
    """Return the parts of a function's name, which link ``make_eq`` to the ``__eq__`` it makes."""
    return words(name.rpartition(".")[2].replace("_", " ")) if name != MODULE else set()


def _moved(base: Profile, head: Profile) -> dict[Function, Function]:
    """Pair each function that left one file with the only one of its name that came to another."""
    arrived = defaultdict(list)
    for function in head.own.keys() - base.own.keys():
        arrived[function.name].append(function)
    gone = base.own.keys() - head.own.keys()
    namesakes = Counter(function.name for function in gone)
    return {
        function: arrived[function.name][0]
        for function in gone
        if len(arrived[function.name]) == namesakes[function.name] == 1
    }


def _drift(cheap: Profile, costly: Profile, slowdown: float) -> float:
    """Estimate how much slower the machine was while the costly side was profiled.

    Sampling adds little time, so it should show the measured slowdown. cProfile does not, and is
    judged by the functions that are called as often as before. If that would explain the slowdown
    away, then it is those functions that got slower.
    """
    if not cheap.whole or not costly.whole:
        return 1.0
    seen, least = costly.whole / cheap.whole, cheap.whole / 200
    if cheap.samples:
        return seen / (1 + slowdown)
    ratios = [
        costly.own[function] / cost
        for function, cost in cheap.own.items()
        if cost > least
        and costly.own.get(function)
        and cheap.calls.get(function) == costly.calls.get(function)
    ]
    drift = statistics.median(ratios) if len(ratios) >= _FEWEST_ANCHORS else min(ratios, default=1)
    is_plain = seen / drift - 1 >= slowdown / 4
    return drift if is_plain else max(drift, seen)


def _cost(
    function: Function,
    share: float,
    attribution: Attribution,
    edits: Edits,
    line: int | None = None,
) -> Cost:
    base, head = attribution.sides
    is_counted = function in base.calls or function in head.calls
    return Cost(
        function=function.name,
        file=function.file,
        line=line or _line(function, base, head, edits),
        share=round(share, 3),
        calls_a=round(base.calls.get(function, 0)) if is_counted else None,
        calls_b=round(head.calls.get(function, 0)) if is_counted else None,
    )


def _line(function: Function, base: Profile, head: Profile, edits: Edits) -> int | None:
    """Return the line whose cost grew most, if lines have costs, or else the function's first."""
    old, new = edits.base.outline(function.file), edits.head.outline(function.file)
    earlier: Counter[str] = Counter()  # By text, since lines move.
    for (holder, line), cost in base.lines.items():
        if holder == function:
            earlier[old.text(line).strip()] += round(cost)
    growth = {
        line: cost - earlier[new.text(line).strip()]
        for (holder, line), cost in head.lines.items()
        if holder == function and line
    }
    if growth:
        return max(growth, key=growth.__getitem__)
    if function.name == MODULE:
        return next((line.number for line in edits.lines(function) if line.mark == "+"), 1)
    definitions = new.named(function.name) or old.named(function.name)
    return definitions[0].line if definitions else head.starts.get(function)


def _edit(cost: Cost, edits: Edits) -> Edit:
    lines = edits.lines(Function(cost.file, cost.function))
    blamed = next((at for at, line in enumerate(lines) if line.number == cost.line), 0)
    start = max(0, blamed - _MOST_LINES // 2)
    shown = [
        line.model_copy(update={"text": redact(line.text)[:_LONGEST_LINE]})
        for line in lines[start : start + _MOST_LINES]
    ]
    return Edit(function=cost.function, file=cost.file, lines=shown)
