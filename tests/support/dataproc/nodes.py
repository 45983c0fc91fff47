"""The stand-in's machines: they have the packages that their cluster asked for, and no others."""

import os
import re
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

SPARK_HOME = Path(metadata.distribution("pyspark").locate_file("pyspark"))
# These JVMs live for seconds, so optimizing or verifying their code costs more than it saves.
QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
# On a busy machine, executors can take more than a minute to start.
PATIENT = {"spark:spark.scheduler.maxRegisteredResourcesWaitingTime": "500s"}


def node_python(cluster, folder):
    """An interpreter without Nightbench, so that a job has only the code that was shipped."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    pinned = cluster["config"]["softwareConfig"].get("properties", {}).get("dataproc:pip.packages")
    for package in _with_dependencies(pinned.split(",") if pinned else []):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
    return folder / "bin" / "python"


def _with_dependencies(requirements):
    found, waiting = {}, [Requirement(text) for text in requirements]
    while waiting:
        wanted = waiting.pop()
        if (key := (canonicalize_name(wanted.name), *sorted(wanted.extras))) not in found:
            found[key] = metadata.distribution(wanted.name)
            for needed in map(Requirement, found[key].requires or []):
                extras = ({"extra": extra} for extra in ("", *wanted.extras))
                if not needed.marker or any(map(needed.marker.evaluate, extras)):
                    waiting.append(needed)
    return found.values()


def spark_submit(cluster, python, script, python_files, arguments):
    """The command and environment of a job. Each worker is an executor in a process of its own."""
    workers = cluster["config"].get("workerConfig", {}).get("numInstances", 0)
    properties = spark_properties(cluster) | {"spark.executor.memory": "1g"}
    cores = properties["spark.executor.cores"]
    master = f"local-cluster[{workers},{cores},1024]" if workers else f"local[{cores}]"
    # Workers write under Spark's home, which must not be the installed package.
    home = script.parent / "spark"
    home.mkdir()
    for part in ("bin", "jars", "python"):
        (home / part).symlink_to(SPARK_HOME / part)
    command = submit_command(home, master, properties, python_files)
    return [*command, script, *arguments], spark_environment(python, home, script.parent)


def spark_properties(cluster):
    """The cluster's, for a standalone master, which counts cores where YARN counts executors."""
    given = cluster["config"]["softwareConfig"]["properties"].items()
    spark = {key.removeprefix("spark:"): value for key, value in given if key.startswith("spark:")}
    cores = int(spark["spark.executor.instances"]) * int(spark["spark.executor.cores"])
    return spark | {"spark.cores.max": cores}


def submit_command(home, master, properties, python_files):
    command = [home / "bin" / "spark-submit", "--master", master]
    for setting in ("ui.enabled=false", "driver.host=127.0.0.1", "driver.bindAddress=127.0.0.1"):
        command += ["--conf", f"spark.{setting}"]
    for key, value in properties.items():
        command += ["--conf", f"{key}={value}"]
    if python_files:
        command += ["--py-files", ",".join(map(str, python_files))]
    return command


def spark_environment(python, home, scratch):
    (core_jar,) = home.glob("jars/spark-core_*.jar")
    return {
        **_environment(),
        "SPARK_HOME": str(home),
        "SPARK_SCALA_VERSION": re.search(r"_(2\.\d+)-", core_jar.name)[1],
        "JAVA_TOOL_OPTIONS": QUICK_JVM,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(scratch),
        "PYSPARK_PYTHON": str(python),
        "PYSPARK_DRIVER_PYTHON": str(python),
    }


def plain_python(cluster, python, script, python_files, arguments):
    """For a script that needs no Spark, in a test of something else."""
    return [python, "-S", script, *arguments], _environment()


def _environment():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
