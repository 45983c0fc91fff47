"""``Experiment``, and the functions that split trials into shards and name the shards' files."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from nightbench.errors import InputError

Spec = TypeVar("Spec")
DEFAULT_SEED = 42
MAX_SHARDS = 100_000
_SHARD_SUFFIX = re.compile(r"_shard(\d{1,9})of(\d{1,9})(?!.*_shard\d+of\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Experiment:
    """``function(seed=..., **cell)`` is called ``repetitions`` times for each cell of the grid.

    It returns a dict of numbers, booleans, strings and lists of numbers, and draws all its
    randomness from ``seed``.
    """

    function: Callable[..., Mapping[str, Any]]
    grid: Mapping[str, Iterable[Any]] = field(default_factory=dict)
    """Each parameter's values. The cells are all combinations, the last parameter innermost."""
    repetitions: int = 100
    same_seeds: bool = False
    """Whether a repetition has the same seed in every cell, so that cells compare in pairs."""


class ShardNumber(NamedTuple):
    position: int
    """The shard's index from 0. File names and messages count from 1."""
    total: int

    def __str__(self) -> str:
        return f"shard {self.position + 1} of {self.total}"


def shard_specs(specs: Sequence[Spec], shard_index: int, num_shards: int) -> list[Spec]:
    """The specs of one shard, round-robin: of K shards, shard k gets specs k, k+K, and so on."""
    check_shard(shard_index, num_shards)
    return list(specs[shard_index::num_shards])


def shard_output_path(path: str | os.PathLike[str], shard_index: int, num_shards: int) -> str:
    """The path of a shard's file. For example, ``"a.pb", 2, 8`` gives ``"a_shard3of8.pb"``."""
    check_shard(shard_index, num_shards)
    stem, suffix = os.path.splitext(path)  # noqa: PTH122  A Path would respell the folder.
    return f"{stem}_shard{shard_index + 1}of{num_shards}{suffix}"


def check_shard(shard_index: int, num_shards: int) -> None:
    if num_shards < 1:
        raise InputError(f"num_shards is {num_shards}", remedy="It must be at least 1.")
    if not 0 <= shard_index < num_shards:
        raise InputError(
            f"shard_index is {shard_index}",
            remedy=f"It must be from 0 to {num_shards - 1}.",
        )


def shard_number_in_name(path: Path) -> ShardNumber | None:
    found = _SHARD_SUFFIX.search(path.name)
    return ShardNumber(int(found[1]) - 1, int(found[2])) if found else None
