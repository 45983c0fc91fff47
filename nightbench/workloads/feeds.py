"""Lets a team's own asset give the value of a workload's setting that takes a path.

The value gets a folder like a step's, named after the setting, such as ``reward.rollouts``. So the
step that reads it and all steps after that one find it among their inputs, in a later run too.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from nightbench.errors import InputError
from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import read_versioned_json
from nightbench.settings.section import Location, Section
from nightbench.steps import ArtifactStore

FORMAT_VERSION = 1
_POINTER = "input.json"
_TABLE = "table.parquet"

SectionType = TypeVar("SectionType", bound=Section)


def path_settings(section: type[Section]) -> Iterable[str]:
    """Return the names of the settings that take a path."""
    return [
        name
        for name, field in section.model_fields.items()
        if field.rebuild_annotation() in (Location, Location | None)
    ]


def store_feed(store: ArtifactStore, run_id: str, setting: str, value: Any) -> None:
    """Keep a path as it is, and a DataFrame as a Parquet file."""
    with store.begin(setting, run_id, ()) as step:
        if isinstance(value, str | os.PathLike):
            location = str(value) if "://" in str(value) else str(Path(value).absolute())
        else:
            location = None
            _write_table(value, step.output / _TABLE, setting)
        write_json(step.output / _POINTER, {"format_version": FORMAT_VERSION, "path": location})
        store.publish(setting, run_id, step, None)


def with_feeds(settings: SectionType, workload: str, inputs: Mapping[str, Path]) -> SectionType:
    """Return a workload's settings, with the values that were fed to a step or to earlier ones."""
    fields = type(settings).model_fields
    fed = {
        name: read_versioned_json(folder / _POINTER, FORMAT_VERSION)["path"] or str(folder / _TABLE)
        for name in fields
        if (folder := inputs.get(f"{workload}.{name}"))
    }
    if not fed:
        return settings
    try:
        return type(settings)(**{name: getattr(settings, name) for name in fields} | fed)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(
            f"with {workload}.{', '.join(fed)} from an asset, {problem}",
            remedy=f"Change the table [{workload}], or the inputs of nightbench_definitions.",
        ) from None


def _write_table(value: Any, file: Path, setting: str) -> None:
    import pyarrow as pa  # Slow to import.
    import pyarrow.parquet as pq

    try:
        pq.write_table(pa.table(value), file)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"the asset that gives {setting} returned a {type(value).__name__}, "
            f"which cannot be stored as a table ({error})",
            remedy="Return a path, or a DataFrame with one type in each column.",
        ) from None
