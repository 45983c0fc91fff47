"""Reads a database's tables, a sample of their rows, and the rules that those rows follow.

Real schemas declare few of their rules. A right query may rely on a column that is unique or never
NULL, or on a foreign key that nobody declared, so generated rows keep those rules too.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from nightbench.reward.comparison import Row, Value
from nightbench.reward.execution.connection import StatementError
from nightbench.reward.statements import quoted_name

Query = Callable[[str], list[Any]]
"""A function that returns the rows of a statement on the user's database."""

_SAMPLE_BLOCKS, _BLOCK_ROWS = 8, 250
_SAMPLE_ROWS = _SAMPLE_BLOCKS * _BLOCK_ROWS
_LONGEST_VALUE = 4000
_NEARLY_ALL = 0.85
_MOSTLY_DISTINCT = 0.6
_MIN_REPEATS = 20
"""How many rows must repeat a column's value before it is believed to determine another."""
_HAS_NO_ROWID = re.compile(r"without\s+rowid|virtual\s+table|_rowid_", re.IGNORECASE)
_GENERIC_NAMES = frozenset({"id", "name", "code", "key", "title", "type", "index", "date"})


@dataclass(eq=False)
class Column:
    table: "Table" = field(repr=False)
    name: str
    declared_type: str
    cells: list[Value] = field(default_factory=list, repr=False)
    """Its value in each of the sampled rows."""
    is_key: bool = False
    """Whether the schema declares it unique."""
    is_in_primary_key: bool = False

    @cached_property
    def values(self) -> list[Any]:
        """The distinct values, without NULL."""
        return [value for value in dict.fromkeys(self.cells) if value is not None]

    @cached_property
    def has_null(self) -> bool:
        return None in self.cells

    @cached_property
    def is_unique(self) -> bool:
        return self.is_key or 1 < len(self.values) == len(self.cells) - self.cells.count(None)

    @cached_property
    def is_name(self) -> bool:
        """Whether it holds text that seldom repeats, which queries take to identify a row."""
        is_text = len(self.values) > 1 and isinstance(self.values[0], str)
        return is_text and len(self.values) >= _MOSTLY_DISTINCT * len(self.cells)


class ForeignKey(NamedTuple):
    columns: tuple[Column, ...]
    targets: tuple[Column, ...]

    @property
    def parent(self) -> "Table":
        return self.targets[0].table


@dataclass(eq=False)
class Table:
    name: str
    sql: str = field(repr=False)
    columns: list[Column] = field(default_factory=list, repr=False)
    rows: list[Row] = field(default_factory=list, repr=False)
    foreign_keys: list[ForeignKey] = field(default_factory=list, repr=False)

    @property
    def is_whole(self) -> bool:
        """Whether the sample holds every row."""
        return len(self.rows) < _SAMPLE_ROWS

    def column(self, name: str) -> Column | None:
        return next((one for one in self.columns if one.name.lower() == name.lower()), None)


@dataclass
class Schema:
    tables: dict[str, Table]
    """The tables by their names in lower case."""
    views: dict[str, str]
    """The statement that creates each view, by its name in lower case."""
    statements: list[str]
    """The statements that create the tables, indexes and views. Triggers are left out."""


def read_schema(query: Query) -> Schema:
    entries = query(
        "SELECT type, name, sql FROM sqlite_schema WHERE sql IS NOT NULL AND type != 'trigger'"
        " AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\'"
        " AND name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')"
    )
    tables = {}
    for kind, name, sql in entries:
        if kind == "table" and (table := _read_table(query, name, sql)):
            tables[name.lower()] = table
    for table in tables.values():
        table.foreign_keys = _declared_foreign_keys(query, table, tables)
    _add_undeclared_foreign_keys(list(tables.values()))
    views = {name.lower(): sql for kind, name, sql in entries if kind == "view"}
    return Schema(tables, views, [sql for _, _, sql in entries])


def _read_table(query: Query, name: str, sql: str) -> Table | None:
    """Return the table, or None if it needs a module or a function that SQLite lacks here."""
    table = Table(name, sql)
    try:
        described = query(
            f"SELECT name, type, pk FROM pragma_table_xinfo({text_literal(name)}) WHERE NOT hidden"
        )
        query(f"SELECT * FROM {quoted_name(name)} LIMIT 0")
    except StatementError:
        return None
    table.columns = [Column(table, column, kind.upper()) for column, kind, _ in described]
    table.rows = _sample_rows(query, table)
    unique_indexes = query(
        f"SELECT min(part.name) FROM pragma_index_list({text_literal(name)}) AS list,"
        ' pragma_index_info(list.name) AS part WHERE list."unique" AND NOT list.partial'
        " GROUP BY list.name HAVING count(*) = 1"
    )
    primary_key = tuple(column for column, _, position in described if position)
    for position, column in enumerate(table.columns):
        column.cells = [row[position] for row in table.rows]
        column.is_key = (column.name,) in [primary_key, *unique_indexes]
        column.is_in_primary_key = column.name in primary_key
    return table


def _sample_rows(query: Query, table: Table) -> list[Row]:
    """Return a small table's rows, or blocks of rows from all over a large one."""
    name = quoted_name(table.name)
    cells = ", ".join(
        f"iif(length({column}) > {_LONGEST_VALUE}, substr({column}, 1, {_LONGEST_VALUE}), {column})"
        for column in (quoted_name(column.name) for column in table.columns)
    )
    rows = query(f"SELECT {cells} FROM {name} LIMIT {_SAMPLE_ROWS}")
    if len(rows) == _SAMPLE_ROWS and not _HAS_NO_ROWID.search(table.sql):
        ((first, last),) = query(
            f"SELECT (SELECT min(_rowid_) FROM {name}), (SELECT max(_rowid_) FROM {name})"
        )
        spread: dict[int, Row] = {}
        for block in range(_SAMPLE_BLOCKS):
            start = first + (last - first) * block // _SAMPLE_BLOCKS
            sql = f"SELECT _rowid_, {cells} FROM {name} WHERE _rowid_ >= {start} ORDER BY 1"
            spread |= {row[0]: row[1:] for row in query(f"{sql} LIMIT {_BLOCK_ROWS}")}
        if len(spread) == _SAMPLE_ROWS:  # Blocks overlap where the rowids have large gaps.
            rows = list(spread.values())
    return [tuple(map(storable, row)) for row in rows]


def storable(value: Value) -> Value:
    """Return the value, with any bytes that are not valid text replaced."""
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="replace").decode()
    return value


def _declared_foreign_keys(
    query: Query, table: Table, tables: dict[str, Table]
) -> list[ForeignKey]:
    """Return the declared foreign keys, except those that name a missing table or column."""
    parts = defaultdict(list)
    for number, parent, column, target in query(
        'SELECT id, key."table", key."from", coalesce(key."to",'
        " (SELECT name FROM pragma_table_info(key.\"table\") WHERE pk = key.seq + 1), '')"
        f" FROM pragma_foreign_key_list({text_literal(table.name)}) AS key ORDER BY id, seq"
    ):
        found = tables.get(parent.lower())
        parts[number].append((table.column(column), found.column(target) if found else None))
    return [
        ForeignKey(*zip(*pairs, strict=True))
        for pairs in parts.values()
        if all(column and target and column is not target for column, target in pairs)
    ]


def _add_undeclared_foreign_keys(tables: list[Table]) -> None:
    """Link each column to another table's key, if the names or the text suggest it."""
    keys = [
        column
        for table in tables
        for column in table.columns
        if column.is_key or (column is table.columns[0] and column.is_unique)
    ]
    # Among tables that share a key, the one that it is named for, or else the largest, owns it.
    keys.sort(key=lambda key: (_singular(key.table) not in _plain(key.name), -len(key.cells)))
    names = {key: _names_that_refer_to(key) for key in keys}
    for table in tables:
        linked = {column for key in table.foreign_keys for column in key.columns}
        for column in (column for column in table.columns if column not in linked):
            name = _plain(column.name)
            for key in keys[: keys.index(column)] if column in names else keys:
                is_suggested = name.endswith(names[key]) or _has_same_text(column, key)
                if key.table is not table and is_suggested and may_refer_to(column, key):
                    table.foreign_keys.append(ForeignKey((column,), (key,)))
                    break


def _names_that_refer_to(key: Column) -> tuple[str, ...]:
    table, name = _singular(key.table), _plain(key.name)
    own_name = [] if name in _GENERIC_NAMES else [name]
    return tuple(filter(None, [table, f"{table}id", table + name, *own_name]))


def _has_same_text(column: Column, key: Column) -> bool:
    first = column.values[:3]
    are_words = all(isinstance(value, str) and not value.isdecimal() for value in first)
    return len(first) == 3 and are_words and all(value in key.values for value in first)


def may_refer_to(column: Column, key: Column) -> bool:
    """Whether the data allows a foreign key from the column to the key."""
    if any(
        found.columns == (key,) and found.targets == (column,) for found in key.table.foreign_keys
    ):
        return False
    if not key.is_unique or not column.values:
        return key.is_unique
    if not key.table.is_whole:
        return type(column.values[0]) in map(type, key.values[:1])
    return share_among(column, key) >= _NEARLY_ALL


def share_among(column: Column, other: Column) -> float:
    """The share of the column's distinct values that the other column has too."""
    found = set(map(str, other.values))
    return sum(str(value) in found for value in column.values) / max(1, len(column.values))


def are_unique_together(columns: Iterable[Column]) -> bool:
    rows = list(zip(*(column.cells for column in columns), strict=True))
    return len(set(rows)) == len(rows)


def determines(column: Column, other: Column) -> bool:
    """Whether rows that agree in the column always agree in the other, as a code and its name."""
    groups = len(column.values) + column.has_null
    if len(column.cells) - groups < _MIN_REPEATS:
        return False
    if len(set(zip(column.cells, other.cells, strict=True))) > groups:
        return False
    # A column that hardly varies would seem to be determined by any other.
    return max(Counter(other.cells).values()) < _NEARLY_ALL * len(other.cells)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def _singular(table: Table) -> str:
    return re.sub("ies$", "y", _plain(table.name)).removesuffix("s")


def text_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
