"""``manifest.json``: what a dataset holds, and how to know its shards."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from nightbench.errors import InputError
from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import parse_json, refuse_newer
from nightbench.formats.text import read_text
from nightbench.graphs.store import layout
from nightbench.graphs.store.shard import FORMAT_VERSION, damaged

MANIFEST = "manifest.json"
FORMAT = "nightbench-graphs"
SHARD_PATTERN = "shard-*.bin"
MAX_MANIFEST_CHARACTERS = 2**27


class FieldRecord(BaseModel, frozen=True):
    dtypes: list[str]
    shapes: list[list[int | None]]
    """``None`` stands for the axis that grows, and for one that differs between graphs."""
    finite: bool
    optional: bool = False

    @classmethod
    def of(cls, field: layout.Field) -> Self:
        shape = [None if size < 0 else size for size in field.full_shape(-1)]
        shapes = [[]] if field.kind == "value" else [shape]
        return cls(dtypes=[field.dtype], shapes=shapes, finite=field.finite)

    def widened(self, other: Self) -> "FieldRecord":
        """The record that allows all that either of the two does."""
        by_rank: dict[int, list[int | None]] = {}
        for shape in self.shapes + other.shapes:
            sizes = zip(by_rank.get(len(shape), shape), shape, strict=True)
            by_rank[len(shape)] = [ours if ours == theirs else None for ours, theirs in sizes]
        return FieldRecord(
            dtypes=list(dict.fromkeys(self.dtypes + other.dtypes)),
            shapes=list(by_rank.values()),
            finite=self.finite and other.finite,
            optional=self.optional or other.optional,
        )


class ShardRecord(BaseModel, frozen=True):
    file: str = Field(pattern=r"^shard-\d+\.bin$")
    count: NonNegativeInt
    size: NonNegativeInt
    sha256: str
    tag: str
    """A hash of the shard's header, which tells a foreign shard without reading it all."""


class SkippedSystem(BaseModel, frozen=True):
    system_id: str
    reason: str


class Pocket(BaseModel, frozen=True):
    """How graphs are cut out of docking systems. Lengths are in angstroms."""

    edge_cutoff: float = Field(default=5.0, gt=0, le=20)
    pocket_radius: float = Field(default=8.0, gt=0, allow_inf_nan=False)
    max_pocket_atoms: int = Field(default=950, ge=1)


class Manifest(BaseModel, frozen=True):
    format: Literal["nightbench-graphs"] = "nightbench-graphs"
    format_version: int = FORMAT_VERSION
    method: str
    n_graphs: NonNegativeInt
    n_systems: NonNegativeInt
    size: NonNegativeInt
    """Of all shards, in bytes."""
    docking: Pocket | None
    """Set where the graphs were built from structures, and so have the invariants of a pose."""
    fields: dict[str, FieldRecord]
    score_names: list[str] = []
    """The columns of the field ``scores``."""
    skipped: list[SkippedSystem]
    shards: list[ShardRecord]


def write_manifest(folder: Path, manifest: Manifest) -> None:
    content = manifest.model_dump(mode="json")
    write_json(folder / MANIFEST, {**content, "checksum": _checksum(content)})


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    content = read_manifest_json(path)
    refuse_newer(content.get("format_version"), FORMAT_VERSION, path)
    if content.pop("checksum", None) != _checksum(content):
        raise damaged("the manifest was edited: it does not match its checksum", path)
    try:
        manifest = Manifest.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise damaged(problem["msg"], path, ".".join(map(str, problem["loc"]))) from None
    if manifest.n_graphs != sum(shard.count for shard in manifest.shards):
        raise damaged("n_graphs is not the sum of the shards' counts", path)
    return manifest


def read_manifest_json(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InputError(
            "there is no such file, so this is not a compact dataset",
            path=path,
            remedy="Check the path, or run `nightbench graphs build`.",
        )
    content = parse_json(read_text(path, MAX_MANIFEST_CHARACTERS), path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(
            "this is not the manifest of a compact dataset", path=path, remedy="Check the path."
        )
    return content


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
