import shutil
from pathlib import Path
from urllib.parse import quote

import dagster as dg
import pytest

from dagster_nightbench.jobs.sensors import mongo_outbox
from dagster_nightbench.resources.mongo import MongoResource
from dagster_nightbench.resources.nightbench import build_resources
from nightbench.cli.health_checks import check_mongo
from nightbench.errors import InputError, NightbenchError
from nightbench.history.mongo.endpoint import configured_endpoint
from nightbench.history.mongo.outbox import SHARED, Outbox
from nightbench.history.mongo.shared_copy import SharedCopy
from nightbench.history.records import Entry
from nightbench.settings.loading import Settings
from nightbench.settings.tables import MongoSettings
from nightbench.steps import Outcome
from tests.history.jobs import check_of, reporting
from tests.history.nights import add_everything, add_nights, add_run, command, contents, timed
from tests.support.mongo import running_mongod
from tests.support.running import materialize, metadata_of

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True)
def short_timeout(home):
    Path("nightbench.toml").write_text("[mongo]\ntimeout_s = 2")


def run(value_command="echo 7", **mongo):
    settings = {"benchmarks": {"own": reporting(value_command)}, "mongo": {"timeout_s": 2, **mongo}}
    return materialize(["custom_own", "benchmark_history", "mongo_export"], settings)


def results(database):
    return [
        document["final_results"] for document in database.results.find().sort("execution_date")
    ]


def finished(value):
    return {"xcli_custom_own_size_value": value, "xcli_return_code": 0}


def test_a_run_writes_the_shape_that_dashboards_read(database):
    result = run(metadata={"team": "a:b"}, timeout_s=60)
    assert check_of(result, "outbox_is_empty").passed
    (document,) = database.results.find()
    expected = {
        "internal_results": [],
        "client_version": "2.7",
        "model": "custom_own",
        "team": "a:b",
    }
    assert document.items() >= {**expected, "final_results": finished(7)}.items()
    assert document["nightbench"]["run_id"] == result.run_id


def test_a_server_killed_during_a_run_and_down_before_the_next_loses_nothing(
    home, mongod, database
):
    killed_during = run(f"kill -9 {mongod.process.pid}; echo 1")
    mongod.kill()
    down_before = run("echo 2", timeout_s=0.1)
    for result in (killed_during, down_before):
        assert not check_of(result, "outbox_is_empty").passed
        assert "does not answer" in metadata_of(result, "mongo_export")["summary"]
    mongod.start()
    assert results(database) == [{}]
    context = dg.build_sensor_context(
        resources=build_resources(
            Settings(), home, {"mongo": MongoResource(home=str(home), timeout_s=60)}
        )
    )
    with context:
        assert "Kept" not in mongo_outbox(context).skip_message
    assert results(database) == [finished(1), finished(2)]
    command("push", "--all")
    assert results(database) == [finished(1), finished(2)]


@pytest.mark.parametrize(
    "fault",
    [
        {"errorCode": 8},
        {"errorCode": 91},
        {"closeConnection": True},
        {"writeConcernError": {"code": 64, "errmsg": "too few replicas"}},
    ],
)
def test_failing_writes_lose_and_duplicate_nothing(home, tmp_path, mongod, database, fault):
    add_nights(home, [1, 2, 3])
    with mongod.failing_writes(**fault):
        assert command("push", "--json", expect=1)["waiting"] == 9
    assert command("push", "--json")["waiting"] == 0
    assert [document["xcli_custom_sort_wall_time"] for document in results(database)] == [1, 2, 3]
    command("pull", home=tmp_path)
    assert contents(tmp_path) == contents(home)


def test_one_dropped_connection_is_retried_and_a_silent_server_is_given_up(home, mongod, database):
    add_nights(home, [1])
    Path("impatient.toml").write_text("[mongo]\ntimeout_s = 0.1")
    with mongod.frozen():
        pushed = command("push", "--json", "--config", "impatient.toml", expect=1)
    assert "does not answer" in pushed["problems"][0]
    with mongod.failing_writes({"times": 1}, closeConnection=True):
        command("push")
    assert len(results(database)) == 1


def test_a_rejected_document_is_kept_and_reported_and_blocks_nothing(home, database):
    only_fast = {"final_results.xcli_custom_sort_wall_time": {"$lt": 5}}
    database.create_collection("results", validator=only_fast)
    add_nights(home, [1, 9, 2])
    (rejection,) = command("push", "--json", expect=1)["rejections"]
    assert "failed validation" in rejection
    assert len(results(database)) == 2
    with pytest.raises(NightbenchError, match="rejected 1"):
        check_mongo(MongoSettings(), home)
    database.command("collMod", "results", validator={})
    command("push")
    assert len(results(database)) == 3
    assert check_mongo(MongoSettings(), home).endswith("outbox: 0")


def test_two_homes_that_push_and_pull_end_with_the_same_history(home, tmp_path, database):
    def exchange():
        for action in ("push", "pull"):
            for folder in (home, tmp_path):
                command(action, home=folder)
        assert contents(home) == contents(tmp_path)

    add_everything(home)
    add_nights(tmp_path, [5, 6], testbed="laptop")
    exchange()
    command("accept", "custom.sort", "--undo", home=tmp_path)
    exchange()
    command("check", expect=1)
    assert command("push", "--json")["sent"] == 0
    assert "nothing new" in command("pull")


def test_an_entry_past_16_mb_arrives_whole(home, tmp_path, database):
    add_run(home, Outcome(warnings=["long " * 3600] * 1000))
    Path("nightbench.toml").write_text("[mongo]\ntimeout_s = 60")
    command("push")
    assert database["results.overflow.files"].find_one()["length"] > 16 * 2**20
    command("pull", home=tmp_path)
    assert contents(tmp_path) == contents(home)


def test_a_replaced_history_is_pushed_from_its_start(home, database):
    add_nights(home, [1, 2])
    command("push")
    (home / "history.sqlite").unlink()
    add_nights(home, [3, 4, 5])
    command("push")
    assert len(results(database)) == 5


def test_a_backlog_waits_while_benchmarks_run_and_the_fresh_document_goes(home, database):
    for _ in range(3):
        run = add_run(home, Outcome(measurements=[timed(1, f"b{n}") for n in range(3000)]))
    settings = MongoSettings()
    copy = SharedCopy(home, configured_endpoint(settings), settings)
    copy.announce_start(run, Entry(id="e", run_id=run.id, time=run.time, name="n", workload="w"))
    assert copy.push_recent().sent == 1
    assert not copy.push(budget_s=0).complete
    assert copy.push().complete
    assert len(results(database)) == 4


def test_pull_skips_damaged_records_and_refuses_newer_ones(home, tmp_path, database):
    add_nights(home, [1])
    command("push")
    records = database["results.history"]
    records.insert_one({"_id": "entry:0:x", "format_version": 1, "content": "{"})
    records.insert_one({"_id": "run:0:x", "format_version": 99})
    with pytest.raises(InputError, match="newer Nightbench"):
        command("pull", home=tmp_path)
    assert contents(tmp_path) == []
    records.delete_one({"_id": "run:0:x"})
    command("pull", home=tmp_path)
    assert contents(tmp_path) == contents(home)


def test_an_outbox_of_version_1_is_delivered_and_its_records_are_pulled(home, database):
    shutil.copy(FIXTURES / "outbox-v1.sqlite", home / "outbox.sqlite")
    command("push")
    command("pull")
    assert command("list", "custom.sort", "--json")[0]["count"] == 9


def test_the_password_appears_nowhere(home, tmp_path, monkeypatch, capfd):
    password = "sw0rdfish/p@ss:w"
    with running_mongod(tmp_path, "--auth") as server:
        with server.client() as client:
            client.admin.command("createUser", "team", pwd=password, roles=["root"])
        address = f"127.0.0.1:{server.port}"
        monkeypatch.setenv("NIGHTBENCH_MONGO_URI", f"mongodb://team:{password}x@{address}")
        result = run(timeout_s=60)
        assert "denies access" in metadata_of(result, "mongo_export")["summary"]
        uri = f"mongodb://team:{quote(password, safe='')}@{address}:bench:name"
        monkeypatch.setenv("NIGHTBENCH_MONGO_URI", uri)
        shown = [check_mongo(MongoSettings(timeout_s=60), home), command("push"), command("pull")]
    with Outbox(home) as outbox:
        assert outbox.count(SHARED) == 0
    shown += [repr(result.all_events), *capfd.readouterr()]
    assert "sw0rdfish" not in "".join(shown)
    assert not any(b"sw0rdfish" in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_bad_address_fails_no_run(monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_MONGO_URI", "127.0.0.1")
    assert "no MongoDB address" in check_of(run(), "outbox_is_empty").description


def test_without_an_address_export_is_off(home):
    assert "is off" in check_mongo(MongoSettings(), home)
    with pytest.raises(NightbenchError, match="Set NIGHTBENCH_MONGO_URI"):
        check_mongo(MongoSettings(enabled=True), home)
    for action in ("push", "pull"):
        with pytest.raises(InputError, match="NIGHTBENCH_MONGO_URI is not set"):
            command(action)
