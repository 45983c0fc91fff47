"""Profiles Python in the user's interpreter: by cProfile, by sampling, or by tracemalloc."""

import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.runner import Runner
from nightbench.compare.profiles import agent
from nightbench.compare.profiles.profile import Function, Profile, Sources, typical
from nightbench.compare.sources import MODULE
from nightbench.model import Benchmark
from nightbench.runtime import plugin

Profiler = Literal["cProfile", "sampling"]
Call = Literal["first", "mean", "typical"]

_AGENT = Path(agent.__file__)
_AGENT_FOLDER = "nightbench-profile-"
_OUR_FILES = (str(Path(plugin.__file__).parents[1]), str(_AGENT), "<nightbench>", "<timeit-src>")
_RUNS_OF_A_COMMAND = 3
_ENOUGH_S = 5
"""A command is not run again after this."""
_START_UP_S = 0.25
"""What the shell and a version manager's shims may take before Python starts."""


class NotPython(Exception):  # noqa: N818 - an answer, not an error
    """The command starts no Python, or does most of its work elsewhere."""


def profile_functions(
    subjects: Sequence[tuple[Benchmark, Sources]], runner: Runner, profiler: Profiler, call: Call
) -> list[Profile | Exception]:
    """Profile one call of each function or member of a suite, or return why that failed."""
    script = plugin.Plugin(_AGENT, {"profiler": profiler, "call": call})
    benchmarks = [benchmark for benchmark, _ in subjects]
    answers = {id(found): answer for found, answer in runner.run_plugin(benchmarks, script)}
    profiles: list[Profile | Exception] = []
    for benchmark, sources in subjects:
        if isinstance(answer := answers[id(benchmark)], Exception):
            profiles.append(answer)
            continue
        profile = typical([_read(sources, [one], one["calls"]) for one in answer["passes"]])
        profile.earlier = {(sources.label(file), line) for file, line, _ in answer["earlier"]}
        profiles.append(profile)
    return profiles


def profile_command(benchmark: Benchmark, sources: Sources, profiler: Profiler) -> Profile:
    """Profile all the Python processes that a command starts."""
    passes: list[Profile] = []
    deadline = time.monotonic() + _ENOUGH_S
    while len(passes) < _RUNS_OF_A_COMMAND and time.monotonic() < deadline:
        passes.append(_read(sources, _whole_processes(benchmark, {"profiler": profiler}), 1))
    return typical(passes)


def profile_memory(benchmark: Benchmark, sources: Sources, *, in_libraries: bool) -> Profile:
    """Profile the peak. What a library allocates counts for its caller, unless ``in_libraries``."""
    peak = max(answer["peak"] for answer in _whole_processes(benchmark, {"peak": 0}))
    highest = max(_whole_processes(benchmark, {"peak": peak}), key=lambda answer: answer["peak"])
    profile = Profile("tracemalloc", "memory")
    for traceback, size in highest["stacks"]:
        places = [(file, line) for file, line in traceback if file and not _is_ours(file)]
        own = [at for at, (file, _) in enumerate(places) if sources.is_own(sources.label(file))]
        if own and not in_libraries:
            places = places[: own[-1] + 1]
        if stack := [sources.at(*at) or Function(sources.label(at[0]), MODULE) for at in places]:
            profile.add_stack(stack, size, places[-1][1])
    return profile


def _whole_processes(benchmark: Benchmark, options: dict[str, Any]) -> list[dict[str, Any]]:
    case = Case(benchmark)
    with tempfile.TemporaryDirectory(prefix=_AGENT_FOLDER) as folder:
        shutil.copyfile(_AGENT, Path(folder) / "sitecustomize.py")
        environment = {
            "PYTHONPATH": folder,
            agent.OPTIONS_VARIABLE: json.dumps({**options, "folder": folder}),
        }
        sample = case.run_wrapped([], environment=environment, calls=1)
        answers = [json.loads(file.read_bytes()) for file in Path(folder).glob("*.json")]
    in_python_s = sum(answer["process_cpu_s"] for answer in answers)
    is_launcher = sample.cpu_s - in_python_s > max(in_python_s, _START_UP_S)
    has_workers = case.is_function or any(answer["forked"] for answer in answers)
    if not answers or (is_launcher and not has_workers):
        raise NotPython
    return answers


def _read(sources: Sources, answers: Sequence[dict[str, Any]], calls: int) -> Profile:
    """Return the cost of one call, from what the agent recorded in one or more processes."""
    profile = Profile("cProfile" if "functions" in answers[0] else "sampling")
    for answer in answers:
        (_add_calls if "functions" in answer else _add_samples)(profile, sources, answer, calls)
    return profile


def _add_calls(profile: Profile, sources: Sources, answer: dict[str, Any], calls: int) -> None:
    for entry in answer["functions"]:
        file, line, name = entry["code"]
        if _is_ours(file):
            continue
        function = _function(sources, file, line, name)
        profile.own[function] += entry["own"] / calls
        # A comprehension or the body of a class is no call of the function that holds it.
        if name.rpartition(".")[2] == function.name.rpartition(".")[2]:
            profile.total[function] += entry["total"] / calls
            profile.calls[function] += entry["calls"] / calls
            profile.starts[function] = line
        for code, cost in entry["callees"]:
            if not _is_ours(code[0]) and (callee := _function(sources, *code)) != function:
                profile.edges[function, callee] += cost / calls


def _add_samples(profile: Profile, sources: Sources, answer: dict[str, Any], calls: int) -> None:
    functions: dict[int, Function] = {}
    for key, (file, line, name), names in answer["codes"]:
        if not _is_ours(file):
            functions[key] = function = _function(sources, file, line, name)
            profile.starts.setdefault(function, line)
            profile.names.setdefault(function, set()).update(names)
    for keys, seconds in answer["stacks"]:
        # Above our timing loop stands whatever runs the suite, such as pytest.
        start = max((at + 1 for at, key in enumerate(keys) if key not in functions), default=0)
        if stack := [functions[key] for key in keys[start:]]:
            profile.add_stack(stack, seconds / calls)
    profile.samples += answer["samples"]


def _function(sources: Sources, file: str, line: int, name: str) -> Function:
    """Name a code object. A comprehension or a lambda counts for the function that holds it."""
    label = sources.label(file)
    if name != MODULE and sources.is_own(label) and (found := sources.at(file, line)):
        return found
    return Function(label, ".".join(part for part in name.split(".") if part[:1] != "<") or name)


def _is_ours(file: str) -> bool:
    return file.startswith(_OUR_FILES) or f"/{_AGENT_FOLDER}" in file
