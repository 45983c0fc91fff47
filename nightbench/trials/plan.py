"""An experiment as the user chose it, as it is loaded, and as it is split into shards."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nightbench.errors import InputError
from nightbench.formats.atomic import write_json
from nightbench.formats.hashing import hash_value
from nightbench.formats.json_files import read_versioned_json
from nightbench.trials.experiment import MAX_SHARDS, check_shard
from nightbench.trials.files.schema import Message, is_team_experiment
from nightbench.trials.files.wire import MAX_TRIALS

if TYPE_CHECKING:
    from nightbench.trials.workload import TrialsSettings

PLAN_VERSION = 1
_SAMPLE_EXPERIMENT, _SAMPLE_N_MAX = "k_sparse", 12


@dataclass(frozen=True)
class Choice:
    """The experiment and options that the user chose. It loads the same design in any process."""

    experiment: str
    folders: Sequence[str] = ()
    """Where a team's module is looked for."""
    n_min: int | None = None
    n_max: int | None = None
    trials: int | None = None
    seed: int = 42


@dataclass(frozen=True)
class Design:
    """A loaded experiment. A trial's place is its index: cell by cell, repetitions innermost."""

    name: str
    file_name: str
    parameters: Message
    cells: int
    repetitions: int
    code_hash: str
    cell: Callable[[int], dict[str, str]]
    """The parameters of the trial at a place, as text."""
    seed: Callable[[int], int]
    blank_trial: Callable[[int], Message]
    """The trial at a place, with all that is known before it runs."""
    run: Callable[[Message], None]
    """Fills in a blank trial."""
    code_files: Sequence[Path] = ()
    """The files that hold a team's experiment and its function."""
    same_seeds: bool = False

    @property
    def total(self) -> int:
        return self.cells * self.repetitions


def check_size(experiment: str, cells: int, repetitions: object) -> None:
    if not isinstance(repetitions, Integral) or repetitions < 1:
        raise InputError(
            f"{experiment} has {repetitions!r} trials for each cell",
            remedy="Ask for a whole number, at least 1.",
        )
    if (total := cells * int(repetitions)) > MAX_TRIALS:
        raise InputError(
            f"{experiment} would have {total:,} trials, over the limit of {MAX_TRIALS:,}",
            remedy="Use a smaller grid or fewer repetitions.",
        )


def describe_cell(cell: dict[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in cell.items())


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
