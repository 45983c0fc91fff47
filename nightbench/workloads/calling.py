"""Calls a declared step, and holds its outcome to the declaration."""

from collections.abc import Sequence

from nightbench.errors import InputError
from nightbench.formats.hashing import hash_value
from nightbench.formats.messages import count
from nightbench.steps.outcome import Check, Outcome
from nightbench.steps.step import Step
from nightbench.workloads.declaration import COMPLETE_CHECK, StepSpec


def checks_of(spec: StepSpec) -> dict[str, str]:
    """What each check of its asset says, by name."""
    own = {COMPLETE_CHECK: "None of its benchmarks failed."} if spec.timed else {}
    return {**spec.checks, **own}


def call_step(workload: str, spec: StepSpec, arguments: Sequence[object], step: Step) -> Outcome:
    outcome = spec.work(step, *arguments)
    if not isinstance(outcome, Outcome):
        raise InputError(f"the step {spec.name} returned no Outcome", remedy="Return one.")
    given = sorted(check.name for check in outcome.checks)
    if given != sorted(spec.checks):
        raise InputError(
            f"the step {spec.name} gave the checks {given}, and declares {sorted(spec.checks)}",
            remedy="Name each of them in its StepSpec.",
        )
    if spec.timed != bool(outcome.measurements or outcome.failures):
        kind = "is timed, and gave no" if spec.timed else "is not timed, and gave a"
        raise InputError(
            f"the step {spec.name} {kind} measurement or failure",
            remedy="Write timed=True in its StepSpec if, and only if, it gives them.",
        )
    _refuse_mixed_series(workload, outcome)
    if not spec.timed:
        return outcome
    detail = "; ".join(each.message for each in outcome.failures)
    complete = Check(
        name=COMPLETE_CHECK,
        passed=not outcome.failures,
        detail=detail or count(len(outcome.measurements), "measurement"),
    )
    return outcome.model_copy(update={"checks": [*outcome.checks, complete]})


def _refuse_mixed_series(workload: str, outcome: Outcome) -> None:
    """A series has one point for each run, so the history would keep only the last of two."""
    seen = set()
    for each in outcome.measurements:
        if each.benchmark.partition(".")[0] != workload:
            raise InputError(
                f"the benchmark {each.benchmark} could share a series with another workload's",
                remedy=f"Start its name with {workload} and a dot.",
            )
        machine = each.machine and each.machine.fingerprint
        series = hash_value([each.benchmark, each.metric, each.parameters, each.testbed, machine])
        if series in seen:
            raise InputError(
                f"{each.benchmark} has two measurements of {each.metric} with equal parameters",
                remedy="Give what tells them apart as a parameter, or join their samples.",
            )
        seen.add(series)
