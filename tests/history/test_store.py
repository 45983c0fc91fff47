import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from nightbench.errors import InputError
from nightbench.history.provenance import describe_run
from nightbench.history.store.history import History
from nightbench.settings.tables import HistorySettings
from nightbench.steps import Failure, Outcome
from tests.history.nights import add_nights, add_run, command, contents, machine, review, timed
from tests.support.running import nightbench_process
from tests.support.services import REPOSITORY

FIXTURES = Path(__file__).parent / "fixtures"
WRITER = """
import itertools, sys
from datetime import UTC, datetime
from pathlib import Path
from nightbench.history.records import Entry, Run
from nightbench.history.store.history import History
from nightbench.model import Measurement
from nightbench.steps import Outcome

home, writer = sys.argv[1:]
print(flush=True)
sys.stdin.readline()
for number in range(25) if int(writer) % 2 else itertools.count():
    run = Run(id=f"{writer}-{number}", time=datetime.now(UTC), testbed="lab")
    measured = [Measurement(benchmark=name, metric="m", unit="s", samples=[1]) for name in "abc"]
    outcome = Outcome(measurements=measured)
    entry = Entry(id=run.id, run_id=run.id, time=run.time, name="n", workload="w", outcome=outcome)
    with History(Path(home)) as history:
        history.record(run, entry)
    print(run.id, flush=True)
"""


@pytest.mark.slow
def test_eight_writers_of_which_four_are_killed_lose_nothing_acknowledged(home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": REPOSITORY}
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, home, str(n)], **pipes) for n in range(8)
    ]
    try:
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:  # All at once, so that they race to create the file too.
            print(file=writer.stdin, flush=True)
        acknowledged = []
        for writer in writers[::2]:
            acknowledged += [writer.stdout.readline().strip() for _ in range(5)]
            writer.kill()
        for writer in writers:
            acknowledged += writer.stdout.read().split()
        assert [writer.wait() for writer in writers] == [-9, 0] * 4
    finally:
        for writer in writers:
            writer.kill()
    with History(home) as history:
        stored = {run.id for run in history.runs()}
        assert stored >= set(acknowledged)
        assert [{p.run_id for p in history.points(s)} for s in history.series()] == [stored] * 3
    with closing(sqlite3.connect(home / "history.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 99"), "newer Nightbench"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "not Nightbench's"),
        (lambda path: execute(path, "UPDATE records SET content = '[]'"), "damaged"),
        (lambda path: path.write_bytes(b"not a database" * 100), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
    ],
)
def test_a_newer_foreign_or_damaged_file_is_refused_untouched(home, spoil, message):
    add_nights(home, [1.0])
    path = home / "history.sqlite"
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=rf"history\.sqlite.*{message}"):
        command("list")
    assert path.read_bytes() == before


@pytest.mark.slow
def test_a_full_disk_is_explained_and_stores_nothing_by_halves(home):
    add_nights(home, [1.0])
    before, size = contents(home), (home / "history.sqlite").stat().st_size
    Path("many.csv").write_text(
        "name,value,time\n" + "".join(f"b{n},1,2025-01-01\n" for n in range(999))
    )

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    done = nightbench_process("history", "import", "many.csv", expect=1, preexec_fn=limit)
    assert "disk has room" in done.stderr
    assert contents(home) == before
    assert command("import", "many.csv", "--json")[0]["measurements"] == 999


def test_version_1_still_opens(home):
    shutil.copy(FIXTURES / "history-v1.sqlite", home / "history.sqlite")
    (row,) = command("list", "custom.sort", "--json")
    assert (row["count"], row["latest"], row["baseline"]) == (9, 2.0, 2.0)
    assert len(command("decisions", "--json")) == 3


def test_library_versions_are_stored_once(home):
    add_nights(home, [1.0] * 5, machine=machine(rarelib="1.0"))
    add_run(home, Outcome(measurements=[timed(1, machine=machine(rarelib="1.0"))]))
    assert (home / "history.sqlite").read_bytes().count(b"rarelib") == 1
    with History(home) as history:
        assert history.runs()[0].machine == machine(rarelib="1.0")


def test_work_on_other_hardware_has_its_own_testbed(home):
    here, node = machine(), machine(cores=64)
    measurements = [timed(1, machine=here), timed(2, machine=node), timed(3, testbed="cloud")]
    add_run(home, Outcome(measurements=measurements), machine=here)
    testbeds = {
        assessment.latest: assessment.series.testbed for assessment in review(home).assessments
    }
    assert testbeds == {1: "lab", 2: node.fingerprint, 3: "cloud"}


def test_secrets_are_masked_before_they_are_stored(home, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2222")
    text = "hunter2222 at mongodb://u:hunter3333@h \udcff"
    outcome = Outcome(
        warnings=[text],
        facts={"command": text},
        failures=[Failure(benchmark="b", message=text)],
        measurements=[timed(1, "curl hunter2222", warning=text, parameters={"url": text})],
    )
    add_run(home, outcome, error=text, tags={"tag": text})
    assert b"hunter" not in (home / "history.sqlite").read_bytes()
    assert (
        "*** at mongodb://u:***@h" in command("export", "-o", "x.csv") + Path("x.csv").read_text()
    )


@pytest.mark.parametrize(
    ("job", "settings", "variables", "branch", "feeds"),
    [
        ("nightly", {}, {}, None, True),
        ("ci_gate", {}, {}, None, False),
        ("ci_gate", {}, {"GITHUB_REF_NAME": "master"}, "master", True),
        ("ci_gate", {}, {"GITHUB_HEAD_REF": "main", "GITHUB_REF_NAME": "7/merge"}, "main", False),
        ("nightly", {"branch": "topic"}, {"GITHUB_REF_NAME": "main"}, "topic", False),
        ("nightly", {"baseline_branch": "dev"}, {"CI_COMMIT_REF_NAME": "main"}, "main", False),
        ("nightly", {"baseline_branch": "dev"}, {"CI_COMMIT_REF_NAME": "dev"}, "dev", True),
    ],
)
def test_only_the_baseline_branch_feeds_baselines(
    monkeypatch, job, settings, variables, branch, feeds
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    run = describe_run("id", job, {}, HistorySettings(**settings), Path.cwd())
    assert (run.branch, run.feeds_baseline) == (branch, feeds)
