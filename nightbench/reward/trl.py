"""A reward function for TRL's trainers."""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nightbench.errors import InputError
from nightbench.reward.rollouts import (
    DATABASE_FIELDS,
    DEFAULT_REWARDS,
    GOLD_FIELDS,
    MATCH,
    Score,
)
from nightbench.reward.training import TrainingScorer

__all__ = ["SQLReward"]


class SQLReward:
    """A function for ``reward_funcs``. A rollout whose gold fails gets None, which TRL skips.

    Args:
        databases: The folder that database ids and relative paths start in.
        gold_column: The data set's column of gold SQL, if it has none of the usual names.
        database_column: Its column of database ids or paths, likewise.
        test_suite: Whether a prediction must match on every database in its id's folder.
        mask_empty_gold: Whether to give None at once where the gold finds no rows. By default,
            such a gold is judged on generated databases, and gets None only if none gives it rows.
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
        self._gold_names = [gold_column] if gold_column else GOLD_FIELDS
        self._database_names = [database_column] if database_column else DATABASE_FIELDS
        self._training = TrainingScorer(databases, test_suite, mask_empty_gold, **options)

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
            number: (completions[number], names[number], gold)
            for number, gold in enumerate(golds)
            if gold is not None
        }
        remedy = f"Check that the column {gold_name} holds SQL for these databases."
        scored = self._training.score(list(ours.values()), remedy)
        if log_metric := columns.get("log_metric"):
            self._log(log_metric, scored)
        rewards = {number: score.reward for number, (score, _) in zip(ours, scored, strict=True)}
        return [rewards.get(number) for number in range(len(completions))]

    def _log(
        self, log_metric: Callable[[str, float], None], scored: list[tuple[Score, bool]]
    ) -> None:
        scores = [score for score, _ in scored]
        judged = [score for score, counts in scored if counts]
        metrics: dict[str, Sequence[float]] = {
            "accuracy": [score.status == MATCH for score in judged],
            "empty_gold": [score.empty_gold for score in scores],
            **{status: [score.status == status for score in scores] for status in DEFAULT_REWARDS},
        }
        if self._training.scorer.gives_soft_f1:
            metrics["soft_f1"] = [score.soft_f1 or 0.0 for score in judged]
        # Ranks gather each name from one another, so all must log the same. TRL skips a NaN.
        has_other_ranks = os.environ.get("WORLD_SIZE", "1") != "1"
        for name, values in metrics.items():
            if values or has_other_ranks:
                mean = sum(values) / len(values) if values else math.nan
                log_metric(f"{self.__name__}/{name}", mean)

    def close(self) -> None:
        self._training.scorer.close()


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
