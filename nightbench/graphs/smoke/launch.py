"""Starts the smoke test's process for an asset, and collects what it wrote."""

import os
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from nightbench.clusters.slurm.service import Slurm
from nightbench.formats.atomic import write_text
from nightbench.formats.json_files import read_own_json
from nightbench.graphs.smoke import job
from nightbench.graphs.smoke.options import SmokeOptions
from nightbench.graphs.smoke.report import run_smoke_test
from nightbench.measure import take_sample
from nightbench.runtime.locks import measurement_lock
from nightbench.runtime.machine import Machine
from nightbench.runtime.worker import run_in_child


@dataclass(frozen=True)
class SmokeRun:
    report: dict[str, Any]
    machine: Machine | None = None
    """Set if the test ran elsewhere."""
    other_cpu_share: float | None = None
    slurm: dict[str, str] = field(default_factory=dict)
    """The job, its node, and its accounting where the cluster keeps any."""


def run_here(request: job.Request, folder: Path) -> SmokeRun:
    options = SmokeOptions.model_validate(request.options)
    test = partial(run_smoke_test, request.compact, folder / job.REPORT, options)
    with measurement_lock(job.PURPOSE):
        report, sample = take_sample(partial(run_in_child, test))
    return SmokeRun(report, other_cpu_share=sample.other_cpu_share)


def run_on_cluster(request: job.Request, slurm: Slurm, state: Path) -> SmokeRun:
    """The node takes its own measurement lock. Ours stays free while the job waits and runs."""
    with slurm.job_folder(state) as folder:
        if slurm.work_dir:  # Then the nodes may not see the home folder.
            shutil.copytree(request.compact, folder / "dataset", copy_function=_link_or_copy)
            request = request.model_copy(update={"compact": folder / "dataset"})
        write_text(folder / job.REQUEST, request.model_dump_json())
        command = slurm.module_command(job.__name__, str(folder))
        run = slurm.run(command, folder, name="graphs-smoke")
        run.raise_for_failure("the smoke test")
        for name in (job.REPORT, job.MACHINE):
            slurm.wait_for_file(folder / name)
        return SmokeRun(
            report=read_own_json(folder / job.REPORT),
            machine=Machine.model_validate(read_own_json(folder / job.MACHINE)),
            slurm={"job_id": run.job_id, "node": run.node, **run.accounting},
        )


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)
