"""Trials are reused and merged only if their data, libraries and variables are the same."""

import logging
import os
import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import h5py
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightbench.errors import InputError, NightbenchError
from nightbench.trials import merge_shard_files, read_trial_file
from nightbench.trials.runner import Execution, run_experiment
from nightbench.trials.sources.libraries import identify
from nightbench.trials.sources.model import ChangeFinder, Kind, Source
from tests.support.running import nightbench

pytestmark = pytest.mark.slow

HEAD = """
import glob, os, socket, sqlite3, subprocess, sys, tempfile
from pathlib import Path
def measure(seed):
"""
EVERY_READER = """
    import h5py, pyarrow.parquet
    with h5py.File("a.h5") as file:
        hdf5 = int(file["value"][()])
    return {
        "text": int(Path("a.txt").read_text()),
        "hdf5": hdf5,
        "parquet": pyarrow.parquet.ParquetFile("a.parquet").read()["value"][0].as_py(),
        "sqlite": sqlite3.connect("a.db").execute("PRAGMA user_version").fetchone()[0],
        "shell": int(subprocess.check_output("cd sub; cat a.txt", shell=True, env={**os.environ})),
        "python": int(subprocess.check_output([sys.executable, "sub/script.py"])),
        "listed": len(glob.glob("inputs/*")),
        "optional": 1 + os.path.exists("override.json"),
        "variable": int(os.getenv("SCALE")),
    }
"""


@pytest.fixture
def run(tmp_path, team_module, caplog):
    caplog.set_level(logging.INFO)

    def run(body, repetitions=2, trace_files=True, **options):
        choice = team_module(
            f"{HEAD}{body}\nsweep = Experiment(measure, repetitions={repetitions})"
        )
        execution = Execution(workers=1, retries=0, trace_files=trace_files)
        return run_experiment(choice, tmp_path / "results", execution, **options)

    return run


def values(result):
    return {value for t in read_trial_file(result.path).trials() for value in t.metrics.values()}


def write_inputs(folder, value, monkeypatch):
    for name in ("sub", "inputs"):
        (folder / name).mkdir(exist_ok=True)
    for name in ("a.txt", "sub/a.txt", f"inputs/{value}"):
        (folder / name).write_text(str(value))
        os.utime(folder / name, (1e9, 1e9))
    (folder / "sub/script.py").write_text(f"print({value})")
    with h5py.File(folder / "a.h5", "w") as file:
        file["value"] = value
    pq.write_table(pa.table({"value": [value]}), folder / "a.parquet")
    with closing(sqlite3.connect(folder / "a.db")) as database:
        database.execute(f"PRAGMA user_version = {value}")
    if value == 2:
        (folder / "override.json").touch()
    monkeypatch.setenv("SCALE", str(value))


def test_every_way_of_reading_is_recorded(run, tmp_path, monkeypatch):
    write_inputs(tmp_path, 1, monkeypatch)
    first = run(EVERY_READER)
    assert values(first) == {1}
    stored = read_trial_file(first.path).metadata.sources
    sources = [Source(s.path, s.file_hash, s.code_hash, s.kind) for s in stored]
    libraries = {source.path: source.file_hash for source in sources if source.kind == Kind.LIBRARY}
    assert libraries["h5py"].startswith(f"h5py-{h5py.__version__} ")
    (tmp_path / "chart.png").touch()
    assert run(EVERY_READER).reused == 2
    write_inputs(tmp_path, 2, monkeypatch)
    assert ChangeFinder([str(tmp_path)], sys.executable).changed(sources) == [
        *("SCALE", "a.db", "a.h5", "a.parquet", "a.txt"),
        *("inputs", "override.json", "sub/a.txt", "sub/script.py"),
    ]
    longer = run(EVERY_READER, repetitions=3)
    assert (values(longer), longer.reused) == ({2}, 0)


def test_a_library_that_is_installed_edited_or_replaced(run, tmp_path, monkeypatch, caplog):
    body = """
    try:
        import scale
    except ImportError:
        return {"value": 0}
    return {"value": scale.VALUE}"""
    assert values(run(body)) == {0}
    for environment, value in [("a", 1), ("a", 22), ("b", 3)]:
        site = tmp_path / environment / "site-packages"
        (site / "scale").mkdir(parents=True, exist_ok=True)
        (site / "scale/__init__.py").write_text(f"VALUE = {value}")
        monkeypatch.setenv("PYTHONPATH", str(site))
        assert values(run(body)) == {value}
    assert "scale changed" in caplog.text
    assert run(body).reused == 2


def test_an_edit_after_installation_changes_a_library_of_the_same_version(tmp_path):
    site = tmp_path / "site-packages"
    for name, text in {"a/b.py": "1", "a-1.0.dist-info/RECORD": "a/b.py,sha256=AAAA,1"}.items():
        (site / name).parent.mkdir(parents=True)
        (site / name).write_text(text)
    assert (installed := identify(str(site / "a"), [])).startswith("a-1.0 ")
    os.utime(site / "a-1.0.dist-info/RECORD", (1e9, 1e9))
    (site / "a/c.py").write_text("2")
    assert identify(str(site / "a"), []) != installed


def test_what_trials_write_for_themselves_outdates_nothing(run, tmp_path):
    body = """
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "a").write_text(str(seed))
        subprocess.run("cp a b && mv b c && cat c", shell=True, cwd=scratch, check=True)
    is_new = not os.path.exists("log.csv")
    with open("log.csv", "a") as log:
        log.write("seed\\n" * is_new + f"{seed}\\n")
    if not os.path.exists("cache"):
        Path("cache.new").write_text("1")
        os.rename("cache.new", "cache")
    return {"value": int(Path("cache").read_text())}"""
    run(body, 4, shards=2)
    assert run(body, 4, shards=2).reused == 4
    (tmp_path / "cache").write_text("2")
    assert values(run(body, 4, shards=2)) == {2}


def test_a_database_that_trials_write_is_merged_but_not_reused(run):
    body = """
    with sqlite3.connect("log.db") as log:
        log.execute("CREATE TABLE IF NOT EXISTS seeds (seed)")
        log.execute("INSERT INTO seeds VALUES (?)", [seed])
    return {}"""
    run(body, 6, shards=3)
    assert run(body, 6, shards=3).reused < 6


def test_shards_of_different_data_merge_only_when_asked(run, tmp_path):
    body, shards = "    return {'value': int(open('a.txt').read())}", []
    for index in range(2):
        (tmp_path / "a.txt").write_text(str(index))
        shards.append(run(body, shards=2, shard_index=index).path)
    output = tmp_path / "results/mixed.pb"
    with pytest.raises(InputError, match=r"2of2\.pb: it and .*1of2\.pb .* versions of a\.txt"):
        merge_shard_files(shards, output)
    assert not output.exists()
    nightbench("trials", "merge", *shards, "-o", output, "--allow-mixed")
    summary = nightbench("trials", "summary", output, "--no-chart")
    assert "mixes trials of different versions of a.txt" in summary.stderr
    again = run(body, shards=2)
    assert (values(again), again.reused) == ({1}, 1)


def test_data_that_changes_during_a_run_is_never_mixed_in_silence(run, tmp_path):
    (tmp_path / "a.txt").write_text("1")
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as editor:

        def edit_between_the_trials():
            for _ in range(2):
                with server.accept()[0]:
                    (tmp_path / "a.txt").write_text("2")

        server.settimeout(120)
        editor.submit(edit_between_the_trials)
        with pytest.raises(NightbenchError, match=r"a\.txt changed while the trials ran"):
            run(f"""
    value = int(open("a.txt").read())
    socket.create_connection({server.getsockname()}).recv(1)
    return {{"value": value}}""")
    assert not (tmp_path / "results/lab_sweep_2.pb").exists()


def test_trials_that_ask_a_server_run_again_unless_the_user_vouches(run, caplog):
    with socket.create_server(("127.0.0.1", 0)) as server:
        body = f"    socket.create_connection({server.getsockname()}).close()\n    return {{}}"
        run(body)
        assert run(body).reused == 0
        assert "they used a network connection" in caplog.text
        assert run(body, assume_unchanged=True).reused == 2


def test_without_tracing_only_what_python_sees_is_reused(run, tmp_path):
    (tmp_path / "a.txt").write_text("1")
    plain = "    return {'value': int(open('a.txt').read())}"
    assert [run(plain, trace_files=False).reused for _ in range(2)] == [0, 2]
    (tmp_path / "a.txt").write_text("2")
    assert values(run(plain, trace_files=False)) == {2}
    unseen = "    return {'value': int(subprocess.check_output(['cat', 'a.txt']))}"
    assert [run(unseen, trace_files=False).reused for _ in range(2)] == [0, 0]


INDIRECT_READERS = """
    import numpy
    def read(path):
        return int(Path(path).read_text())
    home = os.getcwd()
    found = {
        "resolved": read(Path("resolved/a.txt").resolve()),
        "upwards": read("1/../upwards/a.txt"),
        "glob": len(glob.glob("runs/*/a.txt")),
        "newest": read(max(["old.txt", "new.txt"], key=os.path.getmtime)),
        "readable": 1 + os.access("readable", os.R_OK),
    }
    try:
        found["optional"] = int(numpy.loadtxt("optional.txt"))
    except OSError:
        found["optional"] = 1
    os.chdir("entered")
    found["entered"] = read("a.txt")
    os.chdir(home)
    with tempfile.TemporaryDirectory() as scratch:
        for name, link in {"soft.txt": os.symlink, "hard.txt": os.link}.items():
            link(f"{home}/{name}", f"{scratch}/{name}")
            found[name] = read(Path(scratch, name))
        os.symlink(f"{home}/inputs", f"{scratch}/inputs")
        found["inputs"] = len(os.listdir(f"{scratch}/inputs"))
"""
COMPILED_READERS = """
    found["sqlite"] = sqlite3.connect("database/a.db").execute("PRAGMA user_version").fetchone()[0]
    found["shell"] = int(subprocess.check_output("cd shell; cat a.txt", shell=True))
"""


@pytest.mark.parametrize("traced", [True, False])
def test_links_and_searches_that_lead_to_other_data(run, tmp_path, traced):
    links = ["resolved", "upwards", "entered", *["database", "shell"] * traced]
    body = INDIRECT_READERS + COMPILED_READERS * traced + "    return found"
    for value in "12":
        (tmp_path / value).mkdir()
        (tmp_path / "runs" / value).mkdir(parents=True)
        (tmp_path / value / "a.txt").write_text(value)
        with closing(sqlite3.connect(tmp_path / value / "a.db")) as database:
            database.execute(f"PRAGMA user_version = {value}")
    (tmp_path / "inputs").mkdir()
    (tmp_path / "old.txt").write_text("0")
    os.utime(tmp_path / "old.txt", (1e9, 1e9))

    def point_at(value, files):
        for name in links:
            (tmp_path / name).unlink(missing_ok=True)
            (tmp_path / name).symlink_to(value)
        for name in ["soft.txt", "hard.txt", f"runs/{value}/a.txt", f"inputs/{value}", *files]:
            (tmp_path / name).write_text(value)

    point_at("1", ["new.txt"])
    first = run(body, trace_files=traced)
    assert (values(first), run(body, trace_files=traced).reused) == ({1}, 2)
    stored = read_trial_file(first.path).metadata.sources
    sources = [Source(s.path, s.file_hash, s.code_hash, s.kind) for s in stored]
    point_at("2", ["old.txt", "readable", "optional.txt"])
    changed = ChangeFinder([str(tmp_path)], sys.executable).changed(sources)
    assert {name.partition("/")[0] for name in changed} == {
        *links,
        *("runs", "inputs", "old.txt", "readable", "optional.txt", "soft.txt", "hard.txt"),
    }
    assert values(run(body, trace_files=traced)) == {2}
