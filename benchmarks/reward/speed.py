"""The SQL scorer beside its peers, on real predictions, with warm workers and a cold cache."""

import multiprocessing
import sqlite3
import statistics
import time
from contextlib import closing
from pathlib import Path

import apsw
import psutil
from func_timeout import FunctionTimedOut, func_timeout
from skyrl_gym.envs.sql.utils import compute_score_single

from benchmarks.targets import Target, paired_ratio
from nightbench.figures import Table
from nightbench.measure import time_interleaved
from nightbench.render.terminal import show, show_table
from nightbench.reward import Rollout, Scorer, extract_sql
from nightbench.reward.bench import heavy_rollouts
from nightbench.reward.statements import spelling_key

PEER_REPEATS = 3
OWN_RUNS_PER_PEER_RUN = 5
CPU_REPEATS = 40
HEAVY_ROLLOUTS, HEAVY_N, HEAVY_REPEATS = 20, 200_000, 15


def measure(rollouts: list[Rollout]) -> list[Target]:
    return [*against_peers(rollouts), against_sqlite(rollouts), scaling(rollouts[0].database)]


def against_peers(rollouts: list[Rollout]) -> list[Target]:
    """All compare as sets, as both peers do. skyrl-gym takes only its own form of completion."""
    completions = [
        Rollout(f"<think>Query it.</think><solution>{prediction}</solution>", database, gold)
        for prediction, database, gold in rollouts
    ]
    with multiprocessing.Pool(2) as pool, Scorer("bird", workers=2) as scorer:
        peers = {
            "skyrl-gym": lambda: [
                compute_score_single(completion, gold, database)
                for completion, database, gold in completions
            ],
            "pool": lambda: [
                result.get()
                for result in [
                    pool.apply_async(score_with_a_thread, [rollout]) for rollout in rollouts
                ]
            ],
        }
        own = {
            "Nightbench, completions": lambda: [
                score.reward for score in scorer.score(completions)
            ],
            "Nightbench, plain SQL": lambda: [score.reward for score in scorer.score(rollouts)],
        }
        seconds: dict[str, list[float]] = {name: [] for name in peers | own}
        matches = {}
        scorer.score(rollouts)
        for name, work in [*peers.items(), *[*own.items()] * OWN_RUNS_PER_PEER_RUN] * PEER_REPEATS:
            scorer.clear_cache()
            started = time.perf_counter()
            rewards = work()
            seconds[name].append(time.perf_counter() - started)
            matches[name] = rewards.count(1.0)
    median = {name: statistics.median(samples) for name, samples in seconds.items()}
    show_table(
        Table(
            title=f"{len(rollouts):,} rollouts",
            columns=["scorer", "seconds", "rollouts a second", "matches"],
            rows=[
                [name, taken, len(rollouts) / taken, matches[name]]
                for name, taken in median.items()
            ],
        )
    )
    return [
        Target(
            "rollouts a second, against skyrl-gym on the same completions",
            median["skyrl-gym"] / median["Nightbench, completions"],
            at_least=25,
        ),
        Target(
            "rollouts a second, against a pool with a thread for each rollout",
            median["pool"] / median["Nightbench, plain SQL"],
            at_least=10,
        ),
    ]


def score_with_a_thread(rollout: Rollout) -> float:
    """As BIRD's evaluator works: a task, a connection and a timeout thread for each rollout."""

    def compare() -> float:
        with closing(sqlite3.connect(rollout.database)) as connection:
            predicted = connection.execute(rollout.prediction).fetchall()
            return float(set(predicted) == set(connection.execute(rollout.gold).fetchall()))

    try:
        return func_timeout(30, compare)
    except (sqlite3.Error, FunctionTimedOut):
        return 0.0


def against_sqlite(rollouts: list[Rollout]) -> Target:
    """The limit: each distinct statement once, on a kept connection, and nothing compared."""
    statements = sorted(
        {
            (rollout.database, extract_sql(sql))
            for rollout in rollouts
            for sql in (rollout.prediction, rollout.gold)
        }
    )
    cursors = {
        database: apsw.Connection(database, flags=apsw.SQLITE_OPEN_READONLY).cursor()
        for database in {database for database, _ in statements}
    }

    # The scorer also runs only once what differs in letter case and spacing alone.
    spellings = list(
        {(statement[0], spelling_key(statement[1])): statement for statement in statements}.values()
    )

    def bare(statements=statements) -> None:
        for database, sql in statements:
            try:  # noqa: SIM105 - suppress() would slow the limit down.
                cursors[database].execute(sql, can_cache=False).fetchall()
            except apsw.Error:
                pass

    with Scorer(workers=2) as scorer:
        bare()
        scorer.score(rollouts)
        bare_s = spellings_s = scorer_s = 0.0
        # Sums, since the system counts other processes' time in ticks of 10 ms.
        for _ in range(CPU_REPEATS):
            scorer.clear_cache()
            bare_s += cpu_s(bare) / CPU_REPEATS
            spellings_s += cpu_s(lambda: bare(spellings)) / CPU_REPEATS
            scorer_s += cpu_s(lambda: scorer.score(rollouts)) / CPU_REPEATS
    show(
        f"CPU: {bare_s:.3f} s for {len(statements):,} bare statements, {scorer_s:.3f} s to score\n"
        f"With each spelling once, {len(spellings):,} bare statements take {spellings_s:.3f} s, "
        f"and the scorer {scorer_s / spellings_s:.2f} times that\n"
    )
    return Target("CPU time, against bare SQLite", scorer_s / bare_s, at_most=1.25)


def cpu_s(work) -> float:
    before = tree_cpu_s()
    work()
    return tree_cpu_s() - before


def tree_cpu_s() -> float:
    workers = [child.cpu_times() for child in psutil.Process().children()]
    return time.process_time() + sum(times.user + times.system for times in workers)


def scaling(database: str) -> Target:
    rollouts = heavy_rollouts([Path(database)], HEAVY_ROLLOUTS, HEAVY_N)
    with Scorer(workers=1) as one, Scorer(workers=2) as two:
        timings = time_interleaved(
            {"one": lambda: one.score(rollouts), "two": lambda: two.score(rollouts)},
            repeats=HEAVY_REPEATS,
            set_ups={"one": one.clear_cache, "two": two.clear_cache},
        )
    one_s, two_s = timings["one"].median_s, timings["two"].median_s
    show(f"Heavy rollouts in one database: {one_s:.2f} s with one worker, {two_s:.2f} s with two\n")
    speed_up = paired_ratio(timings["one"], timings["two"])
    return Target("two workers against one, on heavy rollouts", speed_up, at_least=1.7)
