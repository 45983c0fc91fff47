"""Compares query results, exactly or within a tolerance, and computes soft F1 and hashes."""

import hashlib
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import chain, repeat

Value = int | float | str | bytes | None
Row = tuple[Value, ...]
Column = tuple[Value, ...]


def results_match(gold: list[Row], predicted: list[Row], mode: str, ordered: bool) -> bool:
    """Whether the results are equal in this mode. ``ordered`` means that the gold has ORDER BY."""
    if gold == predicted:
        return True
    if mode == "bird":
        return set(gold) == set(predicted)
    if mode == "strict" or len(gold) != len(predicted) or len(gold[0]) != len(predicted[0]):
        return False
    if len(gold[0]) == 1:
        return not ordered and _same_multiset(gold, predicted)
    if ordered or len(gold) == 1:
        return _same_multiset(columns_of(gold), columns_of(predicted))
    return _same_multiset(gold, predicted) or _same_in_some_column_order(gold, predicted)


def describe_mismatch(gold: list[Row], predicted: list[Row]) -> str:
    if gold and predicted and len(gold[0]) != len(predicted[0]):
        return f"columns: {len(predicted[0])}, and the gold has {len(gold[0])}"
    if len(gold) != len(predicted):
        return f"rows: {len(predicted)}, and the gold has {len(gold)}"
    return "other values than the gold's, or another order"


def columns_of(rows: Sequence[Row]) -> list[Column]:
    return list(zip(*rows, strict=True))


def _same_multiset(first: Iterable[Row], second: Iterable[Row]) -> bool:
    # Counter's own comparison loops in Python.
    return Counter(first).items() == Counter(second).items()


def _same_in_some_column_order(gold: list[Row], predicted: list[Row]) -> bool:
    """Search for a matching column order by colour refinement, as for graph isomorphism."""
    gold_copies, predicted_copies = Counter(columns_of(gold)), Counter(columns_of(predicted))
    if sorted(gold_copies.values()) != sorted(predicted_copies.values()):
        return False
    return _search(_Coloured.by_values(gold_copies), _Coloured.by_values(predicted_copies))


class _Coloured:
    """A result's distinct columns, each with a hash (its colour) that no reordering changes. A
    collision costs time, but changes no verdict.
    """

    def __init__(self, columns: list[Column], copies: list[int], colours: list[int]) -> None:
        self.columns, self.copies, self.colours = columns, copies, colours

    @classmethod
    def by_values(cls, copies: Counter[Column]) -> "_Coloured":
        colours = [hash((count, frozenset(column))) for column, count in copies.items()]
        return cls(list(copies), list(copies.values()), colours)

    def rows_in_colour_order(self) -> list[Row]:
        order = sorted(range(len(self.columns)), key=self.colours.__getitem__)
        return columns_of(
            [self.columns[number] for number in order for _ in range(self.copies[number])]
        )

    def with_column_fixed(self, number: int) -> "_Coloured":
        colours = list(self.colours)
        colours[number] = hash((colours[number], "chosen"))
        return _Coloured(self.columns, self.copies, colours)

    def refined(self) -> "_Coloured":
        """Colour rows by their cells' columns, and columns by their cells' rows, until stable."""
        colours = self.colours
        while True:
            cells = [
                map(hash, zip(repeat(colour), column))
                for colour, column in zip(colours, self.columns, strict=True)
            ]
            row_colours = [hash(tuple(sorted(row))) for row in zip(*cells, strict=True)]
            finer = [
                hash((colour, *sorted(map(hash, zip(row_colours, column, strict=True)))))
                for colour, column in zip(colours, self.columns, strict=True)
            ]
            if len(set(finer)) <= len(set(colours)):
                return _Coloured(self.columns, self.copies, finer)
            colours = finer


def _search(gold: _Coloured, predicted: _Coloured) -> bool:
    if sorted(gold.colours) != sorted(predicted.colours):
        return False
    if _same_multiset(gold.rows_in_colour_order(), predicted.rows_in_colour_order()):
        return True
    if len(set(gold.colours)) == len(gold.colours):
        return False
    gold, predicted = gold.refined(), predicted.refined()
    if sorted(gold.colours) != sorted(predicted.colours):
        return False
    shared_colour = Counter(gold.colours).most_common(1)[0][0]
    chosen = gold.with_column_fixed(gold.colours.index(shared_colour))
    return any(
        _search(chosen, predicted.with_column_fixed(number))
        for number, colour in enumerate(predicted.colours)
        if colour == shared_colour
    )


def results_are_close(
    gold: list[Row], predicted: list[Row], mode: str, ordered: bool, tolerance: float
) -> bool:
    if not gold or not predicted or len(gold[0]) != len(predicted[0]):
        return gold == predicted
    numbers = _Numbers(gold, predicted, tolerance)
    if not results_match(numbers.bucketed(gold), numbers.bucketed(predicted), mode, ordered):
        return False
    if mode == "strict":
        return all(map(numbers.all_close, gold, predicted))
    if mode == "bird":
        return numbers.covers(gold, predicted) and numbers.covers(predicted, gold)
    if ordered:
        return numbers.pair_off(columns_of(gold), columns_of(predicted))
    return numbers.pair_off(gold, predicted) or _pair_off_in_some_column_order(
        numbers, columns_of(gold), [], columns_of(predicted)
    )


class _Numbers:
    """The numbers of two results, sorted into runs in which neighbours are within the tolerance.

    Closeness is not transitive, so neither rounding nor sorting decides it: rows must be paired.
    """

    def __init__(self, gold: list[Row], predicted: list[Row], tolerance: float) -> None:
        self._tolerance = tolerance
        self._run_start: dict[Value, Value] = {}
        values = chain.from_iterable(chain(gold, predicted))
        previous = None
        for number in sorted({value for value in values if isinstance(value, int | float)}):
            joins = previous is not None and self._within_tolerance(previous, number)
            self._run_start[number] = self._run_start[previous] if joins else number
            previous = number

    def bucketed(self, rows: list[Row]) -> list[Row]:
        return [tuple(map(self._run_start.get, row, row)) for row in rows]

    def all_close(self, first: Row, second: Row) -> bool:
        return first == second or all(map(self._close, first, second))

    def covers(self, rows: list[Row], others: list[Row]) -> bool:
        """Whether every row is close to one of the others."""
        groups = self._groups(list(set(others)))
        unmatched = list(set(rows).difference(others))
        return all(
            any(self.all_close(row, other) for other in groups[key])
            for key, row in zip(self.bucketed(unmatched), unmatched, strict=True)
        )

    def pair_off(self, rows: list[Row], others: list[Row]) -> bool:
        """Whether the rows can be paired one to one with close rows of the others."""
        groups = self._groups(others)
        return all(
            len(group) == len(groups[key]) and self._pair_off_group(group, groups[key])
            for key, group in self._groups(rows).items()
        )

    def _groups(self, rows: list[Row]) -> dict[Row, list[Row]]:
        groups = defaultdict(list)
        for key, row in zip(self.bucketed(rows), rows, strict=True):
            groups[key].append(row)
        return groups

    def _pair_off_group(self, rows: list[Row], others: list[Row]) -> bool:
        # Rows of one group differ only in numbers, so they sort, and that pairs most of them.
        rows, others = sorted(rows), sorted(others)
        owners = {n: n for n in range(len(rows)) if self.all_close(rows[n], others[n])}
        single = [number for number in range(len(rows)) if number not in owners]
        return all(self._find_partner(number, rows, others, owners) for number in single)

    def _find_partner(
        self, single: int, rows: list[Row], others: list[Row], owners: dict[int, int]
    ) -> bool:
        """Pair one more row, moving paired rows along an augmenting path."""
        reached_from: dict[int, tuple[int, int | None]] = {}
        waiting: deque[tuple[int, int | None]] = deque([(single, None)])
        while waiting:
            row, given_up = waiting.popleft()
            for number, other in enumerate(others):
                if number in reached_from or not self.all_close(rows[row], other):
                    continue
                reached_from[number] = (row, given_up)
                if number in owners:
                    waiting.append((owners[number], number))
                    continue
                free: int | None = number
                while free is not None:
                    owners[free], free = reached_from[free]
                return True
        return False

    def _close(self, first: Value, second: Value) -> bool:
        if isinstance(first, int) and isinstance(second, int):
            return first == second  # Counts and keys have no rounding error.
        if isinstance(first, int | float) and isinstance(second, int | float):
            return self._within_tolerance(first, second)
        return first == second

    def _within_tolerance(self, first: float, second: float) -> bool:
        return math.isclose(first, second, rel_tol=self._tolerance, abs_tol=self._tolerance)


def _pair_off_in_some_column_order(
    numbers: _Numbers, gold: list[Column], placed: list[Column], unplaced: list[Column]
) -> bool:
    if not unplaced:
        return True
    gold_rows = columns_of(gold[: len(placed) + 1])
    # By their text, since 1 equals 1.0 and yet only the float has a tolerance.
    distinct = {repr(column): number for number, column in enumerate(unplaced)}
    for number in distinct.values():
        tried, rest = [*placed, unplaced[number]], unplaced[:number] + unplaced[number + 1 :]
        fits = numbers.pair_off(gold_rows, columns_of(tried))
        if fits and _pair_off_in_some_column_order(numbers, gold, tried, rest):
            return True
    return False


def soft_f1(gold: list[Row], predicted: list[Row]) -> float:
    """BIRD's soft F1: distinct rows are paired by position, and their values in any order."""
    if not gold and not predicted:
        return 1.0
    gold, predicted = list(dict.fromkeys(gold)), list(dict.fromkeys(predicted))
    if not gold or not predicted:
        return 0.0
    right = wrong = 0
    for gold_row, row in zip(gold, predicted, strict=False):
        found = sum(map(set(gold_row).__contains__, row))
        missed = len(gold_row) - sum(map(set(row).__contains__, gold_row))
        right += found
        wrong += len(row) - found + missed
    # A row without a partner weighs as much as a row of the gold.
    wrong += abs(len(gold) - len(predicted)) * len(gold[0])
    return 2 * right / (2 * right + wrong)


def result_hash(rows: list[Row], mode: str, ordered: bool) -> str:
    """A hash that is equal for results that match in this mode.

    The exception is two columns that hold the same values in different rows, and change places.
    """
    texts: list[tuple[str, ...]] = [tuple(map(_as_text, row)) for row in rows]
    if mode == "bird":
        texts = sorted(set(texts))
    elif mode == "spider" and ordered:
        texts = sorted(zip(*texts, strict=True))
    elif mode == "spider":
        texts = sorted(zip(*sorted(zip(*texts, strict=True), key=sorted), strict=True))
    return text_hash(repr(texts))


def text_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _as_text(value: Value) -> str:
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)
