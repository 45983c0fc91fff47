"""What ``nightbench doctor`` checks of this workload. The readers load only when needed."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from nightbench.runtime.worker import run_in_child
from nightbench.settings.loading import Settings
from nightbench.trials.settings import TrialsSettings
from nightbench.workloads.checks import Checks


def checks(settings: Settings) -> Checks:
    return {"trials": partial(_check_input, settings.trials)}


def _check_input(settings: TrialsSettings) -> str:
    if settings.experiment is None:
        return "a small sample experiment"
    return run_in_child(partial(_load_experiment, settings.experiment, settings))


def _load_experiment(name: str, settings: TrialsSettings) -> str:
    """This imports the team's code, so it runs in a child, and what it prints is no result."""
    from nightbench.trials.design import Choice
    from nightbench.trials.plan import load_design

    grid = settings.model_dump(include={"n_min", "n_max", "trials", "seed"})
    with redirect_stdout(sys.stderr):
        design = load_design(Choice(name, folders=[settings.folder, str(Path.cwd())], **grid))
    return f"{name}; trials: {design.cells * design.repetitions:,}"
