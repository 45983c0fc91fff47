"""The engines that run the recipe's tasks: Spark, or a pool of processes on this machine.

Spark's executors import this module, so at import it must need only the standard library.
"""

import gc
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, Literal, Protocol, Self, TypeVar, get_args

from nightbench.cores import usable_cores
from nightbench.errors import InputError, NightbenchError, describe

EngineName = Literal["auto", "spark", "processes"]
Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_CORES = 100_000
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
"""Each worker on this machine has one core, so its libraries get one thread."""

StartSession = Callable[[dict[str, str]], Any]
"""A function that creates a SparkSession from its config."""

JAVA_REMEDY = "Install Java 17 or later (on Debian: apt install default-jre-headless)."
_LOOPBACK = "127.0.0.1"
_JVM_EXIT_S = 20.0
_LOCAL_CONFIG = {
    "spark.app.name": "nightbench",
    "spark.driver.host": _LOOPBACK,
    "spark.driver.bindAddress": _LOOPBACK,
    # Other users of the machine can reach loopback too. A local Spark makes its own secret.
    "spark.authenticate": "true",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.maxResultSize": "0",
    # The JVM only hands out tasks, so its compiler and collector should take little of the cores.
    "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms64m",
    # Spark 4.1 and later can use a Unix socket. Over TCP, each task waits 40 ms for a delayed
    # acknowledgement.
    "spark.python.unix.domain.socket.enabled": "true",
    # Keeps the current folder, whose files may be named like modules, off the workers' path.
    "spark.executorEnv.PYTHONSAFEPATH": "1",
    **{f"spark.executorEnv.{name}": value for name, value in _ONE_THREAD.items()},
}

OpenSession = Callable[[int], AbstractContextManager[Any]]
"""A function that opens a SparkSession with the given number of cores."""


class Engine(Protocol):
    """Runs tasks in other processes, which need not share a disk."""

    @property
    def name(self) -> str: ...

    @property
    def cores(self) -> int: ...

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """Run the function on each task, and return the results in the order of the tasks."""

    def warm_up(self) -> None:
        """Start the workers and load the kernels, which the first task would otherwise do."""


def _check_cores(cores: int) -> int:
    if not 1 <= cores <= MAX_CORES:
        raise InputError(f"cores is {cores}", remedy=f"Ask for 1 to {MAX_CORES:,}.")
    return cores


def _run_task(function: Callable[[Task], Result], task: Task) -> Result:
    _prepare_worker()
    return function(task)


def _run_spark_task(function: Callable[[Task], Result], task: Task) -> Result | NightbenchError:
    """Run a task, and return any error that a retry cannot fix, so that Spark does not retry."""
    try:
        return _run_task(function, task)
    except InputError as error:
        return error
    except (OSError, MemoryError) as error:
        return NightbenchError(describe(error))


@cache
def _prepare_worker() -> None:
    import numpy as np
    from numcodecs import blosc

    from nightbench.cells import kernels

    # Each worker has one core.
    blosc.use_threads = False
    # Numba loads most of itself on its first call.
    kernels.inspect_values(np.zeros(1, np.float32))
    # Spark collects garbage after every task, which takes long with numba's many objects.
    gc.freeze()


class ProcessEngine:
    """Runs the recipe in a pool of processes on this machine, and needs no Java.

    Use it in a ``with`` block. Its workers stay warm from one recipe to the next.
    """

    name = "processes"

    def __init__(self, cores: int | None = None) -> None:
        from nightbench.runtime.worker import WorkerPool  # A cluster lacks its dependencies.

        self.cores = usable_cores() if cores is None else _check_cores(cores)
        self._pool = WorkerPool(self.cores, env=os.environ | _ONE_THREAD)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def warm_up(self) -> None:
        self.map(abs, range(self.cores))

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        return list(self._pool.map(partial(_run_task, function), tasks))


class SparkEngine:
    """Runs the recipe on your SparkSession or SparkContext, and leaves that running.

    ``cores`` sets the number of tasks. Give it where executors arrive late, as on YARN.
    """

    name = "spark"

    def __init__(self, spark: Any, cores: int | None = None) -> None:
        self.context = getattr(spark, "sparkContext", spark)
        self.cores = _check_cores(self.context.defaultParallelism if cores is None else cores)

    def warm_up(self) -> None:
        self.map(abs, range(self.cores))

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        try:
            partitions = self.context.parallelize(list(tasks), len(tasks))
            results = partitions.map(partial(_run_spark_task, function)).collect()
        except ConnectionError as error:
            raise NightbenchError(
                "Spark's JVM has ended",
                remedy="If memory ran out, use fewer cores or the engine named processes.",
            ) from error
        except Exception as error:  # Its class depends on the version and the kind of session.
            raise NightbenchError(f"Spark failed: {_cause(describe(error))}") from error
        for result in results:
            if isinstance(result, NightbenchError):
                raise result
        return list(results)


def java_command() -> str:
    """Return the Java executable that Spark would start."""
    home = os.environ.get("JAVA_HOME")
    return str(Path(home, "bin", "java")) if home else "java"


def java_is_installed() -> bool:
    return shutil.which(java_command()) is not None


@contextmanager
def local_spark(
    cores: int, config: Mapping[str, str] | None = None, start: StartSession | None = None
) -> Iterator[Any]:
    """Yield a SparkSession on loopback, with no web UI. Its JVM ends with the block."""
    if not java_is_installed():
        where = " in JAVA_HOME" if os.environ.get("JAVA_HOME") else ""
        raise InputError(f"Spark needs Java, and there is none{where}", remedy=JAVA_REMEDY)
    from pyspark import SparkContext

    from nightbench.runtime.staging import staged_folder  # A cluster lacks its dependencies.

    if SparkContext._gateway is not None:
        raise InputError(
            "Spark already runs in this process", remedy="Pass engine=SparkEngine(spark) to use it."
        )
    config = {"spark.master": f"local[{_check_cores(cores)}]", **_LOCAL_CONFIG, **(config or {})}
    session = None
    # A socket's path must be short, which TMPDIR may not be.
    sockets = staged_folder(Path("/tmp"), "nightbench-spark")
    with _quiet_py4j(), tempfile.TemporaryFile() as log, sockets as folder:
        if config["spark.master"].startswith("local"):
            folder.chmod(0o700)  # Spark's Unix sockets ask for no secret.
            config.setdefault("spark.python.unix.domain.socket.dir", str(folder))
        try:
            session = _start(start or _start_session, config, log)
            yield session
        finally:
            _stop(session)


def _start_session(config: dict[str, str]) -> Any:
    from pyspark.sql import SparkSession

    return SparkSession.builder.config(map=dict(config)).getOrCreate()


def _start(start: StartSession, config: dict[str, str], log: IO[bytes]) -> Any:
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    environment = {"SPARK_LOCAL_IP": _LOOPBACK, "PYSPARK_PYTHON": sys.executable}
    before = {name: os.environ.get(name) for name in environment}
    on_interrupt = signal.getsignal(signal.SIGINT)
    os.environ.update(environment)
    try:
        # Launched here, so that the JVM's chatter stays out of the user's terminal.
        launch = SparkConf(loadDefaults=False).setAll(list(config.items()))
        gateway = launch_gateway(launch, {"stdout": log, "stderr": log})  # type: ignore[no-untyped-call]
        SparkContext._ensure_initialized(gateway=gateway)
        return start(config)
    except Exception as error:
        log.seek(0)
        output = log.read().decode(errors="replace")
        # Where the JVM never came up, only its own output says why.
        has_jvm = SparkContext._gateway is not None
        cause = _cause(describe(error) if has_jvm or not output.strip() else output)
        raise NightbenchError(
            f"Spark did not start ({cause})",
            remedy=f"Check its config and the Java version. {JAVA_REMEDY}",
        ) from error
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        # Spark's own handler calls the JVM from inside the interrupted call, and outlives it.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)


def _stop(session: Any) -> None:
    """Stop the session and its JVM, whose config the next session would otherwise inherit."""
    from pyspark import SparkContext

    try:
        if session is not None:
            with suppress(Exception):  # The JVM may have died.
                session.stop()
    finally:
        gateway: Any = SparkContext._gateway
        SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None
        if gateway is not None and gateway.proc is not None:
            gateway.shutdown()
            # The JVM exits when its input closes, as it does when this process is killed.
            gateway.proc.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                gateway.proc.wait(_JVM_EXIT_S)
            gateway.proc.kill()
            gateway.proc.wait()


@contextmanager
def _quiet_py4j() -> Iterator[None]:
    """Hide the tracebacks that Py4J logs for Ctrl-C, and for each call to a dead JVM."""

    def is_not_from_py4j(record: logging.LogRecord) -> bool:
        return "py4j" not in Path(record.pathname).parts

    logging.getLogger().addFilter(is_not_from_py4j)
    try:
        yield
    finally:
        logging.getLogger().removeFilter(is_not_from_py4j)


def _cause(text: str) -> str:
    """Return the last line of a Java or Python traceback that names an exception."""
    causes = re.findall(r"[\w.]+(?:Error|Exception): .+", text)
    return str(causes[-1]) if causes else text.strip().partition("\n")[0]


@contextmanager
def start_engine(
    name: EngineName,
    cores: int | None,
    on_warning: Callable[[str], None],
    open_session: OpenSession = local_spark,
) -> Iterator[Engine]:
    """Start an engine by name. ``auto`` tries Spark, and falls back to processes with a warning."""
    if name not in get_args(EngineName):
        raise InputError(f"there is no engine {name!r}", remedy="Use auto, spark or processes.")
    available = usable_cores()
    cores = available if cores is None else _check_cores(cores)
    if cores > available:
        on_warning(f"{cores:,} cores were asked for, but this machine has only {available}.")
        cores = available
    with ExitStack() as stack:
        engine: Engine | None = None
        if name != "processes":
            try:
                session = stack.enter_context(open_session(cores))
                engine = SparkEngine(session, cores)
            except NightbenchError as error:
                if name == "spark":
                    raise
                on_warning(f"The recipe ran in processes, without Spark. {error}")
        yield engine or stack.enter_context(ProcessEngine(cores))
