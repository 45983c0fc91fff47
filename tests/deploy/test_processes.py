"""The Compose file's own commands and dagster.yaml, run without containers."""

import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from nightbench.history.store.history import History
from nightbench.runtime.processes import supervised
from tests.deploy.postgres import postgres
from tests.support.marked import Mark
from tests.support.mongo import running_mongod
from tests.support.running import nightbench
from tests.support.services import REPOSITORY, free_port, require_program, wait_for
from tests.ui.server import Client

SETTINGS = """
[schedule]
cron = "* * * * *"
workloads = ["custom"]

[benchmarks.nothing]
command = "if [ -e hang ]; then touch hanging; sleep 600; fi"
"""


@pytest.mark.timeout(900)
def test_a_scheduled_run_is_recorded_and_stopping_the_code_server_cancels_the_next(
    services, home, tmp_path, capfd
):
    shutil.copy(REPOSITORY / "deploy/dagster.yaml", ".")
    Path("nightbench.toml").write_text(SETTINGS)
    web_port, mark, processes = free_port(), Mark(), {}
    on_loopback = {"0.0.0.0": "127.0.0.1", "3000": str(web_port)}

    with ExitStack() as running:
        mongod = running.enter_context(running_mongod(tmp_path))
        scheme = urlsplit(services["code"]["environment"]["DAGSTER_POSTGRES_URL"]).scheme
        postgres_url = f"{scheme}://{running.enter_context(postgres())}"
        environment = mark.environment(
            DAGSTER_HOME=str(Path.cwd()),
            DAGSTER_POSTGRES_URL=postgres_url,
            NIGHTBENCH_MONGO_URI=mongod.uri,
            NIGHTBENCH_WEBHOOK_URL="",
        )
        for service in ("webserver", "daemon", "code"):
            program, *arguments = (on_loopback.get(w, w) for w in services[service]["command"])
            command = [require_program(program), *arguments]
            started = supervised(command, env=environment, stderr=subprocess.STDOUT)
            processes[service] = running.enter_context(started)
        wait_for((home / "server/token").exists, "the web server", 300)
        token = nightbench("ui", "--address").stdout.strip().partition("?token=")[2]
        ui = Client(web_port, token)

        run = wait_for(lambda: finished_run(ui), "a scheduled run to end", 400, every_s=2)

        assert requests.get(f"{ui.url}/report").status_code == 401
        assert listening_ports(mark) == {web_port}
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

        Path("hang").touch()
        ui.launch("custom_benchmark")
        wait_for(Path("hanging").exists, "the benchmark to start", 300)
        processes["code"].send_signal(signal.SIGTERM)
        assert processes["code"].wait(300) == 0
        statuses = {run["status"] for run in ui.runs()}
        assert "CANCELED" in statuses
        assert not statuses & {"STARTED", "CANCELING"}

    mark.assert_none_left()
    assert not Path("history").exists(), "Dagster kept its runs in SQLite"
    log = capfd.readouterr().out
    assert urlsplit(postgres_url).password not in log
    assert token not in log


def finished_run(client):
    return next((run for run in client.runs() if run["status"] in ("SUCCESS", "FAILURE")), None)


def listening_ports(mark):
    ports = set()
    for process in mark.processes():
        with suppress(psutil.NoSuchProcess):
            ports |= {found.laddr.port for found in process.net_connections() if not found.raddr}
    return ports
