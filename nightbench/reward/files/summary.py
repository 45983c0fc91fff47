"""What a stream of scores adds up to: overall, by database, and by the input's own columns."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from nightbench.formats.messages import count
from nightbench.reward.rollouts import DEFAULT_REWARDS, GOLD_ERROR, MATCH, MISMATCH, Score

_SHOWN_ERRORS = 10
_MAX_DISTINCT_ERRORS = 20_000

_Answers = Counter[tuple[bool, str | None]]
"""A question's rollouts, by whether they match and by the hash of their result."""


@dataclass(frozen=True)
class Breakdown:
    """What the user asked for beyond the usual totals."""

    columns: Sequence[str] = ()
    pass_at: Sequence[int] = ()
    question: str | None = None
    """The column that tells one question from another that has the same gold."""

    @property
    def by_question(self) -> bool:
        return bool(self.pass_at or self.question)


class _Tally:
    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.questions: dict[str, _Answers] = defaultdict(Counter)
        self._soft_f1: float | None = None

    def add(self, score: Score, question: str, times: int) -> None:
        self.statuses[score.status] += times
        if score.soft_f1 is not None:
            self._soft_f1 = (self._soft_f1 or 0.0) + times * score.soft_f1
        if question and score.status != GOLD_ERROR:
            self.questions[question][score.status == MATCH, score.result_hash] += times

    def totals(self, pass_at: Sequence[int]) -> dict[str, Any]:
        judged = self.statuses.total() - self.statuses[GOLD_ERROR]
        totals: dict[str, Any] = {
            "rollouts": self.statuses.total(),
            "matches": self.statuses[MATCH],
            "gold_errors": self.statuses[GOLD_ERROR],
            "accuracy": self.statuses[MATCH] / judged if judged else None,
        }
        if self._soft_f1 is not None:
            totals["soft_f1"] = self._soft_f1 / judged
        if questions := self.questions.values():
            totals["questions"] = len(questions)
            for k in pass_at:
                chances = [_pass_at(k, each) for each in questions if each.total() >= k]
                totals[f"pass@{k}"] = fmean(chances) if chances else None
            totals["majority_vote"] = fmean(map(_majority_vote, questions))
        return totals


class Summary:
    def __init__(self, breakdown: Breakdown) -> None:
        self._breakdown = breakdown
        self._overall = _Tally()
        self._by_database: dict[str, _Tally] = defaultdict(_Tally)
        self._by_column = {column: defaultdict[str, _Tally](_Tally) for column in breakdown.columns}
        self._errors: Counter[tuple[str, str]] = Counter()
        self._empty_golds = 0
        self._rewarded = 0
        self._total_reward = 0.0

    def add(
        self, db_id: str, groups: Sequence[str], question: str, score: Score, times: int
    ) -> None:
        """``groups`` has a value for each column of the breakdown."""
        self._overall.add(score, question, times)
        self._by_database[db_id].add(score, question, times)
        for tallies, group in zip(self._by_column.values(), groups, strict=True):
            tallies[group].add(score, question, times)
        self._empty_golds += times * score.empty_gold
        if score.reward is not None:
            self._rewarded += times
            self._total_reward += times * score.reward
        if score.status not in (MATCH, MISMATCH):
            self._errors[score.status, score.message] += times
            if len(self._errors) > _MAX_DISTINCT_ERRORS:
                commonest = self._errors.most_common(_MAX_DISTINCT_ERRORS // 2)
                self._errors = Counter(dict(commonest))

    def as_json(self) -> dict[str, Any]:
        fewest = min((each.total() for each in self._overall.questions.values()), default=1)
        pass_at = sorted(set(self._breakdown.pass_at or (1, fewest)))

        def totals_by_name(tallies: dict[str, _Tally]) -> dict[str, Any]:
            return {name: tallies[name].totals(pass_at) for name in sorted(tallies)}

        summary = {
            **self._overall.totals(pass_at),
            "mean_reward": self._total_reward / self._rewarded if self._rewarded else None,
            "empty_golds": self._empty_golds,
            "by_status": {status: self._overall.statuses[status] for status in DEFAULT_REWARDS},
            "by_database": totals_by_name(self._by_database),
            "commonest_errors": [
                {"status": status, "message": message, "count": times}
                for (status, message), times in self._errors.most_common(_SHOWN_ERRORS)
            ],
        }
        by_column = {column: totals_by_name(each) for column, each in self._by_column.items()}
        return summary | {"by_column": by_column} if by_column else summary

    @property
    def warnings(self) -> list[str]:
        warnings, statuses = [], self._overall.statuses
        if statuses[GOLD_ERROR]:
            warnings.append(
                f"The gold failed for {statuses[GOLD_ERROR]:,} of "
                f"{count(statuses.total(), 'rollout')}, which the accuracy leaves out. "
                "Mend the gold, or raise the timeout."
            )
        groups = (tally for tallies in self._by_column.values() for tally in tallies.values())
        tallies = [self._overall, *groups]
        for k in sorted(set(self._breakdown.pass_at)):
            short = {
                question
                for tally in tallies
                for question, answers in tally.questions.items()
                if answers.total() < k
            }
            if short:
                where = " overall or in a group" if self._by_column else ""
                warnings.append(
                    f"pass@{k} leaves out {count(len(short), 'question')} "
                    f"with fewer than {k} rollouts{where}."
                )
        return warnings


def _pass_at(k: int, answers: _Answers) -> float:
    """The chance that k of the rollouts, drawn without replacement, include a match."""
    wrong = sum(times for (matches, _), times in answers.items() if not matches)
    return 1 - math.comb(wrong, k) / math.comb(answers.total(), k)


def _majority_vote(answers: _Answers) -> float:
    """The chance that the commonest result is right, with ties drawn by lot. Errors do not vote."""
    votes = {(matches, result): times for (matches, result), times in answers.items() if result}
    most = max(votes.values(), default=0)
    winners = [matches for (matches, _), times in votes.items() if times == most]
    return fmean(winners) if winners else 0.0
