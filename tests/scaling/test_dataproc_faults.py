"""Whatever goes wrong, finished rows are kept. The fixture checks that no cluster is left."""

import pytest

from nightbench.cells.locations import StoragePath
from nightbench.cells.scaling.steps import sweep_counts
from nightbench.cells.steps import load_counts
from nightbench.clusters.dataproc import DataprocClusters, service
from nightbench.clusters.dataproc.service import check_dataproc
from nightbench.errors import InputError, NightbenchError
from nightbench.settings.dataproc import DataprocSettings
from nightbench.settings.loading import load_settings
from nightbench.steps import Step
from tests.support.dataproc.server import BUCKET
from tests.support.dataproc.validation import ApiError
from tests.support.services import free_port
from tests.support.sweeps import outcomes, saved_rows, sweep, write_settings

ALL_DONE = {(cores, rows): "done" for cores in (2, 4) for rows in (10, 20, 30)}
SMALL_CLUSTER_FAILED = ALL_DONE | {(2, rows): "failed" for rows in (10, 20, 30)}
ONE_BY_ONE = {"clusters_at_once": 1}


def has_workers(cluster):
    return "workerConfig" in cluster["config"]


def test_clusters_run_side_by_side_and_leave_nothing_in_the_bucket(steered, cloud):
    cloud.start_outcome = lambda _: "RUNNING" if len(cloud.created) == 2 else "CREATING"
    done = steered.run()
    assert outcomes(saved_rows()) == ALL_DONE
    assert cloud.most_clusters == 2
    assert cloud.clusters == {}
    assert done.rows[0].output_path.endswith(f"/run={done.run}/cores=2/input=10.txt")
    assert StoragePath.of(f"gs://{BUCKET}/nightbench").files() == []


def test_at_most_ten_clusters_exist_at_once(steered, cloud):
    cloud.start_outcome = lambda _: "RUNNING" if len(cloud.created) >= 10 else "CREATING"
    done = steered.run({"max_core_hours": 1000}, worker_cores=list(range(2, 26, 2)), rows=[10])
    assert [row.success for row in done.rows] == [True] * 12
    assert cloud.most_clusters == 10


@pytest.mark.parametrize("status", [400, 409])
def test_a_quota_error_fails_one_cluster(steered, cloud, status):
    cloud.fail("clusters.create", status, "Insufficient 'CPUS' quota. Requested 12, available 8")
    steered.run(ONE_BY_ONE)
    assert outcomes(saved_rows()) == SMALL_CLUSTER_FAILED
    assert "Insufficient 'CPUS' quota" in saved_rows()[0].error
    assert "Ask Google for more quota" in saved_rows()[0].error


def test_a_cluster_that_comes_up_in_error_is_deleted(steered, cloud):
    cloud.start_outcome = lambda cluster: "RUNNING" if has_workers(cluster) else "ERROR"
    steered.run()
    assert outcomes(saved_rows()) == SMALL_CLUSTER_FAILED
    assert "Initialization action failed" in saved_rows()[0].error
    assert (len(cloud.created), cloud.clusters) == (2, {})


def test_a_cluster_that_never_comes_up_is_deleted(steered, cloud):
    cloud.start_outcome = lambda _: "CREATING"
    (row,) = steered.run({"start_time_limit": 0.2}, worker_cores=[2], rows=[10]).rows
    assert "was not running after 0.2 s" in row.error
    assert (len(cloud.created), cloud.clusters) == (1, {})


def test_a_create_that_fails_after_making_the_cluster_leaves_none(steered, cloud):
    cloud.fail("clusters.create", 409, "Already exists", after_acting=True)
    assert outcomes(steered.run(ONE_BY_ONE).rows) == SMALL_CLUSTER_FAILED
    assert (len(cloud.created), cloud.clusters) == (2, {})


def test_a_cluster_of_the_same_name_that_is_not_ours_stays(steered, cloud):
    def someone_was_first(act):
        act()
        cloud.created[0]["labels"] = {}
        raise ApiError(409, "Already exists")

    cloud.faults["clusters.create"].append(someone_was_first)
    assert outcomes(steered.run(ONE_BY_ONE).rows) == SMALL_CLUSTER_FAILED
    assert cloud.live_clusters() == [cloud.created[0]["clusterName"]]
    cloud.clusters.clear()


def test_a_failed_job_is_a_row_and_the_sweep_goes_on(steered):
    steered.order("fail", 2, 20)
    steered.run()
    assert outcomes(saved_rows()) == ALL_DONE | {(2, 20): "failed"}
    assert saved_rows()[1].duration == -1
    assert saved_rows()[1].error.endswith("MemoryError: the matrix does not fit")


def test_the_assets_outcome_has_a_series_for_each_cluster_and_names_failures(steered, tmp_path):
    steered.order("fail", 2, 30)
    settings, counts = load_settings(steered.config(sweep_repeats=2)), tmp_path / "counts"
    counts.mkdir()
    source = load_counts(Step(counts, {}, counts), settings.cells).source
    step = Step(tmp_path, {"count_matrices": counts}, tmp_path, source)
    outcome = sweep_counts(
        step, settings.cells, DataprocClusters.if_enabled(settings.dataproc), tmp_path
    )
    assert outcome.numbers["failed_rows"] == 2
    assert (source.sample, outcome.source.sample) == (True, False)
    assert [
        (measurement.parameters["rows"], measurement.testbed)
        for measurement in outcome.measurements
    ] == [
        (20, "dataproc 2.3-debian12, single node n2-standard-2"),
        (30, "dataproc 2.3-debian12, 2 x n2-standard-2, master n2-standard-4"),
    ]
    assert [len(measurement.samples) for measurement in outcome.measurements] == [2, 2]
    failure, _ = outcome.failures
    assert failure.message.startswith("30 rows on 2 cores: the job ended in ERROR")
    assert [check.name for check in outcome.checks if not check.passed] == ["no_job_failed"]


def test_a_job_past_its_limit_is_cancelled_and_ends_its_cluster(steered, cloud):
    steered.order("hang", 2, 20)
    # The first job ends at once, however busy this machine is.
    cloud.faults["jobs.submit"].append(lambda act: act() | {"status": {"state": "DONE"}})
    steered.run(worker_cores=[2], job_time_limit=0.5)
    assert outcomes(saved_rows()) == {(2, 10): "done", (2, 20): "timed out"}
    assert cloud.calls.index("jobs.cancel") < cloud.calls.index("clusters.delete")


def test_a_slow_job_ends_its_cluster(steered):
    steered.order("slow", 2, 10, 0.3)
    done = steered.run(worker_cores=[2], stop_if_duration_exceeds=0.25, sweep_repeats=2)
    assert [row.name for row in done.rows] == ["10 rows on 2 cores", "10 rows on 2 cores, repeat 2"]
    steered.order("fail", 2, 10)
    done = steered.run(worker_cores=[2], stop_if_duration_exceeds=0.25)
    assert outcomes(done.rows) == {(2, 10): "failed"}


@pytest.mark.parametrize("status", [503, 429])
def test_transient_errors_cost_nothing(steered, cloud, status):
    for method in ("operations.get", "clusters.get", "clusters.list", "jobs.get"):
        cloud.fail(method, status)
        cloud.fail(method, status)
    for method in ("clusters.create", "jobs.submit", "clusters.delete"):
        cloud.fail(method, status, after_acting=True)
    assert outcomes(steered.run().rows) == ALL_DONE
    assert not any(cloud.faults.values())
    assert (len(cloud.created), len(cloud.jobs)) == (2, 6)


def test_a_failed_attempt_is_not_the_end_of_a_job(steered, cloud):
    cloud.faults["jobs.get"].append(lambda act: act() | {"status": {"state": "ATTEMPT_FAILURE"}})
    assert outcomes(steered.run().rows) == ALL_DONE


def test_the_duration_is_the_services_own(steered, cloud):
    def ran_for_a_minute(act):
        start = {"state": "PENDING", "stateStartTime": "2026-01-01T00:00:00Z"}
        end = {"state": "DONE", "stateStartTime": "2026-01-01T00:01:01.5Z"}
        return act() | {"statusHistory": [start], "status": end}

    cloud.faults["jobs.submit"].append(ran_for_a_minute)
    assert steered.run(worker_cores=[2], rows=[10]).rows[0].duration == 61.5


def test_failing_to_poll_a_job_cancels_it_and_fails_its_cluster(steered, cloud):
    steered.order("hang", 2, 10)
    cloud.fail("jobs.get", 403, "Permission denied")
    assert outcomes(steered.run(ONE_BY_ONE).rows) == SMALL_CLUSTER_FAILED
    assert "jobs.cancel" in cloud.calls


def test_deleting_outlasts_a_busy_cluster_and_takes_404_for_done(steered, cloud, caplog):
    cloud.fail("clusters.delete", 409, "Another operation is pending")
    cloud.fail("clusters.delete", 404, "Not found", after_acting=True)
    steered.run(worker_cores=[2], rows=[10])
    assert cloud.clusters == {}
    assert "gcloud" not in caplog.text


def test_a_cluster_that_cannot_be_deleted_is_named_and_cleared_next_time(steered, cloud, caplog):
    cloud.fail("clusters.delete", 403, "Permission denied")
    steered.run(worker_cores=[2], rows=[10])
    (name,) = cloud.live_clusters()
    assert f"gcloud dataproc clusters delete {name}" in caplog.text
    steered.run(worker_cores=[2], rows=[10])
    assert cloud.clusters == {}


def test_deleting_gives_up_in_the_end(steered, cloud, caplog, monkeypatch):
    monkeypatch.setattr(service, "DELETE_TIME_LIMIT_S", 0)
    steered.run(worker_cores=[2], rows=[10])
    assert "is still there" in caplog.text
    cloud.clusters.clear()


def test_nothing_is_created_for_a_sweep_that_cannot_work(steered, cloud):
    with pytest.raises(InputError, match="there is no input of 40 rows"):
        steered.run(rows=[10, 40])
    with pytest.raises(NightbenchError, match="could not read the bucket no-such-bucket"):
        steered.run({"bucket": "no-such-bucket"})
    with pytest.raises(InputError, match="max_core_hours"):
        steered.run({"max_core_hours": 1})
    assert cloud.created == []


def test_a_wrong_genome_is_refused_before_any_cluster_is_paid_for(cloud, small_counts, tmp_path):
    cells = {"input": str(small_counts), "genome": "rat", "worker_cores": [2], "rows": [50]}
    config = write_settings(tmp_path / "s.toml", cells=cells, dataproc=cloud.settings())
    with pytest.raises(InputError, match=r"counts\.h5: .*no genome"):
        sweep(config)
    assert cloud.created == []


def test_the_check_only_reads(cloud):
    finding = check_dataproc(DataprocSettings(enabled=True, **cloud.settings()))
    assert "lab-project answers in us-central1" in finding
    assert cloud.calls == ["clusters.list"]


def test_the_check_gives_a_remedy(cloud):
    cloud.fail("clusters.list", 403, "The API is disabled")
    with pytest.raises(NightbenchError, match=r"The API is disabled\. Enable the Dataproc API"):
        check_dataproc(DataprocSettings(enabled=True, **cloud.settings()))
    closed = cloud.settings(endpoint=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(NightbenchError, match="Check the network"):
        check_dataproc(DataprocSettings(enabled=True, **closed))
