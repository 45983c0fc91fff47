"""A program that a set-up builds is each revision's own, or the benchmark fails."""

import pytest

from tests.support.comparisons import compared, reporting


@pytest.fixture
def built(project):
    """Compares two commits of a program, which the user has built in the checkout."""

    def built(command, extra):
        project.write({"nightbench.toml": reporting(command, extra), "build/app": "echo 7"})
        (project.root / "build/app").chmod(0o755)
        for cost in "12":
            project.commit("Change", {"source": f"echo {cost}"})
        return compared()

    return built


def test_an_untracked_build_folder_is_each_revisions_own(project, built):
    comparison = built("build/app", 'setup = "cat source > build/app"\nuntracked = "build"')
    assert comparison.results[0].medians == (1, 2)
    assert (project.root / "build/app").read_text() == "echo 7"


def test_each_revision_has_its_own_cargo_folder(built, monkeypatch, tmp_path):
    monkeypatch.setenv("CARGO_TARGET_DIR", str(tmp_path / "target"))
    setup = """setup = 'install -D source "$CARGO_TARGET_DIR/app"'"""
    assert built('"$CARGO_TARGET_DIR/app"', setup).results[0].medians == (1, 2)


def test_a_build_that_no_revision_makes_is_refused(built):
    comparison = built("build/app", 'untracked = "build"')
    assert not comparison.passed
    assert "what your checkout built in build" in comparison.results[0].message


def test_a_build_outside_the_checkout_is_refused(built, tmp_path):
    comparison = built(f"{tmp_path}/app ", f'setup = "install source {tmp_path}/app"')
    assert not comparison.passed
    assert f"builds {tmp_path}/app, which both revisions share" in comparison.results[0].message
