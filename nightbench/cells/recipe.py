"""The Zheng17 recipe as the driver runs it: four passes over the cells, and the choice of genes."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from nightbench.cells import DEFAULT_TOP_GENES, passes
from nightbench.cells.engines import Engine, EngineName, start_engine
from nightbench.cells.locations import Location, StorageOptions, StoragePath
from nightbench.cells.matrices import Array, describe_dense, encoding, write_group
from nightbench.cells.passes import CountSummary, Partition, Plan, Selection, write_log_normalized
from nightbench.cells.readers import open_counts, readable_by_rows
from nightbench.cells.readers.counts import Counts, MatrixChoice
from nightbench.cells.stores import Draft, is_h5ad_name, new_h5ad, new_store, write_annotations
from nightbench.errors import InputError
from nightbench.progress import OnProgress, ignore_progress

_CHUNK_ROWS = 2048
_CHUNK_VALUES = 2**23
_GENE_EXPRESSION = "Gene Expression"
_GENE_TYPES = (_GENE_EXPRESSION.lower(), "gex")

Result = TypeVar("Result")

_PASSES = 4
# Each task costs Spark tens of milliseconds, so there are few; each one's failure costs a retry.
_PARTITION_ROWS = 500_000
# The fixed work for a cell, chiefly its dense output, in units of one stored count.
_CELL_OVERHEAD = 500
# This allows for rounding: ten counts of 0.1 add up to slightly less than 1.
_SMALLEST_GENE_TOTAL = 1 - 1e-9

_BIN_PERCENTILES = np.arange(10, 105, 5)
_MAD_OF_NORMAL = 0.6744897501960817
_TIE_AT_CUT_OFF = 1e-9
# Sums differ by less than this when the same numbers are added in another order.
_ROUNDING = 1e-11
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecipeResult:
    output: str
    engine: str
    cores: int
    cells: int
    input_genes: int
    expressed_genes: int
    genes: int
    """The number of genes kept. Ties at the cut-off can make it more than was asked for."""
    empty_cells: int
    """The number of cells with no count in any expressed gene. They stay in the output."""
    seconds: float
    warnings: list[str]


def run_recipe(
    counts: Location,
    output: Location,
    *,
    n_top_genes: int = DEFAULT_TOP_GENES,
    engine: Engine | EngineName = "auto",
    cores: int | None = None,
    genome: str | None = None,
    layer: str | None = None,
    raw: bool = False,
    log_normalized: bool = False,
    chunk_rows: int | None = None,
    storage_options: StorageOptions | None = None,
    on_progress: OnProgress = ignore_progress,
    on_warning: Callable[[str], None] = _log.warning,
) -> RecipeResult:
    """Preprocess a count matrix into an AnnData Zarr store, or a file if named ``.h5ad``.

    It appears whole or not at all. The counts are those in ``X``, a ``layer`` or ``raw``. An engine
    given by name is started with ``cores`` cores, and stopped at the end.
    """
    started = time.perf_counter()
    source, target = (
        StoragePath.of(counts, storage_options),
        StoragePath.of(output, storage_options),
    )
    choice = MatrixChoice(layer, raw)
    for name, value in {"n_top_genes": n_top_genes, "chunk_rows": chunk_rows}.items():
        if value is not None and value < 1:
            raise InputError(f"{name} is {value}", remedy="Ask for at least 1.")
    warnings: list[str] = []
    with ExitStack() as stack:
        opened = stack.enter_context(open_counts(source, genome, choice))
        if log_normalized:  # scanpy cannot look up genes in raw if their names repeat.
            names = make_index_unique(opened.var.index.astype(str))
            opened = replace(opened, var=opened.var.set_axis(names))
        cells, input_genes = opened.shape
        if cells < 2:
            raise InputError(
                "one cell has no variance", path=source.url, remedy="Give at least two cells."
            )
        allowed = _allowed_genes(opened, genome, warnings)
        draft = stack.enter_context(
            new_h5ad(target, source)
            if is_h5ad_name(target)
            else new_store(target, "preprocessed", source)
        )
        matrix = readable_by_rows(opened, draft.scratch)
        if isinstance(engine, str):
            engine = stack.enter_context(start_engine(engine, cores, warnings.append))
        usual_rows = min(_CHUNK_ROWS, _CHUNK_VALUES // min(n_top_genes, input_genes))
        chunk_rows = min(cells, chunk_rows or min(usual_rows, math.ceil(cells / engine.cores)))
        plan = Plan(matrix, source.url, draft.scratch, chunk_rows, opened.other_matrices)
        driver = Driver(plan, engine, on_progress, warnings)
        summary, expressed = driver.find_expressed(allowed)
        chosen, scores = driver.choose(summary, expressed, n_top_genes)
        store = driver.standardize(opened, summary, chosen, scores, draft)
        if log_normalized:
            driver.add_log_normalized(opened, summary, np.flatnonzero(allowed), store)
    for warning in warnings:
        on_warning(warning)
    return RecipeResult(
        output=target.url,
        engine=engine.name,
        cores=engine.cores,
        cells=cells,
        input_genes=input_genes,
        expressed_genes=len(expressed),
        genes=len(chosen),
        empty_cells=int(np.sum(summary.cell_totals == 0)),
        seconds=time.perf_counter() - started,
        warnings=warnings,
    )


def _allowed_genes(counts: Counts, genome: str | None, warnings: list[str]) -> Array:
    allowed = np.ones(counts.shape[1], bool)
    if "feature_types" in counts.var:
        allowed &= _is_gene(counts.var["feature_types"], warnings)
    if genome is not None:
        allowed &= counts.var["genome"].astype(str).to_numpy() == genome
    return allowed


def _is_gene(feature_types: "pd.Series[Any]", warnings: list[str]) -> Array:
    """Return which features are genes. Untyped ones count, since joined samples have many."""
    codes, labels = pd.factorize(feature_types)
    types = [*(" ".join(str(label).split()) for label in labels), ""]  # A missing type is -1.
    is_untyped = np.array([not name for name in types])[codes]
    is_gene = np.array([name.lower() in _GENE_TYPES for name in types])[codes]
    if not is_gene.any():
        if len(named := sorted(set(types) - {""})) > 1:
            warnings.append(
                f"No feature is {_GENE_EXPRESSION}, so all were used, though they are of several "
                f"types, such as {named[0]} and {named[1]}."
            )
        return np.ones(len(codes), bool)
    if others := np.sum(~is_gene & ~is_untyped):
        warnings.append(f"{others:,} features are not {_GENE_EXPRESSION}, and were left out.")
    return np.asarray(is_gene | is_untyped)


@dataclass
class Driver:
    """Runs the passes on an engine. docs/cells.md numbers the recipe's steps."""

    plan: Plan
    engine: Engine
    on_progress: OnProgress
    warnings: list[str]
    partitions: list[Partition] = field(init=False)

    def __post_init__(self) -> None:
        self.partitions = split_cells(self.plan, self.engine.cores)

    def find_expressed(self, allowed: Array) -> tuple[CountSummary, Array]:
        """Run step 1, and return the sums for steps 2 and 3 with the expressed genes' columns."""
        summary = self._summarize(allowed)
        if summary.has_fractions and not summary.has_large_values:
            self.warnings.append(
                "The values are small and not whole, so they look log-transformed or normalized. "
                f"The recipe expects raw counts. {self.plan.other_matrices}".strip()
            )
        is_expressed = summary.gene_totals >= _SMALLEST_GENE_TOTAL
        if not is_expressed.any():
            raise InputError(
                "no gene has a total count of at least 1",
                path=self.plan.source,
                remedy="Check that the matrix holds raw counts.",
            )
        if summary.gene_totals[~is_expressed].any():
            # Only fractional counts get here: the dropped genes were part of the cells' totals.
            summary = self._summarize(is_expressed)
        return summary, np.flatnonzero(is_expressed)

    def choose(
        self, summary: CountSummary, expressed: Array, n_top_genes: int
    ) -> tuple[Array, Array]:
        """Run steps 2 to 6, and return the chosen columns of the input and their scores."""
        mean, variance = mean_and_variance(summary.share_sums[expressed], len(summary.cell_totals))
        median = median_of_non_empty(summary.cell_totals)
        scores = score_genes(mean * median, variance * median**2)
        best = choose_genes(scores, n_top_genes)
        if not len(best):
            raise InputError(
                f"none of the {len(expressed):,} expressed genes has a score: "
                "genes with a similar mean all have the same dispersion",
                path=self.plan.source,
                remedy="The matrix is too small or too uniform to rank genes; give more cells.",
            )
        if len(best) < n_top_genes:
            self.warnings.append(
                f"{n_top_genes:,} genes were asked for, but only {len(best):,} of the "
                f"{len(expressed):,} expressed genes have a score. All of those were kept."
            )
        return expressed[best], scores[best]

    def standardize(
        self, counts: Counts, summary: CountSummary, chosen: Array, scores: Array, draft: Draft
    ) -> StoragePath:
        """Run steps 7 and 8, write the output, and return its folder."""
        plan, totals = self.plan, summary.cell_totals
        selection = Selection.of(chosen, summary)
        kept = np.concatenate(self._map(2, partial(passes.extract, plan, selection)))
        np.divide(kept, totals, out=kept, where=totals > 0)
        target = median_of_non_empty(kept) * median_of_non_empty(totals)
        sums = self._map(3, partial(passes.sum_logarithms, plan, selection, target))
        mean, variance = mean_and_variance(np.sum(sums, axis=0), len(totals))
        std = np.where(variance > 0, np.sqrt(variance), 1.0)
        store = draft.begin()
        folder = (store / "X").make_folder()
        self._map(4, partial(passes.write, plan, selection, target, mean, std, folder))
        describe_dense(folder, (len(totals), len(chosen)), plan.chunk_rows)
        added = {"input_column": chosen, "dispersions_norm": scores, "mean": mean, "std": std}
        write_annotations(store / "var", counts.var.iloc[chosen].assign(**added))
        counts.write_obs(store / "obs")
        return store

    def add_log_normalized(
        self, counts: Counts, summary: CountSummary, genes: Array, store: StoragePath
    ) -> None:
        """Write log(1 + x) of all ``genes`` after step 2 to ``raw``, where scanpy looks for it."""
        totals, raw = summary.cell_totals, write_group(store / "raw", encoding("raw", "0.1.0"))
        scales = median_of_non_empty(totals) / np.where(totals > 0, totals, np.inf)
        write_log_normalized(
            self.plan.matrix, genes, scales, raw / "X", self.engine, self.partitions
        )
        write_annotations(raw / "var", counts.var.iloc[genes])

    def _summarize(self, allowed: Array) -> CountSummary:
        parts = self._map(
            1, partial(passes.summarize, self.plan, None if allowed.all() else allowed)
        )
        return CountSummary.merged(parts)

    def _map(self, number: int, function: Callable[[Partition], Result]) -> list[Result]:
        results = self.engine.map(function, self.partitions)
        self.on_progress(number, _PASSES)
        return results


def split_cells(plan: Plan, cores: int) -> list[Partition]:
    """Split the cells into partitions of about equal work, equally many for each core.

    Each partition is a whole number of the output's chunks.
    """
    cells = plan.matrix.shape[0]
    count = cores * math.ceil(cells / (cores * _PARTITION_ROWS))
    edges = np.append(np.arange(0, cells, plan.chunk_rows), cells)
    work = plan.matrix.offsets(0, cells)[edges] + _CELL_OVERHEAD * edges
    nearest = np.interp(np.linspace(0, work[-1], count + 1), work, np.arange(len(edges))).round()
    return [Partition(*pair) for pair in pairwise(np.unique(edges[nearest.astype(int)]).tolist())]


def mean_and_variance(sums: Array, cells: int) -> tuple[Array, Array]:
    """Return each gene's mean and sample variance, from its sum and its sum of squares."""
    mean = sums[:, 0] / cells
    variance = (sums[:, 1] / cells - mean**2) * (cells / (cells - 1))
    return mean, np.where(variance > _ROUNDING * mean**2, variance, 0.0)


def median_of_non_empty(totals: Array) -> float:
    return float(np.median(totals[totals > 0], overwrite_input=True))


def score_genes(mean: Array, variance: Array) -> Array:
    """Return how far each gene's dispersion lies from that of genes with a similar mean."""
    dispersion = _equalize_ties(variance / mean)
    mean = _equalize_ties(mean)
    bins = np.searchsorted(np.unique(np.percentile(mean, _BIN_PERCENTILES)), mean, side="left")
    scores = np.empty_like(mean)
    for number in np.unique(bins):
        members = bins == number
        distance = np.abs(dispersion[members] - np.median(dispersion[members]))
        with np.errstate(divide="ignore", invalid="ignore"):
            scores[members] = distance / (np.median(distance) / _MAD_OF_NORMAL)
    return scores


def choose_genes(scores: Array, count: int) -> Array:
    """Return the sorted positions of the ``count`` highest scores and of their ties."""
    ranked = np.sort(scores[~np.isnan(scores)])
    if len(ranked) <= count:
        return np.flatnonzero(~np.isnan(scores))
    cut_off = ranked[-count]
    if np.isfinite(cut_off):
        cut_off -= _TIE_AT_CUT_OFF * max(1.0, cut_off)
    return np.flatnonzero(scores >= cut_off)


def _equalize_ties(values: Array) -> Array:
    """Make values equal that only rounding tells apart.

    Otherwise the order of the sums could move a gene across a bin's edge, or turn 0/0 into x/0.
    """
    order = np.argsort(values)
    ranked = values[order]
    starts_group = np.concatenate([[True], np.diff(ranked) > _ROUNDING * ranked[1:]])
    levelled = np.empty_like(values)
    levelled[order] = ranked[starts_group][np.cumsum(starts_group) - 1]
    return levelled
