"""The declaration of the reward workload, and its ``[reward]`` table."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from nightbench.reward.execution.protocol import RANGES, Mode, Options
from nightbench.reward.rollouts import ColumnNames
from nightbench.settings.section import Location, Section, settings_folder
from nightbench.workloads import StepSpec, Workload

MAX_TIMED_ROLLOUTS = 1_000_000


def _scorer_field(name: str, unit: int = 1) -> Any:
    """Return a field with the default and range of one of the scorer's ``Options``."""
    _, *limits = RANGES[name]
    values = [getattr(Options, name), *limits]
    default, least, most = values if unit == 1 else [value // unit for value in values]
    return Field(default=default, ge=least, le=most)


def _check_function_name(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[\w.-]+:[\w.]+", name):
        raise ValueError("write the function as module:name")
    return name


class RewardSettings(Section):
    databases: Location | None = None
    """The folder of SQLite databases. Without it, sample data is generated."""
    gold: Location | None = None
    """Gold queries, one a line, each followed by a tab and its database."""
    predictions: Location | None = None
    """Predictions: one a line, or BIRD's JSON."""
    rollouts: Location | None = None
    """JSON Lines, JSON, CSV or Parquet with pred, gold and db_id, in place of the two files."""
    pred_column: str | None = None
    """The rollouts' column of predictions, if it has no usual name. A dot leads into a mapping."""
    gold_column: str | None = None
    """The rollouts' column of gold SQL, such as reward_model.ground_truth."""
    database_column: str | None = None
    """The rollouts' column of database ids or paths, such as extra_info.db_id."""
    extra_databases: int = _scorer_field("extra_databases")
    """How many small databases to generate for each gold. A match must hold on all of them."""
    test_suite: bool = False
    """Require a match on every database in the folder that db_id names."""
    mode: Mode = cast(Mode, Options.mode)
    """How results are compared."""
    float_tolerance: float = _scorer_field("float_tolerance")
    """How far a float may be off, relatively or absolutely."""
    timeout_s: float = _scorer_field("timeout_s")
    """The CPU time that one statement may take."""
    max_rows: int = _scorer_field("max_rows")
    """The rows that one result may have."""
    memory_mib: int = _scorer_field("memory_bytes", unit=2**20)
    """The memory that one worker may use."""
    workers: int | None = Field(default=None, ge=1)
    """How many workers. At most, and by default, one for each usable core."""
    rewards: dict[str, float] = {}
    """Rewards by status, in place of the default ones."""
    max_gold_error_share: float = Field(default=0.05, ge=0, le=1)
    """The share of rollouts whose gold may fail before the check gold_runs does."""
    timed_rollouts: Literal["auto", "given", "heavy"] = "auto"
    """What is timed. auto means your rollouts if you name any, else heavy ones."""
    n: int | None = Field(default=None, ge=1, le=MAX_TIMED_ROLLOUTS)
    """How many rollouts are timed. Default: 1,000 heavy ones or all of yours, and in the nightly
    run 32 heavy ones or your first 10,000."""
    heavy_n: int = Field(default=30_000, ge=1, le=10**9)
    """How far a heavy rollout counts."""
    profile_n: int = Field(default=20, ge=0)
    """How many rollouts are profiled. 0 skips the profile."""
    repeats: int = Field(default=3, ge=1, le=1000)
    """How often each way of scoring is timed."""
    function: Annotated[str | None, AfterValidator(_check_function_name)] = None
    """Your own batch reward function, as module:name, to time on the same rollouts."""
    function_folder: Location | None = None
    """Where its module is looked for first. By default, the settings file's folder."""

    def rollout_files(self) -> list[Path | None]:
        """The gold file, the predictions file and the table, as ``read_records`` takes them."""
        names = [self.gold, self.predictions, self.rollouts]
        return [Path(name) if name else None for name in names]

    def column_names(self) -> ColumnNames:
        return ColumnNames(self.pred_column, self.gold_column, self.database_column)

    @model_validator(mode="before")
    @classmethod
    def _look_beside_the_settings(cls, values: Any, info: ValidationInfo) -> Any:
        if isinstance(values, dict) and values.get("function"):
            folder = values.get("function_folder") or str(settings_folder(info))
            return {**values, "function_folder": folder}
        return values

    @model_validator(mode="after")
    def _rollouts_have_one_source(self) -> Self:
        if bool(self.gold) != bool(self.predictions):
            raise ValueError("gold and predictions go together, and only one is set")
        if self.gold and self.rollouts:
            raise ValueError("rollouts takes the place of gold and predictions, and all are set")
        if (self.gold or self.rollouts) and not self.databases:
            raise ValueError("the rollouts need their databases, and databases is not set")
        return self


_STEPS = [
    StepSpec(
        "sql_databases",
        "nightbench.reward.steps:list_databases",
        description="One row is a SQLite database that rollouts run on: yours, or a sample.",
        kinds=["sqlite"],
        checks={"databases_open": "SQLite can read every database."},
    ),
    StepSpec(
        "rollouts",
        "nightbench.reward.steps:collect_rollouts",
        description="One row is a model's prediction, with its database and the gold SQL.",
        kinds=["json"],
        after=["sql_databases"],
        reads=["rollouts", "gold", "predictions"],
        table="rollouts.jsonl",
    ),
    StepSpec(
        "reward_scores",
        "nightbench.reward.steps:score_rollouts",
        description="One row is a rollout's status and reward, from running it and its gold.",
        kinds=["sqlite", "json"],
        after=["rollouts"],
        quality=True,
        table="scores.jsonl",
        checks={"gold_runs": "No more golds fail than max_gold_error_share allows."},
    ),
    StepSpec(
        "reward_timings",
        "nightbench.reward.steps:time_rewards",
        description="One row is the time of sequential or parallel scoring, cached or not.",
        kinds=["sqlite"],
        after=["rollouts"],
        timed=True,
        checks={"scores_agree": "Sequential and parallel scoring agree, cached or not."},
    ),
]

WORKLOAD = Workload(
    name="reward",
    purpose="Scoring text-to-SQL rollouts by executing them.",
    settings=RewardSettings,
    steps=_STEPS,
    commands="nightbench.reward.commands:app",
    doctor="nightbench.reward.commands:checks",
    importers="nightbench.reward.importers:IMPORTERS",
    requires=["apsw", "sqlglot"],
)
