"""Runs real nights under load that comes and goes: ``python -m benchmarks.trend``.

Every night has a commit that edits the measured function, so no night is skipped as unaffected.
The work stays the same, but for one step of 10%.
"""

import argparse
import os
import random
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.gate.load import busy_machine
from benchmarks.targets import Target, show_targets
from nightbench.figures import Table
from nightbench.history.review.assessment import Assessment
from nightbench.render.changes import describe_regression
from nightbench.render.terminal import show, show_table
from tests.support.git import ScratchRepository
from tests.support.nights import Team

STEP = 1.1
UNITS = 400
NEIGHBOURS = (0, 0, 3)
"""How many busy processes a night may have."""
SETTINGS = """
[history]
testbed = "bench"
[benchmarks.work]
function = "lib:work"
"""
SOURCE = """
def work():
    counts = {{"night": {night}}}
    for _ in range({units}):
        for number in range(100):
            word = str(number)
            counts[word] = counts.get(word, 0) ^ 1
"""


def run_nights(folder: Path, truth: np.ndarray, loads: list[int]) -> Assessment:
    team = Team(ScratchRepository(folder / "project"), folder / "home")
    os.environ["NIGHTBENCH_HOME"] = str(team.home)
    team.commit("Declare the benchmark", {"nightbench.toml": SETTINGS})
    with chdir(team.root):
        for night, (level, load) in enumerate(zip(truth, loads, strict=True), 1):
            source = SOURCE.format(night=night, units=round(UNITS * level))
            team.commit(f"Night {night}", {"lib.py": source})
            with busy_machine(load):
                team.night()
        return next(
            found for found in team.review().assessments if found.series.metric == "wall_time"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="for the nights' loads")
    options = parser.parse_args()
    step_at = options.nights // 2
    truth = np.where(np.arange(options.nights) < step_at, 1, STEP)
    loads = random.Random(options.seed).choices(NEIGHBOURS, k=options.nights)
    with TemporaryDirectory() as folder:
        assessment = run_nights(Path(folder), truth, loads)
    trend, raw = assessment.trend, assessment.points.values
    assert trend
    errors = 100 * (trend.ratios / truth - 1)
    # The raw line gets the scale that suits it best.
    raw_errors = 100 * (raw / truth / np.median(raw / truth) - 1)
    columns = {
        "night": range(1, options.nights + 1),
        "busy processes": loads,
        "truth": truth.tolist(),
        "paired (estimate)": trend.ratios.tolist(),
        "± (%)": (100 * trend.margins).round(1).tolist(),
        "error (%)": errors.round(1).tolist(),
        "raw (ms)": (1000 * raw).tolist(),
        "raw error (%)": raw_errors.round(1).tolist(),
    }
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    show_table(Table(title="Nights", columns=list(columns), rows=rows))
    steps = [change.index for change in assessment.changes if change.compared]
    for change in assessment.changes:
        cause = change.regression and change.regression.cause
        line = "paired" if change.compared else "raw"
        text = f"Night {change.index + 1}, {line} line: {describe_regression(change)}"
        show(f"{text}. {cause.summary}" if cause else text)
    show_targets(
        [
            Target("paired line: largest error (%)", float(np.abs(errors).max()), at_most=2),
            Target("raw line: largest error (%)", float(np.abs(raw_errors).max())),
            Target("paired line: spread of the errors (points)", float(np.ptp(errors))),
            Target("raw line: spread of the errors (points)", float(np.ptp(raw_errors))),
            Target("paired line: steps on the right night", steps.count(step_at), at_least=1),
            Target(
                "paired line: steps on other nights", len(steps) - steps.count(step_at), at_most=0
            ),
        ]
    )


if __name__ == "__main__":
    main()
