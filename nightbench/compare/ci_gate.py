"""The job ``ci_gate``: runs the gate, keeps its comparison, and adds the history's limits."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME
from nightbench.compare.acceptance import mute
from nightbench.compare.limits import check_limits
from nightbench.errors import InputError, NightbenchError, describe
from nightbench.formats.atomic import write_json
from nightbench.formats.json_files import read_versioned_json
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.model import Acceptance, Benchmark, Commit, Comparison, Measurement, Result, Series
from nightbench.redaction import redact
from nightbench.settings.loading import Settings
from nightbench.steps import Failure

FORMAT_VERSION = 2


class SavedGate(BaseModel, frozen=True):
    """``gate/verdict.json``: what the latest run of ``ci_gate`` measured beside its base."""

    format_version: int = FORMAT_VERSION
    run_id: str
    assets: list[str] = []
    """The assets that this covers. The others are held to the history's limits."""
    comparison: Comparison

    def save(self, home: Path) -> None:
        write_json(_path(home), self.model_dump(mode="json"))

    @classmethod
    def of_run(cls, home: Path, run_id: str) -> "SavedGate | None":
        if not _path(home).exists():
            return None
        stored = read_versioned_json(_path(home), FORMAT_VERSION)
        try:
            is_current = stored["format_version"] == FORMAT_VERSION
            saved = cls.model_validate(stored) if is_current else _from_version_1(stored)
        except (ValidationError, LookupError, TypeError):
            raise InputError(
                "this verdict is damaged", path=_path(home), remedy="Run the gate again."
            ) from None
        return saved if saved.run_id == run_id else None

    def measured(self, benchmark: Benchmark) -> tuple[list[Measurement], list[Failure]]:
        """Return what the head gave for a benchmark, so that it need not be measured again."""
        results = [
            result
            for result in self.comparison.results
            if f"{result.benchmark}.".startswith(f"{benchmark.name}.")
            and (benchmark.settings.suite_path or result.benchmark == benchmark.name)
        ]
        measurements = [
            Measurement(
                benchmark=result.series.name,
                samples=result.head,
                **result.series.model_dump(
                    include={"metric", "unit", "lower_is_better", "parameters"}
                ),
            )
            for result in results
            if result.head and result.series.metric not in (FIRST_CALL_TIME, MEAN_TIME)
        ]
        failures = [
            Failure(benchmark=result.series.name, message=result.message)
            for result in results
            if result.verdict == "failed" and not (result.head or result.accepted)
        ]
        return measurements, failures


def compare_with_base(settings: Settings, home: Path, run_id: str) -> SavedGate:
    """Run the gate on the team's own benchmarks that run on this machine, and save the result."""
    # Every report reads this module, and only the gate needs these, which are slow to import.
    from nightbench.compare.comparison import Options
    from nightbench.compare.gate import named_by_gate_setting, run_gate
    from nightbench.revisions.base import NoBaseError

    local = [
        benchmark for benchmark in named_by_gate_setting(settings) if not benchmark.settings.slurm
    ]
    on_slurm = {found.name for found in declared_benchmarks(settings) if found.settings.slurm}
    assets = [benchmark.asset_name for benchmark in local]
    comparison = Comparison(inconclusive_passes=settings.gate.inconclusive == "pass")
    options = Options(
        explain=True, benchmark_filter=lambda benchmark: benchmark.name not in on_slurm
    )
    try:
        if local:
            comparison = run_gate(settings, home, options)
    except NoBaseError as error:
        why = f"Your own benchmarks have no base, so the history judged them: {error}"
        assets, comparison = [], comparison.model_copy(update={"cautions": [redact(why)]})
    except (NightbenchError, OSError) as error:
        comparison = Comparison(results=[_gate_failure(redact(describe(error)))])
    saved = SavedGate(run_id=run_id, assets=assets, comparison=comparison)
    saved.save(home)
    return saved


def comparison_of_run(history: History, run_id: str, rules: Rules) -> Comparison:
    """Return all that a run of ``ci_gate`` found, with what was muted or accepted since."""
    home = history.path.parent
    saved = SavedGate.of_run(home, run_id) or SavedGate(run_id=run_id, comparison=Comparison())
    series = {stored.series.id: stored.series for stored in history.stored_series()}
    accepted = {
        (known.name, known.metric, repr(known.parameters)): decision.reason
        for decision in history.decisions()
        if (decision.kind, decision.run_id, decision.undone) == ("accept", run_id, None)
        if (known := series.get(decision.series_id or ""))
    }
    results = []
    for result in mute(saved.comparison.results, home):
        own = result.series
        reason = accepted.get((own.name, own.metric, repr(own.parameters)))
        if reason and result.verdict == "slower":
            result = result.model_copy(update={"accepted": Acceptance(own.name, reason, "")})
        results.append(result)
    results += check_limits(history, run_id, rules, left_out=saved.assets)
    without_base = {"base_name": "baseline", "head_name": "this run", "accept_with": "any"}
    fields = {} if saved.comparison.base else without_base
    return saved.comparison.model_copy(update={"results": results, **fields})


def _path(home: Path) -> Path:
    return home / "gate" / "verdict.json"


def _gate_failure(message: str) -> Result:
    name = "the comparison"
    return Result(benchmark=name, series=Series.named(name), verdict="failed", message=message)


def _from_version_1(stored: dict[str, Any]) -> SavedGate:
    """Version 1 kept only the results that were not cleared, as text, and one sentence."""
    results = [
        Result(
            benchmark=found["name"],
            series=Series.named(found["name"], found["parameters"]).model_copy(
                update={"metric": found["metric"]}
            ),
            verdict=found["verdict"],
            message=" ".join(filter(None, [found["size"], found["detail"]])),
        )
        for found in stored["results"]
    ]
    assets, headline = stored["compared"], stored["headline"]
    if assets and (not results or Comparison(results=results).verdict != stored["verdict"]):
        verdict = "no difference shown" if stored["verdict"] == "passed" else stored["verdict"]
        results.append(_gate_failure(headline).model_copy(update={"verdict": verdict}))
    base = Commit(stored["base"], "") if stored["base"] else None
    comparison = Comparison(base=base, results=results, inconclusive_passes=True)
    return SavedGate(run_id=stored["run_id"], assets=assets, comparison=comparison)
