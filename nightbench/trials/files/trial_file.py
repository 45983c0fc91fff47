"""Reads and writes result files. A file that is cut short or damaged is refused."""

import base64
import json
import os
import stat
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError

from nightbench.errors import InputError
from nightbench.formats.atomic import atomic_path
from nightbench.formats.json_files import refuse_newer
from nightbench.formats.messages import count
from nightbench.formats.rows import in_utc
from nightbench.trials.files import schema, tables, wire
from nightbench.trials.files.schema import Message

if TYPE_CHECKING:
    import pandas as pd

MAX_FILE_BYTES = 2**31 - 1
"""Protobuf's own limit for a message."""
_TRIALS_PER_BLOCK = 2000
_REPLACE_IT = "Copy it again, or run its trials again."


class NotWholeError(InputError):
    """The file is missing, empty, cut short or damaged."""


@dataclass(frozen=True)
class TrialFile:
    path: Path
    metadata: Message
    content: bytes = field(repr=False)
    layout: wire.Layout = field(repr=False)

    def __len__(self) -> int:
        return len(self.layout.starts)

    @property
    def time(self) -> datetime | None:
        return parse_timestamp(self.metadata.timestamp)

    def parameters_message(self) -> Message | None:
        """The parameters as a protobuf message, or None for an unknown experiment."""
        kind = schema.parameters_type(self.metadata.experiment_name)
        return kind and _parse(kind, bytes(self.layout.parameters), self.path, "parameters")

    def parameters(self) -> dict[str, Any]:
        """The parameters by field name, as plain values. Empty for an unknown experiment."""
        message = self.parameters_message()
        return {} if message is None else _plain(message)

    def trial_bytes(self) -> Iterator[bytes]:
        for start, end in zip(self.layout.starts, self.layout.ends, strict=True):
            yield self.content[wire.payload_start(self.content, start) : end]

    def trials(self) -> Iterator[Message]:
        """Each trial as a protobuf message, in the file's order."""
        for number, payload in enumerate(self.trial_bytes(), start=1):
            yield _parse(schema.Trial, payload, self.path, f"trial {number}")

    def to_pandas(self) -> "pd.DataFrame":
        """A data frame with a row for each trial: its seed, typed parameters and metrics."""
        return tables.as_data_frame(self.columns())

    def columns(self) -> tables.Columns:
        """The table of ``to_pandas``, as a list of plain values for each name."""
        return tables.trial_columns(self.metadata.experiment_name, self.parameters(), self.trials())

    def places_and_failures(self) -> tuple["array[int]", int]:
        """Each trial's place in its experiment, where noted, and how many trials raised.

        This also proves that every trial is well-formed.
        """
        places, failures = array("q"), 0
        for first in range(0, len(self), _TRIALS_PER_BLOCK):
            last = min(first + _TRIALS_PER_BLOCK, len(self))
            block = self.content[self.layout.starts[first] : self.layout.ends[last - 1]]
            view = _parse(schema.ColumnView, block, self.path, f"trials {first + 1} to {last}")
            if self.metadata.format_version:
                places.extend(view.trials.places[:])
                failures += len(view.trials.errors)
        return places, failures


def read_trial_file(path: str | os.PathLike[str]) -> TrialFile:
    """Read a result file. If it is not whole, raise an ``InputError`` that names it."""
    path = Path(path)
    content = _read_content(path)
    try:
        layout = wire.scan(content)
    except wire.WireError as error:
        raise NotWholeError(
            str(error),
            path=path,
            place=f"byte {error.offset:,}",
            remedy="Check that it is a result file (.pb), and that all of it was copied.",
        ) from None
    metadata = _parse(schema.Metadata, bytes(layout.metadata), path, "metadata")
    refuse_newer(metadata.format_version, schema.FORMAT_VERSION, path)
    if not metadata.experiment_name:
        raise NotWholeError(
            "the file names no experiment", path=path, remedy="Check that it is a result file."
        )
    held, announced = len(layout.starts), metadata.num_trials
    if held != announced:
        cause = "is cut short" if held < announced else "is damaged, or several files were joined"
        raise NotWholeError(
            f"the file {cause}: it holds {count(held, 'trial')}, "
            f"and its num_trials says {announced:,}",
            path=path,
            remedy=_REPLACE_IT,
        )
    return TrialFile(path, metadata, content, layout)


def peek_metadata(path: Path) -> Message | None:
    """The metadata of a file that Nightbench wrote, else None. The trials are not read."""
    with suppress(OSError, wire.WireError, DecodeError):
        if path.is_file():
            with path.open("rb") as file:
                metadata = schema.Metadata.FromString(wire.leading_metadata(file))
            return metadata if 0 < metadata.format_version <= schema.FORMAT_VERSION else None
    return None


def parse_timestamp(timestamp: str) -> datetime | None:
    """The time in UTC, or None if the text is not a time. A missing zone means UTC."""
    try:
        return in_utc(datetime.fromisoformat(timestamp.strip()))
    except (ValueError, OverflowError):
        return None


def _read_content(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("this is not a file", path=path, remedy="Name result files (.pb).")
        if status.st_size > MAX_FILE_BYTES:
            raise InputError(
                "the file is larger than protobuf's limit of 2 GiB",
                path=path,
                remedy="Check that it is a result file (.pb).",
            )
        content = path.read_bytes()
    except FileNotFoundError:
        raise NotWholeError("there is no such file", path=path, remedy="Check the path.") from None
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(str(error.strerror), path=path, remedy="Check the path.") from None
    if not content:
        raise NotWholeError("the file is empty", path=path, remedy=_REPLACE_IT)
    return content


def _parse(kind: Any, payload: bytes, path: Path, place: str) -> Message:
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise NotWholeError(
            "the file is damaged", path=path, place=place, remedy=_REPLACE_IT
        ) from None


def _plain(message: Message) -> dict[str, Any]:
    values = {}
    for descriptor in message.DESCRIPTOR.fields:
        value = getattr(message, descriptor.name)
        if descriptor.is_repeated:
            value = [_plain(item) if descriptor.message_type else item for item in value]
        values[descriptor.name] = value
    return values


def write_trial_file(
    path: Path, metadata: Message, parameters: bytes, records: Iterable[bytes]
) -> None:
    """Write a result file atomically. ``records`` are encoded fields, with their tags."""
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.write(wire.record(wire.METADATA_TAG, metadata.SerializeToString()))
        file.write(wire.record(wire.PARAMETERS_TAG, parameters))
        file.writelines(records)
        if file.tell() > MAX_FILE_BYTES:
            raise InputError(
                "the file would be larger than protobuf's limit of 2 GiB",
                path=path,
                remedy="Split the experiment into several.",
            )


def json_pieces(file: TrialFile) -> Iterator[str]:
    """Yield the file in protobuf's JSON mapping, in pieces. Unknown parameters become base64."""
    # Damage must show before the first piece, or half a document would be printed.
    for _ in file.trials():
        pass
    parameters = file.parameters_message()
    yield '{\n  "metadata": ' + _nested(MessageToDict(file.metadata), 1)
    if parameters is None:
        yield ',\n  "parameters": ' + _nested(base64.b64encode(file.layout.parameters).decode(), 1)
    else:
        yield ',\n  "parameters": ' + _nested(MessageToDict(parameters), 1)
    separator = ',\n  "trials": [\n    '
    for trial in file.trials():
        yield separator + _nested(MessageToDict(trial), 2)
        separator = ",\n    "
    yield "\n  ]\n}\n" if len(file) else "\n}\n"


def _nested(value: object, depth: int) -> str:
    return json.dumps(value, indent=2).replace("\n", "\n" + "  " * depth)
