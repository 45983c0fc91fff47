"""The results file of a sweep: one row for each job."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from nightbench.cells.scaling.settings import MAX_ROWS, MAX_WORKER_CORES
from nightbench.errors import InputError
from nightbench.formats.json_files import refuse_newer
from nightbench.formats.messages import count
from nightbench.formats.rows import Row
from nightbench.formats.tables import read_table, write_csv

FORMAT_VERSION = 1
FAILED_DURATION = -1
MAX_RESULT_ROWS = 100_000
SHORTEST_DURATION_S = 1e-6
LONGEST_DURATION_S = 1e9


@dataclass(frozen=True)
class JobRow:
    """The fields are the file's columns, in order."""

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
    """Equal for jobs that chose the same genes."""
    repeat: int = 1
    slots: int | None = None
    """How many tasks Spark could run at once. A team's script does not say."""

    @property
    def failed(self) -> bool:
        """Its time limit is a planned end."""
        return not self.success and not self.timed_out

    @property
    def name(self) -> str:
        cores = count(self.worker_cores, "core")
        again = f", repeat {self.repeat}" if self.repeat > 1 else ""
        return f"{self.input_row_count:,} rows on {cores}{again}"


def durations_by_size(jobs: Iterable[JobRow]) -> dict[tuple[int, int], list[float]]:
    """Of the jobs that succeeded, by cores and rows, in rising order."""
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
_SPELLINGS = {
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
    """Also reads a table from elsewhere that has the cores, the rows and the duration."""
    rows: list[JobRow] = []
    for row in read_table(path, _SPELLINGS, _REQUIRED):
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
