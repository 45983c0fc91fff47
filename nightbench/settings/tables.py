"""The platform's small tables in the settings file, such as ``[gate]`` and ``[history]``."""

import math
import re
from datetime import time
from typing import Literal, Self
from urllib.parse import quote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, field_validator, model_validator

from nightbench.formats.messages import suggest
from nightbench.settings.section import Section


class GateSettings(Section):
    benchmarks: list[str] = []
    """Workloads, assets or your own benchmarks. Default: your own, or without any, everything."""
    base: str | None = None
    """What a change is compared with. Default: the pull request's target or the baseline branch."""
    inconclusive: Literal["pass", "fail"] = "fail"
    """What happens when a slowdown was neither shown nor ruled out."""
    accept: Literal["any", "label"] = "any"
    """With "label", only the pull request's label nightbench-accept accepts a slowdown."""


BASELINE_RUNS = 5


class HistorySettings(Section):
    testbed: str | None = None
    """A name for this hardware. Without one, its fingerprint is used."""
    branch: str | None = None
    """The branch under test. Without one, the CI's variables or git tell."""
    baseline_branch: str | None = None
    """Only runs of this branch feed baselines. Without one, those of main or master do."""
    threshold: float = Field(0.05, ge=0, allow_inf_nan=False)
    """The least change for the worse that counts as a regression, as a fraction."""
    thresholds: dict[str, float] = {}
    """Thresholds by NAME or NAME:METRIC, where * is any text. The most specific wins."""
    baseline_runs: int = Field(BASELINE_RUNS, ge=3, le=60)
    """How many runs make a baseline."""
    require_baseline: bool = False
    """Whether a series with no baseline yet fails the checks and the gate."""

    @field_validator("thresholds")
    @classmethod
    def _check_thresholds(cls, thresholds: dict[str, float]) -> dict[str, float]:
        for pattern, threshold in thresholds.items():
            if not 0 <= threshold < math.inf:
                raise ValueError(f"the threshold of {pattern} must be a fraction, such as 0.1")
        return thresholds


class MetricSettings(Section):
    better: Literal["higher", "lower"] | None = None
    """Which way is better. Without one, the result says, or a well-known name or unit."""
    threshold: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The least change for the worse that counts as a regression, as a fraction."""
    at_least: float | None = Field(None, allow_inf_nan=False)
    """A value below this is a regression at once, with or without a baseline."""
    at_most: float | None = Field(None, allow_inf_nan=False)
    """A value above this is a regression at once, with or without a baseline."""

    @model_validator(mode="after")
    def _leave_room(self) -> Self:
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("at_least is above at_most, so no value could pass")
        return self


class InvestigateSettings(Section):
    enabled: bool = True
    """Whether a run looks for the commit, library or machine that made something slower."""
    budget_minutes: float = Field(60.0, gt=0, allow_inf_nan=False)
    """No further measurement starts after this. The next run goes on from there."""


URI_VARIABLE = "NIGHTBENCH_MONGO_URI"


class MongoSettings(Section):
    enabled: bool | None = None
    """False switches export off. Otherwise it is on when NIGHTBENCH_MONGO_URI is set."""
    database: str | None = None
    """Without one, the connection string's database is used, else nightbench."""
    collection: str | None = None
    """What dashboards read. Without one, the connection string's is used, else results."""
    timeout_s: float = Field(3.0, gt=0, le=600)
    """How long a run waits for the server before it leaves its documents in the outbox."""
    metadata: dict[str, str] = {}
    """Fields added to every document that dashboards read."""
    import_uploads: bool = False
    """Whether `history pull` and every run bring what DBExporter uploaded into the history."""
    upload_parameters: list[str] = ["batchsize", "concurr"]
    """The fields of an upload that tell one series from another, besides its model_name."""

    @field_validator("database", "collection")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and (not name or "$" in name or "://" in name):
            raise ValueError(f"write a plain name; the connection string goes in {URI_VARIABLE}")
        return name


# No user name or password: the address is printed in every report and alert.
_WEB_ADDRESS = re.compile(r"https?://[^\s/@?#<>|]+(/[^\s?#<>|]*)?", re.IGNORECASE)


class ReportSettings(Section):
    """The report's links, and how far back its charts go."""

    dagster_url: str = "http://127.0.0.1:3000"
    """The Dagster UI, as readers reach it. Empty leaves out the links to runs."""
    url: str = ""
    """Where you publish the report, if you do. Without it, links lead to the UI's copy."""
    repository_url: str | None = None
    """The repository's web page, for links to commits. Unset, it is found from git's origin."""
    runs_shown: int | None = Field(None, ge=2)
    """If set, the charts open on this many of the latest runs, and not on the whole history."""

    @field_validator("dagster_url", "url", "repository_url")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        address = address and address.strip()
        if address and not _WEB_ADDRESS.fullmatch(address):
            raise ValueError('write an address with no password or query, as "https://host/path"')
        return address

    def run_url(self, dagster_run_id: str | None) -> str | None:
        if not (self.dagster_url and dagster_run_id):
            return None
        return f"{self.dagster_url.rstrip('/')}/runs/{quote(dagster_run_id, safe='')}"


class AlertsSettings(Section):
    """The webhook that hears of regressions and failures."""

    enabled: bool = True
    """Whether alerts are sent once NIGHTBENCH_WEBHOOK_URL holds a webhook's address."""
    silence_hours: float = Field(36.0, ge=0, le=87600)
    """Send an alert when no nightly run has finished for this long. 0 sends none."""
    timeout_s: float = Field(10.0, gt=0, le=20)
    """How long to wait for the webhook's answer before trying again later."""


class ScheduleSettings(Section):
    enabled: bool = True
    """Whether the schedule starts switched on. It fires only while a Dagster daemon runs."""
    time: str = "02:00"
    """When the nightly job starts, as HH:MM."""
    timezone: str = "UTC"
    """An IANA time zone, such as Europe/Berlin."""
    cron: str | None = None
    """A cron expression, used in place of the time."""
    workloads: list[str] | None = None
    """What the nightly job measures. Without it, every workload."""
    ref: str | None = None
    """A ref such as origin/main: the nightly job fetches it, and measures it in a copy."""

    @field_validator("ref")
    @classmethod
    def _check_ref(cls, ref: str | None) -> str | None:
        if ref is not None and not re.fullmatch(r"[^-\s:~^*?\[\\+][^\s:~^*?\[\\]*", ref):
            raise ValueError('name a branch, as "origin/main"')
        return ref

    @field_validator("time", mode="before")
    @classmethod
    def _check_time(cls, value: object) -> str:
        text = f"{value:%H:%M}" if isinstance(value, time) else str(value).strip()
        if not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d", text):
            raise ValueError('write the time on a 24-hour clock, as "02:30"')
        return text

    @field_validator("workloads")
    @classmethod
    def _check_workloads(cls, names: list[str] | None) -> list[str] | None:
        from nightbench.workloads.registry import known_workloads  # It imports this package.

        for name in names or []:
            if name not in known_workloads():
                advice = suggest(name, known_workloads()).rstrip(".")
                raise ValueError(f"there is no workload {name!r}. {advice}")
        return names

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError('use the IANA name of a time zone, as "Europe/Berlin"') from None
        return name

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, expression: str | None) -> str | None:
        if expression is not None and len(expression.split()) != 5:
            raise ValueError('write five fields, as "30 2 * * 1-5"')
        return expression

    @property
    def cron_expression(self) -> str:
        hour, minute = map(int, self.time.split(":"))
        return self.cron or f"{minute} {hour} * * *"


class ArtifactsSettings(Section):
    keep_days: float = Field(14.0, ge=0, le=36500)
    """How long a run's files are kept. Each asset's latest always stay, as does the history."""
