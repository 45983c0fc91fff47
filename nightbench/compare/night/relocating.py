"""Lets the nightly run's own way of measuring work on a revision in a temporary checkout."""

import os
from collections.abc import Sequence
from dataclasses import replace

from nightbench.comparison.revisions import Revision
from nightbench.model import Benchmark


def with_inputs_as_suite(benchmark: Benchmark, more: Sequence[str] = ()) -> Benchmark:
    """For a past commit: with inputs of its own, its points would belong to another series."""
    settings = benchmark.settings
    suite = list(dict.fromkeys([*settings.suite, *more, *settings.inputs]))
    return benchmark.with_settings(suite=suite)


def relocated(benchmark: Benchmark, revision: Revision) -> Benchmark:
    """The same benchmark, with the same series, on the revision's code."""
    case = revision.case(benchmark, benchmark.parameter_sets[0])
    python = benchmark.settings.python
    if python and "/" in python and not python.startswith("~"):
        python = str(benchmark.folder / python)
    layers = (benchmark.settings.env, case.environment)
    path = os.pathsep.join(each["PYTHONPATH"] for each in layers if "PYTHONPATH" in each)
    environment = {**case.environment, **benchmark.settings.env, "PYTHONPATH": path}
    return replace(benchmark.with_settings(env=environment, python=python), folder=case.folder)
