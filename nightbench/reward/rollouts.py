"""Rollouts, scores and statuses, and the column names under which data sets keep a rollout."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from nightbench.errors import NightbenchError

MATCH = "match"
MISMATCH = "mismatch"
ERROR = "error"
TIMEOUT = "timeout"
TOO_LARGE = "too_large"
REFUSED = "refused"
NO_SQL = "no_sql"
GOLD_ERROR = "gold_error"

DEFAULT_REWARDS: Mapping[str, float | None] = MappingProxyType(
    {
        MATCH: 1.0,
        MISMATCH: 0.0,
        ERROR: -0.2,
        TIMEOUT: -0.2,
        TOO_LARGE: -0.2,
        REFUSED: -1.0,
        NO_SQL: -1.0,
        GOLD_ERROR: None,
    }
)

RolloutLike = tuple[object, str | os.PathLike[str], str]
PREDICTION_FIELDS = (
    *("pred", "prediction", "pred_sql", "predicted_sql", "predict", "predicted", "generated_sql"),
    *("pred_query", "predicted_query", "completion", "response", "output", "solution_str"),
)
GOLD_FIELDS = (
    *("gold", "gold_sql", "gold_query", "ground_truth", "ground_truth_sql", "gt", "gt_sql"),
    *("reference", "reference_sql", "target", "sql", "SQL", "query"),
)
DATABASE_FIELDS = (
    *("db_id", "db_path", "database_path", "db_file"),
    *("db", "database", "database_id", "db_name", "database_name"),
)


class ColumnNames(NamedTuple):
    """The columns that the user named, if any."""

    pred: str | None = None
    gold: str | None = None
    database: str | None = None


class Rollout(NamedTuple):
    """A prediction with its database and gold SQL. A plain tuple in this order works too."""

    prediction: str
    """SQL, or a whole completion with SQL in it."""
    database: str | os.PathLike[str]
    """A database, or a folder of databases that the prediction must all match on."""
    gold: str


@dataclass(frozen=True, slots=True)
class Score:
    status: str
    reward: float | None
    message: str
    """Why the status is not ``match``."""
    empty_gold: bool
    """The gold gave no rows on any database, so any query that finds nothing matches it."""
    soft_f1: float | None = None
    """BIRD's soft F1, if the scorer was asked for it and the gold ran."""
    result_hash: str | None = None
    """A hash of the prediction's rows, if requested. Predictions that agree have the same one."""


class Rows(list[tuple[Any, ...]]):
    """A statement's result: a list of tuples that knows the names of its ``columns``."""

    columns: tuple[str, ...] = ()


class QueryError(NightbenchError):
    """A statement gave no rows. ``status`` is the one that it would be scored with."""

    status: str = ERROR


def first_field(rows: Iterable[object], names: Sequence[str]) -> Any:
    """The first value that a mapping among ``rows`` has under one of the names, or None."""
    values = (row.get(name) for row in rows if isinstance(row, Mapping) for name in names)
    return next((value for value in values if value is not None), None)
