"""The checks, tables and charts of a count matrix and of the recipe's output."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nightbench.cells.annotations import read_annotations
from nightbench.cells.locations import StoragePath
from nightbench.cells.matrices import Array
from nightbench.cells.readers import checked_blocks
from nightbench.cells.readers.counts import Counts
from nightbench.cells.readers.zarr_store import open_dense, open_root
from nightbench.cells.recipe import RecipeResult
from nightbench.cells.values import Tally, check_counts, kind_of
from nightbench.figures import Chart, Table, Trace
from nightbench.formats.messages import count
from nightbench.steps import Check, Outcome

_PREVIEW_ENTRIES = 30_000_000

TOLERANCE = 1e-4

_PREVIEW_ROWS = 10
_CHART_POINTS = 300


def preview_counts(counts: Counts, *, assume_counts: bool) -> Outcome:
    """Describe the first cells, and refuse logarithms before any cluster starts on them."""
    cells, genes = counts.shape
    gene_totals = np.zeros(genes)
    cell_totals, fractions = [], Tally()
    entries = invalid = 0
    for block in checked_blocks(counts):
        is_valid = np.isfinite(block.values) & (block.values >= 0)
        values = np.where(is_valid, block.values, 0).astype(np.float64)
        rows = np.repeat(np.arange(block.rows), np.diff(block.offsets))
        cell_totals.append(np.bincount(rows, values, block.rows))
        gene_totals += np.bincount(block.genes.astype(np.intp), values, genes)
        if np.any(values != np.floor(values)):
            fractions[kind_of(values, block.offsets)] += len(values)
        invalid += int(np.sum(~is_valid))
        entries += len(values)
        if entries > _PREVIEW_ENTRIES:
            break
    totals = np.concatenate(cell_totals)
    if not (assume_counts or invalid):
        check_counts(fractions, totals, counts.source, counts.other_matrices)
    return Outcome(
        numbers={
            "cells": cells,
            "genes": genes,
            "previewed_cells": len(totals),
            "median_counts_per_cell": float(np.median(totals)),
            "density": entries / (len(totals) * genes),
        },
        tables=[_top_genes_table(counts.var, gene_totals)],
        charts=[_cell_rank_chart(totals)],
        checks=[
            Check(
                name="values_are_counts",
                passed=not invalid,
                detail=f"{count(invalid, 'value')} in the first {count(len(totals), 'cell')} "
                "are negative or not finite.",
            )
        ],
    )


@dataclass(frozen=True)
class Verification:
    shape: tuple[int, int]
    var: pd.DataFrame
    mean_error: float
    """The largest distance of a gene's mean from 0."""
    std_error: float
    """The largest distance of a gene's standard deviation from 1, or a constant gene's from 0."""

    @property
    def is_standardized(self) -> bool:
        return self.mean_error < TOLERANCE and self.std_error < TOLERANCE


def verify_output(store: StoragePath) -> Verification:
    """Read an output back, and measure how well its genes are standardized.

    This does not use the kernels that wrote it. A missing or damaged chunk is an ``InputError``.
    """
    root = open_root(store)
    matrix = open_dense(store, root["X"], is_ours=True)
    cells, genes = matrix.shape
    chunk = np.empty(matrix.array.chunks, np.float32)
    sums, squares = np.zeros(genes), np.zeros(genes)
    for position in matrix.array.positions():
        matrix.array.read_chunk(position, chunk)
        rows = chunk[: cells - position[0] * len(chunk)].astype(np.float64)
        sums += rows.sum(axis=0)
        squares += np.einsum("ij,ij->j", rows, rows)
    var = read_annotations(root, "var", genes)
    std = np.sqrt(squares / (cells - 1))
    is_constant = (var["std"].to_numpy() == 1) & (std < TOLERANCE)
    return Verification(
        shape=matrix.shape,
        var=var,
        mean_error=float(np.abs(sums / cells).max()),
        std_error=float(np.where(is_constant, std, np.abs(std - 1)).max()),
    )


def describe_output(output: StoragePath, result: RecipeResult, seconds: float) -> Outcome:
    found = verify_output(output)
    return Outcome(
        numbers={
            "cells": result.cells,
            "genes": result.genes,
            "expressed_genes": result.expressed_genes,
            "empty_cells": result.empty_cells,
            "cores": result.cores,
            "seconds": seconds,
            "cells_per_second": result.cells / seconds,
        },
        facts={"engine": result.engine},
        tables=[_chosen_genes_table(found.var)],
        charts=[_chosen_genes_chart(found.var)],
        checks=[
            Check(
                name="every_cell_is_kept",
                passed=found.shape == (result.cells, len(found.var)),
                detail=f"The output has {found.shape[0]:,} of {count(result.cells, 'cell')}.",
            ),
            Check(
                name="genes_are_standardized",
                passed=found.is_standardized,
                detail=f"Means lie within {found.mean_error:.1e} of 0, "
                f"and standard deviations within {found.std_error:.1e} of 1.",
            ),
        ],
    )


def _top_genes_table(var: pd.DataFrame, totals: Array) -> Table:
    top = np.argsort(-totals, kind="stable")[:_PREVIEW_ROWS]
    return Table(
        title="The most expressed genes",
        columns=["gene", "column", "total count"],
        rows=[[str(var.index[gene]), int(gene), float(totals[gene])] for gene in top],
    )


def _cell_rank_chart(totals: Array) -> Chart:
    ranked = np.sort(totals[totals > 0])[::-1]
    ranks = np.unique(np.geomspace(1, max(1, len(ranked)), _CHART_POINTS // 5).astype(int))
    ranks = ranks[: len(ranked)]
    return Chart(
        title="Counts per cell",
        x_label="cells, by rank",
        y_label="total count",
        traces=[Trace(label="cells", x=ranks.astype(float).tolist(), y=ranked[ranks - 1].tolist())],
        log_x=True,
        log_y=True,
    )


def _chosen_genes_table(var: pd.DataFrame) -> Table:
    top = var.sort_values("dispersions_norm", ascending=False, kind="stable").head(_PREVIEW_ROWS)
    columns = ["input_column", "dispersions_norm", "mean", "std"]
    return Table(
        title="The most variable genes",
        columns=["gene", *columns],
        rows=[
            [str(name), int(column), float(score) if np.isfinite(score) else "infinite", mean, std]
            for name, column, score, mean, std in top[columns].itertuples()
        ],
    )


def _chosen_genes_chart(var: pd.DataFrame) -> Chart:
    scores = var["dispersions_norm"]
    drawable = var[np.isfinite(scores) & (scores > 0)]
    shown = drawable.iloc[:: max(1, len(drawable) // _CHART_POINTS)]
    x, y = shown["mean"].tolist(), shown["dispersions_norm"].tolist()
    return Chart(
        title="The chosen genes",
        x_label="mean of log(1 + x)",
        y_label="normalized dispersion",
        traces=[Trace(label="genes", x=x, y=y, style="points")],
        log_x=True,
        log_y=True,
    )
