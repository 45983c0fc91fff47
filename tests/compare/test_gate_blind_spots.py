"""A gate that passes must say what it did not look at."""

import pytest

from nightbench.comparison.gate import run_gate
from nightbench.comparison.gate_wording import gate_remarks, gate_table, headline
from nightbench.comparison.planning import plan_contests
from nightbench.settings.loading import load_settings
from tests.support.comparisons import reporting

pytestmark = pytest.mark.slow

ASV = {"nightbench.toml": '[benchmarks.a]\nasv = "b"\n', "b/__init__.py": ""}
TRACKED = "import lib\ndef track_steps(): return lib.STEPS\ntrack_steps.unit = 'bytes'\n"
KEPT = "def track_kept(): return 1\n"
SCORED = '[benchmarks.q]\ncommand = "cat scores.json > {results}"\n'


def gate():
    settings = load_settings()
    return run_gate(settings, plan_contests(settings, rounds=3))


def said(found):
    return "\n".join(gate_remarks(found))


@pytest.fixture
def suite(project):
    project.commit("Start", ASV | {"b/m.py": TRACKED + KEPT, "lib.py": "STEPS = 1"})


@pytest.mark.parametrize(("at_the_base", "verdict"), [("1", "inconclusive"), ("nan", "passed")])
def test_a_skipped_member_is_named_and_a_new_skip_is_not_cleared(project, at_the_base, verdict):
    project.commit(
        "Start", ASV | {"b/m.py": TRACKED + KEPT, "lib.py": f"STEPS = float('{at_the_base}')"}
    )
    project.write({"lib.py": "STEPS = float('nan')  # Since this change."})
    found = gate()
    assert found.verdict == verdict
    assert "a.m.track_steps" in headline(found)


def test_a_suite_that_imports_something_new_still_compares_its_old_members(project, suite):
    added = "from lib import load\ndef track_load(): return load()\n"
    project.write({"b/m.py": TRACKED + KEPT + added, "lib.py": "STEPS = 3\nload = lambda: 1"})
    found = gate()
    assert [each.name for each in found.refused] == ["a.m.track_steps"]
    assert [each.benchmark for each in found.comparison.problems] == ["a.m.track_load"]
    assert "A's version of its files" in said(found)


def test_a_member_that_no_one_version_runs_at_both_is_not_called_new(project, suite):
    project.write({"b/m.py": TRACKED.replace("STEPS", "COUNT") + KEPT, "lib.py": "COUNT = 3"})
    found = gate()
    assert found.verdict == "inconclusive"
    assert "a.m.track_steps could not be measured at the base" in headline(found)


def test_a_member_that_is_no_longer_collected_is_named(project, suite):
    project.write({"b/m.py": TRACKED.replace("track_steps", "steps") + KEPT})
    found = gate()
    assert headline(found).endswith("in 1 series; the change removes track_steps.")
    assert "The edit of b/m.py was not measured" in said(found)


def test_a_removed_pytest_member_is_named_and_a_moved_one_is_not(project):
    test = "def test_{}(\n    benchmark,\n):\n    benchmark(int)\n"
    files = {"nightbench.toml": '[benchmarks.p]\npytest = "t"\nmethod = "turns"\n'}
    plain = "def test_plain(): pass\n"
    project.commit("Start", files | {"t/test_a.py": test.format("x") + test.format("y") + plain})
    project.write({"t/test_a.py": "", "t/test_b.py": test.format("x")})
    assert gate().comparison.removed == ["test_y"]


def test_a_name_that_was_not_applied_is_named(project, suite):
    settings = '[history]\nthresholds = {"a.track_steps" = 9, elsewhere = 1}\n' + "".join(
        f'[metrics."{each}"]\nat_most = 5\n' for each in ("a.m.track_kept", "a.tpyo", "reward.x")
    )
    project.commit(
        "Slow\n\nNightbench-Accept: a.track_steps: needed",
        {"nightbench.toml": ASV["nightbench.toml"] + settings, "lib.py": "STEPS = 3"},
    )
    whole = "was not applied. Write the whole name, as in custom.a.m.track_steps."
    assert gate().comparison.cautions == [
        '[metrics."a.tpyo"] was not applied: it matches nothing that was measured.',
        f'"a.track_steps" in history.thresholds {whole}',
        f"The trailer for a.track_steps {whole}",
    ]


def test_an_upgrade_is_said_to_be_unmeasured(project):
    files = {"nightbench.toml": reporting("echo 1"), "requirements.txt": "a==1", "uv.lock": ""}
    project.commit("Start", files)
    project.write({"requirements.txt": "a==2"})
    (caution,) = gate().comparison.cautions
    assert caution.startswith("The edit of requirements.txt was not measured")


def test_a_new_benchmark_is_held_to_its_floor(project):
    project.commit("Start", {"nightbench.toml": ""})
    floor = "[metrics.accuracy]\nat_least = 0.9\n"
    project.write({"nightbench.toml": SCORED + floor, "scores.json": '{"accuracy": 0.5}'})
    found = gate()
    assert found.verdict == "failed"
    assert "accuracy is 0.5, and must be at least 0.9" in said(found)


def test_the_suggested_trailer_accepts_no_loss_of_quality(project):
    settings = '[benchmarks.q]\nfunction = "m:score"\nmetrics = ["accuracy", "latency"]\n'
    module = "def score(): return dict(accuracy={}, latency={})"
    project.commit("Start", {"nightbench.toml": settings, "m.py": module.format(0.9, 1)})
    project.git("switch", "--create", "topic")
    project.commit("Slow", {"m.py": module.format(0.9, 20)})
    trailer = gate_remarks(gate())[-1].partition("with the line ")[2].replace("WHY", "needed")
    project.commit(f"Worse\n\n{trailer}", {"m.py": module.format(0.4, 20)})
    found = gate()
    assert [each.measurement.metric for each in found.refused] == ["accuracy"]
    assert sorted(row[-1] for row in gate_table(found).rows) == ["slower, accepted", "worse"]


def test_a_failure_for_want_of_an_ignored_file_says_how_to_lend_it(project):
    settings = '[benchmarks.v]\nfunction = "lib:work"\n'
    files = {"nightbench.toml": settings, ".gitignore": "_version.*\nother.txt"}
    project.commit("Start", files | {"lib.py": "import _version\nwork = int"})
    project.commit("Next")
    project.write({"_version.py": "", "other.txt": "", "_version.egg-info/PKG-INFO": ""})
    (caution,) = gate().comparison.cautions
    assert caution.startswith("Git ignores _version.py")
    assert "untracked" in caution


def test_unpushed_commits_below_the_base_are_pointed_out(project, tmp_path):
    project.commit("Start", {"nightbench.toml": reporting("cat cost"), "cost": "1"})
    project.git("init", "--bare", tmp_path / "remote")
    project.git("remote", "add", "origin", tmp_path / "remote")
    project.git("push", "--set-upstream", "origin", "main")
    project.commit("Slow", {"cost": "3"})
    assert gate().comparison.cautions == []
    project.commit("Write the docs")
    assert "`--base origin/main`" in said(gate())
