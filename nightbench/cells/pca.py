"""An exact principal component analysis of the recipe's output, in two passes over the cells.

The first pass sums the products of each pair of genes, which gives their covariance. The driver
takes its eigenvectors, and the second pass projects the cells onto them. Both passes read the
sparse logarithms, and not the dense output: centring and scaling are applied to the sums.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from nightbench.cells.engines import Engine
from nightbench.cells.locations import StoragePath
from nightbench.cells.matrices import Array, describe_dense, write_chunk
from nightbench.cells.passes import Logarithms, Partition
from nightbench.errors import InputError

MAX_GENES = 10_000
"""Each task holds a number for each pair of genes, which is 800 MB at this limit."""

# The sums of all tasks reach the driver at once, and may take this much together.
_SUMS_BYTES = 2**28
# A gene with a count in more than this share of the cells is faster to multiply as a dense column.
_COMMON_SHARE = 0.2


@dataclass(frozen=True)
class Components:
    loadings: Array
    """A row for each gene, and a column for each component."""
    variance: Array
    variance_ratio: Array


def check_size(components: int, cells: int, genes: int, source: str) -> None:
    if components > (most := min(cells - 1, genes)):
        raise InputError(
            f"{cells:,} cells and {genes:,} genes have at most {most:,} principal components, "
            f"not {components:,}",
            path=source,
            remedy="Ask for fewer with --pca, or with pca in [cells].",
        )
    if genes > MAX_GENES:
        raise InputError(
            f"the PCA takes at most {MAX_GENES:,} genes, not {genes:,}",
            path=source,
            remedy="Keep fewer with --n-top-genes, or with n_top_genes in [cells].",
        )


def find_components(
    logarithms: Logarithms,
    mean: Array,
    std: Array,
    count: int,
    engine: Engine,
    partitions: list[Partition],
) -> Components:
    """Return the first ``count`` components of (logarithms - mean) / std."""
    from scipy import linalg  # It is slow to import, and the workers do not need it.

    cells, genes = partitions[-1].stop, len(mean)
    tasks = min(engine.cores, len(partitions), max(1, _SUMS_BYTES // (8 * genes**2)))
    edges = [partitions[task * len(partitions) // tasks].start for task in range(tasks)]
    joined = [Partition(*pair) for pair in pairwise([*edges, cells])]
    covariance, *others = engine.map(partial(_sum_products, logarithms), joined)
    while others:
        covariance += others.pop()
    covariance -= np.outer(cells * mean, mean)
    covariance /= np.outer((cells - 1) * std, std)
    total = np.trace(covariance) or 1.0
    values, vectors = linalg.eigh(covariance, subset_by_index=(genes - count, genes - 1))
    variance, loadings = np.maximum(values[::-1], 0), vectors[:, ::-1]
    # A component's sign is arbitrary. As in scanpy, its largest loading is made positive.
    signs = np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(count)])
    return Components(loadings * signs, variance, variance / total)


def write_coordinates(
    logarithms: Logarithms,
    mean: Array,
    std: Array,
    components: Components,
    folder: StoragePath,
    engine: Engine,
    partitions: list[Partition],
) -> None:
    """Write each cell's coordinates on the components, as a dense matrix of float32."""
    weights = np.ascontiguousarray(components.loadings / std[:, None])
    origin = -(mean[:, None] * weights).sum(axis=0)
    engine.map(partial(_project, logarithms, weights, origin, folder.make_folder()), partitions)
    describe_dense(folder, (partitions[-1].stop, len(origin)), logarithms.plan.chunk_rows)


def _sum_products(logarithms: Logarithms, partition: Partition) -> Array:
    """Return, for each pair of genes, the sum over the cells of their product."""
    from nightbench.cells import kernels

    genes = len(logarithms.chosen.genes)
    halves = np.zeros((genes, genes))
    for _, block in logarithms.chunks(partition):
        cells_with_gene = np.bincount(block.genes, minlength=genes)
        common = np.flatnonzero(cells_with_gene > _COMMON_SHARE * block.rows)
        slots = np.full(genes, -1)
        slots[common] = np.arange(len(common))
        dense, mixed = np.zeros((block.rows, len(common))), np.zeros((genes, len(common)))
        kernels.add_products(*block, slots, dense, mixed, halves)
        mixed[common] = dense.T @ dense / 2
        halves[common] += mixed.T
    return halves + halves.T


def _project(
    logarithms: Logarithms, weights: Array, origin: Array, folder: StoragePath, partition: Partition
) -> None:
    from nightbench.cells import kernels

    for chunk, block in logarithms.chunks(partition):
        coordinates = np.zeros((logarithms.plan.chunk_rows, len(origin)), np.float32)
        kernels.project_rows(*block, weights, origin, coordinates)
        write_chunk(folder, chunk, coordinates)
