"""What a benchmark's own page tells, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.services import wait_for
from tests.ui.conftest import SLOW_SUBJECT
from tests.ui.server import PATIENCE_S

ASSET = "/assets/custom_search"


def materialize(ui, page):
    """Press the button on the asset's page. Return the run's id and its final status."""
    earlier = {run["runId"] for run in ui.runs()}
    page.goto(ASSET)
    page.get_by_role("button", name="Materialize").first.click()

    def new_runs():
        return {run["runId"] for run in ui.runs()} - earlier

    (run_id,) = wait_for(new_runs, "the run to start", PATIENCE_S, every_s=1)
    return run_id, ui.wait_for_run(run_id)


def row(page, key):
    return page.get_by_role("row").filter(has=page.get_by_text(key, exact=True)).first


def open_check(page):
    page.goto(f"{ASSET}?view=checks")
    page.get_by_text("no_regression").first.click()


def test_materialize_names_the_commit_plots_the_time_and_finds_the_slowdown(ui, page):
    run_id, status = materialize(ui, page)
    assert status == "SUCCESS"
    head = ui.project.git("rev-parse", "HEAD")[:10]
    (tags,) = [run["tags"] for run in ui.runs() if run["runId"] == run_id]
    assert {"key": "nightbench/commit", "value": head} in tags

    page.goto(ASSET)
    expect(row(page, "commit")).to_contain_text(f"{head} Name the licence")
    expect(row(page, "working tree")).to_contain_text("clean")
    overflow = (
        "cell => cell.closest('table').offsetWidth - cell.closest('table').parentNode.offsetWidth"
    )
    assert row(page, "Results").evaluate(overflow) <= 1
    page.get_by_role("button", name="Plots").click()
    plots = page.get_by_text(re.compile(r"^[\w ]+ \[\w+\]$"))
    expect(plots).to_have_text(["Wall time [ms]", "peak memory [MiB]"])

    open_check(page)
    verdict = rf"search wall_time: \+\d\d\d% .* Commit \w+ \({SLOW_SUBJECT}\), in look_up"
    expect(page.get_by_text(re.compile(verdict))).to_be_visible()
    expect(page.get_by_role("link", name=f"{ui.url}/report")).to_be_visible()


def test_the_launchpad_shows_only_the_benchmarks_config_and_refuses_a_mistake(ui, page):
    runs = len(ui.runs())
    page.goto(ASSET)
    page.get_by_role("button", name="Materialize").first.click(modifiers=["Shift"])
    launchpad = page.get_by_role("dialog")
    editor = launchpad.locator(".CodeMirror").last
    expect(editor).to_contain_text("repeats: 3")
    assert len(editor.evaluate("editor => editor.CodeMirror.getValue()").splitlines()) < 10
    config = "ops: {custom_search: {config: {repeats: 0}}}"
    with page.expect_request(lambda request: config in (request.post_data or "")):
        editor.evaluate("(editor, text) => editor.CodeMirror.setValue(text)", config)
    launchpad.get_by_role("button", name="Materialize").last.click()
    expect(page.get_by_text("repeats cannot be 0").first).to_be_in_viewport()
    assert len(ui.runs()) == runs


@pytest.fixture
def measure_edited(ui, page):
    """Materializes with an uncommitted edit. Afterwards, the edit and its run are taken back."""
    runs = []

    def measure(text):
        ui.project.write({"search.py": text})
        run_id, status = materialize(ui, page)
        runs.append(run_id)
        return status

    yield measure
    ui.project.git("checkout", "search.py")
    for run_id in runs:
        ui.command("history", "exclude", run_id, "--reason", "A test edited the benchmark.")


def test_an_uncommitted_change_and_a_failures_reason_are_shown(ui, page, measure_edited):
    assert measure_edited((ui.project.root / "search.py").read_text() + "# To do.\n") == "SUCCESS"
    page.goto(ASSET)
    expect(row(page, "working tree")).to_contain_text("uncommitted changes")

    assert measure_edited("def search():\n    raise KeyError('no index')\n") == "FAILURE"
    open_check(page)
    expect(page.get_by_text(re.compile("search failed: .*no index"))).to_be_visible()
