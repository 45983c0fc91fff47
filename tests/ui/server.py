"""A running ``nightbench ui``, and what a test does to it as its owner."""

import json
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from nightbench.runtime.processes import supervised
from tests.support.git import ScratchRepository
from tests.support.marked import Mark
from tests.support.running import NIGHTBENCH, nightbench
from tests.support.services import free_port, wait_for

PATIENCE_S = 300
_LAUNCH = """mutation($job: String!, $config: RunConfigData) {
  launchRun(executionParams: {runConfigData: $config, selector: {
    repositoryLocationName: "nightbench", repositoryName: "__repository__", jobName: $job}}) {
      __typename ... on LaunchRunSuccess { run { runId } } ... on PythonError { message } } }"""
_RUNS = "{ runsOrError { ... on Runs { results { runId jobName status tags { key value } } } } }"


@dataclass
class Client:
    """Talks GraphQL to a server, with its token."""

    port: int
    token: str

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def graphql(self, query, **variables):
        answer = requests.post(
            f"{self.url}/graphql",
            json={"query": query, "variables": variables},
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=PATIENCE_S,
        )
        assert answer.ok, answer.text
        return answer.json()["data"]

    def launch(self, job, config=None):
        """Launch a job, and return the run's id."""
        answer = self.graphql(_LAUNCH, job=job, config=config or {})["launchRun"]
        assert "run" in answer, answer
        return answer["run"]["runId"]

    def runs(self):
        """Every run, the latest first."""
        return self.graphql(_RUNS)["runsOrError"]["results"]

    def wait_for_run(self, run_id):
        """Return the run's final status."""

        def ended():
            (status,) = [run["status"] for run in self.runs() if run["runId"] == run_id]
            return status in ("SUCCESS", "FAILURE", "CANCELED") and status

        return wait_for(ended, f"the run {run_id} to end", PATIENCE_S, every_s=1)


@dataclass
class Ui(Client):
    project: ScratchRepository
    home: Path
    mark: Mark
    """It is on every process of the server."""
    log: Path
    """All that the server printed."""

    def command(self, *arguments, expect=0):
        """Run a command in the project, and return what it prints with ``--json``."""
        env = Mark().environment(NIGHTBENCH_HOME=str(self.home))
        done = nightbench(*arguments, "--json", expect=expect, cwd=self.project.root, env=env)
        return json.loads(done.stdout)


@contextmanager
def running_ui(project, home, log):
    port, mark = free_port(), Mark()
    with (
        log.open("w") as output,
        supervised(
            [*NIGHTBENCH, "ui", "--port", str(port)],
            cwd=project.root,
            env=mark.environment(NIGHTBENCH_HOME=str(home)),
            stdout=output,
            stderr=subprocess.STDOUT,
        ) as process,
    ):

        def printed_token():
            assert process.poll() is None, log.read_text()
            return log.read_text().partition(f"http://127.0.0.1:{port}/?token=")[2].split()[:1]

        (token,) = wait_for(printed_token, "the UI's address", PATIENCE_S)
        yield Ui(port, token, project, home, mark, log)
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE_S) == 0
    mark.assert_none_left()
