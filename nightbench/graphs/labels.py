"""The values that a build adds to each whole graph: docking scores, and the labels of a table."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nightbench.errors import InputError
from nightbench.formats.messages import count
from nightbench.formats.rows import Row, number_readings
from nightbench.formats.tables import read_table
from nightbench.graphs.store.layout import Array, SystemId, holds_node_numbers

MAX_SCORES = 256
MAX_LABELS = 2048
SCORES = "scores"
MISSING_INTEGER = -100
"""An integer has no NaN. Torch's ``cross_entropy`` ignores this value by default."""
MISSING_SUFFIX = "_missing"
"""A label of large integers with gaps gets a boolean field with this suffix, which marks them."""

_COLUMNS = {
    "system_id": ["system", "id", "pdb", "pdb_id", "pdb_code", "complex", "complex_id"],
    "pose": ["pose_number"],
}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-", "<na>"}
_MISSING_TEXT = {"#N/A", "<NA>"}
"""How Excel and pandas mark a gap. Other marks may be real text: NA is also neuraminidase."""
_RESERVED = ("ptr", "num_nodes", "num_edges", SCORES)
# This NaN has four equal bytes, so the store can keep it as a run.
_NO_SCORE = np.array(-1, np.int32).view(np.float32)
_LARGEST = float(np.finfo(np.float32).max)
_SMALLEST = float(np.finfo(np.float32).smallest_normal)
_LARGEST_EXACT = 2**24
_log = logging.getLogger(__name__)

Key = tuple[str, int | None]
"""A system, and a pose counted from 1 if the table has poses."""


@dataclass(frozen=True)
class ScoreColumns:
    names: list[str]
    have_gaps: bool

    @classmethod
    def of(cls, poses_by_name: Counter[str], poses: int) -> "ScoreColumns":
        kept = dict(poses_by_name.most_common(MAX_SCORES))
        if len(kept) < len(poses_by_name):
            _log.warning("Only the %s commonest kinds of score are kept.", MAX_SCORES)
        if partial := [name for name, number in kept.items() if number < poses]:
            lacking = count(poses - kept[partial[0]], "pose")
            _log.warning("Some scores are NaN: %s is missing from %s.", partial[0], lacking)
        return cls([name for name in poses_by_name if name in kept], bool(partial))

    def row(self, scores: Mapping[str, float]) -> Array:
        return np.array([[scores.get(name, _NO_SCORE) for name in self.names]], np.float32)


class LabelTable:
    """A table of labels, with a row for each system or pose. Each other column becomes a field."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[Key, Row] = {}
        rows = list(read_table(path, _COLUMNS, ["system_id"], keep_other_columns=True))
        self._has_poses = any("pose" in row.cells for row in rows)
        for row in rows:
            if (earlier := self._rows.setdefault(self._key(row), row)) is not row:
                raise row.error(
                    f"this repeats the system of {earlier.place}",
                    "Keep one row, or number the poses in a column named pose.",
                )
        self._names = list(dict.fromkeys(name for row in rows for name in row.others))
        if not 0 < len(self._names) <= MAX_LABELS:
            raise InputError(
                f"the table has {count(len(rows), 'row')} and {count(len(self._names), 'label')}",
                path=path,
                remedy=f"Give it rows, and 1 to {MAX_LABELS:,} columns beside system_id.",
            )
        cells = [replace(row, cells=row.others) for row in rows]
        # Number parsing looks at a label's other cells to tell a decimal comma from a point.
        rows[0].file.all_cells = lambda: (row.cells for row in cells)
        self._columns = {name: _column(name, cells) for name in self._names}
        self._places = {key: place for place, key in enumerate(self._rows)}
        self._case_variants = Counter(
            system.casefold() for system in {key[0] for key in self._rows}
        )
        self._by_casefold = {system.casefold(): system for system, _ in self._rows}
        self.with_gaps = {name for name in self._names if any(_lacks(row, name) for row in cells)}
        """The names of the labels that some graph lacks."""
        self._masks = {
            name: np.array([*(_lacks(row, name) for row in cells), True])[:, None]
            for name, column in self._columns.items()
            if not isinstance(column[0], str) and column[0].dtype == np.int64
        }

    def values(self, system_id: SystemId, source_index: int) -> dict[str, Array | str]:
        found = self._place(system_id, source_index)
        place = -1 if found is None else found
        values = {name: column[place] for name, column in self._columns.items()}
        for name, mask in self._masks.items():
            if name in self.with_gaps:
                values[name + MISSING_SUFFIX] = mask[place]
        return values

    def check_covers(self, graphs: Iterable[tuple[SystemId, int]]) -> None:
        """Report the graphs that have no row, and settle which labels have gaps."""
        total, missing, used = 0, Counter[SystemId](), set[int]()
        for system_id, source_index in graphs:
            total += 1
            if (place := self._place(system_id, source_index)) is None:
                missing[system_id] += 1
            else:
                used.add(place)
        places = list(used)
        self.with_gaps -= {name for name, mask in self._masks.items() if not mask[places].any()}
        if missing:
            self.with_gaps = set(self._columns)
            self._report_missing_rows(missing, total)
        for name in [name for name in self._masks if name in self.with_gaps]:
            if self._store_gaps_as_nan(name):
                continue
            mask = name + MISSING_SUFFIX
            if mask in self._columns:
                problem = f"{name} has gaps, and the field that marks them is named {mask}"
                raise InputError(problem, path=self.path, remedy=f"Rename the column {mask}.")
            _log.warning(
                "%s is an integer with gaps: there it is %d, and %s is true.",
                *(name, MISSING_INTEGER, mask),
            )

    def _store_gaps_as_nan(self, name: str) -> bool:
        """Make an integer label float32, unless that would round it. Return whether it was made so.

        A training loop finds gaps by their NaN, and would learn any other mark as a value.
        """
        integers = np.array(self._columns[name])
        if ((integers > _LARGEST_EXACT) | (integers < -_LARGEST_EXACT)).any():
            return False
        numbers = np.where(self._masks.pop(name), np.nan, integers)
        self._columns[name] = list(numbers.astype(np.float32))
        _log.warning(
            "%s has gaps, so it is float32 with NaN. For classes, write %d in the gaps.",
            *(name, MISSING_INTEGER),
        )
        return True

    def _report_missing_rows(self, missing: Counter[SystemId], total: int) -> None:
        example = next(iter(missing))
        if missing.total() == total:
            raise InputError(
                f"no row names a system of the source, such as {example}",
                path=self.path,
                remedy="Put the names of the systems' folders in the column system_id.",
            )
        lacking = count(missing.total(), "graph")
        _log.warning(
            "%s has no row for %s, such as those of %s: their labels are missing.",
            self.path,
            lacking,
            example,
        )

    def _place(self, system_id: SystemId, source_index: int) -> int | None:
        system = str(system_id)
        if self._case_variants[system.casefold()] == 1:  # PDB codes come in either case.
            system = self._by_casefold[system.casefold()]
        return self._places.get((system, source_index + 1 if self._has_poses else None))

    def _key(self, row: Row) -> Key:
        if not row.has("system_id"):
            raise row.error("system_id is empty", "Name the system.")
        pose = row.integer("pose") if self._has_poses else None
        if pose is not None and pose < 1:
            raise row.error(f"the pose is {pose}", "Count the poses from 1, as Vina does.")
        return row.text("system_id"), pose


def _column(name: str, rows: list[Row]) -> list[Array | str]:
    """Return a label's value in each row, and then its value for a graph without a row.

    The label is a number if at least half of its cells are, and an integer if all of those are.
    """
    if holds_node_numbers(name) or "batch" in name or name in _RESERVED or name.startswith("_"):
        raise InputError(
            f"a field named {name} has a meaning of its own",
            path=rows[0].file.path,
            remedy="Rename the column.",
        )
    texts = [row.text(name) for row in rows]
    given = [text.lower() for text in texts if text.lower() not in _MISSING]
    if given and set(given) <= {"true", "false"}:
        numbers = [{"true": 1.0, "false": 0.0}.get(text.lower(), math.nan) for text in texts]
    elif 2 * sum(bool(number_readings(text)) for text in given) >= len(given):
        if (integers := _integers(rows, name)) is not None:
            if not all(-(2**63) <= integer < 2**63 for integer in integers):
                # No tensor holds such an id.
                return [*("" if text.lower() in _MISSING else text for text in texts), ""]
            return list(np.array([*integers, MISSING_INTEGER], np.int64)[:, None])
        numbers = [_number(row, name) for row in rows]
    else:
        return [*("" if text in _MISSING_TEXT else text for text in texts), ""]
    return list(np.array([*numbers, math.nan], np.float32)[:, None])


def _number(row: Row, name: str) -> float:
    number = math.nan if _lacks(row, name) else row.number(name)
    if abs(number) > _LARGEST or 0 < abs(number) < _SMALLEST:
        raise row.error(
            f"{name} is {number:g}, which float32 cannot hold",
            "Give the column's logarithms, or leave this value out.",
        )
    return number


def _integers(rows: list[Row], name: str) -> list[int] | None:
    """Return a column's values if they are written as integers, and else None.

    pandas writes an integer column with gaps as ``7.0``. That counts if float32 would round it.
    """
    given = [row for row in rows if not _lacks(row, name)]
    if not given or not all(row.number(name).is_integer() for row in given):
        return None
    cells = [(row.text(name), row.integer(name)) for row in given]
    are_plain = all(
        any(isinstance(reading, int) and reading == value for reading in readings.values())
        for readings, value in ((number_readings(text), value) for text, value in cells)
    )
    would_round = any(
        "e" not in text.lower() and abs(value) > _LARGEST_EXACT for text, value in cells
    )
    if not (are_plain or would_round):
        return None
    return [MISSING_INTEGER if _lacks(row, name) else row.integer(name) for row in rows]


def _lacks(row: Row, name: str) -> bool:
    return row.text(name).lower() in _MISSING
