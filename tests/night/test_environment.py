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
    team.settings(SETTINGS)
    install("1.0", alpha=200, beta=200, gamma=200)
    team.night()
    install("1.0", extra=2000)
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
    row = "f'a,loops,{alpha.convert.__code__.co_consts[1]},true'"
    report = f"import alpha; print('name,metric,value,lower_is_better'); print({row})"
    command = json.dumps(f'.venv/bin/python -c "{report}" > {{results}}')
    team.settings(f'[benchmarks.demo]\ncommand = {command}\nuntracked = [".venv"]')
    (gone,) = install("1.0", alpha=1)
    for _ in range(5):
        team.measure()
    gone.unlink()
    install("2.0", alpha=2)
    for _ in range(3):
        team.night()
    (cause,) = team.causes()
    assert (cause.kind, list(map(str, cause.changes))) == ("unknown", ["alpha 1.0 → 2.0"])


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
