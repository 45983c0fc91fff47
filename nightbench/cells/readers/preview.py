"""A first look at a count matrix, which reads no more than its first cells."""

import numpy as np

from nightbench.cells.figures import cell_rank_chart, top_genes_table
from nightbench.cells.readers.counts import Counts
from nightbench.cells.readers.opening import checked_blocks
from nightbench.formats.messages import count
from nightbench.steps import Check, Outcome

_PREVIEW_ENTRIES = 30_000_000


def preview_counts(counts: Counts) -> Outcome:
    cells, genes = counts.shape
    gene_totals = np.zeros(genes)
    cell_totals = []
    entries = invalid = 0
    for block in checked_blocks(counts):
        is_valid = np.isfinite(block.values) & (block.values >= 0)
        values = np.where(is_valid, block.values, 0).astype(np.float64)
        rows = np.repeat(np.arange(block.rows), np.diff(block.offsets))
        cell_totals.append(np.bincount(rows, values, block.rows))
        gene_totals += np.bincount(block.genes.astype(np.intp), values, genes)
        invalid += int(np.sum(~is_valid))
        entries += len(values)
        if entries > _PREVIEW_ENTRIES:
            break
    totals = np.concatenate(cell_totals)
    return Outcome(
        numbers={
            "cells": cells,
            "genes": genes,
            "previewed_cells": len(totals),
            "median_counts_per_cell": float(np.median(totals)),
            "density": entries / (len(totals) * genes),
        },
        tables=[top_genes_table(counts.var, gene_totals)],
        charts=[cell_rank_chart(totals)],
        checks=[
            Check(
                name="values_are_counts",
                passed=not invalid,
                detail=f"{count(invalid, 'value')} in the first {count(len(totals), 'cell')} "
                "are negative or not finite.",
            )
        ],
    )
