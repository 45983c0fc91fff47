"""Real projects from PyPI, with their own build backends."""

import os
import subprocess
import sys
import tarfile

import pytest

from tests.support.comparisons import gated
from tests.support.services import require_program

pytestmark = pytest.mark.drill

SETTINGS = "[benchmarks.demo]\nfunction = 'bench:work'\npython = '.venv/bin/python'\n"


def install(*requirements):
    uv, variables = require_program("uv"), os.environ | {"VIRTUAL_ENV": ".venv"}
    subprocess.run([uv, "venv", "--python", sys.executable], check=True)
    subprocess.run([uv, "pip", "install", *requirements], env=variables, check=True)


def test_slower_c_in_markupsafe_fails_the_gate(project, tmp_path):
    require_program("cc")
    download = ["download", "--no-deps", "--no-binary=markupsafe", "markupsafe==3.0.2"]
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=tmp_path, check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        archive.extractall(tmp_path / "source", filter="data")
    for path in tmp_path.glob("source/*/*"):
        path.rename(project.root / path.name)
    project.git("add", ".")
    bench = "from markupsafe import escape\ndef work():\n    escape('<b>')"
    project.commit("Start", {"bench.py": bench, "nightbench.toml": SETTINGS, ".gitignore": "*.so"})
    install("--editable", ".")
    source, check = project.root / "src/markupsafe/_speedups.c", "if (!PyUnicode_Check(s))"
    spin = "for (volatile int i = 0; i < 50000; i++);"
    source.write_text(source.read_text().replace(check, spin + check))
    assert [result.verdict for result in gated(only_time=True, rounds=None).results] == ["slower"]


def test_the_upgrade_to_jsonschema_4_fails_the_gate_and_is_named(project):
    bench = (
        "import jsonschema\nCHECK = jsonschema.Draft7Validator({'items': {'type': 'integer'}})\n"
        "def work():\n    CHECK.validate([1] * 100)"
    )
    files = {"bench.py": bench, "nightbench.toml": SETTINGS}
    project.commit("Start", files | {"requirements.txt": "jsonschema==3.2.0"})
    install("-r", "requirements.txt")
    project.write({"requirements.txt": "jsonschema==4.0.1"})
    (result,) = gated(only_time=True, rounds=None).results
    assert result.verdict == "slower"
    assert [(found.name, found.after) for found in result.packages] == [("jsonschema", "4.0.1")]
