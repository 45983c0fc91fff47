"""The files that the assets hand each other."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path, write_json
from nightbench.formats.hashing import hash_value
from nightbench.formats.json_files import read_own_json
from nightbench.reward.files.inputs import Record, read_records
from nightbench.reward.sql.measures import text_hash

FORMAT_VERSION = 1
SAMPLE_FOLDER = "databases"
ROLLOUTS_FILE = "rollouts.jsonl"

_MANIFEST = "manifest.json"


def write_databases(artifact: Path, folder: str) -> None:
    """Users' databases may be huge, so only their folder is noted. It may be relative."""
    write_json(artifact / _MANIFEST, {"version": FORMAT_VERSION, "folder": folder})


def databases_folder(artifact: Path) -> Path:
    return artifact / str(_manifest(artifact)["folder"])


def write_rollouts(
    artifact: Path, records: Iterable[Record], origin: str, databases_hash: str | None
) -> Counter[str]:
    """``origin`` is ``given``, ``sample`` or ``heavy``. Returns the counts by database."""
    counts: Counter[str] = Counter()
    questions = set()
    with atomic_path(artifact / ROLLOUTS_FILE) as path, path.open("w", encoding="ascii") as file:
        for prediction, db_id, gold in records:
            file.write(json.dumps({"db_id": db_id, "pred": prediction, "gold": gold}) + "\n")
            counts[db_id] += 1
            questions.add(text_hash(ascii((db_id, gold))))
    asked = hash_value([databases_hash, *sorted(questions)])
    write_json(
        artifact / _MANIFEST, {"version": FORMAT_VERSION, "origin": origin, "questions_hash": asked}
    )
    return counts


def questions_hash(artifact: Path) -> str | None:
    """Of the databases and the golds, without the predictions. Older artifacts have none."""
    found: str | None = _manifest(artifact).get("questions_hash")
    return found


def rollouts_origin(artifact: Path) -> str:
    return str(_manifest(artifact)["origin"])


def stored_rollouts(artifact: Path) -> Iterator[Record]:
    _manifest(artifact)
    return read_records(None, None, artifact / ROLLOUTS_FILE)


def _manifest(artifact: Path) -> Any:
    manifest = read_own_json(artifact / _MANIFEST)
    version = manifest.get("version") if isinstance(manifest, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(
            f"its format has version {version}, and this Nightbench reads {FORMAT_VERSION}",
            path=artifact / _MANIFEST,
            remedy="Upgrade Nightbench, or materialize the asset again.",
        )
    return manifest
