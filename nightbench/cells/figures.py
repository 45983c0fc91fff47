"""The tables and charts of the count matrix, and of the recipe's output."""

import numpy as np
import pandas as pd

from nightbench.cells.stores.arrays import Array
from nightbench.figures import Chart, Table, Trace

_PREVIEW_ROWS = 10
_CHART_POINTS = 300


def top_genes_table(var: pd.DataFrame, totals: Array) -> Table:
    top = np.argsort(-totals, kind="stable")[:_PREVIEW_ROWS]
    return Table(
        title="The most expressed genes",
        columns=["gene", "column", "total count"],
        rows=[[str(var.index[gene]), int(gene), float(totals[gene])] for gene in top],
    )


def cell_rank_chart(totals: Array) -> Chart:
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


def chosen_genes_table(var: pd.DataFrame) -> Table:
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


def chosen_genes_chart(var: pd.DataFrame) -> Chart:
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
