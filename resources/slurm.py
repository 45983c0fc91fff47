"""A SLURM cluster."""

from dagster_nightbench.resources.section import Resource
from nightbench.clusters.slurm.service import Slurm


class SlurmResource(Resource, Slurm):
    """Submits jobs and waits for them. Unless it is enabled, the work runs on this machine."""

    def cluster(self) -> Slurm | None:
        return self.backend(Slurm) if self.enabled else None
