"""The ``[benchmarks.NAME]`` tables."""

import keyword
import math
import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from nightbench.formats.messages import nearest, suggest
from nightbench.runtime.shell import PLACEHOLDER, as_text
from nightbench.settings.section import Section

MAX_PARAMETER_SETS = 1000
MAX_REPEATS = 10_000
MAX_TIMEOUT_S = 30 * 24 * 3600

RESULTS_PLACEHOLDER = "results"

_FUNCTION = re.compile(r"(\w+(\.\w+)*|[\w./ -]+\.py):\w+(\.\w+)*")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)

Method = Literal["auto", "together", "turns", "instructions"]
PROCESS_METRICS = ("wall_time", "cpu_time", "peak_memory")
MEASURED_METRICS = (*PROCESS_METRICS, "instructions", "allocated_memory", "gpu_memory")


class BenchmarkSettings(Section):
    command: str | None = None
    """A shell command. ``{NAME}`` stands for the value of a parameter."""
    function: str | None = None
    """A Python function, as ``package.module:name`` or ``folder/file.py:name``."""
    asv: str | None = None
    """The folder of an asv suite."""
    pytest: str | None = None
    """A file or folder of tests that use the ``benchmark`` fixture or marker."""
    results: str | None = None
    """A file of results that the command writes. They are recorded, and not the command's time."""
    description: str | None = None
    """Shown on the benchmark's asset."""
    parameters: dict[str, list[Any]] = {}
    """The values of each parameter. Every combination is measured, and is a series of its own."""
    setup: str | None = None
    """Runs untimed for each parameter set: a command or, for a function, another function."""
    prepare: str | None = None
    """A command that runs untimed before each sample."""
    repeats: int | None = Field(None, ge=1, le=MAX_REPEATS)
    """The number of samples: 5, or 1 for a command that writes results."""
    warmup: int | None = Field(None, ge=0, le=MAX_REPEATS)
    """Untimed runs or calls that come first: 1, or 0 for a command that writes results."""
    calls: int | None = Field(None, ge=1)
    """Calls of the function in one sample. Without it, as many as fill 50 ms."""
    timeout_s: float = Field(600.0, gt=0, le=MAX_TIMEOUT_S)
    """The time limit of one sample, and of one set-up."""
    threshold: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The least slowdown that counts as a regression, as a fraction."""
    metrics: list[str] = Field(["wall_time", "peak_memory"], min_length=1)
    """What the history keeps: what Nightbench measures, and keys of a dict or a result file."""
    method: Method = "auto"
    """How two revisions are compared."""
    suite: list[str] = []
    """Files and folders that a comparison takes from the newer revision for both."""
    budget_s: float = Field(60.0, gt=0, le=MAX_TIMEOUT_S)
    """The measuring time of one comparison of one parameter set."""
    gpu: bool = False
    """Whether the GPU is part of the testbed, is waited for, and has its memory kept."""
    inputs: list[str] = []
    """Data files and folders. When their content changes, a new baseline starts."""
    untracked: list[str] = []
    """Files and folders that git ignores, and that a comparison gives to both revisions."""
    env: dict[str, str] = {}
    """Environment variables to add."""
    python: str | None = None
    """The interpreter that calls the function. Without it, our own. It may hold ``{NAME}``."""
    slurm: bool = False
    """Whether to measure on a node of the cluster in the ``[slurm]`` table."""

    @property
    def writes_results(self) -> bool:
        return self.results is not None or RESULTS_PLACEHOLDER in placeholders(self.command)

    @property
    def suite_path(self) -> str | None:
        """Where the benchmarks are looked for, if this table declares a suite of them."""
        return self.asv or self.pytest

    @property
    def own_metrics(self) -> list[str]:
        """What a command that writes results keeps of its own time and memory."""
        asked = self.metrics if "metrics" in self.model_fields_set else []
        return [name for name in asked if name in PROCESS_METRICS]

    @property
    def reported_metrics(self) -> list[str]:
        """Those that the benchmark itself gives."""
        return [name for name in self.metrics if name not in MEASURED_METRICS]

    @property
    def sample_count(self) -> int:
        return self.repeats or (1 if self.writes_results else 5)

    @property
    def warmup_count(self) -> int:
        return int(not self.writes_results) if self.warmup is None else self.warmup

    @property
    def setup_function(self) -> str | None:
        return self.setup if self.setup and _FUNCTION.fullmatch(self.setup) else None

    @field_validator("command", "asv", "pytest", "results", "setup", "prepare", "python")
    @classmethod
    def _check_text(cls, text: str | None) -> str | None:
        if text is not None and (not text.strip() or "\0" in text):
            raise ValueError("this is empty, or holds a zero byte")
        return text

    @field_validator("function")
    @classmethod
    def _check_function(cls, function: str | None) -> str | None:
        if function is not None and not _FUNCTION.fullmatch(function):
            raise ValueError('write it as "package.module:name" or "folder/file.py:name"')
        return function

    @field_validator("metrics", "suite", "inputs", "untracked", mode="before")
    @classmethod
    def _one_stands_for_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("env", mode="before")
    @classmethod
    def _check_env(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        for name, value in table.items():
            _check_variable(name, [value])
        return {name: as_text(value) for name, value in table.items()}

    @field_validator("parameters", mode="before")
    @classmethod
    def _check_parameters(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise ValueError("write a table, as { size = [10, 1000] }")
        lists = {name: each if isinstance(each, list) else [each] for name, each in table.items()}
        if math.prod(map(len, lists.values())) > MAX_PARAMETER_SETS:
            raise ValueError(f"these make more than {MAX_PARAMETER_SETS:,} combinations")
        for name, values in lists.items():
            _check_variable(name, values)
            if name == RESULTS_PLACEHOLDER:
                raise ValueError(f"the name {name} is taken by result files")
            if not values or len(set(map(repr, values))) < len(values):
                raise ValueError(f"{name} needs at least one value, and each value only once")
        return lists

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if sum(map(bool, (self.command, self.function, self.asv, self.pytest))) != 1:
            raise ValueError("give either a command or a function, or a suite as asv or pytest")
        if self.results and not self.command:
            raise ValueError("results needs a command that writes the file")
        if self.suite_path and self.setup_function:
            raise ValueError("a suite has its own set-up functions; setup can be a command")
        if self.command and (self.python or self.calls or self.setup_function):
            raise ValueError("python, calls and a set-up function go with a function only")
        if self.function and (reserved := next(filter(keyword.iskeyword, self.parameters), None)):
            raise ValueError(f"a function cannot have a parameter named {reserved}")
        return self

    @model_validator(mode="after")
    def _check_metrics(self) -> Self:
        if self.reported_metrics and self.command and not self.writes_results:
            name = self.reported_metrics[0]
            remedy = suggest(name, MEASURED_METRICS, f"Choose from {', '.join(MEASURED_METRICS)}.")
            raise ValueError(f"metrics has {name!r}, which a timed command does not give. {remedy}")
        if self.command and "allocated_memory" in self.metrics:
            raise ValueError("allocated_memory goes with a function; a command has peak_memory")
        if "gpu_memory" in self.metrics and not self.gpu:
            raise ValueError("gpu_memory needs gpu = true")
        counts = "instructions" in (self.method, *self.metrics)
        if self.writes_results and (counts or self.method == "together"):
            raise ValueError("a command that writes results is not counted, and runs by turns")
        return self

    @model_validator(mode="after")
    def _check_placeholders(self) -> Self:
        # Other braces are the command's own business, as in awk '{print}'.
        used = placeholders(self.command, self.setup, self.prepare, self.results, self.python)
        for name in self.parameters.keys() - used:
            if near := nearest(name, used - self.parameters.keys()):
                raise ValueError(f"{{{near}}} is no parameter (did you mean {{{name}}}?)")
        return self


def placeholders(*texts: str | None) -> set[str]:
    return {name for text in texts for name in PLACEHOLDER.findall(text or "")}


def _check_variable(name: str, values: list[Any]) -> None:
    if not _VARIABLE.fullmatch(name):
        raise ValueError(f"{name!r} is no name: use letters, digits and underscores")
    for value in values:
        is_finite = not isinstance(value, float) or math.isfinite(value)
        if not isinstance(value, str | int | float) or not is_finite or "\0" in str(value):
            raise ValueError(f"a value of {name} must be text, a finite number, true or false")
