"""The declaration of the team's own benchmarks as a workload."""

from nightbench.settings.benchmarks import BenchmarkSettings
from nightbench.workloads import Workload

WORKLOAD = Workload(
    name="custom",
    purpose="Your own benchmarks.",
    settings=dict[str, BenchmarkSettings],
    table="benchmarks",
    doctor="nightbench.benchmarks.doctor:checks",
)
