"""Spark on this machine, for the cells workload."""

from contextlib import AbstractContextManager
from typing import Any

from dagster_nightbench.resources.section import Resource
from nightbench.cells.engines import local_spark
from nightbench.cells.settings import CellsSettings


class SparkResource(Resource, CellsSettings):
    """The count matrices of the cells workload, and the Spark that processes them."""

    def session(self, cores: int) -> AbstractContextManager[Any]:
        """A SparkSession, whose JVM ends with the ``with`` block."""
        return local_spark(cores, self.spark_config, _start_session)


def _start_session(config: dict[str, str]) -> Any:
    # Made on use: as a nested resource it would import PySpark into every Dagster process.
    from dagster_pyspark import LazyPySparkResource

    return LazyPySparkResource(spark_config=config).spark_session
