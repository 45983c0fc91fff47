import math
import random
from collections import Counter
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbench.reward.comparison import results_are_close, results_match


@st.composite
def result_pairs(draw, values, max_width, max_height):
    """A result, and a shuffled copy with perhaps a few cells changed or swapped."""
    width = draw(st.integers(1, max_width))
    values = draw(st.lists(st.sampled_from(values), min_size=2, max_size=4))
    gold = draw(st.lists(st.tuples(*[st.sampled_from(values)] * width), max_size=max_height))
    order = draw(st.permutations(range(width)))
    rows = draw(st.permutations(gold)) if draw(st.booleans()) else gold
    rows = [[row[column] for column in order] for row in rows]
    for _ in range(draw(st.integers(0, 3)) if rows else 0):
        first, second = draw(st.sampled_from(rows)), draw(st.sampled_from(rows))
        column = draw(st.integers(0, width - 1))
        if first is second:
            first[column] = draw(st.sampled_from(values))
        else:
            first[column], second[column] = second[column], first[column]
    return gold, [tuple(row) for row in rows]


def in_every_column_order(rows):
    for order in permutations(range(len(rows[0]) if rows else 0)):
        yield [tuple(row[column] for column in order) for row in rows]


@pytest.mark.slow
@settings(max_examples=600)
@given(result_pairs([0, 1, 1.0, -1, -2, None, "1", b"1"], 5, 6), st.booleans())
def test_spider_agrees_with_brute_force(pair, ordered):
    gold, predicted = pair
    collect = list if ordered else Counter
    expected = any(collect(rows) == collect(gold) for rows in in_every_column_order(predicted))
    assert results_match(gold, predicted, "spider", ordered) == expected


def test_spider_agrees_with_brute_force_where_all_columns_look_alike():
    chance = random.Random(1)
    answers = Counter()
    for _ in range(300):
        gold, predicted = (
            list(zip(*(chance.sample([0, 0, 0, 1, 1], 5) for _ in range(4)), strict=True))
            for _ in range(2)
        )
        expected = any(sorted(rows) == sorted(gold) for rows in in_every_column_order(predicted))
        assert results_match(gold, predicted, "spider", False) == expected
        answers[expected] += 1
    assert min(answers[True], answers[False]) > 10


def rings(*sizes):
    """Each row marks two neighbouring columns of a ring, so all rows and columns look alike."""
    rows, start = [], 0
    for size in sizes:
        for step in range(size):
            marked = {start + step, start + (step + 1) % size}
            rows.append(tuple(int(column in marked) for column in range(sum(sizes))))
        start += size
    return rows


@pytest.mark.timeout(120)
def test_wide_results_do_not_cost_factorial_time():
    order = random.Random(1).sample(range(24), 24)
    shuffled = [tuple(row[column] for column in order) for row in rings(24)]
    assert results_match(rings(24), shuffled, "spider", False)
    assert not results_match(rings(24), rings(12, 12), "spider", False)
    assert not results_match(
        [(0,) * 500, (1,) * 500], [(0,) * 499 + (1,), (1,) * 499 + (0,)], "spider", False
    )


@pytest.mark.parametrize(
    ("predicted", "modes"),
    [
        ([(1, "a"), (2, "b")], {"spider", "bird", "strict"}),
        ([(2.0, "b"), (1, "a")], {"spider", "bird"}),
        ([("a", 1), ("b", 2)], {"spider"}),
        ([(1, "a"), (2, "b"), (2, "b")], {"bird"}),
        ([(1, "b"), (2, "a")], set()),
        ([(1,), (2,)], set()),
        ([], set()),
    ],
)
def test_modes(predicted, modes):
    gold = [(1, "a"), (2, "b")]
    matching = {m for m in ["spider", "bird", "strict"] if results_match(gold, predicted, m, False)}
    assert matching == modes


def close(first, second):
    def same(a, b):
        inexact = {type(a), type(b)} in ({float}, {int, float})
        return math.isclose(a, b, rel_tol=0.1, abs_tol=0.1) if inexact else a == b

    return all(map(same, first, second))


@pytest.mark.slow
@settings(max_examples=400)
@given(result_pairs([1, 1.0, 1.08, 1.16, 1.24, 20, 21, None], 3, 4), st.booleans())
def test_tolerance_agrees_with_brute_force(pair, ordered):
    gold, predicted = pair
    expected = {
        "strict": all(map(close, gold, predicted)),
        "bird": all(any(close(a, b) for b in predicted) for a in gold)
        and all(any(close(a, b) for a in gold) for b in predicted),
        "spider": any(
            all(map(close, gold, rows))
            for columns in in_every_column_order(predicted)
            for rows in ([columns] if ordered else permutations(columns))
        ),
    }
    assert {m: results_are_close(gold, predicted, m, ordered, 0.1) for m in expected} == expected


def test_tolerance_pairs_rows_that_sorting_would_not():
    gold, predicted = [(1.0, 1.0), (1.08, 1.16)], [(1.0, 1.24), (1.08, 0.95), (0, 0)]
    assert results_are_close([*gold, (0, 0)], predicted, "spider", False, 0.1)
