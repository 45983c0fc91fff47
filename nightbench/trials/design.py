"""The types that describe any experiment, built in or not, to the code that runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from nightbench.errors import InputError
from nightbench.trials.experiment import DEFAULT_SEED
from nightbench.trials.files.schema import Message
from nightbench.trials.files.wire import MAX_TRIALS


@dataclass(frozen=True)
class Choice:
    """The experiment and options that the user chose. It loads the same design in any process."""

    experiment: str
    folders: Sequence[str] = ()
    """Where a team's module is looked for."""
    n_min: int | None = None
    n_max: int | None = None
    trials: int | None = None
    seed: int = DEFAULT_SEED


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
