import os
import re
import subprocess
import sys

import pytest

from nightbench.cli.ui import Part
from nightbench.settings.loading import load_settings
from tests.support.docs import code_blocks
from tests.support.services import REPOSITORY, require_program

DEPLOY = REPOSITORY / "deploy"


def test_compose_publishes_ports_on_loopback_alone(services):
    assert set(services) == {"postgres", "mongo", "code", "webserver", "daemon"}
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert sorted((port["host_ip"], port["target"]) for port in published) == [
        ("127.0.0.1", 3000),
        ("127.0.0.1", 27017),
    ]


def test_composes_dagster_services_share_the_folder_of_the_code_servers_socket(services):
    for name in ("code", "webserver", "daemon"):
        mounts = {volume["target"]: volume["source"] for volume in services[name]["volumes"]}
        assert (mounts["/var/lib/nightbench"], mounts["/project"]) == ("home", "/team")


def test_the_units_run_each_part_of_the_server_once():
    units = [file.read_text() for file in DEPLOY.glob("systemd/*.service")]
    assert all("bin/nightbench ui --only" in unit for unit in units)
    assert sorted(re.findall(r"--only (\w+)", "".join(units))) == sorted(Part)


def test_the_manuals_commands_name_our_services_and_units(services):
    compose, systemd = code_blocks("deployment.md", "sh")
    assert set(re.findall(r" exec (\w+)", compose)) == {"code"} <= set(services)
    units = re.search(r"enable --now (.*)", systemd)[1].split()
    assert sorted(units) == sorted(file.stem for file in DEPLOY.glob("systemd/*.service"))


def test_compose_starts_a_mongodb_that_opens_its_old_volume_on_every_kernel(services):
    assert services["mongo"]["image"] == "mongo:8"
    assert services["mongo"]["environment"]["GLIBC_TUNABLES"] == "glibc.pthread.rseq=1"


@pytest.mark.parametrize("password", ["POSTGRES_PASSWORD", "MONGO_PASSWORD"])
def test_compose_has_no_password_built_in(resolve_compose, password):
    resolved = resolve_compose(without=password)
    assert resolved.returncode != 0
    assert password in resolved.stderr


def test_the_units_pass_systemds_own_check(tmp_path):
    (tmp_path / "nightbench").mkdir()
    (tmp_path / "nightbench/venv").symlink_to(sys.prefix)
    units = sorted(DEPLOY.glob("systemd/*.service"))
    checked = subprocess.run(
        [require_program("systemd-analyze"), "--user", "verify", *units],
        env={**os.environ, "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert len(units) == 2
    assert checked.returncode == 0, checked.stderr
    assert "nightbench-" not in checked.stderr


@pytest.mark.parametrize("cluster", ["slurm", "dataproc"])
def test_the_example_settings_load(cluster):
    assert getattr(load_settings(DEPLOY / f"settings/{cluster}.toml"), cluster).enabled
