"""The assets' folders, and the IO manager that gives their tables to a team's own assets."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg

from dagster_nightbench.resources.history import HISTORY_ASSET, HistoryResource
from dagster_nightbench.resources.section import Resource
from nightbench.errors import InputError
from nightbench.history.records import series_of
from nightbench.model import Series
from nightbench.settings.tables import ArtifactsSettings
from nightbench.steps import ArtifactStore

if TYPE_CHECKING:
    import pandas as pd

IO_MANAGER = "nightbench_io_manager"
TABLE_KEY = "table_file"
"""The key, in an asset's definition metadata, of the pattern that its table's file matches."""


class ArtifactsResource(Resource, ArtifactsSettings):
    """One folder for each asset and run, under the home folder."""

    home: str

    def store(self) -> ArtifactStore:
        return ArtifactStore(Path(self.home) / "artifacts")


class TablesIOManager(dg.IOManager):
    """Loads an asset as a pandas DataFrame or, for an input annotated ``Path``, as its folder."""

    def __init__(self, store: ArtifactStore, history: HistoryResource) -> None:
        self._store, self._history = store, history

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        """Do nothing, since a step has already renamed its folder into place."""

    def load_input(self, context: dg.InputContext) -> "Path | pd.DataFrame":
        name, upstream = context.asset_key.path[-1], context.upstream_output
        wants_path = context.dagster_type.typing_type is Path
        if name == HISTORY_ASSET:
            with self._history.open() as store:
                return store.path if wants_path else self._every_value()
        run_id = context.step_context.run_id if context.has_input_name else ""
        folder = self._store.find(name, run_id)
        if wants_path:
            return folder
        if upstream and (pattern := upstream.definition_metadata.get(TABLE_KEY)):
            return _read_table(folder, pattern)
        table = self._measurements(name, self._store.run_of(folder))
        if table.empty:
            raise InputError(
                f"the asset {name} has files, and no table",
                path=folder,
                remedy="Annotate the input as pathlib.Path to get its folder.",
            )
        return table

    def _measurements(self, asset: str, run_id: str) -> "pd.DataFrame":
        """Return one row for each series that an asset measured in a run."""
        with self._history.open() as store:
            run = store.find("run", run_id)
            latest = [entry for entry in store.entries(run_id) if entry.name == asset][-1:]
        return _frame(
            [
                _row(series_of(found, entry, run), found.value) | {"samples": found.samples}
                for entry in latest
                for found in entry.outcome.measurements
            ]
        )

    def _every_value(self) -> "pd.DataFrame":
        """Return one row for each value that the history's review counts."""
        from nightbench.history.review.assessment import assess  # It loads numpy.

        with self._history.open() as store:
            review = assess(store, self._history.rules())
        runs = {
            run.id: {"run_id": run.id, **run.model_dump(include={"time", "commit", "branch"})}
            for run in review.runs.values()
        }
        return _frame(
            [
                _row(found.series, value) | runs[run_id]
                for found in review.assessments
                for run_id, value in zip(found.points.run_ids, found.points.values, strict=True)
            ]
        )


@dg.io_manager(required_resource_keys={"nightbench"})
def tables_io_manager(context: dg.InitResourceContext) -> TablesIOManager:
    """Gives Nightbench's tables to other assets as DataFrames, and its folders as paths."""
    nightbench = context.resources.nightbench
    return TablesIOManager(nightbench.artifacts.store(), nightbench.history)


def _row(series: Series, value: float) -> dict[str, Any]:
    named = series.model_dump(include={"metric", "unit", "parameters", "testbed"})
    return {"benchmark": series.name, **named, "value": value, "series_id": series.id}


def _frame(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd  # Only a team that asks for a table needs it.

    return pd.DataFrame(rows)


def _read_table(folder: Path, pattern: str) -> "pd.DataFrame":
    import pandas as pd

    files = sorted(folder.glob(pattern))
    if len(files) != 1:
        raise InputError(
            f"{len(files)} files match the table {pattern}",
            path=folder,
            remedy="Name one file as the table of the step.",
        )
    (file,) = files
    if file.suffix == ".csv":
        return pd.read_csv(file, keep_default_na=False, na_values=[""])
    if file.suffix == ".jsonl":
        return pd.read_json(file, lines=True, dtype=False, convert_dates=False, precise_float=True)
    return pd.read_parquet(file)
