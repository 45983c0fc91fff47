import json
import shutil
from pathlib import Path

import pytest
from pydantic import ValidationError

from nightbench.errors import InputError
from nightbench.reward import sample, steps
from nightbench.reward.steps import SQLite
from nightbench.settings.loading import load_settings
from nightbench.steps import Step
from tests.support.running import materialize, metadata_of
from tests.support.sql import content_of, make_database

ASSETS = ["sql_databases", "rollouts", "reward_scores", "reward_timings"]
WORKS = [steps.list_databases, steps.collect_rollouts, steps.score_rollouts, steps.time_rewards]
QUICK = {"n": 4, "heavy_n": 500, "repeats": 1}
VERSION_1 = Path(__file__).parent / "version_1"


def run_steps(folder, settings, count=4):
    outcomes, inputs, source = {}, {}, None
    sqlite = SQLite(**settings.model_dump())
    for asset, work in list(zip(ASSETS, WORKS, strict=True))[:count]:
        (folder / asset).mkdir(parents=True)
        outcomes[asset] = work(Step(folder / asset, dict(inputs), folder, source), sqlite)
        inputs[asset], source = folder / asset, outcomes[asset].source or source
    return outcomes


def test_the_assets_on_sample_data_and_one_alone_later():
    result = materialize(ASSETS, {"reward": QUICK})
    assert all(check.passed for check in result.get_asset_check_evaluations())
    scores = metadata_of(result, "reward_scores")
    assert (scores["rollouts"], scores["matches"], scores["gold_errors"]) == (480, 282, 0)
    assert all(word in scores["By status"] for word in ["mismatch", "error", "refused", "sql"])
    assert metadata_of(result, "reward_timings")["timed_rollouts"] == "heavy"
    alone = materialize(["reward_scores"], {"reward": {"mode": "strict"}})
    assert 0 < metadata_of(alone, "reward_scores")["matches"] < 282


def test_the_sample_is_seeded(tmp_path):
    def generate(folder):
        sample.write_sample_databases(folder)
        sample.write_sample_rollouts(folder)
        return {path.name: content for path, content in content_of(folder).items()}

    assert generate(tmp_path / "first") == generate(tmp_path / "second")


def test_real_data(real_data, tmp_path):
    settings = load_settings(real_data / "real.toml").reward.model_copy(update=QUICK)
    outcomes = run_steps(tmp_path, settings)
    numbers = outcomes["reward_scores"].numbers
    assert (numbers["rollouts"], numbers["matches"]) == (6222, 4292)
    assert outcomes["sql_databases"].numbers["databases"] == 13
    assert not outcomes["rollouts"].source.sample
    assert outcomes["reward_timings"].facts == {"timed_rollouts": "given"}


@pytest.mark.slow
def test_databases_alone_get_heavy_rollouts_and_the_teams_function(tmp_path, monkeypatch):
    make_database(tmp_path / "data" / "deep" / "down" / "shop.db")
    (tmp_path / "nightly_team.py").write_text("def batch(rollouts): return [1] * len(rollouts)")
    (tmp_path / "nb.toml").write_text(
        '[reward]\ndatabases = "data"\nfunction = "nightly_team:batch"'
    )
    monkeypatch.syspath_prepend(tmp_path / "data")  # So that sys.path is restored afterwards.
    settings = load_settings(tmp_path / "nb.toml").reward.model_copy(update=QUICK)
    outcomes = run_steps(tmp_path / "first", settings)
    assert outcomes["reward_scores"].numbers["matches"] == 4
    series = [
        (measurement.benchmark, measurement.metric)
        for measurement in outcomes["reward_timings"].measurements
    ]
    assert series.count(("reward.parallel", "wall_time")) == 2
    assert ("reward.function", "wall_time") in series

    broken = settings.model_copy(update={"function": "nightly_team:absent"})
    timings = run_steps(tmp_path / "second", broken)["reward_timings"]
    assert [failure.benchmark for failure in timings.failures] == ["reward.function"]
    assert len(timings.measurements) == len(series) - 1


def test_each_check_can_fail(tmp_path):
    make_database(tmp_path / "data" / "shop.db")
    (tmp_path / "data" / "junk.db").write_text("junk" * 100)
    rows = [
        f"SELECT random() > 0 AS a{n},SELECT 1,{'shop' if n % 9 else 'junk'}" for n in range(60)
    ]
    (tmp_path / "r.csv").write_text("\n".join(["pred,gold,db_id", *rows]))
    settings = SQLite(databases=str(tmp_path / "data"), rollouts=str(tmp_path / "r.csv"), repeats=1)
    outcomes = run_steps(tmp_path, settings)
    checks = {check.name: check.passed for outcome in outcomes.values() for check in outcome.checks}
    assert checks == {"databases_open": False, "gold_runs": False, "scores_agree": False}
    assert not outcomes["reward_timings"].measurements


def test_other_rollouts_are_another_source(databases, tmp_path):
    hashes = set()
    for number in (1, 2):
        (tmp_path / "r.csv").write_text(f"pred,gold,db_id\nSELECT {number},SELECT 1,shop")
        settings = SQLite(databases=str(databases), rollouts=str(tmp_path / "r.csv"))
        hashes.add(run_steps(tmp_path / str(number), settings, 2)["rollouts"].source.input_hash)
    assert len(hashes) == 2


def test_accuracy_is_one_series_for_as_long_as_the_questions_stay(databases, tmp_path):
    found = []
    for number, row in enumerate(["SELECT 1,SELECT 1", "SELECT 2,SELECT 1", "SELECT 2,SELECT 2"]):
        (tmp_path / "r.csv").write_text(f"pred,gold,db_id\n{row},shop")
        settings = SQLite(databases=str(databases), rollouts=str(tmp_path / "r.csv"))
        outcome = run_steps(tmp_path / str(number), settings, 3)["reward_scores"]
        (accuracy,) = outcome.measurements
        found.append((outcome.source.input_hash, accuracy.value))
    assert (accuracy.metric, accuracy.lower_is_better) == ("accuracy", False)
    assert [value for _, value in found] == [1, 0, 1]
    assert found[0][0] == found[1][0] != found[2][0]


@pytest.mark.parametrize(
    "keys", [["databases", "gold"], ["rollouts"], ["databases", "gold", "predictions", "rollouts"]]
)
def test_incomplete_settings(keys):
    with pytest.raises(ValidationError):
        SQLite(**dict.fromkeys(keys, "x"))


def test_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    stored = shutil.copytree(VERSION_1, tmp_path / "stored")
    step = Step(tmp_path, {asset: stored / asset for asset in ASSETS[:2]}, tmp_path)
    assert steps.score_rollouts(step, SQLite()).numbers["matches"] == 1
    (stored / "rollouts/manifest.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="version 2"):
        steps.score_rollouts(step, SQLite())
