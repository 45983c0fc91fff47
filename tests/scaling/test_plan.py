"""Settings, cluster shapes and the dry run."""

import json

import pytest

from nightbench.cells.scaling.plan import plan_sweep
from nightbench.cells.settings import SweepSettings
from nightbench.errors import InputError
from nightbench.settings.dataproc import DataprocSettings
from nightbench.settings.loading import load_settings
from tests.support.docs import code_blocks
from tests.support.running import nightbench
from tests.support.services import REPOSITORY
from tests.support.sweeps import write_settings

PLACE = {"project": "lab", "region": "us-central1", "bucket": "lab-bucket"}


def plan_of(config):
    settings = load_settings(config)
    return plan_sweep(settings.cells, settings.dataproc)


def test_the_usual_sweep():
    example = REPOSITORY / "deploy/settings/dataproc.toml"
    plan = plan_of(example)
    plan.refuse_if_too_costly()
    assert [cluster.machines for cluster in plan.clusters] == [
        "single node n2-standard-2",
        "2 x n2-standard-4, master n2-standard-4",
        "2 x n2-standard-16, master n2-standard-4",
        "8 x n2-standard-16, master n2-standard-4",
        "32 x n2-standard-16, master n2-standard-4",
    ]
    hours = (1200 + 3 * 600 + 3600 + 4 * 120) / 3600
    assert plan.core_hours == pytest.approx((682 + 4 * 4) * hours)


def test_a_dry_run_asks_google_nothing_and_refuses_what_a_run_would(cloud, tmp_path, home):
    config = write_settings(
        tmp_path / "s.toml", cells={"worker_cores": [2, 512]}, dataproc=cloud.settings()
    )
    done = nightbench("cells", "sweep", "--dry-run", "--config", config, expect=2)
    assert "32 x n2-standard-16" in done.stdout
    assert "could use 811.5 core-hours, which is more than 100" in done.stderr
    assert (cloud.calls, list(home.iterdir())) == ([], [])


def test_repeats_count_towards_the_cost():
    dataproc = DataprocSettings(enabled=True, **PLACE)
    plan = plan_sweep(SweepSettings(worker_cores=[2], sweep_repeats=3), dataproc)
    assert plan.clusters[0].lifetime_s == 1200 + 3 * (600 + 3600 + 2 * 120)


@pytest.mark.slow
def test_a_dry_run_on_this_machine():
    answer = json.loads(nightbench("cells", "sweep", "--dry-run", "--json").stdout)
    assert (answer["clusters"][0]["machines"], answer["max_core_hours"]) == ("this machine", None)


def test_the_request_has_the_settings_and_the_planned_lifetime(steered, cloud):
    dataproc = {
        "subnetwork": "lab-net",
        "service_account": "bench@lab.iam.gserviceaccount.com",
        "image": "2.2-debian12",
        "worker_machine_types": ["n1-custom-6-23040"],
        "pip_packages": ["tenacity==9.0.0"],
        "properties": {"spark:spark.executor.memory": "6g"},
    }
    done = steered.run(dataproc, worker_cores=[18], rows=[10])
    config = cloud.created[0]["config"]
    assert config["gceClusterConfig"] == {
        "zoneUri": "us-central1-a",
        "subnetworkUri": "lab-net",
        "internalIpOnly": True,
        "serviceAccount": "bench@lab.iam.gserviceaccount.com",
    }
    assert config["workerConfig"]["numInstances"] == 3
    assert config["softwareConfig"] == {
        "imageVersion": "2.2-debian12",
        "properties": {
            "dataproc:pip.packages": "tenacity==9.0.0",
            "dataproc:pypi.repository": "google",
            "spark:spark.executor.memory": "6g",
            "spark:spark.executor.cores": "6",
            "spark:spark.executor.instances": "3",
            "spark:spark.dynamicAllocation.enabled": "false",
            "spark:spark.scheduler.minRegisteredResourcesRatio": "1.0",
            "spark:spark.scheduler.maxRegisteredResourcesWaitingTime": "60s",
            "yarn:yarn.nodemanager.resource.cpu-vcores": "7",
        },
    }
    assert config["lifecycleConfig"] == {"idleDeleteTtl": "600s", "autoDeleteTtl": "4920s"}
    assert done.plan.core_hours == pytest.approx(22 * 4920 / 3600)


@pytest.mark.parametrize(
    ("cells", "dataproc", "message"),
    [
        ({"worker_cores": []}, None, "from 1 to 100 sizes"),
        ({"rows": list(range(2, 200))}, None, "from 1 to 100 sizes"),
        ({"worker_cores": [0]}, None, "each size must be"),
        ({"worker_cores": [99_999]}, None, "Ask for fewer"),
        ({"input_template": "a.zarr"}, None, "must hold {rows}"),
        ({"script_files": ["a.whl"]}, None, "and not"),
        ({"script_files": ["a,b.py"]}, None, "comma"),
        ({"script_files": ["a.py"]}, None, "no script to import them"),
        ({"script": "missing.py"}, None, "no such file"),
        ({"worker_cores": [1, 2]}, PLACE, "exactly 1 worker core"),
        ({"sweep_output": "here"}, PLACE, "cannot reach"),
        ({"job_time_limit": 6e5, "stop_if_duration_exceeds": 6e5, "rows": [2, 3, 4]}, PLACE, "14"),
        ({"sweep_repeats": 0}, None, "sweep_repeats"),
        ({}, PLACE | {"image": "2.1-debian11"}, "needs Python 3.11"),
        ({}, {}, "needs a project"),
        ({}, PLACE | {"project": "My Lab"}, "not its name"),
        ({}, PLACE | {"region": "us-central1-a"}, "a region reads like"),
        ({}, PLACE | {"zone": "europe-west1-b"}, "not in the region"),
        ({}, PLACE | {"bucket": "gs://lab/folder"}, "no folder"),
        ({}, PLACE | {"network": "a", "subnetwork": "b"}, "not both"),
        ({}, PLACE | {"master_machine_type": "n1-standard-1"}, "2 cores or more"),
        ({}, PLACE | {"worker_machine_types": ["e2-medium"]}, "does not name its cores"),
        ({}, PLACE | {"pip_packages": ["scanpy>=1,<2"]}, "name==version"),
        ({}, PLACE | {"clusters_at_once": 11}, "10"),
    ],
)
def test_bad_settings_are_named(tmp_path, cells, dataproc, message):
    tables = {"cells": cells} | ({} if dataproc is None else {"dataproc": dataproc})
    with pytest.raises(InputError) as refusal:
        plan_of(write_settings(tmp_path / "s.toml", **tables))
    assert message in str(refusal.value).replace(str(tmp_path), "")


def test_the_manual_has_every_key_and_its_example_is_affordable(tmp_path):
    page = (REPOSITORY / "docs/scaling.md").read_text()
    keys = [*SweepSettings.model_fields, *DataprocSettings.model_fields]
    assert [key for key in keys if f"`{key}`" not in page] == []
    (tmp_path / "s.toml").write_text(code_blocks("scaling.md", "toml")[1])
    plan = plan_of(tmp_path / "s.toml")
    assert 0 < plan.core_hours < plan.max_core_hours
