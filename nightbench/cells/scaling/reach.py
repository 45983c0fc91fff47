"""Notices a cluster that no longer gets as far as it did.

A sweep may end at its time limits by design. But a cluster's series is its largest finished input,
so a slowdown past a limit would retire that series and begin another, with nothing to compare.
"""

from collections.abc import Sequence
from pathlib import Path

from nightbench.cells.scaling.results import JobRow
from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import read_versioned_json

FORMAT_VERSION = 1


def lost_reach(jobs: Sequence[JobRow], file: Path) -> list[str]:
    """``file`` keeps the most rows that each cluster has finished, under equal settings."""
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
