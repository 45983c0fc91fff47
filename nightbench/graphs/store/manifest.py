"""``manifest.json``, which lists a dataset's fields and shards, and the invariants of graphs."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from nightbench.errors import InputError
from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import parse_json, refuse_newer
from nightbench.formats.text import read_text
from nightbench.graphs.settings import Pocket
from nightbench.graphs.store.layout import Array, BrokenInvariantError, Layout
from nightbench.graphs.store.layout import Field as StoredField
from nightbench.graphs.store.shard import FORMAT_VERSION, damaged

MANIFEST = "manifest.json"
FORMAT = "nightbench-graphs"
SHARD_PATTERN = "shard-*.bin"
MAX_MANIFEST_CHARACTERS = 2**27

TOLERANCE = 1e-3
POSE_FIELDS = ("x", "pos", "y_pred", "is_protein")
NODE_FIELDS = (*POSE_FIELDS, "y_grt", "y_true")
"""The fields of a pose with a row for each node. The last two need a crystal ligand."""


class FieldRecord(BaseModel, frozen=True):
    dtypes: list[str]
    shapes: list[list[int | None]]
    """The field's shapes, with None for an axis that grows or that differs between graphs."""
    finite: bool
    optional: bool = False

    @classmethod
    def of(cls, field: StoredField) -> Self:
        shape = [None if size < 0 else size for size in field.full_shape(-1)]
        shapes = [[]] if field.kind == "value" else [shape]
        return cls(dtypes=[field.dtype], shapes=shapes, finite=field.finite)

    def widened(self, other: Self) -> "FieldRecord":
        """Return the record that allows everything that either of the two does."""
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
    """A hash of the shard's header, which detects a wrong shard without reading all of it."""


class SkippedSystem(BaseModel, frozen=True):
    system_id: str
    reason: str


class Manifest(BaseModel, frozen=True):
    format: Literal["nightbench-graphs"] = "nightbench-graphs"
    format_version: int = FORMAT_VERSION
    method: str
    n_graphs: NonNegativeInt
    n_systems: NonNegativeInt
    size: NonNegativeInt
    """The total size of the shards, in bytes."""
    docking: Pocket | None
    """The pocket's options, if the graphs are poses that were built from structure files."""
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


def require(condition: object, problem: str) -> None:
    if not condition:
        raise BrokenInvariantError(problem)


def check_layout(layout: Layout, records: Mapping[str, FieldRecord]) -> None:
    """Check that a graph's fields, types and widths are those that the manifest records."""
    for field in layout.fields:
        record = records.get(field.name)
        require(
            record is not None and record.widened(FieldRecord.of(field)) == record,
            f"the field {field.name} is not as the manifest records it",
        )
    present = {field.name for field in layout.fields}
    for name, record in records.items():
        require(record.optional or name in present, f"the field {name} is missing")


def check_pose_nodes(arrays: Mapping[str, Array]) -> None:
    """Check that the labels of a pose or a batch agree with its coordinates. This is cheap."""
    pos, is_protein = arrays["pos"], arrays["is_protein"][:, 0]
    counts = {len(arrays[name]) for name in NODE_FIELDS if name in arrays}
    require(len(counts) == 1, "the node counts differ")
    require(np.array_equal(pos, arrays["y_pred"]), "pos differs from y_pred")
    require(((is_protein == 0) | (is_protein == 1)).all(), "is_protein is neither 0 nor 1")
    if "y_true" not in arrays:
        return
    y_true = arrays["y_true"][:, 0]
    require(not (y_true * is_protein).any(), "y_true is not 0 for a protein atom")
    require(
        _is_length(y_true, pos - arrays["y_grt"]), "y_true is not the distance from pos to y_grt"
    )


def check_pose_edges(arrays: Mapping[str, Array], pocket: Pocket) -> None:
    """Check that the edges of a pose or a batch agree with its atoms."""
    (sources, targets), attributes = arrays["edge_index"], arrays["edge_attr"]
    pos, is_protein = arrays["pos"], arrays["is_protein"][:, 0]
    require(len(attributes) == len(sources), "edge_attr does not have a row for each edge")
    lengths = attributes[:, 0]
    require(
        _is_length(lengths, pos.take(sources, axis=0) - pos.take(targets, axis=0)),
        "edge_attr does not start with the length of the edge",
    )
    require((lengths <= pocket.edge_cutoff + TOLERANCE).all(), "an edge is past the cut-off")
    ligand_ends = 2 - is_protein[sources] - is_protein[targets]
    require(
        all(np.array_equal(attributes[:, 1 + ends], ligand_ends == ends) for ends in range(3)),
        "the flags of an edge do not match its atoms",
    )
    forward, backward = sources * len(pos) + targets, targets * len(pos) + sources
    require(np.array_equal(np.sort(forward), np.sort(backward)), "an edge lacks its reverse")


def vector_lengths(vectors: Array) -> Array:
    """Return the length of each row of an N x 3 array. This is faster than ``np.linalg.norm``."""
    squares = vectors * vectors
    return np.asarray(np.sqrt(squares[:, 0] + squares[:, 1] + squares[:, 2]))


def _is_length(lengths: Array, vectors: Array) -> bool:
    return bool((np.abs(vector_lengths(vectors) - lengths) <= TOLERANCE * (1 + lengths)).all())
