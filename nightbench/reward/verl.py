"""Reward functions for verl. Its ``reward_kwargs`` become their keyword arguments.

Those are ``databases`` (by default ``$NIGHTBENCH_DATABASES``), ``test_suite``, ``mask_empty_gold``
and the arguments of ``Scorer``. verl needs a number for every rollout, so a masked one scores 0.0.
All rollouts of its question then do, which gives none of them an advantage.
"""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from nightbench.errors import InputError
from nightbench.reward.rollouts import DATABASE_FIELDS, GOLD_FIELDS, MATCH, first_field
from nightbench.reward.training import TrainingScorer

__all__ = ["compute_score", "compute_score_and_acc", "compute_score_batch"]

_VERL_ARGUMENTS = ("reward_router_address", "reward_model_tokenizer")
"""What verl's reward managers add when a reward model runs too."""
_scorers: dict[str, TrainingScorer] = {}
_setting_up = threading.Lock()


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: object = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the reward as ``score``, and 1 or 0 as ``acc``.

    verl would report a bare reward as the accuracy. For a masked rollout ``acc`` is None, which
    verl 0.9 leaves out of its means.
    """
    return _score([solution_str], [ground_truth], [extra_info], options)[0]


compute_score_and_acc = compute_score


def compute_score_batch(
    data_sources: Sequence[object],
    solution_strs: Sequence[str],
    ground_truths: Sequence[object],
    extra_infos: Sequence[object] | None = None,
    **options: Any,
) -> list[float]:
    """Return the rewards in order, for the batch manager of older releases of verl."""
    return [
        result["score"] for result in _score(solution_strs, ground_truths, extra_infos, options)
    ]


def _score(
    solution_strs: Sequence[str],
    ground_truths: Sequence[object],
    extra_infos: Sequence[object] | None,
    options: Mapping[str, Any],
) -> list[dict[str, Any]]:
    training = _scorer_for(options)
    if extra_infos is None:
        extra_infos = [None] * len(solution_strs)
    if not len(solution_strs) == len(ground_truths) == len(extra_infos):
        raise InputError("the lists differ in length", remedy="Give one value for each rollout.")
    rows = []
    for solution, truth, extra_info in zip(solution_strs, ground_truths, extra_infos, strict=True):
        gold = first_field([truth], GOLD_FIELDS) if isinstance(truth, Mapping) else truth
        database = first_field([extra_info, truth], DATABASE_FIELDS)
        if database is None or not isinstance(gold, str):
            raise InputError(
                f"the row names no {'database' if database is None else 'gold SQL'}",
                remedy="Put the SQL in ground_truth, and db_id or db_path in extra_info.",
            )
        rows.append((solution, database, gold))
    results = []
    for score, counts in training.score(
        rows, "Check that ground_truth holds SQL for this database."
    ):
        accuracy = float(score.status == MATCH) if counts else None
        result = {"score": score.reward or 0.0, "acc": accuracy}
        # verl takes a batch's keys from its first rollout, so every rollout has the same.
        if training.scorer.gives_soft_f1:
            result["soft_f1"] = score.soft_f1 if counts else None
        results.append(result)
    return results


def _scorer_for(options: Mapping[str, Any]) -> TrainingScorer:
    """Return the scorer for these options, which is kept since verl keeps no state for us."""
    ours = {name: value for name, value in options.items() if name not in _VERL_ARGUMENTS}
    ours["databases"] = ours.get("databases") or os.environ.get("NIGHTBENCH_DATABASES")
    key = repr(sorted(ours.items()))
    with _setting_up:
        if key not in _scorers:
            _scorers[key] = TrainingScorer(**ours)
        return _scorers[key]
