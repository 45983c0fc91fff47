import time

import pytest

from nightbench.reward import Scorer
from nightbench.reward.execution.cache import BoundedCache
from nightbench.reward.execution.pool import Supervisor
from tests.support.sql import ENDLESS, counting_to, make_database, statuses, workers_of


@pytest.fixture
def settled(tmp_path):
    """A database that was written more than a clock tick ago."""
    path = make_database(tmp_path / "t.db", "CREATE VIEW dice AS SELECT random()")
    time.sleep(0.05)
    return path


@pytest.fixture
def sent(monkeypatch):
    """The predictions that reach a worker."""
    predictions, judge = [], Supervisor.judge

    def watch(self, pairs):
        predictions.extend(prediction for _, _, prediction in pairs)
        return judge(self, pairs)

    monkeypatch.setattr(Supervisor, "judge", watch)
    return predictions


def test_equal_statements_are_judged_once_until_the_cache_is_cleared(scorer, settled, sent):
    for _ in range(2):
        found = statuses(scorer, settled, ["SELECT 1", "<sql>SELECT 1;</sql>", "x"], "SELECT 1.0")
        assert found == ["match", "match", "error"]
    assert sent == ["SELECT 1", "x"]
    scorer.clear_cache()
    statuses(scorer, settled, ["SELECT 1"], "SELECT 1.0")
    assert len(sent) == 3


@pytest.mark.slow
def test_without_the_cache_every_statement_runs(settled):
    heavy = counting_to(300_000)

    def cpu_s(cache):
        others = workers_of()
        with Scorer(workers=1, cache=cache, timeout_s=30) as scorer:
            statuses(scorer, settled, ["SELECT 0"], "SELECT 0")
            (worker,) = workers_of() - others
            before_s = sum(worker.cpu_times()[:2])
            for batch in range(3):  # Other pairs each time, so that only the worker's cache helps.
                rollouts = [
                    (heavy, settled, f"SELECT {batch}"),
                    (f"SELECT {batch}", settled, heavy),
                ]
                scorer.score(rollouts * 2)
            return sum(worker.cpu_times()[:2]) - before_s

    assert cpu_s(cache=False) > 2.5 * cpu_s(cache=True)


@pytest.mark.parametrize(
    "changing",
    [
        "SELECT RANDOM()",
        "SELECT * FROM dice",
        "SELECT julianday('now')",
        "SELECT CURRENT_TIMESTAMP",
        ENDLESS,
    ],
)
def test_timeouts_chance_and_the_clock_are_not_kept(settled, sent, changing):
    with Scorer(workers=1, timeout_s=0.05) as scorer:
        for _ in range(2):
            scorer.score([(changing, settled, "SELECT 1"), ("SELECT 1", settled, changing)])
    assert len(sent) == 4


def test_a_random_statement_does_not_match_itself(scorer, settled):
    assert statuses(scorer, settled, ["SELECT * FROM dice"], "SELECT * FROM dice") == ["mismatch"]


def test_a_small_cache_forgets(settled, sent):
    predictions = [f"SELECT {number}" for number in range(100)]
    with Scorer(workers=1, cache_bytes=10_000) as scorer:
        for _ in range(2):
            assert statuses(scorer, settled, predictions, "SELECT 7.0").index("match") == 7
    assert len(sent) == 200


def test_the_bound_holds_and_what_is_used_stays():
    cache = BoundedCache(100_000)
    cache.put("used", "kept", 1000)
    cache.put("huge", "dropped", 100_000)
    for number in range(1000):
        cache.put(number, "item", 1000)
        assert cache.get("used") == "kept"
    assert cache.get("huge") is None
    assert cache.get(999) == "item"
    assert sum(cache.get(number) is not None for number in range(1000)) <= 100
