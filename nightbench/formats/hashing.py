"""Hashes values and files, to tell one input from another."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

_DIGITS = 16


def hash_value(value: object) -> str:
    """Hash anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_DIGITS]


def hash_paths(paths: Iterable[Path]) -> str:
    """Hash the content of files and folders. Moving them does not change the hash."""
    return hash_value([_content(path) for path in paths])


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _content(path: Path) -> object:
    if path.is_dir():
        return {child.name: _content(child) for child in path.iterdir()}
    return file_sha256(path)
