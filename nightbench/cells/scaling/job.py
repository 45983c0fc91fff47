"""The recipe as a Spark job: ``job.py INPUT OUTPUT --cores N --n-top-genes N [OPTIONS]``.

A cluster runs this file with our zip on its path. It must work on Spark 3.5, and import no more
than the packages in ``JOB_PACKAGES``.
"""

import argparse
import json
import sys

from nightbench.cells.engines import Engine, SparkEngine
from nightbench.cells.locations import StoragePath
from nightbench.cells.readers import open_counts
from nightbench.cells.recipe import run_recipe
from nightbench.errors import describe
from nightbench.formats.hashing import hash_value

REPORT_PREFIX = "nightbench-report: "
# The versions are fixed, since those installed here may need a newer Python than the cluster's.
# These have wheels for Python 3.11 (images 2.2 and 2.3) and 3.12 (image 3.0).
JOB_PACKAGES = [
    "anndata==0.12.19",
    "chardet==7.4.3",
    "filelock==4.7.0",
    "fsspec==2026.9.0",
    "gcsfs==2026.12.0",
    "h5py==3.16.0",
    "lazy-loader==0.6",
    "numba==0.68.1",
    "numcodecs==0.16.6",
    "numpy==2.4.6",
    "pandas==2.3.3",
    "scipy==1.17.1",
    "zarr==3.1.6",
    # The image's own pyarrow, which pandas imports, may have been built for an older numpy.
    "pyarrow==27.0.0",
]


def run_job(engine: Engine, arguments: list[str]) -> None:
    """Run the recipe, and print a report of the result for the sweep to read."""
    options = _parse(arguments)
    slots_at_first = _slots(engine)
    try:
        result = run_recipe(
            options.counts,
            options.output,
            n_top_genes=options.n_top_genes,
            genome=options.genome,
            pca=options.pca,
            assume_counts=options.assume_counts,
            engine=engine,
        )
    except Exception as error:
        _report(error=describe(error))
        raise
    _report(
        compute_s=round(result.seconds, 6),
        genes_hash=_genes_hash(options.output),
        slots=min(slots_at_first, _slots(engine)),
    )


def main(arguments: list[str]) -> None:
    from pyspark import SparkConf, SparkContext

    with SparkContext(conf=SparkConf().setAppName("nightbench-zheng17")) as context:
        run_job(SparkEngine(context, _parse(arguments).cores), arguments)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("counts")
    parser.add_argument("output")
    parser.add_argument("--cores", type=int, required=True)
    parser.add_argument("--n-top-genes", type=int, required=True)
    parser.add_argument("--genome")
    parser.add_argument("--pca", type=int)
    parser.add_argument("--assume-counts", action="store_true")
    return parser.parse_args(arguments)


def _slots(engine: Engine) -> int:
    """Return how many tasks can run at once.

    Spark's scheduler is asked, because ``defaultParallelism`` can be set, and is never under 2.
    """
    if not isinstance(engine, SparkEngine):
        return engine.cores
    spark = engine.context._jsc.sc()
    return int(spark.maxNumConcurrentTasks(spark.resourceProfileManager().defaultResourceProfile()))


def _genes_hash(output: str) -> str:
    with open_counts(StoragePath.of(output)) as written:
        return hash_value(written.var["input_column"].tolist())


def _report(**fields: object) -> None:
    print(REPORT_PREFIX + json.dumps(fields), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
