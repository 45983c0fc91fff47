"""The declaration of the trials workload, and its ``[trials]`` table."""

from pydantic import Field

from nightbench.settings.section import Location, Section
from nightbench.workloads import Workload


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
    """Repetitions for each cell of the grid. Default: the experiment's own."""
    seed: int = Field(default=42, ge=0)
    """Every trial's seed follows from it."""
    shards: int = Field(default=4, ge=1)
    """How many parts the trials are dealt into."""
    workers: int | None = Field(default=None, ge=1)
    """Processes on this machine (default: its cores), or in each SLURM task (default: its CPUs)."""
    retries: int = Field(default=2, ge=0)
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
