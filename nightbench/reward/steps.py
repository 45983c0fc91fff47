"""The work of the reward workload's assets."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from nightbench.errors import NightbenchError
from nightbench.figures import Cell, Table
from nightbench.formats.atomic import write_json
from nightbench.formats.hashing import hash_paths, hash_value
from nightbench.formats.messages import count
from nightbench.model import Measurement, Parameters
from nightbench.progress import log_progress
from nightbench.reward import bench, figures
from nightbench.reward.databases import DatabaseFolder, find_databases
from nightbench.reward.files import artifacts, sample
from nightbench.reward.files.inputs import Record, read_records
from nightbench.reward.files.streaming import score_records
from nightbench.reward.options import Options
from nightbench.reward.rollouts import GOLD_ERROR, Rollout
from nightbench.reward.service import SQLite
from nightbench.reward.team_function import load_function
from nightbench.steps import Check, Failure, Outcome, Source, Step

_NIGHTLY_HEAVY_ROLLOUTS = 32
_NIGHTLY_GIVEN_ROLLOUTS = 10_000
_PREVIEW_ROWS = 10
_PREVIEW_CHARACTERS = 120
_SAMPLE_HASH = "reward-sample-1"
"""Not a hash of the files: their bytes change with SQLite's version, and their content does not."""


def list_databases(step: Step, sqlite: SQLite) -> Outcome:
    if sqlite.databases is None:
        sample.write_sample_databases(step.output / artifacts.SAMPLE_FOLDER)
    artifacts.write_databases(step.output, sqlite.databases or artifacts.SAMPLE_FOLDER)
    folder = artifacts.databases_folder(step.output)
    paths = find_databases(folder)
    # A database that cannot be read makes this gold fail.
    probe = "SELECT count(*) FROM sqlite_master"
    with sqlite.scorer(Options()) as scorer:
        scores = scorer.score(("", path, probe) for path in paths)
    unreadable = [score.message for score in scores if score.status == GOLD_ERROR]
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in paths}
    shown = islice(sizes.items(), figures.MAX_SHOWN_DATABASES)
    rows: list[list[Cell]] = [[name, round(size / 1024)] for name, size in shown]
    return Outcome(
        source=Source(input_hash=hash_paths(paths))
        if sqlite.databases
        else Source(input_hash=_SAMPLE_HASH, sample=True),
        numbers={"databases": len(paths), "bytes": sum(sizes.values())},
        tables=[Table(title="Databases", columns=["database", "KiB"], rows=rows)],
        checks=[
            Check(
                name="databases_open",
                passed=not unreadable,
                detail="; ".join(unreadable[:5]) or f"Opened {count(len(paths), 'database')}.",
            )
        ],
    )


def collect_rollouts(step: Step, sqlite: SQLite) -> Outcome:
    folder = artifacts.databases_folder(step.inputs["sql_databases"])
    is_sample = bool(step.source and step.source.sample)
    files = [sqlite.gold, sqlite.predictions, sqlite.rollouts]
    records: Iterable[Record]
    if any(files):
        origin, records = "given", read_records(*(Path(file) if file else None for file in files))
    elif is_sample:
        origin, records = "sample", read_records(*sample.write_sample_rollouts(step.output), None)
    else:
        origin = "heavy"
        records = [
            Record(prediction, str(Path(path).relative_to(folder)), gold)
            for prediction, path, gold in _heavy_rollouts(folder, sqlite)
        ]
    databases = sqlite.open_databases(folder)
    databases_hash = step.source.input_hash if step.source else None
    located = _located(records, databases)
    counts = artifacts.write_rollouts(step.output, located, origin, databases_hash)
    hashes = [
        databases_hash,
        hash_paths([step.output / artifacts.ROLLOUTS_FILE]),
    ]
    preview = [
        {name: text[:_PREVIEW_CHARACTERS] for name, text in record._asdict().items()}
        for record in islice(artifacts.stored_rollouts(step.output), _PREVIEW_ROWS)
    ]
    return Outcome(
        source=Source(input_hash=hash_value(hashes), sample=is_sample),
        numbers={"rollouts": counts.total(), "databases": len(counts)},
        facts={"origin": origin},
        tables=[Table.from_records("The first rollouts", preview)],
    )


def score_rollouts(step: Step, sqlite: SQLite) -> Outcome:
    is_heavy = artifacts.rollouts_origin(step.inputs["rollouts"]) == "heavy"
    options = _options(sqlite, is_heavy)
    with sqlite.scorer(options) as scorer:
        summary = score_records(
            ((record, {}) for record in artifacts.stored_rollouts(step.inputs["rollouts"])),
            _databases(step, sqlite),
            scorer,
            step.output / "scores.jsonl",
            log_progress("Scoring"),
        )
    totals = summary.as_json()
    write_json(step.output / "summary.json", totals)
    failed, rollouts = totals["gold_errors"], totals["rollouts"]
    gold_runs = failed <= sqlite.max_gold_error_share * rollouts
    # A new model's predictions for the same questions go on in the same series.
    asked = artifacts.questions_hash(step.inputs["rollouts"])
    is_sample = bool(step.source and step.source.sample)
    has_accuracy = gold_runs and not is_heavy and totals["accuracy"] is not None
    return Outcome(
        source=Source(input_hash=asked, sample=is_sample) if asked else None,
        measurements=[_accuracy(totals["accuracy"], sqlite)] if has_accuracy else [],
        numbers={name: value for name, value in totals.items() if isinstance(value, int | float)},
        facts={"mode": sqlite.mode},
        tables=figures.summary_tables(totals),
        charts=[figures.status_chart(totals)],
        checks=[
            Check(
                name="gold_runs",
                passed=gold_runs,
                detail=" ".join(summary.warnings)
                or f"The gold ran for {count(rollouts, 'rollout')}.",
            )
        ],
        warnings=summary.warnings,
    )


def _accuracy(accuracy: float, sqlite: SQLite) -> Measurement:
    rules = {"test_suite", "float_tolerance", "timeout_s", "max_rows"}
    return Measurement(
        benchmark="reward.scores",
        metric="accuracy",
        unit="",
        samples=[accuracy],
        lower_is_better=False,
        parameters={"mode": sqlite.mode, **sqlite.model_dump(include=rules, exclude_defaults=True)},
    )


def time_rewards(step: Step, sqlite: SQLite) -> Outcome:
    rollouts, is_heavy = _timed_rollouts(step, sqlite)
    options = _options(sqlite, is_heavy)
    timings = bench.time_scoring(
        rollouts,
        options,
        sqlite.workers,
        sqlite.repeats,
        log_progress("Timed runs", every_s=15),
        sqlite.engine,
    )
    results = timings.results()
    write_json(step.output / "task1_results.json", results)
    tables = [figures.timings_table(timings)]
    if profiled := rollouts[: sqlite.profile_n]:
        tables.append(figures.profile_table(bench.profile_stages(profiled, options), len(profiled)))

    parameters: Parameters = {"rollouts": len(rollouts), "mode": sqlite.mode}
    parameters |= {"heavy_n": sqlite.heavy_n} if is_heavy else {"timeout_s": options.timeout_s}
    parameters |= sqlite.model_dump(
        include={"test_suite", "float_tolerance"}, exclude_defaults=True
    )
    measurements = []
    for (cache, way), timing in timings.by_variant.items():
        workers = 1 if way == "sequential" else timings.workers
        series = {**parameters, "cache": bench.CACHES[cache], "workers": workers}
        wall_time, _, peak_memory = timing.measurements(f"reward.{way}", series)
        is_default = (cache, way) == ("with_cache", "parallel")
        measurements += [wall_time, peak_memory] if is_default else [wall_time]

    failures = []
    if name := sqlite.function:
        try:
            function = load_function(name, Path(sqlite.function_folder or "."), timings.workers)
            timing, differences = bench.time_function(
                function, rollouts, timings.statuses, sqlite.repeats
            )
        except NightbenchError as error:
            failures.append(Failure(benchmark="reward.function", message=str(error)))
        else:
            tables.append(figures.function_table(name, timing.median_s, differences, timings))
            measurements += timing.measurements(
                "reward.function", {**parameters, "function": name}
            )[:1]

    return Outcome(
        numbers={
            "rollouts": len(rollouts),
            "workers": timings.workers,
            **{f"{cache}_{key}": row[key] for cache, row in results.items() for key in row},
        },
        facts={"timed_rollouts": "heavy" if is_heavy else "given"},
        tables=tables,
        charts=[figures.timings_chart(timings)],
        checks=[
            Check(
                name="scores_agree",
                passed=timings.disagreement is None,
                detail=timings.disagreement or "All four ways gave the same scores.",
            )
        ],
        measurements=[] if timings.disagreement else measurements,
        failures=failures,
        warnings=timings.warnings,
    )


def _timed_rollouts(step: Step, sqlite: SQLite) -> tuple[list[Rollout], bool]:
    """The rollouts, and whether they are heavy ones."""
    origin = artifacts.rollouts_origin(step.inputs["rollouts"])
    wanted = sqlite.timed_rollouts
    if origin == "heavy" or wanted == "heavy" or (wanted == "auto" and origin == "sample"):
        return _heavy_rollouts(
            artifacts.databases_folder(step.inputs["sql_databases"]), sqlite
        ), True
    records = artifacts.stored_rollouts(step.inputs["rollouts"])
    limit = sqlite.n or _NIGHTLY_GIVEN_ROLLOUTS
    return bench.first_rollouts(records, _databases(step, sqlite), limit), False


def _heavy_rollouts(folder: Path, sqlite: SQLite) -> list[Rollout]:
    limit = sqlite.n or _NIGHTLY_HEAVY_ROLLOUTS
    return bench.heavy_rollouts(find_databases(folder), limit, sqlite.heavy_n)


def _located(records: Iterable[Record], databases: DatabaseFolder) -> Iterator[Record]:
    for record in records:
        databases.locate(record.db_id)
        yield record


def _databases(step: Step, sqlite: SQLite) -> DatabaseFolder:
    folder = artifacts.databases_folder(step.inputs["sql_databases"])
    return sqlite.open_databases(folder)


def _options(sqlite: SQLite, is_heavy: bool) -> Options:
    options = sqlite.options()
    return bench.with_heavy_budget(options, sqlite.heavy_n) if is_heavy else options
