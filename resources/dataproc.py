"""Google Cloud Dataproc."""

from typing import TYPE_CHECKING, Any

from dagster_nightbench.resources.section import Resource
from nightbench.clusters.dataproc import DataprocClusters

if TYPE_CHECKING:
    from nightbench.clusters.dataproc.service import CloudStorage


class DataprocResource(Resource, DataprocClusters):
    """Gives clusters. Once it is enabled, the scaling sweep runs there and costs money."""

    def storage(self) -> "CloudStorage":
        from nightbench.clusters.dataproc.service import CloudStorage

        return CloudStorage(self.project, _open_cloud_storage)


def _open_cloud_storage(project: str) -> Any:
    from dagster_gcp.gcs import GCSResource  # It loads Google's clients, which takes seconds.

    return GCSResource(project=project).get_client()
