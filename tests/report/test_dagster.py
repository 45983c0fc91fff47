"""The report's asset and the alerts' sensor."""

import dagster as dg
import pytest

from dagster_nightbench.jobs.sensors import build_alerts_sensors
from dagster_nightbench.resources.nightbench import build_resources
from dagster_project.build import build_definitions
from nightbench.runs import GATE_JOB, NIGHTLY_JOB
from nightbench.settings.loading import Settings
from tests.report.nights import record_values
from tests.support.running import materialize, metadata_of
from tests.support.services import require_service


def run_job(home, name, command, instance=None):
    """Run a job's history and report, after one benchmark of the team's own."""
    require_service("Dagster")
    benchmark = {"command": command, "repeats": 1, "warmup": 0, "metrics": ["wall_time"]}
    settings = Settings.model_validate({"benchmarks": {"parse": benchmark}})
    job = build_definitions(settings, home).resolve_job_def(name)
    selection = ["custom_parse", "benchmark_history", "regressions", "benchmark_report"]
    return job.execute_in_process(
        asset_selection=[dg.AssetKey(found) for found in selection],
        instance=instance,
        raise_on_error=False,
    )


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as ephemeral:
        yield ephemeral


def tick(home, instance):
    (sensor,) = build_alerts_sensors(Settings())
    resources = build_resources(Settings(), home)
    with dg.build_sensor_context(instance=instance, resources=resources) as context:
        return sensor.evaluate_tick(context).skip_message


def test_the_report_can_be_materialized_alone(home):
    record_values(home, [*[1.0] * 20, *[2.0] * 4])
    metadata = metadata_of(materialize(["benchmark_report"]), "benchmark_report")
    assert [metadata[key] for key in ("open_regressions", "failing_benchmarks")] == [1, 0]
    assert "custom.parse" in metadata["summary"]
    assert metadata["report"] == str(home / "report/index.html")
    assert "<h1>1 regression</h1>" in (home / "report/index.html").read_text()


def test_a_failed_nightly_run_is_reported_and_announced_once(home, instance, webhook):
    result = run_job(home, NIGHTLY_JOB, "exit 3", instance)
    assert not result.success
    assert "parse" in metadata_of(result, "benchmark_report")["summary"]
    page = (home / "report/index.html").read_text()
    assert "<h1>1 failure</h1>" in page
    assert f"/runs/{result.run_id}" in page
    assert [tick(home, instance), tick(home, instance)] == ["Alerts: 1 sent.", "No alerts to send."]
    assert "parse" in webhook.payloads[0]["text"]


@pytest.mark.slow
def test_assets_skipped_for_a_failure_do_not_count_as_more_failures(home):
    settings = Settings.model_validate({"graphs": {"systems": "missing"}})
    job = build_definitions(settings, home).resolve_job_def("graphs_benchmark")
    result = job.execute_in_process(raise_on_error=False)
    metadata = metadata_of(result, "benchmark_report")
    assert metadata["failing_benchmarks"] == 1
    assert "missing" in metadata["summary"]
    assert ">skipped<" in (home / "report/index.html").read_text()


def test_the_report_is_written_before_the_gate_fails(home):
    result = run_job(home, GATE_JOB, "exit 3")
    checks = {check.check_name: check.passed for check in result.get_asset_check_evaluations()}
    assert checks["ci_gate_passes"] is False
    assert "<h1>The CI gate failed</h1>" in (home / "report/index.html").read_text()


def test_a_run_that_the_history_never_heard_of_is_announced(home, instance, webhook):
    @dg.op
    def crash():
        raise RuntimeError

    for name in (NIGHTLY_JOB, "another_job"):
        job = dg.GraphDefinition(name=name, node_defs=[crash]).to_job()
        job.execute_in_process(instance=instance, raise_on_error=False)
    tick(home, instance)
    tick(home, instance)
    assert [title.partition(":")[0] for title in webhook.titles] == ["Nightly run failed"]


def test_the_sensor_runs_by_default_and_says_what_it_needs(home, instance):
    assert "NIGHTBENCH_WEBHOOK_URL" in tick(home, instance)
    statuses = [
        build_alerts_sensors(Settings.model_validate(table))[0].default_status
        for table in ({}, {"alerts": {"enabled": False}})
    ]
    assert statuses == [dg.DefaultSensorStatus.RUNNING, dg.DefaultSensorStatus.STOPPED]
