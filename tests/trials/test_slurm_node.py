"""One command as one job, and the check for ``nightbench doctor``, on a real cluster."""

# ruff: noqa: F811

import os
import signal
import threading

import pytest
from pydantic import ValidationError

from nightbench.clusters.slurm import check_slurm
from nightbench.clusters.slurm.service import Slurm
from nightbench.clusters.tasks import Command
from nightbench.errors import InputError, NightbenchError
from nightbench.settings.slurm import SlurmSettings
from tests.support.services import require_program, wait_for
from tests.support.slurm import NO_ACCOUNTING, NODES, ended_tasks, slurm_cluster  # noqa: F401

AWKWARD = 'it\'s "50%" %j $HOME `x`'


@pytest.fixture(autouse=True)
def without_accounting(request, monkeypatch):
    """With accounting, each job would wait for sacct's record. test_slurm_faults.py tests that."""
    if "slurm_cluster" in request.fixturenames:
        cluster = request.getfixturevalue("slurm_cluster")
        monkeypatch.setenv("SLURM_CONF", cluster.client_config(NO_ACCOUNTING))


def run_job(command, folder, **settings):
    return Slurm(poll_s=0.2, **settings).run(command, folder, "job")


def test_a_job_gets_its_settings_and_its_text_unchanged(slurm_cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "elsewhere")
    monkeypatch.setenv("SBATCH_ARRAY_INX", "1-3")
    monkeypatch.setenv("SQUEUE_PARTITION", "elsewhere")
    folder = tmp_path / AWKWARD
    script = 'printf "%s\n" "$1" "$PWD" $PREPARED $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE'

    run = run_job(
        ["sh", "-c", script, "sh", AWKWARD],
        folder,
        time="5",
        cpus=2,
        memory="300M",
        setup=["export PREPARED=yes"],
        extra_flags=["--nodelist=n2"],
    )

    assert (run.state, run.exit_code, run.node) == ("COMPLETED", 0, "n2")
    assert run.log.read_text().splitlines() == [AWKWARD, str(folder), "yes", "2", "300"]


def test_a_failed_job_shows_its_log_and_keeps_its_folder(slurm_cluster, tmp_path):
    def fail():
        with Slurm().job_folder(tmp_path) as folder:
            run = run_job(["sh", "-c", "echo out of luck >&2; exit 3"], folder)
            assert run.node in NODES
            run.raise_for_failure("The test")

    with pytest.raises(NightbenchError, match=r"(?s)The test ended as FAILED.* 3 .*out of luck"):
        fail()
    assert len(list(tmp_path.glob("*/*.log"))) == 1


def test_a_task_gets_its_variables_and_never_runs_in_a_broken_setting(slurm_cluster, tmp_path):
    def start(name, cwd=tmp_path, setup=()):
        script = ["sh", "-c", f'printf %s "$GIVEN" > {tmp_path}/{name}']
        slurm = Slurm(poll_s=0.2, setup=list(setup))
        array = slurm.array(Command(script, cwd, {"GIVEN": AWKWARD}), tmp_path, name)
        array.start([0])
        array.poll()
        return array

    arrays = [start("good"), start("lost", tmp_path / "missing"), start("bad", setup=["false"])]
    assert [ended_tasks(array)[0] for array in arrays] == ["COMPLETED", "FAILED", "FAILED"]
    assert (tmp_path / "good").read_text() == AWKWARD
    assert not (tmp_path / "lost").exists()
    assert not (tmp_path / "bad").exists()


def test_an_interrupt_cancels_the_job(slurm_cluster, tmp_path):
    def interrupt():
        wait_for((tmp_path / "started").exists, "the job")
        os.kill(os.getpid(), signal.SIGUSR1)

    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        run_job(["sh", "-c", "touch started; sleep 600"], tmp_path)
    signal.signal(signal.SIGUSR1, earlier)
    wait_for(lambda: not slurm_cluster.live_jobs(), "the job to end")


def test_an_exported_bash_function_reaches_the_job(slurm_cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("BASH_FUNC_module%%", '() { export LOADED="$2"\n}')
    run = run_job(["printenv", "LOADED"], tmp_path, setup=["module load gcc"])
    assert run.log.read_text() == "gcc\n"


def test_modules_load_without_a_login_shell(slurm_cluster, tmp_path, monkeypatch):
    require_program("modulecmd")
    monkeypatch.delenv("BASH_FUNC_module%%", raising=False)
    (tmp_path / "gcc").write_text("#%Module\nsetenv LOADED gcc\n")
    setup = [f"module use {tmp_path}", "module load gcc"]
    assert run_job(["printenv", "LOADED"], tmp_path, setup=setup).log.read_text() == "gcc\n"
    assert "accepts jobs" in check_slurm(SlurmSettings(setup=setup))


@pytest.mark.parametrize("line", ["module load absent", "absent --help"])
def test_the_check_tries_the_set_up_lines(slurm_cluster, line):
    with pytest.raises(NightbenchError, match=r"set-up lines fail on this machine .*absent"):
        check_slurm(SlurmSettings(setup=["cat", line, "true"]))
    assert check_slurm(SlurmSettings(setup=[f'[ -z "$SLURM_JOB_ID" ] || {line}']))


def test_a_folder_that_slurm_cannot_name_is_refused(slurm_cluster, tmp_path):
    with pytest.raises(InputError, match="backslash"):
        run_job(["true"], tmp_path / "a\\b")


def test_the_check_says_what_it_found(slurm_cluster, tmp_path):
    assert "accepts jobs for partition main" in check_slurm(SlurmSettings(partition="main"))
    with pytest.raises(NightbenchError, match=r"(?i)invalid partition"):
        check_slurm(SlurmSettings(partition="absent"))
    with pytest.raises(NightbenchError, match="sbatch is not installed on this machine"):
        check_slurm(SlurmSettings(bin_dir=str(tmp_path)))
    assert not slurm_cluster.live_jobs()


@pytest.mark.parametrize(
    "table", [{"time": "2h"}, {"memory": "1.5G"}, {"extra_flags": ["--output=x"]}, {"cpus": 0}]
)
def test_bad_settings_are_refused(table):
    with pytest.raises(ValidationError):
        SlurmSettings(**table)
