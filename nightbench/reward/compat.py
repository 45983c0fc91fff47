"""Module-level functions for existing scripts. They share one set of workers and one cache.

Rewards are the defaults in the ``spider`` mode, except that a failing gold gives 0.0.
"""

import os
from collections.abc import Iterable

from nightbench.reward.execution.engine import Engine
from nightbench.reward.execution.protocol import Method, Options, Verdict
from nightbench.reward.rollouts import DEFAULT_REWARDS, RolloutLike

__all__ = [
    "clear_result_cache",
    "execution_reward",
    "execution_reward_batch_parallel",
    "execution_reward_batch_parallel_by_db",
    "execution_reward_batch_sequential",
    "execution_reward_timed",
    "set_use_cache",
    "set_use_schema_validation",
]

_engine = Engine(Options())
_method = Method()


def execution_reward(pred: str, db: str | os.PathLike[str], gold: str) -> float:
    return execution_reward_batch_sequential([(pred, db, gold)])[0]


def execution_reward_timed(
    pred: str, db: str | os.PathLike[str], gold: str, measure_plan: bool = False
) -> tuple[float, dict[str, float]]:
    """Return the reward, and ``parse_s``, ``plan_s`` and ``exec_s``. The cache is not used."""
    verdict, times = _engine.profile((pred, db, gold), measure_plan)
    return _reward(verdict), times


def execution_reward_batch_sequential(rollouts: Iterable[RolloutLike]) -> list[float]:
    return execution_reward_batch_parallel(rollouts, max_workers=1)


def execution_reward_batch_parallel(
    rollouts: Iterable[RolloutLike], max_workers: int | None = None
) -> list[float]:
    return [_reward(verdict) for verdict in _engine.judge(rollouts, _method, max_workers)]


def execution_reward_batch_parallel_by_db(
    rollouts: Iterable[RolloutLike], max_workers: int | None = None
) -> list[float]:
    """The same as ``execution_reward_batch_parallel``, which groups by database already."""
    return execution_reward_batch_parallel(rollouts, max_workers)


def set_use_cache(enabled: bool) -> None:
    global _method
    _method = _method._replace(cache=bool(enabled))


def set_use_schema_validation(enabled: bool) -> None:
    """Prepare each statement against the schema in a step of its own, before running it."""
    global _method
    _method = _method._replace(prepare_first=bool(enabled))


def clear_result_cache() -> None:
    _engine.clear_cache()


def _reward(verdict: Verdict) -> float:
    return DEFAULT_REWARDS[verdict[0]] or 0.0
