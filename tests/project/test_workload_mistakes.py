"""What a lab gets wrong in a workload of its own fails that workload alone, and names its cause."""

import sys
from importlib.metadata import EntryPoint
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal

import pytest
from pydantic import BaseModel, Field, create_model

from dagster_project.build import build_definitions
from nightbench.errors import InputError
from nightbench.settings.loading import Settings
from nightbench.workloads import (
    Failure,
    Location,
    Measurement,
    Outcome,
    Section,
    StepSpec,
    Workload,
    registry,
)
from nightbench.workloads.declaration import call_step, checks_of
from nightbench.workloads.registry import _suits_the_launchpad


@pytest.fixture
def offer(monkeypatch):
    """Gives the workloads that are known, once these entry points are installed."""

    def known(declared):
        def load(entry):
            found = declared[entry.name]
            return found() if callable(found) else found

        entries = [EntryPoint(name, "lab:WORKLOAD", "") for name in declared]
        monkeypatch.setattr(EntryPoint, "load", load)
        monkeypatch.setattr(registry, "entry_points", lambda group: entries)
        return registry.known_workloads.__wrapped__()

    return known


def step(name, **options):
    return StepSpec(name, print, **options)


def odd(*steps, name="odd", **options):
    return Workload(name, "Odd work.", steps=[step(f"{name}_first"), *steps], **options)


def with_settings(**fields):
    return odd(settings=create_model("OddSettings", __base__=Section, **fields))


def problem_of(workload):
    """Both its asset and its doctor say it."""
    (stand_in,) = workload.steps
    with pytest.raises(InputError, match="lab:WORKLOAD cannot be loaded: ") as in_the_run:
        call_step(workload.name, stand_in, [], None)
    with pytest.raises(InputError) as in_the_doctor:
        resolve_name(workload.doctor)(None)[workload.name]()
    assert str(in_the_doctor.value) == str(in_the_run.value)
    return str(in_the_run.value)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (with_settings(key=(Path, Path("a"))), "setting key must be a str"),
        (with_settings(key=(list[tuple[int, int]], [])), "setting key must be a str"),
        (with_settings(key=(int | float, 1)), "setting key must be a str"),
        (with_settings(key=(Literal[1, 2], 1)), "setting key must be a str"),
        (with_settings(key=(Literal["a"] | None, None)), "setting key must be a str"),
        (with_settings(key=(int, ...)), "setting key has no default"),
        (with_settings(key=(int, 1e5)), "default of key does not suit"),
        (with_settings(key=(str, None)), "default of key does not suit"),
        (with_settings(key=(Location, "data/reads.txt")), "default of key is a relative path"),
        (with_settings(key=(int, Field(1, alias="a-key"))), "may have no alias"),
        (with_settings(backend=(str, "cpu")), "setting backend needs another name"),
        (odd(settings=BaseModel), "must be a subclass of Section"),
        (odd(settings=Section()), "must be a subclass of Section"),
        (odd(table="reward"), "its table, reward, is taken"),
        (odd(requires="torch"), "must list top-level modules"),
        (odd(requires=["scikit-learn"]), "must list top-level modules"),
        (odd(commands=print), "commands must name something"),
        (odd(doctor=f"{__name__}:absent"), "doctor must name something"),
        (odd(importers="absent.formats:IMPORTERS"), "importers must name something"),
        (Workload("odd", "Odd work."), "it has no steps"),
        (Workload("odd", Section, steps=[step("a")]), "purpose must be a line"),
        (Workload("even", "", steps=[step("a")]), "no Workload named odd"),
        (odd(print), "must be a list of StepSpec"),
        (odd(StepSpec("a", lambda step: None)), "function at the top of a module"),
        (odd(step("odd_first")), "2 steps are named odd_first"),
        (odd(step("rollouts")), "since the workload reward has that one"),
        (odd(step("regressions")), "since an asset of the history has that one"),
        (odd(step("gate_comparison")), "since an asset of the gate has that one"),
        (odd(step("odd_benchmark")), "since a job has that one"),
        (odd(step("custom_sort")), "custom_ is for own benchmarks"),
        (odd(step("input")), "since Dagster keeps that one"),
        (odd(step("a", checks={"is fast": ""})), "'is fast' may hold only"),
        (odd(step("a", checks=["fast"])), "needs checks={"),
        (odd(step("a", timed=True, checks={"nothing_failed": ""})), "every timed step has"),
        (odd(step("a", after="odd_first")), "needs a list of names"),
        (odd(step("a", after=[print])), "needs a list of names"),
        (odd(step("a", after=["odd_frist"])), "Did you mean odd_first?"),
        (odd(step("a", after=["regressions"])), "regressions, which is no step"),
        (odd(step("a", after=["b"]), step("b", after=["a"])), "go in a circle"),
        (sys.exit, "SystemExit"),
    ],
)
def test_a_mistake_in_a_declaration_fails_that_workload_alone(offer, declared, message):
    sound = odd(step("later", after=["rollouts", "sound_first"]), name="sound")
    known = offer({"odd": declared, "sound": sound})
    assert message in problem_of(known["odd"])
    assert known["sound"] is sound


def test_of_two_steps_of_one_name_the_later_workloads_fails(offer):
    known = offer({name: odd(step("load"), name=name) for name in ("one", "two")})
    assert [spec.name for spec in known["one"].steps] == ["one_first", "load"]
    assert "since the workload one has that one" in problem_of(known["two"])


@pytest.mark.parametrize(
    ("name", "stand_in", "table"),
    [
        ("My-Lab", "my_lab", "My-Lab"),
        ("reward", "other_reward", None),
        ("json", "other_json", None),
    ],
)
def test_a_name_that_cannot_be_used_stops_no_command(offer, name, stand_in, table):
    workload = offer({name: odd(name=name)})[stand_in]
    assert f"the name {name} " in problem_of(workload)
    assert workload.table == table


def test_what_a_package_prints_stays_out_of_a_commands_output(offer, capsys):
    offer({"odd": lambda: print("Using the GPU") or odd()})
    assert capsys.readouterr() == ("", "Using the GPU\n")


def test_the_registry_knows_the_name_of_every_built_in_asset(tmp_path):
    groups = {"custom": set()}
    for spec in build_definitions(Settings(), tmp_path).resolve_all_asset_specs():
        groups.setdefault(spec.group_name, set()).add(spec.key.to_user_string())
    listed = {name: [s.name for s in one.steps] for name, one in registry.known_workloads().items()}
    listed |= registry._PLATFORM_ASSETS
    assert groups == {name: set(steps) for name, steps in listed.items()}


def test_the_built_in_settings_are_of_the_types_that_others_may_use():
    for name in ("reward", "graphs", "cells", "trials"):
        fields = registry.known_workloads()[name].settings.model_fields.values()
        assert all(_suits_the_launchpad(field.annotation) for field in fields)


def test_a_misspelt_keyword_does_not_pool_series_or_drop_results():
    with pytest.raises(ValueError, match="parameter"):
        Measurement(benchmark="a", metric="time", unit="s", samples=[1], parameter={"n": 1})
    with pytest.raises(ValueError, match="measurement"):
        Outcome(measurement=[])


def measured(benchmark="odd.sort", **parameters):
    return Measurement(
        benchmark=benchmark, metric="wall_time", unit="s", samples=[1], parameters=parameters
    )


def giving(timed=True, **fields):
    return StepSpec("a", lambda step: Outcome(**fields), timed=timed)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (giving(measurements=[measured(n=1), measured(n=1)]), "two measurements of wall_time"),
        (giving(measurements=[measured("reward.parallel")]), "Start its name with odd"),
        (giving(), "is timed, and gave no measurement"),
        (giving(timed=False, measurements=[measured()]), "is not timed, and gave a measurement"),
    ],
)
def test_an_outcome_that_would_lose_or_mix_results_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        call_step("odd", spec, [], None)


def test_a_failure_in_an_outcome_fails_a_check_and_keeps_the_measurements():
    results = [measured(n=1), measured(n=2)]
    (check,) = call_step("odd", giving(measurements=results), [], None).checks
    assert check.passed
    spec = giving(measurements=results, failures=[Failure(benchmark="odd.b", message="no index")])
    outcome = call_step("odd", spec, [], None)
    assert [(check.name, check.passed) for check in outcome.checks] == [(*checks_of(spec), False)]
    assert outcome.measurements == results
