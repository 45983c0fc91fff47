import json
from pathlib import Path

import dagster as dg
import pytest

from dagster_nightbench.resources.history import TIMED_TAG
from dagster_project.build import build_definitions
from nightbench.history.store.history import History
from nightbench.settings.loading import Settings
from tests.history import nights
from tests.history.jobs import check_of
from tests.support.git import ScratchRepository
from tests.support.running import materialize, metadata_of, nightbench

MARKUP = "<script>alert(1)</script>|*x*"


def entries(home):
    with History(home) as history:
        every = [entry for run in history.runs() for entry in history.entries(run.id)]
    return {entry.name: entry for entry in every if entry.workload == "custom"}


def test_each_benchmark_is_a_timed_asset_whatever_its_name(home):
    names = [MARKUP, "benchmark", "rollouts", "history", "a-b", "a_b"]
    settings = Settings.model_validate(
        {"benchmarks": {each: {"command": "true"} for each in names}}
    )
    definitions = build_definitions(settings, home)
    dg.Definitions.validate_loadable(definitions)
    specs = [each for each in definitions.resolve_all_asset_specs() if each.group_name == "custom"]
    assert len(specs) == len(names)
    assert all(TIMED_TAG in spec.tags for spec in specs)
    assert not any("<script>" in spec.description for spec in specs)


def test_an_asset_shows_and_records_its_results(home):
    table = {"command": ": {n}", "parameters": {"n": [1, 2]}}
    run_config = {"ops": {"custom_demo": {"config": {"repeats": 2}}}}
    result = materialize(["custom_demo"], {"benchmarks": {"demo": table}}, run_config=run_config)

    metadata = metadata_of(result, "custom_demo")
    plots = sorted(name for name, value in metadata.items() if isinstance(value, float))
    assert [name.partition(" [")[0] for name in plots] == [
        *("Wall time (n=1)", "Wall time (n=2)", "peak memory (n=1)", "peak memory (n=2)")
    ]
    assert "cpu" in metadata["Results"]
    assert "image/svg+xml" in metadata["Samples of demo (chart)"]
    stored = json.loads((Path(metadata["folder"]) / "samples.json").read_text())
    assert (stored["format_version"], len(stored["measurements"])) == (1, 6)
    recorded = entries(home)["custom_demo"].outcome.measurements
    assert [(each.metric, each.parameters["n"], len(each.samples)) for each in recorded] == [
        ("wall_time", 1, 2),
        ("peak_memory", 1, 2),
        ("wall_time", 2, 2),
        ("peak_memory", 2, 2),
    ]


def test_other_input_data_starts_other_series_and_other_code_does_not(home):
    def count_after(command, data):
        Path("data").write_text(data)
        table = {"command": command, "inputs": "data", "metrics": "cpu_time", "repeats": 1}
        materialize(["custom_demo"], {"benchmarks": {"demo": table}})
        with History(home) as history:
            return len(history.series())

    assert [count_after(*each) for each in [("true", "a"), (":", "a"), (":", "b")]] == [1, 1, 2]


def test_a_run_records_failures_and_loses_nothing_else(home, tmp_path):
    (tmp_path / "here").touch()
    (tmp_path / "team.toml").write_text(
        f"""
        [benchmarks.hung]
        command = "sleep 600"
        timeout_s = 0.3

        [benchmarks.partly]
        command = "exit {{code}}"
        parameters.code = [1, 0]

        [benchmarks."{MARKUP}"]
        command = "test -e here"
        """
    )
    nightbench("run", "custom", "--config", tmp_path / "team.toml", expect=1)

    recorded = entries(home)
    assert "time limit of 0.3 s" in recorded["custom_hung"].error
    assert [each.benchmark for each in recorded["custom_partly"].outcome.failures] == [
        "custom.partly"
    ]
    names = {each.benchmark for entry in recorded.values() for each in entry.outcome.measurements}
    assert names == {"custom.partly", f"custom.{MARKUP}"}


def test_the_job_works_with_no_benchmark_declared():
    nightbench("run", "custom")


@pytest.mark.parametrize(
    ("table", "message"),
    [({"slurm": True}, "Add a [slurm] table"), ({"inputs": "absent"}, "Check inputs")],
)
def test_bad_settings_fail_the_asset_with_a_remedy(home, table, message):
    settings = {"benchmarks": {"demo": {"command": "true", **table}}}
    assert not materialize(["custom_demo"], settings, raise_on_error=False).success
    assert message in entries(home)["custom_demo"].error


def test_each_result_of_a_file_is_shown_under_its_own_name():
    table = {"command": "printf 'name,value\\nload,1\\nsave,2\\n' > {results}"}
    result = materialize(["custom_demo"], {"benchmarks": {"demo": table}})
    metadata = metadata_of(result, "custom_demo")
    assert (metadata["Value of load"], metadata["Value of save"]) == (1, 2)
    assert "demo.save" in metadata["Results"]


def test_imported_results_are_the_baseline_of_a_benchmark_without_inputs(home):
    values = [1, 1, 1, "", 1, 1]  # One night failed.
    rows = [f"custom.demo.load,{value},2025-01-0{day}" for day, value in enumerate(values, 1)]
    Path("old.csv").write_text("\n".join(["name,value,time", *rows]))
    nights.command("import", "old.csv", "--testbed", "lab")

    def run(shell):
        settings = {"history": {"testbed": "lab"}, "benchmarks": {"demo": {"command": shell}}}
        materialize(["custom_demo"], settings, raise_on_error=False)
        assert nights.review(home).unmatched_failures == []
        return nights.only_series(home)

    continued = run("printf 'name,value\\nload,1\\n' > {results}")
    assert (continued.status, len(continued.points)) == ("ok", 6)
    assert run("exit 3").status == "failed"


@pytest.mark.parametrize(
    ("table", "config", "message"),
    [
        ({"command": "true"}, {"repeats": 0}, "repeats cannot be 0"),
        ({"command": "true"}, {"timeout_s": -1.0}, "timeout_s cannot be -1"),
        ({"command": "true"}, {"only": ["nope"]}, "demo is no suite"),
        ({"asv": "suite"}, {"only": ["nope"]}, "written as demo.MEMBER"),
    ],
)
def test_a_mistake_in_a_runs_config_starts_no_run(home, table, config, message):
    run_config = {"ops": {"custom_demo": {"config": config}}}
    with pytest.raises(dg.DagsterInvalidConfigError, match=message):
        materialize(["custom_demo"], {"benchmarks": {"demo": table}}, run_config=run_config)
    assert entries(home) == {}


def test_the_page_keeps_its_unit_and_says_what_was_not_compared():
    project = ScratchRepository(Path.cwd())
    rows = "name,value,unit\nload,{},s\n"
    commit = project.commit("Load *fast*", {"times.csv": rows.format(0.9)})
    settings = {"benchmarks": {"demo": {"command": "cp times.csv {results}"}}}

    def run():
        result = materialize(["custom_demo"], settings)
        return metadata_of(result, "custom_demo"), check_of(result, "no_regression")

    metadata, check = run()
    assert (metadata["commit"], metadata["working tree"]) == (f"{commit[:10]} Load *fast*", "clean")
    assert (metadata["Value of load [ms]"], check.passed) == (900, True)

    project.write({"times.csv": rows.format(2.7)})
    metadata, check = run()
    assert (metadata["Value of load [ms]"], metadata["working tree"]) == (
        2700,
        "uncommitted changes",
    )
    assert (check.passed, check.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert "uncommitted changes" in check.description

    project.git("switch", "--create", "topic")
    assert "The latest run was on topic" in run()[1].description
