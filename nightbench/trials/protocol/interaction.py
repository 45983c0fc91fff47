"""The honest and dishonest provers, which send a list of frequencies, and the verifier."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from nightbench.trials.files.schema import Message
from nightbench.trials.protocol.targets import Frequencies, Reals, Sparse, Target

EPSILON = 0.3
DELTA = 0.1
MISCLASSIFICATION_SAMPLES = 1000
Cheat = Callable[[Sparse, Generator], Frequencies]
_HEAVY = 0.01
_NOTHING: Frequencies = np.array([], dtype=np.int64)


@dataclass(frozen=True)
class Rules:
    theta: float = EPSILON
    k: int | None = None
    """The sparsity that the verifier is told. None for a parity."""
    gap: float = 0.0
    """How far apart the promised bounds on the target's weight lie."""
    qfs_shots: int = 2000
    prover_samples: int = 1000
    verifier_samples: int = 3000


def run_honestly(trial: Message, target: Target, rules: Rules, random: Generator) -> None:
    started = time.perf_counter()
    kept = int(random.binomial(rules.qfs_shots, 0.5))
    frequencies = frequent_outcomes(target.fourier_samples(kept, random), rules.theta)
    sent = time.perf_counter()
    verify(trial, target, frequencies, rules, random)
    trial.prover_time_s, trial.verifier_time_s = sent - started, time.perf_counter() - sent
    trial.total_time_s = trial.prover_time_s + trial.verifier_time_s
    trial.qfs_shots, trial.qfs_postselected = rules.qfs_shots, kept
    trial.postselection_rate = kept / rules.qfs_shots
    # The verifier ignores the prover's own estimates, so only what they cost is of interest.
    trial.total_copies += rules.qfs_shots + (rules.prover_samples if len(frequencies) else 0)


def frequent_outcomes(samples: Frequencies, theta: float) -> Frequencies:
    """The list that an honest prover sends: the frequent outcomes, the most frequent first."""
    outcomes, counts = np.unique(samples, return_counts=True)
    frequent = counts / max(1, len(samples)) >= theta**2 / 4
    by_count = np.argsort(-counts[frequent], kind="stable")
    return outcomes[frequent][by_count][: math.ceil(16 / theta**2)]


def verify(
    trial: Message, target: Target, frequencies: Frequencies, rules: Rules, random: Generator
) -> None:
    _note_terms(trial, target, rules)
    trial.verifier_samples = trial.total_copies = rules.verifier_samples
    trial.list_size = len(frequencies)
    trial.prover_found_target = bool((frequencies == target.heaviest).any())
    if len(frequencies) > math.ceil(64 * trial.b_sq / rules.theta**2):
        trial.outcome = "reject_list_too_large"
        return
    estimates = np.zeros(0)
    if len(frequencies):
        estimates = target.examples(rules.verifier_samples, random).correlations(frequencies)
    trial.accumulated_weight = float(estimates @ estimates)
    margin = EPSILON**2 / (128 * rules.k**2 if rules.k else 8)
    trial.acceptance_threshold = trial.a_sq - margin
    trial.accepted = trial.accumulated_weight >= trial.acceptance_threshold
    trial.outcome = "accept" if trial.accepted else "reject_insufficient_weight"
    if not trial.accepted:
        return
    largest = np.argsort(-np.abs(estimates), kind="stable")[: rules.k or 1]
    trial.hypothesis_s = int(frequencies[largest[0]]) if len(largest) else 0
    trial.hypothesis_correct = trial.hypothesis_s == target.heaviest
    if rules.k:
        _note_sparse_hypothesis(trial, target, frequencies[largest], estimates[largest], random)


def note_parity_error(trial: Message, target: Target, random: Generator) -> None:
    """Record how often the accepted parity gets a fresh example wrong."""
    examples = target.examples(MISCLASSIFICATION_SAMPLES, random)
    (agreement,) = examples.correlations(np.array([trial.hypothesis_s]))
    trial.misclassification_rate = (1 - agreement) / 2


def _note_terms(trial: Message, target: Target, rules: Rules) -> None:
    trial.epsilon, trial.theta, trial.delta = EPSILON, rules.theta, DELTA
    trial.a_sq = trial.b_sq = target.weight
    if rules.gap:
        trial.a_sq = max(target.weight - rules.gap / 2, 0.01)
        trial.b_sq = min(target.weight + rules.gap / 2, 1.0)


def _note_sparse_hypothesis(
    trial: Message, target: Target, frequencies: Frequencies, estimates: Reals, random: Generator
) -> None:
    trial.hypothesis_coefficients.update(
        dict(zip(frequencies.tolist(), estimates.tolist(), strict=True))
    )
    examples = target.examples(MISCLASSIFICATION_SAMPLES, random)
    values = examples.inputs.evaluate(frequencies, estimates)
    predictions = examples.inputs.draw_bits((1 - values) ** 2 / (2 * (1 + values**2)), random)
    errors = np.bitwise_count(predictions ^ examples.labels).sum()
    trial.misclassification_rate = errors / MISCLASSIFICATION_SAMPLES


def _fakes(n: int, count: int, avoided: Frequencies, random: Generator) -> Frequencies:
    """Distinct frequencies, uniform among those that are not avoided."""
    drawn = random.choice(2**n, size=min(count + len(avoided), 2**n), replace=False)
    allowed: Frequencies = drawn[(drawn[:, None] != avoided).all(axis=1)]
    return allowed[:count]


def _mixture(keep: Callable[[int], slice], fakes: int | None) -> Cheat:
    """A cheat that mixes heavy frequencies and fakes. ``keep`` gets half the heavy count."""

    def cheat(target: Sparse, random: Generator) -> Frequencies:
        by_weight = np.argsort(-target.coefficients)
        heavy = target.support[by_weight][target.coefficients[by_weight] > _HEAVY]
        real = heavy[keep(max(1, len(heavy) // 2))]
        count = len(heavy) if fakes is None else fakes
        return np.concatenate([real, _fakes(target.n, count, heavy, random)])

    return cheat


PARITY_CHEATS: dict[str, Cheat] = {
    "random_list": lambda target, random: _fakes(target.n, 5, _NOTHING, random),
    "wrong_parity": lambda target, _: np.array([(target.heaviest + 1) % 2**target.n or 1]),
    "partial_list": lambda _target, _random: _NOTHING,
    "inflated_list": lambda target, random: _fakes(target.n, 10, target.support, random),
}
SPARSE_CHEATS: dict[str, Cheat] = {
    "partial_real": _mixture(lambda half: slice(half, None), fakes=3),
    "diluted_list": _mixture(lambda half: slice(-half, None), fakes=20),
    "shifted_coefficients": _mixture(lambda _: slice(0), fakes=None),
    "subset_plus_noise": _mixture(lambda _: slice(1), fakes=5),
}
