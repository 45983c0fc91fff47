"""Faults on the whole nightly job. After each, the next run succeeds with no clean-up by hand."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from nightbench.history.store.history import History
from nightbench.runtime.processes import supervised
from tests.support.marked import Mark
from tests.support.running import NIGHTBENCH, SMALL_NIGHT, nightbench
from tests.support.services import wait_for

pytestmark = [pytest.mark.drill, pytest.mark.timeout(3600)]

# The asset that is at work when the run is killed.
MOMENTS = [
    "count_matrices",
    "custom_pause",
    "docking_systems",
    "preprocessed_cells",
    "spark_scaling_table",
    "compact_dataset",
    "trial_shards",
    "compact_dataset_report",
    "reward_timings",
    "merged_trials",
]


@pytest.fixture(autouse=True)
def small_settings(home):
    Path("nightbench.toml").write_text(SMALL_NIGHT + '[benchmarks.pause]\ncommand = "sleep 0.3"\n')


@contextmanager
def started(mark):
    command = [*NIGHTBENCH, "run", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with supervised(command, env=mark.environment(), **pipes) as run:
        yield run


def run_until(run, asset):
    """Return the assets that were reported as finished, once ``asset`` is at work."""
    finished = []
    for line in map(bytes.decode, run.stderr):
        name, _, message = line.partition(": ")
        if message.startswith("finished"):
            finished.append(name)
        if (name, message) == (asset, "started\n"):
            return finished
    raise AssertionError(f"{asset} never started")


def dagster_of(run):
    children = psutil.Process(run.pid).children()
    return next(child for child in children if "dagster_project.launch" in child.cmdline())


def let_it_get_busy(dagster, cpu_s=1.0):
    """Wait until the step's processes have done some work, or have ended."""
    before = set(dagster.children(recursive=True))
    seen = set()

    def is_busy():
        current = set(dagster.children(recursive=True)) | before
        seen.update(current)
        try:
            return sum(process.cpu_times().user for process in seen) >= cpu_s
        except psutil.NoSuchProcess:
            return True

    wait_for(is_busy, "the step to get busy", every_s=0.02)


def recorded(home):
    with History(home) as history:
        entries = [history.entries(run.id) for run in history.runs()]
    return [[entry.name for entry in of_run if not entry.failed] for of_run in entries]


def assert_the_next_run_succeeds(home):
    run = json.loads(nightbench("run", "--json").stdout)
    assert (len(run["assets"]), run["problems"]) == (16, [])
    assert list(home.glob("artifacts/.staging/*/")) == []


def test_kill_9_at_ten_moments(home):
    mark = Mark()
    for number, asset in enumerate(MOMENTS):
        with started(mark) as run:
            finished = run_until(run, asset)
            dagster = dagster_of(run)
            let_it_get_busy(dagster, cpu_s=8 if asset in MOMENTS[3:5] else 0.5)
            (dagster if number % 2 else run).kill()
            run.wait(60)
            mark.assert_none_left()
        assert set(finished) <= set(recorded(home)[-1]), asset
    assert_the_next_run_succeeds(home)


@pytest.mark.parametrize("asset", ["preprocessed_cells", "spark_scaling_table"])
def test_ctrl_c(home, asset):
    mark = Mark()
    with started(mark) as run:
        finished = run_until(run, asset)
        let_it_get_busy(dagster_of(run), cpu_s=8)
        run.send_signal(signal.SIGINT)
        _, errors = run.communicate(timeout=120)
        mark.assert_none_left()
    assert (run.returncode, b"Traceback" in errors) == (130, False)
    assert recorded(home) == [finished]
    assert_the_next_run_succeeds(home)


def test_two_runs_at_once(home):
    mark = Mark()
    with started(mark) as first, started(mark) as second:
        outputs = [run.communicate() for run in (first, second)]
        mark.assert_none_left()
    assert (first.returncode, second.returncode) == (0, 0), outputs
    assert [len(names) for names in recorded(home)] == [16, 16]
    for manifest in home.glob("artifacts/*/*/artifact.json"):
        run_id = manifest.parent.name.partition("_")[2]
        assert all(
            name.endswith(run_id) for name in json.loads(manifest.read_text())["inputs"].values()
        )


@contextmanager
def mounted(*arguments):
    if os.geteuid() != 0:
        pytest.skip("needs root, to mount a file system")
    subprocess.run(["mount", *map(str, arguments)], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", arguments[-1]], check=True)


def test_a_full_disk(home):
    mark = Mark()
    with mounted("-t", "tmpfs", "-o", "size=500m", "tmpfs", home):
        with started(mark) as run:
            finished = run_until(run, "compact_dataset")
            subprocess.run(
                ["dd", "if=/dev/zero", f"of={home}/filler", "bs=1M"], capture_output=True
            )
            _, errors = run.communicate(timeout=600)
            mark.assert_none_left()
        assert run.returncode == 1
        again = nightbench("run", expect=1)
        for said in (errors.decode(), again.stderr):
            assert "Traceback" not in said
            assert "No space left" in said or "disk is full" in said
        (home / "filler").unlink()
        assert set(finished) <= set(recorded(home)[0])
        assert_the_next_run_succeeds(home)


def test_a_read_only_input_folder(home, real_data, tmp_path):
    inputs = shutil.copytree(real_data, tmp_path / "inputs")
    with mounted("--bind", "-o", "ro", inputs, inputs):
        run = json.loads(nightbench("run", "--json", "--config", inputs / "real.toml").stdout)
    assert (len(run["assets"]), run["problems"]) == (15, [])
