"""A workload's flags and library arguments agree with its settings."""

import inspect
from importlib import import_module

import pytest
import typer
from pydantic import ValidationError

from nightbench.cells.settings import CellsSettings
from nightbench.graphs.settings import GraphsSettings
from nightbench.reward.workload import RewardSettings
from nightbench.trials.workload import TrialsSettings
from tests.support.running import nightbench

TABLES = {
    "reward": RewardSettings,
    "graphs": GraphsSettings,
    "cells": CellsSettings,
    "trials": TrialsSettings,
}
RENAMED = {"pred": "predictions", "timeout": "timeout_s"}
# --databases is required by one command, and `cells fit --rows` is not the sweep's list of sizes.
NOT_THE_SETTING = {"databases", "rows"}
# The manual gives both values: a command run by hand and the nightly run do different amounts.
OWN_DEFAULTS = {"heavy_n": 200_000, "repeats": 1, "num_random": 16}
# Without this flag, the command reads the settings file.
FROM_THE_FILE = {(TrialsSettings, "timeout_s")}
NUMBERS = [-1, 0, 1, 21, 255, 256, 1001, 1025, 86_401, 100_001, 10**6 + 1, 10**9 + 1, 2**40 + 1]
SAMPLES = [*NUMBERS, 0.0005, 0.5, 0.6, "nan", "inf", "bird", "spark", "a:b", "a-b:c", "a b"]


def flags_with_a_setting():
    for workload, table in TABLES.items():
        group = typer.main.get_group(import_module(f"nightbench.{workload}.commands").app)
        for name, command in group.commands.items():
            for flag in command.params:
                key = RENAMED.get(flag.name, flag.name)
                is_option = flag.opts[0].startswith("-")
                if is_option and key in table.model_fields and key not in NOT_THE_SETTING:
                    yield pytest.param(command, flag, table, key, id=f"{workload}-{name}-{key}")


def flag_accepts(command, flag, text):
    try:
        flag.handle_parse_result(typer.Context(command), {flag.name: text}, [])
    except typer.BadParameter:
        return False
    return True


def setting_accepts(table, key, text):
    try:
        table.model_validate({key: text})
    except ValidationError:
        return False
    return True


@pytest.mark.parametrize(("command", "flag", "table", "key"), list(flags_with_a_setting()))
def test_a_flag_agrees_with_its_setting(command, flag, table, key):
    field = table.model_fields[key]
    default = None if (table, key) in FROM_THE_FILE else OWN_DEFAULTS.get(key, field.default)
    assert flag.default == default
    if key != "num_random":
        assert flag.help == field.description
    if flag.is_flag or flag.metavar in ("FILE", "TABLE"):
        return
    for text in map(str, SAMPLES):
        assert flag_accepts(command, flag, text) == setting_accepts(table, key, text), text


@pytest.mark.parametrize(
    ("workload", "name"),
    [
        ("reward", "Scorer"),
        ("graphs", "CompactGraphDataset"),
        ("graphs", "write_dataset"),
        ("cells", "run_recipe"),
    ],
)
def test_the_library_has_the_defaults_of_the_settings(workload, name):
    function = getattr(import_module(f"nightbench.{workload}"), name)
    parameters = inspect.signature(function).parameters
    settings = TABLES[workload]().model_dump(exclude={"rewards", "graphs_per_shard"})
    shared = parameters.keys() & settings.keys()
    assert shared
    for key in shared:
        assert parameters[key].default == settings[key], key


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("graphs build a b --edge-cutoff 0", "'--edge-cutoff': Input should be greater than 0"),
        ("reward bench --function score", "'--function': write the function as module:name"),
    ],
)
def test_a_refused_value_names_its_flag(arguments, message):
    assert message in nightbench(*arguments.split(), expect=2).stderr
