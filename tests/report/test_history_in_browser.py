"""The report of a long history with known steps, in Chromium, on a laptop and on a phone."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from nightbench.formats.units import format_quantity
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.render.changes import day
from nightbench.render.report.page import report_page, write_report
from nightbench.settings.tables import ReportSettings
from tests.report import years
from tests.report.nights import commit_of, record, record_values, run_of, time_of, timing
from tests.report.years import NIGHTS
from tests.support.browser import DESKTOP, PHONE, open_tab

expect.set_options(timeout=60_000)
REPOSITORY = "https://example.org/team/lib"


def write(home, **settings):
    write_report(home, Rules(), ReportSettings(repository_url=REPOSITORY, **settings))
    return report_page(home).as_uri()


@pytest.fixture(scope="module")
def long_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("years")
    years.record_years(home)
    write(home)
    return home


@pytest.fixture(scope="module", params=[DESKTOP, PHONE], ids=["laptop", "phone"])
def tab(request, browser):
    with open_tab(browser, request.param) as tab:
        yield tab


@pytest.fixture
def page(tab, long_home):
    tab.page.goto("about:blank")
    tab.page.goto(report_page(long_home).as_uri())
    yield tab.page
    assert (tab.errors, tab.requests) == ([], [])
    assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def row_of(page, words):
    return page.locator(f".series[data-words*='{words}']")


def open_row(page, words):
    row = row_of(page, words)
    if row.get_attribute("open") is None:
        row.locator("summary").first.press("Enter")
    expect(row.locator(".plot svg")).to_be_visible()
    return row


def places(row, line):
    """Return the pixels of a path's points."""
    numbers = re.findall(r"[-\d.]+", row.locator(f".plot {line}").get_attribute("d"))
    return list(zip(map(float, numbers[::2]), map(float, numbers[1::2]), strict=True))


def values_on(row, line):
    """Read a line's values off its chart's axis, as a person would."""
    ticks = row.locator(".plot .y").evaluate_all(
        "(ticks) => ticks.map((tick) => [tick.y.baseVal[0].value, parseFloat(tick.textContent)])"
    )
    (low_y, low), (high_y, high) = ticks[0], ticks[-1]
    return [low + (y - low_y) * (high - low) / (high_y - low_y) for _, y in places(row, line)]


def commit_range(night, repository=REPOSITORY, commit=commit_of):
    return f"{repository}/compare/{commit(night - 1)}...{commit(night)}"


def test_the_paired_trend_is_the_main_line_and_a_busy_machine_does_not_bend_it(page):
    row = open_row(page, "custom.parse")
    truth = [1000 * years.true_parse_time(night) for night in NIGHTS]
    assert values_on(row, ".line.main") == pytest.approx(truth, rel=0.03)
    measured = values_on(row, ".line.behind")
    assert len(measured) == len(NIGHTS)
    assert max(value / true for value, true in zip(measured, truth, strict=True)) > 1.7
    outline = values_on(row, ".interval")
    assert max(outline) > max(values_on(row, ".line.main"))
    assert min(outline) < min(values_on(row, ".line.main"))
    expect(row.locator("text.mark")).to_have_text(["-30%", "+10%"])
    expect(row.locator(".key")).to_contain_text("estimate from side-by-side ratios")
    expect(row.locator(".size")).to_have_text(
        [
            re.compile(r"faster: -30% ± [\d.]+% side by side, an estimated 2.\d+ ms to 1.5\d ms"),
            re.compile(r"slower: \+10% ± [\d.]+% side by side, an estimated [\d.]+ ms to 2.\d+ ms"),
        ]
    )
    row.locator(".plot").press("End")
    expect(row.locator("figcaption b")).to_have_text(
        [re.compile(r"measured 1.\d+ ms"), re.compile(r"estimated 1.5\d ms \(between .* and .*\)")]
    )


def test_every_run_is_drawn_at_its_time_and_a_spike_does_not_set_the_axis(page):
    row = open_row(page, "custom.render")
    expect(row.locator(".chart-title")).to_contain_text(f"all {len(NIGHTS)} runs")
    across = [x for x, _ in places(row, ".line.main")]
    day_px = (across[-1] - across[0]) / (NIGHTS[-1] - NIGHTS[0])
    assert across == pytest.approx([across[0] + day_px * (n - NIGHTS[0]) for n in NIGHTS], abs=0.2)
    new_year = time_of(-400).replace(month=1, day=1, hour=0, minute=0)
    tick = row.locator(".plot .x", has_text=re.compile(f"^(Jan )?{new_year.year}$"))
    days = (new_year - time_of(NIGHTS[0])).total_seconds() / 86400
    assert float(tick.get_attribute("x")) == pytest.approx(across[0] + day_px * days, abs=1)
    assert max(values_on(row, ".line.main")) < 400
    expect(row.locator(".key")).to_contain_text("off the scale")
    page.get_by_label("Space runs evenly").check()
    expect(row.locator(".plot .line.main")).to_have_attribute("d", re.compile("^M[^M]*$"))
    across = [x for x, _ in places(row, ".line.main")]
    assert across[len(across) // 2] == pytest.approx((across[0] + across[-1]) / 2, abs=1)


def test_all_changes_are_listed_largest_first_with_their_commits(page):
    worse, better = page.locator("#worse ol > li"), page.locator("#better ol > li")
    expect(worse.locator("> .changed")).to_contain_text(["sort", "tokenize", "parse"])
    expect(better.locator("> .changed")).to_contain_text(["sort", "merge", "parse", "render"])
    expect(worse.first.locator(".size")).to_contain_text(re.compile(r"slower: \+8[789]%"))
    expect(better.first.locator(".size")).to_contain_text("faster: -50%")
    nights = [years.SORT_SLOWER, years.TOKENIZE_SLOWER, years.PARSE_SLOWER]
    expected = [*map(commit_range, nights), commit_range(years.SORT_FASTER)]
    expected.append(commit_range(10, years.ELSEWHERE, lambda night: commit_of(f"other {night}")))
    expected += map(commit_range, [years.PARSE_FASTER, years.RENDER_FASTER])
    links = page.locator(".changes .commits a")
    assert links.evaluate_all("(links) => links.map((link) => link.href)") == expected
    better.first.get_by_text("and 1 more series").click()
    better.first.locator("li .changed").press("Enter")
    caption = page.locator(".series figcaption", has_text=commit_of(years.SORT_FASTER)[:7])
    expect(caption).to_be_in_viewport()


def test_a_range_limits_the_charts_and_the_changes_and_says_so(page):
    row = open_row(page, "custom.render")
    page.get_by_label("Range").select_option("90d")
    expect(row.locator(".chart-title")).to_contain_text(f"90 of {len(NIGHTS)} runs")
    assert len(places(row, ".line.main")) == 90
    expect(page.locator("#worse .changed")).to_contain_text(["tokenize"])
    expect(page.locator("#worse h3")).to_contain_text("1 change")
    row.get_by_role("button", name="Show all").press("Enter")
    expect(row.locator(".chart-title")).to_contain_text(f"all {len(NIGHTS)} runs")
    page.get_by_label("Range").select_option("dates")
    page.get_by_label("First day").fill(f"{time_of(years.PAUSE[0]):%Y-%m-%d}")
    page.get_by_label("Last day").fill(f"{time_of(years.PAUSE[-1]):%Y-%m-%d}")
    expect(row.locator(".plot")).to_have_text("No run lies in this range.")


def test_dragging_over_a_chart_zooms_in(page):
    row = open_row(page, "custom.render")
    plot, across = row.locator(".plot"), places(row, ".line.main")
    first, last = ({"x": across[NIGHTS.index(night)][0], "y": 100} for night in (-150, 0))
    plot.drag_to(plot, source_position=first, target_position=last)
    expect(row.locator(".chart-title")).to_contain_text(re.compile(r" 1[3-6]\d of"))
    assert "range=dates&from=" in page.url
    expect(plot).to_be_in_viewport()


def test_a_click_pins_a_run_so_that_its_link_can_be_reached(page):
    row = open_row(page, "custom.render")
    plot, caption = row.locator(".plot"), row.locator("figcaption")
    x, y = places(row, ".line.main")[NIGHTS.index(years.SPIKE)]
    plot.hover(position={"x": x, "y": y})
    expect(plot.locator(".tooltip")).to_contain_text(f"{day(time_of(years.SPIKE))} · main at")
    plot.click(position={"x": x, "y": y})
    plot.hover(position={"x": 60, "y": 150})
    link = caption.get_by_role("link", name="main at")
    link.hover()
    expect(link).to_have_attribute("href", f"{REPOSITORY}/commit/{commit_of(years.SPIKE)}")
    expect(caption).to_contain_text(re.compile(r"measured [56]\d\d s"))
    assert page.url.endswith(f"?run=night-{years.SPIKE}")
    page.reload()
    expect(link).to_be_in_viewport()
    expect(link).to_contain_text(commit_of(years.SPIKE)[:7])
    caption.get_by_role("button", name="Unpin").click()
    expect(caption).to_contain_text("to pin it")


def test_a_tap_pins_a_run_which_stays_in_the_address_with_a_new_range(browser, long_home):
    with open_tab(browser, PHONE, has_touch=True, is_mobile=True) as tab:
        tab.page.goto(report_page(long_home).as_uri())
        row = open_row(tab.page, "custom.render")
        expect(row.locator("figcaption")).to_have_text("Tap a run to pin it.")
        x, y = places(row, ".line.main")[NIGHTS.index(years.SPIKE)]
        row.locator(".plot").tap(position={"x": x, "y": y})
        tab.page.get_by_label("Range").select_option("365d")
        assert tab.page.url.endswith(f"?range=365d&run=night-{years.SPIKE}")


def test_the_keyboard_pins_a_run_and_reaches_its_link(page):
    row = open_row(page, "custom.render")
    for key in ["Tab", "Home", "ArrowRight", "PageDown", "ArrowLeft", "Tab"]:
        page.keyboard.press(key)
    commit = f"{REPOSITORY}/commit/{commit_of(NIGHTS[10])}"
    expect(page.locator(":focus")).to_have_attribute("href", commit)
    assert page.url.endswith(f"?run=night-{NIGHTS[10]}")
    row.locator(".plot").press("Escape")
    assert "run=" not in page.url


def test_the_filter_and_the_range_are_in_the_address(page):
    page.get_by_label("Filter").press_sequentially("sort size=3")
    page.get_by_label("Status").select_option("ok")
    page.get_by_label("Range").select_option("365d")
    address = page.url
    assert address.endswith("#history?filter=sort+size%3D3&status=ok&range=365d")
    page.goto("about:blank")
    page.goto(address)
    expect(page.locator(".series:visible .name")).to_have_text(["custom.sort wall_time, size=300"])
    expect(page.get_by_label("Range")).to_have_value("365d")
    page.locator(".finding.regression .subject a").click()
    expect(row_of(page, "tokenize wall_time bench-1").locator(".plot")).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_label("Filter")).to_have_value("sort size=3")
    page.goto(address.replace("365d", "nonsense&run=none&view=%3Cb%3E&from=x"))
    expect(page.get_by_label("Range")).to_have_value("all")


def test_what_got_faster_is_on_the_first_screen_with_its_commit(page):
    card = page.locator(".finding.better")
    expect(card).to_be_in_viewport(ratio=1)
    expect(card.locator(".subject")).to_contain_text("custom.render wall_time faster: -20%")
    link = card.get_by_role("link", name="commits")
    expect(link).to_have_attribute("href", commit_range(years.RENDER_FASTER))
    page.get_by_label("Status").select_option("improved")
    expect(page.locator(".series:visible .name b")).to_have_text(["custom.render"])


def test_variants_share_a_chart_with_their_ratio(page):
    row = open_row(page, "size=100")
    row.get_by_role("button", name="2 variants").click()
    other = row.locator(".variants tr", has_text="size=300")
    expect(other).to_contain_text(re.compile(rf"(3.99|4|4.01)\D+median of {len(NIGHTS)} runs"))
    assert [len(places(row, f".line.colour-{line}")) for line in (0, 1)] == [len(NIGHTS)] * 2
    row.get_by_role("button", name="Ratio").press("Enter")
    expect(row.locator(".chart-title")).to_contain_text("divided by size=100")
    assert values_on(row, ".line.colour-1") == pytest.approx([4] * len(NIGHTS), rel=0.06)
    other.get_by_role("checkbox").press("Space")
    expect(row.locator(".plot .colour-1")).to_have_count(0)
    expect(other.get_by_role("checkbox")).to_be_focused()


def test_testbeds_are_compared_at_the_commits_that_both_ran(page):
    row = open_row(page, "tokenize wall_time bench-1")
    row.get_by_role("button", name="Ratio").click()
    other = row.locator(".variants tr", has_text="testbed arm")
    expect(other).to_contain_text(re.compile(r"(1.9[89]|2|2.0[12])\D+median of 20 runs"))
    row.locator(".plot").press("End")
    expect(row.locator("figcaption b")).to_have_text(
        [re.compile(r"testbed bench-1: 4\d\d ms"), re.compile(r"testbed arm: 8\d\d ms \([12]")]
    )


def test_the_card_the_row_the_chart_and_the_lists_give_one_figure(page):
    row = open_row(page, "tokenize wall_time bench-1")
    figure = row.locator("summary .change").inner_text()
    assert figure in ("+23%", "+24%", "+25%")
    size = page.locator(".finding.regression .size").inner_text()
    assert re.findall(r"[-+]?[\d.]+%", size) == [figure]
    expect(row.locator(".timeline .size")).to_have_text(size)
    expect(page.locator("#worse li", has_text="tokenize").locator(".size")).to_have_text(size)
    expect(row.locator("text.mark")).to_have_text(f"regression {figure}")
    x, _ = places(row, ".line.main")[NIGHTS.index(years.TOKENIZE_SLOWER)]
    assert float(row.locator("line.mark").get_attribute("x1")) == x
    row.locator(".plot").press("End")
    latest = row.locator(".latest").inner_text()
    expect(row.locator("figcaption b")).to_have_text(f"measured {latest}")
    expect(page.locator(".numbers dd")).to_have_text(["11.9 ms", "16.3 MiB"])


def test_noisy_runs_are_not_called_steady_and_no_band_sets_their_axis(page):
    row = open_row(page, "custom.fetch")
    expect(row.locator(".badge")).to_have_text("noisy")
    expect(row).not_to_contain_text("usually")
    expect(row.locator(".plot .band")).to_have_count(0)
    heights = [y for _, y in places(row, ".line.main")]
    assert max(heights) - min(heights) > 0.6 * row.locator(".plot").bounding_box()["height"]


def test_the_page_works_in_a_sandbox_without_storage(browser, long_home):
    class Sandboxed(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("Content-Security-Policy", "sandbox allow-scripts")
            super().end_headers()

    handler = partial(Sandboxed, directory=report_page(long_home).parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, open_tab(browser) as tab:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        tab.page.goto(f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
        tab.page.get_by_label("Filter").fill("parse")
        tab.page.get_by_label("Filter").press("Enter")
        tab.page.locator("#better .changed").click()
        expect(tab.page).to_have_url(re.compile(rf"\?filter=parse&run=night-{years.PARSE_FASTER}$"))
        expect(row_of(tab.page, "parse").locator("figcaption")).to_contain_text("estimated")
        assert (tab.errors, len(tab.requests)) == ([], 1)


def test_any_values_stay_inside_their_chart_and_read_as_in_the_terminal(browser, home):
    cases = [
        ("s", [1.234e-9, 0.99996, 0.0119, 17.26, 4321.0]),
        ("B", [0, 1023, 17_043_456, 2**40]),
        ("ns/op", [0.4, 900, 1_800_000]),
        ("ops/s", [12_345_678, 25_000.4, 0.5]),
        ("", [123_456_789_012, -3, 0]),
        ("", [0, 0]),
        ("", [-1.7e308, 1.7e308]),
        ("", [1e-300, 1e300]),
    ]
    with History(home) as history:
        for night in range(5):
            measured = [
                timing(f"custom.case{number}", values[night], unit=unit)
                for number, (unit, values) in enumerate(cases)
                if night < len(values)
            ]
            record(history, run_of(night), {"custom_all": measured})
    with open_tab(browser) as tab:
        tab.page.goto(write(home))
        for number, (unit, values) in enumerate(cases):
            row = open_row(tab.page, f"case{number}")
            heights = [y for _, y in places(row, ".line.main")]
            assert len(heights) == len(values)
            assert all(0 < y < row.locator(".plot").bounding_box()["height"] for y in heights)
            for place, value in enumerate(values):
                row.locator(".plot").press("ArrowRight" if place else "Home")
                text = f"measured {format_quantity(value, unit)}"
                assert row.locator("figcaption b").inner_text() == text
        assert tab.errors == []


def test_runs_shown_chooses_the_range_that_the_page_opens_on(browser, home):
    with History(home) as history:
        for night in range(20):
            record(history, run_of(night), {"custom_all": [timing("custom.parse", 1)]})
    with open_tab(browser) as tab:
        tab.page.goto(write(home, runs_shown=7))
        title = open_row(tab.page, "parse").locator(".chart-title")
        expect(title).to_contain_text("7 of 20 runs")
        title.get_by_role("button").click()
        tab.page.reload()
        expect(title).to_contain_text("all 20 runs")


def test_the_usual_range_covers_the_baselines_runs_after_a_partial_recovery(tab, tmp_path):
    levels = [2.0] * 20 + [1.0] * 20 + [1.8] * 20 + [1.4] * 20
    record_values(
        tmp_path, [level + night % 3 / 1000 for night, level in enumerate(levels)], "a", -20
    )
    tab.page.goto(write(tmp_path))
    row = open_row(tab.page, "a")
    expect(row.locator("[data-rank]")).to_have_count(3)
    start = float(row.locator(".plot .band").get_attribute("x"))
    assert start == pytest.approx(places(row, ".line.main")[20][0], abs=1)


def test_an_old_slowdown_is_not_listed_as_improved(tab, tmp_path):
    levels = [1.0] * 20 + [1.5] * 20 + [0.5] * 8
    record_values(tmp_path, [level + night % 3 / 1000 for night, level in enumerate(levels)])
    tab.page.goto(write(tmp_path))
    expect(tab.page.locator(".series .tag")).to_have_text("improved")
    expect(tab.page.locator("#worse .changed")).to_have_text("custom.parse wall_time")
