"""Runs a workload's step for an asset: its folders, its process, its record and its metadata."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dagster as dg
from pydantic import PrivateAttr

from dagster_nightbench.resources.history import HISTORY_ASSET, HistoryResource, planned_steps
from dagster_nightbench.resources.mongo import MongoResource
from dagster_nightbench.resources.section import Resource
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.figures import Chart
from nightbench.formats import markdown
from nightbench.history.records import Entry, Run
from nightbench.history.store.masking import Scrubber
from nightbench.redaction import redact
from nightbench.render.charts.images import svg_address
from nightbench.runs import announce
from nightbench.runtime.worker import KeptWorker, run_in_child
from nightbench.settings.tables import ArtifactsSettings, ReportSettings
from nightbench.steps import ArtifactStore, Outcome, Step

Metadata = dict[str, dg.MarkdownMetadataValue | int | float | str]


def outcome_metadata(outcome: Outcome) -> Metadata:
    metadata: Metadata = {name: _rounded(number) for name, number in outcome.numbers.items()}
    metadata |= outcome.facts
    if outcome.source:
        metadata["data"] = "generated sample data" if outcome.source.sample else "real data"
    if outcome.warnings:
        metadata["warnings"] = " ".join(outcome.warnings)
    for table in outcome.tables:
        metadata[table.title] = dg.MetadataValue.md(markdown.table(table.columns, table.rows))
    for chart in outcome.charts:
        metadata[f"{chart.title} (chart)"] = dg.MetadataValue.md(_image(chart))
    return metadata


def _rounded(number: float) -> float:
    """Round to six digits, since Dagster shows them all. The history keeps the exact value."""
    return float(f"{number:.6g}") if isinstance(number, float) and abs(number) < 1e6 else number


def _image(chart: Chart) -> str:
    return f"![{markdown.escape(chart.title)}]({svg_address(chart)})"


class ArtifactsResource(Resource, ArtifactsSettings):
    """One folder for each asset and run, under the home folder."""

    home: str

    def store(self) -> ArtifactStore:
        return ArtifactStore(Path(self.home) / "artifacts")


Work = Callable[[Step], Outcome]
AssetEvents = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


class StepsResource(Resource):
    """Runs the work of an asset, and records what it gave."""

    artifacts: ArtifactsResource
    history: HistoryResource
    mongo: MongoResource
    report: dg.ResourceDependency[Resource]
    _kept_worker: KeptWorker = PrivateAttr(default_factory=KeptWorker)

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        self._kept_worker.close()

    def run(
        self,
        context: dg.AssetExecutionContext,
        work: Work,
        *,
        grace_s: float = 20.0,
        fresh_process: bool = True,
    ) -> AssetEvents:
        """Call ``work``: a module's function, or a ``functools.partial`` of one.

        When the run is cancelled, the work gets a KeyboardInterrupt and ``grace_s`` seconds.
        Work that only starts other processes needs no ``fresh_process``, and shares one.
        In the gate, work that seems to have become slower is called a second time.
        """
        started = time.monotonic()
        _announce(context, logging.INFO, "started")  # Dagster logs a start and an end itself.
        call = run_in_child if fresh_process else self._kept_worker.call
        in_worker = partial(call, on_log=partial(_log, context), grace_s=grace_s)
        produce = partial(self._produce, context, lambda step: in_worker(partial(work, step)))
        outcome, folder = self._recorded(context, produce, repeat=False)
        if suspects := self.history.suspects(context):
            names = ", ".join(dict.fromkeys(series.name for series in suspects))
            _log(context, logging.INFO, f"{names} may be slower: measuring again")
            outcome, folder = self._recorded(context, produce, repeat=True)
        outcome = Scrubber()(outcome)
        for warning in outcome.warnings:
            _log(context, logging.WARNING, warning)
        _announce(context, logging.INFO, f"finished in {time.monotonic() - started:.1f} s")
        yield dg.MaterializeResult(
            metadata={**outcome_metadata(outcome), "folder": dg.MetadataValue.path(folder)},
            data_version=_data_version(outcome),
            check_results=[
                dg.AssetCheckResult(
                    check_name=check.name, passed=check.passed, description=check.detail
                )
                for check in outcome.checks
            ],
        )

    def _recorded(
        self,
        context: dg.AssetExecutionContext,
        produce: Callable[[], tuple[Outcome, Path]],
        repeat: bool,
    ) -> tuple[Outcome, Path]:
        run = self.history.current_run(context)
        spec = context.assets_def.get_asset_spec(context.asset_key)
        entry = self.history.blank_entry(context, spec).model_copy(update={"repeat": repeat})
        if entry.timed:
            self._share(context, starting=(run, entry))
        try:
            outcome, folder = produce()
            entry = entry.model_copy(update={"outcome": outcome})
        except Exception as error:
            message, bad_input = redact(describe(error)), isinstance(error, InputError)
            entry = entry.model_copy(update={"error": message, "bad_input": bad_input})
            announce(run.id, entry.name, logging.ERROR, message)
        # Without benchmark_history any step may be the last, and nothing else writes the report.
        is_last = HISTORY_ASSET not in planned_steps(context)
        self.history.record(context, entry, is_last)
        if is_last:
            self._refresh_report(context)
        self._share(context)
        if entry.error is not None:
            # Raised out here, since the original's traceback could show a secret.
            raise dg.Failure(entry.error)
        return outcome, folder

    def _refresh_report(self, context: dg.AssetExecutionContext) -> None:
        from nightbench.render.report.page import refresh_report  # numpy is slow to import.

        try:
            refresh_report(
                Path(self.history.home), self.history.rules(), self.report.plain(ReportSettings)
            )
        except (NightbenchError, OSError) as error:
            context.log.warning(f"The report was not brought up to date: {redact(describe(error))}")

    def _share(
        self, context: dg.AssetExecutionContext, starting: tuple[Run, Entry] | None = None
    ) -> None:
        """Push to MongoDB. A failure is only logged here, and the asset mongo_export reports it."""
        try:
            if shared := self.mongo.shared_copy():
                if starting:
                    shared.announce_start(*starting)
                shared.push_recent()
        except (NightbenchError, OSError) as error:
            context.log.warning(redact(describe(error)))

    def _produce(self, context: dg.AssetExecutionContext, work: Work) -> tuple[Outcome, Path]:
        asset, run_id = context.asset_key.to_user_string(), context.run.run_id
        upstream = sorted(key.to_user_string() for key in context.assets_def.dependency_keys)
        store = self.artifacts.store()
        with store.begin(asset, run_id, upstream) as step:
            outcome = work(step)
            outcome = outcome.model_copy(update={"source": outcome.source or step.source})
            return outcome, store.publish(asset, run_id, step, outcome.source)


def _data_version(outcome: Outcome) -> dg.DataVersion | None:
    """Return the input's hash, so that Dagster marks only assets with new data as changed."""
    input_hash = outcome.source and outcome.source.input_hash
    return dg.DataVersion(input_hash) if input_hash else None


def _log(context: dg.AssetExecutionContext, level: int, message: str) -> None:
    message = redact(message)
    context.log.log(level, message)
    _announce(context, level, message)


def _announce(context: dg.AssetExecutionContext, level: int, message: str) -> None:
    announce(context.run.run_id, context.asset_key.to_user_string(), level, message)
