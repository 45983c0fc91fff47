"""The nine built-in experiments, each with its grid, its stored parameters and its trial."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from nightbench.errors import InputError
from nightbench.formats.hashing import hash_paths
from nightbench.formats.messages import suggest
from nightbench.trials.design import Choice, Design, check_size
from nightbench.trials.files.schema import AXIS_NAMES, Message, Trial, parameters_type
from nightbench.trials.protocol import targets
from nightbench.trials.protocol.interaction import (
    DELTA,
    EPSILON,
    MISCLASSIFICATION_SAMPLES,
    PARITY_CHEATS,
    SPARSE_CHEATS,
    Rules,
    note_parity_error,
    run_honestly,
    verify,
)

_USUAL = Rules()
_BENT = Rules(qfs_shots=3000, prover_samples=2000, verifier_samples=5000)
_BUDGETS = {
    "delta": DELTA,
    "qfs_shots": _USUAL.qfs_shots,
    "classical_samples_prover": _USUAL.prover_samples,
    "classical_samples_verifier": _USUAL.verifier_samples,
}
_FAMILY_SPARSITY = {"k_sparse_2": 2, "k_sparse_4": 4, "sparse_plus_noise": 4}
_NOISE_RATES = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.42, 0.44, 0.46, 0.48)
MAX_N = 31
"""The largest number of input bits, since a frequency is stored as an int32."""
_DEFAULT_N_MIN, _DEFAULT_N_MAX, _DEFAULT_TRIALS = 4, 16, 100
_ALIASES = {"bent": "bent_function", "noise": "noise_sweep"}
_FILE_PREFIXES = {"bent_function": "bent"}


@dataclass(frozen=True)
class BuiltIn:
    run: Callable[..., None]
    """Takes the trial, its generator, and a value of each axis."""
    axes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The values of each grid axis besides n, by its stored parameter's name, outermost first."""
    constants: Mapping[str, Any] = field(default_factory=dict)
    even_n: bool = False
    smallest_n: int = 2
    """The fewest input bits that leave enough frequencies for the target."""


def _theta_for(k: int) -> float:
    return min(EPSILON, max(0.01, 0.9 / k))


def _scaling(trial: Message, random: Generator) -> None:
    target = targets.random_parity(trial.n, random)
    trial.phi_description = f"random_parity_s={target.heaviest}"
    run_honestly(trial, target, _USUAL, random)


def _bent_function(trial: Message, random: Generator) -> None:
    trial.phi_description = f"bent_n={trial.n}"
    run_honestly(trial, targets.Bent(trial.n), _BENT, random)
    # All frequencies weigh the same, so no hypothesis is better than another.
    trial.hypothesis_correct = trial.accepted


def _noise_sweep(trial: Message, random: Generator, eta: float) -> None:
    target = targets.random_parity(trial.n, random, eta)
    trial.phi_description = f"noisy_parity_eta={eta}_s={target.heaviest}"
    run_honestly(trial, target, _USUAL, random)


def _soundness(trial: Message, random: Generator, strategy: str) -> None:
    target = targets.parity(trial.n, 1)
    trial.phi_description = f"soundness_{strategy}"
    verify(trial, target, PARITY_CHEATS[strategy](target, random), _USUAL, random)
    if trial.accepted:
        note_parity_error(trial, target, random)


def _soundness_multi(trial: Message, random: Generator, k: int, strategy: str) -> None:
    target = targets.random_sparse(trial.n, k, random)
    trial.phi_description, trial.k = f"soundness_{strategy}", k
    rules = Rules(_theta_for(k), k, verifier_samples=30_000)
    verify(trial, target, SPARSE_CHEATS[strategy](target, random), rules, random)


def _k_sparse(trial: Message, random: Generator, k: int) -> None:
    trial.phi_description = f"k_sparse_k={k}_n={trial.n}"
    if k > 1:
        trial.k = k
    rules = Rules(_theta_for(k), k if k > 1 else None)
    run_honestly(trial, targets.random_sparse(trial.n, k, random), rules, random)


def _average_case(trial: Message, random: Generator, family: str) -> None:
    k = _FAMILY_SPARSITY[family]
    trial.phi_description, trial.k = f"{family}_n={trial.n}", k
    if family == "sparse_plus_noise":
        target, theta = targets.random_dominant(trial.n, random), EPSILON
    else:
        target, theta = targets.random_sparse(trial.n, k, random), _theta_for(k)
    run_honestly(trial, target, Rules(theta, k), random)


def _theta_sensitivity(trial: Message, random: Generator, theta: float) -> None:
    trial.phi_description = f"sparse_plus_noise_theta={theta}_n={trial.n}"
    run_honestly(trial, targets.random_dominant(trial.n, random), Rules(theta), random)


def _ab_regime(trial: Message, random: Generator, gap: float) -> None:
    trial.phi_description = f"ab_regime_gap={gap}_n={trial.n}"
    run_honestly(trial, targets.random_dominant(trial.n, random), Rules(gap=gap), random)


BUILT_IN = {
    "scaling": BuiltIn(_scaling, constants=_BUDGETS),
    "bent_function": BuiltIn(
        _bent_function,
        constants={
            "theta": _BENT.theta,
            "qfs_shots": _BENT.qfs_shots,
            # Parameters must equal those of existing files, or shards of both could not be merged.
            "note": "all |hat(s)| = 2^{-n/2}; threshold crossover is key",
        },
        even_n=True,
    ),
    "noise_sweep": BuiltIn(_noise_sweep, {"noise_rates": _NOISE_RATES}),
    "soundness": BuiltIn(_soundness, {"strategies": list(PARITY_CHEATS)}),
    "soundness_multi": BuiltIn(
        _soundness_multi, {"k_range": (2, 4), "strategies": list(SPARSE_CHEATS)}, smallest_n=3
    ),
    "k_sparse": BuiltIn(
        _k_sparse,
        {"k_values": (1, 2, 4, 8)},
        {**_BUDGETS, "misclassification_samples": MISCLASSIFICATION_SAMPLES},
        even_n=True,
        smallest_n=4,
    ),
    "average_case": BuiltIn(
        _average_case, {"families": list(_FAMILY_SPARSITY)}, _BUDGETS, smallest_n=3
    ),
    "theta_sensitivity": BuiltIn(
        _theta_sensitivity,
        {"theta_values": (0.05, 0.08, 0.1, 0.12, 0.15, 0.2, 0.3, 0.5)},
        _BUDGETS,
        even_n=True,
        smallest_n=3,
    ),
    "ab_regime": BuiltIn(_ab_regime, {"gaps": (0.0, 0.05, 0.1, 0.2, 0.3, 0.4)}, smallest_n=3),
}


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
