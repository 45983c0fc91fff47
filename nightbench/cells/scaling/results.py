"""The files that sweeps keep: a row for each job, and the state that a later sweep needs."""

import logging
import secrets
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from nightbench.cells.settings import MAX_ROWS, MAX_WORKER_CORES
from nightbench.errors import InputError
from nightbench.formats.atomic import write_json, write_text
from nightbench.formats.hashing import hash_value
from nightbench.formats.json_files import read_versioned_json, refuse_newer
from nightbench.formats.messages import count
from nightbench.formats.rows import Row
from nightbench.formats.tables import read_table, write_csv
from nightbench.runtime.locks import waited_lock

FORMAT_VERSION = 1
FAILED_DURATION = -1
MAX_RESULT_ROWS = 100_000
SHORTEST_DURATION_S = 1e-6
LONGEST_DURATION_S = 1e9

RUN_FORMAT = "%Y%m%d-%H%M%S"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobRow:
    """One job of a sweep. The fields are the columns of the results file, in order."""

    worker_cores: int
    input_row_count: int
    input_path: str = ""
    output_path: str = ""
    success: bool = False
    duration: float = FAILED_DURATION
    startup_s: float | None = None
    """How long the job's cluster took to become ready. It is no part of the duration."""
    compute_s: float | None = None
    """The part of the duration that the recipe itself took."""
    engine: str = ""
    error: str = ""
    timed_out: bool = False
    resampled: bool = False
    genes_hash: str = ""
    """A hash of the genes that the job chose."""
    repeat: int = 1
    slots: int | None = None
    """How many tasks Spark could run at once. A user's script does not report it."""

    @property
    def failed(self) -> bool:
        """True if the job ended in an error. Reaching the time limit is not one."""
        return not self.success and not self.timed_out

    @property
    def name(self) -> str:
        cores = count(self.worker_cores, "core")
        again = f", repeat {self.repeat}" if self.repeat > 1 else ""
        return f"{self.input_row_count:,} rows on {cores}{again}"


def durations_by_size(jobs: Iterable[JobRow]) -> dict[tuple[int, int], list[float]]:
    """Return the durations of the successful jobs, keyed and sorted by cores and rows."""
    durations: dict[tuple[int, int], list[float]] = {}
    for job in jobs:
        if job.success:
            durations.setdefault((job.worker_cores, job.input_row_count), []).append(job.duration)
    return dict(sorted(durations.items()))


def slot_warnings(jobs: Iterable[JobRow]) -> list[str]:
    fewest: dict[int, int] = {}
    for job in jobs:
        if job.slots is not None and job.slots < fewest.get(job.worker_cores, job.worker_cores):
            fewest[job.worker_cores] = job.slots
    return [
        f"A job on {count(cores, 'core')} had only {count(slots, 'slot')} for its tasks, at least "
        "at times, so it measured a smaller cluster. Check Spark's executor properties."
        for cores, slots in fewest.items()
    ]


_COLUMNS = [field.name for field in fields(JobRow)]
_COLUMN_ALIASES = {
    **dict.fromkeys([*_COLUMNS, "format_version"], ()),
    "worker_cores": ("cores",),
    "input_row_count": ("rows", "cells", "row_count"),
    "duration": ("seconds", "duration_s"),
}
_REQUIRED = ("worker_cores", "input_row_count", "duration")


def write_results(path: Path, rows: Iterable[JobRow]) -> None:
    cells = ([*asdict(row).values(), FORMAT_VERSION] for row in rows)
    write_csv(path, [*_COLUMNS, "format_version"], cells)


def read_results(path: Path) -> list[JobRow]:
    """Read a results file, or any table that has the cores, the rows and the duration."""
    rows: list[JobRow] = []
    for row in read_table(path, _COLUMN_ALIASES, _REQUIRED):
        if len(rows) == MAX_RESULT_ROWS:
            raise InputError(
                f"there are more than {MAX_RESULT_ROWS:,} jobs", path=path, remedy="Use fewer."
            )
        rows.append(_job_row(row))
    return rows


def _job_row(row: Row) -> JobRow:
    if row.has("format_version"):
        refuse_newer(row.integer("format_version"), FORMAT_VERSION, row.file.path, row.place)
    if "success" in row.cells:
        success = row.boolean("success")
    else:
        success = row.number("duration") != FAILED_DURATION
    return JobRow(
        worker_cores=_count(row, "worker_cores", MAX_WORKER_CORES),
        input_row_count=_count(row, "input_row_count", MAX_ROWS),
        input_path=row.text("input_path"),
        output_path=row.text("output_path"),
        success=success,
        duration=_duration(row) if success else FAILED_DURATION,
        startup_s=row.number("startup_s") if row.has("startup_s") else None,
        compute_s=row.number("compute_s") if row.has("compute_s") else None,
        engine=row.text("engine"),
        error=row.text("error"),
        timed_out=row.has("timed_out") and row.boolean("timed_out"),
        resampled=row.has("resampled") and row.boolean("resampled"),
        genes_hash=row.text("genes_hash"),
        repeat=row.integer("repeat") if row.has("repeat") else 1,
        slots=row.integer("slots") if row.has("slots") else None,
    )


def _count(row: Row, column: str, most: int) -> int:
    count = row.integer(column)
    if not 1 <= count <= most:
        raise row.error(f"{column} is {row.text(column)}", f"It must be from 1 to {most:,}.")
    return count


def _duration(row: Row) -> float:
    seconds = row.number("duration")
    if not SHORTEST_DURATION_S <= seconds <= LONGEST_DURATION_S:
        raise row.error(
            f"a job cannot succeed in {row.text('duration')} seconds",
            "Give its duration, or mark it with False under success.",
        )
    return seconds


class _State(BaseModel):
    format_version: int = FORMAT_VERSION
    token: str = Field(default_factory=lambda: secrets.token_hex(8))
    unfinished: dict[str, Annotated[str, Field(pattern=r"^\d{8}-\d{6}$")]] = {}
    """The name of each interrupted sweep, keyed by a hash of its settings, input and code."""


class Run:
    """The rows of one sweep, saved as they arrive from the clusters' threads."""

    def __init__(self, name: str, file: Path, rows: list[JobRow]) -> None:
        self.name = name
        self.file = file
        self.rows = rows
        self.resumed_rows = len(rows)
        self._saving = threading.Lock()

    def add(self, row: JobRow) -> None:
        with self._saving:
            order = attrgetter("worker_cores", "input_row_count", "repeat")
            self.rows = sorted([*self.rows, row], key=order)
            write_results(self.file, self.rows)


@dataclass(frozen=True)
class SweepFolder:
    root: Path
    _state: _State

    @property
    def scratch(self) -> Path:
        """A folder that is empty when a sweep starts, and is deleted when it ends."""
        return self.root / "scratch"

    @property
    def owner(self) -> str:
        """The label of this folder's clusters and files in the cloud. A copy gets another label."""
        return "nb-" + hash_value([self._state.token, str(self.root.resolve())])

    @contextmanager
    def run(self, key: str, *, fresh: bool) -> Iterator[Run]:
        """Resume the sweep of this key, or begin one. It is finished if the block succeeds."""
        name = None if fresh else self._state.unfinished.get(key)
        if name and self._results(name).exists():
            # A failed job is tried again, since its cause may be fixed. A timed-out one is not.
            rows = read_results(self._results(name))
            rows = [row for row in rows if row.success or row.timed_out]
            _log.info("Resuming sweep %s; finished jobs: %d", name, len(rows))
        else:
            name, rows = self._new_name(), []
        write_results(self._results(name), rows)
        self._state.unfinished[key] = name
        self.save()
        yield Run(name, self._results(name), rows)
        del self._state.unfinished[key]
        self.save()

    def save(self) -> None:
        write_text(self.root / "state.json", self._state.model_dump_json(indent=2))

    def _results(self, name: str) -> Path:
        return self.root / f"results-{name}.csv"

    def _new_name(self) -> str:
        start = datetime.now(UTC)
        while self._results(f"{start:{RUN_FORMAT}}").exists():
            start += timedelta(seconds=1)
        return f"{start:{RUN_FORMAT}}"


@contextmanager
def claim_folder(root: Path) -> Iterator[SweepFolder]:
    """Lock the folder for one sweep, so any cluster with its label is a killed sweep's leftover."""
    root.mkdir(parents=True, exist_ok=True)
    with waited_lock(root / "lock", f"the sweep that is running in {root}"):
        folder = SweepFolder(root, _read_state(root / "state.json"))
        folder.save()
        shutil.rmtree(folder.scratch, ignore_errors=True)
        folder.scratch.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder.scratch, ignore_errors=True)


def _read_state(file: Path) -> _State:
    if not file.exists():
        return _State()
    content = read_versioned_json(file, FORMAT_VERSION)
    try:
        return _State.model_validate(content)
    except ValidationError:
        raise InputError(
            "this file is damaged", path=file, remedy="Delete it; the results files stay."
        ) from None


def clusters_falling_short(jobs: Sequence[JobRow], file: Path) -> list[str]:
    """Return a message for each cluster that stopped short of an input that it used to finish.

    A cluster's series is its largest finished input. A slowdown past a time limit would therefore
    start a new series, and go unnoticed. ``file`` keeps each cluster's largest input so far.
    """
    earlier = read_versioned_json(file, FORMAT_VERSION)["rows"] if file.exists() else {}
    most = {int(cores): rows for cores, rows in earlier.items()}
    lost = []
    for cores in sorted({job.worker_cores for job in jobs}):
        own = [job for job in jobs if job.worker_cores == cores]
        reached = max((job.input_row_count for job in own if job.success), default=0)
        most[cores] = max(most.get(cores, 0), reached)
        if reached == most[cores] or any(job.failed for job in own):
            continue
        last = max(own, key=lambda job: job.input_row_count)
        cause, limit = (
            (last.error, "job_time_limit")
            if last.timed_out
            else ("took too long to go on", "stop_if_duration_exceeds")
        )
        lost.append(
            f"{last.name}: {cause}, though this cluster used to finish {most[cores]:,} rows. "
            f"Find what got slower, or raise cells.{limit}."
        )
    write_json(file, {"format_version": FORMAT_VERSION, "rows": most})
    return lost
