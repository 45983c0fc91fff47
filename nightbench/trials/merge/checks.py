"""The reasons to refuse a merge. Each error names a file."""

import logging
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np

from nightbench.errors import InputError
from nightbench.formats.messages import first_few
from nightbench.trials.files.schema import parameters_type
from nightbench.trials.merge.inputs import Input
from nightbench.trials.sharding import MAX_SHARDS, ShardNumber

_ONE_RUN = "Merge the shards of one run at a time."
_ONCE = "Name each shard once."
_SHOWN_MISSING = 10
_log = logging.getLogger(__name__)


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
            _refuse(other, f"it holds the experiment {ours}, and {first.path} holds {theirs}")
        if difference := _parameter_difference(first, other):
            _refuse(other, f"its parameters differ from those of {first.path} ({difference})")
    if pair := _first_disagreement(inputs, lambda each: each.metadata.specs_hash or None):
        _refuse(pair[1], f"its trials have other seeds than those of {pair[0].path}")
    if pair := _first_disagreement(inputs, shard_count):
        counts = f"{shard_count(pair[1])} shards, and {pair[0].path} one of {shard_count(pair[0])}"
        _refuse(pair[1], f"it is part of {counts}")


def warn_of_changed_code(inputs: Sequence[Input]) -> None:
    """No refusal: the edit may be the very mend that let the last shard finish."""
    pair = _first_disagreement(inputs, lambda each: each.metadata.code_hash or None)
    if pair := pair or _first_with_other_sources(inputs):
        _log.warning(
            "%s and %s were made by different versions of the experiment's code. "
            "If the change affects results, run the older shards again.",
            pair[0].path,
            pair[1].path,
        )


def _first_with_other_sources(inputs: Sequence[Input]) -> tuple[Input, Input] | None:
    first_seen: dict[str, tuple[str, Input]] = {}
    for each in inputs:
        for source in each.metadata.sources:
            code_hash, other = first_seen.setdefault(source.path, (source.code_hash, each))
            if code_hash != source.code_hash and other is not each:
                return other, each
    return None


def check_no_repeats(inputs: Sequence[Input]) -> None:
    by_number: dict[ShardNumber, Input] = {}
    by_trials: dict[bytes, Input] = {}
    for each in inputs:
        if each.number and (twin := by_number.setdefault(each.number, each)) is not each:
            problem = f"the same shard is given twice: {twin.path} is also {each.number}"
            raise InputError(problem, path=each.path, remedy=_ONCE)
        if len(each) and (twin := by_trials.setdefault(each.trials_digest, each)) is not each:
            problem = f"the same shard is given twice: {twin.path} holds the same trials"
            raise InputError(problem, path=each.path, remedy=_ONCE)


def check_no_earlier_merge(inputs: Sequence[Input]) -> None:
    """For files that have neither numbers nor places, where only the trials' bytes can tell."""
    largest = max(inputs, key=len)
    held = np.unique(largest.trial_hashes())
    if len(held) < len(largest):
        return  # This experiment's trials can be equal without being repeats.
    for each in inputs:
        if each is not largest and len(each) and np.isin(each.trial_hashes(), held).all():
            raise InputError(
                f"it already holds every trial of {each.path}",
                path=largest.path,
                remedy="Leave it out if it is an earlier merge.",
            )


def shard_count(shard: Input) -> int | None:
    """Of the run that a shard, or a partial merge, belongs to."""
    if shard.number:
        return shard.number.total
    count = shard.metadata.shard_count
    return count if shard.metadata.partial and 0 < count <= MAX_SHARDS else None


def missing_shards(inputs: Sequence[Input]) -> list[int]:
    missing = set(range(max(shard_count(each) or 0 for each in inputs)))
    for each in inputs:
        if each.number:
            missing.discard(each.number.position)
        elif shard_count(each):
            missing.intersection_update(each.metadata.missing_shards)
    return sorted(missing)


def refuse_missing(inputs: Sequence[Input], missing: Sequence[int]) -> InputError:
    """The error for an incomplete set of shards. It names the first missing file if it can."""
    remedy = "Run what is missing, or pass --allow-partial to merge what is there."
    known = next((each for each in inputs if shard_count(each)), None)
    if not missing or known is None:
        partial = next((each for each in inputs if each.metadata.partial), inputs[0])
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


def _refuse(shard: Input, problem: str) -> None:
    raise InputError(problem, path=shard.path, remedy=_ONE_RUN)


def _first_disagreement(
    inputs: Sequence[Input], value: Callable[[Input], object]
) -> tuple[Input, Input] | None:
    """Among the inputs that have the value at all."""
    known = [each for each in inputs if value(each) is not None]
    return next(((known[0], each) for each in known if value(each) != value(known[0])), None)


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
