"""Runs the detector over the history, and keeps its answers until the history changes."""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
import xxhash
from pydantic import BaseModel, ValidationError

from nightbench.cores import usable_cores
from nightbench.errors import NightbenchError
from nightbench.formats.atomic import write_text
from nightbench.formats.hashing import hash_paths, hash_value
from nightbench.history import detection
from nightbench.history.detection.alarms import Acceptance, Baseline, Watched, find_baselines
from nightbench.history.records import Decision
from nightbench.history.rules import Rules
from nightbench.history.store.points import Points
from nightbench.model import Series

_FEWEST_POINTS_KEPT = 20_000
"""Below this, the detector is about as quick as reading its answers."""
_POINTS_PER_PROCESS = 250_000
_inherited: list[Watched] = []


class _Answers(BaseModel, ser_json_inf_nan="constants"):
    question: str
    """A hash of the detector and of all that it was given. It serves as the format's version."""
    baselines: list[Baseline | None]


def watched(series: Series, points: Points, decisions: Iterable[Decision], rules: Rules) -> Watched:
    values, acceptances = points.baseline_values, []
    for decision in decisions:
        if decision.kind != "accept" or not decision.until or decision.value is None:
            continue
        index = points.index_after(decision.until)
        if decision.ahead or np.isfinite(values[:index]).sum() >= rules.settings.baseline_runs:
            acceptances.append(Acceptance(index, decision.value, decision.ahead))
        else:  # A finding was accepted before there was a baseline, which now starts with it.
            values[: points.index_of(decision.run_id or "") or 0] = np.nan
    return Watched(
        values=values,
        runs=points.positions,
        lower_is_better=series.lower_is_better,
        threshold=rules.threshold(series),
        acceptances=acceptances,
        machine=series.testbed,
    )


def kept_baselines(
    series: Sequence[Watched], wanted: Sequence[int], rules: Rules, home: Path
) -> list[Baseline | None]:
    """Return the baselines at the wanted places. Series of one testbed share its noise."""
    places = defaultdict(list)
    for place, one in enumerate(series):
        places[one.machine].append(place)
    found: dict[int, Baseline | None] = {}
    is_wanted = set(wanted)
    for testbed, group in places.items():
        file = home / "cache" / f"baselines-{hash_value(testbed)}.json"
        members, runs = [series[at] for at in group], rules.settings.baseline_runs
        own = [number for number, at in enumerate(group) if at in is_wanted]
        if sum(np.size(members[number].values) for number in own) < _FEWEST_POINTS_KEPT:
            baselines = find_baselines(members, runs, own)
            found.update(zip((group[number] for number in own), baselines, strict=True))
        else:
            found.update(zip(group, _of_testbed(members, runs, file), strict=True))
    return [found[place] for place in wanted]


def _of_testbed(series: list[Watched], baseline_runs: int, file: Path) -> list[Baseline | None]:
    question = _question(series, baseline_runs)
    with suppress(OSError, ValidationError):
        answers = _Answers.model_validate_json(file.read_bytes())
        if answers.question == question:
            return answers.baselines
    baselines = _on_all_cores(series, baseline_runs)
    with suppress(OSError, NightbenchError):  # Someone who may only read the home still gets them.
        write_text(file, _Answers(question=question, baselines=baselines).model_dump_json())
    return baselines


def _on_all_cores(series: list[Watched], baseline_runs: int) -> list[Baseline | None]:
    """Share a long history among forked processes, where forking is safe."""
    points = sum(np.size(one.values) for one in series)
    may_fork = sys.platform == "linux" and threading.active_count() == 1
    count = min(usable_cores(), points // _POINTS_PER_PROCESS) if may_fork else 1
    if count < 2:
        return find_baselines(series, baseline_runs)
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    own, *others = (share.tolist() for share in np.array_split(np.arange(len(series)), count))
    # A forked process inherits the initializer's arguments, so the points are not copied.
    with ProcessPoolExecutor(count - 1, get_context("fork"), _inherited.extend, (series,)) as pool:
        shares = pool.map(partial(_find_inherited, baseline_runs), others)
        return [*find_baselines(series, baseline_runs, own), *chain.from_iterable(shares)]


def _find_inherited(baseline_runs: int, wanted: list[int]) -> list[Baseline | None]:
    return find_baselines(_inherited, baseline_runs, wanted)


def _question(series: list[Watched], baseline_runs: int) -> str:
    digest = xxhash.xxh3_128(f"{_detector()} {baseline_runs}".encode())
    # Runs of other testbeds come and go between these without changing the answer.
    runs = [np.asarray(one.runs) for one in series]
    known = np.zeros(max(int(numbers[-1]) for numbers in runs) + 1, np.bool_)
    for numbers in runs:
        known[numbers] = True
    ranks = known.cumsum(dtype=np.int32)
    for one, numbers in zip(series, runs, strict=True):
        values = np.asarray(one.values)
        rules = (len(values), one.lower_is_better, one.threshold, one.acceptances)
        digest.update(repr(rules).encode() + values.tobytes() + ranks[numbers].tobytes())
    return digest.hexdigest()


@cache
def _detector() -> str:
    return hash_paths(sorted(Path(detection.__file__).parent.rglob("*.py")))
