"""The steps that the assets ``count_matrices`` and ``preprocessed_cells`` run."""

from dataclasses import replace

from nightbench.cells.engines import OpenSession, start_engine
from nightbench.cells.locations import StoragePath
from nightbench.cells.settings import CellsSettings
from nightbench.formats.atomic import write_json
from nightbench.formats.hashing import hash_value
from nightbench.formats.json_files import read_versioned_json
from nightbench.measure import time_work
from nightbench.model import Parameters
from nightbench.steps import Outcome, Source, Step

FORMAT_VERSION = 1
OUTPUT_NAME = "preprocessed.zarr"
_POINTER_NAME = "counts.json"
_CONVERTED_NAME = "counts.zarr"
# The sample is named by its generator, since its bytes vary with the HDF5 library's version.
_SAMPLE = Source(input_hash=hash_value("cells sample 1"), sample=True)


def load_counts(step: Step, settings: CellsSettings) -> Outcome:
    """Leave the matrix where executors can read it by rows: in place, or converted."""
    from nightbench.cells.figures import preview_counts
    from nightbench.cells.readers import open_counts, prepare_counts
    from nightbench.cells.readers.counts import MatrixChoice
    from nightbench.cells.sample import write_sample

    given = StoragePath.of(settings.input or step.output / "sample.h5")
    if settings.input is None:
        write_sample(given.path)
    choice = MatrixChoice(settings.layer, settings.raw)
    with open_counts(given, settings.genome, choice) as counts:
        in_place = counts.matrix is not None and not str(choice)
        other_matrices = counts.other_matrices
    warnings = []
    if not in_place:
        warnings = prepare_counts(
            given.url, step.output / _CONVERTED_NAME, genome=settings.genome, choice=choice
        )
    write_json(
        step.output / _POINTER_NAME,
        {"format_version": FORMAT_VERSION, "location": given.url if in_place else _CONVERTED_NAME},
    )
    with open_counts(
        given if in_place else StoragePath.of(step.output / _CONVERTED_NAME)
    ) as counts:
        as_given = replace(counts, source=given.url, other_matrices=other_matrices)
        outcome = preview_counts(as_given, assume_counts=settings.assume_counts)
    source = Source(input_hash=given.content_hash()) if settings.input else _SAMPLE
    if str(choice):
        source = Source(input_hash=hash_value([source.input_hash, str(choice)]))
    facts = {"input": settings.input} if settings.input else {}
    return outcome.model_copy(update={"source": source, "facts": facts, "warnings": warnings})


def find_counts(step: Step) -> str:
    """Return the location of the Zarr store that ``count_matrices`` chose or wrote."""
    folder = step.inputs["count_matrices"]
    pointer = read_versioned_json(folder / _POINTER_NAME, FORMAT_VERSION)
    location: str = pointer["location"]
    return str(folder / location) if location == _CONVERTED_NAME else location


def preprocess_cells(step: Step, settings: CellsSettings, open_session: OpenSession) -> Outcome:
    """Run the recipe on a warm engine, time it, and check what it wrote."""
    from nightbench.cells.figures import describe_output
    from nightbench.cells.recipe import run_recipe

    counts, output = find_counts(step), StoragePath.of(step.output / OUTPUT_NAME)
    warnings: list[str] = []
    results = []
    with start_engine(settings.engine, settings.cores, warnings.append, open_session) as engine:

        def run() -> None:
            result = run_recipe(
                counts,
                output.url,
                n_top_genes=settings.n_top_genes,
                pca=settings.pca,
                assume_counts=settings.assume_counts,
                engine=engine,
                genome=settings.genome,
                on_warning=lambda warning: None,  # The outcome reports them once.
            )
            results.append(result)

        engine.warm_up()
        timing = time_work(
            "cells.recipe", run, repeats=settings.recipe_repeats, warmup=0, set_up=output.remove
        )
    result = results[-1]
    parameters: Parameters = {
        "engine": engine.name,
        "cores": engine.cores,
        "n_top_genes": settings.n_top_genes,
    }
    if settings.pca:
        parameters["pca"] = settings.pca
    if settings.genome is not None:
        parameters["genome"] = settings.genome
    if engine.name == "spark":
        parameters |= settings.spark_config
    wall_time, _, peak_memory = timing.measurements("cells.recipe", parameters)
    return describe_output(output, result, timing.median_s).model_copy(
        update={"measurements": [wall_time, peak_memory], "warnings": warnings + result.warnings}
    )
