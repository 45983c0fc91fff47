"""Reads the shard files of a merge, and checks that they make up one run."""

import hashlib
import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightbench.errors import InputError, NightbenchError
from nightbench.formats.messages import first_few
from nightbench.trials.checkpoints import sources_in
from nightbench.trials.experiment import MAX_SHARDS, ShardNumber, shard_number_in_name
from nightbench.trials.files.schema import Message, parameters_type
from nightbench.trials.files.trial_file import NotWholeError, TrialFile, read_trial_file
from nightbench.trials.files.wire import MAX_TRIALS
from nightbench.trials.sources.model import conflicts

_HASHED_AT_ONCE = 10_000
_ONCE = "Name each shard once."
_SHOWN_MISSING = 10
_log = logging.getLogger(__name__)


class MixedSourcesError(InputError):
    """The trials of a merge were made with different code, data or libraries."""

    def __init__(self, names: list[str], path: Path, subject: str) -> None:
        super().__init__(
            f"{subject} were made with different versions of {first_few(names, _SHOWN_MISSING)}",
            path=path,
            remedy="Run the outdated shards again, or pass --allow-mixed to merge them anyway.",
        )
        self.names = names


@dataclass(frozen=True, eq=False)
class Input:
    path: Path
    metadata: Message
    parameters: bytes
    parsed_parameters: dict[str, Any]
    unknown_records: list[bytes]
    number: ShardNumber | None
    starts: NDArray[np.uint32]
    ends: NDArray[np.uint32]
    places: NDArray[np.int64] | None
    """Each trial's place in the experiment, or None unless every trial stores one."""
    failed: int
    trials_digest: bytes
    stamp: tuple[int, int, int]

    def __len__(self) -> int:
        return len(self.starts)

    def records(self, trials: NDArray[np.int64]) -> list[bytes]:
        """The stored bytes of some trials that lie close together."""
        starts, ends = self.starts[trials], self.ends[trials]
        first = starts.min()
        with self.path.open("rb") as file:
            file.seek(int(first))
            block = file.read(int(ends.max() - first))
        if _stamp(self.path) != self.stamp:
            raise NightbenchError(
                "the file changed during the merge", path=self.path, remedy="Merge again."
            )
        spans = zip((starts - first).tolist(), (ends - first).tolist(), strict=True)
        return [block[start:end] for start, end in spans]

    def trial_hashes(self) -> NDArray[np.int64]:
        blocks = np.array_split(np.arange(len(self)), 1 + len(self) // _HASHED_AT_ONCE)
        records = (record for block in blocks if len(block) for record in self.records(block))
        return np.fromiter(map(hash, records), np.int64, len(self))


def read_inputs(paths: Sequence[Path], allow_partial: bool) -> list[Input]:
    """Index the trials of each file. With ``allow_partial``, skip files that are not whole."""
    inputs, total, problems = [], 0, []
    for path in paths:
        try:
            inputs.append(_read_input(path))
        except NotWholeError as error:
            if not allow_partial:
                raise
            problems.append(error)
            continue
        total += len(inputs[-1])
        if total > MAX_TRIALS:
            raise InputError(
                f"with this file there are more than {MAX_TRIALS:,} trials",
                path=path,
                remedy="Merge fewer files.",
            )
    if not inputs:
        raise problems[0]
    for problem in problems:
        _log.warning("Left out %s", problem)
    return inputs


def _read_input(path: Path) -> Input:
    stamp = _stamp(path) if path.is_file() else (0, 0, 0)
    file = read_trial_file(path)
    places, failed = file.places_and_failures()
    starts, ends = file.layout.starts, file.layout.ends
    trials = memoryview(file.content)[starts[0] : ends[-1]] if starts else b""
    knows_places = file.metadata.format_version and len(places) == len(file)
    return Input(
        path=path,
        metadata=file.metadata,
        parameters=bytes(file.layout.parameters),
        parsed_parameters=file.parameters(),
        unknown_records=file.layout.unknown_records,
        number=_shard_number(file),
        starts=np.asarray(starts),
        ends=np.asarray(ends),
        places=np.asarray(places) if knows_places else None,
        failed=failed,
        trials_digest=hashlib.sha256(trials).digest(),
        stamp=stamp,
    )


def _shard_number(file: TrialFile) -> ShardNumber | None:
    metadata = file.metadata
    number = shard_number_in_name(file.path)
    if metadata.format_version and metadata.HasField("shard_index"):
        number = ShardNumber(metadata.shard_index, metadata.shard_count)
    if number and not 0 <= number.position < number.total <= MAX_SHARDS:
        raise InputError(
            f"there cannot be a {number}",
            path=file.path,
            remedy=f"Shards count from 1, up to {MAX_SHARDS:,}. Rename the file.",
        )
    return number


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def check_paths(paths: Sequence[Path], output: Path) -> None:
    if not paths:
        raise InputError("there are no shards to merge", path=output, remedy="Name at least one.")
    if output.is_dir():
        raise InputError("the output is a folder", path=output, remedy="Name a file.")
    output_identity, seen = _identity(output), set()
    for path in paths:
        identity = _identity(path)
        if identity == output_identity:
            raise InputError(
                "the output is also an input", path=path, remedy="Write to another file."
            )
        if identity in seen:
            raise InputError("the same shard is given twice", path=path, remedy=_ONCE)
        seen.add(identity)


def check_same_run(inputs: Sequence[Input]) -> None:
    first = inputs[0]
    for other in inputs[1:]:
        ours, theirs = other.metadata.experiment_name, first.metadata.experiment_name
        if ours != theirs:
            raise _other_run(
                other, f"it holds the experiment {ours}, and {first.path} holds {theirs}"
            )
        if difference := _parameter_difference(first, other):
            raise _other_run(
                other, f"its parameters differ from those of {first.path} ({difference})"
            )
    if pair := _first_disagreement(inputs, lambda shard: shard.metadata.specs_hash or None):
        raise _other_run(pair[1], f"its trials have other seeds than those of {pair[0].path}")
    if pair := _first_disagreement(inputs, shard_count):
        counts = f"{shard_count(pair[1])} shards, and {pair[0].path} one of {shard_count(pair[0])}"
        raise _other_run(pair[1], f"it is part of {counts}")


def mixed_sources(inputs: Sequence[Input], allow_mixed: bool) -> list[str]:
    """Return the code, data and libraries that were not the same for all trials.

    Unless that is allowed, raise an error instead. What a file does not record is not compared.
    """
    sources = [sources_in(shard.metadata) for shard in inputs]
    names = {name for shard in inputs for name in shard.metadata.mixed}
    names.update(conflicts(frozenset().union(*sources)))
    pair = _first_disagreement(inputs, lambda shard: shard.metadata.code_hash or None)
    if pair and not names:
        names.add("the experiment's code")
    if not names or allow_mixed:
        return sorted(names)
    versions = {
        shard: {source for source in own if source.path == min(names)} or None
        for shard, own in zip(inputs, sources, strict=True)
    }
    if pair := _first_disagreement(inputs, versions.get) or pair:
        raise MixedSourcesError(sorted(names), pair[1].path, f"it and {pair[0].path}")
    culprit = next((shard for shard in inputs if shard.metadata.mixed), inputs[0])
    raise MixedSourcesError(sorted(names), culprit.path, "its trials")


def check_no_repeats(inputs: Sequence[Input]) -> None:
    by_number: dict[ShardNumber, Input] = {}
    by_trials: dict[bytes, Input] = {}
    for shard in inputs:
        if shard.number and (earlier := by_number.setdefault(shard.number, shard)) is not shard:
            problem = f"the same shard is given twice: {earlier.path} is also {shard.number}"
            raise InputError(problem, path=shard.path, remedy=_ONCE)
        if (
            len(shard)
            and (earlier := by_trials.setdefault(shard.trials_digest, shard)) is not shard
        ):
            problem = f"the same shard is given twice: {earlier.path} holds the same trials"
            raise InputError(problem, path=shard.path, remedy=_ONCE)


def check_no_earlier_merge(inputs: Sequence[Input]) -> None:
    """Refuse a file that holds all trials of another. This is for files with no shard numbers or
    places.
    """
    largest = max(inputs, key=len)
    held = np.unique(largest.trial_hashes())
    if len(held) < len(largest):
        return  # This experiment's trials can be equal without being repeats.
    for shard in inputs:
        if shard is not largest and len(shard) and np.isin(shard.trial_hashes(), held).all():
            raise InputError(
                f"it already holds every trial of {shard.path}",
                path=largest.path,
                remedy="Leave it out if it is an earlier merge.",
            )


def shard_count(shard: Input) -> int | None:
    """The number of shards in the run that a shard or a partial merge belongs to, if known."""
    if shard.number:
        return shard.number.total
    count = shard.metadata.shard_count
    return count if shard.metadata.partial and 0 < count <= MAX_SHARDS else None


def missing_shards(inputs: Sequence[Input]) -> list[int]:
    missing = set(range(max(shard_count(shard) or 0 for shard in inputs)))
    for shard in inputs:
        if shard.number:
            missing.discard(shard.number.position)
        elif shard_count(shard):
            missing.intersection_update(shard.metadata.missing_shards)
    return sorted(missing)


def missing_shards_error(inputs: Sequence[Input], missing: Sequence[int]) -> InputError:
    """The error for an incomplete set of shards. It names the first missing file if it can."""
    remedy = "Run what is missing, or pass --allow-partial to merge what is there."
    known = next((shard for shard in inputs if shard_count(shard)), None)
    if not missing or known is None:
        partial = next((shard for shard in inputs if shard.metadata.partial), inputs[0])
        return InputError("trials of its experiment are missing", path=partial.path, remedy=remedy)
    count, path = shard_count(known), known.path
    if known.number:
        label = f"_shard{known.number.position + 1}of{count}"
        path = path.with_name(path.name.replace(label, f"_shard{missing[0] + 1}of{count}"))
    numbers = first_few([position + 1 for position in missing], _SHOWN_MISSING)
    subject = (
        f"shards {numbers} of {count} are" if missing[1:] else f"shard {numbers} of {count} is"
    )
    beside = "" if path == known.path else f" beside {known.path.name}"
    return InputError(f"{subject} missing{beside}", path=path, remedy=remedy)


def _identity(path: Path) -> Hashable:
    try:
        status = path.stat()
    except OSError:
        return path.absolute()
    return status.st_dev, status.st_ino


def _other_run(shard: Input, problem: str) -> InputError:
    return InputError(problem, path=shard.path, remedy="Merge the shards of one run at a time.")


def _first_disagreement(
    inputs: Sequence[Input], value: Callable[[Input], object]
) -> tuple[Input, Input] | None:
    """The first two inputs whose values differ. Inputs whose value is None are ignored."""
    known = [shard for shard in inputs if value(shard) is not None]
    return next(((known[0], shard) for shard in known if value(shard) != value(known[0])), None)


def _parameter_difference(first: Input, other: Input) -> str | None:
    if first.parameters == other.parameters:
        return None
    ours, theirs = other.parsed_parameters, first.parsed_parameters
    for name in ours:
        if ours[name] != theirs[name]:
            return f"{name} is {ours[name]!s:.200}, not {theirs[name]!s:.200}"
    # Writers may encode equal values differently.
    kind = parameters_type(first.metadata.experiment_name)
    if kind and kind.FromString(first.parameters) == kind.FromString(other.parameters):
        return None
    return "in fields that Nightbench does not know"
