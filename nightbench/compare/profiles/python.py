"""Profiles Python in the team's own interpreter: time with cProfile, memory with tracemalloc."""

import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nightbench.benchmarks.case import Case
from nightbench.compare.profiles import agent
from nightbench.compare.profiles.catalogue import Catalogue, Function
from nightbench.compare.profiles.profile import Profile, Profiles, typical
from nightbench.compare.sources import MODULE
from nightbench.runtime import plugin

_AGENT = Path(agent.__file__)
_AGENT_FOLDER = "nightbench-profile-"
_OUR_FILES = (str(Path(plugin.__file__).parents[1]), str(_AGENT), "<nightbench>", "<timeit-src>")
_PROCESSES = {"function": 2, "command": 5}
_START_UP_S = 0.25
"""What the shell and a version manager's shims may take before Python starts."""
_ENOUGH_S = 30
"""No further pair of processes starts after this."""


@dataclass(frozen=True)
class Subject:
    case: Case
    catalogue: Catalogue


class NotPython(Exception):  # noqa: N818 - an answer, not an error
    """The command starts no Python, or does most of its work elsewhere."""


@dataclass(frozen=True)
class _Pass:
    profile: Profile
    blocked_s: float


def profile_time(first: Subject, second: Subject, slowdown: float) -> Profiles:
    """By CPU time, which other processes disturb little, unless what was added is waiting."""
    before, after = _passes_by_turns(first, second, "cpu")
    waited_before, waited_after = (min(each.blocked_s for each in side) for side in (before, after))
    ran_before, ran_after = (min(each.profile.whole for each in side) for side in (before, after))
    added_s = slowdown * (ran_before + waited_before)
    # Waiting for a thread that waits for a core looks like being blocked, so CPU time comes first.
    is_explained = ran_after - ran_before > slowdown * ran_before / 2
    has_threads = any(each.file == "threading.py" for each in after[0].profile.own)
    if waited_after - waited_before > added_s / 4 and not (has_threads and is_explained):
        before, after = _passes_by_turns(first, second, "wall")
    return Profiles(
        "cProfile", "time", *(typical([each.profile for each in side]) for side in (before, after))
    )


def profile_memory(first: Subject, second: Subject, *, in_libraries: bool) -> Profiles:
    """What a library allocates counts for the team's line that called it, unless so asked."""
    profiles = []
    for subject in (first, second):
        peak = max(each["peak"] for each in _whole_processes(subject.case, {"peak": 0}))
        answers = _whole_processes(subject.case, {"peak": peak})
        profile = Profile()
        for places, size in max(answers, key=lambda each: each["peak"])["stacks"]:
            _add_allocation(profile, subject.catalogue, places, size, in_libraries)
        profiles.append(profile)
    return Profiles("tracemalloc", "memory", *profiles)


def _passes_by_turns(first: Subject, second: Subject, clock: str) -> list[list[_Pass]]:
    passes: list[list[_Pass]] = [[], []]
    deadline = time.monotonic() + _ENOUGH_S
    for number in range(_PROCESSES["function" if first.case.is_function else "command"]):
        for side in (1, 0) if number % 2 else (0, 1):
            passes[side] += _passes((first, second)[side], {"clock": clock})
        if time.monotonic() > deadline:
            break
    return passes


def _passes(subject: Subject, options: dict[str, Any]) -> list[_Pass]:
    if not subject.case.is_function:
        return [_read_pass(subject.catalogue, _whole_processes(subject.case, options), 1)]
    answer = subject.case.profile(plugin.Plugin(_AGENT, options))
    return [_read_pass(subject.catalogue, [each], answer["calls"]) for each in answer["passes"]]


def _whole_processes(case: Case, options: dict[str, Any]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix=_AGENT_FOLDER) as folder:
        shutil.copyfile(_AGENT, Path(folder) / "sitecustomize.py")
        environment = {
            "PYTHONPATH": folder,
            agent.OPTIONS_VARIABLE: json.dumps({**options, "folder": folder}),
        }
        sample = case.run_wrapped([], environment=environment, calls=1)
        answers = [json.loads(file.read_bytes()) for file in Path(folder).glob("*.json")]
    in_python_s = sum(each["process_cpu_s"] for each in answers)
    is_launcher = sample.cpu_s - in_python_s > max(in_python_s, _START_UP_S)
    has_workers = case.is_function or any(each["forked"] for each in answers)
    if not answers or (is_launcher and not has_workers):
        raise NotPython
    return answers


def _read_pass(catalogue: Catalogue, answers: Sequence[dict[str, Any]], calls: int) -> _Pass:
    profile = Profile()
    for entry in (entry for answer in answers for entry in answer["functions"]):
        file, line, name = entry["code"]
        if _is_ours(file):
            continue
        function = _function(catalogue, file, line, name)
        profile.own[function] += entry["own"] / calls
        if not _is_part(name, function):
            profile.total[function] += entry["total"] / calls
            profile.calls[function] += entry["calls"] / calls
            profile.starts[function] = line
        for code, cost in entry["callees"]:
            if not _is_ours(code[0]) and (callee := _function(catalogue, *code)) != function:
                profile.edges[function, callee] += cost / calls
    return _Pass(profile, sum(answer["blocked_s"] for answer in answers) / calls)


def _function(catalogue: Catalogue, file: str, line: int, name: str) -> Function:
    """A comprehension or a lambda counts for the function that it is written in."""
    label = catalogue.label(file)
    if name != MODULE and catalogue.is_own(label) and (found := catalogue.at(file, line)):
        return found
    return Function(label, ".".join(part for part in name.split(".") if part[:1] != "<") or MODULE)


def _is_part(name: str, function: Function) -> bool:
    """Such as a comprehension or the body of a class, which is no call of the function."""
    return name.rpartition(".")[2] != function.name.rpartition(".")[2]


def _is_ours(file: str) -> bool:
    return file.startswith(_OUR_FILES) or f"/{_AGENT_FOLDER}" in file


def _add_allocation(
    profile: Profile,
    catalogue: Catalogue,
    places: list[tuple[str, int]],
    size: int,
    in_libraries: bool,
) -> None:
    places = [(file, line) for file, line in places if file and not _is_ours(file)]
    own = [at for at, (file, _) in enumerate(places) if catalogue.is_own(catalogue.label(file))]
    if own and not in_libraries:
        places = places[: own[-1] + 1]
    stack = [
        catalogue.at(file, line) or Function(catalogue.label(file), MODULE) for file, line in places
    ]
    if stack:
        profile.add_stack(stack, places[-1][1], size)
