"""What is checked out for a comparison."""

import subprocess
import sys

import pytest

from nightbench.compare import plan
from nightbench.revisions.base import base_of
from nightbench.revisions.checkouts import MOST_CHECKOUTS, Checkouts
from nightbench.revisions.repository import Repository
from nightbench.settings.loading import load_settings
from tests.support.comparisons import medians, reporting
from tests.support.git import ScratchRepository


@pytest.fixture
def costs(project):
    """Commits one cost after another. A cost that is no number breaks the benchmark."""
    project.write({"nightbench.toml": reporting("cat cost")})
    return lambda *costs: [project.commit("Step", {"cost": str(cost)}) for cost in costs]


def test_an_editable_install_does_not_hide_the_revision(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (site_packages,) = project.root.glob(".venv/lib/*/site-packages")
    (site_packages / "project.pth").write_text(str(project.root / "src"))
    settings = reporting("../.venv/bin/python show.py", 'untracked = ["../.venv", "show.py"]')
    project.write({"bench/nightbench.toml": settings, "bench/show.py": "import lib"})
    project.commit("One", {"src/lib.py": "print(1)"})
    project.commit("Two", {"src/lib.py": "print(2)"})
    assert medians("HEAD~", "HEAD", project.root / "bench/nightbench.toml") == (1, 2)


def test_each_revision_is_set_up_and_has_its_tags_and_the_inputs(project):
    extra = 'setup = "git describe --tags > built"\ninputs = ["data"]'
    project.write({"nightbench.toml": reporting("cat built data/digit | tr -d '\\n'", extra)})
    project.write({"data/digit": "5"})
    for tag in "12":
        project.commit("Release", {"data/.keep": ""})
        project.git("tag", "--annotate", "--message=Release", tag)
    assert medians("1", "2") == (15, 25)


def test_submodules_follow_the_revision(project):
    inner = ScratchRepository(project.root / "inner")
    project.write({"nightbench.toml": reporting("cat inner/cost")})
    for cost in "12":
        inner.commit("Step", {"cost": cost})
        project.git("add", "inner")
        project.commit("Update")
    assert medians("HEAD~", "HEAD") == (1, 2)


@pytest.mark.parametrize("kind", ["shallow clone", "linked work tree"])
def test_other_kinds_of_checkout(project, costs, tmp_path, monkeypatch, kind):
    costs(1, 2, 3)
    other = tmp_path / "other"
    if kind == "shallow clone":
        project.git("clone", "--depth=2", project.root.as_uri(), other)
    else:
        project.git("worktree", "add", "--detach", other)
    (other / "nightbench.toml").write_text(reporting("cat cost"))
    monkeypatch.setenv("GIT_DIR", str(project.root / ".git"))  # As in a hook.
    assert medians("HEAD~", "HEAD", other / "nightbench.toml") == (2, 3)
    assert project.git("branch", "--show-current") == "main"


def test_a_long_bisection_keeps_few_checkouts(project):
    project.commit("Start")
    repository = Repository(project.root)
    head = repository.commit("HEAD")
    with Checkouts(repository) as checkouts:
        base, trees = checkouts.get(head), []
        for step in range(MOST_CHECKOUTS + 1):
            trees.append(checkouts.get(head, str(step)).tree)
            assert checkouts.get(head) is base
        assert [tree.exists() for tree in trees] == [False] * 2 + [True] * (MOST_CHECKOUTS - 1)
    assert not base.tree.exists()


def test_a_revision_whose_suite_is_the_same_is_not_checked_out_again(project):
    project.write({"nightbench.toml": reporting("true", "suite = ['bench']")})
    commits = [project.commit("Step", {name: name}) for name in ("bench/a", "code", "bench/b")]
    repository, (benchmarks, _) = Repository(project.root), plan.choose(load_settings(None), ())
    with Checkouts(repository, benchmarks) as checkouts:
        first, second, third = (checkouts.get(repository.commit(commit)) for commit in commits)
        assert checkouts.with_suite(first, benchmarks, second) is first
        mixed = checkouts.with_suite(first, benchmarks, third)
        assert [(side.tree / "bench/b").exists() for side in (first, mixed)] == [False, True]
        assert not (mixed.tree / "code").exists()


@pytest.mark.parametrize("is_recorded", [True, False])
def test_the_base_is_the_remotes_default_branch(project, tmp_path, is_recorded):
    project.commit("An old release")
    project.git("checkout", "-b", "develop")
    tip = project.commit("Newer")
    project.git("clone", project.root, tmp_path / "clone")
    clone = ScratchRepository(tmp_path / "clone")
    clone.git("checkout", "-b", "feature")
    clone.commit("Change")
    if not is_recorded:
        clone.git("remote", "set-head", "origin", "--delete")
    with base_of(Repository(clone.root), load_settings(None)) as (_, base, name):
        assert (base.id, name) == (tip, "develop")
