"""Joins the parts of a gate that several CI jobs measured."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from nightbench.errors import InputError
from nightbench.formats.json_files import read_versioned_json
from nightbench.model import Comparison, Result, Series

FORMAT_VERSION = 1
_MOST_SHARDS = 1000
_MERGED = {"results", "cautions", "shard"}
"""The fields that ``merge_shards`` combines. The shards must agree on every other one."""


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= _MOST_SHARDS:
        raise InputError(
            f"--shard is {text!r}",
            remedy=f"Write I/N, from 1/N to N/N, with at most {_MOST_SHARDS:,} parts.",
        )
    return int(found[1]), int(found[2])


def merge_shards(files: Sequence[Path]) -> Comparison:
    """Return one comparison from the JSON of every shard. A missing shard is a failure."""
    parts: dict[int, Comparison] = {}
    first = _read(files[0])
    assert first.shard
    count = first.shard[1]
    for file in files:
        part = _read(file)
        assert part.shard
        is_alike = part.model_dump(exclude=_MERGED) == first.model_dump(exclude=_MERGED)
        if not is_alike or part.shard[1] != count:
            raise InputError(
                f"this compares other commits than {files[0]}, or is split or judged another way",
                path=file,
                remedy="Merge the shards of one run.",
            )
        if parts.setdefault(part.shard[0], part) != part:
            problem = f"another file also holds shard {part.shard[0]}/{count}"
            raise InputError(problem, path=file, remedy="Merge the shards of one run.")
    ordered = [parts[number] for number in sorted(parts)]
    results = [result for part in ordered for result in part.results]
    results += [
        Result(
            benchmark=f"shard {number}/{count}",
            series=Series.named(f"shard {number}/{count}"),
            verdict="failed",
            message=f"Shard {number}/{count} is missing, so its benchmarks were not measured.",
        )
        for number in range(1, count + 1)
        if number not in parts
    ]
    cautions = list(dict.fromkeys(caution for part in ordered for caution in part.cautions))
    return first.model_copy(update={"results": results, "cautions": cautions, "shard": None})


def _read(file: Path) -> Comparison:
    stored = read_versioned_json(file, FORMAT_VERSION)
    try:
        part = Comparison.model_validate(stored["shard"])
    except (ValidationError, LookupError, TypeError):
        part = Comparison()
    if part.shard is None:
        raise InputError(
            "this is not the result of a shard",
            path=file,
            remedy="Give the JSON that `nightbench gate --shard I/N` writes.",
        )
    return part
