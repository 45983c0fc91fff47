"""Finds the prediction, the gold and the database among the columns of a table of rollouts.

Trainers keep some of them inside other columns, such as ``gts.db_id`` in verl's dump, so a column
is a heading and then any number of keys.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightbench.errors import InputError
from nightbench.formats.messages import suggest
from nightbench.formats.tables import read_table
from nightbench.reward.rollouts import DATABASE_FIELDS, GOLD_FIELDS, PREDICTION_FIELDS, ColumnNames

Location = tuple[str, ...]

_MAX_DEPTH = 3
_SHOWN_COLUMNS = 12
_STRUCTURE_BEGINS = re.compile(r"""\s*(?:\[\s*\{\s*["'](?:role|content)["']\s*:|\{\s*["'])""")


USUAL_NAMES = {"pred": PREDICTION_FIELDS, "gold": GOLD_FIELDS, "database": DATABASE_FIELDS}
_LAST_RESORTS = {
    "pred": ("responses", "completions", "predictions", "output_response"),
    "gold": ("gts", "label"),
    "database": (),
}


def find_columns(path: Path, names: ColumnNames) -> dict[str, Location] | None:
    """Return where the first row keeps each of the three, or None if there are no rows."""
    # Any of these in a line shows that it is the header.
    known = [name for role in USUAL_NAMES for name in (*USUAL_NAMES[role], *_LAST_RESORTS[role])]
    known += [part for name in names if name for part in (name, name.partition(".")[0])]
    wanted = dict.fromkeys({normalized(name): name for name in known[::-1]}.values(), ())
    row = next(read_table(path, wanted, required=(), keep_other_columns=True), None)
    if row is None:
        return None
    cells = dict(_flattened({**row.cells, **row.others}, ()))
    found = {}
    for role, name in names._asdict().items():
        try:
            found[role] = _choose(cells, role, name)
        except InputError as error:
            raise InputError(str(error), path=path, place=row.place) from None
        # A prediction in JSON may have a key such as "sql", which must not pass for the gold.
        cells = {at: cell for at, cell in cells.items() if at[: len(found[role])] != found[role]}
    return found


def _choose(cells: Mapping[Location, Any], role: str, name: str | None) -> Location:
    shown = [".".join(location) for location in sorted(cells, key=len)]
    if name:
        for location in cells:
            if normalized("".join(location)) == normalized(name):
                return location
        raise InputError(f"there is no column {name}", remedy=suggest(name, shown))
    remedy = f"Name the right one with --{role}-column, or {role}_column in the settings."
    usual = [normalized(name) for name in USUAL_NAMES[role]]
    ranks = {
        # A column of its own beats one inside another, and the first usual name beats the others.
        location: (last not in usual, len(location), last != usual[0])
        for location, cell in cells.items()
        if (last := normalized(location[-1])) in [*usual, *map(normalized, _LAST_RESORTS[role])]
        # Spider keeps a parse tree in its column sql.
        if role == "pred" or not isinstance(cell, Mapping)
    }
    if not ranks:
        among = ", ".join(shown[:_SHOWN_COLUMNS]) or "no columns"
        first, *others = USUAL_NAMES[role]
        remedy += f" These names need neither: {', '.join([first, *others])}."
        raise InputError(f"there is no column {first} among {among}", remedy=remedy)
    best = [location for location, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) > 1:
        rivals = " and ".join(".".join(location) for location in best)
        raise InputError(f"{rivals} could each be the {role} column", remedy=remedy)
    return best[0]


def _flattened(cells: Mapping[Any, Any], above: Location) -> Iterator[tuple[Location, Any]]:
    for name, cell in cells.items():
        location, value = (*above, str(name)), structured(cell)
        yield location, value
        if isinstance(value, Mapping) and len(location) < _MAX_DEPTH:
            yield from _flattened(value, location)


def structured(cell: object) -> Any:
    """Parse a mapping or chat messages that a cell holds as JSON, or as pandas saves them."""
    if isinstance(cell, str) and _STRUCTURE_BEGINS.match(cell):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                return parse(cell.strip())
    return cell


def normalized(heading: str) -> str:
    return "".join(filter(str.isalnum, heading)).casefold()
