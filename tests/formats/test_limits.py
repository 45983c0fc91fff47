"""Small files that would take gigabytes or hours are refused, each with its own cause."""

import gzip
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from nightbench.errors import InputError
from nightbench.formats.tables import read_table
from nightbench.settings.loading import load_settings

TABLE = "list(read_table(path, {'name': [], 'value': []}, ['name', 'value']))"
MIB = 2**20


def packed(start, piece, mebibytes):
    return gzip.compress(start) + gzip.compress(piece * (MIB // len(piece))) * mebibytes


BOMBS = {
    "one line": (packed(b"", b"a", 3000), "list(read_lines(path))", "characters"),
    "read whole": (packed(b"", b"a", 3000), "read_text(path)", "bytes of text"),
    "one record": (packed(b'{"a": "', b"a", 3000), TABLE, "characters"),
    "samples": (packed(b'{"data": [', b"0.5,", 190), "read_json(path)", "values"),
    "samples in a record": (packed(b'{"data": [', b"0.5,", 190), TABLE, "values"),
    "blank lines": (packed(b"a\n", b"\n", 3000), "list(read_lines(path))", "lines are empty"),
    "empty rows": (packed(b"name,value\n", b",\n", 3000), TABLE, "lines are empty"),
    "blank JSON": (packed(b'{"name": 1, "value": 1}', b"\n", 3000), TABLE, "white space"),
    "long key": (b"a." * 20_000 + b"a = 1", "load_settings(path)", "more than 32 parts"),
    "long quoted key": (b'["a"' + b' . "a"' * 20_000 + b"]", "load_settings(path)", "32 parts"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", BOMBS)
def test_a_bomb_is_refused_within_500_megabytes(kind):
    content, reading, cause = BOMBS[kind]
    Path("bomb").write_bytes(content)
    script = f"""
import resource
from pathlib import Path
from nightbench.formats.tables import read_table
from nightbench.formats.json_files import read_json
from nightbench.formats.text import read_lines, read_text
from nightbench.settings.loading import load_settings
resource.setrlimit({resource.RLIMIT_AS}, (500 * 10**6, 500 * 10**6))
path = Path("bomb")
{reading}
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    last_line = error.splitlines()[-1]
    assert "InputError: " in last_line
    assert "bomb" in last_line
    assert cause in last_line


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name,value\nsort,1\nso\0rt,2\n", r"line 3: the line holds a zero byte \(NUL\)"),
        (bytes(range(256)) * 9, "cannot be decoded"),
    ],
    ids=["zero byte", "binary"],
)
def test_a_damaged_table_gets_its_own_cause(content, cause):
    Path("table.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        list(read_table(Path("table.csv"), {"name": [], "value": []}, ["name", "value"]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[artifacts]\nkeep_days = nan", "keep_days: nan is not a number"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=["nan", "nesting"],
)
def test_strange_settings_get_their_own_cause(content, cause):
    Path("nightbench.toml").write_text(content)
    with pytest.raises(InputError, match=cause):
        load_settings()
