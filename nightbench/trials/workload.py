"""The declaration of the trials workload, and its ``[trials]`` table."""

from pydantic import Field

from nightbench.settings.section import Location, Section
from nightbench.trials.experiment import DEFAULT_SEED, MAX_SHARDS
from nightbench.workloads import StepSpec, Workload

DEFAULT_RETRIES = 2
DEFAULT_TIMEOUT_S = 3600.0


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
    timeout_s: float = Field(default=DEFAULT_TIMEOUT_S, ge=0, allow_inf_nan=False)
    """The seconds after which a trial is stopped and recorded as failed. 0 is no limit."""
    trace_files: bool = True
    """Record the files that compiled code and child processes open. Turn it off if trials start
    a setuid program, such as sudo. Such trials are then never reused."""


_STEPS = [
    StepSpec(
        "trial_specs",
        "nightbench.trials.steps:plan_trials",
        description="One row for each trial to run: its cell of the grid, its seed and its shard.",
        kinds=["python", "csv"],
        table="specs.csv",
    ),
    StepSpec(
        "trial_shards",
        "nightbench.trials.steps:run_trial_shards",
        description="One row is one shard's file, from a SLURM array or local processes.",
        kinds=["slurm", "protobuf"],
        after=["trial_specs"],
        timed=True,
        uses=["slurm", "dagster_run"],
    ),
    StepSpec(
        "merged_trials",
        "nightbench.trials.steps:merge_trials",
        description="One record for each trial of the experiment, in one protobuf file.",
        kinds=["protobuf"],
        after=["trial_shards"],
        checks={"every_trial_once": "The file holds each planned trial once, in order."},
    ),
    StepSpec(
        "trial_summary",
        "nightbench.trials.steps:summarize_trials",
        description="One row for each cell of the grid: its rates and means, with intervals.",
        kinds=["csv"],
        after=["merged_trials"],
        quality=True,
        table="summary.csv",
        checks={"trials_gave_results": "Not every trial raised. A warning counts those that did."},
    ),
]

WORKLOAD = Workload(
    name="trials",
    purpose="Running an experiment in shards, and merging the results.",
    settings=TrialsSettings,
    steps=_STEPS,
    commands="nightbench.trials.commands:app",
    doctor="nightbench.trials.commands:checks",
    importers="nightbench.trials.importers:IMPORTERS",
    requires=["pandas"],
)
