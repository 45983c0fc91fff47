"""The jobs that accept, mute and exclude, and the sensor that shows decisions in the checks."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field

from dagster_nightbench.assets.checks import report_checks
from dagster_nightbench.resources.nightbench import Nightbench, NightbenchResource
from nightbench.cli.history.options import parse_time
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.history.records import Decision
from nightbench.history.review.acceptance import acceptances
from nightbench.history.review.decisions import exclusions, mutes, undoings
from nightbench.history.trailers import is_reason
from nightbench.redaction import redact

if TYPE_CHECKING:
    from nightbench.history.review.assessment import Review

_SERIES = "NAME or NAME:METRIC, where * is any text."


class DecisionConfig(dg.Config):
    reason: str = Field("", description="Why. It is kept with the decision.")
    undo: bool = Field(False, description="Take the decision back.")

    def decisions(self, review: "Review") -> list[Decision]:
        raise NotImplementedError


class AcceptConfig(DecisionConfig):
    series: list[str] = Field([], description=f"{_SERIES} Default: all with a regression.")

    def decisions(self, review: "Review") -> list[Decision]:
        if self.undo:
            return undoings(review, "accept", _required(self.series, "series"))
        if accepted := acceptances(review, self.series, None, self.reason):
            return accepted
        raise InputError(
            "there is nothing to accept: no such series is worse than its baseline",
            remedy="To allow a value past at_least or at_most, change that setting.",
        )


class MuteConfig(DecisionConfig):
    series: list[str] = Field([], description=_SERIES)
    until: str = Field("", description="When the mute ends, in UTC, such as '2027-03-31'.")

    def decisions(self, review: "Review") -> list[Decision]:
        series = _required(self.series, "series")
        if self.undo:
            return undoings(review, "mute", series)
        until = parse_time(_required(self.until, "until"), "until:")
        return mutes(review, series, until, self.reason)


class ExcludeConfig(DecisionConfig):
    run: str = Field("", description="The run's id as Dagster shows it, a commit, or latest.")
    series: list[str] = Field([], description=f"Only this part of the run: {_SERIES}")

    def decisions(self, review: "Review") -> list[Decision]:
        run = _required(self.run, "run")
        if self.undo and self.series:
            remedy = "Give the decision's id as the run."
            raise InputError("undo takes no series", remedy=remedy)
        if self.undo:
            return undoings(review, "exclude", [run])
        return exclusions(review, run, self.series, self.reason)


def build_decision_jobs(checked: Collection[dg.AssetKey]) -> list[dg.JobDefinition]:
    def build(name: str, config_class: Any, description: str) -> dg.JobDefinition:
        @dg.op(name=f"nightbench_{name}", description=description)
        def decide(
            context: dg.OpExecutionContext, config: config_class, nightbench: Nightbench
        ) -> None:
            try:
                _decide(context, config, nightbench)
            except NightbenchError as error:
                raise dg.Failure(redact(describe(error))) from None
            report_checks(context.instance, nightbench, checked)
            nightbench.refresh_report(context.log)

        # The config has the command's own word: ops.accept, ops.mute or ops.exclude.
        @dg.job(name=name, description=description)
        def job() -> None:
            decide.alias(name.partition("_")[0])()

        return job

    return [
        build("accept_regression", AcceptConfig, "Makes a worse level the new baseline."),
        build("mute_series", MuteConfig, "Silences a series until a date."),
        build("exclude_run", ExcludeConfig, "Keeps a bad run out of baselines and regressions."),
    ]


def _decide(
    context: dg.OpExecutionContext, config: DecisionConfig, nightbench: NightbenchResource
) -> None:
    from nightbench.history.review.assessment import assess  # It loads numpy.

    if not (config.undo or is_reason(config.reason)):
        raise InputError("a decision needs a reason", remedy="Say why in the config's `reason`.")
    with nightbench.history.open() as history:
        review = assess(history, nightbench.history.rules())
        decisions = config.decisions(review)
        with history.transaction():
            for decision in decisions:
                history.merge(decision)
    labels = {found.series.id: found.series.label for found in review.assessments}
    for decision in decisions:
        subject = labels.get(decision.series_id or "", f"the run {decision.run_id}")
        state = "undone" if decision.undone else "made"
        context.log.info(f"The decision {decision.id[:8]} to {decision.kind} {subject} is {state}.")


def _required(value: Any, field: str) -> Any:
    if not value:
        raise InputError(f"`{field}` is empty", remedy="Fill it in in the Launchpad.")
    return value


def build_decisions_sensor(checked: Collection[dg.AssetKey]) -> dg.SensorDefinition:
    @dg.sensor(minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING)
    def benchmark_decisions(
        context: dg.SensorEvaluationContext, nightbench: Nightbench
    ) -> dg.SensorResult:
        """Updates the checks after a decision or an investigation on the command line, and when
        a mute ends. It starts no run."""
        known_change, _, known_mutes = (context.cursor or "0").partition(" ")
        with nightbench.history.open() as history:
            last_change, now = history.last_change(), datetime.now(UTC)
            kinds = {change.kind for change in history.changes(int(known_change))}
            ends = [found.until for found in history.decisions() if found.kind == "mute"]
        ended_mutes = str(sum(end <= now for end in ends if end))
        updated = 0
        if kinds & {"decision", "finding"} or ended_mutes != (known_mutes or "0"):
            updated = report_checks(context.instance, nightbench, checked)
        return dg.SensorResult(
            skip_reason=f"Checks updated: {updated}.", cursor=f"{last_change} {ended_mutes}"
        )

    return benchmark_decisions
