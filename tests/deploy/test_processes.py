"""The Compose file's own commands and dagster.yaml, run without containers."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

from nightbench.history.store.history import History
from nightbench.runtime.processes import supervised
from tests.deploy.postgres import postgres
from tests.support.marked import Mark
from tests.support.mongo import running_mongod
from tests.support.services import REPOSITORY, free_port, is_listening, require_program, wait_for

SETTINGS = """
[schedule]
cron = "* * * * *"
workloads = ["custom"]

[benchmarks.nothing]
command = "true"
"""
RUNS = "{ runsOrError { ... on Runs { results { runId status tags { key value } } } } }"


@pytest.mark.timeout(900)
def test_the_daemon_fires_the_schedule_and_the_run_ends_in_the_history_and_in_mongo(
    services, home, tmp_path, capfd
):
    for name in ("dagster.yaml", "workspace.yaml"):
        shutil.copy(REPOSITORY / "deploy" / name, name)
    Path("nightbench.toml").write_text(SETTINGS)
    code_port, web_port, mark = free_port(), free_port(), Mark()
    on_loopback = {"0.0.0.0": "127.0.0.1", "4000": str(code_port), "3000": str(web_port)}

    with ExitStack() as running:
        mongod = running.enter_context(running_mongod(tmp_path))
        scheme = urlsplit(services["code"]["environment"]["DAGSTER_POSTGRES_URL"]).scheme
        postgres_url = f"{scheme}://{running.enter_context(postgres())}"
        environment = mark.environment(
            DAGSTER_HOME=str(Path.cwd()),
            DAGSTER_POSTGRES_URL=postgres_url,
            NIGHTBENCH_CODE_HOST="127.0.0.1",
            NIGHTBENCH_CODE_PORT=str(code_port),
            NIGHTBENCH_MONGO_URI=mongod.uri,
            NIGHTBENCH_WEBHOOK_URL="",
        )
        for service, port in {"code": code_port, "daemon": None, "webserver": web_port}.items():
            program, *arguments = (on_loopback.get(w, w) for w in services[service]["command"])
            command = [require_program(program), *arguments]
            running.enter_context(supervised(command, env=environment, stderr=subprocess.STDOUT))
            wait_for(lambda port=port: port is None or is_listening(port), service, 300)

        run = wait_for(lambda: finished_run(web_port), "a scheduled run to end", 400, every_s=2)

        assert run["status"] == "SUCCESS"
        assert {"key": "dagster/schedule_name", "value": "nightly"} in run["tags"]
        with History(home) as history:
            (entry,) = history.entries(run["runId"])
        assert {each.benchmark for each in entry.outcome.measurements} == {"custom.nothing"}
        with mongod.client() as client:
            documents = [
                each for each in client.nightbench.results.find() if run["runId"] in str(each)
            ]
        assert [each["final_results"]["xcli_return_code"] for each in documents] == [0]

    mark.assert_none_left()
    assert not Path("history").exists(), "Dagster kept its runs in SQLite"
    assert urlsplit(postgres_url).password not in capfd.readouterr().out


def finished_run(port):
    answer = requests.post(f"http://127.0.0.1:{port}/graphql", json={"query": RUNS}, timeout=120)
    runs = answer.json()["data"]["runsOrError"]["results"]
    return next((run for run in runs if run["status"] in ("SUCCESS", "FAILURE")), None)
