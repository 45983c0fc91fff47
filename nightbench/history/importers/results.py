"""Defines an importer, the result file that it is given, and the results that it returns."""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from nightbench.errors import InputError
from nightbench.formats.hashing import hash_value
from nightbench.formats.rows import DECIMAL_POINT, number_readings, time_readings
from nightbench.formats.tables import read_table
from nightbench.formats.text import read_text
from nightbench.formats.units import base_unit, convert
from nightbench.history.store.history import History
from nightbench.metrics import known_direction
from nightbench.model import Measurement, Parameters
from nightbench.steps import Failure

LARGEST = 1e100
Amount = Annotated[float, Field(ge=0, le=LARGEST)]
"""A time, a size or a rate."""
NO_VALUE = {"", "-", "na", "n/a", "#n/a", "null", "none"}
"""The ways to write that there is no number, in lower case."""
# These are also the names of a message, which is null when all went well.
_MESSAGE_KEYS = ("error", "errors", "err", "failure", "failures")
_ALMOST_A_NUMBER = re.compile(r"-?(\d[\d.,]* ?(%|[^\W\d]+(/\w+)?)?|nan|inf)$")
_logger = logging.getLogger(__name__)


class Missing(NamedTuple):
    """A key that holds no number. It may be a metric that was not measured, or only a remark."""

    benchmark: str
    metric: str
    found: str | None = None
    """The text that it holds. None stands for null, and for text such as ``N/A``."""

    @classmethod
    def of(cls, benchmark: str, metric: str, value: object) -> list["Missing"]:
        """Describe a value that is no number. A list, an object or a boolean is never a metric."""
        if isinstance(value, list | dict | bool):
            return []
        text = str(value).strip()
        return [cls(benchmark, metric, None if text.lower() in NO_VALUE else text)]


@dataclass
class Results:
    """The results of one run in a file. A field that the file does not state is None."""

    format: str
    time: datetime | None = None
    commit: str | None = None
    branch: str | None = None
    testbed: str | None = None
    measurements: list[Measurement] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    commit_time: datetime | None = None
    repository: str | None = None
    """The address of the commit's repository."""
    setting: Parameters = field(default_factory=dict)
    """The parameters of the whole run. Its failures do not count against other settings."""
    written: datetime | None = None
    """The last change of the files that were read, if they lie in a folder."""
    as_released: "Results | None" = None
    """The run as release 346c534 read it, if that may differ. It finds a run stored back then."""
    _named: Counter[str] = field(default_factory=Counter, init=False, repr=False)

    def add(
        self,
        benchmark: str,
        metric: str,
        unit: str,
        samples: Sequence[float],
        *,
        lower_is_better: bool | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        """Add a measurement. Without ``lower_is_better``, a well-known name or unit decides."""
        stated = {} if lower_is_better is None else {"lower_is_better": lower_is_better}
        self.measurements.append(
            Measurement(
                benchmark=benchmark,
                metric=metric,
                unit=unit,
                samples=list(samples),
                parameters=parameters or {},
                **stated,
            )
        )

    def add_value(self, benchmark: str, metric: str, value: float, unit: str, **rest: Any) -> None:
        """Add one value in its base unit: 3 ms/op becomes 0.003 s. NaN is added as a failure."""
        if not abs(value) < LARGEST:
            self.fail(benchmark, f"{metric} is {value!s:.20}, which is no measurement")
            return
        plain = base_unit(unit)[0]
        shown = plain.removesuffix("/op").removesuffix("/iter")
        self.add(benchmark, metric, shown, [convert(value, unit, plain)], **rest)

    def fail(self, benchmark: str, message: str) -> None:
        self.failures.append(Failure(benchmark=benchmark, message=message))

    def all_failures(self, source: object, history: History | None = None) -> list[Failure]:
        """Return the failures, with one for each missing number that is known to be a metric.

        It is one if its name is well known, or if the history has a series of it.
        """
        known = history.series() if history and self.missing else []
        measured = {(series.name, series.metric) for series in known}
        failures = list(self.failures)
        for benchmark, metric, found in dict.fromkeys(self.missing):
            problem = f"{metric} has no value" if found is None else f"{metric} is {found[:40]!r}"
            is_blank = found is None and metric.lower() not in _MESSAGE_KEYS
            if (benchmark, metric) in measured or (
                is_blank and known_direction(benchmark, metric, "") is not None
            ):
                failures.append(Failure(benchmark=benchmark, message=problem))
            elif is_blank or _ALMOST_A_NUMBER.match(found or ""):
                _logger.warning("%s: %s, so it is left out. A metric is a number.", source, problem)
        return failures

    def distinct(self, benchmark: str, parameters: Parameters | None = None) -> str:
        """Number a repeated name (``name #2``), for formats in which a repeat is different work."""
        key = repr((benchmark, sorted((parameters or {}).items())))
        self._named[key] += 1
        return benchmark if self._named[key] == 1 else f"{benchmark} #{self._named[key]}"

    def pooled_measurements(self) -> list[Measurement]:
        """Return one measurement for each series, with all the samples that the file has for it."""
        pools: dict[tuple[object, ...], list[Measurement]] = {}
        for item in self.measurements:
            key = (item.benchmark, item.metric, item.unit, item.lower_is_better)
            pools.setdefault((*key, *sorted(item.parameters.items())), []).append(item)
        return [pool[0] if len(pool) == 1 else _pooled(pool) for pool in pools.values()]


def _pooled(pool: list[Measurement]) -> Measurement:
    return pool[0].model_copy(update={"samples": [x for item in pool for x in item.samples]})


def hardware_name(cores: object, *description: object) -> str | None:
    """Return a testbed name made from the hardware that a file describes, not its host name."""
    return f"imported-{cores}c-{hash_value(description)[:6]}" if isinstance(cores, int) else None


def metric_of(unit: str) -> str:
    """Choose a metric's name from its unit, for formats that do not name the metric."""
    amount, _, per = base_unit(unit)[0].partition("/")
    if amount == "s" and per in ("", "op", "iter"):
        return "wall_time"
    return "throughput" if per == "s" else "value"


Model = TypeVar("Model", bound=BaseModel)

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass(frozen=True)
class ResultFile:
    """A file or folder that is offered to each importer in turn."""

    path: Path
    document: dict[str, Any] = field(default_factory=dict)
    """Its JSON object, if it holds one. Of several, each is offered in turn."""
    is_binary: bool = False
    is_text: bool = False
    """True if the file is offered as text."""
    needs_time: bool = True
    """False if the run is dated in another way."""
    latest_only: bool = False
    """Whether only the run that was written last is wanted."""
    changed_after_ns: int = 0
    """Files in a folder that have not changed since this time belong to an earlier run."""

    def has(self, *keys: str) -> bool:
        return all(key in self.document for key in keys)

    def parse(self, model: type[Model], format_name: str) -> Model:
        return parse(model, self.document, self.path, format_name)

    def has_columns(self, *names: str) -> bool:
        try:
            is_table = not (self.document or self.is_binary)
            return is_table and any(read_table(self.path, dict.fromkeys(names, ()), names))
        except InputError:
            return False

    @cached_property
    def text(self) -> str:
        """The file's text, without terminal colour codes."""
        text = read_text(self.path) if self.is_text else ""
        if "\n\0" in text:  # The results in that part would be passed over.
            problem = "this holds zero bytes, as when PowerShell appends UTF-16 to a file in UTF-8"
            raise InputError(problem, path=self.path, remedy="Save each part as a file in UTF-8.")
        return _TERMINAL_CODES.sub("", text)

    def number(self, value: object, place: str) -> float | None:
        """Return a JSON value as a number, even if it is quoted. An ambiguous one is an error."""
        if not isinstance(value, str):
            return value if isinstance(value, int | float) and type(value) is not bool else None
        readings = number_readings(value.strip())
        if "," in value and len(set(readings.values())) > 1:
            options = " or ".join(f"{number} ({how})" for how, number in readings.items())
            problem, remedy = f"{value!r} is ambiguous: {options}", "Write it as 1234.5."
            raise InputError(problem, path=self.path, place=place, remedy=remedy)
        return readings.get(DECIMAL_POINT, next(iter(readings.values()), None))

    def time(self, text: str, place: str) -> datetime | None:
        """Parse a date that the file states. One that is invalid or ambiguous is an error."""
        readings = time_readings(text)
        if len(times := set(readings.values())) == 1:
            return times.pop()
        if not text or not self.needs_time:
            return None
        options = " or ".join(f"{time:%Y-%m-%d} ({how})" for how, time in readings.items())
        raise InputError(
            f"{text[:60]!r} is {f'ambiguous: {options}' if options else 'not a date'}",
            path=self.path,
            place=place,
            remedy="Write it as 2026-03-31T02:00:00Z, or give the file's date with --time.",
        )


@dataclass(frozen=True)
class Importer:
    name: str
    """The format's name in the list of known formats."""
    recognises: Callable[[ResultFile], object]
    read: Callable[[ResultFile], Sequence[Results]]
    """Returns the file's runs, or raises ``InputError``."""


def parse(model: type[Model], content: object, path: Path, format_name: str) -> Model:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise format_error(error, path, format_name) from None


def format_error(error: ValidationError, path: Path, format_name: str) -> InputError:
    first = error.errors()[0]
    place, found = ".".join(map(str, first["loc"])), first["input"]
    if isinstance(found, float) and not math.isfinite(found):
        problem = f"{format_name} wrote {found}, which is no measurement"
        remedy = "Find out why that benchmark gave no value, and run it again."
    else:
        problem = f"this is not what {format_name} writes ({first['msg']})"
        remedy = "Export the file again."
    return InputError(problem, path=path, place=place, remedy=remedy)
