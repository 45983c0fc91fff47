"""Where a sweep's clusters run: what every site offers, and this machine as one."""

import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import numpy as np
from anndata import AnnData
from scipy.sparse import csr_matrix

from nightbench.cells.engines.pool import ProcessEngine
from nightbench.cells.engines.spark import JAVA_REMEDY, SparkEngine, java_is_installed, local_spark
from nightbench.cells.engines.tasks import Engine
from nightbench.cells.recipe.running import run_recipe
from nightbench.cells.scaling import job
from nightbench.cells.scaling.folder import SweepFolder
from nightbench.cells.scaling.plan import PlannedCluster
from nightbench.cells.scaling.results import JobRow
from nightbench.cells.settings import CellsSettings
from nightbench.cells.stores.locations import Place
from nightbench.clusters.local_spark import SubmittingCluster
from nightbench.clusters.resident_driver import RunJob, resident_driver
from nightbench.clusters.spark_jobs import SparkCluster, SparkJob
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.runtime.locks import measurement_lock
from nightbench.runtime.machine import this_machine

_log = logging.getLogger(__name__)


class Site(Protocol):
    engine: str
    identity: object
    """A sweep resumes only where this is the same."""
    clusters_at_once: int
    inputs: str
    """Where resampled inputs stay from one sweep to the next."""
    outputs: str
    """Where outputs go that nobody wants to keep."""
    warnings: list[str]

    def reserved(self) -> AbstractContextManager[None]:
        """Clear what a killed sweep left, and make the site ready."""

    def cluster(
        self, planned: PlannedCluster, run: str, stop: threading.Event
    ) -> AbstractContextManager[SparkCluster]: ...

    def job(self, row: JobRow) -> SparkJob: ...


class LocalSite:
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
            yield SubmittingCluster(planned.cores, config, self._scratch, stop)
            return
        with ExitStack() as stack:

            def start() -> SparkCluster:
                session = partial(_warm_session, self.engine, planned.cores, config, self._scratch)
                return stack.enter_context(resident_driver(session, self._scratch, stop))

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
        return SparkJob(script, settings.script_files, arguments_for(row, settings))


def discard(location: str) -> None:
    """Delete files that are no longer needed. If that fails, the next sweep does it."""
    try:
        Place.of(location).remove()
    except (NightbenchError, OSError) as error:
        _log.warning("Could not delete %s: %s", location, describe(error))


def arguments_for(row: JobRow, settings: CellsSettings) -> list[str]:
    arguments = [row.input_path, row.output_path]
    if not settings.script:
        arguments += [f"--cores={row.worker_cores}", f"--n-top-genes={settings.n_top_genes}"]
        if settings.genome:
            arguments.append(f"--genome={settings.genome}")
    return arguments


@contextmanager
def _warm_session(
    engine_name: str, cores: int, config: dict[str, str], scratch: Path
) -> Iterator[RunJob]:
    with ExitStack() as stack:
        context = None
        if engine_name == "spark":
            context = stack.enter_context(local_spark(cores, config)).sparkContext
        engine = (
            SparkEngine(context, cores) if context else stack.enter_context(ProcessEngine(cores))
        )
        _rehearse(engine, scratch)
        yield partial(job.run_job, engine, context)


def _rehearse(engine: Engine, scratch: Path) -> None:
    """Cold workers, with kernels yet to compile, would make the first input look slow."""
    counts = np.random.default_rng(0).poisson(np.linspace(0.1, 2, 200), (16 * engine.cores, 200))
    with TemporaryDirectory(dir=scratch) as folder:
        store = Path(folder, "counts.zarr")
        AnnData(csr_matrix(counts.astype(np.float32))).write_zarr(store)
        run_recipe(store, Path(folder, "output"), n_top_genes=10, engine=engine)


def _choose_engine(settings: CellsSettings) -> tuple[str, list[str]]:
    if settings.engine == "processes" and not settings.script:
        return "processes", []
    if java_is_installed():
        return "spark", []
    if settings.engine == "spark" or settings.script:
        raise InputError("Spark needs Java, and there is none", remedy=JAVA_REMEDY)
    return "processes", [f"The sweep ran on processes, because Spark needs Java. {JAVA_REMEDY}"]
