"""The partitions, sensors and decision jobs inside a team's own project, in this process."""

import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest

from dagster_nightbench.definitions import nightbench_definitions
from nightbench.history.review.decisions import new_decision
from nightbench.history.store.history import History
from nightbench.render.addresses import make_server_folder
from nightbench.render.report.page import report_page
from tests.support.docs import code_blocks
from tests.support.running import nightbench
from tests.support.services import wait_for

pytestmark = pytest.mark.slow

ASSET = dg.AssetKey("benchmarks_by_commit")
SETTINGS = """
[investigate]
enabled = false

[benchmarks.first]
command = "test ! -e broken"
repeats = 1
warmup = 0

[benchmarks.second]
command = "test ! -e broken"
repeats = 1
warmup = 0
"""


class Team:
    def __init__(self, instance):
        @dg.op
        def accept(): ...

        own = dg.Definitions(
            jobs=[dg.GraphDefinition("review", node_defs=[accept]).to_job()],
            resources={"history": "the team's own"},
        )
        self.definitions = dg.Definitions.merge(own, nightbench_definitions(backfills=True))
        self.instance, self.cursors = instance, {}

    def tick(self, name="benchmark_commits"):
        """Do what the daemon does."""
        cursor, resources = self.cursors.get(name), self.definitions.resources
        with dg.build_sensor_context(self.instance, cursor, resources=resources) as context:
            result = self.definitions.resolve_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = result.cursor
        for event in result.asset_events:
            self.instance.report_runless_asset_event(event)
        return result

    def keys(self):
        return self.instance.get_dynamic_partitions("nightbench_commits")

    def subjects(self):
        return [" ".join(key.split()[2:]) for key in self.keys()]

    def materialize(self, name):
        return self.definitions.resolve_implicit_global_asset_job_def().execute_in_process(
            instance=self.instance, asset_selection=[dg.AssetKey(name)], raise_on_error=False
        )

    def check(self, asset, name="no_regression"):
        key = dg.AssetCheckKey(dg.AssetKey(asset), name)
        return self.instance.get_latest_asset_check_evaluation_record(key).evaluation

    def execute(self, job, **config):
        return self.definitions.resolve_job_def(job).execute_in_process(
            {"ops": {job.partition("_")[0]: {"config": config}}},
            self.instance,
            raise_on_error=False,
        )


@pytest.fixture
def team(project):
    project.commit("Start", {"nightbench.toml": SETTINGS})
    with dg.DagsterInstance.ephemeral() as instance:
        yield Team(instance)


def test_a_teams_jobs_of_all_assets_need_no_commit(team):
    @dg.asset(partitions_def=dg.DailyPartitionsDefinition("2020-01-01"))
    def sales(): ...

    jobs = [dg.define_asset_job("all"), eval(code_blocks("dagster.md", "python")[1])]
    merged = dg.Definitions.merge(dg.Definitions([sales], jobs=jobs), nightbench_definitions())
    assert merged.resolve_job_def("all").partitions_def == sales.partitions_def
    assert [node.name for node in merged.resolve_job_def("ours").nodes] == ["sales"]


def test_a_benchmark_alone_writes_the_report_that_it_links_to(team, home):
    make_server_folder(home)
    (event,) = team.materialize("custom_first").asset_materializations_for_node("custom_first")
    assert event.metadata["report"].url.endswith("/report")
    assert team.check("custom_first").metadata["report"] == event.metadata["report"]
    assert "first" in report_page(home).read_text()


def test_a_benchmark_alone_updates_the_check_of_all_regressions(team):
    team.materialize("regressions")
    Path("broken").touch()
    team.materialize("custom_first")
    assert "1 failed" in team.check("regressions", "no_open_regression").description


def test_partitions_follow_the_first_parents_of_the_baseline_branch(team, project):
    project.commit('Fix [a, b]... | "größe"\u2028now')
    project.git("switch", "--create", "feature")
    project.commit("On a branch")
    team.tick()
    assert team.subjects() == ["Start", "Fix a b größe now"]

    project.git("switch", "main")
    project.git("merge", "--no-ff", "feature", "--message", "Merge")
    project.git("commit", "--allow-empty", "--allow-empty-message", "--message", "")
    team.tick()
    assert team.subjects() == ["Start", "Fix a b größe now", "Merge", ""]

    project.git("reset", "--hard", "HEAD~3")
    project.commit("Rewritten")
    team.tick()
    assert team.subjects() == ["Start", "Rewritten"]


def test_without_the_baseline_branch_the_sensor_names_the_setting(team, project):
    project.git("branch", "--move", "trunk")
    assert "history.baseline_branch" in team.tick().skip_message
    assert team.keys() == []


def test_a_backfill_of_old_commits_on_the_command_line_shows_once_and_in_order(team, project):
    project.commit("Second")
    commits = "".join(
        f"commit refs/heads/main\ncommitter t <t@example.invalid> {2_000_000_000 + number} +0000\n"
        f"data <<END\nNumber {number}\nEND\n" + "from refs/heads/main^0\n" * (number == 0)
        for number in range(1000)
    )
    subprocess.run(["git", "fast-import", "--quiet"], input=commits, text=True, check=True)
    team.tick()
    assert team.subjects() == [f"Number {number}" for number in range(1000)]

    for benchmarks in (["first"], ["first", "second"]):
        nightbench("backfill", "main~1001..main~1000", "--benchmark", benchmarks[-1])
        events = team.tick().asset_events
        assert [event.partition for event in events] == team.keys()[:2]
        shown = {name.split()[3] for name in events[0].metadata if name.startswith("Wall time of")}
        assert shown == set(benchmarks)
    assert team.subjects()[:3] == ["Start", "Second", "Number 0"]
    team.cursors.clear()
    assert team.tick().asset_events == []


def test_a_commit_that_does_not_run_fails_alone_with_its_reason(team, project):
    project.commit("Break it", {"broken": ""})
    project.git("rm", "broken")
    project.commit("Fix it")
    team.tick()
    first, broken, last = team.keys()
    result = team.definitions.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=team.instance,
        asset_selection=[ASSET],
        tags={
            "dagster/asset_partition_range_start": first,
            "dagster/asset_partition_range_end": last,
        },
        raise_on_error=False,
    )
    assert team.instance.get_materialized_partitions(ASSET) == {first, last}
    message = result.failure_data_for_node(ASSET.to_user_string()).error.message
    assert broken in message
    assert "exited with code 1" in message
    assert team.tick().asset_events == []


@pytest.mark.parametrize(
    ("job", "config", "message"),
    [
        ("accept_regression", {}, "needs a reason"),
        ("accept_regression", {"reason": "It is fine"}, "nothing to accept"),
        ("accept_regression", {"undo": True}, "`series` is empty"),
        ("mute_series", {"reason": "Noisy", "series": ["first"]}, "`until` is empty"),
        ("mute_series", {"reason": "Noisy", "series": ["x"], "until": "soon"}, "is not a date"),
        ("mute_series", {"reason": "Noisy", "series": ["x"], "until": "2999-01-31"}, "no series x"),
        ("exclude_run", {"reason": "A backup ran", "run": "abcdef12"}, "no run abcdef12"),
    ],
)
def test_a_mistaken_decision_fails_with_its_reason(team, home, job, config, message):
    result = team.execute(job, **config)
    assert message in result.failure_data_for_node(job.partition("_")[0]).error.message
    with History(home) as history:
        assert history.decisions() == history.runs() == []


def test_a_job_undoes_a_mute_and_the_end_of_a_mute_reaches_the_check(team, home):
    job = team.definitions.resolve_job_def("custom_benchmark")
    job.execute_in_process(instance=team.instance)
    Path("broken").touch()
    job.execute_in_process(instance=team.instance, raise_on_error=False)

    def passes():
        return team.check("custom_first").passed

    mute = {"series": ["first"], "until": "2999-01-31", "reason": "It is being rewritten"}
    assert not passes()
    assert team.execute("mute_series", **mute).success
    assert passes()
    assert team.check("custom_first").description.startswith(
        "Muted until 2999-01-31: It is being rewritten. first failed: "
    )
    assert team.execute("mute_series", series=["first"], undo=True).success
    assert not passes()

    end = datetime.now(UTC) + timedelta(seconds=2)
    with History(home) as history:
        for undone in history.decisions():
            history.merge(new_decision("mute", "Briefly", series_id=undone.series_id, until=end))
    team.tick("benchmark_decisions")
    wait_for(lambda: datetime.now(UTC) > end, "the mute to end")
    team.tick("benchmark_decisions")
    assert not passes()
