import json
import re
import shlex
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import gridfs
import numpy as np
import pandas as pd
import pytest
from bson import ObjectId
from hypothesis import given
from hypothesis import strategies as st

from nightbench.errors import InputError
from nightbench.history import DBExporter
from nightbench.history.mongo.connection import connected
from nightbench.history.mongo.endpoint import parse_endpoint
from nightbench.settings.tables import MongoSettings
from tests.history.jobs import reporting, run_job
from tests.history.nights import command
from tests.history.result_files import written
from tests.support.docs import code_blocks

ARGS = {
    "model_name": "resnet",
    "model_version": 3,
    "bs": [1, 8],
    "steps_number": 100,
    "concurrency": 4,
    "duration": None,
    "window": 2.5,
    "warmup": 0,
    "shapes": ["a", 2],
    "quantile_list": [0.5],
    "db_metadata": ["url:http://x:1", "no colon", "model:mine"],
}


@pytest.fixture
def args(mongod, database, monkeypatch):
    monkeypatch.delenv("NIGHTBENCH_MONGO_URI")
    return {**ARGS, "db_endpoint": f"{mongod.uri}:{database.name}:name"}


def test_the_document_at_the_start_and_at_the_end(args, database, capsys):
    exporter = DBExporter(args, "w1")
    printed = re.fullmatch(
        r'JSON-OUTPUT:###w1###DB-ID###\{"_id": "(\w+)"\}\n', capsys.readouterr().out
    )
    (started,) = database["name"].find()
    assert isinstance(started.pop("execution_date"), datetime)
    assert started == {
        "_id": ObjectId(printed[1]),
        **{"internal_results": [], "url": "http://x:1", "model": "mine", "final_results": {}},
        **{"client_version": "2.7", "model_name": "resnet", "model_version": 3},
        **{"batchsize": "1-8", "iterations": 100, "concurr": 4},
        **{"duration": None, "window": 2.5, "warmup": 0},
        **{"opt_model_name": "resnet", "opt_model_version": 3, "opt_bs": "1_8"},
        **{"opt_steps_number": 100, "opt_concurrency": 4, "opt_window": 2.5, "opt_warmup": 0},
        "opt_shapes": "a_2",
    }
    database["name"].update_one({}, {"$push": {"internal_results": "from another tool"}})
    exporter.upload_results({"fps": 9.5}, 0)
    (finished,) = database["name"].find()
    assert finished["final_results"] == {"xcli_fps": 9.5, "xcli_return_code": 0}
    assert finished["internal_results"] == ["from another tool"]


def test_awkward_results_reach_a_document_that_was_deleted_meanwhile(args, database):
    exporter = DBExporter(args, 0)
    database["name"].delete_many({})
    loop = []
    loop.append(loop)
    results = {
        "scalars": (np.float32(0.5), np.int64(3), np.bool_(True), np.longdouble(2)),
        "array": np.arange(4).reshape(2, 2),
        "huge": [2**70, np.uint64(2**63), -(2**63)],
        "p99.9": 1,
        "p99_9": 2,
        5: {"$gt": 1, None: 2, 1: "int", "1": "str"},
        "loop": loop,
    }
    exporter.upload_results(results, np.int32(1))
    (document,) = database["name"].find()
    assert document["model_name"] == "resnet"
    assert document["final_results"] == {
        "xcli_scalars": [0.5, 3, True, 2.0],
        "xcli_array": [[0, 1], [2, 3]],
        "xcli_huge": [str(2**70), str(2**63), -(2**63)],
        "xcli_p99_9_": 1,
        "xcli_p99_9": 2,
        "xcli_5": {"_gt": 1, "None": 2, "1_": "int", "1": "str"},
        "xcli_loop": ["[[...]]"],
        "xcli_return_code": 1,
    }


def test_pandas_results_keep_their_labels_and_every_row(args, database):
    results = {
        "quantiles": pd.Series({"p50": 1.5, "p90": 2.5}),
        "table": pd.DataFrame({"ms": range(100)}),
        "missing": [pd.NaT, pd.NA],
        "huge": 10**5000,
    }
    DBExporter(args, 0).upload_results(pd.Series(results), 0)
    assert database["name"].find_one()["final_results"] == {
        "xcli_quantiles": {"p50": 1.5, "p90": 2.5},
        "xcli_table": {"ms": list(range(100))},
        "xcli_missing": [None, None],
        "xcli_huge": "1" + "0" * 5000,
        "xcli_return_code": 0,
    }


def test_results_past_16_mb_go_to_gridfs(args, database):
    latencies = np.arange(1_200_000) / 4
    DBExporter(args, 0).upload_results({"latencies": latencies, "fps": 9.5}, 0)
    results = database["name"].find_one()["final_results"]
    assert results["xcli_fps"] == 9.5
    file = gridfs.GridFS(database, "name.overflow").get(results["xcli_latencies"]["overflow_file"])
    assert json.load(file) == latencies.tolist()


def test_a_server_that_was_down_gets_the_results_from_push(
    args, mongod, database, capsys, monkeypatch
):
    impatient = partial(MongoSettings, timeout_s=0.1)
    monkeypatch.setattr("nightbench.history.mongo.exporter.MongoSettings", impatient)
    mongod.kill()
    DBExporter(args, 0).upload_results({"fps": 1}, 0)
    mongod.start()
    assert command("push", "--json")["waiting"] == 0
    (document,) = database["name"].find()
    assert str(document["_id"]) in capsys.readouterr().out
    assert document["final_results"]["xcli_fps"] == 1


def test_results_arrive_without_a_home_to_write_to(args, database, home, monkeypatch):
    (home / "file").touch()
    monkeypatch.setenv("NIGHTBENCH_HOME", str(home / "file"))
    DBExporter(args, 0).upload_results({"fps": 1}, 0)
    assert database["name"].find_one()["final_results"]["xcli_fps"] == 1


def test_no_endpoint_means_no_export(home, capsys):
    DBExporter({"db_endpoint": None}, 0).upload_results({"fps": 1}, 0)
    assert (capsys.readouterr().out, list(home.iterdir())) == ("", [])


def test_the_manuals_example(args, database):
    (example,) = code_blocks("mongodb.md", "python")
    exec(example.replace("mongodb://localhost:benchmarks:results", args["db_endpoint"]), {})
    assert database["name"].find_one()["final_results"]["xcli_frames_per_s"] == 412.5


@pytest.mark.parametrize(
    ("text", "uri", "namespace"),
    [
        ("h:db:c", "h/", "db.c"),
        ("h:1:db:c.d", "h:1/", "db.c.d"),
        ("u:p@a:1,b:2:db:c", "u:p@a:1,b:2/", "db.c"),
        ("u:p@h/?replicaSet=r:db:c", "u:p@h/?replicaSet=r", "db.c"),
        ("u:p@s:/w@h:1", "u:p%40s%3A%2Fw@h:1/", "nightbench.results"),
        ("a:1,b:2", "a:1,b:2/", "nightbench.results"),
        ("[::1]:1", "[::1]:1/", "nightbench.results"),
        ("[::1]:1:db:c", "[::1]:1/", "db.c"),
        ("u:p%40@h:1/db.c?authSource=x", "u:p%40@h:1/db?authSource=x", "db.c"),
        ("h/db?readPreferenceTags=a:b,c:d", "h/db?readPreferenceTags=a:b,c:d", "db.results"),
        ("u:p@h/bench-db?appName=me@lab", "u:p@h/bench-db?appName=me@lab", "bench-db.results"),
        ("u:p@s+s@h/?appName=me@lab", "u:p%40s%2Bs@h/?appName=me@lab", "nightbench.results"),
        ("u:123/w?x@h:db:c", "u:123%2Fw%3Fx@h/", "db.c"),
        ("%2Ftmp%2Fm.sock/db", "%2Ftmp%2Fm.sock/db", "db.results"),
        ("h/?appName=a@b", "h/?appName=a@b", "nightbench.results"),
    ],
)
def test_addresses(text, uri, namespace):
    endpoint = parse_endpoint(f"mongodb://{text}", "it")
    assert endpoint.uri == f"mongodb://{uri}"
    assert f"{endpoint.database}.{endpoint.collection}" == namespace


@pytest.mark.parametrize(
    "text", ["h:db:c", "mongodb://", "mongodb://u:secret", "http://u:secret@h"]
)
def test_a_bad_address_is_refused_without_being_shown(text):
    with pytest.raises(InputError, match="db_endpoint is no MongoDB address") as refusal:
        DBExporter({"db_endpoint": text}, 0)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "options",
    [
        "authMechanismProperties=AWS_SESSION_TOKEN:hunter2,broken",
        "authMechanismProperties=hunter2",
        "tlsCertificateKeyFilePassword=hunter2&tlsCertificateKeyFile=missing.pem",
        "proxyPassword=hunter2&w=-1&ssl=perhaps",
    ],
)
def test_the_password_of_an_option_reaches_no_message(mongod, database, options, caplog, recwarn):
    endpoint = parse_endpoint(f"{mongod.uri}/?{options}", "it")
    shown = endpoint.hide_password(f"{endpoint} {endpoint!r} {endpoint.uri} (hunter2)")
    try:
        with connected(endpoint, 0.5):
            pass
    except InputError as error:
        shown += str(error)
    assert "hunter2" not in shown + caplog.text + str([warning.message for warning in recwarn])


def test_uploads_enter_the_history_once_and_raise_an_alarm(args, database, monkeypatch):
    def upload(fps, return_code=0, **changes):
        DBExporter(args | changes, 0).upload_results({"fps": fps, "gpu": "A100"}, return_code)

    for fps in [400] * 5 + [200]:
        upload(fps)
    upload(50, bs=[1])
    upload(0, return_code=3, model_name="bert")
    DBExporter(args, 0)  # Still running.
    monkeypatch.setenv("NIGHTBENCH_MONGO_URI", args["db_endpoint"])
    assert command("pull", "--json")["runs"] == 0
    Path("nightbench.toml").write_text("[mongo]\nimport_uploads = true\ntimeout_s = 60")
    assert command("pull", "--json") == {
        "runs": 8,
        "measurements": 7,
        "failures": 1,
        "decisions": 0,
    }
    command("push")
    assert database["name"].count_documents({}) == 9
    assert command("pull", "--json")["runs"] == 0
    checked = command("check", "--json", expect=1)
    (worse,) = checked["regressions"]
    assert (worse["name"], worse["metric"], worse["regression"]["change"]) == (
        "resnet",
        "fps",
        -0.5,
    )
    assert worse["parameters"] == {"batchsize": "1-8", "concurr": 4}
    assert [failure["name"] for failure in checked["failures"]] == ["bert"]

    upload(200)
    run_job(
        "custom_benchmark",
        {
            "mongo": {"import_uploads": True, "timeout_s": 60},
            "benchmarks": {"own": reporting("echo 1")},
        },
    )
    assert [row["count"] for row in command("list", "resnet", "--json")] == [7, 1]


@given(st.text("ab1:@/?,.[]%= ", max_size=25))
def test_any_address_is_parsed_or_refused(text):
    with suppress(InputError):
        assert "@" not in parse_endpoint(f"mongodb://{text}", "it").hosts


def test_the_manuals_commands(database):
    (example,) = code_blocks("mongodb.md", "sh")
    setting, *commands = (shlex.split(line, comments=True) for line in example.splitlines())
    assert parse_endpoint(setting[1].partition("=")[2], "it").database == "benchmarks"
    command("import", written({"loss": 1}))
    pushed, pulled = commands
    command(*pushed[2:])
    assert "added 1 run" in command(*pulled[2:], home=Path("other").absolute())


def test_uploads_keep_quoted_numbers_missing_values_and_their_commits_dates(database, mongod):
    for day, accuracy in [(2, "0.8"), (1, "0.9"), (3, None)]:
        arguments = {
            "db_endpoint": f"{mongod.uri}:{database.name}:results",
            "db_metadata": [f"commit:c{day}", f"commit_date:2025-01-0{day}"],
            "model_name": "tagger",
        }
        DBExporter(arguments, 0).upload_results({"accuracy": accuracy, "version": "2.1"}, 0)
    Path("nightbench.toml").write_text("[mongo]\nimport_uploads = true\ntimeout_s = 60")
    command("pull")
    (row,) = command("list", "--json")
    assert (row["metric"], row["latest"], row["failing"]) == ("accuracy", 0.8, True)
