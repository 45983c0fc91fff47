"""The output appears whole or not at all, and replaces only an earlier output."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from nightbench.cells import kernels, run_recipe
from nightbench.cells.figures import verify_output
from nightbench.cells.locations import StoragePath
from nightbench.errors import InputError
from tests.support.cells import InlineEngine, assert_matches, dense_recipe, read_output, run

FIXTURES = Path(__file__).parent / "fixtures"


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_an_earlier_output_is_replaced(store):
    run(store, n_top_genes=5, chunk_rows=10)
    assert run(store, chunk_rows=500)[1].shape == (120, 20)
    assert [path.name for path in Path().iterdir()] == ["out.zarr"]
    assert StoragePath.of("out.zarr").names() == [".zattrs", ".zgroup", "X", "obs", "var"]
    assert StoragePath.of("out.zarr/X").names() == [".zarray", ".zattrs", "0.0"]


def test_an_empty_folder_and_missing_parents_will_do(store, reference):
    Path("empty").mkdir()
    assert_matches(run(store, "empty")[1], reference)
    assert_matches(run(store, "a/b/out.zarr")[1], reference)


@pytest.mark.parametrize("output", ["counts.zarr", "counts.zarr/X/out", ".", "link"])
def test_the_input_is_never_overwritten(store, output):
    (store.parent / "link").symlink_to(store)
    before = snapshot(store)
    with pytest.raises(InputError, match="would overwrite its input"):
        run(store, store.parent / output)
    assert snapshot(store) == before


@pytest.mark.slow
def test_nothing_unrelated_is_replaced(store):
    Path("file").write_text("mine")
    shutil.copytree(store, "anndata.zarr")
    run(store, "annotated.zarr")
    Path("annotated.zarr/notes.txt").write_text("mine")
    os.mkfifo("pipe")
    before = snapshot(".")
    for output in ("file", "pipe", "anndata.zarr", "annotated.zarr"):
        with pytest.raises(InputError, match="something other than an earlier output"):
            run(store, output)
    with pytest.raises(InputError, match="cannot write here"):
        run(store, "file/out.zarr")
    assert snapshot(".") == before


def test_a_full_disk_leaves_the_earlier_output(store, monkeypatch):
    run(store)
    before = snapshot(".")

    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(kernels, "compress_rows", fail)
    with pytest.raises(OSError, match="No space left"):
        run(store, n_top_genes=5)
    assert snapshot(".") == before
    assert [path.name for path in Path().iterdir()] == ["out.zarr"]


@pytest.mark.slow
def test_two_runs_at_once_do_not_mix(store, counts):
    def run_another(done, total):
        assert run(store, n_top_genes=5)[1].shape == (120, 5)

    assert_matches(run(store, on_progress=run_another)[1], dense_recipe(counts, 20))
    assert [path.name for path in Path().iterdir()] == ["out.zarr"]


def test_a_chunk_lost_from_the_output_is_noticed(store):
    run(store, chunk_rows=50)
    Path("out.zarr/X/1.0").unlink()
    assert np.isnan(read_output("out.zarr").X[50:100]).all()
    with pytest.raises(InputError, match=r"X/1\.0: this chunk is missing"):
        verify_output(StoragePath.of("out.zarr"))


def test_verification_notices_a_gene_that_is_not_standardized(store):
    run(store)
    assert verify_output(StoragePath.of("out.zarr")).is_standardized
    zarr.open_array("out.zarr/X")[:, 3] *= 1.01
    assert not verify_output(StoragePath.of("out.zarr")).is_standardized


def test_stores_of_format_version_1_still_open():
    shutil.copytree(FIXTURES / "preprocessed-v1.zarr", "out.zarr")
    assert verify_output(StoragePath.of("out.zarr")).is_standardized
    stored = read_output("out.zarr")
    expected = dense_recipe(read_output(FIXTURES / "counts-v1.zarr").X.toarray(), 5)
    assert_matches(stored, expected)
    assert_matches(run(FIXTURES / "counts-v1.zarr", n_top_genes=5)[1], expected)


@pytest.mark.parametrize("role", ["input", "output"])
def test_a_newer_store_is_refused_untouched(store, role):
    run(store)
    label = Path("out.zarr/.zattrs")
    label.write_text(json.dumps({"nightbench": {"kind": "preprocessed", "format_version": 2}}))
    before = snapshot(".")
    paths = ("out.zarr", "other.zarr") if role == "input" else (store, "out.zarr")
    with pytest.raises(InputError, match="a newer Nightbench"):
        run_recipe(*paths, engine=InlineEngine())
    assert snapshot(".") == before
