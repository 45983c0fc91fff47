"""Reads users' text files, whatever their encoding, line ends or compression."""

import codecs
import gzip
import io
import string
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, cast

from nightbench.errors import InputError

MAX_LINE_CHARACTERS = 64 * 2**20
MAX_TEXT_BYTES = 192 * 2**20
"""The limit for a file that is read whole, counted after decompression."""
MAX_EMPTY_LINES = 2**20
"""A spreadsheet may be saved with all its rows. Each line that holds data allows ten more."""

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# Unless it may answer ASCII, chardet guesses from the language, and spoils a later UTF-8 letter.
_UNDECIDED = "ascii"
# Nearly any bytes are valid in these, so decoding does not show that a file is mixed. In UTF-16, a
# short run of Chinese letters may be valid UTF-8 by chance. The values are the shortest lines.
_MAY_HIDE_UTF_8 = {"cp1252": 0, "utf-16": 24, "utf-16-le": 24, "utf-16-be": 24}
# Without their digits, a table's rows repeat, and chardet is asked about each only once.
_NO_DIGITS = str.maketrans("", "", string.digits)
_GZIP_MAGIC = b"\x1f\x8b"
_SNIFF_BYTES = 2**22
_BLOCK_CHARACTERS = 2**20
_BYTE_ORDER_MARK = "\ufeff"


@contextmanager
def open_text(
    path: Path, *, keep_line_ends: bool = False, errors: str = "strict"
) -> Iterator[IO[str]]:
    """Open a text file, gzipped or not, in UTF-8, UTF-16, UTF-32 or Windows-1252.

    Every kind of line end reads as ``\\n``, unless ``keep_line_ends`` is set.
    """
    with open_bytes(path) as binary:
        found = _encoding_of(binary.peek())
        encoding = found if found in _ENCODINGS else "utf-8"
        newline = "" if keep_line_ends else None
        try:
            is_checked = encoding in _MAY_HIDE_UTF_8 and errors == "strict"
            reader = _UnmixedText if is_checked else io.TextIOWrapper
            yield reader(binary, encoding, errors, newline)
        except _MixedEncodingsError as error:
            raise InputError(
                f"the line {str(error)[:60]!r} is in UTF-8, and others are in {encoding}",
                path=path,
                remedy="Correct the letters that an editor shows wrongly, and save it as UTF-8.",
            ) from None
        except UnicodeDecodeError:
            raise InputError(
                "this cannot be decoded: it is no text, or not all in one encoding",
                path=path,
                remedy="Check that this is the right file, and save it as UTF-8.",
            ) from None


def _encoding_of(data: bytes) -> str | None:
    import chardet

    candidates = [*_ENCODINGS, _UNDECIDED]
    return chardet.detect(
        data, max_bytes=_SNIFF_BYTES, include_encodings=candidates, compat_names=False
    )["encoding"]


class _UnmixedText(io.TextIOWrapper):
    """Refuses lines that another program added in UTF-8, which would be read as other letters."""

    def read(self, size: int | None = -1) -> str:
        return self._checked(super().read(size))

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return self._checked(super().readline(size))

    def _checked(self, text: str) -> str:
        for line in () if text.isascii() else text.split("\n"):
            if not line.isascii() and _is_utf_8(line.translate(_NO_DIGITS), self.encoding):
                raise _MixedEncodingsError(line.encode(self.encoding).decode(errors="ignore"))
        return text


@lru_cache(maxsize=4096)
def _is_utf_8(line: str, read_as: str) -> bool:
    data = line.strip(string.whitespace).encode(read_as).removeprefix(codecs.BOM_UTF16)
    return len(data) > _MAY_HIDE_UTF_8[read_as] and _encoding_of(data) in ("utf-8", _UNDECIDED)


class _MixedEncodingsError(Exception):
    """Holds a line in UTF-8 from a file that is otherwise in another encoding."""


def first_bytes(path: Path, size: int) -> bytes:
    """Return the start of a file after decompression, to tell a binary format from text."""
    with open_bytes(path, max(size, io.DEFAULT_BUFFER_SIZE)) as binary:
        return binary.peek()[:size]


class EmptyLines:
    """Refuses a file that goes on and on without data."""

    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0

    def add(self, line: int) -> None:
        self._count += 1
        if self._count > MAX_EMPTY_LINES + 10 * (line - self._count):
            raise InputError(
                f"more than {MAX_EMPTY_LINES:,} lines are empty",
                path=self._path,
                place=f"line {line}",
                remedy="Check that this is the right file, or delete those lines.",
            )


def read_lines(path: Path, *, keep_line_ends: bool = False) -> Iterator[str]:
    """Stream a file's lines. Only CR, LF and CRLF end one."""
    with open_text(path, keep_line_ends=keep_line_ends) as file:
        number, empty_lines = 0, EmptyLines(path)
        while line := file.readline(MAX_LINE_CHARACTERS + 1):
            number += 1
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"the line has more than {MAX_LINE_CHARACTERS:,} characters",
                    path=path,
                    place=f"line {number}",
                    remedy="Check that this is the right file.",
                )
            if line.isspace():
                empty_lines.add(number)
            # Files joined with `cat` keep their marks.
            line = line.removeprefix(_BYTE_ORDER_MARK)
            yield line if keep_line_ends else line.removesuffix("\n")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    blocks: list[str] = []
    length = 0
    with open_text(path) as file:
        while block := file.read(_BLOCK_CHARACTERS):
            length += len(block.encode(errors="replace"))
            if length > max_bytes:
                raise InputError(
                    f"the file holds more than {max_bytes:,} bytes of text",
                    path=path,
                    remedy="Check that this is the right file, or split it.",
                )
            blocks.append(block)
    return "".join(blocks).lstrip(_BYTE_ORDER_MARK)


@contextmanager
def open_bytes(path: Path, buffer_bytes: int = _SNIFF_BYTES) -> Iterator[io.BufferedReader]:
    try:
        file = cast(io.BufferedReader, path.open("rb", buffer_bytes))
    except OSError as error:
        raise InputError(
            f"cannot read this file ({error.strerror})", path=path, remedy="Check the path."
        ) from None
    try:
        with file:
            if file.peek().startswith(_GZIP_MAGIC):
                unpacked = cast(io.RawIOBase, gzip.GzipFile(fileobj=file))
                yield io.BufferedReader(unpacked, buffer_bytes)
            else:
                yield file
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError(
            "the gzip data is damaged or cut short", path=path, remedy="Copy the file again."
        ) from None
