import pytest

from nightbench.benchmarks.measuring import measure_parameter_sets
from nightbench.benchmarks.process_runner import ProcessRunner
from nightbench.benchmarks.results import Measured
from nightbench.model import Benchmark
from nightbench.settings.benchmarks import BenchmarkSettings
from tests.support.pairs import Pairs


@pytest.fixture
def measure(tmp_path):
    """Measures a benchmark named ``demo`` in ``tmp_path``, by default once and with no warm-up."""

    def measure(**table):
        settings = BenchmarkSettings.model_validate({"repeats": 1, "warmup": 0, **table})
        return Measured.join(measure_parameter_sets(Benchmark("demo", settings, tmp_path)))

    return measure


@pytest.fixture
def undisturbed(monkeypatch):
    """On a busy machine a sample is taken again, which would upset a count of runs."""
    monkeypatch.setattr("nightbench.measure.Sample.disturbed", False)


@pytest.fixture
def pairs(tmp_path):
    with ProcessRunner() as runner:
        yield Pairs(tmp_path, runner)
