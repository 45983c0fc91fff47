"""Runs a sweep: one cluster of each size, and on it each input in rising order."""

import hashlib
import json
import logging
import math
import re
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, FiniteFloat

from nightbench.cells.locations import StoragePath
from nightbench.cells.readers import count_rows
from nightbench.cells.sample import resample
from nightbench.cells.scaling.job import REPORT_PREFIX
from nightbench.cells.scaling.plan import Plan, PlannedCluster, plan_sweep
from nightbench.cells.scaling.results import JobRow, Run, claim_folder, slot_warnings
from nightbench.cells.scaling.sites import DataprocSite, LocalSite, Site, discard
from nightbench.cells.settings import ROWS_PLACEHOLDER, CellsSettings
from nightbench.cells.steps import find_counts, load_counts
from nightbench.clusters.dataproc import DataprocClusters
from nightbench.clusters.spark import JobResult, SparkCluster, Stopped, package_zip
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.hashing import hash_paths, hash_value
from nightbench.formats.messages import count
from nightbench.formats.units import format_quantity
from nightbench.redaction import redact
from nightbench.settings.dataproc import DataprocSettings
from nightbench.steps import Step

_SOURCE_FILE = "source.txt"

_ERROR_CHARACTERS = 1000
_EXCEPTION_LINE = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)
_SPARK_LOG_LINE = re.compile(r"\d\d/\d\d/\d\d \d\d:\d\d:\d\d (?:INFO|WARN) ")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceCounts:
    location: str
    data_hash: str

    @classmethod
    def of(cls, step: Step, settings: CellsSettings) -> "SourceCounts":
        """Return the matrix of ``count_matrices``, for a step downstream of it."""
        source = step.source and step.source.input_hash
        return cls(find_counts(step), hash_value([source, settings.genome]))


@dataclass(frozen=True)
class SweepInput:
    rows: int
    location: str
    name: str
    """The name of the input in the paths of its outputs."""
    resampled: bool
    data_hash: str


@dataclass(frozen=True)
class Sweep:
    run: str
    results_file: Path
    rows: list[JobRow]
    resumed_rows: int
    plan: Plan
    largest_input_hash: str
    settings_hash: str
    """A hash of the settings, input and clusters, but not of the code."""
    warnings: list[str]


def run_sweep(
    settings: CellsSettings,
    dataproc: DataprocClusters | None,
    root: Path,
    counts: SourceCounts | None = None,
    *,
    fresh: bool = False,
) -> Sweep:
    """Run or resume a sweep, on Dataproc if it is given and otherwise on this machine.

    ``counts`` is resampled to each size. Without it, the input in the settings is loaded.
    """
    plan = plan_sweep(settings, dataproc or DataprocSettings())
    plan.refuse_if_too_costly()
    code = [hashlib.sha256(package_zip()).hexdigest(), hash_paths(map(Path, settings.script_paths))]
    with claim_folder(root) as folder:
        site = (
            DataprocSite(settings, dataproc, folder.owner)
            if dataproc
            else LocalSite(settings, folder)
        )
        with site.reserved():
            inputs = prepare_inputs(settings, counts, site.inputs, folder.scratch)
            hashes = [data.data_hash for data in inputs]
            settings_hash = hash_value([settings.model_dump(), site.identity, hashes])
            with folder.run(hash_value([settings_hash, code]), fresh=fresh) as run:
                _log.info("Saving each row to %s", run.file)
                _SweepRunner(settings, site, inputs, run, threading.Event()).run_all(plan.clusters)
    warnings = [*plan.warnings, *site.warnings, *slot_warnings(run.rows)]
    return Sweep(
        run.name, run.file, run.rows, run.resumed_rows, plan, hashes[-1], settings_hash, warnings
    )


@dataclass(frozen=True)
class _SweepRunner:
    settings: CellsSettings
    site: Site
    inputs: Sequence[SweepInput]
    run: Run
    stop: threading.Event

    def run_all(self, clusters: Sequence[PlannedCluster]) -> None:
        # Ctrl-C reaches this thread only, so no request to create or delete is ever cut short.
        with ThreadPoolExecutor(self.site.clusters_at_once) as threads:
            try:
                futures = [threads.submit(self._thread, planned) for planned in clusters]
                for done in as_completed(futures):
                    done.result()
            except BaseException:
                self.stop.set()
                _log.info("Stopping the clusters. The next sweep resumes from the finished rows.")
                raise

    def _thread(self, planned: PlannedCluster) -> None:
        try:
            self._run_cluster(planned)
        except Stopped:
            pass
        except BaseException:
            # Stop now, or this thread would go on to create the next cluster.
            self.stop.set()
            raise

    def _run_cluster(self, planned: PlannedCluster) -> None:
        most_rows = math.inf  # A slow job that failed leaves no duration in its row.
        if self.stop.is_set() or not self._pending_jobs(planned.cores, most_rows):
            return
        _log.info("Starting the %d-core cluster", planned.cores)
        started = time.monotonic()
        try:
            with self.site.cluster(planned, self.run.name, self.stop) as cluster:
                startup_s = round(time.monotonic() - started, 3)
                while pending := self._pending_jobs(planned.cores, most_rows):
                    row = replace(pending[0], startup_s=startup_s)
                    result = self._run_job(cluster, row)
                    self._save(_completed_row(row, result))
                    if result.seconds > self.settings.stop_if_duration_exceeds:
                        most_rows = row.input_row_count
        except NightbenchError as error:
            for row in self._pending_jobs(planned.cores, most_rows):
                self._save(replace(row, error=describe(error)))
        finally:
            if not self.settings.sweep_output:
                discard(self._outputs(planned.cores))

    def _pending_jobs(self, cores: int, most_rows: float) -> list[JobRow]:
        """Return a cluster's remaining jobs, in rounds so that a slow period hits every input."""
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

    def _run_job(self, cluster: SparkCluster, row: JobRow) -> JobResult:
        # An interrupted attempt may have left output, which a user's script would trip over.
        StoragePath.of(row.output_path).remove()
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
        outcome = format_quantity(row.duration, "s") if row.success else row.error
        _log.info("%s: %s", row.name, outcome)


def prepare_inputs(
    settings: CellsSettings, counts: SourceCounts | None, cache: str, scratch: Path
) -> list[SweepInput]:
    """Create and check every input, before the first cluster starts to cost money."""
    if template := settings.input_template:
        return [_given(template, rows, settings) for rows in settings.rows]
    counts = counts or _load(settings, scratch / "counts")
    _clear_stale_inputs(counts, StoragePath.of(cache))
    return [_resampled(counts, rows, cache) for rows in settings.rows]


def _load(settings: CellsSettings, folder: Path) -> SourceCounts:
    folder.mkdir()
    source = load_counts(Step(folder, {}, folder), settings).source
    if source and source.sample:
        _log.info("There is no input in [cells], so this sweeps over generated sample data")
    return SourceCounts.of(Step(folder, {"count_matrices": folder}, folder, source), settings)


def _given(template: str, rows: int, settings: CellsSettings) -> SweepInput:
    location = template.replace(ROWS_PLACEHOLDER, str(rows)).rstrip("/")
    remedy = "Check input_template and rows in [cells]."
    place = StoragePath.of(location)
    if not place.exists():
        raise InputError(f"there is no input of {count(rows, 'row')}", path=location, remedy=remedy)
    # A user's script may read formats that we cannot.
    if not settings.script and (found := count_rows(location, genome=settings.genome)) != rows:
        raise InputError(
            f"this has {count(found, 'row')}, not {rows:,}", path=location, remedy=remedy
        )
    name = location.rpartition("/")[2]
    if ROWS_PLACEHOLDER not in template.rstrip("/").rpartition("/")[2]:
        name = f"{rows}_{name}"
    return SweepInput(rows, location, name, False, place.content_hash())


def _clear_stale_inputs(counts: SourceCounts, cache: StoragePath) -> None:
    source = cache / _SOURCE_FILE
    if not source.exists() or source.read_bytes() != counts.data_hash.encode():
        cache.remove()
        cache.make_folder()
        source.write_bytes(counts.data_hash.encode())


def _resampled(counts: SourceCounts, rows: int, cache: str) -> SweepInput:
    name = f"resampled_{rows}.zarr"
    location = f"{cache}/{name}"
    if not _is_complete(location, rows):
        _log.info("Resampling the counts to %s rows", f"{rows:,}")
        StoragePath.of(location).remove()
        resample(counts.location, location, rows)
    return SweepInput(rows, location, name, True, counts.data_hash)


def _is_complete(location: str, rows: int) -> bool:
    try:
        return count_rows(location) == rows
    except InputError:
        return False


class Report(BaseModel):
    """The report that the recipe's job prints. A user's script prints none."""

    compute_s: FiniteFloat | None = None
    genes_hash: str = ""
    slots: int | None = None
    error: str = ""


def _completed_row(row: JobRow, result: JobResult) -> JobRow:
    if result.state == "timed_out":
        error = f"cancelled at its time limit, after {format_quantity(result.seconds, 's')}"
        return replace(row, timed_out=True, error=error)
    if result.state == "failed":
        return replace(row, error=_explain_failure(result))
    report = _read_report(result.output)
    return replace(
        row,
        success=True,
        duration=round(result.seconds, 6),
        compute_s=report.compute_s,
        genes_hash=report.genes_hash,
        slots=report.slots,
    )


def _read_report(output: str) -> Report:
    _, found, rest = output.rpartition(REPORT_PREFIX)
    try:
        # Spark's own log may go on in the same line.
        return Report.model_validate(json.JSONDecoder().raw_decode(rest)[0]) if found else Report()
    except (ValueError, RecursionError):
        return Report()


def _explain_failure(result: JobResult) -> str:
    """Return the job's own error, or else the cluster's with the last exception in the output."""
    if reported := _read_report(result.output).error:
        return reported[:_ERROR_CHARACTERS]
    printed = [
        line for line in result.output.splitlines() if line and not _SPARK_LOG_LINE.match(line)
    ]
    last_error = (_EXCEPTION_LINE.findall(result.output) or printed)[-1:]
    return "; ".join(part[:_ERROR_CHARACTERS] for part in [result.detail.rstrip("."), *last_error])
