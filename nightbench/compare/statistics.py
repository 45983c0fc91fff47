"""Estimates a ratio from values that were measured in pairs, and says when to look at them."""

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache

from nightbench.model import Interval

ERROR_RATE = 0.01
"""The chance that the true ratio of one series lies beyond one end of its interval."""
FALSE_ALARM_RATE = 0.05
"""The chance that any unchanged series is reported as slower, for a whole comparison."""

_TRIMMED_SHARE = 0.2
_FEWEST_TO_TRIM = 8


def estimate_change(
    base: Sequence[float], head: Sequence[float], error_rate: float = ERROR_RATE
) -> Interval:
    """Return the trimmed mean of the pairs' log ratios, with Tukey and McLaughlin's interval.

    Pairing cancels a machine's drift, and trimming drops the rounds that something disturbed.
    Zero and negative values have no ratio, so relative differences are used for them.
    """
    pairs = list(zip(base, head, strict=True))
    if min(*base, *head) > 0:
        changes = sorted(math.log(after) - math.log(before) for before, after in pairs)
    else:
        scale = max(abs(value) for value in (*base, *head)) or 1.0
        changes = sorted(after / scale - before / scale for before, after in pairs)
    count = len(changes)
    cut = int(_TRIMMED_SHARE * count) if count >= _FEWEST_TO_TRIM else 0
    kept = changes[cut : count - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    variance = statistics.variance(winsorized) * (count - 1) / (len(kept) * (len(kept) - 1))
    margin = t_quantile(error_rate, len(kept) - 1) * math.sqrt(variance)
    estimate = statistics.fmean(kept)
    return Interval(estimate, estimate - margin, estimate + margin)


def is_time_to_look(rounds: int, first: int) -> bool:
    """True after even numbers of rounds, when each side has started first as often as the other."""
    due = first
    while due < rounds:
        due += 2 * math.ceil(due / 10)
    return due == rounds


def false_alarm_share(look: int, is_last: bool) -> float:
    """Return the share of ``FALSE_ALARM_RATE`` that a series may spend at its nth look.

    The shares add up to 1 however long measuring goes on, so looking often finds nothing by luck.
    """
    left = 1 - 0.7 * (look - 1) / (look + 3)
    return left if is_last else 0.7 * 4 / ((look + 3) * (look + 4))


@lru_cache(maxsize=4096)
def t_quantile(tail: float, freedom: int) -> float:
    """Return the value that Student's t exceeds with the chance ``tail``.

    SciPy has this too, and would triple the size of the gate's installation.
    """
    low, high = 0.0, math.pi / 2
    for _ in range(52):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(angle, freedom) < 1 - 2 * tail else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """Return the chance that |t| is under sqrt(freedom) * tan(angle), by its finite series."""
    is_odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine if is_odd else 1.0, 0.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if is_odd else total
