import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import nightbench

LIBRARY = "STEPS = {}\ndef work():\n    return sum(range(STEPS))\n"
SUITES = {
    "nightbench.toml": '[benchmarks.a]\nasv = "benchmarks"\nrepeats = 1\n'
    '[benchmarks.p]\npytest = "tests"\nrepeats = 1\n',
    ".gitignore": ".asv\n__pycache__\n",
    "benchmarks/__init__.py": "",
    "benchmarks/b.py": "import library\n"
    "def time_work(): library.work()\n"
    "def track_steps(scale): return scale * library.STEPS\n"
    "track_steps.params, track_steps.param_names, track_steps.unit = [2], ['scale'], 'bytes'\n",
    "tests/test_b.py": "import library\ndef test_work(benchmark): assert benchmark(library.work)\n",
}


def test_one_member_is_run_alone_and_the_others_are_not_missed(project):
    project.commit("Start", SUITES | {"library.py": LIBRARY.format(10)})
    nightbench("run", "--benchmark", "a")
    nightbench("run", "--benchmark", "a.track_steps")
    rows = json.loads(nightbench("history", "list", "--json").stdout)
    assert {row["name"]: row["count"] for row in rows} == {
        "custom.a.b.time_work": 1,
        "custom.a.b.track_steps": 2,
    }
    assert json.loads(nightbench("history", "check", "--json").stdout)["failures"] == []


@pytest.mark.drill
@pytest.mark.timeout(1800)  # pytest takes minutes to start under Valgrind on a busy machine.
@pytest.mark.parametrize("method", ["together", "turns", "instructions"])
def test_every_member_is_compared_with_every_method(project, method):
    project.commit("Start", {"library.py": LIBRARY.format(100_000)})
    project.commit("Slow down", SUITES | {"library.py": LIBRARY.format(400_000)})
    done = nightbench("compare", "HEAD~1", "HEAD", "--method", method, "--json", expect=1)
    answer = json.loads(done.stdout)
    assert [each["verdict"] for each in answer["results"]] == ["slower"] * 3, answer


@pytest.mark.drill
def test_a_step_in_what_asv_itself_wrote_is_found_at_its_commit(project, tmp_path, monkeypatch):
    settings = {"version": 1, "repo": ".", "branches": ["HEAD"], "results_dir": ".asv/results"}
    settings["environment_type"] = "existing"
    project.write(SUITES | {"asv.conf.json": json.dumps(settings)})
    commits = []
    for day in range(1, 10):
        for role in ("AUTHOR", "COMMITTER"):
            monkeypatch.setenv(f"GIT_{role}_DATE", f"2025-01-0{day}T12:00:00Z")
        library = LIBRARY.format(1000 if day < 7 else 2000)
        commits.append(project.commit(f"Day {day}", {"library.py": f"{library}# {day}\n"}))
    environment = os.environ | {"HOME": str(tmp_path), "ASV_PYTHONPATH": str(Path.cwd())}

    def asv(*arguments):
        subprocess.run([sys.executable, "-B", "-m", "asv", *arguments], env=environment, check=True)

    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    asv("machine", "--yes")
    for commit in reversed(commits):
        project.git("checkout", commit, "--", "library.py")
        asv("run", "--python=same", "--quick", "--bench=track", "--set-commit-hash", commit)
    nightbench("history", "import", ".asv/results")
    (found,) = json.loads(nightbench("history", "check", "--json", expect=1).stdout)["regressions"]
    assert (found["name"], found["parameters"]["scale"]) == ("b.track_steps", 2)
    step = found["regression"]
    assert [step["last_good_commit"], step["first_bad_commit"]] == commits[5:7]
