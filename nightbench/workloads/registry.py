"""Finds the built-in workloads and those of other packages, and validates the latter.

A mistake in one declaration must be caught here, since in Dagster it would stop every workload.
"""

import keyword
import re
import sys
from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from enum import EnumType
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin

from pydantic import ValidationError

from nightbench.errors import InputError, describe
from nightbench.formats.messages import suggest
from nightbench.model import OWN_WORKLOAD
from nightbench.runs import CHECKS_STEP, GATE_JOB, NIGHTLY_JOB, workload_job
from nightbench.settings.section import Section
from nightbench.workloads.declaration import BUILT_IN, COMPLETE_CHECK, Service, StepSpec, Workload
from nightbench.workloads.feeds import path_settings

_STEP_NAME = re.compile(r"(?!__)\w+", re.ASCII)
_KIND = re.compile(r"[\w.-]{1,50}", re.ASCII)
_SHARED_SERVICES = {*get_args(Service)} - {"spark"}  # Spark is set up by the table [cells].
_DAGSTER_WORDS = {
    *("arg_dict", "bool", "conf", "config", "context", "dict", "float", "input", "input_arg_dict"),
    *("int", "meta", "output", "output_arg_dict", "str", "type", *keyword.kwlist),
}
_RESOURCE_METHODS = ("backend", "for_steps", "plain")
_PLAIN_TYPES = (str, int, float, bool, list, dict, Any)
ENTRY_POINT_GROUP = "nightbench.workloads"
_PLATFORM_ASSETS = {
    "history": [
        "recorded_measurements",
        "benchmark_history",
        "investigations",
        "regressions",
        "benchmark_report",
        "mongo_export",
    ],
    "gate": ["gate_comparison"],
}
_NAME = re.compile(r"[a-z][a-z0-9_]*")
# The tables, resources, commands and attributes of the settings that a workload's would replace.
_RESERVED = frozenset(
    "alerts artifacts backfill benchmarks compare construct copy dataproc dict doctor file "  # noqa: SIM905
    "folder gate history init investigate io_manager json metrics mongo nightbench profile "
    "report run schedule schema slurm steps ui validate".split()
)
_doctors = SimpleNamespace()
"""Holds the checks of workloads that cannot be loaded, so ``Workload.doctor`` can name them."""


def _mistakes_in(workload: Workload) -> Iterator[str]:
    """Yield the mistakes in a declaration that do not depend on other workloads."""
    if not isinstance(workload.purpose, str):
        yield "its purpose must be a line of text"
    if not (_is_list_of(str, workload.requires) and all(map(str.isidentifier, workload.requires))):
        yield "requires must list top-level modules, as in requires=['sklearn']"
    for part in ("commands", "doctor", "importers"):
        if (reference := getattr(workload, part)) is not None and not _may_resolve(reference):
            yield f"{part} must name something as 'module:object', and {reference!r} does not"
    if workload.has_section:
        yield from _settings_mistakes(workload.settings)
    elif workload.settings is not None:
        yield "its settings must be a subclass of Section"
    if not _is_list_of(StepSpec, workload.steps):
        yield "its steps must be a list of StepSpec"
        return
    if not (workload.steps or workload.commands or workload.importers):
        yield "it has no steps"
    for name, times in Counter(step.name for step in workload.steps).items():
        if times > 1:
            yield f"{times} steps are named {name}"
    for step in workload.steps:
        yield from _step_mistakes(step)


def _lineage_mistakes(
    workload: Workload, taken: Mapping[str, str], upstream: Mapping[str, Collection[str]]
) -> Iterator[str]:
    """Yield clashing names, unknown steps and cycles.

    ``taken`` maps each name to its owner, and ``upstream`` each step to the steps that it reads.
    """
    for step in workload.steps:
        if step.name in taken:
            yield f"the step {step.name} needs another name, since {taken[step.name]} has that one"
        for name in step.after:
            if name not in upstream:
                advice = suggest(name, upstream, "Name a step of a workload.")
                yield f"the step {step.name} comes after {name}, which is no step. {advice}"
    try:
        TopologicalSorter(upstream).prepare()
    except CycleError as error:
        if any(step.name in error.args[1] for step in workload.steps):
            yield f"its steps go in a circle: {' -> '.join(error.args[1])}"


def _step_mistakes(step: StepSpec) -> Iterator[str]:
    is_function = callable(step.work) and "<" not in getattr(step.work, "__qualname__", "")
    if not (is_function or _may_resolve(step.work)):
        yield f"the work of the step {step.name} must be a function at the top of a module"
    if not _is_list_of(str, step.after):
        yield f"the step {step.name} needs a list of names, as in after=['first_step']"
    if not (_is_list_of(str, step.kinds) and all(map(_KIND.fullmatch, step.kinds))):
        yield f"the step {step.name} needs a list of words, as in kinds=['python']"
    if not (_is_list_of(str, step.uses) and set(step.uses) <= _SHARED_SERVICES):
        yield f"the step {step.name} may list in uses only {', '.join(sorted(_SHARED_SERVICES))}"
    if step.table is not None and not str(step.table).endswith((".csv", ".jsonl", ".parquet")):
        yield f"the table of the step {step.name} must be a .csv, .jsonl or .parquet file"
    if step.name in _DAGSTER_WORDS:
        yield f"the step {step.name} needs another name, since Dagster keeps that one"
    if not (isinstance(step.checks, Mapping) and _is_list_of(str, [*step.checks.values()])):
        yield f"the step {step.name} needs checks={{'name': 'What it says.'}}"
        return
    if step.measures and COMPLETE_CHECK in step.checks:
        yield f"the check {COMPLETE_CHECK} needs another name, since every timed step has that one"
    for name in (step.name, *step.checks):
        if not _STEP_NAME.fullmatch(name):
            yield f"the name {name!r} may hold only letters, digits and underscores"


def _settings_mistakes(settings: type[Section]) -> Iterator[str]:
    fields = settings.model_fields
    for key, field in fields.items():
        if field.is_required():
            yield f"the setting {key} has no default"
        if field.alias or key in _RESOURCE_METHODS:
            yield f"the setting {key} needs another name, and may have no alias"
        if not _suits_the_launchpad(field.annotation):
            yield (
                f"the setting {key} must be a str, int, float, bool or Location, "
                "a list, dict or optional of them, or a Literal of strings"
            )
    if not any(field.is_required() or field.alias for field in fields.values()):
        yield from _default_mistakes(settings)


def _default_mistakes(settings: type[Section]) -> Iterator[str]:
    """Yield invalid defaults, which pydantic does not check, and relative paths."""
    defaults = dict(settings.model_construct())
    try:
        here, there = (
            settings.model_validate(defaults, strict=True, context={"folder": Path(folder)})
            for folder in ("/here", "/there")
        )
    except ValidationError as error:
        for detail in error.errors():
            key = ".".join(map(str, detail["loc"])) or "its settings"
            yield f"the default of {key} does not suit ({detail['msg']})"
        return
    for key in defaults:
        if getattr(here, key) != getattr(there, key):
            yield f"the default of {key} is a relative path, which only the settings file may give"


def _suits_the_launchpad(kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return _is_list_of(str, get_args(kind))
    return _is_plain(kind)


def _is_plain(kind: Any) -> bool:
    origin, parts = get_origin(kind), [part for part in get_args(kind) if part is not NoneType]
    if origin is Annotated or (origin in (Union, UnionType) and len(parts) == 1):
        return _is_plain(parts[0])
    if origin in (list, dict):
        return all(map(_is_plain, parts))
    return kind in _PLAIN_TYPES or isinstance(kind, EnumType)


def _is_list_of(kind: type, items: object) -> bool:
    return isinstance(items, list | tuple) and all(isinstance(item, kind) for item in items)


def _may_resolve(reference: object) -> bool:
    """True if a ``module:object`` seems to exist. It does not import the module."""
    if not isinstance(reference, str):
        return False
    module = reference.partition(":")[0]
    try:
        found = resolve_name(reference) if module in sys.modules else find_spec(module)
    except (AttributeError, ImportError, ValueError):
        return False
    return found is not None


@cache
def known_workloads() -> dict[str, Workload]:
    """Return all workloads by name, whether or not their libraries are installed.

    One that cannot be loaded gets a step that fails, and costs the others nothing.
    """
    packages = {name: "benchmarks" if name == OWN_WORKLOAD else name for name in BUILT_IN}
    found = {
        name: resolve_name(f"nightbench.{package}.workload:WORKLOAD")
        for name, package in packages.items()
    }
    entries = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda item: item.name)
    offered = {}
    for entry in entries:
        in_use = {*_RESERVED, *found, *(item.table for item in found.values() if item.table)}
        if entry.name in in_use or not _NAME.fullmatch(entry.name):
            workload = _misnamed(entry, in_use | {item.name for item in entries}, in_use)
        else:
            workload = _load(entry, in_use)
        found[workload.name], offered[workload.name] = workload, entry
    for name, entry in offered.items():
        if problem := "; ".join(_clashes(name, found)):
            found[name] = _broken_workload(name, entry, problem, found[name].table)
    return found


def installed_workloads() -> dict[str, Workload]:
    return {name: item for name, item in known_workloads().items() if not item.missing_modules}


def require_workloads(names: Iterable[str]) -> None:
    """Raise an error that says what to install, or what may have been meant."""
    known = known_workloads()
    for name in names:
        if name not in known:
            remedy = f"Choose from {', '.join(known)}."
            raise InputError(f"there is no workload {name!r}", remedy=remedy)
        known[name].require_installed()


def reader_of(setting: str) -> StepSpec:
    """Return the step that first reads the file which a setting such as ``reward.gold`` names."""
    readers = {
        f"{workload.name}.{name}": next(
            (step for step in workload.steps if name in step.reads), workload.steps[0]
        )
        for workload in installed_workloads().values()
        if workload.has_section and workload.steps
        for name in path_settings(workload.settings)
    }
    if setting not in readers:
        remedy = suggest(setting, readers, f"Choose from {', '.join(readers)}.")
        raise InputError(f"inputs has {setting}, which is no setting of a path", remedy=remedy)
    return readers[setting]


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
            table, problem = workload.table, "; ".join(_mistakes_in(workload))
            if not problem:
                return workload
    except (Exception, SystemExit) as error:  # A script may parse arguments as it is imported.
        problem = describe(error)
    return _broken_workload(entry.name, entry, problem, table)


def _misnamed(entry: EntryPoint, names: Collection[str], tables: Collection[str]) -> Workload:
    name = "_".join(re.findall(r"[a-z0-9]+", entry.name.lower()))
    while name in names or not _NAME.fullmatch(name):
        name = f"other_{name}"
    if entry.name in tables:
        return _broken_workload(name, entry, f"the name {entry.name} is taken")
    problem = f"the name {entry.name} must start with a small letter, and hold only a-z, 0-9 and _"
    return _broken_workload(name, entry, problem, table=entry.name)


def _clashes(name: str, found: dict[str, Workload]) -> Iterator[str]:
    """Yield a workload's clashes with other names. Of two equal ones, the earlier wins."""
    workload, names = found[name], list(found)
    # Dagster keeps the names of jobs and of assets in one namespace.
    taken = dict.fromkeys([NIGHTLY_JOB, GATE_JOB, *map(workload_job, names)], "a job")
    taken[CHECKS_STEP] = "the step that checks for regressions"
    for group, assets in _PLATFORM_ASSETS.items():
        taken |= dict.fromkeys(assets, f"an asset of the {group}")
    taken |= {_import_step(other): f"the workload {other}" for other in names if other != name}
    for other in names[: names.index(name)]:
        taken |= dict.fromkeys(_lineage(found[other]), f"the workload {other}")
    for step in workload.steps:
        if step.name.startswith("custom_") and step.name != _import_step(name):
            yield f"the step {step.name} needs another name, since custom_ is for own benchmarks"
    upstream = dict(ChainMap(*map(_lineage, found.values())))
    yield from _lineage_mistakes(workload, taken, upstream)


def _lineage(workload: Workload) -> dict[str, Collection[str]]:
    return {step.name: step.after for step in workload.steps}


def _broken_workload(
    name: str, entry: EntryPoint, problem: str, table: str | None = None
) -> Workload:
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
    raise InputError(problem, remedy="Fix its package, or uninstall it.")
