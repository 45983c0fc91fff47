"""A reward function for TRL's trainers."""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nightbench.errors import InputError
from nightbench.reward.databases import DatabaseFolder
from nightbench.reward.rollouts import (
    DATABASE_FIELDS,
    DEFAULT_REWARDS,
    GOLD_ERROR,
    GOLD_FIELDS,
    MATCH,
    Score,
    warn_if_every_gold_failed,
)
from nightbench.reward.scorer import Scorer

__all__ = ["SQLReward"]


class SQLReward:
    """A function for ``reward_funcs``. A rollout whose gold fails gets None, which TRL skips.

    Args:
        databases: The folder that database ids and relative paths start in.
        gold_column: The data set's column of gold SQL, if it has none of the usual names.
        database_column: Its column of database ids or paths, likewise.
        test_suite: Whether a prediction must match on every database in its id's folder.
        mask_empty_gold: Whether to give None where the gold finds no rows, and so is matched
            by any query that finds none.
        options: As for ``Scorer``.
    """

    def __init__(
        self,
        databases: str | os.PathLike[str] | None = None,
        *,
        gold_column: str | None = None,
        database_column: str | None = None,
        test_suite: bool = False,
        mask_empty_gold: bool = False,
        **options: Any,
    ) -> None:
        self.__name__ = "sql_reward"  # TRL logs each reward under its function's name.
        self._databases = DatabaseFolder(databases, test_suite)
        self._gold_names = [gold_column] if gold_column else GOLD_FIELDS
        self._database_names = [database_column] if database_column else DATABASE_FIELDS
        self._test_suite = test_suite
        self._mask_empty_gold = mask_empty_gold
        self._scorer = Scorer(**options)

    def __call__(
        self, prompts: object = None, completions: Sequence[object] = (), **columns: Any
    ) -> list[float | None]:
        gold_name, *rivals = _candidates(columns, self._gold_names, "gold_column")
        database_name, *_ = _candidates(columns, self._database_names, "database_column")
        golds = _column(columns, gold_name, len(completions))
        names = _column(columns, database_name, len(completions))
        _warn_of_rivals(columns, gold_name, rivals)
        # In a data set of several tasks, the rows of the others have no gold.
        ours = {
            number: (completions[number], self._databases.locate(str(names[number])), gold)
            for number, gold in enumerate(golds)
            if gold is not None
        }
        scores = dict(zip(ours, self._scorer.score(ours.values()), strict=True))
        remedy = f"Check that the column {gold_name} holds SQL for these databases."
        warn_if_every_gold_failed(list(scores.values()), remedy)
        counted = {
            number: score
            for number, score in scores.items()
            if not (
                self._mask_empty_gold and score.empty_gold and self._is_empty(*ours[number][1:])
            )
        }
        if log_metric := columns.get("log_metric"):
            self._log(log_metric, list(scores.values()), list(counted.values()))
        rewards = {number: score.reward for number, score in counted.items()}
        return [rewards.get(number) for number in range(len(completions))]

    def _is_empty(self, database: str, gold: str) -> bool:
        """Whether the gold is empty on every database. A mismatch ends a test suite too early to
        tell.
        """
        return not self._test_suite or self._scorer.score([(gold, database, gold)])[0].empty_gold

    def _log(
        self, log_metric: Callable[[str, float], None], scores: list[Score], counted: list[Score]
    ) -> None:
        judged = [score for score in counted if score.status != GOLD_ERROR]
        metrics: dict[str, Sequence[float]] = {
            "accuracy": [score.status == MATCH for score in judged],
            "empty_gold": [score.empty_gold for score in scores],
            **{status: [score.status == status for score in scores] for status in DEFAULT_REWARDS},
        }
        if self._scorer.gives_soft_f1:
            metrics["soft_f1"] = [score.soft_f1 or 0.0 for score in judged]
        # Ranks gather each name from one another, so all must log the same. TRL skips a NaN.
        has_other_ranks = os.environ.get("WORLD_SIZE", "1") != "1"
        for name, values in metrics.items():
            if values or has_other_ranks:
                mean = sum(values) / len(values) if values else math.nan
                log_metric(f"{self.__name__}/{name}", mean)

    def close(self) -> None:
        self._scorer.close()


def _candidates(columns: Mapping[str, Any], names: Sequence[str], option: str) -> list[str]:
    # Spider's own files keep the gold in query, and its parse tree in sql.
    found = [name for name in names if _holds_values(columns.get(name))]
    if not found:
        raise InputError(
            f"the data set has no column {names[0]} among {', '.join(columns) or 'no columns'}",
            remedy=f"Name the right one with {option}=, and keep remove_unused_columns off.",
        )
    return found


def _warn_of_rivals(columns: Mapping[str, Any], chosen: str, rivals: Sequence[str]) -> None:
    if others := [name for name in rivals if list(columns[name]) != list(columns[chosen])]:
        warnings.warn(
            f"The columns {' and '.join([chosen, *others])} could each be the gold SQL, "
            f"and {chosen} is used. Name the right one with gold_column=.",
            stacklevel=3,
        )


def _column(columns: Mapping[str, Any], name: str, length: int) -> Any:
    column = columns[name]
    if isinstance(column, str) or len(column) != length:
        raise InputError(
            f"the column {name} does not have the length {length}",
            remedy="Give a list with one value for each completion.",
        )
    return column


def _holds_values(column: Any) -> bool:
    return column is not None and not any(isinstance(value, Mapping) for value in column)
