"""Splits graphs into subsets of given sizes, without dividing any group."""

import math
import random
from collections.abc import Hashable, Sequence
from itertools import permutations

import numpy as np

from nightbench.errors import InputError
from nightbench.formats.messages import count

_MAX_EXCHANGES = 1000


def by_groups(keys: Sequence[Hashable], fractions: Sequence[float], seed: int) -> list[list[int]]:
    """Return the positions in each subset, which gets its fraction of the groups."""
    groups = _shuffled_groups(keys, fractions, seed)
    wanted = len(groups) * np.array(fractions)
    shares = np.ones(len(fractions), int)
    for _ in range(len(groups) - len(fractions)):
        shares[np.argmax(wanted - shares)] += 1
    stops = np.cumsum(shares).tolist()
    return [_joined(groups[start:stop]) for start, stop in zip([0, *stops], stops, strict=False)]


def by_graphs(keys: Sequence[Hashable], fractions: Sequence[float], seed: int) -> list[list[int]]:
    """Return the positions in each subset, which gets about its fraction of the graphs.

    Groups are assigned in random order, since going by size would put the largest together. Then
    they are moved and swapped for as long as that brings two subsets nearer to their sizes.
    """
    groups = _shuffled_groups(keys, fractions, seed)
    subsets = [[group] for group in groups[: len(fractions)]]
    wanted = len(keys) * np.array(fractions)
    excess = [len(subset[0]) for subset in subsets] - wanted
    for group in groups[len(fractions) :]:
        emptiest = np.argmin(excess / wanted)
        subsets[emptiest].append(group)
        excess[emptiest] += len(group)
    for _ in range(_MAX_EXCHANGES):
        pairs = sorted(
            permutations(range(len(subsets)), 2), key=lambda at: -np.subtract(*excess[[*at]])
        )
        for larger, smaller in pairs:
            if moved := _exchange(
                subsets[larger], subsets[smaller], excess[larger] - excess[smaller]
            ):
                excess[larger] -= moved
                excess[smaller] += moved
                break
        else:
            break
    return list(map(_joined, subsets))


def _exchange(larger: list[list[int]], smaller: list[list[int]], gap: float) -> int:
    """Move a group, or swap two, to even out two subsets. Return the net graphs moved."""
    if gap <= 1:
        return 0
    offered = {len(group): place for place, group in enumerate(larger)}
    returned: dict[int, int | None] = {len(group): place for place, group in enumerate(smaller)}
    if len(larger) > 1:
        returned[0] = None
    passed = np.subtract.outer(list(offered), list(returned))
    row, column = np.unravel_index(np.abs(passed - gap / 2).argmin(), passed.shape)
    if not 0 < passed[row, column] < gap - 1e-6:
        return 0
    given = larger.pop(list(offered.values())[row])
    if (place := list(returned.values())[column]) is not None:
        larger.append(smaller.pop(place))
    smaller.append(given)
    return int(passed[row, column])


def _shuffled_groups(
    keys: Sequence[Hashable], fractions: Sequence[float], seed: int
) -> list[list[int]]:
    if not fractions or min(fractions) <= 0 or not math.isclose(sum(fractions), 1):
        raise InputError(
            f"the fractions are {list(fractions)}", remedy="Give positive ones that sum to 1."
        )
    members: dict[Hashable, list[int]] = {}
    for position, key in enumerate(keys):
        members.setdefault(key, []).append(position)
    if len(members) < len(fractions):
        raise InputError(
            f"{count(len(members), 'system')} cannot fill {len(fractions)} subsets",
            remedy="Ask for fewer. A group of systems counts as one.",
        )
    groups = [members[key] for key in sorted(members, key=repr)]
    random.Random(seed).shuffle(groups)
    return groups


def _joined(groups: list[list[int]]) -> list[int]:
    return sorted(position for group in groups for position in group)
