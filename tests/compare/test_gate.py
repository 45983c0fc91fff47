"""``nightbench gate`` and the job ``ci_gate``."""

import json
import subprocess
import tomllib
import venv
from pathlib import Path

import psutil
import pytest
from nightbench.comparison.gate import run_gate, warn_of_the_ungated, with_kept_metrics
from nightbench.comparison.gate_job import Paired, joined, judge_own_benchmarks
from nightbench.comparison.gate_wording import gate_json, gate_markdown, headline
from nightbench.history.review.gate import Verdict, examine
from nightbench.history.review.gate_record import GateRecord

from nightbench.comparison.planning import plan_contests
from nightbench.errors import InputError
from nightbench.formats.hashing import hash_paths
from nightbench.history.rules import Rules
from nightbench.history.store.history import History
from nightbench.model import Acceptance, label
from nightbench.revisions.base import base_of
from nightbench.revisions.repository import Repository
from nightbench.settings.loading import load_settings
from nightbench.steps import Outcome
from tests.history.jobs import run_job
from tests.history.nights import add_run, command, timed
from tests.support.comparisons import reporting, spinning
from tests.support.running import DAGSTER, NIGHTBENCH, nightbench
from tests.support.services import wait_for

pytestmark = pytest.mark.slow

FUNCTION = '[benchmarks.work]\nfunction = "lib:work"\nthreshold = 0.5\n'


def gate(file=None):
    settings = load_settings(file)
    return run_gate(settings, plan_contests(settings, rounds=3))


def base(folder=None, named=None):
    repository = Repository.around(folder or Path.cwd())
    with base_of(repository, load_settings(), named) as (_, commit):
        return commit.id


@pytest.fixture
def branched(project):
    """The commits at which topic left main, and before that. Both branches have moved on."""
    older = project.commit("Older", {"nightbench.toml": reporting("cat cost"), "cost": "1"})
    fork = project.commit("Fork", {"cost": "2"})
    project.commit("Later", {"cost": "9"})
    project.git("switch", "--create", "topic", fork)
    project.commit("Topic")
    return fork, older


def test_uncommitted_work_fails_the_gate_and_the_checkout_is_as_it_was(project, home):
    project.commit("Start", {"nightbench.toml": FUNCTION, "lib.py": spinning(300_000)})
    project.write({"lib.py": "from added import work", "added.py": spinning(1_500_000)})
    before = hash_paths([project.root])
    answer = json.loads(nightbench("gate", "--json", expect=1).stdout)
    assert (answer["verdict"], answer["passed"], answer["b"]["uncommitted"]) == (
        "failed",
        False,
        True,
    )
    (result,) = answer["results"]
    assert (result["verdict"], result["conclusive"]) == ("slower", True)
    assert "The gate failed: work is slower" in (home / "gate/summary.md").read_text()
    assert hash_paths([project.root]) == before


def test_the_working_tree_is_taken_as_it_stands(project):
    settings = reporting("cat parts/* | wc -c")
    project.commit("Start", {"nightbench.toml": settings, "parts/a": "1", "parts/gone": "22"})
    project.commit("Ignore", {".gitignore": "*.tmp"})
    (project.root / "parts/gone").unlink()
    project.write({"parts/a": "4444", "parts/new ü": "1", "parts/ignored.tmp": "88888888"})
    assert gate().comparison.differences[0].medians == (3, 5)


def test_edits_count_in_a_submodule_that_git_status_is_told_to_ignore(project, tmp_path):
    project.commit("Library", {"cost": "1"})
    project.git("clone", project.root, tmp_path / "library")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "library", "lib")
    project.git("config", "--file=.gitmodules", "submodule.lib.ignore", "dirty")
    project.commit("Start", {"nightbench.toml": reporting("cat lib/cost")})
    project.write({"lib/cost": "2"})
    assert gate().comparison.differences[0].medians == (1, 2)


def test_an_editable_install_does_not_hide_the_revision_from_a_command(
    project, tmp_path, monkeypatch
):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "price.pth").write_text(f"{project.root / 'lib'}\n")
    monkeypatch.setenv("PATH", str(environment / "bin"), prepend=":")
    settings = reporting("python -m price")
    project.commit("Start", {"nightbench.toml": settings, "lib/price.py": "print(1)"})
    project.write({"lib/price.py": "print(20)"})
    assert gate().comparison.differences[0].medians == (1, 20)


def test_a_benchmark_whose_file_is_new_is_told_how_to_get_a_base(project, branched):
    project.write({"new.sh": "cat cost", "nightbench.toml": reporting("sh new.sh")})
    assert "under suite" in gate_markdown(gate())
    project.write({"new.sh": "exit 3"})
    assert "under suite" not in gate_markdown(gate())


def test_the_base_is_the_merge_base_with_what_is_named_first(project, branched, monkeypatch):
    fork, older = branched
    project.git("branch", "release", older)
    assert base() == fork
    monkeypatch.setenv("GITHUB_BASE_REF", "release")
    assert base() == older
    project.write({"nightbench.toml": 'gate.base = "main"'})
    assert (base(), base(named="release")) == (fork, older)


def test_on_the_branch_itself_the_base_is_the_commit_before(project, branched):
    fork, _ = branched
    project.git("switch", "main")
    tip = project.git("rev-parse", "HEAD")
    project.write({"stray.log": ""})
    assert (base(), base(named="HEAD")) == (fork, tip)
    project.git("switch", "--detach")
    assert base() == fork
    project.write({"cost": "3"})
    assert base() == tip


@pytest.mark.parametrize("branch", ["topic", "main"])
def test_a_shallow_clone_is_deepened_elsewhere(project, branched, tmp_path, branch):
    clone = tmp_path / "clone"
    project.git("clone", "--depth=1", "--branch", branch, project.root.as_uri(), clone)
    before = hash_paths([clone])
    comparison = gate(clone / "nightbench.toml").comparison
    assert (comparison.first.id, comparison.differences[0].medians[0]) == (branched[0], 2)
    assert hash_paths([clone]) == before
    project.git("-C", clone, "remote", "set-url", "origin", tmp_path / "gone")
    with pytest.raises(InputError, match="git fetch --unshallow origin"):
        base(clone)


def test_no_base_is_explained(project):
    with pytest.raises(InputError, match="no commit yet"):
        base()
    project.commit("Only", {"nightbench.toml": reporting("echo 1")})
    assert "is the first commit" in nightbench("gate", expect=2).stderr
    with pytest.raises(InputError, match=r"no base 'mian'.*--base"):
        base(named="mian")


def test_a_trailer_accepts_a_slowdown_in_its_own_change_only(project, branched):
    project.commit("Slow\n\nNightbench-Accept: other: not this one", {"cost": "3"})
    assert gate().verdict == "failed"
    project.commit("Explain\n\nNightbench-Accept: demo: it checks more")
    accepted = gate()
    assert (accepted.verdict, gate_json(accepted)["passed"]) == ("passed", True)
    assert "it checks more" in gate_markdown(accepted)
    project.git("branch", "--force", "main")
    project.commit("Slower still", {"cost": "4"})
    assert gate().verdict == "failed"


@pytest.mark.parametrize(
    ("table", "passed"), [("", True), ('[gate]\ninconclusive = "fail"', False)]
)
def test_a_gate_that_could_not_see_says_so(project, branched, table, passed):
    wavering = "echo >> runs; test -e wavers && echo $(($(wc -l < runs) % 2 * 9 + 1)) || echo 4"
    project.commit("Noise", {"nightbench.toml": reporting(wavering, table), "wavers": ""})
    found = gate()
    assert (found.verdict, found.passed) == ("inconclusive", passed)
    assert "demo.work is not ruled out" in headline(found)


def test_a_failure_fails_a_floor_holds_and_what_is_new_is_not_cleared(project, branched):
    project.write({"cost": "broken"})
    assert headline(gate()) == "The gate failed: demo failed."
    floor = '[metrics."demo.work"]\nat_most = 1'
    project.write({"cost": "2", "nightbench.toml": reporting("cat cost", floor)})
    assert gate().verdict == "failed"
    project.write({"new": "1", "nightbench.toml": reporting("cat new")})
    assert headline(gate()).endswith("inconclusive: nothing could be compared; no base for demo.")


def test_the_metrics_that_a_benchmark_lists_are_gated(project):
    settings = FUNCTION + 'metrics = ["wall_time", "allocated_memory"]\ncalls = 1'
    project.commit("Start", {"nightbench.toml": settings, "lib.py": "work = lambda: bytes(10**6)"})
    project.write({"lib.py": "work = lambda: bytes(10**7)"})
    contests = with_kept_metrics(plan_contests(load_settings(), rounds=3), also_by_default=False)
    time, memory = run_gate(load_settings(), contests).comparison.differences
    assert (time.measurement.metric, memory.measurement.metric) == ("wall_time", "allocated_memory")
    assert memory.ratio[1] == pytest.approx(10, rel=0.01)


def test_allocated_memory_can_be_asked_for_though_metrics_lacks_it(project):
    files = {"nightbench.toml": FUNCTION + "calls = 1", "lib.py": "work = lambda: bytes(10**6)"}
    project.commit("Start", files)
    project.write({"lib.py": "work = lambda: bytes(10**7)"})
    contests = plan_contests(load_settings(), metric="allocated_memory", rounds=3)
    (memory,) = run_gate(load_settings(), contests).refused
    assert memory.ratio[1] == pytest.approx(10, rel=0.01)


def test_a_killed_gate_leaves_no_process_and_the_next_run_cleans_up(project, tmp_path, monkeypatch):
    scratch, note = tmp_path / "scratch", tmp_path / "pid"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", None)
    hanging = f"test -e {note} || {{ setsid sleep 600 & echo $! > new; mv new {note}; wait; }}"
    project.commit("Start", {"nightbench.toml": reporting(f"{hanging}; echo 1")})
    project.commit("Next")
    with subprocess.Popen([*NIGHTBENCH, "gate"]) as process:
        wait_for(note.exists, "the benchmark")
        daemon = psutil.Process(int(note.read_text()))
        process.kill()
    wait_for(lambda: not daemon.is_running() or daemon.status() == "zombie", "the daemon's end")
    assert list(scratch.glob(".nightbench.*"))
    assert gate().verdict == "passed"
    assert not list(scratch.glob(".nightbench.*"))


def test_ci_gate_needs_no_history_and_ends_with_its_verdict(project, home, monkeypatch, tmp_path):
    settings = FUNCTION + "repeats = 1"
    project.commit("Fast", {"nightbench.toml": settings, "lib.py": spinning(300_000)})
    project.git("switch", "--create", "topic")
    project.commit("Slow", {"lib.py": spinning(1_500_000)})
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    job = [*DAGSTER, "job", "execute", "-m", "dagster_project.definitions", "-j", "ci_gate"]
    done = subprocess.run(job, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 1, done.stdout
    assert done.stdout.splitlines()[-1].startswith("The gate failed: work is slower")
    summary = (home / "gate/summary.md").read_text()
    assert summary in (tmp_path / "summary.md").read_text()
    assert "peak\\_memory" in summary
    assert "The gate failed" in (home / "report/index.html").read_text()
    assert command("runs", "--json")[-1]["status"] == "failed"


def test_ci_gate_honours_what_was_accepted_in_the_history_for_this_change(project, branched, home):
    def verdict():
        return judge_own_benchmarks(load_settings(), home, "run").record.verdict

    slow = project.commit("Slow", {"cost": "4"})
    for value, commit in [*[(2, branched[0])] * 5, (4, slow)]:
        measurement = timed(value, "custom.demo.work", metric="value")
        add_run(home, Outcome(measurements=[measurement]), commit=commit)
    assert verdict() == "failed"
    command("accept", "demo.work", "--reason", "it checks more")
    assert verdict() == "passed"
    project.git("branch", "--force", "main")
    project.commit("Slower still", {"cost": "8"})
    assert verdict() == "failed"


@pytest.mark.parametrize(
    ("own", "by_history", "verdict"),
    [("passed", "inconclusive", "inconclusive"), ("inconclusive", "failed", "failed")],
)
def test_ci_gate_takes_the_worse_of_its_two_verdicts(own, by_history, verdict):
    record = GateRecord(run_id="run", verdict=own, headline=f"The gate {own}: own.")
    rest = Verdict(by_history != "failed", f"The gate {by_history}: rest.", "", conclusive=False)
    whole = joined(Paired(record, ""), rest, "run").record
    assert (whole.verdict, whole.headline) == (
        verdict,
        f"The gate {verdict}: rest. Otherwise: own.",
    )


def test_ci_gate_does_not_repeat_a_suspect_that_it_compares_with_its_base(project, branched, home):
    for _ in range(5):
        measurement = timed(0.5, "custom.demo.work", metric="value")
        add_run(home, Outcome(measurements=[measurement]), commit=branched[0])
    settings = tomllib.loads(Path("nightbench.toml").read_text())
    result = run_job("ci_gate", settings | {"history": {"testbed": "lab"}})
    assert result.success
    with History(home) as history:
        assert [each.result for each in examine(history, result.run_id, Rules())] == ["suspect"]


def test_a_misspelt_name_in_the_gates_list_is_not_dropped_in_silence(project, caplog):
    chosen = '[gate]\nbenchmarks = ["demo", "dmeo"]'
    project.commit("Start", {"nightbench.toml": reporting("echo 1", chosen)})
    warn_of_the_ungated(load_settings())
    assert [each.split()[0] for each in caplog.messages] == ["dmeo"]
    assert "Did you mean demo?" in caplog.text


def test_a_trailer_names_a_truth_value_as_the_gate_shows_it():
    accepted = Acceptance(label("sort", {"stable": True}), "it is stable now", "")
    assert accepted.covers("custom.sort", {"stable": True})
    assert not accepted.covers("custom.sort", {"stable": False})
