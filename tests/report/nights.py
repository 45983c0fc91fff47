"""Generated histories: a team's benchmarks, night after night."""

import hashlib
import random
from datetime import UTC, datetime, timedelta

from nightbench.figures import Chart, Table, Trace
from nightbench.history.findings import Finding, StoredRegression
from nightbench.history.records import Decision, Entry, Run
from nightbench.history.store.history import History
from nightbench.model import Commit, Measurement
from nightbench.runs import NIGHTLY_JOB
from nightbench.runtime.machine import Machine
from nightbench.steps import Check, Outcome, Source

HOSTILE = "<script>alert(1)</script>|*x*"
LAST_NIGHT = 59
SLOW_FROM = 52
_LAST_TIME = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(hours=6)


def time_of(night):
    return _LAST_TIME + timedelta(days=night - LAST_NIGHT)


def commit_of(night):
    return hashlib.sha1(str(night).encode()).hexdigest()


def run_of(night, **changes):
    versions = {"python": "3.11.9", "numpy": "2.3.5" if night < SLOW_FROM else "2.4.0"}
    machine = Machine(
        processor="x", architecture="x86_64", cores=8, memory_gib=32, system="", versions=versions
    )
    fields = {
        "id": f"night-{night}",
        "dagster_run_id": f"night-{night}",
        "time": time_of(night),
        "testbed": "bench-1",
        "status": "passed",
        "job": NIGHTLY_JOB,
        "commit": commit_of(night),
        "branch": "main",
        "machine": machine,
    }
    return Run(**fields | changes)


def timing(benchmark, value, metric="wall_time", unit="s", **fields):
    return Measurement(benchmark=benchmark, metric=metric, unit=unit, samples=[value], **fields)


def record(history, run, assets):
    """``assets`` maps each name to an outcome, a list of measurements, or an error's text."""
    if any(isinstance(result, str) for result in assets.values()):
        run = run.model_copy(update={"status": "failed"})
    for number, (name, result) in enumerate(assets.items()):
        outcome = Outcome(measurements=result) if isinstance(result, list) else result
        entry = Entry(
            id=f"{run.id}-{name}",
            run_id=run.id,
            time=run.time + timedelta(seconds=number),
            name=name,
            workload=name.partition("_")[0],
            **({"error": result} if isinstance(result, str) else {"outcome": outcome}),
        )
        history.record(run, entry)
    history.save_run(run)


def record_values(home, values, name="custom.parse", first_night=0):
    """One benchmark, one value a night. Text in place of a value is that night's error."""
    with History(home) as history, history.transaction():
        for night, value in enumerate(values, first_night):
            result = value if isinstance(value, str) else [timing(name, value)]
            record(history, run_of(night), {"custom_parse": result})


def record_sixty_nights(home, slow_benchmark="custom.tokenize"):
    """One benchmark is 24% slower for the last 8 nights, and one asset fails on the last."""
    noise = random.Random(1)

    def about(value):
        return value * noise.lognormvariate(0, 0.015)

    with History(home) as history, history.transaction():
        for night in range(LAST_NIGHT + 1):
            tokenize = about(0.51 if night >= SLOW_FROM else 0.41)
            loader = [
                timing("graphs.loader", about(0.0021 if night < 25 else 0.0014), "batch_latency"),
                timing("graphs.loader", about(2**28), "peak_memory", "B"),
            ]
            assets = {
                "reward_timings": _reward_outcome(about(3.2), about(0.9)),
                "graphs_report": "poses.sdf, line 212: a bond names no atom"
                if night == 38
                else loader,
                "cells_scaling": (
                    "Spark's executor ran out of memory with 8 cores. Raise cells.memory."
                    if night == LAST_NIGHT
                    else [timing("cells.recipe", about(41), parameters={"cores": 8})]
                ),
                "custom_tokenize": [timing(slow_benchmark, tokenize)],
            }
            record(history, run_of(night), assets)


def _reward_outcome(serial, parallel):
    modes, seconds = ["serial", "parallel"], [serial, parallel]
    bars = Trace(label="median", x=modes, y=seconds, style="bars")
    return Outcome(
        source=Source(input_hash="5eed", sample=True),
        numbers={"rollouts": 4096, "speedup": serial / parallel},
        facts={"profile": "execute   81%\ncompare   12%"},
        tables=[
            Table(
                title="Timings",
                columns=["mode", "seconds"],
                rows=[["serial", serial], ["parallel", parallel]],
            )
        ],
        charts=[Chart(title="Time to score", x_label="mode", y_label="seconds", traces=[bars])],
        checks=[Check(name="scores_agree", passed=True, detail="Both modes gave equal scores.")],
        measurements=[timing("reward.serial", serial), timing("reward.parallel", parallel)],
    )


def decide(home, kind, **fields):
    """Record a decision about the history's first series."""
    with History(home) as history:
        fields.setdefault("series_id", history.series()[0].id)
        now = datetime.now(UTC)
        history.merge(Decision(id=kind, kind=kind, time=now, **fields))


def record_finding(home, night, name="custom.parse", **fields):
    """Blame the commit of this night for doubling a benchmark."""
    with History(home) as history:
        series = next(series for series in history.series() if series.name == name)
        runs = {"good_run_id": f"night-{night - 1}", "run_id": f"night-{night}"}
        effect = StoredRegression(
            series_id=series.id, label=series.label, change=1, low=0.9, high=1.1, **runs
        )
        commit = Commit(id=commit_of(night), subject="Sort twice")
        cause = {"cause": "commit", "commit": commit, "effects": [effect]} | fields
        history.merge(Finding(id="f1", time=time_of(night), testbed="bench-1", **cause))
