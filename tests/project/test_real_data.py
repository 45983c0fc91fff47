import json
from pathlib import Path

import pytest

from tests.support.running import nightbench

SETTINGS = """
[reward]
databases = "data/sql/database"
gold = "data/sql/gold.txt"
predictions = "data/sql/predict.txt"
repeats = 1
[graphs]
systems = "data/docking/systems"
[cells]
input = "data/cells/pbmc_1k_v2_filtered_feature_bc_matrix.h5"
recipe_repeats = 1
worker_cores = [2]
rows = [1000, 2000]
[trials]
experiment = "k_sparse"
shards = 4
"""


@pytest.mark.timeout(1200)
def test_the_nightly_run_gives_the_right_answers_on_real_data(real_data, home):
    import anndata
    import pandas as pd

    Path("data").symlink_to(real_data)
    Path("nightbench.toml").write_text(SETTINGS)
    run = json.loads(nightbench("run", "--json").stdout)

    numbers = run["assets"]
    assert (numbers["reward_scores"]["matches"], numbers["reward_scores"]["rollouts"]) == (
        4292,
        6222,
    )
    assert numbers["compact_dataset_report"]["graphs"] == 157
    assert numbers["spark_scaling_table"]["successful_rows"] == 2
    assert (numbers["merged_trials"]["trials"], numbers["merged_trials"]["shards"]) == (2800, 4)

    (output,) = home.glob("artifacts/preprocessed_cells/*/preprocessed.zarr")
    expected = pd.read_table(real_data / "cells/expected/pbmc_1k_v2.top1000.ranked_f64.genes.tsv")
    assert list(anndata.read_zarr(output).var["input_column"]) == list(expected["input_column"])
    assert len(expected) == 1000

    assert {result["sample"] for result in run["results"]} == {False}
    assert {result["parameters"].get("engine") for result in run["results"]} >= {"spark"}
    assert run["problems"] == []
