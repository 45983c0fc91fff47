"""One row a trial, and lists as metrics."""

import csv
import json
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from nightbench.errors import InputError
from nightbench.trials import merge_shard_files, read_trial_file
from nightbench.trials.commands import app
from nightbench.trials.runner import Execution, run_experiment
from nightbench.trials.summary import summarize, summary_charts

STUDY = """
import numpy as np

def train(seed, width, tag, **others):
    if (width, tag) == (16, "=x"):
        raise ValueError("diverged")
    curve = np.array([4, 2, 1.0][: 3 if width == 8 else 2]) * width
    return {"loss": curve, "ok": True, "width": 0.5, "seed": "mine"}

grid = {"width": [8, 16], "tag": ["1", "=x"], "rate": [0.1], "bias": [True], "layers": [[8, 8]],
        "depth": [None, 3], "norm": ["auto", 2], "options": [{"a": 1}]}
sweep = Experiment(train, grid, repetitions=2)
"""


def decode(file, output):
    return CliRunner().invoke(app, ["decode", str(file), "-o", str(output)], catch_exceptions=False)


def test_a_teams_trials_keep_their_types_and_curves(team_module, tmp_path):
    path = run_experiment(team_module(STUDY), tmp_path, Execution(workers=1)).path
    frame = read_trial_file(path).to_pandas()
    first = frame.drop(columns=["seed", "total_time_s", "depth"]).iloc[0].to_dict()
    assert first == {
        **{"place": 0, "repetition": 0, "width": 8, "tag": "1", "rate": 0.1, "bias": True},
        **{"layers": [8, 8], "norm": "auto", "options": {"a": 1}, "loss": [32, 16, 8], "ok": True},
        **{"seed (metric)": "mine", "width (metric)": 0.5, "error": None},
    }
    kinds = frame.dtypes[["width", "rate", "bias", "depth", "ok"]].astype(str).tolist()
    assert kinds == ["int64", "float64", "bool", "Int64", "boolean"]
    assert (len(frame), frame["error"].iloc[-1]) == (32, "ValueError: diverged")

    decode(path, tmp_path / "trials.parquet")
    stored = pd.read_parquet(tmp_path / "trials.parquet")
    pd.testing.assert_frame_equal(stored[["seed", "width", "tag"]], frame[["seed", "width", "tag"]])
    assert stored["loss"][0].tolist() == [32, 16, 8]
    assert [json.loads(text) for text in stored["norm"][1:3]] == ["auto", 2]
    decode(path, tmp_path / "trials.csv")
    rows = list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))
    assert (json.loads(rows[0]["loss"]), rows[-1]["tag"]) == ([32, 16, 8], "'=x")

    summary = summarize(read_trial_file(path))
    assert summary.cells[0].estimates["loss (last)"].value == 8
    traces = summary_charts(summary)["loss (curve)"].traces
    assert (traces[0].y, traces[-1].y) == ([32, 16, 8], [64, 32])


def test_a_published_file_as_a_table(published, tmp_path):
    expected = json.loads((published.parent / "expected.json").read_text())[published.name]
    columns = read_trial_file(published).columns()
    accepted = columns["accepted"]
    assert sum(accepted) / len(accepted) == pytest.approx(expected["acceptance_rate"], abs=1e-6)
    for name, parameter in {"n": "n_range", "eta": "noise_rates", "k": "k_values"}.items():
        if parameter in expected["parameters"]:
            assert set(columns[name]) == set(expected["parameters"][parameter])


def test_files_of_the_release_and_of_built_in_experiments_become_tables(small_run, tmp_path):
    shards = (Path(__file__).parent / "version1").glob("*.pb")
    frame = read_trial_file(merge_shard_files(shards, tmp_path / "old.pb").path).to_pandas()
    assert frame["size"].tolist() == list(range(12))
    decode(small_run, tmp_path / "built_in.parquet")
    stored = pd.read_parquet(tmp_path / "built_in.parquet")
    assert stored.groupby("k").size().to_dict() == {1: 10, 2: 10, 4: 10, 8: 10}
    with pytest.raises(InputError, match=r"End it in \.parquet or \.csv"):
        decode(small_run, small_run)
