"""The gate on real processes: suites, metrics, and files that git ignores."""

import pytest

from nightbench.render.comparison import headline
from tests.support.comparisons import gated

pytestmark = pytest.mark.slow

ASV = {"nightbench.toml": '[benchmarks.a]\nasv = "b"\n', "b/__init__.py": ""}
TRACKED = "import lib\ndef track_steps(): return lib.STEPS\ntrack_steps.unit = 'bytes'\n"
KEPT = "def track_kept(): return 1\n"


@pytest.fixture
def suite(project):
    project.commit("Start", ASV | {"b/m.py": TRACKED + KEPT, "lib.py": "STEPS = 1"})


def verdicts(comparison):
    return {result.label.rpartition(".")[2]: result.verdict for result in comparison.results}


@pytest.mark.parametrize(("at_the_base", "verdict"), [("1", "failed"), ("nan", "passed")])
def test_a_skipped_member_is_named_and_a_new_skip_fails(project, at_the_base, verdict):
    files = {"b/m.py": TRACKED + KEPT, "lib.py": f"STEPS = float('{at_the_base}')"}
    project.commit("Start", ASV | files)
    project.write({"lib.py": "STEPS = float('nan')  # Since this change."})
    found = gated()
    assert found.verdict == verdict
    assert "a.m.track_steps" in headline(found)


def test_a_suite_that_imports_something_new_still_compares_its_old_members(project, suite):
    added = "from lib import load\ndef track_load(): return load()\n"
    project.write({"b/m.py": TRACKED + KEPT + added, "lib.py": "STEPS = 3\nload = lambda: 1"})
    found = gated()
    assert verdicts(found) == {
        "track_steps": "slower",
        "track_kept": "no difference shown",
        "track_load": "new",
    }
    assert "Both sides ran the base's version" in found.with_verdict("slower")[0].notes[-1]


def test_where_no_one_version_runs_at_both_sides_each_runs_its_own(project, suite):
    project.write({"b/m.py": TRACKED.replace("STEPS", "COUNT") + KEPT, "lib.py": "COUNT = 3"})
    (result,) = gated().with_verdict("slower")
    assert (result.medians, result.notes[-1][:29]) == ((1, 3), "Each side ran its own version")


def test_members_that_the_base_cannot_import_are_not_new(project):
    files = {"b/m.py": TRACKED, "b/other.py": KEPT, "lib.py": "import absent"}
    project.commit("Start", ASV | files)
    project.write({"lib.py": "STEPS = 3"})
    assert verdicts(gated())["track_steps"] == "inconclusive"


def test_a_member_that_is_no_longer_collected_fails(project, suite):
    project.write({"b/m.py": TRACKED.replace("track_steps", "steps") + KEPT})
    found = gated()
    assert headline(found) == "The gate failed: no longer measured: a.m.track_steps."
    assert found.cautions[0].startswith("The edit of b/m.py was not measured")


def test_a_pytest_member_that_is_moved_or_renamed_is_not_removed(project):
    def member(name, work):
        return f"def test_{name}(benchmark):\n    benchmark({work})\n"

    before = member("x", "int") + member("y", "str") + member("z", "list")
    project.commit(
        "Start", {"nightbench.toml": '[benchmarks.p]\npytest = "t"', "t/test_a.py": before}
    )
    project.write({"t/test_a.py": member("w", "list"), "t/test_b.py": member("x", "int")})
    assert [result.label for result in gated().with_verdict("removed")] == ["p.test_a.py::test_y"]


def test_a_name_that_was_not_applied_is_named(project):
    settings = '[history]\nthresholds = {"a.track_steps" = 9, elsewhere = 1}\n' + "".join(
        f'[metrics."{name}"]\nat_most = 5\n' for name in ("a.m.track_kept", "a.tpyo", "reward.x")
    )
    files = {"b/m.py": TRACKED + KEPT, "lib.py": "STEPS = 1"}
    project.commit("Start", ASV | files | {"nightbench.toml": ASV["nightbench.toml"] + settings})
    project.commit("Slow\n\nNightbench-Accept: a.track_steps: needed", {"lib.py": "STEPS = 3"})
    whole = "was not applied. Write the whole name, as in custom.a.m.track_steps."
    assert gated().cautions == [
        '[metrics."a.tpyo"] was not applied: it matches nothing that was measured.',
        f'"a.track_steps" in history.thresholds {whole}',
        f"The trailer for a.track_steps {whole}",
    ]


def test_a_failure_for_want_of_an_ignored_file_says_how_to_give_it(project):
    settings = '[benchmarks.v]\nfunction = "lib:work"\n'
    files = {"nightbench.toml": settings, ".gitignore": "_local.*\nother.txt"}
    project.commit("Start", files | {"lib.py": "import _local\nwork = int"})
    project.commit("Next")
    project.write({"_local.py": "", "other.txt": "", "_local.egg-info/PKG-INFO": ""})
    (caution,) = gated().cautions
    assert caution.startswith("Git ignores _local.py")
    assert "untracked" in caution


@pytest.mark.parametrize(
    ("listed", "metric", "metrics"),
    [
        ('metrics = ["wall_time", "allocated_memory"]', None, ["wall_time", "allocated_memory"]),
        ("", "allocated_memory", ["allocated_memory"]),
    ],
)
def test_the_metrics_that_are_listed_or_asked_for_are_gated(project, listed, metric, metrics):
    settings = f'[benchmarks.work]\nfunction = "lib:work"\ncalls = 1\n{listed}'
    project.commit("Start", {"nightbench.toml": settings, "lib.py": "work = lambda: bytes(10**6)"})
    project.write({"lib.py": "work = lambda: bytes(10**7)"})
    results = [found for found in gated(metric=metric).results if found.series.metric in metrics]
    assert [result.series.metric for result in results] == metrics
    assert (results[-1].verdict, results[-1].ratio[1]) == ("slower", pytest.approx(10, rel=0.01))
