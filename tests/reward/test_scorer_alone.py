"""Installs the scorer as a trainer would, with pip, which fetches hatchling and apsw."""

import os
import shutil
import subprocess
import sys
import tomllib
import venv

import pytest

from tests.support.services import REPOSITORY

SCRIPT = """
import importlib, importlib.metadata, importlib.util, pkgutil, sys
import nightbench
from nightbench.reward import Scorer, compat

print("started")
for module in pkgutil.walk_packages(nightbench.__path__, "nightbench."):
    importlib.import_module(module.name)
rollouts = [(f"SELECT {n}", sys.argv[1], "SELECT count(*) FROM item") for n in (3, 4)]
print([score.status for score in Scorer(workers=2).score(rollouts)])
print(compat.execution_reward_batch_parallel(rollouts, 2))
print(sorted(package.name for package in importlib.metadata.distributions()))
print([name for name in ("dagster", "torch", "assets", "jobs") if importlib.util.find_spec(name)])
"""


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for name in ["nightbench", "assets", "packaging"]:
        shutil.copytree(
            REPOSITORY / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ["LICENSE", "pyproject.toml", ".gitignore"]:
        shutil.copy(REPOSITORY / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        pytest.param("{}/packaging/scorer", marks=pytest.mark.drill),
        "git+file://{}#subdirectory=packaging/scorer",
    ],
)
def test_an_unguarded_script_in_a_new_environment(clone, shop, tmp_path, source):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
    subprocess.run([*pip, source.format(clone)], check=True, env=environment)
    (tmp_path / "train.py").write_text(SCRIPT)
    done = subprocess.run(
        [python, tmp_path / "train.py", shop], capture_output=True, text=True, env=environment
    )
    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        "started",
        "['match', 'mismatch']",
        "[1.0, 0.0]",
        "['apsw', 'nightbench-scorer', 'sqlglot']",
        "[]",
    ]


def test_it_has_the_projects_version_and_requirements():
    whole, alone = (
        tomllib.loads((REPOSITORY / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "packaging/scorer")
    )
    assert (alone["version"], alone["requires-python"]) == (
        whole["version"],
        whole["requires-python"],
    )
    assert set(alone["dependencies"]) < set(whole["dependencies"])
