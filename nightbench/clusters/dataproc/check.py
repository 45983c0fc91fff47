"""Checks whether Dataproc can be used, at no cost."""

from nightbench.clusters.dataproc.service import CloudStorage, Dataproc
from nightbench.clusters.dataproc.shapes import OWNER_LABEL
from nightbench.settings.dataproc import DataprocSettings


def check_dataproc(settings: DataprocSettings) -> str:
    """Return a line on what read-only requests found, or raise an error with a remedy."""
    clusters = Dataproc(settings, retry_for_s=0).list_clusters()
    CloudStorage(settings.project).check_access(settings.bucket)
    ours = [cluster.cluster_name for cluster in clusters if OWNER_LABEL in cluster.labels]
    return (
        f"project {settings.project} answers in {settings.location}, "
        f"and gs://{settings.bucket} can be read; "
        + (f"Nightbench clusters: {', '.join(ours)}" if ours else "no Nightbench cluster is up")
    )
