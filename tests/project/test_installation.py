"""The product as users install it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.support.running import build_wheel
from tests.support.services import REPOSITORY, require_program

PACKAGES = {"nightbench", "dagster_nightbench", "dagster_project"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(REPOSITORY, tmp_path_factory.mktemp("dist"))


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_three_packages(wheel):
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    in_checkout = {
        str(Path(folder, name).relative_to(REPOSITORY))
        for package in PACKAGES
        for folder, _, names in os.walk(REPOSITORY / package, followlinks=True)
        for name in names
        if Path(folder).name != "__pycache__"
    }
    assert shipped == in_checkout


@pytest.mark.drill
@pytest.mark.timeout(2400)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_runs_in_an_empty_folder_as_an_ordinary_user(source, wheel):
    user = "nobody" if os.geteuid() == 0 else None
    # Root's own interpreter may lie where no other user can read it.
    python = "/usr/bin/python3" if user else sys.executable
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        subprocess.run(
            [require_program(python), "-m", "venv", "--without-pip", folder / "env"], check=True
        )
        pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python", "install", "-q"]
        requirement = wheel if source == "wheel" else f"git+{REPOSITORY.as_uri()}"
        subprocess.run([*pip, "-c", REPOSITORY / "constraints.txt", requirement], check=True)

        empty = folder / "empty"
        empty.mkdir()
        if user:
            shutil.chown(empty, user)
        done = subprocess.run(
            [folder / "env/bin/nightbench", "run", "--json"],
            cwd=empty,
            user=user,
            env={"PATH": "/usr/bin:/bin", "HOME": str(empty)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        run = json.loads(done.stdout)
        workloads = {result["name"].split(".")[0] for result in run["results"]}
        assert workloads == {"reward", "graphs", "cells", "trials"}
        assert Path(run["report"]) == empty / ".nightbench/report/index.html"
