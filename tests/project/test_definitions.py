import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import dagster as dg
import pytest

from dagster_project.build import build_definitions
from nightbench.settings.loading import Settings
from tests.support.running import DAGSTER, materialize
from tests.support.services import REPOSITORY

TIMED = {
    "reward_timings",
    "reward_scores",
    "trial_summary",
    "compact_dataset_report",
    "preprocessed_cells",
    "spark_scaling_table",
    "trial_shards",
    "custom_sort",
}
PARENTS = {
    "sql_databases": set(),
    "rollouts": {"sql_databases"},
    "reward_scores": {"rollouts"},
    "reward_timings": {"rollouts"},
    "docking_systems": set(),
    "compact_dataset": {"docking_systems"},
    "compact_dataset_report": {"compact_dataset"},
    "count_matrices": set(),
    "preprocessed_cells": {"count_matrices"},
    "spark_scaling_table": {"count_matrices"},
    "spark_scaling_model": {"spark_scaling_table"},
    "trial_specs": set(),
    "trial_shards": {"trial_specs"},
    "merged_trials": {"trial_shards"},
    "trial_summary": {"merged_trials"},
    "custom_sort": set(),
    "recorded_measurements": TIMED,
    "benchmark_history": {"recorded_measurements"},
    "investigations": {"benchmark_history"},
    "regressions": {"investigations"},
    "mongo_export": {"benchmark_history"},
    "benchmark_report": {"regressions"},
    "gate_comparison": set(),
    "benchmarks_by_commit": set(),
}


def definitions(home, **tables):
    settings = Settings.model_validate({"benchmarks": {"sort": {"command": "true"}}, **tables})
    return build_definitions(settings, home)


def modules_after(script):
    script += "\nimport sys; print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    return set(printed.stdout.split())


def test_the_lineage(home):
    specs = definitions(home).resolve_all_asset_specs()
    parents = {spec.key.path[0]: {dep.asset_key.path[0] for dep in spec.deps} for spec in specs}
    assert parents == PARENTS
    assert [spec.key for spec in specs if not (spec.kinds and spec.description)] == []
    assert {spec.group_name for spec in specs} == {
        *("reward", "graphs", "cells", "trials", "custom", "history", "gate", "backfill")
    }


def test_every_job_but_a_decision_runs_with_no_run_config(home):
    defined = definitions(home)
    names = {job.name for job in defined.jobs} - {"accept_regression", "mute_series", "exclude_run"}
    assert names == {
        *("nightly_benchmarks", "ci_gate", "custom_benchmark"),
        *("reward_benchmark", "graphs_benchmark", "cells_benchmark", "trials_benchmark"),
    }
    for name in names:
        assert "resources" in dg.validate_run_config(defined.resolve_job_def(name), {})


def test_the_schedule_follows_the_settings_and_starts_on(home):
    table = {"time": "23:45", "timezone": "Asia/Tokyo", "workloads": ["custom"]}
    defined = definitions(home, schedule=table)
    schedule = defined.resolve_schedule_def("nightly")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("45 23 * * *", "Asia/Tokyo")
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    assert {node.name for node in defined.resolve_job_def(schedule.job_name).nodes} == {
        *("custom_sort", "benchmark_history", "investigations", "regressions"),
        *("mongo_export", "benchmark_report", "regression_checks"),
    }


@pytest.mark.slow
def test_the_workspace_file_loads():
    command = [*DAGSTER, "definitions", "validate", "--workspace", REPOSITORY / "workspace.yaml"]
    validated = subprocess.run(command, capture_output=True, text=True)
    assert validated.returncode == 0, validated.stderr


@pytest.mark.slow
def test_loading_the_definitions_imports_nothing_heavy():
    loaded = modules_after("from dagster_project.definitions import defs; defs()")
    heavy = {"torch", "rdkit", "scanpy", "numba", "matplotlib", "googleapiclient", "google.auth"}
    assert "dagster_nightbench.assets.steps" in loaded
    assert loaded & {*heavy, "google.cloud.dataproc_v1", "google.cloud.storage"} == set()


@pytest.mark.slow
def test_help_imports_no_dagster():
    loaded = modules_after("""
from nightbench.cli.app import app
for group in ["", "reward", "graphs", "cells", "trials", "history"]:
    app([*group.split(), "--help"], standalone_mode=False)
""")
    assert "Usage:" in loaded
    assert loaded & {"dagster", "torch", "pandas"} == set()


@pytest.mark.slow
def test_reading_a_result_file_imports_nothing_heavy():
    Path("flat.json").write_text('{"seconds": 1.5}')
    Path("table.csv").write_text("name,value\nsort,1.5\n")
    Path("hyperfine.json").write_text('{"results": [{"command": "sort", "mean": 1.5}]}')
    loaded = modules_after("""
from pathlib import Path
from nightbench.history.importers import read_results
assert [read_results(file).measurements[0].value for file in Path().iterdir()] == [1.5] * 3
""")
    assert loaded & {"dagster", "matplotlib", "numpy", "pyarrow", "pymongo", "scipy"} == set()


def test_a_gate_on_an_unknown_benchmark_fails_that_job_alone(home):
    defined = definitions(home, gate={"benchmarks": ["srot"]})
    dg.Definitions.validate_loadable(defined)
    with pytest.raises(dg.Failure, match=r"gate\.benchmarks: .* Did you mean sort"):
        defined.resolve_job_def("ci_gate").execute_in_process()


def test_the_nightly_assets_are_expected_every_day(home):
    specs = definitions(home, schedule={"workloads": ["custom"]}).resolve_all_asset_specs()
    policies = {spec.key.path[0]: spec.freshness_policy for spec in specs}
    assert policies["rollouts"] is None
    assert policies["custom_sort"].warn_window.to_timedelta() == timedelta(hours=36)
    assert policies["benchmark_report"] == policies["custom_sort"]


def test_a_data_version_follows_the_input():
    def version(seed):
        table = {"experiment": "k_sparse", "n_max": 4, "trials": 2, "seed": seed}
        result = materialize(["trial_specs"], {"trials": table})
        return result.asset_materializations_for_node("trial_specs")[0].tags["dagster/data_version"]

    assert version(1) == version(1) != version(2)


def test_a_workloads_job_needs_no_asset_of_another_job(home):
    """The UI would warn that such an asset was never materialized."""
    defined = definitions(home)
    graph = defined.resolve_asset_graph()
    own = defined.resolve_job_def("custom_benchmark").asset_layer.executable_asset_keys
    outside = {parent for key in own for parent in graph.get(key).parent_keys} - own
    assert [graph.get(key).is_materializable for key in outside] == [False]


def test_every_setting_of_a_workload_is_in_its_jobs_config(home):
    defined = definitions(home)
    for name in ("reward", "graphs", "cells", "trials"):
        config = dg.validate_run_config(defined.resolve_job_def(f"{name}_benchmark"), {})
        assert set(config["resources"][name]["config"]) == set(dict(getattr(Settings(), name)))
