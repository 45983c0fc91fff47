import json
import re
import signal
import subprocess

import psutil
import pytest

from nightbench.formats.hashing import hash_paths
from tests.support.comparisons import spinning
from tests.support.running import NIGHTBENCH, nightbench
from tests.support.services import wait_for

pytestmark = pytest.mark.slow

# The benchmark reports what the file `cost` says, so that verdicts do not depend on this machine.
REPORTING = """
[benchmarks.demo]
command = 'cost=$(cat cost) && printf "name,value,unit\\nwork,$cost,s\\nrest,1,s\\n" > {results}'
"""


def compare(*arguments, expect):
    return json.loads(nightbench("compare", *arguments, "--json", expect=expect).stdout)


def verdicts(answer):
    return {result["series"]: result["verdict"] for result in answer["results"]}


def test_the_commit_that_slows_a_function_is_found(project):
    project.write({"nightbench.toml": '[benchmarks.work]\nfunction = "lib:work"\nthreshold = 0.5'})
    commits = [
        project.commit(f"Change {number}", {"lib.py": spinning(10**6 if number >= 2 else 250_000)})
        for number in range(4)
    ]
    project.write({"lib.py": "unfinished work"})
    before = hash_paths([project.root])

    chosen = ["--bisect", "work", "--benchmark", "work"]
    done = nightbench("compare", commits[0], "main", *chosen, expect=1)

    assert "The comparison failed: work is slower" in done.stdout
    assert f"The first slow commit is {commits[2][:10]} (Change 2): +" in done.stdout
    assert re.search(r"function +place +share.*\n.*\nwork +lib.py:4", done.stdout)
    assert "uncommitted changes" in done.stdout
    assert hash_paths([project.root]) == before


def test_verdicts_and_exit_codes(project, home):
    project.commit("Fast", {"nightbench.toml": REPORTING, "cost": "2"})
    project.commit("Slow", {"cost": "3"})

    slower = compare("HEAD~", "HEAD", expect=1)
    assert verdicts(slower) == {
        "custom.demo.work": "slower",
        "custom.demo.rest": "no difference shown",
    }
    work = slower["results"][0]
    assert [work[key] for key in ("a", "b", "low", "ratio", "high")] == pytest.approx(
        [2, 3, 1.5, 1.5, 1.5]
    )
    faster = compare("HEAD", "HEAD~", "--benchmark", "custom.demo.work", expect=0)
    assert verdicts(faster) == {"custom.demo.work": "faster"}
    tolerant = nightbench("compare", "HEAD~", "HEAD", "--threshold", "0.6", "--bisect", "demo")
    assert "no slowdown to bisect" in tolerant.stdout
    assert [path.name for path in home.iterdir()] == ["cache"]


def test_a_new_benchmark_passes_and_a_broken_one_fails(project):
    new = '[benchmarks.new]\ncommand = "test -e new"\nthreshold = 100'
    old = project.commit("Old", {"nightbench.toml": REPORTING + new, "cost": "1"})
    project.commit("New", {"new": ""})

    added = compare(old, "HEAD", "--rounds", "3", expect=0)
    assert [failure["commit"] for failure in added["failures"]] == [old]
    assert len(added["results"]) == 2
    broken = nightbench("compare", "HEAD", old, "--rounds", "3", expect=1).stdout
    assert "Failed: new: the command exited with code 1" in broken
    shared = nightbench(
        "compare", old, old, "--rounds", "3", "--format", "markdown", expect=1
    ).stdout
    assert shared.startswith("## Benchmarks\n\n**The comparison failed: new failed.**")
    assert shared.count("exited with code 1") == shared.count("It fails at the base too") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["HEAD", "mian"], "no commit 'mian'"),
        (["HEAD", "HEAD", "--bisect", "dmeo"], "Did you mean demo?"),
        (["HEAD", "HEAD", "--metric", "speed"], "no such series or metric"),
    ],
)
def test_a_mistake_is_explained(project, arguments, message):
    project.commit("Start", {"nightbench.toml": REPORTING, "cost": "1"})
    assert message in nightbench("compare", *arguments, expect=2).stderr


def test_it_needs_benchmarks_and_a_repository(tmp_path):
    assert "no benchmark is declared" in nightbench("compare", "a", "b", expect=2).stderr
    (tmp_path / "nightbench.toml").write_text(REPORTING)
    assert "git checkout" in nightbench("compare", "a", "b", cwd=tmp_path, expect=2).stderr


def test_ctrl_c_leaves_no_process_and_no_work_tree(project, tmp_path, monkeypatch):
    scratch, note = tmp_path / "scratch", tmp_path / "pid"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    hang = f"[benchmarks.hang]\ncommand = 'sleep 600 & echo $! > new; mv new {note}; wait'"
    project.commit("Start", {"nightbench.toml": hang})
    with subprocess.Popen([*NIGHTBENCH, "compare", "HEAD", "HEAD"]) as process:
        wait_for(note.exists, "the benchmark")
        assert list(scratch.iterdir())
        process.send_signal(signal.SIGTERM)  # The same path as SIGINT, which a runner may ignore.
    assert process.returncode == 130
    assert not psutil.pid_exists(int(note.read_text()))
    assert not list(scratch.iterdir())
