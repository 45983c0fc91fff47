"""Merges shard files into one. Nothing is written before every input has been checked."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nightbench.errors import InputError
from nightbench.trials.checkpoints import sources_in
from nightbench.trials.files.schema import FORMAT_VERSION, Message, Metadata
from nightbench.trials.files.trial_file import parse_timestamp, write_trial_file
from nightbench.trials.merge_inputs import (
    Input,
    check_no_earlier_merge,
    check_no_repeats,
    check_paths,
    check_same_run,
    missing_shards,
    missing_shards_error,
    mixed_sources,
    read_inputs,
    shard_count,
)
from nightbench.trials.sources.model import Kind, is_recorded

Integers = NDArray[np.int64]

_BLOCK_BYTES = 4 * 2**20
_EARLIEST = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Order:
    inputs: Sequence[Input]
    firsts: Integers
    """The number of each input's first trial, when all inputs' trials are numbered in sequence."""
    sequence: Integers
    """The trials' numbers, in the order of the specs."""

    def blocks(self) -> Iterator[bytes]:
        """The trials' stored bytes, a few megabytes at a time."""
        stored = sum(int(shard.ends[-1] - shard.starts[0]) for shard in self.inputs if len(shard))
        step = max(1, _BLOCK_BYTES * len(self.sequence) // max(1, stored))
        for first in range(0, len(self.sequence), step):
            yield self._block(self.sequence[first : first + step])

    def _block(self, wanted: Integers) -> bytes:
        by_input = np.argsort(wanted)
        grouped = wanted[by_input]
        bounds = np.searchsorted(grouped, self.firsts)
        records: list[bytes] = []
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            trials = grouped[bounds[number] : bounds[number + 1]] - self.firsts[number]
            records += self.inputs[number].records(trials)
        ordered = np.empty(len(records), dtype=object)
        ordered[by_input] = records
        return b"".join(ordered.tolist())


def spec_order(inputs: Sequence[Input]) -> Order:
    """Order the trials by their stored places, else round-robin by shard number, else as given."""
    firsts = np.cumsum([0, *map(len, inputs)])
    places = _places(inputs)
    if places is None:
        return Order(inputs, firsts, np.arange(firsts[-1]))
    sequence = np.argsort(places)
    places = places[sequence]
    if (repeated := np.flatnonzero(places[1:] == places[:-1])).size:
        pair = np.sort(sequence[repeated[0] : repeated[0] + 2])
        earlier, later = (inputs[number] for number in np.searchsorted(firsts, pair, "right") - 1)
        raise InputError(
            f"the trial at place {places[repeated[0]]} is also in {earlier.path}",
            path=later.path,
            remedy="Name each shard once, and leave out files that were merged from them.",
        )
    return Order(inputs, firsts, sequence)


def _places(inputs: Sequence[Input]) -> Integers | None:
    own = [shard.places for shard in inputs if shard.places is not None]
    if len(own) == len(inputs):
        return np.concatenate(own)
    dealt = [
        shard.number.position + shard.number.total * np.arange(len(shard))
        for shard in inputs
        if shard.number
    ]
    if len(dealt) == len(inputs):
        return np.concatenate(dealt)
    if dealt:
        raise InputError(
            "the other files are numbered shards, and this one is not",
            path=next(shard.path for shard in inputs if not shard.number),
            remedy="Leave it out if it is an earlier merge, or put _shardIofK in its name.",
        )
    return None


@dataclass(frozen=True)
class MergeResult:
    path: Path
    experiment: str
    trials: int
    failed: int
    """How many of the trials raised."""
    shards: int
    partial: bool
    mixed: list[str]
    """The code, data and libraries that were not the same for all trials."""


def merge_shard_files(
    shard_paths: Iterable[str | os.PathLike[str]],
    output_path: str | os.PathLike[str],
    *,
    allow_partial: bool = False,
    allow_mixed: bool = False,
) -> MergeResult:
    """Copy every trial's bytes into one file, in the order of the specs.

    Unless the shards are exactly those of one run, a ``ValueError`` names the file at fault and
    nothing is written. ``allow_partial`` merges the whole ones, and marks the result as partial.
    ``allow_mixed`` merges shards of different code, data or libraries, and marks it as mixed.
    """
    if isinstance(shard_paths, str):
        raise TypeError("shard_paths must be a list of paths, not one path")
    paths, output = [Path(path) for path in shard_paths], Path(output_path)
    check_paths(paths, output)
    inputs = read_inputs(paths, allow_partial)
    check_same_run(inputs)
    check_no_repeats(inputs)
    if all(shard.number or shard.places is not None for shard in inputs):
        inputs.sort(key=_rank)
    elif not any(shard.number for shard in inputs):
        check_no_earlier_merge(inputs)
    order = spec_order(inputs)
    missing = missing_shards(inputs)
    partial = bool(missing) or _lacks_trials(inputs, skipped_files=len(inputs) < len(paths))
    if partial and not allow_partial:
        raise missing_shards_error(inputs, missing)
    mixed = mixed_sources(inputs, allow_mixed)
    metadata = _merged_metadata(inputs)
    if mixed:
        metadata.format_version, metadata.mixed[:] = FORMAT_VERSION, mixed
    if partial:
        _mark_partial(metadata, inputs, missing)
    records = chain(order.blocks(), _unknown_records(inputs))
    write_trial_file(output, metadata, inputs[0].parameters, records)
    failed = sum(shard.failed for shard in inputs)
    return MergeResult(
        output, metadata.experiment_name, metadata.num_trials, failed, len(inputs), partial, mixed
    )


def _rank(shard: Input) -> tuple[int, bytes]:
    """A sort key for the inputs that does not depend on the order of the arguments."""
    return shard.number.position if shard.number else -1, shard.trials_digest


def _lacks_trials(inputs: Sequence[Input], skipped_files: bool) -> bool:
    if all(shard.places is not None and shard.metadata.total_trials for shard in inputs):
        total: int = inputs[0].metadata.total_trials
        return sum(map(len, inputs)) < total
    if all(shard.number for shard in inputs):
        return False  # Their shard numbers already show what is missing.
    return skipped_files or any(shard.metadata.partial for shard in inputs)


def _merged_metadata(inputs: Sequence[Input]) -> Message:
    originals = [shard.metadata for shard in inputs]
    metadata = Metadata()
    metadata.CopyFrom(originals[0])
    metadata.wall_clock_s = sum(stored.wall_clock_s for stored in originals)
    metadata.max_workers = max(stored.max_workers for stored in originals)
    metadata.num_trials = sum(map(len, inputs))
    metadata.timestamp = max(
        (stored.timestamp for stored in originals),
        key=lambda timestamp: (parse_timestamp(timestamp) or _EARLIEST, timestamp),
    )
    for name in ("shard_index", "shard_count", "partial", "missing_shards"):
        metadata.ClearField(name)
    for name in ("specs_hash", "code_hash", "total_trials"):
        if len({getattr(stored, name) for stored in originals}) > 1:
            metadata.ClearField(name)
    metadata.ClearField("sources")
    sources = set().union(*map(sources_in, originals))
    if not all(is_recorded(sources_in(stored)) for stored in originals if stored.num_trials):
        # A partial record must not pass for a whole one. Its code can still be compared.
        sources = {source for source in sources if source.kind == Kind.CODE}
    for source in sorted(sources):
        metadata.sources.add(**source._asdict())
    metadata.format_version = max(stored.format_version for stored in originals)
    return metadata


def _mark_partial(metadata: Message, inputs: Sequence[Input], missing: Sequence[int]) -> None:
    """Record which shards are missing, so that they can be merged in later."""
    metadata.format_version, metadata.partial = FORMAT_VERSION, True
    metadata.shard_count = max(shard_count(shard) or 0 for shard in inputs)
    metadata.missing_shards.extend(missing)


def _unknown_records(inputs: Sequence[Input]) -> Iterable[bytes]:
    """Unknown top-level fields. Those that several shards have in common are kept once."""
    return dict.fromkeys(b"".join(shard.unknown_records) for shard in inputs)
