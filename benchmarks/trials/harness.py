"""What the harness costs, start-up, checkpoints and merge included."""

import multiprocessing
import sys
import timeit
from functools import partial
from pathlib import Path

from benchmarks.targets import Target, paired_ratio
from benchmarks.trials.work import spin
from nightbench.measure import take_sample, time_interleaved
from nightbench.render.terminal import show
from nightbench.runtime.locks import measurement_lock
from nightbench.trials.design import Choice
from nightbench.trials.protocol.experiments import BUILT_IN
from nightbench.trials.runner import Execution, run_experiment

TRIALS = 8000
REPEATS = 7


def spinning_experiment(folder, steps, trials):
    (folder / "spinning.py").write_text(
        "from benchmarks.trials.work import spin\n"
        "from nightbench.trials import Experiment\n"
        f"sweep = Experiment(spin, {{'steps': [{steps}]}}, {trials})\n"
    )
    sys.modules.pop("spinning", None)
    return Choice("spinning:sweep", [str(folder), str(Path.cwd())])


def steps_in_a_millisecond():
    return round(10_000 * 1e-3 / min(timeit.repeat(partial(spin, 1, 10_000), number=1, repeat=50)))


def beside_a_bare_loop(folder):
    steps = steps_in_a_millisecond()
    choice = spinning_experiment(folder, steps, TRIALS)

    def harness(workers):
        result = run_experiment(
            choice, folder, Execution(workers=workers), keep_shards=False, fresh=True
        )
        assert (result.trials, result.failed) == (TRIALS, 0)

    def bare_processes():
        """What this machine's second core is worth, with no harness."""
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(partial(spin, steps=steps), range(TRIALS), chunksize=20)

    works = {
        "bare loop": lambda: [spin(seed, steps) for seed in range(TRIALS)],
        "two bare processes": bare_processes,
        "one worker": partial(harness, 1),
        "two workers": partial(harness, 2),
    }
    timings = time_interleaved(works, repeats=REPEATS, warmup=0)
    for name, timing in timings.items():
        show(f"{TRIALS:,} trials, {name}: {timing.median_s:.2f} s. {timing.warning or ''}")
    bare, two_bare, one, two = timings.values()
    show(f"Two bare processes are {paired_ratio(bare, two_bare):.2f} times as fast as one.")
    return [
        Target(
            "time with one worker / bare loop, trials of 1 ms", paired_ratio(one, bare), at_most=1.1
        ),
        Target("speed with two workers / bare loop", paired_ratio(bare, two), at_least=1.8),
        Target("speed with two workers / one worker", paired_ratio(one, two), at_least=1.8),
    ]


def published_grids(folder):
    def run_all():
        choices = (Choice(name, n_max=20 if name == "soundness" else 16) for name in BUILT_IN)
        return sum(
            run_experiment(choice, folder, Execution(), fresh=True).trials for choice in choices
        )

    with measurement_lock("the published grids"):
        trials, sample = take_sample(run_all)
    show(f"{trials:,} trials of nine grids: {sample.wall_s:.1f} s, {sample.cpu_s:.1f} s of CPU")
    return [Target("CPU seconds for the nine published grids", sample.cpu_s, at_most=120)]
