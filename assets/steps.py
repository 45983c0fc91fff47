"""Builds an asset from each step that a workload declares."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dagster as dg

from dagster_nightbench.resources.artifacts import IO_MANAGER, TABLE_KEY
from dagster_nightbench.resources.history import TIMED_TAG
from dagster_nightbench.resources.nightbench import KEY
from dagster_nightbench.resources.steps import AssetEvents, run_step
from nightbench.errors import InputError
from nightbench.workloads import StepSpec, Workload
from nightbench.workloads.declaration import call_step, checks_of
from nightbench.workloads.feeds import store_feed
from nightbench.workloads.registry import installed_workloads, reader_of

TIMED = {TIMED_TAG: "true"}
"""The tag of an asset that records measurements."""

Feeds = Mapping[str, str | Sequence[str] | dg.AssetKey | dg.AssetsDefinition | dg.AssetSpec]
"""The team's asset that gives each setting, such as ``reward.rollouts``."""


def build_step_assets(feeds: Feeds, prefix: str) -> list[dg.AssetsDefinition]:
    theirs = {setting: _key_of(given) for setting, given in feeds.items()}
    readers = {setting: reader_of(setting).name for setting in theirs}

    def key_of(step: str) -> dg.AssetKey:
        return dg.AssetKey([KEY, step] if dg.AssetKey(step) in theirs.values() else step)

    return [
        _build_asset(
            workload,
            step,
            key_of,
            {setting: key for setting, key in theirs.items() if readers[setting] == step.name},
            prefix,
        )
        for workload in installed_workloads().values()
        for step in workload.steps
    ]


def _key_of(given: Any) -> dg.AssetKey:
    if isinstance(given, str):
        return dg.AssetKey.from_user_string(given)
    return dg.AssetKey.from_coercible(getattr(given, "key", given))


def _build_asset(
    workload: Workload,
    step: StepSpec,
    key_of: Callable[[str], dg.AssetKey],
    feeds: Mapping[str, dg.AssetKey],
    prefix: str,
) -> dg.AssetsDefinition:
    docstring = inspect.getdoc(step.work) if inspect.isfunction(step.work) else None
    tables: list[str] = [name for name in step.uses if name in ("slurm", "dataproc")]
    tables += [workload.name] if workload.has_section else []
    inputs = {setting.replace(".", "_"): setting for setting in feeds}

    @dg.asset(
        key=key_of(step.name),
        description=step.description or docstring or workload.purpose,
        group_name=workload.name,
        kinds=set(step.kinds),
        deps=list(map(key_of, step.after)),
        ins={name: dg.AssetIn(feeds[setting]) for name, setting in inputs.items()},
        tags=TIMED if step.measures else None,
        metadata={TABLE_KEY: step.table} if step.table else None,
        io_manager_key=IO_MANAGER,
        check_specs=[
            dg.AssetCheckSpec(name, asset=key_of(step.name), blocking=True, description=description)
            for name, description in checks_of(step).items()
        ],
        required_resource_keys={KEY, *(prefix + name for name in tables)},
    )
    def compute(context: dg.AssetExecutionContext, **values: Any) -> AssetEvents:
        def upstream() -> list[str]:
            for name in step.after:
                _require_own(context, key_of(name))
            store = getattr(context.resources, KEY).artifacts.store()
            for name, setting in inputs.items():
                store_feed(store, context.run.run_id, setting, values[name])
            return [*sorted(step.after), *feeds]

        resources = {name: getattr(context.resources, prefix + name) for name in tables}
        table = resources.get(workload.name)
        arguments = [table.for_steps(workload.settings)] if table else []
        arguments += [_service(context, name, resources.get(name, table)) for name in step.uses]
        work = partial(call_step, workload.name, step, arguments)
        yield from run_step(context, work, upstream=upstream, grace_s=step.grace_s)

    return compute


def _service(context: dg.AssetExecutionContext, name: str, resource: Any) -> object:
    """Return one of the things that a step ``uses``."""
    match name:
        case "slurm":
            return resource.cluster()
        case "dataproc":
            return resource if resource.enabled else None
        case "spark":
            return resource.session
        case "home":
            return getattr(context.resources, KEY).home
    asset = context.asset_key.to_user_string()
    return {"run_id": context.run.run_id, "job_name": context.job_name, "asset_keys": [asset]}


def _require_own(context: dg.AssetExecutionContext, key: dg.AssetKey) -> None:
    """Refuse an asset that replaced a step, since the step's old files would be read instead."""
    if context.job_def.asset_layer.get(key).io_manager_key != IO_MANAGER:
        raise InputError(
            f"the asset {key.to_user_string()} is not Nightbench's own, so it left no files",
            remedy="Keep Nightbench's asset, and name yours in nightbench_definitions(inputs=...).",
        )
