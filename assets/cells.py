"""The assets of the cells workload."""

from functools import partial
from pathlib import Path

import dagster as dg

from dagster_nightbench.assets.steps import TIMED, blocking_checks
from dagster_nightbench.resources.dataproc import DataprocResource
from dagster_nightbench.resources.spark import SparkResource
from dagster_nightbench.resources.steps import AssetEvents, StepsResource
from nightbench.cells.scaling.steps import model_scaling, sweep_counts
from nightbench.cells.settings import CellsSettings
from nightbench.cells.steps import load_counts, preprocess_cells
from nightbench.settings.loading import Settings

# A cancelled run has this long to cancel its jobs and have its clusters deleted.
_CLEAN_UP_S = 180.0


@dg.asset(
    group_name="cells",
    kinds={"zarr"},
    check_specs=blocking_checks(
        "count_matrices", values_are_counts="No value in the first cells is negative or not finite."
    ),
)
def count_matrices(
    context: dg.AssetExecutionContext, steps: StepsResource, cells: SparkResource
) -> AssetEvents:
    """One row is a cell, with its raw count of each gene, in a store that is read by rows."""
    yield from steps.run(context, partial(load_counts, settings=cells.plain(CellsSettings)))


@dg.asset(
    group_name="cells",
    kinds={"pyspark", "zarr"},
    deps=[count_matrices],
    tags=TIMED,
    check_specs=blocking_checks(
        "preprocessed_cells",
        every_cell_is_kept="The output has a row for each cell of the input.",
        genes_are_standardized="Read back, each gene has mean 0 and, unless constant, deviation 1.",
    ),
)
def preprocessed_cells(
    context: dg.AssetExecutionContext, steps: StepsResource, cells: SparkResource
) -> AssetEvents:
    """One row is a cell after the Zheng17 recipe: its scaled values of the most variable genes."""
    work = partial(
        preprocess_cells, settings=cells.plain(CellsSettings), open_session=cells.session
    )
    yield from steps.run(context, work)


@dg.asset(
    group_name="cells",
    kinds={"spark", "gcp"},
    deps=[count_matrices],
    tags=TIMED,
    check_specs=blocking_checks(
        "spark_scaling_table",
        a_job_succeeded="At least one job ran to its end.",
        clusters_agree="On each input, clusters of every size chose the same genes.",
        no_job_failed="No job failed, and no time limit stopped a cluster earlier than before.",
    ),
)
def spark_scaling_table(
    context: dg.AssetExecutionContext,
    steps: StepsResource,
    cells: SparkResource,
    dataproc: DataprocResource,
) -> AssetEvents:
    """One row is one job: the recipe on one size of input and of cluster, and how long it took."""
    sweep = partial(
        sweep_counts,
        settings=cells.plain(CellsSettings),
        dataproc=dataproc if dataproc.enabled else None,
        home=Path(steps.artifacts.home),
    )
    yield from steps.run(context, sweep, grace_s=_CLEAN_UP_S)


@dg.asset(group_name="cells", kinds={"scipy"}, deps=[spark_scaling_table])
def spark_scaling_model(context: dg.AssetExecutionContext, steps: StepsResource) -> AssetEvents:
    """One row is one fit of a job's time to its rows and cores, with its leave-one-out error."""
    yield from steps.run(context, model_scaling)


def build_assets(settings: Settings) -> list[dg.AssetsDefinition]:
    return [count_matrices, preprocessed_cells, spark_scaling_table, spark_scaling_model]


RESOURCE = SparkResource
