"""Score text-to-SQL rollouts by executing them.

This needs only apsw and sqlglot, as do the modules ``trl``, ``verl`` and ``compat``.
"""

from nightbench.reward.extraction import extract_sql
from nightbench.reward.rollouts import DEFAULT_REWARDS, QueryError, Rollout, Rows, Score
from nightbench.reward.scorer import Scorer

__all__ = ["DEFAULT_REWARDS", "QueryError", "Rollout", "Rows", "Score", "Scorer", "extract_sql"]
