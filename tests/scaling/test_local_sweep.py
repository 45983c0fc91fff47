"""The sweep on this machine."""

import csv
import json
import re
import subprocess
import threading
from pathlib import Path

import anndata
import numpy as np
import psutil
import pytest

from nightbench.cells.sample import resample
from nightbench.cells.scaling import plan
from nightbench.cells.scaling.results import read_results
from nightbench.clusters.spark import ResidentDriver, SparkJob
from nightbench.errors import InputError, NightbenchError
from tests.support.cells import random_counts, read_output, write_zarr
from tests.support.docs import code_blocks
from tests.support.running import NIGHTBENCH, materialize, metadata_of, nightbench
from tests.support.services import REPOSITORY, require_program, wait_for
from tests.support.sweeps import outcomes, sweep, write_settings
from tests.support.toy_session import toy_session

ASSETS = ["count_matrices", "spark_scaling_table", "spark_scaling_model"]


@pytest.fixture
def quick(small_counts):
    """The [cells] table of a sweep that needs no Spark."""
    sizes = {"worker_cores": [1], "rows": [50, 100], "n_top_genes": 20}
    return {"input": str(small_counts), "engine": "processes", **sizes}


def processes_using(folder):
    found = psutil.process_iter(["environ"])
    return [
        p for p in found if str(folder) in (p.info["environ"] or {}).get("SPARK_LOCAL_DIRS", "")
    ]


def test_the_assets_sweep_on_spark(quick, home):
    require_program("java")
    result = materialize(ASSETS, {"cells": quick | {"engine": "auto"}})
    table = metadata_of(result, "spark_scaling_table")
    assert (table["successful_rows"], table["engine"]) == (2, "spark")
    (file,) = Path(table["folder"]).glob("results-*.csv")
    assert re.fullmatch(r"results-\d{8}-\d{6}\.csv", file.name)
    header, first, _ = csv.reader(file.read_text().splitlines())
    assert ",".join(header[:10]) == (
        "worker_cores,input_row_count,input_path,output_path,success,duration,"
        "startup_s,compute_s,engine,error"
    )
    assert (first[:2], first[4]) == (["1", "50"], "True")
    assert all(row.resampled and 0 < row.compute_s < row.duration for row in read_results(file))
    assert [row.slots for row in read_results(file)] == [1, 1]
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True] * 6
    assert metadata_of(result, "spark_scaling_model")["jobs"] == 0
    assert not (home / "sweeps/scratch").exists()
    assert processes_using(home) == []


@pytest.mark.slow
def test_without_java_the_command_falls_back_and_its_clusters_agree(quick, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setattr(plan, "usable_cores", lambda: 2)
    cells = quick | {"engine": "auto", "worker_cores": [2, 1, 99_999], "sweep_output": "kept"}
    config = write_settings(tmp_path / "s.toml", cells=cells)
    done = nightbench("cells", "sweep", "--config", config, "--json")
    assert "ran on processes" in done.stderr
    assert "no cluster of 99999" in done.stderr
    answer = json.loads(done.stdout)
    assert [job["engine"] for job in answer["jobs"]] == ["processes"] * 4
    rows = read_results(Path(answer["results"]))
    assert list(outcomes(rows)) == [(1, 50), (1, 100), (2, 50), (2, 100)]
    assert rows[0].genes_hash == rows[2].genes_hash != rows[1].genes_hash == rows[3].genes_hash
    kept = tmp_path / f"kept/run={answer['run']}/cores=1/input=resampled_100.zarr"
    assert anndata.read_zarr(kept).shape == (100, 20)
    assert Path(answer["chart"]).read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="Install Java"):
        sweep(write_settings(config, cells=quick | {"engine": "spark"}))


def test_where_spark_cannot_start_auto_falls_back_and_spark_fails(quick, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/java").symlink_to(require_program("false"))
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    done = sweep(write_settings(tmp_path / "s.toml", cells=quick | {"engine": "auto"}))
    assert [(row.engine, row.success) for row in done.rows] == [("processes", True)] * 2
    assert "Spark did not start" in done.warnings[0]
    rows = sweep(write_settings(tmp_path / "s.toml", cells=quick | {"engine": "spark"})).rows
    assert ["Spark did not start" in row.error for row in rows] == [True] * 2


@pytest.mark.slow
def test_a_damaged_input_is_a_failed_row(quick, small_counts, tmp_path):
    for rows in (50, 100):
        resample(small_counts, tmp_path / f"{rows}/in.zarr", rows)
    (tmp_path / "100/in.zarr/X/data/0").unlink()
    config = write_settings(tmp_path / "s.toml", cells=quick | {"input_template": "{rows}/in.zarr"})
    done = nightbench("cells", "sweep", "--config", config, "--json", expect=1)
    first, second = json.loads(done.stdout)["jobs"]
    assert (first["success"], second["success"], second["duration"]) == (True, False, -1)
    assert "100/in.zarr" in second["error"]
    assert second["output_path"].endswith("/input=100_in.zarr")
    assert "1 of 2 jobs failed" in done.stderr


def test_an_input_of_the_wrong_size_is_refused(quick, small_counts, tmp_path):
    resample(small_counts, tmp_path / "50.zarr", 51)
    cells = quick | {"input_template": "{rows}.zarr"}
    with pytest.raises(InputError, match=r"50\.zarr: this has 51 rows, not 50"):
        sweep(write_settings(tmp_path / "s.toml", cells=cells))


def test_the_manuals_script_runs(tmp_path):
    require_program("java")
    (tmp_path / "nightbench.toml").write_text(
        code_blocks("scaling.md", "toml")[0] + 'script_files = ["our code/team_module.py"]'
    )
    (tmp_path / "our code").mkdir()
    (tmp_path / "our code/team_module.py").touch()
    script = "import team_module\n" + code_blocks("scaling.md", "python")[0]
    (tmp_path / "count_lines.py").write_text(script)
    (tmp_path / "lines_100.txt").write_text("line\n" * 100)
    (row,) = sweep(tmp_path / "nightbench.toml").rows
    assert (row.error, row.resampled, row.compute_s) == ("", False, None)
    assert Path(row.output_path, "part-00000").read_text() == "100\n"


def test_a_script_that_fails_or_hangs_is_a_row(tmp_path, home):
    require_program("java")
    (tmp_path / "2").touch()
    cells = {"script": "team.py", "input_template": "{rows}", "rows": [2], "worker_cores": [1]}
    (tmp_path / "team.py").write_text("raise KeyError('no such gene')")
    (row,) = sweep(write_settings(tmp_path / "s.toml", cells=cells)).rows
    assert row.error == "spark-submit exited with code 1; KeyError: 'no such gene'"
    (tmp_path / "team.py").write_text("import time; time.sleep(600)")
    (row,) = sweep(write_settings(tmp_path / "s.toml", cells=cells | {"job_time_limit": 1})).rows
    assert row.timed_out
    wait_for(lambda: not processes_using(home), "Spark to end")


def test_kill_9_leaves_no_spark(quick, tmp_path, home):
    require_program("java")
    config = write_settings(tmp_path / "s.toml", cells=quick | {"engine": "spark"})
    with subprocess.Popen([*NIGHTBENCH, "cells", "sweep", "--config", config]) as process:
        try:
            wait_for(lambda: len(processes_using(home)) > 1, "Spark to start")
        finally:
            process.kill()
    wait_for(lambda: not processes_using(home), "Spark to end")


@pytest.mark.slow
def test_the_resident_driver_is_replaced_after_a_crash_or_a_hang(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))

    def run(order, time_limit_s=120):
        return driver.run(SparkJob("", [], [order]), time_limit_s)

    with ResidentDriver(toy_session, tmp_path, threading.Event()) as driver:
        first = run("pid").output
        assert run("pid").output == first
        assert "was killed by SIGKILL" in run("crash").detail
        assert run("hang", 0.1).state == "timed_out"
        assert run("raise").detail == "ValueError: raise"
        last = run("pid").output
    assert first != last
    assert not psutil.pid_exists(int(last))


def test_a_driver_that_cannot_start_says_why(tmp_path):
    with (
        pytest.raises(NightbenchError, match="did not start: TypeError"),
        ResidentDriver(abs, tmp_path, threading.Event()),
    ):
        pass


@pytest.mark.slow
def test_the_sweep_runs_the_recipe_with_the_nightly_options(quick, tmp_path):
    options = {
        "rows": [50],
        "pca": 3,
        "assume_counts": True,
        "sweep_output": str(tmp_path / "kept"),
    }
    source = write_zarr(tmp_path / "logarithms.zarr", np.log1p(random_counts()))
    cells = quick | options | {"input": str(source)}
    (row,) = sweep(write_settings(tmp_path / "s.toml", cells=cells)).rows
    assert read_output(row.output_path).obsm["X_pca"].shape == (50, 3)
