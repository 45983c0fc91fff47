import dagster as dg

from nightbench.history.store.history import History
from tests.history.jobs import check_of, definitions, reporting, run_job
from tests.history.nights import STEADY, add_nights, command
from tests.support.running import materialize, metadata_of


def test_the_history_runs_last_and_records_what_failed_or_did_not_report(home):
    settings = {
        "schedule": {"workloads": ["reward", "custom"]},
        "reward": {"databases": "missing", "rollouts": "missing.jsonl"},
        "benchmarks": {"a_crash": {"command": "kill -9 $$"}, "z_last": reporting("echo 7")},
    }
    result = run_job("nightly_benchmarks", settings)
    assert not result.success
    started = [event.step_key for event in result.all_events if event.is_step_start]
    closing = {"benchmark_history", "investigations", "regressions", "regression_checks"}
    closing |= {"mongo_export", "benchmark_report"}
    assert started[-len(closing)] == "benchmark_history"
    assert all(result.is_node_success(name) for name in closing)
    with History(home) as history:
        assert history.run(result.run_id).status == "failed"
        errors = {entry.name: entry.error for entry in history.entries(result.run_id)}
    assert errors["custom_z_last"] is None
    assert errors["custom_a_crash"]
    assert errors["reward_timings"].startswith("did not report, since ")
    assert closing.isdisjoint(errors)
    assert "trial_shards" not in errors
    assert metadata_of(result, "benchmark_history")["measurements"] == 1


def test_the_history_depends_on_every_timed_asset():
    graph = definitions({"benchmarks": {"own": {"command": "true"}}}).resolve_asset_graph()
    timed = {node.key for node in graph.asset_nodes if "nightbench/timed" in node.tags}
    assert dg.AssetKey("custom_own") in timed
    assert graph.get(dg.AssetKey("recorded_measurements")).parent_keys == timed


def test_a_lone_asset_leaves_a_finished_run_and_old_artifacts_are_pruned(home):
    settings = {"benchmarks": {"own": reporting("echo 7")}, "artifacts": {"keep_days": 0}}
    materialize(["custom_own"], settings)
    result = materialize(["custom_own", "benchmark_history"], settings)
    assert [run["status"] for run in command("runs", "--json")] == ["passed", "passed"]
    assert command("list", "--json")[0]["count"] == 2
    assert metadata_of(result, "benchmark_history")["pruned_artifacts"] == 1


def test_an_open_regression_warns_and_the_job_passes_without_mongodb(home):
    add_nights(home, [*STEADY, 2, 2, 2])
    result = run_job("custom_benchmark", {})
    check = check_of(result, "no_open_regression")
    assert (result.success, check.passed, check.severity) == (
        True,
        False,
        dg.AssetCheckSeverity.WARN,
    )
    assert metadata_of(result, "regressions")["open_regressions"] == 1
    assert "custom.sort" in metadata_of(result, "regressions")["Regressions"]
    assert "is off" in metadata_of(result, "mongo_export")["summary"]
    assert check_of(result, "outbox_is_empty").passed
    assert not (home / "outbox.sqlite").exists()
