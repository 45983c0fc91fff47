"""The inputs of a sweep: the user's own files, or their matrix resampled to each size."""

import logging
from dataclasses import dataclass
from pathlib import Path

from nightbench.cells.readers.opening import count_rows
from nightbench.cells.resample import resample
from nightbench.cells.scaling.settings import ROWS_PLACEHOLDER
from nightbench.cells.settings import CellsSettings
from nightbench.cells.steps import find_counts, load_counts
from nightbench.cells.stores.locations import Place
from nightbench.errors import InputError
from nightbench.formats.hashing import hash_value
from nightbench.formats.messages import count
from nightbench.steps import Step

_SOURCE_FILE = "source.txt"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Counts:
    location: str
    data_hash: str

    @classmethod
    def of(cls, step: Step, settings: CellsSettings) -> "Counts":
        """The matrix of ``count_matrices``, for a step downstream of it."""
        source = step.source and step.source.input_hash
        return cls(find_counts(step), hash_value([source, settings.genome]))


@dataclass(frozen=True)
class SweepInput:
    rows: int
    location: str
    name: str
    """What its outputs are named after."""
    resampled: bool
    data_hash: str


def prepare_inputs(
    settings: CellsSettings, counts: Counts | None, cache: str, scratch: Path
) -> list[SweepInput]:
    """All are ready and checked before the first cluster starts to cost money."""
    if template := settings.input_template:
        return [_given(template, rows, settings) for rows in settings.rows]
    counts = counts or _load(settings, scratch / "counts")
    _keep_only_samples_of(counts, Place.of(cache))
    return [_resampled(counts, rows, cache) for rows in settings.rows]


def _load(settings: CellsSettings, folder: Path) -> Counts:
    folder.mkdir()
    source = load_counts(Step(folder, {}, folder), settings).source
    if source and source.sample:
        _log.info("There is no input in [cells], so this sweeps over generated sample data")
    return Counts.of(Step(folder, {"count_matrices": folder}, folder, source), settings)


def _given(template: str, rows: int, settings: CellsSettings) -> SweepInput:
    location = template.replace(ROWS_PLACEHOLDER, str(rows)).rstrip("/")
    remedy = "Check input_template and rows in [cells]."
    place = Place.of(location)
    if not place.exists():
        raise InputError(f"there is no input of {count(rows, 'row')}", path=location, remedy=remedy)
    # A team's script may read formats that we cannot.
    if not settings.script and (found := count_rows(location, genome=settings.genome)) != rows:
        raise InputError(
            f"this has {count(found, 'row')}, not {rows:,}", path=location, remedy=remedy
        )
    name = location.rpartition("/")[2]
    if ROWS_PLACEHOLDER not in template.rstrip("/").rpartition("/")[2]:
        name = f"{rows}_{name}"
    return SweepInput(rows, location, name, False, place.content_hash())


def _keep_only_samples_of(counts: Counts, cache: Place) -> None:
    source = cache / _SOURCE_FILE
    if not source.exists() or source.read_bytes() != counts.data_hash.encode():
        cache.remove()
        cache.make_folder()
        source.write_bytes(counts.data_hash.encode())


def _resampled(counts: Counts, rows: int, cache: str) -> SweepInput:
    name = f"resampled_{rows}.zarr"
    location = f"{cache}/{name}"
    if not _is_whole(location, rows):
        _log.info("Resampling the counts to %s rows", f"{rows:,}")
        Place.of(location).remove()
        resample(counts.location, location, rows)
    return SweepInput(rows, location, name, True, counts.data_hash)


def _is_whole(location: str, rows: int) -> bool:
    try:
        return count_rows(location) == rows
    except InputError:
        return False
