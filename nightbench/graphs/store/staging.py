"""The hidden folder in which a dataset grows until it is whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from nightbench.errors import InputError, NightbenchError
from nightbench.formats.atomic import replace_directory
from nightbench.formats.json_files import refuse_newer
from nightbench.graphs.store.manifest import (
    MANIFEST,
    SHARD_PATTERN,
    read_manifest_json,
)
from nightbench.graphs.store.shard import FORMAT_VERSION
from nightbench.runtime.staging import staged_folder

_OUR_FILES = (MANIFEST, SHARD_PATTERN, "smoke_report_*.json")


@dataclass(frozen=True)
class Staging:
    dataset: Path
    """Empty at the start. It replaces the destination if the block succeeds."""
    parts: Path
    """Kept if the block fails, for the next build to resume from."""


@contextmanager
def staging_for(destination: Path) -> Iterator[Staging]:
    destination = destination.resolve()
    _check_replaceable(destination)
    folder = destination.with_name(f".{destination.name}.building")
    with _locked(folder, destination), staged_folder(folder, "dataset") as dataset:
        staging = Staging(dataset, folder / "parts")
        staging.parts.mkdir(exist_ok=True)
        try:
            yield staging
            _check_replaceable(destination)
            for path in destination.glob("*"):
                if not any(map(path.match, _OUR_FILES)):
                    shutil.copy2(path, staging.dataset, follow_symlinks=False)
            replace_directory(staging.dataset, destination)
            shutil.rmtree(staging.parts)
        finally:
            with suppress(OSError):  # It holds parts to resume from.
                staging.parts.rmdir()


@contextmanager
def _locked(folder: Path, destination: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise NightbenchError(
            "another build is writing this dataset", path=destination, remedy="Wait for it to end."
        ) from None
    try:
        yield
    finally:
        (folder / "lock").unlink(missing_ok=True)
        with suppress(OSError):  # It holds parts, or the next build has just begun.
            folder.rmdir()
        lock.release()


def _check_replaceable(destination: Path) -> None:
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return
    try:
        content = read_manifest_json(destination / MANIFEST)
    except InputError:
        # Rebuilding is the remedy for a damaged manifest, so that must not prevent it.
        is_dataset = (destination / MANIFEST).exists() and any(destination.glob(SHARD_PATTERN))
    else:
        refuse_newer(content.get("format_version"), FORMAT_VERSION, destination / MANIFEST)
        is_dataset = True
    if not is_dataset or any(path.is_dir() for path in destination.iterdir()):
        raise InputError(
            "this holds something other than a compact dataset, and would be replaced",
            path=destination,
            remedy="Name a new folder.",
        )
