"""``nightbench gate`` in a real checkout: its base, its working tree, and its clean-up."""

import json
import subprocess
import venv
from pathlib import Path

import psutil
import pytest

from nightbench.errors import InputError
from nightbench.formats.hashing import hash_paths
from nightbench.revisions.base import base_of
from nightbench.revisions.repository import Repository
from nightbench.settings.loading import load_settings
from tests.support.comparisons import gated, reporting, spinning
from tests.support.running import NIGHTBENCH, nightbench
from tests.support.services import wait_for

FUNCTION = '[benchmarks.work]\nfunction = "lib:work"\nthreshold = 0.5\n'


def base(folder=None, named=None):
    repository = Repository.around(folder or Path.cwd())
    with base_of(repository, load_settings(), named) as (_, commit, _name):
        return commit.id


@pytest.fixture
def branched(project):
    """The commits at which topic left main, and before that. Both branches have moved on."""
    older = project.commit("Older", {"nightbench.toml": reporting("cat cost"), "cost": "1"})
    fork = project.commit("Fork", {"cost": "2"})
    project.commit("Later", {"cost": "9"})
    project.git("switch", "--create", "topic", fork)
    project.commit("Topic")
    return fork, older


@pytest.mark.slow
def test_uncommitted_work_fails_the_gate_and_the_checkout_is_as_it_was(project, home):
    project.commit("Start", {"nightbench.toml": FUNCTION, "lib.py": spinning(300_000)})
    project.write({"lib.py": "from added import work", "added.py": spinning(1_500_000)})
    before = hash_paths([project.root])
    answer = json.loads(nightbench("gate", "--json", expect=1).stdout)
    assert (answer["verdict"], answer["passed"], answer["b"]["uncommitted"]) == (
        "failed",
        False,
        True,
    )
    (result,) = answer["results"]
    assert (result["verdict"], result["conclusive"]) == ("slower", True)
    assert "The gate failed: work is slower" in (home / "gate/summary.md").read_text()
    assert hash_paths([project.root]) == before


def test_the_working_tree_is_taken_as_it_stands(project):
    settings = reporting("cat parts/* | wc -c")
    project.commit("Start", {"nightbench.toml": settings, "parts/a": "1", "parts/gone": "22"})
    project.commit("Ignore", {".gitignore": "*.tmp"})
    (project.root / "parts/gone").unlink()
    project.write({"parts/a": "4444", "parts/new ü": "1", "parts/ignored.tmp": "88888888"})
    assert gated().results[0].medians == (3, 5)


def test_edits_count_in_a_submodule_that_git_status_is_told_to_ignore(project, tmp_path):
    project.commit("Library", {"cost": "1"})
    project.git("clone", project.root, tmp_path / "library")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "library", "lib")
    project.git("config", "--file=.gitmodules", "submodule.lib.ignore", "dirty")
    project.commit("Start", {"nightbench.toml": reporting("cat lib/cost")})
    project.write({"lib/cost": "2"})
    assert gated().results[0].medians == (1, 2)


@pytest.mark.slow
def test_an_editable_install_does_not_hide_the_revision_from_a_command(
    project, tmp_path, monkeypatch
):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "price.pth").write_text(f"{project.root / 'lib'}\n")
    monkeypatch.setenv("PATH", str(environment / "bin"), prepend=":")
    settings = reporting("python -m price")
    project.commit("Start", {"nightbench.toml": settings, "lib/price.py": "print(1)"})
    project.write({"lib/price.py": "print(20)"})
    assert gated().results[0].medians == (1, 20)


def test_the_base_is_the_merge_base_with_what_is_named_first(project, branched, monkeypatch):
    fork, older = branched
    project.git("branch", "release", older)
    assert base() == fork
    monkeypatch.setenv("GITHUB_BASE_REF", "release")
    assert base() == older
    project.write({"nightbench.toml": 'gate.base = "main"'})
    assert (base(), base(named="release")) == (fork, older)


def test_on_the_branch_itself_the_base_is_the_commit_before(project, branched):
    fork, _ = branched
    project.git("switch", "main")
    tip = project.git("rev-parse", "HEAD")
    project.write({"stray.log": ""})
    assert (base(), base(named="HEAD")) == (fork, tip)
    project.git("switch", "--detach")
    assert base() == fork
    project.write({"cost": "3"})
    assert base() == tip


@pytest.mark.parametrize("branch", ["topic", "main"])
def test_a_shallow_clone_is_deepened_elsewhere(project, branched, tmp_path, branch):
    clone = tmp_path / "clone"
    project.git("clone", "--depth=1", "--branch", branch, project.root.as_uri(), clone)
    before = hash_paths([clone])
    comparison = gated(clone / "nightbench.toml")
    assert (comparison.base.id, comparison.results[0].medians[0]) == (branched[0], 2)
    assert hash_paths([clone]) == before
    project.git("-C", clone, "remote", "set-url", "origin", tmp_path / "gone")
    with pytest.raises(InputError, match="git fetch --unshallow origin"):
        base(clone)


def test_no_base_is_explained(project):
    with pytest.raises(InputError, match="no commit yet"):
        base()
    project.commit("Only", {"nightbench.toml": reporting("echo 1")})
    assert "is the first commit" in nightbench("gate", expect=2).stderr
    with pytest.raises(InputError, match=r"no base 'mian'.*--base"):
        base(named="mian")


@pytest.mark.slow
def test_a_killed_gate_leaves_no_process_and_the_next_run_cleans_up(project, tmp_path, monkeypatch):
    scratch, note = tmp_path / "scratch", tmp_path / "pid"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", None)
    hanging = f"test -e {note} || {{ setsid sleep 600 & echo $! > new; mv new {note}; wait; }}"
    project.commit("Start", {"nightbench.toml": reporting(f"{hanging}; echo 1")})
    project.commit("Next")
    with subprocess.Popen([*NIGHTBENCH, "gate"]) as process:
        wait_for(note.exists, "the benchmark")
        daemon = psutil.Process(int(note.read_text()))
        process.kill()
    wait_for(lambda: not daemon.is_running() or daemon.status() == "zombie", "the daemon's end")
    assert list(scratch.glob(".nightbench.*"))
    assert gated().verdict == "passed"
    assert not list(scratch.glob(".nightbench.*"))
