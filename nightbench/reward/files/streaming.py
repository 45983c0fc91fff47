"""Scores any number of rollouts into a file, in bounded memory."""

import json
import marshal
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path
from nightbench.formats.messages import suggest
from nightbench.progress import OnProgress, ignore_progress
from nightbench.reward.databases import DatabaseFolder
from nightbench.reward.files.inputs import WideRecord
from nightbench.reward.files.summary import Breakdown, Summary
from nightbench.reward.rollouts import Score
from nightbench.reward.scorer import Scorer
from nightbench.reward.sql.measures import text_hash

_BATCH_ROLLOUTS = 8192
_BATCH_CHARACTERS = 2**24
_QUESTION_COLUMNS = ("question_id", "question", "prompt")
_OWN_FIELDS = frozenset(["index", "db_id", "status", "reward", "message", "empty_gold", "soft_f1"])
_MAX_KNOWN_COLUMNS = 1000

_Labels = tuple[str, tuple[str, ...], str]
"""A rollout's database id, its groups and its question."""
_Batch = list[tuple[str, str, _Labels, str]]
"""Each rollout's prediction, gold, labels, and other columns as the end of a JSON object."""


def score_records(
    records: Iterable[WideRecord],
    databases: DatabaseFolder,
    scorer: Scorer,
    output: Path | None,
    on_progress: OnProgress = ignore_progress,
    breakdown: Breakdown | None = None,
) -> Summary:
    """Read everything first, so that a bad line or a missing database costs no work."""
    breakdown = breakdown or Breakdown()
    summary = Summary(breakdown)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    # Beside the output, since the temporary folder is often in memory.
    with tempfile.TemporaryFile(dir=output.parent if output else None) as spool:
        sizes, total = [], 0
        for batch in _batches(records, databases, breakdown):
            sizes.append(spool.write(marshal.dumps(batch)))
            total += len(batch)
        spool.seek(0)

        def score_into(file: IO[str] | None) -> None:
            done = 0
            for size in sizes:
                on_progress(done, total)
                batch = marshal.loads(spool.read(size))
                _score(batch, done, databases, scorer, summary, file)
                done += len(batch)

        if output is None:
            score_into(None)
            return summary
        with atomic_path(output) as temporary, temporary.open("w", encoding="ascii") as file:
            score_into(file)
    return summary


def _batches(
    records: Iterable[WideRecord], databases: DatabaseFolder, breakdown: Breakdown
) -> Iterator[_Batch]:
    batch: _Batch = []
    characters = 0
    known = {"db_id"}
    wanted = [*breakdown.columns, breakdown.question or "db_id"]
    missing = {column for column in wanted if _spelled(column) != "dbid"}
    for (prediction, db_id, gold), others in records:
        databases.locate(db_id)
        if others and missing:
            missing = {each for each in missing if _heading(tuple(others), each) is None}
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
    groups = tuple(_label(cells.get(_heading(headings, each))) for each in breakdown.columns)
    if not breakdown.by_question:
        return db_id, groups, ""
    names = [breakdown.question] if breakdown.question else _QUESTION_COLUMNS
    question = cells.get(_heading(headings, *names))
    return db_id, groups, text_hash(ascii((db_id, gold, _label(question))))


@lru_cache(maxsize=256)
def _heading(headings: tuple[str, ...], *names: str) -> str | None:
    """That of the first name which the table has. An exact spelling outranks another."""
    for name in names:
        if alike := [heading for heading in headings if _spelled(heading) == _spelled(name)]:
            return name if name in alike else alike[0]
    return None


def _spelled(heading: str) -> str:
    return "".join(filter(str.isalnum, heading)).casefold()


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
        fields = {each: _fields_as_json(each[0][0], each[1], scorer) for each in counts}
        file.writelines(
            f'{{"index": {index}, {fields[each]}{kept}}}\n'
            for index, (each, (_, _, _, kept)) in enumerate(
                zip(scored, batch, strict=True), first_index
            )
        )


def _fields_as_json(db_id: str, score: Score, scorer: Scorer) -> str:
    """Without the braces. Most lines of a batch have these in common with others."""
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
