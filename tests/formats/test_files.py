import errno
import gzip
from pathlib import Path

import pytest

from nightbench.errors import InputError, describe
from nightbench.formats import atomic, markdown
from nightbench.formats.hashing import hash_paths
from nightbench.formats.json_files import read_json
from nightbench.formats.text import read_lines
from nightbench.formats.units import format_quantity
from nightbench.redaction import redact


def test_a_failed_write_keeps_the_old_file_and_names_it():
    path = Path("out/result.txt")
    atomic.write_text(path, "old")
    with pytest.raises(OSError, match="No space") as raised, atomic.atomic_path(path):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert describe(raised.value) == "out/result.txt: No space left on device"
    assert [(file.name, file.read_text()) for file in Path("out").iterdir()] == [(path.name, "old")]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_is_replaced_whole(monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(atomic, "_exchange", lambda first, second: False)
    for name in ("old", "new"):
        atomic.write_text(Path("staging", name), "")
        atomic.replace_directory(Path("staging"), Path("folder"))
    assert sorted(map(str, Path().rglob("*"))) == ["folder", "folder/new"]


def test_a_hash_follows_content_and_not_place():
    for folder, content in {"a": "1", "b": "1", "c": "2"}.items():
        atomic.write_text(Path(folder, "inner/file"), content)
    first, moved, changed = (hash_paths([Path(folder)]) for folder in "abc")
    assert first == moved != changed


def test_only_cr_and_lf_end_a_line():
    Path("text").write_bytes("a\x0cb\u2028c\r\n\rd".encode())
    assert list(read_lines(Path("text"))) == ["a\x0cb\u2028c", "", "d"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"a": }', "line 2, column 6: this is not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"1" * 5000, "too long"),
        (gzip.compress(b"[1]" * 100)[:-9], "gzip data is damaged"),
        (b"\xff\xfe[\x00\x00\xd8]\x00", "cannot be decoded"),
    ],
    ids=["syntax", "nesting", "number", "gzip", "utf-16"],
)
def test_damaged_json_is_refused(content, message):
    Path("data.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"^data\.json.*{message}"):
        read_json(Path("data.json"))


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0.012345, "s", "12.3 ms"),
        (1234.5, "s", "1,234 s"),
        (0.99995, "s", "1 s"),
        (0, "s", "0 s"),
        (3 * 2**20, "B", "3 MiB"),
        (0.5, "", "0.5"),
        (1.234e300, "", "1.23e+300"),
    ],
)
def test_a_quantity_has_one_unit_and_three_digits(value, unit, text):
    assert format_quantity(value, unit) == text


def test_text_stays_text_in_a_markdown_table():
    assert markdown.table(["a"], [["<b>|*x*\n[y](z)"]]).endswith(r"| \<b\>\|\*x\* \[y\](z) |")


def test_secrets_are_masked(monkeypatch):
    monkeypatch.setenv("SOME_API_TOKEN", "hunter2-hunter2")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "parallel")
    text = "parallel mongodb://ann:p@ss@db/x with hunter2-hunter2"
    assert redact(text) == "parallel mongodb://ann:***@db/x with ***"


def test_a_connection_strings_password_is_masked_on_its_own(monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_MONGO_URI", "mongodb://ann:open/ses%40me@db/x")
    assert redact("open/ses%40me or open/ses@me") == "*** or ***"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_letter_far_from_the_start_reads_right(encoding):
    Path("text").write_bytes(("plain,1\n" * 200_000 + "café “x”\n").encode(encoding))
    assert list(read_lines(Path("text")))[-1] == "café “x”"


def test_coloured_output_is_text():
    Path("log").write_text("\x1b[32m130 µs\x1b[0m\n" * 9, "utf-8")
    assert set(read_lines(Path("log"))) == {"\x1b[32m130 µs\x1b[0m"}


def test_a_letter_that_follows_megabytes_of_ascii_reads_as_utf_8():
    line = "le chat est sur la table, der Hund und die Katze\n"
    Path("long.txt").write_text(line * 100_000 + "Zoë\n", encoding="utf-8")
    assert list(read_lines(Path("long.txt")))[-1] == "Zoë"
