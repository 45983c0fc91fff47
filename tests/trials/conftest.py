import sys

import pytest

from nightbench.trials.design import Choice
from nightbench.trials.runner import Execution, run_experiment

PUBLISHED = [
    "bent_4_16_100.pb",
    "gate_noise_4_8_50.pb",
    "k_sparse_4_16_100.pb",
    "noise_sweep_4_16_100.pb",
    "scaling_4_16_100.pb",
    "soundness_4_16_50.pb",
    "soundness_4_20_100.pb",
    "soundness_multi_4_16_100.pb",
]


@pytest.fixture(params=PUBLISHED)
def published(request, real_data):
    return real_data / "trials" / request.param


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """The merged file of 40 k_sparse trials, with its three shards beside it."""
    choice = Choice("k_sparse", n_max=6, trials=5)
    return run_experiment(choice, tmp_path_factory.mktemp("run"), Execution(), shards=3).path


@pytest.fixture
def team_module(tmp_path, monkeypatch):
    """Writes the module ``lab``, to be imported by this process and forgotten after the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(source, **options):
        (tmp_path / "lab.py").write_text(f"from nightbench.trials import Experiment\n{source}\n")
        sys.modules.pop("lab", None)
        return Choice("lab:sweep", [str(tmp_path)], **options)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    sys.modules.pop("lab", None)
