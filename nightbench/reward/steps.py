"""The work of the reward workload's assets, and the files that they pass to each other."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nightbench.errors import InputError, NightbenchError
from nightbench.figures import Cell, Table
from nightbench.formats.atomic import atomic_path, write_json
from nightbench.formats.hashing import hash_paths, hash_value
from nightbench.formats.json_files import read_own_json
from nightbench.formats.messages import count
from nightbench.model import Measurement, Parameters
from nightbench.progress import log_progress
from nightbench.reward import bench, figures, sample
from nightbench.reward.comparison import text_hash
from nightbench.reward.databases import DatabaseFolder, find_databases
from nightbench.reward.execution.engine import Engine
from nightbench.reward.execution.protocol import Options
from nightbench.reward.inputs import Record, read_records
from nightbench.reward.rollouts import GOLD_ERROR, Rollout
from nightbench.reward.scorer import Scorer
from nightbench.reward.scores import score_records
from nightbench.reward.workload import RewardSettings
from nightbench.steps import Check, Failure, Outcome, Source, Step

_NIGHTLY_HEAVY_ROLLOUTS = 32
_NIGHTLY_GIVEN_ROLLOUTS = 10_000
_PREVIEW_ROWS = 10
_PREVIEW_CHARACTERS = 120
_SAMPLE_HASH = "reward-sample-1"
"""The sample's input hash. It is fixed, since the files' bytes vary with SQLite's version."""
FORMAT_VERSION = 1
SAMPLE_FOLDER = "databases"
ROLLOUTS_FILE = "rollouts.jsonl"
_MANIFEST = "manifest.json"


class SQLite(RewardSettings):
    """The ``[reward]`` table, with the methods that open its databases and create scorers."""

    def options(self) -> Options:
        memory_bytes = self.memory_mib * 2**20
        return Options(
            self.mode,
            self.timeout_s,
            self.float_tolerance,
            self.max_rows,
            memory_bytes,
            extra_databases=self.extra_databases,
        )

    def open_databases(self, folder: Path) -> DatabaseFolder:
        return DatabaseFolder(folder, self.test_suite)

    def scorer(self, options: Options) -> Scorer:
        """A new scorer, to be used in a ``with`` block."""
        return Scorer(workers=self.workers, rewards=self.rewards, **vars(options))

    def engine(self, options: Options, workers: int) -> Engine:
        """A new engine for the timing benchmark. The caller closes it."""
        return Engine(options, workers)


def list_databases(step: Step, sqlite: SQLite) -> Outcome:
    if sqlite.databases is None:
        sample.write_sample_databases(step.output / SAMPLE_FOLDER)
    # Users' databases may be huge, so only the path of their folder is stored.
    manifest = {"version": FORMAT_VERSION, "folder": sqlite.databases or SAMPLE_FOLDER}
    write_json(step.output / _MANIFEST, manifest)
    folder = _databases_folder(step.output)
    paths = find_databases(folder)
    # A database that cannot be read makes this gold fail.
    probe = "SELECT count(*) FROM sqlite_master"
    with sqlite.scorer(Options()) as scorer:
        scores = scorer.score(("", path, probe) for path in paths)
    unreadable = [score.message for score in scores if score.status == GOLD_ERROR]
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in paths}
    shown = islice(sizes.items(), figures.MAX_SHOWN_DATABASES)
    rows: list[list[Cell]] = [[name, round(size / 1024)] for name, size in shown]
    input_hash = hash_paths(paths) if sqlite.databases else _SAMPLE_HASH
    detail = "; ".join(unreadable[:5]) or f"Opened {count(len(paths), 'database')}."
    return Outcome(
        source=Source(input_hash=input_hash, sample=not sqlite.databases),
        numbers={"databases": len(paths), "bytes": sum(sizes.values())},
        tables=[Table(title="Databases", columns=["database", "KiB"], rows=rows)],
        checks=[Check(name="databases_open", passed=not unreadable, detail=detail)],
    )


def collect_rollouts(step: Step, sqlite: SQLite) -> Outcome:
    folder = _databases_folder(step.inputs["sql_databases"])
    is_sample = bool(step.source and step.source.sample)
    records: Iterable[Record]
    gold, predictions, table = sqlite.rollout_files()
    if gold or table:
        origin, records = "given", read_records(gold, predictions, table, sqlite.column_names())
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
    counts = _write_rollouts(step.output, records, databases, origin, databases_hash)
    hashes = [databases_hash, hash_paths([step.output / ROLLOUTS_FILE])]
    preview = [
        {name: text[:_PREVIEW_CHARACTERS] for name, text in record._asdict().items()}
        for record in islice(_stored_rollouts(step.output), _PREVIEW_ROWS)
    ]
    return Outcome(
        source=Source(input_hash=hash_value(hashes), sample=is_sample),
        numbers={"rollouts": counts.total(), "databases": len(counts)},
        facts={"origin": origin},
        tables=[Table.from_records("The first rollouts", preview)],
    )


def score_rollouts(step: Step, sqlite: SQLite) -> Outcome:
    is_heavy = _manifest(step.inputs["rollouts"])["origin"] == "heavy"
    options = _options(sqlite, is_heavy)
    with sqlite.scorer(options) as scorer:
        summary = score_records(
            ((record, {}) for record in _stored_rollouts(step.inputs["rollouts"])),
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
    asked = _manifest(step.inputs["rollouts"]).get("questions_hash")  # Older ones have none.
    is_sample = bool(step.source and step.source.sample)
    detail = " ".join(summary.warnings) or f"The gold ran for {count(rollouts, 'rollout')}."
    has_accuracy = gold_runs and not is_heavy and totals["accuracy"] is not None
    return Outcome(
        source=Source(input_hash=asked, sample=is_sample) if asked else None,
        measurements=[_accuracy(totals["accuracy"], sqlite)] if has_accuracy else [],
        numbers={name: value for name, value in totals.items() if isinstance(value, int | float)},
        facts={"mode": sqlite.mode},
        tables=figures.summary_tables(totals),
        charts=[figures.status_chart(totals)],
        checks=[Check(name="gold_runs", passed=gold_runs, detail=detail)],
        warnings=summary.warnings,
    )


def _accuracy(accuracy: float, sqlite: SQLite) -> Measurement:
    rules = {"test_suite", "extra_databases", "float_tolerance", "timeout_s", "max_rows"}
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
        include={"test_suite", "extra_databases", "float_tolerance"}, exclude_defaults=True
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
            function = bench.load_function(
                name, Path(sqlite.function_folder or "."), timings.workers
            )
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

    detail = timings.disagreement or "All four ways gave the same scores."
    return Outcome(
        numbers={
            "rollouts": len(rollouts),
            "workers": timings.workers,
            **{f"{cache}_{key}": row[key] for cache, row in results.items() for key in row},
        },
        facts={"timed_rollouts": "heavy" if is_heavy else "given"},
        tables=tables,
        charts=[figures.timings_chart(timings)],
        checks=[Check(name="scores_agree", passed=not timings.disagreement, detail=detail)],
        measurements=[] if timings.disagreement else measurements,
        failures=failures,
        warnings=timings.warnings,
    )


def _timed_rollouts(step: Step, sqlite: SQLite) -> tuple[list[Rollout], bool]:
    """The rollouts, and whether they are heavy ones."""
    origin = _manifest(step.inputs["rollouts"])["origin"]
    wanted = sqlite.timed_rollouts
    if origin == "heavy" or wanted == "heavy" or (wanted == "auto" and origin == "sample"):
        return _heavy_rollouts(_databases_folder(step.inputs["sql_databases"]), sqlite), True
    records = _stored_rollouts(step.inputs["rollouts"])
    limit = sqlite.n or _NIGHTLY_GIVEN_ROLLOUTS
    return bench.first_rollouts(records, _databases(step, sqlite), limit), False


def _heavy_rollouts(folder: Path, sqlite: SQLite) -> list[Rollout]:
    limit = sqlite.n or _NIGHTLY_HEAVY_ROLLOUTS
    return bench.heavy_rollouts(find_databases(folder), limit, sqlite.heavy_n)


def _databases(step: Step, sqlite: SQLite) -> DatabaseFolder:
    return sqlite.open_databases(_databases_folder(step.inputs["sql_databases"]))


def _options(sqlite: SQLite, is_heavy: bool) -> Options:
    if not is_heavy:
        return sqlite.options()
    # Heavy rollouts read no table, so generated databases would only repeat their work.
    options = dataclasses.replace(sqlite.options(), extra_databases=0)
    return bench.with_heavy_budget(options, sqlite.heavy_n)


def _databases_folder(artifact: Path) -> Path:
    return artifact / str(_manifest(artifact)["folder"])


def _write_rollouts(
    artifact: Path,
    records: Iterable[Record],
    databases: DatabaseFolder,
    origin: str,
    databases_hash: str | None,
) -> Counter[str]:
    """Store the rollouts, and count them by database. ``origin`` is given, sample or heavy."""
    counts: Counter[str] = Counter()
    questions = set()
    with atomic_path(artifact / ROLLOUTS_FILE) as path, path.open("w", encoding="ascii") as file:
        for prediction, db_id, gold in records:
            databases.locate(db_id)
            file.write(json.dumps({"db_id": db_id, "pred": prediction, "gold": gold}) + "\n")
            counts[db_id] += 1
            questions.add(text_hash(ascii((db_id, gold))))
    asked = hash_value([databases_hash, *sorted(questions)])
    write_json(
        artifact / _MANIFEST, {"version": FORMAT_VERSION, "origin": origin, "questions_hash": asked}
    )
    return counts


def _stored_rollouts(artifact: Path) -> Iterator[Record]:
    _manifest(artifact)
    return read_records(None, None, artifact / ROLLOUTS_FILE)


def _manifest(artifact: Path) -> Any:
    manifest = read_own_json(artifact / _MANIFEST)
    version = manifest.get("version") if isinstance(manifest, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(
            f"its format has version {version}, and this Nightbench reads {FORMAT_VERSION}",
            path=artifact / _MANIFEST,
            remedy="Upgrade Nightbench, or materialize the asset again.",
        )
    return manifest
