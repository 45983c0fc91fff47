"""The declaration of the reward workload, and its ``[reward]`` table."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from nightbench.reward.execution.protocol import Options
from nightbench.settings.section import Location, Section, settings_folder
from nightbench.workloads import Workload


class RewardSettings(Section):
    databases: Location | None = None
    """The folder of SQLite databases. Without it, sample data is generated."""
    gold: Location | None = None
    """Gold queries, one a line, each followed by a tab and its database."""
    predictions: Location | None = None
    """Predictions in Spider's or BIRD's format."""
    rollouts: Location | None = None
    """A table with the columns pred, gold and db_id, in place of gold and predictions."""
    test_suite: bool = False
    """Whether a prediction must match on every database in its id's folder."""
    mode: Literal["spider", "bird", "strict"] = "spider"
    """How results are compared."""
    float_tolerance: float = Field(default=0.0, ge=0, le=0.5)
    """How far a float may be off, relatively or absolutely."""
    timeout_s: float = Field(default=Options.timeout_s, ge=0.001, le=86_400)
    """The CPU time that one statement may take."""
    max_rows: int = Field(default=Options.max_rows, ge=1)
    """The rows that one result may have."""
    memory_mib: int = Field(default=Options.memory_bytes // 2**20, ge=256)
    """The memory that one worker may use."""
    workers: int | None = Field(default=None, ge=1)
    """How many workers. At most, and by default, one for each usable core."""
    rewards: dict[str, float] = {}
    """Rewards by status, in place of the default ones."""
    max_gold_error_share: float = Field(default=0.05, ge=0, le=1)
    """The share of rollouts whose gold may fail before the check gold_runs does."""
    timed_rollouts: Literal["auto", "given", "heavy"] = "auto"
    """What is timed. auto means your rollouts if you name any, else heavy ones."""
    n: int | None = Field(default=None, ge=1, le=1_000_000)
    """How many rollouts are timed. By default 32 heavy ones, or your first 10,000."""
    heavy_n: int = Field(default=30_000, ge=1, le=10**9)
    """How far a heavy rollout counts."""
    profile_n: int = Field(default=20, ge=0)
    """How many rollouts are profiled. 0 skips the profile."""
    repeats: int = Field(default=3, ge=1, le=1000)
    """How often each way of scoring is timed."""
    function: str | None = Field(default=None, pattern=r"^[\w.]+:[\w.]+$")
    """Your own batch reward function, as module:name, to time on the same rollouts."""
    function_folder: Location | None = None
    """Where its module is looked for first. By default, the settings file's folder."""

    def rollout_files(self) -> list[Path | None]:
        """The gold file, the predictions file and the table, as ``read_records`` takes them."""
        names = [self.gold, self.predictions, self.rollouts]
        return [Path(name) if name else None for name in names]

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


WORKLOAD = Workload(
    name="reward",
    purpose="Scoring text-to-SQL rollouts by executing them.",
    settings=RewardSettings,
    commands="nightbench.reward.commands:app",
    doctor="nightbench.reward.commands:checks",
    importers="nightbench.reward.importers:IMPORTERS",
    requires=["apsw"],
)
