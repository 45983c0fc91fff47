"""Turns rollouts into verdicts, and sends to the workers only what the cache does not hold."""

import dataclasses
import marshal
import os
import sys
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path

from nightbench.cores import usable_cores
from nightbench.errors import InputError
from nightbench.reward.comparison import text_hash
from nightbench.reward.databases import DatabaseVersion, current_versions
from nightbench.reward.execution.cache import BoundedCache
from nightbench.reward.execution.pool import Pool, Supervisor
from nightbench.reward.execution.protocol import MAX_CHARACTERS, Method, Options, Pair, Verdict
from nightbench.reward.extraction import completion_text, extract_sql
from nightbench.reward.rollouts import MATCH, QueryError, RolloutLike, Rows
from nightbench.reward.statements import first_statement, with_joined_operators

_VERDICT_BYTES = 700
"""The size assumed for a cached verdict, with its longest message and its overhead."""
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
"""Where torchrun, accelerate, DeepSpeed and MPI say how many ranks share this machine."""

_Key = tuple[DatabaseVersion, str, bool]
"""A database, a gold, and whether generated databases had a say in the verdicts."""


@dataclasses.dataclass(slots=True)
class _Question:
    """One gold statement, and the predictions that a batch has for it."""

    suite: list[DatabaseVersion]
    """The databases that a prediction must match on."""
    gold: str
    statements: list[str] = dataclasses.field(default_factory=list)
    """The predicted statements that are still to be judged."""
    verdicts: dict[str, Verdict] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(slots=True)
class _Known:
    """The cached verdicts for one gold statement on one database."""

    verdicts: dict[str, Verdict] = dataclasses.field(default_factory=dict)
    size_bytes: int = 0


class Engine:
    """The workers and the cache behind a scorer. Each call chooses its method and worker count."""

    def __init__(self, options: Options, workers: int | None = None) -> None:
        self._options = options
        self.workers = worker_count(workers)
        # Half for verdicts here and half for results in the workers, well within their memory.
        self._verdicts: BoundedCache[_Known] = BoundedCache(options.cache_bytes // 2)
        share = min(options.cache_bytes // 2 // self.workers, options.memory_bytes // 8)
        self._pool = Pool(self.workers, dataclasses.replace(options, cache_bytes=share))
        self._cache_generation = 0

    def close(self) -> None:
        self._pool.close()

    def clear_cache(self) -> None:
        self._verdicts.clear()
        self._cache_generation += 1

    def judge(
        self, rollouts: Iterable[RolloutLike], method: Method, workers: int | None = None
    ) -> list[Verdict]:
        questions, asked, statements = _read(rollouts, self._options.mode)
        self._judge_on(0, questions, method, workers)
        # Each further database of a test suite gets only the predictions that still match.
        turn, method = 1, method._replace(generate=False)
        while questions := [question for question in questions if turn < len(question.suite)]:
            earlier = [dict(question.verdicts) for question in questions]
            for question in questions:
                question.statements = [
                    statement
                    for statement in question.statements
                    if question.verdicts[statement][0] == MATCH
                ]
            self._judge_on(turn, questions, method, workers)
            for question, verdicts in zip(questions, earlier, strict=True):
                for statement in dict.fromkeys(question.statements):
                    both = verdicts[statement], question.verdicts[statement]
                    question.verdicts[statement] = _combined(*both, question.suite[turn])
            turn += 1
        return [
            question.verdicts[statement]
            for question, statement in zip(asked, statements, strict=True)
        ]

    def profile(self, rollout: RolloutLike, plan: bool) -> tuple[Verdict, dict[str, float]]:
        """Run one rollout's two statements without the cache, and time their stages."""
        (question,), _, (prediction,) = _read([rollout], self._options.mode)
        method = Method(cache=False, prepare_first=True, plan_first=plan)
        supervisor = self._supervisor(method, workers=1)
        verdicts = supervisor.judge(
            [(database, question.gold, prediction) for database in question.suite]
        )
        prepare_s, plan_s, exec_s = supervisor.stage_times
        verdict = next((verdict for verdict in verdicts if verdict[0] != MATCH), verdicts[0])
        return verdict, {"parse_s": prepare_s, "plan_s": plan_s, "exec_s": exec_s}

    def fetch(self, sql: object, database: str | os.PathLike[str]) -> Rows:
        """Run one statement without the cache. For a test suite, the first database is used."""
        statement = _statement(self._options.mode, completion_text(sql))
        pair = (current_versions(database)[0], "", statement)
        supervisor = self._supervisor(Method(cache=False, fetch=True), workers=1)
        ((status, message, _, _, packed),) = supervisor.judge([pair])
        if status != MATCH:
            error = QueryError(message)
            error.status = status
            raise error
        rows = Rows(marshal.loads(packed))
        rows.columns = rows.pop(0)
        return rows

    def _judge_on(
        self, turn: int, questions: list[_Question], method: Method, workers: int | None
    ) -> None:
        """Judge each question's statements on one database of its suite."""
        pairs: list[Pair] = []
        shares = []
        for question in sorted(questions, key=lambda question: question.suite[turn]):
            database, gold = question.suite[turn], question.gold
            key = (database, gold, method.generate)
            new = self._recall(key, question) if method.cache else question.statements
            pairs += [(database, gold, statement) for statement in new]
            shares.append((question, key, new))
        verdicts = iter(self._supervisor(method, workers).judge(pairs))
        for question, key, new in shares:
            found = dict(zip(new, verdicts, strict=False))
            question.verdicts |= found
            if method.cache and found:
                self._remember(key, found)

    def _recall(self, key: _Key, question: _Question) -> list[str]:
        """Fill in the verdicts that are known, and return the other distinct statements."""
        distinct = dict.fromkeys(question.statements)
        if known := self._verdicts.get(key):
            for statement in list(distinct):
                if verdict := known.verdicts.get(statement):
                    question.verdicts[statement] = verdict
                    del distinct[statement]
        return list(distinct)

    def _remember(self, key: _Key, found: dict[str, Verdict]) -> None:
        repeatable = {statement: verdict for statement, verdict in found.items() if verdict[3]}
        known = self._verdicts.get(key) or _Known(size_bytes=sys.getsizeof(key[1]))
        known.verdicts |= repeatable
        known.size_bytes += sys.getsizeof("".join(repeatable)) + _VERDICT_BYTES * len(repeatable)
        self._verdicts.put(key, known, known.size_bytes)

    def _supervisor(self, method: Method, workers: int | None) -> Supervisor:
        count = self.workers if workers is None else min(self.workers, worker_count(workers))
        return Supervisor(self._pool, self._options, method, self._cache_generation, count)


def worker_count(wanted: int | None) -> int:
    """The number of workers, at most one a core. By default, a trainer's ranks share the cores."""
    if wanted is None:
        counts = (os.environ.get(name, "") for name in _LOCAL_RANKS)
        ranks = next((int(count) for count in counts if count.isdecimal()), 1)
        return max(1, usable_cores() // max(1, ranks))
    if not hasattr(wanted, "__index__") or wanted < 1:
        raise InputError(f"workers is {wanted!r}", remedy="Ask for at least 1.")
    return min(int(wanted), usable_cores())


def _read(
    rollouts: Iterable[RolloutLike], mode: str
) -> tuple[list[_Question], list[_Question], list[str]]:
    """The distinct questions, then each rollout's question and statement.

    This checks every rollout and finds every database before any work.
    """
    versions = cache(current_versions)
    questions = []

    @cache
    def question_for(database: str, gold: str) -> _Question:
        if not isinstance(gold, str):
            raise TypeError(f"the gold is of type {type(gold).__name__}")
        questions.append(
            _Question(versions(database), _spelled_for(mode, first_statement(str(gold))))
        )
        return questions[-1]

    # A model often gives the same answer several times.
    statement_of = cache(partial(_statement, mode))
    asked, statements = [], []
    for number, rollout in enumerate(rollouts):
        try:
            prediction, database, gold = rollout
            question = question_for(os.fspath(database), gold)
            text = prediction if type(prediction) is str else completion_text(prediction)
        except InputError as error:
            raise InputError(str(error), place=f"rollout {number}") from None
        except (TypeError, ValueError) as error:
            raise InputError(
                str(error),
                place=f"rollout {number}",
                remedy="Give a list of (prediction, database path, gold SQL).",
            ) from None
        statement = statement_of(text)
        question.statements.append(statement)
        asked.append(question)
        statements.append(statement)
    return questions, asked, statements


def _statement(mode: str, text: str) -> str:
    if len(text) > MAX_CHARACTERS:  # A worker refuses it, once it has run the gold.
        return text[: MAX_CHARACTERS + 1]
    return _spelled_for(mode, extract_sql(text))


def _spelled_for(mode: str, statement: str) -> str:
    return with_joined_operators(statement) if mode == "spider" else statement


def _combined(earlier: Verdict, later: Verdict, database: DatabaseVersion) -> Verdict:
    status, message, empty_gold, repeatable, details = later
    if message:
        message = f"on {Path(database[0]).name}: {message}"
    if details:
        (earlier_f1, earlier_hash), (f1, hashed) = earlier[4], details
        details = min(earlier_f1, f1), hashed and text_hash(earlier_hash + hashed)
    return status, message, empty_gold and earlier[2], repeatable and earlier[3], details
