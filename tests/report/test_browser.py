"""The report in Chromium."""

import io

import pytest
from matplotlib.image import imread
from playwright.sync_api import expect

from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.render.report.page import report_page, write_report
from nightbench.runs import GATE_JOB
from nightbench.settings.tables import ReportSettings
from tests.report.nights import (
    HOSTILE,
    LAST_NIGHT,
    SLOW_FROM,
    commit_of,
    record,
    record_sixty_nights,
    record_values,
    run_of,
    time_of,
    timing,
)
from tests.report.test_page import STEADY, add_run
from tests.support.browser import DESKTOP, PHONE, open_tab
from tests.support.running import nightbench

expect.set_options(timeout=60_000)
REPOSITORY = "https://example.org/team/lib"
SLOW = f"custom.{HOSTILE}"


def write(home):
    write_report(home, Rules(), ReportSettings(repository_url=REPOSITORY))
    return report_page(home).as_uri()


@pytest.fixture(scope="module")
def sixty_nights(tmp_path_factory):
    home = tmp_path_factory.mktemp("sixty-nights")
    record_sixty_nights(home, SLOW)
    return write(home)


@pytest.fixture
def page(browser, sixty_nights):
    with open_tab(browser) as tab:
        tab.page.goto(sixty_nights)
        yield tab.page
        assert (tab.errors, tab.requests) == ([], [])


def shown_series(page):
    return page.locator(".series:not([hidden]) .name b")


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_first_screen_has_the_regression_and_the_failure(page, viewport):
    page.set_viewport_size(viewport)
    expect(page.locator("h1")).to_have_text("1 regression and 1 failure")
    regression, failure = page.locator(".finding.regression"), page.locator(".finding.failed")
    expect(regression).to_contain_text(f"{SLOW} wall_time")
    expect(failure).to_contain_text("cells_scaling")
    expect(failure).to_contain_text("ran out of memory")
    expect(regression.locator(".command code").last).to_contain_text("nightbench history accept")
    expect(failure.locator(".command code")).to_have_text("nightbench run cells")
    expect(regression).to_be_in_viewport(ratio=1)
    expect(failure).to_be_in_viewport(ratio=1)
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]


def test_series_are_filtered_by_words_status_and_workload(page):
    expect(shown_series(page)).to_have_count(6)
    page.get_by_label("Filter").fill("LOADER memory")
    expect(shown_series(page)).to_have_text(["graphs.loader"])
    expect(page.get_by_role("status")).to_have_text("1 of 6 series")
    page.get_by_label("Filter").fill("|*x*")
    expect(shown_series(page)).to_have_text([SLOW])
    page.get_by_label("Filter").fill("")
    page.get_by_label("Workload").select_option("reward")
    expect(shown_series(page)).to_have_text(["reward.parallel", "reward.serial"])
    page.get_by_label("Status").select_option("failed")
    expect(page.get_by_role("status")).to_have_text("0 of 6 series")
    expect(page.locator(".series:visible")).to_have_count(0)


def test_a_finding_leads_to_its_series_through_a_filter(page):
    page.get_by_label("Filter").fill("reward")
    page.locator(".finding.regression .subject a").click()
    expect(page.locator(".series[data-status=regression] .plot")).to_be_in_viewport()


def test_the_workloads_charts_load_and_the_run_is_linked(page):
    assert page.locator("#workload-reward img").evaluate("(image) => image.naturalWidth") > 0
    link = page.get_by_role("link", name="Open in Dagster")
    expect(link).to_have_attribute("href", "http://127.0.0.1:3000/runs/night-59")


def test_commits_link_to_the_repository(page):
    link = page.locator(".finding.regression").get_by_role("link", name="commits")
    address = f"{REPOSITORY}/compare/{commit_of(SLOW_FROM - 1)}...{commit_of(SLOW_FROM)}"
    expect(link).to_have_attribute("href", address)


def test_a_series_has_a_link_of_its_own(page, browser):
    row = page.locator(".series", has_text="reward.serial")
    row.locator("summary").click()
    row.get_by_role("link", name="Link to this series").click()
    with open_tab(browser, PHONE) as tab:
        tab.page.goto(page.url)
        plot = tab.page.locator(".series", has_text="reward.serial").locator(".plot")
        expect(plot).to_be_in_viewport()


def test_the_page_and_its_charts_follow_dark_mode(browser, sixty_nights):
    for scheme, is_dark in [("light", False), ("dark", True)]:
        with open_tab(browser, color_scheme=scheme) as tab:
            tab.page.goto(sixty_nights)
            for part in ("#workload-reward img", ".series[open] .plot"):
                pixels = imread(io.BytesIO(tab.page.locator(part).screenshot()))
                assert (pixels[..., :3].mean() < 0.5) == is_dark


@pytest.fixture
def tab(browser):
    with open_tab(browser) as tab:
        yield tab
        assert (tab.errors, tab.requests) == ([], [])


def test_after_a_failed_gate_the_card_the_row_and_the_mark_agree(tab, home):
    record_values(home, STEADY)
    run = run_of(20, job=GATE_JOB, branch="topic", feeds_baseline=False)
    add_run(home, run, {"custom_parse": [timing("custom.parse", 2)]})
    with History(home) as history:
        (first,) = history.entries(run.id)
        history.record(run, first.model_copy(update={"id": "z", "repeat": True}))
    tab.page.goto(write(home))
    card = tab.page.locator(".finding.regression")
    expect(card).to_contain_text(f"commits {commit_of(19)[:7]}..{commit_of(20)[:7]}")
    expect(card).to_contain_text("nightbench history accept --run night-20")
    expect(tab.page.locator(".series > summary .badge")).to_have_text("regression")
    expect(tab.page.locator(".series .timeline")).to_contain_text("Failed the gate: +100%")
    expect(tab.page.locator(".plot .dots.outside")).to_have_count(1)
    expect(tab.page.locator(".runs li").last).to_have_class("failed")


def test_a_regression_hides_no_failure_and_an_accepted_series_can_be_found(tab, home):
    record_values(home, [*STEADY, *[2.0] * 4, "It broke."])
    tab.page.goto(write(home))
    tab.page.get_by_label("Status").select_option("failed")
    expect(tab.page.locator(".series:visible > summary")).to_contain_text("failed")
    expect(tab.page.locator(".series:visible > summary .badge")).to_have_text("regression")
    expect(tab.page.locator(".plot .failure")).to_have_count(1)
    expect(tab.page.locator(".runs li.regression")).to_have_count(4)
    nightbench("history", "accept", "--reason", "It checks its input now")
    tab.page.reload()
    expect(tab.page.locator("h1")).to_have_text("1 failure")
    tab.page.get_by_label("Status").select_option("accepted")
    expect(shown_series(tab.page)).to_have_text(["custom.parse"])


def test_an_old_report_says_how_old_it_is(page):
    expect(page.locator("#last-run")).not_to_contain_text("ago")
    page.clock.set_fixed_time(time_of(LAST_NIGHT + 5.5))
    page.reload()
    expect(page.locator("#last-run")).to_contain_text("5 days ago")


def test_the_report_reads_without_scripts(browser, sixty_nights):
    with open_tab(browser, java_script_enabled=False) as tab:
        tab.page.goto(sixty_nights)
        expect(tab.page.locator(".series[data-status=regression] .size")).to_be_visible()
        expect(tab.page.locator("#filters")).to_be_hidden()


def test_a_thousand_series_are_filtered_and_many_findings_fit_a_phone(browser, home):
    with History(home) as history, history.transaction():
        for night in range(16):
            values = [2 if night > 11 + number % 4 and number < 30 else 1 for number in range(1000)]
            many = [timing(f"custom.case_{number}", value) for number, value in enumerate(values)]
            record(
                history, run_of(night), {"custom_many": many, "trials_shards": "It broke. " * 90}
            )
    with open_tab(browser, PHONE) as tab:
        tab.page.goto(write(home))
        expect(tab.page.locator("h1")).to_have_text("30 regressions and 1 failure")
        expect(tab.page.locator(".finding.regression")).to_have_count(4)
        expect(tab.page.locator(".finding.failed")).to_be_in_viewport(ratio=1)
        tab.page.locator("[name=filter]").fill("case_99")
        expect(tab.page.locator("#count")).to_have_text("11 of 1,000 series")
        assert (tab.errors, tab.requests) == ([], [])
    assert report_page(home).stat().st_size < 4 * 2**20
