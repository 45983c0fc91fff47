"""Holds what the command line and Dagster's process share: job names, requests and events."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic import BaseModel

CODE_LOCATION = "nightbench"
HISTORY_GROUP = "history"
NIGHTLY_JOB = "nightly_benchmarks"
GATE_JOB = "ci_gate"
CHECKS_STEP = "regression_checks"
EVENTS_VARIABLE = "_NIGHTBENCH_EVENTS"


def workload_job(workload: str) -> str:
    return f"{workload}_benchmark"


class RunRequest(BaseModel):
    job: str | None
    """This is None if several workloads are asked for, since no one job holds them."""
    groups: list[str] = []
    assets: dict[str, dict[str, Any]] = {}
    """The config of each asset. Given assets or groups, only those and the history's assets run."""


class Event(NamedTuple):
    run_id: str | None
    """This is None for an error in building the definitions, before any run."""
    asset: str
    level: int
    message: str


def announce(run_id: str | None, asset: str, level: int, message: str) -> None:
    """Send a progress message to the command that started this run, if one did."""
    if path := os.environ.get(EVENTS_VARIABLE):
        # Progress that cannot be shown is no reason to fail the work.
        with suppress(OSError), Path(path).open("a") as file:
            file.write(json.dumps(Event(run_id, asset, level, message)) + "\n")


def read_new_events(file: BinaryIO) -> Iterator[Event]:
    """Yield the events that were announced since the last call."""
    while (line := file.readline()).endswith(b"\n"):
        with suppress(ValueError):  # A full disk cut the line short.
            yield Event(*json.loads(line))
    file.seek(-len(line), os.SEEK_CUR)
