"""The outermost level of a result file, read without parsing a trial."""

from array import array
from dataclasses import dataclass, field
from typing import BinaryIO

METADATA_TAG, PARAMETERS_TAG, TRIAL_TAG = 0x0A, 0x12, 0x1A
MAX_TRIALS = 10_000_000
MAX_OTHER_FIELDS = 100_000

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_LONGEST_VARINT = 10
_MAX_LEADING_BYTES = 2**26


class WireError(ValueError):
    def __init__(self, problem: str, offset: int) -> None:
        super().__init__(problem)
        self.offset = offset


@dataclass
class Layout:
    """Where a file's fields lie. A trial's span includes its tag and its length."""

    starts: "array[int]" = field(default_factory=lambda: array("I"))
    ends: "array[int]" = field(default_factory=lambda: array("I"))
    metadata: bytearray = field(default_factory=bytearray)
    parameters: bytearray = field(default_factory=bytearray)
    unknown_records: list[bytes] = field(default_factory=list)


def record(tag: int, payload: bytes) -> bytes:
    """Encode a length-delimited field."""
    head, length = bytearray([tag]), len(payload)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return bytes(head) + payload


def payload_start(content: bytes, record_start: int) -> int:
    _, after_tag = _read_varint(content, record_start)
    return _read_varint(content, after_tag)[1]


def leading_metadata(file: BinaryIO) -> bytes:
    """The metadata if the file begins with it, as ours do, and else nothing."""
    head = file.read(1 + _LONGEST_VARINT)
    if head[:1] != bytes([METADATA_TAG]):
        return b""
    length, start = _read_varint(head, 1)
    file.seek(start)
    return file.read(min(length, _MAX_LEADING_BYTES))


def scan(content: bytes) -> Layout:
    layout, position = Layout(), 0
    for _ in range(MAX_OTHER_FIELDS):
        position = _scan_trials(content, position, layout)
        if len(layout.starts) > MAX_TRIALS:
            raise WireError(f"the file holds more than {MAX_TRIALS:,} trials", position)
        if position == len(content):
            return layout
        tag, start, end = _read_field(content, position)
        if tag == METADATA_TAG:
            layout.metadata += content[start:end]
        elif tag == PARAMETERS_TAG:
            layout.parameters += content[start:end]
        else:
            layout.unknown_records.append(content[position:end])
        position = end
    raise WireError(f"the file holds more than {MAX_OTHER_FIELDS:,} unknown fields", position)


def _scan_trials(content: bytes, position: int, layout: Layout) -> int:
    """Index the consecutive trials from ``position``, and return their end. It must be fast."""
    add_start, add_end, size = layout.starts.append, layout.ends.append, len(content)
    for _ in range(MAX_TRIALS + 1 - len(layout.starts)):
        if position + 2 < size and content[position] == TRIAL_TAG and content[position + 2] < 0x80:
            low = content[position + 1]
            if low < 0x80:
                end = position + 2 + low
            else:
                end = position + 3 + (low & 0x7F) + (content[position + 2] << 7)
            if end > size:
                raise WireError("the file is cut short", position)
        elif position == size:
            break
        else:
            tag, _start, end = _read_field(content, position)
            if tag != TRIAL_TAG:
                break
        add_start(position)
        add_end(end)
        position = end
    return position


def _read_field(content: bytes, position: int) -> tuple[int, int, int]:
    """A field's tag, and where its value starts and ends."""
    tag, start = _read_varint(content, position)
    wire_type = tag & 7
    if tag >> 3 == 0 or wire_type not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
        raise WireError("this is not protobuf, or it is damaged", position)
    if wire_type == _DELIMITED:
        length, start = _read_varint(content, start)
        end = start + length
    elif wire_type == _VARINT:
        end = _read_varint(content, start)[1]
    else:
        end = start + (8 if wire_type == _FIXED64 else 4)
    if end > len(content):
        raise WireError("the file is cut short", position)
    return tag, start, end


def _read_varint(content: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(content[position : position + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    if position + _LONGEST_VARINT > len(content):
        raise WireError("the file is cut short", position)
    raise WireError("this is not protobuf, or it is damaged", position)
