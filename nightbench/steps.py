"""Defines a step of a workload: the folders that it works in, and the outcome that it returns.

Steps hand each other ordinary files. ``ArtifactStore`` keeps one folder for each asset and run.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import BaseModel

from nightbench.errors import InputError
from nightbench.figures import Chart, Table
from nightbench.formats.atomic import write_text
from nightbench.formats.json_files import read_versioned_json
from nightbench.model import Measurement
from nightbench.runtime.staging import remove_abandoned, staged_folder

FORMAT_VERSION = 1
_MANIFEST = "artifact.json"
_TIME_FORMAT = "%Y%m%d-%H%M%S.%f"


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
    """The results of a step. Dagster, the history and the report all show them."""

    source: Source | None = None
    """This is set by a step that reads the user's input. Later steps inherit it."""
    numbers: dict[str, int | float] = {}
    facts: dict[str, str] = {}
    tables: list[Table] = []
    charts: list[Chart] = []
    checks: list[Check] = []
    measurements: list[Measurement] = []
    failures: list[Failure] = []
    warnings: list[str] = []


@dataclass(frozen=True)
class Step:
    output: Path
    """An empty folder. It is renamed once complete, so its files must not mention its path."""
    inputs: dict[str, Path]
    """The folder of every asset upstream, direct or not, by the asset's name."""
    state: Path
    """A folder for resuming work. It lasts between runs and they share it, so use a lock."""
    source: Source | None = None
    """Where the inputs' data came from."""


class _Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    source: Source | None
    inputs: dict[str, str]
    """The name of the folder that was used, for each asset upstream."""


@dataclass(frozen=True)
class ArtifactStore:
    root: Path

    @contextmanager
    def begin(self, asset: str, run_id: str, upstream: Iterable[str]) -> Iterator[Step]:
        """Prepare a step's folders. Its output is deleted unless ``publish`` is called."""
        inputs: dict[str, Path] = {}
        source = None
        for name in upstream:
            folder = self.find(name, run_id)
            manifest = _read_manifest(folder)
            inputs |= {**self._inputs(manifest), name: folder}
            source = source or manifest.source
        state = self.root / ".state" / asset
        state.mkdir(parents=True, exist_ok=True)
        with staged_folder(self.root / ".staging", asset) as staging:
            yield Step(output=staging, inputs=inputs, state=state, source=source)

    def publish(self, asset: str, run_id: str, step: Step, source: Source | None) -> Path:
        inputs = {name: folder.name for name, folder in step.inputs.items()}
        manifest = _Manifest(source=source, inputs=inputs)
        write_text(step.output / _MANIFEST, manifest.model_dump_json(indent=2))
        folder = self.root / asset / f"{datetime.now(UTC):{_TIME_FORMAT}}_{run_id}"
        folder.parent.mkdir(exist_ok=True)
        return step.output.rename(folder)

    def find(self, asset: str, run_id: str) -> Path:
        """Return this run's folder for an asset, or else the latest one."""
        folders = self._folders(asset)
        if not folders:
            raise InputError(
                f"the asset {asset} has no files yet",
                path=self.root,
                remedy=f"Materialize {asset} first, or run the whole job.",
            )
        own = [folder for folder in folders if folder.name.endswith(f"_{run_id}")]
        return (own or folders)[-1]

    def run_of(self, folder: Path) -> str:
        """Return the id of the run that made a folder."""
        return folder.name.partition("_")[2]

    def prune(self, keep_days: float) -> int:
        """Delete what killed runs left, and old folders. Return the number of the latter.

        Each asset's latest folder stays, and so does whatever a kept folder was made from.
        """
        remove_abandoned(self.root.glob(".staging/*/"))
        oldest_kept = f"{datetime.now(UTC) - timedelta(days=keep_days):{_TIME_FORMAT}}"
        every: set[Path] = set()
        kept: set[Path] = set()
        for asset in self.root.glob("[!.]*/"):
            folders = self._folders(asset.name)
            every.update(folders)
            kept.update(folders[-1:], (path for path in folders if path.name >= oldest_kept))
        for folder in list(kept):
            kept.update(self._inputs(_read_manifest(folder)).values())
        for folder in every - kept:
            # Renamed first, so that a half-deleted folder is never taken for a whole one.
            with staged_folder(self.root / ".staging", "old") as old, suppress(FileNotFoundError):
                folder.rename(old)
        return len(every - kept)

    def _folders(self, asset: str) -> list[Path]:
        return sorted(manifest.parent for manifest in (self.root / asset).glob(f"*/{_MANIFEST}"))

    def _inputs(self, manifest: _Manifest) -> dict[str, Path]:
        return {asset: self.root / asset / name for asset, name in manifest.inputs.items()}


def _read_manifest(folder: Path) -> _Manifest:
    return _Manifest.model_validate(read_versioned_json(folder / _MANIFEST, FORMAT_VERSION))
