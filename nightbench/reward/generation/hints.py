"""Reads from a gold query which values and table sizes would put its conditions to the test."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import sqlglot
from sqlglot import exp

from nightbench.reward.comparison import Value
from nightbench.reward.execution.connection import StatementError
from nightbench.reward.generation.conditions import Condition
from nightbench.reward.generation.schema import Column, Query, Schema, Table, storable, text_literal
from nightbench.reward.generation.values import Constant, Domain, Pattern, as_number
from nightbench.reward.statements import quoted_name, tokens

MAX_COUNT = 500
"""The largest number of rows that a condition on a count, or a LIMIT, is tested with."""
_SEARCHED_ROWS, _FOUND_VALUES = 100_000, 3

# sqlglot logs a warning for each statement that it cannot parse, which is an expected case here.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


@dataclass
class Hints:
    columns: list[Column]
    """The columns that the gold reads."""
    constants: dict[Column, list[Constant]] = field(default_factory=lambda: defaultdict(list))
    """What the gold compares each column with."""
    examples: dict[Column, list[Value]] = field(default_factory=lambda: defaultdict(list))
    """Values from the data that meet its conditions."""
    pairs: list[tuple[Column, Column]] = field(default_factory=list)
    """The columns that it compares with each other."""
    counts: list[int] = field(default_factory=list)
    """The numbers of rows at which its result changes."""


def read_hints(
    gold: str, schema: Schema, columns: list[Column], views: list[str], query: Query
) -> Hints:
    """Return the hints of the gold and of the statements that create the views that it reads."""
    hints, trees = Hints(columns), []
    for sql in [gold, *views]:
        try:
            tree = sqlglot.parse_one(sql, read="sqlite")
        except (sqlglot.errors.SqlglotError, RecursionError):
            tree = None
        if tree is None or isinstance(tree, exp.Command):
            _add_from_tokens(hints, sql)
        else:
            trees.append(tree)
    _Reader([node for tree in trees for node in tree.walk()], schema, hints, query).read()
    hints.counts = [count for count in hints.counts if 0 < count <= MAX_COUNT]
    return hints


def values_to_test(
    conditions: list[Condition], tables: list[Table], query: Query
) -> dict[Column, list[Value]]:
    """Return the values at which a prediction's conditions could lose or gain a row.

    They are values that the data has, or numbers and dates within its range. Any other could fail
    a right query, such as one with ``lower(name) = 'ann'`` or a needless ``age > 0``.
    """
    found: dict[Column, list[Value]] = defaultdict(list)
    for name, text, is_range in conditions:
        for column in filter(None, (table.column(name) for table in tables)):
            quoted, operator = quoted_name(column.name), "LIKE" if "%" in text else "="
            found[column] += _values_where(
                f"{quoted} {operator} {text_literal(text)}", column, query
            )
            found[column] += Domain(column).within_range(text)[: None if is_range else 1]
    return {column: list(dict.fromkeys(values)) for column, values in found.items() if values}


def _values_where(condition: str, column: Column, query: Query) -> list[Value]:
    """Return a few values from the data that meet a condition."""
    name, table = quoted_name(column.name), quoted_name(column.table.name)
    try:
        found = query(
            f"SELECT DISTINCT {name} FROM (SELECT {name} FROM {table} LIMIT {_SEARCHED_ROWS})"
            f" WHERE {condition} LIMIT {_FOUND_VALUES}"
        )
    except StatementError:
        return []
    return [storable(value) for (value,) in found]


def _add_from_tokens(hints: Hints, sql: str) -> None:
    """Without a parse tree, give each constant to every column that could hold it."""
    for token in tokens(sql):
        if isinstance(number := as_number(token), int):
            hints.counts.append(number)
        if number is not None:
            _add_to_any_column(hints, number)
        elif token[0] in "'\"":
            text = token[1:-1].replace(token[0] * 2, token[0])
            _add_to_any_column(hints, Pattern(text) if "%" in text else text)


def _add_to_any_column(hints: Hints, constant: Constant) -> None:
    for column in hints.columns:
        if Domain(column).accepts(constant):
            hints.constants[column].append(constant)


class _Reader:
    """Collects hints from parse trees. A name that could mean several columns means them all."""

    def __init__(self, nodes: list[exp.Expr], schema: Schema, hints: Hints, query: Query) -> None:
        self._nodes, self._hints, self._query = nodes, hints, query
        self._aliases = {
            node.alias.lower(): node.this for node in nodes if isinstance(node, exp.Alias)
        }
        self._tables = defaultdict(list)
        for node in nodes:
            if isinstance(node, exp.Table) and (table := schema.tables.get(node.name.lower())):
                self._tables[node.alias_or_name.lower()].append(table)

    def read(self) -> None:
        for node in self._nodes:
            if isinstance(node, exp.Predicate):
                self._read_condition(node)
            elif isinstance(node, exp.Intersect | exp.Except | exp.Union):
                for left, right in zip(node.left.selects, node.right.selects, strict=False):
                    self._pair(left, right)
            elif isinstance(node, exp.Limit | exp.Offset):
                self._hints.counts += self._whole_numbers(node)

    def _read_condition(self, node: exp.Expr) -> None:
        other = node.args.get("query") or node.args.get("expression")
        if isinstance(other, exp.Subquery) and other.selects:
            other = other.selects[0]
        if other and node.this:
            self._pair(node.this, other)
        parts = list(self._parts(node))
        if any(isinstance(part, exp.Count | exp.Window) for part in parts):
            self._hints.counts += self._whole_numbers(node)
            return
        columns = self._columns(node)
        constants = list(self._constants(node))
        if len(columns) > 1 and any(isinstance(constant, int | float) for constant in constants):
            constants += [0, 1]  # A sum or a product then reaches the constant exactly.
        for constant in constants:
            for column in columns:
                self._hints.constants[column].append(constant)
            if not columns:
                _add_to_any_column(self._hints, constant)
        if len(columns) == 1 and any(isinstance(part, exp.Func | exp.Like) for part in parts):
            self._search_data(node, columns[0])

    def _search_data(self, condition: exp.Expr, column: Column) -> None:
        """Add values from the data that meet a condition which no constant meets by itself."""
        if condition.find(exp.Select, exp.AggFunc):
            return
        condition = condition.copy()
        for node in condition.find_all(exp.Column):
            node.set("table", None)
        self._hints.examples[column] += _values_where(condition.sql("sqlite"), column, self._query)

    def _pair(self, left: exp.Expr, right: exp.Expr) -> None:
        self._hints.pairs += [
            (first, second)
            for first in self._columns(left)
            for second in self._columns(right)
            if first is not second
        ]

    def _parts(self, node: exp.Expr, depth: int = 3) -> Iterator[exp.Expr]:
        """Yield the parts of an expression, of the aliases in it and of its subqueries' results."""
        for part in node.walk(prune=lambda part: isinstance(part, exp.Query)):
            yield part
            if isinstance(part, exp.Query) and depth:
                for result in part.selects:
                    yield from self._parts(result, depth - 1)
            elif isinstance(part, exp.Column) and part.name.lower() in self._aliases and depth:
                yield from self._parts(self._aliases[part.name.lower()], depth - 1)

    def _columns(self, node: exp.Expr) -> list[Column]:
        names = (part for part in self._parts(node) if isinstance(part, exp.Column))
        return list(dict.fromkeys(column for name in names for column in self._resolve(name)))

    def _resolve(self, node: exp.Column) -> list[Column]:
        named = [one for one in self._hints.columns if one.name.lower() == node.name.lower()]
        tables = self._tables.get(node.table.lower(), [])
        return [column for column in named if column.table in tables] or named

    def _constants(self, condition: exp.Expr) -> Iterator[Constant]:
        # A function's arguments, such as the format of a date, are not compared with anything.
        for node in condition.walk(prune=lambda part: isinstance(part, exp.Query | exp.Func)):
            if isinstance(node, exp.Null):
                yield None
            elif isinstance(node, exp.Literal) and not node.is_string:
                if (number := as_number(node.name)) is not None:
                    yield -number if isinstance(node.parent, exp.Neg) else number
            elif isinstance(node, exp.Literal) or self._is_quoted_text(node):
                if isinstance(condition, exp.Glob):
                    yield Pattern(node.name.replace("*", "%").replace("?", "_"))
                else:
                    yield Pattern(node.name) if isinstance(condition, exp.Like) else node.name

    def _is_quoted_text(self, node: exp.Expr) -> bool:
        """True for a double-quoted name that no column has. SQLite reads such a name as text."""
        if not isinstance(node, exp.Column) or node.table or not node.this.args.get("quoted"):
            return False
        return not self._resolve(node) and node.name.lower() not in self._aliases

    def _whole_numbers(self, node: exp.Expr) -> list[int]:
        numbers = map(as_number, self._constants(node))
        return [int(number) for number in numbers if number is not None]
