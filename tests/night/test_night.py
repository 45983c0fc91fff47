"""The asset in its jobs, and a regression in the check, the report and the alert."""

import re
import tomllib

import pytest

from dagster_project.build import build_definitions
from nightbench.render.report.page import report_page
from nightbench.settings.loading import Settings, load_settings
from tests.support.browser import DESKTOP, PHONE, open_tab
from tests.support.docs import code_blocks, shell
from tests.support.git import ScratchRepository
from tests.support.nights import COUNTED
from tests.support.running import metadata_of, nightbench

pytestmark = pytest.mark.slow

ONLY_OURS = '[schedule]\nworkloads = ["custom"]\n'
WORK = """
def clean():
    for _ in range(100_000):
        pass

def parse():
    for _ in range(100_000):  # </div><script>alert(1)</script>
        pass

def load():
    clean()
    parse()
"""


def execute(team, job="custom_benchmark"):
    definitions = build_definitions(load_settings(), team.home)
    return definitions.resolve_job_def(job).execute_in_process(raise_on_error=False)


def test_two_runs_are_enough_to_name_the_commit_and_the_function(team, browser, alerts):
    (example, *_) = code_blocks("investigation.md", "toml")
    team.settings(example)
    team.commit("Start", {"reader.py": WORK})
    assert execute(team).success
    slow_work = WORK.replace("100_000):  #", "900_000):  #")
    slow = team.commit("Check <b>each</b> row", {"reader.py": slow_work})
    team.harmless()
    result = execute(team)
    assert result.success
    said = f"Commit {slow[:10]} (Check <b>each</b> row), in parse (reader.py:6)"
    assert metadata_of(result, "investigations")["causes"] == 1
    assert metadata_of(result, "regressions")["open_regressions"] == 1
    assert said in nightbench("history", "check", expect=1).stdout
    (alert,) = alerts()
    assert slow[:10] in alert
    assert "parse (reader.py:6)" in alert

    for viewport in (DESKTOP, PHONE):
        with open_tab(browser, viewport) as tab:
            tab.page.goto(report_page(team.home).as_uri())
            finding = tab.page.locator(f"#finding-{team.causes()[0].id}")
            assert said in finding.inner_text()
            assert re.search(r"\+\d+% ± [\d.]+%", finding.inner_text())
            place = finding.bounding_box()
            assert place["y"] + place["height"] < viewport["height"]
            finding.get_by_text("Edited lines and flame graph").click()
            assert "900_000):  # </div><script>" in finding.locator("ins").inner_text()
            boxes = {
                name: finding.locator(f".flame [title^='{name} ']").bounding_box()
                for name in ("load", "parse", "clean")
            }
            assert boxes["load"]["width"] > boxes["parse"]["width"] > 3 * boxes["clean"]["width"]
            assert boxes["load"]["y"] > boxes["parse"]["y"] == boxes["clean"]["y"]
            assert tab.page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
            assert (tab.errors, tab.requests) == ([], [])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("off", "investigate.enabled is false"),
        ("branch", "feeds no baseline"),
        ("gate", "feeds no baseline"),
        ("damage", "The investigation stopped"),
    ],
)
def test_where_nothing_is_investigated_the_asset_says_why(counted, change, said):
    counted.cost("extra", 30)
    if change == "off":
        counted.settings(f"[investigate]\nenabled = false\n{COUNTED}")
    if change == "branch":
        counted.git("switch", "--create", "feature")
    if change == "damage":
        (counted.home / "investigations.sqlite").write_bytes(b"no database" * 100)
    result = execute(counted, "ci_gate" if change == "gate" else "custom_benchmark")
    assert result.success or change == "gate"
    assert said in metadata_of(result, "investigations")["summary"]
    assert counted.causes() == []


def test_a_night_with_nothing_new_starts_no_process(counted, monkeypatch):
    monkeypatch.setattr("dagster_nightbench.assets.investigations.run_in_child", None)
    summary = metadata_of(execute(counted), "investigations")["summary"]
    assert summary == "Nothing new to measure; 0 causes of open regressions."


def test_the_manuals_commands_and_settings(team):
    settings = code_blocks("investigation.md", "toml")[-1]
    assert Settings.model_validate(tomllib.loads(settings)).schedule.ref == "origin/main"
    team.settings(COUNTED.replace("benchmarks.demo", "benchmarks.load"))
    team.cost("base", 100)
    team.git("tag", "v1.0")
    team.cost("extra", 30, "Check each row")
    _, by_hand, backfill = code_blocks("investigation.md", "sh")
    assert "2 commits" in shell(backfill)
    assert "(Check each row)" in shell(by_hand, expect=1)


def test_the_night_fetches_its_ref_and_leaves_the_checkout_alone(team, tmp_path):
    upstream = ScratchRepository(tmp_path / "upstream")
    first = upstream.commit("Start", {"costs/base": "100\n"})
    team.git("remote", "add", "origin", upstream.root)
    team.git("pull", "origin", "main")
    team.git("switch", "--create", "experiment")
    team.repository.write({"costs/base": "7\n"})
    team.settings(f'{ONLY_OURS}ref = "origin/main"\n{COUNTED}')
    assert execute(team, "nightly_benchmarks").success
    slow = upstream.commit("Slow down", {"costs/base": "150\n"})
    assert execute(team, "nightly_benchmarks").success
    review = team.review()
    assert review.assessments[0].points.values.tolist() == [100, 150]
    assert [(run.commit, run.branch) for run in review.runs.values()] == [
        (first, "main"),
        (slow, "main"),
    ]
    assert team.blamed() == {slow: 50}
    assert (team.git("rev-parse", "HEAD"), (team.root / "costs/base").read_text()) == (first, "7\n")

    upstream.root.rename(tmp_path / "gone")
    assert not execute(team, "nightly_benchmarks").success
    assert "git fetch says" in team.review().assessments[0].failures[-1].message
