"""Shards in local processes: the same trials however they are dealt, and whatever is killed."""

import json
import resource
import signal
from contextlib import closing

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.trials import read_trial_file
from nightbench.trials.checkpoints import CheckpointWriter, read_checkpoints
from nightbench.trials.design import Choice
from nightbench.trials.runner import Execution, run_experiment
from tests.support.running import nightbench, nightbench_process
from tests.support.services import wait_for
from tests.support.trials import Study, without_timings

pytestmark = pytest.mark.slow

SMALL = ("k_sparse", "--n-max", 6, "--trials", 5)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("shards", "workers"), [(1, 3), (4, 2)])
def test_trials_depend_on_neither_shards_nor_workers(small_run, tmp_path, shards, workers):
    choice = Choice("k_sparse", n_max=6, trials=5)
    result = run_experiment(choice, tmp_path, Execution(workers=workers), shards=shards)
    assert without_timings(result.path) == without_timings(small_run)
    assert len(list(tmp_path.glob("*_shard*.pb"))) == shards


def test_single_shards_are_kept_by_a_later_run_with_the_same_seed(small_run, tmp_path):
    options = (*SMALL, "--output-dir", tmp_path, "--num-shards", 2, "--json")
    nightbench("trials", "run", *options, "--shard-index", 0, "--seed", 1)
    done = nightbench("trials", "run", *options, "--shard-index", 1)
    second = tmp_path / "k_sparse_4_6_5_shard2of2.pb"
    assert json.loads(done.stdout)["path"] == str(second)
    assert not (tmp_path / small_run.name).exists()
    content = second.read_bytes()
    nightbench("trials", "run", *options)
    assert second.read_bytes() == content
    assert without_timings(tmp_path / small_run.name) == without_timings(small_run)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["--shard-index", 0], "needs --num-shards"),
        (["--num-shards", 2, "--shard-index", 2], "from 0 to 1"),
        (["--num-shards", 10**9], "too many"),
        (["--workers", 0], "Invalid value for '--workers'"),
    ],
)
def test_bad_options_are_refused(options, problem):
    assert problem in nightbench("trials", "run", *SMALL, *options, expect=2).stderr


def test_a_trial_that_raises_loses_no_other_and_is_tried_again_next_time(tmp_path):
    study = Study.create(tmp_path, "raise")
    output = study.run("--num-shards", 2)
    assert "1 of 12 trials failed, the first with ArithmeticError: no convergence" in output
    assert "shard 2 of 2: at the hard part" in output
    assert [t.place for t in read_trial_file(study.result).trials() if t.error] == [9]
    assert "in misbehave" in next(tmp_path.glob("results/logs/*.log")).read_text()
    (tmp_path / "raise").unlink()
    study.run("--num-shards", 2)
    study.assert_complete(repeats=1)


def test_a_shard_that_keeps_crashing_is_named_with_its_log_and_resumed_later(tmp_path):
    study = Study.create(tmp_path, "crash")
    output = study.run("--num-shards", 4, expect=1)
    assert "shard 2 of 4 failed in 3 attempts" in output
    assert "the last words" in output
    assert "in the trial at place 9" in output
    assert sorted(path.stem[-4:] for path in tmp_path.glob("results/*.pb")) == [
        "1of4",
        "3of4",
        "4of4",
    ]
    (tmp_path / "crash").unlink()
    study.run("--num-shards", 4)
    study.assert_complete(repeats=3)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_process_and_is_resumed(tmp_path, stop):
    study = Study.create(tmp_path, "hold")
    with study.started("--workers", 1) as process:
        worker, _ = study.holder()
        process.send_signal(stop)
        wait_for(lambda: has_ended(worker), "the worker to end")
    assert not list(tmp_path.rglob("*.pb"))
    assert "resuming after 9 of 12 trials" in study.run("--workers", 2)
    study.assert_complete(repeats=1)
    assert {path.name for path in study.result.parent.glob("[!.]*")} == {study.result.name, "logs"}


def test_a_hung_trial_is_named_and_recorded_and_the_others_finish(tmp_path):
    study = Study.create(tmp_path, "hold")
    output = study.run("--workers", 1, "--timeout-s", 2)
    (failed,) = [trial for trial in read_trial_file(study.result).trials() if trial.error]
    problem = f"the trial with size=9, seed={failed.seed} was stopped after 2 s"
    assert (failed.outcome, failed.error) == ("failed", f"TimeoutError: {problem}")
    assert problem in output
    assert has_ended(study.holder()[0])
    assert "in misbehave" in next(tmp_path.glob("results/logs/*.log")).read_text()
    study.run()
    study.assert_complete(repeats=1)


def test_changed_code_reuses_nothing(tmp_path):
    study = Study.create(tmp_path)
    study.run("--num-shards", 1)
    source = tmp_path / "study.py"
    source.write_text(source.read_text().replace("* size", "* 0 - 1"))
    study.run("--num-shards", 1)
    assert {trial.metrics["loss"] for trial in read_trial_file(study.result).trials()} == {-1}


def test_two_runs_at_once_take_turns(tmp_path):
    study = Study.create(tmp_path, "hold")
    with study.started("--num-shards", 1) as first:
        study.holder()
        with study.started("--num-shards", 1) as second:
            wait_for(lambda: "Waiting for another run" in study.output(), "the second run")
            study.release()
            study.wait(first)
            study.wait(second)
    study.assert_complete(repeats=0)


def test_a_run_that_cannot_write_fails_and_the_next_succeeds(small_run, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    command = ("trials", "run", *SMALL, "--workers", 1, "--output-dir", tmp_path)
    assert (
        "File too large"
        in nightbench_process(*command, expect=1, preexec_fn=limit_file_size).stderr
    )
    assert not list(tmp_path.rglob("*.pb"))
    nightbench(*command)
    assert without_timings(tmp_path / small_run.name) == without_timings(small_run)


@given(st.integers(0, 200), st.binary(max_size=30), st.booleans())
def test_a_damaged_checkpoint_gives_only_true_trials(tmp_path_factory, cut, garbage, keep_rest):
    folder = tmp_path_factory.mktemp("checkpoints")
    trials = {place: bytes([place]) * 10 for place in range(6)}
    with closing(CheckpointWriter(folder, "a", 0)) as writer:
        for place, trial in trials.items():
            writer.add(place, trial, 0.5)
    (path,) = folder.iterdir()
    content, cut = path.read_bytes(), cut + len(b"NBCP\x01")
    path.write_bytes(content[:cut] + garbage + (content[cut:] if keep_rest else b""))
    found = read_checkpoints(folder)
    assert found.trials.items() <= trials.items()
    assert len(found.trials) >= min(6, (cut - 5) // 30)
    assert found.wall_clock_s == 0.5 * len(found.trials)
