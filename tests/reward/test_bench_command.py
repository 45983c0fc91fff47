import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nightbench.errors import NightbenchError
from nightbench.reward.bench import heavy_rollouts, load_function
from tests.support.running import nightbench

SMALL = ["--n", 6, "--heavy-n", 500]


def test_heavy_rollouts():
    rollouts = heavy_rollouts([Path("a.db"), Path("b.db"), Path("c.db")], 10_002, 100)
    assert [rollout.database for rollout in rollouts[:4]] == ["a.db", "b.db", "c.db", "a.db"]
    assert all(rollout.prediction == rollout.gold for rollout in rollouts)
    with closing(sqlite3.connect(":memory:")) as connection:
        sums = [connection.execute(rollouts[i].gold).fetchone()[0] for i in (0, 2, 10_001)]
    assert sums == [5050, 5253, 5151]


@pytest.mark.slow
def test_with_no_databases_it_uses_the_sample():
    done = nightbench("reward", "bench", *SMALL, "--profile-n", 2)
    for text in [
        "Profile of the first 2 rollouts",
        "planning",
        "Scoring 6 rollouts",
        "without cache",
    ]:
        assert text in done.stdout
    results = json.loads(Path("results/task1_results.json").read_text())
    assert list(results) == ["with_cache", "without_cache"]
    for row in results.values():
        assert list(row) == ["sequential_s", "parallel_s", "speedup"]
        assert row["speedup"] == row["sequential_s"] / row["parallel_s"]
    assert Path("results/task1_plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_own_rollouts_and_own_function(databases, tmp_path):
    Path("r.csv").write_text("pred,gold,db_id\nSELECT 1,SELECT 1,shop\nSELECT 2,SELECT 1,shop\n")
    (tmp_path / "team.py").write_text("def batch(rollouts, max_workers): return [max_workers] * 2")
    (tmp_path / "nb.toml").write_text(
        f'[reward]\ndatabases = "{databases}"\nfunction = "team:batch"'
    )
    done = nightbench(
        *("reward", "bench", "--rollouts", "r.csv", "--config", tmp_path / "nb.toml", "--json"),
        *("--skip-profile", "--max-workers", 1, "--output-dir", "out"),
    )
    result = json.loads(done.stdout)
    assert (result["rollouts"], result["workers"], result["function"]["other_verdicts"]) == (
        2,
        1,
        1,
    )
    assert "profile_mean_s" not in result
    assert Path("out/task1_results.json").exists()


@pytest.mark.slow
def test_scores_that_differ_fail_the_benchmark(databases):
    rows = "".join(f"SELECT random() > 0 AS a{number},SELECT 1,shop\n" for number in range(50))
    Path("r.csv").write_text(f"pred,gold,db_id\n{rows}")
    done = nightbench("reward", "bench", "--databases", databases, "--rollouts", "r.csv", expect=1)
    assert "different scores" in done.stderr
    assert not Path("results/task1_results.json").exists()


def test_a_folder_without_databases_is_an_error(tmp_path):
    done = nightbench("reward", "bench", *SMALL, "--databases", tmp_path, expect=2)
    assert "there is no database in this folder" in done.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("faulty_team:absent", "cannot load"),
        ("faulty_team:raises", "ZeroDivisionError"),
        ("faulty_team:short", "gave 0 rewards for 1 rollout."),
    ],
)
def test_faulty_functions(tmp_path, monkeypatch, name, message):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "faulty_team.py").write_text("raises = lambda r: 1 / 0\nshort = lambda r: []")
    with pytest.raises(NightbenchError, match=message):
        load_function(name, tmp_path, 1)([("", "", "")])
