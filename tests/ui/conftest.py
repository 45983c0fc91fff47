"""One real ``nightbench ui`` for all tests here, on a git project with a slow commit.

``ui`` starts after one run at the first commit, with the last commit checked out and not yet
measured. ``regressed`` has measured it. ``page`` is a tab of Chromium that is logged in. The tests
share the history, so a test takes back the decisions that it makes.
"""

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser, open_tab
from tests.support.git import ScratchRepository
from tests.support.services import require_program
from tests.ui.server import PATIENCE_S, running_ui

__all__ = ["browser"]

SLOW_SUBJECT = "Retry each lookup"
SETTINGS = """
[schedule]
enabled = false
workloads = ["custom"]

[history]
threshold = 0.5

[benchmarks.search]
function = "search:search"
repeats = 3
"""
# It sleeps, so that a busy machine changes its time very little.
SEARCH = """import time


def look_up():
    time.sleep({seconds})


def search():
    look_up()
"""


@pytest.fixture(scope="package")
def ui(tmp_path_factory):
    require_program("chromium")
    folder = tmp_path_factory.mktemp("ui")
    project = ScratchRepository(folder / "search engine")
    files = {"nightbench.toml": SETTINGS, "search.py": SEARCH.format(seconds=0.02)}
    project.commit("Add the search", files | {".gitignore": "__pycache__/\n"})
    with running_ui(project, project.root / ".nightbench", folder / "log") as server:
        assert project.git("status", "--porcelain") == ""
        server.command("run")
        project.commit("Describe the search", {"README.md": "A search engine.\n"})
        project.commit(SLOW_SUBJECT, {"search.py": SEARCH.format(seconds=0.06)})
        project.commit("Name the licence", {"LICENSE": "MIT\n"})
        yield server


@pytest.fixture(scope="package")
def regressed(ui):
    """The server, once a run has measured the last commit and found the slow one."""
    assert ui.wait_for_run(ui.launch("custom_benchmark")) == "SUCCESS"
    return ui


@pytest.fixture
def page(ui, browser):
    expect.set_options(timeout=PATIENCE_S * 1000)
    with open_tab(browser, {"width": 1280, "height": 900}, base_url=ui.url) as tab:
        tab.page.request.get(f"/server_info?token={ui.token}")
        yield tab.page
    expect.set_options(timeout=None)
