"""Plans a sweep's clusters and the most that they could cost, without starting anything."""

import re
from dataclasses import dataclass
from pathlib import Path

from nightbench.cells.settings import SweepSettings
from nightbench.clusters.dataproc.shapes import (
    LONGEST_LIFETIME_S,
    SHORTEST_LIFETIME_S,
    Shape,
    choose_shape,
)
from nightbench.cores import usable_cores
from nightbench.errors import InputError
from nightbench.figures import Cell, Table
from nightbench.settings.dataproc import DataprocSettings

# This allows for submitting a job, noticing its end and reading its log.
_SLACK_PER_JOB_S = 120
_OLDEST_IMAGE = (2, 2)


@dataclass(frozen=True)
class PlannedCluster:
    cores: int
    shape: Shape | None
    """The cluster's machines on Dataproc, or None for a cluster on this machine."""
    lifetime_s: float
    """The longest that the cluster can be needed. Dataproc deletes it then, even if we crash."""

    @property
    def machines(self) -> str:
        return str(self.shape or "this machine")

    @property
    def core_hours(self) -> float:
        return (self.shape.billed_cores if self.shape else self.cores) * self.lifetime_s / 3600


@dataclass(frozen=True)
class Plan:
    clusters: list[PlannedCluster]
    rows: list[int]
    max_core_hours: float | None
    """The limit on the cost, or None for a sweep on this machine."""
    warnings: list[str]

    @property
    def core_hours(self) -> float:
        return sum(cluster.core_hours for cluster in self.clusters)

    def refuse_if_too_costly(self) -> None:
        if self.max_core_hours is not None and self.core_hours > self.max_core_hours:
            raise InputError(
                f"this sweep could use {self.core_hours:,.1f} core-hours, which is more than "
                f"{self.max_core_hours:,g}",
                place="dataproc.max_core_hours",
                remedy="Raise that, or lower worker_cores, job_time_limit or sweep_repeats.",
            )

    def table(self) -> Table:
        records: list[dict[str, Cell]] = [
            {
                "worker cores": cluster.cores,
                "machines": cluster.machines,
                "most hours": cluster.lifetime_s / 3600,
                "most core-hours": cluster.core_hours,
            }
            for cluster in self.clusters
        ]
        sizes = ", ".join(map(str, self.rows))
        return Table.from_records(f"Each cluster runs inputs of {sizes} rows", records)


def plan_sweep(settings: SweepSettings, dataproc: DataprocSettings) -> Plan:
    _check_locations(settings, on_dataproc=dataproc.enabled)
    # Only a cluster's last input can take longer than the stop rule allows.
    earlier_job_s = min(settings.stop_if_duration_exceeds, settings.job_time_limit)
    repeats = settings.sweep_repeats
    jobs_s = repeats * ((len(settings.rows) - 1) * earlier_job_s + settings.job_time_limit)
    if not dataproc.enabled:
        return _plan_here(settings, jobs_s)
    _check_image(settings, dataproc)
    slack_s = repeats * len(settings.rows) * _SLACK_PER_JOB_S
    lifetime_s = dataproc.start_time_limit + jobs_s + slack_s
    if lifetime_s > LONGEST_LIFETIME_S:
        raise InputError(
            "a cluster could be needed for more than the 14 days that Dataproc allows",
            place="cells.job_time_limit",
            remedy="Lower it, stop_if_duration_exceeds or sweep_repeats.",
        )
    clusters = [
        PlannedCluster(cores, choose_shape(cores, dataproc), max(lifetime_s, SHORTEST_LIFETIME_S))
        for cores in settings.worker_cores
    ]
    return Plan(clusters, settings.rows, dataproc.max_core_hours, [])


def _plan_here(settings: SweepSettings, jobs_s: float) -> Plan:
    here = usable_cores()
    fitting = [cores for cores in settings.worker_cores if cores <= here]
    too_large = ", ".join(str(cores) for cores in settings.worker_cores if cores > here)
    problem = f"this machine can use {here} of its cores, so it has no cluster of {too_large}"
    if not fitting:
        raise InputError(
            problem, place="cells.worker_cores", remedy="Ask for fewer, or set up [dataproc]."
        )
    clusters = [PlannedCluster(cores, None, jobs_s) for cores in fitting]
    return Plan(clusters, settings.rows, None, [f"Left out: {problem}."] if too_large else [])


def _check_image(settings: SweepSettings, dataproc: DataprocSettings) -> None:
    version = re.match(r"(\d+)\.(\d+)", dataproc.image)
    if version and not settings.script and tuple(map(int, version.groups())) < _OLDEST_IMAGE:
        raise InputError(
            f"the recipe needs Python 3.11, and image {dataproc.image} has an older one",
            place="dataproc.image",
            remedy="Use 2.2 or later.",
        )


def _check_locations(settings: SweepSettings, *, on_dataproc: bool) -> None:
    if settings.script_files and not settings.script:
        raise InputError(
            "there is no script to import them", place="cells.script_files", remedy="Set script."
        )
    if settings.script and not settings.script.endswith(".py"):
        raise InputError("Spark needs a .py file", path=settings.script, remedy="Rename it.")
    files = settings.script_paths
    for file in files:
        if "://" in file or not Path(file).is_file():
            remedy = "Check script and script_files in [cells]."
            raise InputError("there is no such file on this machine", path=file, remedy=remedy)
    if len({Path(file).name for file in files}) < len(files):
        raise InputError(
            "two files have one name, and Spark puts them in one folder",
            place="cells.script_files",
            remedy="Rename one, or pack them in a .zip.",
        )
    for key in ("input_template", "sweep_output"):
        location = getattr(settings, key)
        if on_dataproc and location and not location.startswith("gs://"):
            raise InputError(
                f"Dataproc's machines cannot reach {location}",
                place=f"cells.{key}",
                remedy="Use a gs:// URL, or leave the setting out.",
            )
