"""Rewrites a gold query in small ways, to learn what a generated database can tell apart.

The rewrites work on tokens, so they keep the rest of the text exactly, and need no parse tree.
A rewrite that SQLite rejects is simply not used.
"""

import re
from collections.abc import Iterator

from nightbench.reward.comparison import Value
from nightbench.reward.generation.schema import Column, text_literal
from nightbench.reward.statements import quoted_name, tokens

MAX_MUTANTS = 150
_OTHER_COLUMNS = 2
_REPLACEMENTS = {
    "=": ["<=", ">=", "<>"],
    "==": ["<=", ">=", "<>"],
    "<>": ["<", ">", "IS NOT"],
    "!=": ["<", ">", "IS NOT"],
    "<": ["<=", "<>", ">"],
    ">": [">=", "<>", "<"],
    "<=": ["<", "=", ">="],
    ">=": [">", "=", "<="],
    "+": ["-"],
    "-": ["+"],
    "/": ["* 1.0 /"],
    "and": ["OR", "OR 0 AND"],
    "or": ["AND", "OR 0 AND"],
    "where": ["WHERE 1 OR"],
    "having": ["HAVING 1 OR"],
    "not": [""],
    "distinct": [""],
    "all": [""],
    "by": ["BY NULL +"],
    "asc": ["DESC"],
    "desc": ["ASC"],
    "limit": ["DESC LIMIT", "LIMIT 1 +"],
    "join": ["LEFT JOIN"],
    "inner": ["LEFT"],
    "left": [""],
    "union": ["INTERSECT", "EXCEPT"],
    "intersect": ["UNION", "EXCEPT"],
    "except": ["UNION", "INTERSECT"],
    "min": ["max", "avg"],
    "max": ["min", "avg", "sum"],
    "avg": ["max", "min", "sum"],
    "sum": ["max", "avg", "count"],
    "count": ["sum", "0 < count"],
}
_AGGREGATES = ("count", "sum", "avg")
_EXTREME = re.compile(r"(?<![<>!])(?:=|\bin) \( select (?:min|max) \(")


def mutants(gold: str, columns: list[Column]) -> dict[str, bool]:
    """Return queries that differ from the gold by one likely mistake, and if each is surely wrong.

    Another column, another kind of join, or ``count(DISTINCT ...)`` may be right on this data.
    """
    words = tokens(gold)
    changes = [(at, new, _is_wrong(words, at)) for at, new in _token_changes(words)]
    changes += [(at, new, False) for at, new in _column_changes(words, columns)]
    return {
        " ".join([*words[:at], new, *words[at + 1 :]]): is_wrong
        for at, new, is_wrong in changes[:MAX_MUTANTS]
    }


def _is_wrong(words: list[str], at: int) -> bool:
    return words[at].lower() not in ("join", "inner", "all") and words[at - 1].lower() != "count"


def _token_changes(words: list[str]) -> Iterator[tuple[int, str]]:
    for at, word in enumerate(words):
        replacements = _REPLACEMENTS.get(word.lower(), [])
        if word.isascii() and word.isdecimal():
            replacements = [f"({word} + 1)", f"({word} - 1)"]
        elif word == "(" and words[at - 1].lower() in _AGGREGATES:
            replacements = ["(DISTINCT"]
        elif word[0] in "'\"" and words[at - 1].lower() == "like":
            quote, bare = word[0], word[1:-1].strip("%")
            replacements = [quote + text + quote for text in (f"{bare}%", f"%{bare}", f"%{bare}%")]
        elif word[0] in "'\"" and words[at - 1] in ("(", ","):
            replacements = ["NULL"]
        yield from ((at, new) for new in replacements)


def _column_changes(words: list[str], columns: list[Column]) -> Iterator[tuple[int, str]]:
    """Replace a column by the columns of its table that have most values in common with it."""
    for column in columns:
        values = set(column.values)
        others = [other for other in column.table.columns if other is not column]
        others.sort(key=lambda other: -len(values.intersection(other.values)))
        for at, word in enumerate(words):
            if word.strip('"`[]').lower() == column.name.lower():
                yield from ((at, quoted_name(other.name)) for other in others[:_OTHER_COLUMNS])


def without_values(gold: str, values: dict[Column, list[Value]]) -> list[str]:
    """Return queries in which one of the gold's tables or views lacks the rows with one value."""
    words = tokens(gold)
    conditions = [
        f"source.{quoted_name(column.name)} IS NOT {literal}"
        for column, listed in values.items()
        for literal in (text_literal(one) if isinstance(one, str) else str(one) for one in listed)
        if "\0" not in literal
    ]
    rewrites = []
    for at, word in enumerate(words):
        if words[at - 1].lower() in ("from", "join", ",") and word != "(":
            for condition in conditions:
                source = f"(SELECT * FROM {word} AS source WHERE {condition})"
                # The subquery needs the table's name, unless an alias follows.
                for new in (source, f"{source} AS {word}"):
                    rewrites.append(" ".join([*words[:at], new, *words[at + 1 :]]))
    return rewrites


def with_ties_broken(gold: str, width: int) -> list[str]:
    """Return the gold with the ties of each ORDER BY broken one way, and then the other way.

    The second also puts NULL last before a LIMIT, since ``min`` would pass over it.
    """
    words = tokens(gold)
    ends = dict(_order_by_ends(words))
    if not ends:
        return []
    rewrites = []
    for direction in ("ASC", "DESC"):
        changed = [*words, ""]
        for at, depth in ends.items():
            keys = [f"{number + 1} {direction}" for number in range(1 if depth else width)]
            has_nulls = words[at - 2].lower() == "nulls"
            moves_nulls = direction == "DESC" and changed[at].lower() == "limit" and not has_nulls
            changed[at] = f"{'NULLS LAST' if moves_nulls else ''}, {', '.join(keys)} {changed[at]}"
        rewrites.append(" ".join(changed))
    return rewrites


def with_ties_kept(gold: str) -> list[str]:
    """Return the gold with ``rank`` for ``row_number``, which differs only where rows tie."""
    words = tokens(gold)
    changed = ["rank" if word.lower() == "row_number" else word for word in words]
    return [" ".join(changed)] if changed != words else []


def _order_by_ends(words: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the position after each query's ORDER BY clause, and its depth in parentheses."""
    clauses = [""]
    for at, word in enumerate([*map(str.lower, words), ")"]):
        if word in (")", "limit") and clauses[-1] == "order":
            yield at, len(clauses) - 1
        if word == "(":
            clauses.append("")
        elif word == ")":
            clauses.pop()
        # The ORDER BY of a window or an aggregate has no SELECT before it.
        elif word in ("select", "limit") or (word == "order" and clauses[-1] == "select"):
            clauses[-1] = word


def is_ordered(gold: str) -> bool:
    """Whether the outermost query has ORDER BY."""
    return any(depth == 0 for _, depth in _order_by_ends(tokens(gold)))


def is_distinct(gold: str) -> bool:
    """Whether the outermost query is a SELECT DISTINCT."""
    depth, previous = 0, ""
    for word in map(str.lower, tokens(gold)):
        depth += (word == "(") - (word == ")")
        if depth == 0 and previous == "select":
            return word == "distinct"
        previous = word
    return False


def finds_extreme(gold: str) -> bool:
    """Whether the gold picks rows by ``= (SELECT max(...))``, which others do with LIMIT 1."""
    return _EXTREME.search(" ".join(tokens(gold)).lower()) is not None
