"""Reads JSON: whole files, streams of records, and our own files, which have a version."""

import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from nightbench.errors import InputError, newer_format_error
from nightbench.formats.text import (
    MAX_LINE_CHARACTERS,
    MAX_TEXT_BYTES,
    open_bytes,
    open_text,
    read_text,
)

MAX_JSON_VALUES = 2**22
_BLOCK_CHARACTERS = 2**16
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()
# A literal or an escape that the block's end cut in two fails this close to that end.
_LONGEST_TOKEN = 16


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def read_own_json(path: Path) -> Any:
    """Read a file that we wrote in UTF-8, which saves detecting its encoding."""
    with open_bytes(path, io.DEFAULT_BUFFER_SIZE) as binary:
        return parse_json(binary.read(MAX_TEXT_BYTES).decode("utf-8-sig", "replace"), path)


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """Parse JSON that begins at ``first_line`` of ``path``."""
    refuse_many_values(text, path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"this is not valid JSON ({error.msg})"
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
    except RecursionError:
        problem, place = "the JSON is nested too deeply", f"line {first_line}"
    except ValueError:
        problem, place = "the JSON holds a number that is too long", f"line {first_line}"
    raise InputError(
        problem, path=path, place=place, remedy="Correct it, or export the file again."
    )


def refuse_many_values(text: str, path: Path) -> None:
    """Refuse JSON with too many values, which take twenty times their text's memory."""
    if len(text) > MAX_JSON_VALUES and sum(map(text.count, ",[{")) > MAX_JSON_VALUES:
        raise InputError(
            f"the JSON holds more than {MAX_JSON_VALUES:,} values",
            path=path,
            remedy="Export it with fewer samples, or split it.",
        )


def read_json_records(path: Path) -> Iterator[tuple[str, Any]]:
    """Stream the place and value of each item of an array, or each line of JSON Lines."""
    with open_text(path) as file:
        cursor = _Cursor(file, path)
        if not cursor.take("["):
            while cursor.peek():
                yield cursor.place, cursor.value()
            return
        while not cursor.take("]"):
            yield cursor.place, cursor.value()
            if not cursor.take(",") and cursor.peek() != "]":
                raise cursor.error("a comma or the closing bracket is missing")
        if cursor.peek():
            raise cursor.error("more follows the closing bracket")


class _Cursor:
    def __init__(self, file: IO[str], path: Path) -> None:
        self._file, self._path = file, path
        self._text, self._position, self._line = "", 0, 1

    @property
    def place(self) -> str:
        return f"line {self._line}"

    def peek(self) -> str:
        """Return the next character that is not white space, or "" at the end."""
        skipped = 0
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space
            if (skipped := skipped + len(space[0])) > MAX_LINE_CHARACTERS:
                raise self.error(f"more than {MAX_LINE_CHARACTERS:,} characters are white space")
            self._advance(space.end())
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._position += found
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                near_end = error.pos >= len(self._text) - _LONGEST_TOKEN
                if (near_end or error.msg.startswith("Unterminated")) and self._read_more():
                    continue
                raise self.error(error.msg) from None
            except RecursionError:
                raise self.error("it is nested too deeply") from None
            except ValueError:
                raise self.error("a number is too long") from None
            self._advance(end)
            return value

    def error(self, problem: str) -> InputError:
        return InputError(
            f"this record is not valid JSON ({problem})",
            path=self._path,
            place=self.place,
            remedy="Correct it, or export the file again.",
        )

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        rest = self._text[self._position :]
        if len(rest) > MAX_LINE_CHARACTERS:
            raise self.error(f"it has more than {MAX_LINE_CHARACTERS:,} characters")
        # Doubling keeps the cost of parsing a long record again and again linear.
        more = self._file.read(max(_BLOCK_CHARACTERS, len(rest)))
        self._text, self._position = rest + more, 0
        refuse_many_values(self._text, self._path)
        return bool(more)


def refuse_newer(
    found: object, supported: int, path: str | os.PathLike[str], place: str | None = None
) -> None:
    """Refuse a format from a newer release. A missing version is left to the caller."""
    if isinstance(found, int) and found > supported:
        raise newer_format_error(path, place, f": its version is {found}, and ours {supported}")


def read_versioned_json(path: Path, supported: int) -> Any:
    """Read a JSON object of ours, and refuse it if its ``format_version`` is too new."""
    content = read_own_json(path)
    if isinstance(content, dict):
        refuse_newer(content.get("format_version"), supported, path)
    return content
