import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from nightbench.cores import usable_cores
from nightbench.errors import NightbenchError
from nightbench.reward import Scorer
from nightbench.reward.execution import pool
from tests.support.services import wait_for
from tests.support.sql import ENDLESS, ONE_LONG_OPCODE, counting_to, has_ended, statuses, workers_of

pytestmark = pytest.mark.slow

BUDGET_S = 0.4


def ended_children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_s(process):
    return sum(process.cpu_times()[:2])


def warm_worker(scorer, shop):
    assert statuses(scorer, shop, ["SELECT 0"], "SELECT 0") == ["match"]
    (worker,) = workers_of()
    return worker


def wait_until_busy(worker):
    idle_s = cpu_s(worker)
    wait_for(lambda: cpu_s(worker) > idle_s + 0.03, "the worker to get busy")


@pytest.fixture(autouse=True)
def only_this_tests_workers(monkeypatch):
    """Other modules' scorers may still have workers in this process."""
    others, every = workers_of(), workers_of
    monkeypatch.setitem(globals(), "workers_of", lambda pid=None: every(pid) - others)


@pytest.mark.parametrize(
    "runaway", [ENDLESS, "SELECT count(*) FROM number a, number b, number c", ONE_LONG_OPCODE]
)
def test_a_runaway_is_stopped_within_twice_the_budget(shop, runaway):
    with Scorer(workers=1, timeout_s=BUDGET_S) as scorer:
        worker = warm_worker(scorer, shop)
        before_s = ended_children_cpu_s() + cpu_s(worker)
        assert statuses(scorer, shop, [runaway], "SELECT 1") == ["timeout"]
        for survivor in workers_of():
            wait_for(lambda s=survivor: s.status() == psutil.STATUS_SLEEPING, "the worker to rest")
    assert BUDGET_S / 2 < ended_children_cpu_s() - before_s < 2 * BUDGET_S
    assert not workers_of()


@pytest.mark.parametrize("workers", [1, 2])
def test_only_the_offenders_are_marked(shop, workers):
    predictions = [f"SELECT 1 WHERE {number} < 0" for number in range(300)]
    predictions[7], predictions[200] = ONE_LONG_OPCODE, ENDLESS
    with Scorer(workers=workers, timeout_s=0.1) as scorer:
        scores = scorer.score([(sql, shop, "SELECT 1 WHERE 0") for sql in predictions])
    failed = {n: score.status for n, score in enumerate(scores) if score.status != "match"}
    assert failed == {7: "timeout", 200: "timeout"}
    assert all(score.empty_gold for score in scores)


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("gold", [ENDLESS, ONE_LONG_OPCODE])
def test_a_slow_gold_costs_its_budget_once(shop, gold, cache):
    rollouts = [(f"SELECT {number}", shop, gold) for number in range(50)]
    before_s = ended_children_cpu_s()
    with Scorer(workers=1, timeout_s=0.1, cache=cache) as scorer:
        scores = scorer.score([*rollouts, ("SELECT 1", shop, "SELECT 1.0")])
    assert [(score.status, score.reward) for score in scores] == [("gold_error", None)] * 50 + [
        ("match", 1)
    ]
    assert ended_children_cpu_s() - before_s < 2.5


def test_time_without_the_cpu_does_not_count(shop):
    with Scorer(workers=1, timeout_s=0.5) as scorer, ThreadPoolExecutor() as threads:
        worker = warm_worker(scorer, shop)
        worker.suspend()
        found = threads.submit(statuses, scorer, shop, [counting_to(200_000)], "SELECT 200000")
        while not found.done():  # Let it run in short spells, over more than its budget.
            worker.resume()
            time.sleep(0.005)
            worker.suspend()
            time.sleep(0.1)
        worker.resume()
    assert found.result() == ["match"]


def test_a_worker_killed_from_outside_changes_no_score(shop):
    predictions = ["SELECT 1", counting_to(3_000_000), "SELECT 3000000"]
    with Scorer(workers=1, timeout_s=60) as scorer, ThreadPoolExecutor() as threads:
        warm_worker(scorer, shop).kill()
        assert statuses(scorer, shop, ["SELECT 2"], "SELECT 2.0") == ["match"]
        (worker,) = workers_of()
        found = threads.submit(statuses, scorer, shop, predictions, "SELECT 3e6")
        wait_until_busy(worker)
        worker.kill()
        assert found.result() == ["mismatch", "match", "match"]


def test_a_worker_that_blocks_is_replaced(shop, monkeypatch):
    with Scorer(workers=1, timeout_s=0.05) as scorer:
        worker = warm_worker(scorer, shop)
        monkeypatch.setattr(pool, "WALL_CLOCK_FLOOR_S", 1.0)
        monkeypatch.setattr(pool, "MAX_ATTEMPTS", 20)
        worker.suspend()
        assert statuses(scorer, shop, ["SELECT 1"], "SELECT 1.0") == ["match"]
        assert has_ended(worker)


def test_a_rollout_that_never_answers_is_given_up(shop, monkeypatch):
    with Scorer(workers=1, timeout_s=600) as scorer:
        warm_worker(scorer, shop)
        monkeypatch.setattr(pool, "WALL_CLOCK_FLOOR_S", 1.5)
        monkeypatch.setattr(pool, "WALL_CLOCK_BUDGETS", 0)
        monkeypatch.setattr(pool, "MAX_ATTEMPTS", 1)
        (score,) = scorer.score([(ENDLESS, shop, "SELECT 1")])
    assert (score.status, score.message) == ("timeout", "no answer within 1.5 s")


def test_workers_that_cannot_start_are_an_error(shop, monkeypatch):
    monkeypatch.setattr(pool, "_START_WORKER", "raise SystemExit(3)")
    with pytest.raises(NightbenchError, match="exit code 3"), Scorer() as scorer:
        scorer.score([("SELECT 1", shop, "SELECT 1")])


def test_scoring_goes_on_after_ctrl_c(shop):
    with Scorer(workers=1, timeout_s=600) as scorer, ThreadPoolExecutor() as threads:
        worker = warm_worker(scorer, shop)
        threads.submit(lambda: (wait_until_busy(worker), os.kill(os.getpid(), signal.SIGINT)))
        with pytest.raises(KeyboardInterrupt):
            statuses(scorer, shop, [ENDLESS], "SELECT 1")
        assert has_ended(worker)
        assert statuses(scorer, shop, ["SELECT 2"], "SELECT 1") == ["mismatch"]


def test_workers_die_with_their_parent(shop):
    script = (
        "import sys; from nightbench.reward import Scorer\n"
        "Scorer(timeout_s=600).score([(sys.argv[1], sys.argv[2], 'SELECT 1')])"
    )
    with subprocess.Popen([sys.executable, "-c", script, ONE_LONG_OPCODE, shop]) as parent:
        (worker,) = wait_for(lambda: workers_of(parent.pid), "a worker")
        wait_for(lambda: cpu_s(worker) > 0.5, "the statement to run")
        parent.kill()
    wait_for(lambda: has_ended(worker), "the worker to end", timeout_s=20)


def test_threads_share_at_most_one_worker_a_core(shop):
    def score(number):
        return statuses(scorer, shop, [f"SELECT {n}" for n in range(20)], f"SELECT {number}.0")

    with Scorer(workers=64) as scorer:
        with ThreadPoolExecutor(13) as threads:
            found = [batch.index("match") for batch in threads.map(score, range(20))]
        started = workers_of()
        assert found == list(range(20))
        assert score(3)[3] == "match"
        assert 1 <= len(started) <= usable_cores()
        assert workers_of() >= started  # They outlive the threads that started them.


def test_a_forked_child_leaves_its_parents_workers_alone(shop):
    script = (
        "import os, sys; from nightbench.reward import Scorer\n"
        "scorer = Scorer(cache=False)\n"
        "def score(n): return scorer.score([(f'SELECT {n}', sys.argv[1], 'SELECT 1')])[0].reward\n"
        "score(1)\n"
        "child = os.fork()\n"
        "assert {score(1 if child else 0) for _ in range(200)} == {1 if child else 0}\n"
        "if child: print(os.waitpid(child, 0)[1], score(1))\n"
    )
    done = subprocess.run([sys.executable, "-c", script, shop], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0 1.0\n", "")


def test_a_forgotten_scorer_ends_its_workers(shop):
    scorer = Scorer(workers=1)
    worker = warm_worker(scorer, shop)
    del scorer
    assert has_ended(worker)
