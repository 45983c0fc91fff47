"""Turns the name of a built-in experiment and a range of n into its seeded trials."""

from itertools import product
from pathlib import Path

import numpy as np

from nightbench.errors import InputError
from nightbench.formats.hashing import hash_paths
from nightbench.formats.messages import suggest
from nightbench.trials.design import Choice, Design, check_size
from nightbench.trials.files.grid import AXIS_NAMES
from nightbench.trials.files.schema import Message, Trial, parameters_type
from nightbench.trials.protocol.experiments import BUILT_IN, BuiltIn
from nightbench.trials.protocol.interaction import EPSILON

MAX_N = 31
"""A frequency is stored as an int32."""
_DEFAULT_N_MIN, _DEFAULT_N_MAX, _DEFAULT_TRIALS = 4, 16, 100
_ALIASES = {"bent": "bent_function", "noise": "noise_sweep"}
_FILE_PREFIXES = {"bent_function": "bent"}


def built_in_design(choice: Choice) -> Design:
    name = _full_name(choice.experiment)
    experiment = BUILT_IN[name]
    n_min = _DEFAULT_N_MIN if choice.n_min is None else choice.n_min
    n_max = _DEFAULT_N_MAX if choice.n_max is None else choice.n_max
    repetitions = _DEFAULT_TRIALS if choice.trials is None else choice.trials
    axes = {"n_range": _n_range(name, experiment, n_min, n_max), **experiment.axes}
    cells = list(product(*axes.values()))
    check_size(name, len(cells), repetitions)
    seeds = np.random.default_rng(choice.seed).integers(2**31, size=len(cells) * repetitions)
    parameters = parameters_type(name)
    assert parameters is not None

    def cell(place: int) -> dict[str, str]:
        values = zip(axes, cells[place // repetitions], strict=True)
        return {AXIS_NAMES[axis]: str(value) for axis, value in values}

    def blank_trial(place: int) -> Message:
        return Trial(place=place, n=cells[place // repetitions][0], seed=int(seeds[place]))

    def run(trial: Message) -> None:
        _, *values = cells[trial.place // repetitions]
        experiment.run(trial, np.random.default_rng(trial.seed), *values)

    return Design(
        name=name,
        file_name=f"{_FILE_PREFIXES.get(name, name)}_{n_min}_{n_max}_{repetitions}.pb",
        parameters=parameters(
            num_trials=repetitions, epsilon=EPSILON, **axes, **experiment.constants
        ),
        cells=len(cells),
        repetitions=repetitions,
        code_hash=hash_paths(sorted(Path(__file__).parent.glob("*.py"))),
        cell=cell,
        seed=lambda place: int(seeds[place]),
        blank_trial=blank_trial,
        run=run,
    )


def _full_name(given: str) -> str:
    name = given.strip().lower().replace("-", "_")
    name = _ALIASES.get(name, name)
    if name in BUILT_IN:
        return name
    if name == "gate_noise":
        raise InputError(
            "gate_noise needs a circuit simulator, so Nightbench does not run it",
            remedy="Its files can be merged, decoded and summarized.",
        )
    known = f"Use one of {', '.join(BUILT_IN)}, or your own as module:object."
    raise InputError(f"there is no experiment {given}", remedy=suggest(name, BUILT_IN, known))


def _n_range(name: str, experiment: BuiltIn, n_min: int, n_max: int) -> list[int]:
    if experiment.smallest_n <= n_min and n_max <= MAX_N:
        n_range = [n for n in range(n_min, n_max + 1) if n % 2 == 0 or not experiment.even_n]
        if n_range:
            return n_range
    even = ", with an even n between them" if experiment.even_n else ""
    raise InputError(
        f"{name} cannot run n from {n_min} to {n_max}",
        remedy=f"Keep {experiment.smallest_n} <= n_min <= n_max <= {MAX_N}{even}.",
    )
