"""Joins two profiles with the edits between their revisions."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable

from nightbench.compare.profiles.catalogue import Catalogue, Function
from nightbench.compare.profiles.flame import flame_graph
from nightbench.compare.profiles.profile import Profile, Profiles
from nightbench.compare.sources import MODULE, edited_lines, edited_names, meanings
from nightbench.explanations import Cost, Edit, Explanation

_MOST_LISTED = 10
_MOST_EDITS = 5
_LEAST_SHARE = 0.02
_TIME_NOISE = 0.03
"""A function's time moves by this much between two profiles of the same code."""
_LEAST_SEEN = 0.1
"""Of the measured slowdown. A profile that shows less explains nothing."""
_FEWEST_ANCHORS = 3


def attribute(
    profiles: Profiles, old: Catalogue, new: Catalogue, files: Iterable[str], slowdown: float
) -> Explanation:
    """``files`` differ between the revisions. ``slowdown`` is the fraction that was measured."""
    edited = _edited(old, new, files)
    before = profiles.first.mapped(renamed=_moved(profiles.first, profiles.second))
    after = profiles.second
    if profiles.of == "time":
        after = after.mapped(1 / _drift(before, after, slowdown))
    noise = _TIME_NOISE if profiles.of == "time" else 0.0
    added = {
        function: cost - before.own.get(function, 0.0)
        for function, cost in after.own.items()
        if cost > before.own.get(function, 0.0) * (1 + noise)
    }
    note = None
    whole = sum(added.values())
    if whole <= _LEAST_SEEN * slowdown * before.whole:
        added, whole = {}, math.inf
        note = f"The profiles of {profiles.profiler} show no added {profiles.of}."

    def describe(function: Function, amount: float) -> Cost:
        is_counted = function in before.calls or function in after.calls
        return Cost(
            function=function.name,
            file=function.file,
            line=_line(function, before, after, old, new),
            share=round(min(1.0, max(0.0, amount / whole)), 3),
            calls_a=round(before.calls.get(function, 0)) if is_counted else None,
            calls_b=round(after.calls.get(function, 0)) if is_counted else None,
        )

    def below(function: Function) -> float:
        amount = after.inclusive(function) - before.inclusive(function)
        return amount if amount > noise * before.inclusive(function) else 0.0

    def rank(function: Function) -> tuple[float, bool, bool, float]:
        """Of a caller and its callee that hold the same added cost, the callee says more."""
        cost = after.inclusive(function)
        share = round(min(1.0, below(function) / whole), 2)
        return -share, not cost, function.file not in files_run, cost

    files_run = {function.file for function in after.own}
    ran = [each for each in edited if after.inclusive(each) or before.inclusive(each)]
    # What the timed part does not explain may come from a constant, or from its set-up.
    is_explained = any(below(each) > whole / 2 for each in ran)
    changed = sorted(ran if is_explained else edited, key=rank)[:_MOST_LISTED]
    telling = [each for each in changed if not is_explained or below(each) >= _LEAST_SHARE * whole]
    spent = [each for each in added if added[each] >= _LEAST_SHARE * whole]
    spent = sorted(spent, key=lambda each: -added[each])[:_MOST_LISTED]
    return Explanation(
        profiler=profiles.profiler,
        of=profiles.of,
        changed=[describe(each, below(each)) for each in changed],
        spent=[describe(each, added[each]) for each in spent],
        edits=_edits(telling, old, new),
        flame=flame_graph(before, after),
        note=note,
    )


def _edited(old: Catalogue, new: Catalogue, files: Iterable[str]) -> list[Function]:
    """Without those that only moved to another file."""
    edited = [
        Function(file, name)
        for file in files
        for name in edited_names(old.outline(file), new.outline(file))
    ]

    def meaning(catalogue: Catalogue, function: Function) -> tuple[str, ...]:
        return (function.name, *meanings(catalogue.outline(function.file)).get(function.name, ()))

    before, after = ({meaning(side, each) for each in edited} for side in (old, new))
    return [
        each
        for each in edited
        if any(
            len(said) > 1 for said in {meaning(old, each), meaning(new, each)} - (before & after)
        )
    ]


def _moved(before: Profile, after: Profile) -> dict[Function, Function]:
    """A function that left one file, where exactly one of its name came to another."""
    arrived = defaultdict(list)
    for function in after.own.keys() - before.own.keys():
        arrived[function.name].append(function)
    gone = before.own.keys() - after.own.keys()
    namesakes = Counter(function.name for function in gone)
    return {
        function: arrived[function.name][0]
        for function in gone
        if len(arrived[function.name]) == namesakes[function.name] == 1
    }


def _drift(before: Profile, after: Profile, slowdown: float) -> float:
    """How much slower the machine was for the second profile, by the functions that are as before.

    If that would explain the slowdown away, then it is those functions that got slower.
    """
    least = before.whole / 200
    ratios = [
        after.own[function] / cost
        for function, cost in before.own.items()
        if cost > least
        and after.own.get(function)
        and before.calls.get(function) == after.calls.get(function)
    ]
    if not before.whole or not after.whole:
        return 1.0
    seen = after.whole / before.whole
    drift = statistics.median(ratios) if len(ratios) >= _FEWEST_ANCHORS else min(ratios, default=1)
    if seen / drift - 1 >= slowdown / 4:
        return drift
    return min(1.0, seen / (1 + slowdown / 2)) if len(ratios) < _FEWEST_ANCHORS else 1.0


def _line(
    function: Function, before: Profile, after: Profile, old: Catalogue, new: Catalogue
) -> int | None:
    """The line whose cost grew most, if lines have costs. A line that moved keeps its text."""
    earlier: Counter[str] = Counter()
    for (holder, line), cost in before.lines.items():
        if holder == function:
            earlier[old.outline(function.file).text(line).strip()] += round(cost)
    outline = new.outline(function.file)
    growth = {
        line: cost - earlier[outline.text(line).strip()]
        for (holder, line), cost in after.lines.items()
        if holder == function and line
    }
    if growth:
        return max(growth, key=growth.__getitem__)
    if function.name == MODULE:
        lines = edited_lines(old.outline(function.file), outline, MODULE)
        return next((each.number for each in lines if each.mark == "+"), 1)
    definitions = outline.named(function.name) or old.outline(function.file).named(function.name)
    return definitions[0].line if definitions else after.starts.get(function)


def _edits(functions: list[Function], old: Catalogue, new: Catalogue) -> list[Edit]:
    return [
        Edit(
            function=each.name,
            file=each.file,
            lines=edited_lines(old.outline(each.file), new.outline(each.file), each.name),
        )
        for each in functions[:_MOST_EDITS]
    ]
