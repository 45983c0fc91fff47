"""What a sweep keeps from the one before it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nightbench.cells.locations import StoragePath
from nightbench.cells.sample import write_sample
from nightbench.cells.scaling.figures import scaling_table
from nightbench.cells.scaling.results import Run, claim_folder
from nightbench.cells.scaling.sweep import prepare_inputs
from nightbench.cells.settings import CellsSettings
from nightbench.errors import InputError
from tests.support.dataproc.server import BUCKET
from tests.support.sweeps import outcomes, saved_rows, sweep

FIXTURES = Path(__file__).with_name("fixtures")


def fill_the_disk_after(jobs, steered, monkeypatch, **cells):
    def add(run, row, add=Run.add):
        if len(run.rows) == jobs:
            raise OSError(28, "No space left on device")
        add(run, row)

    with monkeypatch.context() as patch:
        patch.setattr(Run, "add", add)
        with pytest.raises(OSError, match="No space"):
            steered.run({"clusters_at_once": 1}, **cells)


def test_a_failed_job_is_tried_again_and_a_finished_one_is_not(steered, cloud, monkeypatch):
    fault = steered.order("fail", 2, 10)
    fill_the_disk_after(2, steered, monkeypatch)
    assert outcomes(saved_rows()) == {(2, 10): "failed", (2, 20): "done"}
    assert (len(cloud.created), cloud.live_clusters()) == (1, [])
    fault.unlink()
    assert [row.success for row in steered.run().rows] == [True] * 6
    assert (steered.started().count("2-10"), steered.started().count("2-20")) == (2, 1)


def test_repeats_go_in_rounds_and_resume(steered, monkeypatch):
    cells = {"worker_cores": [2], "rows": [10, 20], "sweep_repeats": 3}
    fill_the_disk_after(3, steered, monkeypatch, **cells)
    done = steered.run(**cells)
    started = (steered.folder / "started").read_text().split()
    assert started == ["2-10", "2-20", "2-10", "2-20", "2-20", "2-10", "2-20"]
    assert [(row.input_row_count, row.repeat) for row in saved_rows()] == [
        (rows, repeat) for rows in (10, 20) for repeat in (1, 2, 3)
    ]
    table = scaling_table(done.rows)
    first, _ = (dict(zip(table.columns, line, strict=True)) for line in table.rows)
    spread = [first[column] for column in ("fastest", "seconds", "slowest")]
    assert spread == sorted(row.duration for row in done.rows[:3])


def test_a_cluster_that_was_stopped_stays_stopped(steered, cloud, monkeypatch):
    for cores in (2, 4):
        steered.order("slow", cores, 10, 0.2)
    fill_the_disk_after(1, steered, monkeypatch, stop_if_duration_exceeds=0.1)
    done = steered.run(stop_if_duration_exceeds=0.1)
    assert outcomes(done.rows) == {(2, 10): "done", (4, 10): "done"}
    assert len(cloud.created) == 3


def test_a_changed_script_or_input_or_fresh_starts_over(steered, monkeypatch):
    cells = {"worker_cores": [2], "rows": [10, 20]}
    fill_the_disk_after(1, steered, monkeypatch, **cells)
    assert sweep(steered.config(**cells), fresh=True).resumed_rows == 0
    fill_the_disk_after(1, steered, monkeypatch, **cells)
    with (steered.folder / "team.py").open("a") as script:
        script.write("print('changed')")
    assert steered.run(**cells).resumed_rows == 0
    fill_the_disk_after(1, steered, monkeypatch, **cells)
    StoragePath.of(f"gs://{BUCKET}/in/10.txt").write_bytes(b"other counts")
    assert steered.run(**cells).resumed_rows == 0


def test_two_sweeps_at_once_do_not_take_each_others_clusters(steered):
    config = steered.config()
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(sweep, [config, config])
    assert first.results_file != second.results_file
    assert [row.success for row in first.rows + second.rows] == [True] * 12


@pytest.mark.slow
def test_resampled_inputs_are_kept_until_the_counts_change(tmp_path_factory):
    counts = tmp_path_factory.mktemp("counts") / "counts.h5"
    cache = tmp_path_factory.mktemp("cache")

    def prepare(seed):
        write_sample(counts, cells=20, genes=50, seed=seed)
        settings = CellsSettings(input=str(counts), rows=[30])
        (only,) = prepare_inputs(settings, None, str(cache), tmp_path_factory.mktemp("scratch"))
        return Path(only.location)

    (prepare(seed=1) / "X/seen").touch()
    assert (prepare(seed=1) / "X/seen").exists()
    (prepare(seed=1) / ".zgroup").unlink()
    assert StoragePath.of(prepare(seed=1) / ".zgroup").exists()
    (prepare(seed=1) / "X/seen").touch()
    assert not (prepare(seed=2) / "X/seen").exists()


def test_a_folder_of_version_1_resumes(tmp_path):
    shutil.copytree(FIXTURES / "sweeps-v1", tmp_path / "sweeps")
    with claim_folder(tmp_path / "sweeps") as folder, folder.run("key", fresh=False) as run:
        assert run.name == "20260331-020000"
        assert outcomes(run.rows) == {(1, 100): "done", (1, 1000): "timed out", (2, 1000): "done"}
        assert (run.rows[0].duration, run.rows[0].startup_s) == (0.75, 8.5)
        assert (run.rows[0].repeat, run.rows[0].slots) == (1, None)


def test_a_copied_folder_is_another_owner(tmp_path):
    with claim_folder(tmp_path / "first") as first:
        shutil.copytree(first.root, tmp_path / "second")
    with claim_folder(tmp_path / "first") as again, claim_folder(tmp_path / "second") as second:
        assert first.owner == again.owner != second.owner


@pytest.mark.parametrize(
    ("state", "problem"),
    [({"format_version": 2}, "newer"), ([], "damaged"), ({"unfinished": {"k": "../x"}}, "damaged")],
)
def test_a_state_that_we_cannot_read_is_left_untouched(tmp_path, state, problem):
    (tmp_path / "state.json").write_text(json.dumps(state))
    with pytest.raises(InputError, match=problem), claim_folder(tmp_path):
        pass
    assert json.loads((tmp_path / "state.json").read_text()) == state
