"""Run as ``python -m benchmarks.detection``. It is seeded: any machine gives the same figures."""

import argparse
import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.detection.detectors import asv, nightbench, otava_in, ten_percent_rule
from benchmarks.detection.on_real_noise import real_targets
from benchmarks.detection.replay import Detector, false_alarms, found, nights_to_alarm
from benchmarks.detection.series import NOISES, USUAL, drifting, steady, stepped
from benchmarks.targets import Target, real_data, show_targets
from nightbench.figures import Table
from nightbench.history import change_points
from nightbench.render.terminal import show_table

NIGHTS = 200
# Apart from the seeds that the tests use.
FIRST_SEED = 100_000


def replay(noise_name: str, detector, series_count: int) -> dict[str, str | float]:
    noise, seeds = NOISES[noise_name], range(FIRST_SEED, FIRST_SEED + series_count)
    begun, open_nights = false_alarms(detector, (steady(noise, seed, NIGHTS) for seed in seeds))
    step_seeds = range(2 * FIRST_SEED, 2 * FIRST_SEED + max(4 * series_count, 50))
    share, delay = found(detector, (stepped(noise, seed, 14) for seed in step_seeds))
    return {
        "noise": noise_name,
        "detector": detector.__name__,
        "nights": series_count * NIGHTS,
        "false alarms per 1,000": begun,
        "nights in alarm per 1,000": open_nights,
        "10% steps found in 14 nights (%)": 100 * share,
        "median nights": delay,
    }


def drift_targets() -> list[Target]:
    series = (drifting(NOISES[USUAL], FIRST_SEED + seed, 60) for seed in range(200))
    sizes = [100 * (1.005 ** nights_to_alarm(nightbench, values) - 1) for values in series]
    return [
        Target("drift of 0.5% a night, median size when caught (%)", np.median(sizes), at_most=15),
        Target("the same, the largest of 200 (%)", max(sizes), at_most=15),
    ]


def labelled_targets() -> list[Target]:
    hits = flags = 0
    for path in (real_data() / "series").glob("*.json"):
        series = json.loads(path.read_text())
        if path.stem.startswith(("mozilla", "tigerbeetle")):
            flagged = change_points(series["values"])
            (labels,) = series["changes"].values()
            hits += sum(any(abs(flag - label) <= 5 for flag in flagged) for label in labels)
            flags += len(flagged)
    return [
        Target("labelled changes found, of 9", hits, at_least=7),
        Target("flags on those five series", flags, at_most=14),
    ]


def synthetic_targets(peers: list[Detector]) -> list[Target]:
    # The peers are too slow for as many nights.
    counts = [(nightbench, 50), *((peer, 3) for peer in peers), (ten_percent_rule, 50)]
    records = [
        replay(name, detector, series_count * (5 if name == USUAL else 1))
        for name in NOISES
        for detector, series_count in counts
    ]
    show_table(Table.from_records("Generated noise", records))
    ours = records[0]
    return [
        Target("false alarms per 1,000 nights", ours["false alarms per 1,000"], at_most=1),
        Target("steps found (%)", ours["10% steps found in 14 nights (%)"], at_least=98),
        Target("median nights to find a step", ours["median nights"], at_most=3),
        *drift_targets(),
        *labelled_targets(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["real", "generated"])
    parser.add_argument("--no-peers", action="store_true", help="they take most of the time")
    parser.add_argument("--otava", type=Path, metavar="PYTHON", help="one that has apache-otava")
    options = parser.parse_args()
    with ExitStack() as stack:
        peers: list[Detector] = [] if options.no_peers else [asv]
        if options.otava:
            peers.append(stack.enter_context(otava_in(options.otava)))
        real = [] if options.only == "generated" else real_targets(real_data(), nightbench, peers)
        show_targets([*real, *([] if options.only == "real" else synthetic_targets(peers))])


if __name__ == "__main__":
    main()
