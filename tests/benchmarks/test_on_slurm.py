from pathlib import Path

from nightbench.benchmarks.node import measure_on_node
from nightbench.clusters.slurm.service import Slurm
from nightbench.history.store.history import History
from nightbench.model import Benchmark
from nightbench.settings.benchmarks import BenchmarkSettings
from tests.support.running import materialize, nightbench
from tests.support.slurm import slurm_cluster  # noqa: F401


def test_a_benchmark_is_measured_on_a_node(slurm_cluster, home):  # noqa: F811
    table = {"command": 'echo "$SLURM_JOB_ID" {n} > seen', "parameters": {"n": 1.5}, "slurm": True}
    result = materialize(["custom_demo"], {"slurm": {}, "benchmarks": {"demo": table}})

    job_id, parameter = Path("seen").read_text().split()
    assert (job_id.isdigit(), parameter) == (True, "1.5")
    with History(home) as history:
        (entry,) = history.entries(result.run_id)
    wall_time = entry.outcome.measurements[0]
    assert (wall_time.benchmark, wall_time.parameters) == ("custom.demo", {"n": 1.5})
    assert wall_time.machine is not None


def test_a_cancelled_job_keeps_the_parameter_sets_that_it_finished(slurm_cluster, tmp_path):  # noqa: F811
    settings = BenchmarkSettings(
        command='if {cancel}; then scancel "$SLURM_JOB_ID"; sleep 600; fi',
        parameters={"cancel": [False, True]},
    )
    benchmark = Benchmark("demo", settings, tmp_path)
    measured = measure_on_node(benchmark, Slurm(enabled=True), tmp_path)
    assert {each.parameters["cancel"] for each in measured.measurements} == {False}
    assert "CANCELLED" in measured.failures[-1].message


def test_doctor_finds_the_cluster(slurm_cluster):  # noqa: F811
    Path("nightbench.toml").write_text("[slurm]")
    (line,) = (each for each in nightbench("doctor").stdout.splitlines() if " SLURM " in each)
    assert line.startswith("ok")
    assert "not configured" not in line
