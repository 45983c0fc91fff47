"""Damaged input gets a message, never a wrong result, a crash or a traceback."""

import json
import resource
import shutil
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from nightbench.cells import run_recipe
from nightbench.cells.readers import matrix_folder
from nightbench.errors import InputError
from tests.support.cells import (
    InlineEngine,
    assert_matches,
    dense_recipe,
    random_counts,
    run,
    write_10x_folder,
    write_10x_h5,
    write_h5ad,
    write_zarr,
)
from tests.support.running import nightbench_process


@pytest.mark.parametrize(
    "chunk", ["X/data/2", "X/indices/0", "X/indptr/0", "obs/_index/0", "var/_index/0"]
)
def test_a_missing_chunk_is_named(store, chunk):
    (store / chunk).unlink()
    with pytest.raises(InputError, match=f"{chunk}: this chunk is missing"):
        run(store)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("layout", "options", "chunk"),
    [
        (sparse.csr_matrix, {"chunks": (50,)}, "X/indptr/c/0"),
        (sparse.csr_matrix, {"chunks": (500,), "shards": (2000,)}, "X/data/c/1"),
        (sparse.csc_matrix, {"chunks": (500,)}, "X/indices/c/1"),
    ],
)
def test_a_missing_chunk_is_named_in_format_3(tmp_path, counts, layout, options, chunk):
    store = write_zarr(tmp_path / "in.zarr", layout(counts), 3, **options)
    (store / chunk).unlink()
    with pytest.raises(InputError, match=f"{chunk}: this chunk is missing"):
        run(store)


@pytest.mark.slow
def test_a_dense_chunk_that_zarr_left_out_is_zeros(tmp_path, counts):
    counts[:50, :64] = 0
    store = write_zarr(tmp_path / "in.zarr", counts, chunks=(50, 64))
    assert not (store / "X/0.0").exists()
    assert_matches(run(store)[1], dense_recipe(counts, 20))


@pytest.mark.parametrize("length", [0, 9, 40])
def test_a_chunk_that_was_cut_short_is_named(store, length):
    chunk = store / "X/data/1"
    chunk.write_bytes(chunk.read_bytes()[:length])
    with pytest.raises(InputError, match="X/data/1: this chunk cannot be read"):
        run(store)


@pytest.mark.parametrize("index", [-1, 150])
@pytest.mark.parametrize("entry", [0, 1234])
def test_a_gene_outside_the_matrix_is_refused(store, index, entry):
    zarr.open_array(store / "X/indices")[entry] = index
    with pytest.raises(InputError, match="outside the 150 genes"):
        run(store)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("matrix.mtx", lambda lines: lines[:-3], "header promises .* but only"),
        ("matrix.mtx", lambda lines: [*lines, "1 1 1"], "header promises .* but more"),
        (
            "matrix.mtx",
            lambda lines: [*lines[:9], "1 2", *lines[10:]],
            "line 10: this is not a gene",
        ),
        ("matrix.mtx", lambda lines: [*lines[:9], "0 2 1", *lines[10:]], "line 10: this is not a"),
        ("matrix.mtx", lambda lines: lines[1:], "line 1: this does not start with"),
        (
            "barcodes.tsv",
            lambda lines: ["cell120", *lines],
            "has 120 cells, but this file lists more",
        ),
        ("features.tsv", lambda lines: lines[:-1], "has 150 genes, but this file lists 149"),
    ],
)
def test_a_faulty_matrix_folder_is_explained(tmp_path, counts, file, change, message):
    path = write_10x_folder(tmp_path / "in", counts) / file
    path.write_text("\n".join(change(path.read_text().splitlines())))
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        run(path.parent)


def test_what_is_no_matrix_is_explained(tmp_path, counts):
    Path("table.csv").write_text("a,b\n1,2\n")
    Path("folder").mkdir()
    (write_10x_folder(tmp_path / "partial", counts) / "barcodes.tsv").unlink()
    with h5py.File("layers.h5ad", "w") as file:
        file["layers/counts"] = counts
    for path, message in {
        "absent.h5": "no such file",
        "table.csv": "not a count matrix in a known format",
        "folder": "neither a whole Zarr store nor a 10x matrix folder",
        "layers.h5ad": "no matrix X in this input, only the layers counts",
        "s3://bucket/counts.zarr": "neither a path nor a gs://",
        tmp_path / "partial": "barcodes.tsv is missing",
    }.items():
        with pytest.raises(InputError, match=message):
            run(path)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder, counts = tmp_path_factory.mktemp("originals"), random_counts(12, 60)
    write_zarr(folder / "zarr", sparse.csr_matrix(counts), chunks=(400,))
    write_zarr(folder / "zarr3", counts, 3)
    write_10x_folder(folder / "mtx", counts)
    write_10x_folder(folder / "mtx.gz", counts, gzipped=True)
    write_10x_h5(folder / "h5", {"GRCh38": counts})
    write_h5ad(folder / "h5ad", sparse.csc_matrix(counts))
    return folder


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["zarr", "zarr3", "mtx", "mtx.gz", "h5", "h5ad"])
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32))
def test_any_damage_gives_a_result_or_a_message(originals, tmp_path_factory, name, seed):
    generator = np.random.default_rng(seed)
    folder, original = tmp_path_factory.mktemp("damaged"), originals / name
    (shutil.copytree if original.is_dir() else shutil.copy)(original, folder / name)
    file = generator.choice(sorted(path for path in folder.rglob("*") if path.is_file()))
    content = file.read_bytes()
    at, junk = generator.integers(len(content)), generator.bytes(generator.integers(1, 5))
    digits = str(generator.integers(10 ** generator.integers(1, 12))).encode()
    tail = [b"", junk + content[at + len(junk) :], digits + content[at + 1 :]][seed % 3]
    file.write_bytes(content[:at] + tail)
    with suppress(InputError):
        result = run_recipe(folder / name, folder / "out", engine=InlineEngine())
        assert np.isfinite(zarr.open_array(f"{result.output}/X", mode="r")[:]).all()


@pytest.mark.slow
def test_sizes_past_the_limits_are_refused_in_little_memory(tmp_path, counts, store):
    folder = write_10x_folder(tmp_path / "huge", counts)
    banner = "%%MatrixMarket matrix coordinate integer general"
    (folder / "matrix.mtx").write_text(f"{banner}\n150 {10**12} 1\n1 1 1\n")
    header = store / "X/data/.zarray"
    header.write_text(json.dumps({**json.loads(header.read_text()), "chunks": [10**11]}))

    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))

    for path, message in {
        folder: "the limits are 200,000,000",
        store: "exceed 1,073,741,824",
    }.items():
        done = nightbench_process(
            "cells", "recipe", path, "out.zarr", expect=2, preexec_fn=cap_memory
        )
        assert message in done.stderr


@pytest.mark.parametrize("filler", ["\n", "%\n"])
@pytest.mark.parametrize("sizes", ["", "2 2 1\n"])
def test_a_matrix_that_goes_on_without_data_is_refused(tmp_path, monkeypatch, sizes, filler):
    monkeypatch.setattr(matrix_folder, "MAX_EMPTY_LINES", 100)
    file = tmp_path / "matrix.mtx"
    file.write_text(f"%%MatrixMarket matrix coordinate integer general\n{sizes}{filler * 200}")
    with pytest.raises(InputError, match="more than 100 lines are empty or comments"):
        list(matrix_folder.read_entries(file, by_cells=False))
