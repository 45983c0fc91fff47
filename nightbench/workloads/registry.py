"""Finds the workloads: ours, and those that packages offer as ``nightbench.workloads``."""

import re
import sys
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator
from contextlib import redirect_stdout
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, NoReturn

from nightbench.errors import InputError, describe
from nightbench.model import OWN_WORKLOAD
from nightbench.steps.names import GATE_JOB, NIGHTLY_JOB, workload_job
from nightbench.workloads.declaration import StepSpec, Workload
from nightbench.workloads.mistakes import lineage_mistakes, mistakes_in

ENTRY_POINT_GROUP = "nightbench.workloads"
BUILT_IN_STEPS = {
    "reward": ("sql_databases", "rollouts", "reward_scores", "reward_timings"),
    "graphs": ("docking_systems", "compact_dataset", "compact_dataset_report"),
    "cells": ("count_matrices", "preprocessed_cells", "spark_scaling_table", "spark_scaling_model"),
    "trials": ("trial_specs", "trial_shards", "merged_trials", "trial_summary"),
    "custom": (),
}
BUILT_IN = tuple(BUILT_IN_STEPS)

_HISTORY_ASSETS = (
    "benchmark_history",
    "investigations",
    "regressions",
    "benchmark_report",
    "mongo_export",
)
_NAME = re.compile(r"[a-z][a-z0-9_]*")
# The tables, resources, commands and attributes of the settings that a workload's would replace.
_RESERVED = frozenset(
    "alerts artifacts backfill benchmarks compare construct copy dataproc dict doctor file "  # noqa: SIM905
    "folder gate history init investigate io_manager json metrics mongo report run schedule "
    "schema slurm steps ui validate".split()
)
_doctors = SimpleNamespace()
"""Those of the workloads that cannot be loaded, where ``Workload.doctor`` can name them."""


@cache
def known_workloads() -> dict[str, Workload]:
    """By name, whether or not their libraries are installed.

    One that cannot be loaded gets a step that fails, and costs the others nothing.
    """
    packages = {name: "benchmarks" if name == OWN_WORKLOAD else name for name in BUILT_IN}
    found = {
        name: resolve_name(f"nightbench.{package}.workload:WORKLOAD")
        for name, package in packages.items()
    }
    entries = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda each: each.name)
    offered = {}
    for entry in entries:
        in_use = {*_RESERVED, *found, *(each.table for each in found.values() if each.table)}
        if entry.name in in_use or not _NAME.fullmatch(entry.name):
            workload = _misnamed(entry, in_use | {each.name for each in entries}, in_use)
        else:
            workload = _load(entry, in_use)
        found[workload.name], offered[workload.name] = workload, entry
    for name, entry in offered.items():
        if problem := "; ".join(_clashes(name, found)):
            found[name] = _stand_in(name, entry, problem, found[name].table)
    return found


def installed_workloads() -> dict[str, Workload]:
    return {name: each for name, each in known_workloads().items() if not each.missing_modules}


def require_workloads(names: Iterable[str]) -> None:
    """Raise an error that says what to install, or what may have been meant."""
    known = known_workloads()
    for name in names:
        if name not in known:
            remedy = f"Choose from {', '.join(known)}."
            raise InputError(f"there is no workload {name!r}", remedy=remedy)
        known[name].require_installed()


def _load(entry: EntryPoint, in_use: Collection[str]) -> Workload:
    table = None
    try:
        with redirect_stdout(sys.stderr):  # What it prints would spoil a command's JSON.
            workload = entry.load()
        if not isinstance(workload, Workload) or workload.name != entry.name:
            problem = f"it is no Workload named {entry.name}"
        elif workload.table in in_use:
            problem = f"the name of its table, {workload.table}, is taken"
        else:
            table, problem = workload.table, "; ".join(mistakes_in(workload))
            if not problem:
                return workload
    except (Exception, SystemExit) as error:  # A script may parse arguments as it is imported.
        problem = describe(error)
    return _stand_in(entry.name, entry, problem, table)


def _misnamed(entry: EntryPoint, names: Collection[str], tables: Collection[str]) -> Workload:
    name = "_".join(re.findall(r"[a-z0-9]+", entry.name.lower()))
    while name in names or not _NAME.fullmatch(name):
        name = f"other_{name}"
    if entry.name in tables:
        return _stand_in(name, entry, f"the name {entry.name} is taken")
    problem = f"the name {entry.name} must start with a small letter, and hold only a-z, 0-9 and _"
    return _stand_in(name, entry, problem, table=entry.name)


def _clashes(name: str, found: dict[str, Workload]) -> Iterator[str]:
    """Of two steps of one name, that of the earlier workload keeps it."""
    workload, names = found[name], list(found)
    # Dagster keeps the names of jobs and of assets in one namespace.
    taken = dict.fromkeys([NIGHTLY_JOB, GATE_JOB, *map(workload_job, names)], "a job")
    taken |= dict.fromkeys(_HISTORY_ASSETS, "an asset of the history")
    taken |= {_import_step(other): f"the workload {other}" for other in names if other != name}
    for other in names[: names.index(name)]:
        taken |= dict.fromkeys(_lineage(found[other]), f"the workload {other}")
    for step in workload.steps:
        if step.name.startswith("custom_") and step.name != _import_step(name):
            yield f"the step {step.name} needs another name, since custom_ is for own benchmarks"
    upstream = dict(ChainMap(*map(_lineage, found.values())))
    yield from lineage_mistakes(workload, taken, upstream)


def _lineage(workload: Workload) -> dict[str, Collection[str]]:
    if workload.name in BUILT_IN_STEPS:
        return dict.fromkeys(BUILT_IN_STEPS[workload.name], ())
    return {step.name: step.after for step in workload.steps}


def _stand_in(name: str, entry: EntryPoint, problem: str, table: str | None = None) -> Workload:
    fail = partial(_fail, f"the workload {entry.value} cannot be loaded: {problem}")
    setattr(_doctors, name, lambda settings: {name: fail})
    return Workload(
        name,
        "It cannot be loaded.",
        dict[str, Any],
        [StepSpec(_import_step(name), fail, timed=True)],
        doctor=f"{__name__}:_doctors.{name}",
        table=table,
    )


def _import_step(workload: str) -> str:
    return f"{workload}_import"


def _fail(problem: str, *arguments: object) -> NoReturn:
    raise InputError(problem, remedy="Mend its package, or uninstall it.")
