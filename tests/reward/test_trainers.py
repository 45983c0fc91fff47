"""The scorer alone, installed beside the real TRL and verl in an environment of their own."""

import importlib.metadata
import json
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.docs import code_blocks
from tests.support.services import REPOSITORY
from tests.support.sql import make_database

pytestmark = [pytest.mark.drill, pytest.mark.timeout(1800)]

SCRIPTS = Path(__file__).parent / "trainers"
TRAINERS = ["trl==1.20.0", "verl==0.9.1"]
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def run_script(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    venv.create(folder / "env", symlinks=True)
    python = folder / "env/bin/python"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # Left free, pip would fetch another torch of several gigabytes.
    torch = f"torch=={importlib.metadata.version('torch').partition('+')[0]}"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    wanted = [torch, *TRAINERS, REPOSITORY / "packaging/scorer"]
    subprocess.run([*pip, *wanted], check=True, env=environment)
    make_database(folder / "databases/shop/shop.sqlite")

    def run(trainer, *arguments):
        command = [python, SCRIPTS / f"with_{trainer}.py", *arguments]
        subprocess.run(command, check=True, cwd=folder, env=environment | OFFLINE | ONE_THREAD)
        return json.loads((folder / f"{trainer}.json").read_text())

    return run


def test_grpo_in_trl_learns_the_right_answer_and_logs_the_rates(run_script):
    first, *_, last = run_script("trl")
    assert first["sql_reward/accuracy"] < 0.5 < 0.9 < last["sql_reward/accuracy"]
    assert first["sql_reward/refused"] > 0
    assert (first["sql_reward/gold_error"], first["sql_reward/empty_gold"]) == (0.25, 0.25)
    assert last["rewards/sql_reward/mean"] > 0.8  # The masked quarter would pull it to 0.67.


def test_verl_loads_the_function_as_the_manual_says(run_script):
    (command,) = (block for block in code_blocks("reward.md", "sh") if "main_ppo" in block)
    outputs = run_script("verl", *(word for word in shlex.split(command) if "=" in word))
    assert [output["reward_score"] for output in outputs] == [1, 0, -0.2, -1]
    assert [output["reward_extra_info"]["acc"] for output in outputs] == [1, 0, 0, 0]
