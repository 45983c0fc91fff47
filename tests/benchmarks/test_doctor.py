import json
import socket
from functools import partial
from pathlib import Path

import pytest

from nightbench.benchmarks.declared import declared_benchmarks
from nightbench.benchmarks.doctor import check_benchmark
from nightbench.cells import doctor as cells_doctor
from nightbench.cli import health_checks
from nightbench.cli.health_checks import examine_all
from nightbench.graphs import doctor as graphs_doctor
from nightbench.graphs.settings import GraphsSettings
from nightbench.history.store.history import History
from nightbench.settings.loading import Settings
from nightbench.workloads.declaration import examine
from tests.support.running import nightbench


def doctor(*arguments, expect):
    answer = json.loads(nightbench("doctor", "--json", *arguments, expect=expect).stdout)
    assert answer["passed"] == (expect == 0)
    return {finding["topic"]: finding for finding in answer["findings"]}


@pytest.fixture
def refusing_address():
    """A port that we hold and do not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.slow
def test_the_settings_that_init_writes_have_no_problem(home):
    nightbench("init")
    assert "Ready" in nightbench("doctor").stdout
    assert not list(home.iterdir())


def test_real_inputs_are_counted(real_data):
    findings = doctor("--config", real_data / "real.toml", expect=0)
    assert findings["reward"]["detail"] == "databases: 13; rollouts: 6,222"
    assert findings["graphs"]["detail"] == "systems: 8"
    assert "genes: 33,538" in findings["cells"]["detail"]
    assert findings["trials"]["detail"] == "k_sparse; trials: 2,800"


@pytest.mark.slow
def test_unreadable_settings_are_explained():
    Path("nightbench.toml").write_text("[schedule]\ntimezon = 'UTC'")
    assert "Did you mean timezone?" in doctor(expect=2)["settings"]["detail"]


@pytest.mark.parametrize(
    "table",
    [
        {"history": {"threshold": 5}},
        {"history": {"thresholds": {"reward": 5}}},
        {"benchmarks": {"demo": {"command": "true", "threshold": 5}}},
    ],
)
def test_a_threshold_that_looks_like_a_percentage_gets_a_warning(home, table):
    finding = next(examine_all(Settings.model_validate(table), home))
    assert finding.status == "warning"
    assert "slowdown of 500%. For 5%, write 0.05." in finding.detail


def test_every_problem_is_found_in_one_go(home, monkeypatch, refusing_address):
    monkeypatch.setenv("JAVA_HOME", str(home))
    monkeypatch.setenv("NIGHTBENCH_MONGO_URI", f"mongodb://team:not-for-the-log@{refusing_address}")
    monkeypatch.setenv("NIGHTBENCH_WEBHOOK_URL", "not-for-the-log-either")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://{refusing_address}")
    with History(home) as history:
        history.path.write_text("This is no database. " * 99)
    Path("noisy.py").write_text("print('imported')")
    Path("nightbench.toml").write_text(
        f"""
        schedule.cron = "99 99 * * *"
        reward.databases = "absent"
        graphs.systems = "absent"
        cells = {{ input = "absent", engine = "spark" }}
        trials.experiment = "noisy:absent"
        benchmarks.demo.command = "absent"
        slurm.bin_dir = "{home}"
        mongo.timeout_s = 0.2

        [dataproc]
        project = "lab"
        region = "us-central1"
        bucket = "lab"
        endpoint = "http://{refusing_address}"
        """
    )
    findings = doctor(expect=1)

    fine = {topic for topic, finding in findings.items() if finding["status"] != "problem"}
    assert fine == {"settings", "home"}
    assert len(findings) == 14
    for topic in findings.keys() - fine:
        assert ". " in findings[topic]["detail"], f"{topic} has no remedy"
    assert "not-for-the-log" not in str(findings)


@pytest.mark.parametrize(
    ("table", "status", "message"),
    [
        ({"command": "touch ran {n}", "parameters": {"n": [1, 2]}}, "ok", "parameter sets: 2"),
        ({"command": "for each in 1; do touch ran; done"}, "ok", ""),
        ({"command": "N=1 touch ran"}, "ok", ""),
        ({"function": "speed:work", "setup": "speed:work"}, "ok", ""),
        ({"command": "./built", "setup": "touch ran"}, "warning", "no program ./built"),
        ({"command": "./speed.py"}, "problem", "make it executable"),
        ({"command": "true", "setup": "absent"}, "problem", "no program absent"),
        ({"command": "echo 'unclosed"}, "problem", "cannot read its command"),
        ({"command": "true", "inputs": "absent"}, "problem", "Check inputs"),
        ({"command": "true", "slurm": True}, "problem", "[slurm] table"),
        ({"function": "speed:absent"}, "problem", "no attribute 'absent'"),
        ({"function": "speed:__name__"}, "problem", "cannot be called"),
        ({"function": "os.path:join"}, "problem", "missing a required argument"),
        ({"function": "os.path:join", "setup": "speed:work"}, "ok", ""),
        ({"function": "speed:work", "setup": "os.path:join"}, "problem", "missing a required"),
        ({"function": "speed:work", "parameters": {"n": 1}}, "problem", "unexpected keyword"),
    ],
)
def test_a_benchmark_is_checked_and_not_run(table, status, message):
    Path("speed.py").write_text("def work(): open('ran', 'w')")
    settings = Settings.model_validate({"benchmarks": {"demo": table}})
    (benchmark,) = declared_benchmarks(settings)
    finding = examine("demo", partial(check_benchmark, benchmark, settings.slurm))
    assert (finding.status, message in finding.detail) == (status, True), finding
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("version", "status", "message"),
    [("1.8.0_392", "warning", "Java 8 is too old"), ("21.0.1", "ok", "version 21")],
)
def test_javas_version_is_read(tmp_path, monkeypatch, version, status, message):
    java = tmp_path / "bin/java"
    java.parent.mkdir()
    java.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2")
    java.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    finding = examine("Java", cells_doctor.checks(Settings())["Java"])
    assert (finding.status, message in finding.detail) == (status, True)


@pytest.mark.parametrize(("skip_bad", "status"), [(False, "problem"), (True, "warning")])
def test_an_incomplete_system_is_named(tmp_path, skip_bad, status):
    for name in ["a/protein.pdb", "a/ligand.sdf", "a/poses.sdf", "b/protein.pdb"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    settings = GraphsSettings(systems=str(tmp_path), skip_bad=skip_bad)
    finding = examine("graphs", graphs_doctor.checks(Settings(graphs=settings))["graphs"])
    assert finding.status == status
    assert f"{tmp_path / 'b'}: there is no crystal ligand" in finding.detail


def test_a_home_that_cannot_be_made_is_a_problem(tmp_path):
    (tmp_path / "file").touch()
    assert (
        examine("home", partial(health_checks.check_home, tmp_path / "file/home")).status
        == "problem"
    )
