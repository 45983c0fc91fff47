"""Draws many databases for a gold, and keeps those that judge a prediction best.

A good database gives the gold some rows and only one right answer, so that a right query cannot
lose by a tie. Among those, the ones are kept on which most mutants of the gold go wrong.
"""

import itertools
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import IntEnum

import apsw
import apsw.ext

from nightbench.reward.comparison import Row, Value, text_hash
from nightbench.reward.execution.connection import StatementError, prepare_to_read
from nightbench.reward.generation import variants
from nightbench.reward.generation.conditions import Condition
from nightbench.reward.generation.drawing import Draw
from nightbench.reward.generation.hints import read_hints, values_to_test
from nightbench.reward.generation.plan import Plan
from nightbench.reward.generation.schema import Column, Query, Schema, Table
from nightbench.reward.generation.store import (
    PAGE_BYTES,
    Expected,
    Generated,
    GeneratedDatabase,
    is_blank,
)
from nightbench.reward.rollouts import GOLD_ERROR
from nightbench.reward.statements import quoted_name, tokens

_MAX_DRAWS = 300
_PATIENCE = 100
"""The search ends after this many draws that expose no further mutant."""
_LARGE_DRAWS, _MIN_COUNT_FOR_LARGE = 6, 8
"""From this many databases on, the last is a large one. It costs as much as several others."""
# Limits count SQLite's steps, not time, so that every machine keeps the same databases.
_STEPS_BETWEEN_CHECKS = 10_000
_MAX_CHECKS, _MAX_CHECKS_IN_ALL = 200, 20_000
_CELLS_PER_CHECK = 200
"""Drawing this many values takes about as long as the steps between two checks."""
_MAX_ROWS = 10_000
_CHANGE_COUNTER, _VALID_FOR = slice(24, 28), slice(92, 96)


class _Quality(IntEnum):
    EMPTY = 0
    AMBIGUOUS = 1
    """The gold's rows depend on a tie, or on the order in which SQLite reads the tables."""
    GOOD = 2


@dataclass
class _Candidate:
    draw: Draw
    expected: Expected
    quality: _Quality
    exposed: set[str]


def generate(
    schema: Schema, query: Query, gold: str, count: int, real_rows: int, added: list[Condition]
) -> Generated:
    """Return up to ``count`` databases for the gold, or else for the conditions ``added`` to it.

    ``real_rows`` is the length of the gold's real result.
    """
    search = _Search(schema, query, gold, real_rows)
    chosen = search.run_for(added, query, count) if added else search.run(count)
    databases = []
    for number, candidate in enumerate(chosen, 1):
        content = bytearray(search.content(candidate))
        # A reader that finds another change counter drops the pages that it has cached.
        counter = int(text_hash(content.hex() + str(number))[:8], 16).to_bytes(4)
        content[_CHANGE_COUNTER] = content[_VALID_FOR] = counter
        pages = [bytes(content[at : at + PAGE_BYTES]) for at in range(0, len(content), PAGE_BYTES)]
        databases.append(GeneratedDatabase(pages, candidate.expected))
    return Generated(text_hash(ascii(schema.statements)), databases)


class _Scratch:
    """A database in memory to insert rows into, and to run the gold and its variants on."""

    def __init__(self, content: bytes | None = None) -> None:
        self.connection = apsw.Connection(":memory:", statementcachesize=256)
        if content:
            self.connection.deserialize("main", content)
        prepare_to_read(self.connection)
        self.connection.set_progress_handler(self._is_over_limit, _STEPS_BETWEEN_CHECKS)
        self.checks = self._deadline = 0
        self.last_error = ""

    def insert(self, table: Table, rows: list[Row]) -> list[Row]:
        names = ", ".join(quoted_name(column.name) for column in table.columns)
        marks = ", ".join("?" * len(table.columns))
        sql = f"INSERT OR ABORT INTO {quoted_name(table.name)} ({names}) VALUES ({marks})"
        cursor, accepted = self.connection.cursor(), []
        self.checks += len(rows) * len(table.columns) // _CELLS_PER_CHECK
        self._deadline = self.checks + _MAX_CHECKS
        for row in rows:
            with suppress(apsw.ConstraintError, apsw.MismatchError, apsw.SQLError):
                cursor.execute(sql, row)
                accepted.append(row)
        return accepted

    def run(self, sql: str) -> list[Row] | None:
        """Return a statement's rows, or None if it fails or is too costly."""
        self._deadline = self.checks + _MAX_CHECKS
        cursor = self.connection.cursor()
        try:
            rows: list[Row] = list(itertools.islice(cursor.execute(sql), _MAX_ROWS))
        except (apsw.Error, UnicodeDecodeError) as error:
            self.last_error = "it takes too long" if self.checks > self._deadline else str(error)
            return None
        finally:
            cursor.close(force=True)
        return rows if len(rows) < _MAX_ROWS else None

    def _is_over_limit(self) -> bool:
        self.checks += 1
        return self.checks > self._deadline


class _Search:
    def __init__(self, schema: Schema, query: Query, gold: str, real_rows: int) -> None:
        self._gold = gold
        self._scratch = _Scratch()
        connection = self._scratch.connection
        connection.pragma("page_size", PAGE_BYTES)
        connection.pragma("user_version", 0)  # A schema without tables then has a page too.
        for statement in schema.statements:
            with suppress(apsw.SQLError):  # It matters only if the gold then fails.
                connection.execute(statement)
        self._empty = connection.serialize("main")
        try:
            described = apsw.ext.query_info(connection, gold, actions=True)
        except apsw.Error as error:
            raise _gold_failed(str(error)) from None
        self._plan = _plan(schema, query, gold, described.actions or [])
        tie_breaks = variants.with_ties_broken(gold, len(described.description))
        self._tie_breaks = self._valid([*tie_breaks, *variants.with_ties_kept(gold)])
        self._mutants: list[str] = []
        self._found: dict[_Quality, list[_Candidate]] = {quality: [] for quality in _Quality}
        self._unexposed = {quality: set[str]() for quality in _Quality}
        self._draw_numbers = itertools.count()
        self._core_values: dict[Column, Value] = {}
        self._ordered, self._distinct = variants.is_ordered(gold), variants.is_distinct(gold)
        self._needs_one_row = real_rows == 1 and variants.finds_extreme(gold)

    def _valid(self, statements: list[str]) -> list[str]:
        return [sql for sql in dict.fromkeys(statements) if self._scratch.run(sql) is not None]

    def run(self, count: int) -> list[_Candidate]:
        mutants = variants.mutants(self._gold, self._plan.hints.columns)
        self._start(list(mutants), count)
        good, empty = self._found[_Quality.GOOD], self._found[_Quality.EMPTY]
        # A part of the gold that never mattered shows that the gold expects what the data lacks.
        left = {mutant for mutant in self._unexposed[_Quality.EMPTY] if mutants[mutant]}
        self._unexposed = {quality: set(left) for quality in _Quality}
        plan = self._plan
        # Across a join, two rows with one name would part the gold from many right queries.
        kept = plan.names if good and len(plan.gold_tables) > 1 else []
        if left or not good:
            relaxable = [column for column in plan.relaxable if column not in kept]
            self._draw_candidates(0 if good else count, relaxable)
        if not any(self._found.values()):
            raise _gold_failed(self._scratch.last_error or "it has too many rows")
        fallback = self._found[_Quality.AMBIGUOUS] or empty
        chosen = _cover(self._worth_keeping(count) if good else fallback, count)
        if good and count >= _MIN_COUNT_FOR_LARGE and (large := self._draw_large()):
            chosen[count - 1 :] = [large]
        return chosen

    def run_for(self, conditions: list[Condition], query: Query, count: int) -> list[_Candidate]:
        """Choose databases on which the gold goes wrong if it leaves out a condition's value."""
        values = values_to_test(conditions, self._plan.gold_tables, query)
        if not values:
            return []
        self._plan.add_targets(values)
        self._start(variants.without_values(self._gold, values), count)
        return _cover(self._worth_keeping(count), count)

    def _start(self, mutants: list[str], count: int) -> None:
        """Draw databases that keep every rule of the data, to expose these mutants."""
        self._mutants = self._valid(mutants)[: variants.MAX_MUTANTS]
        self._unexposed = {quality: set(self._mutants) for quality in _Quality}
        self._scratch.checks = 0
        self._draw_candidates(count, [])

    def _worth_keeping(self, count: int) -> list[_Candidate]:
        """Return the good candidates, and those for mistakes that show only in an empty result."""
        good, empty = self._found[_Quality.GOOD], self._found[_Quality.EMPTY]
        exposed = set().union(*(candidate.exposed for candidate in good))
        for candidate in empty:
            candidate.exposed -= exposed
        return good + [candidate for candidate in empty if candidate.exposed and count > 1]

    def _draw_candidates(self, count: int, relaxable: list[Column]) -> None:
        """Keep up to ``count`` draws of each quality, and all that expose a further mutant."""
        found, unexposed = self._found, self._unexposed
        last_progress = 0
        for number in range(_MAX_DRAWS + 4 * count):
            is_stuck = not unexposed[_Quality.GOOD] or number > last_progress + _PATIENCE
            is_done = is_stuck and len(found[_Quality.GOOD]) >= count
            if is_done or self._scratch.checks > _MAX_CHECKS_IN_ALL:
                break
            seed = f"{next(self._draw_numbers)} {self._gold}"
            # A mutant that is merely hard to expose should not cost a rule, so some draws keep all.
            draw = Draw(self._plan, seed, self._core_values, relaxable if number % 3 else [])
            if not (candidate := self._try(draw)):
                continue
            if candidate.quality != _Quality.EMPTY:
                self._core_values = self._core_values | draw.core_values
            if not candidate.exposed and len(found[candidate.quality]) >= count:
                continue
            self._check_row_order(candidate)
            if candidate.quality == _Quality.GOOD and candidate.exposed:
                unexposed[_Quality.EMPTY] -= candidate.exposed
                last_progress = number
            unexposed[candidate.quality] -= candidate.exposed
            found[candidate.quality].append(candidate)

    def _draw_large(self) -> _Candidate | None:
        for number in range(_LARGE_DRAWS):
            draw = Draw(self._plan, f"{number} {self._gold}", self._core_values, large=True)
            if candidate := self._try(draw):
                self._check_row_order(candidate)
                if candidate.quality == _Quality.GOOD:
                    return candidate
        return None

    def _try(self, draw: Draw) -> _Candidate | None:
        """Draw the tables that the gold needs, and see what they are worth."""
        scratch = self._scratch
        scratch.connection.execute("BEGIN")
        try:
            draw.fill(self._plan.needed, scratch.insert)
            _rebuild_indexes(scratch, self._plan.needed)
            if (rows := scratch.run(self._gold)) is None:
                return None
            others = [scratch.run(sql) or [] for sql in self._tie_breaks]
            ordered = self._ordered and bool(others) and all(other == rows for other in others)
            expected = Expected(rows, ordered, self._distinct)
            if not all(map(expected.accepts, others)) or (self._needs_one_row and len(rows) > 1):
                return _Candidate(draw, expected, _Quality.AMBIGUOUS, set())
            quality = _Quality.EMPTY if is_blank(rows) or rows == [(0,)] else _Quality.GOOD

            def exposes(mutant: str) -> bool:
                return not expected.accepts(scratch.run(mutant) or [])

            is_new = any(exposes(one) for one in self._mutants if one in self._unexposed[quality])
            exposed = set(filter(exposes, self._mutants)) if is_new else set()
            return _Candidate(draw, expected, quality, exposed)
        finally:
            if scratch.connection.in_transaction:
                scratch.connection.execute("ROLLBACK")

    def _check_row_order(self, candidate: _Candidate) -> None:
        """Mark a good candidate as ambiguous if the gold depends on the order of its rows."""
        if candidate.quality == _Quality.GOOD:
            scratch = self._build(candidate.draw, [])
            scratch.connection.pragma("reverse_unordered_selects", True)
            if not candidate.expected.accepts(scratch.run(self._gold) or []):
                candidate.quality = _Quality.AMBIGUOUS
            scratch.connection.close()

    def content(self, candidate: _Candidate) -> bytes:
        """Fill the tables that the gold does not need, and return the database as a file."""
        with closing(self._build(candidate.draw, self._plan.others).connection) as connection:
            return connection.serialize("main")

    def _build(self, draw: Draw, further_tables: list[Table]) -> _Scratch:
        scratch = _Scratch(self._empty)
        with scratch.connection:
            for table, rows in draw.rows.items():
                scratch.insert(table, rows)
            draw.fill(further_tables, scratch.insert)
            _rebuild_indexes(scratch, list(draw.rows))
        return scratch


def _plan(schema: Schema, query: Query, gold: str, actions: list[apsw.ext.QueryAction]) -> Plan:
    """Plan the draws from what SQLite says that the gold reads, also through views."""
    tables, columns, views = [], [], []
    for action in actions:
        name = (action.table_name or "").lower()
        if table := schema.tables.get(name):
            tables.append(table)
            # Without a stored column, the gold reads a generated one or searches the whole table.
            column = table.column(action.column_name or "")
            columns += [column] if column else table.columns if action.column_name else []
        views += [schema.views[name]] if name in schema.views else []
    # SQLite does not report the columns of USING and NATURAL JOIN, or a table that has no others.
    words = {word.strip('"`[]').lower() for sql in [gold, *views] for word in tokens(sql)}
    if words & {"using", "natural"}:
        tables += [table for name, table in schema.tables.items() if name in words]
    hints = read_hints(
        gold, schema, list(dict.fromkeys(columns)), list(dict.fromkeys(views)), query
    )
    return Plan(schema, list(dict.fromkeys(tables)), hints)


def _rebuild_indexes(scratch: _Scratch, tables: list[Table]) -> None:
    """Rebuild the full-text indexes, since one may take its content from another table."""
    for table in tables:
        if "using fts" in table.sql.lower():
            name = quoted_name(table.name)
            scratch.run(f"INSERT INTO {name} ({name}) VALUES ('rebuild')")


def _cover(candidates: list[_Candidate], count: int) -> list[_Candidate]:
    """Choose one by one the candidate that exposes the most mutants that are left."""
    chosen: list[_Candidate] = []
    exposed: set[str] = set()
    while candidates and len(chosen) < count:
        gains = [len(candidate.exposed - exposed) for candidate in candidates]
        chosen.append(candidates.pop(gains.index(max(gains))))
        exposed |= chosen[-1].exposed
    return chosen


def _gold_failed(reason: str) -> StatementError:
    return StatementError(GOLD_ERROR, f"the gold fails on every generated database: {reason}")
