"""Reward functions for verl. Its ``reward_kwargs`` become their keyword arguments."""

import inspect
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from nightbench.errors import InputError
from nightbench.reward.databases import DatabaseFolder
from nightbench.reward.rollouts import (
    DATABASE_FIELDS,
    GOLD_FIELDS,
    MATCH,
    Score,
    first_field,
    warn_if_every_gold_failed,
)
from nightbench.reward.scorer import Scorer

__all__ = ["compute_score", "compute_score_and_acc", "compute_score_batch"]

_SCORER_OPTIONS = tuple(inspect.signature(Scorer).parameters)
_set_ups: dict[str, tuple[DatabaseFolder, Scorer]] = {}
_setting_up = threading.Lock()


def compute_score_and_acc(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: object = None,
    **options: Any,
) -> dict[str, float]:
    """The reward as ``score``, and 1 or 0 as ``acc``. The options are ``compute_score_batch``'s."""
    (score,), scorer = _score([solution_str], [ground_truth], [extra_info], **options)
    result = {"score": score.reward or 0.0, "acc": float(score.status == MATCH)}
    # verl takes a batch's keys from its first rollout, so every rollout has the same.
    return result | {"soft_f1": score.soft_f1 or 0.0} if scorer.gives_soft_f1 else result


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: object = None,
    **options: Any,
) -> float:
    """The reward alone, which verl also reports as the accuracy."""
    batch = [data_source], [solution_str], [ground_truth], [extra_info]
    return compute_score_batch(*batch, **options)[0]


def compute_score_batch(
    data_sources: Sequence[object],
    solution_strs: Sequence[str],
    ground_truths: Sequence[object],
    extra_infos: Sequence[object] | None = None,
    *,
    databases: str | os.PathLike[str] | None = None,
    test_suite: bool = False,
    **options: Any,
) -> list[float]:
    """Rewards in order. verl needs numbers, so a rollout whose gold fails gets 0.0.

    ``databases`` defaults to ``$NIGHTBENCH_DATABASES``. The options are those of ``Scorer``;
    others are ignored, because verl adds arguments of its own.
    """
    scores, _ = _score(solution_strs, ground_truths, extra_infos, databases, test_suite, **options)
    return [score.reward or 0.0 for score in scores]


def _score(
    solution_strs: Sequence[str],
    ground_truths: Sequence[object],
    extra_infos: Sequence[object] | None,
    databases: str | os.PathLike[str] | None = None,
    test_suite: bool = False,
    **options: Any,
) -> tuple[list[Score], Scorer]:
    folder, scorer = _set_up(
        databases or os.environ.get("NIGHTBENCH_DATABASES"), test_suite, options
    )
    if extra_infos is None:
        extra_infos = [None] * len(solution_strs)
    if not len(solution_strs) == len(ground_truths) == len(extra_infos):
        raise InputError("the lists differ in length", remedy="Give one value for each rollout.")
    rollouts = []
    for solution, truth, extra_info in zip(solution_strs, ground_truths, extra_infos, strict=True):
        gold = first_field([truth], GOLD_FIELDS) if isinstance(truth, Mapping) else truth
        database = first_field([extra_info, truth], DATABASE_FIELDS)
        if database is None or not isinstance(gold, str):
            raise InputError(
                f"the row names no {'database' if database is None else 'gold SQL'}",
                remedy="Put the SQL in ground_truth, and db_id or db_path in extra_info.",
            )
        rollouts.append((solution, folder.locate(str(database)), gold))
    scores = scorer.score(rollouts)
    warn_if_every_gold_failed(scores, "Check that ground_truth holds SQL for this database.")
    return scores, scorer


def _set_up(
    databases: str | os.PathLike[str] | None, test_suite: bool, options: Mapping[str, Any]
) -> tuple[DatabaseFolder, Scorer]:
    """The databases and the scorer for these options, cached since verl keeps no state for us."""
    ours = {name: options[name] for name in _SCORER_OPTIONS if name in options}
    key = repr((databases, test_suite, ours))
    with _setting_up:
        if key not in _set_ups:
            _set_ups[key] = (DatabaseFolder(databases, test_suite), Scorer(**ours))
        return _set_ups[key]
