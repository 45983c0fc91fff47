"""The checks of ``nightbench doctor``, and what each found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from nightbench.errors import NightbenchError, describe
from nightbench.redaction import redact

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
