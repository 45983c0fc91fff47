"""A shard's result file, and the checkpoints that hold its finished trials until it is written.

Each worker of each attempt appends to a file of its own. That needs no lock, which a network file
system might not support, and a task that lingers on a lost node cannot damage its successor's work.
"""

import json
import os
import shutil
import struct
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import refuse_newer
from nightbench.trials.experiment import ShardNumber, shard_output_path
from nightbench.trials.files import wire
from nightbench.trials.files.schema import FORMAT_VERSION, Message, Metadata, Trial
from nightbench.trials.files.trial_file import NotWholeError, read_trial_file, write_trial_file
from nightbench.trials.plan import Plan
from nightbench.trials.sources import Source

CHECKPOINT_VERSION = 1
_MAGIC = b"NBCP"
_HEADER = _MAGIC + bytes([CHECKPOINT_VERSION])
_CHECKSUM = struct.Struct("<I")
_ENTRY = struct.Struct("<IId")
"""A trial's length, its place and its seconds. A checksum comes before it, the trial after it."""
_SYNC_INTERVAL_S = 5.0


@dataclass
class Progress:
    trials: dict[int, bytes] = field(default_factory=dict)
    """The serialized trials, by their place in the experiment."""
    wall_clock_s: float = 0.0
    """What the trials took in all attempts together, without the time to start."""
    sources: set[Source] = field(default_factory=set)


def new_attempt() -> str:
    return os.urandom(6).hex()


class CheckpointWriter:
    def __init__(self, folder: Path, attempt: str, worker: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = (folder / f"{attempt}-{worker}.checkpoint").open("xb")
        self._sources_path, self._sources_noted = folder / f"{attempt}-{worker}.sources", 0
        self._file.write(_HEADER)
        self._synced = time.monotonic()

    def note_sources(self, sources: Collection[Source]) -> None:
        """Record the files imported so far. Call it before adding a trial that imported another."""
        if len(sources) > self._sources_noted:
            noted = sorted(sources)
            write_json(self._sources_path, {"format_version": CHECKPOINT_VERSION, "sources": noted})
            self._sources_noted = len(noted)

    def add(self, place: int, trial: bytes, seconds: float) -> None:
        entry = _ENTRY.pack(len(trial), place, seconds) + trial
        self._file.write(_CHECKSUM.pack(zlib.crc32(entry)) + entry)
        # A flush survives a crash of the process. Only a slow sync survives a crash of the node.
        self._file.flush()
        if time.monotonic() - self._synced > _SYNC_INTERVAL_S:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def close(self) -> None:
        self._file.close()


def read_checkpoints(folder: Path) -> Progress:
    progress = Progress()
    attempt_s: defaultdict[str, float] = defaultdict(float)
    for path in sorted(folder.glob("*.checkpoint")):
        worker_s = 0.0
        with suppress(FileNotFoundError):  # Another attempt has just finished the shard.
            for place, trial, seconds in _entries(path):
                progress.trials[place] = trial
                worker_s += seconds
        attempt = path.name.partition("-")[0]
        attempt_s[attempt] = max(attempt_s[attempt], worker_s)
    progress.wall_clock_s = sum(attempt_s.values())
    for path in folder.glob("*.sources"):
        with suppress(FileNotFoundError):
            content = json.loads(path.read_bytes())
            refuse_newer(content["format_version"], CHECKPOINT_VERSION, path)
            progress.sources.update(Source(*fields) for fields in content["sources"])
    return progress


def _entries(path: Path) -> Iterator[tuple[int, bytes, float]]:
    """The entries up to the first that is torn or damaged."""
    content = path.read_bytes()
    if not content.startswith(_HEADER):
        if content.startswith(_MAGIC) and len(content) >= len(_HEADER):
            refuse_newer(content[len(_MAGIC)], CHECKPOINT_VERSION, path)
        return
    position = len(_HEADER)
    while (start := position + _CHECKSUM.size + _ENTRY.size) <= len(content):
        (checksum,) = _CHECKSUM.unpack_from(content, position)
        length, place, seconds = _ENTRY.unpack_from(content, position + _CHECKSUM.size)
        end = start + length
        if zlib.crc32(content[position + _CHECKSUM.size : end]) != checksum:
            return
        yield place, content[start:end], seconds
        position = end


@dataclass(frozen=True)
class ShardResult:
    trials: int
    failed: int
    wall_clock_s: float
    sources: frozenset[Source]


def sources_in(metadata: Message) -> frozenset[Source]:
    return frozenset(
        Source(source.path, source.file_hash, source.code_hash) for source in metadata.sources
    )


@dataclass(frozen=True)
class Shard:
    plan: Plan
    folder: Path
    index: int

    def __str__(self) -> str:
        return str(ShardNumber(self.index, self.plan.shards))

    @property
    def places(self) -> range:
        return self.plan.places(self.index)

    @cached_property
    def file_name(self) -> str:
        return shard_output_path(self.plan.file_name, self.index, self.plan.shards)

    @property
    def path(self) -> Path:
        return self.folder / self.file_name

    @property
    def checkpoints(self) -> Path:
        return self.folder / f".{self.path.stem}.{self.plan.key}.checkpoints"

    def result(self) -> ShardResult | None:
        """The file's totals, or None unless it is whole and from these specs and code."""
        try:
            file = read_trial_file(self.path)
            places, failed = file.places_and_failures()
        except NotWholeError:
            return None
        made_from = file.metadata.specs_hash, file.metadata.code_hash
        if made_from != (self.plan.specs_hash, self.plan.code_hash):
            return None
        if places.tolist() != list(self.places):
            return None
        return ShardResult(len(file), failed, file.metadata.wall_clock_s, sources_in(file.metadata))

    def write(self, progress: Progress, workers: int) -> None:
        metadata = Metadata(
            experiment_name=self.plan.name,
            timestamp=datetime.now(UTC).isoformat(timespec="seconds"),
            wall_clock_s=progress.wall_clock_s,
            max_workers=workers,
            num_trials=len(self.places),
            format_version=FORMAT_VERSION,
            shard_index=self.index,
            shard_count=self.plan.shards,
            specs_hash=self.plan.specs_hash,
            total_trials=self.plan.total,
            code_hash=self.plan.code_hash,
            sources=[source._asdict() for source in sorted(progress.sources)],
        )
        records = (wire.record(wire.TRIAL_TAG, progress.trials[place]) for place in self.places)
        write_trial_file(self.path, metadata, bytes.fromhex(self.plan.parameters_hex), records)
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def reopen(self) -> None:
        """Turn a whole shard back into checkpoints, leaving out the trials that raised."""
        file = read_trial_file(self.path)
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        trials = ((Trial.FromString(payload), payload) for payload in file.trial_bytes())
        good = {trial.place: payload for trial, payload in trials if not trial.error}
        self.checkpoint(good, file.metadata)
        self.path.unlink()

    def checkpoint(self, trials: Mapping[int, bytes], metadata: Message) -> None:
        """Write trials, given by place, as checkpoints. ``metadata`` is their earlier file's."""
        with closing(CheckpointWriter(self.checkpoints, new_attempt(), 0)) as writer:
            writer.note_sources(sources_in(metadata))
            for place, payload in trials.items():
                writer.add(place, payload, metadata.wall_clock_s / metadata.num_trials)
