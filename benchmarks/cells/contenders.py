"""Each contender, measured in a fresh process so that its memory and cold start are its own."""

import shutil
import statistics
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nightbench.measure import Timing, time_work

CORES = 2
GENES = 1000

Work = Callable[[], object]
Contender = Callable[[Path, Path], AbstractContextManager[Work]]


@dataclass(frozen=True)
class Measured:
    cold_s: float
    """Imports, the engine's start and the first run."""
    warm: Timing

    @classmethod
    def pooled(cls, rounds: list["Measured"]) -> "Measured":
        samples = [sample for run in rounds for sample in run.warm.samples]
        return cls(statistics.median(run.cold_s for run in rounds), Timing(samples))


def measure(contender: Contender, counts: Path, output: Path, repeats: int) -> Measured:
    clear = partial(shutil.rmtree, output, ignore_errors=True)
    started = time.perf_counter()
    with contender(counts, output) as work:
        work()
        cold_s = time.perf_counter() - started
        warm = time_work("cells", work, repeats=repeats, warmup=0, set_up=clear)
    clear()
    return Measured(cold_s, warm)


def convert_with_scanpy(source: Path, target: Path) -> None:
    """The counts become float32, as scanpy's users have them, which spares scanpy a copy."""
    import scanpy

    warnings.simplefilter("ignore")
    scanpy.read_10x_h5(source).write_zarr(target)


@contextmanager
def scanpy_in_memory(
    counts: Path, output: Path, pca: int | None, solver: str | None = None
) -> Iterator[Work]:
    """Without a ``solver``, the PCA has scanpy's defaults."""
    import anndata
    import scanpy

    warnings.simplefilter("ignore")
    scanpy.settings.n_jobs = CORES

    def work() -> None:
        cells = anndata.read_zarr(counts)
        scanpy.pp.recipe_zheng17(cells, n_top_genes=GENES)
        if pca:
            scanpy.pp.pca(cells, n_comps=pca, svd_solver=solver)
        cells.write_zarr(output)

    yield work


@contextmanager
def processes(counts: Path, output: Path, pca: int | None) -> Iterator[Work]:
    from nightbench.cells import ProcessEngine, run_recipe

    with ProcessEngine(CORES) as engine:
        yield partial(run_recipe, counts, output, n_top_genes=GENES, pca=pca, engine=engine)


@contextmanager
def spark(counts: Path, output: Path, pca: int | None) -> Iterator[Work]:
    from nightbench.cells import SparkEngine, local_spark, run_recipe

    with local_spark(CORES) as session:
        yield partial(
            run_recipe, counts, output, n_top_genes=GENES, pca=pca, engine=SparkEngine(session)
        )


def pca_error(counts: Path, output: Path, pca: int) -> float:
    """Return the largest distance from an exact PCA of the output, up to each component's sign.

    The exact one is scikit-learn's, from the dense matrix in float64. Loadings and coordinates are
    compared, each relative to the length of the exact component.
    """
    import anndata
    import numpy as np
    from sklearn.decomposition import PCA

    with processes(counts, output, pca) as work:
        work()
    cells = anndata.read_zarr(output)
    exact = PCA(pca, svd_solver="covariance_eigh")
    coordinates = exact.fit_transform(cells.X.astype(np.float64))
    signs = np.sign(np.sum(exact.components_.T * cells.varm["PCs"], axis=0))
    pairs = [(cells.varm["PCs"], exact.components_.T), (cells.obsm["X_pca"], coordinates)]
    return max(
        float(np.max(np.linalg.norm(ours * signs - right, axis=0) / np.linalg.norm(right, axis=0)))
        for ours, right in pairs
    )


@contextmanager
def read_and_write_only(counts: Path, output: Path, reads: int = 1) -> Iterator[Work]:
    """Decompress the input, and compress and write a finished chunk as often as needed."""
    from concurrent.futures import ProcessPoolExecutor

    import zarr

    from nightbench.cells import run_recipe
    from nightbench.cells.locations import StoragePath
    from nightbench.cells.readers.zarr_store import read_zarr

    run_recipe(counts, output, n_top_genes=GENES, engine="processes")
    finished = zarr.open_array(output / "X", mode="r")
    chunk = finished[: finished.chunks[0]]
    matrix = read_zarr(StoragePath.of(counts)).matrix
    edges = [matrix.shape[0] * core // CORES for core in range(CORES + 1)]

    def work() -> None:
        output.mkdir(exist_ok=True)
        list(pool.map(partial(_copy_rows, matrix, output, reads), edges, edges[1:]))

    with ProcessPoolExecutor(CORES, initializer=_finished_chunk.append, initargs=[chunk]) as pool:
        yield work


_finished_chunk = []


def _copy_rows(matrix, output: Path, reads: int, start: int, stop: int) -> None:
    from nightbench.cells.matrices import ROWS_CODEC

    (chunk,) = _finished_chunk
    for _ in range(reads):
        deque(matrix.blocks(start, stop), maxlen=0)
    for row in range(start, stop, len(chunk)):
        (output / str(row)).write_bytes(ROWS_CODEC.encode(chunk[: stop - row]))
