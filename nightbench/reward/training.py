"""What the adapters for TRL and verl share: their defaults, and which rollouts they leave out."""

import dataclasses
import difflib
import inspect
import os
import warnings
from collections.abc import Sequence
from typing import Any

from nightbench.errors import InputError
from nightbench.reward.databases import DatabaseFolder
from nightbench.reward.rollouts import GOLD_ERROR, Score
from nightbench.reward.scorer import Scorer

_EMPTY_GOLD_DATABASES = 16
_OPTIONS = ("databases", "test_suite", "mask_empty_gold", *inspect.signature(Scorer).parameters)


class TrainingScorer:
    """A scorer under which a query that finds nothing, such as ``SELECT 1 WHERE 0``, earns nothing.

    A gold that finds no rows is judged on generated databases, unless ``mask_empty_gold`` is set.
    If it still has no rows, its rollouts are masked, as are those of a gold that fails.
    """

    def __init__(
        self,
        databases: str | os.PathLike[str] | None = None,
        test_suite: bool = False,
        mask_empty_gold: bool = False,
        **options: Any,
    ) -> None:
        for name in options.keys() - _OPTIONS:
            close = difflib.get_close_matches(name, _OPTIONS, n=1)
            remedy = f"Did you mean {close[0]}?" if close else f"Use {', '.join(_OPTIONS)}."
            raise InputError(f"the SQL reward has no option {name}", remedy=remedy)
        self._databases = DatabaseFolder(databases, test_suite)
        self._test_suite = test_suite
        if not mask_empty_gold:
            options.setdefault("empty_gold_databases", _EMPTY_GOLD_DATABASES)
        self.scorer = Scorer(**options)

    def score(
        self, rows: Sequence[tuple[object, object, str]], remedy: str
    ) -> list[tuple[Score, bool]]:
        """Score each ``(completion, database id, gold)``, and say whether it counts.

        One that does not has the reward None, unless the user set one for ``gold_error``.

        ``remedy`` ends the warning for a batch in which every gold fails, since training would
        otherwise go on and learn nothing.
        """
        rollouts = [(text, self._databases.locate(str(name)), gold) for text, name, gold in rows]
        scores = self.scorer.score(rollouts)
        if scores and all(score.status == GOLD_ERROR for score in scores):
            warnings.warn(
                f"Every gold query of this batch failed, the first with: {scores[0].message}. "
                f"{remedy}",
                stacklevel=3,
            )
        return [
            (dataclasses.replace(score, reward=None), False)
            if self._is_empty(score, database, gold)
            else (score, score.status != GOLD_ERROR)
            for score, (_, database, gold) in zip(scores, rollouts, strict=True)
        ]

    def _is_empty(self, score: Score, database: str, gold: str) -> bool:
        if score.empty_gold and self._test_suite:  # A mismatch ends a test suite too early to tell.
            return self.scorer.score([(gold, database, gold)])[0].empty_gold
        return score.empty_gold
