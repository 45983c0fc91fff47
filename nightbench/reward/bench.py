"""The timing benchmark: sequential against parallel scoring, with and without the cache."""

import dataclasses
import importlib
import inspect
import itertools
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.messages import count
from nightbench.measure import Timing, time_interleaved, time_work
from nightbench.progress import OnProgress
from nightbench.reward.databases import DatabaseFolder
from nightbench.reward.execution.engine import Engine, worker_count
from nightbench.reward.execution.protocol import Method, Options
from nightbench.reward.inputs import Record
from nightbench.reward.rollouts import GOLD_ERROR, MATCH, Rollout
from nightbench.runtime.locks import measurement_lock

RewardFunction = Callable[[list[Rollout]], list[float | None]]
CACHES = {"with_cache": True, "without_cache": False}
WAYS = ("sequential", "parallel")
_HEAVY_VARIANTS = 10_000
_HEAVY_BUDGET_S_PER_STEP = 1e-5
"""The time allowed for one step of the recursion. It is generous, so that none times out."""
Variant = tuple[str, str]
"""A key of ``CACHES``, and one of ``WAYS``."""


def load_function(name: str, folder: Path, workers: int) -> RewardFunction:
    """Import a team's batch reward function ``module:name``, from ``folder`` or the environment."""
    module, _, attribute = name.partition(":")
    sys.path.insert(0, str(folder))  # It stays, for what the function imports when it is called.
    try:
        function: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
        takes_workers = "max_workers" in inspect.signature(function).parameters
    except (Exception, SystemExit) as error:
        raise InputError(
            f"cannot load the function {name} ({describe(error)})",
            path=folder,
            remedy="Put its module in this folder, or install it.",
        ) from None
    options = {"max_workers": workers} if takes_workers else {}

    def call(rollouts: list[Rollout]) -> list[float | None]:
        try:
            given = function(list(rollouts), **options)
            rewards = [None if reward is None else float(reward) for reward in given]
        except (Exception, SystemExit) as error:
            raise NightbenchError(
                f"{name} failed ({describe(error)})",
                remedy="It gets a list of (prediction, database path, gold) and returns numbers.",
            ) from None
        if len(rewards) != len(rollouts):
            raise NightbenchError(
                f"{name} gave {count(len(rewards), 'reward')} "
                f"for {count(len(rollouts), 'rollout')}",
                remedy="Return one for each, in order.",
            )
        return rewards

    return call


@dataclass(frozen=True)
class Timings:
    rollouts: int
    workers: int
    by_variant: dict[Variant, Timing]
    statuses: list[str]
    disagreement: str | None
    """A description of the first run whose scores differed from the first run's, if any."""

    def results(self) -> dict[str, dict[str, float]]:
        """The content of ``task1_results.json``."""
        results = {}
        for cache in CACHES:
            sequential_s, parallel_s = (self.by_variant[cache, way].median_s for way in WAYS)
            results[cache] = {
                "sequential_s": sequential_s,
                "parallel_s": parallel_s,
                "speedup": sequential_s / parallel_s,
            }
        return results

    @property
    def warnings(self) -> list[str]:
        warnings = [timing.warning for timing in self.by_variant.values() if timing.warning][:1]
        if failed := self.statuses.count(GOLD_ERROR):
            warnings.append(
                f"The gold failed for {count(failed, 'rollout')}, whose predictions never ran."
            )
        return warnings


def heavy_rollouts(databases: Sequence[Path], count: int, heavy_n: int) -> list[Rollout]:
    """Rollouts whose statements keep a core busy, spread round-robin over the databases."""
    rollouts = []
    for number in range(count):
        sql = (
            "WITH RECURSIVE counter(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM counter "
            f"WHERE x < {heavy_n + number % _HEAVY_VARIANTS}) SELECT sum(x) FROM counter"
        )
        rollouts.append(Rollout(sql, str(databases[number % len(databases)]), sql))
    return rollouts


def with_heavy_budget(options: Options, heavy_n: int) -> Options:
    needed_s = (heavy_n + _HEAVY_VARIANTS) * _HEAVY_BUDGET_S_PER_STEP
    return dataclasses.replace(options, timeout_s=max(options.timeout_s, needed_s))


def first_rollouts(
    records: Iterable[Record], databases: DatabaseFolder, count: int
) -> list[Rollout]:
    return [
        Rollout(prediction, databases.locate(db_id), gold)
        for prediction, db_id, gold in itertools.islice(records, count)
    ]


def profile_stages(rollouts: Sequence[Rollout], options: Options) -> dict[str, float]:
    """The mean seconds a rollout spends in parsing, planning and execution."""
    with closing(Engine(options, workers=1)) as engine, measurement_lock("reward's profile"):
        _warm_up(engine, rollouts)
        times = [engine.profile(rollout, plan=True)[1] for rollout in rollouts]
    stages = {"parsing": "parse_s", "planning": "plan_s", "execution": "exec_s"}
    return {stage: statistics.fmean(row[key] for row in times) for stage, key in stages.items()}


def time_scoring(
    rollouts: Sequence[Rollout],
    options: Options,
    max_workers: int | None,
    repeats: int,
    on_progress: OnProgress,
    start_engine: Callable[[Options, int], Engine] = Engine,
) -> Timings:
    """Time all four variants, each with warm workers and from a cold cache."""
    workers = worker_count(max_workers)
    first_statuses: list[str] = []
    disagreements: list[str] = []
    runs = itertools.count()

    def score(cache: str, way: str) -> None:
        method = Method(cache=CACHES[cache])
        verdicts = engine.judge(rollouts, method, 1 if way == "sequential" else workers)
        statuses = [verdict[0] for verdict in verdicts]
        if not first_statuses:
            first_statuses.extend(statuses)
        elif statuses != first_statuses:
            disagreements.append(_disagreement(first_statuses, statuses, _label((cache, way))))

    def start_cold() -> None:
        planned = repeats * len(variants)  # Disturbed runs are repeated on top of these.
        on_progress(min(next(runs), planned), planned)
        engine.clear_cache()
        _warm_up(engine, rollouts)

    variants = {_label((cache, way)): (cache, way) for cache in CACHES for way in WAYS}
    with closing(start_engine(options, workers)) as engine:
        timings = time_interleaved(
            {name: partial(score, *variant) for name, variant in variants.items()},
            repeats=repeats,
            warmup=0,
            set_ups=dict.fromkeys(variants, start_cold),
        )
    by_variant = {variant: timings[name] for name, variant in variants.items()}
    disagreement = disagreements[0] if disagreements else None
    return Timings(len(rollouts), workers, by_variant, first_statuses, disagreement)


def time_function(
    function: RewardFunction, rollouts: list[Rollout], statuses: Sequence[str], repeats: int
) -> tuple[Timing, int]:
    """Return the function's timing, and the number of rollouts on which a reward of 1 or more
    disagrees with the status ``match``.
    """
    runs: list[list[float | None]] = []
    timing = time_work(
        "the team's reward function",
        lambda: runs.append(function(rollouts)),
        repeats=repeats,
        warmup=0,
    )
    pairs = zip(runs[0], statuses, strict=True)
    return timing, sum(((reward or 0) >= 1) != (status == MATCH) for reward, status in pairs)


def _label(variant: Variant) -> str:
    cache, way = variant
    return f"{way}, {cache.replace('_', ' ')}"


def _warm_up(engine: Engine, rollouts: Sequence[Rollout]) -> None:
    """Start every worker, and open the databases."""
    databases = dict.fromkeys(rollout.database for rollout in rollouts)
    trivial = [("SELECT 1", database, "SELECT 1") for database in databases]
    engine.judge(trivial * 2 * engine.workers, Method(cache=False))


def _disagreement(first: Sequence[str], other: Sequence[str], name: str) -> str:
    number = next(number for number, status in enumerate(other) if status != first[number])
    return (
        f"The runs gave different scores: rollout {number} was {first[number]} at first, and "
        f"{other[number]} when run {name}. Look for random(), the clock, or a slow query."
    )
