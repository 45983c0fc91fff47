"""The declaration of the trials workload, and its ``[trials]`` table."""

from pydantic import Field

from nightbench.settings.section import Location, Section
from nightbench.trials.experiment import DEFAULT_SEED, MAX_SHARDS
from nightbench.workloads import Workload

DEFAULT_RETRIES = 2


class TrialsSettings(Section):
    """The experiment of the trials workload."""

    experiment: str | None = None
    """A built-in experiment, or the team's own as module:object. Default: a small sample."""
    folder: Location = Field(default=".", validate_default=True)
    """Where the team's module is looked for first, and where its trials run."""
    n_min: int | None = Field(default=None, ge=1)
    """The fewest input bits of a built-in experiment. Default: 4."""
    n_max: int | None = Field(default=None, ge=1)
    """The most input bits of a built-in experiment. Default: 16."""
    trials: int | None = Field(default=None, ge=1)
    """Repetitions for each cell of the grid. Default: 100, or your experiment's own."""
    seed: int = Field(default=DEFAULT_SEED, ge=0)
    """Every trial's seed follows from it."""
    shards: int = Field(default=4, ge=1, le=MAX_SHARDS)
    """How many parts the trials are dealt into."""
    workers: int | None = Field(default=None, ge=1, le=1024)
    """Processes on this machine (default: its cores), or in each SLURM task (default: its CPUs)."""
    retries: int = Field(default=DEFAULT_RETRIES, ge=0)
    """How often a shard that failed is started again."""


WORKLOAD = Workload(
    name="trials",
    purpose="Running an experiment in shards, and merging the results.",
    settings=TrialsSettings,
    commands="nightbench.trials.commands:app",
    doctor="nightbench.trials.commands:checks",
    importers="nightbench.trials.importers:IMPORTERS",
    requires=["pandas"],
)
