import re
import shlex
import tomllib
from pathlib import Path

import pytest

from nightbench.settings.loading import Settings
from nightbench.settings.tables import HistorySettings, MongoSettings
from tests.history.jobs import definitions
from tests.history.nights import command
from tests.support.docs import code_blocks
from tests.support.services import REPOSITORY


def test_the_python_example(capsys):
    (example,) = code_blocks("history.md", "python")
    exec(example, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"  # (.*)", example)


def test_the_commands_in_their_order():
    Path("sort.csv").write_text(*code_blocks("history.md", "csv"))
    lines = "".join(code_blocks("history.md", "sh")).splitlines()
    outputs = [
        command(*shlex.split(line, comments=True)[2:], expect=int("exits with 1" in line))
        for line in lines
        if line.startswith("nightbench history")
    ]
    assert len(outputs) > 8
    (shown,) = code_blocks("history.md", "text")
    assert any(output.split() == shown.split() for output in outputs)


@pytest.mark.parametrize(
    ("page", "tables"),
    [("history.md", [HistorySettings]), ("mongodb.md", [MongoSettings])],
)
def test_every_setting_is_listed_and_the_examples_load(page, tables):
    text = (REPOSITORY / "docs" / page).read_text()
    assert all(f"| `{key}` |" in text for table in tables for key in table.model_fields)
    for example in code_blocks(page, "toml"):
        assert Settings.model_validate(tomllib.loads(example)) != Settings()
        definitions(tomllib.loads(example))
