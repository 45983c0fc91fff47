"""Clusters on Google Cloud Dataproc.

Google's clients take seconds to import, so ``service`` is imported only when it is used.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from nightbench.clusters.spark import SparkCluster
from nightbench.settings.dataproc import DataprocSettings

if TYPE_CHECKING:
    from nightbench.clusters.dataproc.service import CloudStorage


class DataprocClusters(DataprocSettings):
    """The ``[dataproc]`` settings, with the operations that a sweep needs."""

    @classmethod
    def if_enabled(cls, settings: DataprocSettings) -> Self | None:
        return cls(**settings.model_dump()) if settings.enabled else None

    @contextmanager
    def cluster(self, request: dict[str, Any], stop: threading.Event) -> Iterator[SparkCluster]:
        """Yield a running cluster, which is deleted however the block ends."""
        from nightbench.clusters.dataproc.service import Dataproc, DataprocCluster, running_cluster

        service, storage = Dataproc(self), self.storage()
        with running_cluster(service, request, stop):
            yield DataprocCluster(request["cluster_name"], service, storage, stop)

    def delete_leftovers(self, owner: str) -> None:
        from nightbench.clusters.dataproc.service import Dataproc, clear_leftovers

        clear_leftovers(Dataproc(self), owner)

    def storage(self) -> "CloudStorage":
        """Return the client that uploads the jobs' code and reads their logs."""
        from nightbench.clusters.dataproc.service import CloudStorage

        return CloudStorage(self.project)
