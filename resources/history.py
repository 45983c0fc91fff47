"""The history of results."""

import uuid
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import dagster as dg

from dagster_nightbench.resources.order import Context
from dagster_nightbench.resources.section import Resource
from nightbench.history.provenance import describe_run
from nightbench.history.records import Entry, Run
from nightbench.history.review.acceptance import accept_trailers
from nightbench.history.rules import Rules, rules_of
from nightbench.history.store.history import History
from nightbench.model import OWN_WORKLOAD, Series
from nightbench.runs import GATE_JOB, NIGHTLY_JOB
from nightbench.settings.loading import Settings, keep_out_of_git
from nightbench.settings.tables import HistorySettings, MetricSettings

if TYPE_CHECKING:
    from nightbench.compare.ci_gate import SavedGate

HISTORY_ASSET = "benchmark_history"
TIMED_TAG = "nightbench/timed"
_COMMIT_TAG = "nightbench/commit"


class MetricConfig(dg.Config, MetricSettings):
    """One ``[metrics]`` table."""

    better: str | None = None  # type: ignore[assignment]  # Dagster has no optional Literal.
    """higher or lower."""


class HistoryResource(Resource, HistorySettings):
    """The SQLite history under the home folder."""

    home: str
    checkout: str
    """The team's project, whose commit and branch are recorded."""
    declared_thresholds: dict[str, float] = {}
    """The thresholds of the team's own benchmarks, by name."""
    metrics: dict[str, MetricConfig] = {}
    """The ``[metrics]`` tables, by pattern."""
    remeasure: bool = False
    """Whether a built-in workload that seems worse is measured again in the same night."""
    ref: str | None = None
    """What the nightly job fetches and measures, in place of the checkout as it stands."""

    @classmethod
    def of(cls, settings: Settings, home: Path, **fields: Any) -> Self:
        given: dict[str, Any] = {
            "home": str(home),
            "checkout": str(settings.folder),
            "ref": settings.schedule.ref,
            "declared_thresholds": rules_of(settings).declared,
            "metrics": {
                pattern: MetricConfig(**table.model_dump())
                for pattern, table in settings.metrics.items()
            },
        }
        return cls(**settings.history.model_dump() | given | fields)

    def settings(self) -> HistorySettings:
        return self.plain(HistorySettings)

    def rules(self) -> Rules:
        metrics = {
            pattern: MetricSettings.model_validate(dict(table))
            for pattern, table in self.metrics.items()
        }
        return Rules(self.settings(), dict(self.declared_thresholds), metrics)

    def open(self) -> History:
        home = Path(self.home)
        if not (home / ".gitignore").exists():
            keep_out_of_git(home)
        return History(home)

    def current_run(self, context: Context) -> Run:
        """The history's record of this Dagster run, which is made on first use."""
        with self.open() as history:
            if not history.has("run", context.run.run_id):
                run = self._describe(context, history.last_baseline_run())
                history.save_run(run)
                if run.commit:
                    context.instance.add_run_tags(run.id, {_COMMIT_TAG: run.commit[:10]})
            stored: Run = history.find("run", context.run.run_id)
        return stored

    def _describe(self, context: Context, previous: Run | None) -> Run:
        tags = {key: tag for key, tag in context.run.tags.items() if key[:1] != "."}
        settings, checkout = self.settings(), Path(self.checkout)
        describe = partial(describe_run, context.run.run_id, context.job_name)
        if not self.ref or context.job_name != NIGHTLY_JOB:
            return describe(tags, settings, checkout, previous)
        from nightbench.compare.night.ref import follow  # Slow to import.

        followed = follow(self.ref, checkout)
        branch = settings.branch or followed.branch
        branches = {"branch": branch, "baseline_branch": settings.baseline_branch or branch}
        settings, tags = settings.model_copy(update=branches), tags | followed.tags
        if followed.commit:
            return describe(tags, settings, checkout, previous, followed.commit)
        run = describe(tags, settings, checkout)
        return run.model_copy(update={"commit": None, "commit_time": None})

    def blank_entry(self, context: Context, spec: dg.AssetSpec) -> Entry:
        return Entry(
            id=uuid.uuid4().hex,
            run_id=context.run.run_id,
            time=datetime.now(UTC),
            name=spec.key.path[-1],
            title=spec.metadata.get("benchmark"),
            workload=spec.group_name or "default",
            timed=TIMED_TAG in spec.tags,
        )

    def record(self, context: Context, entry: Entry, is_last: bool) -> None:
        run = self.current_run(context)
        with self.open() as history, history.transaction():
            history.record(run, entry.model_copy(update={"time": datetime.now(UTC)}))
            accept_trailers(history, run, entry, self.rules())
            if is_last:
                history.conclude(run)

    def suspects(self, context: Context) -> list[Series]:
        """Return the series that the running asset must measure again, since they seem worse.

        That is so in the gate, unless it has compared them with a base, and for a built-in
        workload at night.
        """
        spec = context.assets_def.get_asset_spec(context.asset_key)
        is_own = spec.group_name == OWN_WORKLOAD
        if context.job_name != GATE_JOB and (
            is_own or not self.remeasure or not self.current_run(context).feeds_baseline
        ):
            return []
        from nightbench.compare.limits import suspects  # It loads numpy.

        if is_own and self.saved_gate(context):
            return []
        with self.open() as history:
            return suspects(history, context.run.run_id, self.rules(), spec.key.path[-1])

    def saved_gate(self, context: Context) -> "SavedGate | None":
        """Return this run's comparison with its base, if that covers the running asset."""
        if context.job_name != GATE_JOB:
            return None
        from nightbench.compare.ci_gate import SavedGate  # It loads numpy.

        saved = SavedGate.of_run(Path(self.home), context.run.run_id)
        return saved if saved and context.asset_key.path[-1] in saved.assets else None
