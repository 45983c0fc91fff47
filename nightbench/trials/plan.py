"""Loads an experiment, and splits it into shards as plain data that another machine can read."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nightbench.errors import InputError
from nightbench.formats.atomic import write_json
from nightbench.formats.hashing import hash_value
from nightbench.formats.json_files import read_versioned_json
from nightbench.trials.design import Choice, Design
from nightbench.trials.experiment import MAX_SHARDS, check_shard
from nightbench.trials.files.schema import is_team_experiment

if TYPE_CHECKING:
    from nightbench.trials.workload import TrialsSettings

PLAN_VERSION = 2
_SAMPLE_EXPERIMENT, _SAMPLE_N_MAX = "k_sparse", 12


@dataclass(frozen=True)
class Plan:
    choice: Choice
    name: str
    file_name: str
    parameters_hex: str
    total: int
    shards: int
    specs_hash: str
    code_hash: str

    @classmethod
    def of(cls, choice: Choice, design: Design, shards: int) -> "Plan":
        check_shard(0, shards)
        if shards > MAX_SHARDS:
            raise InputError(
                f"{shards:,} shards are too many", remedy=f"Use {MAX_SHARDS:,} at most."
            )
        parameters_hex = design.parameters.SerializeToString().hex()
        specs: list[object] = [design.name, parameters_hex, choice.seed]
        return cls(
            choice=choice,
            name=design.name,
            file_name=design.file_name,
            parameters_hex=parameters_hex,
            total=design.total,
            shards=shards,
            specs_hash=hash_value([*specs, "same seeds"] if design.same_seeds else specs),
            code_hash=design.code_hash,
        )

    @property
    def key(self) -> str:
        """A hash that is equal for plans that may use each other's checkpoints."""
        return hash_value([self.specs_hash, self.code_hash, self.shards])

    def places(self, index: int) -> range:
        return range(index, self.total, self.shards)


def choice_from(settings: "TrialsSettings") -> Choice:
    """The experiment that the settings name, or else the sample."""
    return Choice(
        experiment=settings.experiment or _SAMPLE_EXPERIMENT,
        folders=list(dict.fromkeys([settings.folder, str(Path.cwd())])),
        n_min=settings.n_min,
        n_max=settings.n_max or (_SAMPLE_N_MAX if settings.experiment is None else None),
        trials=settings.trials,
        seed=settings.seed,
    )


def load_design(choice: Choice) -> Design:
    """Load the chosen experiment. This imports the team's module, or numpy for a built-in one."""
    if choice.seed < 0:
        raise InputError(f"the seed is {choice.seed}", remedy="Use 0 or more.")
    if is_team_experiment(choice.experiment):
        from nightbench.trials.team import team_design

        return team_design(choice)
    from nightbench.trials.protocol.experiments import built_in_design

    return built_in_design(choice)


def write_plan(path: Path, plan: Plan, **extras: object) -> None:
    write_json(path, {"format_version": PLAN_VERSION, "plan": asdict(plan), "extras": extras})


def read_plan(path: Path) -> tuple[Plan, dict[str, Any]]:
    """The plan, and the extras that were written with it."""
    content = read_versioned_json(path, PLAN_VERSION)
    fields = content["plan"]
    return Plan(**{**fields, "choice": Choice(**fields["choice"])}), content["extras"]


def messages_path(plan_file: Path, index: int) -> Path:
    """The file to which a shard appends its Dagster Pipes messages."""
    return plan_file.with_name(f"messages-{index}.jsonl")
