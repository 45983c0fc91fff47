"""Checks whether Dataproc can be used, at no cost."""

from nightbench.clusters.dataproc.service import check_dataproc

__all__ = ["check_dataproc"]
