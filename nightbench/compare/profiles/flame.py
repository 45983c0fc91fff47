"""Unfolds two call graphs into one tree, for a differential flame graph.

A profile knows what each call cost, but not the whole stack above it. So a function that has
several callers is taken to divide its time alike under each.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from nightbench.compare.profiles.catalogue import Function
from nightbench.compare.profiles.profile import Profile
from nightbench.explanations import Frame

_NARROWEST = 0.005
_DEEPEST = 40
_MOST_FRAMES = 400
_LONGEST_NAME = 200

Widths = tuple[float, float]


def flame_graph(before: Profile, after: Profile) -> list[Frame]:
    sides = (before, after)
    whole = max(before.whole, after.whole)
    callees = defaultdict(set)
    for caller, callee in before.edges.keys() | after.edges.keys():
        callees[caller].add(callee)

    def below(caller: Function, widths: Widths) -> dict[Function, Widths]:
        parts = []
        for side, width in zip(sides, widths, strict=True):
            costs = {each: side.edges.get((caller, each), 0.0) for each in callees[caller]}
            # A recursion counts some calls twice.
            room = max(side.inclusive(caller), side.own.get(caller, 0.0) + sum(costs.values()))
            parts.append({each: width * cost / (room or 1) for each, cost in costs.items()})
        return {each: (parts[0][each], parts[1][each]) for each in callees[caller]}

    def unfold(level: dict[Function, Widths], stack: tuple[Function, ...]) -> Iterator[Frame]:
        for function, (a, b) in sorted(level.items(), key=lambda item: (-item[1][1], item[0])):
            if b > _NARROWEST * whole and function not in stack and len(stack) < _DEEPEST:
                yield Frame(
                    depth=len(stack),
                    function=function.name[:_LONGEST_NAME],
                    file=function.file,
                    a=round(a / whole, 4),
                    b=round(b / whole, 4),
                )
                yield from unfold(below(function, (a, b)), (*stack, function))

    first, second = _roots(before), _roots(after)
    roots = {function: (first.get(function, 0.0), cost) for function, cost in second.items()}
    return list(islice(unfold(roots, ()), _MOST_FRAMES))


def _roots(profile: Profile) -> dict[Function, float]:
    """What each function cost when nothing that we know of had called it."""
    uncalled = {each: profile.inclusive(each) for each in (*profile.total, *profile.own)}
    for (_, callee), cost in profile.edges.items():
        uncalled[callee] = uncalled.get(callee, 0.0) - cost
    return {function: cost for function, cost in uncalled.items() if cost > 0}
