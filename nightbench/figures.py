"""Tables and charts as plain data, so that the history keeps them and one renderer draws them."""

from collections.abc import Iterable, Mapping
from typing import Literal, Self

from pydantic import BaseModel

Cell = str | bool | int | float | None


class Table(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """A table of a few dozen rows at most, since it is shown whole and stored with every run."""

    title: str
    columns: list[str]
    rows: list[list[Cell]]

    @classmethod
    def from_records(cls, title: str, records: Iterable[Mapping[str, Cell]]) -> Self:
        records = list(records)
        columns = list(dict.fromkeys(column for record in records for column in record))
        rows = [[record.get(column) for column in columns] for record in records]
        return cls(title=title, columns=columns, rows=rows)


class Trace(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """One line, one set of points or one set of bars."""

    label: str
    x: list[float] | list[str]
    y: list[float]
    style: Literal["line", "points", "dashed", "bars"] = "line"
    """``line`` joins marked points; ``dashed`` is for a model. Equal labels share a colour."""
    low: list[float] | None = None
    high: list[float] | None = None


class Chart(BaseModel, frozen=True):
    title: str
    x_label: str
    y_label: str
    traces: list[Trace]
    log_x: bool = False
    log_y: bool = False
