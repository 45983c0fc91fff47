"""Each revision gets the packages that it declares, and everything else stays equal."""

import json
import os
from pathlib import Path

import pytest

from nightbench.errors import NightbenchError
from nightbench.revisions.dependencies import requests_for
from nightbench.revisions.interpreters import Package
from nightbench.revisions.requirements import read_declared
from tests.support.comparisons import compared, reporting

pytestmark = pytest.mark.slow

PYPROJECT = "[project]\nname = 'shop'\nversion = '1'\ndependencies = ['lib%s']"
LOCK = "[[package]]\nname = 'Lib'\nversion = '%s'\n"
SHOW = "import lib; print(lib.V)"


def requests(tmp_path, *sides, installed=("lib",)):
    declared = []
    for number, files in enumerate(sides):
        for name, text in files.items():
            file = tmp_path / str(number) / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        declared.append(read_declared(tmp_path / str(number), files, [Path()]))
    return requests_for(declared, {name: Package("1", tmp_path) for name in installed})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "-e .\nLib == %s \\\n  --hash=sha256:00  # via shop\n"),
        ("requirements/test.txt", "lib==%s\r\n"),
        ("pyproject.toml", PYPROJECT % "==%s"),
        ("pyproject.toml", "[dependency-groups]\nbench = ['lib==%s', {include-group = 'a'}]"),
        ("pyproject.toml", "[tool.poetry.dependencies]\npython = '^3.9'\nlib = '%s'"),
        ("setup.cfg", "[options]\ninstall_requires =\n  lib==%s\n"),
        ("setup.py", "NEEDS = ['lib==%s']\nsetup(install_requires=NEEDS)"),
        ("uv.lock", LOCK + "[[package]]\nname = 'shop'\nsource = { editable = '.' }"),
        ("poetry.lock", LOCK),
        ("pdm.lock", LOCK),
        ("pylock.toml", LOCK.replace("package", "packages")),
        ("Pipfile.lock", json.dumps({"_meta": {}, "default": {"lib": {"version": "==%s"}}})),
    ],
)
def test_a_pin_is_read_from_each_kind_of_file(tmp_path, name, text):
    found = requests(tmp_path, {name: text % 1}, {name: text % 2})
    assert [request.requirements for request in found] == [("lib==1",), ("lib==2",)]


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (
            {"requirements.txt": "lib==1\nb"},
            {"requirements.txt": "b # why\nLIB ==1".encode("utf-16")},
        ),
        ({"requirements.txt": "lib==1"}, {"pyproject.toml": PYPROJECT % "==1"}),
        ({"requirements-dev.txt": "linter==1"}, {"requirements-dev.txt": "linter==2"}),
        ({"docs/requirements.txt": "lib==1"}, {"docs/requirements.txt": "lib==2"}),
    ],
    ids=["respelled", "moved", "a tool that is not installed", "the docs' own"],
)
def test_a_change_that_cannot_matter_installs_nothing(tmp_path, base, head):
    assert [request.requirements for request in requests(tmp_path, base, head)] == [(), ()]


@pytest.mark.parametrize(("base", "head", "upgraded"), [("<2", "<3", ("lib",)), (">=0", ">=1", ())])
def test_a_raised_cap_gets_the_newest_version_that_it_allows(tmp_path, base, head, upgraded):
    sides = ({"pyproject.toml": PYPROJECT % limit} for limit in (base, head))
    assert requests(tmp_path, *sides)[1].upgraded == upgraded


def test_poetrys_ranges_and_a_locked_commit_become_requirements(tmp_path):
    poetry = "[tool.poetry.dependencies]\nlib = '^0.3.1'\nb = { version = '~1.2' }"
    lock = LOCK % 1 + "source = { git = 'https://example.invalid/lib?tag=v1#abc' }"
    assert requests(tmp_path, {}, {"pyproject.toml": poetry})[1].requirements == (
        "b<1.3,>=1.2",
        "lib<0.4,>=0.3.1",
    )
    (pin,) = requests(tmp_path, {}, {"uv.lock": lock})[1].requirements
    assert pin.replace(" ", "") == "lib@git+https://example.invalid/lib@abc"


def test_a_locks_commonest_index_is_the_default_and_the_others_are_extra(tmp_path):
    entry = "[[package]]\nname = '{}'\nversion = '1'\nsource.registry = 'https://{}.invalid'\n"
    places = {"torch": "gpu", "lib": "usual", "other": "usual"}
    lock = "".join(entry.format(*place) for place in places.items())
    files = {"uv.lock": lock, "requirements.txt": "-i https://old.invalid"}
    assert requests(tmp_path, {}, files)[1].options == (
        "--extra-index-url https://gpu.invalid",
        "--index-url https://usual.invalid",
    )


@pytest.mark.parametrize(
    "files",
    [{"uv.lock": "<<<<<<< HEAD"}, {"requirements.txt": "lib=2"}, {"pdm.lock": "[[package]]"}],
)
def test_a_file_that_cannot_be_read_is_an_error_if_it_changed(tmp_path, files):
    with pytest.raises(NightbenchError, match=f"^{next(iter(files))}: it has changed, and the"):
        requests(tmp_path, {}, files)
    assert requests(tmp_path, files, files)[0].requirements == ()


@pytest.fixture
def bump(user, project):
    """The user has lib 1 and a private package, neither of which is in the index."""
    user.install("lib", "1", requires=["private"])
    user.install("private", "1")
    user.publish("lib", "2", requires=["private"])
    for version in "12":
        project.commit("Pin", {"requirements.txt": f"lib=={version}\nprivate"})


def test_a_slower_pin_fails_a_command_and_is_named(user, project, bump):
    project.write({"nightbench.toml": reporting(f'.venv/bin/python -c "{SHOW}"')})
    (result,) = compared().results
    assert (result.verdict, result.medians) == ("slower", (1, 2))
    assert [(p.name, p.before, p.after) for p in result.packages] == [("lib", "1", "2")]


def test_a_second_run_needs_no_index_and_a_first_one_says_that_it_does(user, bump, monkeypatch):
    wheels = os.environ["PIP_FIND_LINKS"]
    monkeypatch.delenv("PIP_FIND_LINKS")
    with pytest.raises(NightbenchError, match=r"uv could not install lib==2: .*lib"):
        user.outputs(SHOW)
    (user.wheels / "pip.conf").write_text(f"[install]\nfind_links =\n  {wheels}")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(user.wheels / "pip.conf"))
    assert user.outputs(SHOW) == ["1", "2"]
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    assert user.outputs(SHOW) == ["1", "2"]


def test_a_wheel_in_the_repository_counts_by_its_content(user, project):
    for content in "12":
        user.publish("lib", "1", {"lib.py": f"V = {content}"})
        (wheel,) = user.wheels.iterdir()
        wheel.rename(project.root / wheel.name)
        project.git("add", wheel.name)
        project.commit("Vendor", {"requirements.txt": f"./{wheel.name}"})
    assert user.outputs(SHOW) == ["1", "2"]


def test_one_revision_is_held_against_the_checkout(user, project, bump):
    project.git("checkout", "HEAD~")
    assert user.outputs(SHOW, "main") == ["2"]


def test_pins_replace_and_hide_packages(user, bump):
    pins = [(("lib", "lib==2"),), (("lib", None),)]
    outputs = user.outputs(SHOW, "HEAD", "HEAD", pins=pins)
    assert outputs == ["2", "ModuleNotFoundError: No module named 'lib'"]


@pytest.mark.parametrize(("code", "has_it"), [("", False), ("import lib", True)])
def test_a_dropped_dependency_is_hidden_unless_it_is_still_imported(user, project, code, has_it):
    user.install("lib", "1")
    project.commit("With", {"requirements.txt": "lib", "shop.py": code})
    project.commit("Without", {"requirements.txt": ""})
    with user.prepared() as sides:
        assert ["lib" in side.packages for side in sides] == [True, has_it]
        assert (sides[0].build_id == sides[1].build_id) == has_it


def test_a_change_of_conda_packages_does_not_pass_in_silence(user, project):
    for version in "12":
        project.commit("Pin", {"environment.yml": f"dependencies:\n- numpy={version}"})
    with pytest.raises(NightbenchError, match=r"environment\.yml: the revisions differ"):
        user.outputs("")
