"""What ``nightbench doctor`` checks of this workload. The readers load only when needed."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from nightbench.reward.settings import RewardSettings
from nightbench.runtime.worker import run_in_child
from nightbench.settings.loading import Settings
from nightbench.workloads.checks import SAMPLE_DATA, Checks


def checks(settings: Settings) -> Checks:
    return {"reward": partial(_check_input, settings.reward)}


def _check_input(settings: RewardSettings) -> str:
    if settings.function:
        run_in_child(partial(_load_reward_function, settings.function, settings.function_folder))
    if settings.databases is None:
        return SAMPLE_DATA
    from nightbench.reward.databases import DatabaseFolder, find_databases
    from nightbench.reward.files.inputs import read_records

    finding = f"databases: {len(find_databases(Path(settings.databases))):,}"
    files = [settings.gold, settings.predictions, settings.rollouts]
    if not any(files):
        return finding
    databases, count = DatabaseFolder(settings.databases, settings.test_suite), 0
    for record in read_records(*(Path(file) if file else None for file in files)):
        databases.locate(record.db_id)
        count += 1
    return f"{finding}; rollouts: {count:,}"


def _load_reward_function(name: str, folder: str | None) -> None:
    """This imports the team's code, so it runs in a child, and what it prints is no result."""
    from nightbench.reward.team_function import load_function

    with redirect_stdout(sys.stderr):
        load_function(name, Path(folder or "."), workers=1)
