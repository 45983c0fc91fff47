"""The commands that the report suggests, ready to paste."""

import shlex
from collections.abc import Iterable

from nightbench.history.records import Run
from nightbench.history.review.run_differences import short_commit
from nightbench.model import OWN_PREFIX, Series

_REASON = '--reason "WHY"'


def accept(names: Iterable[str] = (), run: Run | None = None) -> str:
    chosen = [*names, *(["--run", run.id] if run else [])]
    return f"{shlex.join(['nightbench', 'history', 'accept', *chosen])} {_REASON}"


def exclude(run: Run) -> str:
    return f"{shlex.join(['nightbench', 'history', 'exclude', run.id])} {_REASON}"


def run_again(workload: str) -> str:
    return shlex.join(["nightbench", "run", workload])


def bisect(series: Series, good: Run, bad: Run) -> dict[str, str]:
    """By its label, if there is one: only the team's own benchmarks run the code of its commits."""
    commits = [short_commit(run.commit) for run in (good, bad) if run.commit]
    if not series.name.startswith(OWN_PREFIX) or len(set(commits)) < 2:
        return {}
    metric = [] if series.metric == "wall_time" else ["--metric", series.metric]
    words = ["nightbench", "compare", *commits, "--bisect", series.name, *metric]
    return {"Bisect": shlex.join(words)}
