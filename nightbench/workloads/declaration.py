"""Defines how a workload declares itself, its steps and its checks, and calls a declared step."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, Literal

from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.hashing import hash_value
from nightbench.formats.messages import count
from nightbench.redaction import redact
from nightbench.settings.section import Section
from nightbench.steps import Check, Outcome, Step
from nightbench.workloads.feeds import with_feeds

BUILT_IN = ("reward", "graphs", "cells", "trials", "custom")
COMPLETE_CHECK = "nothing_failed"
"""Every step that measures has this check, so that a failure in its outcome fails the run."""


Service = Literal["slurm", "dataproc", "spark", "home", "dagster_run"]


@dataclass(frozen=True)
class StepSpec:
    """One step, which becomes one asset."""

    name: str
    work: Callable[..., Outcome] | str
    """A module's function, or its name as ``module:function``, which is imported only to run it.

    It gets the ``Step`` and, if it takes more, the workload's settings and what it ``uses``.
    """
    after: Sequence[str] = ()
    """The steps whose folders it reads."""
    timed: bool = False
    """Whether it gives measurements, so that the history notices when it gives none."""
    checks: Mapping[str, str] = field(default_factory=dict)
    """What each check of its outcome says, by name. A failed one stops the steps after it."""
    quality: bool = False
    """Whether it gives measurements of quality, such as an accuracy. Some inputs may have none."""
    description: str | None = None
    """Shown on its asset, in place of the function's docstring."""
    kinds: Sequence[str] = ("python",)
    """The icons of its asset."""
    table: str | None = None
    """The CSV, JSON Lines or Parquet file in its folder that other assets get as a DataFrame."""
    reads: Sequence[str] = ()
    """The settings whose files it is the first to read. Without one, that is the first step."""
    uses: Sequence[Service] = ()
    """Its further arguments. ``slurm`` and ``dataproc`` are None unless they are enabled."""
    grace_s: float = 20.0
    """How long it may take to clean up after a KeyboardInterrupt, when its run is cancelled."""

    @property
    def measures(self) -> bool:
        return self.timed or self.quality


@dataclass(frozen=True)
class Workload:
    """A workload's declaration. A part named as ``module:object`` is imported when it is used."""

    name: str
    """This also names its group of assets, and its table in the settings."""
    purpose: str
    """One line, which opens its part of the report."""
    settings: Any = None
    """A subclass of ``Section``. Every key needs a default."""
    steps: Sequence[StepSpec] = ()
    commands: str | None = None
    """A ``typer.Typer``, which becomes ``nightbench NAME``."""
    doctor: str | None = None
    """A function that takes all the settings, and gives each of its checks by topic.

    A check is a function that returns one line, or raises an error that has the remedy.
    """
    importers: str | None = None
    """The readers of its result files, for ``history import``."""
    requires: Sequence[str] = ()
    """Top-level modules without which it counts as not installed."""
    table: str | None = None
    """The name of its table in the settings, if that is not its own."""

    @property
    def has_section(self) -> bool:
        return isinstance(self.settings, type) and issubclass(self.settings, Section)

    @property
    def missing_modules(self) -> list[str]:
        return [module for module in self.requires if find_spec(module) is None]

    def require_installed(self) -> None:
        if missing := self.missing_modules:
            whole = (
                "Install the whole of Nightbench: "
                "`pip install --constraint constraints.txt .` in its clone."
            )
            raise InputError(
                f"the workload {self.name} is not installed: it needs {', '.join(missing)}",
                remedy=whole if self.name in BUILT_IN else "Install that beside Nightbench.",
            )


def checks_of(spec: StepSpec) -> dict[str, str]:
    """Return the description of each check of a step's asset, by name."""
    own = {COMPLETE_CHECK: "None of its benchmarks failed."} if spec.measures else {}
    return {**spec.checks, **own}


def call_step(workload: str, spec: StepSpec, arguments: Sequence[Any], step: Step) -> Outcome:
    """Call a step, and refuse an outcome that does not match its declaration."""
    work = resolve_name(spec.work) if isinstance(spec.work, str) else spec.work
    if arguments and isinstance(arguments[0], Section):
        arguments = [with_feeds(arguments[0], workload, step.inputs), *arguments[1:]]
    takes_step_alone = inspect.isfunction(work) and len(inspect.signature(work).parameters) == 1
    outcome = work(step) if takes_step_alone else work(step, *arguments)
    if not isinstance(outcome, Outcome):
        raise InputError(f"the step {spec.name} returned no Outcome", remedy="Return one.")
    given = sorted(check.name for check in outcome.checks)
    if given != sorted(spec.checks):
        raise InputError(
            f"the step {spec.name} gave the checks {given}, and declares {sorted(spec.checks)}",
            remedy="Name each of them in its StepSpec.",
        )
    has_results = outcome.measurements or outcome.failures
    says_why = outcome.warnings or not all(check.passed for check in outcome.checks)
    if spec.timed and not (has_results or says_why):
        raise InputError(
            f"the step {spec.name} is timed, and gave no measurement or failure",
            remedy="Return one, or a warning that says why there is none.",
        )
    if has_results and not spec.measures:
        raise InputError(
            f"the step {spec.name} is not timed, and gave a measurement or failure",
            remedy="Write timed=True in its StepSpec, or quality=True for a metric of quality.",
        )
    _refuse_mixed_series(workload, outcome)
    if not spec.measures:
        return outcome
    detail = "; ".join(failure.message for failure in outcome.failures)
    complete = Check(
        name=COMPLETE_CHECK,
        passed=not outcome.failures,
        detail=detail or count(len(outcome.measurements), "measurement"),
    )
    return outcome.model_copy(update={"checks": [*outcome.checks, complete]})


def _refuse_mixed_series(workload: str, outcome: Outcome) -> None:
    """Refuse measurements that share a series, of which the history would keep only one."""
    seen = set()
    for item in outcome.measurements:
        if item.benchmark.partition(".")[0] != workload:
            raise InputError(
                f"the benchmark {item.benchmark} could share a series with another workload's",
                remedy=f"Start its name with {workload} and a dot.",
            )
        machine = item.machine and item.machine.fingerprint
        series = hash_value([item.benchmark, item.metric, item.parameters, item.testbed, machine])
        if series in seen:
            raise InputError(
                f"{item.benchmark} has two measurements of {item.metric} with equal parameters",
                remedy="Give what tells them apart as a parameter, or join their samples.",
            )
        seen.add(series)


Status = Literal["ok", "warning", "problem"]
Checks = Mapping[str, Callable[[], str]]
"""A workload's checks by topic. Each returns one line, or raises an error with a remedy."""

SAMPLE_DATA = "generated sample data"


class NotFatalError(NightbenchError):
    """A problem that ``nightbench doctor`` shows as a warning, since a run would succeed."""


@dataclass(frozen=True)
class Diagnosis:
    topic: str
    status: Status
    detail: str


def examine(topic: str, check: Callable[[], str]) -> Diagnosis:
    """Run one check. An error becomes its result, so that the other checks still run."""
    status: Status
    try:
        status, detail = "ok", check()
    except NotFatalError as error:
        status, detail = "warning", str(error)
    except Exception as error:
        status, detail = "problem", describe(error)
    return Diagnosis(topic, status, redact(detail))
