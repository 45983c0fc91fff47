"""Draws random rows for the tables of a schema, around the values that a gold query tests."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from random import Random
from typing import Any

from nightbench.reward.comparison import Row, Value
from nightbench.reward.generation.plan import Plan
from nightbench.reward.generation.schema import Column, ForeignKey, Table

Insert = Callable[[Table, list[Row]], list[Row]]
"""A function that inserts rows, and returns those that the table's constraints let in."""

_SIZES = (2, 3, 4, 5, 6, 7, 8, 10, 12)
_OTHER_TABLE_SIZE, _LARGE_SIZE = 3, 250
_NULL_SHARE = 0.15
_SKEWS = (1, 1, 2, 4, 30)
"""Powers of a random number that picks from a list. A high one nearly always picks the first."""


class Draw:
    """The rows of one database.

    Random rows seldom pass several joins and conditions at once, or form a group of exactly the
    size that HAVING names. So most draws begin each table with core rows, which join one another
    and have one value in each tested column. The other rows are random.

    Args:
        core_values: Those of an earlier draw that gave the gold rows. Most are used again.
        relaxable: Columns of which one or two lose their undeclared rules, for a gold that asks
            about what the data never has, such as two people with one name.
        large: Whether the core has as many real rows as it may. That exposes a needless LIMIT or
            condition, which few rows would pass.
    """

    def __init__(
        self,
        plan: Plan,
        seed: str,
        core_values: dict[Column, Value],
        relaxable: Sequence[Column] = (),
        large: bool = False,
    ) -> None:
        self.rows: dict[Table, list[Row]] = {}
        self._plan, self._large = plan, large
        random = self._random = Random(seed)
        self.core_values = {
            column: value for column, value in core_values.items() if random.random() < 0.75
        }
        relaxed = random.choices(relaxable, k=random.choice((1, 1, 2))) if relaxable else []
        self._relaxed = set(relaxed)
        self._target_share = random.choice((0.2, 0.5, 0.8))
        self._group_size = random.choice((0, 1, 2))
        if plan.hints.counts and random.random() < 0.7:
            self._group_size = random.choice(plan.hints.counts) + random.choice((-1, 0, 1, 1))
        self._new_numbers = count(1)
        self._core_sizes: dict[Table, int] = {}
        self._cells: dict[Table, dict[Column, list[Any]]] = {}

    def fill(self, tables: Iterable[Table], insert: Insert) -> None:
        for table in tables:
            cells = self._own_cells(table)
            for key in self._plan.foreign_keys[table]:
                self._refer(key, cells)
            for column, other in self._plan.dependencies(table):
                if other not in self._relaxed:
                    first: dict[Value, Value] = {}
                    cells[other] = list(map(first.setdefault, cells[column], cells[other]))
            # A column is cut short where its parent has too few rows for it to be unique.
            rows = list(zip(*cells.values(), strict=False))
            for columns in filter(self._relaxed.isdisjoint, self._plan.unique_sets(table)):
                positions = [table.columns.index(column) for column in columns]
                rows = list({tuple(row[at] for at in positions): row for row in rows}.values())
            self.rows[table] = insert(table, rows)

    def _own_cells(self, table: Table) -> dict[Column, list[Any]]:
        """Return a table's columns before its foreign keys are set. They start as real rows."""
        if table not in self._cells:
            size = self._size(table)
            variety = size if self._large else self._random.choice((2, size, size))
            rows = self._random.sample(table.rows, min(variety, size, len(table.rows)))
            rows += self._random.choices(rows, k=size - len(rows)) if rows else []
            cells = self._cells[table] = {}
            for at, column in enumerate(table.columns):
                is_tested = column in self._plan.hints.columns or self._plan.targets.get(column)
                drawn = self._tested(column, size) if is_tested or not rows else None
                cells[column] = drawn or [row[at] for row in rows]
                # A group would shrink if its rows collided in a composite key.
                if self._is_unique(column) or (column.is_in_primary_key and not drawn):
                    cells[column] = self._without_repeats(column, cells[column])
            for name, code in self._plan.codes[table]:
                real = dict(zip(name.cells, code.cells, strict=True))
                domain = self._plan.domain(code)
                cells[code] = [
                    real.pop(cell, None) or domain.new_value(next(self._new_numbers))
                    for cell in cells[name]
                ]
        return self._cells[table]

    def _size(self, table: Table) -> int:
        """Choose a table's size. Its core is one row, or else a whole group."""
        keys = self._plan.foreign_keys[table]
        core, size = 0, _OTHER_TABLE_SIZE
        if table in self._plan.needed and self._large:
            constants = self._plan.hints.constants
            is_named = any(one.is_name and constants.get(one) for one in table.columns)
            is_read = table in self._plan.gold_tables
            core = min(len(table.rows), _LARGE_SIZE) if is_read and not is_named else 1
            size = max(core, size)
        elif table in self._plan.needed:
            has_large_parent = any(self._core_sizes.get(key.parent, 0) > 1 for key in keys)
            is_group = has_large_parent or self._random.random() < 0.5
            core = self._group_size if is_group else min(1, self._group_size)
            size = self._random.choice(_SIZES) + max(0, core - 2)
        self._core_sizes[table] = core
        parents = [self.rows.get(key.parent, []) for key in keys if self._must_cover(key)]
        return max([size, *map(len, parents)])

    def _must_cover(self, key: ForeignKey) -> bool:
        """Whether each parent row needs a child, so that joining the two tables loses no row.

        That is kept for one-to-one tables, and for those that only a prediction would join.
        """
        column = key.columns[0]
        is_kept = column.is_unique or column.table not in self._plan.gold_tables
        return is_kept and column not in self._relaxed and self._plan.covers_parent(key)

    def _is_unique(self, column: Column) -> bool:
        if column in self._relaxed:
            return column.is_key
        return column.is_unique or column in self._plan.names

    def _tested(self, column: Column, size: int) -> list[Value]:
        """Draw from a few values, so that groups, ties and equal neighbours are common."""
        random, domain = self._random, self._plan.domain(column)
        is_unique = self._is_unique(column)
        wanted = size if is_unique else random.choice((2, 3, 4, size))
        pool = random.sample(domain.values, min(wanted, len(domain.values)))
        if len(domain.values) == 1:
            pool.append(domain.new_value(1))
        if domain.is_numeric and random.random() < 0.4:
            pool = domain.around(pool[0])[:3] + pool[3:]
        targets = self._plan.targets.get(column)
        skew = random.choice(_SKEWS)
        cells = self._core_cells(column)
        for number in range(len(cells), size):
            if targets and random.random() < self._target_share:
                cells.append(random.choice(targets))
            elif column.has_null and random.random() < _NULL_SHARE:
                cells.append(None)
            else:
                cells.append(pool[number % len(pool)] if is_unique else self._pick(pool, skew))
        return cells

    def _core_cells(self, column: Column) -> list[Value]:
        size, domain = self._core_sizes[column.table], self._plan.domain(column)
        if size and (targets := self._plan.targets.get(column)):
            return [self.core_values.setdefault(column, self._random.choice(targets))] * size
        if size <= 2:
            return []
        # The gold may group by this column, or count its distinct values.
        if self._random.random() < 0.5:
            return [self._random.choice(domain.values)] * size
        return self._without_repeats(column, self._random.choices(domain.values, k=size))

    def _without_repeats(self, column: Column, cells: list[Value]) -> list[Value]:
        domain, seen = self._plan.domain(column), set()
        for at, cell in enumerate(cells):
            if cell in seen:
                cell = self._random.choice(domain.values)
            while cell in seen:
                cell = domain.new_value(next(self._new_numbers))
            cells[at] = cell
            if cell is not None:
                seen.add(cell)
        return cells

    def _refer(self, key: ForeignKey, cells: dict[Column, list[Any]]) -> None:
        """Point a foreign key's columns at rows of its parent."""
        random, column = self._random, key.columns[0]
        size, core = len(cells[column]), self._core_sizes[column.table]
        parents = self._parent_keys(key)
        nothing = (None,) * len(key.columns)
        if key.parent is column.table:
            # Rows refer to earlier ones, so that a recursive query ends.
            root = nothing if column.has_null or not parents else parents[0]
            chosen = [
                random.choice(parents[: at if at > core else min(at, 1)] or [root])
                for at in range(size)
            ]
        elif any(map(self._is_unique, key.columns)) or not parents:
            kept = len(parents) if self._must_cover(key) else core
            chosen = parents[:kept] + [row for row in parents[kept:] if random.random() < 0.8]
        else:
            chosen = self._repeated_parents(key, parents, size)
        if column.has_null and not self._must_cover(key):
            chosen[core:] = [
                nothing if random.random() < _NULL_SHARE else row for row in chosen[core:]
            ]
        elif None in self._plan.targets.get(column, ()) and chosen:
            chosen[-1] = nothing
        if column in self._relaxed and self._plan.has_orphans(key) and chosen:
            orphan = self._plan.domain(key.targets[0]).new_value(next(self._new_numbers))
            chosen[-1] = (orphan, *chosen[-1][1:])
        for at, part in enumerate(key.columns):
            cells[part] = [row[at] for row in chosen[:size]]

    def _repeated_parents(self, key: ForeignKey, parents: list[Row], size: int) -> list[Row]:
        if self._must_cover(key):
            return parents + self._random.choices(parents, k=max(0, size - len(parents)))
        core = self._core_sizes[key.columns[0].table]
        core_parents = parents[: max(1, self._core_sizes[key.parent])]
        if self._random.random() < 0.25:  # A table may refer to one parent twice, in two roles.
            core_parents = core_parents[:1]
        chosen = [core_parents[number % len(core_parents)] for number in range(core)]
        if core and self._random.random() < 0.5:  # The core's group then keeps its size.
            parents = parents[len(core_parents) :] or parents
        skew = self._random.choice(_SKEWS)
        return chosen + [self._pick(parents, skew) for _ in range(size - core)]

    def _parent_keys(self, key: ForeignKey) -> list[Row]:
        if key.parent in self.rows:
            positions = [key.parent.columns.index(target) for target in key.targets]
            found = [tuple(row[at] for at in positions) for row in self.rows[key.parent]]
        else:  # The tables refer to each other, or the table to itself.
            cells = self._own_cells(key.parent)
            found = list(zip(*(cells[target] for target in key.targets), strict=False))
        return [row for row in dict.fromkeys(found) if None not in row]

    def _pick(self, options: list[Any], skew: int) -> Any:
        return options[int(len(options) * self._random.random() ** skew)]
