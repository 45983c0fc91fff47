"""What holds for every page. Each area's tests run the examples of its own page."""

import re
import shlex
import subprocess
import tomllib
from itertools import takewhile
from pathlib import Path

import pytest
import typer
import yaml
from markdown_it import MarkdownIt

from nightbench.cli.app import app
from nightbench.settings.loading import Settings, load_settings
from tests.support.docs import code_blocks
from tests.support.running import materialize, metadata_of
from tests.support.services import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = ["../README.md", *sorted(page.name for page in DOCS.glob("*.md"))]


def inline_tokens(path):
    parsed = MarkdownIt().enable("table").parse(path.read_text())
    return [token for block in parsed for token in block.children or []]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def _joined(block):
    return block.replace("\\\n", " ").splitlines()


def shell_lines(program):
    blocks = (block for page in PAGES for block in code_blocks(page, "sh"))
    lines = (shlex.split(line, comments=True) for block in blocks for line in _joined(block))
    return [words[1:] for words in lines if words and Path(words[0]).name == program]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_pictures_lead_somewhere(page):
    path = (DOCS / page).resolve()
    targets = [token.attrGet("href") or token.attrGet("src") for token in inline_tokens(path)]
    for target in filter(None, targets):
        name, _, anchor = target.partition("#")
        file = path.parent / name if name else path
        assert file.exists(), target
        assert not anchor or anchor in anchors(file), target


def test_the_manual_stays_short():
    assert sum(len((DOCS / page).read_text().split()) for page in PAGES) <= 15_000


def test_the_readme_lists_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"(docs/{page})" not in readme] == []


@pytest.mark.parametrize("arguments", shell_lines("nightbench"), ids=" ".join)
def test_every_command_is_one_that_exists(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.get_command(None, arguments[0]), arguments[1:]
    options = {name for parameter in command.params for name in parameter.opts}
    own = takewhile(lambda word: word not in ("&&", "|"), arguments)
    assert {word for word in own if word.startswith("-")} <= options


def test_every_make_target_exists():
    targets = [target for (target,) in shell_lines("make")]
    assert {"run", "test"} <= set(targets)
    subprocess.run(["make", "--dry-run", "--directory", REPOSITORY, *targets], check=True)


@pytest.mark.parametrize("page", ["getting-started.md", "settings.md"])
def test_the_settings_examples_load(page):
    (example,) = code_blocks(page, "toml")
    Path("nightbench.toml").write_text(example)
    assert load_settings().model_fields_set == set(tomllib.loads(example))


def test_every_table_of_the_settings_is_listed():
    text = (DOCS / "settings.md").read_text()
    assert [table for table, _ in Settings() if f"`[{table}" not in text] == []


def test_the_launchpad_example_overrides_the_settings():
    (example,) = code_blocks("settings.md", "yaml")
    result = materialize(["trial_specs"], run_config=yaml.safe_load(example))
    assert metadata_of(result, "trial_specs")["trials"] == 15
