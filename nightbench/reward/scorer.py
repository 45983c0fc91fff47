"""``Scorer``, the public interface for scoring rollouts."""

import math
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Self

from nightbench.errors import InputError
from nightbench.reward.execution.engine import Engine
from nightbench.reward.execution.protocol import Method, Options, Verdict
from nightbench.reward.rollouts import (
    DEFAULT_REWARDS,
    GOLD_ERROR,
    MISMATCH,
    RolloutLike,
    Rows,
    Score,
)

_PARTIAL_CREDIT = "soft_f1"


class Scorer:
    """Scores rollouts in worker processes, which start on first use and stay warm.

    Threads may share a scorer. A forked or unpickled copy starts workers of its own, and scripts
    need no ``__main__`` guard. A missing database raises ``InputError`` before any work.

    Values compare as Python's do: 1 equals 1.0 but not ``'1'``, and NULL equals NULL. The cache
    forgets a database that changed, and keeps no timeout, ``random()`` or date function.

    Args:
        mode: How results are compared: ``spider``, ``bird`` or ``strict``.
        workers: How many processes. At most, and by default, one for each usable core.
            A trainer's ranks on one machine divide the default among them.
        timeout_s: The CPU time that one statement may take.
        cache: Whether to run equal statements once, within a batch and across batches.
        rewards: Rewards by status, to replace some of ``DEFAULT_REWARDS``.
            ``{"mismatch": "soft_f1"}`` gives a wrong result its soft F1 as the reward.
        float_tolerance: How far a float may be off, relatively or absolutely.
        max_rows: The rows that one result may have.
        memory_bytes: The memory that one worker may use.
        cache_bytes: The size of the cache, over all processes.
        soft_f1: Whether scores have BIRD's soft F1.
        hash_results: Whether scores have a hash of the result, to vote by.
        extra_databases: How many small databases to generate for each gold. A prediction must
            then match on all of them too, and on up to a quarter as many again if it adds constants
            of its own. They are cached under ``$NIGHTBENCH_HOME``.
        empty_gold_databases: Without ``extra_databases``, how many to generate for only those
            golds that find no rows.
    """

    def __init__(
        self,
        mode: str = Options.mode,
        workers: int | None = None,
        timeout_s: float = Options.timeout_s,
        cache: bool = True,
        *,
        rewards: Mapping[str, float | str | None] | None = None,
        float_tolerance: float = Options.float_tolerance,
        max_rows: int = Options.max_rows,
        memory_bytes: int = Options.memory_bytes,
        cache_bytes: int = Options.cache_bytes,
        soft_f1: bool = False,
        hash_results: bool = False,
        extra_databases: int = Options.extra_databases,
        empty_gold_databases: int = Options.empty_gold_databases,
    ) -> None:
        self._options = Options(
            mode,
            timeout_s,
            float_tolerance,
            max_rows,
            memory_bytes,
            cache_bytes,
            extra_databases,
            empty_gold_databases,
        )
        rewards = dict(rewards or {})
        self._gives_partial_credit = rewards.get(MISMATCH) == _PARTIAL_CREDIT
        if self._gives_partial_credit:
            del rewards[MISMATCH]
        self._rewards = _complete_rewards(rewards)
        self._method = Method(
            cache=bool(cache),
            soft_f1=bool(soft_f1) or self._gives_partial_credit,
            hash_results=bool(hash_results),
        )
        self._wanted_workers = workers
        self._engine = Engine(self._options, workers)

    @property
    def workers(self) -> int:
        return self._engine.workers

    @property
    def gives_soft_f1(self) -> bool:
        return self._method.soft_f1

    def score(self, rollouts: Iterable[RolloutLike]) -> list[Score]:
        """One score for each ``(prediction, database path, gold SQL)``, in the same order."""
        verdicts = self._engine.judge(rollouts, self._method)
        scores = {verdict: self._score(verdict) for verdict in set(verdicts)}
        return [scores[verdict] for verdict in verdicts]

    def execute(self, sql: str, database: str | os.PathLike[str]) -> Rows:
        """Return the rows of a statement or a completion, under the same limits as a prediction.

        Raises a ``QueryError`` if it fails, is refused or goes over a limit.
        """
        return self._engine.fetch(sql, database)

    def _score(self, verdict: Verdict) -> Score:
        status, message, empty_gold, _, details = verdict
        f1, result_hash = details or (0.0, None)
        if status == GOLD_ERROR or not self._method.soft_f1:
            f1 = None
        reward = f1 if status == MISMATCH and self._gives_partial_credit else self._rewards[status]
        return Score(status, reward, message, empty_gold, f1, result_hash)

    def clear_cache(self) -> None:
        self._engine.clear_cache()

    def close(self) -> None:
        """End the workers. Scoring again starts new ones."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_engine"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._engine = Engine(self._options, self._wanted_workers)


def _complete_rewards(rewards: Mapping[str, float | str | None]) -> dict[str, float | None]:
    complete = dict(DEFAULT_REWARDS)
    for status, reward in rewards.items():
        if status not in DEFAULT_REWARDS:
            raise InputError(
                f"there is no status {status!r} to reward",
                remedy=f"Use {', '.join(DEFAULT_REWARDS)}.",
            )
        if reward is not None and not (isinstance(reward, Real) and math.isfinite(reward)):
            raise InputError(f"the reward for {status} is {reward!r}", remedy="Give a number.")
        complete[status] = None if reward is None else float(reward)
    return complete
