"""``pip install ./packaging/core``: own benchmarks, without the built-in workloads' libraries."""

import json
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support.running import build_wheel
from tests.support.services import REPOSITORY, require_program

CORE = REPOSITORY / "packaging/core"
HEAVY = ["apsw", "torch", "pyspark", "rdkit", "numba", "pandas", "googleapiclient", "google.cloud"]
SETTINGS = '[benchmarks.count]\ncommand = "seq 100000 > /dev/null"\n'


def dependencies(folder):
    return set(tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"])


def run(*command, expect=0):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def use_without_the_workloads(python):
    Path("nightbench.toml").write_text(f'{SETTINGS}[graphs]\nsystems = "for the night"\n')
    nightbench = [python, "-P", "-m", "nightbench"]
    results = json.loads(run(*nightbench, "run", "--json").stdout)["results"]
    assert {each["name"] for each in results} == {"custom.count"}
    for asking in (["run", "graphs"], ["cells", "recipe"]):
        assert "pip install" in run(*nightbench, *asking, expect=2).stderr
    return nightbench


def test_it_needs_a_part_of_what_the_whole_needs():
    assert (
        dependencies(REPOSITORY / "packaging/gate") < dependencies(CORE) < dependencies(REPOSITORY)
    )


@pytest.mark.slow
def test_a_workload_whose_libraries_are_absent_is_left_out(tmp_path, monkeypatch):
    hiding = f"import sys; sys.modules.update(dict.fromkeys({HEAVY}))"
    (tmp_path / "sitecustomize.py").write_text(hiding)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    use_without_the_workloads(sys.executable)


@pytest.mark.drill
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("source", "version"), [("wheel", None), ("git", None), ("wheel", "3.13")])
def test_a_new_environment_is_small_and_runs_the_gate(source, version, tmp_path, project):
    base, environment = sys.executable, tmp_path / "env"
    if version:
        create = ["create", "--yes", "--prefix", tmp_path / "base", "--channel", "conda-forge"]
        run(require_program("micromamba"), *create, f"python={version}")
        base = tmp_path / "base/bin/python"
    run(base, "-m", "venv", environment)
    requirement = f"git+{REPOSITORY.as_uri()}#subdirectory=packaging/core"
    if source == "wheel":
        requirement = build_wheel(CORE, tmp_path)
        assert not [name for name in zipfile.ZipFile(requirement).namelist() if ".pyc" in name]
    python = environment / "bin/python"
    run(python, "-m", "pip", "install", "-c", REPOSITORY / "constraints.txt", requirement)

    files = (Path(folder, name) for folder, _, names in os.walk(environment) for name in names)
    megabytes = sum(file.lstat().st_size for file in files) / 10**6
    print(f"The light installation takes {megabytes:.0f} MB")
    assert megabytes < 900
    nightbench = use_without_the_workloads(python)
    run(*nightbench, "doctor")
    run(*nightbench, "history", "export", "-o", "history.parquet")
    job = ["job", "execute", "-m", "dagster_project.definitions", "-j", "ci_gate"]
    project.git("add", "nightbench.toml")
    project.commit("Declare the benchmark")
    project.commit("Describe it", {"README.md": "It counts."})
    assert "The gate passed" in run(environment / "bin/dagster", *job).stderr
