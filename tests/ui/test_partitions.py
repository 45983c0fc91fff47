"""Backfills in the UI: commits are the partitions of one asset."""

import re

from playwright.sync_api import expect

from tests.support.services import wait_for
from tests.ui.conftest import SLOW_SUBJECT
from tests.ui.server import PATIENCE_S

PARTITIONS = "/assets/benchmarks_by_commit?view=partitions"
STATE = """{ assetNodeOrError(assetKey: {path: ["benchmarks_by_commit"]}) { ... on AssetNode {
  partitionKeys partitionStats { numMaterialized } } } }"""


def wait_for_partitions(ui, condition):
    def is_so():
        return condition(ui.graphql(STATE)["assetNodeOrError"])

    wait_for(is_so, "the sensor", PATIENCE_S, every_s=1)


def test_a_range_is_backfilled_in_the_ui_and_the_command_lines_backfill_shows_too(regressed, page):
    ui = regressed
    wait_for_partitions(ui, lambda asset: len(asset["partitionKeys"]) == 4)
    page.goto(PARTITIONS)
    page.get_by_role("button", name="Materialize").first.click()
    page.get_by_text("Select a partition or create one").click()
    page.get_by_role("dialog").get_by_role("textbox").fill("the search")
    page.get_by_text("Select all (2)").click()
    page.get_by_text("Launch runs to materialize").click()  # Closes the list.
    page.get_by_role("button", name="Launch backfill").click()
    page.get_by_text("Launch runs to materialize").wait_for(state="hidden")
    page.goto("/runs?view=backfills")
    expect(page.get_by_text(re.compile("^(Completed|Success)")).first).to_be_visible()
    assert ui.graphql(STATE)["assetNodeOrError"]["partitionStats"]["numMaterialized"] == 2

    answer = ui.command("backfill", "HEAD~3..HEAD~1")
    assert (answer["known"], answer["measured"]) == (2, 1)
    wait_for_partitions(ui, lambda asset: asset["partitionStats"]["numMaterialized"] == 3)
    page.goto(PARTITIONS)
    expect(page.get_by_text("Materialized (3)")).to_be_visible()
    page.get_by_text(ui.project.git("rev-parse", "HEAD~1")[:10]).filter(visible=True).first.click()
    expect(
        page.get_by_text(f"{ui.project.git('rev-parse', 'HEAD~1')[:10]} {SLOW_SUBJECT}")
    ).to_be_visible()
    expect(page.get_by_text("Wall time of search [ms]").first).to_be_visible()
