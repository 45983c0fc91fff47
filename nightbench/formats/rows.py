"""Parses the cells of a table's row as text, numbers and times.

A number or a date may be valid under several conventions, such as day first and month first. Where
the readings differ, the rest of the file decides, and nothing is guessed.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

from nightbench.errors import InputError

DECIMAL_POINT, DECIMAL_COMMA = "decimal point", "decimal comma"
DAY_FIRST, MONTH_FIRST = "day first", "month first"

_LONGEST_SPELLING = 100
_SPACING_MARKS = " '\u2019\u00a0\u202f\u2009"
_MINUS_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-"})
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_COMPACT_DATE = re.compile(r"(19|20)\d{6}(\d{6})?")
_YEAR_FIRST = re.compile(r"\d{4}")
_DOTTED_DATE = re.compile(r"\d{1,2}\. ?\d{1,2}\. ?\d{2,4}\b")
_OFFSET_AFTER_ZONE = re.compile(r"\b(?:UTC|GMT)(?=[+-]\d)")
Value = TypeVar("Value")
Readings = Callable[[str], Mapping[str, Value]]
_TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "wahr", "vrai"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "falsch", "faux"], False),
}
_SHOWN_CHARACTERS = 60


def _number_pattern(decimal_mark: str, group_marks: str) -> re.Pattern[str]:
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{group_marks}{_SPACING_MARKS}]\d{{3}})+"
    return re.compile(rf"([+-]?)({whole})(?:[{decimal_mark}](\d*))?([eE][+-]?\d+)?")


_NUMBER_PATTERNS = {
    DECIMAL_POINT: _number_pattern(".", ","),
    DECIMAL_COMMA: _number_pattern(",", "."),
}


def number_readings(text: str) -> dict[str, float]:
    """Return the number under each convention in which the text is valid."""
    if _NOT_FINITE.fullmatch(text):
        return dict.fromkeys(_NUMBER_PATTERNS, float(text))
    readings: dict[str, float] = {}
    if len(text) > _LONGEST_SPELLING:
        return readings
    for convention, pattern in _NUMBER_PATTERNS.items():
        if found := pattern.fullmatch(text.translate(_MINUS_SIGNS)):
            sign, whole, fraction, exponent = found.groups("")
            digits = re.sub(r"\D", "", whole)
            if digits and not fraction and not exponent:
                readings[convention] = int(sign + digits)
            elif digits or fraction:
                readings[convention] = float(f"{sign}{digits}.{fraction}{exponent}")
    return readings


def time_readings(text: str) -> dict[str, datetime]:
    """Return the time in UTC under each convention in which the text is valid."""
    if len(text) > _LONGEST_SPELLING:
        return {}
    if not _COMPACT_DATE.fullmatch(text) and (numbers := number_readings(text)):
        moment = _counted_time(next(iter(numbers.values())))
        return dict.fromkeys((DAY_FIRST, MONTH_FIRST), moment) if moment else {}
    with suppress(ValueError, OverflowError):
        return dict.fromkeys((DAY_FIRST, MONTH_FIRST), in_utc(datetime.fromisoformat(text)))
    readings = {}
    for convention in (DAY_FIRST, MONTH_FIRST):
        with suppress(ValueError, ArithmeticError):
            readings[convention] = _parse_time(text, convention)
    return readings


def in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _counted_time(count: float) -> datetime | None:
    """Convert a spreadsheet's day number, or a Unix time in seconds down to nanoseconds."""
    if 25_000 < count < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(count * 86_400))
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 < count / per_second < 1e10:
            return datetime.fromtimestamp(count / per_second, UTC)
    return None


def _parse_time(text: str, convention: str) -> datetime:
    from dateutil import parser  # Only the history reads dates; the scorer must not need this.

    # dateutil reads UTC+2 as POSIX does, two hours behind. People mean ahead.
    text = _OFFSET_AFTER_ZONE.sub("", text)
    day_first = bool(_DOTTED_DATE.match(text)) or (
        convention == DAY_FIRST and not _YEAR_FIRST.match(text)
    )
    # It fills what is missing from a default, so two defaults show whether anything is.
    first, second = (
        parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
        for default in (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
    )
    if first != second:
        raise ValueError("the date lacks its year, month or day")
    # It also swaps day and month where only that makes a date, which would hide the convention.
    leading = re.match(r"(\d{1,2})[/-]\d{1,2}[/-]", text)
    if leading and int(leading[1]) != (first.day if day_first else first.month):
        raise ValueError("the date follows the other convention")
    return in_utc(first)


def _zone(name: str | None, offset_s: int | None) -> int:
    if offset_s is None and name:
        raise ValueError(f"the zone {name} is ambiguous")
    return offset_s or 0


@dataclass
class TableFile:
    """The file that rows come from, and the conventions that its cells have shown."""

    path: Path
    all_cells: Callable[[], Iterable[Mapping[str, Any]]]
    """Reads the file again."""
    usual_decimal_mark: str
    """The convention that the format implies: a comma where semicolons separate the cells."""
    _conventions: dict[tuple[Readings[Any], str | None], set[str]] = field(default_factory=dict)

    def conventions(self, readings: Readings[Any], column: str | None) -> set[str]:
        """Return the conventions that some cell, in one column or in any, requires."""
        if (readings, column) not in self._conventions:
            found = (
                readings(cell.strip())
                for cells in self.all_cells()
                for name, cell in cells.items()
                if isinstance(cell, str) and column in (None, name)
            )
            proven = {convention for valid in found if len(valid) == 1 for convention in valid}
            self._conventions[readings, column] = proven
        return self._conventions[readings, column]


@dataclass(slots=True)
class Row:
    """One row of a table. Its methods raise an error that names the file and the place."""

    file: TableFile
    place: str
    cells: Mapping[str, Any]
    others: Mapping[str, Any]
    """The columns that were not asked for, under their own names, if they are kept."""

    def error(self, problem: str, remedy: str) -> InputError:
        return InputError(problem, path=self.file.path, place=self.place, remedy=remedy)

    def raw(self, name: str) -> Any:
        """Return the cell as the file has it, or None."""
        return self.cells.get(name)

    def has(self, name: str) -> bool:
        """True if the cell is there and is not blank."""
        cell = self.cells.get(name)
        return bool(cell.strip()) if isinstance(cell, str) else cell is not None

    def text(self, name: str) -> str:
        cell = self.cells.get(name)
        if isinstance(cell, list | dict | bytes):
            raise self._cell_error(name, "is not text", "Put text there.")
        return "" if cell is None else str(cell).strip()

    def number(self, name: str) -> float:
        """Return the cell as a number, which may be NaN or infinite if the file says so."""
        return float(self._number(name))

    def integer(self, name: str) -> int:
        number = self._number(name)
        if not float(number).is_integer():
            raise self._cell_error(name, "is not a whole number", "Write it as 12000.")
        return int(number)

    def boolean(self, name: str) -> bool:
        truth = _TRUTH.get(self.text(name).lower())
        if truth is None:
            raise self._cell_error(name, "is neither true nor false", "Write True or False.")
        return truth

    def time(self, name: str) -> datetime:
        """Return the cell as a time in UTC. A time without a zone is taken to be in UTC."""
        cell = self.cells.get(name)
        if isinstance(cell, date):
            return in_utc(datetime.fromisoformat(cell.isoformat()))
        return self._read(name, time_readings, "date", "2026-03-31T02:00:00Z", None)

    def _number(self, name: str) -> float:
        cell = self.cells.get(name)
        if isinstance(cell, float):
            return cell
        return self._read(name, number_readings, "number", "1234.5", self.file.usual_decimal_mark)

    def _read(
        self, name: str, readings: Readings[Value], kind: str, example: str, usual: str | None
    ) -> Value:
        found = readings(self.text(name))
        if not found:
            raise self._cell_error(name, f"is not a {kind}", f"Write it as {example}.")
        first, *rest = found.values()
        if all(repr(other) == repr(first) for other in rest):  # By repr, so that NaN equals NaN.
            return first
        proven = self.file.conventions(readings, name) or self.file.conventions(readings, None)
        if len(proven) == 1:
            return found[next(iter(proven))]
        # Without proof, only the mark that the format implies is taken for the decimal mark.
        if not proven and usual and isinstance(found[usual], float):
            return found[usual]
        options = " or ".join(f"{value} ({convention})" for convention, value in found.items())
        raise self._cell_error(name, f"is ambiguous: {options}", f"Write the column as {example}.")

    def _cell_error(self, name: str, problem: str, remedy: str) -> InputError:
        if not self.has(name):
            return self.error(f"{name} is empty", remedy)
        shown = str(self.cells[name])[:_SHOWN_CHARACTERS]
        return self.error(f"{name} {shown!r} {problem}", remedy)
