"""``alerts.json``: what has been announced, and the messages that still wait for the webhook."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from pydantic import AwareDatetime, BaseModel, ValidationError

from nightbench.errors import InputError
from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import read_versioned_json

FORMAT_VERSION = 1
_FILE = "alerts.json"


class Announced(NamedTuple):
    title: str
    time: AwareDatetime


class Ledger(BaseModel):
    """An event is noted and its message queued in one write, so neither is without the other."""

    format_version: int = FORMAT_VERSION
    watching_since: AwareDatetime
    open_regressions: dict[str, Announced] = {}
    """By the series' id."""
    causes: dict[str, list[str]] = {}
    """The causes and steps that were announced for each open regression, by the series' id."""
    failed_runs: list[str] = []
    silence_announced: AwareDatetime | None = None
    """When the last alert that no run had finished was queued."""
    waiting: list[str] = []
    """Messages, oldest first."""

    def save(self, home: Path) -> None:
        write_json(home / _FILE, self.model_dump(mode="json"))


@contextmanager
def open_ledger(home: Path, now: datetime) -> Iterator[Ledger]:
    """One process at a time holds the ledger, so that two never send the same message."""
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".alerts.lock"):
        path = home / _FILE
        yield _read(path) if path.exists() else Ledger(watching_since=now)


def _read(path: Path) -> Ledger:
    content = read_versioned_json(path, FORMAT_VERSION)
    try:
        return Ledger.model_validate(content)
    except ValidationError as error:
        raise InputError(
            "this record of alerts is damaged",
            path=path,
            place=".".join(map(str, error.errors()[0]["loc"])),
            remedy="Move it away; open regressions are then announced again.",
        ) from None
