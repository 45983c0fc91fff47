"""A user's environment, a folder of wheels in place of an index, and prepared revisions."""

import os
import subprocess
import venv
import zipfile
from contextlib import contextmanager

import pytest

from nightbench.compare import plan
from nightbench.revisions.checkouts import Checkouts
from nightbench.revisions.repository import Repository
from nightbench.settings.loading import load_settings


def distribution(name, version, files, requires=()):
    """Return the files of a wheel, which are also those of its installation."""
    info = f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = files | {
        f"{info}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {r}" for r in requires), ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    listed = [*files, f"{info}/RECORD"]
    return files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in listed)}


class User:
    """Someone with a checkout, a virtual environment in it, and a package index."""

    def __init__(self, project, wheels):
        self.project, self.wheels = project, wheels
        wheels.mkdir()
        venv.create(project.root / ".venv", symlinks=True)
        (self.site,) = project.root.glob(".venv/lib/*/site-packages")
        (project.root / ".git/info/exclude").write_text(".venv\nnightbench.toml\n")
        self.declare()

    def declare(self, extra="", folder="."):
        python = os.path.relpath(".venv/bin/python", folder)
        self.settings = self.project.root / folder / "nightbench.toml"
        table = f"[benchmarks.demo]\nfunction = 'bench:work'\npython = '{python}'\n{extra}"
        self.project.write({self.settings: table})

    def publish(self, name, version, files=None, requires=()):
        files = distribution(name, version, files or {f"{name}.py": f"V = {version!r}"}, requires)
        with zipfile.ZipFile(self.wheels / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)

    def install(self, name, version, files=None, requires=()):
        files = distribution(name, version, files or {f"{name}.py": f"V = {version!r}"}, requires)
        self.project.write({self.site / path: text for path, text in files.items()})

    @contextmanager
    def prepared(self, *commits, **options):
        """Yield the prepared revisions, and then check that the user's files are unchanged."""
        before = self.snapshot()
        repository = Repository.around(self.project.root)
        benchmarks, _ = plan.choose(load_settings(self.settings), ())
        try:
            with Checkouts(repository, benchmarks) as checkouts:
                names = commits or ("HEAD~", "HEAD")
                sides = [checkouts.get(repository.commit(c), str(n)) for n, c in enumerate(names)]
                yield checkouts.prepare(benchmarks[0], *sides, **options)
        finally:
            assert self.snapshot() == before

    def outputs(self, code, *commits, **options):
        """Return what a line of Python prints at each revision."""
        with self.prepared(*commits, **options) as sides:
            return [self.run(side, [side.python, "-c", code]) for side in sides]

    def run(self, revision, command):
        variables = os.environ | revision.variables | {"PYTHONDONTWRITEBYTECODE": ""}
        folder = revision.path(self.settings.parent)
        options = {"shell": isinstance(command, str), "capture_output": True, "text": True}
        done = subprocess.run(command, cwd=folder, env=variables, **options)
        return (done.stdout if done.returncode == 0 else done.stderr.splitlines()[-1]).strip()

    def snapshot(self):
        paths = self.project.root.rglob("*")
        return {
            path: path.is_file() and not path.is_symlink() and path.read_bytes() for path in paths
        }


@pytest.fixture
def user(project, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "PYTHONPATH"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    return User(project, tmp_path / "wheels")
