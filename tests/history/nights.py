"""Makes up histories, and runs ``nightbench history`` on them."""

import itertools
import json
import math
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from typer.testing import CliRunner

from nightbench.cli.history.commands import app
from nightbench.figures import Table
from nightbench.history.records import Entry, Ratios, Run
from nightbench.history.review.assessment import assess
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.model import Measurement
from nightbench.runtime.machine import Machine
from nightbench.settings.tables import HistorySettings
from nightbench.steps import Failure, Outcome, Source

START = datetime(2025, 1, 1, tzinfo=UTC)
STEADY = [1.0, 1.01, 0.99, 1.02, 0.98] * 4


def machine(cores=2, **versions):
    return Machine(
        processor="Some CPU",
        architecture="x86_64",
        cores=cores,
        memory_gib=8,
        system="Linux",
        versions={"python": "3.11.7", **versions},
    )


def timed(value, benchmark="custom.sort", **fields):
    fields = {"metric": "wall_time", "unit": "s", **fields}
    return Measurement(benchmark=benchmark, samples=[value], **fields)


def add_run(home, outcome, *, error=None, **fields):
    """Record the next night."""
    with History(home) as history, history.transaction():
        night = len(history.run_numbers())
        usual = {"testbed": "lab", "commit": f"{night:07}" + "a" * 33, "status": "passed"}
        run = Run(id=uuid.uuid4().hex, time=START + timedelta(days=night), **usual | fields)
        entry = Entry(
            id=uuid.uuid4().hex,
            run_id=run.id,
            time=run.time,
            name="custom_sort",
            workload="custom",
            outcome=outcome,
            error=error,
            timed=True,
        )
        history.record(run, entry)
    return run


def add_nights(home, values, **fields):
    return [add_run(home, Outcome(measurements=[timed(value)]), **fields) for value in values]


def add_ratios(home, reference, run, changes, margin=0.01):
    """Store what a night found: ``changes`` pairs each series with its ratio, or with None."""
    logs = {series.key: ratio and (math.log(ratio), margin) for series, ratio in changes}
    runs = {"run_id": run.id, "reference_run_id": reference.id}
    with History(home) as history:
        history.merge(Ratios(id=uuid.uuid4().hex, time=run.time, changes=logs, **runs))


def import_nights(name, cells, first=0, home=None):
    """Import a plain table. Each of ``cells`` is a value and its unit, as in ``1.5,ms``."""
    days = (START + timedelta(days=night) for night in itertools.count(first))
    rows = [f"{name},{cell},{day:%Y-%m-%d}" for cell, day in zip(cells, days, strict=False)]
    Path("nights.csv").write_text("\n".join(["name,value,unit,time", *rows]))
    command("import", "nights.csv", home=home)


def add_everything(home):
    """A small history with every kind of record, and with awkward text."""
    runs = add_nights(
        home, [*STEADY[:6], 2.0, 2.0, 2.0], machine=machine(numpy="2.0"), tags={"a": "b"}
    )
    for run, ratio in [(runs[1], 1.01), (runs[2], None)]:
        add_ratios(home, runs[0], run, [(only_series(home).series, ratio)])
    awkward = Outcome(
        source=Source(input_hash="abc", sample=True),
        numbers={"rows": 3, "share": float("nan")},
        tables=[Table(title="T", columns=["a", "b"], rows=[["=1+1", float("inf")], [None, True]])],
        measurements=[
            timed(-1.5, "=cmd|' /C calc'!A0", unit="@", parameters={"n": 1, "x": 1.0, "é": True}),
            timed(0.1 + 0.2, ' a,"b"\nc ', machine=machine(64), lower_is_better=False),
        ],
        failures=[Failure(benchmark="+x", message="-1\r\nsecond line")],
    )
    add_run(home, awkward, branch="@topic", feeds_baseline=False, status="failed")
    failed = add_run(home, Outcome(), error="it crashed", status="failed")
    with History(home) as history:
        history.save_run(Run(id="killed", time=START + timedelta(days=99), testbed="lab"))
    command("accept", "custom.sort", "--reason", "=a safer sort")
    command("exclude", failed.id, "--reason", "a full disk")
    command("mute", "custom.sort", "--until", "2999-01-01", "--reason", "noisy")
    command("mute", "custom.sort", "--undo")


def contents(home):
    """All that a history holds, as text, since NaN equals nothing."""
    with History(home) as history:
        runs = history.runs()
        entries = [entry for run in runs for entry in history.entries(run.id)]
        points = [(series, history.points(series)) for series in history.series()]
        notes = [*history.events(), *history.decisions(), *history.ratios()]
        return list(map(repr, [*runs, *entries, *points, *notes, *sorted(history.ratio_rows())]))


def review(home, **settings):
    with History(home) as history:
        return assess(history, Rules(HistorySettings(**settings)))


def only_series(home, **settings):
    (assessment,) = review(home, **settings).assessments
    return assessment


def command(*arguments, expect=0, home=None):
    """Run ``nightbench history`` in this process. An error is raised, not printed."""
    environment = {"NIGHTBENCH_HOME": str(home)} if home else {}
    arguments = list(map(str, arguments))
    result = CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout
