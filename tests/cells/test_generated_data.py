"""The sample generator, and resampling."""

from pathlib import Path

import numpy as np
import pytest

from nightbench.cells import sample
from nightbench.cells.readers import prepare_counts
from nightbench.cells.sample import resample, sample_counts, write_sample
from nightbench.errors import InputError
from tests.support.cells import read_output


@pytest.mark.slow
def test_the_sample_is_sparse_overdispersed_and_seeded():
    counts = sample_counts(300, 8000).toarray()
    assert 0.03 < np.mean(counts > 0) < 0.15
    frequent = counts[:, counts.mean(axis=0) > 1]
    assert np.median(frequent.var(axis=0) / frequent.mean(axis=0)) > 2
    write_sample(Path("sample.h5"), 300, 8000)
    prepare_counts("sample.h5", "sample.zarr")
    written = read_output("sample.zarr")
    np.testing.assert_array_equal(written.X.toarray(), counts)
    assert written.obs_names.is_unique


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 50, 5000])
def test_every_resampled_cell_is_a_cell_of_the_input(store, counts, rows, monkeypatch):
    monkeypatch.setattr("nightbench.cells.matrices._BLOCK_ENTRIES", 1000)
    monkeypatch.setattr("nightbench.cells.matrices._TEXT_CHUNK_LENGTH", 999)
    monkeypatch.setattr(sample, "_POOL_ENTRIES", 2000)
    resample(store, "resampled.zarr", rows)
    resampled = read_output("resampled.zarr")
    drawn, given = set(map(tuple, resampled.X.toarray())), set(map(tuple, counts))
    assert resampled.shape == (rows, counts.shape[1])
    assert resampled.obs_names[-1] == f"resampled-{rows - 1}"
    assert drawn == given if rows == 5000 else drawn <= given


@pytest.mark.slow
def test_resampling_is_seeded(store):
    def draw(seed):
        resample(store, "resampled.zarr", 200, seed=seed)
        return read_output("resampled.zarr").X.toarray()

    assert np.array_equal(draw(1), draw(1))
    assert not np.array_equal(draw(1), draw(2))


@pytest.mark.parametrize("rows", [0, 10**12])
def test_an_impossible_size_is_refused(store, rows):
    with pytest.raises(InputError, match="cannot draw"):
        resample(store, "resampled.zarr", rows)
