"""Each revision runs with its own build, which is made once."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import setuptools

from nightbench.errors import NightbenchError
from nightbench.revisions.cache import Cache
from tests.support.services import require_program

pytestmark = pytest.mark.slow

# A backend that needs a second package, "compiles" cost.txt, and writes a version file.
BACKEND = """
import os, pathlib, time, zipfile

def get_requires_for_build_wheel(config_settings=None):
    return ["compiler"]

def build_wheel(folder, config_settings=None, metadata_directory=None):
    import compiler, recipe
    with open(os.environ["BUILDS"], "a") as log:
        log.write("built\\n")
    time.sleep(float(os.environ.get("HANG", 0)))
    cost = int(pathlib.Path("cost.txt").read_text()) * recipe.FACTOR
    with zipfile.ZipFile(f"{folder}/shop-1-py3-none-any.whl", "w") as wheel:
        for file in pathlib.Path("lib").rglob("*.py"):
            wheel.write(file, file.relative_to("lib"))
        wheel.writestr("shop/_version.py", f"COST = {cost}")
        metadata = "Metadata-Version: 2.1\\nName: shop\\nVersion: 1"
        wheel.writestr("shop-1.dist-info/METADATA", metadata)
        wheel.writestr("shop-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("shop-1.dist-info/RECORD", "")
    return "shop-1-py3-none-any.whl"

build_editable = build_wheel
get_requires_for_build_editable = get_requires_for_build_wheel
"""
PYPROJECT = """
[project]
name = "shop"
version = "1"
[build-system]
requires = ["backend"]
build-backend = "backend"
backend-path = ["."]
"""
SHOW = "import shop._version as v, shop; print(v.COST, shop.NAME)"
EXTENSION = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_fast"};
PyMODINIT_FUNC PyInit__fast(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "COST", %s);
    return module;
}
"""
SETUP = """from setuptools import Extension, setup
setup(name="shop", packages=["shop"],
      ext_modules=[Extension("shop._fast", ["shop/_fast.c"], optional=True)])
"""
FALLBACK = "try:\n    from shop._fast import COST\nexcept ImportError:\n    COST = 'fallback'"


@pytest.fixture
def builds(user, project, tmp_path, monkeypatch):
    """Commits a project in a monorepo's subfolder, and counts its builds."""
    monkeypatch.setenv("BUILDS", str(tmp_path / "builds"))
    (tmp_path / "builds").touch()
    user.publish("backend", "1", {"unused.py": ""})
    user.publish("compiler", "1")
    files = {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "recipe.py": "FACTOR = 1"}
    files |= {"cost.txt": "1", "lib/shop/__init__.py": "NAME = 'old'"}
    project.commit("Start", {f"apps/shop/{name}": text for name, text in files.items()})
    user.declare(folder="apps/shop")
    return lambda: len((tmp_path / "builds").read_text().split())


def test_only_what_a_build_depends_on_makes_another(user, project, builds):
    edits = {"lib/shop/__init__.py": "NAME = 'new'", "README.md": "", "../other/data.txt": ""}
    project.commit("Python", {f"apps/shop/{name}": text for name, text in edits.items()})
    assert (user.outputs(SHOW), builds()) == (["1 old", "1 new"], 1)
    project.commit("Source", {"apps/shop/cost.txt": "2"})
    project.commit("A script of the build", {"apps/shop/recipe.py": "FACTOR = 5"})
    shutil.rmtree(user.wheels)
    user.wheels.mkdir()
    for _ in range(2):
        with user.prepared() as sides:
            assert [user.run(side, f"python -c '{SHOW}'") for side in sides] == ["2 new", "10 new"]
            assert sides[0].build_id != sides[1].build_id
        assert builds() == 3


def test_a_killed_build_leaves_a_usable_cache(user, builds, home):
    before = user.snapshot()
    command = [sys.executable, "-m", "nightbench", "compare", "HEAD", "HEAD"]
    options = {"cwd": user.settings.parent, "env": os.environ | {"HANG": "600"}}
    with subprocess.Popen(command, **options) as process:
        while not builds():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    assert user.snapshot() == before
    assert user.outputs(SHOW, "HEAD") == ["1 old"]
    assert not list(home.glob("cache/*/*/.*"))


def test_without_an_index_a_pure_project_takes_the_users_version_file(user, project):
    settings = "[build-system]\nrequires = ['scm']\n[tool.setuptools_scm]\nversion_file = 'x'"
    project.commit("Start", {"pyproject.toml": settings, "shop/__init__.py": "NAME = 'old'"})
    with pytest.raises(NightbenchError, match="could not install scm"):
        user.outputs(SHOW, "HEAD")
    project.write({"shop/_version.py": "# Generated\nCOST = 7"})
    assert user.outputs(SHOW, "HEAD") == ["7 old"]


def test_a_set_up_installs_into_the_revisions_environment(user, project, builds):
    user.install("backend", "1", {"unused.py": ""})
    user.install("private", "1")
    needs = PYPROJECT.replace('version = "1"', 'version = "1"\ndependencies = ["private"]')
    project.commit("Depend", {"apps/shop/pyproject.toml": needs})
    setup = f"{require_program('uv')} pip install -f {user.wheels} -e . compiler"
    user.declare(f"setup = '{setup}'", folder="apps/shop")
    with user.prepared("HEAD") as (side,):
        check = "../../.venv/bin/python -c 'import compiler; print(compiler.V)'"
        assert user.run(side, f"{setup} && {check}") == "1"


def test_an_optional_extension_is_built_or_is_an_error(user, project):
    require_program("cc")
    (user.site / "tools.pth").write_text(str(Path(setuptools.__file__).parents[1]))
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {}})
    user.install(
        "shop", "0", {"shop/__init__.py": "COST = 0", "shop-0.dist-info/direct_url.json": origin}
    )
    project.commit("One", {"setup.py": SETUP, "shop/__init__.py": FALLBACK})
    for cost in ("1", "2", "not C"):
        project.commit("Edit", {"shop/_fast.c": EXTENSION % cost})
    assert user.outputs("import shop; print(shop.COST)", "HEAD~2", "HEAD~") == ["1", "2"]
    with pytest.raises(NightbenchError, match=r"shop\._fast was not built.*_fast\.c:6.*error"):
        user.outputs("", "HEAD")


def test_an_extension_that_only_the_user_built_is_an_error(user, project):
    project.commit("Start", {"shop/__init__.py": FALLBACK, "shop/_fast.c": ""})
    project.write({"shop/_fast.abi3.so": ""})
    with pytest.raises(NightbenchError, match="extension shop/_fast was not built"):
        user.outputs("", "HEAD")
    user.declare("env = { NO_EXTENSIONS = 1 }")
    assert user.outputs("import shop; print(shop.COST)", "HEAD") == ["fallback"]


def entry(cache, key, text="x" * 1000):
    return cache.get("builds", key, lambda folder: (folder / "file").write_text(text))


def test_the_cache_evicts_what_was_used_longest_ago_but_nothing_in_use():
    with ExitStack() as other_gate:
        held = entry(Cache(other_gate), "held")
        made = {}
        for age, key in enumerate(["old", "recent", "new"]):
            with ExitStack() as gate:
                made[key] = entry(Cache(gate, limit_bytes=3500), key)
            os.utime(made[key], (age + 1, age + 1))
            os.utime(held, (0, 0))
        assert [path.exists() for path in (held, *made.values())] == [True, False, True, True]


def test_a_damaged_entry_is_made_again():
    with ExitStack() as gate:
        (entry(Cache(gate), "key") / "file").write_text("cut")
    with ExitStack() as gate:
        assert (entry(Cache(gate), "key", "whole") / "file").read_text() == "whole"


def test_of_two_gates_that_make_one_entry_both_get_the_first():
    with ExitStack() as first, ExitStack() as second:

        def slowly(folder):
            entry(Cache(first), "key", "first")
            (folder / "file").write_text("second")

        assert (Cache(second).get("builds", "key", slowly) / "file").read_text() == "first"
