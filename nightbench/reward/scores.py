"""Scores any number of rollouts into a file in bounded memory, and totals the scores."""

import json
import marshal
import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import IO, Any

from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path
from nightbench.formats.messages import count, suggest
from nightbench.progress import OnProgress, ignore_progress
from nightbench.reward.columns import normalized
from nightbench.reward.comparison import text_hash
from nightbench.reward.databases import DatabaseFolder
from nightbench.reward.inputs import WideRecord
from nightbench.reward.rollouts import DEFAULT_REWARDS, GOLD_ERROR, MATCH, MISMATCH, Score
from nightbench.reward.scorer import Scorer

_SHOWN_ERRORS = 10
_MAX_DISTINCT_ERRORS = 20_000

_Answers = Counter[tuple[bool, str | None]]
"""A question's rollouts, by whether they match and by the hash of their result."""
_BATCH_ROLLOUTS = 8192
_BATCH_CHARACTERS = 2**24
_QUESTION_COLUMNS = ("question_id", "question", "prompt")
_OWN_FIELDS = frozenset(["index", "db_id", "status", "reward", "message", "empty_gold", "soft_f1"])
_MAX_KNOWN_COLUMNS = 1000
_Labels = tuple[str, tuple[str, ...], str]
"""A rollout's database id, its groups and its question."""
_Batch = list[tuple[str, str, _Labels, str]]
"""Each rollout's prediction, gold, labels, and other columns as the end of a JSON object."""


@dataclass(frozen=True)
class Breakdown:
    """The extra totals that the user asked for: groups, pass@K and the majority vote."""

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
                chances = [_pass_at(k, answers) for answers in questions if answers.total() >= k]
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
        """Count a score ``times`` times. ``groups`` has a value for each breakdown column."""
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
        fewest = min((answers.total() for answers in self._overall.questions.values()), default=1)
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
        by_column = {column: totals_by_name(tallies) for column, tallies in self._by_column.items()}
        return summary | {"by_column": by_column} if by_column else summary

    @property
    def warnings(self) -> list[str]:
        warnings, statuses = [], self._overall.statuses
        if statuses[GOLD_ERROR]:
            warnings.append(
                f"The gold failed for {statuses[GOLD_ERROR]:,} of "
                f"{count(statuses.total(), 'rollout')}, which the accuracy leaves out. "
                "Fix the gold, or raise the timeout."
            )
        if self._empty_golds:
            warnings.append(
                f"The gold finds no rows for {self._empty_golds:,} of "
                f"{count(statuses.total(), 'rollout')}, so any query that finds none matches it. "
                "Generated databases (--extra-databases) give most such golds rows."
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


def score_records(
    records: Iterable[WideRecord],
    databases: DatabaseFolder,
    scorer: Scorer,
    output: Path | None,
    on_progress: OnProgress = ignore_progress,
    breakdown: Breakdown | None = None,
) -> Summary:
    """Score the records and return totals. All are read first, so bad input fails early."""
    breakdown = breakdown or Breakdown()
    summary = Summary(breakdown)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    # Beside the output, since the temporary folder is often in memory.
    with (
        tempfile.TemporaryFile(dir=output.parent if output else None) as spool,
        ExitStack() as stack,
    ):
        sizes, total = [], 0
        for batch in _batches(records, databases, breakdown):
            sizes.append(spool.write(marshal.dumps(batch)))
            total += len(batch)
        spool.seek(0)
        file = None
        if output:
            temporary = stack.enter_context(atomic_path(output))
            file = stack.enter_context(temporary.open("w", encoding="ascii"))
        done = 0
        for size in sizes:
            on_progress(done, total)
            batch = marshal.loads(spool.read(size))
            _score(batch, done, databases, scorer, summary, file)
            done += len(batch)
    return summary


def _batches(
    records: Iterable[WideRecord], databases: DatabaseFolder, breakdown: Breakdown
) -> Iterator[_Batch]:
    batch: _Batch = []
    characters = 0
    known = {"db_id"}
    wanted = [*breakdown.columns, breakdown.question or "db_id"]
    missing = {column for column in wanted if normalized(column) != "dbid"}
    for (prediction, db_id, gold), others in records:
        databases.locate(db_id)
        if others and missing:
            missing = {column for column in missing if _heading(tuple(others), column) is None}
            known.update(others if len(known) < _MAX_KNOWN_COLUMNS else ())
        kept = _kept_as_json(others) if others else ""
        batch.append((prediction, gold, _labels(db_id, gold, others, breakdown), kept))
        characters += len(prediction) + len(gold) + len(kept)
        if len(batch) == _BATCH_ROLLOUTS or characters > _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if missing:
        raise InputError(
            f"the rollouts have no column {min(missing)} to group by",
            remedy=suggest(min(missing), sorted(known)),
        )
    yield batch


def _labels(db_id: str, gold: str, others: Mapping[str, Any], breakdown: Breakdown) -> _Labels:
    if not breakdown.columns and not breakdown.by_question:
        return db_id, (), ""
    cells: dict[Any, Any] = {**others, "db_id": db_id}
    headings = tuple(cells)
    groups = tuple(_label(cells.get(_heading(headings, column))) for column in breakdown.columns)
    if not breakdown.by_question:
        return db_id, groups, ""
    names = [breakdown.question] if breakdown.question else _QUESTION_COLUMNS
    question = cells.get(_heading(headings, *names))
    return db_id, groups, text_hash(ascii((db_id, gold, _label(question))))


@lru_cache(maxsize=256)
def _heading(headings: tuple[str, ...], *names: str) -> str | None:
    """The heading that matches the earliest of the names. An exact spelling is preferred."""
    for name in names:
        if alike := [heading for heading in headings if normalized(heading) == normalized(name)]:
            return name if name in alike else alike[0]
    return None


def _label(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _kept_as_json(others: Mapping[str, Any]) -> str:
    kept = {}
    for name, cell in others.items():
        free = name
        while free in _OWN_FIELDS or (free != name and free in others):
            free = f"input_{free}"
        kept[free] = cell
    text = json.dumps(kept, default=str)
    if "NaN" in text or "Infinity" in text:  # JSON has neither.
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    return f", {text[1:-1]}"


def _score(
    batch: _Batch,
    first_index: int,
    databases: DatabaseFolder,
    scorer: Scorer,
    summary: Summary,
    file: IO[str] | None,
) -> None:
    scores = scorer.score((text, databases.locate(db), gold) for text, gold, (db, _, _), _ in batch)
    scored = [(labels, score) for (_, _, labels, _), score in zip(batch, scores, strict=True)]
    counts = Counter(scored)
    for (labels, score), times in counts.items():
        summary.add(*labels, score, times)
    if file:
        fields = {key: _fields_as_json(key[0][0], key[1], scorer) for key in counts}
        file.writelines(
            f'{{"index": {index}, {fields[key]}{kept}}}\n'
            for index, (key, (_, _, _, kept)) in enumerate(
                zip(scored, batch, strict=True), first_index
            )
        )


def _fields_as_json(db_id: str, score: Score, scorer: Scorer) -> str:
    """A score's fields as JSON without the braces, so that equal scores can share the text."""
    fields = {
        "db_id": db_id,
        "status": score.status,
        "reward": score.reward,
        "message": score.message,
        "empty_gold": score.empty_gold,
    }
    if scorer.gives_soft_f1:
        fields["soft_f1"] = score.soft_f1
    return json.dumps(fields)[1:-1]
