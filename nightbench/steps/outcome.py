"""What a step of a workload found. Dagster, the history and the report all show this."""

from pydantic import BaseModel

from nightbench.figures import Chart, Table
from nightbench.model import Measurement


class Source(BaseModel, frozen=True):
    """The input that results came from. Results from different sources never share a series."""

    input_hash: str
    sample: bool = False


class Check(BaseModel, frozen=True):
    name: str
    passed: bool
    detail: str


class Failure(BaseModel, frozen=True):
    """One benchmark of a step that gave no value, while the step went on."""

    benchmark: str
    message: str


class Outcome(BaseModel, frozen=True, extra="forbid", ser_json_inf_nan="constants"):
    source: Source | None = None
    """Set by a step that reads the user's input. Later steps inherit it."""
    numbers: dict[str, int | float] = {}
    facts: dict[str, str] = {}
    tables: list[Table] = []
    charts: list[Chart] = []
    checks: list[Check] = []
    measurements: list[Measurement] = []
    failures: list[Failure] = []
    warnings: list[str] = []
