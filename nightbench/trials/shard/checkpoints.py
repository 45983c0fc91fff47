"""Finished trials, kept until their shard is whole.

Each worker of each attempt appends to a file of its own. That needs no lock, which a network file
system might not honour, and a task that lingers on a lost node cannot spoil its successor's work.
"""

import json
import os
import struct
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import refuse_newer
from nightbench.trials.team.sources import Source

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
    """By place."""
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
        """All files imported so far. Call it before adding a trial that imported another."""
        if len(sources) > self._sources_noted:
            noted = sorted(sources)
            write_json(self._sources_path, {"format_version": CHECKPOINT_VERSION, "sources": noted})
            self._sources_noted = len(noted)

    def add(self, place: int, trial: bytes, seconds: float) -> None:
        entry = _ENTRY.pack(len(trial), place, seconds) + trial
        self._file.write(_CHECKSUM.pack(zlib.crc32(entry)) + entry)
        # A flush outlives the process; only a sync outlives the node, and that is slow.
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
            progress.sources.update(Source(*each) for each in content["sources"])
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
