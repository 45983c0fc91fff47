"""The ``[cells]`` table of the settings."""

from typing import Annotated

from pydantic import Field, field_validator

from nightbench.cells import DEFAULT_TOP_GENES
from nightbench.cells.engines import MAX_CORES, EngineName
from nightbench.settings.section import Location, Section

MAX_SIZES = 100
MAX_WORKER_CORES = 100_000
MAX_ROWS = 10**10
MAX_SWEEP_REPEATS = 100
MAX_JOB_S = 7 * 24 * 3600
ROWS_PLACEHOLDER = "{rows}"

MAX_REPEATS = 100


class SweepSettings(Section):
    worker_cores: list[int] = [1, 2]
    """The sweep makes one cluster of each size."""
    rows: list[int] = [5000, 50_000]
    """The input sizes of the sweep, in cells."""
    sweep_repeats: Annotated[int, Field(ge=1, le=MAX_SWEEP_REPEATS)] = 1
    """How often each cluster runs each input. Repeats tell noise from the model's misfit."""
    input_template: Location | None = None
    """The path of a ready input, with {rows} for its size. Without it, `input` is resampled."""
    sweep_output: Location | None = None
    """Where the jobs' outputs are kept. Without it, each is deleted once its job is timed."""
    stop_if_duration_exceeds: Annotated[float, Field(gt=0, le=MAX_JOB_S)] = 600.0
    """After a job that took more seconds than this, its cluster gets no larger input."""
    job_time_limit: Annotated[float, Field(gt=0, le=MAX_JOB_S)] = 3600.0
    """A job is cancelled after this many seconds."""
    script: Location | None = None
    """A PySpark script to time in place of the recipe. It gets the input and output paths."""
    script_files: list[Location] = []
    """The .py, .zip and .egg files that the script imports."""

    @property
    def script_paths(self) -> list[str]:
        """The script and then the files that it imports, or nothing if there is no script."""
        return [self.script, *self.script_files] if self.script else []

    @field_validator("worker_cores")
    @classmethod
    def _cores_are_possible(cls, cores: list[int]) -> list[int]:
        return _sorted_sizes(cores, 1, MAX_WORKER_CORES)

    @field_validator("rows")
    @classmethod
    def _rows_are_possible(cls, rows: list[int]) -> list[int]:
        return _sorted_sizes(rows, 2, MAX_ROWS)

    @field_validator("input_template")
    @classmethod
    def _template_has_the_size(cls, template: str | None) -> str | None:
        if template is not None and ROWS_PLACEHOLDER not in template:
            raise ValueError(f"it must hold {ROWS_PLACEHOLDER}, as in cells_{{rows}}.zarr")
        return template

    @field_validator("script_files")
    @classmethod
    def _spark_can_import_them(cls, files: list[str]) -> list[str]:
        for file in files:
            if not file.endswith((".py", ".zip", ".egg")):
                raise ValueError(f"Spark imports from .py, .zip and .egg files, and not {file}")
            if "," in file:
                raise ValueError(f"Spark cannot take a path with a comma, such as {file}")
        return files


def _sorted_sizes(sizes: list[int], least: int, most: int) -> list[int]:
    if not 1 <= len(sizes) <= MAX_SIZES:
        raise ValueError(f"it must list from 1 to {MAX_SIZES} sizes")
    if min(sizes) < least or max(sizes) > most:
        raise ValueError(f"each size must be from {least} to {most:,}")
    return sorted(set(sizes))


class CellsSettings(SweepSettings):
    input: Location | None = None
    """The count matrix. Without it, sample data is generated."""
    genome: str | None = None
    """The genome to use, where the input holds several."""
    layer: str | None = None
    """The layer that holds the counts, if X does not."""
    raw: bool = False
    """Take the counts from raw.X."""
    assume_counts: bool = False
    """Process values that look log-transformed or normalized, as if they were counts."""
    n_top_genes: Annotated[int, Field(ge=1)] = DEFAULT_TOP_GENES
    """How many genes the recipe keeps."""
    pca: Annotated[int | None, Field(ge=1)] = None
    """Also compute this many principal components, and store them as scanpy does."""
    engine: EngineName = "auto"
    """What runs the recipe. auto is Spark, or processes where Spark cannot start."""
    cores: Annotated[int | None, Field(ge=1, le=MAX_CORES)] = None
    """How many cores run the recipe. Default: all."""
    recipe_repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = 3
    """How often `preprocessed_cells` times the recipe."""
    spark_config: dict[str, str] = {}
    """Properties of the local Spark, such as "spark.driver.memory" = "4g"."""
