"""The second promise: what release 7a5cf05 stored opens whole.

home-v1 holds what it wrote for 14 imported nights, two decisions and one run, while MongoDB was
down. list.json is its ``history list --json``. The formats of the workloads, and alerts.json, have
their files of version 1 beside their own tests.
"""

import json
import shutil
from pathlib import Path

import pytest

from nightbench.steps import ArtifactStore
from tests.support.mongo import running_mongod
from tests.support.running import nightbench

pytestmark = pytest.mark.slow

STORED = Path(__file__).parent / "home-v1"
RELEASED = json.loads((STORED / "list.json").read_text())


def assert_history_is_whole():
    today = {
        each["id"]: each for each in json.loads(nightbench("history", "list", "--json").stdout)
    }
    assert set(today) == {each["id"] for each in RELEASED}
    for released in RELEASED:
        assert set(released) <= set(today[released["id"]])
        kept = ("name", "metric", "unit", "parameters", "testbed", "count", "latest", "status")
        assert [today[released["id"]][key] for key in kept] == [released[key] for key in kept]
    decisions = nightbench("history", "decisions").stdout
    assert "it validates now" in decisions
    assert "flaky disk" in decisions


def test_the_history_opens(home):
    shutil.copy(STORED / "history.sqlite", home)
    assert_history_is_whole()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_export_imports(suffix):
    nightbench("history", "import", STORED / f"export.{suffix}")
    assert_history_is_whole()


def test_the_outbox_is_delivered_and_its_documents_are_pulled(home, tmp_path, monkeypatch):
    shutil.copy(STORED / "outbox.sqlite", home)
    with running_mongod(tmp_path) as mongod:
        monkeypatch.setenv("NIGHTBENCH_MONGO_URI", mongod.uri)
        nightbench("history", "push")
        monkeypatch.setenv("NIGHTBENCH_HOME", str(tmp_path / "another-machine"))
        nightbench("history", "pull")
        assert_history_is_whole()


def test_an_artifact_feeds_a_later_step(home):
    store = ArtifactStore(shutil.copytree(STORED / "artifacts", home / "artifacts"))
    with store.begin("later", "another-run", ["custom_nothing"]) as step:
        assert step.source.input_hash == ""
        assert (step.inputs["custom_nothing"] / "samples.json").is_file()
