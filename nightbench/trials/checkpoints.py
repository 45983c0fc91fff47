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
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from nightbench.formats.json_files import refuse_newer
from nightbench.trials.experiment import ShardNumber, shard_output_path
from nightbench.trials.files import wire
from nightbench.trials.files.schema import FORMAT_VERSION, Message, Metadata, Trial
from nightbench.trials.files.trial_file import NotWholeError, read_trial_file, write_trial_file
from nightbench.trials.plan import Plan
from nightbench.trials.sources.model import Kind, Source, conflicts

CHECKPOINT_VERSION = 2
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
        # A worker that replaces another goes on in a file of its own, under the same number.
        self._file = (folder / f"{attempt}-{worker}-{new_attempt()}.checkpoint").open("xb")
        self._file.write(_HEADER)
        self._synced = time.monotonic()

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


@contextmanager
def save_sources(folder: Path) -> Iterator[Callable[[Iterable[Source]], None]]:
    """Yield a function that adds sources to the checkpoints. Call it before their trials end."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{new_attempt()}.sources.jsonl").open("x") as file:

        def save(sources: Iterable[Source]) -> None:
            file.writelines(json.dumps(source) + "\n" for source in sources)
            file.flush()

        yield save


def read_checkpoints(folder: Path) -> Progress:
    progress = Progress()
    seconds_by_attempt: defaultdict[str, defaultdict[str, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    for path in sorted(folder.glob("*.checkpoint")):
        attempt, _, rest = path.stem.partition("-")
        worker = rest.partition("-")[0]
        with suppress(FileNotFoundError):  # Another attempt has just finished the shard.
            for place, trial, seconds in _entries(path):
                progress.trials[place] = trial
                seconds_by_attempt[attempt][worker] += seconds
    progress.wall_clock_s = sum(max(workers.values()) for workers in seconds_by_attempt.values())
    for path in folder.glob("*.sources.jsonl"):
        with suppress(FileNotFoundError):
            lines = path.read_bytes().split(b"\n")[:-1]  # The last is empty, or torn by a crash.
            try:
                progress.sources.update(Source(*json.loads(line)) for line in lines)
            except (ValueError, TypeError):
                progress.sources.add(Source("files whose record is damaged", kind=Kind.UNKNOWN))
    return progress


def _entries(path: Path) -> Iterator[tuple[int, bytes, float]]:
    """The entries up to the first that is torn or damaged."""
    content = path.read_bytes()
    if not content.startswith(_MAGIC) or len(content) < len(_HEADER):
        return
    refuse_newer(content[len(_MAGIC)], CHECKPOINT_VERSION, path)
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
        Source(source.path, source.file_hash, source.code_hash, source.kind)
        for source in metadata.sources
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
            mixed=conflicts(progress.sources),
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
        with save_sources(self.checkpoints) as save:
            save(sources_in(metadata))
        with closing(CheckpointWriter(self.checkpoints, new_attempt(), 0)) as writer:
            for place, payload in trials.items():
                writer.add(place, payload, metadata.wall_clock_s / metadata.num_trials)
