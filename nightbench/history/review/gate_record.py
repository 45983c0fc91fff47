"""``gate/verdict.json``: what the last CI gate found beside its base, which no series can tell."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from nightbench.errors import InputError
from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import read_versioned_json
from nightbench.model import Parameters

FORMAT_VERSION = 1


class PairedResult(BaseModel, frozen=True):
    name: str
    metric: str
    parameters: Parameters = {}
    verdict: Literal["slower", "inconclusive"]
    size: str = ""
    detail: str = ""
    trailer: str = ""
    """The line of a commit's message that would accept it."""


class GateRecord(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    run_id: str
    verdict: Literal["passed", "failed", "inconclusive"]
    headline: str
    compared: list[str] = []
    """The assets that were judged beside their base, and not against the history."""
    base: str | None = None
    results: list[PairedResult] = []

    def save(self, home: Path) -> None:
        write_json(_path(home), self.model_dump(mode="json"))

    @classmethod
    def of_run(cls, home: Path, run_id: str) -> Self | None:
        if not _path(home).exists():
            return None
        try:
            record = cls.model_validate(read_versioned_json(_path(home), FORMAT_VERSION))
        except ValidationError:
            raise InputError(
                "this verdict is damaged", path=_path(home), remedy="Run the gate again."
            ) from None
        return record if record.run_id == run_id else None


def _path(home: Path) -> Path:
    return home / "gate" / "verdict.json"
