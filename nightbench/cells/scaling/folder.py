"""The folder where sweeps keep their results, and what a later sweep needs to resume."""

import logging
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from nightbench.cells.scaling.results import JobRow, read_results, write_results
from nightbench.errors import InputError
from nightbench.formats.atomic import write_text
from nightbench.formats.hashing import hash_value
from nightbench.formats.json_files import read_versioned_json
from nightbench.runtime.locks import waited_lock

FORMAT_VERSION = 1
RUN_FORMAT = "%Y%m%d-%H%M%S"
_log = logging.getLogger(__name__)


class _State(BaseModel):
    format_version: int = FORMAT_VERSION
    token: str = Field(default_factory=lambda: secrets.token_hex(8))
    unfinished: dict[str, Annotated[str, Field(pattern=r"^\d{8}-\d{6}$")]] = {}
    """The run of each interrupted sweep, by the hash of all that decides its results."""


class Run:
    """The rows of one sweep, saved as they arrive from the clusters' threads."""

    def __init__(self, name: str, file: Path, rows: list[JobRow]) -> None:
        self.name = name
        self.file = file
        self.rows = rows
        self.resumed_rows = len(rows)
        self._saving = threading.Lock()

    def add(self, row: JobRow) -> None:
        with self._saving:
            order = attrgetter("worker_cores", "input_row_count", "repeat")
            self.rows = sorted([*self.rows, row], key=order)
            write_results(self.file, self.rows)


@dataclass(frozen=True)
class SweepFolder:
    root: Path
    _state: _State

    @property
    def scratch(self) -> Path:
        """Empty when a sweep starts, and deleted when it ends."""
        return self.root / "scratch"

    @property
    def owner(self) -> str:
        """Marks what this folder's sweeps make in the cloud. A copy elsewhere is another owner."""
        return "nb-" + hash_value([self._state.token, str(self.root.resolve())])

    @contextmanager
    def run(self, key: str, *, fresh: bool) -> Iterator[Run]:
        """Resume the sweep of this key, or begin one. It is finished if the block succeeds."""
        name = None if fresh else self._state.unfinished.get(key)
        if name and self._results(name).exists():
            # A failure may have been mended since, so it is tried again. A time limit has not.
            rows = read_results(self._results(name))
            rows = [row for row in rows if row.success or row.timed_out]
            _log.info("Resuming sweep %s; finished jobs: %d", name, len(rows))
        else:
            name, rows = self._new_name(), []
        write_results(self._results(name), rows)
        self._state.unfinished[key] = name
        self.save()
        yield Run(name, self._results(name), rows)
        del self._state.unfinished[key]
        self.save()

    def save(self) -> None:
        write_text(self.root / "state.json", self._state.model_dump_json(indent=2))

    def _results(self, name: str) -> Path:
        return self.root / f"results-{name}.csv"

    def _new_name(self) -> str:
        start = datetime.now(UTC)
        while self._results(f"{start:{RUN_FORMAT}}").exists():
            start += timedelta(seconds=1)
        return f"{start:{RUN_FORMAT}}"


@contextmanager
def claim_folder(root: Path) -> Iterator[SweepFolder]:
    """One sweep at a time holds a folder, so anything else with its mark is a dead one's."""
    root.mkdir(parents=True, exist_ok=True)
    with waited_lock(root / "lock", f"the sweep that is running in {root}"):
        folder = SweepFolder(root, _read_state(root / "state.json"))
        folder.save()
        shutil.rmtree(folder.scratch, ignore_errors=True)
        folder.scratch.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder.scratch, ignore_errors=True)


def _read_state(file: Path) -> _State:
    if not file.exists():
        return _State()
    content = read_versioned_json(file, FORMAT_VERSION)
    try:
        return _State.model_validate(content)
    except ValidationError:
        raise InputError(
            "this file is damaged", path=file, remedy="Delete it; the results files stay."
        ) from None
