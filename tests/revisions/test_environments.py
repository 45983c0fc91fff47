"""A revision's own code is what runs, however the user has installed the project."""

import json

import pytest

from nightbench.errors import NightbenchError

pytestmark = pytest.mark.slow

LIBRARY = "import sys\n\n\ndef work():\n    sys.stdout.write('%s')\n"
WORK = "from shop.core import work; work()"
# As meson-python's does, it comes before every folder on the search path.
FINDER = """import importlib.machinery as m, sys
class Finder:
    def find_spec(name, *_):
        return m.PathFinder.find_spec(name, [%r]) if name == "shop" else None
sys.meta_path.insert(0, Finder)
"""


@pytest.fixture(autouse=True)
def shop(project):
    """A project that keeps its package in python/, and whose last commit edits it."""
    files = {"pyproject.toml": "[project]\nname = 'shop'", "python/shop/__init__.py": ""}
    project.commit(
        "One", files | {"python/shop/core.py": LIBRARY % 1, "tool": "#!python\nprint(1)"}
    )
    project.commit("Two", {"python/shop/core.py": LIBRARY % 2, "tool": "#!python\nprint(2)"})


@pytest.mark.parametrize("kind", ["copy", "copy of another name", "path", "import hook"])
def test_an_install_does_not_hide_the_revision(user, project, kind):
    folder = str(project.root / "python")
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {"editable": True}})
    metadata = {
        "shop-1.dist-info/direct_url.json": origin,
        "shop-1.dist-info/top_level.txt": "shop",
    }
    files = {
        "path": {"shop.pth": folder},
        "import hook": metadata | {"shop.pth": "import _editable", "_editable.py": FINDER % folder},
    }.get(kind, {"shop/__init__.py": "", "shop/core.py": LIBRARY % 2})
    user.install("other" if "another" in kind else "shop", "1", files)
    assert user.outputs(WORK) == ["1", "2"]


@pytest.mark.parametrize("kind", ["wheel", "editable install of another checkout"])
def test_a_project_in_a_subfolder_is_known_by_its_name(user, project, tmp_path, kind):
    code = "packages/till/src/till/__init__.py"
    files = {"packages/till/pyproject.toml": "[project]\nname = 'till'", code: "print(1)"}
    project.commit("Three", files)
    project.commit("Four", {code: "print(2)"})
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/till.py").write_text("print(7)")
    editable = {"till.pth": str(tmp_path / "elsewhere")}
    user.install("till", "1", {"till/__init__.py": "print(7)"} if kind == "wheel" else editable)
    assert user.outputs("import till") == ["1", "2"]


def test_a_library_that_only_shares_the_name_is_no_copy(user):
    user.install("other", "1", {"shop/__init__.py": "", "shop/core.py": "def work(): print(7)"})
    assert user.outputs(WORK) == ["7", "7"]


def test_every_way_to_start_python_leads_to_the_revision(user, project):
    first_line = f"#!{project.root}/.venv/bin/python\n"
    scripts = {
        "../../../bin/entry": first_line + WORK,
        "../../../bin/tool": first_line + "print(2)",
    }
    user.install("shop", "1", {"shop/__init__.py": "", "shop/core.py": LIBRARY % 2} | scripts)
    user.install("hooked", "1", {"hooked.pth": "import builtins; builtins.HOOKED = 1"})
    for name in ("entry", "tool"):
        (project.root / ".venv/bin" / name).chmod(0o755)
    commands = [f"python -I -c '{WORK}'", ".venv/bin/entry", "tool", ". .venv/bin/activate; entry"]
    with user.prepared() as (base, _):
        assert [user.run(base, command) for command in commands] == ["1"] * 4
        assert user.run(base, "python -c 'print(HOOKED)'") == "1"


@pytest.mark.parametrize("setup", ["/opt/env/bin/pip install -e .", "uv pip install --system ."])
def test_a_set_up_that_reaches_past_the_revisions_environment_is_refused(user, setup):
    user.declare(f"setup = '{setup}'")
    with pytest.raises(NightbenchError, match="would change your own environment"):
        user.outputs("")
