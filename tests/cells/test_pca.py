"""The principal components, and the ``obsm`` and ``uns`` that the input brings along."""

import json
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from typer.testing import CliRunner

from nightbench.cells import annotations, run_recipe
from nightbench.cells.commands import app
from nightbench.errors import InputError
from tests.support.cells import (
    InlineEngine,
    annotated,
    assert_is_exact_pca,
    dense_recipe,
    random_counts,
    run,
    write_zarr,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Writing zarr v2")]


def with_repeats_and_no_order(counts):
    """A CSR matrix that holds each count in two parts, with each row's entries shuffled."""
    halves = sparse.csr_matrix(np.hstack([counts // 2, counts - counts // 2]))
    rows = np.repeat(np.arange(len(counts)), np.diff(halves.indptr))
    order = np.lexsort([np.random.default_rng(0).random(halves.nnz), rows])
    columns = halves.indices[order] % counts.shape[1]
    return sparse.csr_matrix((halves.data[order], columns, halves.indptr), counts.shape)


@pytest.mark.parametrize("density", [0.05, 0.2, 1], ids=["rare", "mixed", "common"])
@pytest.mark.parametrize("layout", [np.asarray, with_repeats_and_no_order])
def test_the_components_are_those_of_an_exact_pca(density, layout):
    counts = random_counts(130, 300) + 1
    counts *= np.random.default_rng(0).random(counts.shape) < density
    counts[7] = 0
    source = write_zarr("in.zarr", layout(counts))
    result, output = run(source, n_top_genes=60, pca=10, engine=InlineEngine(3), chunk_rows=16)
    assert_is_exact_pca(output, dense_recipe(counts, 60).values)
    assert result.variance_ratio == output.uns["pca"]["variance_ratio"].tolist()
    assert (output.obsm["X_pca"].dtype, output.uns["pca"]["params"]["zero_center"]) == ("f4", True)


def test_the_command_writes_them_to_an_h5ad(store, reference):
    flags = ["--n-top-genes", "20", "--pca", "20", "--engine", "processes", "--cores", "1"]
    done = CliRunner().invoke(app, ["recipe", str(store), "out.h5ad", *flags, "--json"])
    assert sum(json.loads(done.stdout)["variance_ratio"]) == pytest.approx(1)
    assert_is_exact_pca(anndata.read_h5ad("out.h5ad"), reference.values)


@pytest.mark.parametrize(
    ("shape", "genes", "components", "message"),
    [
        ((120, 150), 20, 0, "pca is 0"),
        ((120, 150), 20, 21, "20 genes have at most 20 principal components, not 21"),
        ((10, 150), 20, 10, "10 cells and 20 genes have at most 9"),
        ((10, 10_001), 20_000, 5, "at most 10,000 genes, not 10,001"),
    ],
)
def test_a_pca_that_cannot_be_done_is_refused(shape, genes, components, message):
    with pytest.raises(InputError, match=message):
        run(write_zarr("in.zarr", random_counts(*shape)), n_top_genes=genes, pca=components)
    assert not Path("out.zarr").exists()


def analysed(counts):
    data = annotated(sparse.csr_matrix(counts))
    data.obsm = {
        "X_pca": counts[:, :3].astype("f4"),
        "spatial": counts[:, 3:5],
        "clones": sparse.csr_matrix(counts[:, 5:9]),
        "proteins": pd.DataFrame({"CD4": counts[:, 9], "gate": "T"}, index=data.obs_names),
    }
    data.uns = {
        "pca": {"variance": np.ones(3)},
        "log1p": {"base": 2},
        "title": "Blood é",
        "colors": ["red", "blue"],
        "nothing": None,
        "slide": {"image": np.ones((4, 4, 3), "u1"), "empty": {}, "none": np.zeros(0)},
        "ranks": np.rec.fromarrays([["a", "b"], [1.5, 2.5]], dtype=[("gene", "O"), ("z", "f4")]),
    }
    return data


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:zarr v3 autosharding")
@pytest.mark.parametrize(
    ("source", "target"), [("in.h5ad", "out.zarr"), ("2.zarr", "out.h5ad"), ("3.zarr", "out.zarr")]
)
def test_obsm_and_uns_come_along(counts, reference, monkeypatch, source, target):
    monkeypatch.setattr(annotations, "_CHUNK_VALUES", 100)
    data = analysed(counts)
    with anndata.settings.override(zarr_write_format=3 if source == "3.zarr" else 2):
        data.write_zarr(source) if source.endswith(".zarr") else data.write_h5ad(source)
    result = run_recipe(source, target, n_top_genes=20, pca=4, engine=InlineEngine())
    output = (anndata.read_zarr if target.endswith(".zarr") else anndata.read_h5ad)(target)
    assert_is_exact_pca(output, reference.values)
    (warning,) = result.warnings
    assert "kept as obsm/X_pca_input" in warning
    np.testing.assert_array_equal(output.obsm["X_pca_input"], data.obsm["X_pca"], strict=True)
    np.testing.assert_array_equal(output.obsm["spatial"], data.obsm["spatial"], strict=True)
    np.testing.assert_array_equal(output.obsm["clones"].toarray(), counts[:, 5:9])
    pd.testing.assert_frame_equal(output.obsm["proteins"], data.obsm["proteins"])
    for key in ("title", "colors", "nothing", "slide"):
        np.testing.assert_equal(output.uns[key], data.uns[key])
    assert output.uns["ranks"].tolist() == [("a", 1.5), ("b", 2.5)]
    assert (output.uns["log1p_input"], "log1p" in output.uns) == ({"base": 2}, False)


def test_the_inputs_pca_never_passes_for_ours(counts):
    data = annotated(counts)
    data.obsm = {"X_pca": counts[:, :3], "X_pca_input": counts[:, :2]}
    data.uns = {"pca": {"variance": np.ones(3)}}
    data.write_h5ad("in.h5ad")
    output = run("in.h5ad")[1]
    widths = {name: matrix.shape[1] for name, matrix in output.obsm.items()}
    assert (widths, list(output.uns)) == ({"X_pca_input": 2, "X_pca_input_input": 3}, ["pca_input"])


def test_the_inputs_choice_of_genes_does_not_mask_ours(counts):
    data = annotated(counts)
    data.var["highly_variable"] = np.arange(data.n_vars) % 2 == 0
    data.uns = {"hvg": {"flavor": "seurat"}}
    data.write_h5ad("in.h5ad")
    output = run("in.h5ad")[1]
    assert ("highly_variable" in output.var, list(output.uns)) == (False, ["hvg_input"])
    assert (output.var["highly_variable_input"] == (output.var["input_column"] % 2 == 0)).all()


def test_obsm_from_before_anndata_0_7(counts):
    annotated(counts).write_h5ad("in.h5ad")
    records = np.zeros(120, [("X_tsne", "f4", 2)])
    records["X_tsne"] = counts[:, :2]
    with h5py.File("in.h5ad", "a") as file:
        del file["obsm"]
        file["obsm"] = records
    np.testing.assert_array_equal(run("in.h5ad")[1].obsm["X_tsne"], counts[:, :2])


def test_an_entry_that_cannot_be_copied_is_named_and_stops_nothing(counts):
    annotated(counts).write_h5ad("in.h5ad")
    with h5py.File("in.h5ad", "a") as file:
        file["obsm/short"], file["uns/kept"] = np.ones((119, 2)), 1
        file["uns/.."] = file["uns/deep/.."] = 1
        file.create_group("uns/new").attrs.update({"encoding-type": "x", "encoding-version": "9"})
    result, output = run("in.h5ad")
    named = [warning.split()[2] for warning in result.warnings]
    assert named == ["obsm/short", "uns/..", "uns/deep", "uns/new"]
    assert (list(output.obsm), output.uns) == ([], {"kept": 1})


def test_an_output_is_replaced_unless_the_user_added_to_it(store):
    run(store, pca=3)
    assert run(store, pca=2)[1].obsm["X_pca"].shape == (120, 2)
    zarr.create_array("out.zarr/obsm/X_umap", data=np.ones((120, 2)), zarr_format=2)
    with pytest.raises(InputError, match="something other than an earlier output"):
        run(store)
