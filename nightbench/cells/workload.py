"""The declaration of the cells workload."""

from nightbench.cells.settings import CellsSettings
from nightbench.workloads import StepSpec, Workload

_STEPS = [
    StepSpec(
        "count_matrices",
        "nightbench.cells.steps:load_counts",
        description="One row is a cell, with its raw count of each gene.",
        kinds=["zarr"],
        checks={"values_are_counts": "No value in the first cells is negative or not finite."},
    ),
    StepSpec(
        "preprocessed_cells",
        "nightbench.cells.steps:preprocess_cells",
        description="One row is a cell after the recipe: its values of the most variable genes.",
        kinds=["pyspark", "zarr"],
        after=["count_matrices"],
        timed=True,
        uses=["spark"],
        checks={
            "every_cell_is_kept": "The output has a row for each cell of the input.",
            "genes_are_standardized": "Each gene has mean 0 and, unless constant, deviation 1.",
        },
    ),
    StepSpec(
        "spark_scaling_table",
        "nightbench.cells.scaling.steps:sweep_counts",
        description="One row is one job: the recipe on one size of input and of cluster.",
        kinds=["spark", "gcp"],
        after=["count_matrices"],
        timed=True,
        uses=["dataproc", "home"],
        table="results-*.csv",
        checks={
            "a_job_succeeded": "At least one job ran to its end.",
            "clusters_agree": "On each input, clusters of every size chose the same genes.",
            "no_job_failed": "No job failed, and no cluster ran out of time earlier than before.",
        },
        grace_s=180.0,  # To cancel its jobs and have its clusters deleted.
    ),
    StepSpec(
        "spark_scaling_model",
        "nightbench.cells.scaling.steps:model_scaling",
        description="One row is one fit of a job's time to its rows and cores, with its error.",
        kinds=["scipy"],
        after=["spark_scaling_table"],
    ),
]

WORKLOAD = Workload(
    name="cells",
    purpose="Preprocessing single-cell counts, and how that scales.",
    settings=CellsSettings,
    steps=_STEPS,
    commands="nightbench.cells.commands:app",
    doctor="nightbench.cells.doctor:checks",
    importers="nightbench.cells.importers:IMPORTERS",
    requires=["anndata", "numba", "pyspark", "zarr"],
)
