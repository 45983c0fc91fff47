"""Killed runs stay STARTED in Dagster. However many there are, the next night's must start."""

import os
from pathlib import Path

import dagster as dg
import pytest
import yaml

from nightbench.cli.launcher import dagster_environment
from nightbench.settings.loading import Settings
from tests.support.services import REPOSITORY


def limit_on_runs(folder):
    with dg.DagsterInstance.from_config(os.fspath(folder)) as instance:
        return instance.get_concurrency_config().run_queue_config.max_concurrent_runs


def test_the_deployment_has_no_limit():
    settings = yaml.safe_load((REPOSITORY / "deploy/dagster.yaml").read_text())
    del settings["storage"]
    Path("dagster.yaml").write_text(yaml.safe_dump(settings))
    assert limit_on_runs(Path.cwd()) == -1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "limit"),
    [(None, -1), ("concurrency: {runs: {max_concurrent_runs: 3}}", 3)],
    ids=["new", "edited"],
)
def test_our_own_instance_has_none_unless_its_user_set_one(home, written, limit):
    if written:
        (home / "dagster").mkdir()
        (home / "dagster/dagster.yaml").write_text(written)
    assert limit_on_runs(dagster_environment(Settings(), home)["DAGSTER_HOME"]) == limit
