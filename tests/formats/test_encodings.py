from pathlib import Path

import pytest

from nightbench.errors import InputError
from nightbench.formats.text import read_lines, read_text


@pytest.mark.parametrize("read", [read_text, lambda path: list(read_lines(path))])
@pytest.mark.parametrize("name", ["größe", "µs", "é"])
@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_a_file_in_two_encodings_is_refused(read, name, encodings):
    Path("t.csv").write_bytes(b"".join(f"{name},1\n".encode(encoding) for encoding in encodings))
    with pytest.raises(InputError, match=rf"t\.csv: the line '{name},1' is in UTF-8"):
        read(Path("t.csv"))


def test_utf_8_is_noticed_after_the_part_that_tells_the_encoding():
    Path("t.csv").write_bytes("größe\n".encode("cp1252") + b"a\n" * 2**22 + "größe\n".encode())
    with pytest.raises(InputError, match="is in UTF-8"):
        read_text(Path("t.csv"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("name\n„Fuß“ größe,1\n", "cp1252"), ("name\n上海,1\n基准测试\n上上\n", "utf-16")],
)
def test_letters_whose_bytes_resemble_utf_8_are_read(text, encoding):
    Path("t.csv").write_text(text, encoding)
    assert read_text(Path("t.csv")) == text
    assert list(read_lines(Path("t.csv"))) == text.splitlines()
