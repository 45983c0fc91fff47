"""The assets of the graphs workload."""

from functools import partial

import dagster as dg

from dagster_nightbench.assets.steps import TIMED, blocking_checks
from dagster_nightbench.resources.section import Resource
from dagster_nightbench.resources.slurm import SlurmResource
from dagster_nightbench.resources.steps import AssetEvents, StepsResource
from nightbench.graphs.settings import GraphsSettings
from nightbench.graphs.steps import build_compact_dataset, list_systems, report_on_dataset
from nightbench.settings.loading import Settings


@dg.asset(
    group_name="graphs",
    kinds={"python", "rdkit"},
    check_specs=blocking_checks(
        "docking_systems",
        systems_are_complete="Each system has the files that a build needs, or may be skipped.",
    ),
)
def docking_systems(
    context: dg.AssetExecutionContext, steps: StepsResource, graphs: Resource
) -> AssetEvents:
    """One row is a system: a protein, its crystal ligand and its docked poses."""
    yield from steps.run(context, partial(list_systems, settings=graphs.plain(GraphsSettings)))


@dg.asset(
    group_name="graphs",
    kinds={"rdkit", "numpy"},
    deps=[docking_systems],
    check_specs=blocking_checks(
        "compact_dataset",
        dataset_is_intact="Every pose is there, and matches its checksum and its invariants.",
    ),
)
def compact_dataset(
    context: dg.AssetExecutionContext, steps: StepsResource, graphs: Resource
) -> AssetEvents:
    """One row is a graph: a docked pose in its pocket, which is stored once for all poses."""
    yield from steps.run(
        context, partial(build_compact_dataset, settings=graphs.plain(GraphsSettings))
    )


@dg.asset(
    group_name="graphs",
    kinds={"pytorch", "slurm"},
    deps=[compact_dataset],
    tags=TIMED,
    check_specs=blocking_checks(
        "compact_dataset_report",
        smoke_test_passes="Every graph and batch that was read is as the manifest records it.",
    ),
)
def compact_dataset_report(
    context: dg.AssetExecutionContext,
    steps: StepsResource,
    graphs: Resource,
    slurm: SlurmResource,
) -> AssetEvents:
    """One row is a way to read the dataset, with its latency and its cost in memory."""
    work = partial(report_on_dataset, settings=graphs.plain(GraphsSettings), slurm=slurm.cluster())
    yield from steps.run(context, work)


def build_assets(settings: Settings) -> list[dg.AssetsDefinition]:
    return [docking_systems, compact_dataset, compact_dataset_report]
