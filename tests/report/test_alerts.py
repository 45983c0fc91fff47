"""Alerts, against a webhook on loopback."""

import html
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbench.errors import InputError
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.render.addresses import login_token, report_url
from nightbench.render.alerts.ledger import open_ledger
from nightbench.render.alerts.sending import send_alerts
from nightbench.render.alerts.webhook import URL_VARIABLE, post, webhook_url
from nightbench.render.report.links import remember_ui
from nightbench.settings.tables import AlertsSettings, ReportSettings
from tests.report.nights import (
    HOSTILE,
    commit_of,
    decide,
    record,
    record_finding,
    record_values,
    run_of,
    time_of,
    timing,
)
from tests.support.services import free_port

REGRESSED = [*[1.0] * 20, *[2.0] * 4]
OPENED = "Regression opened: custom.parse wall_time"
CLOSED = "Regression closed: custom.parse wall_time"
VERSION_1 = Path(__file__).with_name("alerts-v1.json")


def tick(home, night, url=None, **options):
    links = ReportSettings(url="https://bench.example.org/")
    return send_alerts(
        url or webhook_url(), home, Rules(), AlertsSettings(**options), links, now=time_of(night)
    )


def kinds(webhook):
    return [title.partition(":")[0] for title in webhook.titles]


@pytest.mark.slow
def test_each_event_is_posted_exactly_once(home, webhook):
    nights = [*REGRESSED, "It broke.", 2.0, *[1.0] * 8, *[2.0] * 4]
    for night, value in enumerate(nights):
        record_values(home, [value], first_night=night)
        tick(home, night + 0.1)
        tick(home, night + 0.9)
    for days in (1, 2, 9):
        tick(home, len(nights) + days)
    assert kinds(webhook) == [
        "Regression opened",
        "Nightly run failed",
        "Regression closed",
        "Regression opened",
        "No nightly run has finished for 48 hours",
    ]
    opened, failed, closed, *_ = (payload["text"] for payload in webhook.payloads)
    assert "+100% (1 s to 2 s)" in opened
    assert f"commits {commit_of(19)[:7]}..{commit_of(20)[:7]}" in opened
    assert "Report: https://bench.example.org/" in opened
    assert "custom_parse: It broke." in failed
    assert "Run: http://127.0.0.1:3000/runs/night-24" in failed
    assert "(1 s to 1 s)" in closed


def test_an_alert_links_to_the_report_once_the_ui_serves_it_and_holds_no_token(home, webhook):
    record_values(home, [1.0] * 20 + [2.0] * 3)
    token = login_token(home)
    remember_ui(home, 4567)
    send_alerts(webhook.url, home, Rules(), AlertsSettings(), ReportSettings(), now=time_of(23))
    (alert,) = webhook.payloads
    assert "Report: http://127.0.0.1:4567/report" in alert["text"]
    assert token not in str(alert)
    assert report_url(home / "never served", ReportSettings()) is None


def test_each_silence_is_announced_and_none_when_switched_off(home, webhook):
    tick(home, 0)
    tick(home, 2, silence_hours=0)
    assert webhook.titles == []
    tick(home, 2)
    record_values(home, [1.0], first_night=3)
    tick(home, 4)
    tick(home, 6)
    assert [title.split()[-2] for title in webhook.titles] == ["48", "72"]


def test_switching_alerts_on_does_not_bring_up_old_failures(home, webhook):
    record_values(home, ["Long ago.", 1.0, 1.0, "Last night."])
    tick(home, 3.2)
    assert ["Last night." in payload["text"] for payload in webhook.payloads] == [True]


def test_accepting_closes_a_regression(home, webhook):
    record_values(home, REGRESSED)
    tick(home, 24)
    decide(home, "accept", reason="Safer", run_id="night-20", value=2.0, until=time_of(23))
    tick(home, 24)
    assert webhook.titles == [OPENED, CLOSED]
    assert "accepted: Safer" in webhook.payloads[1]["text"]


def test_muting_does_not_close_a_regression(home, webhook):
    record_values(home, REGRESSED)
    tick(home, 24)
    decide(home, "mute", reason="Known", until=datetime.now(UTC) + timedelta(days=1))
    tick(home, 24)
    assert webhook.titles == [OPENED]


@pytest.mark.parametrize("answer", [500, 429, 404, 302, "drop", "hang", "unreachable"])
def test_an_outage_loses_nothing_and_keeps_the_order(home, webhook, answer):
    record_values(home, REGRESSED)
    if answer == "unreachable":
        url = webhook.url.replace(str(webhook.server_port), str(free_port()))
    else:
        url, webhook.answers = webhook.url, [answer, answer]
    timeout_s = 0.5 if answer == "hang" else 20
    tick(home, 24, url, timeout_s=timeout_s)
    record_values(home, [1.0] * 8, first_night=24)
    delivery = tick(home, 32, url, timeout_s=timeout_s)
    assert (delivery.sent, delivery.waiting) == (0, 2)
    assert "secret" not in delivery.describe() + (home / "alerts.json").read_text()
    assert tick(home, 32).describe() == "Alerts: 2 sent."
    assert tick(home, 32).describe() == "No alerts to send."
    assert webhook.titles == [OPENED, CLOSED]


def test_a_refused_message_is_kept_and_blocks_no_other(home, webhook):
    record_values(home, [*REGRESSED, "It broke."])
    webhook.answers = [400]
    assert tick(home, 25).waiting == 1
    tick(home, 25)
    assert kinds(webhook) == ["Regression opened", "Nightly run failed"]


def test_senders_at_the_same_time_post_once(home, webhook):
    record_values(home, REGRESSED)
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: tick(home, 24).sent, range(4))) == 1
    assert webhook.titles == [OPENED]


def test_a_hostile_name_stays_text(home, webhook):
    record_values(home, REGRESSED, f"{HOSTILE} <!channel>")
    tick(home, 24)
    (payload,) = webhook.payloads
    assert payload["mrkdwn"] is False
    assert "<" not in payload["text"]
    assert HOSTILE in html.unescape(payload["text"])


@pytest.mark.parametrize("character", ["x", "<", "🐢", "@here"])
def test_a_long_message_fits_discord_and_keeps_its_links(webhook, character):
    post(webhook.url, f"{character * 1999}\nRun: http://127.0.0.1:3000/runs/a", 20)
    text = webhook.payloads[0]["text"]
    assert 1990 < len(text.encode("utf-16-le")) / 2 <= 2000
    assert text.endswith("…\nRun: http://127.0.0.1:3000/runs/a")
    assert "&" not in html.unescape(text)
    assert "@here" not in text


@pytest.mark.parametrize("ending", ["", "/slack"])
def test_a_discord_address_gets_the_ending_for_slacks_format(monkeypatch, ending):
    monkeypatch.setenv(URL_VARIABLE, f"https://discord.com/api/webhooks/1/a-b{ending}?thread_id=2")
    assert webhook_url() == "https://discord.com/api/webhooks/1/a-b/slack?thread_id=2"


@pytest.mark.slow
def test_series_that_step_in_one_run_are_one_alert_and_a_later_step_is_another(home, webhook):
    for night, factor in enumerate([*[1] * 6, *[2] * 4, *[5] * 4, *[1] * 3]):
        many = [timing(f"custom.case_{number}", factor) for number in range(30)]
        with History(home) as history:
            record(history, run_of(night), {"custom_many": many})
        tick(home, night + 0.1)
    assert webhook.titles == [
        f"Regression {word}: custom.case_0 wall_time and 29 more"
        for word in ("opened", "opened", "closed")
    ]
    assert "slower, +100% (1 s to 2 s)" in webhook.payloads[0]["text"]
    assert "+150% (2 s to 5 s)" in webhook.payloads[1]["text"]


def test_a_regression_waits_for_its_run_and_is_announced_once_with_its_cause(home, webhook):
    record_values(home, REGRESSED)
    arguments = (webhook.url, home, Rules(), AlertsSettings(), ReportSettings())
    assert send_alerts(*arguments, running={"night-23"}, now=time_of(23)).sent == 0
    record_finding(home, 20)
    tick(home, 24)
    tick(home, 24)
    assert webhook.titles == [OPENED]
    assert "(Sort twice)" in webhook.payloads[0]["text"]


def test_a_cause_that_is_found_later_is_announced_and_closes_nothing(home, webhook):
    record_values(home, REGRESSED)
    tick(home, 24)
    record_finding(home, 20)
    tick(home, 24)
    assert webhook.titles == [OPENED, OPENED]


def test_what_an_earlier_release_announced_is_not_announced_again(home, webhook):
    record_values(home, REGRESSED)
    tick(home, 24)
    ledger = json.loads((home / "alerts.json").read_text())
    del ledger["causes"]
    (home / "alerts.json").write_text(json.dumps(ledger))
    tick(home, 24)
    assert webhook.titles == [OPENED]


@pytest.mark.parametrize("url", ["hooks/secret", "file:///secret", "http://127.0.0.1:secret/"])
def test_a_malformed_address_is_refused_and_not_repeated(monkeypatch, url):
    monkeypatch.setenv(URL_VARIABLE, url)
    with pytest.raises(InputError, match=URL_VARIABLE) as raised:
        webhook_url()
    assert "secret" not in str(raised.value)


def test_a_ledger_of_version_1_still_opens(home, webhook):
    shutil.copy(VERSION_1, home / "alerts.json")
    tick(home, 0, silence_hours=0)
    assert kinds(webhook) == ["Nightly run failed", "Regression opened", "Regression closed"]


def test_a_newer_ledger_is_refused_untouched(home, webhook):
    (home / "alerts.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="newer Nightbench"):
        tick(home, 0)
    assert (home / "alerts.json").read_text() == '{"format_version": 2}'


@settings(max_examples=40)
@given(st.data())
def test_a_damaged_ledger_gets_a_clear_error(home, data):
    content = json.loads(VERSION_1.read_text())
    content[data.draw(st.sampled_from(sorted(content)))] = data.draw(
        st.sampled_from([[[]], {"a": 1}, {"a": [1]}])
    )
    text = json.dumps(content)
    (home / "alerts.json").write_text(text[: data.draw(st.none() | st.integers(0, len(text)))])
    with pytest.raises(InputError, match=r"alerts\.json"), open_ledger(home, time_of(0)):
        pass
