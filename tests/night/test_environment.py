"""Slowdowns that are no commit's: a library, or the machine."""

import json
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from nightbench.compare.night.investigation import Night
from tests.support.nights import COUNTED, CountingRunner

pytestmark = pytest.mark.slow

SETTINGS = """
[benchmarks.demo]
function = "work:run"
python = ".venv/bin/python"
metrics = ["wall_time"]
repeats = 1
calls = 1
"""
# Reports the number of loops in the package alpha, which has no noise.
ROW = "f'a,loops,{alpha.convert.__code__.co_consts[1]},true'"
REPORT = f"import alpha; print('name,metric,value,lower_is_better'); print({ROW})"
COMMAND = json.dumps(f'.venv/bin/python -c "{REPORT}" > {{results}}')
REPORTED = f'[benchmarks.demo]\ncommand = {COMMAND}\nuntracked = [".venv"]\nbudget_s = 0.001'
PYPROJECT = """
[project]
name = "alpha"
version = "1"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import pathlib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    cost = pathlib.Path("cost.c").read_text()
    with zipfile.ZipFile(f"{folder}/alpha-1-py3-none-any.whl", "w") as wheel:
        wheel.write("alpha/__init__.py")
        wheel.writestr("alpha/_built.py", f"def convert():\\n    return {cost}_000")
        metadata = "Metadata-Version: 2.1\\nName: alpha\\nVersion: 1"
        wheel.writestr("alpha-1.dist-info/METADATA", metadata)
        wheel.writestr("alpha-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("alpha-1.dist-info/RECORD", "")
    return "alpha-1-py3-none-any.whl"

build_editable = build_wheel
"""
WORK = """
import alpha, beta, gamma
try:
    import extra
except ImportError:
    extra = None

def run():
    for package in (alpha, beta, gamma, extra):
        package and package.convert()
"""


@pytest.fixture
def install(team, tmp_path, monkeypatch):
    """Installs packages from local wheels into the team's own environment. No index is asked."""
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheels))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    team.commit("Start", {"work.py": WORK})

    def install(version, by_path=False, **loops):
        files = [write_wheel(wheels, name, version, count) for name, count in loops.items()]
        named = files if by_path else [f"{name}=={version}" for name in loops]
        options = ["--quiet", "--no-index", "--find-links", wheels, "--python", ".venv/bin/python"]
        subprocess.run([find_uv_bin(), "pip", "install", *options, *named], check=True)
        return files

    return install


def write_wheel(folder, name, version, loops):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"def convert():\n    for _ in range({loops}_000):\n        pass\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    wheel = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return wheel


def test_of_three_upgraded_packages_the_slow_one_is_named(team, install):
    team.settings(SETTINGS)
    install("1.0", by_path=True, alpha=200)
    install("1.0", beta=200, gamma=200)
    team.night()
    install("2.0", alpha=200, beta=2000, gamma=200)
    assert team.night().warnings == []
    (cause,) = team.causes()
    assert cause.kind == "library"
    assert cause.summary == "Library beta 1.0 → 2.0, in convert (beta/__init__.py:1)"
    assert team.review().regressions[0].low > 0.5
    installed = team.root.glob(".venv/lib/*/site-packages/*.dist-info")
    assert {path.name.partition("-")[2] for path in installed} == {"2.0.dist-info"}

    install("1.0", by_path=True, alpha=200)
    install("1.0", beta=200, gamma=200)
    team.night()
    assert team.causes() == []


def test_a_new_optional_package_is_named(team, install):
    team.settings(
        REPORTED.replace("import alpha;", "import work; alpha = work.extra or work.alpha;")
    )
    install("1.0", alpha=1, beta=1, gamma=1)
    team.night()
    install("1.0", extra=2)
    team.night()
    assert [str(cause.library) for cause in team.causes()] == ["extra absent → 1.0"]


def test_a_package_that_cannot_be_had_any_more_is_a_warning(team, install):
    team.settings(SETTINGS)
    gone, *_ = install("1.0", alpha=1, beta=1, gamma=1)
    team.night()
    gone.unlink()
    install("2.0", alpha=1)
    (warning,) = team.night().warnings
    assert warning.startswith("demo: ")
    assert "alpha==1.0" in warning


def test_packages_that_cannot_be_had_any_more_are_suspects(team, install):
    team.settings(REPORTED)
    (gone,) = install("1.0", alpha=1)
    for _ in range(5):
        team.measure()
    gone.unlink()
    install("2.0", alpha=2)
    for _ in range(3):
        team.night()
    (cause,) = team.causes()
    assert (cause.kind, list(map(str, cause.changes))) == ("unknown", ["alpha 1.0 → 2.0"])


def test_a_commit_that_bumps_a_pin_is_the_one_cause_and_names_the_package(team, install):
    team.settings(REPORTED)
    install("1.0", alpha=1)
    team.commit("Pin", {"requirements.txt": "alpha==1.0\n"})
    team.night()
    install("2.0", alpha=2)
    slow = team.commit("Bump", {"requirements.txt": "alpha==2.0\n"})
    team.night()
    assert team.blamed() == {slow: 100}
    assert team.causes()[0].summary == f"Commit {slow[:10]} (Bump), with alpha 1.0 → 2.0"


def test_a_slower_build_is_named_although_the_checkout_was_not_rebuilt(team, install):
    team.settings(REPORTED)
    files = {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "cost.c": "1"}
    files |= {"alpha/__init__.py": "from alpha._built import convert", ".gitignore": "_built.py"}
    team.commit("Build", files)
    team.repository.write({"alpha/_built.py": "def convert():\n    return 1_000"})
    team.night()
    slow = team.commit("Do more in C", {"cost.c": "3"})
    team.harmless()
    team.night()
    assert team.review().assessments[0].points.values.tolist() == [1000, 1000]
    assert team.blamed() == {slow: 200}


@pytest.fixture
def with_baseline(team):
    team.settings(f"{COUNTED}\nparameters = {{ size = [1, 2] }}")
    team.runner = CountingRunner()
    team.cost("base", 100)
    for _ in range(5):
        team.night()
    return team


def test_a_slow_machine_blames_no_commit_and_is_one_alert(with_baseline, monkeypatch, alerts):
    team = with_baseline
    assert alerts() == []
    monkeypatch.setenv("MACHINE", "2")
    team.harmless()
    sent = []
    for _ in range(4):
        team.night()
        sent += alerts()
    ((cause, regressions),) = team.review().causes
    assert (cause.kind, cause.commit, len(regressions)) == ("machine", None, 2)
    assert len(sent) == 1
    assert "The machine got slower" in sent[0]
    assert team.night() == Night()


def test_an_uncommitted_change_is_not_blamed_on_the_machine(with_baseline):
    with_baseline.repository.write({"costs/base": "200\n"})
    for _ in range(3):
        with_baseline.night()
    (cause,) = with_baseline.causes()
    assert cause.kind == "unknown"
    assert "uncommitted changes" in cause.summary
