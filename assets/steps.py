"""Builds assets from declared steps, and holds the tag and checks that all workloads use."""

import inspect
from functools import partial

import dagster as dg

from dagster_nightbench.resources.history import TIMED_TAG
from dagster_nightbench.resources.section import Resource
from dagster_nightbench.resources.steps import AssetEvents, StepsResource
from nightbench.workloads import StepSpec, Workload
from nightbench.workloads.declaration import call_step, checks_of

TIMED = {TIMED_TAG: "true"}
"""The tag of an asset that records measurements. ``benchmark_history`` depends on all of them."""


def blocking_checks(asset: str, /, **descriptions: str) -> list[dg.AssetCheckSpec]:
    """Declare checks whose failure stops the assets downstream."""
    return [
        dg.AssetCheckSpec(name, asset=asset, blocking=True, description=description)
        for name, description in descriptions.items()
    ]


def build_declared_assets(workload: Workload) -> list[dg.AssetsDefinition]:
    return [_build_asset(workload, step) for step in workload.steps]


def _build_asset(workload: Workload, step: StepSpec) -> dg.AssetsDefinition:
    described = step.work if inspect.isfunction(step.work) else None

    @dg.asset(
        name=step.name,
        description=(described and inspect.getdoc(described)) or workload.purpose,
        group_name=workload.name,
        kinds={"python"},
        deps=step.after,
        tags=TIMED if step.timed else None,
        check_specs=blocking_checks(step.name, **checks_of(step)),
        required_resource_keys={"steps", *([workload.name] if workload.has_section else [])},
    )
    def run_step(context: dg.AssetExecutionContext) -> AssetEvents:
        steps: StepsResource = context.resources.steps
        arguments = []
        if workload.has_section:
            table: Resource = getattr(context.resources, workload.name)
            arguments.append(table.plain(workload.settings))
        yield from steps.run(context, partial(call_step, workload.name, step, arguments))

    return run_step
