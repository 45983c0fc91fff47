"""Counts that are not in X, loom, kallisto, an ``.h5ad`` output, and all genes log-normalized."""

import json
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from typer.testing import CliRunner

from nightbench.cells import matrices, run_recipe
from nightbench.cells.commands import app
from nightbench.cells.kernels import compress_rows
from nightbench.cells.matrices import RowBlock
from nightbench.cells.settings import CellsSettings
from nightbench.cells.steps import find_counts, load_counts
from nightbench.errors import InputError
from nightbench.steps import Step
from tests.support.cells import (
    InlineEngine,
    annotated,
    assert_matches,
    dense_recipe,
    run,
    write_10x_folder,
    write_zarr,
)


def write_atlas(name, counts):
    """As atlases come: X holds logarithms of a few genes."""
    atlas = annotated(sparse.csr_matrix(counts))
    atlas.raw = atlas.copy()
    atlas = atlas[:, :100].copy()
    atlas.layers["counts"] = sparse.csc_matrix(atlas.X)
    atlas.X = np.log1p(atlas.X)
    atlas.layers["data"], atlas.layers["scaled"] = atlas.X, counts[:, :100] - 1
    atlas.obsm["X_umap"] = counts[:, :2]
    with anndata.settings.override(zarr_write_format=2):
        atlas.write_zarr(name) if name.endswith(".zarr") else atlas.write_h5ad(name)
    return name


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("name", ["atlas.h5ad", "atlas.zarr"])
def test_counts_in_raw_or_a_layer(counts, reference, name):
    atlas = write_atlas(name, counts)
    with pytest.raises(InputError, match=r"log-transformed.*give --raw or --layer counts\. To"):
        run(atlas)
    result, output = run(atlas, raw=True)
    assert_matches(output, reference)
    assert output.var_names.tolist() == [f"gene{column}" for column in reference.columns]
    assert not result.warnings
    assert_matches(run(atlas, layer="counts")[1], dense_recipe(counts[:, :100], 20))
    with pytest.raises(InputError, match=r"no layer 'count' .*--layer counts"):
        run(atlas, layer="count")
    with pytest.raises(InputError, match="both a layer and raw"):
        run(atlas, layer="counts", raw=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Writing zarr v2")
def test_the_nightly_run_takes_the_chosen_matrix(counts, reference, tmp_path):
    atlas, hashes = write_atlas("atlas.zarr", counts), set()
    with pytest.raises(InputError, match=r"atlas\.zarr: .*log-transformed.*--layer counts"):
        load_counts(Step(tmp_path, {}, tmp_path), CellsSettings(input=atlas))
    for raw in (False, True):
        (folder := tmp_path / str(raw)).mkdir()
        chosen = CellsSettings(input=atlas, raw=raw, assume_counts=not raw)
        outcome = load_counts(Step(folder, {}, folder), chosen)
        hashes.add(outcome.source.input_hash)
    assert len(hashes) == 2
    output = run(find_counts(Step(folder, {"count_matrices": folder}, folder)))[1]
    assert_matches(output, reference)
    np.testing.assert_array_equal(output.obsm["X_umap"], counts[:, :2])


def test_a_choice_is_never_ignored(store, counts, tmp_path):
    for source in (store, write_10x_folder(tmp_path / "10x", counts)):
        with pytest.raises(InputError, match=r"there is no raw\.X"):
            run(source, raw=True)


@pytest.mark.slow
def test_loom(counts, reference):
    with h5py.File("a.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = np.log1p(counts.T), counts.T
        file["row_attrs/Gene"] = np.array([f"&#946;{gene}" for gene in range(150)], "S")
        file["col_attrs/CellID"] = [f"cell{cell}" for cell in range(120)]
        file["col_attrs/cluster"], file["col_attrs/umap"] = np.arange(120), np.ones((120, 2))
    with pytest.raises(InputError, match="give --layer spliced"):
        run("a.loom")
    output = run("a.loom", layer="spliced")[1]
    assert_matches(output, reference)
    assert output.var_names[0] == f"β{reference.columns[0]}"
    assert output.obs.loc["cell7"].to_dict() == {"cluster": 7}
    assert output.obsm["umap"].shape == (120, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("matrix", "cells", "genes"),
    [
        ("cells_x_genes.mtx", "cells_x_genes.barcodes.txt", "cells_x_genes.genes.txt"),
        ("cells_x_genes.mature.mtx", "cells_x_genes.barcodes.txt", "cells_x_genes.genes.txt"),
        ("quants_mat.mtx", "quants_mat_rows.txt", "quants_mat_cols.txt"),
    ],
)
def test_matrices_with_a_row_for_each_cell(counts, reference, matrix, cells, genes):
    (folder := Path("counts")).mkdir()
    scipy.io.mmwrite(folder / matrix, sparse.coo_matrix(counts))
    (folder / cells).write_text("".join(f"cell{cell}\n" for cell in range(120)))
    with pytest.raises(InputError, match=f"{genes} is missing"):
        run(folder)
    (folder / genes).write_text("".join(f"id{gene}\n" for gene in range(150)))
    (folder / "cells_x_genes.genes.names.txt").write_text("ACTB\n" * 150)
    for source in (folder, folder / matrix):
        output = run(source)[1]
        assert_matches(output, reference)
    assert output.var["gene_ids"].tolist() == [f"id{gene}" for gene in reference.columns]
    assert (output.var_names[0] == "ACTB") == matrix.startswith("cells")


def test_splicing_states_are_not_taken_for_genes(counts):
    scipy.io.mmwrite("quants_mat.mtx", sparse.coo_matrix(counts))
    Path("quants_mat_rows.txt").write_text("".join(f"cell{cell}\n" for cell in range(120)))
    ids = [f"id{gene}{state}\n" for state in ("", "-U", "-A") for gene in range(50)]
    Path("quants_mat_cols.txt").write_text("".join(ids))
    with pytest.raises(InputError, match=r"each gene has three columns.*load_fry"):
        run("quants_mat.mtx")


def test_raw_and_filtered_counts_side_by_side(counts, tmp_path):
    for name in ("raw", "filtered"):
        write_10x_folder(tmp_path / "outs" / name, counts)
    with pytest.raises(InputError, match=r"matrices here, in filtered, raw\. Give the path"):
        run(tmp_path / "outs")


def test_files_that_a_notebook_has_open(counts):
    annotated(counts).write_h5ad("in.h5ad")
    with h5py.File("in.h5ad"):
        run_recipe("in.h5ad", "out.h5ad", n_top_genes=5, engine=InlineEngine())
    with h5py.File("out.h5ad"):
        run_recipe("in.h5ad", "out.h5ad", n_top_genes=20, engine=InlineEngine())
    assert anndata.read_h5ad("out.h5ad").shape == (120, 20)


def log_normalized(counts):
    totals = counts.sum(axis=1, keepdims=True)
    return np.log1p(counts / np.maximum(totals, 1) * np.median(totals[totals > 0]))


@pytest.mark.slow
@pytest.mark.parametrize("chunk_length", [64, 2**18])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
def test_all_genes_log_normalized(counts, monkeypatch, layout, chunk_length):
    monkeypatch.setattr(matrices, "_LOCAL_CHUNK_LENGTH", chunk_length)
    counts[[0, 40, 119]] = 0
    data = annotated(layout(counts))
    data.var["feature_types"] = ["Gene Expression"] * 149 + ["Antibody Capture"]
    output = run(write_zarr(Path("in.zarr"), data), log_normalized=True, engine=InlineEngine(3))[1]
    assert output.raw.var_names.tolist() == data.var_names[:149].tolist()
    np.testing.assert_allclose(output.raw.X.toarray(), log_normalized(counts[:, :149]), rtol=1e-6)
    assert run("in.zarr")[1].raw is None


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_raw_is_as_scanpy_needs_it(counts):
    data = annotated(counts)
    data.var_names = ["ACTB"] * 150
    output = run(write_zarr(Path("in.zarr"), data), log_normalized=True)[1]
    output.raw.X.eliminate_zeros()  # As rank_genes_groups does.
    assert output.raw.var_names[:2].tolist() == ["ACTB", "ACTB-1"]
    assert output.var_names.equals(output.raw.var_names[output.var["input_column"]])


@pytest.mark.slow
def test_an_output_named_h5ad_is_one(store, counts, reference):
    flags = ["--n-top-genes", "20", "--engine", "processes", "--cores", "1", "--log-normalized"]
    run(store, "earlier.zarr")
    Path("earlier.zarr").rename("out.h5ad")
    run_recipe(store, "out.h5ad", n_top_genes=5, engine=InlineEngine())
    done = CliRunner().invoke(app, ["recipe", str(store), "out.h5ad", *flags, "--json"])
    assert json.loads(done.stdout)["genes"] == 20
    output = anndata.read_h5ad("out.h5ad")
    assert_matches(output, reference)
    assert output.obs_names[5] == "cell5"
    np.testing.assert_allclose(output.raw.X.toarray(), log_normalized(counts), rtol=1e-6)
    assert [path.name for path in Path().iterdir()] == ["out.h5ad"]


def test_an_h5ad_of_the_users_is_never_replaced(store, counts):
    annotated(counts).write_h5ad("mine.h5ad")
    before = Path("mine.h5ad").read_bytes()
    for source, message in ((store, "other than an earlier output"), ("mine.h5ad", "its input")):
        with pytest.raises(InputError, match=message):
            run_recipe(source, "mine.h5ad", engine=InlineEngine())
    assert Path("mine.h5ad").read_bytes() == before


@pytest.mark.slow
@settings(max_examples=150)
@given(
    rows=st.integers(1, 40),
    spare_rows=st.sampled_from([0, 30]),
    width=st.sampled_from([1, 3, 4, 63, 64, 65, 300, 16383, 16384]),
    density=st.sampled_from([0, 0.002, 0.05, 0.15, 1]),
    seed=st.integers(0, 9),
)
def test_blosc_reads_the_chunks_that_we_encode(rows, spare_rows, width, density, seed):
    random = np.random.default_rng(seed)
    values = random.random((rows, width)) * (random.random((rows, width)) < density)
    values[rows // 2, :70] = 1
    mean, std = random.random(width), 1 + random.random(width)
    matrix = sparse.csr_matrix(values)
    block = RowBlock(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint16), matrix.data)
    content = compress_rows(block, mean, std, rows + spare_rows, bytearray(b"used" * seed))
    chunk = matrices.ROWS_CODEC.decode(content)
    found = np.frombuffer(chunk, np.float32).reshape(rows + spare_rows, width)
    np.testing.assert_allclose(found[:rows], (values - mean) / std, rtol=1e-6)
