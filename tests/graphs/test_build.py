"""The build: bad systems, workers, kills, and what it may replace."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from nightbench.errors import InputError, NightbenchError
from nightbench.graphs.build import build_dataset
from nightbench.graphs.settings import BuildOptions
from nightbench.graphs.store import writer
from nightbench.graphs.store.reader import verify_dataset
from tests.support.running import NIGHTBENCH, nightbench
from tests.support.services import wait_for

OPTIONS = BuildOptions(graphs_per_shard=5, method="decoys")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.slow
def test_workers_give_the_same_bytes(sample_systems, sample_dataset, tmp_path):
    flags = ["--workers", 2, "--graphs-per-shard", 5, "--method", "decoys", "--json"]
    done = nightbench("graphs", "build", sample_systems, tmp_path / "out", *flags)
    assert json.loads(done.stdout)["n_graphs"] == 15
    assert contents(tmp_path / "out") == contents(sample_dataset)
    assert os.listdir(tmp_path) == ["out"]  # noqa: PTH208


@pytest.mark.slow
def test_building_from_structures_needs_no_torch(sample_systems, tmp_path):
    command = [sys.executable, "-X", "importtime", *NIGHTBENCH[1:], "graphs", "build"]
    done = subprocess.run([*command, sample_systems, tmp_path], capture_output=True, text=True)
    assert "15 graphs, 3 systems, 1 shard" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "rdkit" in imported
    assert not {"torch", "dagster"} & imported


def test_all_bad_systems_are_named_and_may_be_skipped(systems, tmp_path):
    (systems / "sample1/ligand.sdf").unlink()
    (systems / "sample3/poses.sdf").write_text("rubbish")
    with pytest.raises(InputError, match=r"(?s)sample1: .*no crystal ligand.*sample3: .*poses.sdf"):
        build_dataset(systems, tmp_path / "out", BuildOptions())
    assert not (tmp_path / "out").exists()
    build = build_dataset(systems, tmp_path / "out", BuildOptions(skip_bad=True))
    assert (build.manifest.n_graphs, build.resumed) == (5, 1)
    skipped = json.loads((tmp_path / "out/manifest.json").read_text())["skipped"]
    assert [system["system_id"] for system in skipped] == ["sample1", "sample3"]
    assert "no crystal ligand" in skipped[0]["reason"]
    shutil.rmtree(systems / "sample2")
    with pytest.raises(InputError, match="2 of 2 cannot be read"):
        build_dataset(systems, tmp_path / "out", BuildOptions(skip_bad=True))


def interrupt_after(count):
    def on_progress(done, total):
        if done == count:
            raise KeyboardInterrupt

    return on_progress


def test_only_intact_parts_of_unchanged_systems_are_resumed(systems, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        build_dataset(systems, tmp_path / "out", OPTIONS, interrupt_after(3))
    newest = max(
        tmp_path.glob(".out.building/parts/*.part"), key=lambda path: path.stat().st_mtime_ns
    )
    newest.write_bytes(newest.read_bytes()[:5000] + b"?" + newest.read_bytes()[5001:])
    poses = systems / "sample1/poses.sdf"
    poses.write_text(poses.read_text().partition("$$$$\n")[2])
    assert build_dataset(systems, tmp_path / "out", OPTIONS).resumed == 1
    assert verify_dataset(tmp_path / "out").n_graphs == 14


@pytest.mark.slow
@pytest.mark.parametrize("step", ["file_sha256", "write_manifest", "replace_directory"])
def test_a_kill_in_the_last_steps_leaves_the_old_dataset(systems, compact, step):
    shutil.rmtree(systems / "sample3")
    before = contents(compact)
    if (child := os.fork()) == 0:
        try:
            setattr(writer, step, lambda *arguments: os.kill(os.getpid(), signal.SIGKILL))
            build_dataset(systems, compact, OPTIONS)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert contents(compact) == before
    assert build_dataset(systems, compact, OPTIONS).resumed == 2
    assert verify_dataset(compact).n_graphs == 10
    assert sorted(path.name for path in compact.parent.iterdir()) == ["compact", "systems"]


@pytest.mark.slow
def test_a_killed_parallel_build_leaves_no_process_and_resumes(systems, tmp_path):
    # Reading a pipe blocks, so the build is certain to be under way when it is killed.
    stuck = systems / "sample3/poses.sdf"
    poses = stuck.read_bytes()
    stuck.unlink()
    os.mkfifo(stuck)
    command = [*NIGHTBENCH, "graphs", "build", systems, tmp_path / "out", "--workers", "2"]
    with subprocess.Popen(command) as build:
        try:
            wait_for(lambda: len([*tmp_path.glob(".out.*/parts/[!.]*.part")]) == 2, "two parts")
            with pytest.raises(NightbenchError, match="another build is writing"):
                build_dataset(systems, tmp_path / "out", OPTIONS)
            children = psutil.Process(build.pid).children(recursive=True)
        finally:
            build.kill()
    assert len(children) >= 2
    wait_for(lambda: not any(map(is_alive, children)), "the workers to end")
    assert not (tmp_path / "out").exists()
    stuck.unlink()
    stuck.write_bytes(poses)
    assert build_dataset(systems, tmp_path / "out", OPTIONS).resumed == 2
    assert verify_dataset(tmp_path / "out").n_graphs == 15


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_prints_no_traceback(systems, tmp_path, workers):
    stuck = systems / "sample3/poses.sdf"
    stuck.unlink()
    os.mkfifo(stuck)
    with subprocess.Popen(
        [*NIGHTBENCH, "graphs", "build", systems, tmp_path / "out", "--workers", workers],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as build:
        try:
            # This opens once the build reads it, which is then not inside RDKit.
            with stuck.open("wb"):
                os.killpg(build.pid, signal.SIGINT)
                assert "Traceback" not in build.communicate(timeout=60)[1]
        finally:
            build.kill()
    assert build.returncode == 130
    assert not (tmp_path / "out").exists()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_full_disk_is_an_error_and_not_a_bad_system(sample_systems, compact):
    before = contents(compact)
    command = 'ulimit -f 8; exec "$0" -m nightbench graphs build --skip-bad "$1" "$2"'
    arguments = ["sh", "-c", command, sys.executable, sample_systems, compact]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, "File too large" in done.stderr) == (1, True), done.stderr
    assert contents(compact) == before


def test_nothing_of_the_users_is_replaced(systems, compact):
    with pytest.raises(InputError, match="something other than a compact dataset"):
        build_dataset(systems, systems / "sample1", OPTIONS)
    with pytest.raises(InputError, match="would replace its source"):
        build_dataset(systems, systems, OPTIONS)
    (compact / "notes.txt").write_text("mine")
    (compact / "manifest.json").write_text("{ damaged")
    build_dataset(systems, compact, BuildOptions())
    assert sorted(contents(compact)) == ["manifest.json", "notes.txt", "shard-00000.bin"]
    (compact / "manifest.json").write_text('{"format": "nightbench-graphs", "format_version": 2}')
    before = contents(compact)
    with pytest.raises(InputError, match="Upgrade"):
        build_dataset(systems, compact, OPTIONS)
    assert contents(compact) == before


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent", "cannot read this folder"),
        ("sample1", "the folder of one system"),
        ("sample1/poses.sdf", "this is not a source"),
    ],
)
def test_a_wrong_source(sample_systems, tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        build_dataset(sample_systems / source, tmp_path / "out", OPTIONS)
