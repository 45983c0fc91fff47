"""Tells counts from values that were log-transformed or normalized already.

Whole numbers are counts. So are most fractional values of alevin and kallisto, which split only
the reads that fit several genes, and leave the other counts whole.
"""

from collections import Counter
from typing import Literal

import numpy as np

from nightbench.cells.matrices import Array
from nightbench.errors import InputError

Kind = Literal["counts", "logarithms", "multiples", "scaled"]
Tally = Counter[Kind]
"""The number of values of each kind, in the blocks of a matrix that have fractions."""

# The base-2 logarithm of counts per million stays below this.
_LARGEST_LOGARITHM = 20
# These are shares of the values above 1. In log2(1 + count), up to about a quarter are whole.
_WHOLE_IN_SMALL_COUNTS = 1 / 3
_WHOLE_IN_LARGE_COUNTS = 0.02
_EQUAL_TOTALS = 1e-3
_MULTIPLE_TOLERANCE = 0.01
_MULTIPLES_IN_NORMALIZED = 0.9
_ASSUME_COUNTS = "--assume-counts, or assume_counts in [cells]"


def kind_of(values: Array, offsets: Array | None = None) -> Kind:
    """Return what these finite values seem to be. ``offsets`` are the bounds of their cells."""
    is_whole, is_above_one = values == np.floor(values), values > 1
    if is_whole.all():
        return "counts"
    whole_share = is_whole[is_above_one].mean() if is_above_one.any() else 0.0
    is_small = values.max() <= _LARGEST_LOGARITHM
    if whole_share >= (_WHOLE_IN_SMALL_COUNTS if is_small else _WHOLE_IN_LARGE_COUNTS):
        return "counts"
    if offsets is not None and _are_multiples(values, offsets):
        return "multiples"
    return "logarithms" if is_small else "scaled"


def _are_multiples(values: Array, offsets: Array) -> bool:
    """Return whether each cell's values are multiples of its smallest, as scaled counts are.

    That shows normalization even if the totals differ, as after size factors or a choice of genes.
    """
    cells = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    values = values[: len(cells)]
    cells, values = cells[values > 0], values[values > 0]
    smallest = np.full(len(offsets), np.inf)
    np.minimum.at(smallest, cells, values.astype(np.float64))
    ratios = values / smallest[cells]
    ratios = ratios[ratios > 1]
    is_multiple = (ratios > 1.5) & (abs(ratios - ratios.round()) <= _MULTIPLE_TOLERANCE)
    return bool(is_multiple.sum() > _MULTIPLES_IN_NORMALIZED * len(ratios))


def check_counts(tally: Tally, cell_totals: Array, source: str, hint: str) -> list[str]:
    """Refuse values that are no counts, and return a warning if they may not be.

    ``hint`` names the input's other matrices that hold counts.
    """
    kind = max(sorted(tally), key=tally.__getitem__, default="counts")
    if kind == "counts":
        return []
    totals = cell_totals[cell_totals > 0]
    if len(totals) > 1 and np.ptp(totals) <= _EQUAL_TOTALS * totals.max():
        problem = "normalized: they are not whole, and every cell has the same total"
    elif kind == "multiples":
        problem = "normalized: they are not whole, and each cell's are multiples of one number"
    elif kind == "logarithms":
        problem = f"log-transformed: few are whole, and they stay below {_LARGEST_LOGARITHM}"
    else:
        warning = (
            "Almost no value is whole. They were taken as counts, which is right after a "
            f"correction for ambient RNA, but wrong if they are normalized. {hint}"
        )
        return [warning.strip()]
    raise InputError(
        f"the recipe needs raw counts, but the values look {problem}",
        path=source,
        remedy=f"{hint or 'Give the raw counts.'} "
        f"To process these values all the same, give {_ASSUME_COUNTS}.",
    )
