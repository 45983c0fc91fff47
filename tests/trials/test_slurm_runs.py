"""Dagster's runs on a real cluster: what they show, and what cancelling and killing them does."""

# ruff: noqa: F811

import re
import signal
from contextlib import ExitStack

import dagster as dg

from tests.support.docs import code_blocks
from tests.support.running import DAGSTER, materialize, metadata_of, nightbench
from tests.support.services import REPOSITORY, wait_for
from tests.support.slurm import NODES, short_timeout, slurm_cluster  # noqa: F401
from tests.support.trials import Study

SETTINGS = '[trials]\nexperiment = "study:sweep"\n[slurm]\n'
MATERIALIZE = [
    *(*DAGSTER, "asset", "materialize", "--select", "trial_shards"),
    *("-m", "dagster_project.definitions", "-d", REPOSITORY),
]


def test_the_run_shows_progress_jobs_and_shards(slurm_cluster, tmp_path):
    Study.create(tmp_path, "crash-once")
    settings = {
        "trials": {"experiment": "study:sweep", "folder": str(tmp_path)},
        "slurm": {"work_dir": str(tmp_path / "shared"), "partition": "main"},
    }
    with dg.DagsterInstance.ephemeral() as instance:
        result = materialize(["trial_specs", "trial_shards"], settings, instance=instance)
        log = "\n".join(entry.user_message for entry in instance.all_logs(result.run_id))
    first, second = slurm_cluster.submissions()[-2:]
    assert f"Submitted SLURM job {first}" in log
    assert "shard 2 of 4: at the hard part" in log
    assert "shard 3 of 4 is whole: 3 trials in" in log
    metadata = metadata_of(result, "trial_shards")
    assert (metadata["slurm_job_id"], metadata["restarts"]) == (f"{first}, {second}", 1)
    shard = re.search(r"- 2 +\n(.*)", metadata["Shards"].replace("\\", ""))[1]
    cells = dict(re.findall(r"(\w+): ([\w.]+)", shard))
    assert (cells["state"], cells["job"]) == ("COMPLETED", f"{second}_0")
    assert cells["node"] in NODES
    assert float(cells["seconds"]) > 0
    assert not list((tmp_path / "shared").glob("*/"))


def test_a_hung_trial_fails_alone_and_the_others_are_reused(slurm_cluster, tmp_path):
    settings = "[trials]\ntimeout_s = 2\nshards = 2\n[slurm]\n"
    study = Study.create(tmp_path, "hold", settings)
    assert "1 of 12 trials failed, the first with TimeoutError: the trial with size=9" in study.run(
        "--slurm"
    )
    study.run("--slurm")
    study.assert_complete(repeats=1)


def test_the_manuals_example(slurm_cluster, tmp_path):
    (settings,) = code_blocks("slurm.md", "toml")
    for theirs, ours in {"/shared/lab": tmp_path, "compute": "main", "2:00": "0:10"}.items():
        settings = settings.replace(theirs, str(ours))
    (tmp_path / "nightbench.toml").write_text(settings.replace("module load", "echo"))
    doctor, run = (line.split()[1:] for line in code_blocks("slurm.md", "sh")[0].splitlines())
    assert "slurm" in nightbench(*doctor, cwd=tmp_path).stdout.lower()
    assert "Wrote 26 trials" in nightbench(*run, "--n-max", 4, "--trials", 2, cwd=tmp_path).stdout


def test_a_killed_run_is_reattached_and_a_cancelled_run_leaves_no_job(slurm_cluster, tmp_path):
    study = Study.create(tmp_path, "hold", SETTINGS + "throttle = 1")
    materialize(["trial_specs"], {"trials": {"experiment": "study:sweep", "folder": str(tmp_path)}})
    before = slurm_cluster.submissions()
    with study.started(command=MATERIALIZE) as process:
        study.holder()
        process.kill()
    with study.started(command=MATERIALIZE) as process:
        wait_for(lambda: "Reattached to SLURM job" in study.output(), "the second run")
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) != 0
    assert len(slurm_cluster.submissions()) == len(before) + 1
    states = slurm_cluster.run("squeue", "--noheader", "--format=%T").split()
    assert set(states) <= {"COMPLETING"}
    wait_for(lambda: not slurm_cluster.live_jobs(), "the cancelled task to end")


def test_a_controller_that_pauses_gets_one_array(slurm_cluster, short_timeout, tmp_path):
    study, before = Study.create(tmp_path, "hold", "[slurm]"), slurm_cluster.submissions()
    with ExitStack() as stack:
        with slurm_cluster.paused():
            process = stack.enter_context(study.started("--slurm"))
            wait_for(lambda: "does not answer" in study.output(), "sbatch to time out")
        wait_for(lambda: "Submitted SLURM job" in study.output(), "the job to be found")
        with slurm_cluster.paused():
            wait_for(lambda: "The jobs go on meanwhile" in study.output(), "squeue to time out")
        study.release()
        study.wait(process)
    assert len(slurm_cluster.submissions()) == len(before) + 1
    study.assert_complete(repeats=0)
