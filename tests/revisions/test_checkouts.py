"""A checkout is its revision, with a build of its own, or it is an error."""

import shutil

import pytest

from nightbench.errors import InputError, NightbenchError
from nightbench.revisions.repository import Repository
from nightbench.revisions.working_copies import tracked_files
from tests.support.comparisons import compared, medians, reporting
from tests.support.git import ScratchRepository
from tests.support.services import require_program


@pytest.fixture
def blobless(project, tmp_path):
    project.commit("One", {"nightbench.toml": reporting("cat cost"), "cost": "1"})
    project.commit("Two", {"cost": "2"})
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", "--filter=blob:none", project.root.as_uri(), tmp_path / "clone")
    return tmp_path / "clone/nightbench.toml"


def test_a_blobless_clone_gets_its_missing_files(blobless):
    assert medians(file=blobless) == (1, 2)


def test_a_checkout_that_cannot_be_completed_is_an_error(project, blobless):
    shutil.rmtree(project.root / ".git")
    with pytest.raises(NightbenchError, match=r"\(One\) cannot be checked out whole"):
        compared(file=blobless)


@pytest.mark.slow
@pytest.mark.parametrize("fate", [["mv", "old", "new"], ["rm", "old"]])
def test_a_submodule_that_has_left_its_place_is_found(project, tmp_path, fate):
    library = ScratchRepository(tmp_path / "library")
    library.commit("One", {"cost": "1"})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", library.root, "old")
    project.commit("Old", {"nightbench.toml": reporting("cat old/cost || cat cost")})
    project.git(*fate)
    project.commit("New", {"cost": "2"})
    assert medians() == (1, 2)


def test_large_files_have_their_content(project):
    require_program("git-lfs")
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.dat")
    project.git("add", ".gitattributes")
    project.write({"nightbench.toml": reporting("wc -l < corpus.dat")})
    for lines in (5000, 9000):
        project.commit("Grow", {"corpus.dat": "word\n" * lines})
    assert medians() == (5000, 9000)
    project.git("config", "filter.lfs.process", "git-lfs filter-process --skip")
    with pytest.raises(NightbenchError, match=r"pointer in place of corpus\.dat"):
        compared()


@pytest.mark.slow
def test_the_suite_comes_from_the_head(project):
    project.commit("Old", {"bench/run.sh": "echo 10", "bench/old": ""})
    project.git("rm", "bench/old")
    project.commit("Shrunk", {"bench/run.sh": "test ! -e bench/old && echo 5"})
    project.write({"nightbench.toml": reporting("sh bench/run.sh", 'suite = ["bench"]')})
    (same,) = compared().results
    assert (same.medians, same.notes) == ((5, 5), [])
    project.write({"nightbench.toml": reporting("sh bench/run.sh", 'suite = ["."]')})
    with pytest.raises(InputError, match="whole repository"):
        compared()


def test_a_function_never_runs_the_code_of_the_users_checkout(project):
    reaching = f"import sys\nsys.path.append('{project.root}/python')\nfrom lib import work"
    files = {"bench.py": reaching, "python/lib.py": "def work(): pass"}
    project.commit("Start", files | {"nightbench.toml": 'benchmarks.b.function = "bench:work"'})
    assert "lib came from your checkout" in compared("HEAD").results[0].message


def test_the_working_tree_has_the_edits_in_a_submodule(project):
    inner = ScratchRepository(project.root / "inner")
    inner.commit("Start", {"cost": "1"})
    project.git("add", "inner")
    project.commit("Start")
    inner.write({"cost": "2", "new": ""})
    repository = Repository(project.root)
    with repository.work_tree(repository.working_tree()) as tree:
        assert (tree / "inner/cost").read_text() == "2"
        assert tracked_files(tree) == ["inner/cost", "inner/new"]
