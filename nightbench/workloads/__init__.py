"""Exports what a package needs to declare a workload. docs/workloads.md has an example."""

from nightbench.figures import Chart, Table, Trace
from nightbench.model import Measurement
from nightbench.settings.section import Location, Section
from nightbench.steps import Check, Failure, Outcome, Source, Step
from nightbench.workloads.declaration import StepSpec, Workload

__all__ = [
    "Chart",
    "Check",
    "Failure",
    "Location",
    "Measurement",
    "Outcome",
    "Section",
    "Source",
    "Step",
    "StepSpec",
    "Table",
    "Trace",
    "Workload",
]
