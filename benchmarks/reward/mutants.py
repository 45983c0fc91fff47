"""Makes mutants of a gold query: queries with one mistake.

The scorer has mutants of its own, by which it chooses databases. These share no code with those,
but most kinds are in both. The scorer has no mutant with other text or a dropped join, and its
other columns are not these. From a prediction's constants it makes some like the added conditions.
"""

from collections.abc import Iterator
from random import Random

import sqlglot
from sqlglot import exp

_BOUNDARIES = {exp.GT: exp.GTE, exp.GTE: exp.GT, exp.LT: exp.LTE, exp.LTE: exp.LT}
_OPERATORS = {
    exp.EQ: [exp.NEQ, exp.GTE, exp.LTE],
    exp.NEQ: [exp.EQ, exp.GT, exp.LT],
    exp.GT: [exp.LT, exp.EQ, exp.NEQ],
    exp.GTE: [exp.LTE, exp.EQ],
    exp.LT: [exp.GT, exp.EQ, exp.NEQ],
    exp.LTE: [exp.GTE, exp.EQ],
}
_AGGREGATES = {
    exp.Min: [exp.Max, exp.Avg],
    exp.Max: [exp.Min, exp.Avg],
    exp.Avg: [exp.Sum, exp.Max],
    exp.Sum: [exp.Avg, exp.Max, exp.Count],
}
_SET_OPERATIONS = (exp.Union, exp.Intersect, exp.Except)

Data = dict[str, dict[str, list]]
"""The distinct values of each column of each table, with names in lower case."""
Change = tuple[str, exp.Expr | None]
"""A kind of mistake, and what replaces a node."""


def mutants(gold: str, data: Data) -> dict[str, str]:
    """Return the kind of each mutant, by its SQL."""
    tree, random = sqlglot.parse_one(gold, read="sqlite"), Random(gold)
    tables = [data[node.name.lower()] for node in tree.find_all(exp.Table)]
    found = {}
    for position, node in enumerate(tree.walk()):
        for kind, new in [
            *_swaps(node),
            *_changes(node),
            *_changes_from_data(node, tables, random),
        ]:
            changed = tree.copy()
            if position:
                list(changed.walk())[position].replace(new)
            found[
                (changed if position else new).sql(
                    "sqlite", unsupported_level=sqlglot.ErrorLevel.IGNORE
                )
            ] = kind
    return found


def _swaps(node: exp.Expr) -> Iterator[Change]:
    kind = type(node)
    if kind in _BOUNDARIES:
        yield "boundary", _as(_BOUNDARIES[kind], node)
    if kind in _OPERATORS and not isinstance(node.parent, exp.Join):
        yield from (("operator", _as(other, node)) for other in _OPERATORS[kind])
    if kind in _AGGREGATES:
        yield from (("aggregate", other(this=node.this.copy())) for other in _AGGREGATES[kind])


def _changes(node: exp.Expr) -> Iterator[Change]:
    kind = type(node)
    if kind in (exp.And, exp.Or):
        yield "AND and OR", _as(exp.Or if kind is exp.And else exp.And, node)
        yield from (("dropped condition", side.copy()) for side in (node.left, node.right))
    elif kind in (exp.Where, exp.Having):
        yield "dropped condition", None
    elif kind is exp.Not:
        yield "operator", node.this.copy()
    elif kind in (exp.Group, exp.Order, exp.Limit):
        yield "dropped clause", None
    elif kind is exp.Distinct:
        yield "DISTINCT", node.expressions[0].copy() if node.expressions else None
    elif kind is exp.Ordered:
        descending = not node.args.get("desc")
        yield (
            "order",
            exp.Ordered(this=node.this.copy(), desc=descending, nulls_first=not descending),
        )
    elif kind is exp.Join:
        yield "outer join", exp.Join(**node.copy().args | {"side": "LEFT"})
        yield "dropped join", None
    elif kind in _SET_OPERATIONS:
        yield from (
            ("set operation", _as(other, node)) for other in _SET_OPERATIONS if other != kind
        )
        yield "dropped clause", node.left.copy()
    elif kind is exp.Literal and node.is_int:
        yield from (("number", exp.Literal.number(int(node.name) + step)) for step in (-1, 1))
    elif kind is exp.Literal and "%" in node.name:
        yield from (
            ("pattern", exp.Literal.string(text)) for text in (node.name[1:], node.name[:-1])
        )


def _changes_from_data(node: exp.Expr, tables: list[dict], random: Random) -> Iterator[Change]:
    column = node.this if isinstance(node, exp.EQ) else node
    name = column.name.lower() if isinstance(column, exp.Column) else None
    table = next((table for table in tables if name in table), {})
    if table and node is column and (others := [other for other in table if other != name]):
        yield "column", exp.column(random.choice(others), column.table, quoted=True)
    elif table and isinstance(node, exp.EQ) and not isinstance(node.parent, exp.Join):
        if texts := [v for v in table[name] if isinstance(v, str) and v != node.right.name]:
            yield "other text", column.eq(random.choice(texts))
    elif isinstance(node, exp.Where):
        # A filter that the question does not ask for: it leaves out one value of some column.
        name, values = random.choice(list(tables[0].items()))
        if values:
            added = exp.column(name, quoted=True).neq(random.choice(values))
            yield "added condition", exp.Where(this=exp.and_(node.this, added))


def _as(kind: type[exp.Expr], node: exp.Expr) -> exp.Expr:
    return kind(**node.copy().args)
