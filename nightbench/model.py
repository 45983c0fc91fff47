"""The types that all of Nightbench shares.

A ``Benchmark`` that runs at a ``Revision`` gives ``Measurement``s. Those of one ``Series`` may be
compared, between two revisions in a ``Comparison``, or from night to night. A series that got
worse has a ``Regression``.
"""

import itertools
import math
import re
import statistics
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    AwareDatetime,
    BaseModel,
    Field,
    FiniteFloat,
    PlainSerializer,
    computed_field,
)

from nightbench.errors import InputError
from nightbench.explanations import Explanation
from nightbench.formats.hashing import hash_value
from nightbench.formats.messages import first_few
from nightbench.formats.units import base_unit
from nightbench.metrics import known_direction
from nightbench.runtime.machine import Machine
from nightbench.runtime.plugin import Plugin
from nightbench.runtime.shell import as_text
from nightbench.settings.benchmarks import BenchmarkSettings

Parameters = dict[str, str | bool | int | float]

OWN_WORKLOAD = "custom"
"""The workload that holds the benchmarks which a team declares in its settings."""
OWN_PREFIX = f"{OWN_WORKLOAD}."
_LONGEST_SLUG = 60
_MOST_NAMED = 5
_LARGEST_LOG = 700.0  # Past this, math.exp overflows.


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str
    uncommitted: bool = False
    """True for the working tree: this commit, plus the changes that are not committed yet."""

    @property
    def short(self) -> str:
        return "the working tree" if self.uncommitted else self.id[:10]

    def __str__(self) -> str:
        return f"{self.id[:10]} ({self.subject}){' with uncommitted changes' * self.uncommitted}"


@dataclass(frozen=True)
class Revision:
    """A commit or the working tree in a temporary folder, with its own packages and build."""

    commit: Commit
    checkout: Path
    """The root of the user's own checkout, which is never written."""
    tree: Path
    """The root of the temporary checkout."""
    variables: dict[str, str] = field(default_factory=dict)
    """The environment variables that make a process use this revision's code and packages."""
    python: str | None = None
    """The interpreter to use in place of the benchmark's own, if the revision needs another."""
    packages: dict[str, str] = field(default_factory=dict)
    """The versions of the packages that were installed for this revision, by name."""
    build_id: str = ""
    """Equal for two revisions that run with the same packages and the same compiled code."""

    def path(self, path: Path) -> Path:
        """Return this revision's counterpart of a path in the user's checkout."""
        if not path.is_relative_to(self.checkout):
            return path
        return self.tree / path.relative_to(self.checkout)


@dataclass(frozen=True)
class Benchmark:
    """One thing to measure: a function, a command, a suite, or one member of a suite."""

    name: str
    settings: BenchmarkSettings
    folder: Path
    """The settings file's folder, in the user's checkout."""
    testbed: str | None = None
    """The name that the settings give this machine."""
    only: tuple[str, ...] = ()
    """The members that were chosen, if not the whole suite."""
    parameters: Parameters = field(default_factory=dict)
    """One of its ``parameter_sets``, once ``expand`` has chosen it."""
    revision: Revision | None = None
    """Where it runs. Without one, it runs in the user's checkout."""

    # The rest describes a member of a suite.
    adapter: Plugin | None = None
    preparation: Plugin | None = None
    """Runs once for each parameter set, in a process of its own, before any sample."""
    variants: tuple[Parameters, ...] = ({},)
    """The parameter sets that the suite gives it."""
    reports: tuple[str, str] | None = None
    """The metric and unit of the number that it returns, if that is its result."""
    problem: str | None = None
    """Why it cannot run, with the remedy."""

    @property
    def series_name(self) -> str:
        return OWN_PREFIX + self.name

    @property
    def label(self) -> str:
        return label(self.name, self.parameters)

    @property
    def asset_name(self) -> str:
        """The name of its Dagster asset. Different benchmarks never get the same one."""
        slug = "_".join(re.findall(r"[a-z0-9]+", self.name.lower()))[:_LONGEST_SLUG]
        plain = f"{OWN_WORKLOAD}_{slug}"
        # Dagster keeps assets and jobs in one namespace, and custom_benchmark is a job.
        if slug == self.name != "benchmark":
            return plain
        return f"{plain}__{hash_value(self.name)[:8]}"

    @property
    def parameter_sets(self) -> list[Parameters]:
        grid = self.settings.parameters
        declared = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
        return [values | variant for values in declared for variant in self.variants]

    def expand(self) -> list[Self]:
        """Return one benchmark for each parameter set."""
        return [replace(self, parameters=parameters) for parameters in self.parameter_sets]

    def at(self, revision: Revision) -> Self:
        return replace(self, revision=revision)

    def with_settings(self, **changes: object) -> Self:
        return replace(self, settings=self.settings.model_copy(update=changes))

    def keeps(self, measurement: "Measurement") -> bool:
        """True if the benchmark's settings ask for this measurement's metric."""
        settings = self.settings
        if settings.writes_results and not settings.reported_metrics:
            return True
        if settings.suite_path and not self.adapter:  # Each member has decided for itself.
            return True
        return measurement.metric in [*settings.metrics, "gpu_memory"]

    def input_paths(self) -> list[Path]:
        paths = [self.folder / Path(name).expanduser() for name in self.settings.inputs]
        for path in paths:
            if not path.exists():
                raise InputError(
                    "there is no such file or folder",
                    path=path,
                    remedy=f"Check inputs of the benchmark {self.name}.",
                )
        return paths


def label(name: str, parameters: Parameters) -> str:
    """Return a name with its parameters, such as ``sort (size=1000)``."""
    listed = ", ".join(f"{key}={as_text(value)}" for key, value in parameters.items())
    return f"{name} ({listed})" if listed else name


def _usual_direction(fields: dict[str, Any]) -> bool | None:
    return known_direction(*(fields.get(name, "") for name in ("benchmark", "metric", "unit")))


class Measurement(BaseModel, frozen=True, extra="forbid"):
    """The samples of one metric of one benchmark. Their median is one point of a series."""

    benchmark: str
    """Starts with the workload's name, as in ``reward.parallel``."""
    metric: str
    unit: str
    """``s`` for times and ``B`` for sizes, so that they are shown with a fitting prefix."""
    samples: list[FiniteFloat] = Field(min_length=1)
    lower_is_better: bool | None = Field(default_factory=_usual_direction)
    """Without one, a well-known name or unit decides. None is unknown: both ways are watched."""
    parameters: Parameters = {}
    """Every setting that changes the value. Other parameters make another series."""
    other_cpu_share: float | None = None
    warning: str | None = None
    """Why the value is unreliable, and what to try."""
    machine: Machine | None = None
    """Where the work ran, if not on the machine that records it."""
    testbed: str | None = None
    """A name for hardware that cannot be fingerprinted, such as a cloud cluster's shape."""

    @property
    def label(self) -> str:
        return label(self.benchmark.removeprefix(OWN_PREFIX), self.parameters)

    @property
    def value(self) -> float:
        return self.samples[0] if len(self.samples) == 1 else statistics.median(self.samples)

    @property
    def spread(self) -> float:
        return median_deviation(self.samples)


def median_deviation(samples: Sequence[float]) -> float:
    """The median absolute deviation from the median."""
    median = statistics.median(samples)
    return statistics.median(abs(sample - median) for sample in samples)


class Series(BaseModel, frozen=True):
    """The values that may be compared over time: one metric of one benchmark on one testbed."""

    name: str
    metric: str
    unit: str
    lower_is_better: bool | None
    """None while nobody has said, and neither the name nor the unit tells."""
    parameters: Parameters
    input_hash: str
    sample: bool
    testbed: str
    first_id: str | None = Field(None, exclude=True, repr=False)
    """The id that it had before its direction was corrected."""

    @classmethod
    def of(cls, measurement: Measurement) -> Self:
        """Return the series of a measurement, apart from its input data and its testbed."""
        fields = measurement.model_dump(include={"metric", "unit", "lower_is_better", "parameters"})
        return cls(name=measurement.benchmark, input_hash="", sample=False, testbed="", **fields)

    @classmethod
    def named(cls, name: str, parameters: Parameters | None = None) -> Self:
        """Return a series with no metric, which stands for a benchmark that gave no value."""
        blank = Measurement(benchmark=name, metric="", unit="", samples=[0])
        return cls.of(blank.model_copy(update={"parameters": parameters or {}}))

    @property
    def id(self) -> str:
        return self.first_id or hash_value(self.model_dump())

    @property
    def key(self) -> str:
        """What tells one series from another: neither its direction nor a unit's prefix does."""
        names = [unicodedata.normalize("NFC", name) for name in (self.name, self.metric)]
        kind = [*names, base_unit(self.unit)[0], self.parameters]
        return hash_value([*kind, self.input_hash, self.sample, self.testbed])

    def directed(self, lower_is_better: bool | None) -> Self:
        if lower_is_better == self.lower_is_better:
            return self
        return self.model_copy(update={"lower_is_better": lower_is_better, "first_id": self.id})

    @property
    def label(self) -> str:
        parameters = ", ".join(f"{key}={value}" for key, value in sorted(self.parameters.items()))
        return f"{self.name} {self.metric}" + (f" ({parameters})" if parameters else "")

    def is_worse(self, value: float, than: float) -> bool:
        """Without a direction, any change may be for the worse."""
        if self.lower_is_better is None:
            return value != than
        return value > than if self.lower_is_better else value < than

    def severity(self, baseline: float, value: float) -> float:
        """Return how many times worse a value is: 2 for a doubled time or a halved rate."""
        if baseline * value > 0:
            ratio = (value / baseline) ** math.copysign(1, baseline)
        elif value == baseline:
            ratio = 1.0
        else:
            ratio = math.inf if value > baseline else 0.0
        inverse = 1 / ratio if ratio else math.inf
        if self.lower_is_better is None:
            return max(ratio, inverse)
        return ratio if self.lower_is_better else inverse


class VersionChange(BaseModel, frozen=True):
    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        return f"{self.name} {self.before or 'absent'} → {self.after or 'absent'}"


@dataclass(frozen=True)
class Acceptance:
    """Someone's word that a slowdown is intended: a commit's trailer, a label or a decision."""

    name: str
    """The pattern of the series that it covers."""
    reason: str
    commit: str
    """The commit whose slowdown it accepts. Empty if it accepts any size."""


@dataclass(frozen=True)
class Interval:
    """The logarithm of a ratio, with its confidence interval."""

    estimate: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2

    def reversed(self) -> "Interval":
        return Interval(-self.estimate, -self.high, -self.low)


Verdict = Literal[
    "slower",
    "faster",
    "no difference shown",
    "inconclusive",
    "unaffected",
    "new",
    "removed",
    "skipped",
    "failed",
]
"""What a comparison found for one series. "Slower" means worse, whatever the metric.

``no difference shown`` rules out a slowdown, and ``inconclusive`` does not. ``unaffected`` was not
measured, since the change cannot reach it. ``new`` ran only at the head. ``removed`` is gone or
skipped at the head alone, and ``skipped`` at both. ``failed`` crashed, or broke a floor or ceiling.
"""


class Result(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """One series in a comparison: its values at the base and at the head, and its verdict."""

    benchmark: str
    """The name of the benchmark, or of the suite's member."""
    series: Series
    verdict: Verdict
    threshold: float = 0.0
    base: list[float] = []
    head: list[float] = []
    """One value for each round."""
    change: Interval | None = None
    """The head's value over the base's, whichever way is better."""
    method: str = ""
    message: str = ""
    """Why there is no ratio, or what failed."""
    notes: list[str] = []
    instruction_ratio: float | None = None
    """Further evidence, where timing was inconclusive."""
    packages: list[VersionChange] = []
    """The packages that differ between the two revisions."""
    last_good_commit: str | None = None
    """For a comparison with the history, the latest commit that was within the limit."""
    explanation: Explanation | None = None
    accepted: Acceptance | None = None
    """With this, the result does not count against the comparison."""

    @property
    def label(self) -> str:
        return label(self.series.name.removeprefix(OWN_PREFIX), self.series.parameters)

    @property
    def medians(self) -> tuple[float | None, float | None]:
        base, head = (statistics.median(side) if side else None for side in (self.base, self.head))
        return base, head

    @property
    def ratio(self) -> tuple[float, float, float] | None:
        """The low end, the estimate and the high end. None for zero or negative values."""
        if self.change is None or min([*self.base, *self.head]) <= 0:
            return None
        logs = (self.change.low, self.change.estimate, self.change.high)
        low, estimate, high = (math.exp(min(log, _LARGEST_LOG)) for log in logs)
        return low, estimate, high

    @property
    def slowdown(self) -> Interval:
        """The change, turned so that above zero is worse. Without a direction, any change is."""
        assert self.change
        lower_is_better = self.series.lower_is_better
        more_is_worse = self.change.estimate >= 0 if lower_is_better is None else lower_is_better
        return self.change if more_is_worse else self.change.reversed()


class Comparison(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """The results of a head against a base. The overall verdict is computed here and only here."""

    base: Commit | None = None
    """None if the results were compared with the history, or if no base was found."""
    head: Commit | None = None
    base_name: str = "base"
    head_name: str = "head"
    """What the reader calls the two, such as "main" and "this change"."""
    results: list[Result] = []
    cautions: list[str] = []
    """What a reader should know that belongs to no one result."""
    inconclusive_passes: bool = False
    accept_with: Literal["any", "label"] | None = None
    """How a slowdown may be accepted. None outside the gate, where nothing accepts one."""
    shard: tuple[int, int] | None = None
    """This part's number and the number of parts, if it holds only some of the benchmarks."""

    def with_verdict(self, *verdicts: Verdict) -> list[Result]:
        return [result for result in self.results if result.verdict in verdicts]

    def unaccepted(self, *verdicts: Verdict) -> list[Result]:
        return [result for result in self.with_verdict(*verdicts) if not result.accepted]

    @property
    def verdict(self) -> Literal["passed", "failed", "inconclusive"]:
        if self.unaccepted("slower", "failed", "removed"):
            return "failed"
        compared_nothing = len(self.with_verdict("new", "skipped")) == len(self.results)
        if self.unaccepted("inconclusive") or (compared_nothing and not self.shard):
            return "inconclusive"
        return "passed"

    @property
    def passed(self) -> bool:
        """True if the command should exit with 0."""
        if self.verdict == "inconclusive":
            return self.inconclusive_passes
        return self.verdict == "passed"


CauseKind = Literal["commit", "library", "machine", "unknown"]
_StoredCommit = Annotated[
    Commit, PlainSerializer(lambda commit: {"id": commit.id, "subject": commit.subject})
]


class Cause(BaseModel, frozen=True):
    """What made one or more series worse, as far as it is known."""

    id: str
    revision: int = 0
    """Counts its updates, so that the newer of two copies is known."""
    time: AwareDatetime
    testbed: str
    kind: CauseKind = Field(validation_alias=AliasChoices("kind", "cause"), exclude=True)
    commit: _StoredCommit | None = None
    library: VersionChange | None = None
    suspect_commits: list[_StoredCommit] = []
    """The commits that the bisection could not tell apart."""
    changes: list[VersionChange] = []
    """The packages, kernel and hardware that differ."""
    note: str | None = None
    """What was tried, and why it stopped."""
    unfinished: bool = False
    """True if the next investigation continues the search."""
    explanation: Explanation | None = None

    @computed_field
    def cause(self) -> str:
        """Return the kind, under the key that it has in JSON."""
        return self.kind

    @property
    def summary(self) -> str:
        """The cause in one line, with the function if that is known."""
        where = f", {self.explanation.where}" if self.explanation and self.explanation.where else ""
        if self.commit:
            packages = f", with {first_few(self.changes, _MOST_NAMED)}" if self.changes else ""
            return f"Commit {self.commit}{packages}{where}"
        if self.library:
            return f"Library {self.library}{where}"
        opening = "The machine got slower" if self.kind == "machine" else f"Cause unknown{where}"
        lists = {
            "Suspects": first_few(self.suspect_commits, _MOST_NAMED),
            "Changed": first_few(self.changes, _MOST_NAMED),
        }
        parts = [opening, self.note, *(f"{name}: {text}" for name, text in lists.items() if text)]
        return ". ".join(part.rstrip(".") for part in parts if part)


RegressionState = Literal["suspected", "confirmed", "accepted", "fixed"]
"""Only a ``confirmed`` regression is open, and fails a check.

It was confirmed by a comparison, by several nights' values, or by a broken floor or ceiling.
``suspected`` means that the latest commit was neither cleared nor shown to be slower.
"""


@dataclass(frozen=True)
class Regression:
    """A series that got worse between two runs. It keeps its cause in every state."""

    series: Series
    state: RegressionState
    good_run_id: str | None
    """The last run without it. None if the series was past its bound from the start."""
    run_id: str
    """The first run that showed it."""
    baseline: float
    value: float
    change: float
    """The change of the value as a fraction: 0.15 is 15% more."""
    low: float | None = None
    high: float | None = None
    """The confidence interval of ``change``."""
    compared: bool = False
    """True if its size comes from a comparison of two revisions, and not from nightly values."""
    bound: str | None = None
    """The floor or ceiling that it breaks, such as ``at least 0.9``. ``baseline`` is its value."""
    cause: Cause | None = None
    reason: str | None = None
    """Why it was accepted."""
    fixed: datetime | None = None
    """When a night measured it fixed."""

    @property
    def id(self) -> str:
        """It stays the same from night to night. Two slow commits of one night get two ids."""
        cause = [self.cause.id] if self.cause and self.compared else []
        return hash_value([self.series.id, self.run_id, *cause])

    @property
    def severity(self) -> float:
        return self.series.severity(self.baseline, self.value)
