import json
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import NIGHTBENCH, nightbench, nightbench_process
from tests.support.services import wait_for
from tests.support.sql import ENDLESS, has_ended, workers_of

FILES = ["--gold", "gold.txt", "--pred", "predict.txt", "-o", "scores.jsonl"]


def write(*rollouts):
    Path("gold.txt").write_text("".join(f"{gold}\t{db_id}\n" for _, db_id, gold in rollouts))
    Path("predict.txt").write_text("".join(f"{prediction}\n" for prediction, _, _ in rollouts))


def files_here():
    return {path.name for path in Path().iterdir()}


def test_named_columns_empty_golds_and_extra_databases(databases):
    gold = "SELECT name FROM item WHERE value > 100"
    Path("a.csv").write_text(f"a,b,c\nSELECT 1 WHERE 0,{gold},shop\n")
    columns = ["--pred-column", "a", "--gold-column", "b", "--database-column", "c"]
    command = ["reward", "score", "--rollouts", "a.csv", "--databases", databases, *columns]
    done = nightbench(*command)
    assert "(1 of 1 match)" in done.stdout
    assert "The gold finds no rows for 1 of 1 rollout" in " ".join(done.stderr.split())
    summary = json.loads(nightbench(*command, "--extra-databases", "2", "--json").stdout)
    assert (summary["matches"], summary["empty_golds"]) == (0, 0)


def test_scores_and_summary(databases):
    write(
        ("SELECT 3.0", "shop", "SELECT count(*) FROM item"),
        ("", "shop", "SELECT * FROM nothing_yet"),
        ("SELECT x", "shop", "SELECT 1"),
        ("SELECT 1", "shop", "SELECT y"),
    )
    done = nightbench(
        "reward", "score", *FILES, "--databases", databases, "--reward", "error=-2", "--json"
    )
    lines = [json.loads(line) for line in Path("scores.jsonl").read_text().splitlines()]
    assert list(lines[0]) == ["index", "db_id", "status", "reward", "message", "empty_gold"]
    assert [list(line.values()) for line in lines] == [
        [0, "shop", "match", 1, "", False],
        [1, "shop", "no_sql", -1, "there is no statement", True],
        [2, "shop", "error", -2, "no such column: x", False],
        [3, "shop", "gold_error", None, "no such column: y", False],
    ]
    summary = json.loads(done.stdout)
    totals = {"rollouts": 4, "matches": 1, "gold_errors": 1, "accuracy": 1 / 3}
    assert summary["by_database"] == {"shop": totals}
    assert (summary["accuracy"], summary["mean_reward"]) == (1 / 3, -2 / 3)
    assert summary["by_status"]["no_sql"] == 1
    assert {"status": "error", "message": "no such column: x", "count": 1} in summary[
        "commonest_errors"
    ]
    assert "The gold failed for 1 of 4" in done.stderr


@pytest.mark.slow
def test_a_missing_database_is_reported_before_any_work(databases):
    write(*[(ENDLESS, "shop", "SELECT 1")] * 10_000, ("SELECT 1", "gone", "SELECT 1"))
    done = nightbench(
        "reward", "score", *FILES, "--databases", databases, "--timeout", 9999, expect=2
    )
    assert "there is no database 'gone'" in done.stderr
    assert files_here() == {"gold.txt", "predict.txt"}
    assert [path.name for path in databases.iterdir()] == ["shop"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gold", "gold.txt"], "need one source"),
        ([*FILES, "-o", "predict.txt"], "would replace an input"),
        ([*FILES, "--mode", "exact"], "'spider', 'bird', 'strict'"),
    ],
)
def test_mistakes(databases, arguments, message):
    write(("SELECT 1", "shop", "SELECT 1"))
    assert (
        message
        in nightbench("reward", "score", *arguments, "--databases", databases, expect=2).stderr
    )
    assert Path("predict.txt").read_text() == "SELECT 1\n"


@pytest.mark.slow
def test_ctrl_c_leaves_no_worker_and_keeps_the_old_scores(databases):
    write((ENDLESS, "shop", "SELECT 1"))
    Path("scores.jsonl").write_text("old")
    command = [*NIGHTBENCH, "reward", "score", *FILES, "--databases", databases, "--timeout", "600"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        (worker,) = wait_for(lambda: workers_of(process.pid), "a worker")
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    wait_for(lambda: has_ended(worker), "the worker to end")
    assert files_here() == {"gold.txt", "predict.txt", "scores.jsonl"}
    assert Path("scores.jsonl").read_text() == "old"


@pytest.mark.slow
def test_a_write_that_fails_leaves_no_scores(databases):
    write(*[("SELECT 1", "shop", "SELECT 1")] * 1000)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    done = nightbench_process(
        "reward", "score", *FILES, "--databases", databases, expect=1, preexec_fn=limit_files
    )
    assert "scores.jsonl: File too large" in done.stderr
    assert files_here() == {"gold.txt", "predict.txt"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "width"), [(100_000, 2000), pytest.param(1_000_000, 100, marks=pytest.mark.drill)]
)
def test_rollouts_stream_in_less_memory_than_their_file_takes(databases, count, width):
    padding = "x" * width
    with Path("gold.txt").open("w") as gold, Path("predict.txt").open("w") as predictions:
        for number in range(count):
            gold.write(f"SELECT {number // 100}\tshop\n")
            predictions.write(f"SELECT {number // 100} + {number % 4} AS {padding}\n")
    # The peak of this very process: what the system reports to a parent includes the parent's own.
    script = (
        "import atexit, pathlib; from nightbench.cli import main\n"
        "status = pathlib.Path('/proc/self/status')\n"
        "atexit.register(lambda: print(status.read_text().split('VmHWM:')[1].split()[0]))\n"
        "main()"
    )
    command = [sys.executable, "-c", script, "reward", "score", *FILES, "--databases", databases]
    *summary, peak_kib = subprocess.check_output(command, text=True).splitlines()
    assert f"({count // 4:,} of {count:,} match)" in summary[-2]
    assert int(peak_kib) * 1024 < Path("predict.txt").stat().st_size
    with Path("scores.jsonl").open() as scores:
        for number, line in enumerate(scores):
            assert line.startswith(f'{{"index": {number}, ')
            assert ('"match"' in line) == (number % 4 == 0)
    assert number == count - 1
    for name in files_here():
        Path(name).unlink()
