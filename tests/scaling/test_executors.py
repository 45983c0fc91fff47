"""What a Dataproc cluster is told to install and to give each job."""

import subprocess
from importlib import metadata

import pytest
from packaging.specifiers import SpecifierSet

from nightbench.cells.scaling.job import JOB_PACKAGES, REPORT_PREFIX
from nightbench.clusters.dataproc.shapes import Shape, cluster_request, executor_properties
from nightbench.clusters.spark import package_zip
from nightbench.settings.dataproc import DataprocSettings, machine_cores
from tests.support.dataproc import nodes
from tests.support.services import REPOSITORY
from tests.support.sweeps import saved_rows, sweep, write_settings

APPLICATION_MASTER_MB = 1024
# The first two are as Dataproc describes its clusters. The others are 80% of the machine.
YARN_MB = {
    "n1-standard-4": 12624,
    "n2-standard-4": 13544,
    "n2-standard-2": 6553,
    "n2-standard-16": 52428,
    "n1-highmem-8": 42598,
    "n2-highcpu-8": 6553,
    "c4-standard-2": 5734,
    "n1-custom-6-23040": 18432,
    "zones/us-central1-a/machineTypes/c3-standard-8-lssd": 26214,
}


def slots_on_yarn(properties, machine_type, machines):
    def number(name):
        return int(properties[f"spark:spark.executor.{name}"].removesuffix("m"))

    free = [YARN_MB[machine_type] - APPLICATION_MASTER_MB] + [YARN_MB[machine_type]] * (
        machines - 1
    )
    fitting = [mb // (number("memory") + number("memoryOverhead")) for mb in free]
    assert max(fitting) * number("cores") <= machine_cores(machine_type)
    return min(sum(fitting), number("instances")) * number("cores")


@pytest.mark.parametrize("machine_type", YARN_MB)
def test_every_core_is_a_slot_beside_the_application_master(machine_type):
    for machines, python_share in [(1, 0.75), (2, 0.1), (32, 0.75)]:
        properties = executor_properties(machine_type, machines, python_share, {})
        slots = slots_on_yarn(properties, machine_type, machines)
        assert slots == machines * machine_cores(machine_type)


def test_smaller_executors_share_the_machine():
    properties = executor_properties("n2-standard-4", 2, 0.1, {"spark:spark.executor.cores": "2"})
    assert properties["spark:spark.executor.instances"] == "4"
    assert slots_on_yarn(properties, "n2-standard-4", 2) == 8


def test_fewer_slots_than_cores_are_recorded_and_warned_of(steered):
    (steered.folder / "team.py").write_text(f"""print('{REPORT_PREFIX}{{"slots": 3}}')""")
    (warning,) = steered.run(rows=[10]).warnings
    assert warning.startswith("A job on 4 cores had only 3 slots")
    assert [row.slots for row in saved_rows()] == [3, 3]


def test_the_packages_do_not_follow_our_python(quick_cloud, small_counts, tmp_path, monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: "99.0")
    quick_cloud.start_outcome = lambda cluster: "ERROR"
    cells = {"input": str(small_counts), "worker_cores": [2], "rows": [10]}
    dataproc = quick_cloud.settings(pip_packages=["Lazy_Loader==0.4"])
    sweep(write_settings(tmp_path / "s.toml", cells=cells, dataproc=dataproc))
    properties = quick_cloud.created[0]["config"]["softwareConfig"]["properties"]
    sent = set(properties["dataproc:pip.packages"].split(","))
    assert sent - set(JOB_PACKAGES) == {"Lazy_Loader==0.4"}
    assert len(sent) == len(JOB_PACKAGES)


def test_the_packages_are_the_tested_ones_and_admit_each_images_python():
    tested = (REPOSITORY / "constraints.txt").read_text().replace("_", "-").split()
    for pin in JOB_PACKAGES:
        name, _, version = pin.partition("==")
        assert [line for line in tested if line.startswith(f"{name}==")] in ([pin], [])
        if metadata.version(name) == version:
            pythons = SpecifierSet(metadata.metadata(name)["Requires-Python"])
            assert list(pythons.filter(["3.11", "3.12"])) == ["3.11", "3.12"], pin


@pytest.mark.slow
def test_the_job_imports_only_what_is_sent(tmp_path):
    properties = {"dataproc:pip.packages": ",".join(JOB_PACKAGES)}
    python = nodes.node_python({"config": {"softwareConfig": {"properties": properties}}}, tmp_path)
    (tmp_path / "code.zip").write_bytes(package_zip())
    script = "import sys; sys.path.append(sys.argv[1]); import nightbench.cells.scaling.job"
    done = subprocess.run([python, "-I", "-c", script, tmp_path / "code.zip"], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


BOOT_DISKS = {
    "pd-standard": ["n1-standard-4", "n2d-highmem-8", "e2-standard-2", "custom-6-23040"],
    "pd-balanced": ["c3-standard-4", "c3d-standard-8-lssd", "h3-standard-88", "g2-standard-4"],
    "hyperdisk-balanced": [
        "n4-standard-2",
        "n4d-custom-4-16384",
        "c4a-highmem-8",
        "c3-standard-192-metal",
        "zones/us-central1-a/machineTypes/c4-standard-8",
    ],
}


@pytest.mark.parametrize("disk", BOOT_DISKS)
def test_each_group_of_machines_gets_a_disk_that_it_can_boot_from(disk):
    def disks(shape):
        options = {"name": "a", "owner": "b", "lifetime_s": 600, "python_share": 0.5}
        config = cluster_request(DataprocSettings(), shape, pip_packages=[], **options)["config"]
        groups = [config[key] for key in ("master_config", "worker_config") if key in config]
        return [group["disk_config"]["boot_disk_type"] for group in groups]

    for machine in BOOT_DISKS[disk]:
        assert disks(Shape(machine)) == [disk]
        assert disks(Shape("n2-standard-4", machine, 2)) == ["pd-standard", disk]
        assert disks(Shape(machine, "n4-standard-4", 2)) == [disk, "hyperdisk-balanced"]
