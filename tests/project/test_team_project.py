"""Nightbench inside a team's own Dagster project, which has names and an executor of its own."""

import json
import os
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest

from dagster_nightbench import nightbench_definitions, regression_check
from nightbench.errors import InputError
from nightbench.history.store.history import History
from tests.support.docs import code_blocks
from tests.support.running import DAGSTER, build_wheel
from tests.support.services import REPOSITORY

pytestmark = pytest.mark.slow
ROLLOUT = {"db_id": "shop", "pred": "SELECT n FROM t", "gold": "SELECT n FROM t"}
DEFINITIONS = """
import dagster as dg
import assets

@dg.asset(group_name="history", required_resource_keys={"history"})
def chronicle(context):
    return context.resources.history

defs = dg.Definitions.merge(
    assets.defs,
    dg.Definitions(
        assets=[chronicle],
        resources={"history": "the team's own", "report": "theirs too"},
        executor=dg.multiprocess_executor.configured({"max_concurrent": 4}, name="theirs"),
    ),
)
"""
NIGHTS = """
import json, pathlib
import dagster as dg, dagster_nightbench
from definitions import defs

job, instance = defs.resolve_implicit_global_asset_job_def(), dg.DagsterInstance.ephemeral()

def run(*names):
    result = job.execute_in_process(instance=instance, asset_selection=[*map(dg.AssetKey, names)])
    return {check.check_name: check for check in result.get_asset_check_evaluations()}

scoring = ["predictions", "rollouts", "reward_scores", "model_quality"]
checks = [run("sql_databases", "chronicle", *scoring), *(run("model_quality") for _ in range(5))]
file = pathlib.Path("predictions.csv")
file.write_text(file.read_text().replace("shop,SELECT n", "shop,SELECT 0", 1))
checks = [found["no_regression_in_reward"] for found in [*checks, run(*scoring)]]
nightly = defs.resolve_job_def("nightly_benchmarks")
print(json.dumps({
    "module": dagster_nightbench.__file__,
    "executors": [job.executor_def.name, nightly.executor_def.name],
    "nightly": [node.name for node in nightly.nodes],
    "passed": [check.passed for check in checks],
    "description": checks[-1].description,
}))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    zipfile.ZipFile(build_wheel(REPOSITORY, tmp_path_factory.mktemp("dist"))).extractall(folder)
    return folder


@pytest.fixture(autouse=True)
def data(project):
    Path("databases/shop").mkdir(parents=True)
    with closing(sqlite3.connect("databases/shop/shop.sqlite")) as database:
        database.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (7)")
    pd.DataFrame([ROLLOUT] * 4).to_csv("predictions.csv", index=False)
    Path("nightbench.toml").write_text('[reward]\ndatabases = "databases"\nworkers = 1\n')


@pytest.fixture
def team(site, tmp_path):
    """The manual's example as the team's package ``assets``. Gives the environment to run it in."""
    Path("assets").mkdir()
    Path("assets/__init__.py").write_text(code_blocks("dagster.md", "python")[0])
    Path("definitions.py").write_text(DEFINITIONS)
    Path("instance").mkdir()
    return os.environ | {"PYTHONPATH": str(site), "DAGSTER_HOME": str(Path("instance").resolve())}


def materialize(definitions, *names, **options):
    job = definitions.resolve_implicit_global_asset_job_def()
    keys = [dg.AssetKey.from_user_string(name) for name in names]
    return job.execute_in_process(asset_selection=keys, **options)


def with_nightbench(*assets, checks=(), **options):
    own = dg.Definitions(assets=assets, asset_checks=checks)
    return dg.Definitions.merge(own, nightbench_definitions(**options))


def test_the_wheel_scores_their_rollouts_and_fails_a_check_when_their_metric_drops(team, site):
    done = subprocess.run([sys.executable, "-c", NIGHTS], env=team, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout)
    assert Path(found["module"]).is_relative_to(site)
    assert found["executors"] == ["theirs", "theirs"]
    assert {"chronicle", "predictions"}.isdisjoint(found["nightly"])
    assert found["passed"] == [True] * 6 + [False]
    assert "model_quality reward: -25% (1 to 0.75)" in found["description"]


def test_under_their_executor_steps_take_turns_and_the_history_follows_a_failure(team, home):
    # The set-up is untimed, so the machine's measurement lock does not keep the two apart.
    table = 'setup = "echo in >> turns; sleep 4; echo out >> turns"\nrepeats = 1\n'
    Path("nightbench.toml").write_text(
        f'[benchmarks.good]\ncommand = "true"\n{table}[benchmarks.bad]\ncommand = "exit 3"\n{table}'
    )
    command = [*DAGSTER, "asset", "materialize", "-m", "definitions", "--select"]
    selection = "custom_good,custom_bad,benchmark_history"
    done = subprocess.run([*command, selection], env=team, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr[-3000:]
    assert Path("turns").read_text().split() == ["in", "out"] * 2
    with History(home) as history:
        (run,) = history.runs()
        errors = [(entry.name, entry.error) for entry in history.entries(run.id)]
    assert run.status == "failed"
    assert len(errors) == 2
    assert dict(errors)["custom_good"] is None
    assert "3" in dict(errors)["custom_bad"]
    with dg.DagsterInstance.from_config("instance") as instance:
        ends = {step.step_key: step.end_time for step in instance.get_run_step_stats(run.id)}
    assert ends["benchmark_history"] > max(ends["custom_good"], ends["custom_bad"])


def test_an_asset_of_the_same_name_feeds_a_path_and_later_runs_keep_it():
    @dg.asset
    def rollouts():
        return Path("predictions.csv")

    @dg.asset
    def reader(reward_scores: Path, benchmark_history: pd.DataFrame):
        return len((reward_scores / "scores.jsonl").read_text().splitlines()), benchmark_history

    defined = with_nightbench(rollouts, reader, inputs={"reward.rollouts": "rollouts"})
    ours = defined.resolve_asset_graph().get(dg.AssetKey(["nightbench", "rollouts"]))
    assert rollouts.key in ours.parent_keys
    materialize(defined, "sql_databases", "rollouts", "nightbench/rollouts")
    rows, values = materialize(defined, "reward_scores", "reader").output_for_node("reader")
    assert rows == len(defined.load_asset_value("reward_scores")) == 4
    assert values[["benchmark", "metric", "value"]].values.tolist() == [
        ["reward.scores", "accuracy", 1.0]
    ]


def test_an_asset_that_is_swapped_in_is_refused_since_old_files_would_be_scored():
    @dg.asset
    def rollouts():
        return pd.DataFrame([ROLLOUT])

    ours = nightbench_definitions()
    kept = [asset for asset in ours.assets if asset.key != rollouts.key]
    defined = dg.Definitions(assets=[*kept, rollouts], resources=ours.resources)
    for selection in (["rollouts", "reward_scores"], ["reward_scores"]):
        with pytest.raises(dg.Failure, match="rollouts is not Nightbench's own"):
            materialize(defined, *selection)


def test_a_benchmark_is_read_as_a_table_and_takes_a_runs_config():
    Path("nightbench.toml").write_text('[benchmarks.sort]\ncommand = "true"\nrepeats = 2\n')

    @dg.asset
    def reader(custom_sort):
        return custom_sort

    config = {"resources": {"nightbench_history": {"config": {"testbed": "lab"}}}}
    result = materialize(with_nightbench(reader), "custom_sort", "reader", run_config=config)
    first = result.output_for_node("reader").iloc[0]
    assert (first.metric, first.testbed, len(first.samples)) == ("wall_time", "lab", 2)


def test_a_misspelt_input_is_refused():
    with pytest.raises(InputError, match=r"Did you mean reward\.rollouts"):
        nightbench_definitions(inputs={"reward.rolouts": "predictions"})


def test_each_partition_has_a_series_and_a_check_alone_records_nothing_twice(home):
    @dg.asset(partitions_def=dg.StaticPartitionsDefinition(["small", "large"]))
    def model(context):
        return dg.MaterializeResult(metadata={"loss": len(context.partition_key), "name": "a"})

    checks = [regression_check(model, "loss"), regression_check("model", "name")]
    job = with_nightbench(model, checks=checks).resolve_implicit_global_asset_job_def()
    with dg.DagsterInstance.ephemeral() as instance:
        for size in ("small", "large"):
            options = {"instance": instance, "partition_key": size}
            result = job.execute_in_process(asset_selection=[model.key], **options)
        alone = job.get_subset(asset_selection=set(), asset_check_selection=checks[0].check_keys)
        assert alone.execute_in_process(instance=instance).get_asset_check_evaluations()[0].passed
    failed = [
        check.description for check in result.get_asset_check_evaluations() if not check.passed
    ]
    assert failed == ["name is 'a'. Give it as a finite int or float."]
    with History(home) as history:
        counts = {one.parameters["partition"]: len(history.points(one)) for one in history.series()}
    assert counts == {"small": 1, "large": 1}


def test_the_component(monkeypatch):
    Path("team_defs/nightbench").mkdir(parents=True)
    Path("team_defs/__init__.py").touch()
    Path("team_defs/nightbench/defs.yaml").write_text(code_blocks("dagster.md", "yaml")[0])
    root = Path.cwd()
    monkeypatch.syspath_prepend(root)
    monkeypatch.chdir("databases")
    tree = dg.ComponentTree(defs_module=__import__("team_defs"), project_root=root)
    (spec,) = [
        spec
        for asset in tree.build_defs().assets
        if asset.key.path == ["rollouts"]
        for spec in asset.specs
    ]
    assert dg.AssetKey("predictions") in {dependency.asset_key for dependency in spec.deps}
