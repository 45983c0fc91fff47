"""``nightbench report``, and the manual's examples."""

import html
import json
import re
import shlex
from pathlib import Path

import pytest

from nightbench.errors import InputError
from nightbench.settings.loading import load_settings
from tests.report.nights import HOSTILE, record_values
from tests.support.docs import code_blocks
from tests.support.running import nightbench

REGRESSED = [*[1.0] * 20, *[2.0] * 4]


@pytest.mark.slow
def test_the_manuals_examples_work(home, webhook):
    record_values(home, REGRESSED, first_night=36)
    Path("nightbench.toml").write_text("\n".join(code_blocks("report.md", "toml")))
    for line in "".join(code_blocks("report.md", "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "nightbench":
            assert "regression: custom.parse wall_time: +100%" in nightbench(*arguments).stdout
    assert Path("public/index.html").read_text() == (home / "report/index.html").read_text()
    assert Path("summary.md").read_text() == (home / "report/summary.md").read_text()
    assert "https://dagster.example.org/runs/night-59" in Path("public/index.html").read_text()
    assert webhook.titles == ["Regression opened: custom.parse wall_time"]


@pytest.mark.slow
def test_the_pages_accept_command_closes_the_regression(home):
    record_values(home, REGRESSED, f"custom.{HOSTILE}")
    before = json.loads(nightbench("report", "--json").stdout)
    assert [finding["kind"] for finding in before["findings"]] == ["regression"]
    page = Path(before["path"]).read_text()
    command = html.unescape(re.search(r"<code>(nightbench history accept[^<]*)", page)[1])
    nightbench(*shlex.split(command)[1:], expect=2)
    nightbench(*shlex.split(command.replace("WHY", "It is safer"))[1:])
    assert "<h1>Nothing broke; no regression is open</h1>" in Path(before["path"]).read_text()
    assert nightbench("report").stdout.startswith("Nothing broke; no regression is open.")


@pytest.mark.slow
def test_alerts_that_cannot_be_sent_fail_the_command(home, webhook):
    record_values(home, REGRESSED, first_night=36)
    webhook.answers = [503]
    done = nightbench("report", "--send-alerts", expect=1)
    assert "status 503" in done.stderr
    assert "secret" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [(["--send-alerts"], "NIGHTBENCH_WEBHOOK_URL"), (["-o", "report.pdf"], "Name a .html file")],
)
def test_bad_usage_gets_a_remedy(arguments, remedy):
    assert remedy in nightbench("report", *arguments, expect=2).stderr


@pytest.mark.parametrize("address", ["javascript:alert(1)", "https://me:pw@example.org", "host:3"])
def test_a_link_must_be_a_plain_web_address(address):
    Path("nightbench.toml").write_text(f'[report]\ndagster_url = "{address}"')
    with pytest.raises(InputError, match=r"report\.dagster_url"):
        load_settings()
