import pytest

from nightbench.history.rules import rules_of
from nightbench.render.alerts.sending import send_alerts
from nightbench.settings.loading import load_settings
from tests.report.conftest import browser, webhook
from tests.support.git import ScratchRepository
from tests.support.nights import COUNTED, CountingRunner, Team

__all__ = ["browser", "webhook"]


@pytest.fixture
def team(tmp_path, monkeypatch, home):
    """An empty repository, which is the current folder."""
    repository = ScratchRepository(tmp_path / "my project")
    monkeypatch.chdir(repository.root)
    return Team(repository, home)


@pytest.fixture
def counted(team):
    """A team whose benchmark reports the sum of the numbers in costs/, after its first night."""
    team.settings(COUNTED)
    team.runner = CountingRunner()
    team.cost("base", 100)
    team.night()
    return team


@pytest.fixture
def alerts(webhook, home):
    """Sends the alerts that are due, and returns their texts."""

    def alerts():
        settings, known = load_settings(), len(webhook.payloads)
        send_alerts(webhook.url, home, rules_of(settings), settings.alerts, settings.report)
        return [payload["text"] for payload in webhook.payloads[known:]]

    return alerts
