"""Decides what a comparison measures: which benchmarks, which metrics, and by which method.

It also matches the base's benchmarks with the head's, to tell a rename from a removal.
"""

import ast
import filecmp
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nightbench.benchmarks import counting
from nightbench.benchmarks.declared import declared_benchmarks, split_selection
from nightbench.benchmarks.runner import Pair
from nightbench.errors import InputError
from nightbench.formats.messages import first_few
from nightbench.model import OWN_PREFIX, Benchmark, Measurement, Result, Revision
from nightbench.runtime.git import git_or_none
from nightbench.settings.benchmarks import PROCESS_METRICS, Method
from nightbench.settings.loading import Settings

_TIMES = {"wall_time", "cpu_time"}
_WHAT_RUNS = {"command", "function", "asv", "pytest", "setup", "prepare", "env", "python"}
_LEAST_COUNTING_S = 20.0
_MOST_NAMED = 3


def choose(
    settings: Settings, names: Sequence[str]
) -> tuple[list[Benchmark], Callable[[Measurement], bool]]:
    """Return the benchmarks that ``names`` choose, or all, and a test for the series they choose.

    A name may also be one series of a result file, which is known only once the command has run.
    """
    if not settings.benchmarks and not settings.file:
        raise InputError(
            "no benchmark is declared, since this folder has no nightbench.toml",
            remedy="Change to the folder that has it, give --config, or run `nightbench init`.",
        )
    if not settings.benchmarks:
        raise InputError(
            "no benchmark is declared",
            path=settings.file,
            remedy='Add a [benchmarks.NAME] table with command = "..." to nightbench.toml.',
        )
    declared = declared_benchmarks(settings)
    if not names:
        return declared, lambda _: True
    writers = [found.name for found in declared if found.settings.writes_results]
    whole, parts = [], defaultdict(set)
    for given in names:
        name = given if given in settings.benchmarks else given.removeprefix(OWN_PREFIX)
        owners = [writer for writer in writers if name.startswith(f"{writer}.")]
        if owners and name not in settings.benchmarks:
            parts[max(owners, key=len)].add(OWN_PREFIX + name)
        else:
            whole.append(name)
    narrowed = {f"{OWN_PREFIX}{name}.": found for name, found in parts.items() if name not in whole}

    def is_wanted(measurement: Measurement) -> bool:
        name = measurement.benchmark
        return all(name in found for key, found in narrowed.items() if f"{name}.".startswith(key))

    return split_selection(settings, [*whole, *parts]), is_wanted


def split_by_method(
    benchmark: Benchmark, metric: str | None, method: Method | None, only_time: bool
) -> list[Benchmark]:
    """Return the benchmark once for each group of metrics that can be measured together."""
    settings = benchmark.settings
    if method == "instructions" and metric not in (None, counting.METRIC):
        raise InputError(
            f"the method instructions does not measure {metric}", remedy="Leave one flag out."
        )
    if settings.writes_results:
        return [
            benchmark.with_settings(method="turns", **({"metrics": [metric]} if metric else {}))
        ]
    metrics, method = list(settings.metrics), method or settings.method
    if metric:
        metrics = [metric]
    elif only_time and "wall_time" in metrics and not settings.reported_metrics:
        metrics = ["wall_time"]
    counted = counting.METRIC in metrics
    if method == "instructions" and not metric and _TIMES & set(metrics):
        counted, metrics = True, [name for name in metrics if name not in _TIMES]
        if "metrics" not in settings.model_fields_set:
            metrics = []
    timed = [name for name in metrics if name in PROCESS_METRICS] if _TIMES & set(metrics) else []
    rest = [name for name in metrics if name not in (*timed, counting.METRIC)]
    parts = []
    if timed:
        # Metrics that the settings do not list stay unlisted, since those are reported differently.
        listed = {} if timed == settings.metrics else {"metrics": timed}
        timing = "auto" if method == "instructions" else method
        parts.append(benchmark.with_settings(method=timing, **listed))
    if counted:
        counting.require_valgrind()
        parts.append(benchmark.with_settings(method="instructions", metrics=[counting.METRIC]))
    if rest:
        parts.append(benchmark.with_settings(method="turns", metrics=rest))
    return parts


def measured_like(benchmark: Benchmark, model: Benchmark) -> Benchmark:
    """Return the benchmark under the name of ``model``, and with its metrics and method."""
    like = {key: getattr(model.settings, key) for key in ("metrics", "method", "budget_s")}
    chosen = {
        key: value for key, value in like.items() if value != getattr(benchmark.settings, key)
    }
    return replace(benchmark.with_settings(**chosen), name=model.name)


def can_count(benchmark: Benchmark, result: Result) -> bool:
    """True if counting the instructions of a timed benchmark would fit its budget."""
    settings = benchmark.settings
    if settings.method != "auto" or result.series.metric != "wall_time" or not result.change:
        return False
    expected_s = counting.SLOWDOWN * (max(result.base) + max(result.head))
    return counting.has_valgrind() and expected_s <= max(settings.budget_s, _LEAST_COUNTING_S)


def as_counted(benchmark: Benchmark) -> Benchmark:
    settings = benchmark.settings
    timeout_s = min(settings.timeout_s, max(settings.budget_s, _LEAST_COUNTING_S))
    return benchmark.with_settings(
        method="instructions", metrics=[counting.METRIC], timeout_s=timeout_s
    )


def edited_files(benchmarks: Sequence[Benchmark], base: Revision, head: Revision) -> list[str]:
    """Return the files of the benchmarks' ``suite`` that differ between the revisions."""
    edited = set()
    for benchmark in {tuple(found.settings.suite): found for found in benchmarks}.values():
        for file in _suite_files(benchmark.at(head)):
            name = file.relative_to(head.tree)
            if (base.tree / name).is_file() and not filecmp.cmp(base.tree / name, file, False):
                edited.add(str(name))
    return sorted(edited)


def edited_benchmarks(
    olds: dict[Pair, Benchmark], base: Revision, head: Revision
) -> dict[Pair, Benchmark]:
    """Of the base's versions of pairs, return those that the head declares or writes otherwise."""

    def is_kept(file: Path) -> bool:
        new = head.tree / file.relative_to(base.tree)
        return new.is_file() and (filecmp.cmp(file, new, shallow=False) or _same_code(file, new))

    suites = {tuple(old.settings.suite): old.at(base) for old in olds.values()}
    kept = {suite for suite, old in suites.items() if all(map(is_kept, _suite_files(old)))}
    keys = {*_WHAT_RUNS, "suite", "inputs", "untracked"}
    return {
        pair: old
        for pair, old in olds.items()
        if not old.problem
        if old.settings.model_dump(include=keys) != pair.head.settings.model_dump(include=keys)
        or old.parameters != pair.head.parameters
        or tuple(old.settings.suite) not in kept
    }


def _same_code(old: Path, new: Path) -> bool:
    """True for Python files that differ only in comments and layout."""
    with suppress(SyntaxError, ValueError):
        if old.suffix == ".py":
            return ast.dump(ast.parse(old.read_bytes())) == ast.dump(ast.parse(new.read_bytes()))
    return False


def edited_scripts(benchmark: Benchmark, base: Revision) -> list[str]:
    """Return the files that a benchmark's command or function names, and that were edited."""
    settings, head = benchmark.settings, benchmark.revision
    assert head
    names = re.findall(r"[\w./-]{1,200}", settings.command or "")
    for reference in filter(None, (settings.function, settings.setup_function)):
        module = reference.rpartition(":")[0]
        stem = module.replace(".", "/")
        names += [module, f"{stem}.py", f"src/{stem}.py", f"{stem}/__init__.py"]
    folder = benchmark.folder.resolve()
    versions = {name: [side.path(folder / name) for side in (base, head)] for name in names}
    return [
        name
        for name, (old, new) in versions.items()
        # What a set-up has built is in no revision's index, and is meant to differ.
        if old.is_file() and new.is_file() and not filecmp.cmp(old, new, shallow=False)
        if git_or_none(new.parent, "ls-files", "--", new.name)
    ]


@dataclass(frozen=True)
class Matching:
    """How the base's benchmarks correspond to the head's."""

    at_base: dict[str, Benchmark] = field(default_factory=dict)
    """The base's version of each benchmark, by its label at the head."""
    replaced: dict[str, Benchmark] = field(default_factory=dict)
    """Likewise, the base's parameter set that each new one replaces."""
    removed: list[Benchmark] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)


def match(before: Sequence[Benchmark], after: Sequence[Benchmark]) -> Matching:
    """Pair benchmarks by label, and then the rest by what they run."""
    labels = {benchmark.label for benchmark in after}
    at_base = {benchmark.label: benchmark for benchmark in before if benchmark.label in labels}
    # What the base could not import has no members to miss. Those at the head are not new, though.
    gone = [old for old in before if old.label not in labels and not old.problem]
    added = [new for new in after if new.label not in at_base]
    for old in (old for old in before if old.problem):
        members = [new for new in added if new.name.startswith((f"{old.name}.", f"{old.name}::"))]
        at_base |= {new.label: old for new in members}
    broken = tuple(new.name for new in added if new.problem)
    gone = [old for old in gone if not old.name.startswith(broken)]
    renames, replaced = [], {}
    for identity in (_what_it_runs, _its_name) if gone else ():
        candidates = defaultdict(list)
        for new in added:
            candidates[identity(new)].append(new)
        left = []
        for old in gone:
            if not (found := candidates[identity(old)]):
                left.append(old)
                continue
            new = found.pop(0)
            renames.append(f"{old.label} to {new.label}")
            if old.parameters == new.parameters:
                at_base[new.label] = old
            else:
                replaced[new.label] = old
        gone, added = left, [new for found in candidates.values() for new in found]
    cautions = [f"Renamed: {first_few(renames, _MOST_NAMED, '; ')}."] if renames else []
    return Matching(at_base, replaced, gone, cautions)


def _its_name(benchmark: Benchmark) -> Hashable:
    """A parameter set that replaces another of the same benchmark continues it."""
    return benchmark.name


def _what_it_runs(benchmark: Benchmark) -> Hashable:
    """A suite's member is known by its function's code, and a table by what it declares."""
    parameters = repr(sorted(benchmark.parameters.items()))
    if not benchmark.adapter:
        return parameters, benchmark.settings.model_dump_json(include=_WHAT_RUNS)
    name = benchmark.name.replace("::", ".").rpartition(".")[2]
    bodies = frozenset(_bodies_of(name, benchmark))
    return parameters, bodies or name


def _bodies_of(function: str, benchmark: Benchmark) -> Iterator[str]:
    for file in _suite_files(benchmark):
        if file.suffix == ".py" and function.encode() in (source := file.read_bytes()):
            with suppress(SyntaxError, ValueError):
                for node in ast.walk(ast.parse(source)):
                    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
                    if is_function and vars(node)["name"] == function:
                        yield "".join(map(ast.dump, vars(node)["body"]))


def _suite_files(benchmark: Benchmark) -> Iterator[Path]:
    revision = benchmark.revision
    assert revision
    for name in benchmark.settings.suite:
        path = revision.path((benchmark.folder.resolve() / name).resolve())
        if path.is_relative_to(revision.tree):
            files = [path, *path.rglob("*")]
            yield from (file for file in files if file.is_file() and file.suffix != ".pyc")
