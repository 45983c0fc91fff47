"""The ``[dataproc]`` table."""

import re
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from nightbench.settings.section import Section

MAX_CLUSTERS_AT_ONCE = 10
_ZONE = re.compile(r"([a-z]+-[a-z]+\d+)-[a-z]")
_REGION = re.compile(r"[a-z]+-[a-z]+\d+")
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]")
_PROJECT = re.compile(r"[a-z0-9][a-z0-9.:-]*")
_MACHINE_CORES = re.compile(r"-([1-9]\d*)(?:-|$)")


class DataprocSettings(Section):
    enabled: bool = False
    """True once the settings file has this table, unless it says otherwise."""
    project: str = ""
    """The id of the Google Cloud project that pays."""
    region: str = ""
    """The region, such as us-central1. Dataproc then picks a zone."""
    zone: str = ""
    """The zone, such as us-central1-a. It implies the region."""
    bucket: str = ""
    """The Cloud Storage bucket for code, inputs, outputs and the jobs' logs."""
    image: str = "2.3-debian12"
    """The Dataproc image version: 2.2 or later."""
    master_machine_type: str = "n2-standard-4"
    """The master of a cluster that has workers."""
    worker_machine_types: Annotated[list[str], Field(min_length=1)] = [
        "n2-standard-2",
        "n2-standard-4",
        "n2-standard-8",
        "n2-standard-16",
    ]
    """Each cluster takes the largest of these that gives it two workers or more."""
    disk_gb: Annotated[int, Field(ge=30, le=65536)] = 100
    """The size of each machine's boot disk. Its type follows from the machine's series."""
    network: str = ""
    """The VPC network. Without it or a subnetwork, the project's default network is used."""
    subnetwork: str = ""
    """The subnetwork, in place of a network."""
    internal_ip_only: bool = True
    """Machines get no public address. The subnetwork then needs Private Google Access."""
    service_account: str = ""
    """The account that the machines act as. Without it, Compute Engine's default."""
    pip_packages: list[str] = []
    """Further packages for every machine, each as name==version."""
    properties: dict[str, str] = {}
    """Cluster properties, such as "spark:spark.executor.memory". They override ours."""
    max_core_hours: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 100.0
    """A sweep that could use more than this is refused."""
    clusters_at_once: Annotated[int, Field(ge=1, le=MAX_CLUSTERS_AT_ONCE)] = MAX_CLUSTERS_AT_ONCE
    """How many clusters may exist at once. Lower it to fit the project's quota."""
    start_time_limit: Annotated[float, Field(gt=0, le=24 * 3600)] = 1200.0
    """A cluster that is not running after this many seconds is given up."""
    poll_interval: Annotated[float, Field(gt=0, le=60)] = 5.0
    """The seconds between two requests for the state of a cluster or a job."""
    endpoint: str = ""
    """The API's address, if not the region's own. No credentials are sent to an http:// one."""

    @property
    def location(self) -> str:
        """The region, whichever way it was given."""
        return self.region or self.zone.rpartition("-")[0]

    @field_validator("bucket")
    @classmethod
    def _bucket_is_a_name(cls, bucket: str) -> str:
        name = bucket.removeprefix("gs://").rstrip("/")
        if bucket and not _BUCKET.fullmatch(name):
            raise ValueError("it must be the name of a bucket, in lower case and with no folder")
        return name

    @field_validator("master_machine_type", "worker_machine_types")
    @classmethod
    def _machines_name_their_cores(cls, types: str | list[str]) -> str | list[str]:
        for machine_type in [types] if isinstance(types, str) else types:
            if machine_cores(machine_type) < 2:
                raise ValueError(f"Dataproc needs machines of 2 cores or more, not {machine_type}")
        return types

    @field_validator("pip_packages")
    @classmethod
    def _packages_are_pinned(cls, packages: list[str]) -> list[str]:
        for package in packages:
            if not re.fullmatch(r"[\w.-]+==[\w.+!-]+", package):
                raise ValueError(f"Dataproc takes a package as name==version, not as {package}")
        return packages

    @model_validator(mode="after")
    def _says_where_to_run(self) -> Self:
        if not self.enabled:
            return self
        needed = {"project": self.project, "region or zone": self.region or self.zone}
        for name, value in {**needed, "bucket": self.bucket}.items():
            if not value:
                raise ValueError(f"Dataproc needs a {name}")
        if not _PROJECT.fullmatch(self.project):
            raise ValueError("project must be the project's id, such as my-lab-123, not its name")
        if self.zone and not _ZONE.fullmatch(self.zone):
            raise ValueError(f"a zone reads like us-central1-a, not like {self.zone}")
        if not _REGION.fullmatch(self.location):
            raise ValueError(f"a region reads like us-central1, not like {self.region}")
        if self.zone and not self.zone.startswith(f"{self.location}-"):
            raise ValueError(f"the zone {self.zone} is not in the region {self.region}")
        if self.network and self.subnetwork:
            raise ValueError("give a network or a subnetwork, not both")
        return self


def machine_cores(machine_type: str) -> int:
    """Return the cores in a machine type's name, such as 8 for ``n2-custom-8-32768``."""
    found = _MACHINE_CORES.search(machine_type.rpartition("/")[2])
    if not found:
        raise ValueError(f"{machine_type} does not name its cores, as n2-standard-8 does")
    return int(found[1])
