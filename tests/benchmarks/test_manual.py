import re
from pathlib import Path

import pytest

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.measuring import measure_parameter_sets
from nightbench.benchmarks.results import Measured
from nightbench.settings.benchmarks import BenchmarkSettings
from nightbench.settings.loading import load_settings
from tests.support.docs import code_blocks, shell
from tests.support.services import REPOSITORY, require_service

pytestmark = pytest.mark.slow

PAGE = "own-benchmarks.md"


def test_the_examples_are_measured():
    Path("nightbench.toml").write_text("\n".join(code_blocks(PAGE, "toml")))
    Path("speed.py").write_text(code_blocks(PAGE, "python")[0])
    Path("benchmarks").mkdir()
    Path("benchmarks/a.py").write_text("def track_one(): return 1")
    measured = Measured.join(
        part
        for each in declared_benchmarks(load_settings())
        for part in measure_parameter_sets(each)
    )
    assert not measured.failures
    names = {each.benchmark for each in measured.measurements}
    assert names == {"custom.compress", "custom.sort", "custom.quality", "custom.core.a.track_one"}


def test_every_setting_is_in_the_table():
    page = (REPOSITORY / "docs" / PAGE).read_text().partition("## Settings")[2]
    keys = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", page, re.MULTILINE)))
    assert sorted(keys) == sorted(BenchmarkSettings.model_fields)


def test_the_example_of_importing_runs():
    assert "131 ns" in shell(*code_blocks("importing.md", "sh"))


def test_the_first_example_runs():
    require_service("Dagster")
    Path("nightbench.toml").write_text(code_blocks(PAGE, "toml")[0])
    assert "custom.compress" in shell(*code_blocks(PAGE, "sh"))
