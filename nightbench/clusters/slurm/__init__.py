"""SLURM through its own commands, on this machine or on a login node."""

from nightbench.clusters.slurm.client import check_slurm

__all__ = ["check_slurm"]
