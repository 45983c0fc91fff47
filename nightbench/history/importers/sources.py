"""A result file as it is offered to the importers, and what an importer is."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from nightbench.errors import InputError
from nightbench.formats.rows import time_readings
from nightbench.formats.tables import read_table
from nightbench.formats.text import read_text
from nightbench.history.importers.results import Results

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
        return _TERMINAL_CODES.sub("", read_text(self.path)) if self.is_text else ""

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
