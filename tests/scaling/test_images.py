"""The recipe on what Dataproc's images have: their Python, their Spark, and the packages we send.

Spark's standalone cluster stands in for YARN. Its two workers offer the memory that YARN has on an
n2-standard-4, less the application master's on one of them, and it places executors by memory too.
"""

import os
import subprocess
from contextlib import ExitStack, contextmanager

import anndata
import numpy as np
import pytest

from nightbench.cells import run_recipe
from nightbench.cells.locations import StoragePath
from nightbench.cells.scaling.job import JOB_PACKAGES
from nightbench.clusters.spark import package_zip
from nightbench.runtime.processes import supervised
from tests.support.dataproc import nodes
from tests.support.dataproc.server import BUCKET
from tests.support.services import free_port, require_program, wait_for
from tests.support.sweeps import sweep, write_settings

pytestmark = [pytest.mark.drill, pytest.mark.timeout(1800)]

IMAGES = {"2.3-debian12": ("3.11", "3.5"), "3.0-debian12": ("3.12", "4.1")}
YARN_MB, APPLICATION_MASTER_MB = 13544, 1024
GOOGLES_EXECUTORS = {
    "spark:spark.executor.cores": "2",
    "spark:spark.executor.memory": "6157m",
    "spark:spark.executor.memoryOverhead": "615m",
    "spark:spark.scheduler.minRegisteredResourcesRatio": "0.75",
}
COUNTING_SCRIPT = """
from pyspark import SparkContext
from nightbench.cells.scaling import job

with SparkContext() as context:
    job._report(slots=job._slots(job.SparkEngine(context)))
"""


@pytest.fixture(scope="module", params=IMAGES)
def image(request, tmp_path_factory):
    python_version, spark_version = IMAGES[request.param]
    prefix = tmp_path_factory.mktemp("image") / "python"
    create = [require_program("micromamba"), "create", "--yes", "--quiet", "--prefix", prefix]
    subprocess.run([*create, "-c", "conda-forge", f"python={python_version}", "pip"], check=True)
    install = [prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*install, "--only-binary=:all:", *JOB_PACKAGES], check=True)
    subprocess.run([*install, f"pyspark=={spark_version}.*"], check=True)
    spark_home = prefix / f"lib/python{python_version}/site-packages/pyspark"
    return request.param, prefix / "bin/python", spark_home


@contextmanager
def standalone_cluster(python, spark_home, folder):
    """Yields the stand-in's ``launch``."""
    port = free_port()
    master = f"spark://127.0.0.1:{port}"
    environment = nodes.spark_environment(python, spark_home, folder)
    environment["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"

    def launch(cluster, _, script, python_files, arguments):
        given = nodes.spark_properties(cluster)
        sizes = (given[f"spark.executor.{part}"] for part in ("memory", "memoryOverhead"))
        container = {"spark.executor.memory": f"{sum(int(size[:-1]) for size in sizes)}m"}
        command = nodes.submit_command(spark_home, master, given | container, python_files)
        return [*command, script, *arguments], environment

    log = folder / "daemons.log"
    with ExitStack() as stack, log.open("wb") as output:

        def start(name, *arguments):
            command = [spark_home / "bin/spark-class", f"org.apache.spark.deploy.{name}"]
            command += ["--host", "127.0.0.1", "--webui-port", "0", *map(os.fspath, arguments)]
            stack.enter_context(supervised(command, env=environment, stdout=output, stderr=output))

        start("master.Master", "--port", str(port))
        wait_for(lambda: "ALIVE" in log.read_text(), "the master")
        for memory in (YARN_MB - APPLICATION_MASTER_MB, YARN_MB):
            start(
                "worker.Worker", "-c", "4", "-m", f"{memory}M", "-d", folder / str(memory), master
            )
        wait_for(lambda: log.read_text().count("Registering worker") >= 2, "the workers")
        yield launch


def test_eight_cores_are_eight_slots_and_give_the_local_answer(
    image, cloud, small_counts, tmp_path
):
    name, python, spark_home = image
    cells = {"input": str(small_counts), "n_top_genes": 50, "worker_cores": [8], "rows": [300]}
    cells["sweep_output"] = f"gs://{BUCKET}/kept"

    def sweep_with(properties, **more):
        properties = nodes.PATIENT | properties
        dataproc = cloud.settings(image=name, poll_interval=0.5, properties=properties)
        return sweep(write_settings(tmp_path / "s.toml", cells=cells | more, dataproc=dataproc))

    (tmp_path / "count.py").write_text(COUNTING_SCRIPT)
    (tmp_path / "code.zip").write_bytes(package_zip())
    with standalone_cluster(python, spark_home, tmp_path) as cloud.launch:
        googles = sweep_with(GOOGLES_EXECUTORS, script="count.py", script_files=["code.zip"])
        assert (tmp_path / "daemons.log").read_text().count("Launching executor") == 3
        ours = sweep_with({})

    (row,), (short,) = ours.rows, googles.rows
    assert (row.error, row.slots, ours.warnings) == ("", 8, [])
    assert (short.error, short.slots) == ("", 6)
    assert "A job on 8 cores had only 6 slots" in googles.warnings[0]
    run_recipe(row.input_path, tmp_path / "local.zarr", n_top_genes=50, engine="processes")
    expected = anndata.read_zarr(tmp_path / "local.zarr")
    written = anndata.read_zarr(StoragePath.of(row.output_path).zarr_store())
    assert written.var_names.equals(expected.var_names)
    np.testing.assert_allclose(written.X, expected.X, rtol=1e-5, atol=1e-5)
