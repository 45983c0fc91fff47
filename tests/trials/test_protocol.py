"""The built-in experiments against the protocol's formulas and against the published files."""

from collections import Counter, defaultdict
from functools import cache

import numpy as np
import pytest
from scipy import linalg, stats

from nightbench.errors import InputError
from nightbench.trials import read_trial_file
from nightbench.trials.design import Choice
from nightbench.trials.files.schema import protocol_cell
from nightbench.trials.plan import load_design
from nightbench.trials.protocol import targets
from nightbench.trials.protocol.experiments import BUILT_IN
from nightbench.trials.protocol.interaction import PARITY_CHEATS, SPARSE_CHEATS, frequent_outcomes

SIGNIFICANCE = 0.05
RUNNABLE = {
    "scaling_4_16_100.pb": Choice("scaling"),
    "bent_4_16_100.pb": Choice("bent"),
    "noise_sweep_4_16_100.pb": Choice("noise"),
    "k_sparse_4_16_100.pb": Choice("k_sparse"),
    "soundness_4_16_50.pb": Choice("soundness", trials=50),
    "soundness_4_20_100.pb": Choice("soundness", n_max=20),
    "soundness_multi_4_16_100.pb": Choice("soundness_multi"),
}
SPARSE = targets.Sparse(4, np.array([3, 9, 12, 6]), np.array([0.25, 0.6, 0.005, 0.145]))
# The number of trials, and the published and our own rate of acceptance.
WHOLE_GRIDS = {
    "scaling_4_16_100.pb": (1300, 1.0, 1.0),
    "bent_4_16_100.pb": (700, 0.1429, 0.1429),
    "noise_sweep_4_16_100.pb": (16900, 0.7657, 0.7667),
    "k_sparse_4_16_100.pb": (2800, 0.6489, 0.6361),
    "soundness_4_16_50.pb": (2600, 0.0142, 0.0142),
    "soundness_4_20_100.pb": (6800, 0.0082, 0.0082),
    "soundness_multi_4_16_100.pb": (10400, 0.0084, 0.0080),
}


@cache
def run(choice, sizes=range(32)):
    design = load_design(choice)
    trials = [design.blank_trial(place) for place in range(design.total)]
    trials = [trial for trial in trials if trial.n in sizes]
    for trial in trials:
        design.run(trial)
    return trials


def by_cell(name, trials):
    cells = defaultdict(list)
    for trial in trials:
        cells[tuple(protocol_cell(name, trial).values())].append(trial)
    return cells


def difference_p(ours, theirs, field="accepted"):
    counts = [Counter(getattr(trial, field) for trial in trials) for trials in (ours, theirs)]
    return stats.fisher_exact([[count[True], count[False]] for count in counts]).pvalue


@pytest.mark.parametrize(("file_name", "choice"), RUNNABLE.items())
def test_the_smallest_and_largest_n_agree_with_published_files(real_data, file_name, choice):
    assert_agreement(real_data, file_name, choice, sizes=(4, choice.n_max or 16))


@pytest.mark.drill
@pytest.mark.parametrize(("file_name", "choice"), RUNNABLE.items())
def test_whole_grids_agree_with_published_files(real_data, file_name, choice):
    ours, theirs = assert_agreement(real_data, file_name, choice, sizes=range(32))
    rates = [round(np.mean([t.accepted for t in trials]), 4) for trials in (theirs, ours)]
    assert (len(ours), *rates) == WHOLE_GRIDS[file_name]


def assert_agreement(real_data, file_name, choice, sizes):
    file, design = read_trial_file(real_data / "trials" / file_name), load_design(choice)
    assert (design.file_name, design.name) == (file_name, file.metadata.experiment_name)
    assert design.parameters.SerializeToString() == file.layout.parameters
    ours, theirs = run(choice, sizes), [trial for trial in file.trials() if trial.n in sizes]

    def terms(trial):
        given = trial.epsilon, trial.theta, trial.delta, trial.qfs_shots, trial.verifier_samples
        bounds = round(trial.a_sq, 12), round(trial.b_sq, 12)
        return trial.n, trial.seed, trial.phi_description, trial.k, given, bounds

    assert sorted(map(terms, ours)) == sorted(map(terms, theirs))
    our_cells, their_cells = by_cell(design.name, ours), by_cell(design.name, theirs)
    groups = [(our_cells[cell], their_cells[cell]) for cell in their_cells]
    # The published soundness files never mark a hypothesis as correct, even the right one.
    fields = ["accepted"] if design.name == "soundness" else ["accepted", "hypothesis_correct"]
    for field in fields:
        assert difference_p(ours, theirs, field) > SIGNIFICANCE / len(RUNNABLE)
        # Holm's procedure rejects nothing unless it rejects the smallest p-value.
        assert min(difference_p(*group, field) for group in groups) > SIGNIFICANCE / len(groups)
    assert {trial.outcome for trial in ours} == {trial.outcome for trial in theirs}
    assert {trial.total_copies for trial in ours} == {trial.total_copies for trial in theirs}
    return ours, theirs


def test_sparse_hypotheses_misclassify_as_published(real_data):
    published = read_trial_file(real_data / "trials/k_sparse_4_16_100.pb").trials()
    rates = [
        [trial.misclassification_rate for trial in trials if trial.k and trial.accepted]
        for trials in (published, run(Choice("k_sparse")))
    ]
    assert stats.ks_2samp(*rates).pvalue > SIGNIFICANCE


def test_fourier_samples_follow_the_spectrum():
    chances = np.full(16, (1 - SPARSE.weight) / 16)
    chances[SPARSE.support] += SPARSE.coefficients**2
    counts = np.bincount(SPARSE.fourier_samples(200_000, np.random.default_rng(0)))
    assert stats.chisquare(counts, 200_000 * chances).pvalue > 0.01


def test_correlations_estimate_the_spectrum():
    spectrum = np.zeros(16)
    spectrum[SPARSE.support] = SPARSE.coefficients
    bent = np.array([(-1) ** (x & 3 & x >> 2).bit_count() for x in range(16)])
    for target, expected in [
        (SPARSE, spectrum),
        (targets.Bent(4), linalg.hadamard(16) @ bent / 16),
    ]:
        examples = target.examples(400_001, np.random.default_rng(0))
        assert examples.correlations(np.arange(16)) == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("count", [1, 63, 64, 65])
def test_the_padding_of_a_word_counts_for_nothing(count):
    examples = targets.parity(5, 7, label_noise=1.0).examples(count, np.random.default_rng(0))
    assert examples.correlations(np.array([7])) == [-1.0]


def test_the_honest_list_holds_frequent_outcomes_by_count():
    samples = np.repeat([5, 2, 7, 1], [25, 70, 4, 1])
    assert frequent_outcomes(samples, theta=0.3).tolist() == [2, 5, 7]
    assert frequent_outcomes(samples[:0], theta=0.3).tolist() == []


@pytest.mark.parametrize(
    ("strategy", "real", "fakes"),
    [
        ("partial_real", [3, 6], 3),
        ("diluted_list", [6], 13),
        ("shifted_coefficients", [], 3),
        ("subset_plus_noise", [9], 5),
    ],
)
def test_sparse_cheats(strategy, real, fakes):
    sent = SPARSE_CHEATS[strategy](SPARSE, np.random.default_rng(0)).tolist()
    assert [frequency for frequency in sent if frequency in (9, 3, 6)] == real
    assert len(set(sent)) == len(sent) == len(real) + fakes


def test_parity_cheats():
    sent = {
        name: cheat(targets.parity(3, 1), np.random.default_rng(0)).tolist()
        for name, cheat in PARITY_CHEATS.items()
    }
    assert (sent["wrong_parity"], sent["partial_list"]) == ([2], [])
    assert sorted(sent["inflated_list"]) == [0, 2, 3, 4, 5, 6, 7]
    accepted = [t for t in run(Choice("soundness", n_max=4, trials=400)) if t.accepted]
    assert stats.binomtest(len(accepted), 400, 5 / 16).pvalue > 0.01
    assert all(t.hypothesis_correct and t.HasField("misclassification_rate") for t in accepted)


def test_average_case():
    assert load_design(Choice("average_case")).total == 3900
    trials = run(Choice("average_case", n_min=12, n_max=12, trials=20))
    assert {(t.phi_description, t.k, t.theta) for t in trials} == {
        ("k_sparse_2_n=12", 2, 0.3),
        ("k_sparse_4_n=12", 4, 0.225),
        ("sparse_plus_noise_n=12", 4, 0.3),
    }
    for trial in trials:
        assert trial.acceptance_threshold == pytest.approx(trial.a_sq - 0.09 / (128 * trial.k**2))
        assert trial.HasField("misclassification_rate") == trial.accepted
    assert [t.a_sq for t in trials[40:]] == pytest.approx([0.52] * 20)


@pytest.mark.slow
def test_theta_sensitivity():
    assert load_design(Choice("theta_sensitivity")).total == 5600
    cells = by_cell("theta_sensitivity", run(Choice("theta_sensitivity", n_min=16, trials=200)))
    assert list(cells) == [("16", str(t)) for t in (0.05, 0.08, 0.1, 0.12, 0.15, 0.2, 0.3, 0.5)]
    # Only the 0.7 passes the threshold, so its estimate alone must reach the root of τ.
    coarse = cells["16", "0.5"]
    assert {trial.list_size for trial in coarse} == {1}
    chance = stats.binom.sf(3000 * (1 + np.sqrt(0.52 - 0.09 / 8)) / 2, 3000, 0.85)
    assert stats.binomtest(sum(t.accepted for t in coarse), 200, chance).pvalue > 0.01
    # At the other end, a single sighting is enough to enter the list.
    assert all(t.list_size > 400 and t.hypothesis_correct for t in cells["16", "0.05"])


def test_ab_regime():
    assert load_design(Choice("ab_regime")).total == 7800
    cells = by_cell("ab_regime", run(Choice("ab_regime", n_min=10, n_max=10, trials=200)))
    assert [gap for _, gap in cells] == ["0.0", "0.05", "0.1", "0.2", "0.3", "0.4"]
    for (_, text), trials in cells.items():
        low, high = 0.52 - float(text) / 2, 0.52 + float(text) / 2
        assert (trials[0].a_sq, trials[0].b_sq) == pytest.approx((low, high))
        chance = stats.binom.sf(3000 * (1 + np.sqrt(low - 0.09 / 8)) / 2, 3000, 0.85)
        assert stats.binomtest(sum(t.accepted for t in trials), 200, chance).pvalue > 0.005


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_smallest_and_the_largest_n_run(name):
    smallest = BUILT_IN[name].smallest_n
    for choice in (Choice(name, (), smallest, 4, 2), Choice(name, (), 30, 31, 2)):
        design = load_design(choice)
        for trial in run(choice):
            assert trial.outcome
            assert protocol_cell(name, trial) == design.cell(trial.place)


@pytest.mark.parametrize(
    ("choice", "problem"),
    [
        (Choice("scalling"), "Did you mean scaling"),
        (Choice("gate_noise"), "simulator"),
        (Choice("scaling", n_min=9, n_max=8), "cannot run n from 9 to 8"),
        (Choice("scaling", n_max=10**12), "n_max <= 31"),
        (Choice("bent", n_min=5, n_max=5), "an even n"),
        (Choice("k_sparse", n_min=2), "4 <= n_min"),
        (Choice("scaling", trials=0), "at least 1"),
        (Choice("scaling", trials=10**12), "over the limit"),
        (Choice("scaling", seed=-1), "seed"),
    ],
)
def test_impossible_choices_are_refused(choice, problem):
    with pytest.raises(InputError, match=problem):
        load_design(choice)
