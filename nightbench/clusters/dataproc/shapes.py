"""Which machines make a cluster of a given size, and the request that creates it."""

import math
import re
from dataclasses import dataclass
from typing import Any

from nightbench.clusters.dataproc.executors import executor_properties
from nightbench.errors import InputError
from nightbench.formats.messages import count
from nightbench.settings.dataproc import DataprocSettings, machine_cores

OWNER_LABEL = "nightbench-owner"
IDLE_DELETE_S = 600
SHORTEST_LIFETIME_S = 600
LONGEST_LIFETIME_S = 14 * 24 * 3600


@dataclass(frozen=True)
class Shape:
    master_type: str
    worker_type: str = ""
    workers: int = 0
    """Without workers, the master does the work."""

    @property
    def worker_cores(self) -> int:
        if self.workers:
            return self.workers * machine_cores(self.worker_type)
        return machine_cores(self.master_type)

    @property
    def billed_cores(self) -> int:
        return self.worker_cores + (machine_cores(self.master_type) if self.workers else 0)

    def __str__(self) -> str:
        if self.workers:
            return f"{self.workers} x {self.worker_type}, master {self.master_type}"
        return f"single node {self.master_type}"


def choose_shape(cores: int, settings: DataprocSettings) -> Shape:
    types = sorted(settings.worker_machine_types, key=machine_cores, reverse=True)
    for machine_type in types:
        workers, left_over = divmod(cores, machine_cores(machine_type))
        if workers >= 2 and not left_over:
            return Shape(settings.master_machine_type, machine_type, workers)
    for machine_type in types:
        if machine_cores(machine_type) == cores:
            return Shape(machine_type)
    raise InputError(
        f"no Dataproc cluster of {', '.join(reversed(types))} has exactly "
        + count(cores, "worker core"),
        place="cells.worker_cores",
        remedy=f"Use multiples of {machine_cores(types[-1])}, or other worker_machine_types.",
    )


def cluster_request(
    settings: DataprocSettings,
    shape: Shape,
    *,
    name: str,
    owner: str,
    lifetime_s: float,
    pip_packages: list[str],
    python_share: float,
) -> dict[str, Any]:
    def machines(count: int, machine_type: str) -> dict[str, Any]:
        disk = {"boot_disk_size_gb": settings.disk_gb}
        return {"num_instances": count, "machine_type_uri": machine_type, "disk_config": disk}

    executors = executor_properties(
        shape.worker_type or shape.master_type,
        shape.workers or 1,
        python_share,
        settings.properties,
    )
    config = {
        "config_bucket": settings.bucket,
        "gce_cluster_config": {
            "zone_uri": settings.zone,
            "network_uri": settings.network,
            "subnetwork_uri": settings.subnetwork,
            "internal_ip_only": settings.internal_ip_only,
            "service_account": settings.service_account,
        },
        "master_config": machines(1, shape.master_type),
        "software_config": {
            "image_version": settings.image,
            "properties": executors | _properties(settings, shape, pip_packages),
        },
        "lifecycle_config": {
            "idle_delete_ttl": {"seconds": IDLE_DELETE_S},
            "auto_delete_ttl": {"seconds": math.ceil(lifetime_s)},
        },
    }
    if shape.workers:
        config["worker_config"] = machines(shape.workers, shape.worker_type)
    return {
        "project_id": settings.project,
        "cluster_name": name,
        "labels": {OWNER_LABEL: owner},
        "config": config,
    }


def _properties(settings: DataprocSettings, shape: Shape, packages: list[str]) -> dict[str, str]:
    properties = {}
    if not shape.workers:
        properties["dataproc:dataproc.allow.zero.workers"] = "true"
    # Where both name a package, the team's version wins.
    pinned = {_package_name(each): each for each in packages + settings.pip_packages}
    if pinned:
        properties["dataproc:pip.packages"] = ",".join(pinned.values())
        if settings.internal_ip_only:
            properties["dataproc:pypi.repository"] = "google"
    return properties | settings.properties


def _package_name(pin: str) -> str:
    return re.sub(r"[-_.]+", "-", pin.partition("==")[0]).lower()
