"""From submission to results on the tests' private cluster, beside submitit."""

import logging
import time

import submitit

from benchmarks.targets import Target
from benchmarks.trials.harness import spinning_experiment, steps_in_a_millisecond
from benchmarks.trials.work import spin
from nightbench.clusters.slurm.service import Slurm
from nightbench.measure import time_interleaved
from nightbench.render.terminal import show
from nightbench.trials.runner import Execution, run_experiment
from tests.support.services import wait_for
from tests.support.slurm import private_cluster

TASKS = 48
REPEATS = 3


def beside_submitit(folder):
    steps = steps_in_a_millisecond()
    choice = spinning_experiment(folder, steps, TASKS)
    logging.getLogger("submitit").setLevel(logging.ERROR)  # It warns that there is no accounting.

    def ours():
        execution = Execution(Slurm())
        result = run_experiment(
            choice, folder, execution, shards=TASKS, keep_shards=False, fresh=True
        )
        assert (result.trials, result.failed) == (TASKS, 0)

    def theirs():
        executor = submitit.SlurmExecutor(folder / "submitit")
        jobs = executor.map_array(spin, range(TASKS), [steps] * TASKS)
        # Its own wait sleeps a second at a time, which would count against it.
        while not all(job.paths.result_pickle.exists() for job in jobs):
            time.sleep(0.05)
        assert all("state" in job.result() for job in jobs)

    with private_cluster() as cluster:
        works = {"Nightbench": ours, "submitit": theirs}
        drain = dict.fromkeys(works, lambda: wait_for(lambda: not cluster.live_jobs(), "jobs"))
        timings = time_interleaved(works, repeats=REPEATS, warmup=0, set_ups=drain)
    for name, timing in timings.items():
        show(f"{TASKS} tasks, {name}: {timing.median_s:.2f} s")
    ratio = timings["Nightbench"].median_s / timings["submitit"].median_s
    return [Target(f"time for {TASKS} short tasks / submitit", ratio, at_most=1)]
