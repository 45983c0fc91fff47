"""Runs a sweep: one cluster of each size, and on it each input in rising order."""

import hashlib
import logging
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from nightbench.cells.scaling.folder import Run, SweepFolder, claim_folder
from nightbench.cells.scaling.inputs import Counts, SweepInput, prepare_inputs
from nightbench.cells.scaling.job_output import completed
from nightbench.cells.scaling.plan import Plan, PlannedCluster, plan_sweep
from nightbench.cells.scaling.results import JobRow, slot_warnings
from nightbench.cells.scaling.sites import LocalSite, Site, discard
from nightbench.cells.settings import CellsSettings
from nightbench.cells.stores.locations import Place
from nightbench.clusters.dataproc.clusters import DataprocClusters
from nightbench.clusters.shipping import package_zip
from nightbench.clusters.spark_jobs import JobEnd, SparkCluster, Stopped
from nightbench.errors import NightbenchError, describe
from nightbench.formats.hashing import hash_paths, hash_value
from nightbench.formats.units import format_quantity
from nightbench.redaction import redact
from nightbench.settings.dataproc import DataprocSettings

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    run: str
    results_file: Path
    rows: list[JobRow]
    resumed_rows: int
    plan: Plan
    largest_input_hash: str
    setting: str
    """Equal for sweeps with the same settings, input and clusters, whatever their code."""
    warnings: list[str]


def run_sweep(
    settings: CellsSettings,
    dataproc: DataprocClusters | None,
    root: Path,
    counts: Counts | None = None,
    *,
    fresh: bool = False,
) -> Sweep:
    """``counts`` is resampled to each size. Without it, the settings' input is loaded.

    Without ``dataproc``, the clusters are on this machine.
    """
    plan = plan_sweep(settings, dataproc or DataprocSettings())
    plan.refuse_if_too_costly()
    code = [hashlib.sha256(package_zip()).hexdigest(), _script_hash(settings)]
    with claim_folder(root) as folder:
        site = _choose_site(settings, dataproc, folder)
        with site.reserved():
            inputs = prepare_inputs(settings, counts, site.inputs, folder.scratch)
            data = [each.data_hash for each in inputs]
            setting = hash_value([settings.model_dump(), site.identity, data])
            with folder.run(hash_value([setting, code]), fresh=fresh) as run:
                _log.info("Saving each row to %s", run.file)
                _Clusters(settings, site, inputs, run, threading.Event()).work(plan.clusters)
    warnings = [*plan.warnings, *site.warnings, *slot_warnings(run.rows)]
    return Sweep(run.name, run.file, run.rows, run.resumed_rows, plan, data[-1], setting, warnings)


def _script_hash(settings: CellsSettings) -> str:
    files = [settings.script, *settings.script_files] if settings.script else []
    return hash_paths(map(Path, files))


def _choose_site(
    settings: CellsSettings, dataproc: DataprocClusters | None, folder: SweepFolder
) -> Site:
    if dataproc is None:
        return LocalSite(settings, folder)
    from nightbench.cells.scaling.dataproc_site import DataprocSite

    return DataprocSite(settings, dataproc, folder.owner)


@dataclass(frozen=True)
class _Clusters:
    settings: CellsSettings
    site: Site
    inputs: Sequence[SweepInput]
    run: Run
    stop: threading.Event

    def work(self, clusters: Sequence[PlannedCluster]) -> None:
        # Ctrl-C reaches this thread only, so no request to create or delete is ever cut short.
        with ThreadPoolExecutor(self.site.clusters_at_once) as threads:
            try:
                for done in as_completed([threads.submit(self._thread, each) for each in clusters]):
                    done.result()
            except BaseException:
                self.stop.set()
                _log.info("Stopping the clusters. The next sweep resumes from the finished rows.")
                raise

    def _thread(self, planned: PlannedCluster) -> None:
        try:
            self._use(planned)
        except Stopped:
            pass
        except BaseException:
            # At once, or this thread would go on to create the next cluster.
            self.stop.set()
            raise

    def _use(self, planned: PlannedCluster) -> None:
        most_rows = math.inf  # A slow job that failed leaves no duration in its row.
        if self.stop.is_set() or not self._waiting(planned.cores, most_rows):
            return
        _log.info("Starting the %d-core cluster", planned.cores)
        started = time.monotonic()
        try:
            with self.site.cluster(planned, self.run.name, self.stop) as cluster:
                startup_s = round(time.monotonic() - started, 3)
                while waiting := self._waiting(planned.cores, most_rows):
                    row = replace(waiting[0], startup_s=startup_s)
                    end = self._run_job(cluster, row)
                    self._save(completed(row, end))
                    if end.seconds > self.settings.stop_if_duration_exceeds:
                        most_rows = row.input_row_count
        except NightbenchError as error:
            for row in self._waiting(planned.cores, most_rows):
                self._save(replace(row, error=describe(error)))
        finally:
            if not self.settings.sweep_output:
                discard(self._outputs(planned.cores))

    def _waiting(self, cores: int, most_rows: float) -> list[JobRow]:
        """Repeats go in rounds, so that a slow spell does not fall on one input alone."""
        ended = [row for row in self.run.rows if row.worker_cores == cores]
        done = {(row.input_row_count, row.repeat) for row in ended}
        most_rows = min([most_rows, *map(self._most_rows_after, ended)])
        return [
            self._row(cores, data, repeat)
            for repeat in range(1, self.settings.sweep_repeats + 1)
            for data in self.inputs
            if data.rows <= most_rows and (data.rows, repeat) not in done
        ]

    def _most_rows_after(self, row: JobRow) -> float:
        if row.timed_out:
            return row.input_row_count - 1
        is_slow = row.duration > self.settings.stop_if_duration_exceeds
        return row.input_row_count if is_slow else math.inf

    def _run_job(self, cluster: SparkCluster, row: JobRow) -> JobEnd:
        # An interrupted attempt may have left output, which a team's script would trip over.
        Place.of(row.output_path).remove()
        return cluster.run(self.site.job(row), self.settings.job_time_limit)

    def _outputs(self, cores: int) -> str:
        root = self.settings.sweep_output or self.site.outputs
        return f"{root.rstrip('/')}/run={self.run.name}/cores={cores}"

    def _row(self, cores: int, data: SweepInput, repeat: int) -> JobRow:
        return JobRow(
            worker_cores=cores,
            input_row_count=data.rows,
            input_path=data.location,
            output_path=f"{self._outputs(cores)}/input={data.name}",
            engine=self.site.engine,
            resampled=data.resampled,
            repeat=repeat,
        )

    def _save(self, row: JobRow) -> None:
        row = replace(row, error=redact(" ".join(row.error.split())))
        self.run.add(row)
        result = format_quantity(row.duration, "s") if row.success else row.error
        _log.info("%s: %s", row.name, result)
