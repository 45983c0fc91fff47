"""Works out what all draws for one gold share: the tables to fill, and the rules to keep."""

from collections import defaultdict
from functools import cache

from nightbench.reward.comparison import Value
from nightbench.reward.generation.hints import Hints
from nightbench.reward.generation.schema import (
    Column,
    ForeignKey,
    Schema,
    Table,
    are_unique_together,
    determines,
    may_refer_to,
    share_among,
)
from nightbench.reward.generation.values import Domain

MAX_FILLED_TABLES = 30
"""In a larger schema, the tables that are furthest from those of the gold stay empty."""


class Plan:
    def __init__(self, schema: Schema, tables: list[Table], hints: Hints) -> None:
        self.hints = hints
        self.gold_tables = tables
        self.domain = cache(Domain)
        self.foreign_keys = {table: list(table.foreign_keys) for table in schema.tables.values()}
        self.targets: dict[Column, list[Value]] = defaultdict(list, hints.examples)
        """The values at and beside the gold's constants. The closest are listed twice."""
        for column, constants in hints.constants.items():
            for constant in constants:
                closest, *beside = self.domain(column).around(constant)
                self.targets[column] += [closest, closest, *beside]
        for first, second in hints.pairs:
            self._connect(first, second)
        self.needed = self._with_parents(tables)
        """The tables that the gold reads or that those refer to, parents first."""
        self._pass_to_parents(self.targets)
        nearest = self._by_distance(list(schema.tables.values()))[:MAX_FILLED_TABLES]
        self.others = [table for table in self._with_parents(nearest) if table not in self.needed]
        self.unique_sets = cache(self._unique_sets)
        self.dependencies = cache(self._dependencies)
        self.covers_parent = cache(_covers_parent)
        self.has_orphans = cache(_has_orphans)
        linked = [key.columns[0] for table in tables for key in self.foreign_keys[table]]
        keys = {key.targets for table in tables for key in self.foreign_keys[table]}
        self.names = [column for column in hints.columns if column.is_name and column not in linked]
        """The columns that a right query may take to identify a row, as GROUP BY name does."""
        self.relaxable = [
            one for one in dict.fromkeys(hints.columns + linked) if (one,) not in keys
        ]
        """The columns whose undeclared rules may hide a part of the gold."""
        self.codes = {table: self._codes(table) for table in self.needed + self.others}

    def add_targets(self, values: dict[Column, list[Value]]) -> None:
        """Draw these values too, about as often as a column's other targets."""
        added = defaultdict(list, {column: list(listed) for column, listed in values.items()})
        self._pass_to_parents(added)
        for column, listed in added.items():
            if listed:
                self.targets[column] += listed * max(1, len(self.targets[column]) // len(listed))

    def _pass_to_parents(self, targets: dict[Column, list[Value]]) -> None:
        for table in reversed(self.needed):
            for key in self.foreign_keys[table]:
                for column, target in zip(key.columns, key.targets, strict=True):
                    targets[target] += targets[column]

    def _connect(self, first: Column, second: Column) -> None:
        """See to it that two columns which the gold compares have values in common."""
        if self._root(first) is self._root(second):
            return
        for column, key in ((first, second), (second, first)):
            is_free = self._root(column) is column and not column.is_key
            if is_free and may_refer_to(column, key):
                self.foreign_keys[column.table].append(ForeignKey((column,), (key,)))
                return
        shared = self.domain(first).values[:2] + self.domain(second).values[:1]
        self.targets[first] += shared
        self.targets[second] += shared

    def _root(self, column: Column) -> Column:
        """Follow foreign keys to the column that this one's values come from."""
        seen = []
        while column not in seen:
            seen.append(column)
            for key in self.foreign_keys[column.table]:
                if seen[-1] in key.columns:
                    column = key.targets[key.columns.index(seen[-1])]
        return column

    def _with_parents(self, tables: list[Table]) -> list[Table]:
        ordered: list[Table] = []
        seen = set()

        def add(table: Table) -> None:
            if table not in seen:
                seen.add(table)
                for key in self.foreign_keys[table]:
                    add(key.parent)
                ordered.append(table)

        for table in tables:
            add(table)
        return ordered

    def _by_distance(self, tables: list[Table]) -> list[Table]:
        children = defaultdict(list)
        for table in tables:
            for key in self.foreign_keys[table]:
                children[key.parent].append(table)
        reached = list(self.needed)
        for table in reached:
            reached += [child for child in dict.fromkeys(children[table]) if child not in reached]
        return list(dict.fromkeys([*reached, *tables]))

    def _codes(self, table: Table) -> list[tuple[Column, Column]]:
        """Return a name that the gold looks for, with the text key that stands for it.

        That 'Aruba' has the code 'ABW' is a fact that a right query may use. A number is not.
        """
        linked = {column for key in self.foreign_keys[table] for column in key.columns}
        names = [
            one for one in table.columns if one in self.names and self.hints.constants.get(one)
        ]
        return [
            (name, code)
            for name in names[:1]
            for code in table.columns
            if code.is_key and code.is_name and code not in linked and not self.targets[code]
            if name.is_unique and not self.domain(code).is_numeric
        ]

    def _unique_sets(self, table: Table) -> list[list[Column]]:
        """Return the whole row and the foreign keys together, if the data never repeats them."""
        keys = self.foreign_keys[table]
        linked = [column for key in keys for column in key.columns]
        candidates = [table.columns, linked] if len(keys) > 1 else [table.columns]
        return list(filter(are_unique_together, candidates))

    def _dependencies(self, table: Table) -> list[tuple[Column, Column]]:
        """Return the pairs in which one column determines the other, and the gold reads either."""
        linked = {column for key in self.foreign_keys[table] for column in key.columns}
        read = linked.union(self.hints.columns)
        return [
            (column, other)
            for column in table.columns
            for other in table.columns
            if column is not other and other not in linked and (column in read or other in read)
            if not other.is_unique and determines(column, other)
        ]


def _covers_parent(key: ForeignKey) -> bool:
    """Whether every row of the parent is referred to, as far as the sample can tell."""
    if key.parent.is_whole or key.columns[0].table.is_whole:
        return share_among(key.targets[0], key.columns[0]) == 1
    return key.columns[0].is_unique


def _has_orphans(key: ForeignKey) -> bool:
    return share_among(key.columns[0], key.targets[0]) < 1
