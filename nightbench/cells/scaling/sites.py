"""The sites where a sweep's clusters run: this machine, or Dataproc."""

import logging
import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from anndata import AnnData
from scipy.sparse import csr_matrix

from nightbench.cells.engines import (
    JAVA_REMEDY,
    EngineName,
    java_is_installed,
    local_spark,
    start_engine,
)
from nightbench.cells.locations import StoragePath
from nightbench.cells.recipe import run_recipe
from nightbench.cells.scaling import job
from nightbench.cells.scaling.plan import PlannedCluster
from nightbench.cells.scaling.results import JobRow, SweepFolder
from nightbench.cells.settings import CellsSettings
from nightbench.clusters.dataproc import DataprocClusters
from nightbench.clusters.dataproc.shapes import choose_shape, cluster_request
from nightbench.clusters.spark import (
    ResidentDriver,
    RunJob,
    SparkCluster,
    SparkJob,
    SparkSubmitCluster,
    package_zip,
)
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.runtime.locks import measurement_lock
from nightbench.runtime.machine import this_machine

# These say how a sweep is driven, not what it measures, so they may change before it resumes.
_PACING_KEYS = {"max_core_hours", "clusters_at_once", "start_time_limit", "poll_interval"}
# These are shares of an executor's memory. The recipe's JVM only hands out tasks.
_RECIPES_PYTHON_SHARE = 0.75
_SPARKS_PYTHON_SHARE = 0.1
_log = logging.getLogger(__name__)


class LocalSite:
    """This machine, which runs one cluster at a time.

    The recipe runs on one warm Spark, so its durations hold no start-up. Those of a script do.

    A sweep resumes only on a site with the same ``identity``. Resampled inputs stay in ``inputs``
    between sweeps, and outputs that the user does not keep go to ``outputs``.
    """

    clusters_at_once = 1

    def __init__(self, settings: CellsSettings, folder: SweepFolder) -> None:
        self._settings = settings
        self._scratch = folder.scratch
        self.engine, self.warnings = _choose_engine(settings)
        self._may_fall_back = settings.engine == "auto" and self.engine == "spark"
        self.identity: object = [self.engine, this_machine().fingerprint]
        self.inputs = str(folder.root / "inputs")
        self.outputs = str(folder.scratch / "outputs")

    def reserved(self) -> AbstractContextManager[None]:
        return measurement_lock("the scaling sweep")

    @contextmanager
    def cluster(
        self, planned: PlannedCluster, run: str, stop: threading.Event
    ) -> Iterator[SparkCluster]:
        config = self._settings.spark_config
        if self._settings.script:
            yield SparkSubmitCluster(planned.cores, config, self._scratch, stop)
            return
        with ExitStack() as stack:

            def start() -> SparkCluster:
                session = partial(
                    _warm_session, self.engine, planned.cores, self._settings, self._scratch
                )
                return stack.enter_context(ResidentDriver(session, self._scratch, stop))

            try:
                driver = start()
            except NightbenchError as error:
                if not self._may_fall_back:
                    raise
                self.engine = "processes"
                self.warnings.append(f"The sweep ran on processes, without Spark: {error}")
                driver = start()
            finally:
                # Only the first cluster decides, so that all rows are of one engine.
                self._may_fall_back = False
            yield driver

    def job(self, row: JobRow) -> SparkJob:
        settings = self._settings
        script = settings.script or job.__file__
        return SparkJob(script, settings.script_files, _job_arguments(row, settings))


class DataprocSite:
    """Dataproc, with the same attributes and methods as ``LocalSite``."""

    engine = "dataproc"

    def __init__(self, settings: CellsSettings, dataproc: DataprocClusters, owner: str) -> None:
        self._settings = settings
        self._dataproc = dataproc
        self._owner = owner
        root = f"gs://{dataproc.bucket}/nightbench/{owner}"
        self._scratch = f"{root}/scratch"
        self.identity: object = dataproc.model_dump(exclude=_PACING_KEYS)
        self.clusters_at_once = dataproc.clusters_at_once
        self.inputs = f"{root}/inputs"
        self.outputs = f"{self._scratch}/outputs"
        self.warnings: list[str] = []

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Delete what a killed sweep left, and upload the jobs' code for the block."""
        self._dataproc.delete_leftovers(self._owner)
        storage = self._dataproc.storage()
        storage.check_access(self._dataproc.bucket)
        discard(self._scratch)
        try:
            self._script, *self._python_files = (
                storage.upload(f"{self._scratch}/code/{name}", content)
                for name, content in self._code().items()
            )
            yield
        finally:
            discard(self._scratch)

    @contextmanager
    def cluster(
        self, planned: PlannedCluster, run: str, stop: threading.Event
    ) -> Iterator[SparkCluster]:
        name = f"nightbench-{run}-{planned.cores}c-{secrets.token_hex(3)}"
        request = cluster_request(
            self._dataproc,
            choose_shape(planned.cores, self._dataproc),
            name=name,
            owner=self._owner,
            lifetime_s=planned.lifetime_s,
            pip_packages=[] if self._settings.script else job.JOB_PACKAGES,
            python_share=_SPARKS_PYTHON_SHARE if self._settings.script else _RECIPES_PYTHON_SHARE,
        )
        with self._dataproc.cluster(request, stop) as cluster:
            yield cluster

    def job(self, row: JobRow) -> SparkJob:
        return SparkJob(self._script, self._python_files, _job_arguments(row, self._settings))

    def _code(self) -> dict[str, bytes]:
        """Return the files to upload by name: the script first, then what it imports."""
        if self._settings.script:
            return {file.name: file.read_bytes() for file in map(Path, self._settings.script_paths)}
        return {"zheng17.py": Path(job.__file__).read_bytes(), "nightbench.zip": package_zip()}


Site = LocalSite | DataprocSite


def discard(location: str) -> None:
    """Delete files that are no longer needed. If that fails, the next sweep does it."""
    try:
        StoragePath.of(location).remove()
    except (NightbenchError, OSError) as error:
        _log.warning("Could not delete %s: %s", location, describe(error))


def _job_arguments(row: JobRow, settings: CellsSettings) -> list[str]:
    arguments = [row.input_path, row.output_path]
    if not settings.script:
        arguments += [f"--cores={row.worker_cores}", f"--n-top-genes={settings.n_top_genes}"]
        if settings.genome:
            arguments.append(f"--genome={settings.genome}")
        if settings.pca:
            arguments.append(f"--pca={settings.pca}")
        if settings.assume_counts:
            arguments.append("--assume-counts")
    return arguments


@contextmanager
def _warm_session(
    name: EngineName, cores: int, settings: CellsSettings, scratch: Path
) -> Iterator[RunJob]:
    """Start an engine and run a tiny input, so that no timed job pays for compiling the kernels."""
    counts = np.random.default_rng(0).poisson(np.linspace(0.1, 2, 200), (16 * cores, 200))
    open_session = partial(local_spark, config=settings.spark_config)
    with start_engine(name, cores, _log.warning, open_session) as engine:
        with TemporaryDirectory(dir=scratch) as folder:
            store = Path(folder, "counts.zarr")
            AnnData(csr_matrix(counts.astype(np.float32))).write_zarr(store)
            run_recipe(
                store, Path(folder, "output"), n_top_genes=10, pca=settings.pca and 2, engine=engine
            )
        yield partial(job.run_job, engine)


def _choose_engine(settings: CellsSettings) -> tuple[EngineName, list[str]]:
    if settings.engine == "processes" and not settings.script:
        return "processes", []
    if java_is_installed():
        return "spark", []
    if settings.engine == "spark" or settings.script:
        raise InputError("Spark needs Java, and there is none", remedy=JAVA_REMEDY)
    return "processes", [f"The sweep ran on processes, because Spark needs Java. {JAVA_REMEDY}"]
