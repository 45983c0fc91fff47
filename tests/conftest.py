"""Keeps every test away from the user's settings and state, and from the network."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import services
from tests.support.git import ScratchRepository
from tests.support.services import REPOSITORY

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

_DATA = Path(os.environ.get("NIGHTBENCH_TEST_DATA", REPOSITORY / "../shared/data")).resolve()
_SLOW_FOLDERS = ["ui", "project", "benchmarks", "cells", "scaling", "graphs", "night", "deploy"]
_OUTSIDE_PREFIXES = (
    *("NIGHTBENCH_", "DAGSTER_", "GITHUB_", "CI_COMMIT_", "BRANCH_NAME", "GOOGLE_"),
    "MAKEFLAGS",
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Skip slow tests, and those of services.")


def pytest_configure(config):
    services.ARE_WANTED = not config.getoption("quick")
    # A shell's background job ignores SIGINT, and so would every command that a test interrupts.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup does the same to SIGHUP.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay on one worker, and so do all the files that share the SLURM cluster."""
    on_slurm = {item.path for item in items if "slurm_cluster" in item.fixturenames}
    for item in items:
        group = "slurm" if item.path in on_slurm else str(item.path.relative_to(REPOSITORY))
        if item.path.parent.name == "ui":  # They share one server.
            group = "ui"
        item.add_marker(pytest.mark.xdist_group(group))
    # The longest go first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: (item.path not in on_slurm, _folder_rank(item.path)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and item.config.getoption("quick"):
        pytest.skip("is slow")


def _folder_rank(path):
    folder = path.parent.name
    return _SLOW_FOLDERS.index(folder) if folder in _SLOW_FOLDERS else len(_SLOW_FOLDERS)


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_OUTSIDE_PREFIXES):
                patch.delenv(name)
        patch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("NIGHTBENCH_LOCK_DIR", str(tmp_path_factory.mktemp("lock")))
        patch.setenv("NIGHTBENCH_HOME", str(tmp_path_factory.mktemp("session-home")))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty home and an empty current folder for each test."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("NIGHTBENCH_HOME", str(folder))
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty repository, which is the current folder."""
    repository = ScratchRepository(tmp_path / "my project")
    monkeypatch.chdir(repository.root)
    return repository


@pytest.fixture(scope="session")
def real_data():
    """Public data with the right answers. It is read, never written."""
    services.require_service("the real data")
    if not _DATA.is_dir():
        pytest.skip("needs the real data: point NIGHTBENCH_TEST_DATA at its folder")
    return _DATA


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and services.ARE_WANTED:
        report.outcome = "failed"
        report.longrepr = f"CI skips nothing. {report.longrepr}"
    return report
