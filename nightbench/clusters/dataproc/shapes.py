"""Chooses the machines and executors of a cluster, and builds the request that creates it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nightbench.errors import InputError
from nightbench.formats.messages import count
from nightbench.settings.dataproc import DataprocSettings, machine_cores

OWNER_LABEL = "nightbench-owner"
IDLE_DELETE_S = 600
SHORTEST_LIFETIME_S = 600
LONGEST_LIFETIME_S = 14 * 24 * 3600

_YARN_MEMORY = "yarn:yarn.nodemanager.resource.memory-mb"
_EXECUTOR_CORES = "spark:spark.executor.cores"
_EXECUTOR_HEAP = "spark:spark.executor.memory"
# Dataproc gives YARN at least this share of a machine.
_YARN_SHARE = 0.8
_APPLICATION_MASTER_MB = 1024
_SMALLEST_HEAP_MB = 512
_SMALLEST_OVERHEAD_MB = 384
# These are the lowest values of any machine series, apart from the smaller machines below.
_MB_PER_CORE = {"highcpu": 920, "highmem": 6656}
_USUAL_MB_PER_CORE = 3840
_SMALLER_MACHINES_MB = {"c4-standard-2": 7168, "c4d-standard-2": 7168}
_CUSTOM_MB = re.compile(r"custom-\d+-(\d+)")
_GENERATION = re.compile(r"[a-z]+(\d+)")


@dataclass(frozen=True)
class Shape:
    master_type: str
    worker_type: str = ""
    workers: int = 0
    """The number of workers. With none, the master does the work."""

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
        disk = {
            "boot_disk_size_gb": settings.disk_gb,
            "boot_disk_type": _boot_disk_type(machine_type),
        }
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


def _boot_disk_type(machine_type: str) -> str:
    """Return a type of disk that this machine can boot from.

    The API's default, pd-standard, suits only the first two generations of machines. From the
    fourth on, such as N4 and C4, they take nothing but Hyperdisk.
    """
    name = machine_type.rpartition("/")[2]
    series = _GENERATION.match(name)
    generation = int(series[1]) if series else 1  # N1's custom types name no series.
    if generation >= 4 or name.endswith("-metal") or name.startswith("a3-ultragpu"):
        return "hyperdisk-balanced"
    return "pd-balanced" if generation == 3 or name.startswith("g2-") else "pd-standard"


def _properties(settings: DataprocSettings, shape: Shape, packages: list[str]) -> dict[str, str]:
    properties = {}
    if not shape.workers:
        properties["dataproc:dataproc.allow.zero.workers"] = "true"
    # Where both name a package, the user's version wins.
    pinned = {_package_name(pin): pin for pin in packages + settings.pip_packages}
    if pinned:
        properties["dataproc:pip.packages"] = ",".join(pinned.values())
        if settings.internal_ip_only:
            properties["dataproc:pypi.repository"] = "google"
    return properties | settings.properties


def _package_name(pin: str) -> str:
    return re.sub(r"[-_.]+", "-", pin.partition("==")[0]).lower()


def executor_properties(
    machine_type: str, machines: int, python_share: float, given: Mapping[str, str]
) -> dict[str, str]:
    """Return the Spark properties that give a job every worker core from its first task on.

    Dataproc's default executors fill each worker's memory exactly, so YARN's application master
    displaces one of them, and dynamic allocation starts each job with two.

    ``python_share`` of an executor's memory stays outside its JVM. ``given`` holds the user's own
    properties.
    """
    cores = machine_cores(machine_type)
    executor_cores = _integer(given, _EXECUTOR_CORES) or cores
    per_machine = max(1, cores // executor_cores)
    properties = {
        _EXECUTOR_CORES: executor_cores,
        "spark:spark.executor.instances": machines * per_machine,
        "spark:spark.dynamicAllocation.enabled": "false",
        "spark:spark.scheduler.minRegisteredResourcesRatio": 1.0,
        "spark:spark.scheduler.maxRegisteredResourcesWaitingTime": "60s",
        # Where YARN counts cores as well as memory, the application master takes one.
        "yarn:yarn.nodemanager.resource.cpu-vcores": cores + 1,
    }
    if _EXECUTOR_HEAP not in given:
        yarn_mb = _integer(given, _YARN_MEMORY) or int(_YARN_SHARE * _memory_mb(machine_type))
        executor_mb = (yarn_mb - _APPLICATION_MASTER_MB) // per_machine
        heap_mb = min(round(executor_mb * (1 - python_share)), executor_mb - _SMALLEST_OVERHEAD_MB)
        heap_mb = max(heap_mb, _SMALLEST_HEAP_MB)
        overhead_mb = max(executor_mb - heap_mb, _SMALLEST_OVERHEAD_MB)
        properties[_EXECUTOR_HEAP] = f"{heap_mb}m"
        properties["spark:spark.executor.memoryOverhead"] = f"{overhead_mb}m"
    return {key: str(value) for key, value in properties.items()}


def _memory_mb(machine_type: str) -> int:
    name = machine_type.rpartition("/")[2]
    if custom := _CUSTOM_MB.search(name):
        return int(custom[1])
    mb_per_core = _MB_PER_CORE.get(name.split("-")[1], _USUAL_MB_PER_CORE)
    return _SMALLER_MACHINES_MB.get(name, machine_cores(name) * mb_per_core)


def _integer(properties: Mapping[str, str], key: str) -> int:
    """Return a property as an integer, or 0 if it is missing or invalid. Dataproc checks it."""
    return int(properties[key]) if properties.get(key, "").isdecimal() else 0
