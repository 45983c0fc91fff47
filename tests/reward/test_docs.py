import shlex
from pathlib import Path

import pytest

from nightbench.reward.workload import RewardSettings
from nightbench.settings.loading import load_settings
from tests.support.docs import code_blocks
from tests.support.running import nightbench
from tests.support.services import REPOSITORY
from tests.support.sql import make_database

COMMANDS = [
    line
    for block in code_blocks("reward.md", "sh")
    for line in block.replace("\\\n", "").splitlines()
    if line.startswith("nightbench ")
]


@pytest.fixture(autouse=True)
def the_pages_files(home):
    make_database(Path("databases/shop/shop.sqlite"))
    Path("gold.txt").write_text("SELECT count(*) FROM item\tshop\n")
    Path("predict.txt").write_text("SELECT 3\n")
    Path("rollouts.csv").write_text("pred,gold,db_id,model\nSELECT 3,SELECT 1 + 2,shop,a\n")


def test_python_examples():
    blocks = code_blocks("reward.md", "python")
    assert blocks
    for block in blocks:
        exec(block, {})


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command):
    printed = nightbench(*shlex.split(command)[1:]).stdout
    expected = {"score": "accuracy", "bench": "speedup", "explain": "Only the prediction returns"}
    assert expected[command.split()[2]] in printed


def test_settings_example():
    (block,) = code_blocks("reward.md", "toml")
    Path("nightbench.toml").write_text(block)
    assert Path(load_settings().reward.function_folder) == Path.cwd()


def test_every_setting_is_listed():
    page = (REPOSITORY / "docs/reward.md").read_text()
    names = RewardSettings.model_fields
    assert [name for name in names if f"`{name}`" not in page and f"\n{name} = " not in page] == []
