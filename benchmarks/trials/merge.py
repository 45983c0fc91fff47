"""A million trials in 100 shards, beside parsing, extending and serializing with protobuf.

Each merge runs in a fresh process, whose peak memory includes the interpreter and its imports.
"""

import json
import re
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from nightbench.trials.files import schema

TRIALS, SHARDS = 1_000_000, 100
REPEATS = 3


def merge_with_nightbench(paths, output):
    from nightbench.trials import merge_shard_files

    merge_shard_files(paths, output)


def merge_with_protobuf(paths, output):
    merged = schema.ResultFile.FromString(paths[0].read_bytes())
    for path in paths[1:]:
        merged.trials.extend(schema.ResultFile.FromString(path.read_bytes()).trials)
    merged.metadata.num_trials = len(merged.trials)
    output.write_bytes(merged.SerializeToString())


MERGES = {"Nightbench": merge_with_nightbench, "protobuf": merge_with_protobuf}


def write_shards(folder):
    """Real k_sparse trials, used over and over at new places."""
    from nightbench.trials.checkpoints import Progress, Shard
    from nightbench.trials.design import Choice
    from nightbench.trials.plan import Plan, load_design

    choice = Choice("k_sparse", trials=11)
    design = load_design(choice)
    trials = [design.blank_trial(place) for place in range(design.total)]
    for trial in trials:
        design.run(trial)

    def stored(place):
        trial = trials[place % len(trials)]
        trial.place = place
        return trial.SerializeToString()

    plan = replace(Plan.of(choice, design, SHARDS), total=TRIALS)
    for index in range(SHARDS):
        shard = Shard(plan, folder, index)
        shard.write(Progress({place: stored(place) for place in shard.places}), workers=1)


def beside_protobuf(folder):
    from benchmarks.targets import Target
    from nightbench.runtime.locks import measurement_lock
    from nightbench.trials import read_trial_file

    write_shards(folder)
    samples = {name: [] for name in MERGES}
    with measurement_lock("the merge"):
        for name in list(MERGES) * REPEATS:
            command = [sys.executable, "-m", __name__, name, folder]
            samples[name].append(json.loads(subprocess.check_output(command)))
    medians = []
    for name, taken in samples.items():
        assert len(read_trial_file(folder / f"{name}.pb")) == TRIALS
        seconds, mebibytes = map(statistics.median, zip(*taken, strict=True))
        print(f"Merging {TRIALS:,} trials, {name}: {seconds:.2f} s, {mebibytes:,.0f} MiB")
        medians.append((seconds, mebibytes))
    ours, theirs = medians
    return [
        Target("time to merge / protobuf", ours[0] / theirs[0], at_most=1),
        Target("memory to merge / protobuf", ours[1] / theirs[1], at_most=0.25),
    ]


def measure_one(name, folder):
    started = time.perf_counter()
    MERGES[name](sorted(folder.glob("*_shard*.pb")), folder / f"{name}.pb")
    seconds = time.perf_counter() - started
    # getrusage would report the parent's peak, which a child inherits.
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps([seconds, peak_kib / 1024]))


if __name__ == "__main__":
    measure_one(sys.argv[1], Path(sys.argv[2]))
