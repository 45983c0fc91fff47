"""Makes values for a column that its data lacks, such as those at the edge of a condition."""

import math
import re
from contextlib import suppress
from datetime import date, timedelta
from typing import Any, NamedTuple

from nightbench.reward.comparison import Value
from nightbench.reward.generation.schema import Column

_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?", re.ASCII)
_DATE = re.compile(r"\d{4}([-/])\d\d\1\d\d", re.ASCII)
_PERIOD = re.compile(r"(\d{4})(?:[-/](\d\d)(?:[-/](\d\d).*)?)?[-/]?", re.ASCII)
_DAY = timedelta(days=1)
_SOME_DAY, _MAX_DAYS = date(2001, 1, 1), 100_000
_FLAGS = [
    set(pair.split())
    for pair in ("0 1", "t f", "y n", "m f", "+ -", "true false", "yes no", "male female")
]
"""A column with just one of these pairs gets no third value, so `<> 0` may stand for `= 1`."""


class Pattern(NamedTuple):
    """The pattern of a LIKE condition."""

    text: str


Constant = Value | Pattern


class Domain:
    """The kind of values that a column holds. It is told from the data, not the declared type."""

    def __init__(self, column: Column) -> None:
        self.values = column.values or _values_without_data(column)
        numbers = [number for value in self.values if (number := as_number(value)) is not None]
        dates = [value for value in self.values if isinstance(value, str) and _DATE.match(value)]
        # Real columns of numbers or dates also hold a few marks such as '' or 'null'.
        self.is_numeric = 2 * len(numbers) >= len(self.values)
        self._date = dates[0] if 2 * len(dates) >= len(self.values) else None
        self._is_text = all(isinstance(value, str) for value in self.values)
        self._has_fractions = any(number % 1 for number in numbers)
        self._has_negatives = any(number < 0 for number in numbers)
        self._is_flag = (
            len(column.cells) > 2 and {str(value).lower() for value in self.values} in _FLAGS
        )
        self._largest = max(numbers, default=0)
        self._least, self._dates = min(numbers, default=0), dates

    def around(self, constant: Constant) -> list[Value]:
        """Return values at a constant and just beside it. The first is the closest."""
        text = constant.text.rstrip("%") if isinstance(constant, Pattern) else str(constant)
        if self._date and (period := _PERIOD.fullmatch(text)):
            with suppress(ValueError, OverflowError):
                days = [self._as_date(day) for day in _days_around(*period.groups())]
                return [text, *days] if len(text) == len(self._date) else [*days]
        if self._date and isinstance(constant, int) and abs(constant) < _MAX_DAYS:
            # The gold may compare the number of days between two dates with it.
            return [self._as_date(_SOME_DAY + (constant + step) * _DAY) for step in (0, -1, 1)]
        if isinstance(constant, Pattern):
            whole = constant.text.replace("_", "x")
            bare, padded = whole.replace("%", ""), whole.replace("%", "9")
            return [padded, bare, f"9{bare}", f"{bare}9", f"9{bare}9"]
        if self.is_numeric and (number := as_number(constant)) is not None:
            numbers = self._numbers_around(number)
            if self._is_text:
                return [text, *map(str, numbers[1:])]
            return [*numbers]
        if isinstance(constant, str) and constant[:1].isalnum() and not self._is_flag:
            # These sort before and after the text, and LIKE '%text%' finds neither.
            return [constant, constant, f"0{constant[1:]}", f"{constant[:-1]}~"]
        return [constant]

    def accepts(self, constant: Constant) -> bool:
        """Whether a condition on this column could plausibly use the constant."""
        text = constant.text if isinstance(constant, Pattern) else str(constant)
        if self._date:
            return _PERIOD.match(text) is not None
        return self.is_numeric == (as_number(text) is not None)

    def within_range(self, text: str) -> list[Value]:
        """Return the numbers or days around a constant that lie within the range of the data."""
        if self._date and (period := _PERIOD.fullmatch(text)):
            with suppress(ValueError, OverflowError):
                days = map(self._as_date, _days_around(*period.groups()))
                return [day for day in days if min(self._dates) <= day <= max(self._dates)]
        if self.is_numeric and not self._is_flag and (number := as_number(text)) is not None:
            near = self._numbers_around(number if number % 1 else int(number))
            inside = [one for one in near if self._least <= one <= self._largest]
            return [str(one) if self._is_text else one for one in inside]
        return []

    def new_value(self, number: int) -> Value:
        """Return a value that the data lacks, and another for each number from 1 on."""
        if self.is_numeric:
            value = self._largest + number
            return str(value) if self._is_text else value
        if self._date:
            return self._as_date(_SOME_DAY + number * _DAY)
        like = self.values[number % len(self.values)]
        if isinstance(like, bytes):
            return like + b"%d" % number
        return f"{str(like)[:-1]}{number}{str(like)[-1:]}"

    def _numbers_around(self, number: float) -> list[float]:
        if self._is_flag:
            return [number]
        # Whole numbers stay whole, or `> 5` and `>= 6` would differ.
        if self._has_fractions:
            step = 1 if abs(number) >= 1 else 0.01
            beside = [number - step, number + step, number - step / 4, number + step / 4]
        elif number % 1:
            return [math.floor(number), math.ceil(number)]
        else:
            beside = [number - 1, number + 1]
        return [number, *(one for one in beside if one >= 0 or number < 0 or self._has_negatives)]

    def _as_date(self, day: date) -> str:
        """Write a day as the column does, with the time of day of one of its values."""
        like = self._date or ""
        return day.isoformat().replace("-", like[4]) + like[10:]


def as_number(value: object) -> float | None:
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value)):
        return float(value) if found[1] else int(value)
    # Arithmetic beyond this would leave SQLite's 64-bit integers.
    return value if isinstance(value, int | float) and abs(value) < 2**62 else None


def _days_around(year: str, month: str | None, day: str | None) -> list[date]:
    """Return the first and last days of a year, a month or a day, and the days beside them."""
    first = date(int(year), int(month or 1), int(day or 1))
    after = first + _DAY if day else (first + (31 if month else 366) * _DAY).replace(day=1)
    return [first, after - _DAY, first - _DAY, after]


def _values_without_data(column: Column) -> list[Any]:
    """Return the values that a CHECK constraint lists, or else some of the declared type."""
    check = rf"""\b{re.escape(column.name)}["`\]]?\s+IN\s*\(([^)]*)\)"""
    listed = re.search(check, column.table.sql, re.IGNORECASE)
    if listed and (texts := re.findall("'([^']*)'", listed[1])):
        return texts
    if re.search("DATE|TIME", column.declared_type):
        return ["2019-12-31", "2020-03-01", "2021-07-15"]
    if re.search("CHAR|CLOB|TEXT", column.declared_type):
        return ["alpha", "beta", "gamma", "delta"]
    return [b"a", b"b"] if column.declared_type == "BLOB" else [1, 2, 3, 5, 8]
