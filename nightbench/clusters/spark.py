"""Spark jobs, and two ways to run them on this machine: by ``spark-submit`` or in one driver."""

import atexit
import io
import os
import subprocess
import sys
import threading
import time
import traceback
import zipfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Protocol, Self

from nightbench.clusters.tasks import read_tail
from nightbench.errors import NightbenchError
from nightbench.runtime.processes import describe_exit, supervised
from nightbench.runtime.worker import Worker

JobState = Literal["done", "failed", "timed_out"]

_POLL_INTERVAL_S = 0.01
_LOOPBACK = "127.0.0.1"
_PRIVATE = {
    "spark.driver.host": _LOOPBACK,
    "spark.driver.bindAddress": _LOOPBACK,
    # Other users of the machine can reach loopback too. A local Spark makes its own secret.
    "spark.authenticate": "true",
    "spark.ui.enabled": "false",
}

RunJob = Callable[[list[str]], None]
OpenSession = Callable[[], AbstractContextManager[RunJob]]

START_TIME_LIMIT_S = 600.0
_sessions: list[RunJob] = []
"""The open session, in the driver's process."""

_PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class SparkJob:
    script: str
    python_files: list[str]
    arguments: list[str]


@dataclass(frozen=True)
class JobResult:
    state: JobState
    seconds: float
    """The time from the job's submission to its end."""
    output: str = ""
    """The end of what the driver printed."""
    detail: str = ""
    """The cluster's explanation of a failure."""


class SparkCluster(Protocol):
    def run(self, job: SparkJob, time_limit_s: float) -> JobResult:
        """Run a job to its end, or cancel it at the limit."""


class Stopped(BaseException):
    """Raised in a cluster's thread when the sweep is interrupted, like KeyboardInterrupt."""


def pause(stop: threading.Event, seconds: float) -> None:
    """Sleep, and raise ``Stopped`` as soon as ``stop`` is set."""
    if stop.wait(seconds):
        raise Stopped


@dataclass(frozen=True)
class SparkSubmitCluster:
    """Runs each job on this machine with a ``spark-submit`` of its own."""

    cores: int
    config: Mapping[str, str]
    scratch: Path
    stop: threading.Event

    def run(self, job: SparkJob, time_limit_s: float) -> JobResult:
        config = {"spark.master": f"local[{self.cores}]", **self.config}
        log = self.scratch / "driver.log"
        started = time.monotonic()
        with (
            log.open("wb") as output,
            supervised(
                _submit_command(job, config),
                env=_spark_environment(self.scratch),
                stdout=output,
                stderr=subprocess.STDOUT,
            ) as driver,
        ):
            while driver.poll() is None:
                if (seconds := time.monotonic() - started) > time_limit_s:
                    return JobResult("timed_out", seconds, read_tail(log))
                pause(self.stop, _POLL_INTERVAL_S)
            seconds = time.monotonic() - started
        if driver.returncode:
            detail = f"spark-submit {describe_exit(driver.returncode)}"
            return JobResult("failed", seconds, read_tail(log), detail)
        return JobResult("done", seconds, read_tail(log))


def _submit_command(job: SparkJob, config: Mapping[str, str]) -> list[str]:
    command = [str(_spark_home() / "bin" / "spark-submit")]
    for key, value in {**_PRIVATE, **config}.items():
        command += ["--conf", f"{key}={value}"]
    if job.python_files:
        command += ["--py-files", ",".join(job.python_files)]
    return [*command, job.script, *job.arguments]


def _spark_environment(scratch: Path) -> dict[str, str]:
    """Return an environment in which Spark uses our Python, and keeps its files in ``scratch``."""
    environment = {
        **os.environ,
        "SPARK_HOME": str(_spark_home()),
        "SPARK_LOCAL_IP": _LOOPBACK,
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_DRIVER_PYTHON": sys.executable,
    }
    if "," not in str(scratch):  # Spark would take that for a list of folders.
        environment["SPARK_LOCAL_DIRS"] = str(scratch)
    return environment


def _spark_home() -> Path:
    package = find_spec("pyspark")
    if package is None or package.origin is None:
        raise NightbenchError("pyspark is not installed", remedy="Run: pip install pyspark")
    return Path(package.origin).parent


class ResidentDriver:
    """A driver process that stays up between jobs, so that Spark starts only once.

    ``open_session`` is called in that process, and yields a function that runs one job.
    """

    def __init__(self, open_session: OpenSession, scratch: Path, stop: threading.Event) -> None:
        self._open_session = open_session
        self._scratch = scratch
        self._log = scratch / "driver.log"
        self._stop = stop
        self._worker: Worker | None = None

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *details: object) -> None:
        if self._worker:
            self._worker.close()

    def _start(self) -> Worker:
        environment = {**_spark_environment(self._scratch), "PYTHONUNBUFFERED": "1"}
        with self._log.open("wb") as output:
            worker = self._worker = Worker(env=environment, stdout=output, stderr=subprocess.STDOUT)
        end = self._call(worker, partial(_open, self._open_session), START_TIME_LIMIT_S)
        if end.state != "done":
            reason = end.detail or f"it was not ready after {START_TIME_LIMIT_S:.0f} s"
            raise NightbenchError(f"the driver did not start: {reason}")
        return worker

    def run(self, job: SparkJob, time_limit_s: float) -> JobResult:
        worker = self._worker or self._start()
        end = self._call(worker, partial(_run, job.arguments), time_limit_s)
        if end.state != "done":
            # The session may have died with the job, so the next job gets a new one.
            worker.kill()
            self._worker = None
        return end

    def _call(self, worker: Worker, call: Callable[[], None], time_limit_s: float) -> JobResult:
        log_start = self._log.stat().st_size
        started = time.monotonic()
        worker.send(call)
        while not worker.has_answered(_POLL_INTERVAL_S):
            pause(self._stop, 0)
            if (seconds := time.monotonic() - started) > time_limit_s:
                return JobResult("timed_out", seconds, read_tail(self._log, log_start))
        seconds = time.monotonic() - started
        output = read_tail(self._log, log_start)
        try:
            worker.result()
        except NightbenchError as error:
            return JobResult("failed", seconds, output, str(error))
        return JobResult("done", seconds, output)


def _open(open_session: OpenSession) -> None:
    session = open_session()
    _sessions.append(session.__enter__())
    atexit.register(session.__exit__, None, None, None)


def _run(arguments: list[str]) -> None:
    try:
        _sessions[0](arguments)
    except Exception:
        traceback.print_exc()  # The job's log is its driver's output.
        raise


@cache
def package_zip() -> bytes:
    """Return the ``nightbench`` package as an importable zip, with reproducible bytes."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in sorted(_PACKAGE.rglob("*.py")):
            entry = zipfile.ZipInfo(file.relative_to(_PACKAGE.parent).as_posix())
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return content.getvalue()
