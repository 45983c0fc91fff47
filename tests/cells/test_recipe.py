"""The recipe's arithmetic, against a dense reference and on the cases that trip other tools."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from nightbench.cells import kernels
from nightbench.cells.variable_genes import choose_genes, score_genes
from nightbench.errors import InputError
from tests.support.cells import (
    InlineEngine,
    annotated,
    assert_matches,
    dense_recipe,
    random_counts,
    run,
    write_zarr,
)


def run_on(counts, **options):
    return run(write_zarr("in.zarr", sparse.csr_matrix(counts)), **options)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    cells=st.integers(20, 200),
    genes=st.integers(80, 300),
    seed=st.integers(0, 1000),
    n_top_genes=st.integers(2, 60),
    cores=st.integers(1, 7),
    chunk_rows=st.none() | st.integers(5, 300),
)
def test_random_matrices_agree_with_the_reference(
    cells, genes, seed, n_top_genes, cores, chunk_rows
):
    counts = random_counts(cells, genes, seed)
    _, output = run_on(
        counts, n_top_genes=n_top_genes, engine=InlineEngine(cores), chunk_rows=chunk_rows
    )
    assert_matches(output, dense_recipe(counts, n_top_genes))


def test_more_genes_than_are_expressed_give_a_warning(real_data, caplog):
    result, output = run(real_data / "cells/10x-10k-subset.zarr", n_top_genes=1000)
    assert output.shape == (10_000, 715)
    assert (result.expressed_genes, result.empty_cells) == (715, 1)
    assert "only 715 of the 715 expressed genes" in result.warnings[0]


@pytest.mark.parametrize("name", ["filtered_gene_bc_matrices_h5.h5", "filtered_gene_bc_matrices"])
def test_a_matrix_whose_bin_edges_are_all_equal_names_the_cause(real_data, name):
    with pytest.raises(InputError, match=r"none of the 12 expressed genes .* the same dispersion"):
        run(real_data / "cells/10x_data/1.2.0" / name)


def test_equal_bin_edges_are_merged(counts):
    counts[:, :90] = 0
    counts[7, :90] = 1
    _, output = run_on(counts)
    assert_matches(output, dense_recipe(counts, 20))


@pytest.mark.slow
@pytest.mark.parametrize("layout", [sparse.csr_matrix, np.asarray])
def test_empty_cells_stay_and_do_not_count_in_the_median(counts, layout):
    padded = np.zeros((1000, counts.shape[1]), np.int32)
    padded[500:620] = counts
    chunks = (100,) if layout is sparse.csr_matrix else (100, 64)
    result, output = run(write_zarr("in.zarr", layout(padded), chunks=chunks), chunk_rows=64)
    assert result.empty_cells == 880
    assert_matches(output, dense_recipe(padded, 20))


def test_a_constant_gene_becomes_zeros():
    counts = random_counts() + np.random.default_rng(0).poisson(1, (120, 150))
    counts[:, 0] = 7
    counts[:, 1] += counts.sum(axis=1).max() - counts.sum(axis=1)
    _, output = run_on(counts, n_top_genes=1000)
    assert_matches(output, dense_recipe(counts, 1000))
    assert output.var["std"].iloc[0] == 1
    np.testing.assert_allclose(output.X[:, 0], 0, atol=1e-9)


@pytest.mark.slow
def test_ties_at_the_cut_off_are_all_kept(counts):
    tripled = np.tile(counts, 3)
    result, output = run_on(tripled, n_top_genes=10, chunk_rows=7)
    assert result.genes == 12
    assert_matches(output, dense_recipe(tripled, 10))


def test_rounding_splits_no_tie():
    scores = np.array([1.0, 3.0, np.nan, 3.0 - 1e-12, 2.9, np.inf])
    assert choose_genes(scores, 2).tolist() == [1, 3, 5]
    assert choose_genes(scores, 1).tolist() == [5]
    assert choose_genes(scores, 6).tolist() == [0, 1, 3, 4, 5]


def test_rounding_changes_no_score():
    generator = np.random.default_rng(0)
    mean = generator.integers(1, 6, 400) / 7
    variance = mean * generator.choice([1, 1, 1, 3], 400)
    noise = 1 + generator.integers(-4, 5, (2, 400)) * np.finfo(float).eps
    exact = score_genes(mean, variance)
    assert np.isnan(exact).any()
    assert np.isinf(exact).any()
    np.testing.assert_array_equal(score_genes(mean * noise[0], variance * noise[1]), exact)


def test_repeated_gene_symbols_are_kept_apart(counts, reference):
    data = annotated(sparse.csr_matrix(counts))
    data.var["gene_ids"] = data.var_names
    data.var.index = ["SAME"] * counts.shape[1]
    _, output = run(write_zarr("in.zarr", data))
    assert_matches(output, reference)
    assert set(output.var_names) == {"SAME"}
    assert output.var["gene_ids"].tolist() == [f"gene{column}" for column in reference.columns]


@pytest.mark.slow
def test_a_gene_whose_fractions_sum_below_one_leaves_the_cells_totals(counts):
    counts = counts * 1.5
    counts[:, :30] = 0
    counts[np.arange(30), np.arange(30)] = 0.9
    counts[40:44, 0] = 0.25
    result, output = run_on(counts)
    assert result.expressed_genes == np.sum(counts.sum(axis=0) >= 1)
    assert result.warnings == []
    assert_matches(output, dense_recipe(counts, 20))


@pytest.mark.slow
@pytest.mark.parametrize("largest", [2**16 - 1, 2**16, 2**31 - 1, 2**40])
def test_large_counts_do_not_overflow(counts, largest):
    counts = counts.astype(np.int32 if largest < 2**31 else np.int64)
    counts[5, :3] = largest
    _, output = run_on(counts, n_top_genes=1000)
    assert_matches(output, dense_recipe(counts, 1000))


def per_10k(counts):
    return counts / counts.sum(axis=1, keepdims=True) * 1e4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "look"),
    [
        (np.log1p, "log-transformed"),
        (lambda counts: np.log2(1 + counts), "log-transformed"),
        (lambda counts: np.log2(1 + 100 * per_10k(counts)), "log-transformed"),
        (lambda counts: np.log1p(per_10k(counts)).round(1), "log-transformed"),
        (per_10k, "normalized"),
        (lambda counts: per_10k(counts)[:, :100], "normalized"),
        (lambda counts: counts / np.linspace(0.31, 2.9, len(counts))[:, None], "normalized"),
    ],
)
def test_values_that_are_no_counts_are_refused_unless_asked_for(counts, transform, look):
    values = transform(counts)
    with pytest.raises(InputError, match=f"look {look}.*Give the raw counts.*--assume-counts"):
        run_on(values)
    result, output = run("in.zarr", assume_counts=True)
    assert_matches(output, dense_recipe(values, 20))
    assert result.warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("largest", [5, 1000])
def test_counts_that_alevin_split_between_genes_are_counts(counts, largest):
    random = np.random.default_rng(0)
    shares = random.choice([0, 1 / 2, 1 / 3], counts.shape, p=[0.8, 0.1, 0.1])
    counts = np.minimum(counts, largest) + shares
    result, output = run_on(counts)
    assert_matches(output, dense_recipe(counts, 20))
    assert result.warnings == []


def test_counts_corrected_for_ambient_rna_run_with_a_warning(counts):
    counts = counts * np.random.default_rng(0).uniform(0.8, 1, counts.shape)
    result, output = run_on(counts)
    assert_matches(output, dense_recipe(counts, 20))
    assert "Almost no value is whole" in result.warnings[0]


def test_the_counts_of_antibodies_do_not_hide_logarithms_of_genes(counts):
    data = annotated(np.hstack([np.log1p(counts), counts + 100]))
    data.var["feature_types"] = ["Gene Expression"] * 150 + ["Antibody Capture"] * 150
    with pytest.raises(InputError, match="log-transformed"):
        run(write_zarr("in.zarr", data))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "problem"),
    [(-1, "-1 is negative"), (np.nan, "nan is not finite"), (np.inf, "inf is not finite")],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_value_that_is_no_count_is_refused_with_its_place(counts, value, problem, dtype):
    counts = counts.astype(dtype)
    counts[101, 17] = value
    with pytest.raises(InputError, match=rf"in\.zarr, row 101, column 17 .* {problem}"):
        run_on(counts)


@pytest.mark.parametrize(
    ("shape", "problem"),
    [((5, 5), "no gene has a total"), ((1, 5), "one cell"), ((0, 5), "is empty")],
)
def test_a_matrix_with_nothing_to_rank_is_refused(shape, problem):
    with pytest.raises(InputError, match=problem):
        run_on(np.zeros(shape, np.int32))


@pytest.mark.parametrize("option", ["n_top_genes", "chunk_rows", "cores"])
def test_a_size_of_zero_is_refused(store, option):
    with pytest.raises(InputError, match=f"{option} is 0"):
        run(store, **{"engine": "processes", option: 0})


def test_the_vectorized_logarithm_is_as_exact_as_the_c_librarys():
    values = np.append(0, np.geomspace(1e-300, 1e300, 200_001))
    logarithms = values.copy()
    kernels.take_log1p(logarithms)
    np.testing.assert_allclose(logarithms, np.log1p(values), rtol=2e-15, atol=0)
