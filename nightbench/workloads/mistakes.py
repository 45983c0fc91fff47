"""Mistakes in a declaration. Left to Dagster, they would stop every other workload too."""

import keyword
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from enum import EnumType
from graphlib import CycleError, TopologicalSorter
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import ValidationError

from nightbench.formats.messages import suggest
from nightbench.settings.section import Section
from nightbench.workloads.declaration import COMPLETE_CHECK, StepSpec, Workload

_NAME = re.compile(r"(?!__)\w+", re.ASCII)
_DAGSTER_WORDS = {
    *("arg_dict", "bool", "conf", "config", "context", "dict", "float", "input", "input_arg_dict"),
    *("int", "meta", "output", "output_arg_dict", "str", "type", *keyword.kwlist),
}
_RESOURCE_METHODS = ("backend", "plain")
_PLAIN_TYPES = (str, int, float, bool, list, dict, Any)


def mistakes_in(workload: Workload) -> Iterator[str]:
    """Those that it has by itself."""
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


def lineage_mistakes(
    workload: Workload, taken: Mapping[str, str], upstream: Mapping[str, Collection[str]]
) -> Iterator[str]:
    """``taken`` says what has each name. ``upstream`` has all steps, with those that they read."""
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
    if not callable(step.work) or "<" in getattr(step.work, "__qualname__", ""):
        yield f"the work of the step {step.name} must be a function at the top of a module"
    if not _is_list_of(str, step.after):
        yield f"the step {step.name} needs a list of names, as in after=['first_step']"
    if step.name in _DAGSTER_WORDS:
        yield f"the step {step.name} needs another name, since Dagster keeps that one"
    if not (isinstance(step.checks, Mapping) and _is_list_of(str, [*step.checks.values()])):
        yield f"the step {step.name} needs checks={{'name': 'What it says.'}}"
        return
    if step.timed and COMPLETE_CHECK in step.checks:
        yield f"the check {COMPLETE_CHECK} needs another name, since every timed step has that one"
    for name in (step.name, *step.checks):
        if not _NAME.fullmatch(name):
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
    """Pydantic leaves defaults unchecked, and a relative path would start wherever we run."""
    defaults = dict(settings.model_construct())
    try:
        here, there = (
            settings.model_validate(defaults, strict=True, context={"folder": Path(folder)})
            for folder in ("/here", "/there")
        )
    except ValidationError as error:
        for each in error.errors():
            key = ".".join(map(str, each["loc"])) or "its settings"
            yield f"the default of {key} does not suit ({each['msg']})"
        return
    for key in defaults:
        if getattr(here, key) != getattr(there, key):
            yield f"the default of {key} is a relative path, which only the settings file may give"


def _suits_the_launchpad(kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return _is_list_of(str, get_args(kind))
    return _is_plain(kind)


def _is_plain(kind: Any) -> bool:
    origin, parts = get_origin(kind), [each for each in get_args(kind) if each is not NoneType]
    if origin is Annotated or (origin in (Union, UnionType) and len(parts) == 1):
        return _is_plain(parts[0])
    if origin in (list, dict):
        return all(map(_is_plain, parts))
    return kind in _PLAIN_TYPES or isinstance(kind, EnumType)


def _is_list_of(kind: type, items: object) -> bool:
    return isinstance(items, list | tuple) and all(isinstance(each, kind) for each in items)


def _may_resolve(reference: object) -> bool:
    """Without importing its module, which may be slow."""
    if not isinstance(reference, str):
        return False
    module = reference.partition(":")[0]
    try:
        found = resolve_name(reference) if module in sys.modules else find_spec(module)
    except (AttributeError, ImportError, ValueError):
        return False
    return found is not None
