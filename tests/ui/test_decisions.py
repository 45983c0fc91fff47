"""Accepting, muting and excluding, from the Launchpad and from the command line."""

import re

import pytest
import yaml
from playwright.sync_api import expect

from tests.support.docs import code_blocks
from tests.support.services import wait_for
from tests.ui.conftest import SLOW_SUBJECT
from tests.ui.server import PATIENCE_S

CHECKS = "/assets/custom_search?view=checks&checkDetail=no_regression"
LATEST = """{ assetCheckExecutions(assetKey: {path: ["custom_search"]}, checkName: "no_regression",
  limit: 1) { evaluation { success description } } }"""


def check(ui):
    return ui.graphql(LATEST)["assetCheckExecutions"][0]["evaluation"]


def wait_for_check(ui, success):
    wait_for(lambda: check(ui)["success"] == success, "the check", PATIENCE_S, every_s=1)


def launch_from_the_launchpad(ui, page, job, config):
    page.goto(f"/locations/nightbench/jobs/{job}/playground")
    editor = page.locator(".CodeMirror")
    expect(editor).to_contain_text("reason")
    assert len(editor.evaluate("node => node.CodeMirror.getValue()").splitlines()) < 10
    editor.evaluate("(node, text) => node.CodeMirror.setValue(text)", config)
    page.get_by_role("button", name="Launch Run").click()
    page.wait_for_url(re.compile(r"/runs/[\w-]{36}"))
    assert ui.wait_for_run(re.search(r"/runs/([\w-]+)", page.url)[1]) == "SUCCESS"


@pytest.fixture
def failing(regressed):
    """The server with its failed check. Afterwards, the command line undoes each decision."""
    ui = regressed
    assert not check(ui)["success"]
    yield ui
    for decision in ui.command("history", "decisions"):
        if not decision["undone"]:
            ui.command("history", decision["kind"], "--undo", decision["id"])
    wait_for_check(ui, success=False)
    assert SLOW_SUBJECT in check(ui)["description"]


def test_the_manuals_acceptance_passes_the_check_at_once(failing, page):
    (config,) = code_blocks("ui.md", "yaml")
    launch_from_the_launchpad(failing, page, "accept_regression", config)
    assert check(failing)["success"]
    page.goto(CHECKS)
    reason = yaml.safe_load(config)["ops"]["accept"]["config"]["reason"]
    expect(page.get_by_text(f"Accepted: {reason}").first).to_be_visible()


def test_a_mute_passes_the_check_at_once(failing, page):
    config = "ops: {mute: {config: {series: [search], until: 2999-01-31, reason: A noisy disk}}}"
    launch_from_the_launchpad(failing, page, "mute_series", config)
    assert check(failing)["success"]
    assert check(failing)["description"].startswith("Muted until 2999-01-31: A noisy disk. ")
    assert SLOW_SUBJECT in check(failing)["description"]


def test_excluding_the_slow_runs_passes_the_check_at_once(failing, page):
    first, *others = [run for run in failing.command("history", "runs") if is_slow(failing, run)]
    for run in others:
        failing.command("history", "exclude", run["id"], "--reason", "A backup ran")
    config = f"ops: {{exclude: {{config: {{run: '{first['id'][:8]}', reason: A backup ran}}}}}}"
    launch_from_the_launchpad(failing, page, "exclude_run", config)
    assert check(failing)["success"]


def is_slow(ui, run):
    return run["commit"] in ui.project.git("rev-list", "HEAD~2..").split()


def test_a_decision_on_the_command_line_shows_without_a_run(failing, page):
    runs = failing.runs()
    failing.command("history", "accept", "--reason", "Lookups must survive a restart")
    wait_for_check(failing, success=True)
    page.goto(CHECKS)
    expect(page.get_by_text("Accepted: Lookups must survive a restart").first).to_be_visible()
    assert failing.runs() == runs
