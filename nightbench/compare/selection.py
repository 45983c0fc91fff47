"""Finds the benchmarks that a change cannot affect, so that a comparison need not measure them.

This module compares the two checkouts and holds the rules that need no run. ``tracer.py`` has the
rest. Whatever is in doubt is measured.

The checkouts are compared on disk, so uncommitted changes count, and ``suite`` files do not. The
benchmarks of a suite share its imports and its ``setup_cache``, so an edit that one of them reaches
there may select others too.
"""

import filecmp
import json
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Self

from nightbench.benchmarks.runner import Pair, Runner
from nightbench.compare.rounds import Criteria, unmeasured
from nightbench.formats.messages import count
from nightbench.history.rules import Rules
from nightbench.model import Benchmark, Measurement, Result, Revision, Series
from nightbench.runtime.plugin import Plugin
from nightbench.runtime.staging import scratch_folder

_TRACER = Path(__file__).with_name("tracer.py")
_TRACE_S = 1.0
_TRACE_OF_DOCS_S = 0.05
_MOST_REASONS = 3
_GENERATED = {".git", "__pycache__", ".pytest_cache"}
_RUN_AT_START = {"sitecustomize", "usercustomize"}
_DOCUMENT_SUFFIXES = {".md", ".rst", ".pyi"}
_DOCUMENT_FOLDERS = {"doc", "docs", ".github"}
_SUFFIXES_IN_DOCUMENT_FOLDERS = {
    *("", ".txt", ".html", ".css", ".js", ".ipynb", ".yml", ".yaml"),
    *(".png", ".jpg", ".gif", ".svg"),
}
_SETTINGS_FILES = {".gitignore", "nightbench.toml"}
_DOCUMENT_NAMES = {"AUTHORS", "CHANGELOG", "CHANGES", "COPYING", "LICENSE", "NEWS", "README"}
_UNITS = {
    **dict.fromkeys(["wall_time", "cpu_time"], "s"),
    **dict.fromkeys(["peak_memory", "allocated_memory", "gpu_memory"], "B"),
    "instructions": "instructions",
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Changes:
    """The paths that differ between two checkouts on disk, relative to their roots."""

    edited: list[str] = field(default_factory=list)
    one_sided: list[str] = field(default_factory=list)
    """The files and folders that were added or removed."""
    links: list[str] = field(default_factory=list)
    """The symbolic links that were added, removed or pointed elsewhere."""
    data: list[str] = field(default_factory=list)
    """Of all those files, the ones that are neither Python nor documentation."""

    @classmethod
    def between(cls, base: Path, head: Path) -> Self:
        changes = cls()
        before, after = dict(_entries(base, base)), dict(_entries(head, head))
        for name in sorted(before.keys() | after.keys()):
            kinds = {before.get(name), after.get(name)}
            if len(kinds) > 1:
                is_link = kinds - {"file", "folder", None}
                (changes.links if is_link else changes.one_sided).append(name)
            elif kinds == {"file"} and not filecmp.cmp(base / name, head / name, shallow=False):
                changes.edited.append(name)
            else:
                continue
            if "file" in kinds and not name.endswith(".py") and not _is_document(name):
                changes.data.append(name)
        return changes

    @property
    def paths(self) -> list[str]:
        return [*self.edited, *self.one_sided, *self.links]


def find_unaffected(
    pairs: Sequence[Pair], runner: Runner, criteria: Criteria
) -> dict[Pair, list[Result]]:
    """Return the results of the pairs whose two sides are certain to do the same work."""
    reasons: dict[Pair, str] = {}
    by_trees: dict[tuple[Path, Path], list[Pair]] = defaultdict(list)
    for pair in pairs:
        if reason := _reason_to_measure(pair, criteria.rules):
            reasons[pair] = reason
        else:
            base, head = revisions_of(pair)
            by_trees[base.tree.resolve(), head.tree.resolve()].append(pair)
    for trees, group in by_trees.items():
        reasons |= _trace(group, *trees, runner)
    unaffected = [pair for pair in pairs if pair not in reasons]
    if by_trees:
        _log.info("The change can affect %s of %s", len(reasons), count(len(pairs), "benchmark"))
        for reason, number in Counter(reasons.values()).most_common(_MOST_REASONS):
            _log.info("  %s: %s", count(number, "benchmark"), reason)
    return {pair: list(_results(pair.head, criteria)) for pair in unaffected}


def revisions_of(pair: Pair) -> tuple[Revision, Revision]:
    assert pair.base.revision
    assert pair.head.revision
    return pair.base.revision, pair.head.revision


def _reason_to_measure(pair: Pair, rules: Rules) -> str | None:
    """Return why a pair is measured whatever its trace would show."""
    benchmark, settings = pair.head, pair.head.settings
    base, head = revisions_of(pair)
    if settings.command or settings.prepare or (settings.setup and not settings.setup_function):
        return "it runs a command"
    if benchmark.problem:
        return "it cannot run"
    if _environment(base) != _environment(head):
        return "its packages or its compiled code differ"
    series = [Series.of(measurement) for measurement in _expected(benchmark)]
    sides = [rules, rules.base or rules]
    if any(side.bounds(one) != (None, None) for side in sides for one in series):
        return "it has a floor or a ceiling"
    return None


def _environment(revision: Revision) -> object:
    def portable(text: str) -> str:
        return text.replace(str(revision.tree), "")

    variables = {name: portable(value) for name, value in revision.variables.items()}
    return revision.build_id, revision.packages, portable(revision.python or ""), variables


def _trace(pairs: list[Pair], base: Path, head: Path, runner: Runner) -> dict[Pair, str]:
    """Return why each pair of these checkouts is measured. The others are left out."""
    changes = Changes.between(base, head)
    if reason := _reason_for_all(changes, *revisions_of(pairs[0])):
        return dict.fromkeys(pairs, reason)
    reasons = {pair: reason for pair in pairs if (reason := _edited_input(pair.head, changes))}
    # A benchmark that is measured by two methods has two pairs, and needs one trace.
    by_label = defaultdict(list)
    for pair in pairs:
        if pair not in reasons:
            by_label[pair.head.label].append(pair)
            reasons[pair] = "it could not be traced"
    has_code = changes.data or any(name.endswith(".py") for name in changes.paths)
    seconds = _TRACE_S if has_code else _TRACE_OF_DOCS_S
    traced = [group[0].head for group in by_label.values()]
    with scratch_folder() as folder:
        # A long list of files would not fit in a command line.
        (listing := folder / "changes.json").write_text(json.dumps(vars(changes)))
        options = {"base": str(base), "head": str(head), "changes": str(listing)}
        answers = list(runner.run_plugin(traced, Plugin(_TRACER, options | {"seconds": seconds})))
    for benchmark, answer in answers:
        for pair in by_label[benchmark.label]:
            if isinstance(answer, Exception):
                reasons[pair] = "it fails or skips itself"
            elif answer["reason"]:
                reasons[pair] = answer["reason"]
            else:
                del reasons[pair]
    return reasons


def _reason_for_all(changes: Changes, base: Revision, head: Revision) -> str | None:
    if not changes.paths and base.commit.id == head.commit.id:
        return "a commit is compared with itself, which shows the machine's noise"
    if changes.links:
        return f"the symbolic link {changes.links[0]} differs"
    for name in changes.paths:
        if _RUN_AT_START & set(name.removesuffix(".py").split("/")):
            return f"Python runs {name} before tracing begins"
    return None


def _edited_input(benchmark: Benchmark, changes: Changes) -> str | None:
    assert benchmark.revision
    for name in benchmark.settings.inputs:
        path = Path(os.path.normpath(benchmark.folder.resolve() / name))
        if any((benchmark.revision.checkout / one).is_relative_to(path) for one in changes.paths):
            return f"its input {name} differs"
    return None


def _entries(folder: Path, root: Path) -> Iterator[tuple[str, str]]:
    """Yield each path below a folder with its kind: a file, a folder, or where it links to."""
    start = len(str(root)) + 1
    for entry in os.scandir(folder):
        if entry.name in _GENERATED:
            continue
        if entry.is_symlink():
            target = str(Path(entry).readlink()).removeprefix(str(root))
            yield entry.path[start:], f"link to {target}"
        elif entry.is_dir():
            # Git keeps no empty folder, so one is left by a tool, as pytest-benchmark's is.
            if inside := list(_entries(Path(entry), root)):
                yield entry.path[start:], "folder"
                yield from inside
        elif entry.is_file():
            yield entry.path[start:], "file"


def _is_document(name: str) -> bool:
    """True for a file that no compiled code is likely to read. Python's reads are always seen."""
    path = PurePosixPath(name)
    return (
        path.suffix in _DOCUMENT_SUFFIXES
        or name in _SETTINGS_FILES
        or (path.stem in _DOCUMENT_NAMES and path.suffix in ("", ".txt"))
        or (path.parts[0] in _DOCUMENT_FOLDERS and path.suffix in _SUFFIXES_IN_DOCUMENT_FOLDERS)
    )


def _expected(benchmark: Benchmark) -> list[Measurement]:
    """Return a placeholder for each metric. That of a returned dict's key has no unit yet."""
    units = _UNITS | dict([benchmark.reports] if benchmark.reports else [])
    return [
        Measurement(
            benchmark=benchmark.series_name,
            metric=metric,
            unit=units.get(metric, ""),
            samples=[0],
            parameters=benchmark.parameters,
        )
        for metric in benchmark.settings.metrics
    ]


def _results(benchmark: Benchmark, criteria: Criteria) -> Iterator[Result]:
    """Yield a result for each series that measuring would have listed."""
    expected = _expected(benchmark)
    if "metrics" not in benchmark.settings.model_fields_set:
        expected = expected[:1]
    for measurement in filter(criteria.series_filter, expected):
        series = criteria.rules.directed(Series.of(measurement))
        threshold = criteria.rules.threshold(series)
        yield unmeasured(benchmark, "unaffected").model_copy(
            update={
                "series": series,
                "threshold": threshold if criteria.threshold is None else criteria.threshold,
            }
        )
