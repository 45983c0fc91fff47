"""The gate's rule for passing. A fake runner reads each benchmark's time from a file."""

import json

import pytest

from nightbench.errors import InputError
from nightbench.history.rules import rules_of
from nightbench.history.trailers import acceptances_in, covers, stated_size
from nightbench.model import Acceptance, Series, label
from nightbench.render.comparison import comparison_document, comparison_json, headline
from nightbench.render.markdown import to_markdown
from nightbench.settings.loading import Settings
from nightbench.steps import Outcome
from tests.history.nights import add_run, command, timed
from tests.support.comparisons import gated
from tests.support.fake_runner import FakeRunner
from tests.support.running import nightbench

WORK = '[benchmarks.work]\ncommand = "cost"\n'
SUITE = '[benchmarks.work]\ncommand = "bench/target"\nsuite = ["bench"]\n'
OTHER = '[benchmarks.other]\ncommand = "other"\n'


def gate(**options):
    return gated(runner=FakeRunner(), **options)


def summary(comparison):
    return to_markdown(comparison_document(comparison)).replace("\\", "")


@pytest.fixture
def change(project):
    """A branch off main, where ``work`` takes 2 s and ``other`` 1 s."""
    project.commit("Start", {"nightbench.toml": WORK + OTHER, "cost": "2", "other": "1"})
    project.git("switch", "--create", "topic")
    return project


def test_a_cleared_change_passes_and_a_slower_or_broken_one_fails(change):
    change.write({"cost": "2.04"})
    assert headline(gate()) == "The gate passed: no slowdown in 2 series."
    change.write({"cost": "3"})
    assert headline(gate()) == "The gate failed: work is slower (+50%)."
    change.write({"cost": "broken"})
    assert headline(gate()) == "The gate failed: work failed."


@pytest.mark.parametrize(
    ("at_base", "at_head", "passed"),
    [("fail", "fail", False), ("fail", "pass", False), ("pass", "pass", True)],
)
def test_what_is_undecided_passes_only_if_the_base_allows_it(project, at_base, at_head, passed):
    settings = WORK + '[gate]\ninconclusive = "{}"'
    project.commit("Start", {"nightbench.toml": settings.format(at_base), "cost": "2"})
    project.write({"nightbench.toml": settings.format(at_head), "cost": "1 4"})
    found = gate()
    assert (found.verdict, found.passed) == ("inconclusive", passed)
    assert "a slowdown of work is not ruled out" in headline(found)


def test_a_gate_that_compared_nothing_does_not_pass(project):
    project.commit("Start")
    project.commit("Add", {"nightbench.toml": WORK, "cost": "2"})
    found = gate()
    assert headline(found) == "The gate is inconclusive: nothing could be compared; new: work."
    assert not found.passed
    assert "list it under suite" in summary(found)


def cost_of_the_named_file(benchmark, number):
    """``bench/target`` names the file that holds the cost, as a benchmark names what it calls."""
    folder = benchmark.revision.path(benchmark.folder.resolve())
    return float((folder / (folder / benchmark.settings.command).read_text()).read_text())


@pytest.mark.parametrize(
    "edit",
    [
        {"bench/target": "src/idle"},
        {"nightbench.toml": SUITE.replace("bench/target", "bench/idle")},
        {"nightbench.toml": SUITE.replace('"bench"', '"bench", "src"')},
    ],
    ids=["its file", "its command", "its suite"],
)
def test_an_edit_of_the_benchmark_hides_no_slowdown(project, edit):
    files = {"bench/target": "src/cost", "bench/idle": "src/idle", "src/cost": "2", "src/idle": "1"}
    project.commit("Start", {"nightbench.toml": SUITE, **files})
    project.write(edit)
    assert gated(runner=FakeRunner(cost_of_the_named_file)).passed
    project.write({"src/cost": "6"})
    found = gated(runner=FakeRunner(cost_of_the_named_file))
    assert headline(found) == "The gate failed: work is slower (+200%)."
    assert "Both sides ran the base's version" in summary(found)


@pytest.mark.parametrize(("source", "rounds"), [("size = 1  # Small.", 4), ("size = 2", 8)])
def test_the_bases_version_runs_only_if_the_code_of_the_benchmark_differs(project, source, rounds):
    files = {"bench/target": "2", "bench/sizes.py": "size = 1"}
    project.commit("Start", {"nightbench.toml": SUITE, **files})
    project.write({"bench/sizes.py": source})
    runner = FakeRunner()
    assert gated(runner=runner).passed
    assert runner.rounds["work"] == rounds


def test_a_replaced_parameter_hides_no_slowdown(project):
    table = '[benchmarks.work]\ncommand = "{{size}}"\nparameters = {{ size = ["{}"] }}'
    project.commit("Start", {"nightbench.toml": table.format("large"), "large": "2", "small": "1"})
    project.write({"nightbench.toml": table.format("small")})
    assert gate().passed
    project.write({"large": "6"})
    assert headline(gate()) == "The gate failed: work (size=large) is slower (+200%)."


@pytest.mark.parametrize(("package", "suite"), [("shop", "shop"), ("src/shop", "src")])
def test_a_suite_that_holds_the_projects_package_is_refused(project, package, suite):
    files = {"pyproject.toml": "[project]\nname = 'shop'", f"{package}/__init__.py": ""}
    project.commit("Start", {"nightbench.toml": f'{WORK}suite = ["{suite}"]', "cost": "2", **files})
    project.write({"cost": "2.0"})
    with pytest.raises(InputError, match="holds the package shop"):
        gate()


def test_a_renamed_script_is_compared_with_the_old_one(change):
    change.git("mv", "cost", "price")
    change.write({"price": "20", "nightbench.toml": WORK.replace("cost", "price") + OTHER})
    (result,) = gate().unaccepted("slower")
    assert result.medians == (2, 20)
    assert result.notes == ["Each side ran its own version, since neither runs at the other."]


def test_a_benchmark_that_the_base_declares_and_cannot_run_is_not_new(project):
    project.commit("Start", {"nightbench.toml": WORK + OTHER, "cost": "broken", "other": "1"})
    project.write({"cost": "2"})
    assert gate().verdict == "inconclusive"


def test_a_benchmark_that_the_base_skipped_is_new(project):
    project.commit("Start", {"nightbench.toml": WORK + OTHER, "cost": "skips", "other": "1"})
    project.write({"cost": "2"})
    assert headline(gate()) == "The gate passed: no slowdown in 1 series; new: work."


def test_a_new_benchmark_is_measured_listed_and_held_to_its_ceiling(change):
    added = WORK + OTHER + '[benchmarks.added]\ncommand = "added"\n'
    change.write({"nightbench.toml": added, "added": "7"})
    found = gate()
    assert headline(found) == "The gate passed: no slowdown in 2 series; new: added."
    assert comparison_json(found)["new"][0]["b"] == 7
    change.write({"nightbench.toml": added + "[metrics.added]\nat_most = 5"})
    assert "wall_time is 7 s, and must be at most 5 s" in summary(gate())
    assert gate().verdict == "failed"


@pytest.mark.parametrize(
    "files",
    [
        {"nightbench.toml": OTHER},
        {"nightbench.toml": WORK + OTHER + '[gate]\nbenchmarks = ["other"]'},
        {"cost": "skips"},
    ],
    ids=["removed", "not selected", "skipped"],
)
def test_a_benchmark_that_is_no_longer_measured_fails_unless_accepted(change, files):
    change.commit("Drop", files)
    found = gate()
    assert headline(found) == "The gate failed: no longer measured: work."
    assert comparison_json(found)["removed"] == ["work"]
    change.commit("Explain\n\nNightbench-Accept: work: the feature is gone")
    assert gate().passed


def test_a_dropped_parameter_is_a_removal(project):
    sizes = WORK + "parameters = {{ size = {} }}"
    project.commit("Start", {"nightbench.toml": sizes.format([1, 1000]), "cost": "2"})
    project.write({"nightbench.toml": sizes.format([1])})
    assert [result.label for result in gate().with_verdict("removed")] == ["work (size=1000)"]


def test_an_edit_of_the_script_that_is_measured_is_pointed_out(change):
    change.write({"cost": "1"})
    assert "work: cost differs between the two. If it is the benchmark itself" in summary(gate())


def test_a_rename_is_no_removal(change):
    change.write({"nightbench.toml": WORK.replace("work", "labour") + OTHER})
    found = gate()
    assert (found.verdict, found.cautions) == ("passed", ["Renamed: work to labour."])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (WORK + "threshold = 20\n" + OTHER, "benchmarks.work.threshold"),
        (WORK + OTHER + "[history]\nthreshold = 20", "history.threshold"),
        (WORK + OTHER + '[metrics."*"]\nthreshold = 20', "metrics.*.threshold"),
        (WORK + OTHER + '[metrics.work]\nbetter = "higher"', "metrics.work.better"),
        (WORK + 'metrics = ["peak_memory"]\n' + OTHER, "benchmarks.work.metrics"),
    ],
)
def test_the_base_judges_a_change_that_loosens_the_settings(change, settings, named):
    change.write({"nightbench.toml": settings, "cost": "20"})
    found = gated(runner=FakeRunner(lambda *at: {"peak_memory": 1, "wall_time": time_of(*at)}))
    assert [result.label for result in found.unaccepted("slower")] == ["work"]
    assert f"The change edits the settings {named}" in summary(found)


def time_of(benchmark, number):
    return float((benchmark.revision.tree / benchmark.settings.command).read_text())


def test_a_change_cannot_lift_a_ceiling_or_choose_its_own_base(project, monkeypatch):
    ceiling = WORK + "threshold = 9\n[metrics.work]\nat_most = 3\n"
    project.commit("Start", {"nightbench.toml": ceiling, "cost": "2"})
    project.git("switch", "--create", "topic")
    project.commit("Slow", {"nightbench.toml": WORK + '[gate]\nbase = "HEAD"', "cost": "4"})
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    assert "must be at most 3 s" in summary(gate())


def test_a_trailer_accepts_a_slowdown_in_its_own_change_only(change):
    change.commit("Slow\n\nNightbench-Accept: other: not this one", {"cost": "3"})
    assert gate().verdict == "failed"
    change.commit("Explain\n\nNightbench-Accept: work: it checks more")
    accepted = gate()
    assert headline(accepted) == "The gate passed: accepted: work; no slowdown in 1 series."
    assert "it checks more" in summary(accepted)
    change.git("branch", "--force", "main")
    change.commit("Slower still", {"cost": "4"})
    assert gate().verdict == "failed"


@pytest.mark.parametrize(
    ("reason", "cost", "passed"),
    [
        ("a few percent", "2.28", True),
        ("a few percent", "2.4", False),
        ("a few percent", "20", False),
        ("up to 50%, for safety", "3.1", True),
        ("up to 50%, for safety", "3.2", False),
    ],
)
def test_a_trailer_accepts_its_size_plus_the_threshold(change, reason, cost, passed):
    change.commit(f"Slow\n\nNightbench-Accept: work: {reason}", {"cost": "2.2"})
    change.commit("Go on", {"cost": cost})
    found = gate()
    assert (found.passed, "Accept it again" in summary(found)) == (passed, not passed)


def test_a_trailer_does_not_accept_uncommitted_work_or_a_failure(change):
    change.commit("Slow\n\nNightbench-Accept: work: needed", {"cost": "2.2"})
    for cost in ("9", "broken"):
        change.write({"cost": cost})
        assert gate().verdict == "failed"


@pytest.mark.parametrize(
    ("reason", "size"),
    [
        ("up to 20%", 1.2),
        ("+7.5% for the check", 1.075),
        ("20%: it is stable now", 1.2),
        ("it is 3x slower, and right", 3),
        ("2 times slower", 2),
        ("it now covers 90% of the cases", None),
        ("90% of callers want this", None),
        ("needed for 2x2 grids", None),
    ],
)
def test_the_size_that_a_reason_states(reason, size):
    assert stated_size(Acceptance("work", reason, "")) == size


@pytest.mark.parametrize("value", [True, "3, 4", "(3, 4)", "{'a': 1, 'b': 2}", "a, b=c"])
def test_a_trailer_names_parameters_as_the_gate_shows_them(value):
    parameters = {"shape": value, "size": 1}
    log = f"abc Slow\n\nNightbench-Accept: {label('fit', parameters)}: safer (see: notes)"
    (trailer,) = acceptances_in(log)
    assert trailer.reason == "safer (see: notes)"
    assert covers(trailer, Series.named("custom.fit", parameters))
    assert not covers(trailer, Series.named("custom.fit", parameters | {"shape": "3"}))


def test_a_label_accepts_and_a_setting_makes_it_the_only_way(project, tmp_path, monkeypatch):
    project.commit("Start", {"nightbench.toml": WORK + '[gate]\naccept = "label"', "cost": "2"})
    project.git("switch", "--create", "topic")
    project.commit("Slow\n\nNightbench-Accept: work: mine", {"nightbench.toml": WORK, "cost": "3"})
    assert "a maintainer can add the label nightbench-accept" in summary(gate())
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    for name, passed in [("bug", False), ("nightbench-accept", True)]:
        event = {"pull_request": {"labels": [{"name": name}]}}
        (tmp_path / "event.json").write_text(json.dumps(event))
        assert gate().passed == passed


def test_what_the_history_accepted_counts_for_that_change_only(change, home):
    start, slow = change.git("rev-parse", "HEAD"), change.commit("Slow", {"cost": "4"})
    for value, commit in [*[(2, start)] * 5, (4, slow)]:
        add_run(home, Outcome(measurements=[timed(value, "custom.work")]), commit=commit)
    assert gate().verdict == "failed"
    command("accept", "work", "--reason", "it checks more")
    assert gate().verdict == "passed"
    change.git("branch", "--force", "main")
    change.commit("Slower still", {"cost": "8"})
    assert gate().verdict == "failed"


@pytest.mark.parametrize("cost", ["9", "1 4", "broken"])
def test_a_muted_series_fails_no_gate(change, home, cost):
    add_run(home, Outcome(measurements=[timed(2, "custom.work")]))
    command("mute", "work", "--until", "2999-01-01", "--reason", "being replaced")
    change.write({"cost": cost})
    assert gate().passed
    change.write({"other": "9"})
    assert not gate().passed


@pytest.mark.parametrize(
    ("names", "message"),
    [('["work", "ohter"]', "Did you mean other"), ('["reward"]', "none of your own benchmarks")],
)
def test_a_list_that_names_the_wrong_thing_is_refused(change, names, message):
    change.write({"nightbench.toml": f"{WORK}{OTHER}[gate]\nbenchmarks = {names}"})
    with pytest.raises(InputError, match=message):
        gate()


@pytest.mark.parametrize(
    ("settings", "threshold"),
    [
        ({"metrics": {"*": {"threshold": 0.5}}}, 0.02),
        ({"metrics": {"loss": {"threshold": 0.5}}}, 0.02),
        ({"history": {"thresholds": {"custom": 0.5, "*:loss": 0.5}}}, 0.02),
        ({"history": {"thresholds": {"fit:loss": 0.3, "custom": 0.5}}}, 0.3),
        ({"metrics": {"custom.fit": {"threshold": 0.4}}}, 0.4),
    ],
)
def test_the_most_specific_threshold_wins(settings, threshold):
    own = {"benchmarks": {"fit": {"command": "true", "threshold": 0.02}}}
    series = Series.of(timed(1, "custom.fit", metric="loss"))
    assert rules_of(Settings.model_validate(own | settings)).threshold(series) == threshold


def test_unpushed_commits_below_the_base_are_pointed_out(project, tmp_path):
    project.commit("Start", {"nightbench.toml": WORK, "cost": "1"})
    project.git("init", "--bare", tmp_path / "remote")
    project.git("remote", "add", "origin", tmp_path / "remote")
    project.git("push", "--set-upstream", "origin", "main")
    project.commit("Slow", {"cost": "3"})
    assert gate().cautions == []
    project.commit("Write the docs")
    assert "`--base origin/main`" in summary(gate())


def write_shard(folder, number, count):
    file = folder / f"{number}-{count}.json"
    file.write_text(json.dumps(comparison_json(gate(shard=(number, count)))))
    return file


def test_shards_cover_each_benchmark_once_and_merge_to_one_verdict(change, tmp_path):
    change.write({"cost": "3"})
    files = [write_shard(tmp_path, number, 3) for number in (1, 2, 3)]
    assert [json.loads(file.read_text())["passed"] for file in files] == [True, False, True]
    merged = json.loads(nightbench("gate", "--merge", *files, "--json", expect=1).stdout)
    found = {result["benchmark"]: result["verdict"] for result in merged["results"]}
    assert (found, len(merged["results"])) == (
        {"other": "no difference shown", "work": "slower"},
        2,
    )
    missing = nightbench("gate", "--merge", files[0], files[2], expect=1).stdout
    assert "Shard 2/3 is missing" in missing


def test_files_that_are_not_one_runs_shards_are_refused(change, tmp_path):
    first = write_shard(tmp_path, 1, 2)
    change.commit("Move on")
    (tmp_path / "list.json").write_text("[]")
    for other, message in [
        (write_shard(tmp_path, 2, 2), "compares other commits"),
        (tmp_path / "list.json", "not the result of a shard"),
    ]:
        assert message in nightbench("gate", "--merge", first, other, expect=2).stderr
    assert "Write I/N" in nightbench("gate", "--shard", "3/2", expect=2).stderr
