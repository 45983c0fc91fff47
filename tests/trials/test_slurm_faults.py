"""Faults and obstacles on a real cluster: good work is not lost, and no job waits for ever.

The scenarios mostly wait, so all of them run at once.
"""

import getpass
import json
import os
import re
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

from nightbench.clusters.slurm.jobs import SlurmArray
from nightbench.clusters.slurm.service import Slurm
from nightbench.clusters.tasks import Command
from nightbench.errors import NightbenchError
from nightbench.trials import read_trial_file
from nightbench.trials.design import Choice
from nightbench.trials.runner import Execution, run_experiment
from tests.support.services import wait_for
from tests.support.slurm import (
    ACCOUNT,
    NO_ACCOUNTING,
    SPARE_NODES,
    Scenarios,
    ended_tasks,
    login_node,
    slurm_cluster,  # noqa: F401
)
from tests.support.trials import Study, without_timings

USER = getpass.getuser()
SLURM = "[slurm]\nfile_wait_s = 2\npoll_s = 1\n"
IDLE_NODE, BUSY_NODE = SPARE_NODES
PARTITIONS = {
    "short": f"MaxTime=1 Nodes={IDLE_NODE}",
    "small": f"MaxMemPerNode=100 Nodes={IDLE_NODE}",
    "closed": f"AllowAccounts=root Nodes={IDLE_NODE}",
    "down": f"State=DOWN Nodes={IDLE_NODE}",
    "spare": f"Nodes={IDLE_NODE}",
    "busy": f"Nodes={BUSY_NODE}",
}
QOS_LIMITS = {
    "lean": "MaxTRESPerNode=mem=100",
    "gpus": "MinTRESPerJob=gres/gpu=1",
    "single": "MaxJobsPerUser=1",
    "shared": "GrpTRES=cpu=1",
    "few": "MaxSubmitJobsPerUser=2",
}
LONGER_THAN_TWO_ROUNDS_S = 16
PATIENCE_S = 240
UNTIL_RELEASED = "touch started; until [ -e release ]; do sleep 0.2; done"
SCENARIOS = Scenarios()
scenario = SCENARIOS.add


def run_job(command, slurm, folder):
    return slurm.run(command, folder, "job")


def jobs_in(cluster, folder):
    rows = cluster.run("squeue", "--all", "--noheader", "--format=%F %Z").splitlines()
    return [row.split()[0] for row in rows if row.endswith(f" {folder}")]


@contextmanager
def in_background(cluster, folder, script="true", **settings):
    """Yields the job's id and the run's future. The job ends with the block, so no test hangs."""
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_job, ["sh", "-c", script], Slurm(**settings), folder)
        job_id, *_ = wait_for(partial(jobs_in, cluster, folder), "the job", every_s=0.2)
        try:
            yield job_id, future
        finally:
            if not future.done():
                cluster.run("scancel", job_id)


@contextmanager
def occupied(cluster, *flags):
    submit = ("sbatch", "--parsable", "--output=/dev/null", "--time=10", "--wrap=sleep 600")
    job_id = cluster.run(*submit, *flags).strip()
    try:
        state = partial(cluster.run, "squeue", "--noheader", "--format=%T", f"--jobs={job_id}")
        wait_for(lambda: "RUNNING" in state(), "the other job", every_s=0.5)
        yield
    finally:
        cluster.run("scancel", job_id)


def faulty_command(folder, program, script):
    """A folder of SLURM's commands, in which one runs a script first."""
    (folder / "bin").mkdir()
    for name in ("sbatch", "squeue", "scancel", "scontrol", "sinfo", "sacct"):
        first = f"cd {folder}\n{script}\n" if name == program else ""
        (folder / "bin" / name).write_text(f'#!/bin/sh\n{first}exec {shutil.which(name)} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    return str(folder / "bin")


def never_starts(reason, settings, cluster, folder):
    with pytest.raises(NightbenchError, match=f"would wait for ever: .*({reason})"):
        run_job(
            ["true"],
            Slurm(memory="200M", time="5", blocked_limit_s=PATIENCE_S, **settings),
            folder,
        )
    assert jobs_in(cluster, folder) == []


for reason, settings in {
    "PartitionTimeLimit": {"partition": "short"},
    "MaxMemPerLimit": {"partition": "small"},
    "PartitionTimeLimit|MaxMemPerLimit": {"partition": "short,small"},
    "QOSMaxMemoryPerNode": {"extra_flags": ["--qos=lean"]},
    "QOSMinGRES": {"extra_flags": ["--qos=gpus"]},
    "not permitted|PartitionConfig": {"partition": "closed", "account": ACCOUNT},
}.items():
    SCENARIOS[reason] = partial(never_starts, reason, settings)


@scenario
def an_account_that_is_closed_meanwhile(cluster, folder):
    cluster.manage("add", "account", "closing")
    cluster.manage("add", "user", USER, "account=closing")
    cluster.run("scontrol", "update", "PartitionName=spare", "State=DOWN")
    for _ in range(10):
        with in_background(cluster, folder, account="closing", partition="spare") as (_, future):
            try:
                cluster.manage("delete", "user", USER, "account=closing")
            except AssertionError:
                continue  # slurmdbd refuses once it has heard of the job, which takes up to 5 s.
            cluster.run("scontrol", "update", "PartitionName=spare", "State=UP")
            with pytest.raises(NightbenchError, match="would wait for ever: InvalidAccount"):
                future.result(PATIENCE_S)
            return
    pytest.fail("the account could not be closed")


@scenario
def a_reason_that_we_have_never_heard_of(cluster, folder):
    renamed = f'{shutil.which("squeue")} "$@" | sed s/MaxMemPerLimit/MoonPhase/; exit'
    settings = {"partition": "small", "bin_dir": faulty_command(folder, "squeue", renamed)}
    never_starts("MoonPhase", settings, cluster, folder)


def requeued_and_held(flags, cluster, folder):
    with in_background(cluster, folder, UNTIL_RELEASED) as (job_id, future):
        wait_for((folder / "started").exists, "the job")
        cluster.run("scontrol", "requeuehold", *flags, job_id)
        assert future.result(PATIENCE_S).state.startswith("CANCELLED (job requeued in ")


SCENARIOS["requeued held"] = partial(requeued_and_held, [])
SCENARIOS["special exit"] = partial(requeued_and_held, ["State=SpecialExit"])


@scenario
def a_partition_that_stays_down(cluster, folder):
    settings = Slurm(partition="down", blocked_limit_s=12)
    with pytest.raises(NightbenchError, match=r"kept from starting for .*: PartitionDown"):
        run_job(["true"], settings, folder)


@scenario
def a_second_partition_that_is_too_short(cluster, folder):
    """The scheduler shows a reason of the partition that it looked at last."""
    settings = Slurm(partition="busy,short", time="5")
    array = SlurmArray(Command(["true"], folder), folder, settings, "two")
    array.start([0, 1])
    with occupied(cluster, "--exclusive", "--partition=busy"):
        array.poll()
        reasons = partial(cluster.run, "squeue", "--format=%r", f"--jobs={array.job_ids[0]}")
        wait_for(lambda: "PartitionTimeLimit" in reasons(), "the misleading reason", every_s=0.5)
        deadline = time.monotonic() + LONGER_THAN_TWO_ROUNDS_S
        wait_for(lambda: array.poll() and time.monotonic() > deadline, "the rounds")
    assert ended_tasks(array) == {0: "COMPLETED", 1: "COMPLETED"}


def behind_a_limit(qos, cluster, folder):
    with ThreadPoolExecutor() as pool:
        with occupied(cluster, f"--qos={qos}"):
            settings = Slurm(extra_flags=[f"--qos={qos}"], patience_s=1)
            future = pool.submit(run_job, ["true"], settings, folder)
            time.sleep(LONGER_THAN_TWO_ROUNDS_S)
            assert not future.done()
        assert future.result().state == "COMPLETED"


SCENARIOS["a limit on the user"] = partial(behind_a_limit, "single")
SCENARIOS["a limit on the group"] = partial(behind_a_limit, "shared")


@scenario
def a_hold_that_someone_releases(cluster, folder):
    with in_background(cluster, folder, extra_flags=["--hold"]) as (job_id, future):
        time.sleep(LONGER_THAN_TWO_ROUNDS_S)
        cluster.run("scontrol", "release", job_id)
        assert future.result().state == "COMPLETED"


def squeue_fails_once(message, cluster, folder):
    script = f"if rm started 2> /dev/null; then echo '{message}' >&2; touch release; exit 1; fi"
    settings = Slurm(bin_dir=faulty_command(folder, "squeue", script))
    assert run_job(["sh", "-c", UNTIL_RELEASED], settings, folder).state == "COMPLETED"


for message in ("slurm_load_jobs error: Unexpected message received", "Something quite new"):
    SCENARIOS[message] = partial(squeue_fails_once, message)


@scenario
def a_second_array_that_is_refused_while_the_first_runs(cluster, folder):
    command = Command(["sh", "-c", UNTIL_RELEASED], folder)
    array = SlurmArray(command, folder, Slurm(extra_flags=["--qos=few"]), "few")
    array.start([0, 1])
    array.poll()
    array.start([2])
    assert array.poll()[2].state == "WAITING"
    (folder / "release").touch()
    assert ended_tasks(array) == dict.fromkeys(range(3), "COMPLETED")
    assert [job_id.isdigit() for job_id in array.job_ids] == [True, True]


@scenario
def tasks_that_only_accounting_remembers(cluster, folder):
    command = Command(["sh", "-c", UNTIL_RELEASED], folder)
    array = SlurmArray(command, folder, Slurm(throttle=1), "forgotten")
    array.start(range(4))
    array.poll()
    (job_id,) = array.job_ids
    wait_for((folder / "started").exists, "the first task")
    cluster.run("scancel", job_id)
    wait_for(lambda: job_id not in cluster.remembered_arrays(), "squeue to forget", every_s=1)
    assert ended_tasks(array) == dict.fromkeys(range(4), "CANCELLED")


@scenario
def the_usage_of_a_job_that_has_just_ended(cluster, folder):
    work = "import time\nheld = b'x' * 99_000_000\nwhile time.process_time() < 1: pass\n"
    settings = Slurm(extra_flags=["--acctg-freq=task=1"])
    usage = run_job([sys.executable, "-c", f"{work}time.sleep(2)"], settings, folder).accounting
    assert usage["Elapsed"] >= "00:00:02"
    assert re.fullmatch(r"00:0[1-9]\.\d+", usage["TotalCPU"])
    assert 95_000 < int(usage["MaxRSS"].removesuffix("K")) < 200_000


def submitted(output):
    return [int(size) for size in re.findall(r"Submitted SLURM job \d+, an array of (\d+)", output)]


def disturbed(cluster, folder, *command):
    """Runs a SLURM command on the task that blocks, and returns the run's output."""
    study = Study.create(folder, "hold", SLURM)
    with study.started("--slurm") as process:
        _, job_id = study.holder()
        cluster.run(*(word.format(job_id) for word in command))
        output = study.wait(process)
    study.assert_complete(repeats=1)
    assert "shard 2 of 4: resuming after 2 of 3 trials" in output
    return output


@scenario
def a_time_limit(cluster, folder):
    output = disturbed(cluster, folder, "scontrol", "update", "JobId={}", "EndTime=now+2")
    assert "shard 2 of 4 ended as TIMEOUT" in output
    assert submitted(output) == [4, 1]


@scenario
def a_requeue(cluster, folder):
    assert submitted(disturbed(cluster, folder, "scontrol", "requeue", "{}")) == [4]


@scenario
def a_task_cancelled_from_outside(cluster, folder):
    output = disturbed(cluster, folder, "scancel", "{}")
    assert "shard 2 of 4 ended as CANCELLED" in output
    assert submitted(output) == [4, 1]


@scenario
def jobs_that_squeue_has_forgotten(cluster, folder):
    study = Study.create(folder, "hold", SLURM + "throttle = 1")
    no_accounting = cluster.client_config(NO_ACCOUNTING)
    with study.started("--slurm", env={**os.environ, "SLURM_CONF": no_accounting}) as process:
        _, job_id = study.holder()
        process.send_signal(signal.SIGSTOP)
        array = job_id.partition("_")[0]
        cluster.run("scancel", f"{array}_1", f"{array}_2")
        wait_for(lambda: array not in cluster.remembered_arrays(), "squeue to forget the array")
        process.send_signal(signal.SIGCONT)
        output = study.wait(process)
    assert "shard 3 of 4 ended as VANISHED" in output
    assert sum(submitted(output)) == 4 + 2
    study.assert_complete(repeats=1)


@scenario
def a_killed_run_that_the_next_one_finishes(cluster, folder):
    study = Study.create(folder, "hold", SLURM + "throttle = 1")
    with study.started("--slurm") as process:
        study.holder()
        process.kill()
    with study.started("--slurm") as process:
        wait_for(lambda: "Reattached to SLURM job" in study.output(), "the second run")
        study.release()
        assert submitted(study.wait(process)) == []
    study.assert_complete(repeats=0)


@scenario
def a_task_that_always_crashes(cluster, folder):
    study = Study.create(folder, "crash", SLURM)
    output = study.run_process("--slurm", expect=1)
    assert submitted(output) == [4, 1, 1]
    assert re.search("(?s)shard 2 of 4 failed in 3 attempts.* FAILED in job.*last words", output)
    assert not study.result.exists()


@scenario
def more_shards_than_trials_and_than_the_largest_array(cluster, folder):
    study = Study.create(folder, settings=SLURM)
    assert submitted(study.run_process("--slurm", "--num-shards", 14)) == [5, 5, 4]
    study.assert_complete(repeats=0)
    assert len(read_trial_file(folder / "results/study_sweep_1_shard14of14.pb")) == 0


@scenario
def awkward_folder_names_over_ssh(cluster, folder):
    with login_node(cluster, folder / "ssh") as ssh_options:
        settings = f"{SLURM}host = '127.0.0.1'\nssh_options = {json.dumps(ssh_options)}"
        study = Study.create(folder / 'it\'s "100%" %a $(x) é', "crash-once", settings)
        # Only the login node can find the cluster.
        environment = {**os.environ, "SLURM_CONF": os.devnull}
        assert submitted(study.run_process("--slurm", env=environment)) == [4, 1]
    study.assert_complete(repeats=1)
    assert any("last words" in log.read_text() for log in study.folder.glob("results/logs/*"))
    assert "ssh cannot reach 127.0.0.1" in study.run_process("--slurm", "--fresh", expect=1)


@scenario
def other_shards_and_workers_than_a_local_run(cluster, folder):
    choice = Choice("k_sparse", n_max=6, trials=5)
    local = run_experiment(choice, folder / "local", Execution(workers=1))
    execution = Execution(Slurm(poll_s=1), workers=2)
    result = run_experiment(choice, folder / "cluster", execution, shards=2)
    assert result.job_ids
    assert without_timings(result.path) == without_timings(local.path)


@pytest.fixture(scope="module")
def outcomes(request, slurm_cluster, tmp_path_factory):  # noqa: F811
    for name, limits in PARTITIONS.items():
        slurm_cluster.run("scontrol", "create", f"PartitionName={name}", *limits.split())
    for name, limit in QOS_LIMITS.items():
        slurm_cluster.manage("add", "qos", name, limit)
    slurm_cluster.manage("modify", "user", USER, "set", f"qos+={','.join(QOS_LIMITS)}")
    with SCENARIOS.running(request, slurm_cluster, tmp_path_factory) as futures:
        yield futures


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(outcomes, name):
    outcomes[name].result()
