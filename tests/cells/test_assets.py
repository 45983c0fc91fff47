"""``count_matrices`` and ``preprocessed_cells`` in Dagster."""

import shutil
import tomllib
from pathlib import Path

import psutil
import pytest
from scipy import sparse

from nightbench.cells import local_spark
from nightbench.cells.settings import CellsSettings
from nightbench.cells.steps import find_counts, load_counts, preprocess_cells
from nightbench.errors import InputError
from nightbench.steps import Step
from tests.support.cells import (
    assert_is_exact_pca,
    assert_matches,
    assert_meets_answer,
    read_output,
    write_zarr,
)
from tests.support.docs import code_blocks
from tests.support.running import materialize, metadata_of
from tests.support.services import require_program

ASSETS = ["count_matrices", "preprocessed_cells"]


def step(name, **inputs):
    Path(name).mkdir()
    return Step(Path(name).resolve(), inputs, state=Path())


def test_real_counts_are_preprocessed_on_spark_and_no_jvm_is_left(real_data):
    require_program("java")
    pbmc = real_data / "cells/pbmc_1k_v2_filtered_feature_bc_matrix.h5"
    result = materialize(ASSETS, {"cells": {"input": str(pbmc), "recipe_repeats": 1}})
    metadata = metadata_of(result, "preprocessed_cells")
    assert (metadata["genes"], metadata["cells"], metadata["engine"]) == (1000, 996, "spark")
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True] * 5
    output = read_output(Path(metadata["folder"], "preprocessed.zarr"))
    assert_meets_answer(output, real_data, "pbmc_1k_v2")
    assert "java" not in [child.name() for child in psutil.Process().children(recursive=True)]


def test_without_java_the_sample_is_preprocessed_alone_and_the_engine_is_recorded(monkeypatch):
    materialize(["count_matrices"])
    monkeypatch.setenv("JAVA_HOME", str(Path.cwd()))
    result = materialize(["preprocessed_cells"], {"cells": {"recipe_repeats": 1, "cores": 1}})
    metadata = metadata_of(result, "preprocessed_cells")
    assert (metadata["genes"], metadata["engine"]) == (1000, "processes")


@pytest.mark.slow
def test_a_store_that_is_read_by_rows_stays_in_place(store, reference):
    settings = CellsSettings(input=str(store), engine="processes", cores=1, n_top_genes=20, pca=3)
    first = step("first")
    loaded = load_counts(first, settings)
    assert not loaded.source.sample
    second = step("second", count_matrices=first.output)
    assert find_counts(second) == str(store)
    outcome = preprocess_cells(second, settings, local_spark)
    assert_matches(read_output("second/preprocessed.zarr"), reference)
    assert_is_exact_pca(read_output("second/preprocessed.zarr"), reference.values)
    wall_time, peak_memory = outcome.measurements
    assert wall_time.parameters == {"engine": "processes", "cores": 1, "n_top_genes": 20, "pca": 3}
    assert (len(wall_time.samples), peak_memory.metric) == (3, "peak_memory")


def test_negative_values_fail_the_check(counts):
    counts[3, 4] = -2
    settings = CellsSettings(input=write_zarr("in.zarr", sparse.csr_matrix(counts)))
    (check,) = load_counts(step("first"), settings).checks
    assert not check.passed


def test_a_pointer_of_version_1_opens_and_a_newer_one_is_refused():
    folder = step("first").output
    shutil.copy(Path(__file__).parent / "fixtures/counts-v1.json", folder / "counts.json")
    later = step("second", count_matrices=folder)
    assert find_counts(later) == str(folder / "counts.zarr")
    (folder / "counts.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="a newer Nightbench"):
        find_counts(later)


def test_the_manuals_settings_are_valid():
    (example,) = code_blocks("cells.md", "toml")
    settings = CellsSettings(**tomllib.loads(example)["cells"])
    assert settings.spark_config == {"spark.driver.memory": "4g"}
