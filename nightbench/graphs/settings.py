"""The ``[graphs]`` table of the settings, and the options of the build and the smoke test."""

import os

from pydantic import Field

from nightbench.cores import usable_cores
from nightbench.settings.section import Location, Section

DEFAULT_METHOD = "unspecified"
GRAPHS_PER_SHARD = 4096
MAX_CACHED_SHARDS = 2
_MAX_DEFAULT_THREADS = 4


class Pocket(Section):
    """The options that decide which atoms and edges of a docking system go into a graph."""

    edge_cutoff: float = Field(default=5.0, gt=0, le=20)
    """The longest edge, in angstroms."""
    pocket_radius: float = Field(default=8.0, gt=0, allow_inf_nan=False)
    """How far from any docked pose the pocket reaches, in angstroms."""
    max_pocket_atoms: int = Field(default=950, ge=1)
    """The most atoms in a pocket. The nearest ones are kept."""


class BuildOptions(Pocket):
    """The options of ``nightbench graphs build``."""

    workers: int | None = Field(default=None, ge=1)
    """How many processes build the dataset. Default: up to the number of cores."""
    method: str = DEFAULT_METHOD
    """Your label for the docking method."""
    skip_bad: bool = False
    """List the systems that cannot be read in the manifest, and go on without them."""
    graphs_per_shard: int | None = Field(default=None, ge=1)
    """A shard ends with the system that reaches this count. Default: 4,096, or in the nightly
    run a quarter of a smaller dataset."""

    @property
    def pocket(self) -> Pocket:
        return Pocket(**self.model_dump(include=set(Pocket.model_fields)))


class _ReadOptions(Section):
    max_shards: int = Field(default=0, ge=0)
    """How many shards the smoke test visits, evenly spaced. 0 is all."""
    batch_size: int = Field(default=4, ge=1)
    """The number of graphs in each of the smoke test's batches."""
    num_workers: int = Field(default=2, ge=0)
    """The number of worker processes in the smoke test's loader."""
    worker_timeout_s: float = Field(default=180.0, ge=0, allow_inf_nan=False)
    """The longest wait for a batch. 0 is no limit."""
    max_batches: int = Field(default=8, ge=1)
    """How many batches the smoke test reads through the workers."""
    max_cached_shards: int = Field(default=MAX_CACHED_SHARDS, ge=1)
    """How many shards each process of the smoke test keeps mapped."""
    strict: bool = True
    """Check each graph's invariants when the smoke test reads it."""


def default_torch_threads() -> int:
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    if granted.isdecimal() and int(granted):
        return min(_MAX_DEFAULT_THREADS, int(granted))
    return min(_MAX_DEFAULT_THREADS, usable_cores())


class SmokeOptions(_ReadOptions):
    """The options of ``nightbench graphs smoke``."""

    num_random: int = Field(default=16, ge=1)
    """How many graphs are read at random."""
    repeat_count: int = Field(default=3, ge=1)
    """How often one and the same graph is read."""
    seed: int = 0
    """Chooses the random graphs."""
    torch_threads: int = Field(default_factory=default_torch_threads, ge=1)
    """Default: $SLURM_CPUS_PER_TASK or the cores, at most 4."""


class GraphsSettings(_ReadOptions, BuildOptions):
    """The docking systems of the graphs workload."""

    systems: Location | None = None
    """A folder with one folder for each system, or .pt files. Default: generated sample data."""
    labels: Location | None = None
    """A table with a row for each system_id, or for each pose. Its columns become fields."""
    num_random: int = Field(default=128, ge=1)
    """How many graphs the smoke test reads at random."""
