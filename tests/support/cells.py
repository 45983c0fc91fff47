"""Count matrices in every layout, and the recipe written plainly to compare with."""

import gzip
import json
import warnings
from typing import NamedTuple

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.io
import zarr
from scipy import sparse

from nightbench.cells import run_recipe
from nightbench.cells.sample import sample_counts

REAL_ANSWERS = {
    "pbmc_1k_v2": ("pbmc_1k_v2_filtered_feature_bc_matrix.h5", 1000),
    "legacy_10k": ("10x-10k-subset.zarr", 100),
    "v3_h5": ("10x_data/3.0.0/filtered_feature_bc_matrix.h5", 50),
}


class InlineEngine:
    """Runs the tasks in this process, which spares most tests the start of a pool."""

    name = "inline"

    def __init__(self, cores=2):
        self.cores = cores

    def map(self, function, tasks):
        return [function(task) for task in tasks]


class Reference(NamedTuple):
    columns: np.ndarray
    values: np.ndarray


def dense_recipe(counts, n_top_genes):
    columns = np.flatnonzero(counts.sum(axis=0) >= 1)
    scaled = _scale_cells(counts[:, columns].astype(np.float64))
    genes = pd.DataFrame({"mean": scaled.mean(axis=0), "variance": scaled.var(axis=0, ddof=1)})
    edges = np.unique([-np.inf, *np.percentile(genes["mean"], range(10, 105, 5)), np.inf])
    bins = pd.cut(genes["mean"], edges, labels=False)
    dispersion = genes["variance"] / genes["mean"]
    distance = (dispersion - dispersion.groupby(bins).transform("median")).abs()
    scores = distance / (distance.groupby(bins).transform("median") / 0.6744897501960817)
    cut_off = scores.dropna().nlargest(n_top_genes).min()
    slack = 1e-9 * max(1, cut_off) if np.isfinite(cut_off) else 0
    chosen = (scores >= cut_off - slack).to_numpy()
    logarithms = np.log1p(_scale_cells(scaled[:, chosen]))
    std = logarithms.std(axis=0, ddof=1)
    values = (logarithms - logarithms.mean(axis=0)) / np.where(std < 1e-12, 1, std)
    return Reference(columns[chosen], values)


def _scale_cells(counts):
    totals = counts.sum(axis=1, keepdims=True)
    return counts / np.where(totals > 0, totals, 1) * np.median(totals[totals > 0])


def random_counts(cells=120, genes=150, seed=0):
    return sample_counts(cells, genes, seed).toarray() // 4


def read_output(path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Variable names are not unique")
        return anndata.read_zarr(path)


def run(counts, output="out.zarr", **options):
    """The result and the output, which AnnData reads."""
    result = run_recipe(counts, output, **{"engine": InlineEngine(), "n_top_genes": 20, **options})
    return result, read_output(output)


def assert_matches(output, reference):
    assert output.var["input_column"].tolist() == reference.columns.tolist()
    assert output.X.dtype == np.float32
    np.testing.assert_allclose(output.X, reference.values, rtol=1e-5, atol=1e-5)


def assert_is_exact_pca(output, values):
    """Compares with the singular value decomposition of the reference's values."""
    found, described = output.varm["PCs"], output.uns["pca"]
    count = found.shape[1]
    left, singular, right = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    signs = np.sign(right[np.arange(count), np.abs(right[:count]).argmax(axis=1)])
    np.testing.assert_allclose(found, right[:count].T * signs, atol=1e-8)
    coordinates = left[:, :count] * singular[:count] * signs
    np.testing.assert_allclose(output.obsm["X_pca"], coordinates, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(described["variance"], singular[:count] ** 2 / (len(values) - 1))
    shares = singular[:count] ** 2 / np.sum(singular**2)
    np.testing.assert_allclose(described["variance_ratio"], shares)


def assert_meets_answer(output, real_data, name):
    run_name = f"top{REAL_ANSWERS[name][1]}.ranked_f64"
    folder = real_data / "cells/expected"
    genes = pd.read_csv(folder / f"{name}.{run_name}.genes.tsv", sep="\t", keep_default_na=False)
    rows = np.load(folder / f"{name}.{run_name}.first50rows.npy")
    answer = json.loads((folder / "answers.json").read_text())["datasets"][name]
    assert_matches(output[:50], Reference(genes["input_column"].to_numpy(), rows))
    assert output.var_names.tolist() == genes["name"].tolist()
    assert output.var["gene_ids"].tolist() == genes["gene_ids"].tolist()
    for column in ("dispersions_norm", "mean", "std"):
        np.testing.assert_allclose(output.var[column], genes[column], rtol=1e-5)
    assert output.obs_names[0] == answer["first_obs"]
    assert list(output.shape) == answer["runs"][run_name]["shape"]
    total = np.abs(output.X).sum(dtype=np.float64)
    np.testing.assert_allclose(total, answer["runs"][run_name]["sum_abs"], rtol=1e-6)


def annotated(matrix):
    cells, genes = matrix.shape
    return anndata.AnnData(
        matrix,
        obs=pd.DataFrame(index=[f"cell{cell}" for cell in range(cells)]),
        var=pd.DataFrame(index=[f"gene{gene}" for gene in range(genes)]),
    )


def write_zarr(path, matrix, zarr_format=2, **array_options):
    """``array_options`` are those of ``zarr.create_array``, for the arrays of X."""
    data = matrix if isinstance(matrix, anndata.AnnData) else annotated(matrix)
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    with (
        warnings.catch_warnings(action="ignore"),
        anndata.settings.override(zarr_write_format=zarr_format, allow_write_nullable_strings=True),
    ):
        anndata.io.write_elem(root, "obs", data.obs)
        anndata.io.write_elem(root, "var", data.var)
    if not sparse.issparse(data.X):
        root.create_array("X", data=data.X, **array_options)
        return path
    group = root.create_group("X")
    group.attrs.update({"encoding-type": f"{data.X.format}_matrix", "shape": data.shape})
    for name in ("indptr", "indices", "data"):
        group.create_array(name, data=getattr(data.X, name), **array_options)
    return path


def write_h5ad(path, matrix):
    annotated(matrix).write_h5ad(path, compression="gzip")
    return path


def write_10x_h5(path, genomes):
    """Cell Ranger 2's layout, with a group for each genome."""
    with h5py.File(path, "w") as file:
        for genome, counts in genomes.items():
            matrix, names = sparse.csr_matrix(counts), annotated(counts)
            for name in ("indptr", "indices", "data"):
                file[f"{genome}/{name}"] = getattr(matrix, name)
            file[f"{genome}/shape"] = counts.shape[::-1]
            file[f"{genome}/barcodes"] = np.array(names.obs_names, "S")
            file[f"{genome}/genes"] = np.array(names.var_names, "S")
            file[f"{genome}/gene_names"] = np.array(names.var_names, "S")
    return path


def write_10x_folder(path, counts, *, gzipped=False, prefix="", feature_types=None):
    path.mkdir(parents=True, exist_ok=True)
    names = annotated(counts)
    types = feature_types or ["Gene Expression"] * counts.shape[1]
    features = [
        f"id-{name}\t{name}\t{kind}\n" for name, kind in zip(names.var_names, types, strict=True)
    ]
    scipy.io.mmwrite(path / f"{prefix}matrix.mtx", sparse.coo_matrix(counts.T), symmetry="general")
    (path / f"{prefix}barcodes.tsv").write_text("\n".join(names.obs_names) + "\n")
    (path / f"{prefix}features.tsv").write_text("".join(features))
    for file in list(path.iterdir()) if gzipped else []:
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    return path
