"""Ctrl-C, a cancelled run and ``kill -9``, on the command as a user runs it."""

import json
import signal
import subprocess
from contextlib import contextmanager

from tests.support.running import DAGSTER, NIGHTBENCH, nightbench
from tests.support.services import REPOSITORY, wait_for
from tests.support.sweeps import outcomes, saved_rows

BEFORE_THE_HANGS = {(2, 10): "done", (4, 10): "done", (4, 20): "done"}


@contextmanager
def running(command, **options):
    with subprocess.Popen(
        list(map(str, command)),
        stderr=subprocess.PIPE,
        text=True,
        # A test runner in the background ignores SIGINT, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        **options,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def halfway(steered, command, **options):
    hangs = [steered.order("hang", 2, 20), steered.order("hang", 4, 30)]
    with running(command, **options) as process:
        wait_for(lambda: {"2-20", "4-30"} <= set(steered.started()), "both jobs that hang")
        yield process
    for hang in hangs:
        hang.unlink()


def test_ctrl_c_cancels_and_deletes_and_the_next_sweep_resumes(steered, cloud):
    with halfway(steered, [*NIGHTBENCH, "cells", "sweep", "--config", steered.config()]) as process:
        process.send_signal(signal.SIGINT)
        _, messages = process.communicate()
    assert process.returncode == 130
    assert "Traceback" not in messages
    assert outcomes(saved_rows()) == BEFORE_THE_HANGS
    assert cloud.calls.count("jobs.cancel") == 2
    assert cloud.live_clusters() == []
    assert steered.run().resumed_rows == 3


def test_ctrl_c_while_clusters_are_being_created(steered, cloud):
    cloud.start_outcome = lambda _: "CREATING"
    with running([*NIGHTBENCH, "cells", "sweep", "--config", steered.config()]) as process:
        wait_for(lambda: len(cloud.created) == 2, "both clusters")
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert cloud.live_clusters() == []
    assert saved_rows() == []


def test_after_kill_9_the_next_sweep_resumes_and_clears_its_own_leftovers(steered, cloud):
    config = steered.config()
    with halfway(steered, [*NIGHTBENCH, "cells", "sweep", "--config", config]) as process:
        process.kill()
        process.wait()
    kept = saved_rows()
    assert outcomes(kept) == BEFORE_THE_HANGS
    assert len(cloud.live_clusters()) == 2
    others = {"unlabelled": {}, "another-teams": {"nightbench-owner": "nb-0123456789abcdef"}}
    for name, labels in others.items():
        cloud.clusters[name] = {"clusterName": name, "labels": labels, "status": {"state": 2}}

    resumed = json.loads(nightbench("cells", "sweep", "--config", config, "--json").stdout)

    assert resumed["resumed_rows"] == 3
    assert [row.success for row in saved_rows()] == [True] * 6
    assert all(row in saved_rows() for row in kept)
    assert steered.started() == ["2-10", "2-20", "2-20", "2-30", "4-10", "4-20", "4-30", "4-30"]
    assert set(cloud.clusters) == set(others)
    cloud.clusters.clear()


def test_a_cancelled_dagster_run_leaves_no_cluster(steered, cloud, small_counts, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_CONFIG", str(steered.config(input=small_counts)))
    module = ["-m", "dagster_project.definitions", "-d", REPOSITORY]
    selection = ["--select", "count_matrices,spark_scaling_table"]
    with halfway(steered, [*DAGSTER, "asset", "materialize", *module, *selection]) as process:
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode != 0
    assert outcomes(saved_rows()) == BEFORE_THE_HANGS
    assert cloud.live_clusters() == []
