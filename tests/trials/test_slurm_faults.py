"""What can happen to an array on a real cluster. The scenarios mostly wait, so all run at once."""

import getpass
import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from nightbench.clusters.slurm.service import Slurm
from nightbench.runtime.processes import supervised
from nightbench.trials import read_trial_file
from nightbench.trials.plan import Choice
from nightbench.trials.runner import Execution, run_experiment
from tests.support.services import free_port, is_listening, require_program, wait_for
from tests.support.slurm import NO_ACCOUNTING, Scenarios, slurm_cluster  # noqa: F401
from tests.support.trials import Study, without_timings

SLURM = "[slurm]\nfile_wait_s = 2\npoll_s = 1\n"
SCENARIOS = Scenarios()
scenario = SCENARIOS.add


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


@contextmanager
def login_node(cluster, folder):
    """A private sshd on loopback. Yields the options that let ssh log in there."""
    sshd, port = require_program("sshd"), free_port()
    folder.mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    options = [
        f"ListenAddress=127.0.0.1:{port}",
        f"HostKey={folder}/host",
        f"AuthorizedKeysFile={folder}/user.pub",
        f"AllowUsers={getpass.getuser()}",
        f"SetEnv=SLURM_CONF={cluster.config} SBATCH_PARTITION=absent",
        "PidFile=none",
        "StrictModes=no",
        "PasswordAuthentication=no",
    ]
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # A service manager would have made it.
    with supervised(
        [sshd, "-D", "-E", folder / "log", "-f", os.devnull, *(f"-o{option}" for option in options)]
    ):
        wait_for(lambda: is_listening(port), "sshd")
        yield [
            *("-F", os.devnull, "-p", str(port), "-i", str(folder / "user")),
            *("-oIdentitiesOnly=yes", f"-oUserKnownHostsFile={folder}/known"),
        ]


@pytest.fixture(scope="module")
def outcomes(request, slurm_cluster, tmp_path_factory):  # noqa: F811
    with SCENARIOS.running(request, slurm_cluster, tmp_path_factory) as futures:
        yield futures


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_run_copes_with(outcomes, name):
    outcomes[name].result()
