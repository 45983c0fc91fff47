"""The work of the assets that plan, merge and summarize trials."""

from itertools import islice
from pathlib import Path
from typing import Any

from nightbench.figures import Cell, Table
from nightbench.formats.messages import count
from nightbench.formats.tables import write_csv
from nightbench.model import Measurement
from nightbench.steps import Check, Outcome, Source, Step
from nightbench.trials.design import Choice
from nightbench.trials.figures import summary_charts, summary_table, write_summary_csv
from nightbench.trials.files import read_trial_file
from nightbench.trials.files.schema import is_team_experiment
from nightbench.trials.plan import Plan, load_design, read_plan, write_plan
from nightbench.trials.settings import TrialsSettings
from nightbench.trials.shard.files import Shard
from nightbench.trials.summary import CellSummary, Estimate, describe_failures, summarize

_PLAN = "plan.json"
_SAMPLE_EXPERIMENT, _SAMPLE_N_MAX = "k_sparse", 12
_PREVIEW_ROWS = 10
_TABLE_ROWS = 60
_RECORDED_ESTIMATES = 100


def plan_trials(step: Step, settings: TrialsSettings) -> Outcome:
    sample = settings.experiment is None
    choice = Choice(
        experiment=settings.experiment or _SAMPLE_EXPERIMENT,
        folders=list(dict.fromkeys([settings.folder, str(Path.cwd())])),
        n_min=settings.n_min,
        n_max=settings.n_max or (_SAMPLE_N_MAX if sample else None),
        trials=settings.trials,
        seed=settings.seed,
    )
    design = load_design(choice)
    plan = Plan.of(choice, design, settings.shards)
    write_plan(step.output / _PLAN, plan)
    columns = ["place", "shard", "seed", *design.cell(0)]

    def spec(place: int) -> list[Cell]:
        seed = str(design.seed(place))  # A number would be shown with thousands separators.
        return [place, place % plan.shards + 1, seed, *design.cell(place).values()]

    write_csv(step.output / "specs.csv", columns, map(spec, range(plan.total)))
    preview = [spec(place) for place in range(min(plan.total, _PREVIEW_ROWS))]
    return Outcome(
        source=Source(input_hash=plan.specs_hash, sample=sample),
        numbers={"trials": plan.total, "cells": design.cells, "shards": plan.shards},
        facts={"experiment": plan.name},
        tables=[Table(title="First specs", columns=columns, rows=preview)],
    )


def merge_trials(step: Step) -> Outcome:
    from nightbench.trials.merge.merging import merge_shard_files

    plan = plan_of(step)
    paths = [Shard(plan, step.inputs["trial_shards"], index).path for index in range(plan.shards)]
    merged = merge_shard_files(paths, step.output / plan.file_name)
    file = read_trial_file(merged.path)
    places, _ = file.places_and_failures()
    in_order = places.tolist() == list(range(plan.total))
    preview = [
        [trial.place, str(trial.seed), trial.phi_description, trial.error or trial.outcome]
        for trial in islice(file.trials(), _PREVIEW_ROWS)
    ]
    columns = ["place", "seed", "description", "outcome"]
    return Outcome(
        numbers={
            "trials": merged.trials,
            "shards": merged.shards,
            "failed_trials": merged.failed,
            "bytes": len(file.content),
        },
        facts={"experiment": plan.name, "file": plan.file_name},
        tables=[Table(title="First trials", columns=columns, rows=preview)],
        checks=[
            Check(
                name="every_trial_once",
                passed=in_order,
                detail=f"It holds {len(set(places)):,} of {count(plan.total, 'planned trial')}.",
            )
        ],
    )


def summarize_trials(step: Step) -> Outcome:
    path = step.inputs["merged_trials"] / plan_of(step).file_name
    summary = summarize(read_trial_file(path))
    write_summary_csv(step.output / "summary.csv", summary)
    overall, warnings = summary.overall, []
    detail = f"{count(overall.trials, 'trial')} gave a result, and none raised."
    if overall.failed:
        detail = describe_failures(path, overall.failed, overall.trials)
        warnings.append(detail)
    facts = {"experiment": summary.experiment}
    if len(summary.cells) > _TABLE_ROWS:
        facts["table"] = f"The first {_TABLE_ROWS} cells; summary.csv has all."
    return Outcome(
        numbers={
            "trials": overall.trials,
            "cells": len(summary.cells),
            "failed_trials": overall.failed,
            **{f"mean_{name}": each.value for name, each in overall.estimates.items()},
        },
        facts=facts,
        tables=[summary_table(summary, _TABLE_ROWS)],
        charts=list(summary_charts(summary).values()),
        checks=[
            Check(name="trials_gave_results", passed=overall.failed < overall.trials, detail=detail)
        ],
        measurements=[
            _quality(summary.experiment, name, each, overall)
            for name, each in islice(overall.estimates.items(), _RECORDED_ESTIMATES)
        ],
        warnings=warnings,
    )


def _quality(experiment: str, name: str, estimate: Estimate, overall: CellSummary) -> Measurement:
    direction: dict[str, Any] = {}
    if not is_team_experiment(experiment):  # In the soundness experiments, the prover cheats.
        direction["lower_is_better"] = experiment.startswith("soundness")
    return Measurement(
        benchmark="trials.estimates",
        metric=name,
        unit="",
        samples=[estimate.value],
        parameters={"experiment": experiment},
        warning=f"{count(overall.failed, 'trial')} raised." if overall.failed else None,
        **direction,
    )


def plan_of(step: Step) -> Plan:
    return read_plan(step.inputs["trial_specs"] / _PLAN)[0]
