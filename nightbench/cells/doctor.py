"""The checks that ``nightbench doctor`` runs for the cells workload."""

import os
import re
import subprocess
from functools import partial

from nightbench.cells.engines import JAVA_REMEDY, java_command
from nightbench.cells.settings import CellsSettings
from nightbench.errors import NightbenchError
from nightbench.settings.loading import Settings
from nightbench.workloads.declaration import SAMPLE_DATA, Checks, NotFatalError

OLDEST_JAVA = 17
_TIMEOUT_S = 120


def checks(settings: Settings) -> Checks:
    return {
        "Java": partial(_check_java, settings.cells),
        "cells": partial(_check_input, settings.cells),
    }


def _check_input(settings: CellsSettings) -> str:
    if settings.input is None:
        return SAMPLE_DATA
    from nightbench.cells.locations import StoragePath
    from nightbench.cells.readers import open_counts
    from nightbench.cells.readers.counts import MatrixChoice

    choice = MatrixChoice(settings.layer, settings.raw)
    with open_counts(StoragePath.of(settings.input), settings.genome, choice) as counts:
        cells, genes = counts.shape
    return f"cells: {cells:,}; genes: {genes:,}"


def _check_java(settings: CellsSettings) -> str:
    if settings.engine == "processes":
        return 'not needed with engine = "processes"'
    version = _java_version()
    if version is not None and version >= OLDEST_JAVA:
        return f"version {version}"
    where = " in JAVA_HOME" if os.environ.get("JAVA_HOME") else ""
    problem = f"Java {version} is too old" if version else f"there is no working Java{where}"
    if settings.engine == "spark":
        raise NightbenchError(problem, remedy=JAVA_REMEDY)
    raise NotFatalError(f"{problem}, so cells are preprocessed without Spark", remedy=JAVA_REMEDY)


def _java_version() -> int | None:
    try:
        done = subprocess.run(
            [java_command(), "-version"], capture_output=True, text=True, timeout=_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r'version "(?:1\.)?(\d+)', done.stderr)  # Java 8 calls itself 1.8.
    return int(found[1]) if found else None
