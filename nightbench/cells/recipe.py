"""The Zheng17 recipe as the driver runs it: it checks the input, and orders the passes."""

import logging
import math
import time
from collections.abc import Callable, Container
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from nightbench.cells import DEFAULT_TOP_GENES, passes
from nightbench.cells.annotations import Extras, write_annotations, write_extras, write_mapping
from nightbench.cells.engines import Engine, EngineName, start_engine
from nightbench.cells.locations import Location, StorageOptions, StoragePath
from nightbench.cells.matrices import Array, describe_dense, encoding, write_group
from nightbench.cells.passes import (
    CountSummary,
    Logarithms,
    Partition,
    Plan,
    Selection,
    write_log_normalized,
)
from nightbench.cells.pca import Components, check_size, find_components, write_coordinates
from nightbench.cells.readers import open_counts, readable_by_rows
from nightbench.cells.readers.counts import Counts, MatrixChoice
from nightbench.cells.stores import is_h5ad_name, new_h5ad, new_store
from nightbench.cells.values import check_counts
from nightbench.cells.variable_genes import choose_genes, mean_and_variance, score_genes
from nightbench.errors import InputError
from nightbench.progress import OnProgress, ignore_progress

_CHUNK_ROWS = 2048
_CHUNK_VALUES = 2**23
_GENE_EXPRESSION = "Gene Expression"
_GENE_TYPES = (_GENE_EXPRESSION.lower(), "gex")

Result = TypeVar("Result")

_PASSES, _PASSES_WITH_PCA = 4, 6
# Each task costs Spark tens of milliseconds, so there are few; each one's failure costs a retry.
_PARTITION_ROWS = 500_000
# The fixed work for a cell, chiefly its dense output, in units of one stored count.
_CELL_OVERHEAD = 500
# This allows for rounding: ten counts of 0.1 add up to slightly less than 1.
_SMALLEST_GENE_TOTAL = 1 - 1e-9

# scanpy would take these entries of the input for a description of the output.
_OUTDATED = ("obsm/X_pca", "uns/pca", "uns/neighbors", "uns/log1p", "uns/hvg")
_OUTDATED_COLUMN = "highly_variable"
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
    variance_ratio: list[float]
    """Each principal component's share of the variance. It is empty without a PCA."""


def run_recipe(
    counts: Location,
    output: Location,
    *,
    n_top_genes: int = DEFAULT_TOP_GENES,
    pca: int | None = None,
    engine: Engine | EngineName = "auto",
    cores: int | None = None,
    genome: str | None = None,
    layer: str | None = None,
    raw: bool = False,
    assume_counts: bool = False,
    log_normalized: bool = False,
    chunk_rows: int | None = None,
    storage_options: StorageOptions | None = None,
    on_progress: OnProgress = ignore_progress,
    on_warning: Callable[[str], None] = _log.warning,
) -> RecipeResult:
    """Preprocess a count matrix into an AnnData Zarr store, or a file if named ``.h5ad``.

    It appears whole or not at all. The counts are those in ``X``, a ``layer`` or ``raw``. An engine
    given by name is started with ``cores`` cores, and stopped at the end. ``pca`` is the number of
    principal components to add. ``chunk_rows`` is the height of the output's chunks, and
    ``storage_options`` are for gcsfs. Bad input raises ``InputError``.

    The result matches scanpy's own steps in float64. Its ``recipe_zheng17`` (1.11.5) differs in
    three ways: it rounds the cut-off to float32, which often leaves one gene too few; it counts
    empty cells in the median of sparse input; and it fails on equal bin edges, which we merge.
    """
    started = time.perf_counter()
    source, target = (
        StoragePath.of(counts, storage_options),
        StoragePath.of(output, storage_options),
    )
    choice = MatrixChoice(layer, raw)
    for name, value in {"n_top_genes": n_top_genes, "pca": pca, "chunk_rows": chunk_rows}.items():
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
        if pca:
            check_size(pca, cells, min(n_top_genes, input_genes), source.url)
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
        driver = Driver(plan, engine, on_progress, _PASSES_WITH_PCA if pca else _PASSES, warnings)
        summary, expressed = driver.find_expressed(allowed, assume_counts)
        chosen, scores = driver.choose(summary, expressed, n_top_genes)
        if pca:
            check_size(pca, cells, len(chosen), source.url)
        scaled = driver.standardize(summary, chosen)
        store = draft.begin()
        driver.write(scaled, opened, scores, store)
        variance_ratio = driver.add_pca(scaled, pca, store).variance_ratio.tolist() if pca else []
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
        variance_ratio=variance_ratio,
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


def _name_for_input(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_input"
    return name


def _rename_outdated(extras: Extras, warnings: list[str]) -> Extras:
    renamed = dict(extras)
    for path in filter(extras.__contains__, _OUTDATED):
        new_path = _name_for_input(path, extras)
        renamed[new_path] = renamed.pop(path)
        if path.startswith("obsm/"):
            warnings.append(
                f"The input's {path} was computed before this recipe, and was kept as {new_path}."
            )
    return renamed


class Standardized(NamedTuple):
    """The output's values, which are (logarithms - mean) / std."""

    logarithms: Logarithms
    mean: Array
    std: Array


@dataclass
class Driver:
    """Runs the passes on an engine. docs/cells.md numbers the recipe's steps."""

    plan: Plan
    engine: Engine
    on_progress: OnProgress
    pass_count: int
    warnings: list[str]
    partitions: list[Partition] = field(init=False)

    def __post_init__(self) -> None:
        self.partitions = split_cells(self.plan, self.engine.cores)

    def find_expressed(self, allowed: Array, assume_counts: bool) -> tuple[CountSummary, Array]:
        """Run step 1, and return the sums for steps 2 and 3 with the expressed genes' columns."""
        summary = self._summarize(allowed)
        if not assume_counts:
            self.warnings += check_counts(
                summary.fractions, summary.cell_totals, self.plan.source, self.plan.other_matrices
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

    def standardize(self, summary: CountSummary, chosen: Array) -> Standardized:
        """Run step 7, and find the mean and the standard deviation for step 8."""
        totals, selection = summary.cell_totals, Selection.of(chosen, summary)
        kept = np.concatenate(self._map(2, partial(passes.extract, self.plan, selection)))
        np.divide(kept, totals, out=kept, where=totals > 0)
        target = median_of_non_empty(kept) * median_of_non_empty(totals)
        logarithms = Logarithms(self.plan, selection, target)
        sums = self._map(3, partial(passes.sum_logarithms, logarithms))
        mean, variance = mean_and_variance(np.sum(sums, axis=0), len(totals))
        return Standardized(logarithms, mean, np.where(variance > 0, np.sqrt(variance), 1.0))

    def write(
        self, scaled: Standardized, counts: Counts, scores: Array, store: StoragePath
    ) -> None:
        """Run step 8 into the output's matrix, and add the input's annotations."""
        logarithms, mean, std = scaled
        cells, chosen = counts.shape[0], logarithms.chosen.genes
        folder = (store / "X").make_folder()
        self._map(4, partial(passes.write, *scaled, folder))
        describe_dense(folder, (cells, len(chosen)), self.plan.chunk_rows)
        added = {"input_column": chosen, "dispersions_norm": scores, "mean": mean, "std": std}
        var = counts.var.iloc[chosen].assign(**added)
        var = var.rename(columns={_OUTDATED_COLUMN: _name_for_input(_OUTDATED_COLUMN, var.columns)})
        write_annotations(store / "var", var)
        counts.write_obs(store / "obs")
        extras = _rename_outdated(counts.extras, self.warnings)
        self.warnings += write_extras(store, extras, cells)

    def add_pca(self, scaled: Standardized, count: int, store: StoragePath) -> Components:
        """Write the first ``count`` principal components where scanpy's ``pp.pca`` puts them."""
        found = find_components(*scaled, count, self.engine, self.partitions)
        self.on_progress(5, self.pass_count)
        folder = write_mapping(store / "obsm", {}) / "X_pca"
        write_coordinates(*scaled, found, folder, self.engine, self.partitions)
        self.on_progress(6, self.pass_count)
        write_mapping(store / "varm", {"PCs": found.loadings})
        described = {
            "params": {"zero_center": True, "use_highly_variable": False},
            "variance": found.variance,
            "variance_ratio": found.variance_ratio,
        }
        write_mapping(store / "uns", {"pca": described})
        return found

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
        self.on_progress(number, self.pass_count)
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


def median_of_non_empty(totals: Array) -> float:
    return float(np.median(totals[totals > 0], overwrite_input=True))
