"""Runs the smoke test, which reads a sample of a dataset as training would, and writes its report.

A compute node runs it as ``python -m nightbench.graphs.smoke FOLDER``.
"""

import os
import platform
import sys
import time
import traceback
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from nightbench.errors import describe
from nightbench.formats.atomic import write_json, write_text
from nightbench.graphs.counters import snapshot
from nightbench.graphs.settings import SmokeOptions
from nightbench.redaction import redact
from nightbench.runtime.locks import measurement_lock
from nightbench.runtime.machine import Machine, this_machine

REPORT_VERSION = 1
_SLURM_VARIABLES = ("JOB_ID", "ARRAY_JOB_ID", "ARRAY_TASK_ID", "CPUS_PER_TASK")

PURPOSE = "the smoke test of a compact dataset"
REQUEST = "request.json"
REPORT = "smoke_report.json"
MACHINE = "machine.json"


def default_report(compact: Path) -> Path:
    """Return the report's path: in the dataset if that is writable, else in the current folder."""
    name = f"smoke_report_{os.environ.get('SLURM_JOB_ID') or os.getpid()}.json"
    return compact / name if compact.is_dir() and os.access(compact, os.W_OK) else Path(name)


@dataclass(frozen=True)
class SmokeRun:
    report: dict[str, Any]
    machine: Machine | None = None
    """The machine that ran the test, if it was not this one."""
    other_cpu_share: float | None = None
    slurm: dict[str, str] = field(default_factory=dict)
    """The job, its node, and its accounting where the cluster keeps any."""


def run_smoke_test(compact: Path, path: Path, options: SmokeOptions) -> dict[str, Any]:
    """Run the test, and write and return its report. A failure is reported, and not raised."""
    started = time.monotonic()
    places = {"compact": str(compact.absolute()), "report": str(path.absolute())}
    report: dict[str, Any] = {
        "format_version": REPORT_VERSION,
        "status": "passed",
        **places,
        "config": places | options.model_dump(),
        "started_utc_epoch_s": time.time(),
        "environment": _environment(),
    }
    try:
        from nightbench.graphs.probes import probe_dataset

        # Torch is loaded by now, so any later growth comes from the dataset.
        report["resources_at_start"] = snapshot()
        probe_dataset(compact, options, report)
    except (Exception, KeyboardInterrupt) as error:
        report["status"] = "failed"
        report["error"] = redact(_message(error))
        report["traceback"] = redact(traceback.format_exc())
    report["resources_at_end"] = snapshot()
    report["completed_utc_epoch_s"] = time.time()
    report["elapsed_s"] = time.monotonic() - started
    write_json(path, report)
    return report


def summary(report: dict[str, Any]) -> dict[str, Any]:
    dataset, resources = report.get("dataset", {}), report["resources_at_end"]
    return {
        "status": report["status"],
        "report": report["report"],
        "num_graphs": dataset.get("num_graphs"),
        "num_shards": dataset.get("num_shards"),
        "elapsed_s": report["elapsed_s"],
        "rss_mib": resources["rss_mib"],
        "hwm_mib": resources["hwm_mib"],
    }


def _message(error: BaseException) -> str:
    message = describe(error)
    # Torch raises a worker's error again, with the worker's whole traceback as its message.
    return message.strip().splitlines()[-1] if "Original Traceback" in message else message


def _environment() -> dict[str, Any]:
    return {
        "hostname": platform.node(),
        "pid": os.getpid(),
        "python": platform.python_version(),
        "torch": version("torch"),
        "torch_geometric": version("torch-geometric"),
        **{f"slurm_{name.lower()}": os.environ.get(f"SLURM_{name}") for name in _SLURM_VARIABLES},
    }


class Request(BaseModel):
    compact: Path
    options: dict[str, bool | int | float]
    """The options that the settings give. The node chooses its own number of threads."""


def run_job(folder: Path) -> None:
    request = Request.model_validate_json((folder / REQUEST).read_bytes())
    with measurement_lock(PURPOSE):
        run_smoke_test(
            request.compact, folder / REPORT, SmokeOptions.model_validate(request.options)
        )
    write_text(folder / MACHINE, this_machine().model_dump_json())


if __name__ == "__main__":
    run_job(Path(sys.argv[1]))
