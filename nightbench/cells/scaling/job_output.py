"""Turns the end of a job, and what its driver printed, into its row."""

import json
import re
from dataclasses import replace

from pydantic import BaseModel, FiniteFloat

from nightbench.cells.scaling.job import REPORT_PREFIX
from nightbench.cells.scaling.results import JobRow
from nightbench.clusters.spark_jobs import JobEnd
from nightbench.formats.units import format_quantity

_ERROR_CHARACTERS = 1000
_EXCEPTION_LINE = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)
_SPARK_LOG_LINE = re.compile(r"\d\d/\d\d/\d\d \d\d:\d\d:\d\d (?:INFO|WARN) ")


class Report(BaseModel):
    """What the recipe's job says of itself. A team's script says none of it."""

    compute_s: FiniteFloat | None = None
    genes_hash: str = ""
    slots: int | None = None
    error: str = ""


def completed(row: JobRow, end: JobEnd) -> JobRow:
    if end.state == "timed_out":
        error = f"cancelled at its time limit, after {format_quantity(end.seconds, 's')}"
        return replace(row, timed_out=True, error=error)
    if end.state == "failed":
        return replace(row, error=_explain_failure(end))
    report = _read_report(end.output)
    return replace(
        row,
        success=True,
        duration=round(end.seconds, 6),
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


def _explain_failure(end: JobEnd) -> str:
    """The job's own report, else the cluster's word with the most telling line of the output."""
    if reported := _read_report(end.output).error:
        return reported[:_ERROR_CHARACTERS]
    printed = [line for line in end.output.splitlines() if line and not _SPARK_LOG_LINE.match(line)]
    telling = (_EXCEPTION_LINE.findall(end.output) or printed)[-1:]
    return "; ".join(part[:_ERROR_CHARACTERS] for part in [end.detail.rstrip("."), *telling])
