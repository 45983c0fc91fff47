"""Replays real stretches night by night, as they are and with steps added."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.detection.real import Stretch, histories, level_stretches
from benchmarks.detection.replay import Detector, false_alarms
from benchmarks.detection.series import QUIET_NIGHTS
from benchmarks.targets import Target
from nightbench.figures import Table
from nightbench.history import alarm
from nightbench.render.terminal import show_table

_NIGHTS_ALLOWED = 10
_PEERS_NIGHTS = 80
"""The peers are slow, so all detectors are compared on the start of each stretch."""
_FALSE_ALARMS = "false alarms per 1,000"


def real_targets(folder: Path, ours: Detector, peers: Sequence[Detector]) -> list[Target]:
    level = level_stretches(folder)
    records = []
    for kind, is_calm in [("calm", True), ("noisy", False)]:
        whole = [each for each in level if each.is_calm == is_calm]
        starts = [Stretch(each.source, each.values[:_PEERS_NIGHTS]) for each in whole]
        records.append(_replay(kind, whole, ours))
        if peers:
            records += [_replay(f"{kind}, starts", starts, each) for each in (ours, *peers)]
    show_table(Table.from_records("Real noise", records))
    calm = records[0]
    return [
        Target(f"real, calm: {_FALSE_ALARMS}", float(calm[_FALSE_ALARMS]), at_most=1),
        Target("real, calm: 10% steps (%)", float(calm["10% steps found"]), at_least=75),
        Target("real, calm: 20% steps (%)", float(calm["20% steps found"]), at_least=90),
        *_after_a_noisy_start(folder),
    ]


def _replay(kind: str, stretches: list[Stretch], detector: Detector) -> dict[str, str | float]:
    record: dict[str, str | float] = {
        "stretches": kind,
        "detector": detector.__name__,
        "nights": sum(len(each.values) for each in stretches),
        _FALSE_ALARMS: false_alarms(detector, (each.values for each in stretches))[0],
    }
    for size in (10, 20):
        found = [
            _is_found(detector, values)
            for each in stretches
            for values in each.with_steps(1 + size / 100, QUIET_NIGHTS, _NIGHTS_ALLOWED)
        ]
        record |= {"steps": len(found), f"{size}% steps found": 100 * float(np.mean(found))}
    return record


def _is_found(detector: Detector, values: np.ndarray) -> bool:
    """An alarm that was open before the step does not count."""
    states = (
        detector(values[:end]) for end in range(len(values) - _NIGHTS_ALLOWED, len(values) + 1)
    )
    before = next(states)
    for state in states:
        if state and not before:
            return True
        before = state
    return False


def _after_a_noisy_start(folder: Path) -> list[Target]:
    if (p4 := histories(folder).get(("pypdf", "p4"))) is None:
        return []
    values = p4[180:250].copy()
    values[60:] *= 1.2
    alarms = ((night, alarm(values[: 60 + night])) for night in range(1, 11))
    nights = next((night for night, found in alarms if found and found.index >= 59), np.inf)
    return [Target("pypdf's p4 from run 180: nights to find 20% at 240", nights, at_most=10)]
