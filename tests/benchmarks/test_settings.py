import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.errors import InputError
from nightbench.model import Benchmark
from nightbench.settings.benchmarks import BenchmarkSettings
from nightbench.settings.loading import load_settings


def load(table):
    Path("nightbench.toml").write_text(f"[benchmarks.demo]\n{table}")
    return load_settings()


def asset_name(name):
    return Benchmark(name, BenchmarkSettings(command="true"), Path()).asset_name


HUGE_GRID = ", ".join(f"p{number} = [1, 2]" for number in range(200))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "either a command or a function"),
        ('command = "a"\nfunction = "a:b"', "either a command or a function"),
        ('command = " "', "command: this is empty"),
        ('function = "module.name"', "package.module:name"),
        ('function = "a:b"\nresults = "x.json"', "needs a command"),
        ('command = "a"\nsetup = "a:b"', "with a function only"),
        ('command = "a"\nrepeat = 3', "Did you mean repeats"),
        ('command = "a"\nrepeats = 0', "repeats"),
        ('command = "a"\ntimeout_s = nan', "timeout_s"),
        ('command = "a"\nthreshold = -1', "threshold"),
        ('command = "a"\nparameters = [1]', "write a table"),
        ('command = "a"\nparameters.n = []', "at least one value"),
        ('command = "a"\nparameters.n = [1, 1]', "only once"),
        ('command = "a"\nparameters.n = [[1]]', "must be text"),
        ('command = "a"\nparameters.n = inf', "finite"),
        ('command = "a"\nparameters.a-b = 1', "is no name"),
        ('command = "a"\nparameters.results = 1', "taken"),
        ('command = "a {sise}"\nparameters.size = 1', "did you mean {size}"),
        ('function = "a:b"\nparameters.lambda = 1', "named lambda"),
        (f'command = "a"\nparameters = {{ {HUGE_GRID} }}', "more than 1,000 combinations"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_table(table, message):
    with pytest.raises(InputError, match=r"nightbench\.toml, benchmarks\.demo") as raised:
        load(table)
    assert message in str(raised.value)


def test_parameters_make_every_combination_and_keep_their_types():
    settings = load('command = "a"\nparameters = { n = [1, 2.5, "1", true], mode = "x" }')
    (benchmark,) = declared_benchmarks(settings)
    assert [repr(each["n"]) for each in benchmark.parameter_sets] == ["1", "2.5", "'1'", "True"]
    assert {each["mode"] for each in benchmark.parameter_sets} == {"x"}


def test_asset_names_are_stable():
    assert asset_name("parse_json") == "custom_parse_json"
    assert asset_name("parse-json") == "custom_parse_json__ee6cdb52"


def test_names_that_look_alike_get_different_assets():
    disguise = asset_name("a-b").removeprefix("custom_")
    names = ["a_b", "a-b", "a b", "A_b", "a__b", "_a_b", disguise, "", "é", "x" * 99, "x" * 100]
    assert len({asset_name(name).lower() for name in names}) == len(names)


@pytest.mark.slow
@given(st.text())
def test_any_name_gives_a_valid_asset_name(name):
    assert re.fullmatch(r"custom_[a-z0-9_]{0,80}", asset_name(name))


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text("ab{}:.\0 ", max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab-", max_size=2), inner),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from(list(BenchmarkSettings.model_fields)), VALUES, max_size=2))
def test_a_damaged_table_is_refused_or_usable(table):
    try:
        settings = BenchmarkSettings.model_validate({"command": "true", **table})
    except ValidationError:
        return
    assert Benchmark("demo", settings, Path()).parameter_sets
    assert settings.sample_count >= 1
