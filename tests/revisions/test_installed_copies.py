"""A comparison in which both revisions would import one copy of the project."""

import subprocess
import sys

import pytest

from tests.support.comparisons import compared, medians, reporting

pytestmark = pytest.mark.slow

LIBRARY = "import sys\n\n\ndef work():\n    sys.stdout.write('{cost}')\n"
SCRIPT = reporting(".venv/bin/python show.py", 'untracked = [".venv"]\n')
FUNCTION = '[benchmarks.demo]\nfunction = "show:work"\npython = ".venv/bin/python"\n'


@pytest.fixture
def site_packages(project):
    """Of a project that keeps its package in python/, and whose last commit edits it."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    files = {"python/shop/__init__.py": "", "show.py": "from shop.core import work\nwork()"}
    project.commit("One", files | {"python/shop/core.py": LIBRARY.format(cost=1)})
    project.commit("Two", {"python/shop/core.py": LIBRARY.format(cost=2)})
    (folder,) = project.root.glob(".venv/lib/*/site-packages")
    return folder


def install(site_packages, text):
    (site_packages / "shop").mkdir()
    (site_packages / "shop/__init__.py").touch()
    (site_packages / "shop/core.py").write_text(text)


@pytest.mark.parametrize("settings", [SCRIPT, FUNCTION], ids=["command", "function"])
def test_an_installed_copy_is_refused(project, site_packages, settings):
    install(site_packages, LIBRARY.format(cost=1))
    project.write({"nightbench.toml": settings})
    comparison = compared()
    (problem,) = comparison.problems
    assert comparison.second_failed
    assert "shop/core.py, so the edit of python/shop/core.py is not measured" in problem.message
    assert 'env = { PYTHONPATH = "python" }' in problem.message


def test_a_command_must_not_import_the_checkout_and_the_remedy_works(project, site_packages):
    (site_packages / "shop.pth").write_text(str(project.root / "python"))
    project.write({"nightbench.toml": SCRIPT})
    assert "both revisions import" in compared().problems[0].message
    project.write({"nightbench.toml": SCRIPT + 'env = { PYTHONPATH = "python" }'})
    assert medians() == (1, 2)


def test_a_copy_that_the_benchmark_does_not_import_does_no_harm(project, site_packages):
    install(site_packages, LIBRARY.format(cost=1))
    settings = reporting("PYTHONPATH=python .venv/bin/python show.py", 'untracked = [".venv"]')
    project.write({"nightbench.toml": settings})
    assert medians() == (1, 2)


def test_a_library_that_only_shares_the_name_is_no_copy(project, site_packages):
    install(site_packages, "def work():\n    print(7, end='')\n")
    project.write({"nightbench.toml": SCRIPT})
    assert medians() == (7, 7)
